"""Draws are stored in a byte each, which takes a quarter of the space of float32."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32, Int8


class Packed(NamedTuple):
    """Draws of some quantities, each rounded to a whole number of steps. Every quantity has its own size of step."""

    steps: Int8[np.ndarray, "*quantities draws"]
    scale: Float32[np.ndarray, "*quantities"]
    """The size of a step."""
    bounded: bool = False
    """Whether the draws were packed as obeying limits."""

    @classmethod
    def of(cls, values: Float[np.ndarray, "*quantities draws"], bounded: bool = False) -> "Packed":
        """`bounded` draws lie between limits around zero, so none is rounded past the furthest draw on its side."""
        # The largest draw becomes 127, the most that a byte holds. The floor keeps draws of all zeros from giving 0/0.
        scale = (np.abs(values).max(-1, initial=1e-30) / 127).astype(np.float32)
        steps = values / scale[..., None]
        if not bounded:
            return cls(np.round(steps).astype(np.int8), scale)
        least = np.ceil(steps.min(-1, keepdims=True, initial=0))
        most = np.floor(steps.max(-1, keepdims=True, initial=0))
        return cls(np.round(steps).clip(least, most).astype(np.int8), scale, bounded=True)

    def unpack(self) -> Float32[np.ndarray, "*quantities draws"]:
        return self.steps * self.scale[..., None]
