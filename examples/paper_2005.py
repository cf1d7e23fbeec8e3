"""Tables 1 and 2 and Figs. 2, 3 and 7 of Egmont-Petersen, Feelders and Baesens (2005), beside the printed figures.

    python examples/paper_2005.py [--alarm alarm.bif] [--plot figures.png]

Net1 is the paper's Fig. 1. Net2, Net3 and Net4 are STAND-INS: their graphs follow from eqs. 31-33, but the
paper's tables for them are lost, so these are our own and their figures should differ from the printed ones.
Table 2 needs alarm.bif from the bnlearn repository.

RMSD is over 40 bins and MD is the difference of means, each against simulated training sets. The paper used
1,000 of those, so its figures include more Monte Carlo error than ours.
"""

import argparse

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxbn

KEY, DRAWS = jax.random.key(0), 100_000
FIG1 = jaxbn.example_network("fig1")


def stand_in(**nodes):
    """A binary network from each node's parents and its chances of being true, for true parents first."""
    structure = jaxbn.Structure(
        {name: [name.lower(), f"not_{name.lower()}"] for name in nodes},
        {name: list(node[0]) for name, node in nodes.items()},
    )
    tables = {name: np.stack([node[1], 1 - np.array(node[1])], -1) for name, node in nodes.items()}
    return jaxbn.Network.from_tables(structure, tables)


NET2 = stand_in(A=("", 0.95), C=("A", [0.9, 0.4]), B=("C", [0.85, 0.2]), D=("BC", [[0.9, 0.1], [0.5, 0.4]]))
NET3 = stand_in(C=("", 0.4), A=("C", [0.2, 0.7]), B=("C", [0.6, 0.4]), D=("C", [0.25, 0.6]), E=("C", [0.2, 0.55]))
NET4 = stand_in(
    C=("", 0.5),
    A=("C", [0.7, 0.3]),
    B=("AC", [[0.4, 0.6], [0.5, 0.6]]),
    D=("AC", [[0.5, 0.3], [0.4, 0.35]]),
    E=("CD", [[0.7, 0.4], [0.1, 0.6]]),
)

# The case (a capital is the letter's negation), then the printed P(c|x), P(x), and RMSD and MD for each N.
TABLE_1 = [
    ("Net1", FIG1, "aBDe", 0.7984, 0.0586, {100: (0.0072, 0.0003), 500: (0.0225, 0.0020)}),
    ("Net1", FIG1, "ABde", 0.0196, 0.0300, {100: (0.0667, 0.0098), 500: (0.0328, 0.0060)}),
    ("Net2 stand-in", NET2, "abd", 0.9986, 0.6550, {100: (0.0008, 0.0001), 500: (0.0000, 0.0000)}),
    ("Net2 stand-in", NET2, "ABd", 0.3684, 0.0071, {100: (0.0169, 0.0032), 500: (0.0046, 0.0057)}),
    ("Net3 stand-in", NET3, "aBde", 0.0182, 0.0411, {100: (0.0041, 0.0002), 500: (0.0034, 0.0004)}),
    ("Net3 stand-in", NET3, "ABDE", 0.5870, 0.0690, {100: (0.0052, 0.0041), 500: (0.0082, 0.0036)}),
    ("Net3 stand-in", NET3, "aBDE", 0.1364, 0.0330, {100: (0.0062, 0.0032), 500: (0.0036, 0.0015)}),
    ("Net4 stand-in", NET4, "aBdE", 0.6534, 0.0327, {100: (0.0067, 0.0024), 500: (0.0074, 0.0019)}),
    ("Net4 stand-in", NET4, "aBde", 0.9754, 0.0511, {100: (0.0024, 0.0007), 500: (0.0028, 0.0005)}),
    ("Net4 stand-in", NET4, "AbDe", 0.1712, 0.0946, {100: (0.0076, 0.0103), 500: (0.0072, 0.0013)}),
]
BLANKET = ["HISTORY", "HYPOVOLEMIA", "LVEDVOLUME", "STROKEVOLUME"]
TABLE_2 = [
    ("FALSE FALSE LOW LOW", 0.3356, 0.0056, {100: (0.0890, 0.0633), 500: (0.0177, 0.0225), 1000: (0.0165, 0.0082)}),
    ("FALSE TRUE NORMAL LOW", 0.9954, 0.0085, {100: (0.0298, 0.1494), 500: (0.0076, 0.0028), 1000: (0.0223, 0.0030)}),
    ("FALSE FALSE NORMAL NORMAL", 1.0, 0.6094, {100: (0, 0), 500: (0, 0), 1000: (0, 0)}),
    ("FALSE TRUE LOW LOW", 0.5025, 0.0019, {100: (0.1409, 0.6941), 500: (0.0631, 0.2376), 1000: (0.0274, 0.1204)}),
    ("TRUE TRUE LOW LOW", 0.0011, 0.0084, {100: (0.0917, 0.1789), 500: (0.0015, 0.0036), 1000: (0, 0)}),
]


def query(network, letters):
    """The arguments for P(c | letters)."""
    names = {states[0]: name for name, states in network.structure.states.items()}
    case = {names[x.lower()]: x if x.islower() else f"not_{x.lower()}" for x in letters}
    return network, names["c"], "c", case


def compare(label, asked, method, printed_p, printed_px, printed):
    network, target, state, case = asked
    data = jaxbn.encode(network.structure, case)
    p = jaxbn.predict_proba(network, target, data)[0, network.structure.states[target].index(state)]
    px = jaxbn.case_probability(network, target, data)[0]
    for n, (rmsd, md) in printed.items():
        simulated, papers, convolved = (
            jaxbn.sampling_distribution(*asked, n, each, KEY, DRAWS) for each in ("simulation", method, "convolution")
        )
        ours, best = (np.sqrt(np.mean((d.histogram() - simulated.histogram()) ** 2)) for d in (papers, convolved))
        difference = abs(papers.mean() - simulated.mean())
        yield (
            label,
            n,
            *map(float, (p, printed_p, px, printed_px, ours, rmsd, difference, md, best, simulated.undefined)),
        )


def show(title, rows):
    columns = [
        "case",
        "N",
        "P(c|x)",
        "printed",
        "P(x)",
        "printed",
        "RMSD",
        "printed",
        "MD",
        "printed",
        "conv. RMSD",
        "0/0",
    ]
    print(f"\n{title}\n{pd.DataFrame(rows, columns=columns).to_string(index=False, float_format='{:.4f}'.format)}")


def figures(path):
    figure, asked = Figure((14, 4.2), layout="constrained"), query(FIG1, "aBDe")
    (second, third, seventh), edges = figure.subplots(1, 3), np.linspace(0, 1, 41)
    k, m = map(np.asarray, jaxbn.sample_bivariate_binomial(KEY, 0.7984, 0.05859, 100, (1000,)))
    drawn = np.bincount(np.minimum(m * 40 // np.maximum(k, 1), 39), minlength=40) / 1000
    second.stairs(drawn, edges, fill=True, color="0.8", label="1,000 simulated databases")
    second.stairs(jaxbn.ratio_histogram(0.7984, 0.05859, 100, 40), edges, color="C0", label="eq. 23")
    for n in (100, 500, 1000):
        third.stairs(jaxbn.ratio_histogram(0.7984, 0.05859, n, 40), edges, label=f"N = {n:,}")
    seventh.stairs(
        jaxbn.sampling_distribution(*asked, 100, key=KEY, draws=DRAWS).histogram(),
        edges,
        fill=True,
        color="0.8",
        label="simulation",
    )
    for method, colour in (("enumeration", "C0"), ("convolution", "C1")):
        seventh.stairs(jaxbn.sampling_distribution(*asked, 100, method).histogram(), edges, color=colour, label=method)
    titles = "Fig. 2: one term, N = 100", "Fig. 3: one term as N grows", "Fig. 7: the network's estimate, N = 100"
    for ax, title in zip((second, third, seventh), titles, strict=True):
        ax.axvline(0.7984, color="k", linestyle=":", label="printed P(c|x) = 0.7984")
        ax.set(title=title, xlabel="Estimated probability", ylabel="Probability")
        ax.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--alarm", help="alarm.bif, for Table 2")
    parser.add_argument("--plot", default="paper_2005.png")
    options = parser.parse_args()

    rows = []
    for name, network, letters, *printed in TABLE_1:
        method = "enumeration" if network is FIG1 else "p_matrix"
        rows += compare(f"{name} {letters}", query(network, letters), method, *printed)
    show("Table 1. A capital is a negation. Stand-ins have tables of our own, so their figures differ.", rows)
    if options.alarm:
        alarm, rows = jaxbn.read_network(options.alarm), []
        for states, *printed in TABLE_2:
            case = dict(zip(BLANKET, states.split(), strict=True))
            rows += compare(states, (alarm, "LVFAILURE", "FALSE", case), "p_matrix", *printed)
        show(f"Table 2. P(LVFAILURE=FALSE | {', '.join(BLANKET)}). Simulation leaves out the 0/0 share.", rows)
    else:
        print("\nFor Table 2, pass --alarm alarm.bif.")
    figures(options.plot)
    print(f"\nWrote Figs. 2, 3 and 7 to {options.plot}.")
