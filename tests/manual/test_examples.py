"""Every example runs in a small form. The slow tests run them whole, and check what they claim."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
COIN = "variable y { type discrete [2] {a, b}; } probability (y) { table 0.3, 0.7; }"
SMALLER = {
    "breast_cancer": {"X = table.data": "X = table.data.iloc[:, [0, 1, 4]]"},
    "cluster_study": {"n=[100, 1000]": "n=[100]", '["dirichlet", "delta"]': '["delta"]'},
    "counted_or_tuned": {"range(12)": "range(3)", "NETWORKS = 12": "NETWORKS = 2", ", 64, 128, 256, 512, 1024]": "]"},
    "error_bars": {
        "[0.5, 1, 1.5, 2, 3, 4]": "[1, 2]",
        "[50, 200, 1000]": "[200]",
        "METHODS, 400": "METHODS, 8",
        '    "Bootstrap": "parametric_bootstrap",\n': "",
        '    "Default": "weighted_rows",\n': "",
    },
    "flipped_labels": {"ROWS = 2000": "ROWS = 200"},
    "learn_the_penalty": {"as_frame=True).frame": "as_frame=True).frame.iloc[:, -4:]", "range(13)": "range(2)"},
    "noisy_or": {
        "[50, 200, 1000, 5000]": "[200]",
        "replicates=100": "replicates=4",
        '    "Free table": "sandwich",\n': "",
    },
    "own_objective": {"range(200)": "range(2)"},
    "paper_2005": {"DRAWS = 100_000": "DRAWS = 1000", "in TABLE_1:": "in TABLE_1[:1]:", "(100, 500, 1000)": "(100,)"},
    "soft_evidence": {"STEPS = 400": "STEPS = 20"},
}
"""The changes to each example's text that make it quick."""


@pytest.mark.long
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_runs_in_a_small_form(path, capsys, tmp_path, monkeypatch):
    text = path.read_text()
    for whole, smaller in SMALLER[path.stem].items():
        assert whole in text
        text = text.replace(whole, smaller)
    monkeypatch.chdir(tmp_path)
    Path("coin.bif").write_text(COIN)
    monkeypatch.setattr("sys.argv", ["", "coin.bif", "y"] if path.stem == "cluster_study" else [""])
    Path(path.name).write_text(text)
    runpy.run_path(path.name, run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(r"\d", printed) and not re.search(r"\bnan\b", printed, re.IGNORECASE)
    assert bool(list(tmp_path.glob("*.png"))) == ("savefig" in text)


@pytest.mark.slow
def test_the_demo(capsys):
    runpy.run_path(str(ROOT / "examples/breast_cancer.py"))
    assert float(re.search(r"others: ([\d.]+)%", capsys.readouterr().out)[1]) > 90


@pytest.mark.slow
def test_the_2005_paper(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", "--plot", str(tmp_path / "figures.png")])
    runpy.run_path(str(ROOT / "examples/paper_2005.py"), run_name="__main__")
    assert re.search(r"Net1 aBDe +100 +0.7984 +0.7984 +0.0586 +0.0586", capsys.readouterr().out)
    assert (tmp_path / "figures.png").stat().st_size


@pytest.mark.slow
def test_soft_evidence_teaches_a_neural_network_digits_from_their_sums(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", "--plot", str(tmp_path / "digits.png")])
    runpy.run_path(str(ROOT / "examples/soft_evidence.py"), run_name="__main__")
    digits, sums, sums_without_graph = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert digits > 90 and sums > sums_without_graph + 10
    assert (tmp_path / "digits.png").stat().st_size


@pytest.mark.slow
def test_the_example_of_a_design_makes_its_tables_and_figures(tmp_path, monkeypatch):
    # A process of its own has XLA's optimiser, without which this design takes many times as long.
    monkeypatch.delenv("XLA_FLAGS")
    script = (ROOT / "examples/error_bars.py").read_text() + "study.to_csv('study.csv')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    study = pd.read_csv(tmp_path / "study.csv")
    assert study.groupby(["network", "prior", "n"]).ngroups == 54
    assert study.groupby("method").coverage.mean().idxmax() == "Default"
    assert len(list(tmp_path.glob("*.png"))) == 2


@pytest.mark.slow
def test_a_noisy_or_wins_on_few_rows_and_a_free_table_on_many(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    best = runpy.run_path(str(ROOT / "examples/noisy_or.py"))["means"].rmse.unstack().idxmin(axis=1)
    assert (best.iloc[0], best.iloc[-1]) == ("Noisy-OR", "Free table")


@pytest.mark.parametrize("name", ["learn_the_penalty", "own_objective"])
@pytest.mark.slow
def test_the_tuning_examples_improve_their_held_out_score(name, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / f"examples/{name}.py"))
    first, *later = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert max(later) < first


@pytest.mark.slow
def test_counting_wins_with_few_rows_and_tuning_with_many(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", "--plot", str(tmp_path / "curves.png")])
    rates = runpy.run_path(str(ROOT / "examples/counted_or_tuned.py"), run_name="__main__")["rates"]
    counted, tuned, best = rates[1, :, :, 0].mean(0).T
    assert best[1] < counted[1] < tuned[1]
    assert best[-1] < tuned[-1] < counted[-1]
    assert (tmp_path / "curves.png").stat().st_size


@pytest.mark.slow
def test_the_gradient_finds_flipped_labels_that_their_own_loss_hides(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", "--plot", str(tmp_path / "flips.png")])
    runpy.run_path(str(ROOT / "examples/flipped_labels.py"))
    at_random, _, _, at_one_site, own_loss, _ = map(int, re.findall(r"(\d+)%$", capsys.readouterr().out, re.MULTILINE))
    assert min(at_random, at_one_site) > 30 > own_loss  # A random order finds 10%.
    assert (tmp_path / "flips.png").stat().st_size


@pytest.mark.slow
def test_the_cluster_example_on_one_host(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("coin.bif").write_text(COIN)
    monkeypatch.setattr("sys.argv", ["", "coin.bif", "y"])
    runpy.run_path(str(ROOT / "examples/cluster_study.py"))
    assert len(re.findall(r" 0\.9[2-7]\d* ", capsys.readouterr().out)) == 4
