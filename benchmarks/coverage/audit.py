"""The audit of error bars: how often each 95% statement holds, in each design. It prints every cell, worst first.

A cell is a design, a model and a statement, and each figure has its Monte Carlo error. A test's coverage is one minus
its size. With --networks, a design is a given graph and a model is a method. All classes are simulated.
"""

import argparse
import warnings

import numpy as np

import jaxbn
from benchmarks.coverage import networks
from benchmarks.coverage.designs import DESIGNS
from benchmarks.coverage.real_designs import corpus_designs
from benchmarks.coverage.trials import OURS, PEERS_IN_R, STATEMENTS, audit
from benchmarks.pages import markdown


def report(results):
    formats = {"coverage": ".1%", "width": ".3f", "score": ".3f", "over_truth": ".3f", "over_regression": ".3f"}
    formats["power"] = ".1%"
    headings = ["Coverage", "Width", "Interval score", "Log loss over the truth's", "Over the regression's", "Power"]
    results = results.reindex(columns=["design", "model", "statement", *formats])

    def cells(lines):
        figures = ((lines[name].mean(), lines[name].sem(), spec) for name, spec in formats.items())
        return ["" if np.isnan(mean) else f"{mean:{spec}} ± {error:{spec}}" for mean, error, spec in figures]

    for keys in (["design", "model", "statement"], ["model", "statement"]):
        worst_first = sorted(results.groupby(keys), key=lambda cell: cell[1].coverage.mean())
        rows = [(*labels, *cells(lines)) for labels, lines in worst_first]
        print(markdown([(*map(str.capitalize, keys), *headings), *rows]), end="\n\n")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.coverage.audit", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="run the designs whose names contain any of these")
    parser.add_argument(
        "--models", nargs="+", choices=[*OURS, "Regression", *PEERS_IN_R], default=[*OURS, "Regression"]
    )
    parser.add_argument("--statements", nargs="+", choices=STATEMENTS, default=["probability"])
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--corpus", action="store_true", help="run the designs on the corpus's tables and networks")
    parser.add_argument("--networks", action="store_true", help="audit the functions that take a network instead")
    options = parser.parse_args()
    warnings.simplefilter("ignore", jaxbn.Notice)

    def is_chosen(name):
        return any(part in name for part in options.only)

    if options.networks:
        for part in networks.AUDITED:
            if is_chosen(part.__name__):
                print(markdown(part(quick=False)), end="\n\n", flush=True)
        return
    designs = corpus_designs() if options.corpus else DESIGNS
    chosen = {name: design for name, design in designs.items() if is_chosen(name)}
    report(audit(chosen, options.models, options.statements, options.replicates))


if __name__ == "__main__":
    main()
