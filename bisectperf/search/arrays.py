"""Names for the array types that the search passes around."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]


def normalised(log_weights: Floats) -> Floats:
    """Probabilities in proportion to the exponentials."""
    weights: Floats = np.exp(log_weights - log_weights.max())
    return weights / float(weights.sum())
