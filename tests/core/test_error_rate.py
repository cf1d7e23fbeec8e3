import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxbn
from jaxbn import JaxbnError, Network, Structure, TooLargeError, error_rate
from jaxbn.core.inference import confusion
from tests.support.oracles import joint, random_network, random_rows, random_tables

pytestmark = pytest.mark.usefixtures("strict_promotion")

KEY = jax.random.key(0)


def brute_confusion(network, truth, target, costs):
    believed, real = (np.moveaxis(joint(n), truth.structure.index(target), -1) for n in (network, truth))
    decided = (believed.reshape(-1, len(costs)) @ costs).argmin(1)
    return real.reshape(-1, len(costs)).T @ np.eye(len(costs))[decided]


def symmetric(features, accuracy):
    structure = jaxbn.naive_bayes({name: range(2) for name in ["c", *(f"x{k}" for k in range(features))]}, "c")
    table = [[accuracy, 1 - accuracy], [1 - accuracy, accuracy]]
    return Network.from_tables(structure, dict.fromkeys(structure.variables, table) | {"c": [0.5, 0.5]})


@pytest.mark.long
@settings(max_examples=8)
@given(st.integers(0, 10_000), st.sampled_from([4, 2**20]))
def test_exact_rates_equal_brute_force(seed, room):
    """Of the truth itself, and of naive Bayes with other tables; in one chunk and in many."""
    truth, target = random_network(seed, 7, zeros=0.2), f"v{seed % 7}"
    classes = len(truth.structure.states[target])
    costs = np.random.default_rng(seed).random((classes, classes))
    other = random_tables(jaxbn.naive_bayes(truth.structure.states, target), seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(confusion, "chunk_size", lambda *_: room)
        best, judged = error_rate(truth, target), error_rate(other, target, truth=truth, costs=costs)
    assert best.method == "exact"
    assert float(best) == pytest.approx(1 - joint(truth).max(truth.structure.index(target)).sum(), abs=1e-6)
    expected = brute_confusion(other, truth, target, costs)
    np.testing.assert_allclose(judged.confusion, expected, atol=1e-6)
    assert float(judged.cost) == pytest.approx((expected * costs).sum(), abs=1e-6)


def test_many_chunks_keep_their_digits():
    assert float(error_rate(symmetric(23, 0.6), "c")) == pytest.approx(stats.binom.cdf(11, 23, 0.6), rel=3e-6)


def test_states_are_matched_by_name_and_zero_over_zero_is_an_error():
    truth = Network.from_tables(
        Structure({"c": ["no", "yes"], "x": ["a", "b", "z"]}, {"x": ["c"]}),
        {"c": [0.5, 0.5], "x": [[0.7, 0.2, 0.1], [0.2, 0.7, 0.1]]},
    )
    fitted = Network.from_tables(
        Structure({"x": ["z", "b", "a"], "c": ["yes", "no"]}, {"x": ["c"]}),
        {"c": [0.5, 0.5], "x": [[0, 0.9, 0.1], [0, 0.1, 0.9]]},
    )
    for method in ("exact", "monte_carlo"):
        result = error_rate(fitted, "c", truth=truth, method=method)
        assert (float(result), float(result.undecided)) == pytest.approx((0.3, 0.1), abs=0.002)
    with pytest.raises(JaxbnError, match="Unknown variable 'x0'"):
        error_rate(symmetric(1, 0.6), "c", truth=symmetric(0, 0.6))


@settings(max_examples=8)
@given(st.integers(0, 10_000), st.sampled_from([0.0, 0.2]))
def test_bounds_hold_and_are_tight(seed, zeros):
    network = random_tables(
        jaxbn.naive_bayes({"c": range(2), **{f"x{k}": range(2 + k % 3) for k in range(8)}}, "c"), seed, zeros
    )
    for costs in (1 - np.eye(2), np.array([[0.5, 5], [1, -1]])):
        exact = (brute_confusion(network, network, "c", costs) * costs).sum()
        result = error_rate(network, "c", costs=costs, method="bounds")
        assert result.bounds[0] - 1e-7 <= exact <= result.bounds[1] + 1e-7 < result.bounds[0] + 1e-4
        assert float(result.cost) == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize("accuracy", [0.51, 0.6])
@pytest.mark.slow
def test_bounds_on_a_thousand_features(accuracy):
    result, exact = error_rate(symmetric(1001, accuracy), "c"), stats.binom.cdf(500, 1001, accuracy)
    assert result.method == "bounds" and result.bounds[0] <= exact <= result.bounds[1] < 1.01 * result.bounds[0]


@pytest.mark.long
def test_past_the_limit_it_estimates_and_says_so():
    network = random_tables(jaxbn.naive_bayes({name: range(3) for name in "cdefghijklmnopqrstuvwxyz"}, "c"))
    result = error_rate(network, "c", key=KEY, draws=200_000)
    counted = jaxbn.empirical_error_rate(network, "c", jaxbn.sample(KEY, network, 400_000))
    assert result.method == "monte_carlo" and 0 < result.standard_error < 1.5 * counted.standard_error
    assert abs(float(result) - float(counted)) < 5 * counted.standard_error
    with pytest.raises(TooLargeError, match="monte_carlo"):
        error_rate(network, "c", method="exact")
    with pytest.raises(JaxbnError, match="two-class naive Bayes"):
        error_rate(network, "c", method="bounds")


def test_the_standard_error_is_the_spread_over_keys():
    network = random_network(4)
    results = jax.lax.map(
        lambda key: error_rate(network, "v2", method="monte_carlo", key=key, draws=5000), jax.random.split(KEY, 300)
    )
    assert float(results.rate.std()) == pytest.approx(float(results.standard_error.mean()), rel=0.15)
    assert float(results.rate.mean()) == pytest.approx(float(error_rate(network, "v2")), abs=1e-3)


def test_eq_4_counts_the_labelled_rows():
    network = random_network(4)
    data = random_rows(network.structure, 300, 0.2)
    labels = data[:, network.structure.index("v2")]
    wrong = jaxbn.predict_proba(network, "v2", data).argmax(1) != labels
    assert float(jaxbn.empirical_error_rate(network, "v2", data)) == pytest.approx(wrong[labels >= 0].mean())


@settings(max_examples=6)
@given(st.integers(0, 10_000))
def test_the_probability_of_a_case_equals_brute_force(seed):
    network = random_network(seed, zeros=0.2)
    data, axis = random_rows(network.structure, 40, 0.3, seed), network.structure.index("v3")
    data[:, seed % 6] = -1
    expected = [
        joint(network)[tuple(slice(None) if x < 0 or k == axis else x for k, x in enumerate(row))].sum() for row in data
    ]
    np.testing.assert_allclose(jaxbn.case_probability(network, "v3", data), expected, rtol=1e-5)


def test_a_grid_under_four_nested_vmaps_gives_each_network_its_own_rate():
    """So many axes once crashed XLA on a CPU."""
    truth = jaxbn.example_network("fig1")
    naive = jaxbn.naive_bayes(truth.structure.states, "Payment")
    models = [random_tables(naive, seed) for seed in range(2)]
    grid = np.broadcast_to(np.stack([model.probs for model in models])[:, None], (3, 3, 2, 10, naive.cells))

    def both_rates(first, second, true_probs):
        source = Network(truth.structure, true_probs)
        return [error_rate(Network(naive, probs), "Payment", truth=source).rate for probs in (first, second)]

    for _ in range(3):
        both_rates = jax.vmap(both_rates, (0, 0, None))
    rates = np.array(jax.jit(jax.vmap(both_rates))(grid, grid, np.tile(truth.probs, (3, 1))))
    expected = [1 - np.trace(brute_confusion(model, truth, "Payment", 1 - np.eye(2))) for model in models]
    np.testing.assert_allclose(rates, np.broadcast_to(np.array(expected)[:, None], rates.shape), atol=1e-5)
