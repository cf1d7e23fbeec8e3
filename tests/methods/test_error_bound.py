"""`SamplingDistribution.error_bound`, against the distribution over every training set of a tiny network."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxbn import JaxbnError, Network, Structure, sampling_distribution
from tests.cli.test_cli import run
from tests.methods.test_paper_2005 import FIG1, FIRST
from tests.support.exact_distribution import CASE, CHAIN, every_estimate, holds, true_distances
from tests.support.oracles import random_tables

KEY = jax.random.key(0)


def in_chain(method, n=8, network=CHAIN, **options):
    return sampling_distribution(network, "y", "y1", CASE, n, method, KEY, **options)


@pytest.mark.long
@pytest.mark.parametrize(
    ("method", "prior"), [("enumeration", 0), ("p_matrix", 0), ("convolution", 0), ("convolution", 0.5)]
)
def test_the_bounds_hold_the_true_distances_and_are_narrow(method, prior):
    result = in_chain(method, prior=prior)
    bound = result.error_bound(KEY, 0.999)
    distances = true_distances(result, *every_estimate(8, prior))
    assert all(holds(bound, distances).values()), (bound, distances)
    assert distances["gap"] > 0.02 and all(upper - lower < 0.01 for lower, upper in bound)


@pytest.mark.long
@pytest.mark.parametrize("codes", [(0, 0, 1), (1, 0, 0), (0, 1, 0)])
def test_every_case_and_class_is_simulated_as_itself(codes):
    x, y, z = codes
    result = sampling_distribution(CHAIN, "y", f"y{y}", {"x": f"x{x}", "z": f"z{z}"}, 8, "convolution")
    assert all(holds(result.error_bound(KEY, 0.999), true_distances(result, *every_estimate(8, 0, *codes))).values())


@pytest.mark.slow
def test_many_states_many_classes_and_a_case_with_gaps_agree_with_plain_refits():
    states = {"far": range(2), "x": range(3), "y": range(3), "z": range(4), "leaf": range(2)}
    network = random_tables(Structure(states, {"x": ["far"], "y": ["x"], "z": ["x", "y"], "leaf": ["y"]}), 1)
    question = (network, "y", 2, {"x": 1, "z": 2}, 60)
    result = sampling_distribution(*question, "enumeration", bins=8)
    refits = np.asarray(sampling_distribution(*question, "plain", KEY, draws=20_000).values)
    shift = stats.wasserstein_distance(refits[~np.isnan(refits)], result.values, v_weights=result.masses)
    lower, upper = result.error_bound(KEY).shift
    assert lower > 0.005 and lower - 0.003 < shift < upper + 0.003


@pytest.mark.parametrize("confidence", [0.5, 0.95])
@pytest.mark.slow
def test_the_stated_confidence_holds(confidence):
    result = in_chain("convolution")
    bounds = jax.lax.map(lambda key: result.error_bound(key, confidence, 500), jax.random.split(KEY, 400))
    share = np.all(list(holds(bounds, true_distances(result, *every_estimate(8))).values()), 0).mean()
    assert share >= confidence
    assert confidence > 0.5 or share < 0.99  # So bounds that are always met would fail.


def test_if_no_draw_is_defined_the_bounds_say_nothing():
    rare = Network.from_tables(CHAIN.structure, {"x": [1, 1e-6], "y": CHAIN.table("y"), "z": CHAIN.table("z")})
    bound = in_chain("enumeration", network=rare).error_bound(KEY, draws=100)
    assert bound.gap == (0, 1) and bound.shift[0] == 0 and bound.shift[1] >= 0.5


@pytest.mark.slow
def test_a_result_is_still_a_pytree_and_its_bound_works_under_jit_vmap_and_grad():
    def shift(result):
        return jnp.stack(result.error_bound(KEY, draws=20_000).shift)

    sizes = (4, 12)
    results = [in_chain("convolution", n) for n in sizes]
    expected = [true_distances(result, *every_estimate(n))["shift"] for result, n in zip(results, sizes, strict=True)]

    def check(ends, truth):
        lower, upper = np.asarray(ends).T
        assert np.shape(lower) == np.shape(truth) and ((lower < truth) & (truth < upper) & (upper < lower + 0.04)).all()

    check(jax.jit(shift)(results[0]), expected[0])
    check(shift(pickle.loads(pickle.dumps(results[0]))), expected[0])
    check(shift(jax.jit(lambda network: in_chain("convolution", 4, network))(CHAIN)), expected[0])
    check(jax.vmap(lambda n: shift(in_chain("convolution", n)))(jnp.array(sizes)), expected)
    check(shift(jax.vmap(lambda n: in_chain("convolution", n))(jnp.array(sizes))).T, expected)

    other_case = sampling_distribution(CHAIN, "y", "y0", {"x": "x0", "z": "z0"}, 4, "convolution")
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), results[0], other_case)
    check(shift(stacked).T, [expected[0], true_distances(other_case, *every_estimate(4, 0, 0, 0, 0))["shift"]])

    def mean_and_bound(network):
        result = in_chain("convolution", 4, network)
        return result.mean(), shift(result)

    gradient, bound = jax.grad(mean_and_bound, has_aux=True)(CHAIN)
    check(bound, expected[0])
    assert np.isfinite(gradient.probs).all() and gradient.probs.any()
    assert jax.grad(lambda result: result.mean())(results[0]).masses.any()


def test_wrong_requests_are_refused():
    with pytest.raises(JaxbnError, match="is for the methods convolution"):
        in_chain("simulation", draws=10).error_bound(KEY)
    result = in_chain("convolution")
    for arguments, message in [((KEY, 95), "confidence"), ((KEY, 0.9, 0), "draws"), ((0,), "needs a key")]:
        with pytest.raises(JaxbnError, match=message):
            result.error_bound(*arguments)


@pytest.mark.slow
def test_the_command_gives_the_bound():
    case = ",".join(f"{name}={state}" for name, state in FIRST.items())
    line = f"distribution fig1 -t Payment --case {case} -n 100 --error-bound"
    found = json.loads(run(f"{line} --method enumeration --level 0.9 --json").stdout)
    expected = sampling_distribution(FIG1, "Payment", "c", FIRST, 100, "enumeration").error_bound(KEY, 0.9, 100_000)
    np.testing.assert_allclose([found["largest_gap"], found["mean_shift"], found["undefined_error"]], expected)
    assert " to " in run(f"{line} --method enumeration").stdout.split("mean shift")[1]
    refused = run(line)
    assert refused.exit_code == 2 and "--error-bound is for --method convolution" in refused.stderr
