"""An objective and an optax loop of your own: the Brier score, on data simulated from Fig. 1's network.

Naive Bayes is the wrong graph for that network, so its counted tables are not the best for predicting.
"""

import jax
import jax.numpy as jnp
import optax

import jaxbn

truth = jaxbn.example_network("fig1")
train, test = (jaxbn.sample(key, truth, 20_000) for key in jax.random.split(jax.random.key(0)))
structure = jaxbn.naive_bayes(truth.structure.states, "Deposit")
start = jaxbn.estimate(jaxbn.count(structure, train))
training, held_out = (jaxbn.Batch.build(structure, "Deposit", data) for data in (train, test))


def brier(network, batch):
    proba = jnp.exp(batch.log_proba(network))
    return batch.mean(((proba - jax.nn.one_hot(batch.labels, proba.shape[1])) ** 2).sum(1))


free, optimizer = jaxbn.FreeTables.around(start, frozen=["Deposit"]), optax.adam(0.02)


@jax.jit
def step(shifts, state):
    change, state = optimizer.update(jax.grad(lambda s: brier(free.network(s), training))(shifts), state)
    return shifts + change, state


shifts, state = free.zeros(), optimizer.init(free.zeros())
for _ in range(200):
    shifts, state = step(shifts, state)

by_tune = jaxbn.tune(start, "Deposit", train, brier, frozen=["Deposit"]).network
for name, network in [("counted", start), ("own loop", free.network(shifts)), ("tune", by_tune)]:
    print(f"{name:8}  held-out Brier score {brier(network, held_out):.5f}")
