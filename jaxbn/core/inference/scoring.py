"""Exact class probabilities come from table look-ups where those suffice, and from a circuit for the other rows."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jaxtyping import ArrayLike, Float, Int

from jaxbn.core.inference.blanket import Blanket, Columns, Scores, blanket
from jaxbn.core.inference.gaps import both_logs, sum_gaps
from jaxbn.core.inference.plan import full_plan
from jaxbn.core.inference.problem import read_joint, read_log_proba, solve_for_classes
from jaxbn.core.inference.routing import Route, route_for, route_for_traced, summary
from jaxbn.core.inference.soft import SoftEvidence
from jaxbn.core.inference.zeros import right_at_zeros
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.layout import layout
from jaxbn.core.model.network import Network, single
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import hardware, safe, tracing
from jaxbn.core.numerics.chunks import bucket, chunk_size, is_wide, join, map_chunks, split
from jaxbn.core.numerics.selection import counting_sort
from jaxbn.core.numerics.small_jobs import job_jit

FEWEST_APART = 1024
"""The fewest rows that an accelerator scores apart from the others, since fewer would be no quicker."""


class Logs(NamedTuple):
    """Log tables, given in place of probabilities that would underflow. Every row of a table must sum to 1."""

    values: Float[Array, "... cells"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Complete:
    """Traced rows that are known to have every feature, given in place of rows so that no sum is planned for them."""

    rows: Int[Array, "rows variables"]

    def __len__(self) -> int:
        return len(self.rows)


def rows_of(cases: Any) -> Any:
    """The array of some rows, which may be marked as `Complete`."""
    return cases.rows if isinstance(cases, Complete) else cases


def predict_proba(
    network: Network,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    *,
    soft: SoftEvidence | None = None,
    missing: Collection[str] | None = None,
) -> Float[Array, "rows classes"]:
    r"""Computes the exact probability of each class, given each row's observed values.

    For the observed values $x$ and the class $c$, this is

    $$P(c \mid x) = \frac{P(c, x)}{\sum_{c'} P(c', x)}$$

    where the values that the row lacks are summed out of $P(c, x)$. It works under `jit`, `vmap` and `grad`.

    A result that is NaN or `-inf` has a gradient of 0. At a cell of exactly 0, this function and `predict_log_proba`
    take the derivative at a tiny value instead, and `log_joint` gives 0. Pass `soft={}` to any of the three for exact
    first and second derivatives. The gradients of `marginals` and `query` are exact at such a cell.

    Args:
        network: One network. Use `jax.vmap` for a batch.
        target: The name of the class variable. Its column is ignored.
        data: Encoded rows, as from `encode`, with -1 for a missing value.
        soft: Soft evidence, as in `marginals`: for some variables' names, each state's likelihood, `[rows, states]`.
        missing: The only variables that traced rows may lack, or `()` if they are complete. It is needed only if the
            network is too large to plan for every pattern of missing values, but it also spares the sums over other
            gaps. Any other gap that would need a sum raises an error when the program runs.

    Returns:
        The probabilities, with the classes in the order of the target's states. A row of probability zero gives NaN.

    Raises:
        JaxbnError: If the target is unknown, the evidence is malformed, or the network is a batch.
        TooLargeError: If summing out the missing values needs too much memory.

    Examples:
        In the first row the ground is wet, and in the second nothing is known:

        >>> import jaxbn
        >>> import numpy as np
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
        >>> network = jaxbn.Network.from_tables(structure, {"rain": [0.8, 0.2], "wet": [[0.75, 0.25], [0, 1]]})
        >>> proba = jaxbn.predict_proba(network, "rain", np.array([[-1, 1], [-1, -1]]))
        >>> np.asarray(proba, float).round(3).tolist()
        [[0.5, 0.5], [0.8, 0.2]]

    References:
        Egmont-Petersen, Feelders and Baesens (2005), eq. 7.
    """
    if soft is not None:
        return solve_for_classes(read_joint, network, target, data, soft, missing)
    return _predicted(Partial(_proba_of), network, target, data, missing)


def predict_log_proba(
    network: Network,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    *,
    soft: SoftEvidence | None = None,
    missing: Collection[str] | None = None,
) -> Float[Array, "rows classes"]:
    """Computes the logarithm of `predict_proba`, which does not underflow however unlikely a class is.

    Args:
        network: One network. Use `jax.vmap` for a batch.
        target: The name of the class variable. Its column is ignored.
        data: Encoded rows, as from `encode`. Missing values are summed out exactly.
        soft: Soft evidence, as in `marginals`: for some variables' names, each state's likelihood, `[rows, states]`.
        missing: The only variables that may be missing. See `predict_proba` for when it is needed.

    Returns:
        The log probabilities. An impossible class gives `-inf`, and a row of probability zero gives NaN.

    Raises:
        JaxbnError: If the target is unknown, the evidence is malformed, or the network is a batch.
        TooLargeError: If summing out the missing values needs too much memory.

    Examples:
        In the first row the ground is wet, and in the second it is dry, which rules out rain:

        >>> import jaxbn
        >>> import numpy as np
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
        >>> network = jaxbn.Network.from_tables(structure, {"rain": [0.8, 0.2], "wet": [[0.75, 0.25], [0, 1]]})
        >>> logs = jaxbn.predict_log_proba(network, "rain", np.array([[-1, 1], [-1, 0]]))
        >>> np.asarray(logs, float).round(3).tolist()
        [[-0.693, -0.693], [0.0, -inf]]
    """
    if soft is not None:
        return solve_for_classes(read_log_proba, network, target, data, soft, missing)
    return _predicted(Partial(log_proba_of), network, target, data, missing)


def work_to_score(structure: Structure, target: str, data: Int[np.ndarray, "rows variables"]) -> int:
    """About how much work it is to score these rows under one network."""
    gaps = data < 0
    gaps[:, structure.index(target)] = False
    to_sum = int(gaps.any(1).sum())
    if not to_sum:
        return data.size
    return data.size + to_sum * full_plan(structure, target).cells


def _proba_of(scores: Float[Array, "rows classes 1"]) -> Float[Array, "rows classes"]:
    return safe.softmax(scores[..., 0], 1)


def log_proba_of(scores: Float[Array, "rows classes 1"]) -> Float[Array, "rows classes"]:
    return safe.log_softmax(scores[..., 0], 1)


def map_scores(
    finish: Partial,
    structure: Structure,
    probs: Float[Array, "... cells"] | Logs,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    missing: Collection[str] | None = None,
) -> Any:
    """Applies `finish` to the `Scores` of each chunk of rows, and joins the results.

    So the scores of all rows and draws are never held at once. `probs` holds one network's tables, or a batch of draws.
    """
    arguments, beyond = _planned(structure, probs, target, data, missing)
    return score(finish, probs, *arguments, beyond)


def _planned(
    structure: Structure, probs: Any, target: str, data: Any, missing: Collection[str] | None
) -> tuple[tuple[Any, Blanket, Route | None], tuple[int, ...]]:
    """Returns the `data`, `direct` and `route` of `score` as one tuple, and then its static `beyond`."""
    rows, direct, route = prepared(structure, target, data, None if isinstance(probs, Logs) else probs, missing)
    if route is None or not hardware.is_read_on_device(rows):
        return (rows, direct, route), ()
    # The counts are rounded up, so that batches with about as many gaps share a kernel.
    counts = summary(_rows_beyond_each_way, rows, route)
    return (rows, direct, route), tuple(min(len(rows), bucket(int(count), FEWEST_APART)) for count in counts)


def _predicted(finish: Partial, network: Network, target: str, data: Any, missing: Collection[str] | None) -> Array:
    """One network's `map_scores`, with a derivative that is right at a cell of 0 too."""
    probs = single(network)
    arguments, beyond = _planned(network.structure, probs, target, data, missing)
    if not tracing.is_traced(probs):
        return score(finish, probs, *arguments, beyond)
    return right_at_zeros(partial(score, finish, beyond=beyond), probs, layout(network.structure).rows, arguments)


def _rows_beyond_each_way(data: Int[Array, "rows variables"], route: Route) -> list[Int[Array, ""]]:
    """For each way but the last, how many rows need a later one."""
    way_of_row = route.ways(data)
    return [(way_of_row > way).sum() for way in range(1 if route.shortcut is None else 2)]


def prepared(
    structure: Structure, target: str, data: ArrayLike, probs: ArrayLike | None, missing: Collection[str] | None
) -> tuple[Any, Blanket, Route | None]:
    """Returns the checked rows, the look-ups and the route, which are the `data`, `direct` and `route` of `score`."""
    structure.index(target)  # This raises an error if the target is unknown.
    if isinstance(data, Complete):
        return data.rows, blanket(structure, target), None
    rows = checked(structure, data)
    known_rows = hardware.readable(rows)
    if known_rows is None:
        return rows, blanket(structure, target), route_for_traced(structure, target, rows, missing)
    return rows, blanket(structure, target), route_for(structure, target, known_rows, probs)


@partial(job_jit, static_argnames="beyond")
def score(
    finish: Callable[[Scores], Any],
    probs: Array | Logs,
    data: Array,
    direct: Blanket,
    route: Route | None,
    beyond: tuple[int, ...] = (),
) -> Any:
    """Does the work of `map_scores`. Rows that trigger the `route` take it, and `direct` looks up the others.

    A way is one means of scoring a row, as numbered by `Route.ways`. A CPU chooses the way for each chunk as it comes.
    On an accelerator each such choice would wait for the host, so each way has a loop of its own.

    For each way but the last, `beyond` is an upper bound on the number of rows that need a later way. If it is empty,
    or if every row may need the last way, an accelerator sends all rows that way.
    """
    logs = jnp.atleast_2d(probs.values).T if isinstance(probs, Logs) else safe.log(jnp.atleast_2d(probs).T)
    rows = len(data)
    draws = logs.shape[1]
    entries = direct.arrange(logs)
    any_zero = jnp.isneginf(logs).any()

    def rule_out_and_finish(scores: Scores, columns: Columns) -> Any:
        if len(direct.others.offsets):
            # The tables outside the blanket matter only if there is a zero somewhere.
            all_possible = partial(jnp.zeros, (len(scores), draws), bool)
            impossible = hardware.skip_unless(any_zero, partial(direct.ruled_out, logs, columns), all_possible)
            scores = jnp.where(impossible[:, None], -jnp.inf, scores)
        return finish(scores)

    def look_up(chunk: Int[Array, "rows variables"]) -> Any:
        columns = chunk.T.astype(jnp.int32)
        return rule_out_and_finish(direct.score(entries, columns), columns)

    # A row takes as much room as its scores or its values. With a single network, chunks are made twice as long.
    cells_per_row = max(entries.shape[1] * draws, data.shape[1])

    def look_up_all(data: Int[Array, "rows variables"]) -> Any:
        room_per_row = cells_per_row // 2 if draws == 1 else cells_per_row
        return map_chunks(look_up, data, chunk_size(len(data), room_per_row))

    if route is None:
        return look_up_all(data)

    if isinstance(probs, Logs):
        circuit_logs = jnp.stack([logs, logs], 1)
    else:
        circuit_logs = both_logs(route.rows, jnp.atleast_2d(probs).T)

    def by_route(route: Route) -> Callable[[Array], Any]:
        beside_entries = route.beside.arrange(logs)

        def sum_out(chunk: Int[Array, "rows variables"]) -> Any:
            columns = chunk.T.astype(jnp.int32)
            scores = route.beside.score(beside_entries, columns) + sum_gaps(route.circuit, circuit_logs, columns)
            return rule_out_and_finish(scores, columns)

        # A gradient recomputes each chunk's slots, and so need not keep those of all chunks.
        return sum_out if chunk_rows(route, rows) == rows else jax.checkpoint(sum_out)

    def chunk_rows(route: Route, rows: int) -> int:
        # The circuit's slots count for an eighth. That takes more memory, but gives each instruction more rows.
        return chunk_size(rows, max(cells_per_row, route.circuit.slots * draws // 8))

    def sum_out_all(route: Route, data: Int[Array, "rows variables"]) -> Any:
        return map_chunks(by_route(route), data, chunk_rows(route, len(data)))

    if beyond[-1:] == (rows,) or (is_wide() and not beyond):
        return sum_out_all(route, data)

    # A later way can score an earlier way's rows too. Rows are grouped by their way, so that few chunks are costly.
    routes = [route] if route.shortcut is None else [route.shortcut.route, route]
    way_of_row = route.ways(data)
    ways = [look_up, *map(by_route, routes)]
    size = chunk_rows(route, rows)
    if size == rows and not is_wide():
        return lax.switch(way_of_row.max(), ways, data)
    order, inverse_order = counting_sort(way_of_row, 1 + len(routes))
    if is_wide():
        loops: list[Callable[[Array], Any]] = [look_up_all, *(partial(sum_out_all, way) for way in routes)]
        groups = jnp.split(data[order], [rows - count for count in beyond])
        results = [loop(group) for loop, group in zip(loops, groups, strict=True) if len(group)]
        return jax.tree.map(lambda *parts: jnp.concatenate(parts)[inverse_order], *results)
    chunks = split(way_of_row[order], size).max(1), split(data[order], size)
    results = lax.map(lambda chunk: lax.switch(chunk[0], ways, chunk[1]), chunks)
    return jax.tree.map(lambda result: join(result, rows)[inverse_order], results)
