"""Reasons and effects by brute force, from predictions alone. They share no code with the package."""

import itertools
import math

import numpy as np
import pandas as pd

MATTERS = 0.1
"""A column matters if changing it alone moves the log-odds with at least this standard deviation."""


def mean_given(log_odds, shares, known):
    """The mean of a table of log-odds with the `known` axes at their states, and each other one at its shares."""
    for axis in reversed(range(log_odds.ndim)):
        log_odds = log_odds[..., known[axis]] if axis in known else log_odds @ shares[axis]
    return float(log_odds)


def subsets(items):
    return (subset for size in range(len(items) + 1) for subset in itertools.combinations(items, size))


def shapley_values(log_odds, shares, known):
    """Each known axis's Shapley value, by its definition."""
    values = dict.fromkeys(known, 0.0)
    for axis in known:
        for others in subsets([other for other in known if other != axis]):
            before = {other: known[other] for other in others}
            gain = mean_given(log_odds, shares, before | {axis: known[axis]}) - mean_given(log_odds, shares, before)
            values[axis] += gain / (len(known) * math.comb(len(known) - 1, len(others)))
    return values


def pure_effect(log_odds, shares, known):
    """The term of the functional ANOVA at these states, by inclusion and exclusion."""
    return sum(
        (-1) ** (len(known) - len(subset)) * mean_given(log_odds, shares, {axis: known[axis] for axis in subset})
        for subset in subsets(list(known))
    )


def agreement(model, training, cases):
    """How each column's contributions compare with the effect of changing that column alone, for two classes.

    That effect is a case's log-odds, less their mean when the column takes its training values. The result has each
    column's `correlation` over the cases that know it, and the effect's standard deviation, its `spread`.
    """

    def log_odds(frame):
        return np.diff(model.predict_log_proba(frame))[:, 0]

    own = log_odds(cases)
    lines = model.explain(cases)
    codes = model.encode(training)
    result = {}
    for name, of_column in lines[lines.column.isin(cases.columns) & lines.value.notna()].groupby("column"):
        states = codes[:, model.network_.structure.index(name)]
        found, examples, counts = np.unique(states, return_index=True, return_counts=True)
        changed = [log_odds(cases.assign(**{name: training[name].iloc[example]})) for example in examples[found >= 0]]
        effect = (own - np.average(changed, 0, counts[found >= 0]))[of_column.row]
        result[name] = {"spread": effect.std(), "correlation": np.corrcoef(effect, of_column.contribution)[0, 1]}
    return pd.DataFrame(result).T
