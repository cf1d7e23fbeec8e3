"""Holds a fitted regression's errors: draws from Laplace's approximation for its weights, and what it leaves out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbn.core.model.shapes import Data
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.chunks import bucket, padded
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.packing import Packed
from jaxbn.core.numerics.selection import take
from jaxbn.methods.loglinear.drawn_networks import shifted_tables
from jaxbn.methods.loglinear.functions import Functions
from jaxbn.methods.loglinear.shapes import Factors


@dataclass(frozen=True, eq=False)
class Laplace:
    """Draws of the weights' errors, with the columns that they belong to."""

    method: ClassVar[str] = "laplace"
    functions: Functions
    columns: Factors
    deviations: Packed
    """Each draw less the fitted weights: `[columns, classes or 1, draws]`."""
    witnesses: Packed | None = None
    """As many draws again, which obey the monotone constraints and so show the effects held to one side of zero."""

    def unpack(self) -> Float[np.ndarray, "columns classes draws"]:
        """The deviations. If there are `witnesses`, the two kinds of draw alternate."""
        deviations = self.deviations.unpack()
        if self.witnesses is None:
            return deviations
        return np.stack([deviations, self.witnesses.unpack()], -1).reshape(*deviations.shape[:2], -1)

    @property
    def bounded(self) -> bool:
        """Whether the draws were kept inside monotone constraints."""
        return self.deviations.bounded

    @cached_property
    def _padded(self) -> tuple[Factors, Float[Array, "columns classes draws"]]:
        """The columns and their deviations, padded so that models share a compiled kernel."""
        weights = self.unpack()
        width = bucket(len(weights), 128, 2)
        return padded(self.columns, width), jax.device_put(padded(weights, width))

    def shifts(self, data: Data) -> Float[Array, "rows classes draws"]:
        """How each draw moves the scores of rows that lack no feature. Two classes have one score."""
        count = len(self.functions.values)
        functions = np.zeros(bucket(count, 128), int)  # The padding is the constant function.
        functions[:count] = np.arange(count)
        return _shifts(self.functions.at(functions, data.T), *self._padded)

    def networks(
        self,
        key: PRNGKeyArray,
        structure: Structure,
        target: str,
        probs: Float[np.ndarray, "cells"],
        counted: Float[np.ndarray, "tables"],
        most: int,
        steps: int,
    ) -> Float[np.ndarray, "draws cells"]:
        """The first `most` draws as whole networks around the fitted one, `probs`. See `shifted_tables`."""
        shifts = self.functions.potentials(structure, target, self.columns, self.unpack()[..., :most])
        return shifted_tables(key, structure, target, probs, shifts, counted, steps)


@light_jit
def _shifts(
    functions: Float[Array, "functions rows"], columns: Factors, weights: Float[Array, "columns classes draws"]
) -> Float[Array, "rows classes draws"]:
    matrix = take(functions, columns).prod(1).T
    return dot(matrix, weights.reshape(len(weights), -1)).reshape(len(matrix), *weights.shape[1:])


class Remainder(NamedTuple):
    """What a fitted model keeps, to give any row the variance that its weights do not account for.

    The module `remainder` estimates it. A model has it on the host, and a study has it traced.
    """

    by_state: tuple[Float[Any, "states"], ...]
    """For each variable, the variance that each of its states adds."""
    relevance: Float[Any, "variables"]
    """Each feature's share in the sum of the main effects' standard deviations."""
    one_known: Any
    """The variance that a row with one known value has from the features' distribution."""
    half_known: Any
    """The same for a row whose known features have half of the `relevance`."""
    overconfidence: Any
    """The share by which the log-odds of rows with gaps are too large."""
    surprises: Float[Any, "classes"]
    """How much more often than predicted each class may occur where it is as good as ruled out."""
    slack: Any = 1.0
    """The predictions' calibration is trusted to within this factor."""

    def variances(self, data: Data) -> Float[np.ndarray, "rows"]:
        """Each row's variance in the log-odds, in float32. The estimates may be traced."""
        xp = tracing.array_module(self.relevance)
        values = data[:, : len(self.by_state)]
        starts = np.cumsum([0, *map(len, self.by_state[:-1])])
        total = xp.concatenate(self.by_state)[starts + values].sum(1, dtype=float, where=values >= 0)
        return (total + self.gap_variances(data)).astype(np.float32)

    def gap_variances(self, data: Data) -> Float[np.ndarray, "rows"]:
        """The part of `variances` that comes from the features' distribution."""
        # A row that knows a share k of the relevance adds (1 - k) one_known + 4 k (1 - k) half_known. An empty row adds
        # nothing, since it gets the class shares.
        known, missing = self._shares_of_relevance(data)
        return (known > 0) * missing * (self.one_known + 4 * known * self.half_known)

    def overconfidences(self, data: Data) -> Float[np.ndarray, "rows"]:
        """Each row's `overconfidence`, in float32. A complete row has none, and nor has an empty one."""
        known, missing = self._shares_of_relevance(data)
        return ((known > 0) * (missing > 0) * self.overconfidence).astype(np.float32)

    def _shares_of_relevance(self, data: Data) -> tuple[Float[Any, "rows"], Float[Any, "rows"]]:
        """The share that each row knows, and the share that it lacks."""
        is_known = data[:, : len(self.by_state)] >= 0
        return is_known @ self.relevance, ~is_known @ self.relevance


def remainder_of_rows(remainder: Remainder | None, data: Data) -> tuple[Float[Any, "rows"], Float[Any, "rows"]]:
    """The rows' variances and overconfidences. Without a `remainder`, both are zero."""
    if remainder is None:
        return np.zeros(len(data), np.float32), np.zeros(len(data), np.float32)
    return remainder.variances(data), remainder.overconfidences(data)
