"""Rows that stand for several cases, or for a share of a population."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.base import clone

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Notice
from jaxbn.methods.intervals.stored_draws import private_key
from jaxbn.tables.columns.account import Rules, account_of

pytestmark = pytest.mark.filterwarnings("ignore:.* are read as (counts|relative weights)")

COUNTS = pd.DataFrame({"a": ["u", "u", "v", "v"], "y": [1, 0, 1, 0], "n": [31, 242, 100, 100]})


@pytest.mark.long
@pytest.mark.parametrize("weighting", ["auto", "frequency"])
@pytest.mark.parametrize("objective", ["mccl", "likelihood"])
def test_whole_weights_are_repeated_rows(loans, objective, weighting):
    X, y = loans
    weights = np.random.default_rng(0).integers(3, size=400)
    model = BNClassifier(objective=objective, weighting=weighting)
    weighted = clone(model).fit(X, y, weights)
    repeated = clone(model).fit(X.loc[X.index.repeat(weights)], y.repeat(weights))
    cases = weights.sum() if weighting == "frequency" else round(weights.sum() ** 2 / (weights**2).sum())
    assert weighted.n_rows_ == cases and weighted.cuts_ == repeated.cuts_
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-9)
    assert np.abs(np.subtract(weighted.predict_interval(X), repeated.predict_interval(X))).mean() < 0.02


@pytest.mark.parametrize("objective", ["mccl", "likelihood"])
def test_a_table_of_counts_gives_about_wilsons_interval(objective):
    model = BNClassifier(objective=objective).fit(COUNTS[["a"]], COUNTS.y, COUNTS.n)
    found = model.predict_table({"a": "u"}).iloc[0]
    np.testing.assert_allclose(
        [found.lower_1, found.upper_1], binomtest(31, 273).proportion_ci(method="wilson"), atol=0.012
    )


@pytest.mark.long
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


def test_frequencies_that_sum_to_one_get_a_notice(loans):
    with pytest.warns(Notice, match="400 rows count as only 1 case"):
        BNClassifier(prior=1, draws=0, weighting="frequency").fit(*loans, np.full(400, 1 / 400))


def counted(**settings):
    return BNClassifier("naive", objective="likelihood", **settings)


@pytest.mark.long
@pytest.mark.parametrize(("copies", "weight"), [(10, None), (1, 5), (1, 1 / 400), (1, 1e12), (3, 2.5)])
def test_copies_and_constant_weights_of_detailed_rows_add_nothing(loans, copies, weight):
    X, y = loans
    rows = np.random.default_rng(0).permutation(np.arange(400).repeat(copies))
    with pytest.warns(Notice) as notices:
        model = counted().fit(X.iloc[rows].assign(id=np.arange(len(rows))), y.iloc[rows], weight)
    assert f"read as relative weights, so {len(rows):,} rows count as 400 cases" in str(notices[0].message)
    np.testing.assert_allclose(model.predict_proba(X), counted().fit(X, y).predict_proba(X), atol=1e-9)


def coarse_rows(seed, rows, columns):
    """Independent rows of yes-or-no columns that are nearly copies of one another, and of a rare class."""
    rng = np.random.default_rng(seed)
    cause = rng.random(rows) < 0.1
    return pd.DataFrame(cause[:, None] ^ (rng.random((rows, columns)) < 0.05)).add_prefix("x"), cause


@given(st.integers(0, 100), st.sampled_from([200, 3000, 20_000]), st.integers(1, 25))
def test_rows_that_recur_by_chance_stay_counts(seed, rows, columns):
    X, y = coarse_rows(seed, rows, columns)
    table = X.assign(y=y).value_counts().reset_index()
    for frame, classes, weights in [(X, y, np.ones(rows)), (table[list(X)], table.y, table["count"])]:
        account = account_of(frame, np.asarray(classes, int), np.asarray(weights, float), None, Rules())
        assert account.cases.sum() == rows and not account.is_relative


def test_a_notice_says_that_a_table_of_counts_stays_one_even_with_an_index():
    X, y = coarse_rows(0, 5000, 5)
    table = X.assign(y=y).value_counts().reset_index()
    with pytest.warns(Notice) as notices:
        counted(draws=0).fit(table[list(X)].assign(rownames=table.index + 1), table.y, table["count"])
    assert "read as counts, of 5,000 cases" in str(notices[0].message)


@pytest.mark.parametrize("sign", ["fractions", "identifier", "size"])
def test_survey_weights_on_coarse_rows_are_relative_if_anything_shows_it(sign):
    X, y = coarse_rows(0, 1000, 3)
    weights = np.random.default_rng(0).integers(20 if sign == "size" else 1, 80, 1000) + 0.5 * (sign == "fractions")
    X = X.assign(id=np.arange(1000)) if sign == "identifier" else X
    account = account_of(X, y.astype(int), weights, None, Rules())
    assert account.cases.sum() == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


@pytest.mark.long
@pytest.mark.parametrize("objective", ["mccl", "likelihood"])
def test_weights_that_follow_the_class_are_class_shares(loans, objective, tmp_path):
    X, y = loans
    weights = np.where(y == "good", 31, 1)
    shares = pd.Series(weights).groupby(y).sum() / weights.sum()
    with pytest.warns(Notice, match="which set the class shares, so 400 rows count as 400 cases"):
        BNClassifier(objective=objective).fit(X, y, weights).save(tmp_path / "model.json")
    model = BNClassifier.load(tmp_path / "model.json")
    expected = BNClassifier(objective=objective, class_shares=shares).fit(X, y)
    pd.testing.assert_frame_equal(model.predict_table(X), expected.predict_table(X), atol=2e-3)
    np.testing.assert_allclose(model.network_.table("outcome"), shares, atol=1e-3)
    assert not model.drift(X, weights).alarm.any() and model.drift(X).alarm.any()
    balanced = model.set_params(class_shares=[0.5, 0.5]).predict_proba({"age": None, "housing": None, "amount": None})
    np.testing.assert_allclose(balanced, [[0.5, 0.5]])


def test_counts_stay_counts_for_detailed_districts_and_after_a_column_is_dropped():
    rng = np.random.default_rng(0)
    districts = pd.DataFrame(rng.normal(size=(200, 2)), columns=["income", "density"])
    counts = np.append(rng.integers(20, 100, 200), rng.poisson(1.5, 200)).astype(float)
    account = account_of(pd.concat([districts] * 2), np.arange(400) // 200, counts, None, Rules())
    assert account.cases.sum() == counts.sum()
    without_year = pd.DataFrame({"region": np.arange(400) // 2 % 20})
    counts = rng.integers(200, 800, 400).astype(float)
    assert account_of(without_year, np.arange(400) % 2, counts, None, Rules()).cases.sum() == counts.sum()


@given(st.integers(0, 30))
def test_random_weights_do_not_follow_small_classes(seed):
    rng = np.random.default_rng(seed)
    X, y = pd.DataFrame({"a": rng.normal(size=300)}), rng.choice(3, 300, p=[0.8, 0.15, 0.05])
    account = account_of(X, y, rng.uniform(1, 50, 300), None, Rules(by_class=True))
    assert account.class_factors(y, 3) is None


def test_so_are_those_of_coarse_rows():
    X, y = coarse_rows(0, 3000, 6)
    assert counted(draws=0).fit(X, y, np.where(y, 1, 30)).n_rows_ == 3000


def test_evaluate_keeps_copies_in_one_fold_for_every_model(loans):
    X, y = loans
    rows = np.arange(400).repeat(6)
    once, copied = (jaxbn.evaluate(counted(draws=0), X.iloc[r], y.iloc[r], folds=2) for r in (np.arange(400), rows))
    np.testing.assert_array_equal(copied.groups, rows)
    assert copied.log_loss == pytest.approx(once.log_loss) and copied.log_loss_error == pytest.approx(
        once.log_loss_error
    )
    assert (copied.scores.log_loss > once.scores.log_loss - 0.02).all()


def test_batches_refuse_relative_weights(loans):
    with pytest.raises(JaxbnError, match="use fit, and not partial_fit"):
        counted().partial_fit(*loans, sample_weight=np.full(400, 50))


def test_the_target_cannot_hold_the_weights(tmp_path):
    COUNTS.to_csv(tmp_path / "counts.csv", index=False)
    with pytest.raises(JaxbnError, match="'y' is the target, so it cannot also hold the weights"):
        jaxbn.fit_file(BNClassifier(), tmp_path / "counts.csv", "y", weights="y")


def test_the_key_behind_the_draws_depends_on_the_weights():
    """The distinct rows of a small table can be guessed, so they alone must not give the key."""
    rows = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    first, second = (private_key(rows, np.array([31, 242, 100, last]), 0) for last in (100, 101))
    assert first != second
