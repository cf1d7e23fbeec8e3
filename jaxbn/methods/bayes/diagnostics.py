"""Whether Markov chains have converged, by the rank diagnostics of Vehtari et al. (2021). They run under `vmap`."""

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jax.scipy.stats import rankdata
from jaxtyping import Array, Float

from jaxbn.core.numerics.chunks import chunk_size, map_chunks
from jaxbn.core.numerics.compiling import kept_jit

Chains = Float[Array, "chains draws"]


@kept_jit
def r_hats_and_sizes(values: Float[Array, "chains draws items"]) -> tuple[Float[Array, "items"], Float[Array, "items"]]:
    """Each item's R-hat and effective sample size. One that never moved has an infinite R-hat and a size of 0."""

    def of_item(chains: Chains) -> tuple[Array, Array]:
        scores = _normal_scores(chains)
        # Folding about the median shows up chains that agree in location but not in scale.
        folded = _normal_scores(jnp.abs(chains - jnp.median(chains)))
        r_hat = jnp.maximum(_split_r_hat(scores), _split_r_hat(folded))
        return jnp.where(jnp.isnan(r_hat), jnp.inf, r_hat), jnp.nan_to_num(_effective_size(scores))

    by_item = jnp.moveaxis(values, -1, 0)
    return map_chunks(jax.vmap(of_item), by_item, chunk_size(len(by_item), by_item[0].size))


def _normal_scores(chains: Chains) -> Chains:
    """Replaces each value by the normal quantile of its rank among all chains."""
    ranks = rankdata(chains).astype(chains.dtype).reshape(chains.shape)
    return ndtri((ranks - 3 / 8) / (chains.size + 1 / 4))  # The offsets keep the ends finite.


def _variances(chains: Chains) -> tuple[Array, Array]:
    """The mean variance within a chain, and the pooled variance, which adds the variance between the chains."""
    draws = chains.shape[1]
    within = chains.var(1, ddof=1).mean()
    return within, within * (draws - 1) / draws + chains.mean(1).var(ddof=1)


def _split_r_hat(chains: Chains) -> Array:
    half = chains.shape[1] // 2
    within, pooled = _variances(jnp.concatenate([chains[:, :half], chains[:, -half:]]))
    return jnp.sqrt(pooled / within)


def _effective_size(chains: Chains) -> Array:
    """The effective sample size. Autocorrelations are summed in pairs, by Geyer's (1992) initial monotone sequence."""
    draws = chains.shape[1]
    spectrum = jnp.fft.rfft(chains - chains.mean(1, keepdims=True), 2 * draws)
    covariances = jnp.fft.irfft(jnp.abs(spectrum) ** 2, 2 * draws)[:, :draws].mean(0) / draws
    within, pooled = _variances(chains)
    correlations = (1 - (within - covariances) / pooled).at[0].set(1)
    pairs = correlations[: draws // 2 * 2].reshape(-1, 2).sum(1)
    time = 2 * (pairs[0] + jax.lax.cummin(jnp.maximum(pairs[1:], 0)).sum()) - 1
    return chains.size / jnp.where(time < 0, 1, time)  # Strongly antithetic draws give a negative time.
