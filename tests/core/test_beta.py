"""The Beta quantiles, against SciPy's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import betaincinv

import jaxbn
from jaxbn.core.numerics.beta import beta_ends

SHAPES = [0.01, 0.05, 0.5, 1, 2.5, 10, 100, 1e4, 1e7, 1e9]


@pytest.mark.parametrize("tail", [0.45, 0.025, 1e-6])
def test_the_ends_are_those_of_scipy_for_tiny_and_huge_parameters(tail):
    a, b = (grid.ravel() for grid in np.meshgrid(SHAPES, SHAPES))
    lower, upper = beta_ends(jnp.asarray(np.log(a / b)), jnp.asarray(a + b), tail)
    for found, own, other in [(lower, a, b), (-upper, b, a)]:
        p = betaincinv(own, other, tail)
        q = betaincinv(other, own, 1 - tail)
        fits = np.minimum(p, q) > 1e-290  # SciPy's own ends underflow elsewhere.
        expected = np.log(p[fits]) - np.log(q[fits])
        spread = np.abs(expected - np.log(own / other)[fits]) + np.sqrt(1 / own + 1 / other)[fits]
        tolerance = np.where(np.minimum(own, other) < 0.5, 1e-3, 2e-5)[fits] * spread + 3e-7 * np.abs(expected)
        assert (np.abs(np.asarray(found)[fits] - expected) < tolerance).all()


def test_the_ends_have_derivatives():
    slope = jax.grad(lambda a: jax.nn.sigmoid(beta_ends(jnp.log(a / 7), a + 7, 0.025)[0]))(2.0)
    assert slope == pytest.approx((betaincinv(2.001, 7, 0.025) - betaincinv(1.999, 7, 0.025)) / 0.002, rel=1e-4)


def test_a_posterior_gives_one_cell_its_exact_ends():
    coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
    belief = jaxbn.bayes.posterior(coin, np.array([[0]] * 3 + [[1]] * 17), prior=0.5)
    lower, upper = belief.interval(jax.random.key(0), "toss", np.array([[-1]]), draws=100)
    np.testing.assert_allclose([lower[0, 0], upper[0, 0]], betaincinv(3.5, 17.5, [0.025, 0.975]), rtol=1e-5)
