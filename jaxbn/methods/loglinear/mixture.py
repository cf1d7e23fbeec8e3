"""Fits a mixture of independent variables by EM: a latent class model.

The mixture says what a training row's gaps are likely to hold, and gives the network's hidden variable its start. The
class is among the mixture's variables, and gaps are summed out. So the mixture is unbiased where gaps follow observed
columns or the class.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import hardware, random
from jaxbn.core.numerics.chunks import bucket, padded
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.selection import sum_taken_at_once, take
from jaxbn.core.numerics.sums import sum_by_group
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.basis import Basis
from jaxbn.methods.loglinear.shapes import Values

ByComponent = Float[Array, "states components"]


class NumberedStates(NamedTuple):
    """The states of all variables, numbered end to end and padded. The last number stands for a gap."""

    first: Int[np.ndarray, "variables"]
    """The number of each variable's first state."""
    variable: Int[np.ndarray, "states"]
    """Each state's variable. Padding belongs to the last variable, which is padding too."""
    scale: Float[np.ndarray, "states"]
    """The place on the variable's standard scale, or 0."""
    on_scale: Bool[np.ndarray, "states"]
    target: Int[np.ndarray, ""]
    """The target's number among the variables."""

    @classmethod
    def build(cls, structure: Structure, target: str, basis: Basis) -> "NumberedStates":
        """Numbers the states of these variables, and takes their scales from the basis."""
        sizes = np.array([len(states) for states in structure.states.values()])
        total = bucket(int(sizes.sum()) + 1, 256)
        scale = np.concatenate([line[:size] for line, size in zip(basis.scale, sizes, strict=True)])
        scale = padded(scale, total, np.nan)
        sizes = padded(sizes, bucket(len(sizes) + 1, 32, 2))
        sizes[-1] = total - sizes.sum()
        first = (np.cumsum(sizes) - sizes).astype(np.int32)
        variable = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        index = np.array(structure.index(target), np.int32)
        return cls(first, variable, scale=np.nan_to_num(scale), on_scale=np.isfinite(scale), target=index)

    @property
    def gap(self) -> int:
        """The number that stands for a gap."""
        return len(self.variable) - 1

    def numbers(self, values: Values) -> Int[Array, "variables rows"]:
        """The values as state numbers."""
        return jnp.where(values < 0, self.gap, values + self.first[:, None])

    def indicators(self, values: Values) -> Float[Array, "states rows"]:
        """1 where the row has the state, and otherwise 0."""
        codes = np.arange(len(self.variable), dtype=np.int32) - jnp.asarray(self.first)[self.variable]
        return (take(values, self.variable) == codes[:, None]).astype(self.scale.dtype)

    def sum_by_variable(self, x: Float[Array, "states ..."]) -> Float[Array, "variables ..."]:
        """For each variable, the sum of `x` over its states."""
        return sum_by_group(x, self.variable, len(self.first))

    def sum_by_state(self, values: Values, x: Float[Array, "rows ..."]) -> Float[Array, "states ..."]:
        """For each state, the sum of `x` over the rows that have it. The gap gets 0."""
        add_up = hardware.choose(cpu=self._sum_in_turn, accelerator=self._sum_by_product)
        return add_up(values, x).at[-1].set(0)

    def _sum_by_product(self, values: Values, x: Float[Array, "rows ..."]) -> Float[Array, "states ..."]:
        """A matrix product is one step, and adds in a fixed order."""
        return dot(self.indicators(values).astype(x.dtype), x)

    def _sum_in_turn(self, values: Values, x: Float[Array, "rows ..."]) -> Float[Array, "states ..."]:
        """Adds the rows to the states of one variable after another."""
        zeros = jnp.zeros((len(self.variable), *x.shape[1:]), x.dtype)
        numbers = self.numbers(values)
        variables = (self.first < self.first[-1]).sum()  # Padding starts where the states end.
        return lax.fori_loop(0, variables, lambda variable, sums: sums.at[numbers[variable]].add(x), zeros)

    def sum_by_row(self, values: Values, x: Float[Array, "states ..."]) -> Float[Array, "rows ..."]:
        """For each row, the sum of `x` over its states. A gap adds nothing."""
        return sum_taken_at_once(x.at[-1].set(0), self.numbers(values))

    def totals(self, x: Float[Array, "states ..."]) -> Float[Array, "states ..."]:
        """For each state, the sum of `x` over all states of its variable."""
        return self.sum_by_variable(x)[self.variable]

    def normalised(self, x: Float[Array, "states ..."]) -> Float[Array, "states ..."]:
        """`x` scaled to sum to 1 within each variable."""
        return x / self.totals(x)


class Mixture(NamedTuple):
    """P(row) is the sum over components of the share times the product of the row's `probs`."""

    shares: Float[Array, "components"]
    probs: ByComponent
    """The probability of each state in each component."""

    def memberships(self, states: NumberedStates, values: Values) -> Float[Array, "components rows"]:
        """The posterior of the component, given each row's observed values."""
        log_likelihoods = states.sum_by_row(values, jnp.log(self.probs))
        return jax.nn.softmax(log_likelihoods + jnp.log(self.shares)[None], 1).T


def evenly_spaced(weights: Float[Array, "items"], size: int) -> Int[Array, "size"]:
    """A systematic sample of `size` positions, each in proportion to its weight."""
    ends = jnp.cumsum(weights)
    points = (jnp.arange(size, dtype=ends.dtype) + 0.5) / size * ends[-1]
    last_with_weight = len(weights) - 1 - jnp.argmax(weights[::-1] > 0)
    return jnp.minimum(jnp.searchsorted(ends, points), last_with_weight).astype(jnp.int32)


@partial(light_jit, static_argnames="components")
def fit_mixture(states: NumberedStates, values: Values, weights: Float[Array, "rows"], components: int) -> Mixture:
    """The mixture for these weighted rows, after a fixed number of steps of EM."""
    # With many states the sample is smaller, so that the indicators have about 2**23 numbers at most.
    size = bucket(min(settings.current.sample_rows, 2**23 // len(states.variable)), 256)
    if len(weights) > size:
        # If the further rows are only padding, no sample is needed. So the padded size does not change the mixture.
        all_fit = ~weights[size:].any()
        values = values[:, jnp.where(all_fit, np.arange(size, dtype=np.int32), evenly_spaced(weights, size))]
        weights = jnp.where(all_fit, weights[:size], weights.sum() / size)
    indicators = states.indicators(values)
    labels = jnp.asarray(values)[states.target]
    overall = states.normalised(dot(indicators, weights) + 0.5)[:, None]

    def maximise(counts: ByComponent, sizes: Float[Array, "components"]) -> Mixture:
        """The M step. Each component gets one more case, which is distributed like all rows."""
        return Mixture(sizes / sizes.sum(), states.normalised(_smoothed(states, counts, overall) + overall))

    def em_step(_: Array, expected: tuple[Array, Array]) -> tuple[Array, Array]:
        """From the expected counts and sizes of the components to the next ones."""
        mixture = maximise(*expected)
        log_joint = dot(jnp.log(mixture.probs).T, indicators) + jnp.log(mixture.shares)[:, None]
        members = jax.nn.softmax(log_joint, 0) * weights[None]
        return dot(indicators, members.T), members.sum(1) + 0.01  # No component's share may reach zero.

    # Each component starts from one row. A class gets these seeds in proportion to the square root of its size,
    # so that rare classes have some.
    class_sizes = sum_by_group(weights, labels, len(overall))[labels]
    by_class = jnp.argsort(labels + random.uniform(settings.fixed_key(), 0, weights.shape, weights.dtype))
    seeds = by_class[evenly_spaced((weights / jnp.sqrt(class_sizes + 1e-30))[by_class], components)]
    start = indicators[:, seeds], jnp.ones(components, weights.dtype)
    counts, sizes = lax.fori_loop(0, settings.current.em_steps, em_step, start)
    return maximise(counts, sizes)


def _smoothed(states: NumberedStates, counts: ByComponent, overall: Float[Array, "states 1"]) -> ByComponent:
    """The counts, with those of ordered states replaced by a normal curve of the same mean and variance.

    A component of a few rows then has no holes between the bins that they happen to fall in.
    """
    on_scale = states.on_scale[:, None]
    z = states.scale[:, None]
    ordered_counts = jnp.where(on_scale, counts, 0)
    rows, sum_z, sum_zz = (states.totals(ordered_counts * z**power) for power in range(3))
    mean = sum_z / (rows + 1e-6)
    variance = jnp.maximum(sum_zz / (rows + 1e-6) - mean**2, 0) + settings.current.least_component_sd**2
    # A bin gets its width times the density N(z; mean, variance). Its width is its overall share over N(z; 0, 1).
    log_ratio = jnp.clip(z**2 / 2 - (z - mean) ** 2 / (2 * variance), -30, 8)
    bell = jnp.where(on_scale, overall * jnp.exp(log_ratio), 0)
    bell *= rows / (states.totals(bell) + 1e-30)
    return jnp.where(on_scale, bell, counts)
