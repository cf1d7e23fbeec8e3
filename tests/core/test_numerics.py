import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import special, stats

from jaxbn.core.numerics import alias, binomial, random, safe, selection

pytestmark = pytest.mark.usefixtures("strict_promotion")

RAW_KEY = np.array([1234, 2**31 + 5], np.uint32)


def test_threefry_is_jaxs_own():
    counters = jnp.arange(200, dtype=jnp.uint32) * 21474836
    ours = jnp.concatenate(random.threefry(jnp.asarray(RAW_KEY), counters[:100], counters[100:]))
    np.testing.assert_array_equal(ours, threefry_2x32(RAW_KEY, counters))


def test_uniform_streams_are_uniform_and_unrelated():
    a, b = (np.asarray(random.uniform(jnp.asarray(RAW_KEY), stream, (100_000,), jnp.float32)) for stream in (0, 1))
    assert stats.kstest(a, "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.015
    assert 0 < a.min() < a.max() < 1


@pytest.mark.parametrize("shape", [0.5, 1.0, 3.5, 45.0, 1e4, 1e7])
def test_gamma_has_the_right_distribution(shape):
    draws = jax.jit(random.gamma)(RAW_KEY, 7, jnp.full(100_000, shape, jnp.float32))
    assert stats.kstest(np.asarray(draws, float), stats.gamma(shape).cdf).pvalue > 1e-3


def test_log_odds_is_accurate_far_from_even():
    scores = np.array([[0, -200, -201], [1, 1, 0], [3, -np.inf, 2], [-5, -6, -90]], np.float32)
    others = np.stack([special.logsumexp(np.delete(scores.astype(float), k, 1), 1) for k in range(3)], 1)
    np.testing.assert_allclose(safe.log_odds(jnp.asarray(scores), 1), scores - others, atol=1e-4)


def test_gradients_are_finite_at_zero():
    gradient = jax.grad(lambda p: jnp.exp(safe.logsumexp(safe.log(p), 0)))(jnp.zeros(3))
    np.testing.assert_array_equal(gradient, 0)


@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_places_and_the_counting_sort_agree_with_numpy(share):
    flags = np.random.default_rng(0).random(1001) < share
    expected = np.pad(np.flatnonzero(flags), (0, 200))[:200]
    np.testing.assert_array_equal(jax.jit(selection.places_of, static_argnums=1)(flags, 200), expected)
    groups = 2 * flags.astype(np.int32) - flags * (np.arange(1001, dtype=np.int32) % 2)
    order, inverse = jax.jit(selection.counting_sort, static_argnums=1)(groups, 3)
    np.testing.assert_array_equal(order, np.argsort(groups, kind="stable"))
    np.testing.assert_array_equal(inverse, np.argsort(order))


def test_an_alias_table_gives_each_outcome_exactly_its_mass():
    rng = np.random.default_rng(0)
    probs = rng.gamma(np.geomspace(0.01, 100, 60)[:, None], size=(60, 256)) * (rng.random((60, 256)) < 0.7)
    probs[:4] = np.ones(256), np.arange(256) == 255, np.arange(256) % 2, np.arange(256) % 3
    probs = np.float32(probs / probs.sum(1, keepdims=True))
    masses = np.asarray(jax.jit(alias.masses_of)(probs, rng.random(probs.shape, np.float32)))
    np.testing.assert_allclose(masses / alias.TOTAL, probs, atol=2e-7)
    assert not masses[probs == 0].any()
    thresholds, aliases = np.divmod(np.asarray(jax.jit(alias.table_of)(masses), np.int64), 256)
    given = [np.bincount(row, alias.BUCKET - kept, 256) for row, kept in zip(aliases, thresholds, strict=True)]
    np.testing.assert_array_equal(thresholds + given, masses)


def test_a_mass_below_one_unit_is_right_on_average():
    probs = np.zeros((60, 256), np.float32)
    probs[:, 0], probs[:, 1:] = 1, 0.1 / alias.TOTAL
    masses = jax.jit(alias.masses_of)(probs, np.random.default_rng(0).random(probs.shape, np.float32))
    assert np.asarray(masses)[:, 1:].mean() == pytest.approx(0.1, abs=0.01)


@pytest.mark.slow
def test_finishing_stragglers_apart_changes_no_binomial_draw(monkeypatch):
    def draw():
        return jax.jit(lambda n, p: binomial.sample(RAW_KEY, n, p, 1 - p))(jnp.arange(4000), jnp.full(4000, 0.02))

    apart = draw()
    monkeypatch.setattr(random, "FEWEST_TO_GATHER", 10**9)
    assert (apart == draw()).mean() > 0.999


def test_finishing_stragglers_apart_changes_no_draw(monkeypatch):
    def draw():
        return jax.jit(lambda shapes: random.gamma(RAW_KEY, 0, shapes))(jnp.linspace(0.1, 5, 3000))

    apart = draw()
    monkeypatch.setattr(random, "FEWEST_TO_GATHER", 10**9)
    np.testing.assert_allclose(apart, draw(), rtol=1e-4)
