"""What the two kinds of fitted model share: encoding rows, predicting them, and running interval methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.tree_util import Partial
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy.special import expit

from jaxbn.classifier.fitted.later import when_needed
from jaxbn.core.inference.percentile import LogOdds, check_enough_draws
from jaxbn.core.inference.retraction import joints_with_class
from jaxbn.core.inference.routing import route_for
from jaxbn.core.inference.scoring import map_scores, predict_log_proba, predict_proba
from jaxbn.core.learning.counts import Counts
from jaxbn.core.learning.gaps import Dependence
from jaxbn.core.model.counted_tables import marked_as_tuned
from jaxbn.core.model.encoding import Unknown
from jaxbn.core.model.layout import span
from jaxbn.core.model.network import Network
from jaxbn.core.model.shapes import Data
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.values import find_columns, match, to_number
from jaxbn.core.numerics import safe
from jaxbn.core.numerics.chunks import Progress, slices
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.spread import Spread
from jaxbn.errors import JaxbnError, TableError, check_level, listing, not_found, notify, plural
from jaxbn.methods.intervals.methods import interval_method, notice_biased_counts
from jaxbn.methods.intervals.protocol import DEFAULT_DRAWS, Method, NamedMethod, Training, run
from jaxbn.methods.intervals.stored_draws import public_key
from jaxbn.methods.loglinear.hidden import without_hidden
from jaxbn.tables.columns.column import Column

ByClass = Float[np.ndarray, "rows classes"]
RowSelection = Bool[np.ndarray, "rows"] | slice

BATCH_ROWS, BATCH_WORK = 2**16, 2**31
"""The most rows and the most arithmetic in a batch. These bound its memory, and its time to a few seconds."""
FEWEST_ROWS = 64
"""The least size that a batch of cheap rows is padded to, so that small tables share a compiled kernel."""
PLAUSIBLE_CELLS = 2**18
"""The most cells in all the plausible networks together, where those are slow to draw."""
FEWEST_PLAUSIBLE = 31
"""The fewest plausible networks that `PLAUSIBLE_CELLS` may leave."""
REFUSAL = (
    "This model gives no prediction for a row with a missing value, since it would do worse than the class shares. "
    "For such rows, fit without the missing columns, or with objective='likelihood'."
)


def integers_if_possible(counts: np.ndarray) -> np.ndarray:
    """Counts as 32-bit integers if they all are that, and otherwise in float64."""
    are_integers = (counts == np.round(counts)).all() and np.abs(counts).max(initial=0) < 2**31
    return counts.astype(np.int32 if are_integers else float)


@partial(kept_jit, static_argnames="position")
def log_odds_of(scores: Float[Any, "rows states networks"], position: int) -> Float[jax.Array, "rows networks"]:
    """The log-odds of the state at this position against the others."""
    if scores.shape[1] == 2:
        return scores[:, position] - scores[:, 1 - position]
    return scores[:, position] - safe.logsumexp(jnp.delete(scores, position, 1), 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(ABC):
    """A fitted model, which `BNClassifier` holds and saves. All its arrays are on the host."""

    is_tuned: ClassVar[bool]

    structure: Structure
    target: str
    classes: np.ndarray
    columns: tuple[Column, ...]
    probs: Float[np.ndarray, "cells"]
    support: list[np.ndarray]
    """For each table, the training rows in each cell, over all classes. An axis that is summed over has length 1."""
    prior: float
    draws: int
    """How many draws are behind an interval. With 0, the model has none of its own."""
    seed: int
    """It seeds the part of the draws that is not stored."""
    hidden: str | None = None
    """The network's hidden variable, if it has one. It comes last, and has no column."""
    factors: Float[np.ndarray, "classes"] | None = None
    """What each class's probability is multiplied by, for a population with other class shares than the
    training cases had. A fit has them if its weights follow the class, and `class_shares` adds to them."""
    bias: Dependence | None = None
    """Gaps in a counted model's training rows that were seen to bias counting table by table."""
    sums_out_gaps: bool = when_needed(True)
    """False if the fit found that the tables mislead on rows with gaps. Such rows then get no prediction."""

    @property
    @abstractmethod
    def own_method(self) -> str:
        """The name of the interval method that "auto" stands for."""

    @abstractmethod
    def drawn_tables(self, most: int) -> Float[np.ndarray, "draws cells"]:
        """The tables of plausible networks. Where they are slow to make, `most` limits their number."""

    @abstractmethod
    def spread_of_draws(self, is_log_odds: bool) -> Callable[[jax.Array], Spread]:
        """The function that turns some quantities' values in the draws into their spread.

        `is_log_odds` says that the quantities are log-odds, which are nearly normal.
        """

    @abstractmethod
    def _class_ends(self, options: Mapping[str, Any], level: float) -> Callable[[Data], LogOdds]:
        """The function that gives the interval ends of a batch of rows, by `own_method` with these `options`."""

    @abstractmethod
    def _counts(self, rows: Data | None) -> Counts:
        """The counts for an interval method, given the training `rows` if the estimator still has them."""

    @abstractmethod
    def _own_batches(self, data: Data) -> Iterator[tuple[RowSelection, int, int]]:
        """Each group of rows that `own_method` takes together, with the `draws` and `most` for `in_batches`."""

    @property
    def for_effects(self) -> "Model":
        """This model with the draws that its effects, reasons and contrasts are to have."""
        return self

    @property
    def has_witnesses(self) -> bool:
        """Whether every second draw only shows the signs that monotone constraints impose: see `Laplace`."""
        return False

    @property
    def has_remainder(self) -> bool:
        """Whether its intervals allow for what the model leaves out."""
        return False

    @cached_property
    def visible(self) -> Structure:
        """The structure without the hidden variable."""
        return without_hidden(self.structure) if self.hidden else self.structure

    @cached_property
    def features(self) -> list[int]:
        """The positions in encoded data of the variables that have a column."""
        return sorted(self.structure.index(column.name) for column in self.columns)

    @cached_property
    def order(self) -> list[int]:
        """Each class's position among the target's states."""
        return match(self.classes.tolist(), self.structure.states[self.target])

    @cached_property
    def table_rows(self) -> np.ndarray:
        """For each table, the training rows behind it."""
        return np.array([table.sum() for table in self.support])

    @property
    def n_rows(self) -> float:
        """The number of training rows, or of the cases that they stand for."""
        return float(self.table_rows.max())

    @cached_property
    def plausible(self) -> Float[np.ndarray, "draws cells"]:
        """The `drawn_tables`, adjusted to the class shares."""
        with jax.enable_x64(False):
            tables = self.drawn_tables(max(FEWEST_PLAUSIBLE, PLAUSIBLE_CELLS // self.structure.cells))
        return self.weighted(tables.astype(np.float32))

    def network(self) -> Network:
        """The tables, in JAX's current default precision."""
        network = Network(self.structure, jnp.asarray(self.weighted(self.probs)))
        return marked_as_tuned(network) if self.is_tuned else network

    def with_factors(self, factors: Float[np.ndarray, "states"] | None) -> Self:
        """This model for a population in which each state of the target is commoner by its factor.

        The target must have no parent.
        """
        if factors is None:
            return self
        total = self.probs[span(self.structure, self.target)] @ factors
        return replace(self, factors=factors[self.order] / total)

    def weighted(self, probs: Float[np.ndarray, "... cells"]) -> Float[np.ndarray, "... cells"]:
        """The tables with the `factors` in the target's table, which is never summed over."""
        if self.factors is None:
            return probs
        probs = probs.copy()
        by_state = self.factors[np.argsort(self.order)]
        probs[..., span(self.structure, self.target)] *= np.resize(by_state, self.structure.size(self.target))
        return probs

    def for_shares(self, shares: Float[np.ndarray, "classes"]) -> Self:
        """This model for a population with those class shares. The last one asked for is kept, with its draws."""
        last_shares, adjusted = vars(self).get("_for_shares", (None, None))
        if not np.array_equal(last_shares, shares):
            fitted_shares = self.proba(np.full((1, len(self.structure.variables)), -1, np.int16))[0]
            factors = shares / np.where(fitted_shares > 0, fitted_shares, 1)
            adjusted = replace(self, factors=factors if self.factors is None else factors * self.factors)
            vars(self)["_for_shares"] = shares, adjusted
        return adjusted

    def encode(self, frame: pd.DataFrame, unknown: Unknown) -> Data:
        names = [column.name for column in self.columns]
        present = find_columns(frame, names)
        if not present:
            raise TableError(
                f"None of the model's columns ({listing(names)}) is in this table, which has {listing(frame.columns)}."
            )
        encoded = (
            (column.name, column.encode(present[column.name], unknown))
            for column in self.columns
            if column.name in present
        )
        return self.data_of(encoded, present, len(frame))

    def data_of(self, encoded: Iterable[tuple[str, ArrayLike]], present: Collection[str], rows: int) -> Data:
        """The data array, from the name and the encoded states of each `present` column. Other columns are missing."""
        if absent := [column.name for column in self.columns if column.name not in present]:
            notify(f"The table lacks {listing(absent)}, treated as missing in every row.")
        dtype = np.int8 if max(map(len, self.structure.states.values())) < 128 else np.int16
        data = np.full((len(self.structure.variables), rows), -1, dtype)
        for name, states in encoded:
            data[self.structure.index(name)] = states
        return data.T

    def state_of(self, name: Any, value: Any) -> tuple[Column, int]:
        """The column that a user names, and its state for a value, which may be a number or the label of its bin."""
        names = [column.name for column in self.columns]
        [place] = match([name], names)
        if place < 0:
            raise not_found("column", name, names)
        column = self.columns[place]
        if pd.api.types.is_list_like(value):
            raise JaxbnError(f"Name one value of {column.name!r}, not {value!r}.")
        [state] = [column.empty_state] if pd.isna(value) else match([value], column.states)
        is_number = not pd.isna(value) and (column.dated or to_number(value) is not None)
        if state < 0 and is_number and column.cuts is not None:
            [state] = column.encode(pd.Series([value]), "error")
        if state < 0:
            raise not_found(f"value of {column.name}", value, column.states)
        return column, int(state)

    def complete(self, data: Data) -> Bool[np.ndarray, "rows"]:
        """Whether each row has every feature."""
        return np.asarray(data[:, self.features].min(1, initial=0) >= 0)

    def refused(self, data: Data) -> Bool[np.ndarray, "rows"]:
        """Whether each row gets no prediction, because the model cannot sum out its gaps.

        A row that knows one value or none is never refused, since the tables are fitted to just such rows.
        """
        has_gap = ~self.complete(data)
        if not has_gap.any() or self.sums_out_gaps:  # Complete rows are not to wait for the tables.
            return np.zeros(len(data), bool)
        return np.asarray(has_gap & ((data[:, self.features] >= 0).sum(1) > 1))

    def proba(self, data: Data, log: bool = False) -> ByClass:
        """The probabilities in float64, or their `log`, in the order of `classes`.

        A row that is impossible or `refused` has NaN.
        """
        proba = self._proba(data, log)
        if impossible := (np.flatnonzero(np.isnan(proba[:, 0])) + 1).tolist():
            notify(
                f"No prediction for the impossible {'rows' if len(impossible) > 1 else 'row'} {listing(impossible)} "
                "(counting from 1), which the tables give probability zero; tables without zeros, as a prior above 0 "
                "gives, score every row.",
                kind="impossible_rows",
            )
        return self._without_refused(proba, data)

    def _without_refused(self, proba: ByClass, data: Data) -> ByClass:
        is_refused = self.refused(data)
        if not is_refused.any():
            return proba
        notify(REFUSAL, kind="refused_rows")
        return np.where(is_refused[:, None], np.nan, proba)

    def _proba(self, data: Data, log: bool) -> ByClass:
        predict = predict_log_proba if log else predict_proba
        with jax.enable_x64(True):
            network = Network(self.structure, jax.device_put(self.weighted(self.probs)))
            [proba] = self.in_batches(lambda rows: [predict(network, self.target, rows)], data, draws=1, progress=None)
            return proba

    def fitted_scores(self, rows: Data) -> Float[Any, "rows states 1"]:
        """A batch's log probabilities up to a constant, by the target's states, in JAX's current precision or more."""
        probs = jax.device_put(self.weighted(self.probs)[None])
        return map_scores(Partial(jnp.asarray), self.structure, probs, self.target, rows)

    def drawn_scores(self, rows: Data) -> Float[Any, "rows states networks"]:
        """The scores of `fitted_scores` in float32, under the fitted network and then under each plausible one."""
        probs = jax.device_put(self._fitted_and_plausible())
        return map_scores(Partial(jnp.asarray), self.structure, probs, self.target, rows)

    def joints(self, data: Data, asked: Bool[np.ndarray, "rows variables"]) -> Float[np.ndarray, "rows _ states"]:
        """The joint probability of the target's state and an `asked` feature's, given the row's other values.

        It is up to a factor for each row and feature. The states of all variables lie end to end.
        """
        with jax.enable_x64(False):
            return joints_with_class(self.network(), self.target, data, np.asarray(asked.any(0)))

    def log_odds_in_draws(
        self, data: Data, state: int, with_gaps: bool
    ) -> tuple[Float[np.ndarray, "rows"], Float[Any, "rows draws"]]:
        """A batch's log-odds of one of `classes` against the others: as fitted, and in float32 in each draw.

        Rows that are to be compared must agree on `with_gaps`, since a model may have fewer draws for rows with gaps.
        """
        logs = self._without_refused(self._proba(data, log=True), data)
        with np.errstate(invalid="ignore"):
            fitted = logs[:, state] - np.logaddexp.reduce(np.delete(logs, state, 1), 1)
        with jax.enable_x64(False):
            return fitted, self._drawn_log_odds(data, logs, self.order[state], with_gaps)

    def _drawn_log_odds(self, data: Data, logs: ByClass, position: int, with_gaps: bool) -> Float[Any, "rows draws"]:
        """`logs` are the fitted log probabilities, and `position` is the class's among the target's states."""
        batches = self._padded_batches(data, 1 + len(self.plausible), BATCH_ROWS)
        return jnp.concatenate([log_odds_of(self.drawn_scores(rows), position)[:count, 1:] for rows, count in batches])

    def _fitted_and_plausible(self) -> Float[np.ndarray, "networks cells"]:
        return np.concatenate([self.weighted(self.probs)[None], self.plausible], dtype=np.float32)

    def check_level(self, level: float) -> None:
        """Refuses a level that is not valid, or that needs more draws than the model has.

        A tuned model of two classes needs no least number, since its ends come from a formula and not from ranks.
        """
        check_level(level)
        if self.draws and not (self.is_tuned and len(self.classes) == 2):
            check_enough_draws(level, self.draws)

    def interval(
        self,
        data: Data,
        level: float = 0.95,
        method: str | Method = "auto",
        rows: Data | None = None,
        progress: Progress | None = None,
    ) -> tuple[ByClass, ByClass, ByClass]:
        """The probabilities, and their lower and upper ends. `rows` are the training rows, if they are still known."""
        check_level(level)
        self._check_rows()
        method = interval_method(self.own_method if method == "auto" else method)
        if isinstance(method, NamedMethod) and method.name == "sandwich":
            raise JaxbnError(
                "The method 'sandwich' tunes other tables than a classifier's; use 'auto', or jaxbn.interval."
            )
        if isinstance(method, NamedMethod) and method.tuned != self.is_tuned:
            fault = (
                "tuned model; use 'auto', or count the tables with objective='likelihood'"
                if self.is_tuned
                else "counted model, but a tuned one; use 'auto'"
            )
            raise JaxbnError(f"The method {method.name!r} does not fit this {fault}.")
        if isinstance(method, NamedMethod) and method.is_default:
            if method.name != self.own_method:
                fault = "but a classifier tuned in its way; use 'auto'"
                raise JaxbnError(f"The method {method.name!r} does not fit this model, {fault}.")
            return self._by_own_draws(method, data, level, progress)
        notice_biased_counts(method, lambda: self.bias)
        proba = self.proba(data)
        lower, upper = self._by_other_method(method, data, level, rows, possible=~np.isnan(proba))
        if progress:
            progress(len(data))
        return proba, lower, upper

    def check_draws(self, level: float) -> None:
        """Raises unless the model can give intervals of this level from its own draws."""
        self._check_rows()
        if not self.draws:
            raise JaxbnError("This model was fitted with draws=0, so it has no intervals; fit it with draws.")
        self.check_level(level)

    def _check_rows(self) -> None:
        if not self.n_rows:
            raise JaxbnError("A network has intervals only if it is given the rows behind it, as n= or -n.")

    def _by_own_draws(
        self, method: NamedMethod, data: Data, level: float, progress: Progress | None
    ) -> tuple[ByClass, ByClass, ByClass]:
        self.check_draws(level)
        class_ends = self._class_ends(method.options, level)
        proba = self.proba(data)
        ends = np.empty((2, *proba.shape))
        for chosen, draws, most in self._own_batches(data):
            ends[:, chosen] = self.in_batches(lambda cases: class_ends(cases)[:2], data[chosen], draws, progress, most)
        lower, upper = expit(ends, out=ends)
        # The ends come from float32, so rounding could leave the prediction just outside them.
        return proba, np.minimum(lower, proba, out=lower), np.maximum(upper, proba, out=upper)

    def _by_other_method(
        self, method: Method, data: Data, level: float, rows: Data | None, possible: Bool[np.ndarray, "rows classes"]
    ) -> Iterator[ByClass]:
        """The lower and the upper ends by a method other than the model's own.

        Such a method knows nothing of the class shares, but with two classes they only shift the log-odds.
        """
        if self.factors is not None and len(self.classes) > 2:
            raise JaxbnError(
                "With class shares and over two classes, only the model's own intervals apply; use 'auto'."
            )
        shift = 0 if self.factors is None else np.log(self.factors / self.factors[::-1])
        complete = bool(np.allclose(self.table_rows, self.n_rows, rtol=1e-9))
        draws = self.draws or DEFAULT_DRAWS
        training = Training(self._counts(rows), rows, round(self.n_rows), complete, prior=self.prior, draws=draws)
        cases = data[:, : len(self.visible.variables)]
        with jax.enable_x64(False):
            ends, _ = run(method, public_key(self.seed), training, self.target, cases, level)
        undefined = np.zeros(0) if ends.undefined is None else np.asarray(ends.undefined)[possible[:, 0], 0]
        if undefined.any():
            notify(
                f"For {plural(int((undefined > 0).sum()), 'row')}, up to {100 * undefined.max():.3g}% of the "
                "bootstrap's refits give 0/0; the interval is over the rest.",
                kind="undefined_refits",
            )
        return (np.where(possible, expit(np.asarray(end, float)[:, self.order] + shift), np.nan) for end in ends[:2])

    def _batch_limits(self, data: Data, draws: int) -> tuple[int, int]:
        """The fewest rows that are worth a kernel of their own, and the most that `BATCH_WORK` allows."""
        route = route_for(self.structure, self.target, data, self.probs)  # This refuses too large a sum at once.
        work_per_row = len(self.classes) * len(self.columns)
        if route and len(data):
            work_per_row += int(route.circuit.slots * ((data < 0) & route.triggers).any(1).mean())
        fewest_rows = 1 if route else FEWEST_ROWS
        return fewest_rows, BATCH_WORK // (draws * work_per_row)

    def in_batches(
        self, score: Callable[[Data], Any], data: Data, draws: int, progress: Progress | None, most: int = BATCH_ROWS
    ) -> list[np.ndarray]:
        """Each of `score`'s results for all rows, in float64. A result with two axes is put in the order of `classes`.

        `draws` is the number of networks that `score` works on, and `most` is the most rows in a batch. Batches are
        padded to a power of two, so that they reuse compiled kernels.
        """
        results: list[np.ndarray] = []
        start = 0
        for rows, count in self._padded_batches(data, draws, most):
            parts = [np.asarray(part)[:count] for part in score(rows)]
            results = results or [np.empty((len(data), *part.shape[1:])) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[start : start + count] = part[:, self.order] if part.ndim == 2 else part
            start += count
            if progress:
                progress(count)
        return results

    def _padded_batches(self, data: Data, draws: int, most: int) -> Iterator[tuple[Data, int]]:
        """Each batch, with the number of its rows that are not padding."""
        if self.hidden:  # All its states give a complete row the same prediction, so one spares summing it out.
            data = data.copy("K")
            data[:, -1] = np.where(self.complete(data), 0, -1)
        fewest_rows, most_rows = self._batch_limits(data, draws)
        allowed = max(1, min(most, BATCH_ROWS, most_rows))
        # The number of rows is rounded up to a power of two, and the limit is rounded down to one.
        needed = max(1 << (len(data) - 1).bit_length(), fewest_rows)
        size = min(1 << (allowed.bit_length() - 1), needed)
        for batch in slices(max(1, len(data)), size):
            rows = data[batch]
            whole = np.zeros((size, data.shape[1]), data.dtype)  # For one row, `padded` would take far longer.
            whole[: len(rows)] = rows
            yield whole, len(rows)
