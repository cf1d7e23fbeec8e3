"""A case's running log-odds in a network with a hidden variable, as its values are taken one by one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.fitted.model import Model
from jaxbn.model.layout import Lookup, layout, span
from jaxbn.numerics.chunks import bucket
from jaxbn.numerics.selection import take


def running_log_odds(model: Model, tables: Array, order: list[str], data: np.ndarray, states: np.ndarray) -> np.ndarray:
    """`[turns, rows, networks]`: the log-odds of `states[rows, 2]` given the variables of `order` up to each turn.

    `tables` is `[cells, networks]`, in float64. Only look-ups are used, so a row's results are right only until it
    has a value whose parent is missing.
    """
    structure = model.structure
    hidden = str(model.hidden)
    lookup = layout(structure).lookup.select([structure.index(name) for name in order])
    # The hidden variable is the first parent of each feature, so its state has the largest stride.
    strides = np.array([structure.size(name) // len(structure.states[hidden]) for name in order])
    size = bucket(len(data), 16)
    both = np.repeat(np.pad(data.astype(np.int32), ((0, size - len(data)), (0, 0))), 2, 0)
    both[:, structure.index(model.target)] = np.pad(states, ((0, size - len(data)), (0, 0))).ravel()
    both[:, structure.index(hidden)] = 0
    host = np.asarray(tables)
    shape = (len(model.classes), -1, tables.shape[1])
    start = host[span(structure, model.target), None] * host[span(structure, hidden)].reshape(shape)
    with jax.enable_x64(True):
        found = _forward(tables, lookup, strides, both.T, start[both[:, structure.index(model.target)]])
    return np.asarray(found)[:, : len(data)]


@jax.jit
def _forward(tables: Array, lookup: Lookup, strides: Array, columns: Array, start: Array) -> Array:
    """`tables` is `[cells, networks]`, and `start[2 * rows, hidden states, networks]` the joint with no value known."""

    def take_in(joint: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        cells, stride = step
        chances = take(tables, jnp.maximum(cells, 0)[:, None] + stride * jnp.arange(joint.shape[1])[None])
        joint = jnp.where(cells[:, None, None] < 0, joint, joint * chances)
        totals = joint.sum(1, keepdims=True)
        return joint / totals, jnp.log(totals[::2, 0] / totals[1::2, 0])

    return jnp.cumsum(lax.scan(take_in, start, (lookup.find(columns, -1), strides))[1], 0)
