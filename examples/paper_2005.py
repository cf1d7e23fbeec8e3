"""Tables 1 and 2 and Figs. 2, 3 and 7 of Egmont-Petersen, Feelders and Baesens (2005), beside the printed figures.

    python examples/paper_2005.py [--alarm alarm.bif] [--plot figures.png]

Net1 is the paper's Fig. 1. Net2, Net3 and Net4 are STAND-INS: their graphs follow from eqs. 31-33, but the
paper's tables for them are lost, so these are our own and their figures should differ from the printed ones.
Table 2 needs alarm.bif from the bnlearn repository.

Each method is compared with simulated training sets. RMSD is the root mean squared difference between the two
histograms of 40 bins, and MD is the difference between the two means. The paper simulated only 1,000 training
sets, so its figures include more Monte Carlo error than ours.
"""

import argparse

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxbn

KEY = jax.random.key(0)
DRAWS = 100_000
FIG1 = jaxbn.example_network("fig1")


def stand_in(**nodes):
    """A binary network. Each node is given as its parents and its chances of being true, with true parents first."""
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

# Each line has a network and a case, in which a capital is the negation of its letter. Then come the paper's
# figures: P(c|x), P(x), and its RMSD and MD for each N.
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
    """The network, target, state and case that stand for P(c | letters)."""
    names = {states[0]: name for name, states in network.structure.states.items()}
    case = {names[x.lower()]: x if x.islower() else f"not_{x.lower()}" for x in letters}
    return network, names["c"], "c", case


def rmsd(distribution, reference):
    return float(np.sqrt(np.mean((distribution.histogram() - reference.histogram()) ** 2)))


def compare(label, question, method, printed_p, printed_px, printed_errors):
    """Yields a line of a table for each N, with our figures beside the paper's."""
    network, target, state, case = question
    data = jaxbn.encode(network.structure, case)
    p = jaxbn.predict_proba(network, target, data)[0, network.structure.states[target].index(state)]
    px = jaxbn.case_probability(network, target, data)[0]
    for n, (printed_rmsd, printed_md) in printed_errors.items():
        simulated, by_papers_method, convolved = (
            jaxbn.sampling_distribution(*question, n, name, KEY, DRAWS)
            for name in ("simulation", method, "convolution")
        )
        yield {
            "Case": label,
            "N": n,
            "P(c|x)": float(p),
            "Paper's P(c|x)": float(printed_p),
            "P(x)": float(px),
            "Paper's P(x)": float(printed_px),
            "RMSD": rmsd(by_papers_method, simulated),
            "Paper's RMSD": float(printed_rmsd),
            "MD": float(abs(by_papers_method.mean() - simulated.mean())),
            "Paper's MD": float(printed_md),
            "Convolution's RMSD": rmsd(convolved, simulated),
            "Share of 0/0": float(simulated.undefined),
        }


def show(title, rows):
    print(f"\n{title}")
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4f}".format))


def figures(path):
    p, px = 0.7984, 0.05859  # P(c|x) and P(x) of the paper's worked example
    edges = np.linspace(0, 1, 41)
    figure = Figure((14, 4.2), layout="constrained")
    fig_2, fig_3, fig_7 = figure.subplots(1, 3)

    k, m = map(np.asarray, jaxbn.sample_bivariate_binomial(KEY, p, px, 100, (1000,)))
    bin_of_ratio = np.minimum(m * 40 // np.maximum(k, 1), 39)
    shares = np.bincount(bin_of_ratio, minlength=40) / 1000
    fig_2.stairs(shares, edges, fill=True, color="0.8", label="1,000 simulated databases")
    fig_2.stairs(jaxbn.ratio_histogram(p, px, 100, 40), edges, color="C0", label="eq. 23")
    fig_2.set_title("Fig. 2: one term, N = 100")

    for n in (100, 500, 1000):
        fig_3.stairs(jaxbn.ratio_histogram(p, px, n, 40), edges, label=f"N = {n:,}")
    fig_3.set_title("Fig. 3: one term as N grows")

    question = query(FIG1, "aBDe")
    simulated = jaxbn.sampling_distribution(*question, 100, key=KEY, draws=DRAWS)
    fig_7.stairs(simulated.histogram(), edges, fill=True, color="0.8", label="simulation")
    for method, colour in (("enumeration", "C0"), ("convolution", "C1")):
        fig_7.stairs(jaxbn.sampling_distribution(*question, 100, method).histogram(), edges, color=colour, label=method)
    fig_7.set_title("Fig. 7: the network's estimate, N = 100")

    for ax in figure.axes:
        ax.axvline(p, color="k", linestyle=":", label=f"printed P(c|x) = {p}")
        ax.set(xlabel="Estimated probability", ylabel="Probability")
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
        alarm = jaxbn.read_network(options.alarm)
        rows = []
        for states, *printed in TABLE_2:
            case = dict(zip(BLANKET, states.split(), strict=True))
            rows += compare(states, (alarm, "LVFAILURE", "FALSE", case), "p_matrix", *printed)
        show(f"Table 2. P(LVFAILURE=FALSE | {', '.join(BLANKET)}). Simulation leaves out the 0/0 share.", rows)
    else:
        print("\nFor Table 2, pass --alarm alarm.bif.")
    figures(options.plot)
    print(f"\nWrote Figs. 2, 3 and 7 to {options.plot}.")
