"""Fits the models that an analyst would try first: regularised logistic regression, and gradient boosting."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse
from threadpoolctl import threadpool_limits

from jaxbn.classifier.fitted.model import ByClass
from jaxbn.core.model.shapes import ByRow
from jaxbn.errors import ignoring_warnings, notify
from jaxbn.evaluation.cases import LabelledRows, Split
from jaxbn.evaluation.outcomes import SMALLEST_PROBABILITY, GroupNumbers
from jaxbn.methods.tuning.guarded import grouped_folds
from jaxbn.tables.columns.column import Column

MOST_LEVELS = 255
"""Scikit-learn's boosting takes this many categories in a column. If there are more, the rarest are pooled."""
MOST_WORK = 2**23
"""A peer is fitted to a random sample of the rows if rows times columns times trees in a round would pass this."""
FEWEST_SAMPLED = 2000
"""Such a sample has at least this many rows, however wide the table is."""
SMALL_TABLE = 2000
"""Below this many rows, one held-out fifth is too noisy to choose a penalty, and too dear to leave out of boosting."""
INNER_FOLDS = 5
"""A peer's setting is chosen on one or more of this many parts of its training rows."""
INVERSE_PENALTIES = (0.01, 0.1, 1.0, 10.0)
"""The values of scikit-learn's C that logistic regression tries, from the strongest penalty down."""
TOLERANCE = 3e-4
"""Logistic regression stops at this gradient. A smaller one takes longer, and moves the log loss by about 0.0001."""
CLIPPED_SHARE = 0.005
"""For logistic regression, this share of a column at each end is clipped, so that an outlier cannot set its scale."""


class Table(NamedTuple):
    """Rows as the peers take them."""

    values: Float[np.ndarray, "rows columns"]
    """Numbers, days, or the codes of categories, with NaN for a gap."""
    is_category: Bool[np.ndarray, " columns"]
    truth: Int[np.ndarray, " rows"]
    weights: ByRow
    groups: GroupNumbers

    def among(self, rows: Any) -> Self:
        """Some of the rows, chosen by a mask or by their positions."""
        return self._replace(**{name: getattr(self, name)[rows] for name in self._fields if name != "is_category"})

    def with_columns(self, kept: Bool[np.ndarray, " columns"]) -> Self:
        return self._replace(values=self.values[:, kept], is_category=self.is_category[kept])

    @property
    def unequal_weights(self) -> ByRow | None:
        """The weights, or None if all are the same. Given any weights, boosting takes far longer to make its bins."""
        return self.weights if np.ptp(self.weights) else None


Peer = Callable[[Table, Table, int], ByClass]
"""A function of training rows, held-out rows and a seed. It predicts the held-out rows, over training's classes."""


def peer_predictions(
    names: Sequence[str],
    cases: LabelledRows,
    columns: Sequence[Column],
    splits: Sequence[Split],
    n_classes: int,
    seed: int,
) -> dict[str, ByClass | None]:
    """Each named peer's probabilities for the cases that the `splits` hold out. One that cannot be fitted has None."""
    values, is_category = _matrix(cases.X, columns)
    table = Table(values, is_category, cases.truth, cases.weights, groups=cases.account.people)
    trees = n_classes if n_classes > 2 else 1
    most_rows = max(FEWEST_SAMPLED, MOST_WORK // (table.values.shape[1] * trees))
    rng = np.random.default_rng(seed)
    if any(len(split.training) > most_rows for split in splits):
        verb = "were each" if len(names) > 1 else "was"
        notify(f"To save time, {' and '.join(names).lower()} {verb} fitted to {most_rows:,} random rows.")
        splits = [split._replace(training=rng.permutation(split.training)[:most_rows]) for split in splits]

    predictions: dict[str, ByClass | None] = {}
    for name in names:
        peer = PEERS[name]
        proba = np.full((len(cases.truth), n_classes), np.nan)
        try:
            # On tables of this size threads gain little, and on a busy machine they wait for each other.
            with ignoring_warnings(module="sklearn"), threadpool_limits(1):
                for training, held_out in splits:
                    proba[held_out] = _predict(peer, table.among(training), table.among(held_out), n_classes, seed)
            predictions[name] = proba
        except ValueError as error:  # The model's own evaluation must not be lost with a peer's.
            notify(f"{name} could not be fitted, so it has no scores: {error}")
            predictions[name] = None
    return predictions


def _matrix(X: pd.DataFrame, columns: Sequence[Column]) -> tuple[Float[np.ndarray, "rows columns"], np.ndarray]:
    """The `values` and `is_category` of a `Table`. Special codes, such as -999, move to a column of categories."""
    numbers = []
    categories = []
    for column in columns:
        if column.cuts is None:
            categories.append(X[column.name])
            continue
        values = column.numbers(X[column.name])
        is_special = np.isin(values, column.codes) | np.isinf(values)
        numbers.append(np.where(is_special, np.nan, values))
        if is_special.any():
            categories.append(pd.Series(values).where(is_special))
    codes = []
    for values in categories:
        level_of_row = pd.factorize(values)[0] + 1  # A gap is a category too.
        rank_of_level = np.argsort(np.argsort(-np.bincount(level_of_row), kind="stable"))
        codes.append(np.minimum(rank_of_level, MOST_LEVELS - 1)[level_of_row])
    is_category = np.arange(len(numbers) + len(codes)) >= len(numbers)
    return np.column_stack([*numbers, *codes]).astype(float), is_category


def _predict(peer: Peer, training: Table, held_out: Table, n_classes: int, seed: int) -> ByClass:
    """The peer's probabilities of all classes. One that training lacks gets the share of half a row."""
    present, truth = np.unique(training.truth, return_inverse=True)
    training = training._replace(truth=truth, weights=training.weights / training.weights.mean())
    proba = np.full((len(held_out.truth), n_classes), 0.5 / len(truth))
    varies = pd.DataFrame(training.values).nunique(dropna=False).to_numpy() > 1
    if len(present) > 1 and varies.any():
        proba[:, present] = peer(training.with_columns(varies), held_out.with_columns(varies), seed)
    else:
        proba[:, present] = np.bincount(truth, training.weights) / len(truth)
    return proba / proba.sum(1, keepdims=True)


def _inner_folds(training: Table, n_used: int, seed: int) -> list[Bool[np.ndarray, " rows"]]:
    """Marks the rows of up to `n_used` parts to choose a setting on. Groups stay whole, and no class is left unseen."""
    fold_of = grouped_folds(training.truth, training.groups, INNER_FOLDS, seed)
    parts = [(fold_of == fold) & np.isin(training.truth, training.truth[fold_of != fold]) for fold in range(n_used)]
    return [part for part in parts if part.any()]


def _logistic_regression(training: Table, held_out: Table, seed: int) -> ByClass:
    """Ridge logistic regression. Its penalty is weakened for as long as that lowers the log loss on inner folds."""
    from sklearn.linear_model import LogisticRegression

    design, held_out_design = _designs(training, held_out)
    model = LogisticRegression(max_iter=300, tol=TOLERANCE, warm_start=True)

    def loss(part: Bool[np.ndarray, " rows"], inverse_penalty: float) -> float:
        model.set_params(C=inverse_penalty).fit(design[~part], training.truth[~part], training.weights[~part])
        of_truth = model.predict_proba(design[part])[np.arange(part.sum()), training.truth[part]]
        return float(-training.weights[part] @ np.log(np.maximum(of_truth, SMALLEST_PROBABILITY)))

    parts = _inner_folds(training, n_used=3 if len(training.truth) < SMALL_TABLE else 1, seed=seed)
    chosen = 1.0  # This is scikit-learn's default, for rows that are too few to choose on.
    least_loss = np.inf
    for inverse_penalty in INVERSE_PENALTIES if parts else ():
        total_loss = sum(loss(part, inverse_penalty) for part in parts)
        if total_loss > least_loss:
            break
        chosen = inverse_penalty
        least_loss = total_loss
    model.set_params(C=chosen).fit(design, training.truth, training.weights)
    return np.asarray(model.predict_proba(held_out_design))


def _designs(training: Table, held_out: Table) -> tuple[Any, Any]:
    """The design matrices of both tables for logistic regression, with a flag for each category."""
    from sklearn.preprocessing import OneHotEncoder

    n_training = len(training.truth)
    values = np.concatenate([training.values, held_out.values])
    terms = [term for numbers in values.T[~training.is_category] for term in _numeric_terms(numbers, n_training)]
    design = np.reshape(terms, (len(terms), len(values))).T
    if training.is_category.any():
        flags = OneHotEncoder().fit_transform(values[:, training.is_category])
        design = sparse.hstack([sparse.csr_array(design), flags], format="csr")
    return design[:n_training], design[n_training:]


def _numeric_terms(numbers: ByRow, n_training: int) -> Iterator[ByRow]:
    """A column's value and its rank, both standardised, and a flag for its gaps. Only training rows set the scales.

    The rank does for a skewed column what an analyst's logarithm would.
    """
    is_gap = np.isnan(numbers)
    seen = np.sort(numbers[:n_training][~is_gap[:n_training]])
    low, median, high = np.quantile(seen, [CLIPPED_SHARE, 0.5, 1 - CLIPPED_SHARE])
    if low == high:  # Clipping would erase a column that is nearly constant, such as a rare flag.
        low, high = seen[[0, -1]]
    if low < high:
        filled = np.where(is_gap, median, numbers)
        in_range = (np.clip(filled, low, high) - low) / (high - low)
        ranks = np.searchsorted(seen, filled, side="left") + np.searchsorted(seen, filled, side="right")
        for term in (in_range, ranks):
            yield (term - term[:n_training].mean()) / term[:n_training].std()
    if is_gap[:n_training].any():
        yield is_gap.astype(float)


def _boosting(training: Table, held_out: Table, seed: int) -> ByClass:
    """Histogram gradient boosting, stopped early on an inner fold. Its trees are larger for more rows.

    On a small table, it is then fitted to all rows with the best number of rounds.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier

    n_rows = len(training.truth)
    model = HistGradientBoostingClassifier(
        max_iter=300,
        max_leaf_nodes=int(np.clip(n_rows // 500, 6, 31)),
        min_samples_leaf=int(np.clip(n_rows // 20, 2, 20)),
        l2_regularization=1.0,
        max_features=0.5,
        categorical_features=training.is_category,
        early_stopping=False,
        random_state=seed,
    )
    for part in _inner_folds(training, n_used=1, seed=seed):
        rest = training.among(~part)
        stopping = training.among(part)
        model.set_params(early_stopping=True)
        model.fit(
            rest.values,
            rest.truth,
            rest.unequal_weights,
            X_val=stopping.values,
            y_val=stopping.truth,
            sample_weight_val=stopping.weights,
        )
        if n_rows >= SMALL_TABLE:
            return np.asarray(model.predict_proba(held_out.values))
        model.set_params(early_stopping=False, max_iter=max(1, int(model.validation_score_.argmax())))
    model.fit(training.values, training.truth, training.unequal_weights)
    return np.asarray(model.predict_proba(held_out.values))


PEERS: dict[str, Peer] = {"Logistic regression": _logistic_regression, "Boosting": _boosting}
"""Each peer, under its name in `Evaluation.scores`."""
