"""Gradients through tuning, against differences of optima that SciPy finds for a loss written out by brute force."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize

import jaxbn
from jaxbn import Batch, Blend, JaxbnError, Margin, Notice, WeightedError, mccl, tune, tune_fixed

KEY = jax.random.key(0)
STRUCTURE = jaxbn.Structure({"y": range(2), "a": range(2), "b": range(2)}, {"a": ["y"], "b": ["y", "a"]})
TRUTH = np.array([0.5, 0.5, 0.7, 0.3, 0.3, 0.7, 0.9, 0.1, 0.3, 0.7, 0.6, 0.4, 0.1, 0.9])
CASES = np.indices((2, 2, 2)).reshape(3, -1).T
WITH_SUM = np.array([[1, 0], [0, 1], [1, 1]])
RNG = np.random.default_rng(0)


def normalised(logs):
    rows = np.exp(logs).reshape(-1, 2)
    return (rows / rows.sum(1, keepdims=True)).ravel()


def joint(probs):
    return (probs[:2, None, None] * probs[2:6].reshape(2, 2, 1) * probs[6:].reshape(2, 2, 2)).ravel()


def log_probability(probs, rows):
    # A code of -1 picks the last entry of an axis, which holds the sum over that axis.
    return np.log(np.einsum("ia,jb,kc,abc->ijk", *[WITH_SUM] * 3, joint(probs).reshape(2, 2, 2)))[tuple(rows.T)]


def log_proba(probs, rows):
    """The log probability of each row's class, which is 0 for a row without one."""
    return log_probability(probs, rows) - log_probability(probs, np.where([True, False, False], -1, rows))


def sample(rows):
    return CASES[RNG.choice(8, rows, p=joint(TRUTH))]


DATA, HELD_OUT = sample(200), sample(200)
GAPPED = np.where(RNG.random(DATA.shape) < 0.2, -1, DATA)
ROWS = {"any": GAPPED, "classes": np.where([True, False, False], GAPPED, DATA)}
START = np.log(TRUTH) + RNG.normal(0, 0.5, 14)
WEIGHTS = np.where(np.arange(200) < 4, 0, RNG.uniform(0.5, 1.5, 200))


def network_of(logs):
    return jaxbn.Network(STRUCTURE, jax.nn.softmax(jnp.reshape(logs, (-1, 2))).ravel())


def held_out_loss(tuned):
    return mccl(tuned.network, Batch.build(STRUCTURE, "y", HELD_OUT))


def held_out_loss_at_optimum(objective, penalty, start=START, movable=1):
    """`objective` maps tables to a loss, and `penalty` is already divided by the number of cases."""

    def loss(shifts):
        return objective(normalised(start + movable * shifts)) + (penalty * shifts**2).sum() / 2

    def slope(shifts):  # A complex step is exact to rounding.
        return np.array([loss(shifts + 1e-30j * unit).imag * 1e30 for unit in np.eye(14)])

    shifts = optimize.minimize(loss, np.zeros(14), jac=slope).x
    for _ in range(4):  # Newton's steps find the digits that a line search cannot.
        shifts -= np.linalg.pinv(optimize.approx_fprime(shifts, slope), 1e-6) @ slope(shifts)
    return -log_proba(normalised(start + movable * shifts), HELD_OUT).mean()


def difference(function, size=1e-3):
    return float(function(size) - function(-size)) / (2 * size)


def log_loss(weights, rows=DATA):
    return lambda probs: -weights @ log_proba(probs, rows) / (weights @ (rows[:, 0] >= 0))


@partial(jax.jit, static_argnums=1)
@jax.grad
def blend_gradient(parameters, lacking):
    start, penalty, weights, share = parameters
    return held_out_loss(tune(network_of(start), "y", ROWS[lacking], Blend(share), penalty=penalty, weights=weights))


@pytest.mark.parametrize("lacking", ["classes", pytest.param("any", marks=pytest.mark.slow)])
@pytest.mark.parametrize("strength", [0.2, 3, 1000])
@pytest.mark.slow
def test_the_implicit_gradient_in_float32_with_incomplete_rows(strength, lacking):
    rows = ROWS[lacking]

    def exact(start, penalty, weights, share):
        def blend(probs):
            generative = -weights @ log_probability(probs, rows) / weights.sum()
            return share * generative + (1 - share) * log_loss(weights, rows)(probs)

        per_case = share / weights.sum() + (1 - share) / (weights @ (rows[:, 0] >= 0))
        return held_out_loss_at_optimum(blend, penalty * per_case, start)

    rng = np.random.default_rng(1)
    at = [START, strength * rng.uniform(0.5, 2, 14), WEIGHTS, 0.3]
    gradients = blend_gradient(at, lacking)
    zero_weight, without_class = np.eye(200)[[(rows[:, 0] >= 0).argmax(), np.flatnonzero(rows[:, 0] < 0)[-1]]]
    directions = [(0, rng.normal(size=14)), (1, at[1] * rng.random(14)), (2, zero_weight), (2, without_class), (3, 1)]
    for which, direction in directions:
        ends = [exact(*at[:which], at[which] + size * direction, *at[which + 1 :]) for size in (0.01, -0.01)]
        terms = np.asarray(gradients[which], float) * direction
        # Terms of both signs may cancel, so the error is judged by their length.
        assert terms.sum() == pytest.approx((ends[0] - ends[1]) / 0.02, abs=0.01 * np.linalg.norm(terms))


@pytest.mark.slow
def test_a_penalty_of_zero_has_no_gradient_and_says_so():
    with pytest.warns(Notice, match="undetermined"):
        _, in_penalty, in_weights, _ = jax.device_get(blend_gradient([START, np.zeros(14), WEIGHTS, 0.3], "classes"))
    assert np.isnan(in_penalty).any() and np.isfinite(in_weights).all()


@pytest.mark.parametrize(
    "objective, frozen", [(mccl, ["a"]), pytest.param(WeightedError(), [], marks=pytest.mark.slow)]
)
def test_plain_adam_is_differentiated_with_frozen_tables_and_zero_weights(objective, frozen):
    def run(weights, penalty, rate):
        settings = {"steps": 15, "penalty": penalty, "weights": weights, "frozen": frozen}
        return held_out_loss(tune_fixed(network_of(START), "y", DATA, objective, optax.adam(rate), **settings))

    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(run, (0, 1, 2)))
        penalty = np.linspace(1, 3, 14)
        _, (in_weights, in_penalty, in_rate) = both(WEIGHTS, penalty, 0.05)
        for row, unit in enumerate(np.eye(200)[:5]):
            expected = difference(lambda size, unit=unit: both(WEIGHTS + size * unit, penalty, 0.05)[0], 1e-6)
            assert in_weights[row] == pytest.approx(expected, rel=1e-4)
        expected = difference(lambda size: both(WEIGHTS, penalty + size, 0.05)[0], 1e-6)
        assert in_penalty.sum() == pytest.approx(expected, rel=1e-4)
        assert in_rate == pytest.approx(difference(lambda size: both(WEIGHTS, penalty, 0.05 + size)[0], 1e-8), rel=1e-4)


@pytest.mark.slow
def test_adam_makes_its_own_steps_and_a_cell_that_no_row_reaches_keeps_the_gradient_finite():
    start, rows = network_of(START), DATA[DATA[:, 1] == 0]
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, 60))
    free, batch = jaxbn.FreeTables.around(start), Batch.build(STRUCTURE, "y", rows)
    slope = jax.jit(jax.grad(lambda shifts: mccl(free.network(shifts), batch) + 5 * shifts @ shifts / len(rows)))
    shifts, state = free.zeros(), optimizer.init(free.zeros())
    for _ in range(60):
        change, state = optimizer.update(slope(shifts), state)
        shifts += change

    def run(penalty):
        tuned = tune_fixed(start, "y", rows, optimizer=optimizer, steps=60, penalty=penalty)
        return held_out_loss(tuned), tuned.network.probs

    both = jax.jit(jax.value_and_grad(run, has_aux=True))
    (_, probs), gradient = both(10.0)
    np.testing.assert_allclose(probs, free.network(shifts).probs, atol=1e-5)
    assert gradient == pytest.approx(difference(lambda size: both(10.0 + size)[0][0], 0.2), rel=0.01)


def test_what_cannot_be_differentiated_names_what_can():
    start = network_of(START)
    line_search = optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(5))
    for run, message in [
        (lambda weights: jaxbn.anneal(KEY, start, "y", DATA, weights=weights), "anneal .* use tune_fixed"),
        (lambda weights: tune(start, "y", DATA, "weighted_error", weights=weights), r"hard form.*smooth\(\)"),
        (lambda weights: tune_fixed(start, "y", DATA, mccl, optax.lbfgs(), weights=weights), "optax.adam"),
        (lambda weights: tune_fixed(start, "y", DATA, mccl, line_search, weights=weights), "optax.adam"),
    ]:
        with pytest.raises(JaxbnError, match=message):
            jax.eval_shape(jax.grad(lambda weights, run=run: held_out_loss(run(weights))), WEIGHTS)


def test_rows_without_a_class_reach_an_objective_that_asks_for_them():
    network, batch = network_of(np.log(TRUTH)), Batch.build(STRUCTURE, "y", GAPPED, WEIGHTS)

    @jax.jit
    def values(network, batch):
        ignoring_weights = batch.of_label(batch.log_proba(network))
        return batch.log_likelihood(network), Blend(1.0)(network, batch), mccl(network, batch), ignoring_weights

    by_row, generative, conditional, ignoring_weights = values(network, batch)
    np.testing.assert_allclose(by_row, log_probability(TRUTH, GAPPED), atol=1e-5)
    assert generative == pytest.approx(-np.average(log_probability(TRUTH, GAPPED), weights=WEIGHTS), rel=1e-5)
    assert conditional == pytest.approx(log_loss(WEIGHTS, GAPPED)(TRUTH), rel=1e-5)
    np.testing.assert_allclose(ignoring_weights, log_proba(TRUTH, GAPPED), atol=1e-5)
    np.testing.assert_allclose(batch.weights, WEIGHTS * (GAPPED[:, 0] >= 0), rtol=1e-6)


@pytest.mark.slow
def test_a_wholly_generative_blend_agrees_with_em_when_gaps_follow_another_column():
    rng = np.random.default_rng(2)
    rows = CASES[rng.choice(8, 4000, p=joint(TRUTH))]
    rows[(rows[:, 2] == 1) & (rng.random(4000) < 0.8), 1] = -1
    rows[rng.random(4000) < 0.3, 0] = -1
    fits = ((rows[:, None] < 0) | (rows[:, None] == CASES)).all(2)
    probs = TRUTH
    for _ in range(500):
        shares = fits * joint(probs)
        counts = (shares / shares.sum(1, keepdims=True)).sum(0).reshape(2, 2, 2)
        probs = normalised(np.log(np.concatenate([counts.sum((1, 2)), counts.sum(2).ravel(), counts.ravel()])))
    tuned = tune(network_of(np.log(TRUTH)), "y", rows, Blend(1.0))
    np.testing.assert_allclose(tuned.network.probs, probs, atol=2e-3)
    # With no class at all, only the features' distribution is determined.
    rows[:, 0] = -1
    unsupervised = tune(network_of(START), "y", rows, Blend(1.0))
    assert unsupervised.losses[-1] <= -log_probability(probs, rows).mean() + 1e-5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Focal:
    power: float

    def __call__(self, network, batch):
        own = batch.of_label(batch.log_proba(network))
        return -batch.mean((1 - jnp.exp(own)) ** self.power * own)


def focal(power, own):
    return -((1 - np.exp(own)) ** power) * own


def hinge(margin, own):
    shortfall = margin - own + np.log(1 - np.exp(own))
    return np.where(shortfall.real > 0, shortfall**2, 0)


def soft_cost(cost, own):
    right, wrong = np.exp(own / 0.7), (1 - np.exp(own)) ** (1 / 0.7)
    return np.where(DATA[:, 0] == 0, cost, 1) * wrong / (right + wrong)


@pytest.mark.slow
@pytest.mark.parametrize(
    "objective_of, losses",
    [
        (Focal, focal),
        (lambda power: lambda network, batch: Focal(power)(network, batch), focal),
        (Margin, hinge),
        (lambda cost: WeightedError(jnp.array([[0, cost], [1, 0]]), end=0.7).smooth(), soft_cost),
    ],
    ids=["pytree", "closure", "margin", "weighted error"],
)
def test_the_implicit_gradient_in_an_objectives_own_parameter(objective_of, losses):
    def exact(size):
        def objective(probs):
            return losses(1.5 + size, log_proba(probs, DATA)).mean()

        return held_out_loss_at_optimum(objective, 5 / 200, movable=np.arange(14) >= 2)

    def run(value):
        return held_out_loss(tune(network_of(START), "y", DATA, objective_of(value), penalty=5, frozen=["y"]))

    assert jax.grad(run)(1.5) == pytest.approx(difference(exact), rel=0.01)


@pytest.mark.slow
def test_without_a_penalty_predictions_have_a_gradient_and_tables_have_none():
    def run(weights, share_of_table):
        tuned = tune(network_of(START), "y", DATA, weights=weights)
        return held_out_loss(tuned) + share_of_table * tuned.network.probs[0]

    gradient = jax.jit(jax.grad(run))
    for row, unit in enumerate(np.eye(200)[:5]):
        expected = difference(
            lambda size, unit=unit: held_out_loss_at_optimum(log_loss(WEIGHTS + size * unit), 0), 0.02
        )
        assert gradient(WEIGHTS, 0.0)[row] == pytest.approx(expected, rel=0.01)
    separable = WEIGHTS * (DATA != [0, 1, 0]).any(1)
    for weights, share_of_table in [(WEIGHTS, 1.0), (separable, 0.0)]:
        with pytest.warns(Notice, match="gradient through tune is NaN"):
            assert np.isnan(gradient(weights, share_of_table)).all()


@pytest.mark.slow
def test_minibatches_under_vmap_have_the_optimums_gradient_unless_they_stop_short():
    def run(penalty, rate):
        optimizer = optax.adam(optax.cosine_decay_schedule(rate, 1500))
        settings = {"steps": 1600, "penalty": penalty, "batch_size": 128, "key": KEY}
        return held_out_loss(tune(network_of(START), "y", DATA, mccl, optimizer, **settings))

    with pytest.warns(Notice, match="stopped short"):
        gradients = np.asarray(jax.vmap(jax.grad(run), (None, 0))(5.0, jnp.array([0.02, 1e-4])))
    expected = difference(lambda size: held_out_loss_at_optimum(log_loss(np.ones(200)), (5 + size) / 200), 0.01)
    assert gradients[0] == pytest.approx(expected, rel=0.01) and np.isnan(gradients[1])


@pytest.mark.slow
def test_an_optimum_at_a_kink_has_no_gradient():
    def run(penalty):
        def lasso(network, batch):
            return mccl(network, batch) + jnp.abs(network.probs[2] - 0.5)

        return held_out_loss(tune(network_of(START), "y", DATA, lasso, penalty=penalty))

    with pytest.warns(Notice, match="gradient through tune is NaN"):
        assert np.isnan(jax.jit(jax.grad(run))(5.0))


@pytest.mark.slow
def test_traced_runs_equal_plain_ones_and_the_last_loss_has_the_optimums_gradient():
    def run(penalty):
        return tune(network_of(START), "y", DATA, penalty=penalty, steps=95)

    penalties = jnp.array([0.5, 50.0])
    mapped = jax.vmap(run)(penalties)
    assert mapped.converged.all() and mapped.losses.shape == (2, 95)
    for number, penalty in enumerate(penalties):
        plain = run(penalty)
        np.testing.assert_allclose(mapped.network.probs[number], plain.network.probs, atol=2e-3)
        np.testing.assert_allclose(mapped.losses[number, [0, 5, -1]], np.asarray(plain.losses)[[0, 5, -1]], rtol=1e-5)
    gradient = jax.jit(jax.grad(lambda penalty, step: run(penalty).losses[step]))
    assert gradient(20.0, -1) == pytest.approx(difference(lambda size: run(20 + size).losses[-1], 0.5), rel=0.01)
    with pytest.warns(Notice, match="only the last"):
        assert np.isnan(gradient(20.0, 3))


@pytest.mark.slow
def test_the_implicit_gradients_memory_does_not_grow_with_the_steps():
    def memory(function, steps):
        def run(penalty):
            return held_out_loss(
                function(network_of(START), "y", DATA, mccl, optax.sgd(1.0), steps=steps, penalty=penalty)
            )

        return jax.jit(jax.grad(run)).lower(1.0).compile().memory_analysis().temp_size_in_bytes

    # With so many steps, what is kept for each far outweighs a device's fixed needs, such as a GPU's padding.
    found = memory(tune, 10**6), memory(tune, 100), memory(tune_fixed, 10**6)
    assert found[0] == found[1] < found[2] / 100
