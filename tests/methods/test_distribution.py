import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Network, Notice, Structure, TooLargeError, sampling_distribution
from jaxbn.methods.distribution import training_sets
from jaxbn.methods.distribution.result import SamplingDistribution
from tests.methods.test_paper_2005 import FIG1, FIRST, SECOND
from tests.support.oracles import joint, random_network, random_rows, random_tables

KEY = jax.random.key(0)


def naive(features, classes=2, states=2, seed=0):
    names = {"c": range(classes)} | {f"x{k}": range(states) for k in range(features)}
    return random_tables(jaxbn.naive_bayes(names, "c"), seed), {f"x{k}": 0 for k in range(features)}


def assert_alike(first, second):
    """Two simulations agree within Monte Carlo error, the 0/0 mass included, for every case and class."""
    a, b = (np.nan_to_num(x.values.reshape(-1, x.values.shape[-1]), nan=-1).round(4) for x in (first, second))
    assert min(stats.ks_2samp(x, y, method="asymp").pvalue for x, y in zip(a, b, strict=True)) > 1e-4


@pytest.mark.long
@given(st.integers(0, 10_000))
def test_terms_equal_brute_force(seed):
    network = random_network(seed)
    structure, target = network.structure, f"v{seed % 6}"
    row, full = random_rows(structure, 1, seed=seed), joint(network)
    terms = jaxbn.ordered_terms(network, target, "s1", row)
    assert float(terms.posterior(terms.r)) == pytest.approx(
        float(jaxbn.predict_proba(network, target, row)[0, 1]), rel=1e-4
    )

    def chance(names, c):
        states = [c if v == target else x for v, x in zip(structure.variables, row[0], strict=True)]
        return full[
            tuple(x if v in names else slice(None) for v, x in zip(structure.variables, states, strict=True))
        ].sum()

    order = [1, 0, *range(2, terms.classes)]
    expected = [chance(structure.parents[child], c) for c in order for child in structure.children[target]]
    np.testing.assert_allclose(terms.p[terms.classes - 1 :], expected, rtol=1e-5)
    assert float(terms.p[0]) == pytest.approx(chance(structure.parents[target], None), rel=1e-5)


@pytest.mark.parametrize("prior", [0, 1])
@pytest.mark.parametrize("method", ["simulation", "plain"])
def test_simulations_equal_every_training_set_of_three_rows(method, prior, monkeypatch):
    monkeypatch.setattr(training_sets, "VALUES_PER_SPLIT", 0)
    network, _ = naive(1, states=4)
    full, exact = joint(network), {}
    for rows in itertools.product(np.ndindex(full.shape), repeat=3):
        table = np.zeros(full.shape)
        np.add.at(table, tuple(np.transpose(rows)), 1)
        with np.errstate(invalid="ignore"):
            weight = np.nan_to_num((table.sum(1) + prior) * (table[:, 0] + prior) / (table.sum(1) + 4 * prior))
            value = np.nan_to_num(weight[0] / weight.sum(), nan=-1).round(4)
        exact[value] = exact.get(value, 0) + np.prod([full[row] for row in rows])
    result = sampling_distribution(network, "c", 0, {"x0": 0}, 3, method, KEY, 40_000, prior=prior)
    undefined = exact.pop(-1, 0)
    assert float(result.undefined) == pytest.approx(undefined, abs=0.01)
    points = sorted(exact)
    expected = np.cumsum([exact[x] for x in points]) / (1 - undefined)
    np.testing.assert_allclose(result.cdf(np.array(points) + 1e-4), expected, atol=0.015)


@settings(max_examples=3)
@given(st.integers(0, 10_000), st.sampled_from([0, 0.5]), st.sampled_from([0, 10**6]))
@pytest.mark.slow
def test_simulation_equals_the_plain_simulator(seed, prior, cost):
    """Many cases, gaps, several classes; by splitting counts and by drawing rows."""
    network = random_network(seed, 7, zeros=0.1)
    cases = np.array(jaxbn.sample(KEY, network, 4))
    cases[np.random.default_rng(seed).random(cases.shape) < 0.25] = -1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training_sets, "VALUES_PER_SPLIT", cost)
        fast, plain = (
            sampling_distribution(network, "v3", None, cases, 40, method, jax.random.key(k), 5000, prior=prior)
            for k, method in enumerate(["simulation", "plain"])
        )
    assert_alike(fast, plain)


@pytest.mark.parametrize(
    ("name", "target"), [("alarm", "VENTLUNG"), ("insurance", "Accident"), ("child", "LungParench")]
)
@pytest.mark.slow
def test_simulation_on_public_networks(corpus, name, target, monkeypatch):
    monkeypatch.setattr(training_sets, "VALUES_PER_SPLIT", 0)
    network = jaxbn.read_network(corpus / f"networks/bnlearn/{name}.bif")
    cases = jaxbn.sample(KEY, network, 5)
    fast, plain = (
        sampling_distribution(network, target, None, cases, 300, method, KEY, 6000)
        for method in ("simulation", "plain")
    )
    assert_alike(fast, plain)


def test_a_case_is_not_undefined_by_tables_that_cancel():
    """Here both cases would be 0/0 more often if the tables of Income and Deposit counted."""
    together = sampling_distribution(FIG1, "Payment", "c", [FIRST, {"Security": "d"}], 12, key=KEY)
    alone = sampling_distribution(FIG1, "Payment", "c", FIRST, 12, key=KEY)
    assert float(together.undefined[0]) == pytest.approx(float(alone.undefined), abs=0.015)


def test_simulated_counts_are_multinomial_and_consistent():
    network = random_network(4)
    counts = jaxbn.simulate_counts(KEY, network, 10**6, 4000)
    structure, full = network.structure, joint(network)
    for name in structure.variables:
        p = np.einsum(full, range(6), [structure.index(member) for member in structure.family(name)])
        scaled = (np.asarray(counts.table(name)) - 10**6 * p) / np.sqrt(10**6 * p * (1 - p))
        assert np.abs(scaled.mean(0)).max() < 0.07 and np.abs(scaled.std(0) - 1).max() < 0.05
    child = structure.children["v2"][0]
    margins = (np.moveaxis(counts.table(v), 1 + structure.family(v).index("v2"), 1) for v in ("v2", child))
    np.testing.assert_array_equal(*(margin.reshape(4000, 3, -1).sum(2) for margin in margins))


@given(st.floats(0, 1, width=16), st.floats(0, 1, width=16), st.sampled_from([1, 12, 700]))
def test_the_histogram_equals_the_whole_table_binned(r, p, n):
    k, m = np.tril_indices(n + 1)
    mass = stats.binom.pmf(k, n, p) * stats.binom.pmf(m, k, r)
    expected = np.bincount(np.minimum(m * 40 // np.maximum(k, 1), 39), mass, 40)
    np.testing.assert_allclose(jaxbn.ratio_histogram(r, p, n, 40), expected, atol=3e-6)


def independent_terms(network, state, case, n, prior=0):
    """Estimates from unbinned independent terms, drawn by NumPy; NaN for 0/0."""
    terms, rng = jaxbn.ordered_terms(network, *state, case), np.random.default_rng(0)
    k = rng.binomial(n, np.asarray(terms.p, float), (1_000_000, len(terms.p)))
    m, w = rng.binomial(k, np.asarray(terms.r, float)), len(terms.p) // 2
    with np.errstate(invalid="ignore"):
        t = np.nan_to_num((m + prior) / (k + prior * np.array(terms.states)))
        yes, no = (m[:, 0] + prior) * t[:, 1 : w + 1].prod(1), (k[:, 0] - m[:, 0] + prior) * t[:, w + 1 :].prod(1)
        return yes / (yes + no)


@pytest.mark.parametrize(("n", "prior"), [(1, 0), (10, 0), (100, 0), (100, 0.5), (5000, 0), (10**6, 0)])
@pytest.mark.parametrize("query", [(FIG1, FIRST), (FIG1, SECOND), naive(5, states=3)], ids=["first", "second", "naive"])
@pytest.mark.slow
def test_convolution_equals_unbinned_independent_terms(query, n, prior):
    network, case = query
    state = ("Payment", "c") if network is FIG1 else ("c", 1)
    expected = independent_terms(network, state, case, n, prior)
    result = sampling_distribution(network, *state, case, n, "convolution", prior=prior)
    assert float(result.undefined) == pytest.approx(np.isnan(expected).mean(), abs=0.002)
    if np.isnan(expected).mean() < 0.5:
        assert stats.wasserstein_distance(result.values, expected[~np.isnan(expected)], result.masses) < 0.002
        assert float(result.std()) == pytest.approx(np.nanstd(expected), rel=0.02)


@pytest.mark.slow
def test_convolution_of_many_features_equals_simulation():
    structure = naive(300)[0].structure
    tables = {name: [[0.52, 0.48], [0.48, 0.52]] for name in structure.variables} | {"c": [0.4, 0.6]}
    network, case = Network.from_tables(structure, tables), {f"x{k}": k % 2 for k in range(300)}
    convolved = sampling_distribution(network, "c", 0, case, 5000, "convolution")
    simulated = sampling_distribution(network, "c", 0, case, 5000, key=KEY, draws=5000)
    np.testing.assert_allclose(convolved.interval(0.9), simulated.interval(0.9), atol=0.012)


@pytest.mark.parametrize(
    ("network", "target", "state", "case"), [(FIG1, "Payment", "c", FIRST), (naive(1, 3)[0], "c", 2, {"x0": 0})]
)
def test_the_p_matrix_method_samples_what_enumeration_sums(network, target, state, case):
    summed, drawn = (
        sampling_distribution(network, target, state, case, 15, method, KEY, 100_000, 10)
        for method in ("enumeration", "p_matrix")
    )
    np.testing.assert_allclose(summed.histogram(10), drawn.histogram(10), atol=0.006)
    assert float(summed.mean()) == pytest.approx(float(drawn.mean()), abs=0.003)
    assert summed.undefined == drawn.undefined > 0


def test_summaries_are_given_that_the_estimate_is_defined():
    result = SamplingDistribution("simulation", jnp.array([0.75, np.nan, 0, 1, 0.25]), None, jnp.array(0.2))
    assert result.mean() == 0.5 and result.cdf(np.array([-1, 0, 0.75, 1])).tolist() == [0, 0.25, 0.75, 1]
    assert result.quantile(np.array([0, 0.5, 0.51, 1])).tolist() == [0, 0.25, 0.75, 1]
    assert result.histogram(4).tolist() == [0.25, 0.25, 0, 0.5]
    never = SamplingDistribution("simulation", jnp.full(3, np.nan), None, jnp.array(1.0))
    assert np.isnan([never.mean(), never.cdf(0.5), *never.interval()]).all()


def test_jit_and_vmap_over_keys_sizes_and_networks():
    def spread(key, network, n):
        return sampling_distribution(network, "Payment", "c", FIRST, n, key=key, draws=4000).std()

    other = random_tables(FIG1.structure)
    both = Network(FIG1.structure, jnp.stack([FIG1.probs, other.probs]))
    batched = jax.jit(jax.vmap(spread))(jax.random.split(KEY), both, jnp.array([1000, 4000]))
    np.testing.assert_allclose(batched, [spread(KEY, FIG1, 1000), spread(KEY, other, 4000)], rtol=0.06)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"state": "maybe"}, "Unknown state of Payment 'maybe'"),
        ({"target": "Pay"}, "Unknown variable 'Pay'"),
        ({"case": {"Income": "rich"}}, "'rich'"),
        ({"case": FIRST | {"Incme": "a"}}, "Unknown variable 'Incme'"),
        ({"n": 0}, "N must be"),
        ({"n": 2.5}, "N must be"),
        ({"key": None}, "needs a key"),
        ({"draws": 10**9, "reduce": False}, "limit"),
        ({"method": "guess"}, "Unknown method"),
        ({"method": "convolution", "case": {"Security": "d"}}, "lacks 'Income'.*simulation"),
        ({"method": "convolution", "case": [FIRST, SECOND]}, "one case"),
        ({"method": "enumeration", "prior": 1}, "no prior"),
        ({"method": "enumeration", "bins": 1000}, "use method='convolution'"),
    ],
)
def test_bad_questions(changes, message):
    question = {"network": FIG1, "target": "Payment", "state": "c", "case": FIRST, "n": 100, "key": KEY}
    with pytest.raises(JaxbnError, match=message):
        sampling_distribution(**question | changes)


def test_impossible_cases_and_methods_that_do_not_apply():
    structure = Structure({"c": range(3), "x": range(2)}, {"x": ["c"]})
    network = Network.from_tables(structure, {"c": [0.2, 0.3, 0.5], "x": [[1, 0]] * 3})
    with pytest.raises(JaxbnError, match="impossible"):
        sampling_distribution(network, "c", 0, {"x": 1}, 10, key=KEY)
    with pytest.raises(JaxbnError, match="two classes"):
        sampling_distribution(network, "c", 0, {"x": 0}, 10, "convolution")
    with pytest.raises(JaxbnError, match="level"):
        sampling_distribution(network, "c", 0, {"x": 0}, 10, key=KEY).interval(95)
    with pytest.raises(TooLargeError, match="41 terms"):
        sampling_distribution(naive(20)[0], "c", 0, naive(20)[1], 10, "enumeration")


@pytest.mark.long
def test_the_estimators_bootstrap_is_eq_30():
    frame = jaxbn.decode(FIG1.structure, jaxbn.sample(KEY, FIG1, 1000))
    model = BNClassifier(FIG1.structure, objective="likelihood", prior=0, draws=20_000)
    model.fit(frame.drop(columns="Payment"), frame.Payment)
    lower, upper = model.predict_interval([FIRST], method="parametric_bootstrap")
    expected = sampling_distribution(model.network_, "Payment", "c", FIRST, 1000, key=KEY).interval()
    np.testing.assert_allclose([lower[0, 0], upper[0, 0]], expected, atol=0.006)
    assert model.expected_cases([FIRST])[0] == pytest.approx(58.6, rel=0.25)


def test_the_bootstrap_collapses_on_zeros_and_reports_0_over_0():
    X, y = pd.DataFrame({"x": ["a"] * 2 + ["b"] * 38}), [0] * 30 + [1] * 10
    model = BNClassifier(objective="likelihood", prior=0).fit(X, y)
    with pytest.warns(Notice, match=r"For 1 row, up to 1\d(\.\d)?% of the bootstrap's refits give 0/0"):  # .95**40
        lower, upper = model.predict_interval(X[:1], method="parametric_bootstrap")
    assert lower.tolist() == upper.tolist() == [[1, 0]]


@pytest.mark.slow
def test_the_bootstrap_allows_for_gaps_in_training():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"x": rng.choice(["a", "b"], 4000)}), rng.integers(2, size=4000)
    model = BNClassifier(objective="likelihood", draws=2000).fit(X.where(X.index.to_series() < 400), y)
    lower, upper = model.predict_interval(X[:1], method="parametric_bootstrap")
    assert upper[0, 0] - lower[0, 0] == pytest.approx(3.92 * np.sqrt(1 / 4000 * 4 + 4 / 400) / 4, rel=0.12)


def shifted(amount):
    """Fig. 1, with this much probability moved from the second state to the first in each row of Payment's table."""
    tables = {name: FIG1.table(name) for name in FIG1.structure.variables}
    tables["Payment"] = tables["Payment"] + amount * jnp.array([[[1.0, -1.0]]])
    return Network(FIG1.structure, jnp.concatenate([table.ravel() for table in tables.values()]))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["convolution", "enumeration"])
def test_gradients_of_summaries_agree_with_finite_differences(method):
    def summaries(amount):
        result = sampling_distribution(shifted(amount), "Payment", "c", FIRST, 2000, method)
        ends = result.interval() if method == "convolution" else ()  # Bins make a staircase of a quantile.
        values = jnp.array([result.mean(), result.std(), result.cdf(0.81), *ends])
        return values, values

    slopes_and_values = jax.jit(jax.jacrev(summaries, has_aux=True))
    differences = (slopes_and_values(0.02)[1] - slopes_and_values(-0.02)[1]) / 0.04
    np.testing.assert_allclose(slopes_and_values(0.0)[0], differences, rtol=0.1)


def test_convolution_has_a_gradient_where_the_class_has_no_parents():
    network, case = naive(2)

    def mean(amount):
        moved = Network(network.structure, jnp.asarray(network.probs).at[:2].add(jnp.array([amount, -amount])))
        return sampling_distribution(moved, "c", 0, case, 200, "convolution").mean()

    mean_and_slope = jax.jit(jax.value_and_grad(mean))
    difference = (mean_and_slope(0.01)[0] - mean_and_slope(-0.01)[0]) / 0.02
    np.testing.assert_allclose(mean_and_slope(0.0)[1], difference, rtol=0.02)


def test_convolution_has_a_gradient_in_a_prior_that_is_a_whole_number():
    def mean(prior):
        return sampling_distribution(FIG1, "Payment", "c", FIRST, 30, "convolution", prior=prior).mean()

    mean_and_slope = jax.jit(jax.value_and_grad(mean))
    difference = (mean_and_slope(1.05)[0] - mean_and_slope(0.95)[0]) / 0.1
    np.testing.assert_allclose(mean_and_slope(1.0)[1], difference, rtol=0.02)


@pytest.mark.parametrize("method", ["simulation", "plain", "p_matrix"])
def test_methods_that_draw_refuse_a_gradient_in_the_tables(method):
    with pytest.raises(JaxbnError, match="method='convolution'"):
        jax.grad(lambda network: sampling_distribution(network, "Payment", "c", FIRST, 50, method, KEY).mean())(FIG1)
    with pytest.raises(JaxbnError, match="method='convolution'"):
        jax.grad(lambda network: jaxbn.estimate(jaxbn.simulate_counts(KEY, network, 50, 2)).probs[0, 0])(FIG1)
