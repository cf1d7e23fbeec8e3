"""Learn a hyperparameter by differentiating through the whole tuning run.

The penalty is chosen by gradient descent on the cross-validated log loss, with the folds side by side under
`vmap`. The data is scikit-learn's copy of the Wisconsin diagnostic breast cancer table, binned once.
"""

import jax
import jax.numpy as jnp
import optax
import pandas as pd
from sklearn.datasets import load_breast_cancer

import jaxbn

frame = load_breast_cancer(as_frame=True).frame
frame.iloc[:, :-1] = frame.iloc[:, :-1].apply(pd.qcut, q=4, labels=False)
structure = jaxbn.naive_bayes({name: sorted(set(column)) for name, column in frame.items()}, "target")
data = jaxbn.encode(structure, frame)
folds = (jnp.arange(len(data))[None] % 3 == jnp.arange(3)[:, None]).astype(float)


def held_out_loss(log_penalty, held_out):
    start = jaxbn.estimate(jaxbn.count(structure, data, 1 - held_out))
    tuned = jaxbn.tune_fixed(start, "target", data, steps=100, penalty=jnp.exp(log_penalty), weights=1 - held_out)
    return jaxbn.mccl(tuned.network, jaxbn.Batch.build(structure, "target", data, held_out))


cross_validated = jax.jit(jax.value_and_grad(lambda x: jax.vmap(held_out_loss, (None, 0))(x, folds).mean()))
optimizer, log_penalty = optax.adam(0.5), jnp.log(jnp.array(300.0))
state = optimizer.init(log_penalty)
for step in range(13):
    loss, slope = cross_validated(log_penalty)
    if step % 3 == 0:
        print(f"penalty {jnp.exp(log_penalty):7.2f}: cross-validated log loss {loss:.4f}")
    change, state = optimizer.update(slope, state)
    log_penalty += change
