"""Tables of how far decisions miss on an ordinal target, as in Wijayatunga's Tables 1-4."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike

from jaxbn.core.inference.error import empirical_error_rate
from jaxbn.core.model.network import Network
from jaxbn.errors import JaxbnError


def ordinal_errors(networks: Mapping[str, Network], target: str, sets: Mapping[str, ArrayLike]) -> pd.DataFrame:
    """Tabulates the percentage of cases at each error: the decided class's rank less the true one's.

    Ranks are the order of the target's states. A case that a network finds impossible is in no column, so its row
    sums to less than 100.

    Args:
        networks: The networks to compare, by name.
        target: The name of the class variable.
        sets: Sets of encoded rows `[rows, variables]` by name, such as the training and the held-out ones.

    Returns:
        A frame whose rows are (true class, network), with "all" first, and whose columns are (set, error).

    Raises:
        JaxbnError: If there is no set of rows, or the networks differ in the target's states.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> table = jaxbn.ordinal_errors({"truth": network}, "Payment", {"test": data})
        >>> table.columns.tolist()
        [('test', -1), ('test', 0), ('test', 1)]
        >>> round(float(table.loc[("all", "truth"), ("test", 0)]), -1)  # the percentage decided rightly
        70.0

    References:
        Wijayatunga, *Bayesian networks for classification*, Tables 1-4.
    """
    if len({network.structure.states.get(target) for network in networks.values()}) != 1 or not sets:
        raise JaxbnError(f"Give at least one set of rows, and networks that have the same states of {target!r}.")
    structure = next(iter(networks.values())).structure
    ranks = np.arange(structure.shape(target)[-1])
    errors = np.arange(1 - len(ranks), len(ranks))
    has_error = (ranks[None] - ranks[:, None])[..., None] == errors  # The axes are true class, decision and error.
    shares = np.empty((len(ranks) + 1, len(networks), len(sets), len(errors)))
    for j, data in enumerate(sets.values()):
        labels = np.asarray(data)[:, structure.index(target)]
        for i, network in enumerate(networks.values()):
            confusion = np.asarray(empirical_error_rate(network, target, data).confusion, float)
            class_shares = np.bincount(labels[labels >= 0], minlength=len(ranks)) / (labels >= 0).sum()
            joint = (confusion[..., None] * has_error).sum(1)
            given_class = joint / np.where(class_shares > 0, class_shares, np.nan)[:, None]
            shares[:, i, j] = np.vstack([joint.sum(0), given_class])
    true_classes = ["all", *structure.states[target]]
    index = pd.MultiIndex.from_product([true_classes, list(networks)], names=["true class", "network"])
    columns = pd.MultiIndex.from_product([list(sets), errors], names=["rows", "error"])
    return pd.DataFrame(100 * shares.reshape(len(index), -1), index, columns)
