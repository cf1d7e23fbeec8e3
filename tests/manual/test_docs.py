"""The manual builds, and its code runs and prints what it shows.

Each new shape of default fit compiles for 10 s or more, so the pages share one small table.
"""

import inspect
import re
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


@pytest.mark.long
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


@pytest.mark.long
def test_the_site_builds_with_its_api_and_formulas_and_needs_no_network(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    build = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert build.returncode == 0, build.stderr
    html = "".join(page.read_text() for page in tmp_path.glob("*.html"))
    assert [name for name in PUBLIC_NAMES if f'id="{name}"' not in html] == []
    assert "<math" in (tmp_path / "model.html").read_text()
    assert not re.findall(r'class="arithmatex".*|.*\$\$.*', html)
    assert not re.findall(r'<(?:script|link|img)[^>]*"https?://.*', html)
