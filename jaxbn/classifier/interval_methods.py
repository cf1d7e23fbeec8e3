"""The estimator's interval methods. Each maps a model, encoded rows and their prediction to two ends."""

from typing import NamedTuple

import jax
import numpy as np
from scipy.special import expit

from jaxbn.classifier.model import Model, Progress
from jaxbn.errors import notify, plural
from jaxbn.intervals.bootstrap import bootstrap_networks
from jaxbn.intervals.percentile import log_odds_interval
from jaxbn.learning.counts import estimate
from jaxbn.model.network import Network

NEAR = 0.01
"""An interval's end this close to 0 or 1 is moved there if the unsmoothed counts allow it."""


class Request(NamedTuple):
    model: Model
    data: np.ndarray
    proba: np.ndarray
    level: float
    progress: Progress | None = None

    def over(self, networks: Network) -> list[np.ndarray]:
        """The two ends over a batch of networks, and each row's share of them that give 0/0."""

        def ends(rows: np.ndarray) -> tuple[np.ndarray, ...]:
            lower, upper, undefined = map(np.asarray, log_odds_interval(networks, self.model.target, rows, self.level))
            return expit(lower, dtype=float), expit(upper, dtype=float), undefined[:, 0]

        return self.model.in_batches(ends, self.data, len(networks.probs), self.progress)


def weighted_rows(request: Request) -> tuple[np.ndarray, np.ndarray]:
    model = request.model
    lower, upper, _ = request.over(model.plausible_networks())
    np.minimum(lower, request.proba, out=lower)
    np.maximum(upper, request.proba, out=upper)
    if not model.counts.all():
        # No draw is exactly 0, but a cell that no row has reached may never be.
        with jax.enable_x64(True):
            unsmoothed = np.asarray(estimate(model.tallies(), 0).probs)
        plain = model.proba_under(unsmoothed, request.data)
        lower[(lower < NEAR) & ~(plain > 0)] = 0
        upper[(upper > 1 - NEAR) & ~(plain < 1)] = 1
    return lower, upper


def parametric_bootstrap(request: Request) -> tuple[np.ndarray, np.ndarray]:
    model = request.model
    with jax.enable_x64(False):
        key = jax.random.key(model.seed, impl="threefry2x32")
        lower, upper, undefined = request.over(bootstrap_networks(key, model.tallies(), model.prior, model.draws))
    impossible = np.isnan(request.proba)
    if (undefined := undefined[~impossible[:, 0]]).any():
        notify(
            f"For {plural(int((undefined > 0).sum()), 'row')}, up to {100 * undefined.max():.3g}% of the bootstrap's "
            "refits give 0/0; the interval is over the rest."
        )
    lower[impossible] = upper[impossible] = np.nan
    return lower, upper


METHODS = {"auto": weighted_rows, "weighted_rows": weighted_rows, "parametric_bootstrap": parametric_bootstrap}
