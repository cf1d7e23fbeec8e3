"""EM, and counted models and their intervals when the training rows have gaps."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Network, Notice, Structure
from jaxbn.classifier.storage.model_file import _checksum
from jaxbn.cli.app import app
from jaxbn.core.learning.gaps import biasing_gaps
from jaxbn.methods.intervals import em_refits
from tests.support.oracles import joint, random_rows, random_tables, tally

KEY = jax.random.key(0)
PAIR = Structure({"B": range(2), "A": range(2)}, {"A": ["B"]})
CHAIN = Structure(dict.fromkeys("abc", range(2)), {"b": ["a"], "c": ["b"]})
KINDS = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [-1, 1]])
CASES = np.array([450, 50, 60, 40, 400])
"""B is hidden in 80% of the rows with A = 1. So P(B = 1) is 0.5 * 0.1 + 0.5 * 0.4, though 0.15 of those seen are 1."""
ROWS = np.repeat(KINDS, CASES, 0)
QUERIES = np.array([[-1, -1], [-1, 1]])
TRUTH = np.array([0.25, 0.4])
ERRORS = np.sqrt([(0.09 / 500 + 0.24 / 100) / 4 + 0.3**2 * 0.25 / 1000, 0.24 / 100])
"""The standard errors of those two probabilities, from the likelihood factored as P(A) P(B | A)."""
X = pd.DataFrame({"A": ROWS[:, 1]})
B = pd.Series(np.where(ROWS[:, 0] < 0, np.nan, ROWS[:, 0]), name="B")
A = X.A


def plain_em(network, data, weights, prior, steps):
    """The textbook's EM on the full joint table. It returns the network and its loss."""
    structure = network.structure
    cases = np.indices(joint(network).shape).reshape(len(structure.variables), -1).T
    agrees = ((data[:, None] == cases) | (data[:, None] < 0)).all(-1)
    cells_of_case = np.array([tally(structure, case[None]) for case in cases])
    probs = np.asarray(network.probs, float)
    for _ in range(steps):
        chances = agrees * np.prod(probs**cells_of_case, 1)
        pairs = ((weights / chances.sum(1)) @ chances @ cells_of_case + prior).reshape(-1, 2)
        probs = (pairs / pairs.sum(1, keepdims=True)).ravel()
    logs = np.log(agrees @ np.prod(probs**cells_of_case, 1))
    return probs, -(weights @ logs + prior * np.log(probs).sum()) / weights[(data >= 0).any(1)].sum()


chain_em = jax.jit(lambda start, data, weights, prior: jaxbn.em(start, data, prior, weights=weights))


@given(seed=st.integers(0, 1000), prior=st.sampled_from([0.5, 3.0]))
def test_em_agrees_with_brute_force_and_its_loss_never_rises(seed, prior):
    data = random_rows(CHAIN, 70, 0.4, seed)
    weights = np.random.default_rng(seed).exponential(size=70)
    result = chain_em(random_tables(CHAIN, seed), data, weights, prior)
    probs, loss = plain_em(result.network, data, weights, prior, 300)
    assert result.converged and (np.diff(result.losses) <= 0).all()
    np.testing.assert_allclose(result.network.probs, probs, atol=1e-4)
    assert result.losses[-1] == pytest.approx(loss, rel=1e-5)
    assert result.losses[0] == pytest.approx(plain_em(random_tables(CHAIN, seed), data, weights, prior, 0)[1], rel=1e-5)


def test_on_complete_rows_em_is_estimate_and_padding_changes_nothing():
    data = random_rows(CHAIN, 70)
    data[50:] = -1
    result = chain_em(random_tables(CHAIN), data, np.ones(70), 0.5)
    np.testing.assert_allclose(result.network.probs, jaxbn.estimate(jaxbn.count(CHAIN, data[:50])).probs, atol=1e-6)


@pytest.mark.parametrize("hidden", [0.8, 0.999])
@pytest.mark.parametrize("start", [[0.3, 0.7, 0.5, 0.5, 0.9, 0.1], [1.0, 0, 1, 0, 1, 0]], ids=["wrong", "impossible"])
def test_em_finds_the_answer_however_much_is_hidden(hidden, start):
    weights = np.array([450, 50, 300 * (1 - hidden), 200 * (1 - hidden), 500 * hidden])
    result = jaxbn.em(Network(PAIR, np.array(start, np.float32)), KINDS, 0, weights=weights)
    assert result.converged and np.isfinite(result.losses).all()  # Plain EM would need 10,000 steps.
    assert result.network.table("B")[1] == pytest.approx(0.25, abs=2e-4)


@pytest.mark.slow
def test_restarts_under_vmap_recover_a_hidden_variable():
    structure = jaxbn.naive_bayes(dict.fromkeys("habc", range(2)), "h")
    truth = Network.from_tables(structure, {"h": [0.3, 0.7]} | dict.fromkeys("abc", ((0.9, 0.1), (0.2, 0.8))))
    data = np.indices((1, 2, 2, 2)).reshape(4, -1).T - [1, 0, 0, 0]
    weights = joint(truth).sum(0).ravel()
    results = jax.vmap(lambda key: jaxbn.em(jaxbn.random_network(key, structure), data, 0, weights=weights))(
        jax.random.split(KEY, 8)
    )
    assert results.converged.all()
    np.testing.assert_allclose(np.sort(results.network.table("h")), [[0.3, 0.7]] * 8, atol=1e-3)
    assert not jaxbn.em(jaxbn.random_network(KEY, structure), data, 0, weights=weights, steps=3).converged


def test_em_refuses_bad_settings():
    start = random_tables(PAIR)
    for options, message in [
        ({"prior": -1}, "prior"),
        ({"prior": np.ones(2)}, "shape"),
        ({"steps": 0}, "steps"),
        ({"tolerance": float("nan")}, "tolerance"),
        ({"weights": -CASES}, "not negative"),
    ]:
        with pytest.raises(JaxbnError, match=message):
            jaxbn.em(start, KINDS, **options)
    with pytest.raises(JaxbnError, match="must hold probabilities"):
        jaxbn.em(Network(PAIR, np.full(6, np.nan)), KINDS)


def test_only_gaps_that_follow_a_descendant_are_called_biasing():
    rng = np.random.default_rng(0)
    flips = rng.random((20_000, 3)) < [0.5, 0.1, 0.1]
    rows = np.cumsum(flips, 1) % 2
    a, _, c = rows.T

    def found(chance, columns=(1,), weights=None):
        data = rows.copy()
        data[np.ix_(rng.random(len(rows)) < chance, columns)] = -1
        return biasing_gaps(CHAIN, data, weights)

    assert found(0.8 * c) == found(0.7 * a + 0.1 * c) == ("b", "c")
    assert found(0.8 * a) is None  # They go with c too, but only through a.
    assert found(0.8 * a, [2]) is found(0.5, [0, 1]) is found(0.5, [0, 1, 2]) is None
    assert not any(found(0.5, weights=100 * rng.exponential(size=len(rows))) for _ in range(20))


def test_counting_table_by_table_says_when_it_is_biased():
    with pytest.warns(Notice, match="gaps in 'B' follow 'A'.*`em`"):
        jaxbn.count(PAIR, KINDS, CASES)
    with pytest.warns(Notice, match="method 'delta'.*default method"):
        jaxbn.interval(KEY, PAIR, "B", ROWS, QUERIES, method="delta")
    jax.jit(lambda data: jaxbn.count(PAIR, data))(ROWS)


def assert_right(lower, upper, rel=0.12):
    np.testing.assert_allclose((lower + upper)[:, 1] / 2, TRUTH, atol=0.015)
    np.testing.assert_allclose((upper - lower)[:, 1], 3.92 * ERRORS, rtol=rel)


@pytest.mark.long
def test_the_default_interval_carries_the_missing_information():
    assert_right(*jaxbn.interval(KEY, PAIR, "B", ROWS, QUERIES))


@pytest.mark.slow
def test_traced_rows_get_em_only_if_they_need_it():
    interval = jax.jit(lambda data: jaxbn.interval(KEY, PAIR, "B", data, QUERIES))
    assert_right(*interval(ROWS))
    leaf_gaps = ROWS[:, ::-1]
    np.testing.assert_allclose(interval(leaf_gaps), jaxbn.interval(KEY, PAIR, "B", leaf_gaps, QUERIES), atol=1e-6)


@pytest.mark.slow
def test_few_refits_of_a_sample_give_the_same_spread(monkeypatch):
    for name, value in [("REFIT_WORK", 1), ("FEWEST_REFITS", 200), ("SAMPLED_ROWS", 1), ("FEWEST_SAMPLED_ROWS", 7)]:
        monkeypatch.setattr(em_refits, name, value)
    assert_right(*jaxbn.interval(KEY, PAIR, "B", ROWS, QUERIES, draws=1000), rel=0.15)


def counted(**settings):
    return BNClassifier(PAIR, objective="likelihood", **settings)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.* are read as (counts|relative weights)")
def test_a_counted_classifier_is_right_with_gaps_in_a_feature(tmp_path):
    model = counted().fit(B.to_frame(), A)
    cases = pd.DataFrame({"B": [0, 1, None]})
    table = model.predict_table(cases)
    np.testing.assert_allclose(table.p_1, [0.4, 0.8, 0.5], atol=3e-3)
    assert model.n_rows_ == 1000 and table.upper_1[2] - table.lower_1[2] == pytest.approx(0.062, rel=0.12)
    weighted = counted().fit(B[CASES.cumsum() - 1].to_frame(), A[CASES.cumsum() - 1], CASES)
    pd.testing.assert_frame_equal(weighted.predict_table(cases), table, atol=0.02)

    path = tmp_path / "model.json"
    model.save(path)
    loaded = BNClassifier.load(path)
    pd.testing.assert_frame_equal(loaded.predict_table(cases), table, check_exact=True)
    with pytest.warns(Notice, match="method 'delta'"):
        loaded.predict_interval(cases, method="delta")
    loaded.partial_fit(B[:1].to_frame(), A[:1])
    assert loaded.n_rows_ == 1001
    pd.testing.assert_frame_equal(loaded.predict_table(cases), table, atol=0.01)

    document = json.loads(path.read_text())
    for change in ({"expected_counts": [1]}, {"expected_counts": [-1] * 6}, {"bias": ["B", "nothing"]}):
        content = document["model"] | change
        path.write_text(json.dumps(document | {"model": content, "sha256": _checksum(content)}))
        with pytest.raises(JaxbnError, match="damaged"):
            BNClassifier.load(path)


@pytest.mark.slow
def test_rows_without_a_class_are_used_only_if_having_one_follows_a_feature():
    with pytest.warns(Notice, match="Fitted 400 rows without a class by EM.*'A'"):
        model = counted().fit(X, B)
    assert_right(*model.predict_interval(pd.DataFrame({"A": [None, 1]})))
    with pytest.warns(Notice, match="Left out 300 rows"):
        assert counted().fit(X[:600], B[:600].mask(B.index[:600] % 2 == 1)).n_rows_ == 300


def test_rows_without_a_class_are_used_if_having_one_follows_a_parent_of_the_class():
    with pytest.warns(Notice, match="Fitted 400 rows without a class"):
        model = BNClassifier(structure=[("A", "B")], objective="likelihood").fit(X, B)
    np.testing.assert_allclose(model.predict_proba(pd.DataFrame({"A": [None, 1]}))[:, 1], TRUTH, atol=0.005)


def test_a_value_that_only_rows_without_a_class_have_is_named():
    features = X.assign(site=np.where(B.isna() & (B.index % 2 == 0), "new", np.where(B.index % 3, "old", "older")))
    with pytest.warns(Notice) as notices:
        BNClassifier(structure="naive", objective="likelihood", draws=0).fit(features, B)
    assert any("'new'" in str(notice.message) and "No row with a class" in str(notice.message) for notice in notices)


def test_each_batch_says_that_leaving_out_its_rows_without_a_class_is_biased():
    model = counted()
    for _ in range(2):
        with pytest.warns(Notice) as notices:
            model.partial_fit(X, B)
        assert any("Having a class follows 'A'" in str(notice.message) for notice in notices)


def test_the_search_says_when_gaps_follow_a_column():
    with pytest.warns(Notice, match="gaps in 'B' follow 'A'.*invent or hide edges"):
        jaxbn.learn_structure(PAIR.states, KINDS, weights=CASES)


def test_a_series_is_given_by_its_labels():
    drawn = jaxbn.sample(KEY, random_tables(PAIR, 0), 3, given=pd.Series({"A": 1, "B": 0}))
    assert drawn.tolist() == [[0, 1]] * 3


def test_a_file_in_batches_is_fitted_by_em_and_partial_fit_says_that_it_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxbn.tables.io.tables.BATCH_CELLS", 500)
    pd.concat([B, A], axis=1).to_parquet(tmp_path / "rows.parquet")
    model = jaxbn.fit_file(counted(), tmp_path / "rows.parquet", "A")
    np.testing.assert_allclose(model.network_.probs, counted().fit(B.to_frame(), A).network_.probs, atol=1e-6)
    assert model.n_rows_ == 1000
    with pytest.warns(Notice, match="fitting in batches.*use `fit`"):
        model = counted().partial_fit(B.to_frame(), A)
    with pytest.warns(Notice, match="fitting in batches"):
        model.partial_fit(B.to_frame(), A)


@pytest.mark.slow
def test_the_commands_that_fit_a_network_allow_for_gaps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"B": np.array(["b0", "b1", None])[ROWS[:, 0]], "A": A}).to_csv("rows.csv", index=False)
    assert CliRunner().invoke(app, ["learn", "rows.csv", "-o", "net.bif", "--require", "B->A"]).exit_code == 0
    assert float(jaxbn.read_network("net.bif").table("B")[1]) == pytest.approx(TRUTH[0], abs=0.005)
    answer = CliRunner().invoke(app, ["query", "net.bif", "B", "--train", "rows.csv", "--json"])
    assert json.loads(answer.stdout)["marginals"][1]["probability"] == pytest.approx(TRUTH[0], abs=0.005)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Column 'ill' is empty")
def test_a_variable_that_no_row_has_is_fitted_by_em_or_refused():
    rng = np.random.default_rng(0)
    is_ill = rng.random((4000, 1)) < 0.2
    tests = pd.DataFrame(rng.random((4000, 4)) < np.where(is_ill, 0.8, 0.1), columns=list("abcd")).astype(int)
    structure = jaxbn.Structure(dict.fromkeys(["ill", *tests], range(2)), {name: ["ill"] for name in tests})
    X = tests[["a", "b", "c"]].assign(ill=None)
    case = {"a": 1, "b": 1, "c": 1, "ill": None}
    found = BNClassifier(structure, objective="likelihood").fit(X, tests.d).predict_table(case).iloc[0]
    truth = (0.2 * 0.8**4 + 0.8 * 0.1**4) / (0.2 * 0.8**3 + 0.8 * 0.1**3)
    assert truth - 0.08 < found.lower_1 < truth < found.upper_1 < truth + 0.08
    with pytest.raises(JaxbnError, match=r"No row has a value of 'ill'.*objective='likelihood'"):
        BNClassifier(structure).fit(X, tests.d)
