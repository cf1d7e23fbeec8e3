"""The scikit-learn estimator."""

import json
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from jaxbn.classifier import inputs, model_file
from jaxbn.classifier.design import design
from jaxbn.classifier.interval_methods import METHODS, Request
from jaxbn.classifier.model import Model, Progress
from jaxbn.errors import JaxbnError, check_count, not_found, notify, plural
from jaxbn.inference.evidence import expected_cases
from jaxbn.intervals.bootstrap import training_rows
from jaxbn.intervals.percentile import tail_rank
from jaxbn.intervals.weighted_rows import DEFAULT_DRAWS
from jaxbn.io.files import PathLike
from jaxbn.io.tables import Known, read_table
from jaxbn.learning.counts import DEFAULT_PRIOR
from jaxbn.model.encoding import Unknown, check_unknown
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure


class BNClassifier(ClassifierMixin, BaseEstimator):
    """A Bayesian-network classifier with an interval on every prediction.

    X is a pandas or Polars frame, or an array, of categories and numbers. Missing values are summed out.

    Parameters
    ----------
    structure : "tan", "naive", list of (parent, child) pairs, or Structure
        In a graph of your own, the target is the variable named `y.name`.
    objective : "likelihood"
        Tables are counted from the rows.
    prior : float
        Added to every cell's count. 0 is maximum likelihood.
    bins : "auto" or int
        The most bins for a numeric column.
    cuts : mapping from column to cut points
        Your own bins. Each includes its upper end.
    categorical : list of columns
        Columns whose every value is a category, even if they look like numbers or identifiers.
    unknown : "missing" or "error"
        What a category that training never saw is, at prediction.
    costs : array [classes, classes]
        `costs[i][j]` is the cost of deciding `classes_[j]` when the truth is `classes_[i]`.
        With costs, `predict` gives the class of least expected cost.
    draws : int
        The number of plausible networks behind the intervals. 0 fits faster and gives no intervals.
    random_state : int, RandomState or None
        Seeds those draws. Probabilities do not depend on it.

    Attributes
    ----------
    classes_ : the classes, sorted.
    network_ : the fitted `Network`.
    target_ : the target's name in that network.
    cuts_ : the cut points of each numeric column.
    n_features_in_, feature_names_in_ : as in scikit-learn.
    """

    def __init__(
        self,
        structure: str | Structure | Iterable[tuple[str, str]] = "tan",
        *,
        objective: str = "likelihood",
        prior: float = DEFAULT_PRIOR,
        bins: int | str = "auto",
        cuts: Mapping[Any, Iterable[float]] | None = None,
        categorical: Iterable[Any] | None = None,
        unknown: Unknown = "missing",
        costs: Any = None,
        draws: int = DEFAULT_DRAWS,
        random_state: Any = 0,
    ) -> None:
        self.structure = structure
        self.objective = objective
        self.prior = prior
        self.bins = bins
        self.cuts = cuts
        self.categorical = categorical
        self.unknown = unknown
        self.costs = costs
        self.draws = draws
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn bins, graph and tables. Rows without a class are left out, with a notice."""
        self._check_settings()
        frame, named = inputs.features(X)
        if not len(frame):
            raise JaxbnError("The table has no rows to learn from.")
        labels = inputs.labels(y)
        if len(labels.codes) != len(frame):
            raise JaxbnError(f"X has {plural(len(frame), 'row')} but y has {len(labels.codes):,}.")
        if unlabelled := int((labels.codes < 0).sum()):
            notify(f"Left out {plural(unlabelled, 'row')} without a class.")
        if not named and isinstance(self.structure, Structure):
            names = [name for name in self.structure.variables if name != labels.name]
            frame = frame.set_axis(names, axis=1) if len(names) == frame.shape[1] else frame
        plan = design(frame, labels, self.structure, self.bins, self.cuts, self.categorical)
        inputs.costs_for(self.costs, plan.classes)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        return self._adopt(
            Model.fit(plan, float(self.prior), self.draws, seed),
            list(frame.columns),
            named,
            frame.attrs.get("dialect", {}),
        )

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[rows, classes]`, in the order of `classes_`. An impossible row is NaN, with a notice."""
        data = self._encode(X)
        return self._model.proba(data)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class, or with `costs` the cheapest. An impossible row gets None."""
        return self._labels(self.predict_proba(X))

    def predict_interval(self, X: Any, level: float = 0.95, method: str = "auto") -> tuple[np.ndarray, np.ndarray]:
        """`lower, upper`, each `[rows, classes]`.

        They bound the probability that this model, with these bins and this graph, would give with
        unlimited training data. They do not allow for the graph being wrong. `method="parametric_bootstrap"`
        is eq. 30 of Egmont-Petersen et al. (2005), which covers poorly where counts are small.
        """
        return self._predict_all(X, level, method, None)[1:]

    def predict_table(
        self, X: Any, level: float = 0.95, method: str = "auto", progress: Progress | None = None
    ) -> pd.DataFrame:
        """`prediction`, then `p_<class>`, `lower_<class>` and `upper_<class>` for each class, as a frame.

        `progress` is called with the number of rows in each finished batch.
        """
        proba, lower, upper = self._predict_all(X, level, method, progress)
        table = {"prediction": self._labels(proba)}
        for k, name in enumerate(self.classes_):
            table |= {f"p_{name}": proba[:, k], f"lower_{name}": lower[:, k], f"upper_{name}": upper[:, k]}
        return pd.DataFrame(table, index=X.index if isinstance(X, pd.DataFrame) else None, copy=False)

    def expected_cases(self, X: Any) -> np.ndarray:
        """P(x) N for each row. Egmont-Petersen et al. (2005) trust their interval only where it is above 5."""
        data = self._encode(X)
        with jax.enable_x64(True):
            rows = int(training_rows(self._model.tallies()).max())
            return np.asarray(expected_cases(self.network_, self.target_, data, rows))

    def read_table(self, path: PathLike, *, decimal: str | None = None) -> pd.DataFrame:
        """Read a file of cases. Where its few rows leave a number's spelling open, it is the training file's."""
        check_is_fitted(self)
        states = {column.name: column.states if column.cuts is None else () for column in self._model.columns}
        return read_table(path, decimal=decimal, known=Known(states, self._dialect))

    @property
    def network_(self) -> Network:
        check_is_fitted(self)
        return self._model.network()

    def save(self, path: PathLike) -> None:
        """Write a model file, atomically."""
        check_is_fitted(self)
        settings = self.get_params()
        if isinstance(self.structure, Structure):
            settings["structure"] = None  # it is the model's own
        elif not isinstance(self.structure, str):
            settings["structure"] = list(self.structure) or self._model.structure.edges  # an iterator is spent
        if (costs := inputs.costs_for(self.costs, self.classes_)) is not None:
            settings["costs"] = costs
        if self.cuts is not None:
            settings["cuts"] = list(self.cuts.items())
        if not isinstance(self.random_state, Integral):
            settings["random_state"] = None
        fields = {
            "settings": settings,
            "inputs": self._inputs,
            "named": hasattr(self, "feature_names_in_"),
            "dialect": self._dialect,
        }
        model_file.write(path, self._model, json.loads(json.dumps(fields, default=_as_json)))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a model file. It predicts as the saved model did."""
        model, fields = model_file.read(path)
        try:
            settings = dict(fields["settings"])
            if not isinstance(graph := settings["structure"], str):
                settings["structure"] = model.structure if graph is None else [tuple(edge) for edge in graph]
            if settings["cuts"] is not None:
                settings["cuts"] = dict(settings["cuts"])
            return cls(**settings)._adopt(model, list(fields["inputs"]), fields["named"], dict(fields["dialect"]))
        except (LookupError, TypeError, ValueError) as error:
            raise model_file.damaged(path, error) from None

    def _check_settings(self) -> None:
        if self.objective != "likelihood":
            raise not_found("objective", self.objective, ["likelihood"])
        check_unknown(self.unknown)
        if not isinstance(self.prior, Real) or not 0 <= self.prior < np.inf:
            raise JaxbnError(f"The prior must be a finite number, 0 or more, not {self.prior!r}.")
        check_count(self.draws, "draws", 0)

    def _adopt(self, model: Model, names: list[str], named: bool, dialect: dict[str, Any]) -> Self:
        self._model, self._inputs, self._dialect = model, names, dialect
        self.classes_, self.target_, self.n_features_in_ = model.classes, model.target, len(names)
        self.cuts_ = {column.name: column.cuts for column in model.columns if column.cuts is not None}
        self.__dict__.pop("feature_names_in_", None)
        if named:
            self.feature_names_in_ = np.array(names, object)
        return self

    def _encode(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        frame, named = inputs.features(X)
        by_name = named and (hasattr(self, "feature_names_in_") or frame.columns.isin(self._inputs).any())
        if not by_name:
            if frame.shape[1] != self.n_features_in_:
                raise JaxbnError(
                    f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            frame = frame.set_axis(self._inputs, axis=1)
        return self._model.encode(frame, self.unknown)

    def _predict_all(
        self, X: Any, level: float, method: str, progress: Progress | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if method not in METHODS:
            raise not_found("interval method", method, METHODS)
        data = self._encode(X)
        tail_rank(level, self._model.draws)
        proba = self._model.proba(data)
        return proba, *METHODS[method](Request(self._model, data, proba, level, progress))

    def _labels(self, proba: np.ndarray) -> np.ndarray:
        chosen = self.classes_[decisions(proba, inputs.costs_for(self.costs, self.classes_))]
        impossible = np.isnan(proba[:, 0])
        if impossible.any():
            chosen = chosen.astype(object)
            chosen[impossible] = None
        return chosen

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags


def decisions(proba: np.ndarray, costs: np.ndarray | None) -> np.ndarray:
    """Each row's class of least expected cost: without costs, the most probable (eq. 1)."""
    return proba.argmax(1) if costs is None else (proba @ costs).argmin(1)


def _as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)
