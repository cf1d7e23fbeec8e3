"""Ready-made parametrisations for `tune`: noisy-OR tables, and tables that are tied together."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import logit
from jaxtyping import Array, Float

from jaxbn.core.model.network import Network, single
from jaxbn.core.model.structure import Structure
from jaxbn.errors import JaxbnError, listing

LEAST_CHANCE = 0.01
"""A noisy-OR starts with its chances at least this far from 0 and 1, where their log-odds can still move."""

Params = dict[str, Any]


def noisy_or(network: Network, variables: str | Collection[str]) -> tuple[Params, Callable[[Params], Network]]:
    r"""Gives some variables noisy-OR tables, and leaves the other tables free.

    Such a variable has two states, and its second means that it is present. A parent is absent in its first
    state. Each other state $x_i$ of parent $i$ causes the variable by itself, with the chance $q_i(x_i)$, so

    $$P(\text{absent} \mid x) = (1 - \ell) \prod_i \bigl(1 - q_i(x_i)\bigr)$$

    where the leak $\ell$ stands for all other causes. The table then has one parameter for each cause, and not one for
    each combination of them.

    Args:
        network: The network to start from. The chances are read from the table rows with at most one parent present.
        variables: The name of one variable, or several.

    Returns:
        The parameters and their `build`, for `tune`. The parameters map each variable's name to its log table. For a
        noisy-OR they have instead the log-odds of its "leak", and in "links" those of each parent's causing states.

    Raises:
        JaxbnError: If a variable is unknown, or does not have two states.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> states = {name: ["no", "yes"] for name in ("cold", "flu", "fever")}
        >>> graph = jaxbn.Structure(states, {"fever": ["cold", "flu"]})
        >>> fever = [[[0.9, 0.1], [0.18, 0.82]], [[0.45, 0.55], [0.09, 0.91]]]
        >>> network = jaxbn.Network.from_tables(graph, {"cold": [0.7, 0.3], "flu": [0.9, 0.1], "fever": fever})
        >>> params, build = jaxbn.noisy_or(network, "fever")
        >>> round(float(jax.nn.sigmoid(params["fever"]["links"]["flu"][0])), 2)
        0.8

    References:
        Pearl (1988), and Henrion (1989) for the leak.
    """
    structure = network.structure
    names = (variables,) if isinstance(variables, str) else tuple(variables)
    params = _log_tables(network)
    for name in names:
        structure.index(name)  # This refuses an unknown variable.
        if len(structure.states[name]) != 2:
            raise JaxbnError(f"A noisy-OR has two states, and {name!r} has {len(structure.states[name])}.")
        absent = jnp.maximum(jnp.asarray(network.table(name))[..., 0], LEAST_CHANCE)
        without_causes = absent.ravel()[0]
        links = {}
        for axis, parent in enumerate(structure.parents[name]):
            only_this_parent = tuple(slice(1, None) if other == axis else 0 for other in range(absent.ndim))
            alone = absent[only_this_parent]
            links[parent] = _log_odds(1 - alone / without_causes)
        params[name] = {"leak": _log_odds(1 - without_causes), "links": links}
    return params, _Build(structure, noisy=names)


def tied_tables(network: Network, *groups: Sequence[str]) -> tuple[Params, Callable[[Params], Network]]:
    """Makes the variables of each group share one table, and leaves the other tables free.

    That suits repeated measurements of one thing, or the steps of a Markov chain.

    Args:
        network: The network to start from. A shared table starts as the mean of its group's.
        *groups: Each has the names of variables whose tables have the same shape. Parents are matched by their order.

    Returns:
        The parameters and their `build`, for `tune`. The parameters map each variable's name to its log table. A shared
        one is under the name of its group's first variable.

    Raises:
        JaxbnError: If a variable is unknown or is named twice, or a group's tables differ in shape.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> graph = jaxbn.naive_bayes({name: ["no", "yes"] for name in ("ill", "test", "retest")}, "ill")
        >>> params, build = jaxbn.tied_tables(jaxbn.random_network(jax.random.key(0), graph), ["test", "retest"])
        >>> list(params), bool((build(params).table("test") == build(params).table("retest")).all())
        (['ill', 'test'], True)
    """
    structure = network.structure
    params = _log_tables(network)
    first_of: dict[str, str] = {}
    for group in groups:
        if isinstance(group, str) or not group or not all(isinstance(name, str) for name in group):
            raise JaxbnError(
                f"Give each group as a list of names, as in tied_tables(network, ['a', 'b']), not {group!r}."
            )
        for name in group:
            structure.index(name)  # This refuses an unknown variable.
            if name in first_of:
                raise JaxbnError(f"{name!r} is named twice; put each variable in one group.")
            first_of[name] = group[0]
            del params[name]
        if len({structure.shape(name) for name in group}) > 1:
            raise JaxbnError(f"The tables of {listing(group)} differ in shape, so they cannot be tied.")
        params[group[0]] = jnp.log(jnp.stack([network.table(name) for name in group]).mean(0))
    return params, _Build(structure, tied=tuple(first_of.items()))


def _log_tables(network: Network) -> Params:
    single(network)  # This refuses a batch.
    return {name: jnp.log(network.table(name)) for name in network.structure.variables}


def _log_odds(chance: Float[Array, "..."]) -> Float[Array, "..."]:
    return logit(jnp.clip(chance, LEAST_CHANCE, 1 - LEAST_CHANCE))


@dataclass(frozen=True)
class _Build:
    """A `build` function for `tune`. Two that describe the same tables are equal, so they share compiled steps."""

    structure: Structure
    noisy: tuple[str, ...] = ()
    tied: tuple[tuple[str, str], ...] = ()
    """Each tied variable, with the one whose parameters it uses."""

    def __call__(self, params: Params) -> Network:
        first_of = dict(self.tied)
        tables = [
            self._noisy_or(name, **params[name]) if name in self.noisy else _softmax(params[first_of.get(name, name)])
            for name in self.structure.variables
        ]
        return Network(self.structure, jnp.concatenate([table.ravel() for table in tables]))

    def _noisy_or(self, name: str, leak: Array, links: dict[str, Array]) -> Float[Array, "... 2"]:
        log_absent = jax.nn.log_sigmoid(-leak)
        for parent in self.structure.parents[name]:
            # Each parent adds an axis. Its first state causes nothing, so the log of not causing is 0 there.
            log_not_caused = jnp.pad(jax.nn.log_sigmoid(-links[parent]), (1, 0))
            log_absent = log_absent[..., None] + jnp.expand_dims(log_not_caused, range(log_absent.ndim))
        return jnp.stack([jnp.exp(log_absent), -jnp.expm1(log_absent)], -1)


def _softmax(logs: Float[Array, "... states"]) -> Float[Array, "... states"]:
    """Turns log rows into probabilities. A row that no data reached has only logs of zero, and becomes uniform."""
    return jax.nn.softmax(jnp.where(jnp.isneginf(logs).all(-1, keepdims=True), 0, logs))
