"""Coverage of counted models' 95% intervals, when a variable is hidden in 80% of the rows with another's first state.

The data is simulated. The cases are 30 drawn rows with 30% of their values missing, and the case with no values.
"""

import argparse
from typing import NamedTuple

import jax
import numpy as np
from common import header, network, row
from oracles import random_tables

import jaxbn


class Scenario(NamedTuple):
    source: jaxbn.Network
    target: str
    hidden: str
    follows: str
    fitted: jaxbn.Structure | None = None
    """The graph to fit, if it is not the source's. The truth is then EM's fit to a million rows."""


def simulated(parents):
    """A network of binary variables with random tables, in which no cell is below 0.05."""
    drawn = random_tables(jaxbn.Structure(dict.fromkeys(parents, range(2)), parents), seed=3)
    return jaxbn.Network(drawn.structure, 0.05 + 0.9 * drawn.probs)


NAIVE = {"y": [], "a": ["y"], "b": ["y"], "c": ["y"], "d": ["y"]}
TAN = {"y": [], "a": ["y"], "b": ["y", "a"], "c": ["y", "b"], "d": ["y", "b"]}
SCENARIOS = {
    "A parent, by its child": lambda: Scenario(simulated({"y": [], "a": ["y"]}), "y", "y", "a"),
    "A child, by its parent": lambda: Scenario(simulated({"a": [], "b": ["a"], "y": ["b"]}), "y", "b", "a"),
    "A feature of TAN, by its child": lambda: Scenario(simulated(TAN), "y", "b", "c"),
    "The class of naive Bayes": lambda: Scenario(simulated(NAIVE), "y", "y", "a"),
    "The class, with a wrong graph": lambda: Scenario(simulated(TAN), "y", "y", "a", simulated(NAIVE).structure),
    "The class of child": lambda: Scenario(network("child"), "Disease", "Disease", "GruntingReport"),
}


def coverage(scenario, n, replicates):
    """Each case's and class's coverage, by the default method and by counting table by table."""
    source = scenario.source
    structure = scenario.fitted or source.structure

    def training_set(key, n):
        data = np.array(jaxbn.sample(key, source, n))
        chance = np.where(data[:, structure.index(scenario.follows)] == 0, 0.8, 0)
        data[rng.random(n) < chance, structure.index(scenario.hidden)] = -1
        return data

    rng = np.random.default_rng(0)
    cases = np.array(jaxbn.sample(jax.random.key(1), source, 31))
    cases[rng.random(cases.shape) < 0.3] = -1
    cases[0] = -1
    limit = source
    if scenario.fitted:
        many = training_set(jax.random.key(2), 10**6)
        limit = jaxbn.em(jaxbn.estimate(jaxbn.count(structure, many)), many).network
    truth = np.asarray(jaxbn.predict_proba(limit, scenario.target, cases))

    def covered(key):
        for_rows, for_draws = jax.random.split(key)
        data = training_set(for_rows, n)
        ends = (jaxbn.interval(for_draws, structure, scenario.target, data, cases, method=m) for m in ("auto", "delta"))
        return [(lower <= truth) & (truth <= upper) for lower, upper in jax.device_get(list(ends))]

    return np.mean([covered(key) for key in jax.random.split(jax.random.key(n), replicates)], 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run only the scenarios whose names contain this")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--replicates", type=int, default=400)
    options = parser.parse_args()
    header("What is hidden", "N", "Mean, %", "Worst case, %", "Highest, %", "Table by table: mean, %", "Worst case, %")
    for name, scenario in SCENARIOS.items():
        for n in options.sizes if options.only in name else []:
            by_em, by_table = 100 * coverage(scenario(), n, options.replicates)
            figures = by_em.mean(), by_em.min(), by_em.max(), by_table.mean(), by_table.min()
            row(name, f"{n:,}", *(f"{figure:.1f}" for figure in figures))


if __name__ == "__main__":
    main()
