"""Puts training rows in the form that the fit works on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxbn.loglinear import settings
from jaxbn.loglinear.columns import Columns, Gaps, column_values, expected_gaps
from jaxbn.loglinear.mixture import Mixture, States, fit_mixture
from jaxbn.loglinear.posterior import Start, WeightsFit, fit_weights
from jaxbn.loglinear.shapes import ByRow, Values
from jaxbn.loglinear.shrinkage import Prior
from jaxbn.numerics import safe
from jaxbn.numerics.chunks import bucket


class Sample(NamedTuple):
    """Training rows. Variables and rows are padded to a few sizes, so that most tables share compiled kernels."""

    values: Values
    counts: ByRow
    """The row's weight under its own class, and zeros under the others."""
    mixture: Mixture | None = None
    """What the gaps are likely to hold. This and `gaps` are None if no row has a gap."""
    gaps: Gaps | None = None

    @classmethod
    def build(
        cls, states: States, classes: int, data: Int[ArrayLike, "rows variables"], weights: Float[ArrayLike, "rows"]
    ) -> "Sample":
        """Pads the rows, and fits a mixture if they have gaps or are traced. A row without a class gets no weight."""
        host_data = safe.concrete(data)
        xp = np if host_data is not None and safe.concrete(weights) is not None else jnp  # NumPy needs no compiling.
        rows, variables = np.shape(data)
        spare_rows = bucket(rows, 512, 4) - rows
        values = xp.pad(xp.asarray(data, np.int16).T, ((0, len(states.first) - variables), (0, spare_rows)))
        in_class = values[states.target][:, None] == np.arange(classes, dtype=np.int16)[None]
        counts = xp.where(in_class, xp.pad(xp.asarray(weights, np.float32), (0, spare_rows))[:, None], np.float32(0))
        sample = cls(jax.device_put(values), jax.device_put(counts))
        if host_data is not None and host_data.min() >= 0:
            return sample
        mixture = fit_mixture(states, sample.values, counts.sum(1), settings.GAP_COMPONENTS)
        return sample._replace(mixture=mixture, gaps=expected_gaps(states, mixture, sample.values))

    def fit(
        self, states: States, columns: Columns, prior: Prior, start: Start, updates: int, finish: bool
    ) -> tuple[Float[Array, "rows columns"], WeightsFit]:
        """The regression's matrix for these rows, and its fit. See `fit_weights` for the last three arguments."""
        matrix = column_values(columns, self.values, self.gaps)
        gaps = None if self.gaps is None else (columns, states, self.gaps)
        return matrix, fit_weights(matrix, self.counts, prior, gaps, start, np.int32(updates), np.bool_(finish))
