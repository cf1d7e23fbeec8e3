"""Learning from encoded rows: counts, the tables estimated from them, and the graphs of classifiers."""
