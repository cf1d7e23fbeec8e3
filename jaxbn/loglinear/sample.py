"""Training rows in the form that the fit works on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbn.loglinear.columns import Columns, Gaps, column_values, expected_gaps
from jaxbn.loglinear.mixture import Mixture, States, fit_mixture
from jaxbn.loglinear.posterior import WeightsFit, fit_weights
from jaxbn.loglinear.shrinkage import Prior
from jaxbn.numerics import safe
from jaxbn.numerics.chunks import bucket

GAP_COMPONENTS = 32
"""Of the mixture that says what gaps are likely to hold."""


class Sample(NamedTuple):
    """Variables and rows are padded to a few sizes, so that most tables share compiled kernels."""

    values: Array
    """`[variables, rows]`, with -1 for a gap."""
    classes: Array
    """`[rows, classes]`: the row's weight under its own class, and zeros."""
    mixture: Mixture | None
    gaps: Gaps | None
    """This and `mixture` are None if no row has a gap."""

    @classmethod
    def build(cls, states: States, classes: int, data: ArrayLike, weights: ArrayLike) -> "Sample":
        """A row without a class gets no weight."""
        host = safe.concrete(data)
        xp = np if host is not None and safe.concrete(weights) is not None else jnp  # NumPy needs no compiling
        rows, variables = np.shape(data)
        spare = bucket(rows, 512, 4) - rows
        values = xp.pad(xp.asarray(data, np.int16).T, ((0, len(states.first) - variables), (0, spare)))
        members = values[states.label][:, None] == np.arange(classes, dtype=np.int16)[None]
        counts = xp.where(members, xp.pad(xp.asarray(weights, np.float32), (0, spare))[:, None], np.float32(0))
        sample = cls(jax.device_put(values), jax.device_put(counts), None, None)
        if host is not None and host.min() >= 0:
            return sample
        mixture = fit_mixture(states, sample.values, counts.sum(1), GAP_COMPONENTS)
        return sample._replace(mixture=mixture, gaps=expected_gaps(states, mixture, sample.values))

    def fit(
        self,
        states: States,
        columns: Columns,
        prior: Prior,
        start: tuple[ArrayLike, ArrayLike],
        updates: int,
        finish: bool,
    ) -> tuple[Array, WeightsFit]:
        """The columns' values `[rows, columns]`, and the fit from the weights and effects in `start`."""
        features = column_values(columns, self.values, self.gaps)
        gaps = None if self.gaps is None else (columns, states, self.gaps)
        return features, fit_weights(features, self.classes, prior, gaps, *start, np.int32(updates), np.bool_(finish))
