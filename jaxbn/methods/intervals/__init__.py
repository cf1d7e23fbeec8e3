"""Intervals for predicted probabilities."""
