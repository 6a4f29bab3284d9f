"""How every Numba kernel is compiled. Importing this module loads Numba."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
from numba.core import event

# For ``fastmath=``: sums may be reordered, so that they vectorise. Infinities keep their meaning.
SUMS = {"reassoc", "contract"}


def kernel(loop: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a serial loop on its first call, cached on disk and free of the GIL.

    Numba's own threads are unsafe after a fork and under other threads, so kernels run over
    blocks in a thread pool instead. The cache does not notice a change in another file: a kernel
    that calls one from there is stale until its own file is touched.
    """
    if loop is None:
        return partial(kernel, **options)
    return numba.njit(loop, nogil=True, cache=True, error_model="numpy", **options)


@cache
def _announce() -> None:
    print("bayesdecide: compiling kernels, once for this installation...", file=sys.stderr)


class _CompileNotice(event.Listener):
    def on_start(self, started: Any) -> None:
        if str(started.data["dispatcher"].py_func.__module__).startswith("bayesdecide."):
            _announce()

    def on_end(self, ended: Any) -> None:
        """Numba requires this half of a listener too."""


event.register("numba:compile", _CompileNotice())
