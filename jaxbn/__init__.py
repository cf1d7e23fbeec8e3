"""Discrete Bayesian-network classifiers that say how sure they are.

The public names are listed in `__init__.pyi`, which type checkers read too. Each loads on first use, so importing the
package does not import JAX.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.2.0"

# This maps each public name to the module that defines it. A subpackage has None.
_MODULES = {
    name.name: statement.module
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom)
    for name in statement.names
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f".{_MODULES[name] or name}", __name__)
    return getattr(module, name) if _MODULES[name] else module


def __dir__() -> list[str]:
    return list(__all__)
