"""Writing a file so that it is either whole or not there."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

type FilePath = str | os.PathLike[str]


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
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".bayesdecide-") as folder:
        scratch = Path(folder, Path(path).name)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
