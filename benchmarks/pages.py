"""Reads and replaces the blocks of a page, each of which lies between `<!-- table: NAME -->` and `<!-- end -->`."""

import fcntl
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks import stamps

BLOCK = re.compile(r"^<!-- table: (?P<name>\S+) -->\n(?P<text>(?:(?!<!-- ).*\n)*)<!-- end -->$", re.MULTILINE)


def markdown(rows: Iterable[Sequence]) -> str:
    """The first row has the headings."""
    headings, *body = rows
    if any(len(row) != len(headings) for row in body):
        raise ValueError("Each row of a table needs as many cells as there are headings.")
    lines = [headings, ["---"] * len(headings), *body]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _read(page: Path) -> str:
    with page.open(encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return file.read()


def _find(text: str, name: str) -> re.Match:
    found = [block for block in BLOCK.finditer(text) if block["name"] == name]
    if len(found) != 1:
        raise ValueError(f"The page has {len(found)} blocks called {name}, and needs one.")
    return found[0]


def block_names(page: Path) -> list[str]:
    return [block["name"] for block in BLOCK.finditer(_read(page))]


def read_rows(page: Path, name: str) -> list[list[str]]:
    """The headings and the rows of a block's table."""
    lines = [line for line in _find(_read(page), name)["text"].splitlines() if line.startswith("|")]
    headings, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [headings, *body]


def commit_of(page: Path, name: str) -> str | None:
    """The commit in a block's stamp, or None if it has not been measured."""
    return stamps.commit_in(_find(_read(page), name)["text"])


def write_block(page: Path, name: str, text: str) -> None:
    """Replaces one block. The page is locked from reading to writing, so that no other command's block is lost."""
    with page.open("r+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        whole = file.read()
        start, end = _find(whole, name).span("text")
        file.seek(0)
        file.write(f"{whole[:start]}\n{text}\n\n{whole[end:]}")
        file.truncate()
