"""Names for the arrays that recur in this package, and the sizes that tables are padded to.

With two classes, the regression has one score, for the second class against the first. The axis `classes` of its
weights and scores then has length 1. Counts always have every class.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxbn.core.model.shapes import ByRowAndClass

Scalar = Float[Array, ""]

RowWeights = Float[np.ndarray, "rows"]
"""How many cases each row stands for."""
Values = Int[Array, "variables rows"]
"""Encoded rows as the kernels take them: transposed and padded, with -1 for a gap."""
Factors = Int[np.ndarray, "columns factors"]
"""For each column of the regression, the numbers of the functions that it multiplies, rising. 0 is the constant."""

Weights = Float[Array, "columns classes"]
"""The regression's coefficients."""
Variances = Float[Array, "columns 1"]
"""The prior variance of each column's weights."""
VarianceEffects = Float[Array, "groupings columns"]
"""The parameters of the prior variances: see `shrinkage.Prior`."""
Roots = Float[Array, "classes columns columns"]
"""For each class, a triangular L such that L'L is the posterior covariance of its weights."""


def free_classes(classes: int) -> int:
    """How many of the classes have weights."""
    return 1 if classes == 2 else classes


def room_for(rows: int, classes: int) -> int | None:
    """The number of rows that a small or a middling table is padded to, so that all such tables share their kernels.

    It is None for a table whose fit takes longer than compiling does.
    """
    if classes > 8:
        return None
    sizes = [2**12, 2**15] if classes == 2 else [2**12]
    return next((size for size in sizes if rows <= size), None)


def all_classes(scores: ByRowAndClass) -> ByRowAndClass:
    """A score for every class. Two classes share their one score s as -s / 2 and s / 2."""
    return jnp.concatenate([-scores, scores], 1) / 2 if scores.shape[1] == 1 else scores
