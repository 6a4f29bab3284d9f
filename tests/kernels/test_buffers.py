import numpy as np

from bayesdecide.kernels.buffers import aligned


def test_a_block_is_reused_only_once_no_view_of_it_is_left():
    view = aligned((100, 32), float)[3:5]
    other = aligned((100, 32), float)
    assert not np.shares_memory(view, other)
    address = other.ctypes.data
    assert address % 64 == 0
    del other
    assert aligned((50, 32), float).ctypes.data == address
