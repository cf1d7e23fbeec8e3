"""The result of cross-validation or validation, and the tables that are derived from it."""

import html
import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxbn.classifier import class_settings
from jaxbn.classifier.decisions import or_unit, weighed
from jaxbn.classifier.estimator import BNClassifier
from jaxbn.errors import check_share, plural, quietly
from jaxbn.evaluation import calibration, summary, thresholds
from jaxbn.evaluation.outcomes import Outcomes
from jaxbn.evaluation.scores import SCORE_LABELS, STATISTIC_LABELS, class_statistics
from jaxbn.evaluation.slices import disagreeing_slices
from jaxbn.evaluation.subgroups import results_by_group


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """Predictions for rows that a model was not fitted to, and their scores. Print it for a summary.

    `evaluate` and `validate` make one. Each of the model's scores is also an attribute: `accuracy`, `log_loss`,
    `brier`, `auc` and `cost`. So is each of its `statistics`: `mean_prediction`, `rate`, `calibration_intercept`,
    `calibration_slope` and `ks`. So is the standard error of each, such as `accuracy_error`, which is over the held-out
    rows or groups, and leaves out how the fit itself varies. What the rows cannot give is NaN.

    `cost` and `accuracy` use the decisions of least expected cost.

    With more than two classes, the AUC is the mean of each class against the rest, and the Brier score is summed over
    the classes. With frequency weights that add up to more than $2^{21}$ cases, the standard errors are those of
    $2^{21}$ rows, and so are too large.

    Attributes:
        model: The classifier that was validated, or after cross-validation the one fitted to all rows.
        X: The features that the model uses, for each held-out row. A row with a frequency weight is repeated.
        truth: Each row's true class, as a position in `model.classes_`.
        proba: The probabilities `[rows, classes]`, from the fold that held the row out.
        lower: The lower ends of their 95% intervals. They are NaN for rows that got no interval.
        upper: The upper ends, likewise.
        weights: Each row's weight in the scores. In cross-validation, it combines the sample weight with what makes the
            rows stand for the model's `class_shares`.
        groups: A number for each row's group, which its copies share. An independent row has its own.
        folds: The number of folds, or None after `validate`.
        scores: The scores and their standard errors, with a line for "This model", each of the `challengers`, "Counted
            naive Bayes", "Class shares alone" and, if they were asked for, "Logistic regression" and "Boosting".
            Columns such as `log_loss_difference` and `log_loss_difference_error` have each line's score minus this
            model's, paired by row. A model that could not be fitted has a line of NaN.
        notices: The text of each notice that reading and fitting gave.
        positive: The class that `statistics`, `bands`, `decision_curve`, `by_group` and `slices` speak of.
        by: Each row's group in `by_group`, as a named Series; or None.
        comparison: A sentence that says what the other models in `scores` were fitted to.
        challengers: The names of the classifiers and predictions that were given as `peers`.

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
    folds: int | None
    scores: pd.DataFrame
    notices: tuple[str, ...]
    positive: Any
    by: pd.Series | None
    comparison: str
    challengers: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> float:
        figure = name.removesuffix("_error")
        if figure in SCORE_LABELS:
            return float(self.scores[name].iloc[0])
        if figure in STATISTIC_LABELS:
            return float(self.statistics.loc[figure, "value" if figure == name else "error"])
        raise AttributeError(f"'Evaluation' object has no attribute {name!r}")

    @property
    def gini(self) -> float:
        """The Gini coefficient, which is twice the `auc` minus 1."""
        return 2 * self.auc - 1

    @property
    def gini_error(self) -> float:
        """The standard error of `gini`."""
        return 2 * self.auc_error

    @property
    def validated(self) -> bool:
        """Whether a fitted model was scored on other rows, and not cross-validated."""
        return self.folds is None

    @property
    def positive_index(self) -> int:
        """The position of the `positive` class in `model.classes_`, and so its column in `proba`."""
        return int(self.model.classes_.tolist().index(self.positive))

    @property
    def judged(self) -> str:
        """The `positive` class, as text."""
        return str(self.positive)

    def about(self, positive: Any) -> Self:
        """Gives the same evaluation, speaking of another class. Nothing is fitted again.

        Args:
            positive: One of the model's classes.

        Returns:
            An `Evaluation` with that `positive` class.
        """
        position = class_settings.class_position(positive, self.model.classes_)
        return self if position is None else replace(self, positive=self.model.classes_.tolist()[position])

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
    def possible(self) -> Int[np.ndarray, " possible"]:
        """The rows that have probabilities. The figures about one class leave out those with no prediction."""
        return np.flatnonzero(~np.isnan(self.proba[:, 0]))

    @cached_property
    def outcomes(self) -> Outcomes:
        rows = self.possible
        happened = self.truth[rows] == self.positive_index
        return Outcomes.of(happened, self.proba[rows, self.positive_index], self.weights[rows], self.groups[rows])

    @cached_property
    def errors_in_95(self) -> float:
        """The number of standard errors that a 95% interval reaches to each side: 1.96, or with groups Student's t."""
        return self.outcomes.critical_value(n_tests=1)

    @cached_property
    def statistics(self) -> pd.DataFrame:
        """The `value` and standard `error` of five figures about the `positive` class, with a line for each.

        They are the `mean_prediction` and the observed `rate`; the `calibration_intercept`, with the slope fixed at 1,
        which is above 0 if the predictions are too low; the `calibration_slope`, which is below 1 if they are too
        extreme; and `ks`, the Kolmogorov-Smirnov distance between the predictions for the class and for the rest.
        """
        estimates = class_statistics(self.outcomes)
        return pd.DataFrame(list(estimates.values()), index=list(estimates))

    @cached_property
    def bands(self) -> pd.DataFrame:
        """The predictions of the `positive` class against the outcomes.

        There is a line for each `band` of predicted probability, with its number of `rows`, their mean `predicted`
        probability and mean `lower` and `upper` ends, and the held-out `rate` with its interval from `rate_low` to
        `rate_high`. Those intervals hold for all bands together 95% of the time. A band `agrees` if its mean prediction
        is within the interval of its rate. There are up to seven bands, whose edges follow the predictions.

        The edges depend on the predictions $p$ alone. Equal shares of the rows would hide a thin tail of high risks.
        Equal shares of the range would put most rows in the first band if the class is rare. So the edges follow a
        mixture of the two: 40% by rows, and 60% by the range of the arcsine of the square root of $p$.
        """
        lower, upper = (ends[self.possible, self.positive_index] for ends in (self.lower, self.upper))
        return calibration.bands(self.outcomes, lower, upper)

    @property
    def calibrated(self) -> bool:
        """Whether every one of the `bands` agrees. With few rows, they agree unless the predictions are far off."""
        return bool(len(self.bands) and self.bands.agrees.all())

    @property
    def calibration_verdict(self) -> str:
        """What `calibrated` says, in words, with the worst band if any disagrees."""
        return calibration.verdict(self.outcomes, self.bands, self.judged)

    @property
    def usual_rate(self) -> float:
        """The class's rate, or its mean prediction if the rows all have it or all lack it. It is never 0 or 1."""
        rate = self.rate if self.outcomes.has_both else np.nan_to_num(self.mean_prediction)
        half_a_row = 0.5 / self.rows
        return float(np.clip(rate, half_a_row, 1 - half_a_row))

    @cached_property
    def decision_curve(self) -> pd.DataFrame:
        """`net_benefit` at up to 100 round thresholds, which end at ten times the odds of the class's rate."""
        return self.net_benefit(thresholds.thresholds_for(self.usual_rate))

    def net_benefit(self, at: Any) -> pd.DataFrame:
        r"""Weighs the true positives against the false ones, if rows are treated as `positive` from a threshold up.

        At the threshold $t$, among $n$ rows, the net benefit is

        $$\frac{\text{true positives}}{n} - \frac{\text{false positives}}{n} \, \frac{t}{1 - t}$$

        Args:
            at: One or more thresholds, each strictly between 0 and 1.

        Returns:
            A line for each `threshold`, with the share of rows `treated`, the model's `net_benefit`, that of
            `treat_all` and `treat_none`, and the model's `gain` on the better of those two. `net_benefit_error`,
            `treat_all_error` and `gain_error` are standard errors.

        Raises:
            JaxbnError: If a threshold is out of range.

        References:
            Vickers and Elkin (2006).
        """
        for threshold in np.ravel(at).tolist():
            check_share(threshold, "threshold", 0.1)
        return thresholds.decision_curve(self.outcomes, np.ravel(at))

    @cached_property
    def by_group(self) -> pd.DataFrame:
        """A line for each value of `by`, which is the index. Without `by`, there are no lines.

        A line has the number of `rows`, and of `events`, which are rows of the `positive` class. `predicted`, `rate`,
        `rate_low`, `rate_high` and `agrees` are as in `bands`. Then come the five scores, `calibration_intercept`,
        `calibration_slope` and `ks`, each with its `_error`. The last three and the AUC are NaN for a group with under
        five events, or under five other rows. An error is NaN where the group's rows show no variance.
        """
        rows = self.possible
        by = None if self.by is None else self.by.iloc[rows]
        return results_by_group(by, self.outcomes, self.truth[rows], self.proba[rows], self.costs)

    @cached_property
    def slices(self) -> pd.DataFrame:
        """The slices in which the `positive` class's rate and its predictions disagree, beyond chance.

        A slice is the rows with a level, a gap, a tail or a range of one of the model's columns. A line has the
        `column`, the `slice` in words, its number of `rows`, their mean `predicted` probability, and the `rate` with
        its 95% interval from `rate_low` to `rate_high`. `z` is the miss in standard errors, and is positive if the rate
        is higher. A slice is `specific` if it would still disagree with the `calibration_intercept` added to all
        log-odds. Those come first, and the largest miss first among them.

        In a numeric column, each special code and each fifth is a slice, and so are the top and bottom 1%, 2.5% and
        10%.

        A slice is listed only if it has at least 20 rows, and no stronger slice of its column overlaps it. Its rate
        must be at least 0.05 from its mean prediction, or their odds must differ by a factor of 1.5. A likelihood-ratio
        test must also find the miss beyond chance, with 5% divided among all the slices tried.
        """
        return disagreeing_slices(self.X.iloc[self.possible], self.model.fitted_.model.columns, self.outcomes)

    def evidence(self, most: int | None = None) -> pd.DataFrame:
        """Sets the rates in the table beside what the model says when only one value is known.

        Args:
            most: How many of the most telling columns to give. By default, all.

        Returns:
            The model's `evidence`, with each class's `observed` rate among the rows that have the value.
        """
        evidence = self.model.evidence(most)
        structure = self.model.fitted_.model.structure
        with quietly():  # The notices were given when the rows were read.
            data = self.model.encode(self.X)
        rates = []
        for name in evidence.column.unique():
            # A missing value is coded -1, so it lands in a spare last line, which is then left out.
            counts = np.zeros((len(structure.states[name]) + 1, len(self.model.classes_)))
            np.add.at(counts, (data[:, structure.index(name)], self.truth), self.weights)
            totals = counts[:-1].sum(1, keepdims=True)
            rates.append((counts[:-1] / np.where(totals > 0, totals, np.nan)).ravel())
        evidence.attrs["positive"] = self.positive  # `plot_evidence` follows this.
        return evidence.assign(observed=np.concatenate(rates))

    def table(self) -> pd.DataFrame:
        """Formats the scores for reading.

        Returns:
            A line for each score and a column for each model. A cell is text: the score ± its standard error.
        """
        cells = {label: summary.with_errors(self.scores, name, digits=4) for name, label in SCORE_LABELS.items()}
        return pd.DataFrame(cells, index=self.scores.index).T

    def to_dict(self) -> dict[str, Any]:
        """Gives the results as plain Python values, as `jaxbn evaluate --json` prints them.

        Returns:
            `rows`, `folds` and `positive`; each of the model's scores, `gini` and `statistics` with its `_error`;
            `calibrated`, the `calibration_verdict` and the `bands`; the scores of the `baselines`, and the
            `comparison`; the `referrals`, the `decision_curve` and the `slices`; and the name of `by`, with `by_group`.
            None stands for NaN.
        """
        results = {"rows": self.rows, "folds": self.folds, "positive": self.positive}
        for name in (*SCORE_LABELS, "gini", *STATISTIC_LABELS):
            results |= {name: getattr(self, name), f"{name}_error": getattr(self, f"{name}_error")}
        results |= {
            "calibrated": self.calibrated,
            "calibration_verdict": self.calibration_verdict,
            "bands": self.bands.to_dict("records"),
            "baselines": self.scores[1:].to_dict("index"),
            "comparison": self.comparison,
            "referrals": self.referrals.to_dict("index"),
            "decision_curve": self.decision_curve.to_dict("records"),
            "slices": self.slices.to_dict("records"),
            "by": None if self.by is None else self.by.name,
            "by_group": self.by_group.to_dict("index"),
        }
        # The round trip turns NumPy's numbers into Python's, and turns NaN and infinity, which JSON lacks, into None.
        return dict(json.loads(json.dumps(results), parse_constant=lambda _: None))

    def _sections(self) -> Iterator[str | pd.DataFrame]:
        """The sentences and tables of the summary, in order. A table follows its title."""
        method = "Validation" if self.validated else f"{self.folds}-fold cross-validation"
        yield f"{method} on {plural(self.rows, 'row')}, ± one standard error"
        yield self.table().T
        if not np.isnan(self.gini):
            yield f"This model's Gini coefficient is {summary.with_error(self.gini, self.gini_error, digits=4)}."
        others = self.scores[1:].dropna(how="all")
        yield f"Each other model's score minus this model's, on the same rows. {self.comparison}"
        differences = {
            label: summary.with_errors(others, f"{name}_difference", digits=4, sign="+")
            for name, label in SCORE_LABELS.items()
        }
        yield pd.DataFrame(differences, index=others.index)[["Log loss", "AUC", "Cost"]]

        yield f"For the class {self.judged}"
        statistics = [summary.with_error(value, error, digits=4) for value, error in self.statistics.to_numpy()]
        yield pd.DataFrame({"": statistics}, index=list(STATISTIC_LABELS.values()))
        yield self.calibration_verdict
        bands = self.bands
        if len(bands):
            yield (
                summary.rates_table(bands)
                .assign(agrees=np.where(bands.agrees, "yes", "no"))
                .set_axis(bands.band.tolist())
            )

        yield f"Net benefit of treating as {self.judged} from a threshold up; treating none has 0"
        yield summary.net_benefits_table(self.decision_curve)
        if len(self.referrals):
            yield "Decisions that hold across the 95% interval, and those to refer"
            yield self.referrals.round(3)
        if self.by is not None:
            yield from summary.groups_section(self.by_group, str(self.by.name))
        yield from summary.slices_section(self.slices)

    def __repr__(self) -> str:
        pieces = [
            "\n" + textwrap.fill(part, 110) if isinstance(part, str) else part.to_string(header=any(part.columns))
            for part in self._sections()
        ]
        return "\n".join(pieces).lstrip()

    def _repr_html_(self) -> str:
        parts = self._sections()
        return "".join(f"<p>{html.escape(part)}</p>" if isinstance(part, str) else part.to_html() for part in parts)
