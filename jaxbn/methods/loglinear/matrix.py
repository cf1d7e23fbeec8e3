"""Holds the regression's matrix of rows by columns, or builds it anew in chunks if it is too large to hold."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from jaxbn.core.numerics import devices
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.columns import ExpectedGaps, RegressionColumns, column_values
from jaxbn.methods.loglinear.mixture import ByComponent
from jaxbn.methods.loglinear.shapes import Values

Block = Float[Array, "some_rows columns"]


class Matrix(NamedTuple):
    """The matrix is read one block of rows at a time. `block(*sources)` gives the block for the rows of `sources`."""

    block: Partial
    sources: tuple[Array | None, ...]
    sweep: Sweep

    @classmethod
    def held(cls, numbers: Float[Array, "rows columns"], sweep: Sweep) -> "Matrix":
        """A matrix that is kept whole in memory."""
        return cls(Partial(_as_it_is), (numbers,), sweep)

    @classmethod
    def build(cls, columns: RegressionColumns, values: Values, gaps: ExpectedGaps | None, sweep: Sweep) -> "Matrix":
        """The values of these columns on these rows."""
        if values.shape[1] * len(columns.factors) > settings.current.most_held_numbers * devices.size_of(sweep.mesh):
            return _to_be_built(columns, values, gaps, sweep)
        return cls.held(whole_matrix(columns, values, gaps, sweep), sweep)

    @property
    def width(self) -> int:
        return jax.eval_shape(self.block, *self.sources).shape[1]

    def map(self, work: Callable[..., Array], *by_row: Array) -> Array:
        """Joins the results of `work(block, *by_row)` over the blocks."""
        return self.sweep.map(self._on_block(work), *self.sources, *by_row, width=self.width)

    def sum(self, work: Callable[..., Any], *by_row: Array) -> Any:
        """Adds up the results of `work(block, *by_row)`. Rows whose `by_row` are zeros must add nothing."""
        return self.sweep.sum(self._on_block(work), *self.sources, *by_row, width=self.width)

    def take(self, rows: Int[Array, "some_rows"]) -> Block:
        return self.block(*jax.tree.map(lambda source: source[rows], self.sources))

    def _on_block(self, work: Callable[..., Any]) -> Callable[..., Any]:
        count = len(self.sources)
        return lambda *arrays: work(self.block(*arrays[:count]), *arrays[count:])


def _as_it_is(block: Block) -> Block:
    return block


def _block_of(columns: RegressionColumns, probs: ByComponent | None, data: Array, memberships: Array | None) -> Block:
    gaps = None if probs is None or memberships is None else ExpectedGaps(memberships, probs)
    return column_values(columns, data.T, gaps)


def _to_be_built(columns: RegressionColumns, values: Values, gaps: ExpectedGaps | None, sweep: Sweep) -> Matrix:
    """A matrix whose blocks are computed from the rows each time that they are read."""
    memberships, probs = gaps or (None, None)
    return Matrix(Partial(_block_of, columns, probs), (values.T, memberships), sweep)


@light_jit
def whole_matrix(
    columns: RegressionColumns, values: Values, gaps: ExpectedGaps | None, sweep: Sweep
) -> Float[Array, "rows columns"]:
    """`column_values` for many rows."""
    block, sources, _ = _to_be_built(columns, values, gaps, sweep)
    return sweep.map(block, *sources, width=8 * len(columns.values))  # A function takes about eight working arrays.
