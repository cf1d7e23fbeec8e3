"""A simulation study of how often, and how tightly, interval methods cover the truth."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from jaxbn import __version__
from jaxbn.errors import JaxbnError, check_count, check_level
from jaxbn.intervals.functions import FlatFunction
from jaxbn.intervals.protocol import DEFAULT_DRAWS, Method
from jaxbn.io.files import PathLike
from jaxbn.learning.counts import DEFAULT_PRIOR, check_draws, check_n, check_prior, count_quietly
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import devices
from jaxbn.numerics.chunks import Progress, chunk_size, is_wide
from jaxbn.studies.checkpoint import RunningSums, checkpointed, fingerprint, identities
from jaxbn.studies.entrants import entrants
from jaxbn.studies.estimands import ClassProbabilities, Estimand, FunctionValues
from jaxbn.studies.limits import Limits
from jaxbn.studies.population import Hide, Population, TrainingSet
from jaxbn.studies.scoring import SCORES, Scorer
from jaxbn.studies.truths import Truth, kind_of_truth

LIMIT_SAMPLE_FACTOR = 100
"""A sampled limit has so many times the largest N. Its error then has a hundredth of the variance of an estimate's,
which lowers the coverage of a 95% interval by about 0.1 points."""


def coverage_study(
    key: PRNGKeyArray,
    network: Network | Structure,
    target: str | None = None,
    cases: Any = 100,
    n: float | Iterable[float] = (100, 1000),
    methods: str | Iterable[str | Method] | Mapping[str, str | Method] | None = None,
    replicates: int = 200,
    *,
    estimand: Callable[[Network], Any] | None = None,
    structure: Structure | str | None = None,
    estimator: Any = None,
    truth: str | None = None,
    hide: Hide | None = None,
    table: Int[ArrayLike, "rows variables"] | None = None,
    level: float = 0.95,
    prior: float = DEFAULT_PRIOR,
    draws: int = DEFAULT_DRAWS,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    versions: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    r"""Measures how often, and how tightly, interval methods cover the truth.

    All methods see the same training sets. An interval from $l$ to $u$, for a true probability $p$, has the score

    $$u - l + \frac{2}{1 - \text{level}} \bigl(\max(l - p, 0) + \max(p - u, 0)\bigr)$$

    and lower is better. An undefined interval counts as a miss, with a width and a score of 1.

    Each method describes an estimator. "laplace" implies the default model, "refits" tuned tables, and "conditional"
    the maximum of the conditional likelihood. The other methods of this package imply counted tables, or EM if they sum
    out the rows' gaps. A method of your own is given every variable of the graph. It can state what it describes in an
    attribute `estimator`, or its limit in an attribute `limit`: a `Network`, or probabilities `[cases, classes]`.
    Otherwise it is taken to describe the study's `estimator`, or else counted tables.

    The default model widens its intervals by a remainder, for the distance from its limit to the real probability.
    Against the limit, "laplace" and "refits" leave that out, unless they have the option `remainder=True`.

    Args:
        key: A JAX random key.
        network: The `Network` to draw training sets from, or a `Structure` if there is a `table`.
        target: The name of the class variable. With an `estimand`, only naive Bayes and tuned tables need one.
        cases: The cases, as for `sampling_distribution`, or a number of them to draw.
        n: The number of rows in a training set, or several such sizes.
        methods: Interval methods, as names or functions. A mapping gives each a label. By default counted tables have
            "weighted_rows", "unsmoothed_bootstrap", "dirichlet" and "delta", and any other estimator its own method.
        replicates: The number of training sets of each size.
        estimand: A function of a `Network`, as for `function_interval`. The intervals are then for its values, and the
            `cases` are not used. It must take the source as well as the graph that is fitted.
        structure: The graph to fit, if not the source's: a `Structure` over all or some of its variables, "naive" for
            naive Bayes, or "tan" for a TAN that is learned from each training set. That needs complete rows and cases.
        estimator: What "refits", "auto" and methods of your own describe, as for `study_estimator`.
        truth: "network" for the real probability of the whole case, or "limit" for what each method's estimator gives
            with unlimited rows. The default is "network", or "limit" for a `table`.
        hide: A function `(key, rows)` that makes gaps in training rows, and runs under `jit`. It is given rows of all
            the source's variables, and returns them with -1 in each gap, or returns True for each gap. It must treat
            all rows alike, whatever their position.
        table: Encoded rows to draw the training sets from, with replacement.
        level: The level of the intervals.
        prior: The prior that each method is given, as in `estimate`.
        draws: The number of draws that each method is asked for.
        mesh: The devices to spread the training sets over. The sets are the same with any.
        checkpoint: A file in which the study is saved, and from which it resumes.
        versions: Resuming needs a version for each method that is your own or has an estimator or objective of your
            own, by its label, and for "hide" and "estimand".
        progress: A function that is called with the work just done, out of methods x sizes x replicates.

    Returns:
        A frame with one row for each `method`, `n`, `case` and `state`. It has the true `probability`, the
        `expected_cases` like this one in a training set, the `coverage` with its standard error `coverage_error`, the
        shares `truth_below`, `truth_above` and `undefined`, the mean `width` and `interval_score`, the `seconds` for
        one training set, and the `level`. The columns `structure`, `estimator` and `truth` say what was fitted and what
        it was judged against. `truth_from` is "exact", the size of the sample that gave a limit, or "given".

        With an `estimand`, each row is for one `item` of its flattened result, and has that item's `true_value`.

    Raises:
        JaxbnError: If the checkpoint is of another study, a method that runs on the host is given a mesh, or a method
            does not suit the graph.
        TooLargeError: If a training set, or the sample for a limit, would have more than 2**28 values.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> study = jaxbn.coverage_study(jax.random.key(0), network, "Payment", case, n=100, methods="delta")
        >>> study.state.tolist(), study.probability.round(2).tolist()
        (['c', 'not_c'], [0.8, 0.2])
        >>> bool(study.coverage.min() > 0.8)
        True
    """
    check_level(level)
    check_prior(prior)
    replicates = check_count(replicates, "replicates", 2)
    given_sizes: Any = n if isinstance(n, Iterable) and np.ndim(n) else [n]  # type: ignore[arg-type]
    sizes = list(dict.fromkeys(map(check_n, given_sizes)))
    if not sizes:
        raise JaxbnError("A study needs at least one size.")
    longest = max(sizes)
    cases_key, sets_key = jax.random.split(key)
    if target is None and (estimand is None or isinstance(structure, str)):
        raise JaxbnError(
            "Name the class variable as the target. Only a study of an estimand on a given graph needs none."
        )
    # Without a target, any variable will do to plan the population's sums.
    graph = structure if isinstance(structure, Structure) else network
    graph = graph.structure if isinstance(graph, Network) else graph
    whole = Population.build(network, graph.variables[-1] if target is None else target, table, structure, hide)
    truth = kind_of_truth(truth, whole)
    by_label = entrants(methods, estimator, whole)
    question: Estimand
    if estimand is None:
        question = ClassProbabilities.read(cases_key, whole, cases, by_label.values())
    else:
        question = FunctionValues(whole, FlatFunction(estimand), target)
    population = question.population
    real = question.real
    check_draws(population.structure, draws)
    population.check_size(longest)

    # On a CPU a batch holds about 2**22 numbers, and at most 25 training sets. On an accelerator it fills a chunk. Its
    # size does not depend on the number of devices, so neither do the sums.
    numbers_per_draw = max(512, population.structure.cells, real.values.size)
    numbers_per_set = max(draws * numbers_per_draw, longest * len(population.network.structure.variables))
    most_sets = chunk_size(replicates, numbers_per_set) if is_wide() else int(np.clip(2**22 // numbers_per_set, 1, 25))
    batches = -(-replicates // most_sets)
    batch_size = -(-replicates // batches)
    settings = {"complete": population.complete, "prior": float(prior), "draws": int(draws)}
    mesh = devices.flat(mesh)
    sets_at_once = devices.size_of(mesh) * batch_size

    # The versions stand for the user's functions. Whatever else those are given is fingerprinted as it is.
    known = {label: entrant.identity for label, entrant in by_label.items()}
    if hide is not None:
        known["hide" if "hide" not in known else "hide="] = None
    if estimand is not None:
        known["estimand" if "estimand" not in known else "estimand="] = None
    code = __version__, identities(known, versions or {}, checkpoint)
    described = [(entrant.estimator.name, entrant.estimator.identity, entrant.limit) for entrant in by_label.values()]
    randomness = key, jax.dtypes.canonicalize_dtype(float).name, batch_size
    source = network, table, question.identity, target
    fitted = population.graph, population.graph_name, described, truth
    study = fingerprint(code, randomness, source, fitted, sizes, replicates, level, settings)

    def draw_one(size: Int[Array, ""], number: Int[Array, ""]) -> tuple[TrainingSet, Array]:
        training_set = population.draw(sets_key, size, number, rows=longest)
        return training_set, count_quietly(population.structure, training_set.rows).cells

    @jax.jit
    def draw(size: Int[Array, ""], numbers: Int[Array, "sets"]) -> Any:
        return devices.over_parts(jax.vmap(partial(draw_one, size)), mesh, numbers, result="apart")

    shape = len(by_label), len(sizes), len(SCORES), *real.values.shape
    with checkpointed(checkpoint, study, shape, shared=mesh is not None and mesh.is_multi_process) as running:
        pilot = cache(partial(population.pilot, float(prior)))
        by_label = {label: entrant.prepared(pilot, truth) for label, entrant in by_label.items()}
        limits = Limits(jax.random.fold_in(cases_key, 1), population, LIMIT_SAMPLE_FACTOR * longest, float(prior))
        truths = [
            question.limit(label, entrant, limits, pilot) if truth == "limit" else real
            for label, entrant in by_label.items()
        ]
        scorer_of = partial(Scorer, estimand=question, level=level, settings=settings, mesh=mesh)
        scorers = [
            scorer_of(entrant=entrant, truth=its_truth.values)
            for entrant, its_truth in zip(by_label.values(), truths, strict=True)
        ]
        if progress and running.done:
            progress(len(scorers) * (running.done // batches * replicates + running.done % batches * batch_size))
        while running.done < len(sizes) * batches:
            size_index, batch = divmod(running.done, batches)
            size = sizes[size_index]
            # Waiting here keeps the drawing out of the first method's time.
            sets, cells = jax.block_until_ready(draw(size, batch * batch_size + np.arange(sets_at_once)))
            wanted = min(sets_at_once, replicates - batch * batch_size)
            results = [scorer(sets, cells, size, wanted, batch_size) for scorer in scorers]
            sums, seconds = zip(*results, strict=True)
            running.add(size_index, np.stack(sums, 1), seconds)
            if progress:
                progress(len(scorers) * wanted)

    frame = _as_frame(running, list(by_label), sizes, replicates, question, truths)
    return frame.assign(
        level=level,
        structure=population.graph_name,
        estimator=frame.method.map({label: entrant.estimator.name for label, entrant in by_label.items()}),
        truth=truth,
        truth_from=frame.method.map(dict(zip(by_label, (its_truth.basis for its_truth in truths), strict=True))),
    )


def _as_frame(
    running: RunningSums,
    labels: list[str],
    sizes: list[int],
    replicates: int,
    question: Estimand,
    truths: list[Truth],
) -> pd.DataFrame:
    """Lays the mean scores out as the frame that `coverage_study` returns."""
    axes = {"method": labels, "n": sizes, **question.axes()}
    frame = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    coverage, *other_means = np.moveaxis(running.sums / replicates, 2, 0)
    columns = {
        **question.columns(np.array([truth.values for truth in truths], float), sizes),
        "coverage": coverage,
        "coverage_error": np.sqrt(coverage * (1 - coverage) / (replicates - 1)),
        **dict(zip(SCORES[1:], other_means, strict=True)),
        "seconds": running.seconds.reshape(*running.seconds.shape, *[1] * (coverage.ndim - 2)) / replicates,
    }
    return frame.assign(**{name: np.broadcast_to(values, coverage.shape).ravel() for name, values in columns.items()})
