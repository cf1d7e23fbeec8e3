import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxbn
from jaxbn import Network, Structure, TooLargeError, predict_proba
from jaxbn.core.inference import drawing_order, routing, scoring
from tests.support.oracles import joint, posterior, random_network, random_rows, random_tables

pytestmark = pytest.mark.usefixtures("strict_promotion")


@given(st.integers(0, 10_000), st.sampled_from([0.0, 0.3]))
def test_posteriors_equal_brute_force(seed, zeros):
    """Any target, any gaps, and NaN exactly where the evidence is impossible."""
    network = random_network(seed, 7, zeros, most_states=6)
    target, data = f"v{seed % 7}", random_rows(network.structure, 200, 0.3, seed)
    data[0] = -1
    np.testing.assert_allclose(predict_proba(network, target, data), posterior(network, target, data), atol=2e-6)


@pytest.mark.long
@given(st.integers(0, 10_000))
def test_pruned_plans_equal_brute_force(seed):
    network = random_network(seed, 8)
    target, data = f"v{seed % 8}", random_rows(network.structure, 60, 0.0, seed)
    rng = np.random.default_rng(seed)
    data[rng.random(data.shape) < rng.choice([0, 0.4, 1], 8)] = -1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(routing, "FULL_PLAN_CELLS", 0)
        np.testing.assert_allclose(predict_proba(network, target, data), posterior(network, target, data), atol=2e-6)


@pytest.mark.long
def test_jit_vmap_and_grad():
    network = random_network(4)
    structure, data = network.structure, random_rows(network.structure, 20, 0.3)
    other = random_tables(structure, 1)
    both = Network(structure, jnp.stack([network.probs, other.probs]))
    batched = jax.jit(jax.vmap(lambda n, d: predict_proba(n, "v2", d), (0, None)))(both, data)
    np.testing.assert_allclose(batched, [posterior(n, "v2", data) for n in (network, other)], atol=2e-6)
    by_row = jax.vmap(lambda row: predict_proba(network, "v2", row[None])[0])(data)
    np.testing.assert_allclose(by_row, batched[0], atol=2e-6)

    # Along a direction that keeps the rows normalised, where brute force computes the same function.
    direction = np.asarray(other.probs, float) - np.asarray(network.probs, float)
    gradient = jax.grad(lambda n: predict_proba(n, "v2", data)[:, 0].sum())(network).probs
    ends = [posterior(Network(structure, np.asarray(network.probs) + h * direction), "v2", data) for h in (1e-5, -1e-5)]
    assert float(gradient @ direction) == pytest.approx((ends[0] - ends[1])[:, 0].sum() / 2e-5, rel=1e-3)


def test_impossible_rows_do_not_spoil_gradients():
    network = random_network(11, zeros=0.4)
    data = random_rows(network.structure, 40, 0.3)
    assert np.isnan(posterior(network, "v1", data)).any()
    gradient = jax.grad(lambda n: jnp.nansum(predict_proba(n, "v1", data)[:, 0]))(network).probs
    assert np.isfinite(gradient).all() and np.abs(gradient).max() > 0


def test_patterns_of_missing_values_share_one_compilation(compilations):
    network = random_network(4)
    predict_proba(network, "v2", random_rows(network.structure, 33, 0.2))
    compilations.clear()
    for column in (k for k in range(6) if k != network.structure.index("v2")):
        data = random_rows(network.structure, 33, 0.1 * column, column)
        data[:, column] = -1
        predict_proba(network, "v2", data)
    assert not compilations


@pytest.mark.parametrize("chain", [False, True])
def test_1200_features_do_not_underflow(chain):
    names = [f"x{k}" for k in range(1200)]
    links = {child: ["c", parent] for parent, child in itertools.pairwise(names)} if chain else {}
    structure = Structure({name: [0, 1] for name in ["c", *names]}, {name: links.get(name, ["c"]) for name in names})
    table = np.array([[0.6, 0.4], [0.4, 0.6]])
    tables = {name: np.stack([table] * 2, 1) if name in links else table for name in names}
    network = Network.from_tables(structure, {"c": [0.5, 0.5], **tables})
    data = np.array([[-1] + [0, 1] * 600, [-1] * 3 + [0, 1] * 599, [-1] + [0] * 600 + [1] * 600])
    np.testing.assert_allclose(predict_proba(network, "c", data[:2]), 0.5, atol=1e-5)
    np.testing.assert_allclose(predict_proba(network, "c", data[2:]), 0.5, atol=1e-4)


def grid(side=18):
    """Five-state variables in a square: far too tangled to sum out as a whole."""
    states = {f"{i},{j}": range(5) for i in range(side) for j in range(side)}
    parents = {f"{i},{j}": [p for p in (f"{i - 1},{j}", f"{i},{j - 1}") if p in states]
               for i in range(side) for j in range(side)}  # fmt: skip
    return random_tables(Structure(states, parents))


def test_22_variables_with_two_observed():
    names = [f"x{k}" for k in range(22)]
    network = random_tables(Structure(dict.fromkeys(names, range(5)), {b: [a] for a, b in itertools.pairwise(names)}))
    step = [np.asarray(network.table(name), float) for name in names]
    expected = np.linalg.multi_dot(step[1:11])[2] * np.linalg.multi_dot(step[11:13])[:, 4]
    result = predict_proba(network, "x10", jaxbn.encode(network.structure, {"x0": 2, "x12": 4}))
    np.testing.assert_allclose(result[0], expected / expected.sum(), atol=1e-6)


def test_a_tangled_network_is_pruned_or_refused():
    network = grid()
    result = predict_proba(network, "0,0", jaxbn.encode(network.structure, {"0,1": 3}))
    expected = network.table("0,0") * network.table("0,1")[:, 3]
    np.testing.assert_allclose(result[0], expected / expected.sum(), atol=1e-6)
    with pytest.raises(TooLargeError, match="Summing out the missing values needs"):
        predict_proba(network, "0,0", jaxbn.encode(network.structure, {"17,17": 3}))


def test_a_tangled_network_under_jit_takes_the_missing_columns():
    network = grid()
    data = random_rows(network.structure, 5)
    data[2, network.structure.index("0,1")] = -1
    told = jax.jit(lambda d: predict_proba(network, "0,0", d, missing=["0,1"]))(data)
    np.testing.assert_allclose(told, predict_proba(network, "0,0", data), atol=1e-6)
    with pytest.raises(Exception, match="lacks values of '0,1'"):
        jax.jit(lambda d: predict_proba(network, "0,0", d))(data).block_until_ready()


def test_no_rows():
    network = random_network(4)
    data = jaxbn.sample(jax.random.key(0), network, 0)
    assert predict_proba(network, "v2", data).shape == (0, len(network.structure.states["v2"]))
    assert not jaxbn.count(network.structure, data).cells.any()


@pytest.mark.long
@given(st.integers(0, 10_000))
def test_samples_follow_the_joint_distribution(seed):
    network = random_network(seed, 4, zeros=0.3, most_states=7)
    full, n = joint(network), 50_000
    data = np.asarray(jaxbn.sample(jax.random.key(seed), network, n))
    seen, expected = np.bincount(np.ravel_multi_index(data.T, full.shape), minlength=full.size), n * full.ravel()
    assert not seen[expected == 0].any()
    large = expected > 10
    statistic = ((seen - expected)[large] ** 2 / expected[large]).sum()
    assert stats.chi2.sf(statistic, large.sum()) > 1e-4


@given(st.integers(0, 10_000))
def test_the_groups_distributions_multiply_to_a_rows_probability(seed):
    network = random_network(seed, 9)
    structure, rows = network.structure, random_rows(network.structure, 50, seed=seed)
    order, factors = drawing_order.in_groups(structure, 2**22)
    cells = factors.by_configuration[..., None] + factors.by_code[:, factors.group_of_configuration]
    distributions = np.r_[network.probs, 1, 0].take(cells, mode="clip").prod(0)
    np.testing.assert_allclose(distributions.sum(1), 1, rtol=1e-5)
    codes = (rows << order.variables.shifts) @ np.eye(len(order.draws.offsets), dtype=int)[order.variables.groups]
    groups, shifts, masks = order.draws.parents
    configurations = order.draws.offsets + (((codes[:, groups] >> shifts) & masks) * order.draws.strides).sum(2)
    np.testing.assert_allclose(distributions[configurations, codes].prod(1), joint(network)[tuple(rows.T)], rtol=1e-5)
    stage = {group: number for number, members in enumerate(order.stages) for group in members}
    assert len(stage) == len(groups)
    assert all(stage[groups[child, k]] < stage[child] for child, k in np.argwhere(order.draws.strides))


def test_sampling_under_jit_and_vmap_gives_the_same_rows():
    network, keys = random_network(2), jax.random.split(jax.random.PRNGKey(0), 2)
    batched = jax.jit(jax.vmap(lambda key: jaxbn.sample(key, network, 100)))(keys)
    np.testing.assert_array_equal(batched[1], jaxbn.sample(keys[1], network, 100))
    assert (batched[0] != batched[1]).any()


def test_rows_that_no_data_reached_do_not_disturb_missing_values():
    parents = {"b": ["c", "a"], "leaf": ["b"]}
    structure = Structure({name: [0, 1] for name in ("c", "a", "b", "leaf")}, parents)
    network = jaxbn.estimate(jaxbn.count(structure, np.array([[0, 0, 0, 0], [0, 1, 1, 1], [1, 0, 1, 0]])), prior=0)
    result = predict_proba(network, "c", np.array([[-1, -1, -1, -1], [-1, 1, -1, -1]]))
    np.testing.assert_allclose(result, [[2 / 3, 1 / 3]] * 2, atol=1e-6)


def test_long_work_gets_a_plan_for_its_own_gaps(monkeypatch):
    names = "abcdefg"
    parents = {name: ["y", *names[max(0, k - 1) : k]] for k, name in enumerate(names)}
    network = random_tables(Structure({name: range(3) for name in names + "y"}, parents), 0)
    structure, probs, data = network.structure, np.asarray(network.probs), random_rows(network.structure, 60)
    data[::3, 2] = data[::4, 6] = -1
    whole = routing.route_for(structure, "y", data, probs)
    monkeypatch.setattr(routing, "WORTH_COMPILING", 0)
    assert routing.route_for(structure, "y", data, probs).triggers.sum() == 1 < whole.triggers.sum()
    np.testing.assert_allclose(predict_proba(network, "y", data), posterior(network, "y", data), atol=2e-6)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
def test_the_shortcut_through_the_blanket_equals_brute_force(monkeypatch, seed):
    """Each row is a chunk of its own here, so that it takes the cheapest way that it is thought to allow."""
    monkeypatch.setattr(routing, "WORTH_COMPILING", 0)
    monkeypatch.setattr(routing, "FAR_SMALLER", 1)
    monkeypatch.setattr(scoring, "chunk_size", lambda *_: 1)
    parents = {"y": "a", "b": "yc", "c": "d", "e": "bf", "f": "d", "g": "e", "h": "ag"}
    structure = Structure({name: range(3) for name in "abcdefghy"}, {name: list(own) for name, own in parents.items()})
    network = random_tables(structure, seed, zeros=0.1)
    data = random_rows(structure, 400, 0.3, seed)
    shortcut = routing.route_for(structure, "y", data, np.asarray(network.probs)).shortcut
    expected = posterior(network, "y", data)
    takes_it = ~np.asarray(shortcut.fails(data)) & ((data < 0) & shortcut.route.triggers).any(1)
    assert takes_it.sum() > 10 and np.isnan(expected[takes_it]).any()
    np.testing.assert_allclose(predict_proba(network, "y", data), expected, atol=2e-6)
