"""A fit compiles for a few shapes, leaves what it can until it is needed, and keeps only so many kernels."""

import gc
import pickle
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbn
from jaxbn import BNClassifier
from jaxbn.core.numerics import compiling
from jaxbn.core.numerics.sweep import BLOCK_ROWS, Sweep
from jaxbn.methods.loglinear import features, settings


def test_only_the_latest_kernels_are_kept(monkeypatch, compilations):
    monkeypatch.setattr(compiling, "_kernel", lru_cache(maxsize=3)(compiling._kernel.__wrapped__))
    power = compiling.light_jit(lambda x, exponent: x**exponent, static_argnames="exponent")
    client = jax.devices()[0].client
    gc.collect()
    before = len(client.live_executables())
    for size in range(1, 9):
        assert np.asarray(power(np.full(size, 2.0, np.float32), 3)).tolist() == [8] * size
    gc.collect()
    assert len(client.live_executables()) - before <= 3
    compiled = len(compilations)
    assert np.asarray(power(np.ones(8, np.float32), exponent=3)).sum() == 8 and len(compilations) == compiled


@given(st.integers(1, 4 * BLOCK_ROWS))
def test_a_sweep_over_the_rows_in_use_equals_one_over_all(used):
    x = np.zeros((4 * BLOCK_ROWS, 2), np.float32)
    x[:used] = np.random.default_rng(used).integers(9, size=(used, 2))
    total, squares = swept(Sweep(used=np.int32(used)), x)
    np.testing.assert_array_equal(total, x.sum(0))
    np.testing.assert_array_equal(squares, x**2)


@jax.jit
def swept(sweep, x):
    return sweep.sum(lambda rows: rows.sum(0), x, width=2), sweep.map(jnp.square, x, width=2)


def test_a_table_of_other_rows_and_columns_compiles_nothing_to_fit(loans, compilations):
    X, y = loans
    BNClassifier(interactions=False).fit(X, y)
    compilations.clear()
    rng = np.random.default_rng(0)
    larger = pd.DataFrame(rng.normal(size=(3000, 5)))
    # These bins make about as many states as the loans have, which is the condition for sharing kernels.
    BNClassifier(interactions=False, bins=16).fit(larger, rng.logistic(size=3000) < larger[0])
    assert not compilations


@pytest.mark.long
def test_complete_rows_do_not_need_the_features_distribution(loans, monkeypatch):
    X, y = loans
    model = BNClassifier().fit(X, y)
    with monkeypatch.context() as patch:
        patch.delattr(features, "fit_features")
        before = model.predict_table(X)

    # The tables are first needed while the caller is being traced, and in another precision.
    with jax.enable_x64(True):
        by_tables = jax.jit(lambda rows: jaxbn.predict_proba(model.network_, "outcome", rows))(model.encode(X))
    np.testing.assert_allclose(np.asarray(by_tables), before[["p_bad", "p_good"]], atol=1e-9)
    assert model.predict_table(X).equals(before)

    with_gaps = X[:20].mask(np.eye(20, 3, dtype=bool))
    copy = pickle.loads(pickle.dumps(BNClassifier().fit(X, y)))
    assert copy.predict_table(with_gaps).equals(model.predict_table(with_gaps))
    assert b"jaxbn.methods.loglinear.mccl" not in pickle.dumps(copy)
    shares = (y.value_counts().sort_index() + 0.5) / (len(y) + 1)
    np.testing.assert_allclose(model.predict_proba(X[:1].mask(X[:1].notna()))[0], shares, atol=1e-6)


@pytest.mark.slow
def test_settings_can_be_varied_for_a_block(loans):
    with settings.varied(hidden_sizes=(1,)):
        assert BNClassifier(draws=0).fit(*loans).fitted_.model.hidden is None
    assert settings.current == settings.Settings()
