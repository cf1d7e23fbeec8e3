"""A small neural network, trained end to end as soft evidence through exact inference, on simulated data.

    python examples/soft_evidence.py [--plot soft_evidence.png]

Each case has two digits from 0 to 3. A digit is seen only as a point on one of four spiral arms, and the only label is
the digits' sum, which is sometimes recorded wrongly. A Bayesian network knows how to add. A neural network turns each
point into likelihoods of the digits, and the gradient of the sum's log probability teaches it to read them, although
it never sees a digit. For comparison, a neural network with the same hidden layers predicts the sum from both points.
"""

import argparse
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

import jaxbn

DIGITS = 4
SUMS = 2 * DIGITS - 1
WRONG_SUMS = 0.05
TRAINING_CASES = 400
STEPS = 400
STEPS_PER_CHECK = 10

structure = jaxbn.Structure(
    states={"first": range(DIGITS), "second": range(DIGITS), "sum": range(SUMS)}, parents={"sum": ["first", "second"]}
)
is_the_sum = np.eye(SUMS)[np.add.outer(range(DIGITS), range(DIGITS))]
uniform = np.full(DIGITS, 1 / DIGITS)
recorded_sum = np.where(is_the_sum, 1 - WRONG_SUMS, WRONG_SUMS / (SUMS - 1))
adder = jaxbn.Network.from_tables(structure, {"first": uniform, "second": uniform, "sum": recorded_sum})


def simulate(seed, n):
    """Returns the points `[cases, 2 digits, 2 coordinates]`, their true digits, and the recorded sums."""
    cases = np.asarray(jaxbn.sample(jax.random.key(seed), adder, n))
    digits = cases[:, :2]
    rng = np.random.default_rng(seed)
    radius = rng.uniform(0.3, 2, digits.shape)
    angle = 2 * np.pi * digits / DIGITS + 2 * radius + rng.normal(0, 0.25, digits.shape)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], -1), digits, cases[:, 2]


def new_layers(inputs, outputs):
    rng = np.random.default_rng(0)
    shapes = itertools.pairwise([inputs, 32, 32, outputs])
    return [(jnp.asarray(rng.normal(0, rows**-0.5, (rows, columns))), jnp.zeros(columns)) for rows, columns in shapes]


def logits(layers, x):
    for weights, bias in layers[:-1]:
        x = jnp.tanh(x @ weights + bias)
    weights, bias = layers[-1]
    return x @ weights + bias


def through_the_adder(layers, points):
    """The log probability of each sum, with the neural network's reading of each point as soft evidence."""
    # The digits are equally common, so their probabilities given a point are in proportion to their likelihoods.
    likelihoods = jax.nn.softmax(logits(layers, points))
    nothing_observed = np.full((len(points), 3), -1)
    soft = {"first": likelihoods[:, 0], "second": likelihoods[:, 1]}
    return jaxbn.predict_log_proba(adder, "sum", nothing_observed, soft=soft)


def directly(layers, points):
    return jax.nn.log_softmax(logits(layers, points.reshape(len(points), -1)))


def train(log_proba, layers, training, held_out):
    """Returns the trained layers, and the share of held-out sums that are predicted rightly along the way."""
    points, _, sums = training
    held_points, _, held_sums = held_out
    optimizer = optax.adamw(0.01, weight_decay=0.1)

    def loss(layers):
        return -log_proba(layers, points)[np.arange(len(sums)), sums].mean()

    def step(_, carry):
        layers, optimizer_state = carry
        updates, optimizer_state = optimizer.update(jax.grad(loss)(layers), optimizer_state, layers)
        return optax.apply_updates(layers, updates), optimizer_state

    def train_and_check(carry, _):
        carry = jax.lax.fori_loop(0, STEPS_PER_CHECK, step, carry)
        return carry, (log_proba(carry[0], held_points).argmax(1) == held_sums).mean()

    start = layers, optimizer.init(layers)
    (layers, _), accuracies = jax.lax.scan(train_and_check, start, length=STEPS // STEPS_PER_CHECK)
    return layers, np.asarray(accuracies)


def plot(path, reader, held_out, curves):
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    colours = {"cmap": ListedColormap(["#0072b2", "#e69f00", "#009e73", "#cc79a7"]), "vmin": 0, "vmax": DIGITS - 1}
    grid = np.stack(np.meshgrid(*[np.linspace(-2.1, 2.1, 300)] * 2), -1)
    left.imshow(logits(reader, grid).argmax(-1), origin="lower", extent=(-2.1, 2.1) * 2, alpha=0.25, **colours)
    points, digits, _ = held_out
    dots = left.scatter(*points[:800, 0].T, c=digits[:800, 0], s=8, **colours)
    left.legend(*dots.legend_elements(), title="True digit", loc="center left", bbox_to_anchor=(1, 0.5))
    left.set(title="The digit that is read (shaded), learned from sums alone", xlabel="x", ylabel="y")

    steps = np.arange(STEPS_PER_CHECK, STEPS + 1, STEPS_PER_CHECK)
    for (label, accuracies), colour in zip(curves.items(), ["black", "#d55e00"], strict=True):
        right.plot(steps, accuracies, label=label, color=colour)
    right.axhline(1 - WRONG_SUMS, color="grey", linestyle=":", label="Knowing the true digits")
    right.set(xlabel="Training step", ylabel="Share of held-out sums predicted", ylim=(0, 1))
    right.set_title(f"Trained on {TRAINING_CASES} simulated cases")
    right.legend(loc="lower right")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--plot", default="soft_evidence.png")
    options = parser.parse_args()

    training = simulate(0, TRAINING_CASES)
    held_out = simulate(1, 2000)
    reader, with_graph = train(through_the_adder, new_layers(2, DIGITS), training, held_out)
    _, without_graph = train(directly, new_layers(4, SUMS), training, held_out)
    points, digits, _ = held_out
    is_read = logits(reader, points).argmax(-1) == digits
    print(f"Held-out digits read rightly, with no digit ever labelled: {is_read.mean():.1%}")
    print(f"Held-out sums, as soft evidence: {with_graph[-1]:.1%}")
    print(f"Held-out sums, by a neural network alone: {without_graph[-1]:.1%}")
    plot(options.plot, reader, held_out, {"As soft evidence": with_graph, "A neural network alone": without_graph})
    print(f"Wrote {options.plot}.")
