"""Pairs each interval method of a study with the estimator that it describes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jaxbn.core.inference.plan import cells_of
from jaxbn.core.model.structure import Structure
from jaxbn.errors import JaxbnError
from jaxbn.methods.bayes.priors import pseudo_counts
from jaxbn.methods.intervals.default_model import DefaultModel
from jaxbn.methods.intervals.em_refits import can_sum
from jaxbn.methods.intervals.estimators import Counted, StudyEstimator, Task
from jaxbn.methods.intervals.methods import (
    by_bootstrap,
    by_delta,
    by_dirichlet,
    by_sampler,
    interval_method,
    reads_only_counts,
)
from jaxbn.methods.intervals.named_estimators import study_estimator
from jaxbn.methods.intervals.protocol import Method, NamedMethod, attribute_of, traceable
from jaxbn.methods.intervals.sandwich import Optimum
from jaxbn.methods.intervals.tuned_tables import Afresh, TunedTables
from jaxbn.methods.studies.checkpoint import built_in
from jaxbn.methods.studies.population import Population

DEFAULT_METHODS = ("weighted_rows", "unsmoothed_bootstrap", "dirichlet", "delta")
"""By default a study compares the default for counted models with a bootstrap, a posterior and the delta method."""


@dataclass(frozen=True, eq=False)
class Entrant:
    """An interval method, with the estimator whose limit it should cover."""

    method: Method
    estimator: StudyEstimator
    limit: Any = None
    """The limit that a user's own method states, which takes the place of the estimator's."""

    @property
    def is_own(self) -> bool:
        return not isinstance(self.method, NamedMethod)

    @property
    def fits_rows(self) -> bool:
        """Whether it is one of our methods that run their estimator on the rows."""
        return _name(self.method) in ("laplace", "refits", "sandwich")

    @property
    def traceable(self) -> bool:
        return traceable(self.method) and (self.estimator.traceable or not self.fits_rows)

    @property
    def identity(self) -> Any:
        """A value by which a checkpoint recognises it, or None if it runs a function of the user's."""
        parts = [built_in(self.method), self.estimator.identity]
        return None if None in parts else parts

    @property
    def terms(self) -> Any:
        """The terms of the default model that it fits or starts from, once it is prepared."""
        return getattr(self.estimator, "terms", None) if self.fits_rows else None

    def with_terms(self, terms: Any) -> "Entrant":
        """This entrant with other terms, such as traced ones."""
        return self if self.terms is None else self._running(self.estimator.with_terms(terms))

    def reads_rows(self, complete: bool) -> bool:
        """Whether it needs the training rows, and not only their counts."""
        method = self.method
        if isinstance(method, NamedMethod) and method.function is by_sampler:
            return method.tuned or not complete or not self.traceable
        return not reads_only_counts(method)

    def takes_padding(self, structure: Structure, complete: bool, n: int) -> bool:
        """Whether `n` rows may be padded. That would change the draws of most methods that read the rows."""
        if not self.traceable:
            return False
        if self.is_own or reads_only_counts(self.method):
            return True
        if self.fits_rows and isinstance(self.estimator, TunedTables):
            # Each distinct row gets a random weight, so padding must not change how many distinct rows there can be.
            return self.estimator.takes_padding(structure, complete) and n >= cells_of(structure, structure.variables)
        if self.fits_rows:
            return _name(self.method) == "laplace"
        return complete and _name(self.method) == "weighted_rows"

    def check_prior(self, structure: Structure, prior: float) -> None:
        """Raises if the method would refuse this prior. It cannot do so itself once the prior is traced."""
        method = self.method
        is_bayesian = isinstance(method, NamedMethod) and method.function in (by_dirichlet, by_delta, by_sampler)
        if is_bayesian and prior == 0 and "prior" not in getattr(method, "options", {}):
            pseudo_counts(structure, prior)

    def prepared(self, pilot: Callable[[], Task], truth: str) -> "Entrant":
        """This entrant, ready to be traced.

        The default model's remainder is its estimate of how far the real probability lies from its limit. So an
        interval for the limit has none, unless the method was given that option.
        """
        if not self.fits_rows:
            return self
        if _name(self.method) == "sandwich":
            options = getattr(self.method, "options", {})
            functions = {name: Afresh(options[name]) for name in ("objective", "build") if callable(options.get(name))}
            method = interval_method(self.method, **functions)
            return replace(self, method=method, estimator=Optimum(**options | functions))
        remainder = getattr(self.method, "options", {}).get("remainder", truth == "network")
        return self._running(self.estimator.prepared(pilot), remainder=remainder)

    def _running(self, estimator: Any, **options: Any) -> "Entrant":
        """This entrant, with its method set to run the `estimator`."""
        options |= {"terms": estimator.terms} if _name(self.method) == "laplace" else {"estimator": estimator}
        return replace(self, method=interval_method(self.method, **options), estimator=estimator)


def default_methods(estimator: Any, learns_tree: bool) -> tuple[str, ...]:
    """An estimator's own method; or for counted tables, those of `DEFAULT_METHODS` that suit the graph."""
    chosen = study_estimator("counted" if estimator is None else estimator)
    if type(chosen) is not Counted:
        return (chosen.method,)
    return tuple(name for name in DEFAULT_METHODS if not (learns_tree and "bootstrap" in name))


def entrants(methods: Any, estimator: Any, population: Population) -> dict[str, Entrant]:
    """Takes these arguments of `coverage_study`, and returns each method's `Entrant` by its label."""
    given = None if estimator is None else study_estimator(estimator)
    if methods is None:
        methods = default_methods(given, population.learns_tree)
    if not isinstance(methods, Mapping):
        listed = [methods] if isinstance(methods, str) or callable(methods) else list(methods)
        methods = {m if isinstance(m, str) else getattr(m, "__name__", None): m for m in listed}
        if None in methods or len(methods) < len(listed):
            raise JaxbnError("Each method needs a name of its own; pass them as a mapping from name to method.")
    if not methods:
        raise JaxbnError("A study needs at least one method.")
    by_label = {str(label): _entrant(method, given, population) for label, method in methods.items()}
    used = [entrant.estimator for entrant in by_label.values()]
    if given and not any(_are_alike(given, other, population) for other in used):
        raise JaxbnError(
            f"None of these methods describes the estimator {given.name!r}, since each implies its own; add "
            "'refits', which takes any, or leave the estimator out."
        )
    return by_label


def _are_alike(given: StudyEstimator, other: StudyEstimator, population: Population) -> bool:
    """Whether two estimators fit the same model. On complete rows, EM and counting do."""
    if isinstance(given, Counted) and isinstance(other, Counted):
        return population.complete or given.name == other.name
    return given is other or (isinstance(other, Optimum) and other.objective is getattr(given, "objective", None))


def _entrant(method: Any, given: StudyEstimator | None, population: Population) -> Entrant:
    counted = study_estimator("counted")
    method = interval_method((given or counted).method if isinstance(method, str) and method == "auto" else method)
    if not isinstance(method, NamedMethod):
        stated = attribute_of(method, "estimator")
        estimator = (given or counted) if stated is None else study_estimator(stated)
        return Entrant(method, estimator, attribute_of(method, "limit"))
    if population.learns_tree:
        _check_for_tree(method)
    options = method.options
    if method.name == "laplace":
        takes_given = isinstance(given, DefaultModel) and "terms" not in options
        return Entrant(method, given if given and takes_given else DefaultModel(options.get("terms")))
    if method.name == "refits":
        return Entrant(method, study_estimator(options.get("estimator", given or "tuned")))
    if method.name == "sandwich":
        if isinstance(given, TunedTables) and "objective" not in options:
            penalty = {} if given.penalty is None else {"penalty": given.penalty}
            method = interval_method(method, **{"objective": given.objective} | penalty | dict(options))
        return Entrant(method, Optimum(**getattr(method, "options", {})))
    if method.tuned:
        return Entrant(method, study_estimator("mccl", start="counted"))
    sums_gaps = not population.complete and not reads_only_counts(method) and can_sum(population.graph)
    return Entrant(method, study_estimator("em") if sums_gaps else counted)


def _check_for_tree(method: NamedMethod) -> None:
    """Raises for a method that would not give, on a tree's stand-ins, what it gives on the tree."""
    if method.function is by_bootstrap:
        fault = "simulates rows from the whole graph"
    elif isinstance(prior := method.options.get("prior"), str) and prior == "bdeu":
        fault = "has a prior that depends on the size of each table"
    else:
        return
    raise JaxbnError(
        f"The method {method.name!r} {fault}, so it cannot take a tree that is learned from each training set; learn "
        "one with tan, and give it as the structure."
    )


def _name(method: Method) -> str | None:
    return method.name if isinstance(method, NamedMethod) else None
