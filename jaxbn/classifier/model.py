"""A fitted model: what `BNClassifier` learns, holds and saves. All of it is on the host."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxbn.classifier.design import Design
from jaxbn.errors import JaxbnError, listing, notify
from jaxbn.inference.routing import route_for
from jaxbn.inference.scoring import predict_proba
from jaxbn.intervals import weighted_rows
from jaxbn.intervals.weighted_rows import UNSHARED
from jaxbn.learning.columns import Column
from jaxbn.learning.counts import Counts, count, estimate
from jaxbn.model.encoding import Unknown
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.model.values import find_columns, match

Progress = Callable[[int], object]
"""Called with the number of items just finished."""

STEPS = 16
"""Shared weights are kept in a byte each, in this many steps to a standard deviation."""


@dataclass(frozen=True, eq=False)
class Model:
    structure: Structure
    target: str
    classes: np.ndarray
    columns: tuple[Column, ...]
    probs: np.ndarray
    """`[cells]`, in float64."""
    counts: np.ndarray
    prior: float
    deviations: np.ndarray
    """`[draws, cells of more than UNSHARED rows]`: shared weights, standardised, as int8."""
    seed: int
    """For the rest of each draw."""

    @classmethod
    def fit(cls, design: Design, prior: float, draws: int, seed: int) -> "Model":
        structure, target, classes, columns, data = design
        if draws:
            weighted_rows.check_draws(structure, draws)
        counts = count(structure, data)
        with jax.enable_x64(True):
            probs = np.asarray(estimate(counts, prior).probs)
        n = np.asarray(counts.cells)
        mean = n[n > UNSHARED] - UNSHARED
        deviations = np.zeros((0, len(mean)))
        if draws:
            # The row weights must not be recoverable from a model file, or the rows could be solved for.
            secret = hashlib.sha256(np.ascontiguousarray(data).data).digest()
            key = jax.random.wrap_key_data(jnp.asarray(np.frombuffer(secret[:8], "<u4")), impl="threefry2x32")
            with jax.enable_x64(False):
                shared = weighted_rows.shared_weights(jax.random.fold_in(key, seed), counts, data, draws)
            deviations = (np.asarray(shared)[:, n > UNSHARED] - mean) / np.sqrt(mean)
        packed = np.clip(np.round(deviations * STEPS), -127, 127).astype(np.int8)
        return cls(structure, target, classes, columns, probs, n, prior, packed, seed)

    def network(self) -> Network:
        """The tables, in JAX's current default precision."""
        return Network(self.structure, jnp.asarray(self.probs))

    @property
    def draws(self) -> int:
        if not len(self.deviations):
            raise JaxbnError("This model was fitted with draws=0, so it has no intervals; fit it with draws.")
        return len(self.deviations)

    def tallies(self) -> Counts:
        return Counts(self.structure, jnp.asarray(self.counts))

    def plausible_networks(self) -> Network:
        stored = self.counts > UNSHARED
        mean = (self.counts[stored] - UNSHARED).astype(np.float32)
        shared = np.zeros((self.draws, len(self.counts)), np.float32)
        shared[:, stored] = np.maximum(mean + self.deviations * (np.sqrt(mean) / STEPS), 0)
        key = jax.random.key(self.seed, impl="threefry2x32")
        return weighted_rows.complete(key, self.tallies(), self.target, shared)

    def encode(self, frame: pd.DataFrame, unknown: Unknown) -> np.ndarray:
        names = [column.name for column in self.columns]
        found = find_columns(frame, names)
        if not found:
            raise JaxbnError(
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

    def proba(self, data: np.ndarray) -> np.ndarray:
        """`[rows, classes]` in float64 and in the order of `classes`; NaN for an impossible row."""
        proba = self.proba_under(self.probs, data)
        if (impossible := np.flatnonzero(np.isnan(proba[:, 0]))).size:
            notify(
                f"No prediction for the impossible row{'s' * (len(impossible) > 1)} "
                f"{listing((impossible + 1).tolist())} (counting from 1), which the tables give probability "
                "zero; fit with a prior above 0 to score every row."
            )
        return proba

    def proba_under(self, probs: np.ndarray, data: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            network = Network(self.structure, jnp.asarray(probs))
            return self.in_batches(lambda rows: [predict_proba(network, self.target, rows)], data, 1, None)[0]

    def in_batches(
        self, score: Callable[[np.ndarray], Any], data: np.ndarray, draws: int, progress: Progress | None
    ) -> list[np.ndarray]:
        """Each of `score`'s results, `[rows]` or `[rows, classes]`, in float64 and in the order of `classes`.

        Batches are padded to a few sizes, which bounds memory and reuses compiled kernels.
        """
        route = route_for(self.structure, self.target, data, self.probs)  # refuses before any work
        work = len(self.classes) * len(self.columns)
        if route and len(data):
            work += int(route.circuit.slots * ((data < 0) & route.triggers).any(1).mean())
        size = min(2**16, 1 << max(0, (2**31 // (draws * work)).bit_length() - 1))  # a few seconds at most
        size = min(size, max(1 << (len(data) - 1).bit_length(), 1 if route else 64))
        order = match(self.classes.tolist(), self.structure.states[self.target])
        results: list[np.ndarray] = []
        for start in range(0, max(1, len(data)), size):
            rows = data[start : start + size]
            padded = np.zeros((size, data.shape[1]), data.dtype)
            padded[: len(rows)] = rows
            parts = [np.asarray(part)[: len(rows)] for part in score(padded)]
            results = results or [np.empty((len(data), *part.shape[1:])) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[start : start + size] = part[:, order] if part.ndim == 2 else part
            if progress:
                progress(len(rows))
        return results
