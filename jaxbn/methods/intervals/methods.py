"""Every interval method, by name. To add one, write a function that returns a `Plausible`, and register it here.

Most methods import what they need only when they run, so that a program that only predicts does not load it.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PRNGKeyArray

from jaxbn.core.inference.plan import full_plan
from jaxbn.core.inference.routing import declared_gaps
from jaxbn.core.inference.scoring import Complete
from jaxbn.core.learning.counts import DEFAULT_PRIOR, count_quietly, estimate
from jaxbn.core.learning.gaps import Dependence, biasing_gaps, notice_bias
from jaxbn.core.model.encoding import checked, is_known_complete
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import hardware, tracing
from jaxbn.core.numerics.small_jobs import job_of
from jaxbn.errors import JaxbnError, check_level, not_found
from jaxbn.methods.intervals.drawn import DrawnNetworks
from jaxbn.methods.intervals.plausible import drawn_and_fitted
from jaxbn.methods.intervals.protocol import DEFAULT_DRAWS, Method, NamedMethod, Plausible, Training, run
from jaxbn.methods.intervals.weighted_rows import WeightedNetworks

if TYPE_CHECKING:
    from jaxbn.methods.bayes.approximate import Samples
    from jaxbn.methods.bayes.conjugate import Posterior

METHODS: dict[str, NamedMethod] = {}
"""Every method by its name. `register` fills this."""
CELL_WORK = 80
"""Drawing one cell of a plausible network is about as much work as looking up this many values."""
SIDE_BY_SIDE = 1 / 4
"""The work of one look-up when a value is looked up for all draws at once, as a share of the usual work."""


def register(name: str, *, tuned: bool = False, is_default: bool = False, **options: Any) -> Callable[[Any], Any]:
    """A decorator that gives a method a name, under which it has these `options`. See `NamedMethod` for the rest."""

    def add(function: Any) -> Any:
        METHODS[name] = NamedMethod(name, function, options, tuned, is_default)
        return function

    return add


@register("weighted_rows", is_default=True)
def by_weighted_rows(key: PRNGKeyArray, training: Training, target: str | None) -> WeightedNetworks:
    """The Bayesian bootstrap, under a range of priors."""
    rows = training.rows("Weighting")
    missing = () if training.complete else training.missing
    networks, fitted = drawn_and_fitted(
        key, training.counts, target, rows, training.prior, training.draws, training.n, missing
    )
    return WeightedNetworks(networks, fitted, training.counts)


@register("laplace", tuned=True, is_default=True)
def by_laplace(
    key: PRNGKeyArray, training: Training, target: str, *, terms: Any = None, remainder: bool = True
) -> Plausible:
    """The default model's normal approximation, with the `terms` if any are given.

    The `remainder` is the variance that allows a class's probability for what the model leaves out.
    """
    from jaxbn.methods.intervals.default_model import DefaultModel

    return DefaultModel(terms).laplace(key, training, target, remainder)


@register("refits", tuned=True, is_default=True)
def by_refits(
    key: PRNGKeyArray, training: Training, target: str, *, estimator: Any = "tuned", remainder: bool = True
) -> Plausible:
    """A normal approximation, whose errors come from running the `estimator` again with random weights on the rows.

    The `remainder` is that of the default model, if tuning starts from it.
    """
    from jaxbn.methods.intervals.named_estimators import study_estimator

    return study_estimator(estimator).refits(key, training, target, remainder)


@register("sandwich", tuned=True)
def by_sandwich(key: PRNGKeyArray, training: Training, target: str, **options: Any) -> Plausible:
    """A normal approximation around the optimum of `tune`. The options are the fields of `Optimum`."""
    from jaxbn.methods.intervals.estimators import Task
    from jaxbn.methods.intervals.sandwich import Optimum

    return Optimum(**options).influences(key, Task.of(training, target))


@register("unsmoothed_bootstrap", prior=0.0)
@register("parametric_bootstrap")
def by_bootstrap(key: PRNGKeyArray, training: Training, target: str | None, *, prior: float | None = None) -> Plausible:
    """Refits on training sets drawn from the fitted network."""
    from jaxbn.methods.intervals.bootstrap import bootstrap_networks

    prior = training.prior if prior is None else prior
    networks = bootstrap_networks(key, training.counts, prior, training.draws, training.complete)
    return DrawnNetworks(estimate(training.counts, prior), networks.probs)


@register("bdeu", prior="bdeu")
@register("perks", prior="perks")
@register("jeffreys", prior="jeffreys")
@register("uniform", prior="uniform")
@register("dirichlet_hdi", kind="hdi")
@register("dirichlet")
def by_dirichlet(
    key: PRNGKeyArray, training: Training, target: str | None, *, kind: str = "equal_tailed", **prior: Any
) -> Plausible:
    """Draws from the conjugate posterior."""
    from jaxbn.methods.intervals.beta import DirichletDraws

    return DirichletDraws(key, _posterior(training, prior), training.draws, kind)


@register("delta_beta", shape="beta")
@register("delta", shape="normal")
def by_delta(key: PRNGKeyArray, training: Training, target: str | None, *, shape: str, **prior: Any) -> Plausible:
    """The conjugate posterior's variance to first order, in a normal or a Beta distribution."""
    from jaxbn.methods.intervals.delta import Linearised

    return Linearised(_posterior(training, prior), shape)


def _posterior(training: Training, options: dict[str, Any]) -> "Posterior":
    from jaxbn.methods.bayes.conjugate import posterior

    return posterior(training.structure, training.counts, **{"prior": training.prior} | options)


@register("conditional", tuned=True, conditional=True)
@register("hierarchical", hierarchical=True)
@register("svi", sampler="svi")
@register("nuts")
def by_sampler(
    key: PRNGKeyArray,
    training: Training,
    target: str | None,
    *,
    sampler: str | Callable[..., "Samples"] = "nuts",
    conditional: bool = False,
    **options: Any,
) -> Plausible:
    """Draws from a posterior that has no closed form. The `sampler` is a function, or its name in `jaxbn.bayes`."""
    from jaxbn.methods.bayes import approximate

    data = training.counts
    if conditional or not training.complete:
        data = training.rows("The conditional likelihood" if conditional else "Summing out the training set's gaps")
        if training.complete and not tracing.is_concrete(data):
            data = Complete(data)
    options = {"prior": training.prior, "target": target if conditional else None} | options
    draw = getattr(approximate, sampler) if isinstance(sampler, str) else sampler
    return DrawnNetworks.about_their_mean(draw(key, training.structure, data, **options).networks)


def reads_only_counts(method: Method) -> bool:
    """Whether it is one of the methods that count rows with gaps table by table."""
    return isinstance(method, NamedMethod) and method.function in (by_bootstrap, by_dirichlet, by_delta)


def notice_biased_counts(method: Method, find_bias: Callable[[], Dependence | None]) -> None:
    """Gives a notice if the method reads only the counts, and gaps have biased those."""
    if isinstance(method, NamedMethod) and reads_only_counts(method):
        notice_bias(find_bias(), f"the method {method.name!r}", "use the default method, which fits by EM")


def interval_method(method: str | Method, **options: Any) -> Method:
    """Looks up an interval method, and sets options of its own.

    The method "sandwich" takes a smooth `objective`, a `penalty`, which is 1 by default, and `params` with their
    `build`. Without `params` and `build`, it tunes the counted tables. With a penalty of 0, ask only about what the
    objective settles, such as predictions for complete rows.

    Past 64 distinct rows, "sandwich" uses random sums of them, which gives a width a Monte Carlo error of 9%. If tuning
    reaches no smooth optimum, its interval is NaN. It works in `interval`, `function_interval` and studies, but a
    fitted classifier refuses it.

    Args:
        method: A name such as "weighted_rows", "parametric_bootstrap", "dirichlet", "delta" or "nuts", or a function
            `(key, training, target, cases, level)`. "auto" is "weighted_rows".
        **options: Keyword arguments for the method, such as `prior="perks"` for "dirichlet".

    Returns:
        A function that `interval`, `coverage_study` and `BNClassifier.predict_interval` take as their method.

    Raises:
        JaxbnError: If the method is neither a known name nor a function.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> import numpy as np
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> tosses = np.array([[0]] * 20 + [[1]] * 80)
        >>> method = jaxbn.interval_method("delta", prior="uniform")
        >>> ends = jaxbn.interval(jax.random.key(0), coin, "toss", tosses, np.array([[-1]]), method=method)
        >>> [round(float(end[0, 0]), 3) for end in ends]
        [0.128, 0.284]
    """
    if isinstance(method, str):
        if method not in (*METHODS, "auto"):
            raise not_found("interval method", method, ["auto", *METHODS])
        method = METHODS["weighted_rows" if method == "auto" else method]
    if not callable(method):
        raise JaxbnError(f"An interval method is a name or a function, not {method!r}.")
    if isinstance(method, partial) and isinstance(method.func, NamedMethod) and not method.args:
        return interval_method(method.func, **method.keywords | options)
    if isinstance(method, NamedMethod):
        # The conditional likelihood is what tuning maximises, so it makes any sampler a method for tuned tables.
        tuned = bool(options.get("conditional", method.tuned))
        return replace(method, options={**method.options, **options}, tuned=tuned)
    return partial(method, **options) if options else method


def interval(
    key: PRNGKeyArray,
    structure: Structure,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    cases: Int[ArrayLike, "cases variables"],
    level: float = 0.95,
    method: str | Method = "auto",
    *,
    prior: float = DEFAULT_PRIOR,
    draws: int = DEFAULT_DRAWS,
    missing: Collection[str] | None = None,
) -> tuple[Float[Array, "cases classes"], Float[Array, "cases classes"]]:
    """Computes the interval of P(target | case) for a network that is fitted to training rows.

    The tables are counted, unless the method is "laplace", which fits the default model, or "refits", "sandwich" or
    "conditional", which tune them.

    The default method fits rows with gaps by EM, so it is right when values are missing at random. The bootstraps and
    the Dirichlet and delta methods count table by table, with a notice if the rows show that this is biased.

    Args:
        key: A JAX random key.
        structure: The graph to fit.
        target: The class variable.
        data: The encoded training rows.
        cases: The encoded cases. Their missing values are summed out.
        level: The chance that an interval should have of holding the probability.
        method: A name or a function, as for `interval_method`.
        prior: What the estimator adds to every count. The default method's interval holds that of Jeffreys' prior too.
        draws: How many random draws the method makes.
        missing: The only variables that traced training rows may lack. `()` declares them complete, so
            that no sum over gaps is compiled. Any other gap raises an error when the program runs.

    Returns:
        The lower and the upper ends, each `[cases, classes]`.

    Raises:
        JaxbnError: If the level is not between 0 and 1 or needs more draws, or the rows do not fit the structure.

    Examples:
        Twenty heads in a hundred tosses:

        >>> import jax
        >>> import jaxbn
        >>> import numpy as np
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> tosses = np.array([[0]] * 20 + [[1]] * 80)
        >>> ends = jaxbn.interval(jax.random.key(0), coin, "toss", tosses, np.array([[-1]]), method="delta")
        >>> [round(float(end[0, 0]), 3) for end in ends]
        [0.125, 0.281]

    References:
        Egmont-Petersen, Feelders and Baesens (2005), eq. 30, for the method "unsmoothed_bootstrap". It simulates whole
        training sets, where the paper bins the terms and takes them as independent.
    """
    check_level(level)
    structure.index(target)
    method = interval_method(method)
    rows = checked(structure, data)
    checked_cases: Any = checked(structure, cases)
    complete = is_complete(rows) and is_complete(checked_cases, but=structure.index(target))
    with job_of(work_of(method, structure, target, len(rows) + len(checked_cases), complete, draws)):
        training = training_for(method, structure, rows, prior, draws, missing)
        ends, _ = run(method, key, training, target, checked_cases, level)
        return ends.probabilities()


def is_complete(rows: Int[ArrayLike, "rows variables"], but: int | tuple[()] = ()) -> bool:
    """Whether the rows are on the host, or in its memory, and have no gap outside the column `but`."""
    on_host = hardware.concrete_on_cpu(rows)
    return on_host is not None and bool(np.delete(on_host, but, 1).min(initial=0) >= 0)


def work_of(method: Method, structure: Structure, target: str, rows: int, complete: bool, draws: int) -> float:
    """About how much work a method does, or infinity if that is not known. `rows` counts training rows and cases."""
    if not isinstance(method, NamedMethod) or method.tuned or method.function is by_sampler:
        return math.inf
    if method.function is by_delta:  # It takes a gradient for each case, and draws nothing.
        return rows * (structure.cells + (0 if complete else full_plan(structure, target).cells))
    per_row = len(structure.variables) * SIDE_BY_SIDE if complete else full_plan(structure, target).cells
    return draws * (CELL_WORK * structure.cells + rows * per_row)


def training_for(
    method: Method,
    structure: Structure,
    data: Int[ArrayLike, "rows variables"],
    prior: float,
    draws: int,
    missing: Collection[str] | None,
) -> Training:
    """Checks and counts the training rows, with a notice if their gaps bias this method."""
    rows = checked(structure, data)
    if not len(rows):
        raise JaxbnError("There are no training rows.")
    gaps = declared_gaps(structure, rows, missing)
    complete = gaps == () or is_known_complete(rows)
    notice_biased_counts(method, lambda: biasing_gaps(structure, rows))
    counts = count_quietly(structure, rows)
    return Training(counts, data=rows, n=len(rows), complete=complete, prior=prior, draws=draws, missing=gaps)
