"""A study's running sums, kept in a file so that the study can resume."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.experimental.multihost_utils import process_allgather
from jaxtyping import Float

from jaxbn.errors import JaxbnError, listing, not_found, notify
from jaxbn.intervals.methods import METHODS
from jaxbn.intervals.protocol import Method, NamedMethod
from jaxbn.io.files import PathLike, check_writable, read_bytes, replacing
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure

SAVE_EVERY = 5.0
"""These are the seconds between two saves. Fewer would lose less work to a crash, but rewrite the file more often."""


@dataclass
class RunningSums:
    """What a study has added up so far."""

    path: PathLike | None
    """Where this process saves the sums, if it does."""
    study: str
    """The fingerprint of the study's settings."""
    sums: Float[np.ndarray, "methods sizes ..."]
    seconds: Float[np.ndarray, "methods sizes"]
    done: int = 0
    """How many batches of training sets are in the sums."""
    saved_at: float = field(default_factory=time.monotonic)

    def add(self, size_index: int, sums: Float[np.ndarray, "batches methods ..."], seconds: Sequence[float]) -> None:
        """Adds the batches one by one, so that the totals do not depend on how many come at once."""
        new_sums = self.sums.copy()
        new_seconds = self.seconds.copy()
        for batch in sums:
            new_sums[:, size_index] += batch
        new_seconds[:, size_index] += seconds
        # The three fields change in one step, which Ctrl-C cannot split.
        vars(self).update(done=self.done + len(sums), sums=new_sums, seconds=new_seconds)
        if time.monotonic() > self.saved_at + SAVE_EVERY:
            self.save()

    def save(self) -> None:
        if self.path is not None:
            sums = self.sums.ravel().tolist()
            content = {"study": self.study, "done": self.done, "sums": sums, "seconds": self.seconds.ravel().tolist()}
            with replacing(self.path) as file:
                file.write(json.dumps(content | {"sha256": fingerprint(content)}))
        self.saved_at = time.monotonic()

    def load(self, path: PathLike) -> None:
        try:
            content = json.loads(read_bytes(path))
            if content["study"] != self.study:
                raise ValueError
            intact = content.pop("sha256") == fingerprint(content)
            self.done = int(content["done"])
            self.sums = np.reshape(content["sums"], self.sums.shape)
            self.seconds = np.reshape(content["seconds"], self.seconds.shape)
        except (LookupError, TypeError, ValueError):
            raise JaxbnError(
                f"{path} is not a checkpoint of this same study; use its settings, or name another file."
            ) from None
        if not intact:
            raise JaxbnError(f"{path} was changed after it was written; delete it to start the study again.")


@contextmanager
def checkpointed(path: PathLike | None, study: str, shape: tuple[int, ...], shared: bool) -> Iterator[RunningSums]:
    """Yields the sums as the file left them, or zeros. They are saved every few seconds, and however the study ends.

    If the study is `shared` by several processes, all read the file and the first writes it.
    """
    running = RunningSums(None if shared and jax.process_index() else path, study, np.zeros(shape), np.zeros(shape[:2]))
    if path is not None:
        check_writable(path)
        if Path(path).exists():
            running.load(path)
    if shared and np.ptp(process_allgather(np.array(running.done))):
        raise JaxbnError(f"The processes see different checkpoints at {path}; put it on a disk that they share.")
    try:
        yield running
    finally:
        if running.done:
            running.save()


def identities(known: Mapping[str, Any], versions: Mapping[str, str], path: PathLike | None) -> dict[str, Any]:
    """Returns what shows each of a study's functions to be the same as in an earlier run.

    `known` has that for the functions of this package, and None for a user's own. Nothing can show it of those, which
    may read any value in the program. So each is known by the version that the user gives, or matches no other run.
    """
    if unknown := [name for name in versions if name not in known]:
        raise not_found("method", unknown[0], known)
    identity_of = {name: identity or versions.get(name) for name, identity in known.items()}
    unproven = [name for name, identity in identity_of.items() if identity is None]
    if unproven and path is not None and Path(path).exists():
        raise JaxbnError(
            f"Cannot tell whether {listing(unproven)} is as it was when {path} was written. Delete that file, and "
            f"pass versions={{{unproven[0]!r}: '1'}} to resume in future. Change the version when the method changes."
        )
    if unproven and path is not None:
        notify(f"This study can be resumed only if it is started with a version for {listing(unproven)}, in versions=.")
    return identity_of


def built_in(method: Method) -> list[Any] | None:
    """The name of one of our methods, and any options that are plain values. Its estimator is known separately."""
    if not isinstance(method, NamedMethod):
        return None
    defaults = METHODS[method.name].options
    options = {key: value for key, value in method.options.items() if defaults.get(key) is not value}
    options = {key: value for key, value in options.items() if key not in ("estimator", "terms")}
    are_plain = all(isinstance(value, str | int | float | None) for value in options.values())
    return [method.name, options] if are_plain else None


def fingerprint(*parts: Any) -> str:
    """Returns a digest that differs if any part does."""

    def as_json(value: Any) -> Any:
        if isinstance(value, Network):
            return [value.structure, value.probs]
        if isinstance(value, Structure):
            return repr([dict(value.states), dict(value.parents)])
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return jax.random.key_data(value)
        if isinstance(value, pd.DataFrame):
            return [value.index, value.columns, value.to_numpy()]
        return hashlib.sha256(str(np.asarray(value).tolist()).encode()).hexdigest()

    return hashlib.sha256(json.dumps(parts, default=as_json).encode()).hexdigest()
