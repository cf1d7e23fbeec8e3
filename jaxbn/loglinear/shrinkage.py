"""The prior on the regression's weights, whose scales are fitted by marginal likelihood (MacKay 1992).

A weight's log variance is a base plus one effect from each of several factors. So a term that the data does not support
shrinks toward the model without it, and an ordered feature's effect toward a straight line.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from jaxbn.loglinear.basis import Basis

SPREADS = {"all": 2.0, "order": 1.5, "term": 1.5, "column": 0.5, "smoothness": 0.4, "feature's smoothness": 0.3}
"""Each factor, with the standard deviation of its effects."""
INTERCEPT = 3.0
MAIN_EFFECT = -1.0
RULE = 0.0
"""Base log variances. A main effect's is shared among its functions."""
FURTHER_FEATURE = -3.0
"""Added to a smooth term's base for each feature after the first."""
WIDEST = 9.0
"""The largest log variance, which keeps the weights finite for separable classes."""


class Prior(NamedTuple):
    base: np.ndarray
    """`[columns]`"""
    group: np.ndarray
    """`[factors, columns]`: which of a factor's effects a column has."""
    covariate: np.ndarray
    """`[factors, columns]`: what that effect is multiplied by, in units of the factor's spread."""
    signs: np.ndarray | None
    """`[columns, 1]`: the sign that each weight must have, or 0. None if all are free."""

    @classmethod
    def build(cls, basis: Basis, columns: np.ndarray, width: int) -> "Prior":
        order = (columns > 0).sum(1)
        roughness = basis.roughness[columns].sum(1)
        rule = basis.condition[columns[:, -1]]
        smooth = basis.share[columns].sum(1) + MAIN_EFFECT + FURTHER_FEATURE * (order - 1)
        base = np.where(order == 0, INTERCEPT, np.where(rule, RULE, smooth))
        term = groups_of(np.column_stack([basis.variable[columns], rule]))
        kind = np.where(rule, columns.shape[1] + 1, order)
        group = np.array([0 * order, kind, term, np.arange(len(order)), np.minimum(order, 2), term])
        covariate = np.array([*[order > 0] * 4, roughness, roughness * (order == 1)], float)
        covariate *= np.array(list(SPREADS.values()))[:, None]
        padding = ((0, 0), (0, width - len(columns)))
        return cls(
            np.pad(base, padding[1]).astype(np.float32),
            np.pad(group, padding).astype(np.int32),
            np.pad(covariate, padding).astype(np.float32),
            np.pad(basis.signs(columns)[0], padding[1]).astype(np.float32)[:, None] if basis.sign.any() else None,
        )

    def log_variance(self, effects: Array) -> Array:
        return self.base + (self.covariate * jnp.take_along_axis(effects, self.group, 1)).sum(0)

    def variances(self, effects: Array) -> Array:
        """`[columns, 1]`"""
        return jnp.exp(jnp.minimum(self.log_variance(effects), WIDEST))[:, None]


def groups_of(rows: np.ndarray) -> np.ndarray:
    """A number for each row of an integer array, the same for equal rows, counting up in order of appearance."""
    codes = np.zeros(len(rows), np.int64)
    for column in rows.T:
        codes = pd.factorize(codes * 2**32 + column)[0]
    return codes


def determined(variance: Array, roots: Array) -> Array:
    """`[columns]`: how many of each column's weights the data determines, rather than the prior."""
    posterior = (roots**2).sum(1).T
    return jnp.maximum(1 - posterior / variance, 0).mean(1) * max(1, len(roots) - 1)


def worth(variance: Array, weights: Array, roots: Array) -> Array:
    """`[columns]`: each column's well-determined weights, plus its squared weights in standard errors."""
    return determined(variance, roots) + (weights**2 / (roots**2).sum(1).T).sum(1)


def update(prior: Prior, effects: Array, weights: Array, roots: Array) -> Array:
    """Effects under which each group's variance matches its squared weights for each one that is well determined."""
    squares = (weights**2).sum(1)
    freedom = determined(prior.variances(effects), roots)

    def improve(turn: Array, effects: Array) -> Array:
        k = turn % len(effects)
        explained = squares * jnp.exp(-prior.log_variance(effects))
        covariate = jnp.asarray(prior.covariate)[k]
        parts = jnp.stack([covariate * (explained - freedom), covariate**2 * jnp.maximum(explained, freedom)], 1)
        slope, curvature = jax.ops.segment_sum(parts / 2, jnp.asarray(prior.group)[k], len(squares)).T
        return effects.at[k].add((slope - effects[k]) / (curvature + 1))

    return lax.fori_loop(0, 100 * len(effects), improve, effects)


def averaged_variances(prior: Prior, effects: Array, weights: Array, roots: Array) -> Array:
    """`[columns, 1]`: prior variances that allow for what the data leaves unknown about each term's scale.

    The scale's posterior is taken on a grid, with the weights as independent measurements. The result gives each
    weight its posterior variance averaged over that grid.
    """
    variance = prior.variances(effects)
    term = list(SPREADS).index("term")
    group = jnp.asarray(prior.group)[term]
    grid = jnp.linspace(-3, 3, 25, dtype=weights.dtype)[None]
    share = jnp.clip(1 - (roots**2).sum(1).T.mean(1, keepdims=True) / variance, 1e-4, 1 - 1e-4)
    factors = jnp.exp(jnp.asarray(prior.covariate)[term, :, None] * grid)
    ratios = factors * share / (1 - share)  # of the prior's variance to the measurement's
    squares = (weights**2).sum(1, keepdims=True) / (variance * share * (1 - share))
    evidence = (squares * ratios / (1 + ratios) - max(1, len(roots) - 1) * jnp.log1p(ratios)) / 2
    chances = jax.nn.softmax(
        jax.ops.segment_sum(evidence, group, len(group)) - (effects[term, :, None] + grid) ** 2 / 2
    )
    mix = chances[group] / (1 + ratios)
    return variance * (mix * factors).sum(1, keepdims=True) / mix.sum(1, keepdims=True)
