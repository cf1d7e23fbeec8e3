"""Compares one column or one score with training, and says in words how it moved."""

from typing import Any, NamedTuple

import numpy as np

from jaxbn.classifier.drift import chance
from jaxbn.classifier.drift.chance import Histogram
from jaxbn.classifier.drift.counting import ABOVE, BELOW, GAP, UNSEEN, NewColumn
from jaxbn.classifier.fitted.heaps import Heap, is_binned
from jaxbn.errors import listing
from jaxbn.tables.columns import dates
from jaxbn.tables.columns.column import BLANK, Column

SHARES_OF_ALPHA = {"trend": 10, "shape": 3, "state": 2, "gaps": 2, "unseen": 2, "range": 1, "heap": 1}
"""How a line divides its chance of a false alarm among its tests. A shift is the commonest change, so it gets most."""
NEARLY_ALL, USUAL_END = 0.95, 0.5
"""Other units are suspected if `NEARLY_ALL` of the numbers are at one end, where training had under `USUAL_END`."""
NAMED_VALUES = 5
"""The number of unseen values that are named, the commonest first."""
UNSEEN_LABEL = "(unseen)"


class DriftFinding(NamedTuple):
    """The outcome of one test."""

    test: str
    p_value: float
    words: str


class Line(NamedTuple):
    """A line of the result, before the number of lines is allowed for."""

    fields: dict[str, Any]
    findings: list[DriftFinding]
    """Each p-value allows for the line's other tests. They are in the order in which they are worth telling."""
    shares: dict[str, Any]
    """Each bin's `value`, and its `training` and `new` shares. A score also says which probability it is `of`."""

    @property
    def p_value(self) -> float:
        return min((finding.p_value for finding in self.findings), default=np.nan)


def column_line(column: Column, old: Histogram, new: NewColumn, heap: Heap | None = None) -> Line:
    """Compares a column with training. Both histograms have the column's states, and then the bins from `GAP` on."""
    counts = new.histogram
    fields = {"column": column.name, "gaps_training": old.shares[GAP]}
    if new.fault:
        return Line(fields, [DriftFinding("reading", 0, f"cannot be read: {new.fault}")], {})
    fields["gaps_new"] = counts.shares[GAP]
    labels = [str(state) for state in column.filled]
    before, after = (_as_scored(column, sample) for sample in (old, counts))
    shares = _shares([*labels, BLANK, UNSEEN_LABEL], before, after)
    if not new.present:
        return Line(fields, [DriftFinding("reading", 0, "absent from the table")], shares)

    fields["psi"], fields["psi_by_chance"] = chance.stability_index(before, after)
    fields["unseen"] = counts.shares[UNSEEN]
    fields["unseen_values"] = listing(value for value, _ in new.unseen.most_common(NAMED_VALUES))
    if is_binned(column):
        fields["below_range"] = counts.shares[BELOW]
        fields["above_range"] = counts.shares[ABOVE]
    else:
        fields["psi_by_chance"] += _index_of_unseen(before)

    gap = len(labels)
    findings = [_gaps(before, after, gap)]
    # The other tests are of the values that are there, so that a change in gaps is told only once.
    is_value = np.arange(len(before.cases)) != gap
    before, after = (sample.part(is_value) for sample in (before, after))
    if before.total and after.total:
        last = len(column.ordinary) - 1
        if is_binned(column):
            on_scale = slice(last + 1)  # Special codes have no place in the order.
            findings += _ordered(before.part(on_scale), after.part(on_scale), _units(old, counts, last))
            findings.append(_range(old, counts, last))
        else:
            findings.append(_unseen(before, after, fields["unseen_values"]))
            if column.cuts is not None:
                findings.append(_trend_of_few_values(before, after, last))
            findings.append(_shape(labels, before, after))
        findings.append(_single_state(labels, before, after, len(new.unseen)))
        if heap:
            findings.append(_heap(column, heap, new.heap))
    return Line(fields, _allowing_for_each_other(findings), shares)


def _as_scored(column: Column, sample: Histogram) -> Histogram:
    """The states, the gaps and the unseen values. A number beyond the range is in the end bin, as when it is scored."""
    states = len(column.filled)
    bin_of_place = np.full(len(sample.cases), states)  # A state for blanks joins the gaps.
    bin_of_place[:states] = np.arange(states)
    bin_of_place[[UNSEEN, BELOW, ABOVE]] = states + 1, 0, len(column.ordinary) - 1
    return sample.merged(bin_of_place)


def score_line(name: str, labels: list[str], fitted: Histogram, held_out: Histogram, new: Histogram) -> Line:
    """Compares one class's score with training's histograms of it: see `ScoreBins`.

    The index is the customary one, from the `fitted` scores. Those are optimistic, so the tests use the `held_out`
    ones. Holding a row out is approximate, and does not undo its part in choosing the graph and the terms. So that
    correction is trusted only to within its own size, and the tests take the nearest histogram in that band.
    """
    if not new.total:
        return Line({}, [DriftFinding("reading", 0, "no row has a score")], {})
    centre = np.cumsum(held_out.shares)
    doubt = np.abs(centre - np.cumsum(fitted.shares))
    # Clipped cumulative shares must still rise, and end at 1.
    nearest = np.maximum.accumulate(np.clip(np.cumsum(new.shares), centre - doubt, centre + doubt))
    cases = held_out.total * np.diff(nearest, prepend=0).round(12)
    old = Histogram(cases, cases * np.maximum(fitted.design_effects, held_out.design_effects))
    findings = [found._replace(words=f"{name} is {found.words}") for found in _ordered(old, new, suspicion="")]
    index, from_sampling = chance.stability_index(fitted, new)
    from_overfitting, _ = chance.stability_index(fitted, held_out)
    fields = {"psi": index, "psi_by_chance": from_sampling + from_overfitting}
    return Line(fields, _allowing_for_each_other(findings), _shares(labels, fitted, new) | {"of": name})


def _allowing_for_each_other(findings: list[DriftFinding]) -> list[DriftFinding]:
    """Bonferroni's correction, with unequal shares."""
    total = sum(SHARES_OF_ALPHA[finding.test] for finding in findings)
    return [found._replace(p_value=found.p_value * total / SHARES_OF_ALPHA[found.test]) for found in findings]


def _gaps(old: Histogram, new: Histogram, gap: int) -> DriftFinding:
    before = old.shares[gap]
    after = new.shares[gap]
    direction = "more" if after > before else "fewer"
    words = "all blank" if after == 1 else f"{direction} gaps ({_moved(before, after)})"
    return DriftFinding("gaps", chance.each_bin(old, new)[gap], words)


def _ordered(old: Histogram, new: Histogram, suspicion: str) -> list[DriftFinding]:
    """The tests that use the order of the bins. The words of any `suspicion` are added to those of the trend."""
    if not (old.total and new.total):
        return []
    ranks = chance.midranks(old, new)
    rise, p_value = chance.trend(old, new, ranks)
    widening, spread_p_value = chance.trend(old, new, (ranks - 0.5) ** 2)
    shape_p_value = chance.homogeneity(old, new)
    # The spread only chooses the words, and raises no alarm of its own.
    if spread_p_value > 0.01:
        shape = "differently shaped"
    elif widening > 0:
        shape = "more spread out"
    else:
        shape = "less spread out"
    direction = "higher" if rise > 0 else "lower"
    return [DriftFinding("trend", p_value, direction + suspicion), DriftFinding("shape", shape_p_value, shape)]


def _trend_of_few_values(old: Histogram, new: Histogram, last: int) -> DriftFinding:
    """The test of a shift, which must hold whether the unseen numbers are all lowest or all highest.

    Leaving those out would bias it, since a small training set lacks most of the values in a long tail.
    """
    used = [*range(last + 1), -1]
    results = []
    for end in (0, last):
        samples = [sample.part(used).merged([*range(last + 1), end]) for sample in (old, new)]
        if not all(sample.total for sample in samples):  # One of them holds only special codes.
            return DriftFinding("trend", 1, "")
        results.append(chance.trend(samples[0], samples[1], chance.midranks(*samples)))
    rises, p_values = zip(*results, strict=True)
    p_value = max(p_values) if rises[0] * rises[1] > 0 else 1
    return DriftFinding("trend", p_value, "higher" if rises[0] > 0 else "lower")


def _units(old: Histogram, new: Histogram, last: int) -> str:
    """Words to add if nearly all numbers are now at one end of the scale or beyond it."""
    for end in ([0, BELOW], [last, ABOVE]):
        before, after = (h.cases[end].sum() / (h.total - h.cases[GAP]) for h in (old, new))
        if after >= NEARLY_ALL and before < USUAL_END:
            return ", nearly all at one end of the scale or beyond (other units?)"
    return ""


def _seen_so_often(old: Histogram, times: int) -> float:
    """The cases in the categories that training saw this number of `times`. It leaves out the unseen values."""
    rows = np.maximum(np.round(old.cases / old.design_effects), 1)  # A light row is still one row.
    return float(old.cases[:-1] @ (rows[:-1] == times))


def _index_of_unseen(old: Histogram) -> float:
    """What the unseen values that chance brings add to the index, where training is given half a case of them."""
    singles = _seen_so_often(old, 1)
    return float(singles / old.total * np.log(max(singles / 0.5, 1)))


def _unseen(old: Histogram, new: Histogram, values: str) -> DriftFinding:
    """Chance alone brings about as large a share of new categories as training had of single ones (Good, 1953).

    As an estimate, that count errs with about the variance of the cases seen once or twice (Esty, 1983). Training has
    unseen values of its own only if its later batches brought other numbers.
    """
    singles = _seen_so_often(old, 1) + old.cases[-1]
    new_effect = new.design_effects[-1]
    old_effect = (1 + _seen_so_often(old, 2) / max(singles, 1)) * old.design_effects.max()
    p_value = chance.two_shares(
        singles / old_effect, old.total / old_effect, new.cases[-1] / new_effect, new.total / new_effect
    )
    is_more = new.shares[-1] > singles / old.total
    return DriftFinding(
        "unseen", p_value if is_more else 1, f"{_percent(new.shares[-1])} unseen values, such as {values}"
    )


def _shape(labels: list[str], old: Histogram, new: Histogram) -> DriftFinding:
    """The categories' shares. The unseen ones come last, and are pooled with all the rare ones.

    Training has the rare categories that it happened to draw, so only that pool as a whole is a fair comparison.
    """
    expected = chance.expected_cases(old, new)
    is_common = np.append(expected[:-1] >= chance.LEAST_EXPECTED, False)
    group_of_bin = np.where(is_common, 1 + np.argsort(np.argsort(expected)), 0)  # The groups then rise in size.
    p_value = chance.homogeneity(old.merged(group_of_bin), new.merged(group_of_bin))
    # Of a rise and an equal fall, as two categories have, the rise is told.
    state = int(np.abs((new.shares - old.shares)[:-1] + 1e-9).argmax())
    return DriftFinding("shape", p_value, _state_words(labels, old, new, state))


def _single_state(labels: list[str], old: Histogram, new: Histogram, unseen_values: int) -> DriftFinding:
    """The bin that moved most clearly. This finds a surge in one that is too rare for the chi-square test.

    The unseen values, which come last, have their own test. They stay in the totals, as training's rare values do.
    They also count among the tests, since any of them might have been the one that training drew too often.
    """
    p_values = chance.each_bin(old, new)[:-1]
    state = int(p_values.argmin())
    tests = len(labels) + unseen_values
    return DriftFinding("state", p_values[state] * tests, _state_words(labels, old, new, state))


def _range(old: Histogram, new: Histogram, last: int) -> DriftFinding:
    """By chance, k new numbers all lie beyond training's largest as often as Fisher's test gives for 0 against k."""
    old_total, new_total = (sample.total - sample.cases[GAP] for sample in (old, new))
    old_effects = old.design_effects[[0, last]]
    beyond = new.part([BELOW, ABOVE])
    new_effects = beyond.design_effects
    p_values = chance.two_shares(0, old_total / old_effects, beyond.cases / new_effects, new_total / new_effects)
    side = int(p_values.argmin())
    words = f"{_percent(beyond.cases[side] / new_total)} {('below', 'above')[side]} the training range"
    return DriftFinding("range", 2 * p_values[side], words)


def _heap(column: Column, heap: Heap, new: Histogram) -> DriftFinding:
    """Whether the commonest number has lost over half of its share of its bin.

    A smaller fall is not tested, since the number was chosen for being common in this very sample.
    """
    half = heap.cases / 2
    effect = new.design_effects.max()
    p_value = chance.two_shares(half, heap.cases_in_bin, new.cases[0] / effect, new.total / effect)
    has_fallen = new.shares[0] < half / heap.cases_in_bin
    value = dates.spelt(heap.value) if column.dated else f"{heap.value:.7g}"
    moved = _moved(heap.cases / heap.cases_in_bin, new.shares[0])
    return DriftFinding("heap", p_value if has_fallen else 1, f"fewer at exactly {value} ({moved} of its bin)")


def _state_words(labels: list[str], old: Histogram, new: Histogram, state: int) -> str:
    before = old.shares[state]
    after = new.shares[state]
    return f"{'more' if after > before else 'less'} {labels[state]!r} ({_moved(before, after)})"


def _moved(before: float, after: float) -> str:
    return f"{_percent(before)} to {_percent(after)}"


def _percent(share: float) -> str:
    digits = 3 if share >= 0.1 else 2
    return f"{100 * share:.{digits}g}%"


def _shares(labels: list[str], old: Histogram, new: Histogram) -> dict[str, Any]:
    used = old.cases + new.cases > 0
    values = [label for label, is_used in zip(labels, used, strict=True) if is_used]
    return {"value": values, "training": old.shares[used].tolist(), "new": new.shares[used].tolist()}
