"""A small paper: how do frequentist and Bayesian error bars compare as probabilities become extreme?

All data is simulated. The design has 54 cells: six networks, three priors and three sizes. The networks are that of
Egmont-Petersen et al. (2005), Fig. 1, with its tables made ever sharper. The script prints two tables, and writes
error_bars.png and error_bars_misses.png to the current folder.
"""

import jax
import matplotlib.pyplot as plt

import jaxbn

POWERS = [0.5, 1, 1.5, 2, 3, 4]
PRIORS = [0.1, 0.5, 1]
SIZES = [50, 200, 1000]
METHODS = {
    "Bootstrap": "parametric_bootstrap",
    "Delta method": "delta",
    "Posterior": "dirichlet",
    "Default": "weighted_rows",
}

key = jax.random.key(0)
fig1 = jaxbn.example_network("fig1")


def sharpened(power):
    """Raises every cell to a power, and makes each table row sum to 1 again."""
    return jaxbn.estimate(jaxbn.Counts(fig1.structure, fig1.probs**power), prior=0)


networks = {f"Power {power}": sharpened(power) for power in POWERS}
study = jaxbn.coverage_study(key, networks, "Payment", 30, SIZES, METHODS, 400, prior=PRIORS, baseline="Posterior")

print("Means over the networks and the cases. Each error is a bound on the Monte Carlo error of the column before it.")
measures = ["coverage", "coverage_error", "width", "interval_score", "interval_score_error", "rmse"]
table = study.groupby(["prior", "n", "method"], sort=False)[measures].mean()
print(table.round(3).to_string())

print("\nThe interval score less the posterior's, on the same training sets. Lower is better.")
differences = ["interval_score_difference", "interval_score_difference_error"]
print(study[study.method != "Posterior"].groupby(["method", "prior"])[differences].mean().round(4).to_string())

jaxbn.plot_design(study, "coverage").savefig("error_bars.png", dpi=80)

# A cell depends on nothing else of the design, so one of them can be run again to see its replicates.
cell = jaxbn.coverage_study(key, networks["Power 1"], "Payment", 30, 200, METHODS, 400, per_replicate=True)
least_likely = cell.loc[cell.probability.idxmin()]
replicates = cell[(cell.case == least_likely.case) & (cell.state == least_likely.state)]
figure, axes = plt.subplots(1, len(METHODS), figsize=(13, 3.5), sharex=True, layout="constrained")
for ax, method in zip(axes, METHODS, strict=True):
    jaxbn.plot_replicates(replicates[replicates.method == method], ax)
figure.savefig("error_bars_misses.png", dpi=80)
