"""Special codes, and blanks that have a state."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from typer.testing import CliRunner

from jaxbn import BNClassifier, JaxbnError, Notice
from jaxbn.cli.app import app
from jaxbn.tables.columns import binning

ROWS = 4000


def in_sql(model, X):
    database = sqlite3.connect(":memory:")
    X.to_sql("cases", database)
    found = pd.read_sql(model.to_sql("cases", None), database)
    database.close()
    return found


@pytest.fixture(scope="module")
def arrears():
    """Months since the last arrears, where -1 means never, and is the safest."""
    rng = np.random.default_rng(0)
    months = np.where(rng.random(ROWS) < 0.3, -1, rng.integers(0, 81, ROWS))
    y = rng.random(ROWS) < expit(np.where(months < 0, -3.5, -0.5 - months / 40))
    return pd.DataFrame({"months": months, "other": rng.normal(size=ROWS)}), y.astype(int)


@pytest.fixture(scope="module")
def applicants():
    """The amount goes with the income, and is blank at random. Without it, risk rises with the income."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=ROWS)
    amount = 0.7 * z + 0.7 * rng.normal(size=ROWS)
    y = (rng.random(ROWS) < expit(-2 - 0.2 * z + 0.8 * amount)).astype(int)
    return pd.DataFrame({"income": z.round(2), "amount": np.where(rng.random(ROWS) < 0.3, np.nan, amount)}), y


@pytest.mark.parametrize(
    ("scale", "extra", "codes"),
    [
        (range(81), {-1: 1500}, [-1]),
        (range(81), {-7: 20, -8: 30, -9: 10}, [-9, -8, -7]),
        (range(81), {98: 20, 99: 30}, [98, 99]),
        (range(81), {-1: 50, -2: 50}, []),
        (range(-40, 81), {-41: 1500}, []),
        (range(1, 81), {0: 1500}, []),
        (range(99), {99: 1500}, []),
        (range(81), {90: 30}, []),
        (range(1, 6), {-1: 20}, [-1]),
        (range(5), {-9: 20}, [-9]),
        (range(1, 6), {9: 20}, [9]),
        ([1, 2, 3], {-1: 50, -2: 50, -3: 50}, []),
        ([0, 1], {-1: 500}, []),
    ],
)
def test_codes_are_found_beside_the_scale(scale, extra, codes):
    counts = pd.Series(dict.fromkeys(scale, 50.0) | extra).sort_index()
    values = counts.index.to_numpy(float)
    assert values[binning.special_codes(values, counts.to_numpy())].tolist() == codes


@pytest.mark.parametrize("cuts", [None, {"months": [6, 12, 24, 48]}])
def test_a_code_survives_cuts_and_a_constraint(arrears, cuts):
    model = BNClassifier(monotonic_cst={"months": -1}, cuts=cuts, draws=0).fit(*arrears)
    risk = model.predict_proba(pd.DataFrame({"months": np.arange(-1, 81), "other": 0.0}))[:, 1]
    assert risk[0] == pytest.approx(expit(-3.5), abs=0.01) and risk[2] == pytest.approx(expit(-0.525), abs=0.05)
    assert (np.diff(risk[1:]) <= 1e-9).all()


@pytest.mark.parametrize("cuts", [None, {"months": [24]}])
def test_a_declared_code_is_a_state_in_a_saved_model_and_in_sql(arrears, cuts, tmp_path):
    X, y = arrears
    settings = {"objective": "likelihood", "cuts": cuts, "special_codes": {"months": [40, -1]}}
    BNClassifier(prior=0, **settings).fit(X[["months"]], y).save(tmp_path / "model.json")
    model = BNClassifier.load(tmp_path / "model.json")
    cases = pd.DataFrame({"months": [-1, 40, -9, -0.5, -999.9]})
    with pytest.warns(Notice) as notices:
        risk = model.predict_proba(cases)[:, 1]
    assert "'months' has 1 negative value, such as -9, where training had none" in str(notices[-1].message)
    np.testing.assert_allclose(risk[:2], [y[X.months == code].mean() for code in (-1, 40)])
    found = in_sql(model, cases)
    np.testing.assert_allclose(found.p_1[:2], risk[:2], atol=1e-6)
    assert found.flag.notna().tolist() == [False, False, True, False, True]
    assert found.flag[2] == "unknown value in months" and model.special_codes == {"months": [40, -1]}


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        ({"housing": [-1]}, "'housing' holds text"),
        ({"age": ["old"]}, "must be finite numbers"),
        ({"agee": [-1]}, "did you mean 'age'"),
        ([-1], "as a mapping"),
    ],
)
def test_bad_codes_name_the_cause(loans, codes, message):
    with pytest.raises(JaxbnError, match=message):
        BNClassifier(special_codes=codes).fit(*loans)


@pytest.mark.long
def test_a_column_of_nearly_all_zeros_has_the_bins_that_its_rows_support(arrears):
    X, y = arrears
    X = X.assign(months=np.where(np.arange(ROWS) < 27, 100 + 37 * np.arange(ROWS), 0))
    cases = BNClassifier(draws=0).fit(X, y).effects().query("term == 'months'").cases
    assert cases.min() >= 5 and len(cases) >= 3


@pytest.mark.long
@pytest.mark.parametrize("objective", ["mccl", "likelihood"])
def test_with_states_for_blanks_every_row_is_scored_by_the_effects_and_in_sql(applicants, objective):
    X, y = applicants
    model = BNClassifier(objective=objective, gaps="state").fit(X, y)
    cases = pd.DataFrame({"income": [0.5, None, None, 1], "amount": [None, 0.5, None, 1]})
    risk = model.predict_proba(cases)[:, 1]
    np.testing.assert_allclose(in_sql(model, cases).p_1, risk, atol=1e-5)
    effects = model.effects()
    of_blanks = effects[effects[["value", "value_2"]].astype(object).fillna("(blank)").eq("(blank)").all(axis=1)]
    assert of_blanks.effect.sum() == pytest.approx(logit(risk[2]), abs=1e-3)
    # Training had no blank income, so that says nothing of the class.
    assert risk[2] == pytest.approx(y.mean(), abs=0.03)


def test_in_counted_tables_a_state_that_no_row_has_says_nothing_and_hides_nothing():
    rng = np.random.default_rng(0)
    y = rng.random(ROWS) < 0.1
    X = pd.DataFrame(rng.binomial(2, np.where(y, 0.7, 0.3), (2, ROWS)).T, columns=["a", "b"])
    edges = [("class", "a"), ("class", "b"), ("a", "b")]
    model = BNClassifier(edges, prior=0.5, gaps="state", special_codes={"a": [-1]}, draws=0).fit(X, y)
    risk = model.predict_proba(pd.DataFrame({"a": [None, -1], "b": 2}))[:, 1]
    np.testing.assert_allclose(risk, y[X.b == 2].mean(), atol=0.005)


def test_a_constraint_holds_with_the_blanks_that_training_had_and_others_get_a_notice(applicants):
    model = BNClassifier(monotonic_cst={"income": -1}, draws=0).fit(*applicants)
    cases = pd.DataFrame({"income": np.linspace(-3, 3, 70), "amount": np.nan})
    assert (np.diff(model.predict_proba(cases)[:, 1]) <= 1e-9).all() and in_sql(model, cases).flag.isna().all()
    with pytest.warns(Notice) as notices:
        model.predict_proba(cases[["income"]])
    assert "constraints need not hold in 70 rows" in str(notices[-1].message)


def test_a_random_blank_that_other_columns_can_fill_is_summed_out_and_export_says_so(applicants, tmp_path):
    X, y = applicants
    model = BNClassifier(draws=0).fit(X, y)
    model.save(tmp_path / "model.json")
    unscored = in_sql(model, X).flag.notna().sum()
    said = CliRunner().invoke(app, ["export", str(tmp_path / "model.json"), "--no-interval"]).stderr
    assert f"{unscored / 40:.3g}% of the training rows unscored ({unscored:,} of 4,000)" in " ".join(said.split())
    assert unscored == X.amount.isna().sum()


def test_a_blank_with_a_modest_effect_is_neither_ignored_nor_taken_whole():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"income": rng.normal(size=ROWS), "amount": rng.normal(size=ROWS)})
    y = (rng.random(ROWS) < expit(X.income)).to_numpy()
    # The blank rows have the class two standard errors more often than the income suggests.
    blank = np.concatenate(
        [np.flatnonzero(y & (X.income.abs() < 0.2))[:60], np.flatnonzero(~y & (X.income.abs() < 0.2))[:40]]
    )
    X.loc[blank, "amount"] = np.nan
    assert 0.51 < BNClassifier(draws=0).fit(X, y).predict_proba(X.loc[blank])[:, 1].mean() < 0.6


def test_a_test_is_worth_finding_out_only_for_its_results():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=["age", "useful", "noise"])
    y = rng.random(ROWS) < expit(X.age / 2 + X.useful)
    X.loc[rng.random(ROWS) < np.where(y, 0.6, 0.05), "noise"] = np.nan
    model = BNClassifier("naive", objective="likelihood", gaps="state", draws=40).fit(X, y)
    with pytest.warns(Notice, match="lacks"):
        absent = model.explain({"age": 0})
    for reasons in absent, model.explain({"age": 0, "useful": None, "noise": None}):
        assert reasons.column[reasons.find_out].tolist() == ["useful"]
        assert reasons.information[reasons.column == "noise"].max() < 0.01
