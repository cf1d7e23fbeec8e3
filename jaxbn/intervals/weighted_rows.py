"""The default interval's networks: a Bayesian bootstrap of the training rows, under a range of priors.

Giving each row an Exp(1) weight makes a cell of n rows Gamma(n), and so each table Dirichlet. Unlike
independent Dirichlets, it keeps the correlation between tables that a wrong graph leaves.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbn.errors import TooLargeError, check_count
from jaxbn.intervals.priors import Groups, groups, prior_of_draw, pull
from jaxbn.learning.counts import Counts, add_rows, count
from jaxbn.model.encoding import checked
from jaxbn.model.layout import Lookup, layout
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import random
from jaxbn.numerics.chunks import join, split

DEFAULT_DRAWS = 400
MAX_DRAWN_CELLS = 2**27
UNSHARED = 3
"""This many rows' worth of each cell's weight is drawn apart from all other cells.

A model file holds the shared part. Without this, a cell of one row would show that row's weights, and
through them its other cells.
"""


def plausible_networks(
    key: Array, structure: Structure, target: str, data: ArrayLike, draws: int = DEFAULT_DRAWS
) -> Network:
    """A batch of networks that the training `data` leaves plausible, for intervals on `target`."""
    first, second = jax.random.split(key)
    counts = count(structure, data)
    return complete(second, counts, target, shared_weights(first, counts, data, draws))


def independent_networks(key: Array, counts: Counts, target: str, draws: int) -> Network:
    """Plausible networks from counts alone, with the tables independent: right if the graph is."""
    check_draws(counts.structure, draws)
    first, second = jax.random.split(key)
    shapes = jnp.tile(jnp.maximum(counts.cells.astype(float) - UNSHARED, 0), (draws, 1))
    shared = jnp.where(shapes > 0, _gammas(random.secret_of(first), jnp.where(shapes > 0, shapes, 1)), 0)
    return complete(second, counts, target, shared)


def check_draws(structure: Structure, draws: int) -> None:
    check_count(draws, "draws")
    if structure.cells * draws > MAX_DRAWN_CELLS:
        largest = max(structure.variables, key=structure.size)
        raise TooLargeError(
            f"{draws:,} draws of {structure.cells:,} table cells is past the limit of {MAX_DRAWN_CELLS:,} "
            f"numbers ({largest!r} has the largest table); use fewer draws or bins, or a simpler graph."
        )


def shared_weights(key: Array, counts: Counts, data: ArrayLike, draws: int) -> Array:
    """`[draws, cells]`: each cell's sum of row weights, thinned to Gamma(n - UNSHARED)."""
    structure = counts.structure
    check_draws(structure, draws)
    return _shared_weights(key, layout(structure).lookup, counts.cells, checked(structure, data), int(draws))


def complete(key: Array, counts: Counts, target: str, shared: ArrayLike) -> Network:
    """Networks from `shared_weights`, by adding the unshared weight and each draw's prior."""
    return Network(counts.structure, _complete(key, groups(counts.structure, target), counts.cells, shared))


@partial(jax.jit, static_argnames="draws")
def _shared_weights(key: Array, lookup: Lookup, counts: Array, data: Array, draws: int) -> Array:
    dtype = jnp.result_type(float)
    for_rows, for_cells = jax.random.bits(key, (2, 2), jnp.uint32)
    chunks = split(data, max(1, min(len(data), 512)), fill=-1)

    def add(totals: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        number, chunk = step
        # Centred, so that float32 sums stay accurate however many rows there are.
        excess = -jnp.log(random.uniform(for_rows, number, (len(chunk), draws), dtype)) - 1
        return add_rows(totals, lookup, chunk, excess), None

    excess = lax.scan(add, jnp.zeros((len(counts), draws), dtype), (jnp.arange(len(chunks)), chunks))[0]
    n = counts.astype(dtype)
    shapes = jnp.stack([jnp.maximum(n - UNSHARED, 1), jnp.full_like(n, UNSHARED)])
    kept, dropped = _gammas(for_cells, jnp.broadcast_to(shapes[:, None], (2, draws, len(n))))
    return jnp.where(n[None] > UNSHARED, jnp.maximum(n[None] + excess.T, 0) * kept / (kept + dropped), 0)


@jax.jit
def _complete(key: Array, groups: Groups, counts: Array, shared: Array) -> Array:
    n, draws = counts.astype(shared.dtype), len(shared)
    positions = (jnp.arange(draws, dtype=n.dtype)[:, None] + 0.5) / draws
    shapes = jnp.minimum(n, UNSHARED)[None] + prior_of_draw(pull(groups, n)[None], positions)
    weights = (shared + _gammas(random.secret_of(key), shapes)).T
    return (weights / groups.rows.total(weights)).T


def _gammas(secret: Array, shapes: Array) -> Array:
    """Gamma draws in blocks, since each block repeats until its last draw is accepted."""
    blocks = split(shapes.ravel(), min(shapes.size, 2048), fill=1)
    drawn = lax.map(lambda step: random.gamma(secret, *step), (jnp.arange(len(blocks)), blocks))
    return join(drawn, shapes.size).reshape(shapes.shape)
