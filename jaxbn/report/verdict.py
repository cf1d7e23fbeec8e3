"""Words the plain sentences that open a report. The template report.html calls these functions."""

from collections.abc import Iterator

import numpy as np

from jaxbn.errors import listing, plural
from jaxbn.evaluation.result import Evaluation
from jaxbn.model.costs import in_words

THIN_CLASS = 30
"""A class with fewer rows gets a caution, since its tables and its scores rest on little."""
FEWEST_FOR_A_RATE = 10
"""No rate is quoted for fewer rows, where a single one would move it by over a tenth."""
CALIBRATION_SLACK = 0.03
"""A band is called badly calibrated only if its prediction is this far outside the interval of its held-out rate.

With many rows that interval is so narrow that a miss of no practical size would get the caution.
"""


def percent(share: float, digits: int = 1) -> str:
    """A share as a percentage, which is never rounded to 0 or 100 unless it is exactly that."""
    step = 10**-digits
    half_step = step / 200  # This is half of the last digit, as a share.
    if 0 < share < half_step or 1 - half_step <= share < 1:
        return f"under {step:g}%" if share < 0.5 else f"over {100 - step:g}%"
    return f"{100 * share:.{digits}f}%"


def how_fitted(evaluation: Evaluation) -> str:
    """Says whether the model's tables are counted or tuned."""
    if not len(evaluation.model.losses_):
        return "Its tables are counted from the rows."
    if evaluation.model.objective in ("auto", "mccl"):
        return "Its tables are tuned for accurate probabilities."
    return "Its tables are tuned for an objective other than log loss."


def quality(evaluation: Evaluation) -> Iterator[str]:
    """The sentences that say how good the model is, against the two baselines."""
    scores, naive, shares_alone = (line for _, line in evaluation.scores[:3].iterrows())
    if evaluation.model.costs is None:
        yield (
            f"On rows that it had not seen, the model chose the right class {percent(scores.accuracy, 0)} of the time. "
            f"Always choosing the commonest class would give {percent(shares_alone.accuracy, 0)}."
        )
    else:
        yield (
            f"On rows that it had not seen, the model's decisions cost {scores.cost:,.3g} a case, against "
            f"{shares_alone.cost:,.3g} for giving every case the same decision. Deciding for least cost, and not for "
            f"accuracy, it chose the right class {percent(scores.accuracy, 0)} of the time."
        )
        yield in_words(evaluation.costs, evaluation.model.classes_.tolist())

    # The lead over naive Bayes is in standard errors, and counts as a difference from two.
    lead = (naive.log_loss - scores.log_loss) / max(1e-9, scores.log_loss_error, naive.log_loss_error)
    standing = "better than" if lead > 2 else "worse than" if lead < -2 else "about as good as"
    yield f"Its probabilities are {standing} those of plain naive Bayes, and its AUC is {scores.auc:.2f}."
    yield _how_many_settled(evaluation)


def _how_many_settled(evaluation: Evaluation) -> str:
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
        f"For {settled.share:.0%} of cases the decision holds across the whole 95% interval. "
        f"Those {'cost' if has_costs else 'were wrong'} {amount.format(settled.cost)}; "
        f"the rest, which could be referred, {amount.format(referred.cost)}."
    )


def cautions(evaluation: Evaluation) -> Iterator[str]:
    """The warnings that apply to this model: about its scores, its calibration, its data, and intervals in general."""
    scores, _, shares_alone = (line for _, line in evaluation.scores[:3].iterrows())
    model = evaluation.model
    if scores.log_loss > shares_alone.log_loss - 2 * scores.log_loss_error:
        yield "The model is not clearly better than knowing only how common each class is."
    elif model.costs is not None and scores.cost > shares_alone.cost - scores.cost_error:
        yield (
            "At these costs the model saves little or nothing over giving every case the same decision. Check that "
            "the costs are the right way round."
        )
    if scores.auc > 0.995:  # The verdict prints this as 1.00.
        yield "The classes are told apart almost perfectly. Check that no column gives the answer away."

    disagreeing = evaluation.bands.band[~evaluation.bands.agrees]
    if len(disagreeing):
        yield (
            f"Where the predicted probability was {', '.join(disagreeing)}, outcomes fell outside the intervals, so do "
            "not take those probabilities at face value."
        )
    bands = evaluation.bands[evaluation.bands.rows >= FEWEST_FOR_A_RATE]
    astray = bands[~bands.predicted.between(bands.rate_low - CALIBRATION_SLACK, bands.rate_high + CALIBRATION_SLACK)]
    if len(astray):
        worst = astray.loc[((astray.predicted - astray.rate).abs() * astray.rows).idxmax()]
        allowance = " Its intervals there are wide enough to allow for that." if worst.agrees else ""
        yield (
            f"The probabilities are not well calibrated: where {evaluation.judged} was given about "
            f"{percent(worst.predicted, 0)}, it was true {percent(worst.rate, 0)} of the time.{allowance}"
        )

    class_rows = np.bincount(evaluation.truth, minlength=len(model.classes_))
    if thin := model.classes_[class_rows < THIN_CLASS].tolist():
        yield f"Little is known about the classes with under {THIN_CLASS} rows: {listing(thin)}."
    telling = [column.name for column in model._model.columns if column.blank]
    if telling:
        yield f"A blank in {listing(telling)} is used as evidence. Check that new cases are blank for the same reasons."
    missing_shares = evaluation.X.drop(columns=telling).isna().mean()
    if often_missing := missing_shares.index[missing_shares > 0.2].tolist():
        yield f"Over a fifth of {listing(often_missing, 4)} is missing. Being missing is not used as evidence."
    if model.class_shares is not None:
        yield "Probabilities and scores are for the class shares that were given, and not for those of the table."
    if evaluation.notices:
        yield f"Reading and fitting the data gave {plural(len(evaluation.notices), 'notice')}, listed at the end."

    also_covered = ", and how much the model may leave out" if getattr(model._model, "remainder", None) else ""
    yield (
        f"An interval shows how much of a probability is the luck of this sample{also_covered}. It does not allow for "
        "new cases being unlike these, and reasons are associations, not causes."
    )
