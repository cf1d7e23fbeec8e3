"""The command that writes the manual's measured tables."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import __main__ as command
from benchmarks import pages, registry, stamps

PAGE = """# A page

<!-- table: first -->
Not measured yet.
<!-- end -->

Between the two.

<!-- table: second -->
Not measured yet.
<!-- end -->
"""


@pytest.fixture
def page(tmp_path):
    path = tmp_path / "page.md"
    path.write_text(PAGE)
    return path


@pytest.fixture
def table(page, monkeypatch):
    """A table of the temporary page, which is measured in this process."""
    monkeypatch.setattr(registry.Table, "page", page)
    monkeypatch.setattr(registry.Table, "is_timing", True)
    monkeypatch.setattr(command, "in_own_process", lambda function, *arguments, **_: function(*arguments))
    monkeypatch.setattr(stamps, "current_commit", lambda: "abc1234")
    return registry.Table("first", lambda quick: [("Size", "Loss"), (10, 0.5)], 1, on_one_core=False)


def test_a_table_replaces_its_own_block_with_a_stamp(page, table):
    assert command.is_stale(table)
    pages.write_block(page, "first", "A much longer text than the table. " * 20)
    assert command.run(table, quick=False)
    assert pages.read_rows(page, "first") == [["Size", "Loss"], ["10", "0.5"]]
    assert f"*Commit abc1234, {stamps.machine()}.*" in page.read_text()
    assert pages.commit_of(page, "first") == "abc1234"
    assert page.read_text().endswith(PAGE[PAGE.index("<!-- end") :])


def test_a_quick_run_only_prints(page, table, capsys):
    assert command.run(table, quick=True)
    assert "| 10 | 0.5 |" in capsys.readouterr().out and page.read_text() == PAGE


def test_an_absent_peer_is_named_and_its_figures_stay(page, table, monkeypatch, capsys):
    monkeypatch.setitem(registry.PYTHON_PEERS, "CatBoost", "not_installed")
    assert not command.run(table._replace(needs=["CatBoost"]), quick=False)
    assert "CatBoost" in capsys.readouterr().err and page.read_text() == PAGE


def test_a_table_that_fails_leaves_the_page_alone(page, table):
    assert not command.run(table._replace(function=lambda quick: 1 / 0), quick=False)
    assert page.read_text() == PAGE


def test_a_block_without_its_end_is_refused(page):
    page.write_text(PAGE.replace("<!-- end -->", "", 1))
    with pytest.raises(ValueError, match="0 blocks called first"):
        pages.write_block(page, "first", "This would swallow the second block.")


def test_writers_of_one_page_keep_each_others_blocks(page):
    def write_often(name):
        for number in range(50):
            pages.write_block(page, name, pages.markdown([[name], [number]]))
            assert pages.read_rows(page, name) == [[name], [str(number)]]

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_often, ["first", "second"]))


def test_a_commit_is_stale_once_jaxbn_changes(tmp_path, monkeypatch):
    def change(name):
        (tmp_path / name).write_text("changed")
        author = "-c", "user.name=Test", "-c", "user.email=test@example.com"
        for arguments in ["init"], ["add", name], [*author, "commit", "-m", name]:
            subprocess.run(["git", *arguments], cwd=tmp_path, check=True, capture_output=True)

    monkeypatch.setattr(stamps, "ROOT", tmp_path)
    (tmp_path / "jaxbn").mkdir()
    change("jaxbn/a.py")
    commit = stamps.current_commit()
    change("README.md")
    assert not stamps.jaxbn_has_changed(commit)
    (tmp_path / "jaxbn/b.py").touch()
    assert stamps.current_commit().endswith("+") and stamps.jaxbn_has_changed(commit)
    change("jaxbn/b.py")
    assert stamps.jaxbn_has_changed(commit) and stamps.jaxbn_has_changed("0000000")


def test_the_pages_blocks_are_the_registered_tables():
    registered = [(table.page, table.name) for table in registry.all_tables().values()]
    blocks = [(path, name) for path in (registry.ROOT / "docs").glob("*.md") for name in pages.block_names(path)]
    assert sorted(blocks) == sorted(registered)
