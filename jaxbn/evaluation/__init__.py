"""How well a classifier predicts rows that it was not fitted to, and the plots and the report that show it."""
