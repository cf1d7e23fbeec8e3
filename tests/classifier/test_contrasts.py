"""Contrasts and effects against a reference, checked against predictions and against logistic regression."""

import io
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Network, Structure
from jaxbn.cli.app import app
from tests.classifier.test_reasons import by_hand, run
from tests.support.oracles import random_tables

SCALES = {
    "difference": (lambda p, q: p - q, 0),
    "ratio": (lambda p, q: p / q, 1),
    "odds_ratio": (lambda p, q: p * (1 - q) / (q * (1 - p)), 1),
}
ENDS = ["lower", "upper"]
KINDS = ["auto", "likelihood"]


def trial(seed=0, n=500, sign=1):
    """A simulated trial, in which the drug halves the odds of an event."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"arm": rng.choice(["drug", "placebo"], n), "age": rng.integers(40, 80, n)})
    X["site"] = rng.choice(["a", "b", "c"], n)
    chance = expit(np.log(0.5) * (X.arm == "drug") + (X.age - 60) / 15 + 0.5 * sign)
    return X, pd.Series((rng.random(n) < chance).astype(int), name="event")


X, Y = trial()
DRUG, PLACEBO = X.assign(arm="drug"), X.assign(arm="placebo")


@cache
def fitted(objective):
    return BNClassifier("naive", objective=objective).fit(X, Y)


@pytest.mark.long
@pytest.mark.parametrize("objective", KINDS)
@pytest.mark.parametrize("scale", SCALES)
def test_a_contrast_compares_the_predictions_and_its_test_agrees(objective, scale):
    model = fitted(objective)
    compare, null = SCALES[scale]
    cases = X[:60].assign(age=X.age[:60].mask(np.arange(60) % 5 == 0)).set_axis(range(160, 100, -1))
    references = X[60:120]
    p, q = (model.predict_proba(side)[:, 1] for side in (cases, references))
    for level in (0.8, 0.95):
        with jaxbn.errors.silenced("alike_cases"):
            found = model.contrast(cases, references, scale, level=level)
        np.testing.assert_allclose(found.estimate, compare(p, q), rtol=1e-6, atol=1e-12)
        assert found.index.equals(cases.index) and found.estimate.between(found.lower, found.upper).all()
        excludes = (found.lower > null) | (found.upper < null)
        assert (excludes == (found.p_value < 1 - level)).all() and 0 < excludes.mean() < 1


@pytest.mark.parametrize("sign", [1, -1], ids=["common event", "rare event"])
def test_a_treatment_has_the_interval_of_logistic_regression(sign):
    X, y = trial(sign=sign)
    model = BNClassifier("naive").fit(X, y)
    peer = sm.Logit(y, sm.add_constant(pd.get_dummies(X, dtype=float).drop(columns=["arm_placebo", "site_a"])))
    peer = peer.fit(disp=0)
    lines = model.effects(reference={"arm": "placebo"}).query("term == 'arm'").set_index("value")
    np.testing.assert_allclose(lines.loc["drug", ENDS].astype(float), peer.conf_int().loc["arm_drug"], atol=0.06)
    assert lines.loc["placebo", ["effect", *ENDS]].tolist() == [0, 0, 0] and np.isnan(lines.p_value["placebo"])

    one = model.contrast(X[:1].assign(arm="drug"), X[:1].assign(arm="placebo"), "odds_ratio").iloc[0]
    np.testing.assert_allclose(np.log(one[ENDS]), lines.loc["drug", ENDS].astype(float), atol=1e-4)
    assert one.p_value == pytest.approx(lines.p_value["drug"], rel=0.01)
    mean = model.contrast(X.assign(arm="drug"), X.assign(arm="placebo"), average=True).iloc[0]
    margins = peer.get_margeff(dummy=True).conf_int()[1]
    np.testing.assert_allclose(mean[ENDS], margins, atol=0.02)


@pytest.mark.parametrize("objective", KINDS)
@pytest.mark.parametrize("scale", SCALES)
def test_an_average_compares_the_weighted_mean_probabilities(objective, scale):
    model = fitted(objective)
    weights = np.arange(30) % 4
    cases, references = (side[:30].assign(age=X.age[:30].mask(weights == 1)) for side in (DRUG, PLACEBO))
    found = model.contrast(cases, references, scale, average=True, sample_weight=weights)
    means = (np.average(model.predict_proba(side)[:, 1], weights=weights) for side in (cases, references))
    assert found.estimate.item() == pytest.approx(SCALES[scale][0](*means))
    copies = np.arange(30).repeat(weights)
    expected = model.contrast(cases.iloc[copies], references.iloc[copies], scale, average=True)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3)


@pytest.mark.parametrize("objective", KINDS)
@given(st.integers(0, 1099))
@pytest.mark.slow
def test_a_pair_does_not_depend_on_the_others_and_swapping_it_mirrors_it(objective, row):
    model = fitted(objective)
    cases, references = (pd.concat([side] * 3, ignore_index=True)[:1100] for side in (DRUG, PLACEBO))
    cases.loc[1098, "site"] = None
    whole = model.contrast(cases, references).loc[row]
    swapped = model.contrast(references[row : row + 1], cases[row : row + 1]).iloc[0]
    np.testing.assert_allclose(whole[["estimate", *ENDS]], -swapped[["estimate", "upper", "lower"]], atol=1e-5)
    assert whole.p_value == pytest.approx(swapped.p_value, rel=0.01)


def test_simultaneous_intervals_are_wider_unless_the_pairs_say_the_same():
    model = fitted("auto")
    alone, together = (
        model.contrast(DRUG[:40], PLACEBO[:40], "odds_ratio", simultaneous=flag) for flag in (False, True)
    )
    np.testing.assert_allclose(together[ENDS], alone[ENDS], rtol=0.02)
    reference = {"arm": "drug", "age": 79, "site": "a"}
    alone, together = (model.contrast(PLACEBO[:40], reference, simultaneous=flag) for flag in (False, True))
    assert ((together.upper - together.lower) > 1.1 * (alone.upper - alone.lower)).all()
    assert (together.p_value >= alone.p_value).all()
    assert ((together.p_value < 0.05) == (together.lower * together.upper > 0)).all()


def test_one_odd_category_and_a_rare_finding_are_covered():
    rng = np.random.default_rng(0)
    clinic = np.arange(900) % 30
    table = pd.DataFrame({"clinic": [f"c{k}" for k in clinic], "finding": rng.permutation(900) < 20})
    y = (rng.random(900) < expit(np.where(clinic == 0, -3, 0) + 2.5 * table.finding.to_numpy())).astype(int)
    effects = BNClassifier().fit(table, y).effects(reference={"clinic": "c1", "finding": False})
    for value, truth in [("c0", -3), ("True", 2.5)]:
        [line] = effects[(effects.order == 1) & (effects.value == value)].itertuples()
        assert line.lower < truth < line.upper and line.p_value < 0.05
        assert abs(line.effect) < abs(truth)  # The estimate is still the shrunk one that predictions use.


@pytest.mark.parametrize("objective", KINDS)
def test_lines_against_a_reference_still_add_up(objective):
    model = fitted(objective)
    effects = model.effects(reference={"ARM": "Placebo", "age": 61})
    [of_reference] = effects[(effects.term == "age") & (effects.value == effects.reference)].itertuples()
    assert of_reference.above < 61 <= of_reference.up_to and of_reference.effect == 0
    assert by_hand(effects, X.iloc[3]).sum() == pytest.approx(logit(model.predict_proba(X[3:4])[0, 1]), abs=1e-5)
    np.testing.assert_allclose(effects.importance, model.effects().importance)
    pd.testing.assert_frame_equal(model.effects(reference={"arm": "placebo", "age": of_reference.value}), effects)


def test_an_effect_is_the_mean_contrast_over_the_training_rows_though_its_partner_depends_on_it():
    groups = {("yes", "low"): (300, 20), ("no", "low"): (200, 20), ("no", "high"): (490, 49), ("yes", "high"): (10, 8)}
    rows = [(*key, k < late) for key, (n, late) in groups.items() for k in range(n)]
    table = pd.DataFrame(rows, columns=["student", "income", "late"])
    X = table.drop(columns="late")
    model = BNClassifier("tan", objective="likelihood").fit(X, table.late)
    ratios = model.contrast(X.assign(student="yes"), X.assign(student="no"), "odds_ratio").estimate
    effect = model.effects(reference={"student": "no"}).query("term == 'student' and value == 'yes'").effect.item()
    assert effect == pytest.approx(np.log(ratios).mean()) and ratios.min() < 1 < ratios.max()


def test_a_saved_model_gives_the_same_contrasts_and_an_old_file_gives_some(tmp_path):
    for objective in KINDS:
        fitted(objective).save(tmp_path / "model.json")
        found = BNClassifier.load(tmp_path / "model.json").contrast(DRUG[:5], PLACEBO[:5])
        pd.testing.assert_frame_equal(found, fitted(objective).contrast(DRUG[:5], PLACEBO[:5]))
    for name in ("v2_counted", "v2_laplace", "v2_refits"):
        model = BNClassifier.load(Path(__file__).parents[1] / "data" / f"loans_{name}.json")
        young, old = ({"age": age, "housing": "own", "amount": 3000} for age in (22, 65))
        found = model.contrast(young, old, state="bad").iloc[0]
        assert -0.1 < found.lower < found.estimate < found.upper <= 1 and found.estimate > 0.3


def test_one_of_three_classes_under_other_class_shares():
    structure = Structure(dict.fromkeys("yab", ("s2", "s0", "s1")), {"a": ["y"], "b": ["y", "a"]})
    model = BNClassifier.from_network(random_tables(structure), "y", 10**6, class_shares=[0.7, 0.2, 0.1])
    cases, reference = pd.DataFrame({"a": ["s0", "s1"], "b": "s1"}), {"a": "s2", "b": "s0"}
    found = model.contrast(cases, reference, "ratio", "s2")
    expected = model.predict_proba(cases)[:, 2] / model.predict_proba(reference)[0, 2]
    np.testing.assert_allclose(found[["estimate", *ENDS]], np.tile(expected[:, None], 3), rtol=0.1)
    with pytest.raises(JaxbnError, match="Name the class"):
        model.contrast(cases, reference)


def test_a_ratio_to_zero_says_so():
    structure = Structure({"y": [0, 1], "a": ["u", "v"]}, {"y": ["a"]})
    model = BNClassifier.from_network(
        Network.from_tables(structure, {"a": [0.5, 0.5], "y": [[1, 0], [0.5, 0.5]]}), "y", 99
    )
    with pytest.warns(jaxbn.Notice, match="ratio is not finite in 2 lines"):
        found = model.contrast({"a": ["v", "u"]}, {"a": "u"}, "ratio")
    assert found.estimate[0] == found.upper[0] == np.inf and 1 < found.lower[0] < np.inf
    assert found.loc[1, :"p_value"].isna().all()
    with pytest.raises(JaxbnError, match="rules a class out"):
        model.effects(reference={"a": "u"})


def test_two_numbers_in_one_bin_get_a_notice():
    with pytest.warns(jaxbn.Notice, match="'age' share a bin"):
        found = fitted("auto").contrast(X[:1].assign(age=60.1), X[:1].assign(age=60.2))
    assert found.estimate.item() == 0 and found.p_value.item() == 1


def test_a_change_in_a_column_that_the_model_lacks_gets_a_notice():
    with pytest.warns(jaxbn.Notice, match="'treatment' are the same to it, or are in a column that it does not use"):
        fitted("likelihood").contrast(X.assign(treatment="drug"), X.assign(treatment="placebo"), average=True)


@pytest.mark.slow
def test_a_flat_effect_under_a_constraint_is_not_rejected_and_stays_inside_it():
    lines = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"x": rng.normal(size=500), "idle": rng.normal(size=500)})
        model = BNClassifier(monotonic_cst={"idle": 1}).fit(table, rng.random(500) < expit(table.x.to_numpy()))
        lines += [model.contrast({"x": 0, "idle": 2}, {"x": 0, "idle": -2}, scale) for scale in ("difference", "ratio")]
    lines = pd.concat(lines)
    assert (lines.p_value < 0.05).sum() <= 2 and ((lines.lower == [0, 1] * 10) == (lines.p_value >= 0.05)).all()


def test_bad_requests():
    model = fitted("likelihood")
    for arguments, options, words in [
        ((X[:3], X[:2]), {}, "equally many"),
        ((X, X, "risk"), {}, "Unknown scale"),
        ((X, X), {"state": 2}, "Unknown class"),
        ((X, X), {"sample_weight": X.age}, "Weights are for a mean"),
        ((DRUG, PLACEBO), {"average": True, "sample_weight": 0}, "weight"),
        ((DRUG, PLACEBO), {"level": 95}, "between 0 and 1"),
    ]:
        with pytest.raises(JaxbnError, match=words):
            model.contrast(*arguments, **options)
    for reference, words in [
        ({"arm": "plaecbo"}, "'placebo'"),
        ({"agee": 50}, "'age'"),
        ("placebo", "maps columns"),
        ({"arm": ["drug"]}, "one value"),
        ({"age": None}, "Unknown value"),
    ]:
        with pytest.raises(JaxbnError, match=words):
            model.effects(reference=reference)
    with pytest.raises(JaxbnError, match="draws=0"):
        BNClassifier(objective="likelihood", draws=0).fit(X, Y).contrast(DRUG, PLACEBO)


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = fitted("auto")
    model.save("model.json")
    X.to_csv("trial.csv", index=False)
    PLACEBO.to_csv("placebo.csv", index=False)
    one = {"age": 61, "site": "b"}
    for options, expected in [
        (
            "--case arm=drug,age=61,site=b --reference arm=placebo",
            model.contrast(one | {"arm": "drug"}, one | {"arm": "placebo"}),
        ),
        ("trial.csv placebo.csv --case arm=drug --scale ratio", model.contrast(DRUG, PLACEBO, "ratio")),
        (
            "trial.csv --case ARM=drug --reference arm=placebo --average --weights age",
            model.contrast(DRUG, PLACEBO, average=True, sample_weight=X.age),
        ),
    ]:
        pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(run(f"contrast model.json {options}").stdout)), expected)
    label = model.effects().query("term == 'age' and above < 61 <= up_to").value.item()
    arguments = ["contrast", "model.json", "--case", f"arm=drug,age={label},site=b", "--reference", "arm=placebo"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    for options in ("trial.csv", "trial.csv --reference arm=plaecbo", "trial.csv --reference arms=drug"):
        assert run(f"contrast model.json {options}").exit_code == 2
    table = pd.read_csv(io.StringIO(run("effects model.json --reference arm=placebo,age=61").stdout))
    np.testing.assert_allclose(table.p_value, model.effects(reference={"arm": "placebo", "age": 61}).p_value)
