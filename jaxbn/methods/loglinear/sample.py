"""Puts training rows in the form that the fit works on."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, Int

from jaxbn.core.model.encoding import is_known_complete
from jaxbn.core.model.shapes import ByRowAndClass
from jaxbn.core.numerics import devices, tracing
from jaxbn.core.numerics.chunks import bucket
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.columns import ExpectedGaps, RegressionColumns, expected_gaps, gap_variance
from jaxbn.methods.loglinear.matrix import Matrix
from jaxbn.methods.loglinear.mixture import Mixture, NumberedStates, fit_mixture
from jaxbn.methods.loglinear.posterior import Start, WeightsFit, fit_weights
from jaxbn.methods.loglinear.shapes import Values, room_for
from jaxbn.methods.loglinear.shrinkage import Prior


class Sample(NamedTuple):
    """Training rows. Variables and rows are padded to a few sizes, so that most tables share compiled kernels."""

    values: Values
    counts: ByRowAndClass
    """The row's weight under its own class, and zeros under the others."""
    weights: Float[Array, "rows"]
    class_totals: Float[Array, "classes"]
    sweep: Sweep
    mixture: Mixture | None = None
    """What the gaps are likely to hold. This and `gaps` are None if no row has a gap."""
    gaps: ExpectedGaps | None = None

    @classmethod
    def build(
        cls,
        states: NumberedStates,
        classes: int,
        data: Int[ArrayLike, "rows variables"],
        weights: Float[ArrayLike, "rows"],
        sweep: Sweep,
        complete: bool = False,
    ) -> "Sample":
        """Pads the rows, and fits a mixture if they may have gaps. A row without a class gets no weight.

        Traced rows may have gaps, unless the caller knows that all rows with some weight are `complete`.
        """
        host_data = tracing.host_if_concrete(data)
        xp = tracing.array_module(host_data, tracing.host_if_concrete(weights))
        rows, variables = np.shape(data)
        room = room_for(rows, classes) if xp is np and sweep.mesh is None else None
        if room:
            sweep = Sweep.of_first(rows)
        spare_rows = (room or bucket(rows, 512, 4)) - rows
        values = xp.pad(xp.asarray(data, np.int16).T, ((0, len(states.first) - variables), (0, spare_rows)))
        in_class = values[states.target][:, None] == np.arange(classes, dtype=np.int16)[None]
        counts = xp.where(in_class, xp.pad(xp.asarray(weights, np.float32), (0, spare_rows))[:, None], np.float32(0))
        sample = cls(devices.spread(sweep.mesh, values, axis=1), *_totals(counts, sweep), sweep)
        if complete or is_known_complete(host_data):
            return sample
        mixture = fit_mixture(states, sample.values, sample.weights, settings.current.gap_components)
        return sample._replace(mixture=mixture, gaps=expected_gaps(states, mixture, sample.values, sweep))

    @property
    def used_rows(self) -> int:
        """The number of rows that have some weight, on any device. If the weights are traced, all rows count."""
        weights = tracing.concrete(self.weights)
        return len(self.counts) if weights is None else max(1, int(np.count_nonzero(weights)))

    def reweighted(self, factors: Float[np.ndarray, "rows"]) -> "Sample":
        """The same rows, with their weights multiplied by `factors`."""
        counts = np.asarray(self.counts) * factors[:, None].astype(np.float32)
        counts, weights, class_totals = _totals(counts, self.sweep)
        return self._replace(counts=counts, weights=weights, class_totals=class_totals)

    def fit(
        self, states: NumberedStates, columns: RegressionColumns, prior: Prior, start: Start, updates: int, finish: bool
    ) -> tuple[Matrix, WeightsFit]:
        """The regression's matrix for these rows, and its fit. See `fit_weights` for the last three arguments."""
        matrix = Matrix.build(columns, self.values, self.gaps, self.sweep)
        variance = None
        if self.gaps is not None:
            variance = Partial(gap_variance, columns, states, self.values, self.gaps, self.sweep)
        return matrix, fit_weights(matrix, self.counts, prior, variance, start, np.int32(updates), np.bool_(finish))


def _totals(counts: Any, sweep: Sweep) -> tuple[ByRowAndClass, Float[Array, "rows"], Float[Array, "classes"]]:
    """The counts on their devices, with their sums by row and by class."""
    # NumPy adds rows one after another, which in float32 would stall at 2**24.
    with np.errstate(over="ignore"):  # An infinite total shows as a fit that has not converged.
        by_class = counts.sum(0, dtype=float).astype(np.float32) if isinstance(counts, np.ndarray) else counts.sum(0)
    return devices.spread(sweep.mesh, counts), devices.spread(sweep.mesh, counts.sum(1)), jax.device_put(by_class)
