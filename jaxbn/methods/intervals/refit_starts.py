"""Draws the counted tables from which a tuned model's refits start."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.core.learning.counts import count_quietly
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import safe
from jaxbn.methods.intervals import weighted_rows


def counted_starts(
    key: PRNGKeyArray,
    structure: Structure,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    weights: Float[ArrayLike, "rows"],
    row_weights: Float[ArrayLike, "draws rows"],
) -> Float[Array, "draws cells"]:
    """Draws tables as "weighted_rows" does, one for each set of `row_weights`, under the priors that have a pull."""
    counts = count_quietly(structure, data, weights)
    resampled = jax.lax.map(lambda drawn: count_quietly(structure, data, drawn).cells, jnp.asarray(row_weights))
    # The shared part of a cell's weight must have a mean and a variance of its count less the unshared rows.
    total = counts.cells[None]
    shared = jnp.maximum(total - weighted_rows.UNSHARED, 0)
    drawn = shared + (resampled - total) * jnp.sqrt(safe.divide(shared, total))
    return weighted_rows.complete(key, counts, target, jnp.maximum(drawn, 0), families=1).probs
