"""The one protocol that every interval method follows.

A method is a function `(key, training, target, cases, level)`. It returns the lower and upper ends, each
`[cases, classes]`, as probabilities or as `LogOdds`. The `cases` and the `level` are concrete. The rest may be traced,
unless the function has the attribute `traceable = False`. In a study that learns a tree from each training set, the
cases are traced too.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from jaxbn.errors import JaxbnError
from jaxbn.inference.percentile import LogOdds
from jaxbn.intervals.normal import MarkovBound
from jaxbn.intervals.weighted_rows import DEFAULT_DRAWS
from jaxbn.learning.counts import DEFAULT_PRIOR
from jaxbn.loglinear.laplace import Laplace, Remainder
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe

Cases = Int[np.ndarray, "cases variables"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """What a fitted classifier kept for its intervals. Its tables are adjusted to the population's class shares."""

    structure: Structure
    factors: Float[np.ndarray, "cells"]
    """What each cell was multiplied by in that adjustment."""
    plausible: Callable[[], Float[np.ndarray, "draws cells"]]
    """Gives the tables of plausible networks, which are made on first use."""
    fitted_scores: Callable[[Cases], Float[Any, "cases classes 1"]]
    drawn_scores: Callable[[Cases], Float[Any, "cases classes networks"]]
    """The scores under the fitted network, and then under each plausible one."""
    is_complete: Callable[[Cases], Bool[np.ndarray, "cases"]]
    expected: Float[np.ndarray, "cells"] | None = None
    """The counts that a counted model's tables are estimated from, if it was fitted by EM."""
    laplace: Laplace | None = None
    remainder: Remainder | None = None
    bound: MarkovBound | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Training:
    """A training set, as an interval method is given it.

    Attributes:
        counts: The training rows' `Counts`. It is None for a tuned classifier's own method, which has `fit` instead.
        data: The encoded rows, or None if they were not kept. Any rows after the first `n` are all missing.
        n: The number of training rows.
        complete: Whether every table counted every row, as it does if there are no gaps.
        prior: What the estimator adds to every count.
        draws: How many random draws a method should make.
        fit: What a fitted classifier kept for its own method. It is None for any other method.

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
    prior: float = field(default=DEFAULT_PRIOR, metadata={"static": True})
    draws: int = field(default=DEFAULT_DRAWS, metadata={"static": True})
    fit: Fit | None = field(default=None, metadata={"static": True})

    @property
    def structure(self) -> Structure:
        """The network's graph and states."""
        return self.fit.structure if self.fit else self.counts.structure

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
    function: Callable[..., Any]
    options: Mapping[str, Any]
    tuned: bool
    """Whether it describes tuned tables, and not counted ones."""
    reads_fit: bool
    """Whether a classifier should give it a `Fit`."""
    traceable: bool

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **{**self.options, **options})


def traceable(method: Method) -> bool:
    """Whether the method works under `jit` and `vmap`."""
    return getattr(method, "traceable", not isinstance(method, partial) or traceable(method.func))


def run(method: Method, key: PRNGKeyArray, training: Training, target: str, cases: Cases, level: float) -> LogOdds:
    """A method's result, checked and in log-odds."""
    ends = method(key, training, target, cases, level)
    if isinstance(ends, LogOdds):
        return ends
    shape = len(cases), len(training.structure.states[target])
    if not isinstance(ends, tuple | list) or [np.shape(end) for end in ends] != [shape] * 2:
        raise JaxbnError(f"An interval method must return a lower and an upper end, each of shape {shape}.")
    lower, upper = (jnp.clip(jnp.asarray(end, float), 0, 1) for end in ends)
    return LogOdds(safe.log(lower) - safe.log(1 - lower), safe.log(upper) - safe.log(1 - upper))
