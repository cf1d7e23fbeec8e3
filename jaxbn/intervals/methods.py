"""Every way to an interval from a training set, behind one interface.

A method is a function `(key, training, target, cases, level)` that returns the two ends, each `[cases, classes]`:
as probabilities, or as `LogOdds`. `cases` and `level` are concrete, and the rest may be traced, unless the function
has the attribute `traceable = False`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbn import bayes
from jaxbn.errors import JaxbnError, check_level, not_found
from jaxbn.inference.percentile import LogOdds, ends_over
from jaxbn.intervals import weighted_rows
from jaxbn.intervals.bootstrap import bootstrap_networks
from jaxbn.intervals.delta import delta_ends
from jaxbn.learning.counts import DEFAULT_PRIOR, Counts, count
from jaxbn.model.encoding import checked
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Training:
    """A training set, as an interval method is given it."""

    counts: Counts
    data: Any
    """The rows, or None if they were not kept. Any after the first `n` are all missing."""
    n: Any
    complete: bool = field(metadata={"static": True})
    """Whether every table counted every row."""
    prior: float = field(default=DEFAULT_PRIOR, metadata={"static": True})
    draws: int = field(default=weighted_rows.DEFAULT_DRAWS, metadata={"static": True})

    @property
    def structure(self) -> Structure:
        return self.counts.structure

    def rows(self, why: str) -> Any:
        if self.data is None:
            raise JaxbnError(f"{why} needs the training rows, which a saved model does not hold; fit it again.")
        return self.data


Method = Callable[[Array, Training, str, np.ndarray, float], Any]


def by_weighted_rows(key: Array, training: Training, target: str, cases: np.ndarray, level: float) -> LogOdds:
    (first, second) = jax.random.split(key)
    counts = training.counts
    shared = weighted_rows.shared_weights(first, counts, training.rows("Weighting"), training.draws, training.n)
    networks = weighted_rows.complete(second, counts, target, shared)
    return weighted_rows.ends(networks, counts, training.prior, target, cases, level)


def by_bootstrap(
    key: Array, training: Training, target: str, cases: np.ndarray, level: float, *, prior: float | None = None
) -> LogOdds:
    prior = training.prior if prior is None else prior
    networks = bootstrap_networks(key, training.counts, prior, training.draws, training.complete)
    return ends_over(training.structure, networks.probs, target, cases, level)


def by_dirichlet(
    key: Array,
    training: Training,
    target: str,
    cases: np.ndarray,
    level: float,
    *,
    kind: str = "equal_tailed",
    **prior: Any,
) -> LogOdds:
    return _posterior(training, prior).log_odds_interval(key, target, cases, level, kind=kind, draws=training.draws)


def by_delta(
    key: Array, training: Training, target: str, cases: np.ndarray, level: float, *, shape: str = "normal", **prior: Any
) -> LogOdds:
    return delta_ends(_posterior(training, prior), target, cases, level, shape)


def by_sampler(
    key: Array,
    training: Training,
    target: str,
    cases: np.ndarray,
    level: float,
    *,
    sampler: Callable[..., bayes.Samples] = bayes.nuts,
    conditional: bool = False,
    **options: Any,
) -> LogOdds:
    data = training.counts
    if conditional or not training.complete:
        data = training.rows("The conditional likelihood" if conditional else "Summing out the training set's gaps")
    options = {"prior": training.prior, "target": target if conditional else None} | options
    return ends_over(
        training.structure, sampler(key, training.structure, data, **options).networks.probs, target, cases, level
    )


by_sampler.traceable = False  # type: ignore[attr-defined]


def _posterior(training: Training, options: dict[str, Any]) -> bayes.Posterior:
    return bayes.posterior(training.structure, training.counts, **{"prior": training.prior} | options)


METHODS: dict[str, Method] = {
    "weighted_rows": by_weighted_rows,
    "parametric_bootstrap": by_bootstrap,
    "unsmoothed_bootstrap": partial(by_bootstrap, prior=0.0),
    "dirichlet": by_dirichlet,
    "dirichlet_hdi": partial(by_dirichlet, kind="hdi"),
    **{name: partial(by_dirichlet, prior=name) for name in ("uniform", "jeffreys", "perks", "bdeu")},
    "delta": by_delta,
    "delta_beta": partial(by_delta, shape="beta"),
    "nuts": by_sampler,
    "svi": partial(by_sampler, sampler=bayes.svi),
    "hierarchical": partial(by_sampler, hierarchical=True),
    "conditional": partial(by_sampler, conditional=True),
}


def interval_method(method: str | Method, **options: Any) -> Method:
    """A method by name, with `options` of its own, such as `interval_method("dirichlet", prior="perks")`."""
    if isinstance(method, str):
        if method not in (*METHODS, "auto"):
            raise not_found("interval method", method, ["auto", *METHODS])
        method = METHODS["weighted_rows" if method == "auto" else method]
    if not callable(method):
        raise JaxbnError(f"An interval method is a name or a function, not {method!r}.")
    return partial(method, **options) if options else method


def traceable(method: Method) -> bool:
    return getattr(method, "traceable", not isinstance(method, partial) or traceable(method.func))


def for_tuned(method: Method) -> bool | None:
    """Whether a shipped method describes tuned tables or counted ones. None for any other method."""
    function, options = (method.func, method.keywords) if isinstance(method, partial) else (method, {})
    return bool(options.get("conditional")) if function in METHODS.values() else None


def run(method: Method, key: Array, training: Training, target: str, cases: np.ndarray, level: float) -> LogOdds:
    """A method's result, checked and in log-odds."""
    ends = method(key, training, target, cases, level)
    wanted = len(cases), len(training.structure.states[target])
    if not isinstance(ends, LogOdds):
        if not isinstance(ends, tuple | list) or [np.shape(end) for end in ends] != [wanted] * 2:
            raise JaxbnError(f"An interval method must return a lower and an upper end, each of shape {wanted}.")
        lower, upper = (jnp.clip(jnp.asarray(end, float), 0, 1) for end in ends)
        ends = LogOdds(safe.log(lower) - safe.log(1 - lower), safe.log(upper) - safe.log(1 - upper))
    return ends


def interval(
    key: Array,
    structure: Structure,
    target: str,
    data: ArrayLike,
    cases: ArrayLike,
    level: float = 0.95,
    method: str | Method = "auto",
    *,
    prior: float = DEFAULT_PRIOR,
    draws: int = weighted_rows.DEFAULT_DRAWS,
) -> tuple[Array, Array]:
    """The interval of P(target | case) for tables counted from the training `data`, each end `[cases, classes]`."""
    check_level(level)
    structure.index(target)
    rows = checked(structure, data)
    host = safe.concrete(rows)
    training = Training(
        count(structure, rows), rows, len(rows), host is not None and host.min(initial=0) >= 0, prior, draws
    )
    chosen: Any = checked(structure, cases)
    return run(interval_method(method), key, training, target, chosen, level).probabilities()
