"""Holds the prior on the regression's weights, and fits its scales by marginal likelihood (MacKay 1992).

A weight's log variance is a base plus one effect from each of several groupings of the columns. So a term that the data
does not support shrinks toward the model without it, and an ordered feature's effect toward a straight line.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxbn.core.numerics.chunks import padded
from jaxbn.core.numerics.distinct import distinct_as_they_come
from jaxbn.core.numerics.sums import sum_by_group
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.basis import Basis
from jaxbn.methods.loglinear.shapes import Factors, Roots, VarianceEffects, Variances, Weights


class Prior(NamedTuple):
    """Column c has the log variance `base[c]` plus the sum over groupings k of `covariate[k, c] * effects[k, g]`.

    Here g is `group[k, c]`. The groupings are those of `Settings.effect_sds`, and every effect is standard normal.
    """

    base: Float[np.ndarray, "columns"]
    group: Int[np.ndarray, "groupings columns"]
    """The column's group in each grouping."""
    covariate: Float[np.ndarray, "groupings columns"]
    """What the group's effect is multiplied by, which includes the grouping's standard deviation."""
    signs: Float[np.ndarray, "columns 1"] | None
    """The sign that each weight must have, or 0. None if all are free."""

    @classmethod
    def build(cls, basis: Basis, columns: Factors, width: int) -> "Prior":
        """The prior of these columns, padded to `width`."""
        order = (columns > 0).sum(1)  # This counts a column's features. Only the intercept has none.
        roughness = basis.roughness[columns].sum(1)
        is_rule = basis.condition[columns[:, -1]]
        term = distinct_as_they_come(np.column_stack([basis.variable[columns], is_rule])).of_row

        base = basis.log_share[columns].sum(1) + settings.current.main_effect_log_variance
        base = base + settings.current.further_feature_log_variance * (order - 1)
        # A term's rules share a variance of 1 for their slopes, so a longer ramp has more in all.
        base[is_rule] = (basis.log_share[columns].sum(1) - np.log(np.bincount(term)[term]))[is_rule]
        column_signs, _ = basis.signs(columns)
        base[order == 0] = settings.current.intercept_log_variance

        # Each grouping has the columns' groups, and their covariates. Rules count as an order of their own.
        groupings = {
            "all": (np.zeros_like(order), order > 0),
            "order": (np.where(is_rule, columns.shape[1] + 1, order), order > 0),
            "term": (term, order > 0),
            "category": (np.arange(len(columns)), (order == 1) & basis.one_of_many[columns[:, -1]]),
            "smoothness": (np.minimum(order, 2), roughness),
        }
        group = np.zeros((len(groupings), width), np.int32)
        covariate = np.zeros((len(groupings), width), np.float32)
        for k, (name, sd) in enumerate(settings.current.effect_sds.items()):
            groups, covariates = groupings[name]
            group[k, : len(columns)] = groups
            covariate[k, : len(columns)] = covariates.astype(float) * sd
        signs = padded(column_signs, width).astype(np.float32)[:, None] if basis.sign.any() else None
        return cls(padded(base, width).astype(np.float32), group, covariate, signs)

    @property
    def is_interaction(self) -> Bool[np.ndarray, "columns"]:
        return self.group[list(settings.current.effect_sds).index("order")] > 1

    @property
    def is_rough(self) -> Bool[np.ndarray, "columns"]:
        """Whether a column bends an ordered feature's effect away from its smoothest function."""
        return self.covariate[list(settings.current.effect_sds).index("smoothness")] != 0

    def log_variance(self, effects: VarianceEffects) -> Float[Array, "columns"]:
        """Each column's log variance, before the cap."""
        return self.base + (self.covariate * jnp.take_along_axis(effects, self.group, 1)).sum(0)

    def variances(self, effects: VarianceEffects) -> Variances:
        """Each column's variance, capped."""
        return jnp.exp(jnp.minimum(self.log_variance(effects), settings.current.most_log_variance))[:, None]


def _posterior_variances(roots: Roots) -> Weights:
    """The variance of each weight: the diagonal of L'L."""
    return (roots**2).sum(1).T


def _determined(variance: Variances, roots: Roots) -> Float[Array, "columns"]:
    """How many of each column's weights the data determines, rather than the prior.

    Each counts 1 - posterior variance / prior variance. A column of k classes has k - 1 free weights.
    """
    return jnp.maximum(1 - _posterior_variances(roots) / variance, 0).mean(1) * max(1, len(roots) - 1)


def worth(variance: Variances, weights: Weights, roots: Roots) -> Float[Array, "columns"]:
    """How much each column matters: its well-determined weights, plus its squared weights in standard errors."""
    return _determined(variance, roots) + (weights**2 / _posterior_variances(roots)).sum(1)


def update(prior: Prior, effects: VarianceEffects, weights: Weights, roots: Roots) -> VarianceEffects:
    """Effects under which a group's variance matches its sum of squared weights, divided by its `_determined` count.

    The log marginal likelihood's slope in a column's log variance is (|w|² / variance - determined) / 2. With w and
    `determined` held fixed, the groupings take Newton steps in turn.
    """
    squares = (weights**2).sum(1)
    determined = _determined(prior.variances(effects), roots)
    if prior.signs is not None:
        # A weight at its bound is small partly because of the constraint, so it is half as much evidence that its scale
        # is small. Counting it whole flattens real steps, and leaving it out widens the intervals of flat effects.
        is_free = (prior.signs == 0) | (prior.signs * weights > 1.01 * settings.current.least_signed_weight)
        determined = jnp.where(is_free[:, 0], determined, determined / 2)

    def improve(step: Array, effects: VarianceEffects) -> VarianceEffects:
        k = step % len(effects)
        standardised = squares * jnp.exp(-prior.log_variance(effects))
        covariate = jnp.asarray(prior.covariate)[k]
        slopes = covariate * (standardised - determined)
        curvatures = covariate**2 * jnp.maximum(standardised, determined)  # The larger one keeps the step short.
        by_column = jnp.stack([slopes, curvatures], 1) / 2
        slope, curvature = sum_by_group(by_column, jnp.asarray(prior.group)[k], len(squares)).T
        # An effect's own standard normal prior adds -effect to the slope, and 1 to the curvature.
        return effects.at[k].add((slope - effects[k]) / (curvature + 1))

    return lax.fori_loop(0, 100 * len(effects), improve, effects)  # That is a hundred steps for each grouping.
