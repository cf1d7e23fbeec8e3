"""Finds the interactions that a fit lacks.

A candidate column is a parent column times a partner, which is a function of another feature. It is judged by a score
test: the log Bayes factor for adding it while the other weights stay as they are. That is called its gain. Smooth
columns are judged a whole term at a time, and rules one by one.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int
from pandas.util import hash_array

from jaxbn.loglinear import settings
from jaxbn.loglinear.basis import Basis, as_columns
from jaxbn.loglinear.columns import Columns, Gaps
from jaxbn.loglinear.matrix import whole_matrix
from jaxbn.loglinear.mixture import States
from jaxbn.loglinear.sample import Sample
from jaxbn.loglinear.shapes import ByRow, Factors, Values, padded
from jaxbn.loglinear.shrinkage import groups_of
from jaxbn.numerics.compiling import light_jit
from jaxbn.numerics.linear import dot
from jaxbn.numerics.sweep import Sweep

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
    """The number of candidates of its kind."""
    rule: bool = False
    plausible_gain: float = -np.inf
    """For a smooth term, its log Bayes factor at the variance of an interaction that would matter."""


class Residuals(NamedTuple):
    """A fit's training rows, with the `slopes` and `curvatures` of its `WeightsFit`."""

    values: Values
    gaps: Gaps | None
    slopes: ByRow
    curvatures: ByRow
    sweep: Sweep


def candidates(
    basis: Basis,
    states: States,
    rows: Residuals,
    ranked: Factors,
    alone: ByFunction,
    allows: Callable[[Factors], np.ndarray],
) -> list[Candidate]:
    """The columns one feature deeper than the fit's most useful ones, best first.

    `ranked` has the fit's columns, the most useful first, and `alone` is the result of `worth_alone`.
    `allows` is that of the `Graph`.
    """
    parents = np.concatenate([_smooth_parents(basis, ranked), _rule_parents(basis, ranked, alone)])
    partners = _partners(basis, ranked)
    if not len(partners):
        return []
    is_rule = basis.condition[parents[:, -1]] | (parents[:, -1] == 0)

    # Test the product of every parent with every partner.
    height = 2 * settings.current.parent_columns
    width = settings.current.partner_functions if len(partners) > 512 else 512
    left = whole_matrix(Columns.build(basis, states, parents, height), rows.values, rows.gaps, rows.sweep)
    right = Columns.build(basis, states, as_columns(partners), width)
    log_shares = padded(basis.log_share[parents].sum(1), height), padded(basis.log_share[partners], width)
    is_smooth = padded(~is_rule, height).astype(np.float32)
    gains, worth, surprise, positive = map(
        np.asarray, _score_tests(left, right, states, rows._replace(gaps=None), log_shares, is_smooth)
    )

    # A product is a column if its partner is of a further feature, and of the parent's kind.
    adds_feature = (basis.variable[parents][..., None] != basis.variable[partners]).all(1)
    parent, partner = np.nonzero(adds_feature & (is_rule[:, None] == basis.condition[partners]))
    columns = np.sort(np.column_stack([parents[parent, 1:], partners[partner]]), 1)

    # Keep each new column once, unless its weight would break a monotone constraint.
    new = _first_of_each(np.concatenate([ranked, columns]))[len(ranked) :] - len(ranked)
    new = new[allows(basis.variable[columns[new]])]
    signs, possible = basis.signs(columns[new])
    wanted_signs = np.where(positive[parent[new], partner[new]], 1, -1)
    # A constrained feature's line times a smooth function would break it. Such a pair is tested all the same, since
    # that needs far fewer rows than finding a rule does. `_made_monotone` then puts rules in its place.
    stands_in = ~is_rule[parent[new]] & (columns[new, -3] == 0)
    new = new[(possible & (signs * wanted_signs >= 0)) | stands_in]

    def tested(kept: Int[np.ndarray, "kept"]) -> tuple[Factors, ByVariance, ByVariance]:
        pairs = parent[kept], partner[kept]
        factors = tie_breakers(columns[kept])[:, None]
        return columns[kept], gains[pairs] * factors, worth[pairs] * factors

    # The score test takes a slope to be normal. That of a rule on a few rows is far from it, and one unexpected outcome
    # would pass for strong evidence. So a rule's slope must also be too surprising to expect among all the rules.
    rules = new[is_rule[parent[new]]]
    beyond_chance = rules[surprise[parent[rules], partner[rules]] > np.log(len(rules) + 1)]
    judged = [*_terms(basis, *tested(new[~is_rule[parent[new]]])), *_rules(basis, *tested(beyond_chance), len(rules))]
    best_first = sorted(judged, key=lambda candidate: -candidate.gain)
    return list(_made_monotone(basis, best_first, ranked)) if basis.sign.any() else best_first


def _made_monotone(basis: Basis, candidates: list[Candidate], fitted: Factors) -> Iterator[Candidate]:
    """The candidates, in which each pair that has a constrained feature brings all its `monotone_rules`.

    One rule alone would fix the interaction's shape, and the intervals would take that shape for certain.
    """
    for candidate in candidates:
        signs, possible = basis.signs(candidate.columns)
        if len(candidate.variables) != 2 or (possible.all() and not signs.any()):
            yield candidate
            continue
        columns = np.concatenate([fitted, candidate.columns[possible], basis.monotone_rules(candidate.variables)])
        new = columns[_first_of_each(columns)[len(fitted) :]]
        if len(new):
            # The columns that were tested keep their worth, and the others share as much again.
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


def _first_of_each(rows: Int[np.ndarray, "rows items"]) -> Int[np.ndarray, "distinct"]:
    """Where each distinct row first appears, in rising order."""
    return np.unique(groups_of(rows), return_index=True)[1]


def _may_interact(basis: Basis) -> Bool[np.ndarray, "functions"]:
    """Whether each function is smooth enough for a smooth product. Of a constrained feature's, the steps are not."""
    return np.where(basis.sign == 0, basis.rank < settings.current.interacting_functions, basis.roughness == 0)


def _smooth_parents(basis: Basis, ranked: Factors) -> Factors:
    """The most useful smooth columns that have room for another factor, and none that is rough."""
    smooth = (ranked[:, -1] > 0) & ~basis.condition[ranked[:, -1]]
    has_room = ranked[:, 0] == 0
    may_interact = _may_interact(basis)[ranked].all(1)
    return ranked[smooth & has_room & may_interact][: settings.current.parent_columns]


def _rule_parents(basis: Basis, ranked: Factors, alone: ByFunction) -> Factors:
    """The constant, the fit's rules whole and less one condition, and each feature's most telling conditions."""
    rules = ranked[basis.condition[ranked[:, -1]]]
    # Each factor in turn becomes the constant. Where it was the constant already, the rule stays whole.
    factors = settings.current.most_factors
    shortened = np.sort(rules[:, None] * (1 - np.eye(factors, dtype=int)), -1).reshape(-1, factors)
    parents = np.concatenate([np.zeros((1, factors), int), shortened[shortened[:, 0] == 0]])
    parents = parents[_first_of_each(parents)][
        : 3 * settings.current.parent_columns // 4
    ]  # A quarter is left for new starts.

    conditions = np.flatnonzero(basis.condition)
    conditions = conditions[np.lexsort((-alone[conditions], basis.variable[conditions]))]
    features = basis.variable[conditions]
    rank_in_feature = np.arange(len(conditions)) - np.searchsorted(features, features)
    # A feature's later conditions count for less, two at a time since a cut has two sides. So no feature takes all.
    priority = alone[conditions] / (1 + rank_in_feature // 2) ** 2
    parents = np.concatenate([parents, as_columns(conditions[np.argsort(-priority, kind="stable")])])
    return parents[_first_of_each(parents)][: settings.current.parent_columns]


def _partners(basis: Basis, ranked: Factors) -> Int[np.ndarray, "partners"]:
    """The fit's smoothest functions, and the conditions of its most useful features."""
    singles = ranked[(ranked[:, -1] > 0) & (ranked[:, -2] == 0), -1]
    smooth = singles[~basis.condition[singles] & _may_interact(basis)[singles]]
    features, best_rank = np.unique(basis.variable[singles], return_index=True)
    conditions = np.flatnonzero(basis.condition & np.isin(basis.variable, features))
    order = np.argsort(best_rank[np.searchsorted(features, basis.variable[conditions])], kind="stable")
    return np.concatenate([smooth[: settings.current.partner_functions // 2], conditions[order]])[
        : settings.current.partner_functions
    ]


def _terms(basis: Basis, columns: Factors, gains: ByVariance, worth: ByVariance) -> Iterator[Candidate]:
    """A candidate for each smooth term, with all its columns at the variance that suits them together."""
    if not len(columns):
        return
    term = groups_of(basis.variable[columns])
    by_term = np.argsort(term, kind="stable")
    starts = np.flatnonzero(np.diff(term[by_term], prepend=-1))
    term_gains = np.add.reduceat(gains[by_term], starts)
    for members, gain in zip(np.split(by_term, starts[1:]), term_gains, strict=True):
        variables = _variables(basis, columns[members[0]])
        best = gain.argmax()
        candidate = Candidate(variables, columns[members], worth[members, best], gain=gain[best], tried=len(starts))
        yield candidate._replace(plausible_gain=gain[settings.current.plausible_variance_index])


def _rules(basis: Basis, columns: Factors, gains: ByVariance, worth: ByVariance, tried: int) -> Iterator[Candidate]:
    """The best rule of each term, since the others are mostly the same rule with a cut moved."""
    by_gain = np.argsort(-gains.max(1, initial=0), kind="stable")
    best_of_term = by_gain[_first_of_each(basis.variable[columns[by_gain]])]
    for k in best_of_term[: 4 * settings.current.parent_columns]:
        variables = _variables(basis, columns[k])
        best = gains[k].argmax()
        yield Candidate(variables, columns[[k]], worth[[k], best], gain=gains[k, best], tried=tried, rule=True)


def _variables(basis: Basis, column: Int[np.ndarray, "factors"]) -> tuple[int, ...]:
    """The features of a column."""
    return tuple(basis.variable[column[column > 0]].tolist())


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
        # Count the cases by state and class. The first line has the gaps, and is dropped.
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


def surprise_of(slope: Array, curvature: Array) -> Array:
    """Minus the log of Bennett's bound on the chance of so large a slope, to which no row adds more than 1.

    With slope g and curvature h, it is (h + |g|) log(1 + |g| / h) - |g|. Over many rows that is g² / 2h.
    """
    size = jnp.abs(slope)
    return (curvature + size) * jnp.log1p(size / (curvature + 1e-20)) - size


class _Tests(NamedTuple):
    """The score tests of each left column times each right one."""

    gains: Float[Array, "left right variances"]
    worth: Float[Array, "left right variances"]
    surprise: Float[Array, "left right"]
    positive: Bool[Array, "left right"]
    """Whether the product's weight is positive, for the first class that has weights."""


@partial(light_jit, always_long=True)
def _score_tests(
    parents: Float[Array, "rows left"],
    right: Columns,
    states: States,
    rows: Residuals,
    log_shares: tuple[Array, Array],
    is_smooth: Array,
) -> _Tests:
    """Tests each product of a left column and a `right` one.

    The fit already has the two factors alone, so only what their product adds is tested. `parents` has the left
    columns' values, and `is_smooth` is 1 for one that is no rule.
    `log_shares` has those of each side. Rows that lack the right feature count as having its mean.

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

    def add_class(totals: Array, of_class: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        r, h = (column[:, None] for column in of_class)
        h_total = h.sum() + 1e-30
        centres = is_smooth * dot(h[:, 0], parents) / h_total  # A rule is not centred.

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
        # From a smooth product it also takes the constant, and c, which is b with a taken out.
        h_abc = h_abb - h_aab * h_ab / h_aa
        h_cc = jnp.maximum(h_bb - h_ab**2 / h_aa, 1e-3 * h_bb)
        r_c = r_b - h_ab / h_aa * r_a
        slope -= is_smooth[:, None] * (h_abc / h_cc * r_c + h_ab / h_total * r.sum())
        curvature -= is_smooth[:, None] * (h_abc**2 / h_cc + h_ab**2 / h_total)
        curvature = jnp.maximum(curvature, 1e-3 * h_aabb)  # These differences can cancel to nothing in float32.
        totals += jnp.stack(log_bayes_factor(slope[..., None], curvature[..., None], variance))
        return totals, (surprise_of(slope, curvature), slope > 0)

    classes = rows.slopes.shape[1]
    start = jnp.zeros((2, *variance.shape), partners.dtype)
    totals, by_class = lax.scan(add_class, start, (rows.slopes.T, rows.curvatures.T))
    surprise, positive = by_class
    free_share = max(1, classes - 1) / classes  # The scores of k classes have k - 1 degrees of freedom.
    gains, worth = totals * free_share
    return _Tests(gains, worth, surprise.sum(0) * free_share, positive[0])
