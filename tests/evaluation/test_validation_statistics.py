"""The figures about one class, against statsmodels, SciPy and sums by hand; and their errors, by simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import binomtest, ks_2samp, kstwobign
from sklearn.metrics import roc_curve

from jaxbn.evaluation import calibration, thresholds
from jaxbn.evaluation.ks import ks as ks_of
from jaxbn.evaluation.outcomes import Outcomes
from jaxbn.evaluation.slices import disagreeing_slices
from tests.support.validation_designs import (
    BAND_DESIGNS,
    COLUMNS,
    DESIGNS,
    draw,
    faulty,
    ks_coverage,
    scored,
    shares_of_runs,
)


def outcomes_of(happened, predicted, weights=None):
    weights = np.ones(len(happened)) if weights is None else weights
    return Outcomes.of(np.asarray(happened, bool), np.asarray(predicted, float), weights, np.arange(len(happened)))


def miscalibrated(seed, weighted, group_size=1):
    """Predictions that are too extreme and too low, with many ties."""
    rng = np.random.default_rng(seed)
    true = draw(rng, 600, group_size=group_size, likeness=0.5)[1]
    predicted = expit(np.round(1.4 * true.log_odds - 0.3, 1))
    return Outcomes.of(true.happened, predicted, rng.lognormal(size=600) if weighted else true.weights, true.groups)


def verdict_of(outcomes):
    return calibration.verdict(outcomes, calibration.bands(outcomes, outcomes.predicted, outcomes.predicted), "bad")


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@given(st.integers(0, 1000), st.booleans(), st.sampled_from([1, 4]))
def test_slope_and_intercept_and_their_errors_equal_statsmodels(seed, weighted, group_size):
    outcomes = miscalibrated(seed, weighted, group_size)
    log_odds = logit(outcomes.predicted)

    def last_coefficient(design, offset):
        glm = sm.GLM(1.0 * outcomes.happened, design, sm.families.Binomial(), offset, var_weights=outcomes.weights)
        fit = glm.fit(cov_type="cluster", cov_kwds={"groups": outcomes.groups, "use_correction": False}, tol=1e-12)
        n_groups = 600 // group_size
        return fit.params[-1], fit.bse[-1] * np.sqrt(n_groups / (n_groups - 1))

    assert calibration.slope(outcomes) == pytest.approx(last_coefficient(sm.add_constant(log_odds), None), abs=1e-7)
    assert calibration.intercept(outcomes) == pytest.approx(last_coefficient(np.ones(600), log_odds), abs=1e-7)


@given(st.integers(0, 1000))
def test_ks_equals_scipys_and_with_weights_the_height_of_the_roc_curve(seed):
    happened, predicted, weights = miscalibrated(seed, weighted=True)[:3]
    expected = ks_2samp(predicted[happened], predicted[~happened]).statistic
    assert ks_of(outcomes_of(happened, predicted)).value == pytest.approx(expected, abs=1e-12)
    false_rate, true_rate, _ = roc_curve(happened, predicted, sample_weight=weights)
    expected = np.abs(true_rate - false_rate).max()
    assert ks_of(outcomes_of(happened, predicted, weights)).value == pytest.approx(expected, abs=1e-12)


def test_the_error_of_ks_has_the_known_limits():
    """With no gap it gives Kolmogorov's critical value, and with two predictions the error of a difference of rates."""
    happened = np.arange(4000) % 2 == 0
    no_gap = ks_of(outcomes_of(happened, np.arange(4000) // 2 / 2000))
    assert no_gap.value == pytest.approx(0, abs=1e-12)
    assert 1.96 * no_gap.error == pytest.approx(kstwobign.ppf(0.95) * (2 / 2000) ** 0.5, rel=0.05)
    is_high = np.arange(4000) < np.where(happened, 2800, 1200)
    two_values = ks_of(outcomes_of(happened, 0.2 + 0.4 * is_high))
    assert two_values == pytest.approx((0.4, (2 * 0.21 / 2000) ** 0.5), rel=0.05)
    assert ks_of(outcomes_of(happened, np.full(4000, 0.3))) == pytest.approx((0, 0), abs=1e-6)


def test_copies_in_one_group_do_not_shrink_the_error_of_ks():
    outcomes = scored(np.random.default_rng(0), 600)
    assert ks_of(outcomes.among(np.arange(600).repeat(4))).error == pytest.approx(ks_of(outcomes).error, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["A weak model, 300 rows", "A strong model, 200 rows"])
def test_the_error_of_ks_covers_the_truth_for_weak_and_strong_models(design):
    assert 0.91 <= ks_coverage(design, replicates=500)[1] <= 0.985


def test_net_benefit_by_hand():
    outcomes = outcomes_of([1, 0, 1, 0, 0], [0.9, 0.6, 0.2, 0.2, 0.1], np.array([1.0, 2, 3, 1, 3]))
    low, high = thresholds.decision_curve(outcomes, [0.2, 0.75]).itertuples()
    # At 0.2 the first four rows are treated: 4 true positives, and 3 false ones at a quarter each, among 10.
    assert (low.treated, low.net_benefit, low.treat_all, low.gain) == pytest.approx((0.7, 0.325, 0.25, 0.075))
    assert (high.treated, high.net_benefit, high.treat_all, high.gain) == pytest.approx((0.1, 0.1, -1.4, 0.1))


@pytest.mark.parametrize("rate", [1e-4, 0.003, 0.03, 0.3, 0.99])
def test_the_decision_curve_reaches_both_sides_of_a_rate(rate):
    points = thresholds.thresholds_for(rate)
    assert 9 <= len(points) <= 100 and 0 < points[0] <= rate <= points[-1] < 1


@pytest.mark.parametrize("events", [0, 3, 40])
def test_the_interval_of_a_rate_is_clopper_and_pearsons(events):
    line = outcomes_of(np.arange(40) < events, np.linspace(0.1, 0.3, 40)).against_rate(5)
    assert (line["rate_low"], line["rate_high"]) == pytest.approx(binomtest(events, 40).proportion_ci(0.99))


@pytest.mark.parametrize(
    ("happened", "predicted", "ks"),
    [
        ([0, 0, 1, 1], [0.1, 0.2, 0.7, 0.8], 1),
        ([0, 0, 1, 1], [0, 0, 1, 1], 1),
        ([0, 1, 0, 1], [0.3] * 4, 0),
        ([0, 0, 0], [0.1, 0.2, 0.3], np.nan),
        ([], [], np.nan),
    ],
)
def test_there_is_no_slope_unless_the_outcomes_overlap(happened, predicted, ks):
    outcomes = outcomes_of(happened, predicted)
    assert np.isnan(calibration.slope(outcomes)).all()
    assert ks_of(outcomes).value == pytest.approx(ks, nan_ok=True)


def test_the_verdict_follows_the_bands_and_wide_intervals_do_not_make_them_agree():
    right = draw(np.random.default_rng(0), 4000)[1]
    assert verdict_of(right) == "In every band, the mean probability of bad is within chance of its rate."
    wrong = right._replace(predicted=expit(right.log_odds + 1))
    bands = calibration.bands(wrong, np.zeros(4000), np.ones(4000))
    assert bands.agrees.equals(bands.predicted.between(bands.rate_low, bands.rate_high))
    assert f"off by more than chance in {(~bands.agrees).sum()} of {len(bands)} bands" in verdict_of(wrong)


def bands_of(outcomes):
    return calibration.bands(outcomes, outcomes.predicted, outcomes.predicted)


@pytest.mark.parametrize("design", BAND_DESIGNS)
def test_the_bands_share_out_the_rows_and_hold_those_that_their_names_say(design):
    outcomes = faulty(np.random.default_rng(0), design, "None")
    bands = bands_of(outcomes)
    assert 5 <= len(bands) <= 7 and bands.rows.max() < 0.4 * bands.rows.sum()
    edges = [0, *(float(name.split(" to ")[1]) for name in bands.band)]
    by_hand = pd.Series(outcomes.happened).groupby(pd.cut(outcomes.predicted, edges, right=False), observed=True)
    assert bands.rows.tolist() == by_hand.size().tolist() and bands.rate.values == pytest.approx(by_hand.mean().values)


def test_a_thin_tail_of_high_risks_has_its_own_band():
    """The top 1% have half their predicted rate. The next 9% make up for it, so the top tenth is right on average."""
    predicted = np.repeat([0.002, 0.01, 0.05, 0.6], [5000, 4000, 900, 100])
    happened = np.concatenate([np.arange(n) < k for n, k in [(5000, 10), (4000, 40), (900, 75), (100, 30)]])
    top = bands_of(outcomes_of(happened, predicted)).iloc[-1]
    assert (top.band, top.rows, top.agrees) == ("0.6 to 1", 100, False)


def test_the_bands_follow_the_weights_and_keep_equal_predictions_together():
    rng = np.random.default_rng(0)
    happened, predicted = draw(rng, 2000, base=-4)[1][:2]
    counts = np.where((predicted > 0.004) & (predicted < 0.01), 6, 1)
    weighted = bands_of(outcomes_of(happened, predicted, 1.0 * counts))
    assert weighted.band.equals(bands_of(outcomes_of(happened.repeat(counts), predicted.repeat(counts))).band)
    assert not weighted.band.equals(bands_of(outcomes_of(happened, predicted)).band)
    assert bands_of(outcomes_of(happened, np.full(2000, 0.3))).band.tolist() == ["0 to 1"]
    assert bands_of(outcomes_of(happened, np.repeat([0, 0.3, 1], [1800, 150, 50]))).rows.tolist() == [1800, 150, 50]


def test_the_verdict_mentions_a_lean_that_no_single_band_shows():
    predicted = np.repeat([0.2, 0.4, 0.6, 0.8], 200)
    happened = np.tile(np.arange(200), 4) < 200 * (predicted - 0.06)
    assert verdict_of(outcomes_of(happened, predicted)).endswith("Taken together, the probabilities lean too high.")


def test_slices_name_a_level_a_tail_and_a_gap_that_are_wrong():
    rng = np.random.default_rng(0)
    X, outcomes = draw(rng, 8000)
    X.loc[:199, "b"] = np.nan
    top = X.c >= X.c.nlargest(200).min()
    added = 2.5 * top + 2 * X.b.isna() - 1.5 * (X.region == 3)
    found = disagreeing_slices(
        X, COLUMNS, outcomes_of(rng.random(8000) < expit(outcomes.log_odds + added), outcomes[1])
    )
    found = found[:3].set_index("column")
    assert found.slice.to_dict() == {"region": "3", "b": "(missing)", "c": f"{X.c[top].min():.7g} to {X.c.max():.7g}"}
    assert found.specific.all() and found.rows["c"] == 200 and found.z["region"] < -4 and found.z["b"] > 4


def test_a_shift_of_all_rows_makes_no_slice_specific():
    X, outcomes = draw(np.random.default_rng(0), 4000)
    found = disagreeing_slices(X, COLUMNS, outcomes._replace(predicted=expit(outcomes.log_odds + 1)))
    assert len(found) > 10 and not found.specific.any()


def test_a_slice_without_events_is_not_listed_while_that_is_likely_among_so_many():
    # Each of 8 regions expects 4 events, so one has none in 13% of tables.
    X = pd.DataFrame({"region": pd.Categorical(np.arange(800) // 100)})
    happened = (np.arange(800) % 25 == 0) & (X.region != 0)
    assert disagreeing_slices(X, COLUMNS[3:], outcomes_of(happened, np.full(800, 0.04))).empty


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_errors_cover_the_truth_and_alarms_are_seldom_false(design):
    shares = shares_of_runs(design, replicates=200)
    assert shares[["Intercept", "Slope", "KS", "Net benefit"]].between(0.88, 0.99).all(), shares
    assert shares["A band is off"] <= 0.05 and shares["A slice is off"] <= 0.05, shares
    assert shares["A band is off"] + shares["They lean"] <= 0.06, shares  # The two tests are at 5% and 1%.
