"""Times a researcher's first calls, each in a fresh process with no cache on disk, and then warm.

Times are CPU seconds, without the imports. Any arguments name the jobs or the settings to run, as in
`python benchmarks/first_calls.py interval study child`.
"""

import subprocess
import sys
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from common import compile_afresh, header, network, processor_seconds, row

import jaxbn
from jaxbn import Batch, count, coverage_study, estimate, interval, mccl, sampling_distribution, tune


class Setting(NamedTuple):
    network: str
    target: str
    rows: int
    scale: int = 1
    """The usual numbers of draws, replicates and cases are multiplied by this."""


SETTINGS = {
    "fig1": Setting("fig1", "Payment", 100),
    "asia": Setting("asia", "bronc", 500),
    "child": Setting("child", "BirthAsphyxia", 1000),
    "alarm": Setting("alarm", "LVFAILURE", 2000),
    "large": Setting("alarm", "LVFAILURE", 20_000, scale=25),
}


class Jobs:
    """Each method is one job. What they share is prepared without JAX, so that it compiles nothing for them."""

    def __init__(self, setting: Setting) -> None:
        self.source = jaxbn.example_network("fig1") if setting.network == "fig1" else network(setting.network)
        self.structure = self.source.structure
        _, self.target, self.n, self.scale = setting
        self.key = jax.random.key(0)
        self.rows = drawn_on_host(self.source, 2 * self.n)
        codes = zip(self.structure.variables, self.rows[0], strict=True)
        self.case = {name: self.structure.states[name][code] for name, code in codes}
        self.state = self.case.pop(self.target)

    def _distribution(self, source: jaxbn.Network, **options: Any) -> Any:
        options |= {"key": self.key, "draws": 20_000 * self.scale}
        return sampling_distribution(source, self.target, self.state, self.case, self.n, **options)

    def distribution(self) -> Any:
        result = self._distribution(self.source)
        return result.mean(), result.interval()

    def prior_gradient(self) -> Any:
        return jax.grad(lambda prior: self._distribution(self.source, prior=prior).std())(0.5)

    def table_gradient(self) -> Any:
        return jax.grad(lambda source: self._distribution(source, method="convolution").std())(self.source)

    def interval(self) -> Any:
        return interval(self.key, self.structure, self.target, self.rows[: self.n], self.rows[-20 * self.scale**2 :])

    def study(self) -> Any:
        options = {"cases": 20, "n": [self.n // 2, self.n], "replicates": 200 * self.scale}
        return coverage_study(self.key, self.source, self.target, methods="delta", **options)

    def default_study(self) -> Any:
        return coverage_study(self.key, self.source, self.target, cases=20, n=self.n)

    def tune_gradient(self, gaps: float = 0.0) -> Any:
        rows = np.where(np.random.default_rng(0).random(self.rows.shape) < gaps, -1, self.rows)
        train, test = np.split(rows, 2)
        start = estimate(count(self.structure, train))

        def held_out_loss(penalty: Any) -> Any:
            tuned = tune(start, self.target, train, penalty=penalty)
            return mccl(tuned.network, Batch.build(self.structure, self.target, test))

        return jax.grad(held_out_loss)(3.0)

    def tune_gradient_with_gaps(self) -> Any:
        return self.tune_gradient(gaps=0.2)


JOBS = [name for name in vars(Jobs) if not name.startswith("_")]
TOO_LONG = {("default_study", "large"), *(("tune_gradient_with_gaps", setting) for setting in ("alarm", "large"))}
"""Each call of these runs for minutes, so compiling hardly shows."""


def drawn_on_host(source: jaxbn.Network, n: int) -> np.ndarray:
    structure = source.structure
    tables = np.split(np.asarray(source.probs), structure.offsets[1 : len(structure.variables)])
    rng = np.random.default_rng(0)
    columns: dict[str, np.ndarray] = {}
    for name in sorted(structure.variables, key=lambda name: len(structure.ancestors([name]))):
        table = tables[structure.index(name)].reshape(structure.shape(name))
        chances = table[tuple(columns[parent] for parent in structure.parents[name])]
        columns[name] = (rng.random((n, 1)) > chances.cumsum(-1)[..., :-1]).sum(-1)
    return np.column_stack([columns[name] for name in structure.variables]).astype(np.int32)


def time_here(job: str, setting: str) -> None:
    compile_afresh()
    work = partial(getattr(Jobs, job), Jobs(SETTINGS[setting]))
    first, *later = (processor_seconds(work) for _ in range(3))
    row(job, setting, f"{first:.1f}", f"{min(later):.3f}")


def main(names: list[str]) -> None:
    header("Job", "Setting", "First call, s", "Later call, s")
    for job in [name for name in names if name in JOBS] or JOBS:
        for setting in [name for name in names if name in SETTINGS] or SETTINGS:
            if (job, setting) not in TOO_LONG:
                subprocess.run([sys.executable, __file__, "--here", job, setting], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        time_here(*sys.argv[2:])
    else:
        main(sys.argv[1:])
