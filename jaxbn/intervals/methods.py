"""Every interval method, by name. To add one, write a function that follows `protocol`, and register it here.

A method that no model has as its own imports what it needs when it runs, so that predicting does not load it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PRNGKeyArray

from jaxbn.errors import JaxbnError, check_level, not_found
from jaxbn.inference.percentile import LogOdds, ends_over
from jaxbn.intervals import weighted_rows
from jaxbn.intervals.normal import ends_around_first, normal_ends
from jaxbn.intervals.plausible import drawn_and_fitted
from jaxbn.intervals.protocol import Cases, Fit, Method, NamedMethod, Training, run
from jaxbn.learning.counts import DEFAULT_PRIOR, Counts, count_quietly, estimate
from jaxbn.learning.gaps import Dependence, biasing_gaps, notice_bias
from jaxbn.model.encoding import checked
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe

if TYPE_CHECKING:
    from jaxbn.bayes import Posterior, Samples

METHODS: dict[str, NamedMethod] = {}
"""`register` fills this."""


def register(
    name: str, *, tuned: bool = False, reads_fit: bool = False, traceable: bool = True, **options: Any
) -> Callable[[Any], Any]:
    """A decorator that gives a method a name, under which it has these `options`. See `NamedMethod` for the rest."""

    def add(function: Any) -> Any:
        METHODS[name] = NamedMethod(name, function, options, tuned, reads_fit, traceable)
        return function

    return add


@register("weighted_rows", reads_fit=True)
def by_weighted_rows(key: PRNGKeyArray, training: Training, target: str, cases: Cases, level: float) -> LogOdds:
    """The Bayesian bootstrap, under a range of priors. A fitted classifier has drawn its networks already."""
    counts = training.counts
    if training.fit:
        networks = Network(counts.structure, jnp.asarray(training.fit.plausible()))
        expected = training.fit.expected
        fitted = estimate(
            counts if expected is None else Counts(counts.structure, jnp.asarray(expected)), training.prior
        )
        return weighted_rows.ends(networks, fitted, counts, target, cases, level, training.fit.factors[None])
    rows = training.rows("Weighting")
    networks, fitted = drawn_and_fitted(
        key, counts, target, rows, training.prior, training.draws, training.n, training.complete
    )
    return weighted_rows.ends(networks, fitted, counts, target, cases, level)


@register("laplace", tuned=True, reads_fit=True)
def by_laplace(
    key: PRNGKeyArray,
    training: Training,
    target: str,
    cases: Cases,
    level: float,
    *,
    terms: Any = None,
    remainder: bool = True,
) -> LogOdds:
    """The default model's normal approximation. Only cases with gaps need whole networks for their errors.

    Without a classifier's fit, it fits the training rows, with the `terms` if any are given. The `remainder` is the
    variance that allows for what the model leaves out.
    """
    fit = training.fit
    if fit is None:
        from jaxbn.intervals.tuned_estimators import DefaultModel

        return DefaultModel(terms).ends(key, training, target, cases, level, remainder)
    fit = _own_fit(fit, remainder, has_options=terms is not None)
    if fit.laplace is None:
        raise _needs_its_classifier("laplace")
    if not fit.is_complete(cases).all():
        return _normal_from_networks(fit, cases, level, training.draws)
    scores = fit.fitted_scores(cases)[..., 0].astype(np.float32)
    return normal_ends(scores, fit.laplace.shifts(cases), _remainder(fit, cases), fit.bound, level, training.draws)


@register("refits", tuned=True, reads_fit=True)
def by_refits(
    key: PRNGKeyArray,
    training: Training,
    target: str,
    cases: Cases,
    level: float,
    *,
    estimator: Any = "tuned",
    remainder: bool = True,
) -> LogOdds:
    """A normal approximation, whose errors come from tuning again with random weights on the rows.

    Without a classifier's fit, it fits the training rows with the `estimator`. The `remainder` is that of the default
    model, if tuning starts from it.
    """
    if training.fit is None:
        from jaxbn.intervals.named_estimators import study_estimator

        return study_estimator(estimator).refit_ends(key, training, target, cases, level, remainder)
    if training.fit.laplace is not None:
        raise _needs_its_classifier("refits")
    fit = _own_fit(training.fit, remainder, has_options=estimator != "tuned")
    return _normal_from_networks(fit, cases, level, training.draws)


def _own_fit(fit: Fit, remainder: bool, has_options: bool) -> Fit:
    if has_options:
        raise JaxbnError("A classifier's intervals are for its own fit; leave out the options terms and estimator.")
    return fit if remainder else replace(fit, remainder=None)


def _normal_from_networks(fit: Fit, cases: Cases, level: float, draws: int) -> LogOdds:
    return ends_around_first(fit.drawn_scores(cases), _remainder(fit, cases), fit.bound, level, draws)


def _remainder(fit: Fit, cases: Cases) -> Float[np.ndarray, "cases"]:
    return np.zeros(len(cases), np.float32) if fit.remainder is None else fit.remainder.variances(cases)


def _needs_its_classifier(name: str) -> JaxbnError:
    return JaxbnError(f"The method {name!r} does not fit this model, but a classifier tuned in its way; use 'auto'.")


@register("unsmoothed_bootstrap", prior=0.0)
@register("parametric_bootstrap")
def by_bootstrap(
    key: PRNGKeyArray, training: Training, target: str, cases: Cases, level: float, *, prior: float | None = None
) -> LogOdds:
    """Refits on training sets drawn from the fitted network."""
    from jaxbn.intervals.bootstrap import bootstrap_networks

    prior = training.prior if prior is None else prior
    networks = bootstrap_networks(key, training.counts, prior, training.draws, training.complete)
    return ends_over(training.structure, networks.probs, target, cases, level)


@register("bdeu", prior="bdeu")
@register("perks", prior="perks")
@register("jeffreys", prior="jeffreys")
@register("uniform", prior="uniform")
@register("dirichlet_hdi", kind="hdi")
@register("dirichlet")
def by_dirichlet(
    key: PRNGKeyArray,
    training: Training,
    target: str,
    cases: Cases,
    level: float,
    *,
    kind: str = "equal_tailed",
    **prior: Any,
) -> LogOdds:
    """Draws from the conjugate posterior."""
    return _posterior(training, prior).log_odds_interval(key, target, cases, level, kind=kind, draws=training.draws)


@register("delta_beta", shape="beta")
@register("delta", shape="normal")
def by_delta(
    key: PRNGKeyArray, training: Training, target: str, cases: Cases, level: float, *, shape: str, **prior: Any
) -> LogOdds:
    """The conjugate posterior's variance to first order, in a normal or a Beta distribution."""
    from jaxbn.intervals.delta import delta_ends

    return delta_ends(_posterior(training, prior), target, cases, level, shape)


def _posterior(training: Training, options: dict[str, Any]) -> "Posterior":
    from jaxbn.bayes import posterior

    return posterior(training.structure, training.counts, **{"prior": training.prior} | options)


@register("conditional", tuned=True, traceable=False, conditional=True)
@register("hierarchical", traceable=False, hierarchical=True)
@register("svi", traceable=False, sampler="svi")
@register("nuts", traceable=False)
def by_sampler(
    key: PRNGKeyArray,
    training: Training,
    target: str,
    cases: Cases,
    level: float,
    *,
    sampler: str | Callable[..., "Samples"] = "nuts",
    conditional: bool = False,
    **options: Any,
) -> LogOdds:
    """Draws from a posterior that has no closed form. The `sampler` is a function, or its name in `jaxbn.bayes`."""
    from jaxbn import bayes

    data = training.counts
    if conditional or not training.complete:
        data = training.rows("The conditional likelihood" if conditional else "Summing out the training set's gaps")
    options = {"prior": training.prior, "target": target if conditional else None} | options
    draw = getattr(bayes, sampler) if isinstance(sampler, str) else sampler
    samples = draw(key, training.structure, data, **options)
    return ends_over(training.structure, samples.networks.probs, target, cases, level)


def reads_only_counts(method: Method) -> bool:
    """Whether it is one of the methods that count rows with gaps table by table."""
    return isinstance(method, NamedMethod) and method.function in (by_bootstrap, by_dirichlet, by_delta)


def notice_biased_counts(method: Method, find_bias: Callable[[], Dependence | None]) -> None:
    """Gives a notice if the method reads only the counts, and gaps have biased those."""
    if isinstance(method, NamedMethod) and reads_only_counts(method):
        notice_bias(find_bias(), f"the method {method.name!r}", "use the default method, which fits by EM")


def interval_method(method: str | Method, **options: Any) -> Method:
    """Looks up an interval method, and sets options of its own.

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
    draws: int = weighted_rows.DEFAULT_DRAWS,
) -> tuple[Float[Array, "cases classes"], Float[Array, "cases classes"]]:
    """Computes the interval of P(target | case) for a network that is fitted to training rows.

    The tables are counted, unless the method is "laplace", which fits the default model, or "refits" or "conditional",
    which tune them.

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
        prior: What the estimator adds to every count.
        draws: How many random draws the method makes.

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
    rows = checked(structure, data)
    on_host = safe.concrete(rows)
    complete = on_host is not None and bool(on_host.min(initial=0) >= 0)
    counts = count_quietly(structure, rows)
    training = Training(counts, rows, n=len(rows), complete=complete, prior=prior, draws=draws)
    checked_cases: Any = checked(structure, cases)
    method = interval_method(method)
    notice_biased_counts(method, lambda: biasing_gaps(structure, rows))
    return run(method, key, training, target, checked_cases, level).probabilities()
