"""A simulation study of how often, and how tightly, interval methods cover the truth."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn import __version__
from jaxbn.bayes import NotConvergedError
from jaxbn.errors import JaxbnError, TooLargeError, check_count, check_level
from jaxbn.inference.percentile import LogOdds
from jaxbn.intervals.methods import interval_method
from jaxbn.intervals.protocol import Method, Training, run, traceable
from jaxbn.intervals.weighted_rows import DEFAULT_DRAWS
from jaxbn.io.files import PathLike
from jaxbn.learning.counts import DEFAULT_PRIOR, Counts, check_draws, check_n, check_prior
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import devices
from jaxbn.numerics.chunks import Progress, chunk_size, is_wide
from jaxbn.studies.checkpoint import RunningSums, checkpointed, fingerprint, identities
from jaxbn.studies.population import Population

DEFAULT_METHODS = ("weighted_rows", "unsmoothed_bootstrap", "dirichlet", "delta")
"""By default a study compares the default for counted models with a bootstrap, a posterior and the delta method."""
SCORES = ("coverage", "truth_below", "truth_above", "undefined", "width", "interval_score")
"""Each interval gets these scores, in this order. Their means are columns of the result."""
MAX_VALUES = 2**28
"""A training set's rows are held in memory, so it may have at most this many values, which take 1 GB."""


def coverage_study(
    key: PRNGKeyArray,
    network: Network | Structure,
    target: str,
    cases: Any = 100,
    n: float | Iterable[float] = (100, 1000),
    methods: str | Iterable[str | Method] | Mapping[str, str | Method] = DEFAULT_METHODS,
    replicates: int = 200,
    *,
    table: Int[ArrayLike, "rows variables"] | None = None,
    level: float = 0.95,
    prior: float = DEFAULT_PRIOR,
    draws: int = DEFAULT_DRAWS,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    versions: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    r"""Measures how often, and how tightly, interval methods cover the true probability.

    All methods see the same training sets. An interval from $l$ to $u$, for a true probability $p$, has the score

    $$u - l + \frac{2}{1 - \text{level}} \bigl(\max(l - p, 0) + \max(p - u, 0)\bigr)$$

    and lower is better. An undefined interval counts as a miss, with a width and a score of 1.

    Args:
        key: A JAX random key.
        network: The `Network` to draw training sets from, or a `Structure` if there is a `table`.
        target: The name of the class variable.
        cases: The cases, as for `sampling_distribution`, or a number of them to draw.
        n: The number of rows in a training set, or several such sizes.
        methods: Interval methods, as names or functions. A mapping gives each a label.
        replicates: The number of training sets of each size.
        table: Encoded rows to draw the training sets from, with replacement. The truth is then the whole table's
            unsmoothed fit.
        level: The level of the intervals.
        prior: The prior that each method is given, as in `estimate`.
        draws: The number of draws that each method is asked for.
        mesh: The devices to spread the training sets over. The sets are the same with any.
        checkpoint: A file in which the study is saved, and from which it resumes.
        versions: A version for each method of your own, by name, which resuming needs.
        progress: A function that is called with the work just done, out of methods x sizes x replicates.

    Returns:
        A frame with one row for each `method`, `n`, `case` and `state`. It has the true `probability`, the
        `expected_cases` like this one in a training set, the `coverage` with its standard error `coverage_error`, the
        shares `truth_below`, `truth_above` and `undefined`, the mean `width` and `interval_score`, the `seconds` for
        one training set, and the `level`.

    Raises:
        JaxbnError: If the checkpoint is of another study, or a method that runs on the host is given a mesh.
        TooLargeError: If a training set would have more than 2**28 values.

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
    named_methods = _by_name(methods)
    replicates = check_count(replicates, "replicates", 2)
    given_sizes: Any = n if isinstance(n, Iterable) and np.ndim(n) else [n]  # type: ignore[arg-type]
    sizes = list(dict.fromkeys(map(check_n, given_sizes)))
    if not sizes:
        raise JaxbnError("A study needs at least one size.")
    cases_key, sets_key = jax.random.split(key)
    population = Population.build(cases_key, network, target, cases, table)
    structure = population.structure
    longest = max(sizes)
    check_draws(structure, draws)
    if longest * len(structure.variables) > MAX_VALUES:
        raise TooLargeError(
            f"A study draws its training rows, and {longest:,} of them is past the limit of "
            f"{MAX_VALUES // len(structure.variables):,} here; use sampling_distribution for larger N."
        )
    # On a CPU a batch holds about 2**22 numbers, and at most 25 training sets. On an accelerator it fills a chunk. Its
    # size does not depend on the number of devices, so neither do the sums.
    numbers_per_set = max(draws * max(512, structure.cells, population.truth.size), longest * len(structure.variables))
    most_sets = chunk_size(replicates, numbers_per_set) if is_wide() else int(np.clip(2**22 // numbers_per_set, 1, 25))
    batches = -(-replicates // most_sets)
    batch_size = -(-replicates // batches)
    settings = {"complete": population.complete, "prior": float(prior), "draws": int(draws)}
    mesh = devices.flat(mesh)
    sets_at_once = devices.size_of(mesh) * batch_size
    scorers = [_Scorer(method, population, level, settings, mesh) for method in named_methods.values()]

    @jax.jit
    def draw(size: Int[Array, ""], numbers: Int[Array, "sets"]) -> Any:
        draw_sets = jax.vmap(partial(population.draw, sets_key, size, rows=longest))
        return devices.over_parts(draw_sets, mesh, numbers, result="apart")

    code = __version__, identities(named_methods, versions or {}, checkpoint)
    randomness = key, jax.dtypes.canonicalize_dtype(float).name, batch_size
    study = fingerprint(code, randomness, network, table, population.cases, target, sizes, replicates, level, settings)
    shape = len(scorers), len(sizes), len(SCORES), *population.truth.shape
    with checkpointed(checkpoint, study, shape, shared=mesh is not None and mesh.is_multi_process) as running:
        if progress and running.done:
            progress(len(scorers) * (running.done // batches * replicates + running.done % batches * batch_size))
        while running.done < len(sizes) * batches:
            size_index, batch = divmod(running.done, batches)
            size = sizes[size_index]
            # Waiting here keeps the drawing out of the first method's time.
            keys, rows, cells = jax.block_until_ready(draw(size, batch * batch_size + np.arange(sets_at_once)))
            wanted = min(sets_at_once, replicates - batch * batch_size)
            results = [scorer(keys, rows, cells, size, wanted, batch_size) for scorer in scorers]
            sums, seconds = zip(*results, strict=True)
            running.add(size_index, np.stack(sums, 1), seconds)
            if progress:
                progress(len(scorers) * wanted)
    return _as_frame(running, list(named_methods), sizes, replicates, population).assign(level=level)


def _by_name(methods: Any) -> dict[str, Method]:
    """Turns one method, a list of them or a mapping into a mapping from label to method."""
    if not isinstance(methods, Mapping):
        listed = [methods] if isinstance(methods, str) or callable(methods) else list(methods)
        methods = {m if isinstance(m, str) else getattr(m, "__name__", None): m for m in listed}
        if None in methods or len(methods) < len(listed):
            raise JaxbnError("Each method needs a name of its own; pass them as a mapping from name to method.")
    if not methods:
        raise JaxbnError("A study needs at least one method.")
    return {str(name): interval_method(method) for name, method in methods.items()}


@dataclass(eq=False)
class _Scorer:
    """Scores one method over batches of training sets. It compiles once, whatever their size."""

    method: Method
    population: Population
    level: float
    settings: dict[str, Any]
    mesh: Mesh | None
    compiled: Any = None

    def __post_init__(self) -> None:
        if self.mesh is not None and not traceable(self.method):
            raise JaxbnError(
                "A method that runs on the host, as NUTS does, cannot be spread over a mesh; leave one out."
            )

    def __call__(
        self, keys: Array, rows: Array, cells: Array, n: int, wanted: int, batch_size: int
    ) -> tuple[np.ndarray, float]:
        """Returns each batch's sums of the `SCORES`, over the first `wanted` sets, and the seconds that those took."""
        if traceable(self.method) and self.compiled is None:
            self.compiled = jax.jit(self.score_all).lower(keys, rows, cells, n).compile()
        start = time.perf_counter()
        if self.compiled:
            scores = np.asarray(self.compiled(keys, rows, cells, n))
        else:
            scores = np.array([self.score(n, keys[k], np.asarray(rows[k, :n]), cells[k]) for k in range(wanted)])
        sums = np.add.reduceat(scores[:wanted], np.arange(0, wanted, batch_size), dtype=float)
        return sums, (time.perf_counter() - start) * wanted / len(scores)

    def score_all(self, keys: Array, rows: Array, cells: Array, n: Array) -> Float[Array, "sets scores cases classes"]:
        return devices.over_parts(jax.vmap(partial(self.score, n)), self.mesh, keys, rows, cells, result="gathered")

    def score(self, n: Any, key: PRNGKeyArray, rows: Any, cells: Array) -> Float[Array, "scores cases classes"]:
        """Returns the `SCORES` of the method's intervals from one training set."""
        population = self.population
        training = Training(Counts(population.structure, cells), rows, n, **self.settings)
        try:
            ends = run(self.method, key, training, population.target, population.cases, self.level)
        except NotConvergedError:
            ends = LogOdds(*jnp.full((2, *population.truth.shape), jnp.nan))
        # Coverage is judged in log-odds, where ends very near 0 and 1 can still be told from the truth.
        undefined = ~(ends.lower <= ends.upper)
        below = population.truth < ends.lower
        above = population.truth > ends.upper
        lower, upper = ends.probabilities()
        truth = jax.nn.sigmoid(population.truth)
        miss = jnp.maximum(lower - truth, 0) + jnp.maximum(truth - upper, 0)
        interval_score = upper - lower + 2 / (1 - self.level) * miss
        scores = jnp.stack([~(below | above), below, above, undefined, upper - lower, interval_score], dtype=miss.dtype)
        return jnp.where(undefined[None], jnp.array([0, 0, 0, 1, 1, 1], miss.dtype)[:, None, None], scores)


def _as_frame(
    running: RunningSums, names: list[str], sizes: list[int], replicates: int, population: Population
) -> pd.DataFrame:
    """Lays the mean scores out as the frame that `coverage_study` returns."""
    states = population.structure.states[population.target]
    axes = {"method": names, "n": sizes, "case": range(len(population.cases)), "state": states}
    frame = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    coverage, *other_means = np.moveaxis(running.sums / replicates, 2, 0)
    columns = {
        "probability": np.asarray(jax.nn.sigmoid(population.truth), float),
        "expected_cases": np.array(sizes)[:, None, None] * population.case_probs[:, None],
        "coverage": coverage,
        "coverage_error": np.sqrt(coverage * (1 - coverage) / (replicates - 1)),
        **dict(zip(SCORES[1:], other_means, strict=True)),
        "seconds": running.seconds[..., None, None] / replicates,
    }
    return frame.assign(**{name: np.broadcast_to(values, coverage.shape).ravel() for name, values in columns.items()})
