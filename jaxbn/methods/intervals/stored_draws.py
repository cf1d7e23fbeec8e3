"""The random draws that a fitted model keeps for its intervals, in a byte for each number."""

import hashlib
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Int8, PRNGKeyArray, Real

from jaxbn.core.model.layout import normalised
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.packing import Packed
from jaxbn.methods.intervals.priors import JEFFREYS
from jaxbn.methods.intervals.weighted_rows import UNSHARED

STEPS = 16
"""The number of a byte's steps in one standard deviation. A byte then spans eight standard deviations either way."""
LEAST_RATIO = 1e-8
"""A refit's count is kept as at least this share of the fitted one, so that one tiny draw cannot coarsen the steps."""

CellCounts = Real[np.ndarray, "cells"]


@dataclass(frozen=True, eq=False)
class SharedWeights:
    """A counted model's draws of `weighted_rows.shared_weights`, for the cells of more than `UNSHARED` rows."""

    deviations: Int8[np.ndarray, "draws large_cells"]
    """Each weight is a Gamma draw, and is kept as its distance from the mean, in `STEPS`."""

    @classmethod
    def of(cls, weights: Float[np.ndarray, "draws cells"], counts: CellCounts) -> "SharedWeights":
        mean = counts[counts > UNSHARED] - UNSHARED
        deviations = (weights[:, counts > UNSHARED] - mean) / np.sqrt(mean)
        return cls(np.clip(np.round(deviations * STEPS), -127, 127).astype(np.int8))

    @classmethod
    def none(cls, draws: int = 0) -> "SharedWeights":
        """The draws for no cell at all."""
        return cls(np.zeros((draws, 0), np.int8))

    def weights(self, counts: CellCounts) -> Float[np.ndarray, "draws cells"]:
        """The inverse of `of`."""
        mean = (counts[counts > UNSHARED] - UNSHARED).astype(np.float32)
        weights = np.zeros((len(self.deviations), len(counts)), np.float32)
        weights[:, counts > UNSHARED] = np.maximum(mean + self.deviations * (np.sqrt(mean) / STEPS), 0)
        return weights

    def moved(self, counts: CellCounts, places: Int[np.ndarray, "old_cells"]) -> "SharedWeights":
        """The weights of the same cells, once those have moved to new `places` among these `counts`."""
        return SharedWeights(self.deviations[:, np.argsort(places[counts[places] > UNSHARED])])


@dataclass(frozen=True, eq=False)
class EMRefits:
    """What a counted model keeps in place of `SharedWeights`, if it was fitted by EM."""

    expected: Float[np.ndarray, "cells"]
    """The expected counts of all training rows, from which its tables are estimated."""
    deviations: Packed
    """`[cells, refits]`: the log ratio of each refit's count to the expected count, both with Jeffreys' prior."""

    @classmethod
    def of(cls, refits: Float[np.ndarray, "refits cells"], expected: Float[np.ndarray, "cells"]) -> "EMRefits":
        return cls(expected, Packed.of(np.log(np.maximum(refits / (expected + JEFFREYS), LEAST_RATIO)).T))

    def refits(self) -> Float[np.ndarray, "refits cells"]:
        """The inverse of `of`."""
        return (np.exp(self.deviations.unpack().T) * (self.expected + JEFFREYS)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Refits:
    """A tuned model's refits, each with random weights on the rows."""

    deviations: Packed
    """`[cells, draws]`: the refits' log tables, less their mean over the refits."""

    @classmethod
    def of(cls, probs: Float[np.ndarray, "draws cells"]) -> "Refits":
        logs = np.log(np.maximum(probs.T, 1e-35))
        return cls(Packed.of(logs - logs.mean(1, keepdims=True)))

    def networks(self, structure: Structure, probs: Float[np.ndarray, "cells"]) -> Float[np.ndarray, "draws cells"]:
        """The refits' tables, centred on the fitted `probs`."""
        return normalised(structure, np.log(probs)[:, None] + self.deviations.unpack()).T


def public_key(seed: int) -> PRNGKeyArray:
    """The key for the draws that are made again from a model file. It ignores JAX's default generator."""
    # This is `jax.random.key(seed)`, which would compile a kernel.
    return jax.random.wrap_key_data(jax.device_put(np.array([0, seed % 2**32], np.uint32)), impl="threefry2x32")


def private_key(
    data: Int[np.ndarray, "rows variables"], weights: Float[np.ndarray, "rows"] | None, seed: int
) -> PRNGKeyArray:
    """The key for the draws that are stored. If a model file gave it away, the rows could be solved for."""
    digest = hashlib.sha256(np.ascontiguousarray(data).data)
    if weights is not None:  # They are hashed in float32, so that the order in which they were added does not show.
        digest.update(np.ascontiguousarray(weights, np.float32).data)
    words = np.frombuffer(digest.digest()[:8], "<u4")
    return jax.random.fold_in(jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32"), seed % 2**32)
