"""Walker's alias method, which draws one of many outcomes with a single look-up.

The outcomes' masses are shared out among as many buckets of equal mass, with at most two outcomes in each. A bucket
holds its own outcome up to a threshold, and another, its alias, above that. Masses are whole numbers, so this is exact.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, UInt32

from jaxbn.core.numerics.selection import take

BITS = 8
"""An outcome fits in a byte, which leaves the rest of a 32-bit entry for the threshold."""
OUTCOMES = 2**BITS
TOTAL = 2**31
"""The masses of one distribution add up to this, so that any sum of them fits in an unsigned 32-bit integer."""
BUCKET = TOTAL // OUTCOMES


def masses_of(probs: Float[Array, "rows outcomes"], uniforms: Float[Array, "rows outcomes"]) -> UInt32[Array, "..."]:
    """Turns distributions into whole masses. Rounding at random keeps even the tiniest right on average, and 0 at 0."""
    masses = jnp.floor(probs * float(TOTAL) + uniforms).astype(jnp.uint32)
    # The likeliest outcome makes up the total. Unsigned integers wrap around, so the difference may be negative too.
    difference = jnp.uint32(TOTAL) - masses.sum(1, dtype=jnp.uint32, keepdims=True)
    is_likeliest = jnp.arange(OUTCOMES)[None] == masses.argmax(1, keepdims=True)
    return jnp.where(is_likeliest, masses + difference, masses)


def table_of(masses: UInt32[Array, "rows outcomes"]) -> UInt32[Array, "rows outcomes"]:
    """Returns each bucket's threshold, with its alias in the low byte.

    Outcomes with more than a bucket's mass are heavy. In turn, each tops up the next light buckets until its surplus is
    spent. What it gave beyond that leaves its own bucket short, and the next heavy outcome makes that up.
    """
    is_heavy = masses > BUCKET
    deficit = jnp.where(is_heavy, 0, BUCKET - masses)
    deficits = deficit.cumsum(1, dtype=jnp.uint32)
    surpluses = jnp.where(is_heavy, masses - BUCKET, 0).cumsum(1, dtype=jnp.uint32)
    aliases = jax.vmap(partial(jnp.searchsorted, side="right"))(
        surpluses, jnp.where(is_heavy, surpluses, deficits - deficit)
    )
    overspent = jnp.take_along_axis(deficits, jax.vmap(jnp.searchsorted)(deficits, surpluses), 1) - surpluses
    thresholds = jnp.where(is_heavy, BUCKET - overspent, masses)
    # A full bucket never uses its alias, which may lie past the last outcome.
    return thresholds << BITS | aliases.astype(jnp.uint32) % OUTCOMES


def draw(table: UInt32[Array, "rows outcomes"], row: Int[Array, "draws"], words: UInt32[Array, "draws"]) -> Array:
    """Draws an outcome from each given row of the table, with one random word each."""
    bucket = words % OUTCOMES
    entry = take(table.ravel(), row.astype(jnp.uint32) * OUTCOMES + bucket)
    return jnp.where((words >> BITS) % BUCKET < entry >> BITS, bucket, entry % OUTCOMES)
