"""Learn a hyperparameter by differentiating through tuning.

The penalty is chosen by gradient descent on the cross-validated log loss, with the folds side by side under
`vmap`. The data is scikit-learn's copy of the Wisconsin diagnostic breast cancer table, binned once.
The script writes learn_the_penalty.png to the current folder.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import optax
import pandas as pd
from sklearn.datasets import load_breast_cancer

import jaxbn

frame = load_breast_cancer(as_frame=True).frame
frame.iloc[:, :-1] = frame.iloc[:, :-1].apply(pd.qcut, q=4, labels=False)
structure = jaxbn.naive_bayes({name: sorted(set(column)) for name, column in frame.items()}, "target")
data = jaxbn.encode(structure, frame)
# Each fold is a row of weights: 1 for its held-out rows, and 0 for the others.
folds = (jnp.arange(len(data))[None] % 3 == jnp.arange(3)[:, None]).astype(float)


def held_out_loss(log_penalty, held_out):
    training = 1 - held_out
    counted = jaxbn.estimate(jaxbn.count(structure, data, training))
    tuned = jaxbn.tune(counted, "target", data, penalty=jnp.exp(log_penalty), weights=training)
    return jaxbn.mccl(tuned.network, jaxbn.Batch.build(structure, "target", data, held_out))


def cross_validated_loss(log_penalty):
    return jax.vmap(held_out_loss, in_axes=(None, 0))(log_penalty, folds).mean()


loss_and_gradient = jax.jit(jax.value_and_grad(cross_validated_loss))
log_penalty = jnp.log(jnp.array(300.0))
optimizer = optax.adam(0.5)
optimizer_state = optimizer.init(log_penalty)
penalties = []
losses = []
for step in range(13):
    loss, gradient = loss_and_gradient(log_penalty)
    penalties.append(jnp.exp(log_penalty))
    losses.append(loss)
    if step % 3 == 0:
        print(f"penalty {jnp.exp(log_penalty):7.2f}: cross-validated log loss {loss:.4f}")
    update, optimizer_state = optimizer.update(gradient, optimizer_state)
    log_penalty += update

figure, ax = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
ax.plot(penalties, losses, "o-")
ax.annotate("Start", (penalties[0], losses[0]), xytext=(-14, -18), textcoords="offset points")
ax.set(xscale="log", xlabel="Penalty, at each step of gradient descent", ylabel="Cross-validated log loss")
ax.spines[["top", "right"]].set_visible(False)
figure.savefig("learn_the_penalty.png", dpi=80)
