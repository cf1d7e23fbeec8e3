"""Bayesian posteriors of a network's tables: in closed form, or by NumPyro."""

from jaxbn.methods.bayes.approximate import NotConvergedError, Samples, nuts, svi
from jaxbn.methods.bayes.conjugate import Posterior, posterior
from jaxbn.methods.bayes.priors import pseudo_counts
from jaxbn.methods.bayes.program import model

__all__ = ["NotConvergedError", "Posterior", "Samples", "model", "nuts", "posterior", "pseudo_counts", "svi"]
