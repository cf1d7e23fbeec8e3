"""What each fast path earns: the time of a job that takes it, with the path switched off, over the time with it."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from math import inf
from typing import Any, NamedTuple
from unittest.mock import patch

import jax
import numpy as np

import jaxbn
from benchmarks.corpus import network, table, table_names, typed_table
from benchmarks.processes import in_own_process
from benchmarks.registry import published
from benchmarks.speed import jobs
from benchmarks.timing import rounded, seconds_of, warm_seconds
from jaxbn.core.numerics.chunks import map_padded_chunks
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.methods.distribution.needed_counts import needed_counts

KEY = jax.random.key(0)
TARGET = "LVFAILURE"


def alarm_rows(rows, missing=0.0):
    alarm = network("alarm")
    data = np.asarray(jaxbn.sample(KEY, alarm, rows))
    return alarm, np.where(np.random.default_rng(0).random(data.shape) < missing, -1, data)


def sampling():
    return partial(jaxbn.sample, KEY, network("alarm"), 10**6)


def counting(missing=0.0):
    alarm, data = alarm_rows(10**6, missing)
    return partial(jaxbn.count, alarm.structure, jax.device_put(data))


def predicting(rows=200_000, missing=0.2):
    alarm, data = alarm_rows(rows, missing)
    return partial(jaxbn.predict_proba, alarm, TARGET, jax.device_put(data))


def predicting_row_by_row():
    alarm, data = alarm_rows(10, missing=0.3)
    return lambda: [jaxbn.predict_proba(alarm, TARGET, row[None]) for row in data]


def learning():
    alarm, data = alarm_rows(200_000)
    return partial(jaxbn.learn_structure, alarm.structure.states, data)


def tuning_a_blend():
    alarm, data = alarm_rows(20_000)
    start = jaxbn.estimate(jaxbn.count(alarm.structure, data))
    return lambda: jaxbn.tune(start, TARGET, data, objective=jaxbn.Blend(0.1)).network


def interval_with_gaps(rows):
    alarm, data = alarm_rows(rows, missing=0.2)
    return partial(jaxbn.interval, KEY, alarm.structure, TARGET, data, data[:20])


def differentiating_a_width():
    alarm, data = alarm_rows(100_000)

    def width(prior):
        lower, upper = jaxbn.interval(KEY, alarm.structure, TARGET, data, data[:20], method="dirichlet", prior=prior)
        return (upper - lower).mean()

    return partial(jax.grad(width), 0.5)


def kernel(name, size):
    return getattr(jobs, name)(size, simulated=False).work


def predicting_without_zeros():
    alarm, data = alarm_rows(10**6)
    smoothed = jaxbn.estimate(jaxbn.count(alarm.structure, data))
    return partial(jaxbn.predict_proba, smoothed, TARGET, jax.device_put(data))


def drawing_counts():
    return partial(jaxbn.simulate_counts, KEY, network("alarm"), 10**4, 10**4)


def em():
    alarm, data = alarm_rows(2000, missing=0.4)
    start = jaxbn.random_network(KEY, alarm.structure)
    return lambda: jaxbn.em(start, data).network


def simulating(draws, n=1000):
    case = {"HISTORY": "FALSE", "HYPOVOLEMIA": "FALSE", "LVEDVOLUME": "NORMAL", "STROKEVOLUME": "NORMAL"}
    alarm = network("alarm")
    return lambda: jaxbn.sampling_distribution(alarm, TARGET, "FALSE", case, n, key=KEY, draws=draws).mean()


def simulating_many_states():
    """The variables of pathfinder have up to 63 states, of which a case mentions one."""
    source = network("pathfinder")
    [row] = jaxbn.decode(source.structure, jaxbn.sample(KEY, source, 1)).to_dict("records")
    state = row.pop("Fault")
    case = dict(list(row.items())[:10])
    return lambda: jaxbn.sampling_distribution(source, "Fault", state, case, 10**5, key=KEY, draws=5000).mean()


def tuned_study():
    return partial(jaxbn.coverage_study, KEY, network("fig1"), "Payment", 20, 2000, "refits", 2, estimator="mccl")


def study():
    return partial(jaxbn.coverage_study, KEY, network("alarm"), TARGET, 100, 1000, ["dirichlet"])


def fitting(*names):
    tables = [table(name) for name in names]
    return lambda: [jaxbn.BNClassifier().fit(X, y).losses_ for X, y in tables]


def fitting_many_sizes():
    X, y = table("adult")
    sizes = np.geomspace(300, 30_000, 12).astype(int)
    return lambda: [jaxbn.BNClassifier().fit(X[:rows], y[:rows]).losses_ for rows in sizes]


def scoring(rows, missing):
    X, y = typed_table("german_credit")
    model = jaxbn.BNClassifier().fit(X, y)
    cases = X[:rows].mask(np.random.default_rng(0).random((rows, X.shape[1])) < missing)
    return partial(model.predict_proba, cases)


def nothing(*_, **__):
    return None


class FastPath(NamedTuple):
    job: Callable[[], Callable[[], Any]]
    """It prepares the work that is timed."""
    switches: dict[str, Any]
    """The names within jaxbn to replace, so that the path is not taken."""
    is_for_first_call: bool = False


NO_SKIPPING = {"core.numerics.hardware.skip_unless": lambda needed, compute, _: compute()}
NO_SHARING = {"methods.loglinear.sample.room_for": nothing}

FAST_PATHS = {
    "Less effort in compiling a fit": FastPath(
        partial(fitting, "titanic"), {"core.numerics.compiling.light_options": nothing}, is_for_first_call=True
    ),
    "No optimisation for a small table": FastPath(
        partial(fitting, "titanic"), {"core.numerics.compiling.SMALL_JOB": -1}, is_for_first_call=True
    ),
    "No optimisation for a small simulation": FastPath(
        partial(simulating, 10_000), {"core.numerics.small_jobs.LITTLE_WORK": -1}, is_for_first_call=True
    ),
    "Small tables share their kernels: the 14 everyday tables": FastPath(
        lambda: fitting(*table_names("everyday")), NO_SHARING, is_for_first_call=True
    ),
    "The same, for 12 sizes of one table": FastPath(fitting_many_sizes, NO_SHARING, is_for_first_call=True),
    "One circuit serves every pattern of gaps": FastPath(
        predicting_row_by_row, {"core.inference.routing.FULL_PLAN_CELLS": 0}, is_for_first_call=True
    ),
    "A fit skips its padding": FastPath(
        partial(fitting, "titanic"), {"core.numerics.sweep.Sweep.of_first": lambda rows: Sweep()}
    ),
    "Chunks are written in place": FastPath(
        partial(kernel, "scoring", 10**6), {"core.inference.scoring.map_chunks": map_padded_chunks}
    ),
    "Without zeros, only the Markov blanket is read": FastPath(predicting_without_zeros, NO_SKIPPING),
    "A sampler that no draw needs is skipped": FastPath(drawing_counts, NO_SKIPPING),
    "Arithmetic is not fused into gathers": FastPath(
        sampling, {"core.numerics.hardware.unfused": lambda values, always_true: values}
    ),
    "Gaps are tested on a sample": FastPath(partial(counting, 0.1), {"core.learning.gaps.FEWEST_ROWS": inf}),
    "The likelihood comes from counts": FastPath(
        tuning_a_blend, {"methods.tuning.batch.Batch.countable": property(nothing, nothing)}
    ),
    "Equal rows are merged for tuning": FastPath(tuned_study, {"methods.intervals.tuned_tables.MOST_MERGED_ROWS": 0}),
    "Counting replaces costly EM, if it is unbiased": FastPath(
        partial(interval_with_gaps, 20_000), {"methods.intervals.em_refits.COSTLY_PASS": inf}, is_for_first_call=True
    ),
    "EM's refits are fewer than the draws": FastPath(
        partial(interval_with_gaps, 30), {"methods.intervals.em_refits.REFIT_WORK": 2**40}
    ),
    "A large Gamma draw's derivative is approximated": FastPath(
        differentiating_a_width, {"core.numerics.random.NEARLY_NORMAL": inf}
    ),
    "States that no case mentions are merged": FastPath(
        simulating_many_states,
        {"methods.distribution.simulation.needed_counts": lambda source, tables, *_: needed_counts(source, tables)},
    ),
    "Splits are sorted by their size": FastPath(
        drawing_counts, {"methods.distribution.splitting._sorted": lambda program, *_: program}
    ),
    "Variables are sampled in groups": FastPath(sampling, {"core.inference.sampling.MANY_VALUES": inf}),
    "Tables are counted jointly": FastPath(counting, {"core.learning.counts.MANY_VALUES": inf}),
    "A smaller circuit for the Markov blanket": FastPath(predicting, {"core.inference.routing.WORTH_COMPILING": inf}),
    "Joint variables in the search": FastPath(learning, {"core.learning.families.MOST_JOINT_STATES": 1}),
    "Anderson's acceleration of EM": FastPath(
        em, {"core.numerics.anderson.History.leap": lambda history: 0 * history.image}
    ),
    "Counts are split, and no rows drawn": FastPath(
        partial(simulating, 20_000), {"methods.distribution.training_sets.MAX_SPLITS": -1}
    ),
    "Rejected draws are gathered": FastPath(partial(simulating, 10**6), {"core.numerics.random.FEWEST_TO_GATHER": inf}),
    "A study draws only the variables that it needs": FastPath(
        study, {"methods.studies.estimands._smallest": lambda population, *_: population}
    ),
    "A few rows are encoded cell by cell": FastPath(
        partial(scoring, 1, 0), {"tables.columns.plain_cells.MOST_ROWS": 0}
    ),
    "The default model sums out only a row's own gaps": FastPath(
        partial(scoring, 1000, 0.05), {"classifier.fitted.tuned.TunedModel._tree_for": nothing}
    ),
}


def seconds(name, switched_off):
    path = FAST_PATHS[name]
    with ExitStack() as stack:
        for switch, value in path.switches.items() if switched_off else ():
            stack.enter_context(patch(f"jaxbn.{switch}", value, create=isinstance(value, property)))
        work = path.job()
        return seconds_of(work) if path.is_for_first_call else warm_seconds(work)


@published("fast-paths", 16)
def fast_paths(quick):
    yield "Fast path", "Call", "Speed-up"
    for name in ["Tables are counted jointly"] if quick else FAST_PATHS:
        with_it, without = (in_own_process(seconds, name, switched_off) for switched_off in (False, True))
        yield name, "First" if FAST_PATHS[name].is_for_first_call else "Warm", f"{rounded(without / with_it)}x"
