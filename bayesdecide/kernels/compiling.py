"""How every Numba kernel is compiled. Importing this module loads Numba."""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event

# For ``fastmath=``: sums may be reordered, so that they vectorise. Infinities keep their meaning.
SUMS = {"reassoc", "contract"}

_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def kernel(loop: Callable[..., object] | None = None, **options: Any) -> Any:
    """Compile a serial loop on its first call, free of the GIL, and cache it on disk if possible.

    Numba's own threads are unsafe after a fork and under other threads, so kernels run over
    blocks in a thread pool instead.
    """
    if loop is None:
        return partial(kernel, **options)
    compiled = numba.njit(loop, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError, OSError):  # no folder can be written
        compiled._cache = _Cache(loop)
    return compiled


class _CacheFiles(caching.CompileResultCacheImpl):
    """Puts a hash of the kernel's imports in the cache's file name.

    Numba checks only the kernel's own file, so it would miss a change to a kernel that this one
    calls.
    """

    def __init__(self, loop: Callable[..., object]) -> None:
        self._digest = _source_digest(Path(inspect.getfile(loop)))
        super().__init__(loop)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return super().get_filename_base(f"{fullname}-{self._digest}", abiflags)


class _Cache(caching.FunctionCache):
    _impl_class = _CacheFiles

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            return super().load_overload(sig, target_context)
        except (ImportError, AttributeError):  # the index names a type of an earlier version
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: object, data: object) -> None:
        with suppress(OSError):  # a full disk costs only the next run's time
            super().save_overload(sig, data)


@cache
def _source_digest(module: Path) -> str:
    """Hash a module and all that it imports from its package, directly or not."""
    files = [module]
    for file in files:
        files += [other for other in _read(file)[1] if other not in files]
    return hashlib.sha256(b"".join(_read(file)[0] for file in files)).hexdigest()[:16]


@cache
def _read(module: Path) -> tuple[bytes, list[Path]]:
    """Return a module's hash, and the files of its relative imports."""
    source, imported = module.read_bytes(), []
    for dots, name, members in _RELATIVE_IMPORT.findall(source.decode()):
        base = module.parents[len(dots) - 1].joinpath(*name.split("."))
        if base.is_dir():
            imported += [base / f"{x}.py" for x in ["__init__", *re.findall(r"\w+", members)]]
        else:
            imported.append(base.with_suffix(".py"))
    return hashlib.sha256(source).digest(), [file for file in imported if file.is_file()]


@cache
def _announce() -> None:
    cached = isinstance(kernel(lambda: None)._cache, _Cache)
    once = "that this task is the first to use; later runs reuse them..."
    always = "on every run until NUMBA_CACHE_DIR names a folder that can be written..."
    print(f"bayesdecide: compiling kernels {once if cached else always}", file=sys.stderr)


class _CompileNotice(event.Listener):
    def on_start(self, started: event.Event) -> None:
        if str(started.data["dispatcher"].py_func.__module__).startswith("bayesdecide."):
            _announce()

    def on_end(self, ended: event.Event) -> None:
        """Numba requires this half of a listener too."""


event.register("numba:compile", _CompileNotice())
