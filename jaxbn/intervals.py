"""Intervals and tests for a class probability, or for any function of a network."""

from jaxbn.core.inference.percentile import LogOdds, predict_interval
from jaxbn.methods.intervals.delta import delta_variance
from jaxbn.methods.intervals.functions import FunctionInterval, function_interval
from jaxbn.methods.intervals.methods import interval, interval_method
from jaxbn.methods.intervals.plausible import plausible_networks
from jaxbn.methods.intervals.protocol import Training

__all__ = [
    "FunctionInterval",
    "LogOdds",
    "Training",
    "delta_variance",
    "function_interval",
    "interval",
    "interval_method",
    "plausible_networks",
    "predict_interval",
]
