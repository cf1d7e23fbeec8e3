"""Finds the interactions that a fit lacks.

A candidate column is a parent column times a partner, which is a function of another feature. It is judged by a score
test: the log Bayes factor for adding it while the other weights stay as they are. That is called its gain. The
columns of a term are judged together.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float
from pandas.util import hash_array

from jaxbn.core.model.shapes import ByRowAndClass
from jaxbn.core.numerics.chunks import padded
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.distinct import distinct_as_they_come
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.basis import Basis, as_columns
from jaxbn.methods.loglinear.columns import ExpectedGaps, RegressionColumns
from jaxbn.methods.loglinear.matrix import whole_matrix
from jaxbn.methods.loglinear.mixture import NumberedStates
from jaxbn.methods.loglinear.sample import Sample
from jaxbn.methods.loglinear.shapes import Factors, Values

ByFunction = Float[np.ndarray, "functions"]
ByVariance = Float[np.ndarray, "columns variances"]
"""A number for each candidate column at each of `settings.current.tried_log_variances`."""


class Candidate(NamedTuple):
    """A term that could enter the model."""

    variables: tuple[int, ...]
    columns: Factors
    worth: Float[np.ndarray, "columns"]
    """About what each column would be worth in the fit."""
    gain: float
    """The log Bayes factor, at the prior variance that makes it largest."""
    tried: int
    """The number of terms that were tested."""
    plausible_gain: float
    """The log Bayes factor at the variance of an interaction that would matter."""


class Residuals(NamedTuple):
    """A fit's training rows, with the `slopes` and `curvatures` of its `WeightsFit`."""

    values: Values
    gaps: ExpectedGaps | None
    slopes: ByRowAndClass
    curvatures: ByRowAndClass
    sweep: Sweep


def candidates(
    basis: Basis, states: NumberedStates, rows: Residuals, ranked: Factors, allows: Callable[[Factors], np.ndarray]
) -> list[Candidate]:
    """The columns one feature deeper than the fit's most useful ones, best first.

    `ranked` has the fit's columns, the most useful first. `allows` is the method `Graph.allows`.
    """
    height = settings.current.parent_columns
    width = settings.current.partner_functions
    usable = ranked[(ranked[:, -1] > 0) & _may_interact(basis)[ranked].all(1)]
    parents = usable[usable[:, 0] == 0][:height]  # A parent needs room for another factor.
    partners = usable[usable[:, -2] == 0, -1][:width]
    if not len(partners):
        return []

    # Test the product of every parent with every partner.
    left = whole_matrix(RegressionColumns.build(basis, states, parents, height), rows.values, rows.gaps, rows.sweep)
    right = RegressionColumns.build(basis, states, as_columns(partners), width)
    log_shares = padded(basis.log_share[parents].sum(1), height), padded(basis.log_share[partners], width)
    gains, worth = np.asarray(_score_tests(left, right, states, rows._replace(gaps=None), log_shares))

    # A product is a column if its partner is of a further feature.
    parent, partner = np.nonzero((basis.variable[parents][..., None] != basis.variable[partners]).all(1))
    columns = np.sort(np.column_stack([parents[parent, 1:], partners[partner]]), 1)

    # Keep each new column once.
    new = distinct_as_they_come(np.concatenate([ranked, columns])).first[len(ranked) :] - len(ranked)
    new = new[allows(basis.variable[columns[new]])]
    # A constrained feature's line times a smooth function would break the constraint. Such a pair is tested all the
    # same, and `_made_monotone` then puts rules in its place.
    _, possible = basis.signs(columns[new])
    new = new[possible | (columns[new, -3] == 0)]

    pairs = parent[new], partner[new]
    factors = tie_breakers(columns[new])[:, None]
    judged = _terms(basis, columns[new], gains[pairs] * factors, worth[pairs] * factors)
    best_first = sorted(judged, key=lambda candidate: -candidate.gain)
    return list(_made_monotone(basis, best_first, ranked)) if basis.sign.any() else best_first


def _made_monotone(basis: Basis, candidates: list[Candidate], fitted: Factors) -> Iterator[Candidate]:
    """The candidates, in which each pair that has a constrained feature brings all its `monotone_rules`.

    One rule alone would fix the interaction's shape, and the intervals would take that shape for certain.
    """
    for candidate in candidates:
        _, possible = basis.signs(candidate.columns)
        if possible.all():
            yield candidate
            continue
        columns = np.concatenate([fitted, candidate.columns[possible], basis.monotone_rules(candidate.variables)])
        new = columns[distinct_as_they_come(columns).first[len(fitted) :]]
        if len(new):
            # The columns that were tested keep their worth, and none gets less than an equal share of the total.
            tested = (new[:, None] == candidate.columns).all(-1) @ candidate.worth
            worth = np.maximum(tested, candidate.worth.sum() / len(new) * tie_breakers(new))
            yield candidate._replace(columns=new, worth=worth)


def tie_breakers(columns: Factors) -> Float[np.ndarray, "columns"]:
    """A factor just above 1 for each column, which depends on nothing else.

    Two columns that agree on the training rows have equal merits, and rounding must not be what chooses between them.
    """
    hashes = np.zeros(len(columns), np.uint64)
    for functions in columns.T:
        hashes = hash_array(hashes + functions.astype(np.uint64))
    return 1 + settings.current.tie_break * hashes / 2.0**64


def _may_interact(basis: Basis) -> Bool[np.ndarray, "functions"]:
    """Whether each function is smooth enough for a product. A constrained feature's steps are not."""
    is_smooth = np.where(basis.sign == 0, basis.rank < settings.current.interacting_functions, basis.roughness == 0)
    return is_smooth & ~basis.condition


def _terms(basis: Basis, columns: Factors, gains: ByVariance, worth: ByVariance) -> Iterator[Candidate]:
    """A candidate for each term, with all its columns at the variance that suits them together."""
    if not len(columns):
        return
    term = distinct_as_they_come(basis.variable[columns]).of_row
    by_term = np.argsort(term, kind="stable")
    starts = np.flatnonzero(np.diff(term[by_term], prepend=-1))
    term_gains = np.add.reduceat(gains[by_term], starts)
    for members, gain in zip(np.split(by_term, starts[1:]), term_gains, strict=True):
        functions = columns[members[0]]
        best = gain.argmax()
        yield Candidate(
            variables=tuple(basis.variable[functions[functions > 0]].tolist()),
            columns=columns[members],
            worth=worth[members, best],
            gain=gain[best],
            tried=len(starts),
            plausible_gain=gain[settings.current.plausible_variance_index],
        )


def worth_alone(basis: Basis, sample: Sample) -> ByFunction:
    """For each function, about what it would be worth as the only column beside the intercept."""
    values = np.asarray(sample.values)
    counts = np.asarray(sample.counts)
    classes = counts.shape[1]
    shares = counts.sum(0) / counts.sum()
    labels = counts.argmax(1)
    weights = counts.sum(1)
    worth = np.zeros(len(basis.log_share))
    for variable in np.unique(basis.variable[1:]):
        functions = basis.variable == variable
        # Count the cases by state and class. The table's first row has the gaps, and is dropped.
        cells = (values[variable].astype(int) + 1) * classes + labels
        table = np.bincount(cells, weights, (basis.values.shape[1] + 1) * classes).reshape(-1, classes)[1:]
        cases = table.sum(1, keepdims=True)
        centred = basis.values[functions] - basis.mean[functions, None]
        slopes = centred @ (table - cases * shares)
        curvatures = centred**2 @ (cases * shares * (1 - shares))
        # This is the worth of `log_bayes_factor`, where the whole feature has the prior variance exp(-2).
        precision = np.exp(2 - basis.log_share[functions, None])
        worth[functions] = ((curvatures + slopes**2) / (curvatures + precision)).sum(1)
    return worth


def log_bayes_factor(slope: Array, curvature: Array, variance: Array | float) -> tuple[Array, Array]:
    """The log Bayes factor for adding one weight of this prior variance to a quadratic loss, and the weight's worth.

    With slope g, curvature h and variance v, it is (g² v / (1 + h v) - log(1 + h v)) / 2.
    """
    signal_to_noise = curvature * variance
    z_squared = slope**2 * variance / (1 + signal_to_noise)
    return (z_squared - jnp.log1p(signal_to_noise)) / 2, z_squared + signal_to_noise / (1 + signal_to_noise)


@partial(light_jit, always_long=True)
def _score_tests(
    parents: Float[Array, "rows left"],
    right: RegressionColumns,
    states: NumberedStates,
    rows: Residuals,
    log_shares: tuple[Array, Array],
) -> Float[Array, "2 left right variances"]:
    """The gain and the worth of each product of a left column and a `right` one.

    The fit already has the two factors alone, so only what their product adds is tested. `parents` has the left
    columns' values, and `log_shares` has the `Basis.log_share` of each side's columns. A row that lacks the right
    column's feature counts as having that column's mean.

    Below, a is a parent's value, b a partner's, r a row's slope and h its curvature. A name such as `h_aab` is the sum
    over the rows of h a² b.
    """
    # `partners[state, partner]` is the partner's value, and `applies` marks the states of its own feature.
    functions = right.factors[:, -1]
    partners = jnp.zeros((len(states.variable), len(functions)), parents.dtype)
    partners = partners.at[right.state[functions], np.arange(len(functions))[:, None]].set(right.values[functions])
    applies = (states.variable[:, None] == right.variable[functions][None]).at[-1].set(False)
    left_shares, right_shares = log_shares
    tried_variances = np.exp(np.array(settings.current.tried_log_variances, np.float32))
    variance = jnp.exp(left_shares[:, None] + right_shares[None])[..., None] * tried_variances[None, None]

    def add_class(totals: Array, of_class: tuple[Array, Array]) -> tuple[Array, None]:
        r, h = (column[:, None] for column in of_class)
        h_total = h.sum() + 1e-30
        centres = dot(h[:, 0], parents) / h_total

        def sums_of(parents: Array, r: Array, h: Array, data: Array) -> tuple[Array, Array]:
            a = parents - centres[None]
            summands = jnp.concatenate([r * a, h * a, h * a**2, r, h], 1)
            return states.sum_by_state(data.T, summands), summands.sum(0)

        # The rows are summed within each state, since those sums serve all functions of its feature.
        by_state, overall = rows.sweep.sum(sums_of, parents, r, h, rows.values.T, width=16 * len(centres))

        # Each partner is centred under h. The sums times b and b² then give all that the tests need.
        h_b = dot(by_state[:, -1], partners * applies)[None]
        h_observed = dot(by_state[:, -1], applies.astype(partners.dtype))[None] + 1e-30
        b = applies * (partners - h_b / h_observed)
        with_b = dot(by_state.T, b)
        with_bb = dot(by_state.T, b**2)
        r_ab, h_ab, h_aab = jnp.split(with_b[:-2], 3)
        _, h_abb, h_aabb = jnp.split(with_bb[:-2], 3)
        r_a, _, h_aa = jnp.split(overall[:-2, None] + 1e-30, 3)
        r_b = with_b[-2:-1]
        h_bb = with_bb[-1:] + 1e-30

        # Weighted least squares takes a out of the product ab.
        slope = r_ab - h_aab / h_aa * r_a
        curvature = h_aabb - h_aab**2 / h_aa
        # It also takes out the constant, and c, which is b with a taken out.
        h_abc = h_abb - h_aab * h_ab / h_aa
        h_cc = jnp.maximum(h_bb - h_ab**2 / h_aa, 1e-3 * h_bb)
        r_c = r_b - h_ab / h_aa * r_a
        slope -= h_abc / h_cc * r_c + h_ab / h_total * r.sum()
        curvature -= h_abc**2 / h_cc + h_ab**2 / h_total
        curvature = jnp.maximum(curvature, 1e-3 * h_aabb)  # These differences can cancel to nothing in float32.
        totals += jnp.stack(log_bayes_factor(slope[..., None], curvature[..., None], variance))
        return totals, None

    classes = rows.slopes.shape[1]
    start = jnp.zeros((2, *variance.shape), partners.dtype)
    totals, _ = lax.scan(add_class, start, (rows.slopes.T, rows.curvatures.T))
    free_share = max(1, classes - 1) / classes  # The scores of k classes have k - 1 degrees of freedom.
    return totals * free_share
