"""This package computes exact class probabilities and error rates from a network, and draws rows from it."""
