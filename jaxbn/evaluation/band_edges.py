"""Chooses where to cut the predictions into the bands by which calibration is judged."""

import numpy as np
from jaxtyping import Float

from jaxbn.core.model.shapes import ByRow

MOST_BANDS = 7
"""More bands would show more detail, but each would have fewer rows and a wider interval."""
BY_SHARE = 0.4
"""The part of a band's width that is its share of the rows. The rest is its share of the predictions' range."""
OUTLIERS = 9
"""The range leaves out this many predictions at each end, so that a few rows cannot stretch it."""

_SMALL = np.outer([1e-5, 1e-4, 1e-3, 1e-2], [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8]).ravel()
_BELOW_HALF = np.append(_SMALL, [0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45])
ROUND_EDGES = np.concatenate([[0], _BELOW_HALF, [0.5], 1 - _BELOW_HALF[::-1]]).round(6)
"""A band starts at one of these. They are easy to read, and they keep equal predictions together."""


def band_edges(predicted: ByRow, weights: ByRow) -> Float[np.ndarray, " edges"]:
    """The edges of the bands, from 0 to 1. A band includes its lower edge.

    Bands with equal shares of the rows would hide a thin tail of high risks among far lower ones. Bands with equal
    shares of the range would put most rows of a rare class in the first. So the bands are equal in a mean of the two.
    """
    if not len(predicted):
        return np.array([0.0, 1.0])
    starts, cell_of_row = np.unique(ROUND_EDGES[np.digitize(predicted, ROUND_EDGES) - 1], return_inverse=True)
    cell_weights = np.bincount(cell_of_row, weights)
    share_below = (cell_weights.cumsum() - cell_weights / 2) / cell_weights.sum()

    # On the arcsine scale, a rate is equally uncertain at every probability.
    angles = np.arcsin(np.sqrt(predicted.clip(0, 1)))
    outliers = min(OUTLIERS, len(angles) // 4)
    ends = np.sort(angles)[[outliers, -1 - outliers]]
    range_below = np.interp(np.bincount(cell_of_row, weights * angles) / cell_weights, ends, [0, 1])

    position = BY_SHARE * share_below + (1 - BY_SHARE) * range_below
    starts_a_band = np.diff(np.floor(MOST_BANDS * position).clip(max=MOST_BANDS - 1)) > 0
    return np.concatenate([[0], starts[1:][starts_a_band], [1]])
