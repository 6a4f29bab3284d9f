"""Loss functions: elementwise, matched by label, over posterior draws as well as point values.

Each takes the truth first and returns a DataArray over all the dims of its arguments, less
``state``. A list, 1-D array or Series lies on ``obs``. Chunked arrays stay lazy.
"""

from .of_points import absolute, linex, pinball, squared, zero_one
from .of_probabilities import brier, log

__all__ = ["absolute", "brier", "linex", "log", "pinball", "squared", "zero_one"]
