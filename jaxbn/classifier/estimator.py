"""`BNClassifier`, the scikit-learn estimator through which most users meet the library.

The code for fitting and explaining is imported by the methods that use it, so that predicting does not wait for it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar, cast

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jaxbn import _reduced
from jaxbn.classifier import class_settings, decisions, settings
from jaxbn.classifier.fitted.counted import CountedModel
from jaxbn.classifier.fitted.model import REFUSAL, ByClass, Model
from jaxbn.classifier.fitted.tuned import TunedModel
from jaxbn.classifier.state import FittedState
from jaxbn.classifier.storage import model_file
from jaxbn.core.learning.counts import check_n
from jaxbn.core.model.encoding import Unknown, encode_states
from jaxbn.core.model.frames import notice_other_order
from jaxbn.core.model.network import Network
from jaxbn.core.model.shapes import Data
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.values import distinct, match, recode
from jaxbn.core.numerics.chunks import Progress
from jaxbn.errors import JaxbnError, listing, notify, plural
from jaxbn.methods.intervals.protocol import DEFAULT_DRAWS, Method
from jaxbn.methods.tuning.objectives import Objective, mccl
from jaxbn.tables.columns import inputs
from jaxbn.tables.columns.classes import target_cells
from jaxbn.tables.columns.weights import Weighting, read_weights
from jaxbn.tables.io.files import PathLike, read_bytes, replacing
from jaxbn.tables.io.tables import read_batches, read_table


class BNClassifier(ClassifierMixin, BaseEstimator):
    r"""A Bayesian-network classifier with an interval on every prediction.

    The class $c$ and the features $x$ are the variables of a discrete Bayesian network, so

    $$P(c \mid x) \propto \prod_{v} P(v \mid \text{parents of } v)$$

    where $v$ runs over the class and every feature, and each factor is one cell of that variable's table. `fit` bins
    the numeric columns, learns the graph, and then finds the tables in one of two ways. A *counted* model takes the
    smoothed frequencies of the training rows, and fits by EM where gaps need it. A *tuned* model optimises an objective
    of classification. The default model is tuned for the maximum collective conditional likelihood (MCCL), which is the
    least log loss.

    `X` is a pandas or Polars frame, or an array, of categories and numbers. Missing values are summed out, unless
    training shows that a column's blanks are evidence.

    The root of TAN's tree is the feature with the fewest gaps. Ties go to the one that tells most about the class, so
    the order of the columns changes nothing.

    `costs` may be a frame, whose labels are matched to the classes. Labels are required if more than two classes have a
    declared order that is not sorted. scikit-learn's `cross_val_predict` replaces the classes by numbers. When you use
    it, give `class_shares` and `costs` as lists, in the sorted order of the classes.

    Args:
        structure: The graph: "auto", "kdb", "tan", "naive", "search", a list of (parent, child) pairs, or a
            `Structure`. In the named graphs the class is a parent of every feature. "naive" has no other edge, "tan"
            adds a tree over the features, "kdb" gives each feature up to `k` others as parents, and "search" adds the
            edges that `learn_structure` finds by BIC. "auto" is "kdb" for MCCL or if `k` is given, and otherwise
            "tan". In a graph of your own, the target is the variable named `y.name`.
        objective: "auto", "mccl", "likelihood", "weighted_error", "blend", "margin", or a function of
            `(network, batch)`. "likelihood" counts the tables, and the others tune them. "auto" is "mccl", unless a
            `prior` is given, when it is "likelihood".
        k: For "kdb", the most features among a feature's parents. By default it is 2 in a counted model, and as many
            as help in a tuned one.
        max_features: The most columns that the model may use. The fit keeps those whose main effects together predict
            best, and a later table needs no others. It finds them by backward elimination, so of two that say the same,
            one stays. A column that matters only in an interaction is not found.
        interactions: True lets the fit find any interaction, and False none. Or give the only groups of columns that
            may interact, such as `[("age", "income")]`.
        prior: What is added to every count of a counted table: 0.5 by default, and 0 for maximum likelihood.
        bins: The most bins for a numeric column, or "auto".
        cuts: Your own bins, as a mapping from a column of numbers or dates to its cut points. Each bin includes its
            upper end.
        categorical: The columns whose every value is a category, even if they look like numbers or identifiers. Their
            categories are all named in the model, whereas other columns' rare ones are pooled.
        special_codes: A mapping from a column of numbers to the values that are no measurements, such as
            `{"months": [-1]}`. Each gets a state of its own, off the scale. In other columns, a tuned model finds them.
        gaps: With "auto", a tuned model gives a blank cell a state in the columns where that predicts better than
            summing it out, and under monotone constraints in all that had blanks in training. With "state", every
            column has such a state, so every row can be scored from `effects` and in SQL. With "random", a blank is
            always summed out, as an absent column is.
        monotonic_cst: A mapping from column to 1 or -1, or one of 1, -1 and 0 for each column. The second class's
            probability then never falls (1) or never rises (-1) as the column rises, in any row that has no value to
            sum out.
        weighting: What `sample_weight` and copies of a row mean. With "frequency" they are numbers of cases. With
            "sampling" they are only relative, and count as the effective number of rows, however they are scaled.
            "auto" takes them as frequencies if such rows could recur so often, and otherwise as relative.
        unknown: How prediction treats a category that training never saw: as "missing", or as an "error".
        costs: An array `[classes, classes]`, in which `costs[i][j]` is the cost of deciding `classes_[j]` when the
            truth is `classes_[i]`. With costs, `predict` gives the class of least expected cost.
        class_shares: The population's class shares, if the training sample was balanced: a mapping from class to
            share, or a sequence in the order of `classes_`. Predictions are adjusted to them.
        draws: The number of plausible networks behind the intervals. With 0, fitting is faster and there are no
            intervals.
        random_state: An integer, a `RandomState` or None, which seeds those draws. Probabilities do not depend on it.

    Attributes:
        classes_: The classes that occur in `y`, sorted.
        network_: The fitted `Network`. The default model's may end with a hidden variable, which has no column.
        target_: The target's name in that network.
        losses_: The training loss at each step of tuning. It is empty for counted tables.
        n_rows_: The number of training rows, or of the independent cases that weighted or grouped rows count as.
        cuts_: The cut points of each numeric column. For dates, they are in days since 1970.
        used_features_: The names of the columns that the model reads, in the order of the training table.
        n_features_in_: The number of columns in the training table.
        feature_names_in_: The names of those columns, if they had names.

    Examples:
        The examples count their tables, which is quickest. Leave out `objective` for the default model.

        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
        >>> flower = X.loc[[70]]
        >>> model.predict(flower).tolist()
        [1]
        >>> model.predict_proba(flower).round(2).tolist()
        [[0.0, 0.78, 0.22]]
        >>> lower, upper = model.predict_interval(flower)
        >>> bool(lower[0, 1] < 0.5 < upper[0, 1])  # The training rows leave its species in doubt.
        True

    References:
        Egmont-Petersen, Feelders and Baesens (2005), for intervals on a network's predictions. Wijayatunga, for tuning
        its tables.
    """

    fitted_: FittedState
    """The whole result of the fit. It is for jaxbn's own evaluation and command line, and may change."""
    classes_: np.ndarray
    target_: str
    losses_: np.ndarray
    n_rows_: int
    cuts_: dict[str, tuple[float, ...]]
    used_features_: list[str]
    n_features_in_: int
    feature_names_in_: np.ndarray

    def __init__(
        self,
        structure: str | Structure | Iterable[tuple[str, str]] = "auto",
        *,
        objective: str | Objective = "auto",
        k: int | None = None,
        max_features: int | None = None,
        interactions: bool | Iterable[Iterable[Any]] = True,
        prior: float | None = None,
        bins: int | str = "auto",
        cuts: Mapping[Any, Iterable[float]] | None = None,
        categorical: Iterable[Any] | None = None,
        special_codes: Mapping[Any, Iterable[float]] | None = None,
        gaps: settings.Gaps = "auto",
        monotonic_cst: Any = None,
        weighting: Weighting = "auto",
        unknown: Unknown = "missing",
        costs: Any = None,
        class_shares: Any = None,
        draws: int = DEFAULT_DRAWS,
        random_state: Any = 0,
    ) -> None:
        self.structure = structure
        self.objective = objective
        self.k = k
        self.max_features = max_features
        self.interactions = interactions
        self.prior = prior
        self.bins = bins
        self.cuts = cuts
        self.categorical = categorical
        self.special_codes = special_codes
        self.gaps = gaps
        self.monotonic_cst = monotonic_cst
        self.weighting = weighting
        self.unknown = unknown
        self.costs = costs
        self.class_shares = class_shares
        self.draws = draws
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, progress: Progress | None = None
    ) -> Self:
        """Learns the bins, the graph and the tables.

        As in scikit-learn, `y` and the weights are paired with the rows of `X` by position, whatever their index.

        Args:
            X: The features, with a row for each case.
            y: Each row's class. Rows without one are left out, with a notice. If having a class follows a feature, a
                counted model fits them by EM instead.
            sample_weight: A weight for each row, whose meaning is set by `weighting`.
            groups: A value for each row, or the name of a column, which is then not a feature. The rows of a group,
                such as one patient's visits, are not independent. Predictions are for a new group. By default, an
                identifier that repeats is taken as the group.
            progress: A function that is called with the number of tuning steps just made.

        Returns:
            This classifier, fitted.

        Raises:
            JaxbnError: If a setting is not valid, or the table has nothing to learn from.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> model.classes_.tolist(), model.n_rows_
            ([0, 1, 2], 150)
        """
        from jaxbn.classifier import fitting

        params = params_for_fitting(self)
        is_counted = hasattr(self, "partial_fit")
        table = inputs.training_table(X, y, sample_weight, groups, quiet=is_counted)
        may_use_unlabelled = is_counted and bool(table.unlabelled.any())
        # Weights cannot set the class shares if some rows have no class.
        rows = fitting.training_rows(params, table, by_class=not may_use_unlabelled)
        fitted = fitting.fit_rows(params, rows, progress)
        if may_use_unlabelled:
            fitted = fitting.with_unlabelled(fitted, table, rows)
        return adopt(self, fitted)

    @available_if(settings.counts_tables)
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, groups: Any = None
    ) -> Self:
        """Adds a batch of rows to counted tables. A tuned model does not have this method.

        The first call learns the bins and the graph. Later calls keep them, but may bring new categories and classes.
        Rows are not kept, so those with gaps are counted table by table, and not fitted by EM as in `fit`. There is a
        notice if a batch shows that this is biased.

        A rare category is named once enough people have had it, and its earlier rows stay in the pool. After a second
        call, `drift` no longer compares the score.

        Counts are exact up to $2^{31} - 1$ in a cell. Past 65,536 rows, groups of rows share their random weights,
        which adds an error of about 2% to an interval's width. `fit_file` counts in the same way.

        Args:
            X: The batch's features.
            y: The batch's classes.
            classes: All the classes, in case the first batch lacks some. Only the first call reads it.
            sample_weight: How many cases each row stands for.
            groups: Each row's group, as for `fit`. Keep all rows of a group in one batch.

        Returns:
            This classifier, with the rows added.

        Raises:
            JaxbnError: If the weights are relative, or the model has no counts to add to.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood")
            >>> model.partial_fit(X[::2], y[::2]).n_rows_
            75
            >>> model.partial_fit(X[1::2], y[1::2]).n_rows_
            150
        """
        from jaxbn.classifier import fitting, streaming

        params = params_for_fitting(self)
        if sample_weight is not None and self.weighting == "sampling":
            raise JaxbnError(streaming.RELATIVE_WEIGHTS)
        if not hasattr(self, "fitted_"):
            if classes is not None:
                y = pd.Series(y)
                y = y.astype(pd.CategoricalDtype(sorted({*classes, *y.dropna()})))
            # If the classes are declared, this batch need not have them all.
            declared = classes is not None or target_cells(y).dtype == "category"
            table = inputs.training_table(X, y, sample_weight, groups, batch=declared)
            return adopt(self, fitting.first_batch(params, table, may_lack_classes=declared))
        if self.fitted_.model.is_tuned or not self.n_rows_:
            raise JaxbnError("This model's tables were tuned or given, so it has no counts to add to; fit it again.")
        if self.fitted_.model.factors is not None:
            raise JaxbnError("This model's weights set its class shares, so it cannot take more rows; fit it again.")
        table = inputs.training_table(X, y, sample_weight, groups, batch=True)
        widened, batch = fitting.next_batch(params, self.fitted_, table, independent=False)
        model = streaming.counted(cast(CountedModel, widened.model), batch)
        return adopt(self, replace(widened, model=model))

    @classmethod
    def from_network(cls, network: Network, target: str, n: int | None = None, **options: Any) -> Self:
        """Makes a classifier that predicts with a network's own tables, and needs no fitting.

        Its intervals rest on the counts that a sample of `n` rows would be expected to give. It has no training rows,
        so in `effects` and `explain` the network's marginals stand in for them.

        Args:
            network: The network, whose other variables are the features.
            target: The name of the variable to predict.
            n: The number of rows that the tables were estimated from. Without it there are no intervals.
            **options: Other settings of `BNClassifier`, such as `costs`.

        Returns:
            A fitted classifier.

        Raises:
            JaxbnError: If the target is not a variable, a table has a row that no data reached, or `n` is given with
                `draws=0`.

        Examples:
            >>> import jaxbn
            >>> network = jaxbn.example_network("fig1")
            >>> model = jaxbn.BNClassifier.from_network(network, "Payment", n=100)
            >>> model.feature_names_in_.tolist()
            ['Income', 'Deposit', 'Security', 'Housing']
        """
        self = cls(network.structure, objective="likelihood", **options)
        rows = None if n is None else check_n(n)
        model = CountedModel.given(network, target, rows, self.draws, settings.seed_of(self.random_state))
        source = inputs.Source([column.name for column in model.columns], named=True, dialect={})
        return adopt(self, FittedState(model, source))

    def predict_proba(self, X: Any) -> ByClass:
        """Predicts each class's probability, summing out any missing values.

        Args:
            X: The cases to predict.

        Returns:
            An array `[rows, classes]`, in the order of `classes_`. A row that the tables find impossible is NaN, with
            a notice. So is a row with a missing value, in the rare model whose fit finds that it cannot sum one out.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> model.predict_proba(X.loc[[0, 70]]).round(2).tolist()
            [[1.0, 0.0, 0.0], [0.0, 0.78, 0.22]]
        """
        return self.predictor_.proba(self._encode(X))

    def predict_log_proba(self, X: Any) -> ByClass:
        """Predicts the logarithm of each class's probability, which does not underflow as `predict_proba` can.

        Args:
            X: The cases to predict.

        Returns:
            An array `[rows, classes]` of natural logarithms, in the order of `classes_`.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> model.predict_log_proba(X.loc[[0]])[0, 1:].round(1).tolist()  # The two classes that it is not.
            [-7.7, -7.1]
        """
        return self.predictor_.proba(self._encode(X), log=True)

    def predict(self, X: Any) -> np.ndarray:
        """Predicts the most probable class or, with `costs`, the class of least expected cost.

        Args:
            X: The cases to predict.

        Returns:
            An array `[rows]` of classes. A row that is NaN in `predict_proba` gets None.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> model.predict(X.loc[[0, 60, 120]]).tolist()
            [0, 1, 2]
        """
        proba = self.predict_proba(X)
        return decisions.decided_classes(self.classes_, proba, class_settings.costs_for(self.costs, self.classes_))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measures the accuracy of `predict`.

        Args:
            X: The cases to predict.
            y: Their true classes. A class may be spelt another way than in training, as "1" for 1. Rows without
                one are left out, with a notice.
            sample_weight: A weight for each row. As in `fit`, the default is any column `(weight)`.

        Returns:
            The share of the rows, or of their weight, that is predicted rightly.

        Raises:
            JaxbnError: If no value of `y` is one of the classes.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> round(model.score(X, y), 2)
            0.99
        """
        table = inputs.training_table(X, y, sample_weight, batch=True)
        labels = table.labels
        positions = match(labels.classes.tolist(), self.classes_.tolist())
        truth = recode(labels.codes, positions)
        if (truth < 0).all():
            raise JaxbnError(f"No value of y is one of the classes {listing(self.classes_.tolist())}.")
        codes, predicted = distinct(pd.Series(self.predict(X)))
        decided = recode(codes, match(predicted, self.classes_.tolist()))
        is_right = (truth >= 0) & (decided == truth)
        return float(np.average(is_right, weights=read_weights(table.weights, labels.codes >= 0)))

    def predict_interval(self, X: Any, level: float = 0.95, method: str | Method = "auto") -> tuple[ByClass, ByClass]:
        """Gives an interval on each class's probability.

        The default model's interval bounds the real probability among cases like the row, and allows for what the
        model's terms and bins leave out. A counted model's bounds the probability that its bins and graph would give
        with unlimited training data.

        A counted model's own interval is widened, if necessary, to hold the prediction. An end within 0.01 of 0 or 1
        moves to that value if the estimates from the unsmoothed counts are exactly that value, or are 0/0, since the
        data cannot rule it out then. The function `jaxbn.predict_interval` sees only networks, so it makes neither
        adjustment.

        That interval holds those of two families of priors, as in `plausible_networks`. In the second family, `prior`
        takes the place of the 1/2. Where Jeffreys' interval is the wider on both sides, a small change of `prior` moves
        neither end. A model file of format 2 or 3 holds only one family, and keeps the intervals that it had when it
        was saved.

        The method "conditional" needs the training rows, and so do the other NumPyro methods if those rows have gaps. A
        saved model does not hold its rows.

        Args:
            X: The cases to predict.
            level: How often an interval is meant to cover that probability.
            method: "auto" for the model's own method, or the name of another, or a function as for `interval`.
                docs/intervals.md describes the methods.

        Returns:
            The lower ends and the upper ends, each an array `[rows, classes]` in the order of `classes_`.

        Raises:
            JaxbnError: If the method does not fit this kind of model, or there are too few `draws` for the level. A
                model from `from_network` has no intervals unless it was given `n`. With `class_shares` and more than
                two classes, only the model's own method applies. Methods that need the training rows do not apply to a
                fit with sample weights.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> lower, upper = model.predict_interval(X.loc[[0, 70]])
            >>> (upper - lower < 0.2)[:, 1].tolist()  # The model is sure of the first flower, but not of the second.
            [True, False]
        """
        _, lower, upper = self.predictor_.interval(self._encode(X), level, method, rows=self.fitted_.rows)
        return lower, upper

    def predict_table(
        self,
        X: Any,
        level: float | None = 0.95,
        method: str | Method = "auto",
        progress: Progress | None = None,
        *,
        decide: bool = False,
    ) -> pd.DataFrame:
        """Gives the predictions, probabilities and intervals together, as a frame.

        Args:
            X: The cases to predict.
            level: The level of the intervals. None leaves them out, unless `decide` needs them, when it means 0.95.
            method: The interval method, as for `predict_interval`.
            progress: A function that is called with the number of rows in each finished batch of intervals.
            decide: Whether to add the columns `expected_cost` and `settled`, as the method `decide` gives them.

        Returns:
            A frame with the index of `X`. Its columns are `prediction`, and then `p_<class>`, `lower_<class>` and
            `upper_<class>` for each class.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> model.predict_table(X.loc[[0, 70]]).columns[:4].tolist()
            ['prediction', 'p_0', 'lower_0', 'upper_0']
            >>> model.predict_table(X.loc[[0, 70]], level=None).round(2)
                prediction  p_0   p_1   p_2
            0            0  1.0  0.00  0.00
            70           1  0.0  0.78  0.22
        """
        data = self._encode(X)
        costs = class_settings.costs_for(self.costs, self.classes_)
        if level is None and not decide:
            table = decisions.prediction_table(self.classes_, costs, p=self.predictor_.proba(data))
        else:
            level = 0.95 if level is None else level
            proba, lower, upper = self.predictor_.interval(data, level, method, self.fitted_.rows, progress)
            table = decisions.prediction_table(self.classes_, costs, p=proba, lower=lower, upper=upper)
        if decide:
            decided = decisions.weighed(proba, lower, upper, costs)
            table |= {name: decided[name].to_numpy() for name in ("expected_cost", "settled")}
        return pd.DataFrame(table, index=X.index if isinstance(X, pd.DataFrame) else None, copy=False)

    def decide(self, X: Any, level: float = 0.95, method: str | Method = "auto") -> pd.DataFrame:
        r"""Takes the decision of least expected cost, and says whether the intervals settle it.

        The expected cost of deciding class $j$ is

        $$\sum_i P(i \mid x) \, C_{ij}$$

        where $C$ is `costs`. Without `costs`, every mistake costs 1. A decision is settled if it stays the cheapest
        for all probabilities within the intervals that sum to 1. Refer the cases that are not settled.

        Args:
            X: The cases to decide.
            level: The level of the intervals.
            method: The interval method, as for `predict_interval`.

        Returns:
            A frame with the index of `X`, and the columns `decision`, `expected_cost` and `settled`.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> model.decide(X.loc[[0, 70]]).round(2)
                decision  expected_cost  settled
            0          0           0.00     True
            70         1           0.22    False
        """
        table = self.predict_table(X, level, method, decide=True).rename(columns={"prediction": "decision"})
        return table[["decision", "expected_cost", "settled"]]

    def explain(self, X: Any, state: Any = None, against: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        r"""Splits each row's log-odds into the prior and a contribution from each value.

        A contribution is what a value does to the log-odds, against the training population: its column's effect, and
        an even share of each interaction, as `effects` lists them. It is the value's Shapley value, and depends on
        neither the graph's order nor the columns' names. A row's contributions add up to

        $$\log \frac{P(\text{state} \mid x)}{P(\text{against} \mid x)}$$

        Changing one column alone moves its main effect $m$ and the whole of its pairs' interactions $i$, while its
        contribution is $m + i/2$. If $m$ and $i$ are uncorrelated, the change and the contribution have a correlation
        of at least 0.943. It can be lower where the interacting columns depend on one another, and in rows with gaps.

        Args:
            X: The cases to explain.
            state: The class whose odds are explained, or one for each row, such as `predict(X)`. By default it is the
                second of two classes, or the most probable of more.
            against: The class that it is compared with, or one for each row. By default it is the most probable of
                the others.
            level: The level of each contribution's interval.

        Returns:
            A frame with a line for each reason. `row` is the case's position. It counts from 0, whereas
            `jaxbn predict --reasons` counts from 1. `state` and `against` are the classes compared. `column` and
            `value` name the reason, and `given` has the values that it interacts with. The `contribution` has `lower`
            and `upper` ends, and the training `cases` behind it. A counted model's `cases` leave out the rows that
            lacked one of the column's parents. A row's first line is the "(prior)".

            If a row has missing values, the line "(gaps)" has what the model infers about them from the rest, and its
            `value` names their columns. A missing value's own line has the `information`, in bits, that the value is
            expected to bring, and `find_out` marks the most informative in each row. A blank that has a state gets
            such a line beside the line of its contribution.

        Raises:
            JaxbnError: If `state` or `against` is not a class, or they are the same.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> reasons = model.explain(X.loc[[70]], state=1, against=2)
            >>> reasons[["column", "contribution"]].round(2)
                          column  contribution
            0            (prior)          0.25
            1  sepal length (cm)          0.56
            2   sepal width (cm)          1.30
            3  petal length (cm)         -1.37
            4   petal width (cm)          0.50
        """
        from jaxbn.classifier.explanation import reasons

        data = self._encode(X)
        self.fitted_.model.check_level(level)
        compared = [class_settings.class_of_each_row(names, self.classes_, len(data)) for names in (state, against)]
        return reasons.explain(
            self.predictor_.for_effects, data, np.stack(compared, 1), level, self.fitted_.source.inputs
        )

    def effects(
        self,
        state: Any = None,
        against: Any = None,
        *,
        reference: Mapping[Any, Any] | None = None,
        level: float = 0.95,
        scale: str = "log_odds",
        points_to_double: float = 20,
        base_score: float = 600,
        base_odds: float = 50,
    ) -> pd.DataFrame:
        r"""Writes the model out as a table: a baseline, each column's adjusted effect, and each interaction.

        A complete case $x$ matches one line of each term, and those lines add up to its log-odds:

        $$\log \frac{P(\text{state} \mid x)}{P(\text{against} \mid x)}
        = f_0 + \sum_j f_j(x_j) + \sum_{j<k} f_{jk}(x_j, x_k) + \dots$$

        Each term but the baseline $f_0$ averages zero over the training values of any one of its columns. So an effect
        compares a value with the training population, unless its column is given a `reference`.

        A model may have $2^{15}$ interactions, with $2^{28}$ numbers over all their cells, classes and draws. Past
        that, this method and `explain` raise `TooLargeError`.

        Args:
            state: The class whose odds are given. By default it is the second of two classes, or each in turn of more.
            against: The class that it is compared with. By default it is the commonest of the others.
            reference: For some columns, the value that their effects are against, such as `{"arm": "placebo"}`. A
                number stands for its bin. The lines still add up, and the frame gains `reference` and `p_value`.
            level: The level of the intervals.
            scale: "log_odds"; "odds_ratio", whose lines multiply to the odds; or "points", whose lines add up to a
                score that rises with the odds of `state`.
            points_to_double: The points that double the odds.
            base_score: The score of a case with the `base_odds`.
            base_odds: The odds of `state` at the `base_score`.

        Returns:
            A frame with the baseline, then a line for each value of each column, then one for each cell of each
            interaction. Interactions under 0.00002 in log-odds are left out as rounding error.

            `state` and `against` are the classes compared. `term` names the line's term, and `order` is that term's
            number of columns. `column` and `value` say which cases a line is for, with `column_2`, `value_2` and so
            on in an interaction. The `effect` has `lower` and `upper` ends, and `scale` names their scale.

            `kind` is "baseline", "interaction", "category", "bin", "date", "number" for a bin named by its one value,
            "code" for a special code, "pool" for the rare categories, or "blank". A bin holds the numbers `above` one
            edge and `up_to` the other. The edges of dates are in days since 1970.

            `cases` is the number of training rows with the value. `share` is the value's share of the training rows,
            and in an interaction the product of its values' shares. `importance` is the standard deviation of the
            term's log-odds under those shares. Among the columns, and among the interactions, the most important
            terms come first.

        Raises:
            JaxbnError: If `state` or `against` is not a class, they are the same, the scale is not valid, or a
                reference is not a value of its column.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> effects = model.effects(state=2, against=1)
            >>> effects.loc[2:4, ["term", "value", "effect"]].round(2)
                           term         value  effect
            2  petal width (cm)  (0.25, 1.15]   -2.11
            3  petal width (cm)  (1.15, 1.45]   -2.48
            4  petal width (cm)  (1.45, 1.95]    0.12
        """
        from jaxbn.classifier.explanation import effects

        model = self.predictor_.for_effects
        model.check_level(level)
        compared = [class_settings.class_position(name, self.classes_) for name in (state, against)]
        unit = effects.Scale(scale, points_to_double, base_score, base_odds)
        return effects.effects(model, compared, level, unit, reference)

    def contrast(
        self,
        X: Any,
        reference: Any,
        scale: str = "difference",
        state: Any = None,
        level: float = 0.95,
        average: bool = False,
        simultaneous: bool = False,
        *,
        sample_weight: Any = None,
    ) -> pd.DataFrame:
        """Compares a class's probability between cases, with an interval and a test.

        Both cases are scored in the same draws of the model, so what they share cancels. Missing values are summed out.
        A contrast describes the model, and is a causal effect only if nothing that the model lacks confounds it.

        Args:
            X: The cases.
            reference: The cases to compare them with, row by row, such as `X.assign(arm="placebo")`. Either side may
                be a single case, which is then compared with each of the others.
            scale: "difference" or "ratio" of the two probabilities, or "odds_ratio".
            state: The class whose probability is compared. By default it is the second of two.
            level: The level of the intervals.
            average: Whether to compare the two sides' mean probabilities instead. The rows are taken as given, so the
                interval is for these rows, and not for a population that they were drawn from.
            simultaneous: Whether the level is the chance that all the intervals hold together. The p-values then allow
                for the number of pairs too.
            sample_weight: With `average`, each pair's weight in the means.

        Returns:
            A frame with a line for each pair and the index of `X`, or one line for the means. It has the `estimate`,
            the `lower` and `upper` ends, and the two-sided `p_value` for the two sides being equal. `probability` and
            `reference_probability` are the two that were compared. A ratio to zero is not finite, with a notice.

        Raises:
            JaxbnError: If the sides have different numbers of rows, the scale or the class is unknown, there are over
                two classes and none is named, or the model has no intervals.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier("naive", objective="likelihood").fit(X, y)
            >>> flower = X.loc[[70]]
            >>> narrower = flower.assign(**{"petal width (cm)": 1.3})
            >>> found = model.contrast(flower, narrower, "odds_ratio", state=2).iloc[0]
            >>> bool(1 < found.lower < found.estimate), bool(found.p_value < 0.05)
            (True, True)
        """
        from jaxbn.classifier import comparing

        sides = comparing.ComparedTables(X, reference, self._encode(X), self._encode(reference))
        return comparing.contrast(
            self.fitted_, self.predictor_, sides, scale, state, level, average, simultaneous, sample_weight
        )

    def evidence(self, most: int | None = None, level: float = 0.95) -> pd.DataFrame:
        """Shows what each value says on its own: the prediction for a case of which nothing else is known.

        Args:
            most: How many columns to show, starting with the one that tells most about the class. None shows all.
            level: The level of the intervals.

        Returns:
            A frame with a line for each `column`, `value` and class, which is called `state`. It has the training
            `cases` with that value, the class's `probability` with its `lower` and `upper` ends, and the class's
            `share` when nothing is known.

        Raises:
            JaxbnError: If the model has no intervals, as with `draws=0`, or has too few draws for the level.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> model.evidence(most=1)[["column", "value", "state", "probability"]].head(3).round(2)
                         column    value  state  probability
            0  petal width (cm)  <= 0.25      0         0.97
            1  petal width (cm)  <= 0.25      1         0.01
            2  petal width (cm)  <= 0.25      2         0.01
        """
        from jaxbn.classifier.explanation import overview

        return overview.evidence(self.predictor_, most, level)

    def thinnest_cells(self, most: int = 10) -> pd.DataFrame:
        """Finds where the model rests on the fewest training rows.

        Each feature's table gives one line: the rarest combination of values that training had.

        Args:
            most: How many lines to keep, starting with the rarest.

        Returns:
            A frame with the `column`, its `value`, the parents' values that are `given`, and the training `cases`.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> model.thinnest_cells(2)[["column", "cases"]]
                          column  cases
            0  petal length (cm)      1
            1  sepal length (cm)      1
        """
        from jaxbn.classifier.explanation import overview

        return overview.thinnest_cells(self.predictor_, most)

    def expected_cases(self, X: Any) -> Float[np.ndarray, "rows"]:
        """Gives the number of training rows that are expected to be like each row.

        This is $P(x) N$, where $N$ is `n_rows_` and $x$ holds the row's values of the target's Markov blanket. For a
        row that lacks some of those, $x$ is all that it has.

        Args:
            X: The cases.

        Returns:
            An array `[rows]`.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> model.expected_cases(X.loc[[0, 70]]).round(1).tolist()
            [2.0, 0.2]

        References:
            Egmont-Petersen, Feelders and Baesens (2005), who trust their interval only where this is above 5.
        """
        from jaxbn.core.inference.evidence import expected_cases

        data = self._encode(X)
        with jax.enable_x64(True):
            return np.asarray(expected_cases(self.network_, self.target_, data, self.n_rows_))

    def drift(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        weighting: Weighting | None = None,
        alpha: float = 0.02,
        min_psi: float = 0.0,
    ) -> pd.DataFrame:
        r"""Compares new rows with the training rows, column by column and for the score. It needs no outcomes.

        The population stability index of a column is

        $$\text{PSI} = \sum_k (q_k - p_k) \log \frac{q_k}{p_k}$$

        where $p_k$ and $q_k$ are the shares of bin $k$ in training and in the new rows. An alarm needs a difference
        that chance does not explain, given the sizes of both samples and the number of columns.

        Weighted training rows stand for the population. So new rows should be drawn from that population, or have a
        `sample_weight` too. With `class_shares`, the training rows are weighted to those shares. New rows that are more
        like the unweighted sample are compared with that instead, with a notice.

        Args:
            X: The new rows, or an iterator over batches of them, as `read_batches` gives.
            sample_weight: A weight for each row, or the name of a column of weights.
            weighting: What those weights mean, as for the classifier. By default it is the model's own setting.
            alpha: The chance of a false alarm anywhere in the result that is allowed.
            min_psi: How far the PSI must exceed what chance gives for an alarm, such as 0.1.

        Returns:
            A frame with a line for "(score)" and for each `column` that the model uses. It has the `alarm`, the
            `magnitude` of the change, which is "none" for a change within chance, and the `change` in words, which
            may differ between releases. Then come `psi`, `psi_by_chance` and `p_value`, which is the smallest of the
            line's p-values, corrected for all the tests.

            The shares of rows with a gap are `gaps_training` and `gaps_new`. The share with a value that training
            never saw is `unseen`, and `unseen_values` names the commonest. `below_range` and `above_range` are the
            shares of numbers beyond the training range.

            The frame's `attrs` hold the number of `rows`, the `reference` ("training" or "population") and each line's
            `shares` by bin. docs/drift.md has the method.

        Raises:
            JaxbnError: If the model came from a network or from a file of format 2, or `X` has none of its columns.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> X["sepal length (cm)"] += 0.6
            >>> drift = model.drift(X)
            >>> drift.loc[drift.alarm, ["column", "magnitude", "change"]].to_numpy().tolist()
            [['sepal length (cm)', 'large', 'higher']]
        """
        from jaxbn.classifier import monitoring

        return monitoring.drift(
            self._state, self.class_shares, X, sample_weight, weighting or self.weighting, alpha, min_psi
        )

    def encode(self, X: Any, y: Any = None) -> Data:
        """Encodes rows as `data` for the functions that take `network_`, binned as the model bins them.

        The default model's hidden variable, named `(hidden)`, has no column in `X`, and is marked as missing.

        Args:
            X: The cases.
            y: Their classes. Without it, the target is missing in every row.

        Returns:
            An integer array `[rows, variables]`, in the order of the network's variables. It has each value's position
            among its variable's states, or -1 where it is missing.

        Raises:
            JaxbnError: If `y` has another length than `X`, or a value that is not a class.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> model.encode(X.loc[[70]]).tolist()
            [[3, 3, 2, 3, -1]]
        """
        data = self._encode(X).astype(np.int32, order="C")
        structure = self.fitted_.model.structure
        if y is not None:
            notice_other_order(X, y=y)
            classes = encode_states(self.target_, pd.Series(y), structure.states[self.target_], "error")
            if len(classes) != len(data):
                raise JaxbnError(f"X has {plural(len(data), 'row')} but y has {len(classes):,}.")
            data[:, structure.index(self.target_)] = classes
        return data

    def read_table(self, path: PathLike, **options: Any) -> pd.DataFrame:
        """Reads a file of cases to predict.

        A few rows may leave a number's spelling open, as whether "1,234" has a decimal comma. It is then read as in
        the training file.

        Args:
            path: The file to read.
            **options: The options of the function `read_table`.

        Returns:
            The cases, as a frame.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> X.loc[[0, 60, 120]].to_csv("flowers.csv", index=False)
            >>> model.predict(model.read_table("flowers.csv")).tolist()
            [0, 1, 2]
        """
        return read_table(path, known=self._state.known, **options)

    def read_batches(self, path: PathLike, **options: Any) -> Iterator[pd.DataFrame]:
        """Reads a file of cases as `read_table` does, but a part at a time, for a file that is larger than memory.

        Args:
            path: The file to read.
            **options: The options of the function `read_batches`.

        Returns:
            An iterator over the parts, each a frame.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> X.loc[[0, 60, 120]].to_csv("flowers.csv", index=False)
            >>> for batch in model.read_batches("flowers.csv"):
            ...     print(model.predict(batch).tolist())
            [0, 1, 2]
        """
        return read_batches(path, known=self._state.known, **options)

    @property
    def network_(self) -> Network:
        """The fitted `Network`, in JAX's current default precision."""
        if not self._state.model.sums_out_gaps:
            notify("This model's network gives wrong probabilities for rows with missing values.")
        return self._state.model.network()

    def save(self, path: PathLike) -> None:
        """Writes a model file, which `load` reads. The write is atomic, so a failure leaves any earlier file as it was.

        A counted model's file stores the draws' random weights for each cell. A cell with a single row would reveal
        that row's weights, and through them its other cells. So three rows' worth of each cell's weight is drawn
        independently and is not stored. Each table's distribution is unchanged.

        Args:
            path: The file to write.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> model.save("iris.json")
            >>> jaxbn.BNClassifier.load("iris.json").n_rows_
            150
        """
        check_is_fitted(self)
        text = self._file_text(settings.to_json(self.get_params(deep=False), self.fitted_.model))
        with replacing(path) as file:
            file.write(text)
        if not self.fitted_.model.sums_out_gaps:
            notify(REFUSAL, kind="refused_rows")

    def _file_text(self, saved_settings: Mapping[str, Any] | None) -> str:
        fitted = self.fitted_
        fields = {"settings": saved_settings, **fitted.source._asdict()}
        return model_file.to_text(fitted.model, fitted.scored_profile(), fields)

    def to_sql(
        self,
        table: str | Sequence[str],
        level: float | None = 0.95,
        *,
        keep: str | Sequence[str] = (),
        columns: Mapping[str, str] | None = None,
        dialect: str | None = None,
    ) -> str:
        """Writes one SELECT that scores a table in a database, as `predict_table` would.

        docs/deploy.md has the details.

        As in Python, a number on a cut point falls in the lower bin, and a single-precision cell is compared in single
        precision. SQLite can misread a text's last digit, so there a text is flagged if that could change its bin. In a
        column whose rare categories are pooled, a new category is scored as the pool. It is flagged if it could be a
        rarer spelling of a named one.

        A counted model scores a gap that needs no summing out. That is so if the column is not an ancestor of the
        target, and the row lacks all of its descendants. So counted naive Bayes scores every gap.

        In MySQL, a name or a class must not start or end with white space, or hold an emoji. MySQL and Trino take fewer
        columns than jaxbn's limit: both run 130 and refuse 400.

        In Spark, Trino and BigQuery, the statement has no join, sort or window. So the engine can score each row on the
        machine that read it.

        Args:
            table: The table or view, as "loans" or "schema.loans". A name that holds a dot is given in a tuple.
            level: The level of the intervals, or None to leave them out. A model with more than two classes, or with
                `draws=0`, has none in SQL.
            keep: Columns of the table to carry through, such as its key.
            columns: The table's name for each column that had another name in training.
            dialect: One of the dialects in docs/deploy.md, such as "postgres". By default, the statement runs in both
                SQLite and DuckDB.

        Returns:
            The statement. It gives a row for each of the table's, with the columns of `keep`, those of `predict_table`,
            and `flag`. Where SQL cannot give a row its exact result, the results are NULL and `flag` says why.

        Raises:
            JaxbnError: If a name cannot be used in SQL, the dialect is unknown, or there are too few `draws` for the
                level.
            TooLargeError: If the statement would be past a limit in docs/files.md.

        Examples:
            >>> import sqlite3
            >>> import jaxbn
            >>> import pandas as pd
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> database = sqlite3.connect(":memory:")
            >>> rows = X.loc[[0, 70]].to_sql("flowers", database)
            >>> pd.read_sql(model.to_sql("flowers", keep="index"), database).round(2)
               index  prediction  p_0   p_1   p_2  flag
            0      0           0  1.0  0.00  0.00  None
            1     70           1  0.0  0.78  0.22  None
            >>> database.close()
        """
        from jaxbn.classifier.sql.statement import statement

        return statement(
            self.predictor_,
            table,
            inputs=self.fitted_.source.inputs,
            known=self._state.known,
            unknown=self.unknown,
            costs=class_settings.costs_for(self.costs, self.classes_),
            level=level,
            keep=[keep] if isinstance(keep, str) else list(keep),
            columns=columns or {},
            dialect=dialect,
        )

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads a model file that `save` wrote.

        Args:
            path: The file to read.

        Returns:
            A fitted classifier, which predicts as the saved one did.

        Raises:
            JaxbnError: If the file is not a model file, or is damaged.

        Examples:
            >>> import jaxbn
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True, as_frame=True)
            >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
            >>> model.save("iris.json")
            >>> loaded = jaxbn.BNClassifier.load("iris.json")
            >>> bool((loaded.predict_proba(X) == model.predict_proba(X)).all())
            True
        """
        model, profile, fields = model_file.from_text(read_bytes(path), path)
        try:
            self = cls(**settings.from_json(fields["settings"], model))
            return adopt(self, FittedState(model, _source_of(fields), profile))
        except (LookupError, TypeError, ValueError) as error:
            raise model_file.damaged(path, error) from None

    def _encode(self, X: Any) -> Data:
        data = self._state.encode(X, self.unknown)
        if self.monotonic_cst is not None:
            self._notice_unconstrained(data)
        return data

    def _notice_unconstrained(self, data: Data) -> None:
        """Summing out a missing value can undo a monotone constraint on a value that the row does have."""
        has_gap = ~self.fitted_.model.complete(data)
        if not has_gap.any():
            return
        constrained = settings.directions_of(pd.DataFrame(columns=self.fitted_.source.inputs), self.monotonic_cst)
        structure = self.fitted_.model.structure
        positions = [structure.index(name) for name in constrained if name in structure.states]
        if rows := int((has_gap & (data[:, positions] >= 0).any(1)).sum()):
            notify(
                f"The monotone constraints need not hold in {plural(rows, 'row')}, where a missing value is summed "
                "out. With gaps='state' they hold for a blank in any column.",
                kind="unconstrained_rows",
            )

    @property
    def _state(self) -> FittedState:
        """`fitted_`, or scikit-learn's error for an estimator that is not fitted."""
        check_is_fitted(self)
        return self.fitted_

    @property
    def predictor_(self) -> Model:
        """The fitted model, adjusted to any `class_shares`. It serves jaxbn's own reports, and may change."""
        model = self._state.model
        if self.class_shares is None:
            return model
        return model.for_shares(class_settings.shares_for(self.class_shares, self.classes_))

    def __getattr__(self, name: str) -> Any:
        if name == "partial_fit":  # A tuned model lacks this method, and the error should say why.
            settings.counts_tables(self)
        return object.__getattribute__(self, name)

    def __copy__(self) -> Self:
        """A shallow copy shares the fit, where a pickle would write it out."""
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduced(self, self.__getstate__())

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the text of the model file, so it has no training rows and names no class of the fit."""
        state = dict(super().__getstate__())
        if state["objective"] is mccl:
            state["objective"] = "mccl"
        if "fitted_" in state:
            state["fitted_"] = self._file_text(saved_settings=None), self.fitted_.counts_cases
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "fitted_" in state:
            text, counts_cases = state["fitted_"]
            model, profile, fields = model_file.from_text(text.encode(), "The pickled classifier")
            self.fitted_ = FittedState(replace(model, classes=self.classes_), _source_of(fields), profile, counts_cases)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags


Classifier = TypeVar("Classifier", bound=BNClassifier)


def params_for_fitting(classifier: BNClassifier) -> dict[str, Any]:
    """The classifier's arguments by name. An iterator is replaced by a list, so that it can be read again."""
    for name in "structure", "interactions":
        if isinstance(getattr(classifier, name), Iterator):
            setattr(classifier, name, list(getattr(classifier, name)))
    return dict(classifier.get_params(deep=False))


def adopt(classifier: Classifier, fitted: FittedState) -> Classifier:
    """Makes the classifier hold this fit, and sets its fitted attributes."""
    model = fitted.model
    names = fitted.source.inputs
    classifier.fitted_ = fitted
    classifier.classes_ = model.classes
    classifier.target_ = model.target
    classifier.n_features_in_ = len(names)
    used = match([column.name for column in model.columns], names)
    classifier.used_features_ = [names[position] for position in sorted(used)]
    classifier.n_rows_ = round(model.n_rows)
    classifier.losses_ = model.losses if isinstance(model, TunedModel) else np.zeros(0)
    classifier.cuts_ = {column.name: column.cuts for column in model.columns if column.cuts is not None}
    classifier.__dict__.pop("feature_names_in_", None)
    if fitted.source.named:
        classifier.feature_names_in_ = np.array(names, object)
    return classifier


def _source_of(fields: Mapping[str, Any]) -> inputs.Source:
    """What the estimator's own fields in a model file say of the training table."""
    return inputs.Source(list(fields["inputs"]), fields["named"], dict(fields["dialect"]))
