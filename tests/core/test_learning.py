import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn.metrics import mutual_info_score

import jaxbn
from jaxbn import JaxbnError, Structure, count, estimate
from jaxbn.core.learning.joint_tables import joint_tables
from jaxbn.tables.columns import binning, learning
from jaxbn.tables.columns.account import Account
from tests.support.oracles import random_network, random_rows, tally


def inferred(name, values):
    ones = np.ones(len(values))
    independent = Account(ones, ones, np.arange(len(values)), ones)
    return learning.infer(name, values, independent, learning.ColumnRequest(bins=None, tuned=False), find_ids=True)


COIN = Structure({"toss": ["heads", "tails"]}, {})


@given(st.integers(0, 10_000))
def test_counts_equal_a_tally_of_the_rows_that_have_each_family(seed):
    structure = random_network(seed).structure
    data, weights = random_rows(structure, 300, 0.2, seed), np.random.default_rng(seed).random(300)
    np.testing.assert_array_equal(count(structure, data).cells, tally(structure, data))
    np.testing.assert_allclose(count(structure, data, weights).cells, tally(structure, data, weights), rtol=1e-5)


@given(st.integers(0, 10_000))
def test_the_margins_of_the_joint_tables_are_the_counts(seed):
    structure = random_network(seed, 20, most_states=6).structure
    data = random_rows(structure, 300, 0.2, seed)
    joint, size = joint_tables(structure)
    joint_counts = np.bincount(((data + 1) @ joint.strides.astype(int) + joint.offsets).ravel(), minlength=size)
    assert joint_counts[-1] == 0
    np.testing.assert_array_equal(np.bincount(joint.targets, joint_counts[joint.sources]), tally(structure, data))


def test_counts_add_up_and_batch():
    structure = random_network(1).structure
    data = random_rows(structure, 200, 0.2)
    halves = data.reshape(2, 100, -1)
    np.testing.assert_array_equal(sum(count(structure, half) for half in halves).cells, count(structure, data).cells)
    batch = jax.jit(jax.vmap(lambda half: count(structure, half)))(halves)
    np.testing.assert_allclose(estimate(batch).probs[1], estimate(count(structure, halves[1])).probs, rtol=1e-6)
    with pytest.raises(JaxbnError, match="same structure"):
        count(structure, data) + count(COIN, np.array([[0]]))


def test_counts_are_exact_past_float32():
    assert count(COIN, np.zeros((2**24 + 3, 1), np.int8)).cells.tolist() == [2**24 + 3, 0]


def test_estimates_and_their_gradient():
    counts = count(COIN, np.array([[0]] * 3 + [[1]]))
    np.testing.assert_allclose(estimate(counts, prior=0).probs, [0.75, 0.25])
    np.testing.assert_allclose(estimate(counts, prior=1).probs, [4 / 6, 2 / 6])
    assert jax.grad(lambda a: estimate(counts, a).probs[0])(1.0) == pytest.approx(-2 / 36)
    with pytest.raises(JaxbnError, match="prior"):
        estimate(counts, prior=-1)


@pytest.mark.long
@given(st.integers(0, 10_000))
def test_tan_finds_the_best_tree(seed):
    network = random_network(seed)
    structure, data = network.structure, np.array(jaxbn.sample(jax.random.key(seed), network, 500))
    data[np.random.default_rng(seed).random(data.shape) < 0.1] = -1
    frame = pd.DataFrame(data, columns=structure.variables)
    features = [name for name in structure.variables if name != "v0"]

    def gain(a, b):
        groups = frame[(frame[[a, b, "v0"]] >= 0).all(axis=1)].groupby("v0")
        return sum(len(group) * mutual_info_score(group[a], group[b]) for _, group in groups)

    gains = np.zeros((5, 5))
    for i, j in itertools.combinations(range(5), 2):
        gains[i, j] = gain(features[i], features[j]) + 1
    learned = jaxbn.tan(structure.states, "v0", data)
    tree = [edge for edge in learned.edges if edge[0] != "v0"]
    assert len(tree) == 4 and learned.parents["v0"] == ()
    assert all("v0" in learned.parents[name] for name in features)
    assert sum(gain(*edge) + 1 for edge in tree) == pytest.approx(-minimum_spanning_tree(-gains).sum(), abs=1e-2)


def test_tan_does_not_join_features_whose_table_would_be_huge():
    states = {"c": range(2), "a": range(300), "b": range(300)}
    assert jaxbn.tan(states, "c", random_rows(Structure(states, {}), 500)).edges == (("c", "a"), ("c", "b"))


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=80), st.integers(2, 12))
def test_bins_are_never_empty_or_too_many(numbers, bins):
    cuts = binning.equal_frequency(*np.unique(numbers, return_counts=True), bins)
    assert len(cuts) < bins
    assert len(np.unique(np.searchsorted(cuts, numbers))) == len(cuts) + 1 == len(set(binning.labels(cuts)))


@pytest.mark.parametrize(("ties", "sizes"), [(0, [20] * 5), (900, [900, 25, 25, 25, 25])])
def test_bins_share_rows_evenly_beside_a_heavy_value(ties, sizes):
    numbers = np.r_[np.zeros(ties), np.arange(1.0, 101)]
    cuts = binning.equal_frequency(*np.unique(numbers, return_counts=True), 5)
    assert np.bincount(np.searchsorted(cuts, numbers)).tolist() == sizes


@pytest.mark.parametrize(
    ("name", "values", "identifier"),
    [
        ("name", [f"case {k}" for k in range(14)], True),
        ("customerID", np.random.default_rng(0).permutation(5000)[:300], True),
        ("n", np.arange(300), True),
        ("opened", pd.date_range("2020-01-01", periods=300), True),
        ("company", [f"firm {k % 150}" for k in range(600)], True),
        ("income", np.random.default_rng(0).permutation(90_000)[:300], False),
        ("line", np.random.default_rng(0).permutation(300), True),
        ("paid", np.sort(np.random.default_rng(0).permutation(900)[:300]), False),
        ("age", np.arange(19, 76), False),
        ("country", [f"land {k % 40}" for k in range(600)], False),
        ("has_id", [0, 1] * 50, False),
    ],
)
def test_identifiers(name, values, identifier):
    assert (inferred(name, pd.Series(values)) is None) == identifier


def test_numbers_and_categories_are_told_apart():
    def infer(values):
        return inferred("x", pd.Series(values, dtype=object))

    assert infer(["2", "3", "4", "5more"] * 9).cuts is None
    assert infer(["None", "NA", "mild"] * 9).states == ("NA", "None", "mild")
    assert infer([True, False, None] * 9).states == (False, True)
    assert infer(["1", "2.0", "NA", "?", 3] * 9).states == (1, 2, 3)
    with pytest.raises(JaxbnError, match="row 41 has '4o'"):
        infer([*map(str, range(40)), "4o"])
