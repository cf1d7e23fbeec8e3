"""Studies by simulation: the coverage of intervals, error rates, and the number of rows that is enough."""

from jaxbn.core.inference.error import ErrorRate, empirical_error_rate, error_rate
from jaxbn.methods.intervals.estimators import StudyEstimator
from jaxbn.methods.intervals.named_estimators import study_estimator
from jaxbn.methods.studies.coverage import coverage_study
from jaxbn.methods.studies.learning_curve import learning_curve
from jaxbn.methods.studies.planning import required_sample_size, variance_shares
from jaxbn.methods.studies.threshold import ThresholdTest, threshold_test

__all__ = [
    "ErrorRate",
    "StudyEstimator",
    "ThresholdTest",
    "coverage_study",
    "empirical_error_rate",
    "error_rate",
    "learning_curve",
    "required_sample_size",
    "study_estimator",
    "threshold_test",
    "variance_shares",
]
