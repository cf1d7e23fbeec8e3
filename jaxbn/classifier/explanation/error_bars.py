"""Reads the intervals and tests of a model's effects, reasons and contrasts from their values in its draws."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbn.classifier.fitted.model import Model
from jaxbn.core.numerics.chunks import padded, slices
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.spread import Holding, Simultaneous, Spread, p_values, tail_of

ROUNDING = 2e-5
"""Log-odds within this of 0 may be 0. Tables are fitted in float32, whose rounding leaves traces of nearly this size in
terms that the model does not have."""
FEW_ITEMS, MANY_ITEMS = 64, 1024
"""Items are read in batches of one of these two sizes, so that only two kernels are compiled."""

Bars = Float[np.ndarray, "items columns"]
"""Each item's fitted value and the ends of its interval, and if it is tested, the p-value for its being 0."""


class Reading(NamedTuple):
    """What is read from the draws."""

    level: float
    is_log_odds: bool = True
    tested: bool = False
    simultaneous: bool = False


def error_bars(
    model: Model, fitted: Float[np.ndarray, "items"], drawn: Float[np.ndarray, "items draws"], reading: Reading
) -> Bars:
    """The bars of any number of items, each by itself. Without draws, all but the fitted values are NaN."""
    bars = np.full((len(fitted), 3 + reading.tested), np.nan)
    bars[:, 0] = fitted
    for items, size in batches(len(fitted) if drawn.shape[1] else 0):
        bars[items] = bars_of_batch(model, fitted[items], padded(drawn[items].astype(np.float32), size), reading)
    return bars


def batches(items: int) -> Iterator[tuple[slice, int]]:
    """The items of each batch, and the size to pad it to."""
    size = FEW_ITEMS if items <= FEW_ITEMS else MANY_ITEMS
    return ((batch, size) for batch in slices(items, size))


def bars_of_batch(
    model: Model, fitted: Float[np.ndarray, "items"], drawn: Float[Any, "size draws"], reading: Reading
) -> Bars:
    """The bars of one batch, whose draws may be padded."""
    estimates = padded(fitted.astype(np.float32), len(drawn))
    read = _read(estimates, drawn, model.spread_of_draws(reading.is_log_odds), model.has_witnesses, reading)
    bars = np.column_stack([fitted, np.asarray(read)[: len(fitted)]])
    # The ends come from float32, so rounding could leave the fitted value just outside them.
    bars[:, 1] = np.minimum(bars[:, 1], fitted)
    bars[:, 2] = np.maximum(bars[:, 2], fitted)
    bars[np.isnan(fitted)] = np.nan
    return bars


@partial(kept_jit, static_argnames=("spread_of", "has_witnesses", "reading"))
def _read(
    fitted: Float[Array, "size"],
    drawn: Float[Array, "size draws"],
    spread_of: Callable[[Array], Spread],
    has_witnesses: bool,
    reading: Reading,
) -> Float[Array, "size columns"]:
    spread: Spread = Holding(spread_of(drawn[:, ::2] if has_witnesses else drawn), fitted[:, None])
    if reading.simultaneous:
        spread = Simultaneous(spread)
    lower, upper = spread.ends(tail_of(reading.level))
    if has_witnesses:
        # Monotone constraints hold some effects to one side of zero. The witnesses are draws that obey the constraints,
        # so an interval stops at zero unless one of them passes it.
        witnesses = drawn[:, 1::2]
        lower = jnp.where(witnesses.min(1) > -ROUNDING, jnp.maximum(lower, 0), lower)
        upper = jnp.where(witnesses.max(1) < ROUNDING, jnp.minimum(upper, 0), upper)
    tests = [p_values(spread, jnp.zeros_like(lower))] if reading.tested else []
    return jnp.stack([lower, upper, *tests], 1)
