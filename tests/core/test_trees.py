"""TAN with its tree as an array agrees with TAN as a `Structure`."""

import jax
import numpy as np
import pytest

import jaxbn

STATES = {"a": range(3), "b": range(2), "y": range(2), "c": range(4), "d": range(2)}


def noisy_chain(seed, order, rows=200):
    """Each feature in `order` mostly copies the one before it. A tenth of the values are missing."""
    rng = np.random.default_rng(seed)
    columns = {name: rng.integers(len(states), size=rows) for name, states in STATES.items()}
    for parent, child in zip("y" + order, order, strict=False):
        columns[child] = np.where(rng.random(rows) < 0.7, columns[parent] % len(STATES[child]), columns[child])
    data = np.stack(list(columns.values()), 1)
    return np.where(rng.random(data.shape) < 0.1, -1, data).astype(np.int32)


def test_each_replicate_learns_counts_and_predicts_as_on_the_host():
    sets = np.stack([noisy_chain(0, "abcd"), noisy_chain(1, "cadb")])
    weights = np.random.default_rng(0).uniform(0.5, 2, (2, 256)).astype(np.float32)
    padded = np.pad(sets, [(0, 0), (0, 56), (0, 0)], constant_values=-1)

    def replicate(rows, weights):
        parents = jaxbn.tan_parents(STATES, "y", rows, weights=weights)
        return parents, jaxbn.count_tan(STATES, "y", parents, rows, weights).predict_proba(rows[:20])

    trees, probabilities = jax.jit(jax.vmap(replicate))(padded, weights)
    assert trees[0].tolist() != trees[1].tolist()
    for rows, row_weights, tree, found in zip(sets, weights[:, :200], trees, probabilities, strict=True):
        structure = jaxbn.tan(STATES, "y", rows, weights=row_weights)
        assert tree.tolist() == [structure.index(p[1]) if len(p) > 1 else -1 for p in structure.parents.values()]
        network = jaxbn.estimate(jaxbn.count(structure, rows, row_weights))
        np.testing.assert_allclose(found, jaxbn.predict_proba(network, "y", rows[:20]), atol=1e-5)


@pytest.mark.parametrize(
    ("parents", "message"),
    [([1, 0, -1, -1, -1], "cycle"), ([2, -1, -1, -1, -1], "feature's column"), ([-1], "Expected 5 integers")],
)
def test_a_tree_must_be_a_forest_over_the_features(parents, message):
    with pytest.raises(jaxbn.JaxbnError, match=message):
        jaxbn.count_tan(STATES, "y", parents, noisy_chain(0, "abcd"))
