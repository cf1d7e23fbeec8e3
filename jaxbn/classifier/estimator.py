"""The scikit-learn estimator."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jaxbn.classifier import class_settings, decisions, settings, streaming, training
from jaxbn.classifier.training_set import design
from jaxbn.columns import inputs
from jaxbn.columns.classes import target_cells
from jaxbn.columns.numerals import is_label
from jaxbn.columns.spelling import Known, as_trained, dialect_of, judged
from jaxbn.columns.weights import Weighting
from jaxbn.errors import JaxbnError, listing, plural
from jaxbn.explanation import overview, reasons
from jaxbn.fitted.counted import CountedModel
from jaxbn.fitted.model import Model
from jaxbn.fitted.tuned import TunedModel
from jaxbn.inference.evidence import expected_cases
from jaxbn.intervals.protocol import Method
from jaxbn.intervals.weighted_rows import DEFAULT_DRAWS
from jaxbn.io.files import PathLike
from jaxbn.io.tables import read_batches, read_table
from jaxbn.learning.counts import check_n
from jaxbn.model.encoding import Unknown, encode_states
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.model.values import distinct, match, recode
from jaxbn.numerics.chunks import Progress
from jaxbn.storage import model_file
from jaxbn.tuning.objectives import Objective


class BNClassifier(ClassifierMixin, BaseEstimator):
    """A Bayesian-network classifier with an interval on every prediction.

    X is a pandas or Polars frame, or an array, of categories and numbers. Missing values are summed out,
    unless training shows that a column's blanks are evidence.

    Parameters
    ----------
    structure : "auto", "kdb", "tan", "naive", list of (parent, child) pairs, or Structure
        "auto" is "kdb" for MCCL and otherwise "tan". In a graph of your own, the target is the variable named `y.name`.
    objective : "auto", "mccl", "likelihood", "weighted_error", "blend", "margin" or callable
        "likelihood" counts the tables; the others tune them. "auto" is "mccl", unless a `prior` is given.
    k : int
        For "kdb", the most features among a feature's parents: by default 2 if counted, and if tuned as many as help.
    prior : float
        Added to every count of a counted table: 0.5 by default, and 0 for maximum likelihood.
    bins : "auto" or int
        The most bins for a numeric column.
    cuts : mapping from column to cut points
        Your own bins, of numbers or dates. Each includes its upper end.
    categorical : list of columns
        Columns whose every value is a category, even if they look like numbers or identifiers.
    gaps : "auto" or "random"
        With "auto", a tuned model takes a blank cell as evidence in the columns where training shows that it is.
        With "random", a blank is always summed out, as an absent column is.
    monotonic_cst : mapping from column to 1 or -1, or one of 1, -1 and 0 for each column
        The second class's probability never falls (1) or never rises (-1) as the column does, in any complete row.
    weighting : "frequency" or "sampling"
        What `sample_weight` means: how many cases a row stands for, or only its weight relative to other rows.
        Sampling weights count as the effective number of rows, however they are scaled.
    unknown : "missing" or "error"
        What a category that training never saw is, at prediction.
    costs : array [classes, classes]
        `costs[i][j]` is the cost of deciding `classes_[j]` when the truth is `classes_[i]`.
        With costs, `predict` gives the class of least expected cost.
    class_shares : mapping from class to share, or sequence
        Those of the population, if the training sample was balanced. Predictions are adjusted to them.
    draws : int
        The number of plausible networks behind the intervals. 0 fits faster and gives no intervals.
    random_state : int, RandomState or None
        Seeds those draws. Probabilities do not depend on it.

    Attributes
    ----------
    classes_ : the classes that occur in `y`, sorted.
    network_ : the fitted `Network`. The default model's may end with a hidden variable, which has no column.
    target_ : the target's name in that network.
    losses_ : the training loss at each step of tuning; empty for counted tables.
    n_rows_ : the number of training rows, or of the cases that weighted rows count as.
    cuts_ : the cut points of each numeric column; for dates, in days since 1970.
    n_features_in_, feature_names_in_ : as in scikit-learn.
    """

    _rows: np.ndarray | None = None

    def __init__(
        self,
        structure: str | Structure | Iterable[tuple[str, str]] = "auto",
        *,
        objective: str | Objective = "auto",
        k: int | None = None,
        prior: float | None = None,
        bins: int | str = "auto",
        cuts: Mapping[Any, Iterable[float]] | None = None,
        categorical: Iterable[Any] | None = None,
        gaps: Literal["auto", "random"] = "auto",
        monotonic_cst: Any = None,
        weighting: Weighting = "frequency",
        unknown: Unknown = "missing",
        costs: Any = None,
        class_shares: Any = None,
        draws: int = DEFAULT_DRAWS,
        random_state: Any = 0,
    ) -> None:
        self.structure = structure
        self.objective = objective
        self.k = k
        self.prior = prior
        self.bins = bins
        self.cuts = cuts
        self.categorical = categorical
        self.gaps = gaps
        self.monotonic_cst = monotonic_cst
        self.weighting = weighting
        self.unknown = unknown
        self.costs = costs
        self.class_shares = class_shares
        self.draws = draws
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, progress: Progress | None = None) -> Self:
        """Learn bins, graph and tables. Rows without a class are left out, with a notice.

        `sample_weight` has a weight for each row: see `weighting`. `progress` is called with the number of tuning
        steps just made.
        """
        return self._fit(inputs.training_table(X, y, sample_weight), progress=progress)

    @available_if(settings.counts_tables)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to counted tables. The first call learns bins and graph; later ones may bring new categories."""
        if sample_weight is not None and self.weighting == "sampling":
            raise JaxbnError("Sampling weights are scaled over all rows at once, so use fit, and not partial_fit.")
        if not hasattr(self, "_model"):
            if classes is not None:
                y = pd.Series(y).astype(pd.CategoricalDtype(sorted({*classes, *pd.Series(y).dropna()})))
            declared = classes is not None or target_cells(y).dtype == "category"
            return self._fit(inputs.training_table(X, y, sample_weight, declared), batch=declared)
        if not isinstance(self._model, CountedModel) or not self.n_rows_:
            raise JaxbnError("This model's tables were tuned or given, so it has no counts to add to; fit it again.")
        table = inputs.training_table(X, y, sample_weight, batch=True)
        frame, labels = table.weighted(self.weighting, batch=True)
        frame = as_trained(self._source.aligned(frame, table.named), self._known())
        model, data = streaming.encoded(self._model, frame, labels, isinstance(self.structure, Structure))
        self._rows = None
        weights = None if labels.cases is None else labels.cases[labels.codes >= 0]
        return self._adopt(model.with_rows(data, weights), self._source)

    @classmethod
    def from_network(cls, network: Network, target: str, n: int | None = None, **options: Any) -> Self:
        """A classifier with a network's own tables. Given the `n` rows behind them, it has intervals."""
        self = cls(network.structure, objective="likelihood", **options)
        model = CountedModel.given(network, target, None if n is None else check_n(n), self.draws, self._seed())
        return self._adopt(model, inputs.Source([column.name for column in model.columns], True, {}))

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _fit(self, table: inputs.TrainingTable, batch: bool = False, progress: Progress | None = None) -> Self:
        frame, labels = table.weighted(self.weighting, batch)
        named = table.named
        recipe = settings.Recipe.of(self.get_params(deep=False))
        if not named and isinstance(self.structure, Structure):
            names = [name for name in self.structure.variables if name != labels.name]
            frame = frame.set_axis(names, axis=1) if len(names) == frame.shape[1] else frame
        frame = judged(frame, self._label_columns(frame))
        plan = design(frame, labels, recipe, self.get_params(deep=False))
        class_settings.check_costs(self.costs, plan.classes, labels.declared)
        if self.class_shares is not None:
            class_settings.shares_for(self.class_shares, plan.classes)
        model = training.trained(plan, recipe, self.costs, self.draws, self._seed(), progress)
        # For the methods that sample, which take no weights. They are never saved or pickled.
        self._rows = plan.data.astype(np.int16) if plan.weights is None else None
        return self._adopt(model, inputs.Source(list(frame.columns), named, dialect_of(frame)))

    def _label_columns(self, frame: pd.DataFrame) -> list[str]:
        """The columns whose cells the settings declare to be labels, though they may look like numbers."""
        names = inputs.column_names(frame, () if self.categorical is None else self.categorical)
        states = self.structure.states if isinstance(self.structure, Structure) else {}
        return [*names, *(name for name in frame if any(map(is_label, states.get(name, ()))))]

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[rows, classes]`, in the order of `classes_`. An impossible row is NaN, with a notice."""
        data = self._encode(X)
        return self._adjusted.proba(data)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, which does not underflow."""
        data = self._encode(X)
        return self._adjusted.proba(data, log=True)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class, or with `costs` the cheapest. An impossible row gets None."""
        proba = self.predict_proba(X)
        return decisions.labels(self.classes_, proba, self._costs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`. A class in `y` may be spelt another way than in training, as "1" for 1."""

        def positions(labels: Any) -> np.ndarray:
            codes, found = distinct(target_cells(labels))
            return recode(codes, match(found, self.classes_.tolist()))

        predicted = positions(self.predict(X))
        truth = positions(y)
        if (truth < 0).all():
            raise JaxbnError(f"No value of y is one of the classes {listing(self.classes_.tolist())}.")
        return float(accuracy_score(np.where(truth < 0, -2, truth), predicted, sample_weight=sample_weight))

    def predict_interval(
        self, X: Any, level: float = 0.95, method: str | Method = "auto"
    ) -> tuple[np.ndarray, np.ndarray]:
        """`lower, upper`, each `[rows, classes]`.

        The default model's bound the real probability among cases like the row, and allow for what its terms and bins
        leave out. A counted model's bound the probability that its bins and graph would give with unlimited training
        data. docs/intervals.md has the methods.
        """
        return self._predict_all(self._encode(X), level, method)[1:]

    def predict_table(
        self,
        X: Any,
        level: float | None = 0.95,
        method: str | Method = "auto",
        progress: Progress | None = None,
        *,
        decide: bool = False,
    ) -> pd.DataFrame:
        """`prediction`, then `p_<class>`, `lower_<class>` and `upper_<class>` for each class, as a frame.

        `level=None` leaves out the intervals, and `decide` adds that method's columns. `progress` is called with the
        number of rows in each finished batch.
        """
        data = self._encode(X)
        costs = self._costs
        found: Any
        if level is None and not decide:
            found = (self._adjusted.proba(data),)
        else:
            found = self._predict_all(data, 0.95 if level is None else level, method, progress)
        table = decisions.prediction_table(self.classes_, found, costs)
        if decide:
            made = decisions.weighed(found[0], found[1], found[2], costs)
            table |= {name: made[name].to_numpy() for name in ("expected_cost", "settled")}
        return pd.DataFrame(table, index=X.index if isinstance(X, pd.DataFrame) else None, copy=False)

    def decide(self, X: Any, level: float = 0.95, method: str | Method = "auto") -> pd.DataFrame:
        """The `decision` of least `expected_cost`, and whether it is `settled`: the same across the whole interval.

        Without `costs`, every mistake costs 1. Refer the cases that are not settled.
        """
        table = self.predict_table(X, level, method, decide=True).rename(columns={"prediction": "decision"})
        return table[["decision", "expected_cost", "settled"]]

    def explain(self, X: Any, state: Any = None, against: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        """Each row's log-odds of `state` against another class, as the prior and a line for each table.

        A row's `contribution`s add up to log(P(state) / P(against)). Each has `lower` and `upper` ends and the training
        `cases` behind it. A missing value's line has the `information` that it would bring, and `find_out` marks the
        best. With two classes `state` is by default the second; otherwise the most probable, against the next.
        """
        data = self._encode(X)
        self._model.check_level(level)
        asked = [
            None if name is None else class_settings.class_position(name, self.classes_) for name in (state, against)
        ]
        return reasons.explain(self._adjusted, data, asked, level)

    def evidence(self, most: int | None = None, level: float = 0.95) -> pd.DataFrame:
        """Each class's probability and interval when only one value is known, for the `most` telling columns."""
        return overview.evidence(self._adjusted, most, lambda data: self._predict_all(data, level, "auto"))

    def thinnest_cells(self, most: int = 10) -> pd.DataFrame:
        """The combinations of values that the fewest training rows had, one for each table."""
        return overview.thinnest_cells(self._adjusted, most)

    def expected_cases(self, X: Any) -> np.ndarray:
        """P(x) N for each row. Egmont-Petersen et al. (2005) trust their interval only where it is above 5."""
        data = self._encode(X)
        with jax.enable_x64(True):
            return np.asarray(expected_cases(self.network_, self.target_, data, self.n_rows_))

    def encode(self, X: Any, y: Any = None) -> np.ndarray:
        """Rows as `data` for `network_`, binned as the model bins them. Without `y`, the target is missing."""
        data = self._encode(X).astype(np.int32, order="C")
        structure = self._model.structure
        if y is not None:
            classes = encode_states(self.target_, pd.Series(y), structure.states[self.target_], "error")
            if len(classes) != len(data):
                raise JaxbnError(f"X has {plural(len(data), 'row')} but y has {len(classes):,}.")
            data[:, structure.index(self.target_)] = classes
        return data

    def read_table(self, path: PathLike, **options: Any) -> pd.DataFrame:
        """Read a file of cases. Where its few rows leave a number's spelling open, it is the training file's."""
        return read_table(path, known=self._known(), **options)

    def read_batches(self, path: PathLike, **options: Any) -> Iterator[pd.DataFrame]:
        """`read_table` a part at a time, for a file larger than memory."""
        return read_batches(path, known=self._known(), **options)

    def _known(self) -> Known:
        check_is_fitted(self)
        columns = self._model.columns
        return Known(
            {column.name: column.ordinary if column.cuts is None else () for column in columns},
            self._source.dialect,
            {column.name: column.seen for column in columns},
        )

    @property
    def network_(self) -> Network:
        check_is_fitted(self)
        return self._model.network()

    def save(self, path: PathLike) -> None:
        """Write a model file, atomically."""
        check_is_fitted(self)
        saved = settings.to_json(self.get_params(deep=False), self._model)
        model_file.write(path, self._model, {"settings": saved, **self._source._asdict()})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a model file. It predicts as the saved model did."""
        model, fields = model_file.read(path)
        try:
            source = inputs.Source(list(fields["inputs"]), fields["named"], dict(fields["dialect"]))
            return cls(**settings.from_json(fields["settings"], model))._adopt(model, source)
        except (LookupError, TypeError, ValueError) as error:
            raise model_file.damaged(path, error) from None

    def _adopt(self, model: Model, source: inputs.Source) -> Self:
        self._model = model
        self._source = source
        self.classes_ = model.classes
        self.target_ = model.target
        self.n_features_in_ = len(source.inputs)
        self.n_rows_ = round(model.table_rows.max())
        self.losses_ = model.losses if isinstance(model, TunedModel) else np.zeros(0)
        self.cuts_ = {column.name: column.cuts for column in model.columns if column.cuts is not None}
        self.__dict__.pop("feature_names_in_", None)
        if source.named:
            self.feature_names_in_ = np.array(source.inputs, object)
        return self

    def _encode(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._model.encode(self._values(X), self.unknown)

    def _values(self, X: Any) -> pd.DataFrame:
        """X under training's column names, with its cells read by training's verdicts."""
        return as_trained(self._source.aligned(*inputs.features(X)), self._known())

    @property
    def _costs(self) -> np.ndarray | None:
        return class_settings.costs_for(self.costs, self.classes_)

    @property
    def _adjusted(self) -> Model:
        check_is_fitted(self)
        if self.class_shares is None:
            return self._model
        return self._model.for_shares(class_settings.shares_for(self.class_shares, self.classes_))

    def _predict_all(
        self, data: np.ndarray, level: float, method: str | Method, progress: Progress | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._adjusted.interval(data, level, method, self._rows, progress)

    def __getattr__(self, name: str) -> Any:
        if name == "partial_fit":  # hidden from a tuned model, whose user should learn why
            settings.counts_tables(self)
        return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_rows"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags
