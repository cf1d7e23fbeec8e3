"""This module works out how much evidence a table's rows hold, and records that in an `Account`.

Rows may be weighted, copied, or share a person. The account turns all that into the number of independent cases that
each row counts as, and says which rows are one person's. The bins, the fit, its intervals, the folds and the rules for
identifiers all read the account. docs/rows.md states the method.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxbn.core.model.shapes import ByRow
from jaxbn.errors import JaxbnError, notify, plural
from jaxbn.tables.columns import identifiers
from jaxbn.tables.columns.copies import FEW_ROWS, DistinctRows
from jaxbn.tables.columns.design_effect import design_effect
from jaxbn.tables.columns.groups import Groups, found_groups, given_groups
from jaxbn.tables.columns.weights import Weighting, check_weighting, checked_frequencies, weight_of_a_case

CLASS_WEIGHT_RATIO = 1.25
"""Weights follow the class if a case of one class weighs this many times as much as one of another."""
STRAY_COPIES = 20
"""One person's row may have been copied this often, even where other rows were not."""
STRAY_SHARE = 0.1
"""Where most rows are too detailed to recur by chance, one row's copies may also be this share of the table."""
SMALL_COUNT = 3
"""Whole-number weights on rows that repeat are read as counts of copies if any weight is at most this."""
WHOLE_TABLE = 0.95
"""A group with more than this share of the rows is as good as the only one."""
GROUP = "(group)"
"""Rows of different groups are different rows, so the groups are a further column under this name."""
BY_ROW = ("cases", "weights", "people", "heads")
"""The fields of an `Account` that have an entry for each row."""

RowNumbers = Int[np.ndarray, "rows"]


class Account(NamedTuple):
    """The evidence in each row of a table. A row that has no class or no weight has none."""

    cases: ByRow
    """How many independent cases the row counts as in a fit."""
    weights: ByRow
    """The row's weight in a figure about the whole population. It differs from `cases` if weights follow the class."""
    people: RowNumbers
    """A number that is the same for the rows of one group, and for the copies of one row."""
    heads: ByRow
    """How many different people the row stands for. It is above 1 only in a table of counts."""
    is_relative: bool = False
    """Whether the weights, or the copies, were read as only relative."""
    is_grouped: bool = False
    """Whether the rows fall into groups, such as one patient's visits, that were given or found."""
    group_columns: tuple[str, ...] = ()
    """The columns that name the groups, and so are not features."""

    def among(self, rows: Any) -> "Account":
        """The account of some of the rows, chosen by a mask or by their positions."""
        return self._replace(**{name: getattr(self, name)[rows] for name in BY_ROW})

    def followed_by(self, other: "Account") -> "Account":
        """The account of these rows and then the rows of another table, which shares no person with this one."""
        other = other._replace(people=other.people + self.people.max() + 1)
        joined: dict[str, Any] = {name: np.append(getattr(self, name), getattr(other, name)) for name in BY_ROW}
        return self._replace(**joined)

    @property
    def counts_cases(self) -> bool:
        """Whether every row is as many independent cases as its weight says."""
        return not (self.is_relative or self.is_grouped)

    @property
    def is_a_sample(self) -> bool:
        """Whether each row is one person with a relative weight."""
        return self.is_relative and bool(np.bincount(self.people + 1)[1:].max(initial=0) <= 1)

    @property
    def n_people(self) -> float:
        """The number of different people that the table stands for."""
        # An unused row has the person -1, so it lands in the first bin, which is dropped.
        rows = np.bincount(self.people + 1)[1:]
        heads = np.bincount(self.people + 1, weights=self.heads)[1:]
        return float((heads / np.maximum(rows, 1)).sum())

    @property
    def for_columns(self) -> ByRow:
        """The `weights` for a column's own distribution. A group counts as one case, as its rows may share a value."""
        if not self.is_grouped:
            return self.weights
        return self.weights / max(1, weight_of_a_case(np.bincount(self.people + 1, self.weights)))

    def people_by_value(self, codes: RowNumbers, n_values: int) -> Float[np.ndarray, "values"]:
        """How many different people have each value of a column. A gap has the code -1."""
        rows = self.one_row_each(codes)
        return np.bincount(codes[rows], self.heads[rows], n_values)

    def one_row_each(self, codes: RowNumbers) -> Bool[np.ndarray, "rows"]:
        """Marks one row for each person and value."""
        counted = (codes >= 0) & (self.cases > 0)
        repeated = np.flatnonzero(counted & (np.bincount(self.people + 1) > 1)[self.people + 1])
        pairs = self.people[repeated] * (codes.max(initial=0) + 1) + codes[repeated]
        counted[repeated] = ~pd.Series(pairs).duplicated().to_numpy()
        return counted

    def class_factors(self, classes: RowNumbers, n_classes: int) -> Float[np.ndarray, "classes"] | None:
        """The factors that turn each class's share of the cases into its share of the population, or None if equal."""
        if np.array_equal(self.cases, self.weights):
            return None
        cases, weights = (np.bincount(classes, by_row, n_classes) for by_row in (self.cases, self.weights))
        return np.divide(weights, cases, out=np.ones(n_classes), where=cases > 0)


class Rules(NamedTuple):
    """What the settings say about reading the rows."""

    weighting: Weighting = "auto"
    features: Collection[str] = ()
    """The columns that the user wants as features, which are therefore no identifiers."""
    by_class: bool = False
    """Whether the model can be fitted at one set of class shares, and then moved to another."""
    finds_groups: bool = True
    """Whether to look for groups in the table, if the user gave none."""
    needs_several_groups: bool = False
    """A model cannot be fitted to one group, whereas a later batch or a table to score may be just one."""


def account_of(frame: pd.DataFrame, classes: RowNumbers, weights: ByRow, groups: Any, rules: Rules) -> Account:
    """The account of a table, with a notice of each choice that the user did not make. A row without a class has -1."""
    check_weighting(rules.weighting)
    used = (classes >= 0) & (weights > 0)
    if not used.any():
        nothing = np.zeros(len(used))
        return Account(nothing, nothing, people=np.full(len(used), -1), heads=nothing)
    given = None if groups is None else given_groups(groups, frame, used)
    if not used.all():
        frame, classes, weights = frame[used], classes[used], weights[used]
    is_weighted = bool((weights != 1).any())
    distinct_rows = _distinct_rows(frame, classes, weights, given, rules.features)
    account = _by_weights(distinct_rows, classes, weights, rules)
    if rules.weighting == "auto" and (is_weighted or account.is_relative):
        _notice_weighting(account, is_weighted)

    is_original = ~pd.Series(distinct_rows.of_row).duplicated().to_numpy() | ~distinct_rows.is_copy
    found = given
    if found is None and rules.finds_groups:
        found = found_groups(frame, account.heads * is_original, rules.features)
    if found is not None:
        if rules.needs_several_groups and np.bincount(found.numbers).max() > WHOLE_TABLE * len(frame):
            raise JaxbnError(
                "All or nearly all rows are in one single group, which cannot show how groups differ; give at least "
                "two groups, or leave the groups out to predict within this one."
            )
        account = _by_groups(account, frame, classes, found, rules.features)
    return account if used.all() else _for_all_rows(account, used)


def _distinct_rows(
    frame: pd.DataFrame, classes: RowNumbers, weights: ByRow, groups: Groups | None, features: Collection[str]
) -> DistinctRows:
    """The distinct rows, without regard to a column that merely numbers them.

    Copies may have been numbered anew, and so may the lines of a table of counts. But where weighted rows could
    recur, and do agree in all else, their identifiers show that they are single people.
    """
    keys = [name for name, values in frame.items() if name not in features and identifiers.is_key(name, values)]
    is_weighted = bool((weights != 1).any())
    if groups is not None:
        frame = frame.assign(**{GROUP: groups.numbers})
    rows = DistinctRows.of(frame.drop(columns=keys), classes, is_weighted)
    if keys and is_weighted and len(rows.classes) < len(frame) and not rows.are_relative(weights):
        return DistinctRows.of(frame, classes, is_weighted)
    return rows


def _by_weights(rows: DistinctRows, classes: RowNumbers, weights: ByRow, rules: Rules) -> Account:
    """The account before any groups."""
    each_row = np.arange(len(weights))
    if _weigh_single_rows(rows, weights, rules.weighting):
        were_copied = rows.are_relative(np.ones(len(weights)))
        people = _people(rows, each_row, merged=rows.is_copy & were_copied)
        first_rows = np.unique(people, return_index=True)[1]
        scales = _scales(np.bincount(people, weights), classes[first_rows], classes)
    elif rules.weighting != "frequency" and (of_copies := _scales_of_copies(rows, weights, classes)):
        scales = of_copies
        # A row that could recur is dealt out to as many people as its weight is worth.
        weight_before = pd.Series(weights).groupby(rows.of_row).cumsum().to_numpy() - weights
        weight_per_person = np.maximum(scales.by_class[classes].round(), 1)
        among_equals = (weight_before // weight_per_person).astype(int)
        people = _people(rows, among_equals, merged=rows.is_copy)
    else:
        cases = checked_frequencies(weights)
        # In a table that shows no copying, a detailed row that is very frequent stands for many different cases.
        most_are_detailed = rows.is_detailed.mean() > 0.5
        most_copies = max(STRAY_COPIES, STRAY_SHARE * weights.sum()) if most_are_detailed else STRAY_COPIES
        has_few_copies = (rows.totals(weights) <= most_copies)[rows.of_row]
        is_copy = rows.is_copy & (rows.are_relative(weights) | has_few_copies)
        heads = np.where(is_copy, 1, np.maximum(weights, 1))
        return Account(cases, weights=cases, people=_people(rows, each_row, merged=is_copy), heads=heads)

    cases = of_population = weights / scales.overall
    if rules.by_class and scales.follow_class:
        cases = weights / scales.by_class[classes]
    return Account(cases, of_population, people, heads=np.ones(len(weights)), is_relative=True)


def _weigh_single_rows(rows: DistinctRows, weights: ByRow, weighting: Weighting) -> bool:
    """Says whether the weights are relative and do not count copies, so that each row is one person."""
    if weighting != "auto":
        return weighting == "sampling" and bool((weights != 1).any())
    if (weights % 1).any():  # Fractions are counts only in a table that lists each of a few possible rows once.
        return len(rows.classes) < len(weights) or rows.are_relative(weights)
    # Large and varied whole weights, on rows that are listed as people's are, are a survey's.
    is_varied = len(np.unique(weights)) > len(np.unique(rows.classes))
    return is_varied and weights.min() > SMALL_COUNT and rows.repeat_unevenly()


class _Scales(NamedTuple):
    """The weight that is worth one independent case."""

    overall: float
    by_class: Float[np.ndarray, "classes"]
    follow_class: bool
    """Whether that weight differs clearly between the classes, as it does in a case-control sample."""


def _scales(
    totals: Float[np.ndarray, "people"], class_of_person: Int[np.ndarray, "people"], classes: RowNumbers
) -> _Scales:
    """The scales that these people's weights show. A class that none of them has takes the overall one."""
    overall = weight_of_a_case(totals)
    of_classes = [totals[class_of_person == label] for label in range(classes.max() + 1)]
    by_class = np.array([weight_of_a_case(part) if len(part) else overall for part in of_classes])
    # Weights that vary at random differ between small classes too. So some class's mean weight must be three standard
    # errors from the overall mean.
    deviations = totals / overall - np.mean(totals / overall)
    errors = deviations.std() * np.sqrt(np.bincount(class_of_person))
    is_beyond_chance = (np.abs(np.bincount(class_of_person, deviations)) > 3 * errors).any()
    present = by_class[np.unique(classes)]
    differ = present.max() > CLASS_WEIGHT_RATIO * present.min()
    return _Scales(overall, by_class, follow_class=bool(differ and is_beyond_chance))


def _scales_of_copies(rows: DistinctRows, weights: ByRow, classes: RowNumbers) -> _Scales | None:
    """For weights that look like counts, the scales by which they seem multiplied. None if they are true counts."""
    if rows.are_relative(weights):
        # A detailed row is one person's, so those rows show what a person weighs.
        return _scales(rows.totals(weights)[rows.is_detailed], rows.classes[rows.is_detailed], classes)
    multiples = rows.class_multiples(weights)
    if (multiples == 1).all():
        return None
    return _Scales(
        overall=float(np.average(multiples[classes], weights=weights)),
        by_class=multiples.astype(float),
        follow_class=bool(np.ptp(multiples)),
    )


def _people(rows: DistinctRows, among_equals: RowNumbers, merged: Bool[np.ndarray, "rows"]) -> RowNumbers:
    """Numbers the people. Equal rows are one person's if they are `merged`, or have the same number `among_equals`."""
    if len(rows.classes) == len(merged):
        return np.arange(len(merged))
    return pd.factorize(rows.of_row * (among_equals.max() + 1) + np.where(merged, 0, among_equals))[0]


def _notice_weighting(account: Account, is_weighted: bool) -> None:
    if not account.is_relative:
        message = (
            f"The weights are read as counts, of {plural(round(account.cases.sum()), 'case')} in all. If they are only "
            "relative, as in a survey, use weighting='sampling' or --sampling-weights."
        )
    else:
        what = "The weights" if is_weighted else "Many rows are copies of others. The copies"
        follow_class = not np.array_equal(account.cases, account.weights)
        about_shares = ", which set the class shares" if follow_class else ""
        message = (
            f"{what} are read as relative weights{about_shares}, so "
            f"{plural(len(account.cases), 'row')} count as {plural(round(account.cases.sum()), 'case')}. If they are "
            "counts of different cases, use weighting='frequency' or --frequency-weights."
        )
    notify(message, kind="weighting")


def _by_groups(
    account: Account, frame: pd.DataFrame, classes: RowNumbers, groups: Groups, features: Collection[str]
) -> Account:
    """The account once every row's cases are divided by the design effect."""
    n_groups = groups.numbers.max() + 1
    columns = tuple(name for name in groups.columns if name not in features)
    effect = design_effect(frame.drop(columns=list(columns)), classes, account.cases, groups.numbers)
    n_cases = round(account.cases.sum() / effect)
    if groups.reason or n_cases < FEW_ROWS:
        remedy = " To keep an identifier, call it categorical." if groups.reason and columns else ""
        notify(
            f"{groups.reason or 'The groups are few.'} The {plural(len(frame), 'row')} of {plural(n_groups, 'group')} "
            f"count as {plural(n_cases, 'case')}, and predictions are for a new group. To choose the groups, use "
            f"groups= or --groups.{remedy}",
            kind="groups",
        )
    return account._replace(
        cases=account.cases / effect,
        weights=account.weights / effect,
        people=groups.numbers,
        heads=np.ones(len(frame)),
        is_grouped=True,
        group_columns=columns,
    )


def _for_all_rows(account: Account, used: Bool[np.ndarray, "rows"]) -> Account:
    """The account of the `used` rows, with the others put back in their places."""

    def spread(values: np.ndarray, fill: int) -> np.ndarray:
        result = np.full(len(used), fill, values.dtype)
        result[used] = values
        return result

    amounts: dict[str, Any] = {name: spread(getattr(account, name), fill=0) for name in ("cases", "weights", "heads")}
    return account._replace(people=spread(account.people, fill=-1), **amounts)
