"""A study's tallies, kept in a file so that the study can resume or be extended."""

import base64
import hashlib
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.experimental.multihost_utils import process_allgather

from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.errors import JaxbnError, listing, not_found, notify
from jaxbn.methods.intervals.methods import METHODS
from jaxbn.methods.intervals.protocol import Method, NamedMethod
from jaxbn.methods.studies.design import Cell
from jaxbn.methods.studies.tally import Tally
from jaxbn.tables.io.files import PathLike, check_writable, read_bytes, replacing

SAVE_EVERY = 5.0
"""The least number of seconds between two saves. Fewer would lose less work to a crash, but rewrite the file more."""
MOST_SAVING = 0.05
"""A large file is saved less often, so that saving takes at most this share of the time."""


@dataclass
class Tallies:
    """What each method has given so far in each cell. That includes a checkpoint's cells which this study lacks."""

    path: PathLike | None
    """Where this process saves them, if it does."""
    fingerprints: dict[str, str]
    """The fingerprints of the settings, of each network and of each method, by the names that an error gives them."""
    by_name: dict[str, Tally] = field(default_factory=dict)
    is_saved: bool = True
    next_save: float = field(default_factory=lambda: time.monotonic() + SAVE_EVERY)

    def of(self, cell: Cell, label: str) -> Tally:
        return self.by_name.get(_name(cell, label), Tally())

    def on_host(self, cell: Cell, label: str) -> Tally:
        """A finished tally, which then leaves the device."""
        name = _name(cell, label)
        self.by_name[name] = self.by_name[name].on_host()
        return self.by_name[name]

    def update(self, cell: Cell, by_label: Mapping[str, Tally]) -> None:
        self.is_saved = False
        # The methods' tallies change in one step, which Ctrl-C cannot split.
        self.by_name.update({_name(cell, label): tally for label, tally in by_label.items()})
        if time.monotonic() > self.next_save:
            self.save()

    def save(self) -> None:
        if self.path is None or self.is_saved:
            return
        jax.block_until_ready([tally.sums for tally in self.by_name.values()])
        start = time.monotonic()
        tallies = {name: _as_json(tally) for name, tally in self.by_name.items()}
        content = {"fingerprints": self.fingerprints, "tallies": tallies}
        with replacing(self.path) as file:
            file.write(json.dumps(content | {"sha256": fingerprint(content)}))
        self.is_saved = True
        self.next_save = start + max(SAVE_EVERY, (time.monotonic() - start) / MOST_SAVING)

    def load(self, path: PathLike) -> None:
        other_study = f"{path} is not a checkpoint of this same study"
        try:
            content = json.loads(read_bytes(path))
            saved = dict(content["fingerprints"])
            if content.pop("sha256") != fingerprint(content):
                raise JaxbnError(f"{path} was changed after it was written; delete it to start the study again.")
            self.by_name = {name: _from_json(fields) for name, fields in content["tallies"].items()}
        except JaxbnError:
            raise
        except (LookupError, TypeError, ValueError):
            raise JaxbnError(f"{other_study}; name another file.") from None
        for part, current in self.fingerprints.items():
            if saved.get(part, current) != current:
                raise JaxbnError(f"{other_study}: it differs in {part}. Use the same as before, or name another file.")
        self.fingerprints = saved | self.fingerprints


def _name(cell: Cell, label: str) -> str:
    return f"{cell.network!r}, prior {cell.prior}, N {cell.n}, {label!r}"


def _as_json(tally: Tally) -> dict[str, Any]:
    values = tally.on_host().values
    return {
        "done": tally.done,
        "seconds": tally.seconds,
        "timed": tally.timed,
        "per_replicate": tally.records is not None,
        "shape": values.shape,
        "dtype": values.dtype.str,
        "values": base64.b64encode(values.tobytes()).decode(),
    }


def _from_json(fields: Mapping[str, Any]) -> Tally:
    values = np.frombuffer(base64.b64decode(fields["values"]), fields["dtype"]).reshape(fields["shape"])
    tally = Tally(fields["done"], fields["seconds"], fields["timed"])
    return tally._replace(records=[(values, tally.done)]) if fields["per_replicate"] else tally._replace(sums=values)


@contextmanager
def checkpointed(path: PathLike | None, parts: Mapping[str, Any], shared: bool) -> Iterator[Tallies]:
    """Yields the tallies as the file left them. They are saved every few seconds, and however the study ends.

    Any of the study's `parts` that the file has too must be the same. If the study is `shared` by several processes,
    all read the file and the first writes it.
    """
    fingerprints = {} if path is None else {name: fingerprint(part) for name, part in parts.items()}
    tallies = Tallies(None if shared and jax.process_index() else path, fingerprints)
    if path is not None:
        check_writable(path)
        if Path(path).exists():
            tallies.load(path)
    done = sum(tally.done for tally in tallies.by_name.values())
    if shared and np.ptp(process_allgather(np.array(done))):
        raise JaxbnError(f"The processes see different checkpoints at {path}; put it on a disk that they share.")
    try:
        yield tallies
    finally:
        tallies.save()


def identities(known: Mapping[str, Any], versions: Mapping[str, str], path: PathLike | None) -> dict[str, Any]:
    """Returns an identity for each of a study's functions, by which a checkpoint recognises it from an earlier run.

    `known` has the identities of this package's functions, and None for a user's own. A user's function may read any
    value in the program. So its identity is the version that the user gives, and without one it matches no other run.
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
