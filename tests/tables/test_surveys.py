"""A survey's export gives the model and the predictions of a clean table. The answers are simulated."""

import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, Notice
from jaxbn.cli.app import app

ROWS = 300
RNG = np.random.default_rng(0)
LEVEL = RNG.integers(0, 3, ROWS)
TICKS = RNG.choice(["1", "2", "3", "4", "1,2", "1,3", "2,4", "3,4"], ROWS)
RENEWS = RNG.random(ROWS) < np.array([0.2, 0.5, 0.8])[LEVEL]
AS_LABELS = pd.DataFrame(
    {
        "Q1": np.array(["low", "middle", "high"])[LEVEL],
        "Q2": RNG.choice(["Car", ""], ROWS),
        "Q3": np.where(RENEWS, "Yes", "No"),
    }
)
AS_NUMBERS = pd.DataFrame({"Q1": LEVEL + 1, "Q2": RNG.integers(18, 80, ROWS), "Q3": np.where(RENEWS, 1, 2)})
QUESTIONS = ["How satisfied are you,\non the whole?", "How do you travel?", "Will you renew?"]
IMPORT_IDS = [f'{{"ImportId":"QID{number}"}}' for number in (1, 2, 3)]


def counted(**settings):
    return BNClassifier("naive", objective="likelihood", draws=0, **settings)


def saved(path, *rows):
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(list(row))
        book.save(path)
    else:
        with open(path, "w", newline="") as file:
            csv.writer(file).writerows(rows)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("table", [AS_LABELS, AS_NUMBERS], ids=["labels", "numbers"])
@pytest.mark.parametrize(
    "headings",
    [[QUESTIONS, IMPORT_IDS], [QUESTIONS], [["Response", "Car", "Response"]]],
    ids=["Qualtrics", "questions", "SurveyMonkey"],
)
def test_further_rows_of_a_header_are_no_cases(tmp_path, suffix, table, headings):
    path = saved(tmp_path / f"survey{suffix}", table.columns, *headings, *table.to_numpy().tolist())
    expected = counted().fit(table[["Q1", "Q2"]], table.Q3).predict_proba(table)
    left_out = f"Left out {'rows 1 and 2' if len(headings) == 2 else 'row 1'}, for holding units or headings"
    with pytest.warns(Notice, match=left_out):
        model = jaxbn.fit_file(counted(), path, "Q3")
    with pytest.warns(Notice, match=left_out):
        np.testing.assert_allclose(model.predict_proba(model.read_table(path)), expected)
    frame = pd.read_csv(path) if suffix == ".csv" else pd.read_excel(path)
    with pytest.warns(Notice, match=left_out):
        assert counted().fit(frame[["Q1", "Q2"]], frame.Q3).n_rows_ == ROWS


def test_one_respondent_is_scored_and_one_odd_cell_is_no_heading(tmp_path):
    model = counted().fit(AS_NUMBERS[["Q1", "Q2"]], AS_NUMBERS.Q3)
    with pytest.warns(Notice, match="rows 1 and 2"):
        assert len(model.read_table(saved(tmp_path / "a.csv", AS_NUMBERS, QUESTIONS, IMPORT_IDS, [1, 30, 2]))) == 1
    mistyped = saved(tmp_path / "b.csv", ["Q1", "Q2"], ["", "thirty"], *AS_NUMBERS.to_numpy()[:, :2])
    with pytest.raises(jaxbn.JaxbnError, match="row 1 has 'thirty'"):
        model.predict(model.read_table(mistyped))


@pytest.mark.parametrize("heading", [QUESTIONS, ["Response", "Open-Ended Response", "Response"]])
@pytest.mark.parametrize("respondents", [1, 5])
def test_a_few_respondents_get_a_prediction_each(tmp_path, heading, respondents):
    table = AS_LABELS.assign(Q2=AS_NUMBERS.Q2)
    model = counted().fit(table[["Q1", "Q2"]], table.Q3)
    path = saved(tmp_path / "a.csv", table, heading, *table.to_numpy()[:respondents])
    with pytest.warns(Notice, match="Left out row 1"):
        np.testing.assert_array_equal(model.predict(model.read_table(path)), model.predict(table[:respondents]))


def test_a_first_case_with_rare_answers_is_kept(tmp_path):
    rows = [["Peru", "pilot", ""], *[["UK", "nurse", 30], ["US", "cook", 40]] * 20]
    assert len(jaxbn.read_table(saved(tmp_path / "a.csv", ["country", "job", "age"], *rows))) == 41


@pytest.mark.parametrize("answers", [["-99", "1", "2", "3", "1,2", "1,3", "2,3"], ["0", "1", "2", "0,1", "0,2", "1,2"]])
def test_options_may_have_a_skip_code_or_start_at_zero(answers):
    with pytest.warns(Notice, match="read as lists of ticked options"):
        model = counted().fit(pd.DataFrame({"x": np.resize(answers, ROWS)}), RENEWS)
    assert set(model.network_.structure.states["x"]) == set(answers)


def test_pairs_between_semicolons_are_numbers_with_a_notice(tmp_path):
    (tmp_path / "a.csv").write_text("litres;y\n" + "1;a\n1,2;a\n1,4;b\n2;b\n2,4;a\n4;b\n" * 5)
    with pytest.warns(Notice, match="are read as numbers"):
        assert jaxbn.read_table(tmp_path / "a.csv").litres[1] == "1.2"


def test_drift_leaves_out_a_row_of_units():
    model = counted().fit(AS_NUMBERS[["Q1", "Q2"]], AS_NUMBERS.Q3)
    with_units = pd.concat([pd.DataFrame({"Q1": [None], "Q2": ["years"]}), AS_NUMBERS.astype(object)])
    with pytest.warns(Notice, match="Left out row 1"):
        np.testing.assert_allclose(model.drift(with_units).psi, model.drift(AS_NUMBERS).psi)


@pytest.mark.parametrize(
    "second_header", [[], [["", "", "best", "second", "third", "fourth", "fifth", "worst", "Response"]]]
)
@pytest.mark.filterwarnings("ignore:Left out row 1")
def test_a_header_may_name_few_columns(tmp_path, second_header):
    ways = ["car", "bike", "boat", "van", "bus", "tram"]
    rows = [[str(k), ["north", "south"][k % 2], *RNG.permutation(ways), ["yes", "no"][k // 2 % 2]] for k in range(20)]
    path = saved(tmp_path / "a.csv", ["ID", "Region", "Rank these", *[""] * 5, "Renew"], *second_header, *rows)
    table = jaxbn.read_table(path)
    assert list(table) == list(pd.read_csv(path)) and table.to_numpy().tolist() == rows


@pytest.mark.parametrize("longer", [False, True])
@pytest.mark.filterwarnings("ignore:In column 'Q5', cells such as")
def test_ticked_options_stay_as_written(tmp_path, longer):
    ticks = np.where(longer & (np.arange(ROWS) < 30), "1,2,4", TICKS)
    table = pd.DataFrame({"Q5": ticks, "y": RENEWS})
    table.to_csv(tmp_path / "a.csv", index=False)
    read = jaxbn.read_table(tmp_path / "a.csv")
    for model in jaxbn.fit_file(counted(prior=0), tmp_path / "a.csv", "y"), counted(prior=0).fit(read[["Q5"]], RENEWS):
        assert model.network_.structure.states["Q5"] == tuple(sorted(set(ticks)))
        assert model.predict_proba({"Q5": "2,4"})[0, 1] == pytest.approx(RENEWS[ticks == "2,4"].mean())
        with pytest.warns(Notice, match="the unknown '1,4'"):
            assert model.predict_proba({"Q5": "1,4"})[0, 1] == pytest.approx(RENEWS.mean())
    model.save(tmp_path / "model.json")
    result = CliRunner().invoke(app, ["predict", str(tmp_path / "model.json"), str(tmp_path / "a.csv")])
    assert result.exit_code == 0 and "unknown" not in result.stderr


def test_pairs_of_options_get_a_notice_and_decimals_stay_numbers(tmp_path):
    path = saved(tmp_path / "a.csv", ["x", "y"], *zip(TICKS, RENEWS, strict=True))
    with pytest.warns(Notice, match="are read as lists of ticked options"):
        jaxbn.read_table(path)
    assert set(jaxbn.read_table(path, decimal=",").x) == {text.replace(",", ".") for text in TICKS}
    halves = ["1", "1,5", "2", "2,5", "3", "4", "4,5", "5"]
    for numbers in halves, ["0,9", "1,1", "1,2", "1,3", "2", "3"], ["36,5", "37,2", "38,1"]:
        path = saved(tmp_path / "b.csv", ["x", "y"], *[[number, "a"] for number in numbers * 5])
        assert jaxbn.read_table(path).x.tolist() == [number.replace(",", ".") for number in numbers * 5]
