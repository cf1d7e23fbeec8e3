"""A noisy-OR against a free table as the training set grows, both tuned for the class, with intervals.

All data is simulated. Five causes bring about a fever nearly as a noisy-OR says, but two of them add to each other. So
the noisy-OR's six parameters win on few rows, and the free table's 32 on many. The script writes noisy_or.png.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxbn

CAUSES = ["cold", "flu", "malaria", "sunstroke", "vaccine"]
LINKS = np.array([0.3, 0.7, 0.8, 0.4, 0.2])
LEAK = 0.05
SIZES = [50, 200, 1000, 5000]

graph = jaxbn.Structure({name: ["no", "yes"] for name in [*CAUSES, "fever"]}, {"fever": CAUSES})
present = np.moveaxis(np.indices([2] * len(CAUSES)), 0, -1)
no_fever = (1 - LEAK) * ((1 - LINKS) ** present).prod(-1)
no_fever[1, :, :, :, 1] *= 0.4  # A cold and a vaccine together do more than each does alone.
tables = {name: [0.7, 0.3] for name in CAUSES} | {"fever": np.stack([no_fever, 1 - no_fever], -1)}
truth = jaxbn.Network.from_tables(graph, tables)

# Both start with no knowledge of the truth: the free table from its counts, and the noisy-OR from even chances.
params, build = jaxbn.noisy_or(jaxbn.estimate(jaxbn.Counts(graph, np.ones(graph.cells))), "fever")
params["fever"]["links"] = jax.tree.map(np.zeros_like, params["fever"]["links"])
methods = {
    "Noisy-OR": jaxbn.interval_method("sandwich", params=params, build=build, penalty=0.3),
    "Free table": "sandwich",
}
study = jaxbn.coverage_study(jax.random.key(0), truth, "fever", 100, SIZES, methods, replicates=100)
means = study.groupby(["n", "method"])[["rmse", "coverage", "width"]].mean()
print(means.round(3).to_string())

figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
labels = {"rmse": "RMSE of the probability", "coverage": "Coverage of the real probability", "width": "Mean width"}
for ax, (measure, label) in zip(axes, labels.items(), strict=True):
    means[measure].unstack().plot(ax=ax, logx=True, marker="o", xlabel="Training rows, N", ylabel=label)
axes[1].axhline(0.95, color="0.4", linewidth=1, linestyle="--")
figure.savefig("noisy_or.png", dpi=90)
