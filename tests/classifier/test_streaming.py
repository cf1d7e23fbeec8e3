"""Tables that come a batch at a time."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Notice, TooLargeError
from jaxbn.classifier.files import in_file
from jaxbn.cli.app import app
from jaxbn.errors import notify, recorded

CUTS = {"age": [30, 50], "amount": [3000]}


def counted(**settings):
    return BNClassifier("naive", objective="likelihood", cuts=CUTS, **settings)


@pytest.mark.slow
def test_partial_fit_equals_one_fit_even_as_categories_and_classes_arrive(loans):
    X, y = loans[0], loans[1].mask(loans[1].index >= 380, "fair")
    order = np.lexsort((X.housing == "free", y == "fair"))
    whole, model = counted(draws=2000).fit(X, y), counted(draws=2000)
    for rows in np.array_split(order, 4):
        model.partial_fit(X.iloc[rows], y.iloc[rows])
    assert model.classes_.tolist() == ["bad", "fair", "good"] and model.n_rows_ == 400
    np.testing.assert_allclose(model.predict_proba(X), whole.predict_proba(X), atol=1e-12)
    np.testing.assert_allclose(model.predict_interval(X), whole.predict_interval(X), atol=0.03)
    assert not hasattr(BNClassifier(), "partial_fit")
    assert counted(draws=0).partial_fit(X[:3], ["good"] * 3, classes=["bad", "good"]).classes_.tolist() == [
        "bad",
        "good",
    ]


def test_many_rows_share_weights_by_groups_and_keep_their_correlation():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=70_000)
    a = rng.random(70_000) < 0.4 + 0.2 * y
    lower, upper = (
        BNClassifier("naive", prior=0.5, draws=1000).fit(np.tile(a[:, None], 4), y).predict_interval([[True] * 4])
    )
    error = np.sqrt(16 * (0.4 / 0.6 + 0.6 / 0.4) / 35_000 + 2 / 35_000)
    assert np.diff(np.log([lower[0, 1] / upper[0, 0], upper[0, 1] / lower[0, 0]]))[0] == pytest.approx(
        3.92 * error, rel=0.1
    )


def test_counts_are_exact_past_2_to_the_24():
    structure = jaxbn.Structure({"x": range(2)}, {})
    counts = jaxbn.count(structure, np.zeros((2**24 + 1, 1), np.int8))
    assert counts.cells.tolist() == [2**24 + 1, 0]
    with pytest.raises(TooLargeError, match="past the limit"):
        sum([counts] * 128)


@pytest.mark.long
@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_a_file_in_batches_gives_the_same_model_and_predictions(tmp_path, monkeypatch, loans, name):
    monkeypatch.chdir(tmp_path)
    for setting, value in [("io.tables.LARGE", 10), ("io.tables.BATCH_CELLS", 400)]:
        monkeypatch.setattr(f"jaxbn.tables.{setting}", value)
    table = pd.concat(loans, axis=1).sort_values("outcome", ignore_index=True)
    table.loc[[5, 300], "outcome"] = None
    table.to_csv(name, index=False) if name.endswith("csv") else table.to_parquet(name)
    with pytest.warns(Notice, match="Left out 2 rows") as notices:
        model = jaxbn.fit_file(counted(), name, "outcome")
    known = table.dropna()
    assert len(notices) == 1 and len(list(model.read_batches(name))) > 3
    np.testing.assert_allclose(
        model.predict_proba(table), counted().fit(known[list(loans[0])], known.outcome).predict_proba(table)
    )

    model.save("model.json")
    CliRunner().invoke(app, ["predict", "model.json", name, "-o", "out.parquet"], catch_exceptions=False)
    pd.testing.assert_frame_equal(
        pd.read_parquet("out.parquet"), model.predict_table(table), check_dtype=False, atol=1e-6
    )


def test_a_bad_cell_in_a_later_batch_is_placed(tmp_path, monkeypatch, loans):
    monkeypatch.setattr("jaxbn.tables.io.tables.BATCH_CELLS", 300)
    counted(draws=40).fit(*loans).save(tmp_path / "model.json")
    loans[0].astype(str).assign(age=lambda X: X.age.mask(X.index == 250, "old")).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "out.csv").write_text("earlier")
    result = CliRunner().invoke(
        app, f"predict {tmp_path}/model.json {tmp_path}/a.parquet -o {tmp_path}/out.csv".split()
    )
    assert "a.parquet, counting rows after the first 200: Column 'age' holds numbers, but its row 51" in result.stderr
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_a_new_row_count_does_not_compile(loans, compilations):
    model = counted().fit(*loans)
    model.predict_table(loans[0][:100])
    compilations.clear()
    model.predict_table(loans[0][:90])
    counted().fit(loans[0][:390], loans[1][:390])
    assert not compilations


@pytest.mark.slow
def test_a_reduced_simulation_agrees_with_its_replicates():
    network, key = jaxbn.example_network("fig1"), jax.random.key(0)
    case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
    for n in (20, 10**8):
        kept, reduced = (
            jaxbn.sampling_distribution(network, "Payment", "c", case, n, key=key, draws=30_001, reduce=r)
            for r in (False, True)
        )
        assert reduced.values.shape == (4098,) and reduced.undefined == pytest.approx(kept.undefined)
        np.testing.assert_allclose([reduced.mean(), reduced.std()], [kept.mean(), kept.std()], rtol=1e-3)
        np.testing.assert_allclose(reduced.interval(), kept.interval(), atol=0.01 * float(kept.std()))
        np.testing.assert_allclose(reduced.histogram(), kept.histogram(), atol=2e-3)
    with pytest.raises(JaxbnError, match="Only simulation"):
        jaxbn.sampling_distribution(network, "Payment", "c", case, 20, "convolution", reduce=True)


def test_a_sample_of_a_large_file_still_shows_its_row_counter(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxbn.tables.io.tables.BATCH_CELLS", 90_000)
    monkeypatch.setattr("jaxbn.classifier.streaming.SAMPLE_CELLS", 1)
    a, y = np.random.default_rng(0).integers(2, size=(2, 70_000))
    pd.DataFrame({"line": range(70_000), "a": a, "y": y}).to_parquet(tmp_path / "a.parquet")
    with pytest.warns(Notice, match="identifiers.*'line'"):
        model = jaxbn.fit_file(jaxbn.BNClassifier(prior=1, draws=0), tmp_path / "a.parquet", "y")
    assert model.network_.structure.variables == ("a", "y") and model.n_rows_ == 70_000


def test_a_notice_carries_its_kind_and_column():
    with pytest.warns(Notice) as caught, recorded() as notices:
        notify("Column 'a' is odd.", kind="odd", column="a")
        notify("Something else.")
    assert [warning.message for warning in caught] == notices
    assert [(str(notice), notice.kind, notice.column) for notice in pickle.loads(pickle.dumps(notices))] == [
        ("Column 'a' is odd.", "odd", "a"),
        ("Something else.", None, None),
    ]


def test_batches_merge_notices_by_kind_and_column_or_else_by_text():
    shown = set()
    with pytest.warns(Notice) as caught:
        for rows_before, columns in [(0, "a"), (10, "ab")]:
            with in_file("rows.csv", shown, rows_before):
                notify("No kind.")
                for column in columns:
                    notify(f"{rows_before + 1} odd in {column}.", kind="odd", column=column)
    assert [(str(warning.message), warning.message.column) for warning in caught] == [
        ("No kind.", None),
        ("1 odd in a.", "a"),
        ("In rows.csv, counting rows after the first 10: 11 odd in b.", "b"),
    ]


def test_predicting_in_batches_gives_each_notice_once(tmp_path, monkeypatch, loans):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxbn.tables.io.tables.BATCH_CELLS", 300)
    counted(draws=40).fit(*loans).save("model.json")
    X = loans[0].copy()
    X.loc[[5, 150, 151], "housing"] = "boat", "tent", "tent"
    X.loc[[6, 250, 251], "age"] = 300, 400, 500
    X.to_parquet("a.parquet")
    lines = CliRunner().invoke(app, ["predict", "model.json", "a.parquet"]).stderr.splitlines()
    assert len(lines) == 2 and "such as 300" in lines[0] and "'boat'" in lines[1]


def test_a_file_whose_copies_lie_in_other_batches_is_read_whole(loans, tmp_path, monkeypatch):
    from jaxbn.classifier import files

    table = pd.concat(loans, axis=1)
    monkeypatch.setattr(files, "read_cells", lambda *_, **__: iter([table.copy() for _ in range(3)]))
    with pytest.warns(Notice, match="1,200 rows count as 400 cases"):
        assert jaxbn.fit_file(counted(draws=0), tmp_path / "loans.csv", "outcome").n_rows_ == 400
