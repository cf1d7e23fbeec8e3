"""A default model whose network cannot sum out a gap gives such a row no prediction."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxbn
from jaxbn.cli.app import app

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """The class is whether a total exceeds the sum of its parts, so large effects cancel."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(2, size=(1500, 7)), columns=list("abcdefg"))
    y = rng.integers(2, size=len(X))
    X["total"] = X.sum(axis=1) + y
    model = jaxbn.BNClassifier(structure="naive", weighting="frequency").fit(X, y)
    path = tmp_path_factory.mktemp("refused") / "model.json"
    with pytest.warns(jaxbn.Notice, match="no prediction for a row with a missing value"):
        model.save(path)
    return model, jaxbn.BNClassifier.load(path), X, y


def with_gaps(X):
    """A complete row, a row with one gap, a row with one value, and an empty row."""
    rows = X[:4].astype(float)
    rows.iloc[1, 0] = rows.iloc[2, 1:] = rows.iloc[3] = np.nan
    return rows


def test_the_network_does_mislead_on_rows_with_gaps(fitted):
    model, _, X, y = fitted
    data = model.encode(X.mask(np.random.default_rng(0).random(X.shape) < 0.5))
    with pytest.warns(jaxbn.Notice, match="network gives wrong probabilities"):
        network = model.network_
    proba = np.asarray(jaxbn.predict_proba(network, model.target_, data))
    assert -np.log(proba[np.arange(len(y)), y]).mean() > np.log(2)


def test_only_rows_that_need_the_sum_are_refused_before_and_after_saving(fitted):
    *models, X, y = fitted
    for model in models:
        assert model.score(X, y) > 0.99
        with pytest.warns(jaxbn.Notice, match="no prediction for a row with a missing value"):
            table = model.predict_table(with_gaps(X))
        assert table.isna().all(axis=1).tolist() == table.isna().any(axis=1).tolist() == [False, True, False, False]
        assert table.p_1[3] == pytest.approx(y.mean(), abs=0.02)


@pytest.mark.filterwarnings("ignore::jaxbn.errors.Notice")
def test_a_refused_row_has_no_reasons_contrast_or_score_in_sql(fitted):
    duckdb = pytest.importorskip("duckdb")
    model, _, X, _ = fitted
    rows = with_gaps(X)[:2]
    reasons = model.explain(rows)
    assert (reasons.contribution.isna() == (reasons.row == 1)).all() and not reasons.find_out.any()
    assert model.contrast(rows, X[5:6]).estimate.isna().tolist() == [False, True]
    connection = duckdb.connect()
    connection.register("cases", rows)
    scored = connection.sql(model.to_sql("cases", level=None)).df()
    assert scored.flag.dropna().tolist() == ["missing value in a"]


@pytest.mark.filterwarnings("ignore::jaxbn.errors.Notice")
def test_the_query_command_refuses_the_model(fitted, tmp_path):
    model, *_ = fitted
    model.save(tmp_path / "model.json")
    result = CliRunner().invoke(app, ["query", str(tmp_path / "model.json"), "--case", "a=1", "--case", "b=1"])
    assert result.exit_code and "cannot sum out a variable" in result.output


@pytest.mark.filterwarnings("ignore::jaxbn.errors.Notice")
def test_validation_says_how_many_rows_had_no_prediction(fitted, tmp_path):
    model, _, X, y = fitted
    some = jaxbn.validate(model, X[:200].assign(a=X.a[10:200]), y[:200], peers=False)
    assert any("no prediction for 10 rows" in notice for notice in some.notices)
    none = jaxbn.validate(model, X[:200].drop(columns="a"), y[:200], peers=False)
    with pytest.raises(jaxbn.JaxbnError, match="A report needs predictions"):
        jaxbn.write_report(none, tmp_path / "report.html")
