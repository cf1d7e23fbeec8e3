"""The user's own classifiers and predictions as `peers`, against scikit-learn's scores and sums by hand."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Notice
from jaxbn.cli.app import app
from jaxbn.evaluation.report import verdict
from tests.evaluation.test_validation import LATER, TRAINING, parts

X, Y = parts(LATER)
BASELINES = ["Counted naive Bayes", "Class shares alone"]


def counted(**settings):
    return BNClassifier("naive", objective="likelihood", draws=0, **settings)


def pipeline(classifier=None):
    encoder = make_column_transformer((OneHotEncoder(), ["housing"]), (StandardScaler(), ["age", "amount"]))
    return make_pipeline(encoder, LogisticRegression() if classifier is None else classifier)


CHAMPION = pipeline().fit(*parts(TRAINING))
PROBA = CHAMPION.predict_proba(X)


@pytest.fixture(scope="module")
def model():
    """It lacks the column `age`, which the champion uses."""
    return counted().fit(TRAINING[["housing", "amount"]], TRAINING.outcome)


def validate(model, peers, table=LATER, **options):
    return jaxbn.validate(model, table, peers=peers, folds=2, **options)


def test_a_fitted_classifier_is_compared_row_by_row_on_its_own_columns(model):
    by_age = LogisticRegression().fit(TRAINING[["amount", "age"]], TRAINING.outcome)
    result = validate(model, {"Champion": CHAMPION, "By age": by_age, "Boosting": True, "Itself": model})
    assert result.scores.index.tolist() == ["This model", "Champion", "By age", "Itself", *BASELINES, "Boosting"]
    line = result.scores.loc["Champion"]
    assert line.log_loss == pytest.approx(log_loss(Y, PROBA))
    assert line.auc == pytest.approx(roc_auc_score(Y, PROBA[:, 1]))
    differences = pd.Series(np.log(result.proba / PROBA)[np.arange(400), result.truth])
    assert line.log_loss_difference == pytest.approx(differences.mean())
    assert line.log_loss_difference_error == pytest.approx(differences.sem())
    assert result.scores.log_loss["By age"] == pytest.approx(log_loss(Y, by_age.predict_proba(X[["amount", "age"]])))
    assert result.scores.log_loss_difference["Itself"] == 0
    assert result.comparison.startswith("'Champion', 'By age', 'Itself' were not fitted here. If one learned from")
    assert result.to_dict()["baselines"]["Champion"] == line.to_dict() and "Champion" in str(result)


def test_every_form_of_predictions_keeps_its_rows_and_classes(model):
    """The rows are shuffled, some have no class or no weight, and others are repeated."""

    class Backwards:
        classes_ = ("good", "bad")

        def predict_proba(self, X):
            return CHAMPION.predict_proba(X)[:, ::-1]

    table = LATER.assign(n=LATER.index % 3, outcome=Y.where(Y.index % 10 > 0)).sample(frac=1, random_state=0)
    proba = CHAMPION.predict_proba(table)
    table["score"] = np.where(table.outcome.isna(), np.nan, proba[:, 0])
    frame = pd.DataFrame(proba, table.index, ["bad", "good"])
    peers = {
        "classifier": Backwards(),
        "array": proba,
        "unlabelled frame": pd.DataFrame(proba, table.index),
        "frame": frame[["good", "bad"]],
        "table": frame.add_prefix("p_").assign(prediction="bad", lower_bad=0.0),
        "one column": proba[:, 0].tolist(),
        "the other class": frame.good,
        "column": "score",
    }
    with pytest.warns(Notice, match="Left out 40 rows"):
        result = validate(model, peers, table, sample_weight="n", weighting="frequency")
    kept = table.outcome.notna()
    expected = log_loss(table.outcome[kept], proba[kept], sample_weight=table.n[kept])
    np.testing.assert_allclose(result.scores.log_loss[list(peers)], expected)
    assert "'column' is read as the probability of 'bad'" in result.comparison
    assert "'the other class' is read as the probability of 'good'" in result.comparison


def test_a_column_of_the_wrong_class_gets_a_notice(model):
    with pytest.warns(Notice, match="For the peer 'old': As the probability of 'bad', it has an AUC of only 0.[12]"):
        validate(model, {"old": PROBA[:, 1]})
    assert validate(model, {"old": PROBA[:, 1]}, positive="good").scores.auc["old"] > 0.7


def test_an_unfitted_classifier_learns_from_the_training_table_with_its_weights(model):
    weights = np.random.default_rng(0).uniform(0.5, 1.5, 400)
    peers = {"Weighted": pipeline(), "Neighbours": pipeline(KNeighborsClassifier(50))}
    with pytest.warns(Notice) as notices:
        result = validate(model, peers, training=(TRAINING, "outcome", weights))
    assert any("'Neighbours': Its `fit` names no sample_weight" in str(notice.message) for notice in notices)
    expected = pipeline().fit(*parts(TRAINING), logisticregression__sample_weight=weights / weights.mean())
    assert result.scores.log_loss["Weighted"] == pytest.approx(log_loss(Y, expected.predict_proba(X)))
    assert "flatter" not in result.comparison and not hasattr(peers["Weighted"], "classes_")


def test_cross_validation_refits_what_is_unfitted_and_says_that_the_rest_may_be_flattered():
    memory = pipeline(KNeighborsClassifier(1))
    peers = {"Unfitted": memory, "Fitted": clone(memory).fit(X, Y), "Twin": counted(), "Column": "score"}
    result = jaxbn.evaluate(counted(), X.assign(score=PROBA[:, 0]), Y, 2, peers=peers)
    assert result.scores.accuracy["Fitted"] == pytest.approx(1) and result.scores.accuracy["Unfitted"] < 0.75
    assert result.scores.log_loss_difference["Twin"] == pytest.approx(0, abs=1e-6)
    assert result.model.feature_names_in_.tolist() == list(X)
    finding = verdict.findings(result, None)["Other models"]
    assert finding.is_concern and "worse than 'Fitted'" in finding.words
    assert "'Fitted', 'Column' were not fitted here. If one learned from these rows" in finding.words


def test_a_refitted_classifier_follows_the_class_shares_once_and_takes_arrays():
    shifted = counted(class_shares={"bad": 0.05, "good": 0.95})
    peers = {"Prior": DummyClassifier(), "Twin": shifted}
    scores = jaxbn.evaluate(shifted, X[["age", "amount"]].to_numpy(), Y.to_numpy(), 2, peers=peers).scores
    assert scores.log_loss["Prior"] == pytest.approx(-0.05 * np.log(0.05) - 0.95 * np.log(0.95), abs=1e-3)
    assert scores.log_loss_difference["Twin"] == pytest.approx(0, abs=1e-6)


@pytest.mark.filterwarnings("ignore::jaxbn.Notice")
def test_a_refitted_classifier_cannot_remember_a_customer():
    customers = X[:100].assign(customer=range(100))
    y = np.tile(np.random.default_rng(0).choice(["bad", "good"], 100), 4)
    peers = {"Memory": pipeline(KNeighborsClassifier(1)), "Twin": counted()}
    scores = jaxbn.evaluate(counted(), pd.concat([customers] * 4), y, 2, groups="customer", peers=peers).scores
    assert scores.accuracy["Memory"] < 0.65 and scores.log_loss_difference["Twin"] == pytest.approx(0, abs=0.01)


def test_names_stay_text(model):
    name = "<b>$x^{$</b>"
    result = validate(model, {name: PROBA})
    ax = jaxbn.plot_peers(result, Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_yticklabels()] == [name.replace("$", r"\$")]
    assert "<b>" not in result._repr_html_()


def test_a_model_is_not_clearly_different_from_its_own_rounded_predictions(model):
    result = validate(model, {"Copy": model.predict_proba(X) * (1 - 2e-7)})
    assert verdict.standing(result, "Copy") == "not clearly different from"


@pytest.mark.parametrize(
    ("peers", "message"),
    [
        ([CHAMPION], "a mapping that names each model.* not a list"),
        (CHAMPION, "not a Pipeline"),
        ({1: PROBA}, "name must be text"),
        ({"This model": PROBA}, "always have a line named 'This model'"),
        ({"Forest": True}, "built-in peer"),
        ({"a": LinearSVC()}, "'a': .* with predict_proba.* LinearSVC"),
        ({"a": None}, "NoneType is none of those"),
        ({"a": "scoer"}, "Unknown column 'scoer'"),
        ({"a": "age"}, r"Row 1 has \d+, which is not a probability"),
        ({"a": CHAMPION.predict(X)}, "Row 1 has '(good|bad)', which is not a probability"),
        ({"a": (Y == "bad").to_numpy()}, "It has decisions"),
        ({"a": np.where(X.index == 6, np.nan, 0.5)}, "Row 7 has nan"),
        ({"a": PROBA[1:]}, "399 predictions for 400 rows"),
        ({"a": PROBA / 2}, "sum to 0.5"),
        ({"a": np.full((400, 3), 1 / 3)}, "It has 3 columns"),
        ({"a": pd.DataFrame(PROBA, columns=["p_bad", "p_fraud"])}, "unknown class 'fraud'"),
        ({"a": pd.DataFrame(PROBA, columns=["bad", "BAD"])}, "one probability for each"),
        ({"a": pd.DataFrame(PROBA)[::-1]}, "index is not that of X"),
        ({"a": pipeline().fit(X, 1 * (Y == "bad"))}, "unknown class 0, 1"),
        ({"a": LogisticRegression().fit(X[["age"]].assign(income=1), Y)}, "(?s)For the peer 'a': .*income"),
        ({"a": LogisticRegression()}, "For the peer 'a': could not convert"),
    ],
)
def test_a_mistake_is_named(model, peers, message):
    with pytest.raises(JaxbnError, match=message):
        validate(model, peers)


def test_an_index_that_only_counts_is_refused_where_it_could_be_labels(model):
    with pytest.raises(JaxbnError, match="index is not that of X"):
        validate(model, {"a": pd.DataFrame(PROBA)}, LATER[::-1])
    result = validate(model, {"a": pd.DataFrame(PROBA)}, LATER.set_axis(range(300, 700)))
    assert result.scores.log_loss["a"] == pytest.approx(log_loss(Y, PROBA))


@pytest.mark.parametrize(
    "options", ["--model new.json", pytest.param("-t outcome --ignore age --prior 1", marks=pytest.mark.slow)]
)
def test_the_command_compares_with_model_files(options, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = counted().fit(*parts(TRAINING))
    shifted = copy.copy(old).set_params(class_shares=[0.1, 0.9])
    for name, each in {"new.json": model, "old.json": old, "shifted.json": shifted}.items():
        each.save(name)
    LATER.to_csv("later.csv", index=False)
    line = f"evaluate later.csv {options} --against old.json --against shifted.json --no-peers --folds 2 --json"
    lines = json.loads(CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout)["baselines"]
    assert list(lines) == ["old.json", "shifted.json", *BASELINES]
    assert lines["old.json"]["log_loss"] == pytest.approx(log_loss(Y, old.predict_proba(X)))
    assert lines["shifted.json"]["log_loss"] == pytest.approx(log_loss(Y, shifted.predict_proba(X)))
