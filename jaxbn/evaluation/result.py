"""The result of cross-validation, and its tables."""

import html
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxbn.classifier import class_settings
from jaxbn.classifier.decisions import or_unit, weighed
from jaxbn.classifier.estimator import BNClassifier
from jaxbn.errors import plural
from jaxbn.evaluation import scores

MODELS = ("This model", "Counted naive Bayes", "Class shares alone")


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """The held-out predictions of all folds together. Each of the scores is also an attribute, as `accuracy` is."""

    model: BNClassifier
    """Fitted to all rows."""
    X: pd.DataFrame
    truth: np.ndarray
    """Each row's position in `model.classes_`."""
    proba: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    """The ends are NaN for rows that got no interval."""
    weights: np.ndarray
    """What makes the rows stand for the model's `class_shares`."""
    groups: np.ndarray
    folds: int
    scores: pd.DataFrame
    """A line for each of `MODELS`."""
    notices: tuple[str, ...]

    def __getattr__(self, name: str) -> float:
        if name.removesuffix("_error") not in scores.NAMES:
            raise AttributeError(f"'Evaluation' object has no attribute {name!r}")
        return float(self.scores[name].iloc[0])

    @property
    def rows(self) -> int:
        return len(self.truth)

    @property
    def costs(self) -> np.ndarray:
        return or_unit(class_settings.costs_for(self.model.costs, self.model.classes_), len(self.model.classes_))

    @cached_property
    def decisions(self) -> pd.DataFrame:
        """For each row that has an interval: its `cost`, `expected_cost`, `weight` and whether it was `settled`."""
        rows = np.flatnonzero(~np.isnan(self.lower[:, 0]))
        made = weighed(self.proba[rows], self.lower[rows], self.upper[rows], self.costs).set_axis(rows)
        cost = self.costs[self.truth[rows], made.pop("chosen")]
        return made.assign(cost=cost, weight=self.weights[rows])

    @cached_property
    def referrals(self) -> pd.DataFrame:
        """The `share` of decisions that were settled and referred, and the mean `cost` of each."""
        made = self.decisions
        lines = {}
        for name, part in (("settled", made[made.settled]), ("referred", made[~made.settled])):
            if len(part):
                lines[name] = part.weight.sum() / made.weight.sum(), np.average(part.cost, weights=part.weight)
        return pd.DataFrame.from_dict(lines, orient="index", columns=["share", "cost"])

    @cached_property
    def bands(self) -> pd.DataFrame:
        """The intervals against the outcomes: for the second of two classes, or else for the most probable."""
        rows = self.decisions.index.to_numpy()
        judged = np.ones(len(rows), int) if self.proba.shape[1] == 2 else self.proba[rows].argmax(1)
        ends = np.array([values[rows, judged] for values in (self.proba, self.lower, self.upper)])
        return scores.bands(self.truth[rows] == judged, ends, self.weights[rows], self.groups[rows])

    @property
    def judged(self) -> str:
        """What `bands` is about."""
        return str(self.model.classes_[1]) if self.proba.shape[1] == 2 else "the most probable class"

    def evidence(self, most: int | None = None) -> pd.DataFrame:
        """The model's `evidence`, with each class's `observed` rate among the rows that have the value."""
        lines = self.model.evidence(most)
        structure = self.model.network_.structure
        data = self.model.encode(self.X)
        classes = len(self.model.classes_)
        rates = []
        for name in lines.column.unique():
            rows = np.zeros((len(structure.states[name]) + 1, classes))
            np.add.at(rows, (data[:, structure.index(name)], self.truth), self.weights)
            totals = rows[:-1].sum(1, keepdims=True)  # the last line has the gaps
            rates.append((rows[:-1] / np.where(totals > 0, totals, np.nan)).ravel())
        return lines.assign(observed=np.concatenate(rates))

    def table(self) -> pd.DataFrame:
        """The scores as text, each with its standard error."""
        cells = {
            label: [f"{value:.4f} ± {error:.4f}" for value, error in self.scores[[name, f"{name}_error"]].to_numpy()]
            for name, label in scores.NAMES.items()
        }
        return pd.DataFrame(cells, index=self.scores.index).T

    def to_dict(self) -> dict[str, Any]:
        frames = {"baselines": self.scores[1:], "referrals": self.referrals}
        found = {"rows": self.rows, "folds": self.folds, **self.scores.iloc[0], "bands": self.bands.to_dict("records")}
        return dict(json.loads(json.dumps(found | {name: frame.to_dict("index") for name, frame in frames.items()})))

    def _sections(self) -> dict[str, pd.DataFrame]:
        sections = {
            f"{self.folds}-fold cross-validation on {plural(self.rows, 'row')}, ± one standard error": self.table(),
            "Decisions that hold across the 95% interval, and those to refer": self.referrals.round(3),
            f"Intervals against outcomes, for {self.judged}": self.bands.set_index("band").rename_axis(None).round(3),
        }
        return {title: frame for title, frame in sections.items() if len(frame)}

    def __repr__(self) -> str:
        return "\n\n".join(f"{title}\n{frame.to_string()}" for title, frame in self._sections().items())

    def _repr_html_(self) -> str:
        return "".join(f"<p>{html.escape(title)}</p>{frame.to_html()}" for title, frame in self._sections().items())
