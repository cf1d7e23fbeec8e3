"""Rows that share a person or a site."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Notice
from jaxbn.classifier import fitting
from jaxbn.cli.app import app
from jaxbn.tables.columns.design_effect import design_effect


def visits(people=150, each=8, seed=0):
    """Simulated visits, where only the marker matters, and each person has a risk of their own."""
    rng = np.random.default_rng(seed)
    person = np.arange(people).repeat(each)
    X = pd.DataFrame(
        {
            "age": rng.integers(30, 85, people)[person],
            "bmi": rng.normal(27, 4, people).round(1)[person],
            "sex": rng.choice(["F", "M"], people)[person],
            "marker": rng.normal(size=len(person)),
        }
    )
    y = pd.Series(rng.random(len(X)) < expit(X.marker - 1 + rng.normal(0, 2, people)[person]), name="ill")
    return X, y, person


def counted(**settings):
    return BNClassifier("naive", objective="likelihood", **settings)


@pytest.mark.parametrize("correlation", [0, 0.3, 0.8])
def test_the_design_effect_is_kishs(correlation):
    """A row takes its group's coin with the root of the correlation, and otherwise its own."""
    rng = np.random.default_rng(0)
    groups = np.arange(4000).repeat(6)
    is_shared = rng.random(len(groups)) < np.sqrt(correlation)
    y = np.where(is_shared, rng.integers(2, size=4000)[groups], rng.integers(2, size=len(groups)))
    frame = pd.DataFrame({"noise": rng.normal(size=len(groups))})
    assert design_effect(frame, y, np.ones(len(y)), groups) == pytest.approx(1 + 5 * correlation, rel=0.06)


def test_groups_that_the_columns_explain_cost_no_rows():
    rng = np.random.default_rng(0)
    groups = np.arange(2000).repeat(6)
    kind = rng.integers(2, size=2000)[groups]
    y = rng.random(len(groups)) < 0.1 + 0.8 * kind
    assert counted(draws=0).fit(pd.DataFrame({"kind": kind}), y, groups=groups).n_rows_ > 0.9 * len(y)


@given(st.integers(0, 100), st.integers(2, 40), st.integers(1, 6))
def test_the_design_effect_is_bounded_and_ignores_order_and_names(seed, people, each):
    X, y, person = visits(people, each, seed)
    y = y.to_numpy(int)
    effect = design_effect(X, y, np.ones(len(y)), person)
    rng = np.random.default_rng(seed)
    order, names = rng.permutation(len(y)), rng.permutation(people)
    assert 1 <= effect <= each
    assert design_effect(X.iloc[order], y[order], np.ones(len(y)), names[person[order]]) == pytest.approx(effect)


def test_a_rate_from_whole_families_has_the_interval_of_so_many_families():
    family = np.arange(200).repeat(5)
    X = pd.DataFrame({"a": np.resize(["u", "v"], 1000)})
    found = counted().fit(X, family < 60, groups=family).predict_table({"a": None}).iloc[0]
    assert found.upper_True - found.lower_True == pytest.approx(2 * 1.96 * np.sqrt(0.3 * 0.7 / 200), rel=0.12)


def test_groups_may_be_values_a_column_or_an_identifier_that_repeats():
    X, y, person = visits()
    by_values = counted().fit(X, y, groups=[f"p{number}" for number in person])
    assert 150 < by_values.n_rows_ < 500
    models = [counted().fit(X.assign(who=person), y, groups=groups) for groups in ("who", person)]
    for name, values in [("patient_id", person), ("Customer", person)]:
        with pytest.warns(Notice, match=f"The identifier '{name}' repeats.*1,200 rows of 150 groups"):
            models.append(counted().fit(X.assign(**{name: values}), y))
    for model in models:
        assert set(model.network_.structure.variables) == {*X, "ill"}
        np.testing.assert_allclose(model.predict_proba(X), by_values.predict_proba(X), atol=1e-9)


def test_spellings_of_a_group_and_a_placeholder_for_a_name():
    X, y, person = visits()
    names = np.array([f"Person {number}" for number in person], object)
    untidy = np.where(np.arange(len(X)) % 2, names, [f"{name.upper()} " for name in names])
    assert counted(draws=0).fit(X, y, groups=untidy).n_rows_ == counted(draws=0).fit(X, y, groups=person).n_rows_
    with pytest.warns(Notice, match="'patient_name' repeats.*of 500 groups"):
        model = counted(draws=0).fit(X.assign(patient_name=np.where(person < 50, "unknown", names)), y)
    assert "patient_name" not in model.network_.structure.states


def test_flags_and_counts_under_a_persons_heading_are_no_groups():
    X, y, _ = visits(people=800, each=1)
    X = X.assign(student_No=np.arange(800) % 5 == 0, household_num=np.arange(800) % 7, customer=["new", "old"] * 400)
    assert len(counted(draws=0).fit(X, y).network_.structure.variables) == 8


def test_a_few_sites_may_share_very_many_categories():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"diagnosis": [f"code{number}" for number in rng.integers(120, size=6000)]})
    model = counted(draws=0).fit(X, rng.random(6000) < 0.3, groups=np.arange(6000) % 3)
    assert len(model.network_.structure.states["diagnosis"]) == 120


@pytest.mark.filterwarnings("ignore::jaxbn.errors.Notice")
def test_new_people_from_the_same_population_raise_no_alarm():
    X, y, person = visits()
    model = counted(draws=0).fit(X.assign(id=person), y)
    later = [visits(seed=seed)[0].assign(id=person) for seed in range(1, 7)]
    assert not any(model.drift(rows).alarm.any() for rows in later)
    assert model.drift(later[0].assign(age=later[0].age + 15)).alarm.any()


def test_an_identifier_that_is_called_categorical_stays_a_feature():
    X, y, person = visits()
    model = counted(categorical=["shop_id"], draws=0).fit(X[["marker"]].assign(shop_id=person % 30), y)
    assert model.n_rows_ == 1200 and len(model.network_.structure.states["shop_id"]) == 30


def test_rows_that_look_repeated_are_noticed_in_any_order_and_derived_columns_are_not():
    X, y, person = visits()
    order = np.random.default_rng(0).permutation(len(X))
    with pytest.warns(Notice, match="look repeated.*'age', 'bmi', 'sex'"):
        model = counted(draws=0).fit(X.iloc[order], y.iloc[order])
    assert model.n_rows_ == pytest.approx(counted(draws=0).fit(X, y, groups=person).n_rows_, rel=0.05)
    X, y, _ = visits(people=800, each=1)
    derived = X.assign(
        squared=(X.age - 50) ** 2,
        log=np.log(X.age),
        months=12 * X.age,
        senior=X.age > 65,
        decade=X.age // 10,
        total=X.age + X.bmi.round(),
    )
    assert counted(draws=0).fit(derived, y).n_rows_ == 800


def test_evaluate_keeps_each_person_in_one_fold(monkeypatch):
    X, y, person = visits(people=60)
    trained_on = []
    fit = fitting.fit_rows

    def spy(params, rows):
        trained_on.append(person[rows.frame.index])
        return fit(params, rows)

    monkeypatch.setattr(fitting, "fit_rows", spy)
    with pytest.warns(Notice, match="'id' repeats"):
        found = jaxbn.evaluate(counted(draws=0), X.assign(id=person), y, folds=3)
    assert len(trained_on) == 7 and all(set(np.bincount(people)) <= {0, 8} for people in trained_on)
    assert (pd.Series(person).groupby(found.groups).nunique() == 1).all() and found.groups.max() == 59


def test_batches_and_files_take_groups(tmp_path):
    X, y, person = visits()
    whole = counted().fit(X, y, groups=person)
    parts = counted()
    for rows in person < 75, person >= 75:
        parts.partial_fit(X[rows], y[rows], groups=person[rows])
    assert parts.n_rows_ == pytest.approx(whole.n_rows_, rel=0.15)
    X.assign(who=person, ill=y).to_csv(tmp_path / "visits.csv", index=False)
    options = ["-t", "ill", "--groups", "who", "--objective", "likelihood", "--structure", "naive"]
    result = CliRunner().invoke(app, ["fit", str(tmp_path / "visits.csv"), *options, "-o", str(tmp_path / "m.json")])
    assert result.exit_code == 0, result.output
    np.testing.assert_allclose(BNClassifier.load(tmp_path / "m.json").predict_proba(X), whole.predict_proba(X))


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 2, 3], "3 groups for 80 rows"),
        (np.zeros(80), "one single group"),
        ([1] * 79 + [None], "one single group"),
        ([None] * 80, "No row has a group"),
        (np.zeros((80, 2)), "one value for each row"),
        ("agee", "did you mean 'age'"),
    ],
)
def test_bad_groups_name_the_cause(groups, message):
    X, y, _ = visits(people=10)
    with pytest.raises(JaxbnError, match=message):
        BNClassifier().fit(X, y, groups=groups)
