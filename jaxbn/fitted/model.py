"""A fitted model: what `BNClassifier` learns, holds and saves. All of it is on the host."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxbn.classifier.spreads import Refits, SharedWeights, Spread, key_of
from jaxbn.columns.column import Column
from jaxbn.errors import TableError, check_level, listing, notify
from jaxbn.inference.percentile import tail_rank
from jaxbn.inference.routing import route_for
from jaxbn.inference.scoring import predict_log_proba, predict_proba
from jaxbn.learning.counts import Counts
from jaxbn.loglinear.drawn_networks import MOST_STEPS
from jaxbn.loglinear.hidden import without_hidden
from jaxbn.loglinear.remainder import Remainder
from jaxbn.model.encoding import Unknown
from jaxbn.model.layout import span
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.model.values import find_columns, match
from jaxbn.numerics.chunks import Progress


def integers_if_possible(counts: np.ndarray) -> np.ndarray:
    """Counts as 32-bit integers if they all are that, and otherwise in float64."""
    whole = (counts == np.round(counts)).all() and np.abs(counts).max(initial=0) < 2**31
    return counts.astype(np.int32 if whole else float)


def support_shape(structure: Structure, target: str, name: str, tuned: bool) -> tuple[int, ...]:
    """A table's shape without the classes. A tuned table borrows across its rows, so it keeps only its own variable."""
    family = structure.family(name)
    return tuple(len(structure.states[v]) if v == name or not (tuned or v == target) else 1 for v in family)


def support_of(structure: Structure, target: str, counts: np.ndarray) -> list[np.ndarray]:
    found = []
    for name in structure.variables:
        axes = tuple(np.flatnonzero(np.array(support_shape(structure, target, name, False)) == 1))
        found.append(counts[span(structure, name)].reshape(structure.shape(name)).sum(axes, keepdims=True))
    return found


@dataclass(frozen=True, eq=False)
class Model:
    structure: Structure
    target: str
    classes: np.ndarray
    columns: tuple[Column, ...]
    probs: np.ndarray
    """`[cells]`, in float64."""
    counts: np.ndarray | None
    """`[cells]`. A tuned model keeps none: those of its large tables would give the training rows away.

    They are whole numbers, unless the rows had weights that are not.
    """
    support: list[np.ndarray]
    """For each table, its training rows of all classes together, in `support_shape`."""
    prior: float
    spread: Spread | None
    draws: int
    seed: int
    """For the part of the draws that is not kept."""
    losses: np.ndarray | None
    """At each step of tuning; None for counted tables."""
    factors: np.ndarray | None = None
    """`[classes]`: what each class's probability is multiplied by, for a population with other class shares."""
    remainder: Remainder | None = None
    """What the default model leaves out, which widens its intervals."""

    @property
    def hidden(self) -> str | None:
        """The network's hidden variable, if it has one. It comes last, and has no column."""
        return self.structure.variables[-1] if len(self.structure.variables) > len(self.columns) + 1 else None

    @cached_property
    def visible(self) -> Structure:
        """The structure without the hidden variable."""
        return without_hidden(self.structure) if self.hidden else self.structure

    @cached_property
    def features(self) -> list[int]:
        """The positions in encoded data of the variables that have a column."""
        return sorted(self.structure.index(column.name) for column in self.columns)

    def complete(self, data: np.ndarray) -> np.ndarray:
        """`[rows]`: whether the row has every feature."""
        return np.asarray(data[:, self.features].min(1, initial=0) >= 0)

    def check_level(self, level: float) -> None:
        """Ends that are ranks among the draws need enough of them. A tuned model's for two classes are analytic."""
        check_level(level)
        if self.draws and (self.losses is None or len(self.classes) > 2):
            tail_rank(level, self.draws)

    @property
    def counted(self) -> np.ndarray:
        """For each table, the training rows behind it."""
        return np.array([table.sum() for table in self.support])

    def weighted(self, probs: np.ndarray) -> np.ndarray:
        """`probs[..., cells]` with the `factors` in the target's table, which is never summed over."""
        if self.factors is None:
            return probs
        probs = probs.copy()
        own = span(self.structure, self.target)
        probs[..., own] *= np.resize(self.factors[np.argsort(self.order)], own.stop - own.start)
        return probs

    def for_shares(self, shares: np.ndarray) -> "Model":
        """This model for a population with those class shares. The last one asked for is kept, with its draws."""
        kept = vars(self).get("_for_shares")
        if kept is None or not np.array_equal(kept[0], shares):
            own = self.proba(np.full((1, len(self.structure.variables)), -1, np.int16))[0]
            kept = vars(self)["_for_shares"] = shares, replace(self, factors=shares / np.where(own > 0, own, 1))
        return cast(Model, kept[1])

    def network(self) -> Network:
        """The tables, in JAX's current default precision."""
        return Network(self.structure, jnp.asarray(self.probs))

    @cached_property
    def order(self) -> list[int]:
        """Each class's position among the target's states."""
        return match(self.classes.tolist(), self.structure.states[self.target])

    def tallies(self) -> Counts:
        assert self.counts is not None
        return Counts(self.structure, jnp.asarray(self.counts))

    def drawn_tables(self, most: int) -> np.ndarray:
        """`[draws, cells]`: plausible networks, in float32. `most` limits those that are slow to make."""
        spread = self.spread
        key = key_of(self.seed)
        assert spread is not None
        if isinstance(spread, SharedWeights):
            return np.asarray(spread.networks(key, self.tallies(), self.target).probs)
        if isinstance(spread, Refits):
            return spread.networks(self.structure, self.probs).astype(np.float32)
        # A large network is balanced only roughly, which widens its intervals a little. Format 2 had no such limit.
        steps = MOST_STEPS if self.remainder is None else int(np.clip(2**19 // self.structure.cells, 3, MOST_STEPS))
        return spread.networks(key, self.structure, self.target, self.probs, self.counted, most, steps)

    @cached_property
    def plausible(self) -> np.ndarray:
        """`[draws, cells]`, `weighted`. A tuned model has as many as it is quick to sum missing values out of."""
        with jax.enable_x64(False):
            return self.weighted(self.drawn_tables(max(32, 2**20 // self.structure.cells)).astype(np.float32))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def encode(self, frame: pd.DataFrame, unknown: Unknown) -> np.ndarray:
        names = [column.name for column in self.columns]
        found = find_columns(frame, names)
        if not found:
            raise TableError(
                f"None of the model's columns ({listing(names)}) is in this table, which has {listing(frame.columns)}."
            )
        if absent := [name for name in names if name not in found]:
            notify(f"The table lacks {listing(absent)}, treated as missing in every row.")
        small = max(map(len, self.structure.states.values())) < 128
        data = np.full((len(self.structure.variables), len(frame)), -1, np.int8 if small else np.int16)
        for column in self.columns:
            if column.name in found:
                data[self.structure.index(column.name)] = column.encode(found[column.name], unknown)
        return data.T

    def proba(self, data: np.ndarray, log: bool = False) -> np.ndarray:
        """`[rows, classes]` in float64 and in the order of `classes`, or its `log`; NaN for an impossible row."""
        predict = predict_log_proba if log else predict_proba
        with jax.enable_x64(True):
            network = Network(self.structure, jnp.asarray(self.weighted(self.probs)))
            proba = self.in_batches(lambda rows: [predict(network, self.target, rows)], data, 1, None)[0]
        if (impossible := np.flatnonzero(np.isnan(proba[:, 0]))).size:
            notify(
                f"No prediction for the impossible row{'s' * (len(impossible) > 1)} "
                f"{listing((impossible + 1).tolist())} (counting from 1), which the tables give probability "
                "zero; tables without zeros, as a prior above 0 gives, score every row."
            )
        return proba

    def in_batches(
        self,
        score: Callable[[np.ndarray], Any],
        data: np.ndarray,
        draws: int,
        progress: Progress | None,
        most: int = 2**16,
    ) -> list[np.ndarray]:
        """Each of `score`'s results, `[rows]` or `[rows, classes]`, in float64 and in the order of `classes`.

        Batches are padded to a few sizes, which bounds memory and reuses compiled kernels.
        """
        if self.hidden:  # all its states give a complete row the same prediction, so one spares summing it out
            data = data.copy()
            data[:, -1] = np.where(self.complete(data), 0, -1)
        route = route_for(self.structure, self.target, data, self.probs)  # refuses before any work
        work = len(self.classes) * len(self.columns)
        if route and len(data):
            work += int(route.circuit.slots * ((data < 0) & route.triggers).any(1).mean())
        size = 1 << max(0, min(most, 2**16, 2**31 // (draws * work)).bit_length() - 1)  # a few seconds at most
        size = min(size, max(1 << (len(data) - 1).bit_length(), 1 if route else 64))
        results: list[np.ndarray] = []
        for start in range(0, max(1, len(data)), size):
            rows = data[start : start + size]
            padded = np.zeros((size, data.shape[1]), data.dtype)
            padded[: len(rows)] = rows
            parts = [np.asarray(part)[: len(rows)] for part in score(padded)]
            results = results or [np.empty((len(data), *part.shape[1:])) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[start : start + size] = part[:, self.order] if part.ndim == 2 else part
            if progress:
                progress(len(rows))
        return results
