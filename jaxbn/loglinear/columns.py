"""Holds the regression's columns, and computes their values on rows that may have gaps."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbn.loglinear.basis import Basis
from jaxbn.loglinear.mixture import ByComponent, Mixture, States
from jaxbn.loglinear.shapes import ByRow, Factors, Values, Weights, padded
from jaxbn.numerics.chunks import bucket
from jaxbn.numerics.linear import dot
from jaxbn.numerics.selection import take


class Gaps(NamedTuple):
    """What the mixture expects of the training rows' gaps."""

    missing: Float[Array, "variables rows"]
    """1 for a gap, and otherwise 0."""
    memberships: Float[Array, "components rows"]
    """The posterior of the component, given each row's observed features but not its class."""
    probs: ByComponent
    """The probability of each state in each component."""


@jax.jit
def expected_gaps(states: States, mixture: Mixture, values: Values) -> Gaps:
    """The `Gaps` of these rows. The class is left out, or it would leak into the columns that predict it."""
    without_class = jnp.asarray(values).at[states.target].set(-1)
    return Gaps((values < 0).astype(mixture.shares.dtype), mixture.memberships(states, without_class), mixture.probs)


class Columns(NamedTuple):
    """Products of functions, with only the functions that they use. Function 0 is the constant.

    Functions and columns are padded to a few sizes, both with zeros.
    """

    values: Float[np.ndarray, "functions widest"]
    """Each function's value at each state of its feature."""
    variable: Int[np.ndarray, "functions"]
    """Each function's feature. The constant and the padding have the last variable, which is padding too."""
    state: Int[np.ndarray, "functions widest"]
    """For each of `values`, the state's number in `States`, or the gap if the feature has fewer states."""
    mean: Float[np.ndarray, "functions"]
    factors: Factors

    @classmethod
    def build(cls, basis: Basis, states: States, columns: Factors, width: int) -> "Columns":
        """From `columns` that number the functions of `basis`, padded to `width` columns."""
        if not columns[:, :-2].any():  # Most tables need only two factors.
            columns = columns[:, -2:]
        used, factors = renumbered(columns)
        size = bucket(max(len(used) + 1, width), 128, 2)
        values = padded(basis.values[used], size)
        variable = padded(basis.variable[used], size, -1)
        variable[variable < 0] = len(states.first) - 1
        state = np.minimum(states.first[variable][:, None] + np.arange(values.shape[1], dtype=np.int32), states.gap)
        state = np.where(states.variable[state] == variable[:, None], state, states.gap)
        factors = padded(factors, width, size - 1).astype(np.int32)
        return cls(values, variable, state, mean=padded(basis.mean[used], size), factors=factors)

    def main_effects(self, weights: Weights, states: int) -> Float[Array, "states classes"]:
        """Each state's effect on the scores, with the other factors of each column at their means."""
        means = take(self.mean, self.factors)
        # For each factor of each column, this is the product of the other factors' means.
        others = jnp.where(np.eye(means.shape[1], dtype=bool)[None], 1, means[:, None]).prod(-1)
        # A function's coefficient is the sum over the columns that have it. The constant is no feature's effect.
        coefficients = jnp.zeros((len(self.mean), weights.shape[1]), weights.dtype)
        coefficients = coefficients.at[self.factors].add(others[..., None] * weights[:, None]).at[0].set(0)
        effects = (self.values - self.mean[:, None])[..., None] * coefficients[:, None]
        return jnp.zeros((states, weights.shape[1]), weights.dtype).at[self.state].add(effects).at[-1].set(0)


def renumbered(columns: Factors) -> tuple[Int[np.ndarray, "used"], Factors]:
    """The functions that the columns use, with the constant first; and the columns as positions among those."""
    used, positions = np.unique(np.append(0, columns), return_inverse=True)
    return used, positions[1:].reshape(columns.shape)


def products(functions: Float[Array, "functions rows"], factors: Factors) -> Float[Array, "columns rows"]:
    """Each column's values, from those of the functions."""
    first, *rest = (take(functions, factor) for factor in factors.T)
    return math.prod(rest, start=first)


@jax.jit
def column_values(columns: Columns, values: Values, gaps: Gaps | None = None) -> Float[Array, "rows columns"]:
    """The regression's matrix. A missing feature's function has its expected value under the mixture."""
    codes = take(values, columns.variable)
    functions = jnp.take_along_axis(columns.values, jnp.maximum(codes, 0), 1, mode="promise_in_bounds")
    if gaps is not None:
        component_means = (columns.values[..., None] * take(gaps.probs, columns.state)).sum(1)
        functions = jnp.where(codes < 0, dot(component_means, gaps.memberships).at[0].set(1), functions)
    # Without the barrier, XLA would look each function up again for every column that uses it.
    matrix = products(lax.optimization_barrier(functions), columns.factors)
    if gaps is not None:
        # Where all of a product's features are missing, they vary together with the component. So the product is
        # taken within each component, and averaged afterwards.
        all_missing = take((codes < 0).at[0].set(True), columns.factors.T).all(0)
        component_products = take(component_means.at[0].set(1), columns.factors).prod(1)
        matrix = jnp.where(all_missing, dot(component_products, gaps.memberships), matrix)
    return matrix.T


def gap_variance(columns: Columns, states: States, gaps: Gaps, weights: Weights) -> ByRow:
    """The variance that the main effects of a row's missing features give its scores.

    It is the mean variance within the mixture's components, plus the variance between their means.
    """

    def of_class(effects: Float[Array, "states"]) -> Float[Array, "rows"]:
        means = states.sum_by_variable(effects[:, None] * gaps.probs)
        variances = states.sum_by_variable(effects[:, None] ** 2 * gaps.probs) - means**2
        # Features are independent within a component, so both add up over a row's gaps.
        row_means = dot(means.T, gaps.missing)
        within = dot(variances.T, gaps.missing)
        between = (row_means - (gaps.memberships * row_means).sum(0, keepdims=True)) ** 2
        return jnp.maximum((gaps.memberships * (within + between)).sum(0), 0)

    return lax.map(of_class, columns.main_effects(weights, len(states.variable)).T).T
