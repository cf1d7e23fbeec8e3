"""The scikit-learn estimator, with its fitted models, their files, their reasons, drift checks and SQL."""
