"""Names for the arrays that recur in several wings of the package."""

import numpy as np
from jaxtyping import Array, Float, Int

Data = Int[np.ndarray, "rows variables"]
"""Encoded rows on the host, with -1 for a gap."""
ByRow = Float[np.ndarray, "rows"]
"""A number for each row, on the host."""
ByRowAndClass = Float[Array, "rows classes"]
"""A number for each row and class, such as a score or a probability."""
ByCell = Float[Array, "cells"]
"""A number for each cell of a network's tables."""
