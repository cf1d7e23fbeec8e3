"""Lays a study's tallies out as the columns of its result."""

from typing import Any

import numpy as np
import pandas as pd

from jaxbn.errors import TooLargeError
from jaxbn.methods.studies.tally import BESIDE_BASELINE, PAIRED, RECORDED, SCORES, Tally

MAX_LINES = 2**24
"""A result may have this many rows, which take about 3 GB."""
MAX_REPLICATES = 2**24
"""The replicates of a cell are counted in float32, which is exact up to this number."""


def check_size(lines: int, replicates: int, per_replicate: bool) -> None:
    """Refuses a design whose result would not fit in memory. `lines` is the number of rows in a result of means."""
    if replicates > MAX_REPLICATES:
        raise TooLargeError(
            f"A study takes at most {MAX_REPLICATES:,} replicates, not {replicates:,}; pool studies with other keys."
        )
    rows = lines * (replicates if per_replicate else 1)
    if rows > MAX_LINES:
        remedy = "use fewer cases, or split the design into several studies, whose cells will be the same"
        if lines <= MAX_LINES // 2:
            remedy = f"leave out per_replicate, ask for at most {MAX_LINES // lines:,} replicates, or use fewer cases"
        raise TooLargeError(
            f"The result would have {rows:,} rows, and the limit for memory is {MAX_LINES:,}; {remedy}."
        )


def frame_of(blocks: list[dict[str, Any]]) -> pd.DataFrame:
    """Joins blocks of rows. In each, a column is an array that broadcasts against the others, or one value."""
    shapes = [np.broadcast_shapes(*(v.shape for v in block.values() if isinstance(v, np.ndarray))) for block in blocks]
    lengths = [int(np.prod(shape)) for shape in shapes]
    columns = {}
    for name, first in blocks[0].items():
        if isinstance(first, np.ndarray):
            parts = [np.broadcast_to(block[name], shape).ravel() for block, shape in zip(blocks, shapes, strict=True)]
            columns[name] = np.concatenate(parts)
        else:
            columns[name] = pd.Series([block[name] for block in blocks]).array.repeat(lengths)
    return pd.DataFrame(columns).infer_objects()


def measures(tally: Tally) -> dict[str, np.ndarray]:
    """Each measure with its Monte Carlo error, as Morris, White and Crowther (2019) give them, for each item."""
    if tally.records is not None:
        return dict(zip(RECORDED, tally.values.astype(float), strict=True))
    columns: dict[str, np.ndarray] = {}
    with np.errstate(all="ignore"):
        means, variances = _means(tally)
        rmse = np.sqrt(means["squared_error"])
        for name in SCORES[:-1]:
            columns |= {name: means[name], f"{name}_error": np.sqrt(variances[name])}
        columns |= {"rmse": rmse, "rmse_error": np.sqrt(variances["squared_error"]) * _slope_of_root(rmse)}
        if "bias_difference" not in means:
            return columns
        for name in (f"{score}_difference" for score in PAIRED[:-1]):
            columns |= {name: means[name], f"{name}_error": np.sqrt(variances[name])}
        # The delta method needs the covariance of the two mean squares, which follows from their difference's variance.
        roots = np.sqrt([means["own_squares"], means["baselines_squares"]])
        own, other = _slope_of_root(roots)
        variance = own * other * variances["squared_error_difference"]
        variance += (own - other) * (own * variances["own_squares"] - other * variances["baselines_squares"])
        error = np.sqrt(np.maximum(variance, 0))
        return columns | {"rmse_difference": roots[0] - roots[1], "rmse_difference_error": error}


def _slope_of_root(root: np.ndarray) -> np.ndarray:
    return np.where(root > 0, 0.5 / root, 0)


def _means(tally: Tally) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Each score's mean, and the variance of that mean."""
    count, total, lost, squares = tally.values.astype(float)
    names = [*SCORES, *BESIDE_BASELINE][: len(count)]
    # An estimate that is 0/0 is left out. But a mean width would flatter a method that often gives no interval.
    needs_every_replicate = np.array([name.startswith(("width", "interval_score")) for name in names])
    count = np.where(needs_every_replicate[:, None] & (count < tally.done), np.nan, count)
    means = (total + lost) / count
    variances = squares / (count * (count - 1))
    return dict(zip(names, means, strict=True)), dict(zip(names, variances, strict=True))
