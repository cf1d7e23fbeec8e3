"""What a fitted `BNClassifier` holds, and how it reads later tables."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxbn.classifier.fitted.model import Model
from jaxbn.classifier.fitted.profile import Profile
from jaxbn.classifier.fitted.score_bins import with_score_bins
from jaxbn.core.model.encoding import Unknown, check_unknown
from jaxbn.core.model.frames import notice_misspelt
from jaxbn.core.model.shapes import Data
from jaxbn.core.model.values import find_columns
from jaxbn.tables.columns import inputs
from jaxbn.tables.columns.account import Rules
from jaxbn.tables.columns.column import Column
from jaxbn.tables.columns.plain_cells import PlainCells
from jaxbn.tables.columns.spelling import Known, as_trained
from jaxbn.tables.columns.weights import Weighting

if TYPE_CHECKING:
    from jaxbn.classifier.streaming import RareCategories


@dataclass(eq=False)
class FittedState:
    """A fitted model, with what it remembers of its training table. A model file holds the first three fields."""

    model: Model
    source: inputs.Source
    profile: Profile | None = None
    """What `drift` compares new rows with. A model from a network has none, and an old file may lack it."""
    counts_cases: bool = True
    """Whether the model's `n_rows` is a plain count, and not the effective number of grouped or weighted rows."""
    rows: Data | None = None
    """The training rows, for the interval methods that resample them."""
    candidates: tuple[Column, ...] = ()
    """The columns that the fit chose among, for cross-validation to choose again."""
    rare: "RareCategories | None" = None
    """The pooled categories that batches have brought."""

    @property
    def known(self) -> Known:
        """What training showed of each column's spelling, by which later tables are read."""
        categories = {column.name: column.ordinary if column.cuts is None else () for column in self.model.columns}
        ranges = {column.name: column.seen for column in self.model.columns}
        return Known(categories, self.source.dialect, ranges)

    @cached_property
    def _plain_cells(self) -> PlainCells:
        return PlainCells(self.model.columns, self.source.dialect)

    def scored_profile(self) -> Profile | None:
        """The profile, with its histogram of the score in place of any training rows."""
        if self.profile is not None:
            self.profile = with_score_bins(self.profile, self.model)
        return self.profile

    def aligned(self, X: Any) -> pd.DataFrame:
        """X as a frame, under the training table's column names."""
        return self.source.aligned(*inputs.features(X))

    def respelt(self, frame: pd.DataFrame) -> pd.DataFrame:
        """An `aligned` frame, with its cells read as the training table's were."""
        # A reader finds columns by their names, so it has not respelt those that are matched by position.
        if frame.attrs.get(inputs.RESPELT) and self.source.named:
            return frame
        return as_trained(frame, self.known)

    def encode(self, X: Any, unknown: Unknown) -> Data:
        """The state of each variable in each row of X, with -1 for a gap."""
        frame = self.aligned(X)
        if isinstance(X, list):  # A name that only some of the cases misspell leaves no column absent.
            notice_misspelt(frame, self.source.inputs)
        if encoded := self._plain_cells.encode(frame):
            check_unknown(unknown)
            return self.model.data_of(encoded.items(), encoded, len(frame))
        return self.model.encode(self.respelt(frame), unknown)

    def as_trained(self, frame: pd.DataFrame, named: bool) -> pd.DataFrame:
        """The features of a further table to fit or validate on, with the names and the spelling of training."""
        return as_trained(self.source.aligned(frame, named), self.known)

    def later_rows(
        self, table: inputs.TrainingTable, weighting: Weighting, finds_groups: bool = True
    ) -> inputs.TrainingRows:
        """A further table, with its cells read and its rows weighed as the training table's were."""
        features = find_columns(self.source.aligned(table.frame, table.named), self.known.states)
        rules = Rules(weighting, [values.name for values in features.values()], finds_groups=finds_groups)
        rules = rules._replace(by_class=self.model.factors is not None)
        return table.rows(lambda frame: self.as_trained(frame, table.named), rules, batch=True)
