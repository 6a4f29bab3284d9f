"""Type aliases that every layer uses."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Singles = NDArray[np.float32]
type Indexes = NDArray[np.intp]
