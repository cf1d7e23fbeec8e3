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


@pytest.fixture
def wide_scoring(set_chunk):
    """An accelerator's shape for the scoring kernel, which reads the shape when it is traced."""
    from jaxbn.inference import scoring

    set_chunk(2**25)
    scoring.score.clear_cache()
    yield scoring
    scoring.score.clear_cache()


def test_scoring_neither_branches_nor_copies_rows_to_the_host(wide_scoring, monkeypatch):
    from oracles import random_tables

    from jaxbn.inference import routing
    from jaxbn.numerics import safe

    # These settings give look-ups, the shortcut and the full route some rows each.
    monkeypatch.setattr(routing, "WORTH_COMPILING", 0)
    monkeypatch.setattr(routing, "FAR_SMALLER", 1)
    monkeypatch.setattr(wide_scoring, "FEWEST_APART", 1)
    parents = {"y": ["a"], "b": ["y", "c"], "c": ["d"], "e": ["b", "f"], "f": ["d"], "g": ["e"], "h": ["a", "g"]}
    network = random_tables(jaxbn.Structure({name: range(3) for name in "abcdefghy"}, parents), zeros=0.1)
    rows = random_rows(network.structure, 400, 0.1)
    on_device = jnp.asarray(rows)
    concrete = safe.concrete
    monkeypatch.setattr(
        safe, "concrete", lambda x: pytest.fail("The rows were copied.") if x is on_device else concrete(x)
    )

    program = jax.make_jaxpr(lambda: jaxbn.predict_proba(network, "y", on_device))()
    assert all(f"i32[{size},9]" in str(program) for size in (400, 128)) and "cond[" not in str(program)
    proba = jaxbn.predict_proba(network, "y", on_device)
    np.testing.assert_allclose(proba, posterior(network, "y", rows), atol=2e-6)
    assert "cond[" not in str(jax.make_jaxpr(lambda rows: jaxbn.predict_proba(network, "y", rows))(rows))


def test_the_default_model_predicts_the_same_on_the_device(wide_scoring, monkeypatch):
    from pathlib import Path

    import pandas as pd

    folder = Path(__file__).parent / "data"
    expected = pd.read_csv(folder / "loans_v3_predictions.csv")
    model = jaxbn.BNClassifier.load(folder / "loans_v3.json")
    on_host = model.predict_table(expected[["age", "housing", "amount"]])
    monkeypatch.setattr("jaxbn.fitted.tuned.HOST_ROWS", 0)
    pd.testing.assert_frame_equal(model.predict_table(expected[["age", "housing", "amount"]]), on_host, atol=1e-5)
