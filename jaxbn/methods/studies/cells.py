"""Runs the replicates of a study's cells. The host only queues the batches, and their results stay on the device."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray

from jaxbn.core.numerics import devices, hardware
from jaxbn.core.numerics.chunks import Progress, chunk_size
from jaxbn.methods.studies import tally
from jaxbn.methods.studies.checkpoint import Tallies
from jaxbn.methods.studies.design import Cell
from jaxbn.methods.studies.population import DrawnSet, Population
from jaxbn.methods.studies.programs import Programs
from jaxbn.methods.studies.scoring import MethodScorer
from jaxbn.methods.studies.tally import Judged, Tally
from jaxbn.methods.studies.truths import Truth

CPU_NUMBERS = 2**22
"""About how many numbers a batch holds on a CPU."""
MOST_CPU_SETS = 25
"""The most training sets in a batch on a CPU."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Runner:
    """What all cells of a study share."""

    key: PRNGKeyArray
    sizes: list[int]
    only_prior: bool
    """Whether the study has just one prior."""
    replicates: int
    per_replicate: bool
    baseline: str | None
    mesh: Mesh | None
    progress: Progress | None
    programs: Programs = field(default_factory=Programs)

    def run(self, cell: Cell, scorers: dict[str, MethodScorer], truths: dict[str, Truth], tallies: Tallies) -> None:
        """Brings every method up to the study's replicates. A checkpoint may have left them at different numbers."""
        batch_size = self._batch_size(scorers)
        done = {label: tallies.of(cell, label).done for label in scorers}
        marks = sorted({*done.values(), self.replicates})
        for start, stop in pairwise(marks):
            behind = [label for label in scorers if done[label] <= start]
            needed = {label: scorer for label, scorer in scorers.items() if label in (*behind, self.baseline)}
            self._run_between(range(start, stop), batch_size, cell, needed, behind, truths, tallies)

    def _batch_size(self, scorers: dict[str, MethodScorer]) -> int:
        """On an accelerator a batch fills a chunk. Its size does not depend on the number of devices."""
        longest = max(self.sizes)
        numbers = max(scorer.numbers_per_set(scorer.rows_for(longest, self.sizes)) for scorer in scorers.values())
        numbers = max(numbers, *(scorer.estimand.population.numbers_per_step for scorer in scorers.values()))
        most_on_cpu = int(np.clip(CPU_NUMBERS // numbers, 1, MOST_CPU_SETS))
        most = hardware.choose(cpu=most_on_cpu, accelerator=chunk_size(self.replicates, numbers))
        batches = -(-self.replicates // most)
        return -(-self.replicates // batches)

    def _run_between(
        self,
        numbers: range,
        batch_size: int,
        cell: Cell,
        scorers: dict[str, MethodScorer],
        behind: list[str],
        truths: dict[str, Truth],
        tallies: Tallies,
    ) -> None:
        """Adds the replicates of these `numbers` to the tallies of the methods that are `behind`."""
        at_once = devices.size_of(self.mesh) * batch_size
        # Methods that need the same variables and the same length of rows share the drawing.
        form_of = {
            label: (scorer.estimand.population.identity, scorer.rows_for(cell.n, self.sizes))
            for label, scorer in scorers.items()
        }
        populations = {form: scorers[label].estimand.population for label, form in form_of.items()}
        draws = {form: self._drawing(populations[form], cell.n, form[1], at_once) for form in populations}
        truth_of = {label: jnp.asarray(truths[label].values.ravel()) for label in scorers}
        answer_of: dict[str, Callable[..., Array]] = {}

        for turn, first in enumerate(numbers[::at_once]):
            wanted = min(at_once, numbers.stop - first)
            sets = {form: draw(first) for form, draw in draws.items()}
            # Timing makes an accelerator wait for the host, so there only the turns 0, 1, 2, 4, 8 and so on are timed.
            is_timed = hardware.choose(cpu=True, accelerator=turn.bit_count() <= 1)
            judged = {}
            new = {label: tallies.of(cell, label) for label in behind}
            for label, scorer in scorers.items():
                batch = sets[form_of[label]]
                if not turn:
                    answer_of[label] = scorer.ready(self.programs, batch, cell.n, cell.prior, self.only_prior)
                if is_timed and label in new:
                    answers, seconds = _timed(partial(answer_of[label], batch, wanted), after=list(sets.values()))
                    timed = new[label].timed + (at_once if scorer.entrant.traceable else wanted)
                    new[label] = new[label]._replace(seconds=new[label].seconds + seconds, timed=timed)
                else:
                    answers = answer_of[label](batch, wanted)
                judged[label] = Judged(answers, truth_of[label])
            for label in behind:
                new[label] = self._updated(new[label], scorers[label], judged, wanted, batch_size)
            tallies.update(cell, new)
            if self.progress:
                self.progress(len(behind) * wanted)

    def _updated(
        self, old: Tally, scorer: MethodScorer, judged: dict[str, Judged], wanted: int, batch_size: int
    ) -> Tally:
        """The tally after a further batch."""
        own = judged[scorer.label]
        scale = scorer.estimand.scale
        if self.per_replicate:
            records = old.records or []
            records.append((tally.recorded(own, scale, scorer.level), wanted))
            return old._replace(done=old.done + wanted, records=records)
        baseline = None if self.baseline is None else judged[self.baseline]
        sums = old.sums if old.done else tally.no_sums(own, has_baseline=baseline is not None)
        sums = tally.added(sums, own, baseline, wanted, scale, scorer.level, batch_size)
        return old._replace(done=old.done + wanted, sums=sums)

    def _drawing(self, population: Population, n: int, rows: int, sets: int) -> Callable[[int], DrawnSet]:
        """The function from a replicate's number to the batch of training sets that starts there."""
        mesh = self.mesh

        def draw(key: PRNGKeyArray, source: Any, n: Array, first: Array) -> DrawnSet:
            draw_one = partial(population.with_source(source).draw, key, n, rows=rows)
            return devices.over_parts(jax.vmap(draw_one), mesh, first + jnp.arange(sets), result="apart")

        arguments = self.key, jax.device_put(population.source), np.int32(n)
        identity = "draw", population.identity, rows, sets, mesh
        program = self.programs.of(
            draw, (*arguments, np.int32(0)), identity, runs_users_code=population.hide is not None
        )
        return lambda first: program(*arguments, np.int32(first))


def _timed(work: Callable[[], Array], after: Any) -> tuple[Array, float]:
    jax.block_until_ready(after)
    start = time.perf_counter()
    result = jax.block_until_ready(work())
    return result, time.perf_counter() - start
