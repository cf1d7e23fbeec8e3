"""Random draws made in NumPy, for work that is done once and would take longer to compile than to run.

They are the draws that the kernels make, to within rounding. Model files rely on that, so they must not change.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Float32, UInt32
from scipy.special import erfinv

from jaxbn.numerics import random


def _threefry(raw_key: Any, a: Any, b: Any) -> Any:
    return random.threefry(raw_key, a, b)  # It uses only operators, so NumPy's arrays stay on the host.


def raw_keys(seed: int, count: int) -> UInt32[np.ndarray, "count 2"]:
    """Returns the words that `jax.random.bits` draws from a Threefry key with this seed."""
    places = np.arange(2 * count, dtype=np.uint32)
    first, second = _threefry(np.array([0, seed % 2**32], np.uint32), np.zeros_like(places), places)
    return np.reshape(first ^ second, (count, 2))


def normal(raw_key: UInt32[np.ndarray, "2"], stream: int, shape: tuple[int, ...]) -> Float32[np.ndarray, "*shape"]:
    """Returns the draws of `random.normal` in float32."""
    places = np.arange(math.prod(shape), dtype=np.uint32)
    words, _ = _threefry(raw_key, places, np.full_like(places, stream))
    uniform = (words.astype(np.float32) + 0.5) * 2.0**-32
    edge = 1 - np.finfo(np.float32).eps
    return math.sqrt(2) * erfinv(np.clip(2 * uniform - 1, -edge, edge)).reshape(shape)
