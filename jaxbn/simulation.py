"""How an estimated probability varies between training sets."""

from jaxbn.core.inference.evidence import case_probability, expected_cases
from jaxbn.core.numerics.devices import cluster_mesh
from jaxbn.methods.distribution.bivariate import (
    bivariate_binomial,
    bivariate_binomial_logpmf,
    ratio_histogram,
    sample_bivariate_binomial,
)
from jaxbn.methods.distribution.error_bound import ErrorBound
from jaxbn.methods.distribution.methods import sampling_distribution
from jaxbn.methods.distribution.result import SamplingDistribution
from jaxbn.methods.distribution.terms import OrderedTerms, ordered_terms, p_matrix
from jaxbn.methods.distribution.training_sets import simulate_counts

__all__ = [
    "ErrorBound",
    "OrderedTerms",
    "SamplingDistribution",
    "bivariate_binomial",
    "bivariate_binomial_logpmf",
    "case_probability",
    "cluster_mesh",
    "expected_cases",
    "ordered_terms",
    "p_matrix",
    "ratio_histogram",
    "sample_bivariate_binomial",
    "sampling_distribution",
    "simulate_counts",
]
