"""The regression's columns, and their values on rows that may have gaps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.loglinear.basis import Basis
from jaxbn.loglinear.mixture import Mixture, States
from jaxbn.numerics.chunks import bucket
from jaxbn.numerics.linear import dot
from jaxbn.numerics.selection import take


class Gaps(NamedTuple):
    """What the mixture expects of the training rows' gaps."""

    missing: Array
    """`[variables, rows]`"""
    memberships: Array
    """`[components, rows]`, given each row's observed features but not its class."""
    chances: Array
    """`[states, components]`"""


@jax.jit
def expected_gaps(states: States, mixture: Mixture, values: Array) -> Gaps:
    without_class = jnp.asarray(values).at[states.label].set(-1)
    return Gaps((values < 0).astype(mixture.shares.dtype), mixture.memberships(states, without_class), mixture.chances)


class Columns(NamedTuple):
    """Products of functions. Both are padded to a few sizes, the columns with a function that is zero."""

    values: np.ndarray
    """`[functions, states of the widest variable]`"""
    variable: np.ndarray
    """`[functions]`"""
    state: np.ndarray
    """For each of `values`, the state's number among all states."""
    mean: np.ndarray
    """`[functions]`"""
    factors: np.ndarray
    """`[columns, ORDER]`: the functions that each column multiplies."""

    @classmethod
    def build(cls, basis: Basis, states: States, columns: np.ndarray, width: int) -> "Columns":
        """From `columns[columns, ORDER]`, which number the functions of `basis`."""
        columns = columns if columns[:, :-2].any() else columns[:, -2:]  # most tables need only two factors
        used, factors = np.unique(np.append(0, columns), return_inverse=True)
        size = bucket(max(len(used) + 1, width), 128, 2)
        values, variable, mean = (
            np.pad(field[used], [(0, size - len(used))] + [(0, 0)] * (field.ndim - 1))
            for field in (basis.values, basis.variable, basis.mean)
        )
        variable[variable < 0] = variable[len(used) :] = len(states.first) - 1
        state = states.first[variable][:, None] + np.arange(values.shape[1], dtype=np.int32)
        last = len(states.variable) - 1
        state = np.where(states.variable[np.minimum(state, last)] == variable[:, None], np.minimum(state, last), last)
        factors = np.pad(
            factors[1:].reshape(columns.shape), ((0, width - len(columns)), (0, 0)), constant_values=size - 1
        )
        return cls(values, variable, state, mean, factors.astype(np.int32))

    def main_effects(self, weights: Array, states: int) -> Array:
        """`[states, classes]`: each feature's effect on the scores, with the other factors at their means."""
        means = take(self.mean, self.factors)
        others = jnp.where(np.eye(means.shape[1], dtype=bool)[None], 1, means[:, None]).prod(-1)
        loads = jnp.zeros((len(self.mean), weights.shape[1]), weights.dtype)
        loads = loads.at[self.factors].add(others[..., None] * weights[:, None]).at[0].set(0)
        effects = (self.values - self.mean[:, None])[..., None] * loads[:, None]
        return jnp.zeros((states, weights.shape[1]), weights.dtype).at[self.state].add(effects).at[-1].set(0)


@jax.jit
def column_values(columns: Columns, values: Array, gaps: Gaps | None = None) -> Array:
    """`[rows, columns]`, from `values[variables, rows]`. A missing feature's function has its expected value."""
    own = take(values, columns.variable)
    found = jnp.take_along_axis(columns.values, jnp.maximum(own, 0), 1, mode="promise_in_bounds")
    if gaps is not None:
        by_component = (columns.values[..., None] * take(gaps.chances, columns.state)).sum(1)
        found = jnp.where(own < 0, dot(by_component, gaps.memberships).at[0].set(1), found)
    # Without the barrier, XLA would look each function up again for every column that uses it.
    found = lax.optimization_barrier(found)
    product, *rest = (take(found, factor) for factor in columns.factors.T)
    for factor in rest:
        product *= factor
    if gaps is not None:  # where all of a product's features are missing, they vary together with the component
        lacks = take((own < 0).at[0].set(True), columns.factors.T).all(0)
        together = take(by_component.at[0].set(1), columns.factors).prod(1)
        product = jnp.where(lacks, dot(together, gaps.memberships), product)
    return product.T


def gap_variance(columns: Columns, states: States, gaps: Gaps, weights: Array) -> Array:
    """`[rows, classes]`: the variance that the main effects of a row's missing features give its scores."""

    def of_class(effects: Array) -> Array:
        means = states.totals(effects[:, None] * gaps.chances)
        spreads = states.totals(effects[:, None] ** 2 * gaps.chances) - means**2
        mean = dot(means.T, gaps.missing)
        within = dot(spreads.T, gaps.missing)
        between = (mean - (gaps.memberships * mean).sum(0, keepdims=True)) ** 2
        return jnp.maximum((gaps.memberships * (within + between)).sum(0), 0)

    return lax.map(of_class, columns.main_effects(weights, len(states.variable)).T).T
