"""Kernels in an accelerator's shape, of few and large steps, give what they give in a CPU's."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbn
from jaxbn.core.inference import drawing_order, sampling
from jaxbn.core.learning import counts as counting
from jaxbn.core.model.layout import layout
from jaxbn.core.numerics import binomial, chunks, random, selection, sums
from tests.support.oracles import joint, posterior, random_network, random_rows, random_tables, tally

KEY = jax.random.key(0)


@pytest.fixture
def set_chunk(monkeypatch):
    """Sets JAXBN_CHUNK_ELEMENTS as if the process had started with it."""

    def forget():
        chunks.numbers_per_chunk.cache_clear()
        jax.clear_caches()

    def set_to(numbers):
        monkeypatch.setenv("JAXBN_CHUNK_ELEMENTS", str(numbers))
        forget()

    yield set_to
    forget()


@pytest.mark.slow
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


def test_rows_drawn_in_groups_follow_the_joint_distribution_in_both_shapes(set_chunk):
    network, n = random_network(7, 9, zeros=0.3), 400_000
    order, _ = drawing_order.in_groups(network.structure, 9 * n // sampling.VALUES_PER_CELL)
    assert 9 * n > sampling.MANY_VALUES and order.draws.strides.any()
    set_chunk(2**18)
    rows = np.asarray(jaxbn.sample(KEY, network, n))
    set_chunk(2**25)
    np.testing.assert_array_equal(jaxbn.sample(KEY, network, n), rows)

    full = joint(network)
    seen, expected = np.bincount(np.ravel_multi_index(rows.T, full.shape), minlength=full.size), n * full.ravel()
    assert not seen[expected == 0].any()
    large = expected > 10
    seen, expected = (np.r_[cells[large], cells[~large].sum()] for cells in (seen, expected))
    assert stats.chi2.sf(((seen - expected) ** 2 / expected).sum(), large.sum()) > 1e-4


@pytest.mark.parametrize("numbers", [2**18, 2**20])
def test_many_rows_are_counted_and_checked_in_one_pass(set_chunk, numbers):
    set_chunk(numbers)
    structure = random_network(7, 9).structure
    rows = random_rows(structure, 250_001, 0.1)
    assert rows.size > counting.MANY_VALUES
    np.testing.assert_array_equal(jaxbn.count(structure, rows).cells, tally(structure, rows))
    past_the_last = len(structure.states[structure.variables[8]])
    for code, dtype in [(-2, np.int32), (past_the_last, np.int32), (2**31 - 1, np.int32), (2**32, np.int64)]:
        wrong = rows.astype(dtype)
        wrong[-1, 8] = code
        with pytest.raises(jaxbn.JaxbnError, match=f"Row 250000 has the code {code}"):
            jaxbn.count(structure, wrong)


def test_weights_keep_their_digits_in_any_order(set_chunk):
    set_chunk(2**25)
    structure = jaxbn.Structure({"a": range(2), "b": range(2)}, {"b": ["a"]})
    rows = random_rows(structure, 10**6, 0.1)
    weights = np.repeat(np.float32([0.1, 0.7]), 500_000)
    for order in (slice(None), slice(None, None, -1)):
        found = jaxbn.count(structure, rows[order], weights[order]).cells
        np.testing.assert_allclose(found, tally(structure, rows, weights), rtol=2e-5)


@pytest.mark.parametrize("numbers", [2**18, 2**18 + 1, 2**25])
def test_each_draw_of_the_rows_weights_is_added_to_their_cells(set_chunk, numbers):
    set_chunk(numbers)  # The middle size takes the rows in several parts, of which the last is not full.
    structure = jaxbn.Structure({"a": range(40), "b": range(30), "c": range(2)}, {"b": ["a"], "c": ["b"]})
    rows = random_rows(structure, 500, 0.1)
    weights = np.random.default_rng(0).random((500, 3), np.float32)
    ones = jnp.ones((structure.cells, 3))
    found = counting.add_rows(ones, layout(structure).lookup, jnp.asarray(rows), jnp.asarray(weights))
    np.testing.assert_allclose(found.T, [1 + tally(structure, rows, draw) for draw in weights.T], rtol=1e-5)


def test_sums_by_group_ignore_the_order_and_keep_whole_numbers_exact(set_chunk):
    set_chunk(2**25)
    rng = np.random.default_rng(0)
    groups, order = jnp.asarray(rng.integers(50, size=5000)), rng.permutation(5000)
    totals = jnp.ones((50, 3))

    @jax.jit
    def add(terms, groups):
        return sums.add_by_group(totals, terms, groups)

    def plainly(terms):
        return totals.at[groups].add(terms)

    whole = jnp.asarray(rng.integers(10**5, size=(5000, 3)), float)
    np.testing.assert_array_equal(add(whole, groups), plainly(whole))
    terms = jnp.asarray(rng.lognormal(0, 3, (5000, 3)), float)
    np.testing.assert_array_equal(add(terms[order], groups[order]), add(terms, groups))
    np.testing.assert_allclose(add(terms, groups), plainly(terms), rtol=1e-5)
    for jacobian in (jax.jacfwd, jax.jacrev):
        slopes = jacobian(lambda factor: add(factor * whole, groups))(1.0)
        np.testing.assert_array_equal(slopes, plainly(whole) - totals)


@pytest.mark.slow
@pytest.mark.parametrize("numbers", [2**18, 2**25])
def test_blocks_of_small_and_large_splits_give_multinomial_counts(set_chunk, numbers):
    set_chunk(numbers)
    structure = jaxbn.Structure(dict.fromkeys("abcd", range(5)), {"b": ["a"], "c": ["a", "b"], "d": ["a", "b", "c"]})
    network, n, draws = random_tables(structure, zeros=0.2), 5000, 3000
    counts = jaxbn.simulate_counts(KEY, network, n, draws)
    cells, p = np.asarray(counts.table("d")), joint(network)
    np.testing.assert_array_equal(cells.sum(-1), counts.table("c"))
    assert (cells.sum((1, 2, 3, 4)) == n).all() and not cells[:, p == 0].any()
    common = n * p > 0.5
    scaled = (cells[:, common] - n * p[common]) / np.sqrt(n * p * (1 - p))[common]
    assert np.abs(scaled.mean(0)).max() < 0.085 and np.abs(scaled.std(0) - 1).max() < 0.08
    # So many tables are estimated in chunks on a CPU.
    assert counts.cells.size > counting.MANY_VALUES
    smoothed = cells + 0.5
    np.testing.assert_allclose(jaxbn.estimate(counts).table("d"), smoothed / smoothed.sum(-1, keepdims=True), rtol=1e-5)


def test_simulation_takes_few_steps_and_no_branch(set_chunk):
    set_chunk(2**25)
    network = random_tables(jaxbn.naive_bayes(dict.fromkeys(map(str, range(200)), range(2)), "0"))

    def simulate(n):
        rows = jaxbn.sample(KEY, network, n)
        return jaxbn.count(network.structure, rows), jaxbn.simulate_counts(KEY, network, 1000, 10)

    for n in (100, 100_000):
        assert "cond[" not in str(jax.make_jaxpr(simulate, static_argnums=0)(n))
    assert drawing_order.one_by_one(network.structure).stages.shape == (2, 199)


@pytest.mark.slow
def test_convolution_and_its_gradient_are_the_same_in_chunks_of_any_size(set_chunk):
    network = random_tables(jaxbn.naive_bayes(dict.fromkeys("cvwxyz", range(2)), "c"))

    def spread(network, prior):
        case = dict.fromkeys("vwxyz", 0)
        return jaxbn.sampling_distribution(network, "c", 0, case, 200, "convolution", prior=prior).std()

    found = []
    # The 11 terms go one by one, in two chunks of which the last is padded, and all at once.
    for numbers in (2**15, 2**18, 2**25):
        set_chunk(numbers)
        value, (by_cell, by_prior) = jax.jit(jax.value_and_grad(spread, (0, 1)))(network, 1.0)
        found.append(np.r_[value, by_cell.probs, by_prior])
    np.testing.assert_allclose(found[1:], [found[0]] * 2, rtol=1e-3, atol=1e-4, equal_nan=False)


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


@pytest.mark.slow
def test_nuts_runs_its_chains_side_by_side(set_chunk):
    set_chunk(2**25)
    coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
    samples = jaxbn.bayes.nuts(KEY, coin, np.array([[0]] * 3 + [[1]] * 7), prior="uniform")
    assert float(samples.probs[..., 0].mean()) == pytest.approx(4 / 12, abs=0.02)
    assert len(np.unique(samples.probs[:, -1, 0])) == 4


@pytest.mark.parametrize("numbers", [2**18, 2**25])
def test_the_largest_draws_and_the_rows_totals_are_right_in_both_shapes(set_chunk, numbers):
    set_chunk(numbers)
    values = np.random.default_rng(0).normal(size=(50, 7)).astype(np.float32)
    values[3, 2] = np.nan
    expected = np.where(np.isnan(values).any(0), np.nan, -np.sort(-values, 0)[:4])
    np.testing.assert_array_equal(selection.largest(values, 4), expected)
    structure = jaxbn.Structure({"a": range(3), "b": range(2), "c": range(1)}, {"b": ["a"]})
    cells = np.arange(20.0, dtype=np.float32).reshape(10, 2)
    totals = np.add.reduceat(cells, [0, 3, 5, 7, 9]).repeat([3, 2, 2, 2, 1], 0)
    np.testing.assert_array_equal(layout(structure).rows.total(cells), totals)


def test_an_accelerators_rounds_leave_no_binomial_draw_unfinished(set_chunk):
    """Rejection is most frequent at 20 trials with a chance of a half."""
    drawn = []
    for numbers in (2**18, 2**25):
        set_chunk(numbers)
        drawn.append(np.asarray(binomial.draw_binomial(KEY, jnp.full(2**18, 20), jnp.asarray(0.5))))
    assert drawn[1].min() >= 0 and (drawn[0] != drawn[1]).mean() < 1e-4


def test_a_bad_setting_is_named(set_chunk):
    set_chunk("2**25")
    with pytest.raises(jaxbn.JaxbnError, match="JAXBN_CHUNK_ELEMENTS must be a whole number"):
        chunks.is_wide()


@pytest.fixture
def wide_scoring(set_chunk):
    """An accelerator's shape for the scoring kernel, which reads the shape when it is traced."""
    from jaxbn.core.inference import scoring

    set_chunk(2**25)
    return scoring


def test_scoring_neither_branches_nor_copies_rows_to_the_host(wide_scoring, monkeypatch):
    from jaxbn.core.inference import routing
    from jaxbn.core.numerics import tracing
    from tests.support.oracles import random_tables

    # These settings give look-ups, the shortcut and the full route some rows each.
    monkeypatch.setattr(routing, "WORTH_COMPILING", 0)
    monkeypatch.setattr(routing, "FAR_SMALLER", 1)
    monkeypatch.setattr(wide_scoring, "FEWEST_APART", 1)
    parents = {"y": ["a"], "b": ["y", "c"], "c": ["d"], "e": ["b", "f"], "f": ["d"], "g": ["e"], "h": ["a", "g"]}
    network = random_tables(jaxbn.Structure({name: range(3) for name in "abcdefghy"}, parents), zeros=0.1)
    rows = random_rows(network.structure, 400, 0.1)
    on_device = jnp.asarray(rows)
    concrete = tracing.concrete
    monkeypatch.setattr(
        tracing, "concrete", lambda x: pytest.fail("The rows were copied.") if x is on_device else concrete(x)
    )

    program = jax.make_jaxpr(lambda: jaxbn.predict_proba(network, "y", on_device))()
    assert all(f"i32[{size},9]" in str(program) for size in (400, 128)) and "cond[" not in str(program)
    proba = jaxbn.predict_proba(network, "y", on_device)
    np.testing.assert_allclose(proba, posterior(network, "y", rows), atol=2e-6)
    assert "cond[" not in str(jax.make_jaxpr(lambda rows: jaxbn.predict_proba(network, "y", rows))(rows))


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:The monotone constraints need not hold")
def test_the_default_model_predicts_the_same_by_the_whole_circuit(wide_scoring, monkeypatch):
    folder = Path(__file__).parents[1] / "data"
    expected = pd.read_csv(folder / "loans_v3_predictions.csv")
    model = jaxbn.BNClassifier.load(folder / "loans_v3.json")
    by_tree = model.predict_table(expected[["age", "housing", "amount"]])
    monkeypatch.setattr("jaxbn.classifier.fitted.tuned.TREE_ROWS", 0)
    pd.testing.assert_frame_equal(model.predict_table(expected[["age", "housing", "amount"]]), by_tree, atol=1e-5)
