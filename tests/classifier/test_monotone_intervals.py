"""True monotone constraints narrow the default model's intervals, and the intervals obey them."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear
from scipy.special import expit

import jaxbn
from jaxbn import BNClassifier
from jaxbn.classifier.explanation.anova import anova_of
from jaxbn.classifier.explanation.error_bars import Reading, error_bars
from jaxbn.classifier.storage import draws_file
from jaxbn.core.numerics.packing import Packed
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.projection import projected

N = 2000
DIRECTIONS = {"up": 1, "down": -1, "idle": 1, "rare": 1, "common": 1}
SHAPES = {"flat": lambda x: 0 * x, "linear": lambda x: 0.4 * x, "step": lambda x: 0.7 * (x > 0), "saturating": np.tanh}


def table(shape, seed):
    """The rows, their classes and their true probabilities. Only `up` and `down` matter."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(N, 3)), columns=["up", "down", "idle"])
    X["rare"] = (rng.random(N) < 0.01) * 1
    X["common"] = (rng.random(N) < 0.99) * 1
    truth = expit(SHAPES[shape](X.up) - SHAPES[shape](X.down) - 1).to_numpy()
    return X, (rng.random(N) < truth) * 1, truth


def test_projection_agrees_with_scipy_and_brings_no_draw_further_away():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 1))
    design = np.hstack([np.ones_like(x), x, x > np.linspace(-2, 2, 14)])  # These steps are nearly collinear.
    factor = np.linalg.cholesky(design.T @ design / 4 + 10 * np.eye(16))
    roots = np.linalg.inv(factor)
    signs = np.repeat([0.0, 1, -1], [2, 10, 4])
    least = signs * settings.current.least_signed_weight
    weights = least + signs * np.maximum(rng.normal(0, 0.2, 16), 0)
    drawn = roots.T @ rng.normal(size=(16, 20))

    arguments = drawn[:, None], weights[:, None], signs[:, None], roots[None]
    moved, converged = projected(*(argument.astype(np.float32) for argument in arguments))
    found = np.asarray(moved)[:, 0]
    bounds = np.where(signs > 0, least - weights, -np.inf), np.where(signs < 0, least - weights, np.inf)
    expected = np.stack([lsq_linear(factor.T, factor.T @ draw, bounds, method="bvls").x for draw in drawn.T], 1)

    def lengths(draws):
        return np.linalg.norm(factor.T @ draws, axis=0)

    assert converged and (signs[:, None] * (weights[:, None] + found) >= 0).all()
    assert (lengths(found - expected) < 0.02 * lengths(expected)).all()
    assert (lengths(found) < lengths(drawn)).all()


def test_bounded_draws_are_not_rounded_past_their_limits():
    rng = np.random.default_rng(0)
    limits = -rng.random((50, 1))
    values = np.maximum(rng.normal(size=(50, 100)), limits)
    plain, bounded = Packed.of(values), Packed.of(values, bounded=True)
    assert bounded.bounded and not plain.bounded
    assert (bounded.scale > 0).all()
    assert (plain.unpack() < limits).any() and (bounded.unpack() >= limits).all()
    assert (np.abs(bounded.unpack() - values) <= 1.001 * plain.scale[:, None]).all()


@pytest.mark.slow
def test_true_constraints_narrow_the_intervals_and_keep_their_coverage():
    def measures(shape, seed, directions):
        X, y, truth = table(shape, seed)
        model = BNClassifier(monotonic_cst=directions).fit(X, y)
        found = model.predict_table(X)
        effects = model.effects().query("order == 1")
        covered = (found.lower_1 <= truth) & (truth <= found.upper_1)
        return (found.upper_1 - found.lower_1).mean(), (effects.upper - effects.lower).mean(), covered.mean()

    free, held = (
        np.mean([[measures(shape, seed, given) for shape in SHAPES] for seed in range(3)], 0)
        for given in (None, DIRECTIONS)
    )
    assert (held[:, :2] < free[:, :2]).all()
    assert held[:, 2].mean() > 0.93 and held[:, 2].min() > 0.85  # A sharp step is smoothed, and so is covered least.


@pytest.mark.long
@pytest.mark.parametrize("level", [0.95, 0.9999])
def test_effects_and_reasons_stay_inside_the_constraints_after_loading(tmp_path, level):
    X, y, _ = table("flat", 0)
    model = BNClassifier(monotonic_cst=DIRECTIONS).fit(X, y)
    model.save(tmp_path / "model.json")
    loaded = BNClassifier.load(tmp_path / "model.json")
    effects = loaded.effects(level=level)
    pd.testing.assert_frame_equal(effects, model.effects(level=level))
    reasons = loaded.explain(X.agg(["min", "max"]), level=level)
    for name, direction in DIRECTIONS.items():
        for lines in effects[effects.term == name], reasons[reasons.column == name]:
            safest, riskiest = (lines.iloc[end] for end in [0, -1][::direction])
            assert safest.lower < safest.upper <= 0 <= riskiest.lower < riskiest.upper


@pytest.mark.slow
def test_a_blank_and_a_code_stay_free_while_every_draw_rises_over_the_bins():
    X, y, _ = table("linear", 0)
    rng = np.random.default_rng(1)
    X.loc[rng.random(N) < np.where(y, 0.05, 0.2), "up"] = np.nan
    X.loc[rng.random(N) < 0.1, "idle"] = -999
    with pytest.warns(jaxbn.Notice):
        model = BNClassifier(monotonic_cst=DIRECTIONS).fit(X, y)
    effects = model.effects()
    [blank], [code] = (list(effects[effects.kind == kind].itertuples()) for kind in ("blank", "code"))
    assert blank.upper < 0 and code.lower < 0 < code.upper
    for name in "up", "idle":
        drawn = anova_of(model.fitted_.model).drawn[(model.fitted_.model.structure.index(name),)]
        assert (np.diff(drawn[:-1, 1], axis=0) >= 0).all()


def test_an_interval_stops_at_zero_only_if_no_witness_passes_it():
    X, y, _ = table("flat", 0)
    model = BNClassifier(monotonic_cst=DIRECTIONS).fit(X, y).fitted_.model.for_effects
    drawn = np.linspace(-0.5, 1.5, 100) * np.ones((2, 1))
    drawn[0, 1::2] = 0.2
    held, free = error_bars(model, np.array([0.1, 0.1]), drawn, Reading(0.95))
    assert held.tolist() == [0.1, 0, free[2]] and free[1] == pytest.approx(2 * drawn[1, ::2].mean() - free[2], abs=1e-5)


def test_the_file_says_whether_its_draws_are_bounded():
    model = BNClassifier(monotonic_cst=DIRECTIONS).fit(*table("flat", 0)[:2]).fitted_.model
    fields = {"method": "laplace"} | draws_file.to_json(model.errors)

    def read(**more):
        return draws_file.errors_from_json(fields | more, model.structure, model.target)

    assert fields.pop("bounded") is True
    assert read(bounded=True).bounded and not read().bounded
    with pytest.raises(ValueError, match="neither true nor false"):
        read(bounded="no")


def test_a_slope_that_differs_by_category_is_covered_and_stays_monotone():
    covered = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        kind = rng.integers(0, 4, N)
        X = pd.DataFrame({"up": rng.normal(size=N), "kind": np.array(list("uvwx"))[kind]})
        truth = expit(np.array([0, 0.5, 1, 2])[kind] * X.up.to_numpy() - 1)
        found = BNClassifier(monotonic_cst={"up": 1}).fit(X, (rng.random(N) < truth) * 1).predict_table(X)
        covered.append(((found.lower_1 <= truth) & (truth <= found.upper_1)).mean())
        for category in range(4):
            rows = np.flatnonzero(kind == category)
            assert (np.diff(found.p_1.to_numpy()[rows[np.argsort(X.up.to_numpy()[rows])]]) >= 0).all()
    assert np.mean(covered) > 0.9
