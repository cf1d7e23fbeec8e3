"""A study's running sums, kept in a file so that it can resume."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from jaxbn.errors import JaxbnError, listing, not_found, notify
from jaxbn.intervals.methods import METHODS
from jaxbn.intervals.protocol import Method, NamedMethod
from jaxbn.io.files import PathLike, check_writable, read_bytes, replacing
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure

EVERY = 5.0
"""Seconds between two saves."""


@dataclass
class RunningSums:
    done: int
    """Batches of training sets."""
    sums: np.ndarray
    """`[methods, sizes, ...]`"""
    seconds: np.ndarray
    save: Callable[["RunningSums"], None]
    saved_at: float

    @classmethod
    @contextmanager
    def kept_in(
        cls, path: PathLike | None, study: str, shape: tuple[int, ...], shared: bool
    ) -> Iterator["RunningSums"]:
        """As the file left them, if there is one. They are saved every few seconds, and however the study ends.

        If the study is `shared` by several processes, all read the file and the first writes it.
        """
        save = partial(_save, None if shared and jax.process_index() else path, study)
        running = cls(0, np.zeros(shape), np.zeros(shape[:2]), save, time.monotonic())
        if path is not None:
            check_writable(path)
        if path is not None and Path(path).exists():
            try:
                found = json.loads(read_bytes(path))
                if found["study"] != study:
                    raise ValueError
                intact = found.pop("sha256") == fingerprint(found)
                running.done = int(found["done"])
                running.sums = np.reshape(found["sums"], shape)
                running.seconds = np.reshape(found["seconds"], shape[:2])
            except (LookupError, TypeError, ValueError):
                raise JaxbnError(
                    f"{path} is not a checkpoint of this same study; use its settings, or name another file."
                ) from None
            if not intact:
                raise JaxbnError(f"{path} was changed after it was written; delete it to start the study again.")
        if shared and np.ptp(process_allgather(np.array(running.done))):
            raise JaxbnError(f"The processes see different checkpoints at {path}; put it on a disk that they share.")
        try:
            yield running
        finally:
            if running.done:
                running.save(running)

    def add(self, size: int, sums: np.ndarray, seconds: Sequence[float]) -> None:
        """`sums[batches, methods, ...]`, in order, so that the totals do not depend on how many come at once."""
        totals = self.sums.copy()
        times = self.seconds.copy()
        for batch in sums:
            totals[:, size] += batch
        times[:, size] += seconds
        vars(self).update(
            done=self.done + len(sums), sums=totals, seconds=times
        )  # in one step, which Ctrl-C cannot split
        if time.monotonic() > self.saved_at + EVERY:
            self.save(self)
            self.saved_at = time.monotonic()


def _save(path: PathLike | None, study: str, running: RunningSums) -> None:
    if path is not None:
        sums = running.sums.ravel().tolist()
        seconds = running.seconds.ravel().tolist()
        content = {"study": study, "done": running.done, "sums": sums, "seconds": seconds}
        with replacing(path) as file:
            file.write(json.dumps(content | {"sha256": fingerprint(content)}))


def identities(methods: Mapping[str, Method], versions: Mapping[str, str], path: PathLike | None) -> dict[str, Any]:
    """What shows each method to be the same as in an earlier run.

    A method of this package is known by its name and options. Nothing can show that of a user's own function, which
    may read any value in the program. So it is known by the version that the user gives, or else matches no other run.
    """
    if strays := [name for name in versions if name not in methods]:
        raise not_found("method", strays[0], methods)
    found = {name: _built_in(method) or versions.get(name) for name, method in methods.items()}
    unproven = [name for name, identity in found.items() if identity is None]
    if unproven and path is not None and Path(path).exists():
        raise JaxbnError(
            f"Cannot tell whether {listing(unproven)} is as it was when {path} was written. Delete that file, and "
            f"pass versions={{{unproven[0]!r}: '1'}} to resume in future. Change the version when the method changes."
        )
    if unproven and path is not None:
        notify(f"This study can be resumed only if it is started with a version for {listing(unproven)}, in versions=.")
    return found


def _built_in(method: Method) -> list[Any] | None:
    """The name of one of our methods, and any options that are plain values."""
    if not isinstance(method, NamedMethod):
        return None
    defaults = METHODS[method.name].options
    options = {key: value for key, value in method.options.items() if defaults.get(key) is not value}
    are_plain = all(isinstance(value, str | int | float | None) for value in options.values())
    return [method.name, options] if are_plain else None


def fingerprint(*parts: Any) -> str:
    """A digest that differs if any part does."""

    def plain(value: Any) -> Any:
        if isinstance(value, Network):
            return [value.structure, value.probs]
        if isinstance(value, Structure):
            return repr([dict(value.states), dict(value.parents)])
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return jax.random.key_data(value)
        return hashlib.sha256(str(np.asarray(value).tolist()).encode()).hexdigest()

    return hashlib.sha256(json.dumps(parts, default=plain).encode()).hexdigest()
