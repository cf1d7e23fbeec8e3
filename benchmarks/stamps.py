"""The line under each table that says which commit and machine it is from."""

import platform
import re
import subprocess
from pathlib import Path

from benchmarks.processes import ROOT

UNCOMMITTED = "+"
"""This follows the commit if jaxbn/ had changes that were not committed."""


def _git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()


def _has_uncommitted_changes() -> bool:
    return bool(_git("status", "--porcelain", "--", "jaxbn"))


def current_commit() -> str:
    return _git("rev-parse", "--short", "HEAD") + (UNCOMMITTED if _has_uncommitted_changes() else "")


def jaxbn_has_changed(commit: str) -> bool:
    """Whether jaxbn/ may differ from what was measured at this commit."""
    if commit.endswith(UNCOMMITTED) or _has_uncommitted_changes():
        return True
    try:
        return bool(_git("diff", "--name-only", commit, "HEAD", "--", "jaxbn"))
    except subprocess.CalledProcessError:  # This clone lacks the commit.
        return True


def _processor() -> str:
    """A virtual machine gives many generations of a processor the same name, so the family is added."""
    description = Path("/proc/cpuinfo")
    found = description.exists() and re.search(
        r"(?s)cpu family\s*: (\d+).*?model name\s*: ([^\n]*)", description.read_text()
    )
    if not found:
        return platform.processor() or platform.machine()
    family, name = found.groups()
    return f"{re.sub(r'( [0-9]+-Core)? Processor$', '', name.strip())} of family {family}"


def machine() -> str:
    import jax

    hardware = _processor() if jax.default_backend() == "cpu" else jax.devices()[0].device_kind
    return f"{hardware}, jax {jax.__version__}"


def stamp(commit: str, machine: str) -> str:
    return f"*Commit {commit}, {machine}.*"


def commit_in(block: str) -> str | None:
    """The commit in a block's stamp, or None if it has no stamp."""
    found = re.search(rf"^\*Commit ([0-9a-f]+{re.escape(UNCOMMITTED)}?)", block, re.MULTILINE)
    return found[1] if found else None
