"""Tables 1-4 of Wijayatunga, for any ordinal target."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError
from jaxbn.inference.error import empirical_error_rate
from jaxbn.model.network import Network


def ordinal_errors(networks: Mapping[str, Network], target: str, sets: Mapping[str, ArrayLike]) -> pd.DataFrame:
    """The percentage of cases at each error, the decided class's rank less the true one's.

    Rows are (true class, network), with "all" first; columns are (set, error). Ranks are the order of the
    target's states. A case that a network finds impossible is in no column, so its row sums to less than 100.
    """
    if len({network.structure.states.get(target) for network in networks.values()}) != 1 or not sets:
        raise JaxbnError(f"Give at least one set of rows, and networks that have the same states of {target!r}.")
    first = next(iter(networks.values())).structure
    ranks = np.arange(first.shape(target)[-1])
    errors = np.arange(1 - len(ranks), len(ranks))
    at_error = (ranks[None] - ranks[:, None])[..., None] == errors
    blocks = np.empty((len(ranks) + 1, len(networks), len(sets), len(errors)))
    for j, data in enumerate(sets.values()):
        labels = np.asarray(data)[:, first.index(target)]
        for i, network in enumerate(networks.values()):
            confusion = np.asarray(empirical_error_rate(network, target, data).confusion, float)
            shares = np.bincount(labels[labels >= 0], minlength=len(ranks)) / (labels >= 0).sum()
            by_class = (confusion[..., None] * at_error).sum(1)
            blocks[:, i, j] = np.vstack([by_class.sum(0), by_class / np.where(shares > 0, shares, np.nan)[:, None]])
    index = pd.MultiIndex.from_product(
        [["all", *first.states[target]], list(networks)], names=["true class", "network"]
    )
    columns = pd.MultiIndex.from_product([list(sets), errors], names=["rows", "error"])
    return pd.DataFrame(100 * blocks.reshape(len(index), -1), index, columns)
