"""Lists of text as lines of bytes, for `tokenize`.

Joining them in Python takes as long as a small search, so a compiled loop copies them.
"""

from typing import Any

import numpy as np
from numba.core.unsafe.bytes import memcpy_region
from numpy.typing import NDArray

from ..kernels.compiling import kernel
from . import cpython
from .basket_codes import NEWLINE

_FIRST_ROOM = 1 << 21


def joined_lines(rows: list[list[Any]], separator: int) -> tuple[NDArray[np.uint8], int] | None:
    """Return a line for each list and the number of words, or None if an item is not text.

    An empty list gives one blank word.
    """
    size, room = _FIRST_ROOM, 0
    while size > room:
        text = np.empty(room := size, np.uint8)
        size, words = _join(id(rows), separator, text)
    return None if size < 0 else (text[:size], words)


@kernel
def _join(rows: int, separator: int, text: Any) -> tuple[int, int]:
    """Fill `text` as far as it goes. Returns the bytes needed, -1 on failure, and the words."""
    length = np.empty(1, np.intp)
    size = words = 0
    gil = cpython.take_gil()
    for line in range(cpython.list_size(rows)):
        row = cpython.list_item(rows, line)
        items = cpython.list_size(row)
        for at in range(items):
            length[0] = -1
            source = cpython.utf8(cpython.list_item(row, at), length.ctypes.data)
            if length[0] < 0:
                items = -1
                break
            if size + length[0] < len(text):
                memcpy_region(text.ctypes.data, size, source, 0, length[0], 1)
                text[size + length[0]] = separator
            size += length[0] + 1
        if items < 0:
            cpython.clear_error()
            size = -1
            break
        size, words = size + (items == 0), words + max(items, 1)
        if size <= len(text):
            text[size - 1] = NEWLINE
    cpython.release_gil(gil)
    return size, words
