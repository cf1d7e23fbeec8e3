"""Rows that stand for several cases, or for a share of a population."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Notice
from jaxbn.intervals.stored_draws import private_key

COUNTS = pd.DataFrame({"a": ["u", "u", "v", "v"], "y": [1, 0, 1, 0], "n": [31, 242, 100, 100]})


@pytest.mark.parametrize("objective", ["mccl", "likelihood"])
def test_frequencies_are_repeated_rows(loans, objective):
    X, y = loans
    weights = np.random.default_rng(0).integers(3, size=400)
    weighted = BNClassifier(objective=objective).fit(X, y, weights)
    repeated = BNClassifier(objective=objective).fit(X.loc[X.index.repeat(weights)], y.repeat(weights))
    assert weighted.n_rows_ == weights.sum() and weighted.cuts_ == repeated.cuts_
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-9)
    assert np.abs(np.subtract(weighted.predict_interval(X), repeated.predict_interval(X))).mean() < 0.02


@pytest.mark.parametrize("objective", ["mccl", "likelihood"])
def test_a_table_of_counts_gives_about_wilsons_interval(objective):
    model = BNClassifier(objective=objective).fit(COUNTS[["a"]], COUNTS.y, COUNTS.n)
    found = model.predict_table({"a": "u"}).iloc[0]
    np.testing.assert_allclose(
        [found.lower_1, found.upper_1], binomtest(31, 273).proportion_ci(method="wilson"), atol=0.012
    )


@pytest.mark.parametrize("objective", ["mccl", "likelihood"])
def test_sampling_weights_count_as_the_effective_rows(objective, tmp_path):
    rng = np.random.default_rng(0)
    X, y, weights = pd.DataFrame({"a": ["u"] * 1000}), rng.integers(2, size=1000), 1e4 * rng.lognormal(size=1000)
    BNClassifier(objective=objective, weighting="sampling").fit(X, y, weights).save(tmp_path / "model.json")
    model, effective = BNClassifier.load(tmp_path / "model.json"), weights.sum() ** 2 / (weights**2).sum()
    found = model.predict_table({"a": "u"}).iloc[0]
    assert model.n_rows_ == round(effective) and found.p_1 == pytest.approx(np.average(y, weights=weights), abs=1e-3)
    assert found.upper_1 - found.lower_1 == pytest.approx(1.96 / np.sqrt(effective), rel=0.15)


def test_batches_and_files_take_weights(tmp_path):
    whole = BNClassifier(prior=1).fit(COUNTS[["a"]], COUNTS.y, COUNTS.n / 2)
    parts = BNClassifier(prior=1)
    for part in COUNTS[:2], COUNTS[2:]:
        parts.partial_fit(part[["a"]], part.y, sample_weight=part.n / 2)
    COUNTS.assign(n=COUNTS.n / 2).to_csv(tmp_path / "counts.csv", index=False)
    from_file = jaxbn.fit_file(BNClassifier(prior=1), tmp_path / "counts.csv", "y", weights="n")
    for model in parts, from_file:
        np.testing.assert_allclose(model.predict_proba(COUNTS), whole.predict_proba(COUNTS), atol=1e-12)


@pytest.mark.parametrize("factor", [1, 1.001])
def test_evaluate_deals_the_cases_of_a_table_of_counts_into_folds(factor):
    found = jaxbn.evaluate(
        BNClassifier(prior=0.5, draws=0), COUNTS[["a"]].assign(n=factor * COUNTS.n), COUNTS.y, sample_weight="n"
    )
    best = (-31 * np.log(31 / 273) - 242 * np.log(242 / 273) + 200 * np.log(2)) / 473
    assert found.rows == 473 and found.log_loss == pytest.approx(best, abs=0.01)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2, 1, 1], "row 2 is negative"),
        ([1, 1, None, 1], "row 3 is not a finite number"),
        ([1, 1, 1, "many"], "row 4 is not a finite number"),
        ([0, 0, 0, 0], "Every weight is zero"),
        ([1, 0, 1, 0], "Only one class"),
        ([1, 1], "one for each row"),
        ([1e12] * 4, "weighting='sampling'"),
    ],
)
def test_bad_weights_name_the_cause(weights, message):
    with pytest.raises(JaxbnError, match=message):
        BNClassifier().fit(COUNTS[["a"]], COUNTS.y, weights)


def test_weights_that_sum_to_one_get_a_notice(loans):
    with pytest.warns(Notice, match="400 rows count as only 1 case"):
        BNClassifier(prior=1, draws=0).fit(*loans, np.full(400, 1 / 400))


def test_rows_repeated_to_balance_the_classes_get_a_notice(loans):
    X, y = loans
    rows = np.append(np.flatnonzero(y == "good"), np.flatnonzero(y == "bad")[:30].repeat(5))
    with pytest.warns(Notice, match="In class 'bad', 120 of the 150 rows repeat.*class_shares or sampling weights"):
        BNClassifier(draws=0).fit(X.iloc[rows], y.iloc[rows])


def test_the_target_cannot_hold_the_weights(tmp_path):
    COUNTS.to_csv(tmp_path / "counts.csv", index=False)
    with pytest.raises(JaxbnError, match="'y' is the target, so it cannot also hold the weights"):
        jaxbn.fit_file(BNClassifier(), tmp_path / "counts.csv", "y", weights="y")


def test_the_key_behind_the_draws_depends_on_the_weights():
    """The distinct rows of a small table can be guessed, so they alone must not give the key."""
    rows = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    first, second = (private_key(rows, np.array([31, 242, 100, last]), 0) for last in (100, 101))
    assert first != second
