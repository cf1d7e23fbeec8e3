"""A model names no category that only a few people share. All names here are made up."""

import pickle
import sqlite3

import numpy as np
import pandas as pd
import pytest

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Notice

pytestmark = pytest.mark.filterwarnings("ignore::jaxbn.errors.Notice")

PEOPLE = 300
NAMES = np.array([f"Zq{number:03}x Wv" for number in range(PEOPLE)], object)
NOTES = np.where(np.arange(PEOPLE) < 50, "Spoke to " + NAMES, np.resize(["none", "sent a letter"], PEOPLE))
ONCE = np.arange(PEOPLE)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=PEOPLE).round(3), "b": rng.choice(list("uvw"), PEOPLE)})
    return X, pd.Series(np.where(rng.logistic(size=PEOPLE) < X.a, "ill", "well"), name="t")


def counted(**settings):
    return BNClassifier("naive", objective="likelihood", draws=40, **settings)


def all_text(model, tmp_path):
    model.save(tmp_path / "model.json")
    return (tmp_path / "model.json").read_text() + model.to_sql("cases", None) + str(pickle.dumps(model))


@pytest.mark.parametrize("texts", [NAMES, NOTES], ids=["names", "notes"])
@pytest.mark.parametrize("dtype", [object, "category", pd.CategoricalDtype(ordered=True)], ids=str)
@pytest.mark.parametrize(
    ("rows", "weights", "settings"),
    [
        (ONCE, None, {}),
        (ONCE, 5 + ONCE % 11, {}),
        (ONCE, 5 + ONCE % 11, {"weighting": "frequency"}),
        (ONCE.repeat(12), None, {}),
        (ONCE.repeat(12), None, {"weighting": "frequency"}),
    ],
)
def test_nobodys_text_is_stored(table, texts, dtype, rows, weights, settings, tmp_path):
    X, y = table
    X = X.assign(text=pd.Series(texts).astype(dtype))
    assert "Zq" not in all_text(counted(**settings).fit(X.iloc[rows], y.iloc[rows], weights), tmp_path)


@pytest.mark.parametrize(("column", "groups"), [("name", None), ("text", None), ("text", ONCE.repeat(12))])
def test_nor_is_that_of_a_person_with_many_visits(table, column, groups, tmp_path):
    X, y = (part.iloc[ONCE.repeat(12)] for part in table)
    X = X.assign(a=np.random.default_rng(0).normal(size=len(X)), **{column: NAMES.repeat(12)}, note=NOTES.repeat(12))
    assert "Zq" not in all_text(counted().fit(X, y, groups=groups), tmp_path)


def test_a_declared_category_that_no_row_has_is_not_stored(table, tmp_path):
    X, y = table
    model = counted().fit(X.astype({"b": pd.CategoricalDtype(["w", "v", "u", NAMES[0]])}), y)
    assert model.network_.structure.states["b"] == ("w", "v", "u")


def test_rare_categories_are_fitted_as_one_and_any_unknown_one_joins_them(table, tmp_path):
    X, y = table
    X = X.assign(note=NOTES)
    with pytest.warns(Notice, match="In 'note', the categories that very few people share are pooled") as notices:
        counted().fit(X, y).save(tmp_path / "model.json")
    assert len(notices) == 1
    model = BNClassifier.load(tmp_path / "model.json")
    by_hand = X.assign(note=X.note.mask(ONCE < 50, "rare"))
    expected = counted().fit(by_hand, y).predict_proba(by_hand)
    with pytest.warns(Notice, match=r"rare or unknown 'Spoke to.*scored as '\(other\)'"):
        np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-12)
    assert model.effects().query("term == 'note'").kind.tolist() == ["category", "category", "pool"]
    database = sqlite3.connect(":memory:")
    X.to_sql("cases", database)
    np.testing.assert_allclose(pd.read_sql(model.to_sql("cases", None), database).p_ill, expected[:, 0], atol=1e-6)
    database.close()
    with pytest.raises(JaxbnError, match="unknown 'Spoke to"):
        model.set_params(unknown="error").predict(X)


def test_a_declared_column_keeps_its_categories(table):
    X, y = table
    assert NOTES[0] in counted(categorical=["note"]).fit(X.assign(note=NOTES), y).network_.structure.states["note"]


def test_a_table_of_counts_keeps_categories_that_have_one_line():
    X = pd.DataFrame({"clinic": [f"clinic {number}" for number in (*range(30), *range(8))]})
    model = counted().fit(X, np.arange(38) >= 30, np.where(np.arange(38) >= 30, 2, 40 + np.arange(38)))
    assert len(model.network_.structure.states["clinic"]) == 30 and model.n_rows_ == 1651


def test_batches_name_a_category_once_enough_people_have_had_it(table, tmp_path):
    X, y = table
    model = counted().partial_fit(X, y)
    for row in range(5):
        assert "z" not in model.network_.structure.states["b"]
        model.partial_fit(X[2 * row : 2 * row + 2].assign(b=["z", NAMES[row]]), y[2 * row : 2 * row + 2])
    assert model.network_.structure.states["b"] == ("u", "v", "w", "z", "(other)")
    assert model.effects().query("term == 'b'").cases.tolist()[3:] == [1, 9]
    assert "Zq" not in all_text(model, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("validated", [False, True])
def test_the_report_has_nobodys_text(table, validated, tmp_path):
    X, y = table
    X = X.assign(note=np.where(ONCE == 51, NOTES[0].upper(), NOTES))
    found = jaxbn.evaluate(counted(), X, y, folds=2, peers=False)
    later = X.assign(b=X.b.mask(ONCE < 3, NOTES))
    found = jaxbn.validate(found.model, later, y, peers=False) if validated else found
    jaxbn.write_report(found, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "sent a letter" in page and "spoke to" not in page.lower()
