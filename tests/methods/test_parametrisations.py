"""Tuning any pytree of parameters, against logistic regression, closed forms and brute force."""

import itertools
import pickle
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize
from sklearn.linear_model import LogisticRegression

import jaxbn
from jaxbn import JaxbnError, Network, Structure, tune, tune_fixed

KEY = jax.random.key(0)
GRAPH = Structure({"a": range(2), "b": range(3), "y": range(2)}, {"y": ["a", "b"]})
SOURCE = jaxbn.random_network(jax.random.key(2), GRAPH)
DATA = np.asarray(jaxbn.sample(KEY, SOURCE, 400))
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 400)
GRID = np.indices((2, 3)).reshape(2, -1).T.astype(np.float32)
START = {"slopes": jnp.zeros(2), "intercept": 0.0}


def with_log_odds(log_odds):
    y = jax.nn.sigmoid(log_odds.reshape(2, 3, 1) * np.array([-1, 1]))
    return Network.from_tables(GRAPH, {"a": [0.5, 0.5], "b": [1 / 3] * 3, "y": y})


def logistic(params):
    return with_log_odds(GRID @ params["slopes"] + params["intercept"])


def regression(penalty):
    return LogisticRegression(C=1 / penalty, tol=1e-10).fit(DATA[:, :2], DATA[:, 2], WEIGHTS)


@pytest.mark.long
@pytest.mark.parametrize(
    "run",
    [
        tune,
        lambda *arguments, **options: jax.jit(lambda: tune(*arguments, **options))(),
        lambda *arguments, **options: tune_fixed(*arguments, steps=500, **options),
    ],
    ids=["tune", "traced", "fixed"],
)
def test_a_logistic_table_is_scikit_learns_regression(run):
    result = run(START, "y", DATA, build=logistic, penalty={"slopes": 20, "intercept": 0}, weights=WEIGHTS)
    peer = regression(20)
    np.testing.assert_allclose(result.params["slopes"], peer.coef_[0], atol=2e-3)
    np.testing.assert_allclose(result.params["intercept"], peer.intercept_[0], atol=2e-3)
    network, losses, _ = result
    np.testing.assert_allclose(network.probs, logistic(result.params).probs, atol=1e-6)
    assert losses[-1] < losses[0]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).params["slopes"], result.params["slopes"])


@pytest.mark.slow
def test_the_parameters_have_the_optimums_gradient_also_in_what_build_closes_over():
    def slope(penalty, unit):
        def build(params):
            return logistic(params | {"slopes": unit * params["slopes"]})

        result = tune(START, "y", DATA, build=build, penalty={"slopes": penalty, "intercept": 0}, weights=WEIGHTS)
        return unit * result.params["slopes"][0]

    in_penalty, in_unit = jax.grad(slope, (0, 1))(20.0, 1.0)
    expected = (regression(20.5).coef_ - regression(19.5).coef_)[0, 0]
    assert in_penalty == pytest.approx(expected, rel=0.01)
    assert in_unit == pytest.approx(
        -2 * 20 * expected, rel=0.01
    )  # The penalty acts as if divided by the unit's square.


@jax.tree_util.register_dataclass
@dataclass
class Module:
    """Like an Equinox module, it has a function and an integer among its leaves."""

    inner: Any
    outer: Any
    activation: Any
    classes: Any


def test_a_module_with_leaves_that_are_no_floats_is_tuned_on_minibatches():
    def build(module):
        return with_log_odds(module.activation(GRID @ module.inner) @ module.outer / module.classes)

    start = Module(jax.random.normal(KEY, (2, 8)), jnp.zeros(8), jax.nn.tanh, 2)
    result = tune(start, "y", DATA, optimizer=optax.adam(0.03), build=build, batch_size=200, key=KEY, tolerance=1e-4)
    assert (result.params.activation, result.params.classes) == (jax.nn.tanh, 2)
    batch = jaxbn.Batch.build(GRAPH, "y", DATA)
    assert jaxbn.mccl(build(result.params), batch) < jaxbn.mccl(build(start), batch) - 0.02


def test_free_tables_are_their_own_parameters():
    result = tune(SOURCE, "y", DATA, penalty=1)
    assert result.params is result.network


@pytest.mark.long
def test_a_noisy_or_is_the_maximum_of_its_likelihood():
    def absent(chances):
        leak, a, *b = chances
        return (1 - leak) * np.outer([1, 1 - a], [1, 1 - b[0], 1 - b[1]])

    truth = absent([0.1, 0.6, 0.3, 0.8])
    source = Network.from_tables(GRAPH, {"a": [0.6, 0.4], "b": [0.4, 0.3, 0.3], "y": np.stack([truth, 1 - truth], -1)})
    params, build = jaxbn.noisy_or(source, "y")
    np.testing.assert_allclose(build(params).probs, source.probs, atol=1e-6)

    data = np.asarray(jaxbn.sample(KEY, source, 1000))

    def loss(chances):
        return -np.log(np.abs(data[:, 2] - absent(chances)[data[:, 0], data[:, 1]])).sum()

    best = optimize.minimize(loss, [0.5] * 4, bounds=[(0.01, 0.99)] * 4).x
    params, build = jaxbn.noisy_or(jaxbn.estimate(jaxbn.count(GRAPH, data)), "y")
    np.testing.assert_allclose(tune(params, "y", data, build=build).network.table("y")[..., 0], absent(best), atol=1e-3)


@pytest.mark.long
def test_tied_tables_pool_their_counts_and_a_frozen_one_stays():
    graph = jaxbn.naive_bayes({name: range(2) for name in "yabc"}, "y")
    start = jaxbn.random_network(KEY, graph)
    data = jaxbn.sample(KEY, start, 300)
    params, build = jaxbn.tied_tables(start, ["a", "c"])
    tuned = tune(params, "y", data, jaxbn.Blend(1.0), build=build, frozen="b").network
    counts = jaxbn.count(graph, data)
    pooled = np.asarray(counts.table("a") + counts.table("c"))
    for name in "ac":
        np.testing.assert_allclose(tuned.table(name), pooled / pooled.sum(1, keepdims=True), atol=1e-3)
    np.testing.assert_allclose(tuned.table("b"), start.table("b"), atol=1e-6)


def another_graph_each_time():
    graphs = itertools.cycle([GRAPH, Structure(GRAPH.states, {"y": ["b", "a"]})])
    return lambda params: Network(next(graphs), logistic(params).probs)


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        (START, {}, "with a function build="),
        (START, {"build": lambda params: params}, "must return a Network, not dict"),
        (START, {"build": another_graph_each_time()}, "same graph"),
        (START, {"build": lambda params: Network(GRAPH, 2 * logistic(params).probs)}, "'a' a row that sums to 2 at"),
        (SOURCE, {"build": lambda network: network}, "once the parameters move"),
        ({"slopes": np.zeros(2, int), "intercept": 0}, {"build": logistic}, "no floats"),
        (START, {"build": logistic, "penalty": {"slope": 1}}, "like the parameters"),
        (START, {"build": logistic, "penalty": {"slopes": -1, "intercept": 0}}, "0 or more"),
    ],
)
def test_a_build_that_cannot_be_tuned_is_refused(params, options, message):
    with pytest.raises(JaxbnError, match=message):
        tune(params, "y", DATA, **options)


def test_tables_that_cannot_have_the_form_are_refused():
    with pytest.raises(JaxbnError, match="two states, and 'b' has 3"):
        jaxbn.noisy_or(SOURCE, "b")
    for groups, message in [
        ([["a", "b"]], "differ in shape"),
        ([["a"], ["a"]], "twice"),
        (["a", "b"], "list of names"),
    ]:
        with pytest.raises(JaxbnError, match=message):
            jaxbn.tied_tables(SOURCE, *groups)
