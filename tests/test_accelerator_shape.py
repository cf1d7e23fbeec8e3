"""Kernels in an accelerator's shape, of few and large steps, give what they give in a CPU's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import posterior, random_network, random_rows

import jaxbn
from jaxbn.inference import sampling
from jaxbn.numerics import binomial, chunks, random

KEY = jax.random.key(0)


@pytest.fixture
def set_chunk(monkeypatch):
    """Sets JAXBN_CHUNK_ELEMENTS as if the process had started with it."""

    def forget():
        chunks._numbers_per_chunk.cache_clear()
        sampling._sample.clear_cache()
        binomial.draw_binomial.clear_cache()

    def set_to(numbers):
        monkeypatch.setenv("JAXBN_CHUNK_ELEMENTS", str(numbers))
        forget()

    yield set_to
    forget()


def test_a_key_gives_the_same_draws_in_both_shapes(set_chunk):
    network = random_network(4)
    shapes = jnp.linspace(0.1, 50, 5000)
    draws = []
    # The middle size takes the 37 blocks of rows in several steps, of which the last is not full.
    for numbers in (2**18, 2**18 + 1, 2**25):
        set_chunk(numbers)
        rows = jaxbn.sample(KEY, network, 150_000)
        counts = binomial.draw_binomial(KEY, jnp.arange(10_000), 0.3)
        gammas = random.in_blocks(random.gamma, random.raw_key_of(KEY), shapes)
        draws.append((rows, counts, gammas))
    for rows, counts, gammas in draws[1:]:
        np.testing.assert_array_equal(rows, draws[0][0])
        # Rounding may differ between the shapes, and could tip one proposal in very many.
        assert (counts == draws[0][1]).mean() > 0.999
        assert np.isclose(gammas, draws[0][2], rtol=1e-4).mean() > 0.999


def test_rows_on_the_device_are_checked_and_scored(set_chunk):
    set_chunk(2**25)
    network = random_network(4)
    for share_missing in (0, 0.3):
        rows = random_rows(network.structure, 21, share_missing)
        on_device = jnp.asarray(rows)
        proba = jax.jit(lambda network, rows=on_device: jaxbn.predict_proba(network, "v2", rows))(network)
        np.testing.assert_allclose(proba, posterior(network, "v2", rows), atol=1e-5)
    for code in (-2, 99):
        with pytest.raises(jaxbn.JaxbnError, match=f"Row 3 has the code {code}"):
            jaxbn.count(network.structure, on_device.at[3, 1].set(code))


def test_nuts_runs_its_chains_side_by_side(set_chunk):
    set_chunk(2**25)
    coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
    samples = jaxbn.bayes.nuts(KEY, coin, np.array([[0]] * 3 + [[1]] * 7), prior="uniform")
    assert float(samples.probs[..., 0].mean()) == pytest.approx(4 / 12, abs=0.02)
    assert len(np.unique(samples.probs[:, -1, 0])) == 4


def test_a_bad_setting_is_named(set_chunk):
    set_chunk("2**25")
    with pytest.raises(jaxbn.JaxbnError, match="JAXBN_CHUNK_ELEMENTS must be a whole number"):
        chunks.is_wide()
