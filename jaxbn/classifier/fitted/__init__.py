"""The two kinds of fitted model: one with counted tables, and one with tuned tables."""
