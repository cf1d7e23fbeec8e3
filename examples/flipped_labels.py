"""Find flipped labels from the gradient of a clean set's loss in the training rows' weights.

A row whose weight raises the loss on trusted rows is suspect. One `jax.grad` through `tune` scores every row at once.
The baselines rank the rows by their own loss, under the tuned network or under one counted from the trusted rows.

All data is simulated, with two kinds of mistake. Random flips stand out from their neighbours, so their own loss finds
them. Flips that are the rule in one group are learned by the network, and only the trusted rows can expose them.
The gradient finds both kinds, but it ranks rows by their harm, and for each kind one of the baselines finds more.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxbn

ROWS = 2000
TRUSTED_ROWS = 200

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", default="flipped_labels.png", help="The file for the plot")
arguments = parser.parse_args()

# The class is column 0. Twelve features depend on it, and column 1 says which of five sites gave the label.
rng = np.random.default_rng(0)
features = {f"x{number}": range(4) for number in range(12)}
structure = jaxbn.naive_bayes({"y": range(2), "site": range(5)} | features, "y")
tables = {name: rng.dirichlet([3] * 4, 2) for name in features}
truth = jaxbn.Network.from_tables(structure, tables | {"y": [0.5, 0.5], "site": np.full((2, 5), 0.2)})
clean = np.asarray(jaxbn.sample(jax.random.key(0), truth, ROWS))
trusted = jaxbn.sample(jax.random.key(1), truth, TRUSTED_ROWS)
trusted_batch = jaxbn.Batch.build(structure, "y", trusted)
from_trusted = jaxbn.estimate(jaxbn.count(structure, trusted))

mistakes = {
    "10% of labels flipped at random": rng.random(ROWS) < 0.1,
    "One site labels 90% of its 1s as 0": (clean[:, 1] == 0) & (clean[:, 0] == 1) & (rng.random(ROWS) < 0.9),
}


def trusted_loss(weights, data):
    counted = jaxbn.estimate(jaxbn.count(structure, data, weights))
    tuned = jaxbn.tune(counted, "y", data, penalty=1.0, weights=weights).network
    return jaxbn.mccl(tuned, trusted_batch), tuned


@jax.jit
def suspicions(data):
    gradient, tuned = jax.grad(trusted_loss, has_aux=True)(jnp.ones(ROWS), data)
    batch = jaxbn.Batch.build(structure, "y", data)
    return {
        "gradient in the weight": gradient,
        "own loss": -batch.of_label(batch.log_proba(tuned)),
        "own loss, counted on trusted rows": -batch.of_label(batch.log_proba(from_trusted)),
    }


figure, panels = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for panel, (title, flipped) in zip(panels, mistakes.items(), strict=True):
    data = clean.copy()
    data[flipped, 0] = 1 - data[flipped, 0]
    print(f"{title}. Flips among the {flipped.sum()} most suspect rows, which is as many as were flipped:")
    for name, suspicion in suspicions(data).items():
        found = flipped[np.argsort(-suspicion)].cumsum() / flipped.sum()
        print(f"  {name:35} {found[flipped.sum() - 1]:.0%}")
        panel.plot(np.arange(1, ROWS + 1), 100 * found, label=name)
    panel.plot([0, ROWS], [0, 100], ":", color="grey", label="random order")
    panel.set(title=title, xlabel="Rows checked, most suspect first", xlim=(0, ROWS // 2))
panels[0].set_ylabel("Flipped labels found, %")
panels[0].legend(loc="lower right")
figure.suptitle(f"Simulated data: {ROWS:,} training rows and {TRUSTED_ROWS} trusted ones")
figure.savefig(arguments.plot, dpi=120)
