"""Holds the regression's columns, and computes their values on rows that may have gaps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbn.core.model.shapes import ByRowAndClass
from jaxbn.core.numerics.chunks import bucket, padded
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.selection import take
from jaxbn.core.numerics.sums import sum_by_group
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.methods.loglinear.basis import Basis
from jaxbn.methods.loglinear.mixture import ByComponent, Mixture, NumberedStates
from jaxbn.methods.loglinear.shapes import Factors, Values, Weights


class ExpectedGaps(NamedTuple):
    """What the mixture expects of the training rows' gaps."""

    memberships: Float[Array, "rows components"]
    """The posterior of the component, given each row's observed features but not its class."""
    probs: ByComponent
    """The probability of each state in each component."""


@light_jit
def expected_gaps(states: NumberedStates, mixture: Mixture, values: Values, sweep: Sweep) -> ExpectedGaps:
    """The `ExpectedGaps` of these rows. The class is left out, or it would leak into the columns that predict it."""

    def memberships(data: Int[Array, "rows variables"]) -> Float[Array, "rows components"]:
        return mixture.memberships(states, data.T.at[states.target].set(-1)).T

    return ExpectedGaps(sweep.map(memberships, values.T, width=len(values) + len(mixture.shares)), mixture.probs)


class RegressionColumns(NamedTuple):
    """Products of functions, with only the functions that they use. Function 0 is the constant.

    Functions and columns are padded to a few sizes, both with zeros.
    """

    values: Float[np.ndarray, "functions widest"]
    """Each function's value at each state of its feature."""
    variable: Int[np.ndarray, "functions"]
    """Each function's feature. The constant and the padding have the last variable, which is padding too."""
    state: Int[np.ndarray, "functions widest"]
    """For each of `values`, the state's number in `NumberedStates`, or the gap if the feature has fewer states."""
    mean: Float[np.ndarray, "functions"]
    factors: Factors

    @classmethod
    def build(cls, basis: Basis, states: NumberedStates, columns: Factors, width: int) -> "RegressionColumns":
        """From `columns` that number the functions of `basis`, padded to `width` columns."""
        if not columns[:, :-2].any():  # Most tables need only two factors.
            columns = columns[:, -2:]
        used, factors = renumbered(columns)
        size = bucket(max(len(used) + 1, width), 128)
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
        parts = (others[..., None] * weights[:, None]).reshape(self.factors.size, -1)
        coefficients = sum_by_group(parts, self.factors.ravel(), len(self.mean)).at[0].set(0)
        effects = (self.values - self.mean[:, None])[..., None] * coefficients[:, None]
        return sum_by_group(effects.reshape(self.state.size, -1), self.state.ravel(), states).at[-1].set(0)


def renumbered(columns: Factors) -> tuple[Int[np.ndarray, "used"], Factors]:
    """The functions that the columns use, with the constant first, and the columns as positions in that list."""
    used, positions = np.unique(np.append(0, columns), return_inverse=True)
    return used, positions[1:].reshape(columns.shape)


def column_values(
    columns: RegressionColumns, values: Values, gaps: ExpectedGaps | None = None
) -> Float[Array, "rows columns"]:
    """The regression's matrix. A missing feature's function has its expected value under the mixture."""
    codes = take(values, columns.variable)
    first_values = np.arange(len(codes), dtype=np.int32)[:, None] * columns.values.shape[1]
    functions = take(jnp.ravel(columns.values), first_values + jnp.maximum(codes, 0).astype(jnp.int32))
    if gaps is not None:
        component_means = (columns.values[..., None] * take(gaps.probs, columns.state)).sum(1).at[0].set(1)
        functions = jnp.where(codes < 0, dot(component_means, gaps.memberships.T), functions)
    # Without a loop over the factors, XLA would look each function up again for every column that uses it.
    ones = jnp.ones((len(columns.factors), values.shape[1]), functions.dtype)
    matrix, _ = lax.scan(lambda product, factor: (product * take(functions, factor), None), ones, columns.factors.T)
    if gaps is not None:
        # Where all of a product's features are missing, they vary together with the component. So the product is
        # taken within each component, and averaged afterwards.
        features = jnp.where(columns.factors > 0, take(columns.variable, columns.factors), -1)
        in_term = jax.nn.one_hot(features, len(values), dtype=matrix.dtype).sum(1)
        all_missing = dot(in_term, (values >= 0).astype(matrix.dtype)) == 0
        component_products = take(component_means, columns.factors).prod(1)
        matrix = jnp.where(all_missing, dot(component_products, gaps.memberships.T), matrix)
    return matrix.T


def gap_variance(
    columns: RegressionColumns,
    states: NumberedStates,
    values: Values,
    gaps: ExpectedGaps,
    sweep: Sweep,
    weights: Weights,
) -> ByRowAndClass:
    """The variance that the main effects of a row's missing features give its scores.

    It is the mean variance within the mixture's components, plus the variance between their means.
    """

    def of_class(effects: Float[Array, "states"]) -> Float[Array, "rows"]:
        means = states.sum_by_variable(effects[:, None] * gaps.probs)
        variances = states.sum_by_variable(effects[:, None] ** 2 * gaps.probs) - means**2

        def of_rows(data: Int[Array, "rows variables"], memberships: Float[Array, "rows components"]) -> Array:
            # Features are independent within a component, so means and variances add up over a row's gaps.
            missing = (data < 0).astype(means.dtype)
            row_means = dot(missing, means)
            within = dot(missing, variances)
            between = (row_means - (memberships * row_means).sum(1, keepdims=True)) ** 2
            return jnp.maximum((memberships * (within + between)).sum(1), 0)

        return sweep.map(of_rows, values.T, gaps.memberships, width=len(values) + 3 * means.shape[1])

    return lax.map(of_class, columns.main_effects(weights, len(states.variable)).T).T
