"""Gives a TAN whose tree is traced a static `Structure`, so that each training set of a study can have its own.

Each feature has two parents: the target, and a stand-in. The stand-in's column is a copy of that of the feature's
parent in the tree, or 0 for a root. So a feature's table is counted as it is in the tree, with some more rows that
nothing reaches. The stand-ins have no parents, and their own tables cancel from the prediction for a complete case.

This is not the tree's joint distribution. So it cannot sum out a gap, or simulate rows.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from jaxbn.core.model.structure import Structure
from jaxbn.errors import JaxbnError


def with_stand_ins(naive: Structure, target: str) -> Structure:
    """Naive Bayes, with a further parent for each feature. Those come last, and have as many states as any feature."""
    stand_in = {name: f"parent of {name}" for name in naive.variables if name != target}
    if taken := [name for name in stand_in.values() if name in naive.states]:
        raise JaxbnError(f"A learned tree needs the name {taken[0]!r} for itself; rename that variable.")
    widest = max((len(naive.states[name]) for name in stand_in), default=1)
    states = {**naive.states, **dict.fromkeys(stand_in.values(), range(widest))}
    return Structure(states, {name: [target, parent] for name, parent in stand_in.items()})


def with_stand_in_columns(
    naive: Structure, target: str, tree: Int[Array, "variables"], rows: Int[ArrayLike, "rows variables"]
) -> Int[Array, "rows variables_and_stand_ins"]:
    """The rows, and after them the stand-ins' columns. A wholly missing row stays so."""
    rows = jnp.asarray(rows)
    features = np.delete(np.arange(len(naive.variables)), naive.index(target))
    parents = tree[features]
    of_roots = jnp.minimum(rows[:, features], 0)
    return jnp.concatenate([rows, jnp.where(parents[None] < 0, of_roots, rows[:, parents])], 1)
