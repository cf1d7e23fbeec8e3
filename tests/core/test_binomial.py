import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbn
from jaxbn import JaxbnError, bivariate_binomial, bivariate_binomial_logpmf, ratio_histogram
from jaxbn.core.numerics import binomial
from jaxbn.core.numerics.binomial import draw_binomial

pytestmark = pytest.mark.usefixtures("strict_promotion")

KEY = jax.random.key(0)


def chi_square(draws, law):
    """The p-value over bins of about equal mass, down to single values."""
    edges = np.unique(law.ppf(np.r_[1e-4, np.linspace(0, 1, 60)[1:-1], 1 - 1e-4]))
    edges = edges[(law.sf(edges) * len(draws) > 5) & (law.cdf(edges) * len(draws) > 5)]
    seen = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    expected = np.diff(np.r_[0, law.cdf(edges), 1]) * len(draws)
    if not len(edges):  # all but a few draws are one value
        return stats.poisson(len(draws) * (1 - law.pmf(law.median()))).sf((draws != law.median()).sum() - 1)
    return stats.chisquare(seen, expected).pvalue


@pytest.mark.long
@pytest.mark.parametrize("n", [1, 2, 7, 20, 21, 100, 1000, 10**4, 10**5, 10**6, 10**7])
def test_the_sampler_passes_chi_square(n):
    for k, p in enumerate(np.float32([1e-7, 1e-6, 1e-4, 0.01, 0.1, 0.3, 0.5, 0.77, 0.999, 1 - 1e-6])):
        draws = np.asarray(draw_binomial(jax.random.key(100 * n + k), jnp.full(200_000, n), p))
        assert draws.min() >= 0 and draws.max() <= n
        assert chi_square(draws, stats.binom(n, float(p))) > 1e-4, p


def test_the_sampler_at_the_ends_and_on_odd_counts():
    for p, expected in [(0.0, 0), (-0.0, 0), (1.0, 10**7), (1 + 1e-7, 10**7)]:
        assert (draw_binomial(KEY, jnp.full(200_000, 10**7), np.float32(p)) == expected).all()
    assert (draw_binomial(KEY, jnp.full(200_000, 10**7), np.float32(0.5)) % 2).mean() == pytest.approx(0.5, abs=0.005)


@pytest.mark.parametrize(("n", "p"), [(20, 0.5), (40, 0.25), (10**4, 0.001), (10**5, 0.3), (10**7, 1e-6), (10**7, 0.5)])
def test_proposals_are_tested_against_the_exact_pmf(n, p):
    law = stats.binom(n, float(np.float32(p)))
    k = np.r_[0, law.ppf([1e-9, 1e-4, 0.1, 0.5, 0.9, 1 - 1e-4, 1 - 1e-9]), n]
    pmf = law.pmf(k)
    is_below = jax.jit(lambda *arguments: binomial._is_below_pmf(*jnp.broadcast_arrays(*arguments)))
    for heights, counts, expected in [(pmf * 0.9999, k, True), (pmf * 1.0001, k, False), (0 * k, -1 - k, False)]:
        found = is_below(*(np.float32(values) for values in (heights, counts, n, p)))
        assert (np.asarray(found)[pmf > 1e-20] == expected).all()


def test_joint_draws_follow_the_joint_pmf():
    k, m = jaxbn.sample_bivariate_binomial(KEY, 0.3, 0.6, 4, (100_000,))
    expected = np.asarray(bivariate_binomial(0.3, 0.6, 4), float).ravel() * 100_000
    seen = np.bincount(5 * k + m, minlength=25)
    assert stats.chi2.sf(((seen - expected) ** 2)[expected > 0] @ (1 / expected[expected > 0]), 14) > 1e-3


@pytest.mark.parametrize("n", [1, 5, 50, 10**4, 10**6, 10**7])
@pytest.mark.parametrize(("r", "p"), [(0.7984, 0.05859), (1e-6, 0.999), (0.5, 0.5)])
def test_the_log_pmf_is_accurate_in_float32(n, r, p):
    r, p, q = float(np.float32(r)), float(np.float32(p)), np.array([1e-7, 0.01, 0.5, 0.9, 1 - 1e-7])
    k = stats.binom.ppf(q[:, None], n, p)
    m = stats.binom.ppf(q[None], k, r)
    expected = stats.binom.logpmf(k, n, p) + stats.binom.logpmf(m, k, r)
    np.testing.assert_allclose(bivariate_binomial_logpmf(k, m, r, p, n), expected, atol=3e-5)


@pytest.mark.parametrize(("r", "p"), [(0.3, 0.6), (0.0, 0.5), (1.0, 1.0), (0.4, 0.0)])
def test_gradients_equal_those_of_the_mean(r, p):
    """E[m] = n p r."""
    gradient = jax.grad(lambda r, p: (bivariate_binomial(r, p, 30) * jnp.arange(31.0)[None]).sum(), (0, 1))(r, p)
    np.testing.assert_allclose(gradient, [30 * p, 30 * r], atol=1e-3)
    slope = jax.grad(lambda r: bivariate_binomial_logpmf(10, 4, r, 0.5, 30))(0.2)
    assert slope == pytest.approx(4 / 0.2 - 6 / 0.8)


@pytest.mark.slow
def test_the_histogram_at_a_million_rows():
    below = stats.norm.cdf((0.5 - 0.5005) / np.sqrt(0.25 / 300_000))
    np.testing.assert_allclose(ratio_histogram(0.5005, 0.3, 10**6, 2), [below, 1 - below], atol=5e-4)


def test_refusals():
    for arguments, message in [
        ((1.2, 0.5, 5), "r must lie"),
        ((0.5, 0.5, 0), "N must be"),
        ((0.5, 0.5, 10**6), "limited"),
    ]:
        with pytest.raises(JaxbnError, match=message):
            bivariate_binomial(*arguments)
