"""A small job's kernels are not optimised, and give what `jit` gives under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxbn
from jaxbn.core.numerics.small_jobs import LITTLE_WORK, job_jit, job_of

X = np.array([0.5, 2.0], np.float32)


def plain(x, power, function=None):
    values = jnp.sin(x) ** power if function is None else function(x)
    return {"values": values, "largest": x.argmax(), "not_smooth": jnp.sqrt(x - x)}


kernel = job_jit(plain, static_argnames="power")


def small(x):
    with job_of(LITTLE_WORK):
        return kernel(x, power=3)["values"].sum()


def linear_part(function):
    return jax.linearize(function, X)[1]


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        jax.jit,
        jax.vmap,
        jax.grad,
        jax.jacfwd,
        jax.hessian,
        lambda f: jax.jacrev(jax.grad(f)),
        lambda f: jax.grad(lambda x: jax.vmap(f)(x).sum()),
        lambda f: jax.jit(linear_part(f)),
        lambda f: jax.grad(linear_part(f)),
    ],
)
def test_transformations_give_the_plain_result_and_an_unused_output_adds_no_nan(transform):
    expected = transform(lambda x: plain(x, 3)["values"].sum())(X)
    np.testing.assert_allclose(transform(small)(X), expected, rtol=1e-5, atol=1e-6)


def test_a_function_among_the_arguments_may_close_over_what_is_differentiated():
    def total(factor):
        with job_of(1):
            return kernel(X, 1, Partial(lambda x: factor**2 * x))["values"].sum()

    assert float(jax.grad(total)(3.0)) == 15


def test_a_gradient_is_two_programs_and_a_second_one_compiles_nothing(compilations):
    def total(x):
        with job_of(1):
            return job_kernel(x)

    job_kernel = job_jit(lambda x: jnp.tanh(x).prod())
    jax.grad(lambda x: x)(np.float32(1))  # JAX compiles the weight that a gradient starts from.
    for most in (2, 0):
        compilations.clear()
        jax.grad(total)(X)
        assert len(compilations) <= most


@pytest.mark.long
def test_a_gradient_in_the_tables_is_not_taken_one_operation_at_a_time(compilations):
    case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}

    def spread(network):
        return jaxbn.sampling_distribution(network, "Payment", "c", case, 100, "convolution").std()

    jax.grad(spread)(jaxbn.example_network("fig1"))
    assert len(compilations) <= 16
