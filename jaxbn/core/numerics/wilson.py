"""The interval of an observed rate."""

import numpy as np
from jaxtyping import Float

Rates = Float[np.ndarray, "..."] | float


def wilson_interval(rate: Rates, n: float) -> tuple[Rates, Rates]:
    """Wilson's 95% interval for a rate among n trials. The numbers are z = 1.96, and z², z²/2 and z²/4, rounded."""
    centre = (n * rate + 1.92) / (n + 3.84)
    half_width = 1.96 * np.sqrt(np.maximum(0, n * rate * (1 - rate)) + 0.96) / (n + 3.84)
    return np.maximum(0, centre - half_width), np.minimum(1, centre + half_width)
