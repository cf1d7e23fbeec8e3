"""Bayesian posteriors of a network's tables: in closed form, or by NumPyro."""
