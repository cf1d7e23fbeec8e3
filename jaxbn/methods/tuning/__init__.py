"""Tuning a network's tables to classify better, as Wijayatunga proposes."""
