"""The manual builds, its code runs and prints what it shows, and the examples run.

Each new shape of default fit compiles for 10 s or more, so the pages share one small table.
"""

import inspect
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import jaxbn
from jaxbn.cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]
PUBLIC_NAMES = [
    *(f"jaxbn.{name}" for name in jaxbn.__all__ if not inspect.ismodule(getattr(jaxbn, name))),
    *(f"jaxbn.bayes.{name}" for name in jaxbn.bayes.__all__),
]
CODE_BLOCK = re.compile(r"```(python|sh)\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
"""A block's language, its code, and any output that is shown below it."""


LONG_PAGES = {"studies.md", "simulation.md", "tuning.md"}


@pytest.mark.parametrize(
    "page", [pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in LONG_PAGES)) for page in PAGES]
)
def test_a_page_runs_in_an_empty_folder_and_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code, output in CODE_BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, namespace)
            comments = re.findall(r"^print\(.*\)  # (.*)", code, re.MULTILINE)
            assert capsys.readouterr().out.split() == " ".join([*comments, output]).split(), code
        else:
            for arguments in re.findall(r"^jaxbn (.*)", code, re.MULTILINE):
                result = CliRunner().invoke(app, shlex.split(arguments, comments=True), catch_exceptions=False)
                assert result.exit_code == 0, result.output
    assert "jaxbn" in namespace


def test_every_public_name_is_on_one_api_page():
    text = "".join(page.read_text() for page in ROOT.glob("docs/api-*.md"))
    assert sorted(re.findall(r"^::: (\S+)", text, re.MULTILINE)) == sorted(PUBLIC_NAMES)


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_from_outside_the_site_lead_somewhere(name):
    for path, anchor in re.findall(r"\]\(([^)#:]+)#?([^)]*)\)", (ROOT / name).read_text()):
        assert (ROOT / path).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_site_builds_with_its_api_and_formulas_and_needs_no_network(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    build = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert build.returncode == 0, build.stderr
    html = "".join(page.read_text() for page in tmp_path.glob("*.html"))
    assert [name for name in PUBLIC_NAMES if f'id="{name}"' not in html] == []
    assert "<math" in (tmp_path / "model.html").read_text()
    assert not re.findall(r'class="arithmatex".*|.*\$\$.*', html)
    assert not re.findall(r'<(?:script|link|img)[^>]*"https?://.*', html)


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
    monkeypatch.chdir(tmp_path)
    study = runpy.run_path(str(ROOT / "examples/error_bars.py"))["study"]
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
def test_the_tuning_examples_improve_their_held_out_score(name, capsys):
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
    Path("coin.bif").write_text("variable y { type discrete [2] {a, b}; } probability (y) { table 0.3, 0.7; }")
    monkeypatch.setattr("sys.argv", ["", "coin.bif", "y"])
    runpy.run_path(str(ROOT / "examples/cluster_study.py"))
    assert len(re.findall(r" 0\.9[2-7]\d* ", capsys.readouterr().out)) == 4
