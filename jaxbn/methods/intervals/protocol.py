"""What an interval method is given, and what it gives.

Each of this package's methods is a function `(key, training, target)` that returns a `Plausible`: the uncertainty of
the fit, as draws or as a variance. Every interval and test is read from that object.

A user's own method is a function `(key, training, target, cases, level)`, and a `NamedMethod` can be called in the same
way. It returns the lower and upper ends of the class probabilities, each `[cases, classes]`, either as two arrays of
probabilities or as one `LogOdds`. The two arrays may be followed by a third, of estimates, for a study's bias and RMSE.

The `cases` and the `level` are concrete. The other arguments may be traced, unless the function has the attribute
`traceable = False`. In a study that learns a tree from each training set, the cases are traced too.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbn.core.inference.percentile import LogOdds
from jaxbn.core.learning.counts import DEFAULT_PRIOR
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import safe
from jaxbn.core.numerics.spread import Spread
from jaxbn.errors import JaxbnError

DEFAULT_DRAWS = 400
"""The default number of drawn networks. It allows levels up to 0.995, and gives each end a Monte Carlo error of about
3% of the interval's width in log-odds."""

Cases = Any
"""Encoded rows, `[cases, variables]`. A study may trace them, marked as `Complete`."""
Function = Callable[[Network], Float[Array, "items"]]


class Plausible(Protocol):
    """What a training set leaves plausible, in the view of one method: draws of the network, or a variance."""

    def spread(self, function: Function) -> tuple[Float[Array, "items"], Spread]:
        """The function's value at the fitted network, and how far that may be from the truth."""

    def class_ends(self, target: str, cases: Cases, level: float) -> LogOdds:
        """The interval of each class's probability. It takes the cases in chunks, and keeps none of their draws."""

    def class_scores(self, target: str, cases: Cases) -> Float[Array, "cases classes"]:
        """The estimates that those intervals are about: log probabilities, up to a constant for each case."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Training:
    """A training set, as an interval method is given it.

    Attributes:
        counts: The training rows' `Counts`.
        data: The encoded rows, or None if they were not kept. Any rows after the first `n` are all missing.
        n: The number of training rows.
        complete: Whether every table counted every row, as it does if there are no gaps.
        prior: What the estimator adds to every count. It is traced in a study of several priors.
        draws: How many random draws a method should make.
        missing: The only variables that traced rows may lack, or None if that was not declared.

    Examples:
        Wald's interval for a variable without parents, as a method of your own:

        >>> import jax
        >>> import jaxbn
        >>> import numpy as np
        >>> def wald(key, training, target, cases, level):
        ...     p = training.counts.table(target)[None] / training.n
        ...     half = 1.96 * (p * (1 - p) / training.n) ** 0.5
        ...     return p - half, p + half
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> tosses = np.array([[0]] * 20 + [[1]] * 80)
        >>> ends = jaxbn.interval(jax.random.key(0), coin, "toss", tosses, np.array([[-1]]), method=wald)
        >>> [round(float(end[0, 0]), 3) for end in ends]
        [0.122, 0.278]
    """

    counts: Any
    data: Any
    n: Any
    complete: bool = field(metadata={"static": True})
    prior: Any = DEFAULT_PRIOR
    draws: int = field(default=DEFAULT_DRAWS, metadata={"static": True})
    missing: tuple[str, ...] | None = field(default=None, metadata={"static": True})

    @property
    def structure(self) -> Structure:
        """The network's graph and states."""
        return self.counts.structure

    def rows(self, why: str) -> Any:
        """Gives the training rows to a method that cannot do without them.

        Args:
            why: What needs them, as the subject of the error's sentence.

        Returns:
            The encoded rows.

        Raises:
            JaxbnError: If the rows were not kept.
        """
        if self.data is None:
            raise JaxbnError(f"{why} needs the training rows, which a saved model does not hold; fit it again.")
        return self.data


Method = Callable[[PRNGKeyArray, Training, str, Cases, float], Any]


@dataclass(frozen=True, eq=False)
class NamedMethod:
    """One of this package's methods, with its options and with what callers need to know about it."""

    name: str
    function: Callable[..., Plausible]
    options: Mapping[str, Any]
    tuned: bool
    """Whether it describes tuned tables, and not counted ones."""
    is_default: bool
    """Whether it is the default method of some kind of model. Such a model stores the draws when it is fitted."""

    @property
    def traceable(self) -> bool:
        """Whether it works under `jit` and `vmap`. Only a sampler of the user's own does not, and runs on the host."""
        return not callable(self.options.get("sampler"))

    @property
    def __name__(self) -> str:
        return self.name

    def plausible(self, key: PRNGKeyArray, training: Training, target: str | None, **options: Any) -> Plausible:
        if self.tuned and target is None:
            raise JaxbnError(f"The method {self.name!r} tunes the tables to predict one variable; name it as target=.")
        return self.function(key, training, target, **{**self.options, **options})

    def __call__(
        self, key: PRNGKeyArray, training: Training, target: str, cases: Cases, level: float, **options: Any
    ) -> LogOdds:
        return self.plausible(key, training, target, **options).class_ends(target, cases, level)


def traceable(method: Method) -> bool:
    """Whether the method works under `jit` and `vmap`."""
    return bool(attribute_of(method, "traceable", True))


def attribute_of(method: Method, name: str, default: Any = None) -> Any:
    """An attribute of a user's function, which `interval_method` may have wrapped to give it options."""
    if isinstance(method, partial):
        default = attribute_of(method.func, name, default)
    return getattr(method, name, default)


def run(
    method: Method, key: PRNGKeyArray, training: Training, target: str, cases: Cases, level: float
) -> tuple[LogOdds, Float[Array, "cases classes"] | None]:
    """A method's ends, and its estimates if it gives any, checked and in log-odds."""
    result = method(key, training, target, cases, level)
    if isinstance(result, LogOdds):
        return result, None
    shape = len(cases), len(training.structure.states[target])
    if not isinstance(result, tuple | list) or [np.shape(part) for part in result] not in ([shape] * 2, [shape] * 3):
        raise JaxbnError(f"An interval method must return a lower and an upper end, each of shape {shape}.")
    probabilities = (jnp.clip(jnp.asarray(part, float), 0, 1) for part in result)
    lower, upper, *estimates = (safe.log(p) - safe.log(1 - p) for p in probabilities)
    return LogOdds(lower, upper), next(iter(estimates), None)
