"""The default fit is the same with its rows held, in chunks or spread over devices, and however it rounds."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.core import jaxprs_in_params

import jaxbn
from jaxbn.core.numerics import chunks, sums, sweep
from jaxbn.methods.loglinear import regression, sample, settings, terms
from jaxbn.methods.loglinear.mccl import fitted_to
from tests.support.oracles import random_rows


@pytest.fixture
def wide(monkeypatch):
    """Gives the kernels that are traced from here on an accelerator's shape."""
    monkeypatch.setattr(chunks, "numbers_per_chunk", lambda: 2**25)


def interacting_rows(classes, rows):
    """Simulated rows with gaps, whose class depends on a pair of features. One of the pair has an exact copy."""
    naive = jaxbn.naive_bayes({name: range(4) for name in "abcdefg"} | {"y": range(classes)}, "y")
    rng = np.random.default_rng(0)
    data = random_rows(naive, rows)
    data[:, 7] = np.where(rng.random(rows) < 0.6, (data[:, 0] // 2 + data[:, 1] // 2) % classes, data[:, 7])
    data[:, 2] = data[:, 0]
    data[:, 3:5] = np.where(rng.random((rows, 2)) < 0.2, -1, data[:, 3:5])
    return naive, data


def test_a_sweep_in_chunks_equals_one_step():
    numbers = np.random.default_rng(0).random((3_000_001, 2), np.float32)
    total = sweep.Sweep().sum(lambda rows, absent: rows.sum(0), numbers, None, width=512)
    np.testing.assert_allclose(total, numbers.sum(0, dtype=float), rtol=2e-7)
    np.testing.assert_array_equal(sweep.Sweep().map(lambda rows: rows.max(1), numbers, width=512), numbers.max(1))


@given(st.integers(0, 10_000))
def test_sums_in_integers_are_accurate_and_ignore_the_order(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(6, size=500)
    terms = np.float32(rng.normal(size=(500, 2)) * 1e-5 ** groups[:, None])
    add = jax.jit(sums._sum_in_integers, static_argnums=2)
    order = rng.permutation(500)
    np.testing.assert_array_equal(add(terms, groups, 7), add(terms[order], groups[order], 7))
    members = np.eye(7)[groups].T
    assert (np.abs(add(terms, groups, 7) - members @ terms) <= 1e-7 * members @ np.abs(terms)).all()


def test_sums_in_integers_have_the_usual_gradients(wide):
    where = np.array([[0, 2], [2, 2]])

    def loss(values):
        return (sums.sum_by_group(sums.look_up(values, where).ravel(), np.array([0, 0, 1, 1]), 2) ** 2).sum()

    # The loss is (a + c)² + (2c)².
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(jnp.array([1.0, 2, 3])), [8, 0, 32], rtol=1e-6)


def test_the_sample_for_the_curvature_is_unbiased_and_moves_smoothly():
    importances = np.float32(np.random.default_rng(0).lognormal(0, 2, (200, 3000)))

    @jax.jit
    @jax.vmap
    def factors(importance):
        chosen, factors = regression.sampled_rows(importance, 300)
        return jnp.zeros(3000).at[chosen].set(factors)

    weighted = np.asarray(factors(importances)) * importances
    for part in importances < 3, importances > 100:
        assert weighted[part].sum() == pytest.approx(importances[part].sum(), rel=0.03)
    nudged = np.float32(importances * np.random.default_rng(1).normal(1, 1e-4, importances.shape))
    assert np.abs(factors(nudged) * importances - weighted).max() < 0.01 * weighted[importances < 3].max()


@pytest.mark.slow
def test_an_accelerator_is_given_no_floats_to_scatter(wide):
    def scattered_types(jaxpr):
        for equation in jaxpr.eqns:
            if equation.primitive.name == "scatter-add" and not equation.params["unique_indices"]:
                yield equation.outvars[0].aval.dtype.name, str(equation.source_info.traceback)
            for inner in jaxprs_in_params(equation.params):
                yield from scattered_types(inner)

    naive, data = interacting_rows(2, 500)
    jax.clear_caches()
    terms = jaxbn.choose_terms(naive, "y", data, grow=2, hidden=True)
    program = jax.make_jaxpr(jaxbn.fit_terms)(terms, data)
    jax.clear_caches()
    used, _ = jax.interpreters.partial_eval.dce_jaxpr(program.jaxpr, [True] * len(program.out_avals))
    assert {dtype for dtype, _ in scattered_types(used)} == {"int32"}


@pytest.mark.slow
def test_rounding_does_not_change_the_model(monkeypatch):
    naive, data = interacting_rows(2, 9000)
    first = jaxbn.fit_mccl(naive, "y", data, grow=2, hidden=True)
    totals = sample._totals

    def rounded_otherwise(counts, sweep):
        _, *sums = totals(counts, sweep)
        return np.float32(counts * np.random.default_rng(0).normal(1, 2e-7, counts.shape)), *sums

    monkeypatch.setattr(sample, "_totals", rounded_otherwise)
    second = jaxbn.fit_mccl(naive, "y", data, grow=2, hidden=True)
    assert second.structure == first.structure
    cases = np.pad(random_rows(naive, 500, 0.3), ((0, 0), (0, 1)), constant_values=-1)
    np.testing.assert_allclose(*(jaxbn.predict_proba(network, "y", cases) for network in (first, second)), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_columns_built_in_chunks_give_the_same_fit_and_errors(classes, monkeypatch):
    naive, data = interacting_rows(classes, 2500)

    def results():
        fitted = fitted_to(naive, "y", data, None, terms.Options({}, {}, grow=0, hidden=False))
        draws = fitted.laplace(jax.random.key(0), 50).deviations.unpack()
        return fitted.tables(), draws / np.abs(draws).max() / 20, np.concatenate(fitted.remainder([]).by_state)

    held = results()
    monkeypatch.setattr(settings, "current", settings.Settings(most_held_numbers=1))
    for chunked, expected in zip(results(), held, strict=True):
        np.testing.assert_allclose(chunked, expected, atol=1e-3)


ON_A_MESH = """
import jax, numpy as np, jaxbn
from jaxbn.methods.loglinear import mccl, settings, terms
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.core.numerics.devices import flat
from tests.methods.test_large_fits import interacting_rows

naive, data = interacting_rows(2, 9000)
mesh = jax.make_mesh((3,), ("all",))
alone = jaxbn.fit_mccl(naive, "y", data).probs
np.testing.assert_allclose(jaxbn.fit_mccl(naive, "y", data, mesh=mesh).probs, alone, atol=1e-3)
for settings.current in settings.current, settings.Settings(most_held_numbers=1):
    fitted = mccl.fitted_to(naive, "y", data, None, terms.Options({}, {}, 0, False, sweep=Sweep(flat(mesh))))
    np.testing.assert_allclose(fitted.tables(), alone, atol=1e-3)
    rows = len(fitted.chosen.sample.counts)
    by_row = [x for x in jax.tree.leaves((fitted.chosen.sample, fitted.fit.matrix)) if rows in np.shape(x)]
    assert len(by_row) > 3 and all(3 * x.addressable_shards[0].data.size == x.size for x in by_row)
"""


@pytest.mark.slow
def test_each_device_holds_only_its_own_rows():
    environment = {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", ON_A_MESH], env=os.environ | environment, check=True)
