"""Discrete Bayesian-network classifiers that say how sure they are.

Names load on first use, so importing the package does not import JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxbn.classifier.estimator import BNClassifier as BNClassifier
    from jaxbn.classifier.evaluation import evaluate as evaluate
    from jaxbn.errors import JaxbnError as JaxbnError
    from jaxbn.errors import Notice as Notice
    from jaxbn.errors import TooLargeError as TooLargeError
    from jaxbn.inference.sampling import sample as sample
    from jaxbn.inference.scoring import predict_log_proba as predict_log_proba
    from jaxbn.inference.scoring import predict_proba as predict_proba
    from jaxbn.intervals.percentile import predict_interval as predict_interval
    from jaxbn.intervals.weighted_rows import plausible_networks as plausible_networks
    from jaxbn.io.networks import read_network as read_network
    from jaxbn.io.networks import write_network as write_network
    from jaxbn.io.tables import read_table as read_table
    from jaxbn.learning.counts import Counts as Counts
    from jaxbn.learning.counts import count as count
    from jaxbn.learning.counts import estimate as estimate
    from jaxbn.learning.graphs import naive_bayes as naive_bayes
    from jaxbn.learning.graphs import tan as tan
    from jaxbn.model.encoding import decode as decode
    from jaxbn.model.encoding import encode as encode
    from jaxbn.model.network import Network as Network
    from jaxbn.model.structure import Structure as Structure

_MODULES = {
    "classifier.estimator": ["BNClassifier"],
    "classifier.evaluation": ["evaluate"],
    "errors": ["JaxbnError", "Notice", "TooLargeError"],
    "inference.sampling": ["sample"],
    "inference.scoring": ["predict_log_proba", "predict_proba"],
    "intervals.percentile": ["predict_interval"],
    "intervals.weighted_rows": ["plausible_networks"],
    "io.networks": ["read_network", "write_network"],
    "io.tables": ["read_table"],
    "learning.counts": ["Counts", "count", "estimate"],
    "learning.graphs": ["naive_bayes", "tan"],
    "model.encoding": ["decode", "encode"],
    "model.network": ["Network"],
    "model.structure": ["Structure"],
}
_HOME = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
