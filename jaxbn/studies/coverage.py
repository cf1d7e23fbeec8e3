"""How often, and how tightly, interval methods cover the truth."""

import time
from collections.abc import Iterable, Mapping
from functools import partial
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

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
from jaxbn.numerics.chunks import Progress
from jaxbn.studies.checkpoint import RunningSums, fingerprint, identities
from jaxbn.studies.population import Population

DEFAULT_METHODS = ("weighted_rows", "unsmoothed_bootstrap", "dirichlet", "delta")
SCORES = ("coverage", "truth_below", "truth_above", "undefined", "width", "interval_score")
MAX_VALUES = 2**28
"""In one training set."""


def coverage_study(
    key: Array,
    network: Network | Structure,
    target: str,
    cases: Any = 100,
    n: float | Iterable[float] = (100, 1000),
    methods: str | Iterable[str | Method] | Mapping[str, str | Method] = DEFAULT_METHODS,
    replicates: int = 200,
    *,
    table: ArrayLike | None = None,
    level: float = 0.95,
    prior: float = DEFAULT_PRIOR,
    draws: int = DEFAULT_DRAWS,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    versions: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """One row for each method, `n`, case and class. All methods see the same `replicates` training sets.

    They are drawn from `network`; or, given a `Structure` and the encoded rows of a `table`, from those with
    replacement, and then the truth is the whole table's unsmoothed fit. `cases` is as for `sampling_distribution`,
    or a number of them to draw. The sets are spread over a `mesh`, and are the same with any. The study resumes from
    the file `checkpoint`; for that, `versions` must name a version for each method of your own.
    `progress` is called with the work just done, of methods x sizes x replicates.
    """
    check_level(level)
    check_prior(prior)
    chosen = _named(methods)
    replicates = check_count(replicates, "replicates", 2)
    sizes = list(dict.fromkeys(check_n(size) for size in (n if isinstance(n, Iterable) and np.ndim(n) else [n])))  # type: ignore[arg-type]
    if not sizes:
        raise JaxbnError("A study needs at least one size.")
    for_cases, for_sets = jax.random.split(key)
    population = Population.build(for_cases, network, target, cases, table)
    structure = population.structure
    longest = max(sizes)
    check_draws(structure, draws)
    if longest * len(structure.variables) > MAX_VALUES:
        raise TooLargeError(
            f"A study draws its training rows, and {longest:,} of them is past the limit of "
            f"{MAX_VALUES // len(structure.variables):,} here; use sampling_distribution for larger N."
        )
    each = max(draws * max(512, structure.cells, population.truth.size), longest * len(structure.variables))
    blocks = -(-replicates // int(np.clip(2**22 // each, 1, 25)))
    batch = -(-replicates // blocks)
    settings = {"complete": population.complete, "prior": float(prior), "draws": int(draws)}
    mesh, hands = devices.flat(mesh), devices.size_of(mesh)
    judges = [_Judge(method, population, level, settings, mesh) for method in chosen.values()]

    @jax.jit
    def draw(size: Array, numbers: Array) -> Any:
        work = jax.vmap(partial(population.draw, for_sets, size, rows=longest))
        return devices.over_parts(work, mesh, numbers, result="apart")

    same_code = version("jaxbn"), identities(chosen, versions or {}, checkpoint)
    same_draws = key, jax.dtypes.canonicalize_dtype(float).name, batch
    study = fingerprint(
        same_code, same_draws, network, table, population.cases, target, sizes, replicates, level, settings
    )
    shape = len(chosen), len(sizes), len(SCORES), *population.truth.shape
    with RunningSums.kept_in(checkpoint, study, shape, mesh is not None and mesh.is_multi_process) as running:
        if progress and running.done:
            progress(len(chosen) * (running.done // blocks * replicates + running.done % blocks * batch))
        while running.done < len(sizes) * blocks:
            which, block = divmod(running.done, blocks)
            keys, rows, cells = jax.block_until_ready(draw(sizes[which], block * batch + np.arange(hands * batch)))
            wanted = min(hands * batch, replicates - block * batch)
            sums, seconds = zip(
                *(judge(keys, rows, cells, sizes[which], wanted, batch) for judge in judges), strict=True
            )
            running.add(which, np.stack(sums, 1), seconds)
            if progress:
                progress(len(chosen) * wanted)
    return _frame(running, list(chosen), sizes, replicates, population).assign(level=level)


def _named(methods: Any) -> dict[str, Method]:
    if not isinstance(methods, Mapping):
        listed = [methods] if isinstance(methods, str) or callable(methods) else list(methods)
        methods = {m if isinstance(m, str) else getattr(m, "__name__", None): m for m in listed}
        if None in methods or len(methods) < len(listed):
            raise JaxbnError("Each method needs a name of its own; pass them as a mapping from name to method.")
    if not methods:
        raise JaxbnError("A study needs at least one method.")
    return {str(name): interval_method(method) for name, method in methods.items()}


class _Judge:
    """One method over a batch of training sets. It compiles once, whatever their size."""

    def __init__(
        self, method: Method, population: Population, level: float, settings: dict[str, Any], mesh: Mesh | None
    ) -> None:
        if mesh is not None and not traceable(method):
            raise JaxbnError(
                "A method that runs on the host, as NUTS does, cannot be spread over a mesh; leave one out."
            )
        self.method = method
        self.population = population
        self.level = level
        self.settings = settings
        self.mesh = mesh
        self.compiled: Any = None

    def __call__(
        self, keys: Array, rows: Array, cells: Array, n: int, wanted: int, batch: int
    ) -> tuple[np.ndarray, float]:
        """Each batch's sums of the `SCORES`, over the first `wanted` sets, and the seconds that those took."""
        if traceable(self.method) and self.compiled is None:
            self.compiled = jax.jit(self.judge).lower(keys, rows, cells, n).compile()
        start = time.perf_counter()
        if self.compiled:
            scores = np.asarray(self.compiled(keys, rows, cells, n))
        else:
            scores = np.array([self.one(n, keys[k], np.asarray(rows[k, :n]), cells[k]) for k in range(wanted)])
        sums = np.add.reduceat(scores[:wanted], np.arange(0, wanted, batch), dtype=float)
        return sums, (time.perf_counter() - start) * wanted / len(scores)

    def judge(self, keys: Array, rows: Array, cells: Array, n: Array) -> Array:
        return devices.over_parts(jax.vmap(partial(self.one, n)), self.mesh, keys, rows, cells, result="gathered")

    def one(self, n: Any, key: Array, rows: Any, cells: Array) -> Array:
        population = self.population
        training = Training(Counts(population.structure, cells), rows, n, **self.settings)
        try:
            ends = run(self.method, key, training, population.target, population.cases, self.level)
        except NotConvergedError:
            ends = LogOdds(*jnp.full((2, *population.truth.shape), jnp.nan))
        undefined = ~(ends.lower <= ends.upper)
        below = population.truth < ends.lower
        above = population.truth > ends.upper
        (lower, upper) = ends.probabilities()
        truth = jax.nn.sigmoid(population.truth)
        score = upper - lower + 2 / (1 - self.level) * (jnp.maximum(lower - truth, 0) + jnp.maximum(truth - upper, 0))
        found = jnp.stack([~(below | above), below, above, undefined, upper - lower, score], dtype=score.dtype)
        return jnp.where(undefined[None], jnp.array([0, 0, 0, 1, 1, 1], score.dtype)[:, None, None], found)


def _frame(
    running: RunningSums, names: list[str], sizes: list[int], replicates: int, population: Population
) -> pd.DataFrame:
    states = population.structure.states[population.target]
    axes = {"method": names, "n": sizes, "case": range(len(population.cases)), "state": states}
    frame = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    means = np.moveaxis(running.sums / replicates, 2, 0)
    columns = {
        "probability": np.asarray(jax.nn.sigmoid(population.truth), float),
        "expected_cases": np.array(sizes)[:, None, None] * population.chance[:, None],
        SCORES[0]: means[0],
        "coverage_error": np.sqrt(means[0] * (1 - means[0]) / (replicates - 1)),
        **dict(zip(SCORES[1:], means[1:], strict=True)),
        "seconds": running.seconds[..., None, None] / replicates,
    }
    return frame.assign(**{name: np.broadcast_to(values, means[0].shape).ravel() for name, values in columns.items()})
