"""A mixture of independent variables, fitted by EM: a latent class model.

It says what a training row's gaps are likely to hold, and gives the network's hidden variable its start. The class is
one of its variables, and gaps are summed out, so it is unbiased where gaps follow observed columns or the class.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.loglinear.basis import Basis
from jaxbn.model.structure import Structure
from jaxbn.numerics import random
from jaxbn.numerics.chunks import bucket
from jaxbn.numerics.linear import dot
from jaxbn.numerics.selection import take

STEPS = 30
SAMPLE_ROWS = 2**13
"""A larger table is represented by a sample of so many rows."""
LEAST_SPREAD = 0.15
SEED_SPREAD = 0.7
"""An ordered feature's least standard deviation in a component, and its first, on the standard scale."""
FEW_STATES = 4
"""An ordered feature with at most so many states keeps its counts, which a bell would distort."""
SEED_CLASS = 10.0
"""In the first step, the log-odds for a row to join a seed of its own class."""


class States(NamedTuple):
    """The states of all variables, numbered end to end and padded. The last number stands for a gap."""

    first: np.ndarray
    """`[variables]`: each variable's first state."""
    variable: np.ndarray
    """`[states]`; padding belongs to the last variable, which is padding too."""
    scale: np.ndarray
    """`[states]`: the place on the variable's standard scale, or 0."""
    on_scale: np.ndarray
    label: np.ndarray
    """The target's number among the variables."""

    @classmethod
    def build(cls, structure: Structure, target: str, basis: Basis) -> "States":
        sizes = np.array([len(states) for states in structure.states.values()])
        variables = bucket(len(sizes) + 1, 16)
        states = bucket(int(sizes.sum()) + 1, 128, 2)
        sizes_padded = np.pad(sizes, (0, variables - len(sizes)))
        sizes_padded[-1] = states - sizes.sum()
        scale = np.concatenate([line[:size] for line, size in zip(basis.scale, sizes, strict=True)])
        scale = np.pad(scale, (0, states - len(scale)), constant_values=np.nan)
        return cls(
            (np.cumsum(sizes_padded) - sizes_padded).astype(np.int32),
            np.repeat(np.arange(variables, dtype=np.int32), sizes_padded),
            np.nan_to_num(scale),
            np.isfinite(scale),
            np.array(structure.index(target), np.int32),
        )

    def numbers(self, values: Array) -> Array:
        """`values[variables, rows]` as state numbers."""
        return jnp.where(values < 0, len(self.variable) - 1, values + self.first[:, None])

    def indicators(self, values: Array) -> Array:
        """`[states, rows]`: 1 where the row has the state."""
        own = np.arange(len(self.variable), dtype=np.int32) - jnp.asarray(self.first)[self.variable]
        return (take(values, self.variable) == own[:, None]).astype(self.scale.dtype)

    def totals(self, x: Array) -> Array:
        """`x[states, ...]` summed within each variable: `[variables, ...]`."""
        return jax.ops.segment_sum(x, self.variable, len(self.first), indices_are_sorted=True)

    def sums(self, values: Array, x: Array) -> Array:
        """`x[rows, ...]` summed over the rows of `values[variables, rows]` that have each state: `[states, ...]`."""
        zeros = jnp.zeros((len(self.variable), *x.shape[1:]), x.dtype)
        return lax.scan(lambda sums, own: (sums.at[own].add(x), None), zeros, self.numbers(values))[0].at[-1].set(0)

    def added(self, values: Array, x: Array) -> Array:
        """`x[states, ...]` summed over the states of each row of `values[variables, rows]`: `[rows, ...]`."""
        x, zeros = x.at[-1].set(0), jnp.zeros((values.shape[1], *x.shape[1:]), x.dtype)
        return lax.scan(lambda total, own: (total + take(x, own), None), zeros, self.numbers(values))[0]

    def normalised(self, x: Array) -> Array:
        return x / self.totals(x)[self.variable]


class Mixture(NamedTuple):
    shares: Array
    """`[components]`"""
    chances: Array
    """`[states, components]`: the probability of each state in each component."""

    def memberships(self, states: States, values: Array) -> Array:
        """`[components, rows]`: the posterior of the component, given the observed `values[variables, rows]`."""
        return jax.nn.softmax(states.added(values, jnp.log(self.chances)) + jnp.log(self.shares)[None], 1).T


def evenly_spaced(weights: Array, size: int) -> Array:
    """A systematic sample of `size` positions, each in proportion to its weight."""
    ends = jnp.cumsum(weights)
    points = (jnp.arange(size, dtype=ends.dtype) + 0.5) / size * ends[-1]
    last = len(weights) - 1 - jnp.argmax(weights[::-1] > 0)
    return jnp.minimum(jnp.searchsorted(ends, points), last).astype(jnp.int32)


@partial(jax.jit, static_argnames="components")
def fit_mixture(states: States, values: Array, weights: Array, components: int) -> Mixture:
    """From `values[variables, rows]` and the rows' `weights`."""
    size = bucket(min(SAMPLE_ROWS, 2**23 // len(states.variable)), 256)
    if len(weights) > size:
        values = values[:, evenly_spaced(weights, size)]
        weights = jnp.full(size, weights.sum() / size)
    seen = states.indicators(values)
    labels = jnp.asarray(values)[states.label]
    overall = states.normalised(dot(seen, weights) + 0.5)[:, None]

    def mixture_of(counts: Array, sizes: Array, least_spread: Array) -> Mixture:
        """Each component has one case that is distributed like all rows."""
        return Mixture(
            sizes / sizes.sum(), states.normalised(_smoothed(states, counts, overall, least_spread) + overall)
        )

    def improve(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        mixture = mixture_of(*state, jnp.where(step == 0, SEED_SPREAD, LEAST_SPREAD))
        logs = dot(jnp.log(mixture.chances).T, seen) + jnp.log(mixture.shares)[:, None]
        members = jax.nn.softmax(logs + jnp.where(step == 0, SEED_CLASS * same_class, 0), 0) * weights[None]
        return dot(seen, members.T), members.sum(1) + 0.01

    # Each component starts from one row, and these seeds are spread over the classes, rare ones included.
    class_sizes = jax.ops.segment_sum(weights, labels, len(overall))[labels]
    by_class = jnp.argsort(labels + random.uniform(jnp.ones(2, jnp.uint32), 0, weights.shape, weights.dtype))
    seeds = by_class[evenly_spaced((weights / jnp.sqrt(class_sizes + 1e-30))[by_class], components)]
    same_class = (labels[seeds][:, None] == labels[None]).astype(weights.dtype)
    counts, sizes = lax.fori_loop(0, STEPS, improve, (seen[:, seeds], jnp.ones(components, weights.dtype)))
    return mixture_of(counts, sizes, jnp.asarray(LEAST_SPREAD, weights.dtype))


def _smoothed(states: States, counts: Array, overall: Array, least_spread: Array) -> Array:
    """`counts[states, components]`, with those of ordered states replaced by a bell of the same mean and spread.

    A component of a few rows then has no holes between the bins that they happen to fall in.
    """
    on_scale = states.on_scale[:, None]
    z = states.scale[:, None]
    ordered = jnp.where(on_scale, counts, 0)
    rows, first, second = (states.totals(ordered * z**power)[states.variable] for power in range(3))
    mean = first / (rows + 1e-6)
    variance = jnp.maximum(second / (rows + 1e-6) - mean**2, 0) + least_spread**2
    # Dividing by the standard normal turns a bin's overall share into its width.
    logs = jnp.clip(z**2 / 2 - (z - mean) ** 2 / (2 * variance), -30, 8)
    bell = jnp.where(on_scale, overall * jnp.exp(logs), 0)
    bell *= rows / (states.totals(bell)[states.variable] + 1e-30)
    many = states.totals(jnp.asarray(on_scale, counts.dtype))[states.variable] > FEW_STATES
    return jnp.where(on_scale & many, bell, counts)
