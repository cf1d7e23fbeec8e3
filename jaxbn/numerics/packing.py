"""Draws are stored in a byte each, which takes a quarter of the space of float32."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32, Int8


class Packed(NamedTuple):
    """Draws of some quantities, each rounded to a whole number of steps. Every quantity has its own size of step."""

    steps: Int8[np.ndarray, "*quantities draws"]
    scale: Float32[np.ndarray, "*quantities"]

    @classmethod
    def of(cls, values: Float[np.ndarray, "*quantities draws"]) -> "Packed":
        # The largest draw becomes 127, the most that a byte holds. The floor keeps draws of all zeros from giving 0/0.
        scale = (np.abs(values).max(-1, initial=1e-30) / 127).astype(np.float32)
        return cls(np.round(values / scale[..., None]).astype(np.int8), scale)

    def unpack(self) -> Float32[np.ndarray, "*quantities draws"]:
        return self.steps * self.scale[..., None]
