"""`validate` and `jaxbn evaluate --model`, on a counted model of the simulated loans."""

import copy
import json
import pickle
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import ks_2samp, somersd
from sklearn import metrics
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Notice
from jaxbn.cli.app import app
from jaxbn.evaluation.peers import PEERS


def applicants(seed, rows=400):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.integers(19, 76, rows), "housing": rng.choice(["own", "rent", "free"], rows)})
    table["amount"] = np.round(rng.lognormal(8, 0.6, rows), 2)
    risk = expit((35 - table.age) / 12 + (table.housing == "rent") + (table.amount > 4000))
    return table.assign(outcome=np.where(rng.random(rows) < risk, "bad", "good"))


def parts(table):
    return table.drop(columns="outcome"), table.outcome


TRAINING = applicants(1)
LATER = applicants(2)


@pytest.fixture(scope="module")
def model():
    return BNClassifier("naive", objective="likelihood").fit(*parts(TRAINING))


def validate(model, table=LATER, **options):
    """Without the peers, unless they are asked for. The result must print, and be strict JSON."""
    result = jaxbn.validate(model, table, **{"peers": False} | options)
    json.dumps(result.to_dict(), allow_nan=False)
    assert "nan" not in str(result).split()
    return result


def figures(result):
    """Every number of a result's tables, in one array."""
    tables = result.scores, result.statistics, result.bands, result.decision_curve, result.by_group, result.slices
    return np.concatenate([table.select_dtypes("number").to_numpy(float).ravel() for table in tables])


def test_the_figures_are_those_of_the_models_own_predictions(model):
    X, y = parts(LATER)
    result = jaxbn.validate(model, X, y, peers=False)
    risk = model.predict_proba(X)[:, 0]
    is_bad = (y == "bad").to_numpy()
    assert result.positive == "bad" and result.folds is None and result.rows == 400
    np.testing.assert_allclose([result.lower, result.upper], model.predict_interval(X))
    assert result.log_loss == pytest.approx(metrics.log_loss(is_bad, risk))
    assert result.auc == pytest.approx(metrics.roc_auc_score(is_bad, risk))
    gini = somersd(is_bad, risk).statistic
    assert (result.gini, result.to_dict()["gini_error"]) == pytest.approx((gini, 2 * result.auc_error))
    assert result.ks == pytest.approx(ks_2samp(risk[is_bad], risk[~is_bad]).statistic)
    treated = risk >= 0.2
    assert result.net_benefit(0.2).net_benefit[0] == pytest.approx(np.mean(treated * np.where(is_bad, 1, -0.25)))
    other = pickle.loads(pickle.dumps(result)).about("good")
    assert other.calibration_slope == pytest.approx(result.calibration_slope)
    assert other.calibration_intercept == pytest.approx(-result.calibration_intercept)


def test_validation_and_cross_validation_have_the_same_keys(model):
    validated = validate(model, by="housing").to_dict()
    crossed = jaxbn.evaluate(model, *parts(TRAINING), folds=2, by="housing", peers=False).to_dict()
    assert list(validated) == list(crossed)
    for key, line in [("bands", 0), ("decision_curve", 0), ("by_group", "own"), ("baselines", "Class shares alone")]:
        assert list(validated[key][line]) == list(crossed[key][line])


def test_frequencies_equal_repeated_rows(model):
    model = copy.copy(model).set_params(weighting="frequency")
    counts = np.arange(400) % 3
    weighted = validate(model, LATER.assign(n=counts), sample_weight="n", by="housing")
    np.testing.assert_allclose(
        figures(weighted), figures(validate(model, LATER.loc[LATER.index.repeat(counts)], by="housing"))
    )


def test_sampling_weights_do_not_depend_on_their_scale(model):
    weights = np.random.default_rng(0).lognormal(size=400)
    options = {"weighting": "sampling", "by": "housing", "peers": True, "folds": 2}
    small, large = (validate(model, sample_weight=weights * scale, **options) for scale in (2**-20, 2**30))
    np.testing.assert_allclose(figures(small), figures(large), atol=1e-9)
    assert small.log_loss == pytest.approx(metrics.log_loss(LATER.outcome, y_proba=small.proba, sample_weight=weights))


@pytest.mark.filterwarnings("ignore:.* are read as (counts|relative weights)")
def test_copies_of_a_customers_row_add_no_certainty(model):
    once = validate(model)
    thrice = validate(model, pd.concat([LATER.assign(customer=LATER.index)] * 3), groups="customer")
    np.testing.assert_allclose(thrice.statistics, once.statistics, rtol=1e-6)
    np.testing.assert_allclose(thrice.bands.rate_high, once.bands.rate_high, atol=0.02)


def test_a_groups_line_is_the_validation_of_its_rows(model):
    site = np.where(LATER.index < 3, "tiny", np.where(LATER.index % 2, "north", None))
    site[LATER.index[3:][LATER.outcome[3:] == "good"][:30]] = "no events"
    lines = validate(model, by=pd.Series(site, name="site")).by_group
    assert lines.index.name == "site" and lines.index.tolist() == ["no events", "north", "tiny", "(missing)"]
    alone = validate(model, LATER[site == "north"])
    for name in lines.loc[:, "accuracy":]:
        assert lines.loc["north", name] == pytest.approx(getattr(alone, name))
    assert lines.loc[["tiny", "no events"], ["auc", "calibration_slope", "ks"]].isna().all(axis=None)
    assert lines.agrees["tiny"] and not lines.agrees["no events"]
    assert not (lines.filter(like="_error") == 0).any(axis=None)


@pytest.mark.filterwarnings("ignore:.* are read as (counts|relative weights)")
def test_a_measurement_is_grouped_into_ranges_and_an_identifier_is_refused(model):
    with pytest.warns(Notice, match="5 ranges"):
        assert validate(model, by="amount").by_group.rows.tolist() == [80] * 5
    with pytest.raises(jaxbn.TooLargeError, match="1,200 different values"):
        validate(model, pd.concat([LATER] * 3), by=[f"id{row}" for row in range(1200)])


def test_the_peers_learn_from_the_training_table_and_never_from_the_scored_rows(model):
    result = validate(model, training=parts(TRAINING), peers=True)
    assert "400 training rows" in result.comparison
    assert (result.scores.log_loss[list(PEERS)] < result.log_loss + 0.03).all()
    flipped = LATER.assign(outcome=LATER.outcome.map({"bad": "good", "good": "bad"}))
    flipped_auc = validate(model, flipped, training=parts(TRAINING), peers=True).scores.auc
    np.testing.assert_allclose(flipped_auc, 1 - result.scores.auc)

    # The paired difference from the class shares, by hand.
    share_of_truth = LATER.outcome.map(TRAINING.outcome.value_counts(normalize=True))
    differences = np.log(result.proba[np.arange(400), result.truth] / share_of_truth)
    line = result.scores.loc["Class shares alone"]
    assert line.log_loss_difference == pytest.approx(differences.mean(), abs=0.001)
    assert line.log_loss_difference_error == pytest.approx(differences.sem(), rel=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Many rows are copies")
def test_cross_validated_peers_cannot_remember_a_customer(model):
    customers = LATER[:100].assign(customer=range(100), outcome=np.random.default_rng(0).choice(["bad", "good"], 100))
    table = pd.concat([customers] * 4)
    result = validate(model, table, groups="customer", peers=True, folds=2)
    assert "cross-validated on these rows, in 2 folds" in result.comparison and result.scores.auc.max() < 0.65


@pytest.mark.slow
def test_a_training_table_of_another_size_gets_a_notice(model):
    with pytest.warns(Notice, match="has 300 cases and the model was fitted to 400"):
        validate(model, training=parts(TRAINING[:300]))


@pytest.mark.slow
def test_an_absent_column_is_summed_out_and_the_peers_are_fitted_without_it(model):
    with pytest.warns(Notice, match="'housing'"):
        result = validate(model, LATER.drop(columns="housing"), training=parts(TRAINING), peers=True)
    X, y = parts(TRAINING.drop(columns="housing"))
    narrow = BNClassifier("naive", objective="likelihood").fit(X, y)
    np.testing.assert_allclose(result.scores, validate(narrow, training=(X, y), peers=True).scores, atol=1e-6)


@pytest.mark.slow
def test_an_unseen_category_is_scored_as_missing_and_is_a_slice(model):
    table = LATER.copy()
    table.loc[:59, ["housing", "outcome"]] = "boat", "bad"
    with pytest.warns(Notice, match="unknown 'boat'"):
        result = validate(model, table, training=parts(TRAINING), peers=True)
    assert result.slices.loc[0, ["column", "slice", "rows", "rate"]].tolist() == ["housing", "boat", 60, 1]
    assert result.scores.log_loss.notna().all()


def test_rows_without_a_class_are_left_out(model):
    table = LATER.assign(outcome=LATER.outcome.where(LATER.index % 10 > 0))
    with pytest.warns(Notice, match="Left out 40 rows without a class"):
        result = validate(model, table, by="housing")
    np.testing.assert_allclose(figures(result), figures(validate(model, table.dropna(), by="housing")))


@pytest.mark.parametrize(("only", "rows"), [("good", 400), ("bad", 400), ("good", 1)])
def test_rows_of_one_class_have_scores_but_no_ranking(model, only, rows):
    with pytest.warns(Notice, match=f"Every row has the class '{only}'"):
        result = validate(model, LATER[LATER.outcome == only][:rows], by="housing", peers=True)
    assert np.isnan([result.auc, result.ks, result.calibration_slope, result.scores.log_loss["Boosting"]]).all()
    assert (
        result.rate == pytest.approx(float(only == "bad")) and result.log_loss > 0 and result.calibrated == (rows == 1)
    )


@pytest.mark.slow
def test_the_rows_count_as_they_are_under_other_class_shares(model):
    shifted = copy.copy(model).set_params(class_shares={"bad": 0.05, "good": 0.95})
    result = validate(shifted, training=parts(TRAINING), peers=True)
    assert result.rate == pytest.approx((LATER.outcome == "bad").mean()) and not result.calibrated
    assert result.calibration_intercept > 2 and (result.scores.log_loss > 0.7).all()


@pytest.mark.slow
def test_many_classes_of_which_the_rows_lack_some():
    rng = np.random.default_rng(0)
    y = np.append(rng.integers(12, size=1199), 12)
    X = pd.DataFrame({"a": y + rng.normal(size=1200), "b": y % 3})
    fitted = BNClassifier("naive", objective="likelihood", draws=0).fit(X[600:], y[600:])
    kept = np.flatnonzero(y[:600] != 3)
    for training in None, (X[600:], y[600:]):
        result = validate(fitted, X.iloc[kept], y=y[kept], training=training, by="b", peers=True)
        assert result.positive != 12 and (result.scores.accuracy[["This model", *PEERS]] > 0.7).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxbn.Notice")
@pytest.mark.parametrize("cells", [["a", "c", "c"], ["c", "c", "c"]])
def test_rows_that_the_model_holds_impossible_count_as_errors(cells):
    X = pd.DataFrame({"u": list("aabb"), "v": list("aacc")})
    fitted = BNClassifier("naive", prior=0, draws=0).fit(X, list("xxyy"))
    result = validate(fitted, pd.DataFrame({"u": "a", "v": cells}), y=list("xxy"), by=list("ghh"))
    assert result.accuracy == pytest.approx(cells.count("a") / 3) and result.bands.rows.sum() == cells.count("a")


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (LATER.drop(columns="outcome"), {}, "no column 'outcome'"),
        (LATER.assign(outcome=["fraud", *LATER.outcome[1:]]), {}, r"'outcome' has the unknown class 'fraud' \(1 row\)"),
        (LATER.assign(outcome=None), {}, "No row has both a class"),
        (LATER[:0], {}, "no rows to score"),
        (LATER, {"sample_weight": 0}, "a weight above zero"),
        (LATER, {"sample_weight": "n"}, "Unknown column 'n'"),
        (LATER, {"by": [1, 2]}, "one for each row"),
        (LATER, {"positive": "Bda"}, "did you mean 'bad'"),
        (LATER, {"weighting": "survey"}, "Unknown weighting"),
        (LATER, {"training": TRAINING}, "as a tuple"),
        (LATER, {"training": (TRAINING, TRAINING.housing)}, "In the training table: .* unknown class"),
    ],
)
def test_a_mistake_is_named(model, table, options, message):
    with warnings.catch_warnings(action="ignore", category=Notice), pytest.raises(JaxbnError, match=message):
        validate(model, table, **options)


@pytest.mark.parametrize(
    "name", ["counted", *(pytest.param(name, marks=pytest.mark.slow) for name in ("laplace", "refits"))]
)
def test_a_released_model_file_can_be_validated(name, loans):
    old = BNClassifier.load(Path(__file__).parents[1] / f"data/loans_v2_{name}.json")
    result = validate(old, loans[0], y=loans[1])
    assert result.log_loss == pytest.approx(metrics.log_loss(loans[1], old.predict_proba(loans[0])))


@pytest.fixture
def run(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.json")
    TRAINING.to_csv("training.csv", index=False)
    LATER.assign(n=1.5 + LATER.index % 2).to_csv("later.csv", index=False, sep=";", decimal=",")
    LATER.drop(columns="outcome").to_csv("blind.csv", index=False)
    LATER.replace("bad", "fraud").to_csv("fraud.csv", index=False)
    return lambda line: CliRunner().invoke(app, f"evaluate {line} --no-peers".split(), catch_exceptions=False)


def test_the_command_equals_the_function(run, model):
    line = "later.csv --model model.json --training training.csv --by housing --weights n --sampling-weights"
    options = {"sample_weight": 1.5 + LATER.index % 2, "weighting": "sampling", "by": "housing", "positive": "good"}
    expected = validate(model, training=parts(TRAINING), **options)
    assert json.loads(run(f"{line} --positive good --json").stdout) == expected.to_dict()
    assert run(f"{line} --positive good").stdout == f"{expected}\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("blind.csv --model model.json", "blind.csv has no column 'outcome'"),
        ("fraud.csv --model model.json", "In fraud.csv: The target 'outcome' has the unknown class 'fraud'"),
        ("later.csv --model model.json --training blind.csv", "blind.csv has no column 'outcome'"),
        ("later.csv --model model.json --bins 4 -k 2", "leave out --bins, -k"),
        ("later.csv -t outcome --training training.csv", "give that model too"),
        ("later.csv", "--target"),
    ],
)
def test_the_command_names_a_mistake(run, line, words):
    result = run(line)
    assert result.exit_code == 2 and words in result.stderr and not result.stdout


@pytest.mark.slow
def test_a_given_network_is_calibrated_on_its_own_samples():
    network = jaxbn.example_network("fig1")
    table = jaxbn.decode(network.structure, jaxbn.sample(jax.random.key(0), network, 2000))
    result = validate(BNClassifier.from_network(network, "Payment"), table, peers=True)
    assert result.calibrated and result.slices.empty and result.log_loss == result.scores.log_loss.min()


@pytest.mark.slow
def test_the_peers_read_dates_special_codes_and_gaps():
    rng = np.random.default_rng(0)
    days = rng.integers(200, size=1200)
    score = np.select([days % 7 == 0, days % 7 == 1], [-999, np.nan], rng.normal(650, 40, 1200))
    X = pd.DataFrame({"opened": pd.Timestamp("2021") + pd.to_timedelta(days, "D"), "score": score})
    y = (days > 150) | (score == -999)
    fitted = BNClassifier("naive", objective="likelihood", draws=0, cuts={"opened": ["2021-03-01"]})
    fitted.fit(X[:600], y[:600])
    result = validate(fitted, X[600:], y=y[600:], training=(X[:600], y[:600]), peers=True)
    assert (result.scores.auc[list(PEERS)] > 0.99).all()


@pytest.mark.parametrize("function", [jaxbn.validate, jaxbn.evaluate])
def test_a_pipeline_is_refused_with_the_remedy(loans, function):
    with pytest.raises(jaxbn.JaxbnError, match="give its last step"):
        function(make_pipeline(jaxbn.BNClassifier()), *loans)
