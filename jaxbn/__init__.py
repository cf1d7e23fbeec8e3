"""Discrete Bayesian-network classifiers that say how sure they are.

The public names are listed in `__init__.pyi`, which type checkers read too. Each loads on first use, so importing the
package does not import JAX.
"""

from typing import Any

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    return _load(name)
