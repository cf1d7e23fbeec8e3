"""Words the report's judgements in plain sentences. The template report.html calls these functions."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxbn.errors import listing, plural
from jaxbn.evaluation import calibration
from jaxbn.evaluation.baselines import CLASS_SHARES, NAIVE_BAYES
from jaxbn.evaluation.outcomes import Estimate
from jaxbn.evaluation.peers import PEERS
from jaxbn.evaluation.result import Evaluation
from jaxbn.evaluation.scores import scores
from jaxbn.model.costs import in_words
from jaxbn.report.plots import ERRORS_IN_95

THIN_CLASS = 30
"""A class with fewer rows gets a caution, since its tables and its scores rest on little."""
FEWEST_EVENTS = 100
"""A validation needs about this many rows with the class and without it (Collins, Ogundimu and Altman, 2016)."""
FEWEST_FOR_A_RATE = 10
"""No rate is quoted for fewer rows, where a single one would move it by over a tenth."""
RARE = 0.2
"""Below this share a class is rare: one who never predicts it is right four times in five, so accuracy says little."""


def percent(share: float, digits: int = 1) -> str:
    """A share as a percentage, which is never rounded to 0 or 100 unless it is exactly that. NaN is a dash."""
    if np.isnan(share):
        return "\N{EN DASH}"
    step = 10**-digits
    half_step = step / 200  # This is half of the last digit, as a share.
    if 0 < share < half_step or 1 - half_step <= share < 1 - 1e-12:
        return f"under {step:g}%" if share < 0.5 else f"over {100 - step:g}%"
    return f"{100 * share:z.{digits}f}%"


def number(value: float, digits: int = 2) -> str:
    """A number with a true minus sign. NaN is a dash."""
    return "\N{EN DASH}" if np.isnan(value) else f"{value:z,.{digits}f}".replace("-", "\N{MINUS SIGN}")


def ratio(value: float) -> str:
    """An odds ratio, to two significant digits. A value that rules a class out has 0 or infinity."""
    if not np.isfinite(value):
        return "\N{INFINITY}" if value > 0 else number(value)
    return np.format_float_positional(value, precision=2 + (1 <= value < 2), fractional=False, trim="-")


def with_interval(value: float, error: float, digits: int = 2, is_share: bool = False) -> str:
    """An estimate with its 95% interval, if it has one. The ends for a share stay within 0 and 1."""
    if np.isnan(value + error):
        return number(value, digits)
    ends = value + ERRORS_IN_95 * error * np.array([-1, 1])
    lower, upper = ends.clip(0, 1) if is_share else ends
    return f"{number(value, digits)} ({number(lower, digits)} to {number(upper, digits)})"


def subject(evaluation: Evaluation) -> str:
    """The class that the report speaks of. The target is named too, since a class may be just "1" or "Yes"."""
    return f"{evaluation.model.target_} = {evaluation.judged}"


def usual_rate(evaluation: Evaluation) -> float:
    """The class's rate, or its mean prediction if the rows all have it or all lack it. It is never 0 or 1."""
    rate = evaluation.rate if evaluation._outcomes.has_both else np.nan_to_num(evaluation.mean_prediction)
    half_a_row = 0.5 / evaluation.rows
    return float(np.clip(rate, half_a_row, 1 - half_a_row))


def accuracy_misleads(evaluation: Evaluation) -> bool:
    """Whether the class, or all the rest, is rare, and no costs say what a mistake is worth."""
    return evaluation.model.costs is None and not RARE <= usual_rate(evaluation) <= 1 - RARE


def cost_threshold(evaluation: Evaluation) -> float | None:
    """The probability above which the given costs decide for the class. There is none for more than two classes."""
    if evaluation.model.costs is None or len(evaluation.costs) > 2:
        return None
    costs = evaluation.costs
    positive = evaluation.positive_index
    other = 1 - positive
    false_alarm = costs[other, positive] - costs[other, other]
    miss = costs[positive, other] - costs[positive, positive]
    return float(false_alarm / (false_alarm + miss)) if min(false_alarm, miss) > 0 else None


def class_auc(evaluation: Evaluation) -> Estimate:
    """The AUC of the class against all the rest."""
    if len(evaluation.model.classes_) == 2 or not evaluation._outcomes.has_both:
        return Estimate(evaluation.auc, evaluation.auc_error) if evaluation._outcomes.has_both else Estimate()
    outcomes = evaluation._outcomes
    proba = np.column_stack([1 - outcomes.predicted, outcomes.predicted])
    figures = scores(outcomes.happened.astype(int), proba, None, outcomes.weights, outcomes.groups)
    return Estimate(figures["auc"], figures["auc_error"])


def how_tested(evaluation: Evaluation) -> str:
    """Says whether this is a validation or a cross-validation, and of what."""
    rows = plural(evaluation.rows, "row")
    if evaluation.validated:
        trained = plural(evaluation.model.n_rows_, "row")
        return f"A model that was already fitted, to {trained}, is scored here on {rows} without being changed."
    together = ", with each group's rows in one fold" if evaluation.groups.max() + 1 < evaluation.rows else ""
    return (
        f"Each of {rows} is scored by a model fitted without it, in {evaluation.folds} folds{together}. "
        "The effects and examples are those of the model fitted to all rows."
    )


def how_fitted(evaluation: Evaluation) -> str:
    """Says whether the model's tables are counted or tuned."""
    if not len(evaluation.model.losses_):
        return "Its tables are counted from the rows."
    if evaluation.model.objective in ("auto", "mccl"):
        return "Its tables are tuned for accurate probabilities."
    return "Its tables are tuned for an objective other than log loss."


def standing(line: pd.Series) -> str:
    """How the model's log loss stands to that of a `line` of the scores, by the interval of their paired difference."""
    margin = ERRORS_IN_95 * line.log_loss_difference_error
    if line.log_loss_difference > margin:
        return "better"
    return "worse" if line.log_loss_difference < -margin else "not clearly different"


def findings(evaluation: Evaluation) -> dict[str, str]:
    """The verdict: a sentence or two for each heading."""
    return {
        "Ranking": _ranking(evaluation),
        "Other models": _against_peers(evaluation),
        "Calibration": calibration.verdict(evaluation.bands, evaluation.statistics, subject(evaluation)),
        "Where it is wrong": _where_wrong(evaluation),
        "Decisions": _costs(evaluation) if evaluation.model.costs is not None else _useful_range(evaluation),
    }


def _ranking(evaluation: Evaluation) -> str:
    if not evaluation._outcomes.has_both:
        which = "Every" if evaluation._outcomes.happened.any() else "No"
        return f"{which} row has {subject(evaluation)}, so there is no AUC, KS or calibration slope for it."
    auc = with_interval(*class_auc(evaluation), digits=3, is_share=True)
    ks = with_interval(evaluation.ks, evaluation.ks_error, is_share=True)
    return f"For {subject(evaluation)} against the rest, the AUC is {auc} and the KS statistic is {ks}."


def _against_peers(evaluation: Evaluation) -> str:
    fitted = evaluation.scores.dropna(subset="log_loss")
    rivals = [name for name in PEERS if name in fitted.index] or [name for name in fitted.index if name == NAIVE_BAYES]
    if not rivals:
        return "No other model could be fitted to compare it with."
    names: dict[str, list[str]] = {}
    for name in rivals:
        names.setdefault(standing(fitted.loc[name]), []).append(name[0].lower() + name[1:])
    clauses = [
        f"{words} {'from' if words.endswith('different') else 'than'} {' and '.join(names[words])}" for words in names
    ]
    return f"By log loss, it is {', and '.join(clauses)}."


def _where_wrong(evaluation: Evaluation) -> str:
    slices = evaluation.slices
    sentence = "No slice of one column is off by more than chance."
    if slices.specific.any():
        worst = slices.iloc[0]
        sentence = (
            f"It is off in {plural(len(slices), 'slice')}, most clearly where {worst.column} is {worst.slice}: it "
            f"predicts {percent(worst.predicted)} for {worst.rows:,} rows, and the rate is {percent(worst.rate)}."
        )
    elif len(slices):
        sentence = f"It is off in {plural(len(slices), 'slice')}, but no more than a shift of all rows would explain."
    groups = evaluation.by_group[evaluation.by_group.rows >= FEWEST_FOR_A_RATE]
    if evaluation.by is None or not len(groups):
        return sentence
    if groups.agrees.all():
        return f"{sentence} No group of {evaluation.by.name} is off by more than chance."
    return f"{sentence} By {evaluation.by.name}, it is off for {listing(groups.index[~groups.agrees], 4)}."


def _costs(evaluation: Evaluation) -> str:
    same_for_all = evaluation.scores.cost[CLASS_SHARES]
    return (
        f"Its decisions cost {evaluation.cost:,.3g} a case, against {same_for_all:,.3g} for giving every case the same "
        f"decision. {in_words(evaluation.costs, evaluation.model.classes_.tolist())}"
    )


def _useful_range(evaluation: Evaluation) -> str:
    """The longest run of thresholds at which the model clearly beats flagging all or none; and accuracy, if apt."""
    if not evaluation._outcomes.has_both:
        return "Rows of one kind cannot show what a threshold would gain."
    curve = evaluation.decision_curve
    gains = curve.gain > ERRORS_IN_95 * curve.gain_error
    sentence = "At no threshold does it clearly beat flagging every case or none."
    if gains.any():
        runs = (~gains).cumsum()[gains]
        run = curve.threshold[runs.index[runs == runs.mode()[0]]]
        span = f"thresholds from {100 * run.min():g}% to" if len(run) > 1 else "the threshold of"
        end = ", the highest tried" if run.max() == curve.threshold.max() else ""
        sentence = f"It clearly beats flagging every case or none at {span} {100 * run.max():g}%{end}."
    return sentence if accuracy_misleads(evaluation) else f"{sentence} {accuracy(evaluation)}"


def accuracy(evaluation: Evaluation) -> str:
    """Says how often the most probable class was the true one."""
    return (
        f"The most probable class was right {percent(evaluation.accuracy)} of the time, against "
        f"{percent(evaluation.scores.accuracy[CLASS_SHARES])} for always choosing the commonest."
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
    has_costs = evaluation.model.costs is not None
    amount = "{:,.3g} a case" if has_costs else "{:.1%} of the time"
    return (
        f"For {percent(settled.share, 0)} of cases the decision is settled: it holds across the whole 95% interval. "
        f"Those {'cost' if has_costs else 'were wrong'} {amount.format(settled.cost)}; "
        f"the rest, which could be referred, {amount.format(referred.cost)}."
    )


def cautions(evaluation: Evaluation) -> Iterator[str]:
    """The warnings that apply to this model: about its scores, its data, and intervals in general."""
    model = evaluation.model
    shares_alone = evaluation.scores.loc[CLASS_SHARES]
    if standing(shares_alone) != "better":
        yield "The model is not clearly better than knowing only how common each class is."
    elif model.costs is not None and shares_alone.cost_difference <= shares_alone.cost_difference_error:
        yield (
            "At these costs the model saves little or nothing over giving every case the same decision. Check that "
            "the costs are the right way round."
        )
    if evaluation.auc > 0.995:
        yield "The classes are told apart almost perfectly. Check that no column gives the answer away."

    class_rows = np.bincount(evaluation.truth, minlength=len(model.classes_))
    events = class_rows[evaluation.positive_index]
    fewest, verb = min((events, "with"), (evaluation.rows - events, "without"))
    if 0 < fewest < FEWEST_EVENTS:
        yield f"With only {plural(fewest, 'row')} {verb} {subject(evaluation)}, these checks can miss a real fault."
    if len(class_rows) > 2 and (thin := model.classes_[class_rows < THIN_CLASS].tolist()):
        yield f"Little can be said of the classes with under {THIN_CLASS} rows here: {listing(thin)}."
    telling = [column.name for column in model._model.columns if column.blank]
    if telling:
        yield f"A blank in {listing(telling)} is used as evidence. Check that new cases are blank for the same reasons."
    missing_shares = evaluation.X.drop(columns=telling).isna().mean()
    if often_missing := missing_shares.index[missing_shares > 0.2].tolist():
        yield f"Over a fifth of {listing(often_missing, 4)} is missing. Being missing is not used as evidence."
    if model.class_shares is not None:
        what = "Probabilities" if evaluation.validated else "Probabilities and scores"
        yield f"{what} are for the class shares that were given, and not for those of the training table."
    if evaluation.notices:
        yield f"The data gave {plural(len(evaluation.notices), 'notice')}, listed under Data."
    if not evaluation.validated:
        yield "Cross-validation does not test a later period or another site."
