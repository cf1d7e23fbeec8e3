"""A table means the same however it arrives. All data is simulated."""

import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.model_selection import cross_val_predict
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Notice
from jaxbn.classifier.storage.migrations import migrated
from jaxbn.cli.app import app
from jaxbn.tables.columns.numerals import numeral
from jaxbn.tables.columns.spelling import Known, as_trained

ROWS = 300
RNG = np.random.default_rng(0)
AMOUNT = np.round(RNG.uniform(1000, 9999, ROWS), 2)
KIND = RNG.choice(["own", "rent"], ROWS)
Y = pd.Series(np.where(AMOUNT + RNG.normal(0, 1500, ROWS) > 5500, "bad", "good"), name="y")
TABLE = pd.DataFrame({"amount": AMOUNT, "kind": KIND, "y": Y})
X = TABLE[["amount", "kind"]]
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counted(**options):
    return BNClassifier("naive", prior=1, draws=0, **options)


def fit_on(frame, **dialect):
    frame.to_csv("train.csv", index=False, **dialect)
    return jaxbn.fit_file(counted(), "train.csv", "y")


def predict(model, text, options=""):
    model.save("model.json")
    Path("cases.csv").write_text(text)
    return CliRunner().invoke(app, f"predict model.json cases.csv {options}")


def results(*arguments):
    result = predict(*arguments)
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout), skip_blank_lines=False)


def german(number, digits=2):
    return f"{number:,.{digits}f}".translate(str.maketrans(".,", ",."))


@in_one_folder
@given(st.integers(0, 2**16))
@pytest.mark.slow
def test_every_form_of_a_table_gives_the_same_model(seed):
    rng = np.random.default_rng(seed)
    typed = pd.DataFrame(
        {
            "amount": np.round(rng.lognormal(7, 1, ROWS), 2),
            "ratio": np.round(rng.uniform(0, 3, ROWS), 3),
            "share": np.round(rng.random(ROWS), 3),
            "town": rng.choice(["Köln", "a;b", 'say "x", y', None], ROWS),
            "flag": rng.random(ROWS) < 0.5,
            "y": rng.integers(2, size=ROWS),
        }
    )
    english = typed.assign(amount=typed.amount.map("${:,.2f}".format), share=typed.share.map("{:.1%}".format))
    foreign = typed.assign(amount=typed.amount.map(german) + " €", ratio=[german(ratio, 3) for ratio in typed.ratio])
    typed.to_csv("plain.csv", index=False)
    english.to_csv("english.tsv", index=False, sep="\t", encoding="utf-16", lineterminator="\r\n")
    foreign.to_csv("foreign.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    typed.to_excel("book.xlsx", index=False)
    typed.to_parquet("table.parquet")
    files = "plain.csv", "english.tsv", "foreign.csv", "book.xlsx", "table.parquet"
    frames = [typed, english, foreign, pd.read_csv("foreign.csv", sep=";", dtype=str), *map(jaxbn.read_table, files)]

    models = [counted().fit(frame.drop(columns="y"), frame.y) for frame in frames]
    sources = [*frames, *(None for _ in files)]
    models += [jaxbn.fit_file(counted(), name, "y") for name in files]
    expected = models[0].predict_proba(typed)
    for model, source, name in zip(models, sources, [*frames, *files], strict=True):
        own = model.read_table(name) if source is None else source
        assert model.cuts_ == models[0].cuts_
        for cases in typed, own, own.to_dict("records"):
            np.testing.assert_allclose(model.predict_proba(cases), expected, atol=1e-12)


@in_one_folder
@given(
    st.lists(st.integers(1, 9999), min_size=2, max_size=4),
    st.lists(st.sampled_from(["a", "1,2", "2.5", "1.234,5", "5%", ""]), min_size=4, max_size=4),
    st.sampled_from([",", ";"]),
)
def test_a_row_reads_the_same_alone_in_a_batch_and_beside_any_column(amounts, notes, delimiter):
    spelt = "{:,.0f}".format if delimiter == "," else lambda number: german(number, 0)
    training = TABLE.assign(amount=[spelt(amount) for amount in AMOUNT])
    training.loc[0, "amount"] = "0.5" if delimiter == "," else "0,5"
    model = fit_on(training, sep=delimiter)
    cases = pd.DataFrame({"amount": map(spelt, amounts), "kind": "own", "note": notes[: len(amounts)]})
    expected = model.encode({"amount": amounts, "kind": ["own"] * len(amounts)})
    for part in cases, cases[["amount", "kind"]], cases[:1], cases[1:]:
        part.to_csv("cases.csv", index=False, sep=delimiter)
        for read in model.read_table("cases.csv"), part:
            np.testing.assert_array_equal(model.encode(read), expected[part.index])


def test_one_column_never_changes_how_another_is_read():
    Path("a.csv").write_text('weight,rooms\n2.125,"1,2"\n3.500,3\n')
    assert jaxbn.read_table("a.csv").weight.astype(float).tolist() == [2.125, 3.5]


def test_a_file_from_elsewhere_is_read_by_the_training_range_or_refused():
    model = fit_on(TABLE)
    assert results(model, "amount;kind\n9.500;own\n9,500;own\n1.200,5;own\n").prediction.tolist() == [
        "bad",
        "bad",
        "good",
    ]
    wide = fit_on(TABLE.assign(amount=AMOUNT - AMOUNT.min()))
    assert "give the decimal mark" in predict(wide, "amount;kind\n2,500;own\n").stderr
    assert "leaves '9.500' ambiguous" in predict(model, 'amount,kind\n9.500,own\n"1,5",own\n').stderr


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *((text, 2673.34) for text in ("USD 2,673.34", "R$ 2.673,34", "₹2,673.34", "2,673.34 EUR", "2 673,34 zł")),
        *((text, 0) for text in (" $-   ", "- €")),
        *((text, -12.5) for text in ("($12.50)", "$ (12.50)", "-CHF 12.50")),
        *((text, None) for text in ("R0", "CAD2", "TOP10", "ICD 250", "A12", "5 kg", "$$", "-")),
    ],
)
def test_amounts_carry_any_currency(text, number):
    found = numeral(text)
    assert (found and float(found.plain(None))) == number


def test_percentages_and_plain_numbers_are_not_confused():
    plain, percent = (
        fit_on(TABLE.assign(amount=AMOUNT / 100)),
        fit_on(TABLE.assign(amount=[f"{a / 100:.2f}%" for a in AMOUNT])),
    )
    assert "has percentages, but training had plain numbers" in predict(plain, "amount,kind\n75%,own\n75,own\n").stderr
    assert results(percent, "amount,kind\n95%,own\n0.95,own\n15%,own\n").prediction.tolist() == ["bad", "bad", "good"]
    with pytest.raises(JaxbnError, match="has percentages"):
        fit_on(TABLE.assign(amount=AMOUNT / 2500)).predict({"amount": "3.5%", "kind": "own"})
    for cell in "75", 75:
        with pytest.raises(JaxbnError, match="75 without a percent sign"):
            percent.predict({"amount": cell, "kind": "own"})
    with pytest.raises(JaxbnError, match="without a percent sign"):
        counted().fit(X.assign(amount=["5%", "7%", "6"] * 100), Y)


def test_output_rows_line_up_with_input_rows():
    model = BNClassifier("naive", prior=1).fit(X, Y)
    found = results(
        model, "amount,kind\n9000,own\n,\n\n?,\n1500,own\n,\n", "--decide --explain --keep kind --reasons why.csv"
    )
    assert found.prediction.isna().tolist() == [False, True, False, False] and found.iloc[1].isna().all()
    assert set(pd.read_csv("why.csv").row) == {1, 3, 4}
    assert found.prediction[[0, 3]].tolist() == ["bad", "good"]
    assert results(fit_on(TABLE[["amount", "y"]]), "amount\n1500\n\n9000\n").prediction.fillna("").tolist() == [
        "good",
        "",
        "bad",
    ]
    book = openpyxl.Workbook()
    for row in ["amount", "kind"], [9000, "own"], [], [1500, "own"]:
        book.active.append(row)
    book.save("cases.xlsx")
    assert CliRunner().invoke(app, "predict model.json cases.xlsx -o out.parquet").exit_code == 0
    assert pd.read_parquet("out.parquet").p_bad.isna().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("row", "first", "kind"),
    [
        ({"amount": AMOUNT.sum(), "kind": "Total", "y": (Y == "bad").sum()}, False, "totals"),
        ({"amount": AMOUNT.sum(), "y": (Y == "bad").sum()}, False, "totals"),
        ({"amount": 5000, "kind": "own Total", "y": 55}, True, "totals"),
        ({"amount": "EUR", "kind": "-", "y": "0/1"}, True, "units"),
    ],
)
def test_rows_of_totals_and_units_are_named_and_left_out(row, first, kind):
    clean = TABLE.assign(y=(Y == "bad").astype(int))
    parts = [pd.DataFrame([row], dtype=object), clean.astype(object)]
    with pytest.warns(Notice, match=f"Left out row {1 if first else 301}, for holding {kind}"):
        model = fit_on(pd.concat(parts if first else parts[::-1]))
    assert model.classes_.tolist() == [0, 1] and model.n_rows_ == ROWS
    np.testing.assert_array_equal(model.predict_proba(X), fit_on(clean).predict_proba(X))


def test_a_category_called_total_is_kept():
    assert counted().fit(X.assign(kind=["partial", "total", "subtotal"] * 100), Y).n_rows_ == ROWS


def test_a_class_has_one_spelling():
    assert fit_on(TABLE.assign(y=["1", "1.0", "0", "0.0"] * 75)).classes_.tolist() == [0, 1]
    with pytest.warns(Notice, match="The class .* is read as"):
        assert counted().fit(X, ["Y", "y", "n", "N"] * 75).classes_.tolist() == ["N", "Y"]
    with pytest.warns(Notice, match="'Y', 'yes' are kept apart"):
        assert len(counted().fit(X, ["Y", "yes", "no"] * 100).classes_) == 3
    with pytest.warns(Notice, match="'bad.' is read as 'bad'"):
        assert len(counted().fit(X, ["bad", "bad", "bad.", "good"] * 75).classes_) == 2
    assert len(counted().fit(X, list("AaBb") * 75).classes_) == 4


@pytest.mark.parametrize("kind", [int, float, bool])
def test_a_model_from_a_file_works_on_pandas_frame_of_it(kind):
    fit_on(TABLE.assign(y=(Y == "bad").astype(kind))).save("model.json")
    model, frame = BNClassifier.load("model.json"), pd.read_csv("train.csv")
    assert model.classes_.dtype == frame.y.dtype
    assert model.score(frame, frame.y) == (model.predict(frame) == frame.y).mean() > 0.75
    assert model.score(frame, jaxbn.read_table("train.csv").y) == model.score(frame, frame.y)


def test_a_models_markers_hold_in_frames_too():
    TABLE.to_csv("train.csv", index=False)
    model = jaxbn.fit_file(counted(), "train.csv", "y", missing=["-999"])
    assert model.encode({"amount": [-999, 2000], "kind": ["own"] * 2})[:, 0].tolist() == [-1, 0]


@pytest.mark.filterwarnings("ignore:.*has leading zeros")
def test_codes_with_leading_zeros_are_categories():
    model = fit_on(TABLE.assign(kind=[f"{code:05}" for code in (*range(2110, 2122), 90210, 10001, 60601)] * 20))
    assert "kind" not in model.cuts_ and model.encode({"amount": 2000, "kind": 2114})[0, 1] == 4


def test_neither_order_nor_a_name_makes_an_identifier():
    rng = np.random.default_rng(0)
    measured = X.assign(
        score=np.sort(rng.choice(np.arange(300, 950), ROWS, replace=False)), NO=rng.integers(200, size=ROWS)
    )
    assert {"score", "NO"} < counted().fit(measured, Y).cuts_.keys()
    with pytest.warns(Notice, match="identifiers.*'line', 'No'"):
        counted().fit(X.assign(line=rng.permutation(ROWS) + 1, No=np.arange(ROWS)), Y)


@pytest.mark.parametrize(("trained", "asked"), [(int, bool), (bool, int), (bool, str), (str, int)])
def test_booleans_are_zeros_and_ones(trained, asked):
    flag = pd.Series(KIND == "own")
    model = counted().fit(X.assign(kind=flag.astype(trained)), Y)
    np.testing.assert_array_equal(model.encode(X.assign(kind=flag.astype(asked)))[:, 1], flag)


@pytest.mark.parametrize("cut", ["2021-01-01", pd.Timestamp("2021-01-01")])
@pytest.mark.slow
def test_dates_are_kept_with_cut_points(cut):
    days = pd.Series(pd.date_range("2020-06-01", periods=ROWS))
    counted(cuts={"day": [cut]}).fit(X.assign(day=days), Y).save("model.json")
    model = BNClassifier.load("model.json")
    assert model.network_.structure.states["day"] == ("<= 2021-01-01", "> 2021-01-01")
    for cells in days, days.dt.date, days.dt.strftime("%Y-%m-%d"), days.dt.strftime("%d %b %Y"):
        np.testing.assert_array_equal(model.encode(X.assign(day=cells))[:, 1], days > "2021-01-01")
    with pytest.raises(JaxbnError, match="its day or its month first"):
        model.predict(X.assign(day="01/02/2021"))
    written = X.assign(day=days.dt.strftime("%d/%m/%Y"))
    counted(cuts={"day": [cut]}).fit(written, Y).save("model.json")
    assert BNClassifier.load("model.json").encode(X.assign(day="02/01/2021"))[0, 1] == 1
    written.assign(y=Y).to_csv("train.csv", index=False)
    assert CliRunner().invoke(app, "evaluate train.csv -t y --prior 1 --folds 2 --cuts day=2021-01-01").exit_code == 0


def test_a_declared_class_without_a_row_is_no_class():
    y = Y.astype(pd.CategoricalDtype(["bad", "good", "unseen"]))
    assert counted().fit(X, y).classes_.tolist() == ["bad", "good"]


@pytest.mark.parametrize(
    "setting",
    [{"class_shares": {"good": 0.9, "bad": 0.1}}, {"costs": pd.DataFrame(1 - np.eye(2), *[["bad", "good"]] * 2)}],
)
def test_cross_val_predict_names_the_remedy_for_labelled_settings(setting):
    with pytest.raises(JaxbnError, match="as a list without labels, in the sorted order 'bad', 'good'"):
        cross_val_predict(counted(**setting), X, Y, method="predict_proba")


def test_numbered_columns_go_by_label_and_arrays_by_position():
    frame = pd.DataFrame({2: AMOUNT, 0: AMOUNT[::-1] / 100, 1: KIND == "own"}).astype(float)
    model = counted().fit(frame, Y)
    for same in frame.to_numpy(), frame[[0, 1, 2]]:
        np.testing.assert_array_equal(model.predict_proba(same), model.predict_proba(frame))


def test_a_copy_of_the_target_gets_a_notice():
    with pytest.warns(Notice, match="read off 'kind' in every row"):
        counted().fit(X.assign(kind=Y.map({"bad": "lost", "good": "paid"})), Y)


@pytest.mark.filterwarnings("ignore:.* are read as (counts|relative weights)")
def test_arff_weights_are_used():
    Path("a.arff").write_text("@relation r\n@attribute a {u,v}\n@attribute y {p,q}\n@data\nu,p,{30}\nv,q,{9}\nu,q\n")
    with pytest.warns(Notice, match="have weights"):
        model = jaxbn.fit_file(counted(), "a.arff", "y")
    assert model.n_rows_ == 40 and model.n_features_in_ == 1


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("kind", "u{}@example.com"),
        ("kind", "Someone <u{}@example.com>"),
        ("kind", "+1 (202) 555-01{:02}"),
        ("kind", "0770090{:04}"),
        ("phone", "2025550{:03}"),
        ("phone1", "202-555-01{:02} x12"),
        ("patient_address", "{} Broadway"),
        ("kind", "Flat 2, {} Example Street"),
    ],
)
def test_contact_details_never_reach_a_model_file(name, form):
    contacts = [form.format(row % 60) for row in range(ROWS)]
    with pytest.warns(Notice, match=f"contact details.*'{name}'"):
        fit_on(TABLE[["amount", "y"]].assign(**{name: contacts})).save("model.json")
    assert [variable["name"] for variable in json.loads(Path("model.json").read_text())["model"]["variables"]] == [
        "amount",
        "y",
    ]


def test_a_later_batch_brings_no_street_addresses():
    streets = [f"{number} Example Street" for number in range(1, 11)]
    with pytest.warns(Notice, match="unknown"):
        model = counted().fit(X, Y).partial_fit(X[:10].assign(kind=streets), Y[:10])
    assert model.network_.structure.states["kind"] == ("own", "rent")


def test_a_later_batch_brings_no_contact_details():
    with pytest.warns(Notice, match="unknown"):
        model = counted().fit(X, Y).partial_fit(X[:10].assign(kind=["free", "u@example.com"] * 5), Y[:10])
    assert model.network_.structure.states["kind"] == ("own", "rent", "free")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("time_at_address", ["<1 year", "1-2 years", "3-5 years", "6-7 years", "8-9 years", "10 years"]),
        ("drive", ["4 wheel drive", "2 wheel drive"]),
        ("cell_count", [4_500_000, 5_100_000]),
        ("band", ["(1000-20000)", "(20000-50000)"]),
        ("chip", ["i5@2.4GHz", "i7@3.1GHz"]),
    ],
)
def test_features_that_resemble_contact_details_are_kept(name, values):
    assert name in counted().fit(X.assign(**{name: np.resize(values, ROWS)}), Y).network_.structure.states


def test_a_column_that_was_replaced_after_reading_is_judged_again():
    TABLE.to_csv("train.csv", index=False)
    table = jaxbn.read_table("train.csv")
    model = counted().fit(table[["kind"]].assign(amount="$" + table.amount), Y)
    assert model.cuts_ == counted().fit(X, Y).cuts_


def test_a_model_of_format_2_keeps_its_mark_for_files_only():
    document = json.loads((Path(__file__).parents[1] / "data" / "loans_v2_counted.json").read_text())
    document["model"]["estimator"] |= {"inputs": ["a"], "dialect": {"delimiter": ";", "decimal": ","}}
    known = Known({"a": ()}, migrated(document["model"], 2)["estimator"]["dialect"])
    Path("a.csv").write_text("a;b\n1.234;x\n")
    assert float(jaxbn.read_table("a.csv", known=known).a[0]) == 1234
    assert float(as_trained(pd.DataFrame({"a": ["1.234"]}), known).a[0]) == 1.234
