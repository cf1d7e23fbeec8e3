"""Intervals and tests are each other's inverse, and agree with closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxbn.core.numerics.spread import Holding, Normal, Ranked, Simultaneous, p_values, student_of
from jaxbn.methods.intervals.beta import Beta

pytestmark = pytest.mark.usefixtures("strict_promotion")


def skewed_draws(seed):
    rng = np.random.default_rng(seed)
    return jnp.asarray(rng.beta(2, 9, (5, 400)) + 0.2 * rng.beta(1, 5, (1, 400)), jnp.float32)


SPREADS = {
    "ranked": Ranked,
    "two families": lambda draws: Ranked(draws, 2),
    "normal": Normal.of_draws,
    "beta": lambda draws: Beta(Normal.of_draws(draws)),
    "holding": lambda draws: Holding(Ranked(draws), draws.mean(1, keepdims=True)),
    "simultaneous ranks": lambda draws: Simultaneous(Ranked(draws, 2)),
    "simultaneous normal": lambda draws: Simultaneous(Normal.of_draws(draws)),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * name.startswith("simultaneous")) for name in SPREADS]
)
@given(st.integers(0, 1000), st.sampled_from([0.001, 0.025, 0.1]))
def test_the_p_value_at_an_end_is_its_tail(name, seed, tail):
    spread = SPREADS[name](skewed_draws(seed))
    lower, upper = spread.ends(tail)
    np.testing.assert_allclose(p_values(spread, lower, "greater"), tail, rtol=5e-3)
    np.testing.assert_allclose(p_values(spread, upper, "less"), tail, rtol=5e-3)
    np.testing.assert_allclose(p_values(spread, upper), 2 * tail, rtol=5e-3)


def test_two_families_give_the_smallest_interval_that_holds_both():
    draws = skewed_draws(0).at[:, 200:].add(0.1)
    ends = np.quantile(np.reshape(draws, (5, 2, 200)), [0.025, 0.975], 2, method="weibull")
    np.testing.assert_allclose(Ranked(draws, 2).ends(0.025), [ends[0].min(1), ends[1].max(1)], rtol=1e-5)


def test_a_held_estimate_is_never_rejected():
    spread = Holding(Ranked(skewed_draws(0)), jnp.array([[-1, jnp.nan]] * 5))
    assert (spread.ends(0.025)[0] == -1).all() and (p_values(spread, jnp.full(5, -0.5)) == 1).all()
    assert (p_values(spread, jnp.full(5, -1.5)) < 1e-6).all()


@pytest.mark.slow
@pytest.mark.parametrize("make", [Ranked, Normal.of_draws, lambda draws: Simultaneous(Ranked(draws))])
def test_a_constant_is_its_own_interval(make):
    spread = make(jnp.ones((2, 64)))
    assert np.array_equal(spread.ends(0.025), np.ones((2, 2)))
    np.testing.assert_allclose(p_values(spread, jnp.array([1.0, 0.9])), [1, 0], atol=1e-6)


def test_infinite_draws_count_and_undefined_ones_are_left_out():
    draws = jnp.tile(jnp.arange(1.0, 100), (3, 1)).at[0, 90:].set(jnp.inf).at[1, 79:].set(jnp.nan).at[2].set(jnp.nan)
    spread = Ranked(draws)
    np.testing.assert_allclose(spread.ends(0.05), [[5, 4, np.nan], [np.inf, 76, np.nan]], rtol=1e-5)
    np.testing.assert_allclose(spread.undefined, [9 / 99, 20 / 99, 1], rtol=1e-5)


@pytest.mark.parametrize(("freedom", "tolerance"), [(5, 3e-3), (50, 1.2e-5), (400, 1e-6)])
def test_students_quantile(freedom, tolerance):
    assert float(student_of(stats.norm.ppf(0.975), freedom)) == pytest.approx(stats.t.ppf(0.975, freedom), tolerance)


@pytest.mark.parametrize("correlation", [0, 0.5, 1])
def test_simultaneous_intervals_have_the_exact_critical_value(correlation):
    errors = np.hstack([np.sqrt(1 - correlation) * np.eye(6), np.full((6, 1), np.sqrt(correlation))])
    _, upper = Simultaneous(Normal(jnp.zeros(6), jnp.asarray(errors, jnp.float32))).ends(0.025)
    largest = (errors @ np.random.default_rng(0).normal(size=(7, 400_000))).max(0)
    np.testing.assert_allclose(upper, np.quantile(largest, 0.975), rtol=0.03)
