"""Writing a file so that it is either whole or not there."""

import errno
import io
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    import xarray as xr

type FilePath = str | os.PathLike[str]

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def check_destination(path: FilePath, *, inputs: Iterable[FilePath] = ()) -> None:
    """Raise if `path` cannot be written or is one of the `inputs`. Call it before the long work."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise ValueError(f"{target} is a folder. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {target}: the folder {target.parent} does not exist.")
    for source in (Path(name).expanduser() for name in inputs):
        if source.is_dir() and target.resolve().is_relative_to(source.resolve()):
            raise ValueError(f"{target} would be part of the input {source}. Write it elsewhere.")
        if target.exists() and source.exists() and target.samefile(source):
            raise ValueError(f"{target} is also an input. Write the output under another name.")


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path of the same name, which replaces `path` once it is fully written."""
    check_destination(path)
    target = Path(path).expanduser().resolve()
    with (
        _cleanup_on_signals(),
        _disk_full_errors(target),
        tempfile.TemporaryDirectory(dir=target.parent, prefix=".bayesdecide-") as folder,
    ):
        scratch = Path(folder, Path(path).name)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)


def netcdf_bytes(data: "xr.Dataset | xr.DataTree") -> bytes:
    """Serialise to netCDF in memory, since HDF5 crashes after a failed write to disk."""
    buffer, dask = io.BytesIO(), sys.modules.get("dask")
    # Under a Dask client, xarray would ask the cluster for a lock on the buffer.
    with dask.config.set(scheduler="sync") if dask else nullcontext():
        data.to_netcdf(buffer, engine="h5netcdf")
    return buffer.getvalue()


@contextmanager
def _disk_full_errors(target: Path) -> Iterator[None]:
    """Report a full disk under the name that the user gave."""
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FULL:
            raise
        reason = os.strerror(error.errno or 0)
        message = f"Cannot write {target}: {reason}. Make room, or write it elsewhere."
        raise OSError(error.errno, message) from None


@contextmanager
def _cleanup_on_signals() -> Iterator[None]:
    """Turn a signal that would end the process at once into SystemExit, so that cleanup runs."""
    main = threading.current_thread() is threading.main_thread()
    unhandled = [
        number for number in _STOP_SIGNALS if main and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in unhandled:
        signal.signal(number, _exit)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def _exit(number: int, _: object) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)  # a second one must not cut the cleanup short
    raise SystemExit(128 + number)
