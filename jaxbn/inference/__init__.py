"""Exact class probabilities and sampling."""
