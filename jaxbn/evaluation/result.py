"""The result of cross-validation, and the tables that are derived from it."""

import html
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxbn.classifier import class_settings
from jaxbn.classifier.decisions import or_unit, weighed
from jaxbn.classifier.estimator import BNClassifier
from jaxbn.errors import plural
from jaxbn.evaluation.scores import SCORE_LABELS, outcomes_by_band


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """The held-out predictions of all folds together, and their scores. `evaluate` makes one; print it for a summary.

    Each of the model's scores is also an attribute: `accuracy`, `log_loss`, `brier`, `auc` and `cost`. So is its
    standard error, such as `accuracy_error`, which is over the held-out rows or groups, and leaves out how the fit
    itself varies.

    Attributes:
        model: The classifier, fitted to all rows.
        X: The features that the model uses, for each held-out row. A row with a frequency weight is repeated.
        truth: Each row's true class, as a position in `model.classes_`.
        proba: The probabilities `[rows, classes]`, from the fold that held the row out.
        lower: The lower ends of their 95% intervals. They are NaN for rows that got no interval.
        upper: The upper ends, likewise.
        weights: Each row's weight in the scores. It combines the sample weight with what makes the rows stand for the
            model's `class_shares`.
        groups: A number for each row's group. Without groups, each row has its own.
        folds: The number of folds.
        scores: The scores and their standard errors, with a line for each of "This model", "Counted naive Bayes" and
            "Class shares alone".
        notices: The text of each notice that fitting to all rows gave.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> evaluation = jaxbn.evaluate(jaxbn.BNClassifier(objective="likelihood"), X, y, folds=2)
        >>> evaluation.proba.shape
        (150, 3)
        >>> round(float(evaluation.scores.accuracy["Class shares alone"]), 2)
        0.33
    """

    model: BNClassifier
    X: pd.DataFrame
    truth: Int[np.ndarray, " rows"]
    proba: Float[np.ndarray, "rows classes"]
    lower: Float[np.ndarray, "rows classes"]
    upper: Float[np.ndarray, "rows classes"]
    weights: Float[np.ndarray, " rows"]
    groups: Int[np.ndarray, " rows"]
    folds: int
    scores: pd.DataFrame
    notices: tuple[str, ...]

    def __getattr__(self, name: str) -> float:
        if name.removesuffix("_error") not in SCORE_LABELS:
            raise AttributeError(f"'Evaluation' object has no attribute {name!r}")
        return float(self.scores[name].iloc[0])

    @property
    def rows(self) -> int:
        """The number of held-out rows."""
        return len(self.truth)

    @property
    def costs(self) -> Float[np.ndarray, "classes classes"]:
        """The cost of each decision (column) for each true class (row). If the model has none, a mistake costs 1."""
        return or_unit(class_settings.costs_for(self.model.costs, self.model.classes_), len(self.model.classes_))

    @cached_property
    def decisions(self) -> pd.DataFrame:
        """A line for each row that has an interval, about its decision of least expected cost.

        The columns are the `expected_cost`; the `regret`, which is the most that another decision could save within
        the interval; whether the decision is `settled`, as it is if none could save anything; the actual `cost`; and
        the row's `weight`.
        """
        rows = np.flatnonzero(~np.isnan(self.lower[:, 0]))
        decisions = weighed(self.proba[rows], self.lower[rows], self.upper[rows], self.costs).set_axis(rows)
        chosen = decisions.pop("chosen")
        return decisions.assign(cost=self.costs[self.truth[rows], chosen], weight=self.weights[rows])

    @cached_property
    def referrals(self) -> pd.DataFrame:
        """The `share` of decisions that were "settled" and that were "referred", and the mean `cost` of each."""
        settled = self.decisions.settled
        lines = {}
        for name, subset in (("settled", self.decisions[settled]), ("referred", self.decisions[~settled])):
            if len(subset):
                share = subset.weight.sum() / self.decisions.weight.sum()
                lines[name] = share, np.average(subset.cost, weights=subset.weight)
        return pd.DataFrame.from_dict(lines, orient="index", columns=["share", "cost"])

    @cached_property
    def bands(self) -> pd.DataFrame:
        """The intervals against the outcomes, for the second of two classes, or else for each row's most probable.

        There is a line for each `band` of predicted probability, with its number of `rows`, their mean `predicted`
        probability and mean `lower` and `upper` ends, and the held-out `rate` with its 95% interval from `rate_low` to
        `rate_high`. A band `agrees` if the two intervals meet.
        """
        rows = self.decisions.index.to_numpy()
        judged = np.ones(len(rows), int) if self.proba.shape[1] == 2 else self.proba[rows].argmax(1)
        predictions = np.array([values[rows, judged] for values in (self.proba, self.lower, self.upper)])
        return outcomes_by_band(self.truth[rows] == judged, predictions, self.weights[rows], self.groups[rows])

    @property
    def judged(self) -> str:
        """The class that `bands` is about, in words."""
        return str(self.model.classes_[1]) if self.proba.shape[1] == 2 else "the most probable class"

    def evidence(self, most: int | None = None) -> pd.DataFrame:
        """Sets the rates in the table beside what the model says when only one value is known.

        Args:
            most: How many of the most telling columns to give. By default, all.

        Returns:
            The model's `evidence`, with each class's `observed` rate among the rows that have the value.
        """
        evidence = self.model.evidence(most)
        structure = self.model.network_.structure
        data = self.model.encode(self.X)
        rates = []
        for name in evidence.column.unique():
            # A missing value is coded -1, so it lands in a spare last line, which is then left out.
            counts = np.zeros((len(structure.states[name]) + 1, len(self.model.classes_)))
            np.add.at(counts, (data[:, structure.index(name)], self.truth), self.weights)
            totals = counts[:-1].sum(1, keepdims=True)
            rates.append((counts[:-1] / np.where(totals > 0, totals, np.nan)).ravel())
        return evidence.assign(observed=np.concatenate(rates))

    def table(self) -> pd.DataFrame:
        """Formats the scores for reading.

        Returns:
            A line for each score and a column for each model. A cell is text: the score ± its standard error.
        """
        cells = {
            label: [f"{value:.4f} ± {error:.4f}" for value, error in self.scores[[name, f"{name}_error"]].to_numpy()]
            for name, label in SCORE_LABELS.items()
        }
        return pd.DataFrame(cells, index=self.scores.index).T

    def to_dict(self) -> dict[str, Any]:
        """Gives the results as plain Python values, as `jaxbn evaluate --json` prints them.

        Returns:
            `rows`, `folds`, each of the model's scores with its `_error`, the `bands`, the scores of the `baselines`,
            and the `referrals`.
        """
        results = {"rows": self.rows, "folds": self.folds, **self.scores.iloc[0]}
        results["bands"] = self.bands.to_dict("records")
        results["baselines"] = self.scores[1:].to_dict("index")
        results["referrals"] = self.referrals.to_dict("index")
        return dict(json.loads(json.dumps(results)))  # The round trip makes Python's numbers of NumPy's.

    def _sections(self) -> dict[str, pd.DataFrame]:
        """The tables of the printed summary, by title. Those about intervals are left out if there are none."""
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
