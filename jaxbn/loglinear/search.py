"""Finding the interactions that a fit lacks.

A candidate column is a parent column times a function of another feature. It is judged by a score test: the log Bayes
factor for adding it while the other weights stay as they are. Smooth columns are judged a whole term at a time, and
rules one by one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.loglinear.basis import ORDER, Basis
from jaxbn.loglinear.columns import Columns, Gaps, column_values
from jaxbn.loglinear.mixture import States
from jaxbn.loglinear.shrinkage import groups_of
from jaxbn.numerics.chunks import bucket, split
from jaxbn.numerics.linear import dot

SMOOTHEST = 6
"""Interactions use this many of an ordered feature's functions."""
PARENTS = 128
"""So many smooth columns are tried as parents, and as many rules."""
PARTNERS = 1024
"""So many functions are tried as a parent's next factor."""
SCALES = np.exp(np.arange(-7, 6, 1.5, dtype=np.float32))
"""The prior variances that a new term is tried at."""
PLAUSIBLE = 4
"""The place among `SCALES` of an interaction that would matter: a variance of about a third."""
CHUNK_ROWS = 256


class Candidate(NamedTuple):
    variables: tuple[int, ...]
    gain: float
    """The log Bayes factor."""
    columns: np.ndarray
    worth: np.ndarray
    tried: int
    """The number of candidates of its kind."""
    rule: bool = False
    plausible_gain: float = -np.inf
    """For a smooth term, its log Bayes factor at the `PLAUSIBLE` scale."""


class Residuals(NamedTuple):
    """A fit's training rows, with the loss's slope and curvature in their scores, `[rows, classes]`."""

    values: Array
    gaps: Gaps | None
    slopes: Array
    curvatures: Array


def candidates(
    basis: Basis, states: States, rows: Residuals, columns: np.ndarray, worth: np.ndarray, alone: np.ndarray
) -> list[Candidate]:
    """The columns one feature deeper than the fit's most useful ones, best first.

    `alone` has what each function of the basis says about the class without the others.
    """
    ranked = columns[np.argsort(-worth, kind="stable")]
    parents = np.concatenate([_smooth_parents(basis, ranked), _rule_parents(basis, ranked, alone)])
    partners = _partners(basis, ranked)
    if not len(partners):
        return []
    single = np.pad(partners[:, None], ((0, 0), (ORDER - 1, 0)))
    left = Columns.build(basis, states, parents, 2 * PARENTS)
    right = Columns.build(basis, states, single, bucket(len(partners), 256))
    shares = _padded(basis.share[parents].sum(1), 2 * PARENTS), _padded(basis.share[partners], len(right.factors))
    is_rule = basis.condition[parents[:, -1]] | (parents[:, -1] == 0)
    smooth_parent = _padded(~is_rule, 2 * PARENTS).astype(np.float32)
    gains, values, rising = map(np.asarray, _tests(left, right, states, rows, shares, smooth_parent))

    apart = (basis.variable[parents][..., None] != basis.variable[partners]).all(1)
    a, b = np.nonzero(apart & (is_rule[:, None] == basis.condition[partners]))
    new = np.sort(np.column_stack([parents[a, 1:], partners[b]]), 1)
    first = np.unique(groups_of(np.concatenate([columns, new])), return_index=True)[1][len(columns) :] - len(columns)
    signs, allowed = basis.signs(new[first])
    first = first[allowed & (signs * np.where(rising[a[first], b[first]], 1, -1) >= 0)]
    smooth = first[~is_rule[a[first]]]
    rules = first[is_rule[a[first]]]
    found = [
        candidate
        for judge, own in ((_terms, smooth), (_rules, rules))
        for candidate in judge(basis, new[own], gains[a[own], b[own]], values[a[own], b[own]])
    ]
    return sorted(found, key=lambda candidate: -candidate.gain)


def _padded(values: np.ndarray, size: int) -> np.ndarray:
    return np.pad(values, (0, size - len(values)))


def _smooth_parents(basis: Basis, ranked: np.ndarray) -> np.ndarray:
    smooth = (ranked[:, -1] > 0) & ~basis.condition[ranked[:, -1]] & (basis.rank[ranked] < SMOOTHEST).all(1)
    return ranked[smooth & (ranked[:, 0] == 0) & (basis.sign[ranked] == 0).all(1)][:PARENTS]


def _rule_parents(basis: Basis, ranked: np.ndarray, alone: np.ndarray) -> np.ndarray:
    """The constant, the fit's rules whole and less one condition, and each feature's most telling conditions."""
    rules = ranked[basis.condition[ranked[:, -1]]]
    shortened = np.sort(rules[:, None] * (1 - np.eye(ORDER, dtype=int)), -1).reshape(-1, ORDER)
    own = _distinct(np.concatenate([np.zeros((1, ORDER), int), shortened[shortened[:, 0] == 0]]))[: 3 * PARENTS // 4]
    conditions = np.flatnonzero(basis.condition)
    conditions = conditions[np.lexsort((-alone[conditions], basis.variable[conditions]))]
    place = np.arange(len(conditions)) - np.searchsorted(basis.variable[conditions], basis.variable[conditions])
    conditions = conditions[np.argsort(-alone[conditions] / (1 + place // 2) ** 2, kind="stable")]
    return _distinct(np.concatenate([own, np.pad(conditions[:, None], ((0, 0), (ORDER - 1, 0)))]))[:PARENTS]


def _partners(basis: Basis, ranked: np.ndarray) -> np.ndarray:
    """The fit's smoothest functions, and the conditions of its most useful features."""
    singles = ranked[(ranked[:, -1] > 0) & (ranked[:, -2] == 0), -1]
    smooth = singles[~basis.condition[singles] & (basis.rank[singles] < SMOOTHEST)][: PARTNERS // 2]
    useful, place = np.unique(basis.variable[singles], return_index=True)
    conditions = np.flatnonzero(basis.condition & np.isin(basis.variable, useful))
    order = np.argsort(place[np.searchsorted(useful, basis.variable[conditions])], kind="stable")
    return np.concatenate([smooth, conditions[order]])[:PARTNERS]


def _distinct(columns: np.ndarray) -> np.ndarray:
    return columns[np.unique(groups_of(columns), return_index=True)[1]]


def _terms(basis: Basis, columns: np.ndarray, gains: np.ndarray, worth: np.ndarray) -> Iterator[Candidate]:
    """A candidate for each term, with all its columns at the scale that suits them together."""
    if not len(columns):
        return
    term = groups_of(basis.variable[columns])
    order = np.argsort(term, kind="stable")
    bounds = np.flatnonzero(np.diff(term[order], prepend=-1, append=-1))
    totals = np.add.reduceat(gains[order], bounds[:-1])
    for start, end, total in zip(bounds, bounds[1:], totals, strict=False):
        own = order[start:end]
        yield Candidate(
            _variables(basis, columns[own[0]]),
            total.max(),
            columns[own],
            worth[own, total.argmax()],
            len(totals),
            False,
            total[PLAUSIBLE],
        )


def _rules(basis: Basis, columns: np.ndarray, gains: np.ndarray, worth: np.ndarray) -> Iterator[Candidate]:
    """The best rule of each term, since the others are mostly the same rule with a cut moved."""
    order = np.argsort(-gains.max(1, initial=0), kind="stable")
    best = order[np.unique(groups_of(basis.variable[columns[order]]), return_index=True)[1]]
    for k in best[: 4 * PARENTS]:
        yield Candidate(
            _variables(basis, columns[k]),
            gains[k].max(),
            columns[k, None],
            worth[k, gains[k].argmax(), None],
            len(columns),
            True,
        )


def _variables(basis: Basis, column: np.ndarray) -> tuple[int, ...]:
    return tuple(basis.variable[column[column > 0]].tolist())


def worth_alone(basis: Basis, values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each function, about what it would be worth as the only column."""
    shares = classes.sum(0) / classes.sum()
    worth = np.zeros(len(basis.share))
    labels = classes.argmax(1)
    weights = classes.sum(1)
    for variable in np.unique(basis.variable[1:]):
        own = basis.variable == variable
        cells = (values[variable].astype(int) + 1) * len(shares) + labels
        counts = np.bincount(cells, weights, (basis.values.shape[1] + 1) * len(shares)).reshape(-1, len(shares))[1:]
        centred = basis.values[own] - basis.mean[own, None]
        rows = counts.sum(1, keepdims=True)
        slopes = centred @ (counts - rows * shares)
        curvatures = centred**2 @ (rows * shares * (1 - shares))
        worth[own] = ((curvatures + slopes**2) / (curvatures + np.exp(2 - basis.share[own, None]))).sum(1)
    return worth


def log_bayes_factor(slope: Array, curvature: Array, variance: Array | float) -> tuple[Array, Array]:
    """For adding one weight of this prior variance to a quadratic loss; and the weight's worth."""
    ratio = curvature * variance
    fit = slope**2 * variance / (1 + ratio)
    return (fit - jnp.log1p(ratio)) / 2, fit + ratio / (1 + ratio)


@jax.jit
def _tests(
    left: Columns, right: Columns, states: States, rows: Residuals, shares: tuple[Array, Array], smooth: Array
) -> tuple[Array, Array, Array]:
    """The gain and the worth of each product of a `left` column and a `right` one, `[left, right, scales]`.

    Also whether its weight, for the first class that has one, would be positive.
    The fit already has the two factors alone, so only what their product adds is tested. `smooth[left]` marks the
    parents that are not rules. Rows that lack the right feature count as having its mean.
    """
    parents = column_values(left, rows.values, rows.gaps)
    numbers = states.numbers(rows.values)
    functions = right.factors[:, -1]
    table = jnp.zeros((len(states.variable), len(functions)), parents.dtype)
    table = table.at[right.state[functions], np.arange(len(functions))[:, None]].set(right.values[functions])
    own = (states.variable[:, None] == right.variable[functions][None]).at[-1].set(False)
    variance = jnp.exp(shares[0][:, None] + shares[1][None])[..., None] * SCALES[None, None]

    def add(totals: Array, one: tuple[Array, Array]) -> tuple[Array, Array]:
        r = one[0][:, None]
        h = one[1][:, None]
        total = h.sum() + 1e-30
        centres = smooth * dot(h[:, 0], parents) / total

        def add_rows(sums: tuple[Array, Array], chunk: tuple[Array, ...]) -> tuple[tuple[Array, Array], None]:
            a = chunk[0] - centres[None]
            r = chunk[1]
            h = chunk[2]
            lines = jnp.concatenate([r * a, h * a, h * a**2, r, h], 1)
            by_state = lax.scan(lambda part, own: (part.at[own].add(lines), None), sums[0], chunk[3].T)[0]
            return (by_state, sums[1] + lines.sum(0)), None

        # Sums within each state serve all functions of its feature. In their names, a is the parent and b the partner.
        zeros = jnp.zeros((len(table), 3 * len(centres) + 2), table.dtype)
        chunks = tuple(split(part, CHUNK_ROWS) for part in (parents, r, h, numbers.T))
        sums, overall = lax.scan(add_rows, (zeros, zeros[0]), chunks)[0]
        b = own * (
            table - dot(sums[:, -1], table * own)[None] / (dot(sums[:, -1], own.astype(table.dtype))[None] + 1e-30)
        )
        with_b = dot(sums.T, b)
        with_bb = dot(sums.T, b**2)
        r_ab, h_ab, h_aab = jnp.split(with_b[:-2], 3)
        _, h_abb, h_aabb = jnp.split(with_bb[:-2], 3)
        r_a, _, h_aa = jnp.split(overall[:-2, None] + 1e-30, 3)
        r_b = with_b[-2:-1]
        h_bb = with_bb[-1:] + 1e-30

        # Weighted least squares takes a out of the product; and if it is smooth, also b and the constant.
        slope = r_ab - h_aab / h_aa * r_a
        curvature = h_aabb - h_aab**2 / h_aa
        along_b = h_abb - h_aab * h_ab / h_aa
        b_apart = jnp.maximum(h_bb - h_ab**2 / h_aa, 1e-3 * h_bb)
        slope -= smooth[:, None] * (along_b / b_apart * (r_b - h_ab / h_aa * r_a) + h_ab / total * r.sum())
        curvature -= smooth[:, None] * (along_b**2 / b_apart + h_ab**2 / total)
        curvature = jnp.maximum(curvature, 1e-3 * h_aabb)
        return totals + jnp.stack(log_bayes_factor(slope[..., None], curvature[..., None], variance)), slope > 0

    classes = rows.slopes.shape[1]
    totals, rising = lax.scan(add, jnp.zeros((2, *variance.shape), table.dtype), (rows.slopes.T, rows.curvatures.T))
    gains, worth = totals * max(1, classes - 1) / classes
    return gains, worth, rising[0]
