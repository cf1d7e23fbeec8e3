"""How the default model measures its overconfidence on rows with gaps, and what it does about it."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from jaxbn.methods.intervals.normal import ends_around_first
from jaxbn.methods.loglinear.distribution import Distribution
from jaxbn.methods.loglinear.features import Checks
from jaxbn.methods.loglinear.laplace import Remainder
from jaxbn.methods.loglinear.remainder import _overconfidence


@pytest.mark.parametrize(("factor", "expected"), [(0.5, 0), (1, 0), (1.25, 0.2), (5, 0.8)])
def test_overconfidence_is_the_share_by_which_log_odds_are_too_large(factor, expected):
    scores = np.random.default_rng(0).normal(size=(4, 3, 50)).astype(np.float32)
    checks = Checks(None, softmax(scores, 1), softmax(factor * scores, 1), None, None)
    assert _overconfidence(checks) == pytest.approx(expected, abs=0.005)


def sums_out_gaps(targets, predictions, share):
    """The check's verdict on one batch, given each row's probability of the second class."""
    targets, predictions = (np.stack([1 - p, p])[None] for p in (targets, predictions))
    checks = Checks(None, targets, predictions, None, None)
    return Distribution(None, None, np.array([1 - share, share]), checks).sums_out_gaps()


def test_the_check_fails_only_predictions_that_are_clearly_worse_than_the_class_shares():
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=1000).astype(float)
    assert sums_out_gaps(classes, 0.2 + 0.6 * classes, 0.5)
    assert not sums_out_gaps(classes, rng.choice([0.1, 0.9], 1000), 0.5)
    # Where the features say nothing, a little noise in the predictions does no harm.
    assert sums_out_gaps(np.full(1000, 0.5), rng.normal(0.5, 0.01, 1000), 0.5)
    # One miss of a rare class doubles the loss, but is only one row.
    assert sums_out_gaps(np.eye(1000)[0], np.full(1000, 1e-7), 0.001)


def test_only_the_end_toward_even_odds_moves():
    log_odds = np.array([3, -3, 3], np.float32)
    scores = np.zeros((3, 2, 33), np.float32)
    scores[:, 1] = log_odds[:, None]  # All networks agree, so the remainder is the whole error.
    shares = np.array([0.25, 0.25, 0], np.float32)
    ends = ends_around_first(scores, np.ones(3, np.float32), shares, None, 0.95, 200)
    z = norm.ppf(0.975)
    np.testing.assert_allclose(ends.lower[:, 1], log_odds - z * np.array([1.75, 1, 1]), atol=1e-4)
    np.testing.assert_allclose(ends.upper[:, 1], log_odds + z * np.array([1, 1.75, 1]), atol=1e-4)


def test_complete_and_empty_rows_have_no_overconfidence():
    by_state = (np.zeros(2),) * 3
    remainder = Remainder(by_state, np.array([0.5, 0.5, 0]), 0, 0, overconfidence=0.5, surprises=np.zeros(2))
    rows = np.array([[0, 1, -1], [0, -1, -1], [-1, -1, -1]])  # The last variable is the class.
    assert remainder.overconfidences(rows).tolist() == [0, 0.5, 0]
