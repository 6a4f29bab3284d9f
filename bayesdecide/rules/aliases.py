"""The types of the arrays that mining passes around. A kernel is compiled for exact dtypes."""

import numpy as np
from numpy.typing import NDArray

type Int32s = NDArray[np.int32]
type Int64s = NDArray[np.int64]
type UInt32s = NDArray[np.uint32]
type UInt64s = NDArray[np.uint64]
type Positions = NDArray[np.intp]
type ItemCodes = NDArray[np.signedinteger]  # a row for each itemset, padded with -1
type Labels = NDArray[np.generic]  # the label of each item code: text, numbers or objects
