"""Fits tables to incomplete rows by expectation maximisation (EM)."""

import itertools
import math
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxbn.core.learning.counts import DEFAULT_PRIOR, Counts, check_table_prior, count_quietly, estimate
from jaxbn.core.learning.expected import expect_unchecked
from jaxbn.core.learning.gaps import needs_summing
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.layout import layout
from jaxbn.core.model.network import Network, single
from jaxbn.core.model.shapes import ByCell
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.weights import kernel_weights
from jaxbn.core.numerics import safe, tracing
from jaxbn.core.numerics.anderson import History
from jaxbn.core.numerics.chunks import bucket
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.derivatives import without_derivative_at
from jaxbn.core.numerics.distinct import distinct_rows
from jaxbn.core.numerics.implicit import Reasons, at_optimum
from jaxbn.core.numerics.linear import dot
from jaxbn.errors import JaxbnError, check_count

DEFAULT_STEPS = 1000
"""Most fits take a few tens of steps. Hidden variables may need hundreds."""
DEFAULT_TOLERANCE = 1e-5
"""This is about the least that float32 can resolve when 99% of the information is missing."""
SETTLED_STEPS = 2
"""The number of successive steps that must be within the tolerance. One is too few, since a slow direction shows only
after the fast ones."""
SMOOTHING = 0.01
"""A start that makes some row impossible is mixed with this share of uniform tables."""
LEAST_KEPT = 0.25
"""A leap keeps at least this share of a cell's square root, since EM is slow to revive a tiny cell."""
LEAST_ROOT = 1e-4
"""For the same reason, a leap shrinks no cell's square root below this value."""
_NO_DERIVATIVE = Reasons._make(
    f"The gradient through em is NaN, because {reason}."
    for reason in (
        "EM stopped short of an optimum; allow more steps, or lower the tolerance",
        "the likelihood has no smooth maximum there; raise the prior, or use float64",
        "the rows leave the tables undetermined, or nearly so; raise the prior, or use float64",
        "only the last of its losses has a gradient",
    )
)


class EMResult(NamedTuple):
    """What `em` returns. It is a pytree, and under `jax.vmap` every field gains the batch axis.

    Attributes:
        network: The fitted `Network`.
        losses: The loss at the start and after each step. It never rises. The last value is repeated once the fit has
            converged, so `losses[-1]` is always the loss of `network`.
        converged: Whether the tables came within the tolerance of a point that EM does not leave.
        steps: The number of steps that were taken.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500).at[:100, 0].set(-1)
        >>> result = jaxbn.em(network, data)
        >>> bool(result.converged), bool(result.losses[-1] < result.losses[0])
        (True, True)
    """

    network: Network
    losses: Float[Array, "steps+1"]
    converged: Bool[Array, ""]
    steps: Int[Array, ""]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SummedRows:
    """The rows whose gaps must be summed out, each with the cases that it stands for. Padding stands for none."""

    data: Int[Array, "rows variables"]
    cases: Float[Array, "rows"]
    missing: tuple[str, ...] | None = field(metadata={"static": True})
    """The only variables that have gaps, if that is known. Summing over just these can save most of the work."""


def em(
    network: Network,
    data: Int[ArrayLike, "rows variables"],
    prior: Float[ArrayLike, "..."] = DEFAULT_PRIOR,
    *,
    weights: Float[ArrayLike, "rows"] | None = None,
    steps: int = DEFAULT_STEPS,
    tolerance: float = DEFAULT_TOLERANCE,
) -> EMResult:
    r"""Fits a network's tables to rows with missing values, by expectation maximisation.

    It minimises the loss

    $$-\frac{1}{N} \Bigl( \sum_r w_r \log P(e_r) + \sum_{jk} a_{jk} \log \theta_{jk} \Bigr)$$

    where $e_r$ holds the observed values of row $r$, $w_r$ is its weight, $N$ is the weight of all rows that have any
    value, $\theta$ are the tables and $a$ is the prior. For complete rows the minimum is `estimate(count(...), prior)`.
    The fit is consistent if values are missing at random: whether one is missing may depend on the row's observed
    values, but not further on the missing ones.

    The first step is `estimate(expected_counts(network, data), prior)`, except that rows whose missing values have no
    observed descendant are simply counted. Later steps also leap toward the point that the last ten are heading for
    (Anderson acceleration), and a leap that raises the loss is taken back. It works under `jit` and `vmap`.

    It has the derivatives of the optimum in the prior and the weights, in both modes and to any order, as `tune` has.
    With a prior of 0, a derivative in anything that could fill an empty cell is NaN.

    Args:
        network: The network to start from. A variable that is never observed needs a start that tells its states apart,
            such as `random_network` gives. With no prior, a cell that starts at 0 stays there unless a row shows it. If
            the start makes a row impossible, the first step mixes 1% of uniform tables into it.
        data: The encoded rows, with -1 for a missing value. A wholly missing row changes nothing.
        prior: What is added to every cell's count: a number, or an array `[cells]`. 0 gives maximum likelihood.
        weights: How many cases each row stands for.
        steps: The most steps to take. Each passes over the rows once.
        tolerance: The fit stops when the square root of every cell is estimated to be this close to its limit.

    Returns:
        An `EMResult`. Check that it has `converged`.

    Raises:
        JaxbnError: If the rows, the weights or the prior do not fit the network, or a setting is out of range.
        TooLargeError: If summing out the missing values needs too much memory.

    Examples:
        It rained on half of the days with wet ground, but on most of those the rain was not recorded:

        >>> import jax
        >>> import jaxbn
        >>> import numpy as np
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
        >>> data = np.array([[0, 0]] * 50 + [[0, 1]] * 5 + [[1, 1]] * 5 + [[-1, 1]] * 40)
        >>> result = jaxbn.em(jaxbn.random_network(jax.random.key(0), structure), data, prior=0)
        >>> [round(p, 2) for p in result.network.table("rain").tolist()]
        [0.75, 0.25]

    References:
        Dempster, Laird and Rubin (1977). Anderson (1965), for the leaps.
    """
    structure = network.structure
    start = single(network)
    if tracing.fails_check(start, tracing.is_finite_and_not_negative):
        raise JaxbnError("The network to start from must hold probabilities; `random_network` gives one.")
    check_table_prior(structure, prior)
    steps = check_count(steps, "steps")
    if not isinstance(tolerance, jax.Array) and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise JaxbnError(f"The tolerance must be a number, 0 or more, such as 1e-5, not {tolerance!r}.")
    rows = checked(structure, data)
    cases = jnp.asarray(kernel_weights(weights, len(rows)))
    plain_counts, summed = split_rows(structure, rows, cases)
    return _em(Network(structure, start), plain_counts, prior, summed, _total_cases(rows, cases), tolerance, steps)


def random_network(key: PRNGKeyArray, structure: Structure) -> Network:
    """Draws a network at random, as a start for `em`. Each row of each table is uniform over all distributions.

    Args:
        key: A JAX random key.
        structure: The graph and the states.

    Returns:
        A `Network` with no cell of 0. Use `jax.vmap` over keys for a batch.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> structure = jaxbn.example_network("fig1").structure
        >>> round(float(jaxbn.random_network(jax.random.key(0), structure).table("Income").sum()), 3)
        1.0
    """
    return estimate(Counts(structure, jax.random.exponential(key, (structure.cells,))), jnp.finfo(float).eps)


def split_rows(
    structure: Structure,
    data: Int[Array | np.ndarray, "rows variables"],
    cases: Float[ArrayLike, "rows"],
    missing: tuple[str, ...] | None = None,
) -> tuple[ByCell, SummedRows]:
    """Returns the counts of the rows that need no summing over gaps, and the other rows with their repeats merged.

    If it is given, `missing` has the only variables that traced rows lack.
    """
    rows = tracing.host_if_concrete(data)
    is_summed = needs_summing(structure, rows)
    plain_counts = count_quietly(structure, rows, jnp.where(is_summed, 0, cases)).cells
    may_lack = np.array([missing is None or name in missing for name in structure.variables], np.int32)
    sizes = [len(states) + int(gap) for states, gap in zip(structure.states.values(), may_lack, strict=True)]
    numbers: Int[np.ndarray | Array, "rows"]
    if tracing.is_concrete(rows):
        distinct, numbers = _distinct(rows, is_summed)
    elif math.prod(sizes) <= len(rows):  # Traced rows cannot be told apart, but all possible rows can be listed.
        possible = np.indices(sizes, np.int32).reshape(len(sizes), -1).T - may_lack[None]
        distinct, number_of_possible = _distinct(possible, needs_summing(structure, possible))
        positions = jnp.ravel_multi_index(tuple(rows.T.astype(jnp.int32) + may_lack[:, None]), sizes, mode="clip")
        numbers = jnp.asarray(number_of_possible)[positions]
    else:
        return plain_counts, SummedRows(jnp.asarray(rows), jnp.where(is_summed, cases, 0), missing)
    merged_cases = jax.ops.segment_sum(cases, numbers, len(distinct))
    return plain_counts, SummedRows(jnp.asarray(distinct), merged_cases, with_gaps(structure, distinct))


def with_gaps(structure: Structure, data: Int[np.ndarray, "rows variables"]) -> tuple[str, ...] | None:
    """The variables that some row lacks, or None if that is all of them."""
    has_gaps = (data < 0).any(0)
    return None if has_gaps.all() else tuple(itertools.compress(structure.variables, np.asarray(has_gaps)))


def _distinct(
    data: Int[np.ndarray, "rows variables"], chosen: Bool[np.ndarray, "rows"]
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct `chosen` rows, padded so that near sizes share a kernel; and each row's place among them, or -1."""
    rows = np.ascontiguousarray(data[chosen], np.int32)
    firsts, places = distinct_rows(rows)
    numbers = np.full(len(data), -1, np.int32)
    numbers[chosen] = places
    spare = bucket(len(firsts), least=8, steps=8) - len(firsts) if len(firsts) else 0
    return rows[np.pad(firsts, (0, spare))], numbers  # The padding repeats a row, so it brings no new gaps.


@kept_jit
def _total_cases(data: Int[Array, "rows variables"], cases: Float[Array, "rows"]) -> Float[Array, ""]:
    return jnp.where((data >= 0).any(1), cases, 0).sum()


@partial(kept_jit, static_argnames="steps")
def _em(
    start: Network, plain_counts: ByCell, prior: Array, summed: SummedRows, total: Array, tolerance: Array, steps: int
) -> EMResult:
    dtype = jnp.result_type(start.probs.dtype, jnp.float32)
    added = plain_counts.astype(dtype) + jnp.asarray(prior).astype(dtype)
    structure = start.structure
    rows = layout(structure).rows
    total = jnp.where(total > 0, total, 1).astype(dtype)
    unit = lax.stop_gradient(total)  # The optimum does not depend on what its loss is divided by.
    constants = lax.stop_gradient((Network(structure, start.probs.astype(dtype)), added, summed, tolerance))
    result, expected = maximise(*constants, steps)
    fitted = result.network.probs
    # A cell of 0 is at the edge of the tables, where the formula for an optimum does not hold.
    added = without_derivative_at(fitted == 0, added)

    def network_at(shifts: ByCell) -> Network:
        weights = fitted * jnp.exp(shifts)
        # Dividing by the fitted rows' own sums gives exactly the fitted tables at shifts of 0.
        return Network(structure, weights * safe.divide(rows.total(fitted), rows.total(weights)))

    def loss(shifts: ByCell) -> Float[Array, ""]:
        network = network_at(shifts)
        log_likelihood = (added * jnp.where(fitted > 0, safe.log(network.probs), 0)).sum()
        if len(summed.cases):
            cases = summed.cases.astype(dtype)
            _, logs = expect_unchecked(network, summed.data, cases, summed.missing)
            log_likelihood += (cases * safe.finite(logs)).sum()
        return -log_likelihood / unit

    # The loss's curvature in a cell grows with the rows in it. One more keeps an empty cell's scale finite.
    scale = jnp.sqrt(unit / (added + expected + 1))
    losses = result.losses / unit
    shifts, losses = at_optimum(loss, scale, jnp.zeros_like(fitted), losses, result.converged, _NO_DERIVATIVE)
    return result._replace(network=network_at(shifts), losses=losses * (unit / total))


class _LoopState(NamedTuple):
    """The carry of EM's loop. Its `probs` are the best tables so far, and the next three fields belong to them."""

    probs: ByCell
    loss: Float[Array, ""]
    expected: ByCell
    history: History
    candidate: ByCell
    """The tables to try next."""
    is_leap: Bool[Array, ""]
    reach: Float[Array, ""]
    """The share of a leap to take. It shrinks when one fails."""
    settled: Int[Array, ""]
    """The number of successive steps that were within the tolerance."""
    passes: Int[Array, ""]
    losses: Float[Array, "steps+1"]


def maximise(
    start: Network,
    added: ByCell,
    summed: SummedRows,
    tolerance: Float[ArrayLike, "#cells"],
    steps: int,
    wanted: Bool[ArrayLike, ""] = True,
    left_out: ByCell | float = 0.0,
) -> tuple[EMResult, ByCell]:
    """Runs EM, and returns its result, whose losses are totals, and the `summed` rows' expected counts under it.

    `added` holds the prior and the counts of all other rows. Unless the fit is `wanted`, it makes no pass.
    `left_out` is a part of the rows' observed counts that `added` stands in for. It is taken off the expected counts.
    """
    structure = start.structure
    rows = layout(structure).rows
    dtype = start.probs.dtype
    cases = summed.cases.astype(dtype)
    tolerance = jnp.asarray(tolerance).astype(dtype)
    rounding = 4 * jnp.finfo(dtype).eps

    def normalised(cells: ByCell) -> ByCell:
        return safe.divide(cells, rows.total(cells))

    def expectation(probs: ByCell) -> tuple[ByCell, Float[Array, ""]]:
        loss = -((added - left_out) * jnp.where(added > 0, safe.log(probs), 0)).sum()
        if not len(cases):
            return jnp.zeros_like(probs), loss
        expected, logs = expect_unchecked(Network(structure, probs), summed.data, cases, summed.missing)
        return jnp.maximum(expected - left_out, 0), loss - (cases * jnp.where(cases > 0, logs, 0)).sum()

    def step(before: _LoopState) -> _LoopState:
        expected, loss = expectation(before.candidate)
        # Square roots keep a leap's cells positive, and give a rare cell's error the same weight as a common one's.
        history = before.history.after(jnp.sqrt(before.candidate), jnp.sqrt(normalised(added + expected)))
        # A plain step cannot raise the loss, but for rounding, so it is always kept.
        failed = ~jnp.isfinite(loss) | (before.is_leap & (loss > before.loss + rounding * jnp.abs(before.loss)))
        tried = before.candidate, jnp.minimum(loss, before.loss), expected, history
        earlier = before.probs, before.loss, before.expected, before.history
        probs, loss, expected, history = jax.tree.map(partial(jnp.where, failed), earlier, tried)

        leap = history.leap()
        distance = jnp.maximum(jnp.abs(history.residual + leap), jnp.abs(history.residual))
        # A tiny cell that grows by a steady factor moves little at first, but is far from its limit.
        is_reviving = history.residual > jnp.sqrt(tolerance) * history.image
        is_near = ((distance <= tolerance) & ~is_reviving).all()
        # A fixed point that lies behind the step is a saddle of the likelihood, so the leap goes away from it.
        leap = jnp.where(dot(history.residual + leap, history.residual) < 0, -leap, leap)
        regained_reach = jnp.minimum(jnp.where(before.is_leap, 2, 1) * before.reach, 1)
        reach = jnp.where(failed, before.reach / 4, regained_reach)
        landing = history.image + reach * leap
        # Zero is a fixed point of every cell, but not one to leap to while the cell grows.
        held_back = jnp.where(history.residual > 0, history.image, LEAST_KEPT * history.image)
        landing = jnp.where(landing < LEAST_KEPT * history.image, held_back, landing)
        landing = jnp.maximum(landing, jnp.minimum(history.image, LEAST_ROOT))
        candidate = normalised(jnp.where(failed, added + expected, landing**2))
        smoothed = (1 - SMOOTHING) * rows.filled(probs) + SMOOTHING * rows.filled(jnp.zeros_like(probs))
        return _LoopState(
            probs=probs,
            loss=loss,
            expected=expected,
            history=history,
            candidate=jnp.where(jnp.isfinite(loss), candidate, smoothed),
            is_leap=~failed & (leap != 0).any(),
            reach=reach,
            settled=jnp.where(is_near, before.settled + 1, 0),
            passes=before.passes + 1,
            losses=before.losses.at[before.passes].set(loss),
        )

    probs = normalised(start.probs)
    first = _LoopState(
        probs=probs,
        loss=jnp.array(jnp.inf, dtype),
        expected=jnp.zeros_like(probs),
        history=History.empty(probs),
        candidate=probs,
        is_leap=jnp.array(False),
        reach=jnp.ones((), dtype),
        settled=jnp.int32(0),
        passes=jnp.int32(0),
        losses=jnp.zeros(steps + 1, dtype),
    )
    last = lax.while_loop(lambda now: wanted & (now.passes <= steps) & (now.settled < SETTLED_STEPS), step, first)
    losses = jnp.where(jnp.arange(steps + 1, dtype=jnp.int32) < last.passes, last.losses, last.loss)
    losses = jnp.where(jnp.isinf(losses), losses[1], losses)  # An impossible start reports the smoothed one's loss.
    result = EMResult(Network(structure, last.probs), losses, last.settled >= SETTLED_STEPS, last.passes - 1)
    return result, last.expected
