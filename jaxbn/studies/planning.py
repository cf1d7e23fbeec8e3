"""How many training rows a case needs, and where its uncertainty comes from."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxbn.distribution.cases import bearing, read_case, state_index
from jaxbn.distribution.methods import DEFAULT_DRAWS
from jaxbn.distribution.needed_counts import needed_counts
from jaxbn.distribution.result import SamplingDistribution
from jaxbn.distribution.simulation import prepare, simulate
from jaxbn.distribution.training_sets import check_results
from jaxbn.errors import JaxbnError, TooLargeError, check_count, check_level, check_share, probability_of
from jaxbn.inference.marginals import family_marginals, joined, tables_of
from jaxbn.inference.scoring import map_scores, predict_log_proba, predict_proba
from jaxbn.intervals.weighted_rows import independent_networks
from jaxbn.learning.counts import Counts, check_n, check_prior
from jaxbn.model.network import Network
from jaxbn.model.structure import MAX_N
from jaxbn.numerics import safe


def required_sample_size(
    key: Array,
    network: Network,
    target: str,
    state: Any,
    case: Any,
    width: float,
    level: float = 0.95,
    *,
    prior: float = 0.0,
    draws: int = DEFAULT_DRAWS,
) -> int:
    """The N from which the middle `level` of the case's sampling distribution is at most `width` wide.

    The estimate must also be defined with chance `level`. The search comes down from large N, since tiny
    training sets give narrow distributions too, stuck at 0 or 1. It is good to about 2% at the default draws.
    """
    check_level(level)
    check_prior(prior)
    check_results(check_count(draws, "draws"), 1)
    check_share(width, "width", 0.1)
    classes = np.array([state_index(network.structure, target, state)])
    data = read_case(network, target, case)[None]

    def width_at(n: int) -> float:
        values = simulate(key, *prepare(network, target, classes, data, jnp.int32(n), draws, prior), draws, None)[
            :, 0, 0
        ]
        lower, upper = SamplingDistribution("simulation", values, None, jnp.zeros(())).interval(level)
        return float(upper - lower) if jnp.isnan(values).mean() <= 1 - level else math.inf

    enough = MAX_N
    found = width_at(MAX_N)
    if found > width:
        raise TooLargeError(f"Even {MAX_N:,} rows do not make the interval {width} wide; ask for a wider one.")
    while True:  # width falls as 1 / sqrt(N), which suggests how far down is still safe
        short = int(enough / min(16, max(2, (width / max(found, 1e-12)) ** 2 / 4)))
        if short < 1 or (found := width_at(short)) > width:
            break
        enough = short
    while enough - short > max(1, enough // 200):
        middle = (enough + short) // 2
        short, enough = (middle, enough) if width_at(middle) > width else (short, middle)
    return enough


class ThresholdTest(NamedTuple):
    """A one-sided test of "the probability is at most the threshold"."""

    probability: Array
    p_value: Array


def threshold_test(
    key: Array, network: Network, target: str, state: Any, case: Any, n: int, threshold: float, *, draws: int = 4000
) -> ThresholdTest:
    """Test whether P(state | case) exceeds `threshold`, for a network estimated from `n` complete rows.

    The p-value is the share of plausible networks at or below the threshold. These are drawn as for the
    default interval, so a zero count is not taken for certainty, as it is by the bootstrap.
    """
    check_share(threshold, "threshold", 0.5)
    n = check_n(n)
    chosen = state_index(network.structure, target, state)
    part, joint, data = _relevant_part(network, target, case)
    networks = independent_networks(key, Counts(part.structure, n * joint.probs), target, draws)
    drawn = map_scores(jax.tree_util.Partial(_proba), part.structure, networks.probs, target, data)[0, chosen]
    return ThresholdTest(predict_proba(part, target, data)[0, chosen], ((drawn <= threshold).sum() + 1) / (draws + 1))


def _proba(scores: Array) -> Array:
    return safe.softmax(scores, 1)


def variance_shares(network: Network, target: str, state: Any, case: Any) -> pd.DataFrame:
    """Each term's share of the variance of the estimated log-odds of `state`, for large N, largest first.

    A term is one row of a table. `variance` is N times its variance, by the delta method, and `p` is the share
    of training rows that it is estimated from. To first order the terms are independent, so they add up.
    """
    chosen = state_index(network.structure, target, state)
    part, joint, data = _relevant_part(network, target, case)
    structure = part.structure
    odds, slopes = jax.value_and_grad(lambda n: safe.log_odds(predict_log_proba(n, target, data), 1)[0, chosen])(part)
    part, joint, slopes = jax.device_get((part, joint, slopes))
    terms = []
    for name in bearing(structure, target, data[0]):
        table, slope = (np.asarray(x.table(name), float) for x in (part, slopes))
        spread = (table * (slope - (table * slope).sum(-1, keepdims=True)) ** 2).sum(-1)
        rows = np.asarray(joint.table(name), float).sum(-1)
        for row in map(tuple, np.argwhere(slope.any(-1) & (rows > 0))):
            given = (f"{v}={structure.states[v][k]}" for v, k in zip(structure.parents[name], row, strict=True))
            terms.append((probability_of(name, given), rows[row], spread[row] / rows[row]))
    frame = pd.DataFrame(terms, columns=["term", "p", "variance"])
    if not np.isfinite(odds) or not frame.variance.sum() > 0:
        raise JaxbnError("The case's probability is exactly 0 or 1, so its estimate has no variance to share.")
    frame["share"] = frame.variance / frame.variance.sum()
    return frame.sort_values("share", ascending=False, kind="stable", ignore_index=True)


def _relevant_part(network: Network, target: str, case: Any) -> tuple[Network, Network, np.ndarray]:
    """The tables that bear on a case as a network, their families' joint probabilities likewise, and the case."""
    row = read_case(network, target, case)
    wanted = needed_counts(network.structure, bearing(network.structure, target, row))
    structure = wanted.structure
    uniform = {name: np.full(len(states), 1 / len(states)) for name, states in structure.states.items()}
    tables = uniform | {factor.scope[-1]: factor.values for factor in tables_of(network, wanted.tables)}
    joint = uniform | family_marginals(network, wanted.tables)
    part, joints = (Network(structure, jnp.asarray(joined(list(x.values())))) for x in (tables, joint))
    return part, joints, wanted.recode(network.structure, row[None])
