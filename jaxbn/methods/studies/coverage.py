"""A simulation study of how often, and how tightly, interval methods cover the truth."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product
from typing import Any

import jax
import pandas as pd
from jax.sharding import Mesh
from jaxtyping import ArrayLike, Int, PRNGKeyArray

from jaxbn import __version__
from jaxbn.core.learning.counts import DEFAULT_PRIOR
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import devices
from jaxbn.core.numerics.chunks import Progress
from jaxbn.core.numerics.small_jobs import job_of
from jaxbn.errors import JaxbnError, check_count, check_level, not_found
from jaxbn.methods.intervals.protocol import DEFAULT_DRAWS, Method
from jaxbn.methods.studies import results
from jaxbn.methods.studies.arm import Arm
from jaxbn.methods.studies.cells import Runner
from jaxbn.methods.studies.checkpoint import checkpointed, identities
from jaxbn.methods.studies.design import Cell, Networks, Targets, priors_of, sizes_of, sources_of, targets_of
from jaxbn.methods.studies.entrants import entrants
from jaxbn.methods.studies.estimands import ClassProbabilities, Estimand, FunctionValues
from jaxbn.methods.studies.population import Hide, Population
from jaxbn.methods.studies.truths import kind_of_truth
from jaxbn.tables.io.files import PathLike


def coverage_study(
    key: PRNGKeyArray,
    network: Networks | Structure,
    target: Targets | None = None,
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
    prior: float | Iterable[float] = DEFAULT_PRIOR,
    draws: int = DEFAULT_DRAWS,
    baseline: str | None = None,
    per_replicate: bool = False,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    versions: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    r"""Measures how often, and how tightly, interval methods cover the truth.

    The design crosses the networks, the priors and the sizes. Each method is compiled once for each graph, and a cell's
    results depend on the key and that cell alone. All methods and priors see the same training sets.

    An interval from $l$ to $u$, for a true probability $p$, has the score

    $$u - l + \frac{2}{1 - \text{level}} \bigl(\max(l - p, 0) + \max(p - u, 0)\bigr)$$

    and lower is better. An undefined interval counts as a miss, with a width and a score of 1.

    Each method describes an estimator. "laplace" implies the default model, "refits" and "sandwich" tuned tables, and
    "conditional" the maximum of the conditional likelihood. The other methods of this package imply counted tables, or
    EM if they sum out the rows' gaps. A method of your own is given every variable of the graph. It can state what it
    describes in an attribute `estimator`, or its limit in an attribute `limit`: a `Network`, or probabilities
    `[cases, classes]`. Otherwise it is taken to describe the study's `estimator`, or else counted tables.

    A method of your own returns the lower and upper ends as probabilities, or as one `LogOdds`. Unless a tree is
    learned, it is given the cases as a NumPy array, so it compiles again for each network whose cases are drawn. A run
    of NUTS or SVI that does not converge counts as `undefined`.

    The default model widens its intervals by a remainder, for the distance from its limit to the real probability.
    Against the limit, "laplace" and "refits" leave that out, unless they have the option `remainder=True`.

    Tuning for MCCL settles only the predictions for complete cases. For a case with gaps, the limit depends on where
    tuning starts. Tuning for weighted error settles only the decisions, so intervals need not cover its limit.

    `structure="tan"` refuses the default model, the parametric bootstraps and "bdeu". For those, learn one tree with
    `tan`. The column `seconds` leaves out compiling.

    Args:
        key: A JAX random key.
        network: The `Network` to draw training sets from, a batch or a list of them, or a mapping from names to them.
            If there is a `table`, it is a `Structure`.
        target: The name of the class variable, or a mapping that gives one for each network. With an `estimand`, only
            naive Bayes and tuned tables need one.
        cases: The cases, as for `sampling_distribution`, or a number of them to draw from each network.
        n: The number of rows in a training set, or several such sizes.
        methods: Interval methods, as names or functions. A mapping gives each a label. By default counted tables have
            "weighted_rows", "unsmoothed_bootstrap", "dirichlet" and "delta", and any other estimator its own method.
        replicates: The number of training sets in each cell.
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
        prior: The prior that each method is given, as in `estimate`, or several such numbers.
        draws: The number of draws that each method is asked for.
        baseline: The label of a method, from which all methods get their paired differences.
        per_replicate: Whether to return every replicate, in place of the means.
        mesh: The devices to spread the training sets over. The sets are the same with any.
        checkpoint: A file in which the study is saved, and from which it resumes. It can be extended by more
            replicates, networks, priors, sizes or methods.
        versions: Resuming needs a version for each method that is your own or has an estimator or objective of your
            own, by its label, and for "hide" and "estimand".
        progress: A function that is called with the work just done, out of cells x methods x replicates.

    Returns:
        A frame with one row for each `network`, `prior`, `method`, `n`, `case` and `state`. It has the true
        `probability`, and the `expected_cases` like this one in a training set. The measures are the `coverage`, the
        shares `truth_below`, `truth_above` and `undefined`, the mean `width` and `interval_score`, and the estimate's
        `bias` and `rmse`. Each has its Monte Carlo standard error, such as `width_error`. A `baseline` adds columns
        such as `width_difference` and `width_difference_error`.

        `seconds` is the time for one training set. The columns `level`, `structure`, `estimator` and `truth` say what
        was fitted and what it was judged against. `truth_from` is "exact", the size of the sample that gave a limit, or
        "given".

        With `per_replicate`, there is a row for each `replicate` too. In place of the measures it has the `estimate`,
        `lower` and `upper`, with that interval's `coverage` (0 or 1), `width` and `interval_score`.

        With an `estimand`, each row is for one `item` of its flattened result, and has that item's `true_value`.

    Raises:
        JaxbnError: If the checkpoint is of another study, a method that runs on the host is given a mesh, or a method
            does not suit the graph.
        TooLargeError: If the result would have more than 2**24 rows, or a training set or the sample for a limit would
            have more than 2**28 values.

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

        Two priors at two sizes are four cells:

        >>> design = {"n": [100, 1000], "prior": [0.5, 2], "methods": "delta"}
        >>> study = jaxbn.coverage_study(jax.random.key(0), network, "Payment", case, **design)
        >>> study.groupby(["prior", "n"]).ngroups
        4

    References:
        Morris, White and Crowther (2019), for the measures and their Monte Carlo errors.
    """
    check_level(level)
    sources = sources_of(network)
    priors = priors_of(prior)
    sizes = sizes_of(n)
    replicates = check_count(replicates, "replicates", 2)
    mesh = devices.flat(mesh)
    cases_key, sets_key = jax.random.split(key)
    if isinstance(methods, Iterator):  # They are read once for each network.
        methods = list(methods)

    arms = {}
    for name, its_target in targets_of(target, sources).items():
        whole = _population(sources[name], its_target, table, structure, hide, needs_target=estimand is None)
        truth = kind_of_truth(truth, whole)
        by_label = entrants(methods, estimator, whole)
        question: Estimand
        if estimand is None:
            question = ClassProbabilities.read(cases_key, whole, cases)
        else:
            question = FunctionValues.read(whole, estimand, its_target)
        arms[name] = Arm(jax.random.fold_in(cases_key, 1), question, by_label, truth)
        arms[name].check(priors, sizes, draws)
    items = sum(arm.question.real.values.size for arm in arms.values())
    results.check_size(items * len(by_label) * len(priors) * len(sizes), replicates, per_replicate)
    baseline = None if baseline is None else str(baseline)
    if baseline is not None and baseline not in by_label:
        raise not_found("method", baseline, by_label)
    if baseline is not None and per_replicate:
        raise JaxbnError("A baseline is for the means; leave it out, and subtract the replicates' own rows.")

    # A checkpoint knows the user's functions by their versions, and every other input by its fingerprint.
    known = {label: entrant.identity for label, entrant in by_label.items()}
    functions = [name for name, function in [("hide", hide), ("estimand", estimand)] if function is not None]
    known |= {name if name not in known else f"{name}=": None for name in functions}
    code = identities(known, versions or {}, checkpoint)
    shared_code = {name: identity for name, identity in code.items() if name not in by_label or name == baseline}
    parts: dict[str, Any] = {
        "the release of jaxbn": __version__,
        "the key": (key, jax.dtypes.canonicalize_dtype(float).name),
        "the settings": (level, int(draws), truth, baseline, bool(per_replicate), shared_code),
    }
    for name, arm in arms.items():
        whole = arm.question.population
        parts[f"the network {name!r}, its cases or the graph to fit"] = (
            whole.network, whole.table, whole.target, whole.graph, whole.graph_name, arm.question.identity,
        )  # fmt: skip
        for label, entrant in arm.entrants.items():
            described = entrant.estimator.name, entrant.estimator.identity, entrant.limit
            parts[f"the method {label!r} on the network {name!r}"] = code[label], described

    runner = Runner(
        key=sets_key,
        sizes=sizes,
        only_prior=len(priors) == 1,
        replicates=replicates,
        per_replicate=per_replicate,
        baseline=baseline,
        mesh=mesh,
        progress=progress,
    )
    blocks = []
    with checkpointed(checkpoint, parts, shared=mesh is not None and mesh.is_multi_process) as tallies:
        cells = {name: [Cell(name, *pair) for pair in product(priors, sizes)] for name in arms}
        done = [tallies.of(cell, label).done for name in arms for cell in cells[name] for label in by_label]
        if max(done) > replicates:
            raise JaxbnError(f"{checkpoint} holds {max(done):,} replicates; ask for no fewer, or name another file.")
        if progress and any(done):
            progress(sum(done))
        for name, arm in arms.items():
            scorers = arm.scorers(level, int(draws), mesh)
            # Networks of one graph share their programs, and so the whole design is one job.
            work_per_replicate = sum(scorer.work(cell.n) for cell in cells[name] for scorer in scorers.values())
            work = len(arms) * replicates * work_per_replicate
            for cell in cells[name]:
                truths = {label: arm.truth_of(scorer, cell.n) for label, scorer in scorers.items()}
                with job_of(work):
                    runner.run(cell, scorers, truths, tallies)
            for its_prior, scorer, size in product(priors, scorers.values(), sizes):
                blocks.append(arm.block(Cell(name, its_prior, size), scorer, tallies))
    return results.frame_of(blocks)


def _population(
    source: Any, target: str | None, table: Any, structure: Any, hide: Any, needs_target: bool
) -> Population:
    if target is None:
        if needs_target or isinstance(structure, str):
            raise JaxbnError(
                "Name the class variable as the target. Only a study of an estimand on a given graph needs none."
            )
        # Without a target, any variable will do to plan the population's sums.
        graph = structure if isinstance(structure, Structure) else source
        target = (graph.structure if isinstance(graph, Network) else graph).variables[-1]
    return Population.build(source, target, table, structure, hide)
