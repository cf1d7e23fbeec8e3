import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder

import jaxbn
from jaxbn import Batch, Blend, FreeTables, JaxbnError, Margin, Notice, WeightedError, mccl, tune, tune_fixed
from tests.support.oracles import joint, posterior, random_network

KEY = jax.random.key(0)
TRUTH = random_network(4)
COLUMN = TRUTH.structure.index("v2")
COSTS = jaxbn.ordinal_costs(3)


@pytest.fixture(scope="module")
def data():
    return np.asarray(jaxbn.sample(KEY, TRUTH, 600))


@pytest.fixture(scope="module")
def start(data):
    return jaxbn.estimate(jaxbn.count(jaxbn.naive_bayes(TRUTH.structure.states, "v2"), data))


def with_gaps(data):
    return np.where(np.random.default_rng(0).random(data.shape) < 0.15, -1, data)


def own_log_loss(network, data):
    return float(mccl(network, Batch.build(network.structure, "v2", data)))


@pytest.mark.long
def test_mccl_naive_bayes_is_logistic_regression(start, data):
    X, y = OneHotEncoder().fit_transform(np.delete(data, COLUMN, 1)), data[:, COLUMN]
    best = log_loss(y, LogisticRegression(C=1e8, tol=1e-10, max_iter=5000).fit(X, y).predict_proba(X))
    tuned = tune(start, "v2", data)
    assert tuned.converged and tuned.losses[0] == pytest.approx(own_log_loss(start, data), rel=1e-5)
    assert own_log_loss(tuned.network, data) == pytest.approx(best, abs=1e-4)
    minibatch = tune_fixed(start, "v2", data, optimizer=optax.adam(0.02), batch_size=256, key=KEY, steps=400)
    assert own_log_loss(minibatch.network, data) == pytest.approx(best, abs=0.005)


def test_objectives_equal_their_definitions(data):
    gapped, weights = with_gaps(data), np.random.default_rng(0).random(len(data))
    known = gapped[:, COLUMN] >= 0
    proba, y = posterior(TRUTH, "v2", gapped)[known], gapped[known, COLUMN]
    own, batch = proba[np.arange(len(y)), y], Batch.build(TRUTH.structure, "v2", gapped, weights)
    lead = np.log(own / np.where(np.eye(3)[y], 0, proba).max(1))
    for value, losses in [
        (mccl(TRUTH, batch), -np.log(own)),
        (Margin(0.5)(TRUTH, batch), np.maximum(0.5 - lead, 0) ** 2),
        (WeightedError(COSTS, end=0.5)(TRUTH, batch), (proba**2 * COSTS[y]).sum(1) / (proba**2).sum(1)),
        (WeightedError(COSTS).hard(TRUTH, batch), COSTS[y, proba.argmax(1)]),
    ]:
        assert float(value) == pytest.approx(np.average(losses, weights=weights[known]), rel=1e-5)
    generative = Blend(1.0)(TRUTH, Batch.build(TRUTH.structure, "v2", data))
    assert float(generative) == pytest.approx(-np.log(joint(TRUTH)[tuple(data.T)]).mean(), rel=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("objective", [mccl, WeightedError(COSTS), Blend(0.3), Margin()])
def test_gradients_equal_finite_differences(objective, data):
    with jax.enable_x64(True):
        network = jaxbn.estimate(jaxbn.count(TRUTH.structure, data))
        free, batch = FreeTables.around(network), Batch.build(network.structure, "v2", with_gaps(data))
        loss = jax.jit(jax.value_and_grad(lambda shifts: objective(free.network(shifts), batch)))
        direction = jax.random.normal(KEY, network.probs.shape)
        difference = (loss(1e-6 * direction)[0] - loss(-1e-6 * direction)[0]) / 2e-6
        assert float(loss(free.zeros())[1] @ direction) == pytest.approx(float(difference), rel=1e-5)


@given(st.integers(0, 10_000), st.sampled_from([0.0, 1.0, 1e4]))
def test_any_shifts_give_a_network_with_the_same_zeros(seed, size):
    network = random_network(seed % 3, zeros=0.3)
    moved = FreeTables.around(network, ["v1"]).network(
        size * jax.random.normal(jax.random.key(seed), network.probs.shape)
    )
    np.testing.assert_array_equal(moved.probs == 0, network.probs == 0)
    np.testing.assert_array_equal(moved.table("v1"), network.table("v1"))
    assert joint(moved).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_any_graph_with_zeros_gaps_and_a_frozen_table():
    network = random_network(4, zeros=0.2)
    data = with_gaps(np.asarray(jaxbn.sample(KEY, network, 300)))
    tuned = tune(network, "v2", data, penalty=1, frozen=["v2"]).network
    assert own_log_loss(tuned, data) < own_log_loss(network, data) - 0.01
    np.testing.assert_array_equal(tuned.probs == 0, network.probs == 0)
    np.testing.assert_array_equal(tuned.table("v2"), network.table("v2"))


def test_weights_are_repeated_rows(start, data):
    times = np.arange(len(data)) % 3
    weighted = tune(start, "v2", data, weights=times, penalty=2).network
    repeated = tune(start, "v2", np.repeat(data, times, 0), penalty=2).network
    np.testing.assert_allclose(weighted.probs, repeated.probs, atol=2e-3)


@pytest.mark.long
def test_weighted_error_keeps_the_prior_and_is_never_worse(start, data):
    def cost(network):
        return float((jaxbn.empirical_error_rate(network, "v2", data).confusion * COSTS).sum())

    objective = WeightedError(COSTS)
    by_gradient, annealed = (
        tune(start, "v2", data, objective),
        jaxbn.anneal(KEY, start, "v2", data, objective, steps=500),
    )
    for result in (by_gradient, annealed):
        assert cost(result.network) < cost(start) - 0.02
        np.testing.assert_array_equal(result.network.table("v2"), start.table("v2"))
    assert float(annealed.losses[-1]) == pytest.approx(cost(annealed.network), rel=1e-5)
    uphill = tune(start, "v2", data, objective, optax.scale(5.0), steps=30)
    assert cost(uphill.network) <= cost(start)


@pytest.mark.long
def test_the_fixed_form_is_differentiable_and_batches(start, data):
    with jax.enable_x64(True):
        network, held = jaxbn.estimate(jaxbn.count(start.structure, data)), (np.arange(len(data)) % 2).astype(float)

        def validation(penalty, weights):
            tuned = tune_fixed(network, "v2", data, Blend(0.1), steps=30, penalty=penalty, weights=weights).network
            return mccl(tuned, Batch.build(network.structure, "v2", data, 1 - weights))

        penalties, folds = jnp.array([5, 5 + 1e-5, 5 - 1e-5, 5]), jnp.stack([held] * 3 + [1 - held])
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(validation)))(penalties, folds)
        assert float(slopes[0]) == pytest.approx(float(values[1] - values[2]) / 2e-5, rel=1e-3)
        assert float(values[3]) == pytest.approx(float(validation(5.0, 1 - held)))


def test_separable_data_and_a_class_of_one_row_end_in_a_finite_network():
    structure = jaxbn.naive_bayes({"c": range(3), "x": range(3)}, "c")
    data = np.array([[0, 0]] * 20 + [[1, 1]] * 20 + [[2, 2]])
    network = tune(jaxbn.estimate(jaxbn.count(structure, data)), "c", data).network
    assert (network.probs > 0).all() and (jaxbn.predict_proba(network, "c", data).diagonal()[0] > 0.999)


def test_failures_are_notices_or_errors(start, data):
    with pytest.warns(Notice, match="not converged after 5 steps"):
        assert not tune(start, "v2", data, steps=5).converged

    def breaks(network, batch):
        return mccl(network, batch) * jnp.where((batch.progress > 0.3) & (batch.progress < 1), jnp.nan, 1)

    with pytest.warns(Notice, match="stopped being finite"):
        kept = tune(start, "v2", data, breaks, optax.adam(0.05), steps=100).network
    assert own_log_loss(kept, data) < own_log_loss(start, data)
    for settings, message in [
        ({"objective": WeightedError(np.eye(2))}, "3 rows of 3"),
        ({"objective": "mcl"}, "did you mean 'mccl'"),
        ({"objective": lambda network, batch: jnp.nan * network.probs.sum()}, "nan at the start"),
        ({"batch_size": 10}, "need a key"),
        ({"penalty": -1}, "penalty"),
        ({"penalty": np.ones(3)}, "one for each of"),
        ({"frozen": ["v9"]}, "Unknown variable"),
        ({"frozen": start.structure.variables}, "Every table is frozen"),
        ({"weights": np.zeros(len(data))}, "nothing to tune"),
    ]:
        with pytest.raises(JaxbnError, match=message):
            tune(start, "v2", data, **settings)
    with pytest.raises(JaxbnError, match="probability zero to row"):
        tune(jaxbn.estimate(jaxbn.count(start.structure, data[:3]), 0), "v2", data)


def test_ordinal_errors_tally_the_decisions(start, data):
    table = jaxbn.ordinal_errors({"NB": start, "truth": TRUTH}, "v2", {"training": data[:400], "held out": data[400:]})
    y = data[400:, COLUMN]
    errors = posterior(start, "v2", data[400:]).argmax(1) - y
    for label, chosen in [("all", y >= 0), ("s2", y == 2)]:
        expected = [100 * np.mean(errors[chosen] == error) for error in range(-2, 3)]
        np.testing.assert_allclose(table.loc[(label, "NB"), "held out"], expected, atol=1e-3)
