"""Forward, reverse and second derivatives of fits, posteriors and predictions, against differences in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxbn
from jaxbn import JaxbnError, Network, Notice, Structure, bayes
from tests.support.oracles import random_rows

KEY = jax.random.key(0)
GRAPH = Structure({"y": range(2), "a": range(2), "b": range(3)}, {"a": ["y"], "b": ["y", "a"]})
SOURCE = jaxbn.random_network(jax.random.key(1), GRAPH)
COMPLETE = np.asarray(jaxbn.sample(KEY, SOURCE, 80))
GAPPED = np.where(np.random.default_rng(0).random(COMPLETE.shape) < 0.2, -1, COMPLETE)
COIN = Structure({"toss": [0, 1]}, {})


def by_tuning(weights, strength):
    start = jaxbn.estimate(jaxbn.count(GRAPH, COMPLETE, weights), 1.0)
    return jaxbn.tune(start, "y", COMPLETE, weights=weights, penalty=strength, tolerance=1e-12).network


def by_em(weights, strength):
    start = Network(GRAPH, SOURCE.probs.astype(float))
    return jaxbn.em(start, GAPPED, weights=weights, prior=strength, tolerance=1e-10).network


def derivatives_of(fit):
    def along(size, at, direction):
        point = at + size * direction
        return jaxbn.predict_proba(fit(point[1:], point[0]), "y", COMPLETE[:4])[:, 0] @ jnp.arange(1.0, 5)

    return jax.jit(jax.value_and_grad(along)), jax.jit(jax.jacfwd(along)), jax.jit(jax.hessian(along))


DERIVATIVES = {"tune": derivatives_of(by_tuning), "em": derivatives_of(by_em)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tune", "em"])
@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_forward_reverse_and_second_derivatives_of_a_fit(name, seed):
    rng = np.random.default_rng(seed)
    at = rng.uniform(0.5, 2, 81)
    direction = rng.normal(size=81)
    reverse, forward, second = DERIVATIVES[name]
    with jax.enable_x64(True):
        (below, _), (middle, slope), (above, _) = (reverse(size, at, direction) for size in (-0.01, 0.0, 0.01))
        assert slope == pytest.approx(float(above - below) / 0.02, rel=0.01)
        assert forward(0.0, at, direction) == pytest.approx(float(slope), rel=1e-5)
        assert second(0.0, at, direction) == pytest.approx(float(above - 2 * middle + below) / 1e-4, rel=0.01)


def test_em_has_the_gradient_of_counting_on_complete_rows_and_none_at_an_empty_cell():
    def by_counting(prior, weights):
        return jaxbn.estimate(jaxbn.count(GRAPH, COMPLETE, weights), prior).probs

    slopes = jax.jit(
        jax.jacrev(lambda *point: jaxbn.em(SOURCE, COMPLETE, point[0], weights=point[1]).network.probs, (0, 1))
    )
    weights = np.ones(80, np.float32)
    for found, expected in zip(slopes(0.7, weights), jax.jacrev(by_counting, (0, 1))(0.7, weights), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    is_left_out = (COMPLETE[0] == COMPLETE).all(1)
    in_prior, in_weights = slopes(0.0, np.where(is_left_out, 0, weights))
    assert np.isnan(in_prior).all() and (np.isnan(in_weights[0]) == is_left_out).all()


@pytest.mark.slow
def test_em_has_no_gradient_if_it_stops_short():
    with pytest.warns(Notice, match="EM stopped short"):
        slope = jax.grad(lambda prior: jaxbn.em(SOURCE, GAPPED, prior=prior, steps=1).network.probs[0])(0.7)
        assert np.isnan(slope)


@pytest.mark.parametrize(("counts", "prior"), [((0, 10), 0.5), ((0, 2), 0.05), ((2, 8), 1.0), ((300, 2000), 1.0)])
@pytest.mark.slow
def test_the_gradient_of_a_posteriors_draws_has_no_bias(counts, prior):
    def draws(prior):
        return bayes.posterior(COIN, jaxbn.Counts(COIN, jnp.array(counts)), prior).sample(KEY, 100_000).probs[:, 0]

    slopes = np.asarray(jax.jacfwd(draws)(prior), float)
    exact = (counts[1] - counts[0]) / (sum(counts) + 2 * prior) ** 2
    assert slopes.mean() == pytest.approx(exact, abs=4 * stats.sem(slopes))
    assert jax.grad(lambda prior: draws(prior).mean())(prior) == pytest.approx(slopes.mean(), rel=1e-3)
    bends = np.asarray(jax.jacfwd(jax.jacfwd(draws))(prior), float)
    assert bends.mean() == pytest.approx(-4 * exact / (sum(counts) + 2 * prior), abs=4 * stats.sem(bends))


@pytest.mark.slow
@pytest.mark.parametrize("drawn", [False, True])
def test_a_posteriors_interval_has_the_betas_gradient_in_the_prior_and_the_counts(drawn):
    # The second toss tells nothing of the first, but a case that shows it is not one row of a table.
    pair = Structure({"toss": [0, 1], "next": [0]}, {"next": ["toss"]})
    case = np.array([[-1, 0 if drawn else -1]])

    def upper(point):
        counts = jaxbn.Counts(pair, jnp.array([point[1], 8, 0, 0]))
        return bayes.posterior(pair, counts, point[0]).interval(KEY, "toss", case, draws=40_000 if drawn else 100)[1]

    def exact(prior, heads):
        return stats.beta.ppf(0.975, heads + prior, 8 + prior)

    expected = [(exact(1.01, 2) - exact(0.99, 2)) / 0.02, (exact(1, 2.01) - exact(1, 1.99)) / 0.02]
    found = jax.grad(lambda point: upper(point)[0, 0])(jnp.array([1.0, 2]))
    np.testing.assert_allclose(found, expected, atol=0.02 if drawn else 1e-4)


def test_what_has_no_derivative_names_what_has():
    def lower(prior, rows, method):
        return jaxbn.interval(KEY, GRAPH, "y", rows, COMPLETE[:1], method=method, prior=prior)[0][0, 0]

    terms = jaxbn.choose_terms(GRAPH, "y", COMPLETE)
    for run, message in [
        (lambda prior: lower(prior, GAPPED, "auto"), "differentiate em"),
        (lambda prior: lower(prior, COMPLETE, "dirichlet_hdi"), "equal_tailed"),
        (lambda prior: lower(prior, COMPLETE, "nuts"), "bayes.posterior"),
        (lambda weight: jaxbn.fit_terms(terms, COMPLETE, weights=jnp.full(80, weight)).network.probs[0], "use tune"),
    ]:
        with pytest.raises(JaxbnError, match=message):
            jax.eval_shape(jax.grad(run), 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("predict", [jaxbn.predict_proba, jaxbn.predict_log_proba])
def test_the_gradient_of_a_prediction_is_right_at_a_cell_of_zero(predict):
    tables = {name: np.array(SOURCE.table(name)) for name in GRAPH.variables}
    tables["a"][0] = [0, 1]
    tables["b"][1, 1] = [0.4, 0, 0.6]
    network = Network.from_tables(GRAPH, tables)
    rows = random_rows(GRAPH, 30, 0.3, 0)
    weights = np.random.default_rng(0).normal(size=(30, 2))

    def slopes(network, **options):
        def total(network):
            answers = predict(network, "y", rows, **options)
            return jnp.where(jnp.isfinite(answers), answers * weights, 0).sum()

        # Only changes that keep each table row's sum are meant.
        found = jax.grad(total)(network)
        return np.concatenate([np.diff(found.table(name)).ravel() for name in GRAPH.variables])

    exact = slopes(network, soft={})
    np.testing.assert_allclose(slopes(network), exact, rtol=1e-3, atol=1e-3)
    batch = jax.tree.map(lambda *probs: jnp.stack(probs), network, SOURCE)

    def first_answer(network):
        return predict(network, "y", np.array([[0, 0, 2]]))[0, 1]

    of_batch = jax.grad(lambda batch: jax.vmap(first_answer)(batch).sum())(batch)
    np.testing.assert_allclose(of_batch.probs[0], jax.grad(first_answer)(network).probs, rtol=1e-5)
    compiled = jax.jit(jax.grad(first_answer))(network)
    y, a, b = tables.values()
    assert compiled.table("a")[0, 0] == pytest.approx(-y[0] * b[0, 0, 2] / (y[1] * a[1, 0] * b[1, 0, 2]), rel=1e-4)
