"""Error bars for a learned graph, from learning it again on resampled rows."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.core.learning.constraints import Constraints, Edges
from jaxbn.core.learning.equivalence import compelled, directed
from jaxbn.core.learning.graphs import States
from jaxbn.core.learning.scorer import BATCH, Scorer
from jaxbn.core.learning.search import from_matrix, notice_dependent_gaps
from jaxbn.core.learning.tabu import search
from jaxbn.core.model.structure import MAX_N, Structure
from jaxbn.core.numerics.binomial import draw_binomial
from jaxbn.core.numerics.chunks import Progress, bucket
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.wilson import wilson_interval
from jaxbn.errors import JaxbnError, check_count, check_share, listing

NUMBERS_TOGETHER = 2**25
"""About how many numbers the replicates that advance together may hold, for their rows or their pairs of variables."""


def edge_strengths(
    key: PRNGKeyArray,
    states: States,
    data: Int[ArrayLike, "rows variables"],
    score: str = "bic",
    *,
    replicates: int = 200,
    required: Edges = (),
    forbidden: Edges = (),
    max_parents: int | None = None,
    weights: Float[ArrayLike, "rows"] | None = None,
    equivalent_sample_size: float = 1.0,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Measures how often each edge, and each direction, is learned from resampled rows.

    Each replicate takes every case a Poisson number of times, with mean 1, and runs the search of `learn_structure`.
    It breaks ties in a random order of the variables. An edge that points the other way in an equivalent graph, within
    the required and forbidden edges, counts half for each direction.

    A strength says how stable an edge is, and is not the probability that the edge is real. Resampling adds its own
    noise to that of the rows, so it overstates weak edges.

    Args:
        key: The random key.
        states: Each variable's states, by name.
        data: The encoded rows, with -1 for a missing value.
        score: "bic" or "bdeu".
        replicates: How many times to resample.
        required: The (parent, child) edges that every graph must have.
        forbidden: The (parent, child) edges that none may have.
        max_parents: The most parents that a variable may have.
        weights: How many cases each row stands for. It is the cases that are resampled.
        equivalent_sample_size: The weight of BDeu's prior, in rows.
        progress: A function that is called with the number of replicates just finished.

    Returns:
        A frame with a line for each ordered pair of variables, `from` and `to`, strongest first. `strength` is the
        share of replicates that link them either way. `direction` is the share of those that point from `from` to
        `to`, or 0 if there are none. The other columns give the Monte Carlo error, which more replicates would
        reduce: `strength_se` and `direction_se` are standard errors, and `lower` and `upper` are the ends of the
        strength's 95% Wilson interval.

    Raises:
        JaxbnError: As for `learn_structure`.

    Examples:
        With just two variables, no rows can show which way the edge points.

        >>> import jax
        >>> import jaxbn
        >>> states = {"rain": ["no", "yes"], "wet": ["no", "yes"]}
        >>> data = [[0, 0], [0, 1], [1, 1]]
        >>> strengths = jaxbn.edge_strengths(jax.random.key(0), states, data, weights=[60, 10, 30], replicates=20)
        >>> strengths[["from", "to", "strength", "direction"]].to_numpy().tolist()
        [['rain', 'wet', 1.0, 0.5], ['wet', 'rain', 1.0, 0.5]]

    References:
        Friedman, Goldszmidt and Wyner (1999).
    """
    replicates = check_count(replicates, "replicates")
    constraints = Constraints.of(states, required, forbidden, max_parents)
    scorer = Scorer.of(Structure(states, {}), data, weights, score, equivalent_sample_size).with_candidates()
    notice_dependent_gaps(states, data, weights)
    variables = len(states)
    cases = scorer.rows.weights[0].astype(float) * scorer.rows.unit
    numbers_per_replicate = variables * max(len(cases) // 2, 16 * variables)
    together = int(np.clip(NUMBERS_TOGETHER // numbers_per_replicate, 1, BATCH))
    # Nearly every resample has fewer distinct rows than this, so all can share a compiled kernel.
    expected_rows = -np.expm1(-np.asarray(cases)).sum()
    usual_rows = int(expected_rows + 4 * np.sqrt(expected_rows))

    # These count the replicates in which the edge must point this way, and those in which it may point either way.
    fixed = np.zeros((variables, variables))
    either = np.zeros((variables, variables))
    for start in range(0, replicates, together):
        count = min(together, replicates - start)
        drawn, uniforms = jax.device_get(_resample(key, start, count, cases, together, variables))
        most_drawn_rows = int(np.count_nonzero(drawn, 1).max())
        room = bucket(max(usual_rows, most_drawn_rows), least=256, steps=32)
        for edges in search(scorer.resampled(drawn, room), constraints, ranks=np.argsort(uniforms[:count])):
            is_fixed = compelled(edges, known=~constraints.allowed.T | constraints.required)
            is_open = edges & ~is_fixed
            fixed += is_fixed
            either += is_open | is_open.T
        if progress:
            progress(count)
    return _as_frame(list(states), fixed, either, replicates)


@partial(kept_jit, static_argnames=("room", "variables"))
def _resample(
    key: PRNGKeyArray, start: int, count: int, cases: Float[Array, "rows"], room: int, variables: int
) -> tuple[Int[Array, "room rows"], Float[Array, "room variables"]]:
    """Draws weights, and a uniform number for each variable, for `count` replicates. The rest of the room is zeros."""

    def draw(position: Int[Array, ""], results: tuple[Array, Array]) -> tuple[Array, Array]:
        for_rows, for_order = jax.random.split(jax.random.fold_in(key, start + position))
        # A binomial of `MAX_N` trials is as good as Poisson, and this sampler stays accurate for large weights.
        weights = draw_binomial(for_rows, jnp.full(len(cases), MAX_N, jnp.int32), cases / MAX_N).astype(jnp.int32)
        uniforms = jax.random.uniform(for_order, (variables,))
        return results[0].at[position].set(weights), results[1].at[position].set(uniforms)

    return jax.lax.fori_loop(0, count, draw, (jnp.zeros((room, len(cases)), jnp.int32), jnp.zeros((room, variables))))


def _as_frame(names: list[str], fixed: np.ndarray, either: np.ndarray, replicates: int) -> pd.DataFrame:
    linked = fixed + fixed.T + either
    strength = linked / replicates
    linked = np.maximum(linked, 1)
    direction = (fixed + either / 2) / linked
    direction_variance = np.maximum((fixed + either / 4) / linked - direction**2, 0)
    lower, upper = wilson_interval(strength, replicates)
    pairs = np.nonzero(~np.eye(len(names), dtype=bool))
    frame = pd.DataFrame(
        {
            "from": [names[parent] for parent in pairs[0]],
            "to": [names[child] for child in pairs[1]],
            "strength": strength[pairs],
            "direction": direction[pairs],
            "strength_se": np.sqrt(strength * (1 - strength) / replicates)[pairs],
            "direction_se": np.sqrt(direction_variance / linked)[pairs],
            "lower": np.clip(lower, 0, strength)[pairs],
            "upper": np.clip(upper, strength, 1)[pairs],
        }
    )
    return frame.sort_values(["strength", "direction"], ascending=False, ignore_index=True)


def average_structure(states: States, strengths: pd.DataFrame, threshold: float = 0.5) -> Structure:
    """Builds the graph of the edges whose strength is above a threshold.

    An edge points the way that at least two thirds of its replicates do, unless stronger edges would then form a cycle
    with it. Other edges are directed so as to give no variable two unlinked parents, where that is possible. An edge is
    left out if it would have to point a way that no replicate supports, so no forbidden edge appears. A variable may
    end up with more parents than it had in any one replicate.

    Args:
        states: Each variable's states, by name.
        strengths: The result of `edge_strengths`, or some of its lines.
        threshold: The strength that an edge must exceed.

    Returns:
        The `Structure`.

    Raises:
        JaxbnError: If the frame lacks a column or names an unknown variable, or the threshold is not between 0 and 1.

    Examples:
        >>> import jaxbn
        >>> import pandas as pd
        >>> lines = [("rain", "wet", 0.9, 0.8), ("wet", "cold", 0.3, 1.0)]
        >>> strengths = pd.DataFrame(lines, columns=["from", "to", "strength", "direction"])
        >>> jaxbn.average_structure(dict.fromkeys(["rain", "wet", "cold"], [0, 1]), strengths).edges
        (('rain', 'wet'),)
    """
    check_share(threshold, "threshold", 0.5)
    check_strengths(strengths)
    empty = Structure(states, {})
    parents, children = (np.array(list(map(empty.index, strengths[end])), int) for end in ("from", "to"))
    strength = np.zeros((len(states), len(states)))
    strength[parents, children] = strength[children, parents] = strengths["strength"]
    direction = np.zeros_like(strength)
    direction[children, parents] = 1 - strengths["direction"]
    direction[parents, children] = strengths["direction"]
    return from_matrix(states, directed(strength > threshold, strength, direction) & (direction > 0))


def check_strengths(strengths: pd.DataFrame, *further_columns: str) -> None:
    """Raises unless this is a frame with bnlearn's four columns, and any further ones."""
    needed = ["from", "to", "strength", "direction", *further_columns]
    if absent := [name for name in needed if name not in getattr(strengths, "columns", ())]:
        raise JaxbnError(f"Expected the frame that edge_strengths returns, but this has no column {listing(absent)}.")
