"""Bounds on the distance from an approximate sampling distribution to the exact one, which is simulated."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxbn.core.numerics.compiling import kept_jit

Ends = tuple[Float[Array, "..."], Float[Array, "..."]]
"""A lower bound and an upper bound."""


class ErrorBound(NamedTuple):
    r"""How far an approximate sampling distribution is from the exact one.

    Each field is a pair of a lower and an upper bound, and all of them hold together with the confidence that was asked
    for. Below, $G$ is the approximation's `cdf`, and $F$ is that of the exact estimate, given that it is not 0/0.

    Attributes:
        gap: The largest gap $\max_x |G(x) - F(x)|$. No value of `cdf` is wrong by more. It is large wherever a likely
            value of the estimate is moved, however slightly.
        shift: The mean absolute shift of the quantiles, $\int_0^1 |G(x) - F(x)| \, dx$, which is the Wasserstein
            distance. It is in the units of the estimate, and `mean` is not wrong by more.
        undefined: The absolute error of the result's `undefined`, the chance of 0/0.

    Examples:
        Three bins move the estimates of the paper's worked example by about 0.05 on average:

        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> result = jaxbn.sampling_distribution(network, "Payment", "c", case, 100, "enumeration", bins=3)
        >>> lower, upper = result.error_bound(jax.random.key(0)).shift
        >>> bool(0.04 < lower < upper < 0.06)
        True
    """

    gap: Ends
    shift: Ends
    undefined: Ends


@kept_jit
def bounds_from_band(
    points: Float[Array, "points"],
    cdfs: tuple[Float[Array, "points"], Float[Array, "points"]],
    undefined: Float[Array, ""],
    is_defined: Bool[Array, "draws"],
    confidence: float,
) -> ErrorBound:
    """Bounds the distances from a band around the simulated distribution function, which holds the exact one.

    `cdfs` are the approximate function and the simulated one, at all the `points` where either steps, in order from 0
    to 1. `undefined` is the approximation's chance of 0/0, and `is_defined` marks the draws that were not 0/0.
    """
    approximate, simulated = cdfs
    dtype = approximate.dtype
    n_defined = is_defined.sum().astype(dtype)
    # By the Dvoretzky-Kiefer-Wolfowitz-Massart inequality, the distribution function of m draws is anywhere off by more
    # than e with a chance of at most 2 exp(-2 m e**2). Hoeffding's says the same of a share. Each gets half the risk.
    exponent = jnp.log(4 / (1 - jnp.asarray(confidence, dtype))) / 2
    # If no draw is defined, the margin is infinite and the band is all of [0, 1].
    least, most = _distances(approximate, jnp.nan_to_num(simulated), jnp.sqrt(exponent / n_defined))
    lengths = jnp.diff(points)
    draws = len(is_defined)
    return ErrorBound(
        gap=(least.max(), most.max()),
        shift=((least[:-1] * lengths).sum(), (most[:-1] * lengths).sum()),
        undefined=_distances(undefined.astype(dtype), 1 - n_defined / draws, jnp.sqrt(exponent / draws)),
    )


def _distances(claimed: Float[Array, "..."], simulated: Float[Array, "..."], margin: Float[Array, ""]) -> Ends:
    """The least and the greatest distance from `claimed` to a probability that is within `margin` of `simulated`."""
    low = jnp.maximum(simulated - margin, 0)
    high = jnp.minimum(simulated + margin, 1)
    return jnp.abs(claimed - jnp.clip(claimed, low, high)), jnp.maximum(claimed - low, high - claimed)
