"""The scikit-learn estimator: its settings, its training and its decisions."""
