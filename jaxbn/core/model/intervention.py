"""This module defines `intervene`, which sets variables from outside by Pearl's do-operator."""

from collections.abc import Hashable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxbn.core.model.counted_tables import is_tuned
from jaxbn.core.model.encoding import state_index
from jaxbn.core.model.layout import TableRows, layout, table_of
from jaxbn.core.model.network import Network, single_or_batch
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.values import match
from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.errors import JaxbnError, listing, not_found, notify


def intervene(network: Network, settings: Mapping[str, Any]) -> Network:
    r"""Gives the network after some variables are set from outside, by Pearl's do-operator.

    A variable that is set no longer follows its parents, and every other table stays. For the settings $s$ of the
    variables $S$, the probability of a case $x$ becomes

    $$P(x \mid \operatorname{do}(s)) = [x_S = s] \prod_{i \notin S} P(x_i \mid x_{\mathrm{pa}(i)})$$

    This is the effect of acting only if the edges point from causes to their effects, and no common cause of two
    variables is left out. A classifier's graph is not of that kind. It works under `jit`, `vmap` and `grad` in the
    network's tables.

    A table row of zeros, which `estimate` leaves under `prior=0` where it had no counts, becomes uniform. That is what
    any small prior would make it. Outside `jit`, a notice names the tables in which the settings may lead to one.

    Args:
        network: A network, or a batch of them.
        settings: For each variable to set, its state. Names and states are matched as in `encode`. Under `jit` they
            are static.

    Returns:
        A network with the same structure, so that encoded rows still fit it. Every row of a set variable's table has
        all its probability at the given state. Evidence that this variable has another state is thus impossible.

    Raises:
        JaxbnError: If a variable or a state is unknown, a variable is named twice, a state is traced, or the network
            is a tuned classifier's.

    Examples:
        The severely ill get the high dose more often, so those who are seen to have it seldom recover. Giving it to
        everyone does better:

        >>> import jaxbn
        >>> states = {"illness": ["mild", "severe"], "dose": ["low", "high"], "recovery": ["no", "yes"]}
        >>> structure = jaxbn.Structure(states, {"dose": ["illness"], "recovery": ["illness", "dose"]})
        >>> recovery = [[[0.2, 0.8], [0.1, 0.9]], [[0.7, 0.3], [0.5, 0.5]]]
        >>> tables = {"illness": [0.5, 0.5], "dose": [[0.9, 0.1], [0.1, 0.9]], "recovery": recovery}
        >>> network = jaxbn.Network.from_tables(structure, tables)
        >>> high = jaxbn.encode(structure, {"dose": "high"})
        >>> round(float(jaxbn.query(network, "recovery", high)[0, 1]), 2)
        0.54
        >>> treated = jaxbn.intervene(network, {"dose": "high"})
        >>> round(float(jaxbn.query(treated, "recovery", high)[0, 1]), 2)
        0.7
    """
    if is_tuned(network):
        raise JaxbnError(
            "This network is tuned to predict, and its edges are not causes. Compare its predictions with the "
            "classifier's contrast, or count the tables of a causal graph with objective='likelihood'."
        )
    structure = network.structure
    codes = setting_codes(structure, settings)
    probs = single_or_batch(network)
    _notice_empty_rows(network, codes)
    is_set = np.zeros(structure.cells, bool)
    is_chosen = np.zeros(structure.cells, bool)
    for name, code in codes.items():
        table_of(structure, is_set, name)[...] = True
        table_of(structure, is_chosen, name)[..., code] = True
    return Network(structure, _with_point_masses(probs, layout(structure).rows, is_set, is_chosen))


def setting_codes(structure: Structure, settings: Mapping[str, Any]) -> dict[str, int]:
    """Returns each set variable's own name, with the code of its state."""
    if not hasattr(settings, "items"):
        raise JaxbnError(f"The settings must map variables to states, as in {{'dose': 'high'}}, not {settings!r}.")
    codes = {}
    for written, state in settings.items():
        [position] = match([written], structure.variables)
        if position < 0:
            raise not_found("variable", written, structure.variables)
        name = structure.variables[position]
        if name in codes:
            raise JaxbnError(f"The variable {name!r} is set twice; give it one state.")
        codes[name] = state_index(structure, name, _one_state(state, name, structure.states[name]))
    return codes


def _one_state(state: Any, name: str, states: tuple[Any, ...]) -> Any:
    """Returns a setting as a plain value, and refuses one that is traced or has several."""
    if tracing.is_traced(state):
        raise JaxbnError(f"The state to set {name!r} to must not be traced; loop over the states in Python.")
    if isinstance(state, np.ndarray | Array) and state.ndim == 0:
        state = state.item()
    if not isinstance(state, Hashable) or isinstance(state, Array):
        raise JaxbnError(f"Set {name!r} to one of its states, {listing(states)}, not to {state!r}.")
    return state


@kept_jit
def _with_point_masses(
    probs: Float[Array, "... cells"], rows: TableRows, is_set: Bool[Array, "cells"], is_chosen: Bool[Array, "cells"]
) -> Float[Array, "... cells"]:
    """Fills the rows of zeros, and then puts 1 in the chosen cells of the set tables and 0 in their others."""
    if not jnp.issubdtype(probs.dtype, jnp.floating):
        probs = probs.astype(float)
    # Left as zeros, such a row would be uniform to `query` but impossible to `predict_proba`.
    filled = rows.filled(probs.T).T
    point_masses = jnp.broadcast_to(is_chosen, probs.shape).astype(probs.dtype)
    return jnp.where(jnp.broadcast_to(is_set, probs.shape), point_masses, filled)


def _notice_empty_rows(network: Network, codes: Mapping[str, int]) -> None:
    """Names the tables below the set variables that have a row of zeros which agrees with the settings."""
    probs = tracing.concrete(network.probs)
    if probs is None or probs.all():
        return
    structure = network.structure
    affected = set(codes)
    unsupported = []
    for name in structure.order:
        if name in codes or affected.isdisjoint(structure.parents[name]):
            continue
        affected.add(name)
        at_settings = (codes.get(parent, slice(None)) for parent in structure.parents[name])
        rows = table_of(structure, probs, name)[(..., *at_settings, slice(None))]
        if not rows.any(-1).all():
            unsupported.append(name)
    if unsupported:
        notify(
            f"The settings may lead to table rows of {listing(unsupported)} that no training row reached. They are "
            "taken as uniform, so that part of the effect is a guess; an interval shows how much it matters.",
            kind="empty_rows",
        )
