"""The plain sentences that open a report."""

import numpy as np

from jaxbn.errors import listing, plural
from jaxbn.evaluation.result import Evaluation
from jaxbn.model.costs import in_words

FEW = 30
"""A class with fewer rows is called thin."""
TOO_FEW = 10
"""No rate is quoted for fewer rows."""


def percent(share: float, digits: int = 1) -> str:
    """Never rounded to 0 or 100 unless it is that."""
    step = 10**-digits
    if 0 < share < step / 200 or 1 - step / 200 <= share < 1:
        return f"under {step:g}%" if share < 0.5 else f"over {100 - step:g}%"
    return f"{100 * share:.{digits}f}%"


def kind(evaluation: Evaluation) -> str:
    model = evaluation.model
    if not len(model.losses_):
        return "Its tables are counted from the rows."
    goal = (
        "for accurate probabilities" if model.objective in ("auto", "mccl") else "for an objective other than log loss"
    )
    return f"Its tables are tuned {goal}."


def quality(evaluation: Evaluation) -> list[str]:
    own, naive, blind = (line for _, line in evaluation.scores.iterrows())
    if evaluation.model.costs is None:
        sentences = [
            f"On rows that it had not seen, the model chose the right class {percent(own.accuracy, 0)} of the time. "
            f"Always choosing the commonest class would give {percent(blind.accuracy, 0)}."
        ]
    else:
        sentences = [
            f"On rows that it had not seen, the model's decisions cost {own.cost:,.3g} a case, against "
            f"{blind.cost:,.3g} for giving every case the same decision. Deciding for least cost, and not for "
            f"accuracy, it chose the right class {percent(own.accuracy, 0)} of the time.",
            in_words(evaluation.costs, evaluation.model.classes_.tolist()),
        ]
    lead = (naive.log_loss - own.log_loss) / max(1e-9, own.log_loss_error, naive.log_loss_error)
    standing = "better than" if lead > 2 else "worse than" if lead < -2 else "about as good as"
    sentences.append(f"Its probabilities are {standing} those of plain naive Bayes, and its AUC is {own.auc:.2f}.")
    made = evaluation.referrals
    rows = evaluation.decisions.settled.value_counts()
    if len(made) == 2 and rows.min() >= TOO_FEW:
        measure, style = (
            ("cost", "{:,.3g} a case") if evaluation.model.costs is not None else ("were wrong", "{:.1%} of the time")
        )
        sentences.append(
            f"For {made.share['settled']:.0%} of cases the decision holds across the whole 95% interval. "
            f"Those {measure} {style.format(made.cost['settled'])}; the rest, which could be referred, "
            f"{style.format(made.cost['referred'])}."
        )
    else:
        which = ("almost " if len(made) == 2 else "") + ("every" if rows.idxmax() else "no")
        sentences.append(f"{which.capitalize()} decision holds across its whole 95% interval.")
    return sentences


def cautions(evaluation: Evaluation) -> list[str]:
    own = evaluation.scores.iloc[0]
    blind = evaluation.scores.iloc[2]
    model = evaluation.model
    found = []
    if own.log_loss > blind.log_loss - 2 * own.log_loss_error:
        found.append("The model is not clearly better than knowing only how common each class is.")
    elif model.costs is not None and own.cost > blind.cost - own.cost_error:
        found.append(
            "At these costs the model saves little or nothing over giving every case the same decision. Check that "
            "the costs are the right way round."
        )
    if own.auc > 0.995:
        found.append("The classes are told apart almost perfectly. Check that no column gives the answer away.")
    if len(off := evaluation.bands.band[~evaluation.bands.agrees]):
        found.append(
            f"Where the predicted probability was {', '.join(off)}, outcomes fell outside the intervals, so do not "
            "take those probabilities at face value."
        )
    bands = evaluation.bands[evaluation.bands.rows >= TOO_FEW]
    astray = bands[(bands.predicted > bands.rate_high + 0.03) | (bands.predicted < bands.rate_low - 0.03)]
    if len(astray):
        worst = astray.loc[((astray.predicted - astray.rate).abs() * astray.rows).idxmax()]
        found.append(
            f"The probabilities are not well calibrated: where {evaluation.judged} was given about "
            f"{percent(worst.predicted, 0)}, it was true {percent(worst.rate, 0)} of the time."
            + " Its intervals there are wide enough to allow for that."
            * bool(worst.agrees)
        )
    rows = np.bincount(evaluation.truth, minlength=len(model.classes_))
    if thin := model.classes_[rows < FEW].tolist():
        found.append(f"Little is known about the classes with under {FEW} rows: {listing(thin)}.")
    if telling := [column.name for column in model._model.columns if column.blank]:
        found.append(
            f"A blank in {listing(telling)} is used as evidence. Check that new cases are blank for the same reasons."
        )
    gaps = evaluation.X.drop(columns=telling).isna().mean()
    if (gaps > 0.2).any():
        found.append(
            f"Over a fifth of {listing(gaps.index[gaps > 0.2], 4)} is missing. Being missing is not used as evidence."
        )
    if model.class_shares is not None:
        found.append(
            "Probabilities and scores are for the class shares that were given, and not for those of the table."
        )
    if evaluation.notices:
        found.append(
            f"Reading and fitting the data gave {plural(len(evaluation.notices), 'notice')}, listed at the end."
        )
    covered = ", and how much the model may leave out" * (getattr(model._model, "remainder", None) is not None)
    found.append(
        f"An interval shows how much of a probability is the luck of this sample{covered}. It does not allow for new "
        "cases being unlike these, and reasons are associations, not causes."
    )
    return found
