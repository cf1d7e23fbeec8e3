"""The code in the docs and examples runs."""

import re
import runpy
from pathlib import Path

import pandas as pd
import pytest

import jaxbn

ROOT = Path(__file__).parent.parent
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


def test_every_public_name_is_documented():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in jaxbn.__all__ if not getattr(jaxbn, name).__doc__ or f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page, tmp_path, monkeypatch, loans):
    monkeypatch.chdir(tmp_path)
    pd.concat(loans, axis=1).to_csv("loans.csv", index=False)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    assert "jaxbn" in names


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


@pytest.mark.parametrize("name", ["learn_the_penalty", "own_objective"])
@pytest.mark.slow
def test_the_tuning_examples_improve_their_held_out_score(name, capsys):
    runpy.run_path(str(ROOT / f"examples/{name}.py"))
    first, *later = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert max(later) < first


def test_the_cluster_example_on_one_host(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("coin.bif").write_text("variable y { type discrete [2] {a, b}; } probability (y) { table 0.3, 0.7; }")
    monkeypatch.setattr("sys.argv", ["", "coin.bif", "y"])
    runpy.run_path(str(ROOT / "examples/cluster_study.py"))
    assert len(re.findall(r" 0\.9[2-7]\d* ", capsys.readouterr().out)) == 4
