"""Refuses to plan for counted tables in a network that was not fitted by counting.

The sampling distribution, the sample size and the variance shares all describe tables that are counted from rows of
every variable. A tuned classifier shares evidence between the cells of its tables, and needs fewer rows.
"""

from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.errors import JaxbnError

HIDDEN = "(hidden)"
"""The name of the default model's hidden variable. It gains underscores if a column has that name."""
REMEDY = (
    "To plan for counted tables, fit with objective='likelihood' (--objective likelihood). To see how precise this "
    "model is, read its own intervals from predict_table (jaxbn predict)."
)


def marked_as_tuned(network: Network) -> Network:
    """Returns the network with a mark that `check_counted` finds.

    The mark is no part of the pytree, so that the network can still stand wherever any other of its structure does.
    """
    marked = Network(network.structure, network.probs)
    vars(marked)["_is_tuned"] = True
    return marked


def is_tuned(network: Network) -> bool:
    """Whether the network has the mark that `marked_as_tuned` gives."""
    return bool(vars(network).get("_is_tuned"))


def check_counted(network: Network) -> None:
    """Refuses the network of a tuned classifier, for a question whose answer is about counted tables."""
    check_observed(network.structure, network.structure)
    if is_tuned(network):
        raise JaxbnError(f"The answer would be for counted tables, and this model's are tuned. {REMEDY}")


def check_observed(source: Structure, graph: Structure) -> None:
    """Refuses to fit a `graph` that has the hidden variable of a default model's `source`, which no real row shows.

    That variable is known by its name, and as a parent of all but the class. So it is found in a network file too, and
    under `jit`.
    """
    for name in graph.variables:
        if str(name).rstrip("_") == HIDDEN and len(source.children[name]) == len(source.variables) - 2:
            raise JaxbnError(
                f"The answer would be for tables fitted to rows that show {name!r}, and this is the network of a "
                f"default model, which is tuned and never sees that variable. {REMEDY} To study such a model at other "
                "sizes, resample its table with coverage_study(estimator='default') (jaxbn compare DATA --estimator "
                "default)."
            )
