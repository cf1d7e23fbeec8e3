"""Two interval methods for `which_interval.py`, which differ only in how they approximate one posterior.

It is that of the default model's regression: its columns, its likelihood, and the normal prior that it fitted to the
training set. Neither method sharpens the weights, averages over the prior's scales, or adds a remainder. They take two
classes, and complete cases.
"""

import jax
import jax.numpy as jnp
from numpyro.infer.hmc import hmc
from scipy.special import ndtri

import jaxbn
from jaxbn.core.inference.percentile import ranked_ends
from jaxbn.methods.intervals.estimators import Task
from jaxbn.methods.intervals.tuned_estimators import fit_distinct_rows
from jaxbn.methods.loglinear import regression
from jaxbn.methods.loglinear.fit import scores_of
from jaxbn.methods.loglinear.matrix import Matrix

WARMUP = 200
DRAWS = 1000


def posterior_of(terms, training, target):
    """Returns the distinct rows, the prior variances, the mode, and L such that L'L is the inverse curvature there."""
    found = fit_distinct_rows(terms, Task.of(training, target), with_network=False).regression
    rows, fit = found.rows, found.posterior
    # The distinct rows come first, and leaving out the padding makes each step of NUTS quicker.
    distinct = jnp.arange(min(len(rows.counts), 2 ** len(training.structure.variables)))
    assert all(len(states) == 2 for states in training.structure.states.values())
    matrix = Matrix.held(rows.matrix.take(distinct), rows.matrix.sweep)
    rows = regression.RegressionRows(matrix, rows.counts[distinct], rows.damping[distinct])
    variance = fit.variances[:, None]
    [root] = regression.inverse_roots(rows, fit.mode.weights, variance, regression.leverages(rows, variance))
    return rows, variance, fit.mode.weights, root


def plain_laplace(key, training, target, cases, level, terms):
    _, _, mode, root = posterior_of(terms, training, target)
    odds = scores_of(terms, mode, cases) * jnp.array([-1, 1])
    half_width = ndtri((1 + level) / 2) * jnp.linalg.norm(scores_of(terms, root.T, cases), axis=1, keepdims=True)
    return jaxbn.LogOdds(odds - half_width, odds + half_width)


def nuts(key, training, target, cases, level, terms):
    """One chain. If over 1% of its draws diverge, the interval is undefined."""
    rows, variance, mode, root = posterior_of(terms, training, target)

    def weights_at(position):
        # This linear change of variables only helps the sampler, and leaves the posterior as it is.
        return mode + (root.T @ position)[:, None]

    def potential(position):
        weights = weights_at(position)
        return rows.loss(rows.scores(weights)) + (weights**2 / variance).sum() / 2

    start, step = hmc(potential, algo="NUTS")
    state = start(jnp.zeros(len(mode)), WARMUP, adapt_mass_matrix=False, rng_key=key)

    def draw(state, _):
        state = step(state)
        return state, (state.z, state.diverging)

    _, (positions, diverging) = jax.lax.scan(draw, state, length=WARMUP + DRAWS)
    weights = jax.vmap(weights_at, out_axes=-1)(positions[WARMUP:])
    odds = scores_of(terms, weights, cases)
    ends = ranked_ends(jnp.concatenate([jnp.zeros_like(odds), odds], 1), level)
    return jaxbn.LogOdds(*(jnp.where(diverging[WARMUP:].mean() > 0.01, jnp.nan, end) for end in ends[:2]))
