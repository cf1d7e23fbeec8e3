"""Runs one interval method on batches of one network's training sets."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxbn.core.learning.counts import Counts
from jaxbn.core.numerics import devices, hardware
from jaxbn.core.numerics.compiling import light_options
from jaxbn.errors import JaxbnError
from jaxbn.methods.bayes.approximate import NotConvergedError
from jaxbn.methods.intervals.methods import is_complete, work_of
from jaxbn.methods.intervals.protocol import Training
from jaxbn.methods.intervals.weighted_rows import CHUNK_ROWS, MANY_ROWS
from jaxbn.methods.studies.checkpoint import fingerprint
from jaxbn.methods.studies.entrants import Entrant
from jaxbn.methods.studies.estimands import ClassProbabilities, Estimand
from jaxbn.methods.studies.population import DrawnSet, padded_length
from jaxbn.methods.studies.programs import Programs
from jaxbn.methods.studies.tally import Answers


@dataclass(frozen=True, eq=False, kw_only=True)
class MethodScorer:
    """Runs one method on one network's training sets.

    The size, the prior, complete cases and the default model's terms are arguments of its compiled program, so cells
    that differ only in those share the program.
    """

    label: str
    entrant: Entrant
    estimand: Estimand
    level: float
    draws: int
    mesh: Mesh | None

    def __post_init__(self) -> None:
        if self.mesh is not None and not self.entrant.traceable:
            raise JaxbnError(f"The method {self.label!r} runs on the host, so it cannot be spread over a mesh.")

    def rows_for(self, n: int, sizes: list[int]) -> int:
        """The length of the training rows that the method is given for the size `n`, which is 0 if it reads none.

        Sizes share a program by padding, but only where padding changes no result of this package's methods.
        """
        population = self.estimand.population
        if not population.learns_tree and not self.entrant.reads_rows(population.complete):
            return 0
        if not self.entrant.takes_padding(population.structure, population.complete, n):
            return n
        if self.entrant.is_own:
            return max(sizes)
        # The weights of very many rows are drawn in another way, so short and long sets are kept apart.
        if n > MANY_ROWS:
            return padded_length(max(sizes))
        return min(MANY_ROWS, padded_length(max(size for size in sizes if size <= MANY_ROWS)))

    def work(self, n: int) -> float:
        """About how much work it is to draw one training set of this size, and to answer from it."""
        population = self.estimand.population
        if not isinstance(self.estimand, ClassProbabilities):  # The estimand is a user's function.
            return math.inf
        cases = self.estimand.cases
        rows = len(cases) + n * self.entrant.reads_rows(population.complete)
        complete = population.complete and is_complete(cases, but=population.graph.index(population.target))
        answering = work_of(self.entrant.method, population.structure, population.target, rows, complete, self.draws)
        return n * len(population.network.structure.variables) + answering

    def numbers_per_set(self, rows: int) -> int:
        """About how many numbers the method holds at once for one training set."""
        population = self.estimand.population
        cells = population.structure.cells
        per_draw = max(cells, self.estimand.numbers_per_draw, CHUNK_ROWS if rows else 0)
        is_fitted = self.entrant.fits_rows or not population.complete
        return max(self.draws * per_draw, rows * (cells if is_fitted else len(population.structure.variables)))

    def ready(
        self, programs: Programs, sets: DrawnSet, n: int, prior: float, only_prior: bool
    ) -> Callable[[DrawnSet, int], Answers]:
        """The function from a batch like `sets`, and the number of them that are wanted, to the method's answers."""
        entrant = self.entrant
        if not entrant.traceable:
            return partial(self._answers_on_host, n, prior)
        # A user's method may need the prior as a Python number, which it can be if the study has just one.
        fixed_prior = prior if entrant.is_own and only_prior else None
        arguments = np.int32(n), np.asarray(prior), self._traced

        def answers(sets: DrawnSet, n: Array, traced_prior: Array, traced: Any) -> Answers:
            answer = partial(self._answer, n, traced_prior if fixed_prior is None else fixed_prior, traced)

            def on_one_device(*parts: Any) -> Array:
                batch = jax.tree.unflatten(jax.tree.structure(sets), parts)
                # Under `vmap`, every set would take the steps of the slowest and every branch that any set takes. The
                # batch would not fit in the processor's cache either.
                if entrant.fits_rows or sets.tree is not None:
                    return hardware.mapped(answer)(batch)
                return jax.vmap(answer)(batch)

            by_set = devices.over_parts(on_one_device, self.mesh, *jax.tree.leaves(sets), result="gathered")
            return by_set.swapaxes(0, 1)

        identity = self._method_identity, self.estimand.program_identity, self.level, self.draws, fixed_prior, self.mesh
        runs_users_code = entrant.identity is None or self.estimand.is_users
        options = light_options() if entrant.fits_rows else None
        program = programs.of(answers, (sets, *arguments), identity, runs_users_code, options)
        return lambda sets, wanted: program(sets, *arguments)

    @cached_property
    def _traced(self) -> Any:
        """What may differ between networks of one graph."""
        return jax.device_put((self.estimand.traced, self.entrant.terms))

    @cached_property
    def _method_identity(self) -> tuple[str | None, str]:
        """Within one study, a label stands for a user's function."""
        identity = self.entrant.with_terms(None).identity
        return self.label if identity is None else None, fingerprint(identity, self.entrant.terms is None)

    def _answers_on_host(self, n: int, prior: float, sets: DrawnSet, wanted: int) -> Answers:
        answers = []
        for number in range(wanted):
            training_set = jax.tree.map(lambda batch, number=number: batch[number], sets)
            training_set = training_set._replace(rows=np.asarray(training_set.rows))
            answers.append(self._answer(n, prior, (self.estimand.traced, self.entrant.terms), training_set))
        return jnp.pad(jnp.stack(answers, 1), ((0, 0), (0, len(sets.cells) - wanted), (0, 0)))

    def _answer(self, n: Any, prior: Any, traced: Any, training_set: DrawnSet) -> Float[Array, "3 items"]:
        about_cases, terms = traced
        estimand = replace(self.estimand, traced=about_cases)
        population = estimand.population
        counts = Counts(population.structure, training_set.cells)
        training = Training(counts, training_set.rows, n, population.complete, prior, self.draws)
        try:
            return estimand.answers(self.entrant.with_terms(terms), training_set, training, self.level)
        except NotConvergedError:
            return jnp.full((3, estimand.real.values.size), jnp.nan)
