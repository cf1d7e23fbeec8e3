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
counted = jaxbn.estimate(jaxbn.count(structure, train))
training = jaxbn.Batch.build(structure, "Deposit", train)
held_out = jaxbn.Batch.build(structure, "Deposit", test)


def brier(network, batch):
    proba = jnp.exp(batch.log_proba(network))
    outcomes = jax.nn.one_hot(batch.labels, proba.shape[1])
    return batch.mean(((proba - outcomes) ** 2).sum(1))


# The simple way is to give the objective to `tune`.
by_tune = jaxbn.tune(counted, "Deposit", train, brier, frozen=["Deposit"]).network

# In a loop of your own, the parameters are unconstrained shifts of the log probabilities.
free_tables = jaxbn.FreeTables.around(counted, frozen=["Deposit"])
optimizer = optax.adam(0.02)


def training_loss(shifts):
    return brier(free_tables.network(shifts), training)


@jax.jit
def step(shifts, optimizer_state):
    update, optimizer_state = optimizer.update(jax.grad(training_loss)(shifts), optimizer_state)
    return shifts + update, optimizer_state


shifts = free_tables.zeros()
optimizer_state = optimizer.init(shifts)
for _ in range(200):
    shifts, optimizer_state = step(shifts, optimizer_state)

for name, network in [("counted", counted), ("own loop", free_tables.network(shifts)), ("tune", by_tune)]:
    print(f"{name:8}  held-out Brier score {brier(network, held_out):.5f}")
