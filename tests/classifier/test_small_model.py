"""`max_features` and `interactions`, on simulated rows in which `a` and `b` interact, and so do `c` and `d`."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError
from jaxbn.cli.app import app
from jaxbn.methods.loglinear.few_features import _least_needed

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(1500, 7)).round(2), columns=["noise", "a", "b", "c", "d", "copy", "more"])
X["copy"] = (X.a + RNG.normal(0, 0.7, 1500)).round(2)
Y = pd.Series(RNG.logistic(size=1500) < 1.5 * X.a + 0.7 * (X.b + X.c + X.d) + X.a * X.b + X.c * X.d, name="y")


def interactions_of(model):
    effects = model.effects()
    return {frozenset(line.dropna()) for _, line in effects[effects.order > 1].filter(regex="^column").iterrows()}


def test_a_scorecard_has_the_columns_that_matter_and_a_line_for_each_bin(tmp_path):
    X.assign(y=Y).to_csv(tmp_path / "a.csv", index=False)
    options = ["--max-features", "4", "--no-interactions", "--bins", "4", "--gaps", "state"]
    result = CliRunner().invoke(
        app, ["fit", str(tmp_path / "a.csv"), "-t", "y", "-o", str(tmp_path / "m.json"), *options]
    )
    assert result.exit_code == 0, result.output
    model = BNClassifier.load(tmp_path / "m.json")
    # On its own, the copy of `a` tells more than `b`, `c` or `d`.
    assert model.used_features_ == ["a", "b", "c", "d"] and (model.max_features, model.interactions) == (4, False)
    assert len(model.effects()) == 1 + 4 * (4 + 1)
    np.testing.assert_array_equal(model.predict_proba(X[model.used_features_]), model.predict_proba(X))
    np.testing.assert_array_equal(model.predict_proba(X.to_numpy()), model.predict_proba(X))


def test_only_the_groups_that_are_named_interact():
    model = BNClassifier(max_features=4, interactions=[("a", 2), ["noise", "c"]], bins=4, gaps="state").fit(X, Y)
    assert interactions_of(model) == {frozenset("ab")}


@pytest.mark.slow
def test_by_default_both_pairs_interact_and_a_counted_model_can_be_small_too():
    assert interactions_of(BNClassifier(max_features=4).fit(X, Y)) >= {frozenset("ab"), frozenset("cd")}
    model = BNClassifier(objective="likelihood", max_features=4, interactions=False).fit(X, Y)
    assert model.used_features_ == ["a", "b", "c", "d"] and not interactions_of(model)
    assert model.partial_fit(X[:100], Y[:100]).n_rows_ == 1600


@pytest.mark.parametrize("seed", range(5))
def test_elimination_is_that_of_refitting_a_ridge_regression(seed):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(40, 9)) @ (np.eye(9) + rng.normal(size=(9, 9)))
    outcome = rng.normal(size=40)
    feature = np.array([-1, 0, 0, 1, 2, 2, 2, 3, 4])
    curvature = design.T @ design + np.eye(9)

    def gain(dropped):
        kept = ~np.isin(feature, dropped)
        slope = design[:, kept].T @ outcome
        return slope @ np.linalg.solve(curvature[np.ix_(kept, kept)], slope)

    expected = []
    for _ in range(4):
        expected.append(max({0, 1, 2, 3, 4} - {*expected}, key=lambda variable: gain([*expected, variable])))
    covariance = np.linalg.inv(curvature)
    assert _least_needed((covariance @ design.T @ outcome)[None], covariance[None], feature, 4) == expected


@pytest.mark.slow
def test_cross_validation_chooses_the_columns_in_each_fold():
    """Among 150 columns of noise, those that were chosen on all rows would seem to predict."""
    noise = pd.DataFrame(np.random.default_rng(1).integers(0, 2, (120, 150))).add_prefix("x")
    model = BNClassifier(objective="likelihood", max_features=6, interactions=False, draws=0)
    evaluation = jaxbn.evaluate(model, noise, Y[:120], peers=False)
    flattered = jaxbn.evaluate(model, noise[evaluation.model.used_features_], Y[:120], peers=False)
    assert len(evaluation.model.used_features_) == 6
    assert evaluation.auc < 0.6 < 0.7 < flattered.auc


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_features": 0}, "whole number, 1 or more"),
        ({"max_features": 1, "structure": [("y", "a")]}, "leave out max_features"),
        ({"interactions": ["a", "b"]}, "the groups of columns"),
        ({"interactions": [("a", "bb")]}, "did you mean 'b'"),
        ({"interactions": [("a", "b")], "objective": "likelihood"}, "can only be False"),
        ({"interactions": False, "objective": "likelihood", "structure": "tan"}, "can only be False"),
    ],
)
def test_mistakes_are_refused(settings, message):
    with pytest.raises(JaxbnError, match=message):
        BNClassifier(**settings).fit(X, Y)


def test_a_constraint_against_the_rows_gets_a_notice():
    model = BNClassifier(monotonic_cst={"a": 1, "b": -1, "noise": -1}, interactions=False, bins=4, draws=0)
    with pytest.warns(jaxbn.Notice, match="against the monotone constraint on 'b', which is kept"):
        model.fit(X[["a", "b", "noise"]], Y)
