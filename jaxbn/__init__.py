"""Discrete Bayesian-network classifiers that say how sure they are.

The public names are listed in `__init__.pyi`, and in the groups that it imports, such as `networks.py`. Type checkers
read those lists too. Each name loads on first use, so importing the package does not import JAX.
"""

import ast
import copyreg
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.2.0"


def _sources(file_name: str) -> dict[str, str]:
    """Each name that one of the package's files imports, with the module that it comes from."""
    sources = {}
    for statement in ast.parse(Path(__file__).with_name(file_name).read_bytes()).body:
        if isinstance(statement, ast.ImportFrom) and statement.module:
            for imported in statement.names:
                if imported.name == "*":
                    sources |= _sources(statement.module.removeprefix("jaxbn.") + ".py")
                else:
                    sources[imported.name] = statement.module
    return sources


_SOURCES = _sources("__init__.pyi")
__all__ = sorted(_SOURCES)


def __getattr__(name: str) -> Any:
    if name not in _SOURCES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _SOURCES[name] == __name__:
        return import_module(f"{__name__}.{name}")
    return getattr(import_module(_SOURCES[name]), name)


def _construct(name: str, *arguments: Any) -> Any:
    """Calls the public class of this name. Pickles name this function, so a class can move without breaking them."""
    return __getattr__(name)(*arguments)


def _reduced(instance: Any, state: Any) -> tuple[Any, ...]:
    """The result of `__reduce__`, which names a public class as `_construct` does, and a user's subclass as usual."""
    kind = type(instance)
    if kind.__name__ in _SOURCES and __getattr__(kind.__name__) is kind:
        return _construct, (kind.__name__,), state
    return copyreg.__newobj__, (kind,), state  # type: ignore[attr-defined]


def __dir__() -> list[str]:
    return list(__all__)
