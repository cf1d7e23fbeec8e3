"""The calibration of NUTS, and Laplace's approximation beside it.

The two are compared on one posterior: that of the default model's regression, with its columns, its likelihood, and the
normal prior that it fitted to the training set. Neither sharpens the weights, averages over the prior's scales, or adds
a remainder. They take two classes, and complete cases.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS
from numpyro.infer.hmc import hmc
from scipy.special import ndtri
from scipy.stats import chisquare

import jaxbn
from benchmarks.registry import published
from jaxbn import bayes
from jaxbn.core.inference.percentile import ranked_ends
from jaxbn.methods.intervals.default_model import fit_distinct_rows
from jaxbn.methods.intervals.estimators import Task
from jaxbn.methods.loglinear import regression
from jaxbn.methods.loglinear.fit import scores_of
from jaxbn.methods.loglinear.held import held_terms
from jaxbn.methods.loglinear.matrix import Matrix

KEY = jax.random.key(0)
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


@published("laplace-beside-nuts", 1)
def laplace_beside_nuts(quick):
    source = jaxbn.example_network()
    naive = jaxbn.naive_bayes(source.structure.states, "Payment")
    terms = held_terms(naive, "Payment", jaxbn.sample(jax.random.key(1), source, 2**14), None)
    functions = {"NUTS": nuts, "Plain Laplace": plain_laplace, "`laplace`": "laplace"}
    methods = {label: jaxbn.interval_method(function, terms=terms) for label, function in functions.items()}
    sizes = [30] if quick else [30, 100, 1000]
    options = {"structure": naive, "estimator": "default", "truth": "limit"}
    results = jaxbn.coverage_study(KEY, source, "Payment", 100, sizes, methods, 2 if quick else 200, **options)
    means = results.groupby(["method", "n"])[["coverage", "width"]].mean()
    yield "Interval", *(f"N={n:,}" for n in sizes)
    for method in methods:
        yield method, *(f"{100 * cell.coverage:.1f}/{cell.width:.3f}" for cell in means.loc[method].itertuples())


@published("nuts", 5)
def calibration(quick, n=40):
    """Ranks and coverage of the truth, for networks drawn from the prior with 30% of values hidden.

    Each training set is given as the counts of all 27 possible rows, so that the sampler compiles only once.
    """
    sets = 100 if quick else 2000
    structure = jaxbn.Structure({name: range(2) for name in "aby"}, {"a": ["y"], "b": ["y", "a"]})
    patterns = np.indices((3, 3, 3)).reshape(3, -1).T - 1
    case = np.array([[-1, 1, -1]])

    def program(rows_of_pattern):
        net = bayes.model(structure, prior="uniform")
        log_joint = jaxbn.log_joint(net, "y", patterns)
        possible_classes = (patterns[:, 2:] < 0) | (patterns[:, 2:] == np.arange(2))
        numpyro.factor("rows", rows_of_pattern @ jax.nn.logsumexp(log_joint, 1, where=possible_classes))

    def one_training_set(key):
        truth_key, rows_key, gaps_key, nuts_key = jax.random.split(key, 4)
        prior = bayes.posterior(structure, None, "uniform")
        truth = jaxbn.Network(structure, prior.sample(truth_key, 1).probs[0])
        # Each row is three digits in base 3, where 0 is a gap.
        digits = (jaxbn.sample(rows_key, truth, n) + 1) * (jax.random.uniform(gaps_key, (n, 3)) > 0.3)
        mcmc = MCMC(NUTS(program), num_warmup=150, num_samples=398, thinning=2, progress_bar=False)
        mcmc.run(nuts_key, jax.numpy.bincount(digits @ np.array([9, 3, 1]), length=27).astype(float))
        drawn = jaxbn.Network(structure, mcmc.get_samples()["probs"])
        lower, upper = (end[0, 0] for end in jaxbn.predict_interval(drawn, "y", case))
        true_proba = jaxbn.predict_proba(truth, "y", case)[0, 0]
        ranks = (drawn.probs < truth.probs).sum(0)[::2]  # each row of a table has one free cell
        return (lower <= true_proba) & (true_proba <= upper), upper - lower, ranks

    run_all = jax.jit(partial(jax.lax.map, one_training_set, batch_size=100))
    covered, widths, ranks = run_all(jax.random.split(KEY, sets))
    p_values = [chisquare(np.bincount(of_cell // 10, minlength=20)).pvalue for of_cell in np.asarray(ranks).T]
    standard_error = 100 * np.sqrt(0.95 * 0.05 / sets)
    yield "Coverage", "Width", "Least p-value"
    yield f"{100 * covered.mean():.1f}±{standard_error:.1f}", f"{widths.mean():.3f}", f"{min(p_values):.2f}"
