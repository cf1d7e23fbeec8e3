"""Reads the intervals and tests of a model's effects, reasons and contrasts from their values in its draws."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbn.fitted.model import Model
from jaxbn.numerics.spread import Holding, Simultaneous, Spread, p_values, tail_of

ROUNDING = 2e-5
"""Log-odds within this of 0 may be 0. Tables are fitted in float32, whose rounding leaves traces of nearly this size in
terms that the model does not have."""
FEW_ITEMS, MANY_ITEMS = 64, 1024
"""Items are read in batches of one of these two sizes, so that only two kernels are compiled."""


def error_bars(
    model: Model,
    fitted: Float[np.ndarray, "items"],
    drawn: Float[np.ndarray, "items draws"],
    level: float,
    *,
    is_log_odds: bool = True,
    tested: bool = False,
    simultaneous: bool = False,
) -> Float[np.ndarray, "items columns"]:
    """Each item's fitted value and the ends of its interval, and if it is `tested`, the p-value for its being 0.

    Without draws, all but the fitted value are NaN.
    """
    items, draws = drawn.shape
    result = np.full((items, 3 + tested), np.nan)
    result[:, 0] = fitted
    size = max(1, items) if simultaneous else FEW_ITEMS if items <= FEW_ITEMS else MANY_ITEMS
    for start in range(0, items if draws else 0, size):
        batch = slice(start, min(start + size, items))
        values = np.zeros((size, 1 + draws), np.float32)
        values[: batch.stop - start, 0] = fitted[batch]
        values[: batch.stop - start, 1:] = drawn[batch]
        with np.errstate(invalid="ignore"):
            spread: Spread = Holding(model.spread(values[:, 1:], is_log_odds), jnp.asarray(values[:, :1]))
        read = _read(Simultaneous(spread) if simultaneous else spread, level, tested)
        result[batch, 1:] = np.asarray(read)[: batch.stop - start]

    # The ends come from float32, so rounding could leave the fitted value just outside them.
    ends = result[:, 1:3]
    ends[:] = np.column_stack([np.minimum(ends[:, 0], fitted), np.maximum(ends[:, 1], fitted)])
    result[np.isnan(fitted)] = np.nan
    if model.is_bounded:
        # These draws obey monotone constraints, which hold some effects to one side of zero. An interval is symmetric
        # and knows nothing of that, so it is stopped at zero unless a draw passes zero by more than rounding.
        least = np.where(drawn.min(1) > -ROUNDING, np.minimum(fitted, 0), -np.inf)
        most = np.where(drawn.max(1) < ROUNDING, np.maximum(fitted, 0), np.inf)
        ends[:] = ends.clip(least[:, None], most[:, None])
    return result


@partial(jax.jit, static_argnames=("level", "tested"))
def _read(spread: Spread, level: float, tested: bool) -> Float[Array, "items columns"]:
    lower, upper = spread.ends(tail_of(level))
    return jnp.stack([lower, upper, p_values(spread, jnp.zeros_like(lower))] if tested else [lower, upper], 1)
