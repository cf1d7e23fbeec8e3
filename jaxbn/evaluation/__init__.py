"""How well a classifier predicts rows that it was not fitted to."""
