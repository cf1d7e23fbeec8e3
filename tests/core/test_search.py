"""Scores, the search over graphs, edge strengths, and the classifier and command that use them.

Nearly every test has the same four variables and under 256 distinct rows, so that they share their kernels.
"""

import itertools
import math
from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import gammaln, xlogy
from typer.testing import CliRunner

import jaxbn
from jaxbn import JaxbnError, Structure
from jaxbn.cli.app import app
from jaxbn.core.learning import scorer as scoring
from jaxbn.core.learning import search
from jaxbn.core.learning.equivalence import compelled, directed
from jaxbn.core.numerics import hardware

STATES = {"a": (0, 1), "b": (0, 1, 2), "c": (0, 1), "d": (0, 1, 2)}
EMPTY = Structure(STATES, {})
CHAIN = Structure(STATES, {"b": ["a"], "c": ["b"]})
COLLIDER = Structure(STATES, {"c": ["a", "b"], "d": ["c"]})
CASES = np.array(list(itertools.product(*STATES.values())))
KEY = jax.random.key(0)
SEEDS = st.integers(0, 2**16)


@cache
def all_graphs():
    """The 543 acyclic graphs over four variables, as `[graph, parent, child]`."""
    matrices = np.zeros((2**12, 4, 4), int)
    matrices[:, ~np.eye(4, dtype=bool)] = list(itertools.product((0, 1), repeat=12))
    return matrices[~np.linalg.matrix_power(matrices, 4).any((1, 2))] == 1


def frequencies(structure, rows, seed=None):
    """How many of the rows have each of CASES. The tables are random with a seed, and otherwise strong and fixed."""
    rng = np.random.default_rng(seed or 0)
    probs = np.ones(len(CASES))
    for name in STATES:
        shape = structure.shape(name)
        table = rng.dirichlet(np.full(shape[-1], 0.7), shape[:-1])
        if seed is None:
            table = 1 + 4 * (np.indices(shape[:-1]).sum(0)[..., None] % shape[-1] == np.arange(shape[-1]))
        table = table / table.sum(-1, keepdims=True)
        probs *= table[tuple(CASES[:, structure.index(member)] for member in structure.family(name))]
    return rng.multinomial(rows, probs)


def family_score(data, weights, child, parents, score, size=1.0, total=None):
    """The textbook's formula, in float64, on the rows that have the family."""
    family = [*parents, child]
    widths = np.array([2, 3, 2, 3])[family]
    known = (data[:, family] >= 0).all(1)
    n = np.bincount(np.ravel_multi_index(data[known][:, family].T, widths), weights[known], widths.prod())
    n = n.reshape(-1, widths[-1])
    if score == "bic":
        parameters = n.size - len(n)
        return xlogy(n, n).sum() - xlogy(n.sum(1), n.sum(1)).sum() - parameters * math.log(total or n.sum()) / 2
    by_cell = gammaln(n + size / n.size) - gammaln(size / n.size)
    return by_cell.sum() - (gammaln(n.sum(1) + size / len(n)) - gammaln(size / len(n))).sum()


def matrix_of(structure):
    return np.array([[parent in structure.parents[child] for child in STATES] for parent in STATES])


def exact_scorer(weights, score, size=1.0):
    family = cache(lambda child, parents: family_score(CASES, weights, child, parents, score, size))
    return lambda edges: sum(family(child, tuple(np.flatnonzero(edges[:, child]))) for child in range(4))


@pytest.mark.parametrize(("score", "size"), [("bic", 1), ("bdeu", 1), ("bdeu", 100)])
@given(graph=st.integers(0, 542), rows=st.sampled_from([7, 1000, 10**8]), seed=SEEDS)
def test_scores_follow_their_formulas(score, size, graph, rows, seed):
    edges = all_graphs()[graph]
    weights = frequencies(COLLIDER, rows, seed) * 0.7
    structure = search.from_matrix(STATES, edges)
    found = jaxbn.score_structure(structure, CASES, score, weights=weights, equivalent_sample_size=size)
    assert found == pytest.approx(exact_scorer(weights, score, size)(edges), rel=1e-6, abs=2e-3)


@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_equivalent_graphs_score_alike_and_repeated_rows_are_weights(score):
    weights = frequencies(CHAIN, 500)
    chain = jaxbn.score_structure(CHAIN, CASES, score, weights=weights)
    rows = np.repeat(CASES, weights, 0)
    fork, collider = (Structure(STATES, parents) for parents in ({"a": ["b"], "c": ["b"]}, {"b": ["a", "c"]}))
    assert jaxbn.score_structure(fork, rows, score) == pytest.approx(chain, abs=1e-3)
    assert jaxbn.score_structure(collider, rows, score) < chain - 5


@pytest.mark.parametrize("score", ["bic", "bdeu"])
@settings(max_examples=20)
@given(graph=st.integers(0, 542), rows=st.sampled_from([50, 500, 20_000]), seed=SEEDS, constrained=st.booleans())
def test_the_search_finds_the_best_of_all_graphs(score, graph, rows, seed, constrained):
    weights = frequencies(search.from_matrix(STATES, all_graphs()[graph]), rows, seed)
    graphs = all_graphs()
    constraints = {}
    if constrained:
        constraints = {"required": [("d", "a")], "forbidden": [("b", "c"), ("a", "b")], "max_parents": 2}
        graphs = graphs[graphs[:, 3, 0] & ~graphs[:, 1, 2] & ~graphs[:, 0, 1] & (graphs.sum(1).max(1) <= 2)]
    found = matrix_of(jaxbn.learn_structure(STATES, CASES, score, weights=weights, **constraints))
    exact = exact_scorer(weights, score)
    assert (graphs == found).all((1, 2)).any()
    assert exact(found) == pytest.approx(max(map(exact, graphs)), abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"required": ["ab", "bc"]}, "list of \\(parent, child\\) pairs"),
        ({"required": [("a", "b"), ("b", "d"), ("d", "a")]}, "required edges .* cycle, a -> b -> d -> a"),
        ({"required": [("a", "b")], "forbidden": [("a", "b")]}, "a -> b is both required and forbidden"),
        ({"forbidden": [("a", "z")]}, "Unknown variable 'z'"),
        ({"required": [("a", "c"), ("b", "c")], "max_parents": 1}, "give 'c' 2 parents .* the limit is 1"),
        ({"score": "aic"}, "Unknown score"),
        ({"equivalent_sample_size": 0}, "above 0"),
        ({"weights": np.zeros(36)}, "no rows"),
        ({"weights": np.full(36, -1)}, "not negative"),
        ({"weights": np.full(36, 1e8)}, "limit is 1,000,000,000"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(JaxbnError, match=message):
        jaxbn.learn_structure(STATES, CASES, **arguments)


def with_gaps(structure, rows, shares):
    data = np.repeat(CASES, frequencies(structure, rows), 0)
    return np.where(np.random.default_rng(1).random(data.shape) < shares, -1, data)


def test_with_gaps_each_neighbour_is_scored_on_its_own_rows():
    data = with_gaps(COLLIDER, 2000, [0.3, 0.1, 0.2, 0.5])
    data = data[(data >= 0).any(1)]
    scorer = scoring.Scorer.of(EMPTY, data, None, "bic", 1.0).with_candidates()
    found = scorer.neighbours(np.array([0]), np.array([2]), np.array([[True, True, False, False]]))[0]
    for gain, parents in zip(found, [[1], [0], [0, 1], [0, 1, 3]], strict=True):
        rows = data[(data[:, [2, *parents]] >= 0).all(1)]
        scores = [family_score(rows, np.ones(len(rows)), 2, each, "bic", total=len(data)) for each in (parents, [])]
        assert gain == pytest.approx((scores[0] - scores[1]) * len(data) / len(rows), abs=0.01)


def test_gaps_earn_no_edges():
    data = with_gaps(COLLIDER, 20_000, [0.3, 0.1, 0.2, 0.5])
    assert jaxbn.learn_structure(STATES, data) == COLLIDER
    # Where d is known, a is always 0. Those rows predict a perfectly, but not because of d's value.
    data = with_gaps(EMPTY, 20_000, [0.01, 0.01, 0.01, 0])
    data[data[:, 0] != 0, 3] = -1
    with pytest.warns(jaxbn.Notice, match="gaps in 'd' follow 'a'"):
        assert jaxbn.learn_structure(STATES, data) == EMPTY


@pytest.mark.slow
def test_many_states_a_constant_and_several_lanes(monkeypatch):
    rng = np.random.default_rng(0)
    wide = rng.integers(200, size=5000)
    data = np.stack([wide, wide % 3, rng.integers(300, size=5000), 0 * wide], 1)
    states = {"wide": range(200), "rest": range(3), "noise": range(300), "constant": [0]}
    expected = Structure(states, {"rest": ["wide", "constant"]})
    assert jaxbn.learn_structure(states, data, required=[("constant", "rest")]) == expected
    monkeypatch.setattr(hardware, "is_wide", lambda: True)
    assert jaxbn.learn_structure(STATES, CASES, weights=frequencies(COLLIDER, 5000)) == COLLIDER
    with pytest.raises(jaxbn.TooLargeError, match="'rest' would have 180,000 cells"):
        jaxbn.learn_structure(states, data, required=[("wide", "rest"), ("noise", "rest")])


def colliders(edges):
    apart = ~(edges | edges.T | np.eye(4, dtype=bool))
    return edges[:, None] & edges[None] & apart[..., None]


def test_compelled_edges_are_those_shared_by_all_equivalent_graphs():
    classes = {}
    for edges in all_graphs():
        classes.setdefault(((edges | edges.T).tobytes(), colliders(edges).tobytes()), []).append(edges)
    assert len(classes) == 185
    rng = np.random.default_rng(0)
    for members in map(np.array, classes.values()):
        for edges in members:
            for known in (np.zeros_like(edges), *(edges & (rng.random((3, 4, 4)) < 0.4))):
                assert (compelled(edges, known) == members[members[:, known].all(1)].all(0)).all()
        # Averaging a class gives one of its members back.
        linked = members[0] | members[0].T
        directions = np.where(members.all(0), 1, np.where(members.all(0).T, 0, 0.5))
        assert (members == directed(linked, linked * 1.0, directions)).all((1, 2)).any()


def strengths_of(structure, **arguments):
    return jaxbn.edge_strengths(KEY, STATES, CASES, weights=frequencies(structure, 5000), replicates=70, **arguments)


def test_strengths_know_only_the_directions_that_rows_or_constraints_show():
    chain = strengths_of(CHAIN)
    pd.testing.assert_frame_equal(chain, strengths_of(CHAIN))
    assert len(chain) == 12 and chain.strength[:4].min() == 1 and chain.strength[4:].max() < 0.2
    np.testing.assert_allclose(chain.direction[:4], 0.5, atol=0.1)
    assert jaxbn.average_structure(STATES, chain).parents["b"] != ("a", "c")
    assert strengths_of(CHAIN, required=[("c", "b")]).set_index(["from", "to"]).direction["b", "a"] > 0.9
    assert jaxbn.average_structure(STATES, strengths_of(COLLIDER)) == COLLIDER


def test_a_strength_is_the_chance_that_a_resample_has_the_edge():
    rows = np.array([[0, 0, 0, 0], [0, 0, 1, 0], [1, 0, 0, 0], [1, 0, 1, 0]])
    weights = np.array([56, 44, 44, 56])
    line = jaxbn.edge_strengths(KEY, STATES, rows, weights=weights, replicates=300).iloc[0]
    n = np.random.default_rng(0).multinomial(200, weights / 200, 20_000).reshape(-1, 2, 2)
    gains = xlogy(n, 200 * n / (n.sum(1, keepdims=True) * n.sum(2, keepdims=True))).sum((1, 2))
    assert line.strength == pytest.approx((gains > math.log(200) / 2).mean(), abs=3 * line.strength_se)
    assert line.lower < line.strength < line.upper and (line.direction, line.direction_se) == (0.5, 0)


def test_an_average_breaks_a_cycle_at_its_weakest_edge():
    lines = [("a", "b", 1.0, 1.0), ("b", "c", 0.9, 0.9), ("c", "a", 0.6, 0.8)]
    strengths = pd.DataFrame(lines, columns=["from", "to", "strength", "direction"])
    assert set(jaxbn.average_structure(STATES, strengths).edges) == {("a", "b"), ("b", "c"), ("a", "c")}
    assert set(jaxbn.average_structure(STATES, strengths.assign(direction=1.0)).edges) == {("a", "b"), ("b", "c")}


def test_a_classifier_keeps_its_edges_from_the_class_and_stays_simple(tmp_path, monkeypatch):
    truth = Structure(STATES, {"c": ["a", "b"]})  # The class, d, depends on nothing.
    X = pd.DataFrame(np.repeat(CASES, frequencies(truth, 5000), 0), columns=list(STATES))
    y = X.pop("d")
    model = jaxbn.BNClassifier("search", objective="likelihood", draws=0).fit(X, y)
    assert set(model.network_.structure.edges) == {("d", "a"), ("d", "b"), ("d", "c"), ("a", "c"), ("b", "c")}
    model.save(tmp_path / "model.json")
    loaded = jaxbn.BNClassifier.load(tmp_path / "model.json")
    assert loaded.structure == "search" and loaded.network_.structure == model.network_.structure
    monkeypatch.setattr(search, "MOST_PLAN_CELLS", 10)
    assert max(map(len, model.fit(X, y).network_.structure.parents.values())) == 2


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["mccl", "weighted_error"])
def test_a_searched_graph_can_be_tuned(objective):
    truth = Structure(STATES, {"c": ["a", "b", "d"]})
    X = pd.DataFrame(np.repeat(CASES, frequencies(truth, 2000), 0), columns=list(STATES))
    y = X.pop("d")
    model = jaxbn.BNClassifier("search", objective=objective, draws=0).fit(X, y)
    assert model.score(X, y) > 0.95 * (y.groupby([X.a, X.b, X.c]).value_counts().unstack().max(axis=1).sum() / len(y))


def test_the_command_writes_a_network_its_strengths_and_a_plot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(CASES, columns=["a", "=b", "c$^$", "d"]).assign(n=frequencies(COLLIDER, 5000))
    table.to_csv("rows.csv", index=False)
    line = "learn rows.csv -o net.bif --weights n --require A->d --strengths s.csv --replicates 5 --plot p.svg"
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert "4 variables and 4 edges, from 5,000 rows" in result.stderr
    network = jaxbn.read_network("net.bif")
    assert network.structure.parents["c$^$"] == ("a", "=b") and "a" in network.structure.parents["d"]
    np.testing.assert_allclose(network.table("a")[0], (table.n[table.a == 0].sum() + 0.5) / 5001, rtol=1e-6)
    assert "'=b" in set(pd.read_csv("s.csv")["from"]) and "c$^$" in (tmp_path / "p.svg").read_text().replace("\\", "")
    for options, message in [("-o net.txt", "must end in"), ("-o n.bif --forbid a->z", "Unknown variable 'z'")]:
        refused = CliRunner().invoke(app, f"learn rows.csv {options}".split())
        assert refused.exit_code == 2 and message in refused.stderr
