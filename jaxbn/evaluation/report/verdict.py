"""Words the report's judgements in plain sentences. The template report.html calls these functions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbn.classifier.class_settings import Costs
from jaxbn.core.model.costs import in_words
from jaxbn.errors import listing, plural
from jaxbn.evaluation import calibration
from jaxbn.evaluation.baselines import CLASS_SHARES
from jaxbn.evaluation.outcomes import Estimate
from jaxbn.evaluation.report import thresholds
from jaxbn.evaluation.report.tables import FEWEST_FOR_A_RATE, large_groups, missing_shares
from jaxbn.evaluation.report.validation_plots import lead_on, rivals_of
from jaxbn.evaluation.report.wording import gini, percent, round_percent, significant, subject, with_interval
from jaxbn.evaluation.result import Evaluation
from jaxbn.evaluation.scores import compared_scores, scores

FEWEST_EVENTS = 100
"""The rows that a validation needs, both with the class and without it (Collins, Ogundimu and Altman, 2016)."""
THIN_CLASS = 30
"""A class with fewer rows gets a caution, since its scores rest on little."""
NEARLY_PERFECT = 0.995
"""Above this AUC, a column that gives the answer away is a likelier cause than a good model."""
OFTEN_MISSING = 0.2
"""A column with a larger share of gaps gets a caution."""
MARKED_CHANGES = ("moderate", "large")
"""Drift of these sizes is something to look into. With many rows, chance does not explain even a tiny change."""
SAME_SHARES = 1e-9
"""A smaller stability index is only rounding: each value has exactly its share of training."""
SAME_SCORE = 1e-6
"""A smaller difference in a score is only rounding, as between a model and its own predictions read from a file."""
MOST_NAMED = 4
"""The largest number of columns or groups that a sentence names. It counts the rest."""


class Finding(NamedTuple):
    """What one check found, and whether that is something to look into."""

    words: str
    is_concern: bool


def findings(evaluation: Evaluation, drift: pd.DataFrame | None) -> dict[str, Finding]:
    """The verdict's checks, by heading. `drift` is the result of `BNClassifier.drift`, if there is one."""
    checks = {
        "Ranking": _ranking(evaluation),
        "Other models": _against_peers(evaluation),
        "Calibration": _calibration(evaluation),
        "Where it is wrong": _where_wrong(evaluation),
        "Decisions": _useful_range(evaluation) if evaluation.model.costs is None else _costs(evaluation),
    }
    return checks if drift is None else checks | {"Data": _stability(evaluation, drift)}


def standing(evaluation: Evaluation, name: str, score: str = "log_loss") -> str:
    """How the model stands to the one with this `name`, by the interval of their paired difference."""
    lead, error = lead_on(evaluation.scores.loc[name], score)
    return _standing(evaluation, lead if abs(lead) > SAME_SCORE else 0, error)


def _standing(evaluation: Evaluation, lead: float, error: float) -> str:
    margin = evaluation.errors_in_95 * error
    if lead > margin:
        return "better than"
    return "worse than" if lead < -margin else "not clearly different from"


def _best_for_all(evaluation: Evaluation, costs: Costs | None) -> pd.Series:
    """The scores of the one decision that would suit these rows best, with their differences from the model's.

    The class shares of training can point to another decision, which would be too easy to beat.
    """
    totals = np.bincount(evaluation.truth, weights=evaluation.weights, minlength=len(evaluation.model.classes_))
    predictions = {"model": evaluation.proba, "shares": np.tile(totals / totals.sum(), (evaluation.rows, 1))}
    return compared_scores(evaluation.truth, predictions, costs, evaluation.weights, evaluation.groups).loc["shares"]


def _ranking(evaluation: Evaluation) -> Finding:
    if not evaluation.outcomes.has_both:
        which = "Every" if evaluation.outcomes.happened.any() else "No"
        return Finding(
            f"{which} row has {subject(evaluation)}, so there is no AUC, KS or calibration slope.", is_concern=True
        )
    auc = _class_auc(evaluation)
    ks = with_interval(evaluation, evaluation.ks, evaluation.ks_error, is_share=True)
    opening = "The" if len(evaluation.model.classes_) == 2 else f"For {subject(evaluation)} against the rest, the"
    area = with_interval(evaluation, *auc, digits=3, is_share=True)
    words = f"{opening} AUC is {area}, the Gini is {gini(evaluation, *auc)}, and the KS statistic is {ks}."
    if np.isnan(auc.error):
        return Finding(f"{words} The rows are all of one group, so no figure has an interval.", is_concern=True)
    if auc.value - evaluation.errors_in_95 * auc.error > 0.5:
        return Finding(words, is_concern=False)
    return Finding(f"{words} That is not clearly better than chance.", is_concern=True)


def _class_auc(evaluation: Evaluation) -> Estimate:
    """The AUC of the class against all the rest."""
    if len(evaluation.model.classes_) == 2:
        return Estimate(evaluation.auc, evaluation.auc_error)
    outcomes = evaluation.outcomes
    proba = np.column_stack([1 - outcomes.predicted, outcomes.predicted])
    figures = scores(outcomes.happened.astype(int), proba, costs=None, weights=outcomes.weights, groups=outcomes.groups)
    return Estimate(figures["auc"], figures["auc_error"])


def _against_peers(evaluation: Evaluation) -> Finding:
    rivals = rivals_of(evaluation, "log_loss").index
    by_loss = _by_standing(evaluation, rivals, "log_loss")
    sentences = [f"By log loss, it is {_clauses(by_loss)}." if by_loss else "No other model could be fitted."]
    # A model that ranks better may lose by log loss only because its probabilities are too high or too low.
    challengers = rivals_of(evaluation, "auc").index.intersection(evaluation.challengers)
    by_auc = _by_standing(evaluation, challengers, "auc")
    if by_auc:
        sentences.append(f"By AUC and Gini, it is {_clauses(by_auc)}.")
    standings = {*by_loss, *by_auc}
    if (evaluation.validated or evaluation.challengers) and standings & {"better than", "worse than"}:
        sentences.append(evaluation.comparison)  # The difference may come from the rows that each learned from.
    against_shares = standing(evaluation, CLASS_SHARES)
    has_skill = against_shares == "better than"
    if not has_skill:
        sentences.append(f"It is {against_shares} knowing only how common each class is.")
    return Finding(" ".join(sentences), is_concern="worse than" in standings or not has_skill)


def _by_standing(evaluation: Evaluation, names: pd.Index, score: str) -> dict[str, list[str]]:
    """The other models under each `standing`, as a sentence names them. A name from the user is quoted as it is."""
    found: dict[str, list[str]] = {}
    for name in names:
        spoken = repr(name) if name in evaluation.challengers else name[0].lower() + name[1:]
        found.setdefault(standing(evaluation, name, score), []).append(spoken)
    return found


def _clauses(by_standing: dict[str, list[str]]) -> str:
    return ", and ".join(f"{words} {' and '.join(names)}" for words, names in by_standing.items())


def _calibration(evaluation: Evaluation) -> Finding:
    words = calibration.verdict(evaluation.outcomes, evaluation.bands, subject(evaluation))
    return Finding(words, is_concern=not evaluation.calibrated or bool(calibration.trends(evaluation.outcomes)))


def _where_wrong(evaluation: Evaluation) -> Finding:
    slices = evaluation.slices
    words = "It is not clearly off for any value or range of a column."
    if slices.specific.any():
        worst = slices.iloc[0]
        count = "" if len(slices) == 1 else f" in {len(slices):,} slices, most clearly"
        words = (
            f"It is off{count} where {worst.column} is {worst.slice}. It predicts {percent(worst.predicted)} for "
            f"those {worst.rows:,} rows, and their rate is {percent(worst.rate)}."
        )
    elif len(slices):
        words = (
            f"It is off in {plural(len(slices), 'slice')} of the rows, but would not clearly be if all predictions "
            "were shifted to match the overall rate."
        )
    groups = large_groups(evaluation)
    off = groups.index[~groups.agrees]
    if len(off):
        words += f" By {groups.index.name}, it is off for {listing(off, MOST_NAMED)}."
    elif len(groups) and groups.index.name not in slices.column.tolist():
        words += f" By {groups.index.name}, no group is off by more than chance."
    return Finding(words, is_concern=len(slices) + len(off) > 0)


def _costs(evaluation: Evaluation) -> Finding:
    same_for_all = _best_for_all(evaluation, evaluation.costs)
    costliest = in_words(evaluation.costs, evaluation.model.classes_.tolist())
    words = (
        f"Its decisions cost {significant(evaluation.cost)} a case, against {significant(same_for_all.cost)} at best "
        f"for giving every case the same decision. {costliest}"
    )
    if _standing(evaluation, *lead_on(same_for_all, "cost")) == "better than":
        return Finding(words, is_concern=False)
    return Finding(
        f"{words} There is no clear saving, so check that the costs are the right way round.", is_concern=True
    )


def _useful_range(evaluation: Evaluation) -> Finding:
    if not evaluation.outcomes.has_both:
        return Finding("Rows of one kind cannot show what a threshold would gain.", is_concern=False)
    useful = thresholds.useful_thresholds(evaluation)
    words = "At no threshold does it clearly beat flagging every case or none."
    if len(useful):
        span = f"thresholds from {round_percent(useful.min())} to" if len(useful) > 1 else "the threshold of"
        end = ", the highest tried" if useful.max() == evaluation.decision_curve.threshold.max() else ""
        words = f"It clearly beats flagging every case or none at {span} {round_percent(useful.max())}{end}."
    if not thresholds.accuracy_misleads(evaluation):
        words += f" {accuracy(evaluation)}"
    return Finding(words, is_concern=not len(useful))


def _stability(evaluation: Evaluation, drift: pd.DataFrame) -> Finding:
    column_psi = drift.psi[1:]  # The first line of the drift is the score's.
    if evaluation.rows == evaluation.model.n_rows_ and (column_psi < SAME_SHARES).all():
        return Finding(
            "These seem to be the training rows themselves, so every figure here flatters the model.", is_concern=True
        )
    moved = drift[drift.alarm]
    if not len(moved):
        return Finding("These rows differ from the training rows by no more than chance.", is_concern=False)
    moved_far = moved[moved.magnitude.isin(MARKED_CHANGES)].sort_values("psi", ascending=False)
    if not len(moved_far):
        return Finding("These rows differ from the training rows, but every change is small.", is_concern=False)
    columns = moved_far.column.drop(0, errors="ignore")
    parts = ["the model's score"] if len(columns) < len(moved_far) else []
    if len(columns):
        parts.append(listing(columns, MOST_NAMED))
    return Finding(f"These rows differ markedly from the training rows in {' and in '.join(parts)}.", is_concern=True)


def cautions(evaluation: Evaluation) -> Iterator[str]:
    """What limits the verdict: a possible leak, few rows, gaps, and the kind of test."""
    model = evaluation.model
    if evaluation.auc > NEARLY_PERFECT:
        yield "The classes are told apart almost perfectly. Check that no column gives the answer away."

    class_rows = np.bincount(evaluation.truth, minlength=len(model.classes_))
    events = class_rows[evaluation.positive_index]
    fewest, which = min((events, "with"), (evaluation.rows - events, "without"))
    if 0 < fewest < FEWEST_EVENTS:
        yield f"With only {plural(fewest, 'row')} {which} {subject(evaluation)}, these checks can miss a real fault."
    if len(class_rows) > 2 and (thin := model.classes_[class_rows < THIN_CLASS].tolist()):
        yield f"Little can be said of the classes with under {THIN_CLASS} rows here: {listing(thin)}."

    fitted = model.fitted_.model
    rows_by_state = dict(zip(fitted.structure.variables, fitted.support, strict=True))
    # A blank's state is its column's last, and is evidence only if some training row had it.
    with_blanks = [
        column.name for column in fitted.columns if column.blank and rows_by_state[column.name][..., -1].any()
    ]
    if with_blanks:
        names = listing(with_blanks)
        yield f"A blank in {names} is used as evidence. Check that new cases are blank for the same reasons."
    shares = missing_shares(evaluation).drop(with_blanks)
    if often_missing := shares.index[shares > OFTEN_MISSING].tolist():
        yield f"Over a fifth of {listing(often_missing, MOST_NAMED)} is missing. Being missing is not used as evidence."

    if model.class_shares is not None:
        what = "Probabilities" if evaluation.validated else "Probabilities and scores"
        yield f"{what} are for the class shares that were given, and not for those of the training table."
    if evaluation.notices:
        yield f"The data gave {plural(len(evaluation.notices), 'notice')}, listed under Data."
    if not evaluation.validated:
        yield "Cross-validation does not test a later period or another site."


def how_tested(evaluation: Evaluation) -> str:
    """Says whether this is a validation or a cross-validation, and of what."""
    rows = plural(evaluation.rows, "row")
    if evaluation.validated:
        return f"A model fitted to {plural(evaluation.model.n_rows_, 'case')} is scored, unchanged, on {rows}."
    together = ", with each group's rows in one fold" if evaluation.groups.max() + 1 < evaluation.rows else ""
    return (
        f"Each of {rows} is scored by a model fitted without it, in {evaluation.folds} folds{together}. "
        "The effects and examples are those of the model fitted to all rows."
    )


def how_fitted(evaluation: Evaluation) -> str:
    """Says whether the model's tables are counted or tuned."""
    if not len(evaluation.model.losses_):
        return "The model's tables are counted from the rows."
    if evaluation.model.objective in ("auto", "mccl"):
        return "The model's tables are tuned for accurate probabilities."
    return "The model's tables are tuned for an objective other than log loss."


def accuracy(evaluation: Evaluation) -> str:
    """Says how often the most probable class was the true one."""
    return (
        f"The most probable class was right {percent(evaluation.accuracy)} of the time, against "
        f"{percent(_best_for_all(evaluation, costs=None).accuracy)} for always choosing the commonest in these rows."
    )


def how_many_settled(evaluation: Evaluation) -> str:
    """Says how many decisions hold across their intervals, and how those fared against the rest."""
    counts = evaluation.decisions.settled.value_counts()
    mostly_settled = counts.idxmax()
    if len(counts) == 1:
        return f"{'Every' if mostly_settled else 'No'} decision holds across its whole 95% interval."
    if counts.min() < FEWEST_FOR_A_RATE:
        return f"Almost {'every' if mostly_settled else 'no'} decision holds across its whole 95% interval."
    settled = evaluation.referrals.loc["settled"]
    referred = evaluation.referrals.loc["referred"]
    opening = f"For {percent(settled.share, 0)} of cases the decision is settled: it holds across the whole interval."
    if evaluation.model.costs is None:
        return f"{opening} Of those, {percent(settled.cost)} were wrong; of the rest, {percent(referred.cost)}."
    return f"{opening} Those cost {significant(settled.cost)} a case, and the rest {significant(referred.cost)}."
