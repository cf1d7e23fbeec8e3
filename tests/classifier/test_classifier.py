from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Notice, Structure
from tests.support.oracles import posterior, random_network

Counted = partial(BNClassifier, objective="likelihood")


@pytest.fixture
def model(loans):
    return BNClassifier().fit(*loans)


def test_an_unseen_category_is_missing_or_an_error(model, loans):
    X = loans[0][:3]
    with pytest.warns(Notice, match=r"'housing' has the unknown 'boat' \(3 rows\)") as notices:
        table = model.predict_table(X.assign(housing="boat"))
    assert len(notices) == 1
    pd.testing.assert_frame_equal(table, model.predict_table(X.assign(housing=None)))
    with pytest.raises(JaxbnError, match="'boat'"):
        model.set_params(unknown="error").predict(X.assign(housing="boat"))


def test_missing_values_are_summed_out(model, loans):
    X = pd.DataFrame(
        {"age": [None, 19, pd.NA, np.nan], "housing": ["own", np.nan, "rent", None], "amount": [1, 1, "?", pd.NA]}
    )
    assert model.network_.structure.variables == ("age", "amount", "housing", "outcome", "(hidden)")
    data = np.array([[-1, 0, 1, -1], [0, 0, -1, -1], [-1, -1, 2, -1], [-1, -1, -1, -1]])
    data = np.pad(data, ((0, 0), (0, 1)), constant_values=-1)
    proba = model.predict_proba(X)
    np.testing.assert_allclose(proba, posterior(model.network_, "outcome", data), atol=1e-6)
    assert proba[3, 0] == pytest.approx(((loans[1] == "bad").sum() + 0.5) / 401)
    lower, upper = model.predict_interval(X)
    assert ((lower > 0) & (lower < proba) & (proba < upper) & (upper < 1)).all()


def test_incomplete_training_rows_count():
    X = pd.DataFrame({"a": ["u", "u", "v", None], "b": [None, "x", "y", "y"]})
    network = BNClassifier("naive", prior=0).fit(X, ["no", "no", "no", "yes"]).network_
    np.testing.assert_allclose(network.table("class"), [0.75, 0.25])
    np.testing.assert_allclose(network.table("a")[0], [2 / 3, 1 / 3])
    np.testing.assert_allclose(network.table("b"), [[0.5, 0.5], [0, 1]])


def test_an_impossible_row_gets_no_label():
    X = pd.DataFrame({"a": ["u", "v"], "b": ["x", "y"]})
    model = BNClassifier("naive", prior=0).fit(X, [0, 1])
    with pytest.warns(Notice, match="impossible row 2 "):
        table = model.predict_table(pd.DataFrame({"a": ["u", "u", "v"], "b": ["x", "y", "y"]}))
    assert table.prediction.tolist() == [0, None, 1]
    assert table.iloc[1].isna().all() and table.iloc[[0, 2]].notna().all(axis=None)


def test_floats_are_binned_not_truncated():
    model = BNClassifier().fit([[0.1], [0.2], [0.8], [0.9]], ["low", "low", "high", "high"])
    assert model.cuts_ == {"x0": (0.5,)}
    assert model.predict([[0.15], [0.85]]).tolist() == ["low", "high"]


def test_a_wild_value_is_scored_in_the_end_bin(model, loans):
    X = loans[0][:1]
    with pytest.warns(Notice, match="'age' has 1 value far outside the training range of 19 to 75, such as -999"):
        np.testing.assert_array_equal(model.predict_proba(X.assign(age=-999)), model.predict_proba(X.assign(age=19)))


def test_a_row_has_one_answer_however_it_comes(model, loans):
    pl = pytest.importorskip("polars")
    X = loans[0]
    full = model.predict_table(X)
    pd.testing.assert_frame_equal(model.predict_table(X[7:8][["amount", "age", "housing"]].assign(z=1)), full[7:8])
    order = np.random.default_rng(0).integers(400, size=400)
    pd.testing.assert_frame_equal(model.predict_table(X.iloc[order]), full.iloc[order])
    for same in (pl.from_pandas(X), X.to_numpy(), X.to_numpy().tolist(), X.rename(columns=str.upper)):
        pd.testing.assert_frame_equal(model.predict_table(same), full)
    assert model.predict_table(X[:0]).shape == (0, 7)


def test_training_pairs_rows_by_position_and_leaves_input_alone(model, loans):
    pl = pytest.importorskip("polars")
    X, y = loans
    for same in ((X.set_axis([0] * 400), y.set_axis(range(400, 0, -1))), (pl.from_pandas(X), pl.from_pandas(y))):
        np.testing.assert_array_equal(BNClassifier().fit(*same).predict_interval(X), model.predict_interval(X))
    before = X.copy()
    with pytest.warns(Notice, match="Left out 10 rows without a class"):
        fewer = BNClassifier().fit(X, y.where(y.index >= 10))
    pd.testing.assert_frame_equal(X, before)
    np.testing.assert_array_equal(fewer.predict_proba(X), BNClassifier().fit(X[10:], y[10:]).predict_proba(X))


def test_column_order_and_stray_spellings_change_nothing(model, loans):
    X, y = loans
    untidy = X[["housing", "amount", "age"]].assign(housing=X.housing.where(X.index > 9, X.housing.str.title() + " "))
    with pytest.warns(Notice, match="is read as"):
        np.testing.assert_array_equal(BNClassifier().fit(untidy, y).predict_interval(X), model.predict_interval(X))
    genes = Counted(draws=0).fit([["AA"], ["Aa"], ["aa"]], [0, 0, 1])
    assert genes.network_.structure.states["x0"] == ("AA", "Aa", "aa")


def test_absent_columns(model, loans):
    X = loans[0]
    with pytest.warns(Notice, match="lacks 'age'"):
        np.testing.assert_array_equal(model.predict(X.drop(columns="age")), model.predict(X.assign(age=None)))
    with pytest.raises(JaxbnError, match="None of the model's columns"):
        model.predict(pd.DataFrame({"other": [1]}))
    with pytest.raises(JaxbnError, match="row 1 has 'old'"):
        model.predict(X.assign(age="old"))


def test_a_features_declared_categories_are_kept():
    pl = pytest.importorskip("polars")
    levels = ["low", "mid", "high"]
    values = ["low", "high"] * 4
    for X in (pd.DataFrame({"x": pd.Categorical(values, levels)}), pl.DataFrame({"x": values}, {"x": pl.Enum(levels)})):
        model = Counted(draws=0).fit(X, pd.Categorical(list("abababab"), list("cba")))
        assert model.network_.structure.states == {"x": tuple(levels), "class": ("a", "b")}


def test_cuts_categoricals_and_identifiers(loans):
    X, y = loans
    X = X.assign(customer_id=np.arange(400)[::-1], code=np.arange(400) % 15, blank=None)
    with pytest.warns(Notice) as notices:
        model = Counted("naive", cuts={"age": [30, 50]}, categorical=["code"], bins=3, draws=0).fit(X, y)
    assert "free text: 'customer_id'" in str(notices[0].message) and "empty: 'blank'" in str(notices[1].message)
    states = model.network_.structure.states
    assert states["age"] == ("<= 30", "(30, 50]", "> 50") and states["code"] == tuple(range(15))
    assert len(states["amount"]) == 3 and "customer_id" not in states
    young = (X.age[y == "bad"] <= 30).sum()
    assert model.network_.table("age")[0, 0] == pytest.approx((young + 0.5) / ((y == "bad").sum() + 1.5))


@pytest.mark.parametrize("as_edges", [False, True])
def test_a_graph_of_ones_own_uses_the_whole_blanket(as_edges):
    network = random_network(4)
    structure = network.structure
    assert structure.parents["v2"] and structure.children["v2"]
    data = jaxbn.sample(jax.random.key(0), network, 500)
    frame = jaxbn.decode(structure, data)
    X = frame.drop(columns="v2")
    model = Counted(list(structure.edges) if as_edges else structure, draws=0).fit(X, frame.v2)
    expected = posterior(jaxbn.estimate(jaxbn.count(structure, data)), "v2", data[:50])
    np.testing.assert_allclose(model.predict_proba(X[:50]), expected, atol=1e-6)


def test_the_last_of_three_classes_can_win_whatever_the_structures_order():
    structure = Structure({"y": ["z", "a", "m"], "x": ["p", "q", "r"]}, {"x": ["y"]})
    X, y = pd.DataFrame({"x": list("pqr") * 9}), pd.Series(list("amz") * 9, name="y")
    model = Counted(structure).fit(X, y)
    assert model.classes_.tolist() == model.predict(X[:3]).tolist() == ["a", "m", "z"]
    assert model.predict_interval(X[:3])[0].argmax(1).tolist() == [0, 1, 2]


def test_costs_move_the_threshold(model, loans):
    X, y = loans
    decided = BNClassifier(costs=[[0, 5], [1, 0]]).fit(X, y).predict(X)
    np.testing.assert_array_equal(decided == "bad", model.predict_proba(X)[:, 0] > 1 / 6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"structure": "tann"}, "did you mean 'tan'"),
        ({"structure": [("outcome", "agee")]}, "Unknown variable 'agee'"),
        ({"structure": [("outcome", "age"), ("age", "outcome"), ("amount", "housing")]}, "cycle"),
        ({"structure": [("age", "amount")]}, "'outcome' is not in the graph"),
        ({"prior": -1}, "prior"),
        ({"bins": 1}, "bins"),
        ({"cuts": {"age": [50, 30]}}, "rising order"),
        ({"cuts": {"housing": [1]}}, "'housing' holds numbers, but"),
        ({"categorical": ["height"]}, "Unknown column 'height'"),
        ({"costs": [[0, 1]]}, "2 rows of 2"),
    ],
)
def test_bad_settings(loans, settings, message):
    with pytest.raises(JaxbnError, match=message):
        BNClassifier(**settings).fit(*loans)


def test_bad_targets(loans):
    X, y = loans
    for features, target, message in [
        (X, ["good"] * 400, "only one class, 'good'"),
        (X, X.amount.to_numpy(), "continuous"),
        (X, y[:5], "400 rows but y has 5"),
        (X.assign(outcome=y), y, "also a column of X"),
        (X[:0], y[:0], "no rows"),
    ]:
        with pytest.raises(JaxbnError, match=message):
            BNClassifier().fit(features, target)


def test_evaluate_equals_scikit_learns_leave_one_out(loans):
    X, y = (part[:24] for part in loans)
    model = Counted("naive", bins=2, costs=[[0, 5], [1, 0]], draws=0)
    proba = cross_val_predict(model, X, y, cv=LeaveOneOut(), method="predict_proba")
    decided = np.where(proba[:, 0] > 1 / 6, "bad", "good")
    scores = jaxbn.evaluate(model, X, y, folds=24, peers=False)
    assert scores.log_loss == pytest.approx(metrics.log_loss(y, proba))
    assert scores.auc == pytest.approx(metrics.roc_auc_score(y, proba[:, 1]), abs=0.01)
    assert scores.accuracy == pytest.approx(np.mean(decided == y))
    assert scores.cost == pytest.approx((metrics.confusion_matrix(y, decided) * model.costs).sum() / 24)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* are pooled", "ignore:.*rare or unknown")
def test_evaluate_takes_a_class_and_a_level_of_one_row(loans):
    X, y = loans
    X.loc[0, "housing"], y[1] = "boat", "fraud"
    scores = jaxbn.evaluate(BNClassifier("naive"), X, y, folds=3)
    assert scores.accuracy > 0.7 and scores.log_loss < 0.7


def test_a_sparse_column_does_not_starve_a_complete_one():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=4000)
    X = pd.DataFrame({"a": [0, 1, 0, 1, 1] + [None] * 3995, "b": y ^ (rng.random(4000) < 0.1)})
    model = Counted(draws=0).fit(X, y)
    assert model.predict_proba({"a": None, "b": 1})[0, 1] == pytest.approx(0.9, abs=0.02)


def test_labels_are_honoured_whatever_their_type(loans):
    X, y = loans
    for names in ([2021, 2022, 2023], [0, 1, 2]):
        numbered = X.set_axis(names, axis=1)
        model = Counted(draws=0).fit(numbered, y)
        np.testing.assert_array_equal(model.predict_proba(numbered[names[::-1]]), model.predict_proba(numbered))
    costs = pd.DataFrame([[0, 1], [5, 0]], ["good", "bad"], ["good", "bad"])
    decided = model.set_params(costs=costs).predict(numbered)
    np.testing.assert_array_equal(decided, model.set_params(costs=[[0, 5], [1, 0]]).predict(numbered))


def test_an_unseen_whole_number_is_not_passed_in_silence():
    model = Counted(draws=0).fit([[1], [2], [3]], ["a", "a", "b"])
    with pytest.warns(Notice, match="never saw, such as 4"):
        np.testing.assert_array_equal(model.predict_proba([[4]]), model.predict_proba([[3]]))
    with pytest.raises(JaxbnError, match="never saw"):
        model.set_params(unknown="error").predict([[4]])


@pytest.mark.filterwarnings("ignore:The class can be read off")
def test_dates_and_durations():
    X = pd.DataFrame(
        {"day": pd.to_datetime(["2020-01-01", "2020-01-02"] * 20), "wait": pd.to_timedelta(range(40), "D")}
    )
    model = Counted(draws=0, bins=2).fit(X, [0, 1] * 20)
    assert model.cuts_ == {"wait": (19.5,)}
    assert model.predict({"day": ["2020-01-01", "2020-01-02"], "wait": [3, 3]}).tolist() == [0, 1]


@pytest.mark.parametrize("n", [7, 100, 1001])
def test_a_given_network_has_the_rows_that_it_was_given(n):
    assert BNClassifier.from_network(jaxbn.example_network("fig1"), "Payment", n).n_rows_ == n
