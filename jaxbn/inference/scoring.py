"""Exact class probabilities: look-ups where they suffice, elimination for the other rows."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxbn.inference.blanket import Blanket, blanket
from jaxbn.inference.gaps import both_logs, sum_gaps
from jaxbn.inference.routing import Route, route_for, route_for_traced
from jaxbn.model.encoding import checked
from jaxbn.model.network import Network, single
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe
from jaxbn.numerics.chunks import chunk_size, in_place, join, split


class Logs(NamedTuple):
    """Log tables, given in place of probabilities that would underflow. Every row sums to 1."""

    values: Array


def predict_proba(network: Network, target: str, data: ArrayLike, *, missing: Collection[str] | None = None) -> Array:
    """P(target | row), `[rows, classes]`: eq. 7 of Egmont-Petersen et al. (2005).

    Missing values are summed out exactly and the target's column is ignored. A row of probability zero
    gives NaN. `missing` names the only variables that may be missing. It is needed just where `data` is
    traced and the network is too large to plan for every pattern.

    >>> import numpy as np
    >>> structure = Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
    >>> network = Network.from_tables(structure, {"rain": [0.8, 0.2], "wet": [[0.75, 0.25], [0, 1]]})
    >>> np.asarray(predict_proba(network, "rain", np.array([[-1, 1], [-1, -1]]))).round(3)
    array([[0.5, 0.5],
           [0.8, 0.2]], dtype=float32)
    """
    return map_scores(Partial(_proba), network.structure, single(network), target, data, missing)


def predict_log_proba(
    network: Network, target: str, data: ArrayLike, *, missing: Collection[str] | None = None
) -> Array:
    """The logarithm of `predict_proba`, which does not underflow."""
    return map_scores(Partial(log_proba_of), network.structure, single(network), target, data, missing)


def _proba(scores: Array) -> Array:
    return safe.softmax(scores[..., 0], 1)


def log_proba_of(scores: Array) -> Array:
    return safe.log_softmax(scores[..., 0], 1)


def map_scores(
    finish: Partial,
    structure: Structure,
    probs: Array | Logs,
    target: str,
    data: ArrayLike,
    missing: Collection[str] | None = None,
) -> Any:
    """Apply `finish` to the log scores `[rows, classes, draws]` of each chunk of rows, and join the results.

    `probs` is `[cells]` or `[draws, cells]`. Scores are exact up to a constant for each row and draw.
    """
    known = None if isinstance(probs, Logs) else safe.concrete(probs)
    return score(finish, probs, *prepared(structure, target, data, known, missing))


def prepared(
    structure: Structure, target: str, data: ArrayLike, probs: np.ndarray | None, missing: Collection[str] | None
) -> tuple[Any, Blanket, Route | None]:
    """The last three arguments of `score`."""
    structure.index(target)
    rows = checked(structure, data)
    host = safe.concrete(rows)
    route = (
        route_for_traced(structure, target, rows, missing)
        if host is None
        else route_for(structure, target, host, probs)
    )
    return rows, blanket(structure, target), route


@jax.jit
def score(
    finish: Callable[[Array], Any], probs: Array | Logs, data: Array, direct: Blanket, route: Route | None
) -> Any:
    """`map_scores`, once the look-ups and the route are chosen."""
    logs = jnp.atleast_2d(probs.values if isinstance(probs, Logs) else safe.log(probs)).T
    rows = len(data)
    draws = logs.shape[1]
    entries = direct.arrange(logs)
    any_zero = jnp.isneginf(logs).any()

    def conclude(scores: Array, columns: Array) -> Any:
        if len(direct.others.offsets):
            none = jnp.zeros((len(scores), draws), bool)
            out = lax.cond(any_zero, lambda: direct.ruled_out(logs, columns), lambda: none)
            scores = jnp.where(out[:, None], -jnp.inf, scores)
        return finish(scores)

    def look_up(chunk: Array) -> Any:
        columns = chunk.T.astype(jnp.int32)
        return conclude(direct.score(entries, columns), columns)

    per_row = max(entries.shape[1] * draws, data.shape[1])
    if route is None:
        return in_place(look_up, data, chunk_size(rows, per_row // (2 if draws == 1 else 1)))

    beside_entries = route.beside.arrange(logs)
    for_circuit = (
        jnp.stack([logs] * 2, 1) if isinstance(probs, Logs) else both_logs(route.rows, jnp.atleast_2d(probs).T)
    )

    @jax.checkpoint
    def sum_out(chunk: Array) -> Any:
        columns = chunk.T.astype(jnp.int32)
        scores = route.beside.score(beside_entries, columns) + sum_gaps(route.circuit, for_circuit, columns)
        return conclude(scores, columns)

    # Put the rows that need elimination first, so that only their chunks pay for it.
    needs = ((data < 0) & route.triggers).any(1)
    order = jnp.argsort(~needs)
    place = jnp.zeros_like(order).at[order].set(jnp.arange(rows, dtype=order.dtype), unique_indices=True)
    size = chunk_size(rows, max(per_row, route.circuit.slots * draws // 8))
    chunks = split(needs[order], size).any(1), split(data[order], size)
    parts = lax.map(lambda chunk: lax.cond(chunk[0], sum_out, look_up, chunk[1]), chunks)
    return jax.tree.map(lambda part: join(part, rows)[place], parts)
