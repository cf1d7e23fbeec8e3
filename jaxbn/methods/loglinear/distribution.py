"""Runs the stages that fit the features' own distribution, which turns the regression into a network."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxbn.core.model.network import Network
from jaxbn.methods.loglinear import features, links, settings
from jaxbn.methods.loglinear.mixture import fit_mixture
from jaxbn.methods.loglinear.pool import pool_of, pooled_rows
from jaxbn.methods.loglinear.sample import Sample
from jaxbn.methods.loglinear.shapes import Weights
from jaxbn.methods.loglinear.terms import Terms


class Distribution(NamedTuple):
    """The features' distribution, as it was fitted beside a regression."""

    joint: features.Joint
    params: features.Parameters
    class_shares: Float[Array, "classes"]
    checks: features.Checks

    def places(self, terms: Terms, weights: Weights) -> Float[Array, "places"]:
        """See `features.probabilities`."""
        return features.probabilities(self.joint, self.params, terms.columns, weights, self.class_shares)

    def sums_out_gaps(self) -> bool:
        """False if the checks' masked rows are clearly predicted worse than by the class shares.

        That happens where large effects cancel between columns that nearly determine one another.
        """
        targets, predictions, shares = jax.device_get((self.checks.targets, self.checks.predictions, self.class_shares))
        losses = -(targets * np.log(predictions + 1e-30)).sum(1)
        losses_of_shares = -(targets * np.log(shares)[:, None]).sum(1)
        excess = losses - settings.current.failed_loss_ratio * losses_of_shares
        standard_error = excess.std() / np.sqrt(excess.size)
        return bool(excess.mean() <= settings.current.failed_z * standard_error)

    def network(self, terms: Terms, weights: Weights) -> Network:
        return Network(terms.structure, self.places(terms, weights)[terms.places])


def fit_distribution(terms: Terms, sample: Sample, weights: Weights) -> Distribution:
    """Fits the features' distribution beside the scores of these weights."""
    states = terms.states
    classes = sample.counts.shape[1]
    class_totals = sample.class_totals
    start = fit_mixture(states, sample.values, sample.weights, terms.components)
    rows = pooled_rows(states, sample.values, sample.weights, sample.mixture)
    pooled = partial(pool_of, states, terms.entries, terms.columns, weights, class_totals=class_totals, start=start)
    scores, pool = pooled(rows, smoothed=False)
    if terms.linked:
        # Smoothing would blur what one value says, so those targets stay the training rows' own.
        _, smoothed = pooled(links.smoothed_rows(states, rows, class_totals), smoothed=True)
        pool = smoothed._replace(state_targets=pool.state_targets, asked=pool.asked)
    joint = features.Joint(states, terms.entries, scores, start, pool.table_means, pool.dependence)
    batch = features.batch_size(terms.cliques, len(states.variable), lanes=terms.components * classes)
    params, checks = features.fit_features(terms.cliques, joint, pool, batch)
    return Distribution(joint, params, pool.class_shares, checks)
