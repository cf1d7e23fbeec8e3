import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import jaxbn
from jaxbn.cli.app import app


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, loans):
    monkeypatch.chdir(tmp_path)
    pd.concat(loans, axis=1).to_csv("loans.csv", index=False)


def test_fit_and_predict_equal_the_estimator(loans):
    fitted = run("fit loans.csv --target outcome -o model.json")
    assert fitted.exit_code == 0 and not fitted.stdout and "400 rows, 3 features" in fitted.stderr
    printed = run("predict model.json loans.csv").stdout
    assert printed.startswith("prediction,p_bad,lower_bad,upper_bad,p_good,lower_good,upper_good\n")
    expected = jaxbn.BNClassifier().fit(*loans).predict_table(loans[0])
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), expected)
    assert not run("predict model.json loans.csv -o out.csv").stdout and Path("out.csv").read_text() == printed


def test_options_reach_the_model():
    options = "--objective likelihood --edge outcome->age --cuts age=30,50 --ignore amount --costs 0,5;1,0"
    run(f"fit loans.csv -t Outcome -o m.json {options}")
    model = jaxbn.BNClassifier.load("m.json")
    assert model.network_.structure.edges == (("outcome", "age"),)
    assert model.cuts_ == {"age": (30, 50)} and model.costs == [[0, 5], [1, 0]]


@pytest.mark.long
def test_decisions_reasons_and_identifiers(loans):
    run("fit loans.csv -t outcome -o model.json")
    text = "id;age;housing;amount\n007;22;rent;9000\n=1+1;70;own;\n"
    line = "predict model.json - --keep ID --decide --explain --reasons why.csv --costs 0,5;1,0"
    result = CliRunner().invoke(app, line.split(), input=text, catch_exceptions=False)
    table, why = pd.read_csv(io.StringIO(result.stdout)), pd.read_csv("why.csv")
    assert table.id.tolist() == ["007", "'=1+1"] and table.find_out.fillna("").tolist() == ["", "amount"]
    assert table.settled[0] and table.expected_cost[0] == pytest.approx(table.p_good[0])
    assert re.fullmatch(r"(age|amount): .* favours bad by [\d.]+ \(.* to .*, \d\d cases\)", table.reason_1[0])
    np.testing.assert_allclose(why.groupby("row").contribution.sum(), np.log(table.p_good / table.p_bad))


def test_a_users_network_as_a_classifier():
    assert run("convert fig1 own.xdsl").exit_code == run("sample own.xdsl -n 3000 -o rows.parquet").exit_code == 0
    Path("case.csv").write_text("Income,Deposit,Security,Housing\na,not_b,not_d,e\n")
    bare = run("predict own.xdsl case.csv -t Payment")
    assert "without -n" in bare.stderr and bare.stdout.startswith("prediction,p_c,p_not_c\nc,0.798")
    given = pd.read_csv(io.StringIO(run("predict own.xdsl case.csv -t Payment -n 3000").stdout))
    run("fit rows.parquet -t Payment --network own.xdsl --objective likelihood -o model.json")
    fitted = pd.read_csv(io.StringIO(run("predict model.json case.csv").stdout))
    widths = [(table.upper_c - table.lower_c)[0] for table in (given, fitted)]
    assert given.lower_c[0] < 0.7984 < given.upper_c[0] and widths[0] == pytest.approx(widths[1], rel=0.25)
    Path("few.csv").write_text("Income,Security\na,?\n?,?\n")
    why = pd.read_csv(io.StringIO(run("predict own.xdsl few.csv -t Deposit --explain").stdout))
    assert why.reason_1.tolist() == ["Income: a favours not_b by 2.40", "prior favours not_b by 0.61"]
    assert "only if it is given the rows" in run("predict own.xdsl few.csv -t Deposit --method delta").stderr
    run("convert model.json graph.dot")
    assert Path("graph.dot").read_text().count("->") == 5


def test_tuning_options():
    assert run("fit loans.csv -t outcome -o m.json --objective mccl -k 1 --plot loss.svg").exit_code == 0
    assert jaxbn.BNClassifier.load("m.json").k == 1 and "Training loss" in Path("loss.svg").read_text()
    for options, message in [
        ("--objective mcl", "did you mean 'mccl'"),
        ("--objective weighted_error --costs 0,1,1;1,0,1", "2 rows of 2"),
        ("--prior 1 --plot loss.png", "no loss to plot"),
    ]:
        result = run(f"fit loans.csv -t outcome -o other.json {options}")
        assert result.exit_code == 2 and message in result.stderr and not Path("other.json").exists()


@pytest.mark.long
def test_evaluate(loans):
    scores = jaxbn.evaluate(jaxbn.BNClassifier("naive", prior=1), *loans, folds=2)
    command = "evaluate loans.csv --target outcome --structure naive --prior 1 --folds 2"
    assert json.loads(run(command + " --json").stdout) == scores.to_dict()
    assert f"{scores.log_loss:.4f} ± {scores.log_loss_error:.4f}" in str(scores)


def test_notices_go_to_standard_error():
    run("fit loans.csv --target outcome -o model.json")
    Path("one.csv").write_text("housing,age,amount\n[red]boat,30,2000\n")
    result = run("predict model.json one.csv")
    assert result.stderr == "Notice: Column 'housing' has the unknown '[red]boat' (1 row), treated as missing.\n"
    assert len(result.stdout.splitlines()) == 2
    Path("out.csv").write_text("earlier")
    assert run("predict model.json one.csv --unknown error -o out.csv").exit_code == 2
    assert Path("out.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit nothing.csv -t outcome -o m.json", "nothing.csv: No such file"),
        ("fit loans.csv -t outcom -o m.json", "did you mean 'outcome'"),
        ("fit loans.csv -t amount -o m.json", "continuous"),
        ("fit loans.csv -t outcome -o nowhere/m.json", "folder does not exist"),
        ("fit loans.csv -t outcome -o loans.csv", "also an input"),
        ("fit loans.csv -t outcome -o m.json --cuts age", "--cuts 'age=25,40,60'"),
        ("predict m.json loans.csv -o out.xlsx", "end the name in .csv"),
        ("predict loans.csv loans.csv", "not a jaxbn model"),
        ("evaluate loans.csv -t outcome --folds 1", "folds"),
    ],
)
def test_a_mistake_is_one_line_with_status_2(line, message):
    result = run(line)
    assert result.exit_code == 2 and message in result.stderr and result.stderr.count("\n") == 1


def run_apart(*arguments):
    """Runs a command in a process of its own, and returns its output and the modules that it loaded."""
    command = [sys.executable, "-X", "importtime", "-m", "jaxbn", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return result.stdout, {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_help_does_not_import_jax():
    printed, imported = run_apart("--help")
    assert "evaluate" in printed and "typer" in imported and not {"jax", "pandas", "sklearn"} & imported


@pytest.mark.parametrize("command", ["", *get_command(app).commands])
def test_help_shows_no_type_beside_a_flag(command):
    result = run(f"{command} --help")
    assert result.exit_code == 0 and "Show this message" in result.stdout and "bool" not in result.stdout.lower()


@pytest.mark.long
def test_fit_and_predict_load_only_what_they_use():
    unused = {
        "optax",
        "numpyro",
        "matplotlib",
        "sklearn.metrics",
        "rich.progress",
        "openpyxl",
        "jaxbn.tables.io.networks",
        "sqlglot",
    }
    unused |= {
        "jaxbn.methods.bayes",
        "jaxbn.methods.distribution",
        "jaxbn.classifier.explanation",
        "jaxbn.evaluation",
        "jaxbn.methods.studies",
    }
    _, imported = run_apart("fit", "loans.csv", "-t", "outcome", "--objective", "likelihood", "-o", "model.json")
    assert "jaxbn.classifier.training" in imported and not unused & imported
    unused |= {"jaxbn.classifier.training", "jaxbn.classifier.training_set", "jaxbn.methods.loglinear.regression"}
    data = Path(__file__).parents[1] / "data"
    printed, imported = run_apart("predict", data / "loans_v3.json", data / "loans_v3_predictions.csv")
    assert printed.startswith("prediction,p_bad,lower_bad") and not unused & imported


def test_one_row_reads_as_it_did_in_the_training_file():
    rows = ["12.500\t10%\tbad", "1.200,50\tfixed\tgood", "800\tvariable\tgood", "950,25\tfixed\tgood"]
    Path("all.tsv").write_text("\n".join(["amount\trate\toutcome", *rows * 10]))
    Path("one.tsv").write_text("\n".join(["amount\trate\toutcome", rows[0]]))
    run("fit all.tsv -t outcome -o model.json")
    whole, one = run("predict model.json all.tsv"), run("predict model.json one.tsv")
    assert one.stdout.splitlines() == whole.stdout.splitlines()[:2] and not one.stderr


@pytest.mark.slow
def test_weights_constraints_and_gaps(loans):
    table = pd.concat(loans, axis=1).assign(n=1 + np.arange(400) % 2)
    table.to_csv("weighted.csv", index=False)
    run("fit weighted.csv -t outcome --weights n --frequency-weights --monotone age=-1 --gaps random -o model.json")
    model = jaxbn.BNClassifier.load("model.json")
    assert (model.n_rows_, model.gaps, model.monotonic_cst) == (600, "random", {"age": -1})
    good = model.predict_proba(table.iloc[[0] * 57].assign(age=range(19, 76)))[:, 1]
    assert (np.diff(good) <= 0).all()  # against the data
    found = run("evaluate weighted.csv -t outcome --prior 1 --weights n --sampling-weights --json").stdout
    assert json.loads(found)["rows"] == 400
    for options in "--monotone age=up", "--monotone housing=1", "--weights housing", "--sampling-weights":
        assert run(f"fit weighted.csv -t outcome {options} -o other.json").exit_code == 2


def test_the_error_rate_of_a_model_file_reads_the_table_as_the_model_does(loans):
    run("fit loans.csv -t outcome -o model.json")
    found = json.loads(run("error-rate model.json -t outcome --data loans.csv --json").stdout)
    assert found["rate"] == pytest.approx(1 - jaxbn.BNClassifier.load("model.json").score(*loans), abs=1e-6)


def test_compare_takes_a_model_file_and_bins_its_case():
    run("fit loans.csv -t outcome -o m.json --objective likelihood --structure naive --cuts age=30,50")
    result = run("compare m.json -t outcome --case age=41,housing=own -n 100 --methods delta --replicates 5 --json")
    assert result.exit_code == 0 and [line["method"] for line in json.loads(result.stdout)["means"]] == ["delta"]
