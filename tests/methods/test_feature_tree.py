"""The default model's scores and drawn networks, against brute force."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax
from scipy.stats import entropy

import jaxbn
from jaxbn import Network, Structure
from jaxbn.core.inference import feature_tree
from jaxbn.core.inference.feature_tree import FeatureTree
from jaxbn.core.inference.retraction import joints_with_class
from jaxbn.core.model.layout import normalised
from jaxbn.methods.loglinear.drawn_networks import shifted_tables
from jaxbn.methods.loglinear.entries import decomposable
from jaxbn.methods.loglinear.hidden import with_hidden
from tests.support.oracles import joint, posterior, random_rows

DATA = Path(__file__).parents[1] / "data"


def random_tree(rng, features, hidden_states=1):
    """Each feature's parents are an earlier feature and some of that one's parents, with the target among them."""
    parents = {}
    for name in (f"x{k}" for k in range(features)):
        family = []
        if parents and rng.random() < 0.8:
            parent = str(rng.choice(list(parents)))
            family = [parent, *(other for other in parents[parent] if other != "y" and rng.random() < 0.7)]
        parents[name] = rng.permutation([*family, "y"]).tolist()
    states = {name: range(rng.integers(1 + (name == "y"), 4)) for name in rng.permutation([*parents, "y"]).tolist()}
    structure = with_hidden(Structure(states, parents), "y", hidden_states)
    assert decomposable(structure, "y")
    return structure


@given(st.integers(0, 10**6), st.integers(1, 7), st.sampled_from([1, 3]), st.sampled_from([200, 2**19]))
def test_scores_equal_brute_force(seed, features, hidden_states, chunk):
    rng = np.random.default_rng(seed)
    structure = random_tree(rng, features, hidden_states)
    hidden = structure.variables[-1] if hidden_states > 1 else None
    probs = normalised(structure, 2 * rng.normal(size=(structure.cells, 2))).T
    data = np.concatenate([random_rows(structure, 12, share, seed) for share in (0, 0.2, 0.6, 1)]).astype(np.int8)
    with jax.enable_x64(True):
        tree = FeatureTree(structure, "y", hidden, probs)
    if hidden:  # A complete row gets the first hidden state.
        data[:, -1] = np.where((data[:, tree.features] >= 0).all(1), 0, -1)
    expected = np.stack([posterior(Network(structure, tables), "y", data) for tables in probs], -1)
    with pytest.MonkeyPatch.context() as patch, jax.enable_x64(True):
        patch.setattr(feature_tree, "CHUNK_NUMBERS", chunk)
        np.testing.assert_allclose(softmax(tree.scores(data), 1), expected, atol=1e-12)
    assert tree.scores(data[:0]).shape == (0, *expected.shape[1:])


@pytest.mark.long
@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from([1, 3]))
def test_joints_with_each_value_taken_back_equal_brute_force(seed, features, hidden_states):
    rng = np.random.default_rng(seed)
    structure = random_tree(rng, features, hidden_states)
    hidden = structure.variables[-1] if hidden_states > 1 else None
    network = Network(structure, normalised(structure, 2 * rng.normal(size=structure.cells)))
    target = structure.index("y")
    data = random_rows(structure, 6, 0.3, seed)
    asked = np.zeros(data.shape, bool)
    with jax.enable_x64(True):
        tree = FeatureTree(structure, "y", hidden, network.probs[None])
        asked[:, tree.features] = (rng.random(data.shape) < 0.5)[:, tree.features]
        data[:, np.setdiff1d(range(data.shape[1]), tree.features)] = -1
        results = [tree.joints(data, asked), joints_with_class(network, "y", data, asked.any(0))]
    full = joint(network)
    for row, variable in zip(*np.nonzero(asked), strict=True):
        kept = [slice(None) if x < 0 or k == variable else slice(x, x + 1) for k, x in enumerate(data[row])]
        expected = np.einsum(full[tuple(kept)], range(full.ndim), [target, int(variable)])
        for joints in results:
            found = np.split(joints[row], np.cumsum(full.shape), -1)[variable]
            np.testing.assert_allclose(found / found.sum(), expected / expected.sum(), atol=1e-9)


def test_a_long_chain_of_unlikely_values_does_not_underflow():
    names = [f"x{k}" for k in range(60)]
    parents = {name: ["y", *names[max(0, k - 1) : k]] for k, name in enumerate(names)}
    structure = Structure({name: range(2) for name in ["y", *names]}, parents)
    logs = np.tile([0.0, -60.0], structure.cells // 2)
    logs[:2] = np.log([0.25, 0.75])
    row = np.array([[-1, *[-1, 1] * 30]])
    scores = FeatureTree(structure, "y", None, normalised(structure, logs)[None].astype(np.float32)).scores(row)
    np.testing.assert_allclose(softmax(scores[0, :, 0]), [0.25, 0.75], atol=1e-3)


@pytest.mark.slow
@given(st.integers(0, 10**6))
def test_drawn_networks_move_the_scores_and_keep_the_features_distribution(seed):
    rng = np.random.default_rng(seed)
    structure = random_tree(rng, 4)
    axis = structure.index("y")
    probs = normalised(structure, rng.normal(size=structure.cells))
    # The first shift is the same for all classes. That moves only the features' distribution, and must be undone.
    shared = []
    for name in structure.variables:
        shape = [
            1 if member == "y" else size
            for member, size in zip(structure.family(name), structure.shape(name), strict=True)
        ]
        shared.append(np.broadcast_to(rng.normal(size=shape), structure.shape(name)).ravel())
    shifts = np.concatenate(shared)[:, None] + rng.normal(size=(structure.cells, 3)) * [0, 0.1, 1]
    drawn = shifted_tables(jax.random.key(seed), structure, "y", probs, shifts, np.full(5, 1e9), steps=25)
    fitted = joint(Network(structure, probs))
    for tables, shift in zip(drawn, shifts.T, strict=True):
        balanced = joint(Network(structure, tables))
        unbalanced = joint(Network(structure, probs * np.exp(shift)))
        np.testing.assert_allclose(
            log_softmax(np.log(balanced), axis), log_softmax(np.log(unbalanced), axis), atol=1e-4
        )
    assert entropy(fitted.ravel(), joint(Network(structure, drawn[0])).ravel()) < 1e-4


def test_a_row_with_a_gap_compiles_six_kernels_at_most(compilations):
    model = jaxbn.BNClassifier.load(DATA / "loans_v3.json")
    model.predict_table(pd.DataFrame({"age": [None], "housing": ["own"], "amount": [2000]}))
    assert len(compilations) <= 6
