from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Network, Structure
from jaxbn.core.inference import gaps
from jaxbn.methods.intervals import priors, weighted_rows
from tests.support.oracles import posterior, random_network, random_rows

KEY = jax.random.key(0)


@pytest.mark.long
@pytest.mark.parametrize(("seed", "level"), [(0, 0.95), (5, 0.8), (7, 0.5)])
def test_ends_are_quantiles_of_brute_force_posteriors(seed, level):
    network = random_network(seed, 5)
    structure = network.structure
    batch = jaxbn.plausible_networks(KEY, structure, "v1", jaxbn.sample(KEY, network, 100), draws=50)
    cases = random_rows(structure, 30, 0.3)
    each = np.array([posterior(Network(structure, probs), "v1", cases) for probs in np.asarray(batch.probs)])
    expected = np.quantile(special.logit(each), [(1 - level) / 2, (1 + level) / 2], 0, method="weibull")
    ends = jax.jit(lambda b, c: jaxbn.predict_interval(b, "v1", c, level))(batch, cases)
    np.testing.assert_allclose(ends, special.expit(expected), atol=1e-5)


@pytest.mark.slow
def test_a_huge_elimination_takes_the_draws_a_few_at_a_time(monkeypatch):
    network = random_network(4)
    batch = jaxbn.plausible_networks(KEY, network.structure, "v2", jaxbn.sample(KEY, network, 100), draws=50)
    cases = random_rows(network.structure, 9, 0.3)
    together = jaxbn.predict_interval(batch, "v2", cases)
    monkeypatch.setattr(gaps, "chunk_size", lambda *_: 8)
    jax.clear_caches()
    np.testing.assert_allclose(jaxbn.predict_interval(batch, "v2", cases), together, atol=1e-6)


@pytest.mark.long
@pytest.mark.parametrize("heads", [0, 2, 31])
def test_a_lone_table_has_jeffreys_posterior(heads):
    coin = Structure({"toss": ["heads", "tails"]}, {})
    batch = jaxbn.plausible_networks(KEY, coin, "toss", np.array([[0]] * heads + [[1]] * 60), draws=20_000)
    assert stats.kstest(batch.table("toss")[:, 0], stats.beta(heads + 0.5, 60.5).cdf).pvalue > 1e-3


def test_one_feature_is_close_to_wilson():
    X = pd.DataFrame({"group": ["a"] * 273 + ["b"] * 727})
    y = ["bad"] * 31 + ["good"] * 242 + ["bad"] * 269 + ["good"] * 458
    lower, upper = BNClassifier(objective="likelihood").fit(X, y).predict_interval(X[:1])
    assert (lower[0, 0], upper[0, 0]) == pytest.approx((0.081, 0.157), abs=0.007)


@pytest.mark.long
def test_the_pull_follows_the_dirichlet_multinomial_likelihood():
    structure = Structure({"a": range(3), "b": range(2)}, {"b": ["a"]})
    table = np.array([[5, 1], [4e6, 2e6], [20, 15]])
    share = (table.sum(0) + 0.5) / (table.sum() + 1)
    fit = [stats.dirichlet_multinomial.logpmf(table, s * share, table.sum(1)).sum() for s in priors.TO_OVERALL]
    strength = np.exp(special.softmax(fit) @ np.log(priors.TO_OVERALL))
    pull = priors.pull(priors.groups(structure, "b"), jax.numpy.asarray(np.r_[table.sum(1), table.ravel()]))
    centre = (table + share) / (table.sum(1, keepdims=True) + 1)
    np.testing.assert_allclose(pull, np.r_[0, 0, 0, strength * centre.ravel()], rtol=2e-3)


@pytest.mark.long
def test_a_sparse_row_is_pulled_toward_the_rows_that_share_a_parent_with_it():
    structure = Structure({"c": range(2), "a": range(2), "b": range(3)}, {"c": ["a", "b"]})
    table = np.array([[[40, 0], [30, 1], [0, 0]], [[5, 20], [9, 30], [12, 14]]], float)
    counts = jax.numpy.asarray(np.r_[table.ravel(), table.sum((1, 2)), table.sum((0, 2))])
    pull = np.asarray(priors.pull(priors.groups(structure, None), counts)[:12]).reshape(table.shape)
    overall = (table.sum((0, 1)) + 0.5) / (table.sum() + 1)
    for a, b in np.ndindex(2, 3):
        same_a = table[a].sum(0) + overall
        same_b = table[:, b].sum(0) + overall
        odds = same_a * same_b / overall
        np.testing.assert_allclose(pull[a, b] / pull[a, b].sum(), odds / odds.sum(), rtol=1e-4)


@pytest.mark.slow
def test_a_case_that_sums_over_empty_table_rows_is_covered():
    # Good drivers have almost no accidents, and are spread over 12 rows of the table, most of them rare.
    structure = Structure({"good": range(2), "car": range(12), "crash": range(4)}, {"crash": ["good", "car"]})
    cars = 0.6 ** np.arange(12)
    crash = np.repeat([[[0.5, 0.2, 0.2, 0.1]], [[0.985, 0.005, 0.005, 0.005]]], 12, 1)
    network = jaxbn.Network.from_tables(structure, {"good": [0.8, 0.2], "car": cars / cars.sum(), "crash": crash})
    study = jaxbn.coverage_study(KEY, network, "crash", {"good": 1}, 200, ["weighted_rows", "jeffreys"], 400)
    worst = study.groupby("method").coverage.min()
    assert worst["weighted_rows"] > 0.84 and worst["jeffreys"] < 0.1


@pytest.mark.parametrize(("second", "least", "most"), [([[80, 20], [10, 90]], 40, 200), ([[20, 80], [90, 10]], 0, 4)])
def test_children_are_pulled_together_only_if_the_classes_look_alike(second, least, most):
    structure = Structure({"b": range(2), "c": range(2), "a": range(2)}, {"b": ["c", "a"]})
    table = np.array([[[80, 20], [10, 90]], second], float)
    pull = priors.pull(priors.groups(structure, "c"), jax.numpy.asarray(np.r_[table.ravel(), [200] * 4]))
    rows = np.asarray(pull[:8]).reshape(2, 2, 2)
    assert least < rows.sum(-1).min() and rows.sum(-1).max() < most
    np.testing.assert_allclose(rows[1] / rows[1].sum(-1, keepdims=True), table.sum(0) / 200, atol=0.02)


def coverage(train, structure, target, cases, truth, sets=200):
    def covered(key):
        first, second = jax.random.split(key)
        batch = jaxbn.plausible_networks(first, structure, target, train(second), draws=200)
        lower, upper = jaxbn.predict_interval(batch, target, cases)
        return (lower <= truth) & (truth <= upper)

    # With gaps, every draw is a fit by EM. Without the optimiser, which the tests switch off, that is ten times slower.
    study = jax.jit(lambda keys: jax.lax.map(covered, keys), compiler_options={"xla_backend_optimization_level": 2})
    return float(study(jax.random.split(KEY, sets)).mean())


@pytest.mark.long
def test_intervals_of_a_small_network_cover_with_missing_values():
    chain = Structure({"x": [0, 1], "c": [0, 1], "z": [0, 1]}, {"c": ["x"], "z": ["c"]})
    network = Network.from_tables(
        chain, {"x": [0.4, 0.6], "c": [[0.8, 0.2], [0.3, 0.7]], "z": [[0.7, 0.3], [0.2, 0.8]]}
    )
    cases = np.array([[x, -1, z] for x in (-1, 0, 1) for z in (-1, 0, 1)])

    def train(key):
        data = jaxbn.sample(key, network, 200)
        return jax.numpy.where(jax.random.uniform(jax.random.fold_in(key, 1), data.shape) < 0.3, -1, data)

    assert 0.91 < coverage(train, chain, "c", cases, posterior(network, "c", cases), sets=60) < 0.99


@pytest.mark.slow
def test_intervals_cover_with_missing_values():
    network = random_network(4)
    cases = random_rows(network.structure, 40, 0.3)

    def train(key):
        data = jaxbn.sample(key, network, 1000)
        return jax.numpy.where(jax.random.uniform(jax.random.fold_in(key, 1), data.shape) < 0.1, -1, data)

    assert 0.92 < coverage(train, network.structure, "v2", cases, posterior(network, "v2", cases)) < 0.98


@pytest.mark.slow
def test_intervals_cover_when_the_graph_is_wrong():
    """Naive Bayes on six copies of one feature, where independent Dirichlets cover about 60%."""
    pair = Structure({"c": [0, 1], "x": [0, 1]}, {"x": ["c"]})
    network = Network.from_tables(pair, {"c": [0.5, 0.5], "x": [[0.55, 0.45], [0.45, 0.55]]})
    naive = jaxbn.naive_bayes({name: [0, 1] for name in "cuvwxyz"}, "c")
    copies, p = np.array([0] + [1] * 6), 0.55**6 / (0.55**6 + 0.45**6)
    cases, truth = np.array([[-1] + [0] * 6, [-1] + [1] * 6]), np.array([[p, 1 - p], [1 - p, p]])
    assert 0.91 < coverage(lambda key: jaxbn.sample(key, network, 1000)[:, copies], naive, "c", cases, truth) < 0.98


def test_a_zero_count_does_not_collapse_the_interval():
    X, y = pd.DataFrame({"x": ["a"] * 20 + ["b"] * 20}), [0] * 30 + [1] * 10
    for prior in (0, 0.5):
        lower, upper = BNClassifier(prior=prior, objective="likelihood").fit(X, y).predict_interval(X[:1])
        assert lower[0, 1] == 0 and upper[0, 0] == 1 and 0.05 < upper[0, 1] < 0.3


def test_cells_of_few_rows_share_no_weight():
    structure = Structure({"a": range(3), "b": range(2)}, {"b": ["a"]})
    data = np.array([[0, 0]] * 50 + [[1, 1]] * 50 + [[2, 0]])
    counts = jaxbn.count(structure, data)
    shared = np.asarray(weighted_rows.shared_weights(KEY, counts, data, 50))
    np.testing.assert_array_equal(shared.any(0), counts.cells == 50)


def test_bad_requests(loans):
    X, y = loans
    model = BNClassifier(objective="likelihood").fit(X, y)
    for level in (0, 1, 95, np.nan):
        with pytest.raises(JaxbnError, match="between 0 and 1"):
            model.predict_interval(X, level)
    with pytest.raises(JaxbnError, match="draws=2000"):
        model.predict_interval(X, 0.999)
    with pytest.raises(JaxbnError, match="interval method"):
        model.predict_interval(X, method="magic")
    with pytest.raises(JaxbnError, match="draws=0"):
        BNClassifier(objective="likelihood", draws=0).fit(X, y).predict_interval(X)
    with pytest.raises(jaxbn.TooLargeError, match="fewer draws"):
        BNClassifier(objective="likelihood", draws=10**8).fit(X, y)


def test_too_many_draws_are_refused_before_their_weights_are_allocated():
    X, y = pd.DataFrame({"a": ["u", "v"] * 10}), ["bad"] * 10 + ["good"] * 10
    with pytest.raises(jaxbn.TooLargeError, match="fewer draws"):
        BNClassifier(objective="likelihood", draws=10**15).fit(X, y)


def test_a_built_in_method_takes_options_as_any_function_does():
    coin = Structure({"toss": ["heads", "tails"]}, {})
    tosses, case = np.array([[0]] * 20 + [[1]] * 80), np.array([[-1]])
    delta = jaxbn.interval_method("delta")
    expected = jaxbn.interval(KEY, coin, "toss", tosses, case, method=jaxbn.interval_method("delta", prior="uniform"))
    for method in (partial(delta, prior="uniform"), lambda *arguments: delta(*arguments, prior="uniform")):
        np.testing.assert_array_equal(jaxbn.interval(KEY, coin, "toss", tosses, case, method=method), expected)
    # The classifier and checkpoints know a method by its name and by the kind of model that it is for.
    conditional = jaxbn.interval_method(partial(jaxbn.interval_method("nuts"), conditional=True))
    assert (conditional.name, conditional.tuned, conditional.traceable) == ("nuts", True, True)
