"""Follows a case's log-odds through a network with a hidden variable, as its values are taken in one by one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbn.fitted.model import Data, Model
from jaxbn.model.layout import Lookup, layout, span
from jaxbn.numerics.chunks import bucket
from jaxbn.numerics.selection import take


def running_log_odds(
    model: Model, tables: Float[Array, "cells networks"], order: list[str], data: Data, pairs: Int[np.ndarray, "rows 2"]
) -> Float[np.ndarray, "steps rows networks"]:
    """The log-odds of each row's pair of target states, given the variables of `order` up to each step.

    The `tables` are in float64. Only look-ups are used, so a row's results are right only until it has a value whose
    parent is missing.
    """
    structure = model.structure
    hidden = str(model.hidden)
    lookup = layout(structure).lookup.select([structure.index(name) for name in order])
    # The hidden variable is the first parent of each feature, so its state has the largest stride.
    strides = np.array([structure.size(name) // len(structure.states[hidden]) for name in order])
    padding = ((0, bucket(len(data), 16) - len(data)), (0, 0))  # Near sizes then share a compiled kernel.
    # Each row comes twice in succession, once with each state of its pair.
    target_states = np.pad(pairs, padding).ravel()
    doubled = np.repeat(np.pad(data.astype(np.int32), padding), 2, 0)
    doubled[:, structure.index(model.target)] = target_states
    doubled[:, structure.index(hidden)] = 0
    on_host = np.asarray(tables)
    hidden_given_class = on_host[span(structure, hidden)].reshape(len(model.classes), -1, tables.shape[1])
    prior_joint = on_host[span(structure, model.target), None] * hidden_given_class
    with jax.enable_x64(True):
        log_odds = _forward(tables, lookup, strides, doubled.T, prior_joint[target_states])
    return np.asarray(log_odds)[:, : len(data)]


@jax.jit
def _forward(
    tables: Float[Array, "cells networks"],
    lookup: Lookup,
    strides: Int[Array, "steps"],
    columns: Int[Array, "variables 2*rows"],
    prior_joint: Float[Array, "2*rows hidden_states networks"],
) -> Float[Array, "steps rows networks"]:
    """The forward algorithm over the hidden states. `prior_joint` is P(class, hidden state) with no value known."""

    def take_in(joint: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        cells, stride = step  # A cell is that of the first hidden state, or -1 for a gap.
        likelihoods = take(tables, jnp.maximum(cells, 0)[:, None] + stride * jnp.arange(joint.shape[1])[None])
        joint = jnp.where(cells[:, None, None] < 0, joint, joint * likelihoods)
        totals = joint.sum(1, keepdims=True)
        return joint / totals, jnp.log(totals[::2, 0] / totals[1::2, 0])

    _, log_ratios = lax.scan(take_in, prior_joint, (lookup.find(columns, -1), strides))
    return jnp.cumsum(log_ratios, 0)
