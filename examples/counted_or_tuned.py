"""Counted against tuned naive Bayes as N grows, after Ng and Jordan (2001), on simulated data.

    python examples/counted_or_tuned.py [--plot counted_or_tuned.png]

Counted tables come near their best error rate with few rows. Tuned tables need more rows, but their best is lower when
naive Bayes is the wrong graph. The whole grid of networks, sizes and priors is one compiled program, and each error
rate is exact. The prior smooths the counts, so for tuning it only sets the start.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import jaxbn

FEATURES = [f"x{number}" for number in range(12)]
STATES = {name: [0, 1] for name in ["class", *FEATURES]}
NAIVE = jaxbn.naive_bayes(STATES, "class")
# In the true graph, each of the first six features after x0 may also depend on the one before it.
CHAIN = jaxbn.Structure(
    STATES, {name: ["class", FEATURES[k - 1]] if 0 < k <= 6 else ["class"] for k, name in enumerate(FEATURES)}
)
COPYING = {"Naive Bayes is right": 0.0, "It is somewhat wrong": 0.5, "It is far wrong": 0.8}
"""The chance that a feature in the chain just copies the one before it."""
NETWORKS = 12
SIZES = np.array([16, 32, 64, 128, 256, 512, 1024])
PRIORS = np.array([0.5, 4.0])


def random_truth(key, copying):
    tables = {"class": jnp.array([0.5, 0.5])}
    chances_by_class = jax.random.uniform(key, (len(FEATURES), 2), minval=0.2, maxval=0.8)
    for name, chances in zip(FEATURES, chances_by_class, strict=True):
        table = jnp.stack([chances, 1 - chances], axis=1)
        in_chain = len(CHAIN.parents[name]) == 2
        tables[name] = (1 - copying) * table[:, None] + copying * jnp.eye(2)[None] if in_chain else table
    return jaxbn.Network.from_tables(CHAIN, tables)


def error_rates(copying, key, size, prior):
    """Draws a network and a training set, and returns the error rates of counted, tuned and true tables."""
    network_key, rows_key = jax.random.split(key)
    truth = random_truth(network_key, copying)
    rows = jaxbn.sample(rows_key, truth, SIZES.max())
    # Shapes are fixed under jit, so a smaller training set is the largest one with weights of 0.
    weights = (jnp.arange(len(rows)) < size).astype(float)
    counted = jaxbn.estimate(jaxbn.count(NAIVE, rows, weights), prior)
    tuned = jaxbn.tune_fixed(counted, "class", rows, steps=100, weights=weights).network
    return jnp.stack([jaxbn.error_rate(network, "class", truth=truth).rate for network in (counted, tuned, truth)])


@jax.jit
def over_grid(copying, keys, sizes, priors):
    """Returns the error rates `[copying, networks, sizes, priors, 3]`."""
    function = jax.vmap(error_rates, (None, None, None, 0))
    function = jax.vmap(function, (None, None, 0, None))
    function = jax.vmap(function, (None, 0, None, None))
    return jax.vmap(function, (0, None, None, None))(copying, keys, sizes, priors)


def plot(rates, path):
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    for ax, title, panel in zip(figure.subplots(1, len(COPYING), sharey=True), COPYING, rates, strict=True):
        # Taking off each network's Bayes error leaves what the classifier loses, which varies far less.
        excess = 100 * (panel[..., :2] - panel[..., 2:])
        means = excess.mean(0)
        errors = excess.std(0, ddof=1) / np.sqrt(NETWORKS)
        for k, estimator in enumerate(["Counted", "Tuned"]):
            for j, (prior, line) in enumerate(zip(PRIORS, ["-", "--"], strict=True)):
                label = f"{estimator}, prior {prior:g}"
                ax.errorbar(SIZES, means[:, j, k], errors[:, j, k], fmt=f"C{k}{line}", capsize=2, label=label)
        ax.set(title=title, xscale="log", xlabel="Training rows", xticks=SIZES, xticklabels=SIZES)
        ax.minorticks_off()
    figure.axes[0].set(ylabel="Error rate above Bayes', in points", ylim=(0, None))
    figure.axes[0].legend(frameon=False)
    figure.suptitle(f"Simulated data: the mean of {NETWORKS} networks, with its standard error")
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--plot", default="counted_or_tuned.png")
    options = parser.parse_args()
    keys = jax.random.split(jax.random.key(0), NETWORKS)
    rates = np.asarray(over_grid(np.array(list(COPYING.values())), keys, SIZES, PRIORS))
    for title, panel in zip(COPYING, rates.mean(1), strict=True):
        print(f"{title}, with a prior of {PRIORS[0]}:")
        for size, (counted, tuned, best) in zip(SIZES, panel[:, 0], strict=True):
            print(f"  N = {size:4}: counted {counted:.3f}, tuned {tuned:.3f}, Bayes {best:.3f}")
    plot(rates, options.plot)
    print(f"Wrote {options.plot}.")
