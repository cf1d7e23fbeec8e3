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
from benchmarks.corpus import network, table, typed_table
from benchmarks.processes import in_own_process
from benchmarks.registry import published
from benchmarks.timing import rounded, seconds_of, warm_seconds

KEY = jax.random.key(0)
TARGET = "LVFAILURE"


def alarm_rows(rows, missing=0.0):
    alarm = network("alarm")
    data = np.asarray(jaxbn.sample(KEY, alarm, rows))
    return alarm, np.where(np.random.default_rng(0).random(data.shape) < missing, -1, data)


def sampling():
    return partial(jaxbn.sample, KEY, network("alarm"), 10**6)


def counting():
    alarm, data = alarm_rows(10**6)
    return partial(jaxbn.count, alarm.structure, jax.device_put(data))


def predicting():
    alarm, data = alarm_rows(200_000, missing=0.2)
    return partial(jaxbn.predict_proba, alarm, TARGET, data)


def learning():
    alarm, data = alarm_rows(20_000)
    return partial(jaxbn.learn_structure, alarm.structure.states, data)


def em():
    alarm, data = alarm_rows(2000, missing=0.4)
    start = jaxbn.random_network(KEY, alarm.structure)
    return lambda: jaxbn.em(start, data).network


def simulating(draws, n=1000):
    case = {"HISTORY": "FALSE", "HYPOVOLEMIA": "FALSE", "LVEDVOLUME": "NORMAL", "STROKEVOLUME": "NORMAL"}
    alarm = network("alarm")
    return lambda: jaxbn.sampling_distribution(alarm, TARGET, "FALSE", case, n, key=KEY, draws=draws).mean()


def study():
    return partial(jaxbn.coverage_study, KEY, network("alarm"), TARGET, 100, 1000, ["dirichlet"])


def fitting(*names):
    tables = [table(name) for name in names]
    return lambda: [jaxbn.BNClassifier().fit(X, y).losses_ for X, y in tables]


def scoring(rows, missing):
    X, y = typed_table("german_credit")
    model = jaxbn.BNClassifier().fit(X, y)
    cases = X[:rows].mask(np.random.default_rng(0).random((rows, X.shape[1])) < missing)
    return partial(model.predict_proba, cases)


def nothing(*_):
    return None


class FastPath(NamedTuple):
    job: Callable[[], Callable[[], Any]]
    """It prepares the work that is timed."""
    switches: dict[str, Any]
    """The names within jaxbn to replace, so that the path is not taken."""
    is_for_first_call: bool = False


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
    "Small tables share their kernels": FastPath(
        partial(fitting, "titanic", "wells", "slid"),
        {"methods.loglinear.sample.room_for": nothing},
        is_for_first_call=True,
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
    "A faster sampler for many replicates": FastPath(
        partial(simulating, 10**6), {"methods.distribution.splitting.MANY_DRAWS": inf}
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
            stack.enter_context(patch(f"jaxbn.{switch}", value))
        work = path.job()
        return seconds_of(work) if path.is_for_first_call else warm_seconds(work)


@published("fast-paths", 8)
def fast_paths(quick):
    yield "Fast path", "Call", "Speed-up"
    for name in ["Tables are counted jointly"] if quick else FAST_PATHS:
        with_it, without = (in_own_process(seconds, name, switched_off) for switched_off in (False, True))
        yield name, "First" if FAST_PATHS[name].is_for_first_call else "Warm", f"{rounded(without / with_it)}x"
