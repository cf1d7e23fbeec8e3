"""The axes of a study's design: its networks, its priors and its sizes. Each combination of them is a cell."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxbn.core.learning.counts import check_n, check_prior
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import tracing
from jaxbn.errors import JaxbnError, listing

Networks = Network | Iterable[Network] | Mapping[Any, Network]
Targets = str | Mapping[Any, str]


class Cell(NamedTuple):
    network: Hashable
    """The network's name, or its number in a batch."""
    prior: float
    n: int


def sources_of(network: Networks | Structure) -> dict[Hashable, Any]:
    """Each source of training sets, by its name or number. A lone one has the number 0."""
    if tracing.is_traced(getattr(network, "probs", None)):
        raise JaxbnError("A study cannot run under jit or vmap; give it a batch of networks, and it compiles itself.")
    if isinstance(network, Structure) or (isinstance(network, Network) and np.ndim(network.probs) == 1):
        return {0: network}
    if isinstance(network, Network):
        network = [Network(network.structure, probs) for probs in np.asarray(network.probs)]
    if isinstance(network, str) or not isinstance(network, Iterable):
        raise JaxbnError(f"A study takes a Network, a batch of them, or a mapping from names to them, not {network!r}.")
    sources: dict[Any, Any] = dict(network) if isinstance(network, Mapping) else dict(enumerate(network))
    if not sources:
        raise JaxbnError("A study needs at least one network.")
    for name, source in sources.items():
        if not isinstance(source, Network) or np.ndim(source.probs) != 1:
            raise JaxbnError(f"Each network of a study must be one Network, and {name!r} is not.")
    return {name.item() if isinstance(name, np.generic) else name: source for name, source in sources.items()}


def targets_of(target: Targets | None, sources: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """Each source's target. They all have the same one, unless a mapping gives each its own."""
    if isinstance(target, list):
        raise JaxbnError("Give one target, or a mapping from each network's name to its own.")
    if not isinstance(target, Mapping):
        return dict.fromkeys(sources, target)
    if lacking := [name for name in sources if name not in target]:
        raise JaxbnError(f"No target is given for the network {listing(lacking)}.")
    return {name: target[name] for name in sources}


def sizes_of(n: float | Iterable[float]) -> list[int]:
    return _distinct(map(check_n, _listed(n)), "size")


def priors_of(prior: float | Iterable[float]) -> list[float]:
    priors = _listed(prior)
    for value in priors:
        if isinstance(value, str) or np.ndim(value):
            raise JaxbnError(
                f"Each prior of a study is one number, not {value!r}; give any other to a method, as in "
                "interval_method('dirichlet', prior='perks')."
            )
        check_prior(value)
    return _distinct(map(float, priors), "prior")


def _listed(values: Any) -> list[Any]:
    is_one = isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    return [values] if is_one else list(values)


def _distinct(values: Iterable[Any], what: str) -> list[Any]:
    distinct = list(dict.fromkeys(values))
    if not distinct:
        raise JaxbnError(f"A study needs at least one {what}.")
    return distinct
