"""The expected error rate against the size of the training set."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbn.core.inference.error import error_rate
from jaxbn.core.inference.plan import cells_of
from jaxbn.core.inference.sampling import sample
from jaxbn.core.learning.counts import DEFAULT_PRIOR, Counts, estimate
from jaxbn.core.model.counted_tables import check_counted
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import hardware, safe
from jaxbn.core.numerics.chunks import Progress, chunk_size
from jaxbn.core.numerics.compiling import light_options
from jaxbn.errors import check_count
from jaxbn.methods.distribution.needed_counts import needed_counts
from jaxbn.methods.distribution.training_sets import check_results, count_sampler, draw_counts
from jaxbn.methods.intervals.estimators import CaseScores, Counted, StudyEstimator, Task, scores_by_network
from jaxbn.methods.intervals.named_estimators import study_estimator
from jaxbn.methods.studies.checkpoint import fingerprint
from jaxbn.methods.studies.design import Networks, Targets, priors_of, sizes_of, sources_of, targets_of
from jaxbn.methods.studies.limits import EXACT, Limits, enumerated
from jaxbn.methods.studies.population import MAX_VALUES, Hide, Population, padded_length
from jaxbn.methods.studies.programs import Programs

MAX_EXACT = 2**18
"""The most configurations of the Markov blanket for which the error rate is exact. Each refit visits them all."""
TEST_CASES = 4096
"""The number of test cases that are otherwise drawn for each refit. They give a standard error below 0.008."""
LIMIT_TEST_CASES = 2**17
"""The number of test cases for the limit, which is judged only once. They give a standard error below 0.0014."""
LIMIT_SAMPLE_FACTOR = 10
"""The size of the sample for a limit, as a multiple of the largest N, if memory allows. The limit's excess error is
then a tenth of that at the largest N."""

ErrorsAt = Callable[[int, float], Float[Any, "replicates"]]
"""Gives the error rate of the fit to each training set of a size, under a prior."""


def learning_curve(
    key: PRNGKeyArray,
    network: Networks,
    target: Targets,
    sizes: Sequence[float],
    *,
    structure: Structure | str | None = None,
    estimator: Any = None,
    hide: Hide | None = None,
    replicates: int = 200,
    prior: float | Iterable[float] = DEFAULT_PRIOR,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Measures the error rate of a classifier that is fitted to training sets of each size, drawn from a network.

    Each fit is judged on complete cases from the network. Counted tables on the network's own graph are judged exactly
    if the target's Markov blanket has at most 2**18 configurations. Any other fit is judged exactly if the variables of
    its graph have at most 2**16. Otherwise each is judged on 4,096 fresh cases.

    Args:
        key: A JAX random key.
        network: The network that is taken as the truth, or several, as for `coverage_study`.
        target: The name of the class variable, or a mapping that gives one for each network.
        sizes: The numbers of rows in a training set.
        structure: The graph to fit, if not the network's, as for `coverage_study`.
        estimator: How to fit it, as for `study_estimator`. The default is "counted", or "em" with `hide`.
        hide: A function `(key, rows)` that makes gaps in the training rows, as for `coverage_study`.
        replicates: The number of training sets in each cell.
        prior: The prior of counted tables and of EM, as in `estimate`, or several such numbers.
        progress: A function that is called with 1 after each cell.

    Returns:
        A frame with a row for each `network`, `prior` and size `n`. It has the mean `error` with its `standard_error`,
        the 5% and 95% points `low` and `high` over training sets, and the network's own `bayes_error`. `limit_error` is
        the error with unlimited rows, and `limit_from` is "exact" or the size of the sample that stood for those. The
        columns `structure` and `estimator` say what was fitted.

    Raises:
        JaxbnError: If the estimator does not suit the graph, the graph has the default model's hidden variable, or the
            network is a tuned classifier's and neither `structure` nor `estimator` says what to fit.
        TooLargeError: If rows must be drawn, and would have more than 2**28 values.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> curve = jaxbn.learning_curve(jax.random.key(0), jaxbn.example_network("fig1"), "Payment", [1000, 10_000])
        >>> [round(error, 2) for error in curve.error.tolist()], curve.bayes_error.round(3).tolist()
        ([0.3, 0.3], [0.297, 0.297])
    """
    sources = sources_of(network)
    priors = priors_of(prior)
    sizes = sizes_of(sizes)
    replicates = check_count(replicates, "replicates", 2)
    programs = Programs()
    lines = []
    for name, its_target in targets_of(target, sources).items():
        source = sources[name]
        if estimator is None and structure is None:  # The curve would pass for that of the model behind the network.
            check_counted(source)
        population = Population.build(source, its_target, table=None, structure=structure, hide=hide)
        default_estimator = "counted" if hide is None else "em"
        chosen = study_estimator(default_estimator if estimator is None else estimator)
        bayes_error = float(error_rate(source, its_target, key=key))
        if isinstance(chosen, Counted) and population.graph == source.structure == population.structure and not hide:
            errors_at = _from_counts(key, source, its_target, replicates, programs)
            limit_error, limit_from = bayes_error, EXACT
        else:
            population.check_size(max(sizes))
            chosen = chosen.prepared(population.pilot)
            limits_key, test_key, sets_key = jax.random.split(key, 3)
            exact_test = _exact_test(population)
            test = exact_test or jax.device_get(_drawn_test(test_key, population, LIMIT_TEST_CASES))
            sample_rows = min(LIMIT_SAMPLE_FACTOR * max(sizes), MAX_VALUES // len(source.structure.variables))
            scores, limit_from = Limits(limits_key, population, sample_rows).of(chosen, test.cases)
            limit_error = float(test.error(jnp.asarray(scores)))
            errors_at = _from_rows(sets_key, population, chosen, exact_test, max(sizes), replicates, programs)
        for its_prior, n in product(priors, sizes):
            errors = np.asarray(errors_at(n, its_prior), float)
            lines.append(
                {
                    "network": name,
                    "prior": its_prior,
                    "n": n,
                    "error": errors.mean(),
                    "standard_error": errors.std(ddof=1) / replicates**0.5,
                    "low": np.quantile(errors, 0.05),
                    "high": np.quantile(errors, 0.95),
                    "bayes_error": bayes_error,
                    "limit_error": limit_error,
                    "limit_from": limit_from,
                    "structure": population.graph_name,
                    "estimator": chosen.name,
                }
            )
            if progress:
                progress(1)
    return pd.DataFrame(lines)


def _from_counts(key: PRNGKeyArray, network: Network, target: str, replicates: int, programs: Programs) -> ErrorsAt:
    """Counted tables on the network's own graph need only counts, which are drawn in a time that N does not change."""
    structure = network.structure
    method = "auto" if cells_of(structure, structure.markov_blanket(target)) <= MAX_EXACT else "monte_carlo"
    needed = needed_counts(structure, {target, *structure.children[target]})
    check_results(replicates, needed.structure.cells)

    def errors_of_refits(truth: Network, prior: Array, keys: Array, counts: Array) -> Float[Array, "replicates"]:
        def error_of_refit(replicate: tuple[PRNGKeyArray, Int[Array, "cells"]]) -> Float[Array, ""]:
            test_key, cells = replicate
            refit = estimate(Counts(needed.structure, cells), prior)
            return error_rate(refit, target, truth=truth, method=method, key=test_key, draws=TEST_CASES).rate

        return jax.lax.map(error_of_refit, (keys, counts))

    def errors_at(n: int, prior: float) -> Float[Array, "replicates"]:
        training_key, test_key = jax.random.split(jax.random.fold_in(key, n))
        counts = draw_counts(training_key, count_sampler(network, needed, n, replicates), replicates)
        arguments = jax.device_put((network, np.asarray(prior), jax.random.split(test_key, replicates), counts))
        return programs.of(errors_of_refits, arguments, ("counted errors", target), runs_users_code=False)(*arguments)

    return errors_at


class _Test(NamedTuple):
    """Complete cases of the graph's variables, which stand for the population."""

    cases: Int[Any, "cases variables"]
    shares: Float[Any, "cases classes"]
    """The share of the population that is this case with this class."""

    def error(self, scores: CaseScores) -> Float[Array, ""]:
        """The error rate of deciding on the highest score. A case whose scores are 0/0 counts as an error."""
        is_right = jax.nn.one_hot(scores.argmax(1), scores.shape[1], dtype=bool) & (scores > -jnp.inf)
        return jnp.where(is_right, 0, self.shares).sum()


def _exact_test(population: Population) -> _Test | None:
    exact = enumerated(population)
    if exact is None:
        return None
    rows, probs = exact
    graph = population.graph
    labels = rows[:, graph.index(population.target), None]
    return _Test(rows, probs[:, None] * (labels == np.arange(len(graph.states[population.target]))))


def _drawn_test(key: PRNGKeyArray, population: Population, size: int) -> _Test:
    """Each case brings its true class probabilities, which vary less than its drawn class does."""
    network = population.network
    rows = sample(key, network, size)
    scores = scores_by_network(network.structure, network.probs[None], population.target, rows)[..., 0]
    proba = jnp.nan_to_num(safe.softmax(scores, 1), nan=1 / scores.shape[1])
    return _Test(rows[:, population.columns], proba / size)


def _from_rows(
    key: PRNGKeyArray,
    population: Population,
    estimator: StudyEstimator,
    exact_test: _Test | None,
    longest: int,
    replicates: int,
    programs: Programs,
) -> ErrorsAt:
    """Any other fit is run on drawn rows, all training sets of a size in one compiled program."""
    terms = getattr(estimator, "terms", None)
    traced = population.source, terms, exact_test

    def error_of_fit(key: PRNGKeyArray, traced: Any, n: Any, prior: Any, rows: int, number: Any) -> Float[Array, ""]:
        source, terms, exact_test = traced
        drawn_from = population.with_source(source)
        training_set = drawn_from.draw(key, n, number, rows)
        fit_key, test_key = jax.random.split(training_set.key)
        weights = (jnp.arange(rows) < n).astype(float)
        task = Task(population.structure, population.target, training_set.rows, weights, population.complete, prior)
        test = exact_test or _drawn_test(test_key, drawn_from, TEST_CASES)
        cases = population.for_tree(training_set.tree, test.cases)
        return test.error(estimator.with_terms(terms).scores(fit_key, task, cases))

    def errors_at(n: int, prior: float) -> Float[Any, "replicates"]:
        if not estimator.traceable:
            return np.array([error_of_fit(key, traced, n, prior, n, number) for number in range(replicates)])
        rows = padded_length(longest) if estimator.takes_padding(population.structure, population.complete) else n
        # An accelerator takes many sets side by side, and a CPU takes them in turn.
        sets_that_fit = chunk_size(replicates, max(rows, TEST_CASES) * population.structure.cells)
        together = hardware.choose(cpu=None, accelerator=sets_that_fit)

        def errors_of_fits(key: PRNGKeyArray, traced: Any, n: Array, prior: Array) -> Float[Array, "replicates"]:
            of_number = partial(error_of_fit, key, traced, n, prior, rows)
            return jax.lax.map(of_number, jnp.arange(replicates), batch_size=together)

        arguments = jax.device_put((key, traced, np.int32(n), np.asarray(prior)))
        bare = estimator.with_terms(None).identity
        identity = "errors", population.identity, fingerprint(bare), rows, replicates
        runs_users_code = bare is None or population.hide is not None
        return programs.of(errors_of_fits, arguments, identity, runs_users_code, light_options())(*arguments)

    return errors_at
