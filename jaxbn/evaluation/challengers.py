"""Predicts an evaluation's cases with the challengers: the classifiers and predictions that the user gives as peers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from jaxbn.classifier.estimator import BNClassifier
from jaxbn.classifier.fitted.model import ByClass
from jaxbn.core.model.values import WEIGHTS, find_columns, match
from jaxbn.errors import JaxbnError, listing, notify, quietly
from jaxbn.evaluation.baselines import CLASS_SHARES, NAIVE_BAYES, THIS_MODEL, for_shares
from jaxbn.evaluation.cases import LabelledRows, Split, notice_texts
from jaxbn.evaluation.given_predictions import as_table, probabilities, with_classes
from jaxbn.evaluation.peers import PEERS
from jaxbn.evaluation.scores import scores
from jaxbn.tables.columns.account import Account
from jaxbn.tables.columns.inputs import NUMBERED, column_names, features


class Peers(NamedTuple):
    """The argument `peers`, checked and sorted into its kinds."""

    built_in: tuple[str, ...]
    """The names of the built-in `PEERS` to fit."""
    challengers: dict[str, Any]
    """The user's own classifiers and predictions, by name."""

    @classmethod
    def of(cls, peers: Any) -> Self:
        if peers is None or isinstance(peers, int | np.bool_):
            return cls(tuple(PEERS) if peers else (), {})
        if not isinstance(peers, Mapping):
            raise JaxbnError(
                "`peers` must be True, False, or a mapping that names each model, such as peers={'Champion': model}, "
                f"and not a {type(peers).__name__}."
            )
        for name, peer in peers.items():
            if not isinstance(name, str) or not name.strip():
                raise JaxbnError(f"A peer's name must be text, such as 'Champion', not {name!r}.")
            if match([name], [THIS_MODEL, NAIVE_BAYES, CLASS_SHARES]) != [-1]:
                raise JaxbnError(f"The scores always have a line named {name!r}, so give that peer another name.")
            if peer is True and name not in PEERS:
                raise JaxbnError(f"True asks for a built-in peer. Those are {listing(PEERS)}, and not {name!r}.")
        challengers = {name: peer for name, peer in peers.items() if peer is not True}
        return cls(tuple(name for name in peers if name not in challengers), challengers)

    @property
    def columns(self) -> list[str]:
        """The columns of X that hold a challenger's predictions."""
        return [peer for peer in self.challengers.values() if isinstance(peer, str)]

    def without_predictions(self, X: Any, keep: Iterable[str] = ()) -> Any:
        """X without the `columns`, which a model must not learn from, apart from those to `keep`."""
        if not self.columns:
            return X
        frame = features(X)[0]
        return frame.drop(columns=list(set(column_names(frame, self.columns)) - set(keep)))

    def in_order(self, predictions: Mapping[str, ByClass | None]) -> dict[str, ByClass | None]:
        """The challengers' predictions, in the order in which the user named them."""
        return {name: predictions[name] for name in self.challengers}


class Inputs(NamedTuple):
    """The user's own X, whose columns and cells may be other than those that the evaluated model reads."""

    frame: pd.DataFrame
    named: bool
    """Whether the columns came with names."""
    row_labels: pd.Index | None
    """The index of X, if it is from pandas."""
    offered: list[str]
    """The columns that are given to a classifier that has no `feature_names_in_`."""

    @classmethod
    def of(cls, X: Any, reserved: Iterable[Any]) -> Self:
        """`reserved` has the arguments that may name a column which is not a feature, such as the weights."""
        frame, named = features(X)
        names = [name for name in (*reserved, WEIGHTS) if isinstance(name, str)]
        offered = frame.columns.drop([column.name for column in find_columns(frame, names).values()]).tolist()
        row_labels = X.index if isinstance(X, pd.DataFrame) else None
        return cls(frame, named, row_labels, offered)

    def for_peer(self, peer: Any, rows: Int[np.ndarray, " rows"]) -> Any:
        """These rows, with the columns that the peer was fitted to if it knows them."""
        frame = self.frame.iloc[rows]
        if not self.named:
            frame = frame[self.offered]
            if frame.attrs.get(NUMBERED):
                return frame.rename(columns=lambda name: int(name.removeprefix("x")))
            return frame.to_numpy()
        found = find_columns(frame, getattr(peer, "feature_names_in_", self.offered))
        return frame[[column.name for column in found.values()]].set_axis(list(found), axis=1)


@contextmanager
def about_peer(name: str) -> Iterator[None]:
    """Adds the peer's name to a block's notices, and to its errors, which may come from any library."""
    try:
        with quietly() as notices:
            yield
    except (ValueError, TypeError, LookupError) as error:
        raise JaxbnError(f"For the peer {name!r}: {error}") from error
    for text in dict.fromkeys(notice_texts(notices)):
        notify(f"For the peer {name!r}: {text}")


def _is_unfitted(peer: Any) -> bool:
    """Whether the peer is a classifier that can be cloned, and shows none of scikit-learn's signs of a fit."""
    if not all(hasattr(peer, name) for name in ("get_params", "fit", "predict_proba")):
        return False
    return getattr(peer, "classes_", None) is None and not any(name.endswith("_") for name in vars(peer))


def given_challengers(
    peers: Peers, model: BNClassifier, inputs: Inputs, cases: LabelledRows, positive: Any
) -> tuple[dict[str, ByClass], str]:
    """The probabilities of the challengers that need no fitting, and the sentences that say how they were read."""
    classes = model.classes_.tolist()
    rows, row_of_case = np.unique(cases.rows, return_inverse=True)
    predictions = {}
    readings = ""
    for name, peer in peers.challengers.items():
        if _is_unfitted(peer):
            continue
        with about_peer(name):
            table = with_classes(_given_table(peer, inputs, rows), classes, positive)
            # A BNClassifier gives NaN for a row that it cannot predict. That counts as a mistake, as for the model.
            possible = table.notna().all(axis=1).to_numpy() | (not isinstance(peer, BNClassifier))
            proba = np.full((len(rows), len(classes)), np.nan)
            proba[possible] = probabilities(table[possible], classes, rows[possible])
            predictions[name] = proba[row_of_case]
            if table.shape[1] == 1:
                [of_class] = table.columns.tolist()
                readings += f"{name!r} is read as the probability of {of_class!r}. "
                _notice_if_backwards(predictions[name], cases, of_class)
    if not predictions:
        return predictions, ""
    caveat = "was not fitted here. If it learned from these rows, its scores flatter it."
    if len(predictions) > 1:
        caveat = "were not fitted here. If one learned from these rows, its scores flatter it."
    return predictions, f"{listing(predictions)} {caveat} {readings}"


def _given_table(peer: Any, inputs: Inputs, rows: Int[np.ndarray, " rows"]) -> pd.DataFrame:
    """What a classifier, a column or an array says of these rows of X, under any labels that it has."""
    if hasattr(peer, "predict_proba"):
        table = as_table(peer.predict_proba(inputs.for_peer(peer, rows)), len(rows), index=None)
        if not hasattr(peer, "classes_"):
            return table
        return table.set_axis(pd.Index(np.asarray(peer.classes_).tolist(), dtype=object), axis=1)
    if isinstance(peer, str):
        return inputs.frame[column_names(inputs.frame, [peer])].iloc[rows]
    return as_table(peer, len(inputs.frame), inputs.row_labels).iloc[rows]


def _notice_if_backwards(proba: ByClass, cases: LabelledRows, of_class: Any) -> None:
    """A single column is easily given for the wrong class. It then ranks clearly worse than chance."""
    figures = scores(cases.truth, proba, costs=None, weights=cases.weights, groups=cases.groups)
    if figures["auc"] + 2 * figures["auc_error"] < 0.5:
        notify(
            f"As the probability of {of_class!r}, it has an AUC of only {figures['auc']:.2f}. If it is the other "
            "class's, give it as a Series or a column with that class's name."
        )


def refitted_challengers(
    peers: Peers,
    model: BNClassifier,
    training_inputs: Inputs,
    inputs: Inputs,
    cases: LabelledRows,
    splits: Sequence[Split] | None,
    shares: Float[np.ndarray, " classes"] | None,
) -> dict[str, ByClass | None]:
    """Each unfitted challenger's probabilities for the cases that the `splits` hold out, or None without splits.

    Args:
        peers: The peers. Any that is fitted already is passed over.
        model: The evaluated classifier, whose classes the challengers learn.
        training_inputs: The table that the splits' training cases are from.
        inputs: The table that their held-out cases are from.
        cases: The cases to fit to and to predict.
        splits: The training and held-out cases of each fold, or None if there are too few cases to fit to.
        shares: The class shares that the model was adjusted to, if it was. The challengers then are too.
    """
    unfitted = {name: peer for name, peer in peers.challengers.items() if _is_unfitted(peer)}
    if splits is None:
        return dict.fromkeys(unfitted)
    if inputs.named and training_inputs.named:  # A column that the scored rows lack is of no use.
        training_inputs = training_inputs._replace(offered=[*find_columns(inputs.frame, training_inputs.offered)])
    classes = model.classes_.tolist()
    labels = pd.Series(classes, name=model.target_)
    predictions: dict[str, ByClass | None] = {}
    for name, peer in unfitted.items():
        proba = np.full((len(cases.truth), len(classes)), np.nan)
        with about_peer(name):
            for training, held_out in splits:
                X = training_inputs.for_peer(peer=None, rows=cases.rows[training])
                y = labels[cases.truth[training]].set_axis(getattr(X, "index", range(len(X))))
                fitted = _fitted(clone(peer), X, y, cases.account.among(training))
                of_fold = np.full((len(held_out), len(classes)), 0.5 / len(training))  # An unseen class has half a row.
                seen = match(list(getattr(fitted, "classes_", np.unique(y))), classes)
                with quietly():
                    of_fold[:, seen] = fitted.predict_proba(inputs.for_peer(fitted, cases.rows[held_out]))
                proba[held_out] = of_fold / of_fold.sum(1, keepdims=True)
        has_own_shares = getattr(_last_step(peer)[1], "class_shares", None) is not None
        predictions[name] = proba if has_own_shares else for_shares(proba, shares, cases, splits)
    return predictions


def _last_step(peer: Any) -> tuple[str, Any]:
    """The prefix, such as "model__", by which a pipeline passes arguments to its classifier, and that classifier."""
    if not isinstance(peer, Pipeline):
        return "", peer
    name, step = peer.steps[-1]
    prefix, classifier = _last_step(step)
    return f"{name}__{prefix}", classifier


def _fitted(peer: Any, X: Any, y: pd.Series, account: Account) -> Any:
    """Fits the peer to cases that weigh as they do for the evaluated model."""
    prefix, classifier = _last_step(peer)
    is_weighted = not np.allclose(account.weights / account.weights.mean(), 1)
    options = {}
    if isinstance(classifier, BNClassifier):
        # How to read the rows was decided on the whole table, and a fold must not decide it again.
        classifier.set_params(weighting="frequency" if account.counts_cases else "sampling")
        options["sample_weight"] = account.weights if is_weighted or account.counts_cases else None
        if not account.counts_cases and len(np.unique(account.people)) < len(y):
            options["groups"] = account.people
    elif is_weighted and has_fit_parameter(classifier, "sample_weight"):
        options["sample_weight"] = account.weights / account.weights.mean()
    elif is_weighted:
        notify("Its `fit` names no sample_weight, so it was fitted without the weights. It is scored with them.")
    with quietly():
        peer.fit(X, y, **{prefix + name: value for name, value in options.items()})
    return peer
