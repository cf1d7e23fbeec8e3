"""A model whose tables are tuned for classification, as the default model's are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxbn.classifier.fitted.later import when_needed
from jaxbn.classifier.fitted.model import (
    BATCH_WORK,
    FEWEST_ROWS,
    ByClass,
    Model,
    RowSelection,
    integers_if_possible,
    log_odds_of,
)
from jaxbn.core.inference.feature_tree import FeatureTree
from jaxbn.core.inference.percentile import LogOdds
from jaxbn.core.learning.counts import Counts, count_quietly
from jaxbn.core.model.layout import span
from jaxbn.core.model.shapes import Data
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import hardware
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.spread import Normal, Ranked, Spread
from jaxbn.errors import JaxbnError
from jaxbn.methods.intervals.normal import MarkovBound, ends_around_first, normal_ends
from jaxbn.methods.intervals.stored_draws import Refits, public_key
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.entries import decomposable
from jaxbn.methods.loglinear.laplace import Laplace, Remainder, remainder_of_rows
from jaxbn.methods.loglinear.shapes import all_classes

BALANCED_CELLS = 2**19
"""The limit on the number of cells times the steps of balancing. A large network is thus balanced only roughly, which
is quicker, and widens its intervals a little."""
FEWEST_STEPS = 3
"""The fewest steps of balancing, however large the network is."""
BATCH_SCORES = 2**22
"""The most scores of rows, classes and draws that are held at once, which is 16 MB."""
LARGEST_LOG = 600
"""The exponential of a score up to this, times a class's factor, stays within float64."""
TREE_ROWS = 256
"""The most rows that a `FeatureTree` scores if there is an accelerator, since the host records a circuit for each."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TunedModel(Model):
    """A model with tuned tables. It keeps no counts, since those of its large tables would reveal the training rows.

    The default model leaves most of its fit until it is needed. Complete rows need only the `scores`, and for their
    intervals the `errors` and the `complete_remainder`.
    """

    is_tuned = True

    losses: Float[np.ndarray, "steps"]
    scores: Float[np.ndarray, "visible_cells"] | None = None
    """The default model's regression, as a number for each cell of the `visible` structure. Those of a complete row add
    up to its score, which the tables give too, up to rounding. An old file may lack them."""
    probs: Float[np.ndarray, "cells"] = when_needed()
    errors: Laplace | Refits | None = when_needed()
    """The draws behind its intervals, unless it has none."""
    remainder: Remainder | None = when_needed()
    """What the default model leaves out, which widens its intervals."""
    complete_remainder: Remainder | None = when_needed(None)
    """The `remainder` without its parts for gaps, which need the tables. If this is None, the `remainder` is used."""
    unshrunk: Laplace | None = when_needed(None)
    """The default model's draws under a weaker prior: see `loglinear.unshrunk`. An old file may lack them."""

    @cached_property
    def for_effects(self) -> Model:
        if self.unshrunk is None or not isinstance(self.errors, Laplace):
            return self
        witnesses = self.errors.deviations if self.errors.bounded else None
        return replace(self, errors=replace(self.unshrunk, witnesses=witnesses), unshrunk=None)

    @property
    def has_witnesses(self) -> bool:
        return isinstance(self.errors, Laplace) and self.errors.witnesses is not None

    @property
    def has_remainder(self) -> bool:
        return self.remainder is not None and any(map(np.any, self.remainder.by_state))

    @property
    def own_method(self) -> str:
        return "refits" if isinstance(self.errors, Refits) else "laplace"

    def drawn_tables(self, most: int) -> np.ndarray:
        assert self.errors is not None
        if isinstance(self.errors, Refits):
            return self.errors.networks(self.structure, self.probs)
        steps = settings.current.balancing_steps
        if self.has_remainder:  # Otherwise the drawn networks are the whole interval, so they are balanced in full.
            steps = int(np.clip(BALANCED_CELLS // self.structure.cells, FEWEST_STEPS, steps))
        key = public_key(self.seed)
        return self.errors.networks(key, self.structure, self.target, self.probs, self.table_rows, most, steps)

    def spread_of_draws(self, is_log_odds: bool) -> Callable[[jax.Array], Spread]:
        return Normal.of_draws if is_log_odds else Ranked

    @cached_property
    def _fitted_tree(self) -> FeatureTree | None:
        """It is None unless the graph and the tables suit a `FeatureTree`, as the default model's do."""
        if not (decomposable(self.structure, self.target) and self.probs.all()):
            return None
        with jax.enable_x64(True):
            return FeatureTree(self.structure, self.target, self.hidden, self.weighted(self.probs)[None])

    @cached_property
    def _drawn_tree(self) -> FeatureTree:
        return FeatureTree(self.structure, self.target, self.hidden, self._fitted_and_plausible())

    @cached_property
    def _complete_tree(self) -> FeatureTree:
        assert self.scores is not None
        potentials = np.exp(np.clip(self.scores, -LARGEST_LOG, LARGEST_LOG))
        if self.factors is not None:
            potentials[span(self.visible, self.target)] *= self.factors[np.argsort(self.order)]
        with jax.enable_x64(True):
            return FeatureTree(self.visible, self.target, None, potentials[None])

    def _tree_for(self, data: Data) -> FeatureTree | None:
        """The fitted network's tree, if it is to score these rows."""
        if self.scores is not None and self.complete(data).all():
            return self._complete_tree
        most_rows = hardware.choose(cpu=len(data), accelerator=TREE_ROWS)
        return self._fitted_tree if len(data) <= most_rows else None

    def fitted_scores(self, rows: Data) -> Any:
        tree = self._tree_for(rows)
        if tree is None:
            return super().fitted_scores(rows)
        with jax.enable_x64(True):
            return tree.scores(rows[:, : len(tree.sizes)])

    def drawn_scores(self, rows: Data) -> Any:
        return self._drawn_tree.scores(rows) if self._tree_for(rows) else super().drawn_scores(rows)

    def joints(self, data: Data, asked: Bool[np.ndarray, "rows variables"]) -> Float[np.ndarray, "rows _ states"]:
        if self._fitted_tree is None:
            return super().joints(data, asked)
        with jax.enable_x64(True):
            return self._fitted_tree.joints(data, asked)

    def _drawn_log_odds(self, data: Data, logs: ByClass, position: int, with_gaps: bool) -> Any:
        if with_gaps or not isinstance(self.errors, Laplace):
            return super()._drawn_log_odds(data, logs, position, with_gaps)
        scores = logs[:, np.argsort(self.order), None].astype(np.float32)
        return _shifted_log_odds(scores, self.errors.shifts(data), position)

    def _proba(self, data: Data, log: bool) -> ByClass:
        complete = self.complete(data)
        if self.scores is not None and complete.any() and not complete.all():
            proba = np.empty((len(data), len(self.classes)))
            for chosen in complete, ~complete:
                proba[chosen] = self._proba(data[chosen], log)
            return proba
        if self._tree_for(data) is None:
            return super()._proba(data, log)
        [logs] = self.in_batches(lambda rows: [self.fitted_scores(rows)[..., 0]], data, draws=1, progress=None)
        return logs if log else np.exp(logs)

    def _batch_limits(self, data: Data, draws: int) -> tuple[int, int]:
        if not self._tree_for(data):
            return super()._batch_limits(data, draws)
        # With over two classes, the ends are ranks among many draws. That is slow, so a single row is not padded.
        is_alone = len(data) == 1 and len(self.classes) > 2
        work_per_row = len(self.classes) * len(self.columns)
        fewest_rows = 1 if is_alone else FEWEST_ROWS
        return fewest_rows, BATCH_WORK // (draws * work_per_row)

    def _counts(self, rows: Data | None) -> Counts:
        if rows is None:
            raise JaxbnError("This method needs the training rows, which a saved or weighted model does not hold.")
        return count_quietly(self.visible, rows)

    @property
    def bound(self) -> MarkovBound | None:
        """The limit on the intervals of confident predictions. Only Laplace's method has one."""
        remainder = self.complete_remainder or self.remainder
        if remainder is None or not isinstance(self.errors, Laplace):
            return None
        # Other class shares make a class's surprises more frequent by at most this ratio.
        ratios = 1 if self.factors is None else self.factors[np.argsort(self.order)] / self.factors.min()
        return MarkovBound((remainder.surprises * ratios).astype(np.float32), remainder.slack)

    def _class_ends(self, options: Mapping[str, Any], level: float) -> Callable[[Data], LogOdds]:
        if options.keys() - {"remainder"}:
            raise JaxbnError("A classifier's intervals are for its own fit; leave out the options terms and estimator.")

        def class_ends(cases: Data) -> LogOdds:
            are_complete = self.complete(cases).all()
            if are_complete and self.complete_remainder is not None:
                remainder: Remainder | None = self.complete_remainder
            else:
                remainder = self.remainder
            is_included = options.get("remainder", True)
            variances, overconfidences = remainder_of_rows(remainder if is_included else None, cases)
            if isinstance(self.errors, Laplace) and are_complete:
                scores = self.fitted_scores(cases)[..., 0].astype(np.float32)
                return normal_ends(scores, self.errors.shifts(cases), variances, self.bound, level, self.draws)
            drawn_scores = self.drawn_scores(cases)
            return ends_around_first(drawn_scores, variances, overconfidences, self.bound, level, self.draws)

        return class_ends

    def _own_batches(self, data: Data) -> Iterator[tuple[RowSelection, int, int]]:
        """Complete rows go apart from the others, since Laplace's method needs no whole networks for them."""
        by_networks = np.ones(len(data), bool)
        if isinstance(self.errors, Laplace):
            by_networks = ~self.complete(data)
            if not by_networks.all():
                scores_per_row = max(self.draws * len(self.classes), len(self.errors.columns))
                complete_rows = ~by_networks if by_networks.any() else slice(None)
                yield complete_rows, self.draws, BATCH_SCORES // scores_per_row
        if by_networks.any():
            networks = 1 + len(self.plausible)
            chosen = slice(None) if by_networks.all() else by_networks
            yield chosen, networks, BATCH_SCORES // (max(self.draws, networks) * len(self.classes))


@partial(kept_jit, static_argnames="position")
def _shifted_log_odds(
    scores: Float[Any, "rows states 1"], shifts: Float[Any, "rows #states draws"], position: int
) -> Float[jax.Array, "rows draws"]:
    return log_odds_of(scores + all_classes(shifts), position)


def tuned_support(structure: Structure, rows_by_state: Sequence[np.ndarray]) -> list[np.ndarray]:
    """`Model.support` from each variable's rows. A tuned table borrows across its parents, so it pools them."""
    return [
        integers_if_possible(rows).reshape(*[1] * len(parents), -1)
        for parents, rows in zip(structure.parents.values(), rows_by_state, strict=True)
    ]
