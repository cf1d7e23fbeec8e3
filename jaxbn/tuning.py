"""Fitting tables for classification, with the default model or with another objective."""

from jaxbn.methods.loglinear.fit import TermsFit, fit_terms
from jaxbn.methods.loglinear.mccl import fit_mccl
from jaxbn.methods.loglinear.terms import Terms, choose_terms
from jaxbn.methods.studies.ordinal import ordinal_errors
from jaxbn.methods.tuning.annealing import anneal
from jaxbn.methods.tuning.batch import Batch
from jaxbn.methods.tuning.free import FreeTables
from jaxbn.methods.tuning.gradient import tune, tune_fixed
from jaxbn.methods.tuning.objectives import Blend, Margin, WeightedError, mccl, ordinal_costs
from jaxbn.methods.tuning.parametrisations import noisy_or, tied_tables
from jaxbn.methods.tuning.problem import Tuned

__all__ = [
    "Batch",
    "Blend",
    "FreeTables",
    "Margin",
    "Terms",
    "TermsFit",
    "Tuned",
    "WeightedError",
    "anneal",
    "choose_terms",
    "fit_mccl",
    "fit_terms",
    "mccl",
    "noisy_or",
    "ordinal_costs",
    "ordinal_errors",
    "tied_tables",
    "tune",
    "tune_fixed",
]
