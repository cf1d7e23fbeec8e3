"""Plots, and the HTML report on a model that is made from them."""
