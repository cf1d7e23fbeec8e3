"""Other libraries' classifiers. Each maps a `Fold` to probabilities for its held-out rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


class Fold(NamedTuple):
    X: pd.DataFrame
    """The features as numbers and declared categories. The training rows come first, then the held-out rows."""
    codes: np.ndarray
    """The same rows for the Bayesian peers: in the counted model's bins, with a gap as a state of its own."""
    y: np.ndarray
    """The classes of the training rows, numbered from 0."""
    classes: int

    def run(self, model, table, training=None, **options):
        """Fits `model` to the first rows of `table` and predicts the rest.

        `training` is a pair (X, y) to fit to instead. A class that is not in it gets probability 0.
        """
        training_rows = len(self.y)
        X, y = (table[:training_rows], self.y) if training is None else training
        model.fit(X, y, **options)
        proba = np.zeros((len(table) - training_rows, self.classes))
        proba[:, np.unique(y)] = model.predict_proba(table[training_rows:])
        return proba


def categorical_nb(fold):
    return fold.run(CategoricalNB(min_categories=fold.codes.max(0) + 1), fold.codes)


def pyagrum_tan(fold):
    import pyagrum as gum
    from pyagrum.skbn._learningMethods import _fitTAN  # what BNClassifier(learningMethod="TAN") calls

    frame = pd.DataFrame(fold.codes).add_prefix("x")
    n = len(fold.y)
    template = gum.BayesNet()
    for name, states in [*(frame.max() + 1).items(), ("y", fold.classes)]:
        template.add(gum.LabelizedVariable(name, name, max(2, int(states))))
    learner = gum.BNLearner(frame[:n].assign(y=fold.y).astype(str), template)
    learner.useSmoothingPrior(1)
    learner.setNumberOfThreads(1)
    network = _fitTAN(frame[:n], pd.Series(fold.y), template, learner, list(frame), "y")

    # The held-out rows are complete, so their probabilities are products of table cells.
    logs = 0
    held = {name: column.to_numpy()[n:, None] for name, column in frame.items()} | {"y": np.arange(fold.classes)[None]}
    for name in held:
        table = network.cpt(name)
        logs = logs + np.log(table.toarray()[tuple(held[member] for member in reversed(table.names))])
    proba = np.exp(logs - logs.max(1, keepdims=True))
    return proba / proba.sum(1, keepdims=True)


def scikit_bayes(name):
    def run(fold):
        import skbn

        columns = list(range(fold.codes.shape[1]))
        return fold.run(getattr(skbn, name)(categorical_features=columns, n_bins=int(fold.codes.max()) + 1), fold.codes)

    return run


def logistic(fold):
    numbers = list(fold.X.select_dtypes("number"))
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers), remainder=OneHotEncoder(handle_unknown="ignore")
    )
    return fold.run(make_pipeline(prepare, LogisticRegression(max_iter=1000)), fold.X)


def boosting(fold):
    """scikit-learn's gradient boosting, with early stopping.

    It cannot be trained on the rarest classes: one row fails its validation split, and two make it diverge. So a class
    with fewer than five rows is predicted by its share of the training rows.
    """
    class_rows = np.bincount(fold.y, minlength=fold.classes)
    rare = class_rows < 5
    kept = ~rare[fold.y]
    model = HistGradientBoostingClassifier(early_stopping=True, max_iter=1000, random_state=0)
    proba = fold.run(model, fold.X, (fold.X[: len(fold.y)][kept], fold.y[kept]))
    rare_shares = rare * class_rows / len(fold.y)
    return proba * (1 - rare_shares.sum()) + rare_shares


def lightgbm(fold):
    """LightGBM, which sets aside a tenth of the training rows to stop early."""
    import lightgbm

    X, X_validation, y, y_validation = train_test_split(
        fold.X[: len(fold.y)], fold.y, test_size=0.1, stratify=fold.y, random_state=0
    )
    model = lightgbm.LGBMClassifier(n_estimators=1000, verbose=-1)
    stop = lightgbm.early_stopping(20, verbose=False)
    return fold.run(model, fold.X, (X, y), eval_X=X_validation, eval_y=y_validation, callbacks=[stop])


def catboost(fold):
    from catboost import CatBoostClassifier

    text = list(fold.X.select_dtypes("category"))
    codes = fold.X.assign(**{name: fold.X[name].cat.codes for name in text})
    return fold.run(CatBoostClassifier(cat_features=text, verbose=0, allow_writing_files=False), codes)


def ebm(fold):
    from interpret.glassbox import ExplainableBoostingClassifier

    return fold.run(ExplainableBoostingClassifier(outer_bags=4, n_jobs=1), fold.X)


BAYESIAN = [categorical_nb, pyagrum_tan, scikit_bayes("AnDE"), scikit_bayes("WeightedAnDE")]
STRONGEST = {"LightGBM": lightgbm, "CatBoost": catboost, "EBM": ebm}
