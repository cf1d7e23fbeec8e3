"""Scores one interval method over batches of training sets."""

import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxbn.bayes import NotConvergedError
from jaxbn.errors import JaxbnError
from jaxbn.intervals.protocol import Training
from jaxbn.learning.counts import Counts
from jaxbn.numerics import devices
from jaxbn.numerics.chunks import is_wide
from jaxbn.numerics.compiling import light_options
from jaxbn.studies.entrants import Entrant
from jaxbn.studies.estimands import Estimand
from jaxbn.studies.population import TrainingSet

SCORES = ("coverage", "truth_below", "truth_above", "undefined", "width", "interval_score")
"""Each interval gets these scores, in this order. Their means are columns of the result."""

Scores = Float[Array, "scores ..."]


@dataclass(eq=False, kw_only=True)
class Scorer:
    """It compiles once whatever the size of the training sets, unless its estimator takes no padding."""

    entrant: Entrant
    estimand: Estimand
    truth: Float[np.ndarray, "..."]
    """The values that the intervals should cover."""
    level: float
    settings: dict[str, Any]
    """The fields of `Training` that are the same for every set."""
    mesh: Mesh | None
    compiled: dict[int, Any] = field(default_factory=dict)
    """The programs, by the number of rows that they read."""

    def __post_init__(self) -> None:
        if self.mesh is not None and not self.entrant.traceable:
            raise JaxbnError(
                "A method that runs on the host, as NUTS does, cannot be spread over a mesh; leave one out."
            )

    def __call__(
        self, sets: TrainingSet, cells: Array, n: int, wanted: int, batch_size: int
    ) -> tuple[np.ndarray, float]:
        """Returns each batch's sums of the `SCORES`, over the first `wanted` sets, and the seconds that those took."""
        entrant = self.entrant
        population = self.estimand.population
        is_padded = not entrant.fits_rows or entrant.estimator.takes_padding(population.structure, population.complete)
        rows = sets.rows.shape[1] if is_padded else n
        if entrant.traceable and rows not in self.compiled:
            program = jax.jit(self._score_all, static_argnames="rows").lower(sets, cells, n, rows=rows)
            self.compiled[rows] = program.compile(light_options() if entrant.fits_rows else None)
        start = time.perf_counter()
        if entrant.traceable:
            scores = np.asarray(self.compiled[rows](sets, cells, n))
        else:
            scores = np.array([self._score_on_host(n, sets, cells, number) for number in range(wanted)])
        sums = np.add.reduceat(scores[:wanted], np.arange(0, wanted, batch_size), dtype=float)
        return sums, (time.perf_counter() - start) * wanted / len(scores)

    def _score_all(self, sets: TrainingSet, cells: Array, n: Array, rows: int) -> Float[Array, "sets ..."]:
        def on_one_device(keys: Array, data: Array, cells: Array, tree: Array | None = None) -> Array:
            batch = TrainingSet(keys, data[:, :rows], tree), cells
            # Side by side, every set would take the most steps and each branch that any takes, and leave a CPU's cache.
            if (self.entrant.fits_rows or tree is not None) and not is_wide():
                return jax.lax.map(lambda one: self._score(n, *one), batch)
            return jax.vmap(partial(self._score, n))(*batch)

        trees = [] if sets.tree is None else [sets.tree]
        return devices.over_parts(on_one_device, self.mesh, sets.key, sets.rows, cells, *trees, result="gathered")

    def _score_on_host(self, n: int, sets: TrainingSet, cells: Array, number: int) -> Scores:
        training_set = jax.tree.map(lambda batch: batch[number], sets)
        return self._score(n, training_set._replace(rows=np.asarray(training_set.rows[:n])), cells[number])

    def _score(self, n: Any, training_set: TrainingSet, cells: Array) -> Scores:
        """Returns the `SCORES` of the method's intervals from one training set."""
        estimand = self.estimand
        training = Training(Counts(estimand.population.structure, cells), training_set.rows, n, **self.settings)
        try:
            lower, upper = estimand.ends(self.entrant.method, training_set.key, training, training_set.tree, self.level)
        except NotConvergedError:
            lower, upper = jnp.full((2, *self.truth.shape), jnp.nan)
        undefined = ~(lower <= upper)
        below = self.truth < lower
        above = self.truth > upper
        lower, upper, truth = (estimand.on_scale(values) for values in (lower, upper, jnp.asarray(self.truth)))
        miss = jnp.maximum(lower - truth, 0) + jnp.maximum(truth - upper, 0)
        interval_score = upper - lower + 2 / (1 - self.level) * miss
        scores = jnp.stack([~(below | above), below, above, undefined, upper - lower, interval_score], dtype=miss.dtype)
        if_undefined = jnp.array([0, 0, 0, 1, estimand.worst_width, estimand.worst_width], miss.dtype)
        scores = jnp.where(undefined[None], if_undefined.reshape(-1, *[1] * undefined.ndim), scores)
        return jnp.where(np.isnan(self.truth)[None], jnp.nan, scores)  # A limit can be 0/0, and then nothing is judged.
