"""A file's format and compression, as its name shows them, and opening it accordingly."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, Literal, TextIO

import chardet
import pyarrow as pa

from .options import Options, option

FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
    ".nc": "netcdf",
}
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zip")
CORRUPTION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_DETECTED = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# A table's few words seldom prove one of these, so it has to be named.
_MUST_BE_NAMED = ("cp1251", "cp932", "cp949", "gb18030", "big5hkscs")
_gzip = partial(gzip.GzipFile, compresslevel=3, mtime=0)
_WORD = re.compile(rb"[A-Za-z\x80-\xff]+")


def is_compressed(path: Path) -> bool:
    """Return whether the name ends in the suffix of a compression."""
    return path.suffix.lower() in COMPRESSIONS


def table_suffix(path: Path) -> str:
    """Return the suffix under any compression, in lower case: ``.csv`` for ``a.CSV.gz``."""
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def format_of(path: Path) -> str | None:
    """Return the format to read: a folder is Parquet, and None stands for other text or sheets."""
    return "parquet" if path.expanduser().is_dir() else FORMATS.get(table_suffix(path))


@contextmanager
def open_bytes(path: Path, mode: Literal["r", "w"]) -> Iterator[IO[bytes]]:
    """Open a binary stream through the compression that the name calls for."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path, mode, zipfile.ZIP_DEFLATED) as archive:
            name = path.stem if mode == "w" else _only_member(archive)
            with archive.open(name, mode, force_zip64=True) as member:
                yield member
        return
    openers: dict[str, Callable[..., Any]] = {
        ".gz": _gzip,
        ".bz2": bz2.open,
        ".xz": lzma.open,
        ".zst": _zstd,
    }
    with openers.get(suffix, open)(path, mode + "b") as stream:
        yield stream


@contextmanager
def open_text_stream(path: Path, options: Options, *, head: bool = False) -> Iterator[TextIO]:
    """Open a text file, and turn errors of decoding into clear ones.

    With `head`, the encoding is detected from the start of the file alone.
    """
    try:
        encoding = options.encoding or _encoding(path, options, 64 if head else None)
        with open_bytes(path, "r") as raw:
            yield io.TextIOWrapper(raw, encoding)
    except UnicodeError:
        raise not_text(options) from None
    except CORRUPTION_ERRORS as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"The file is damaged or cut short: {error}.") from None


def not_text(options: Options) -> ValueError:
    """Return the error for a file in another encoding."""
    return ValueError(
        f"The file is not text in {options.encoding or 'an encoding that is sure'}. Save it as CSV "
        f"in UTF-8, or name its encoding: {option('encoding', 'cp1252', options.flag_prefix)} is "
        "Western, 'cp1250' Central European, 'cp1251' Cyrillic and 'cp932' Japanese."
    )


def _encoding(path: Path, options: Options, max_blocks: int | None) -> str:
    """Ask chardet about the first block that is more than ASCII, which may lie deep in the file."""
    with open_bytes(path, "r") as raw:
        blocks = islice(iter(lambda: raw.read(1 << 17), b""), max_blocks)
        block = next((b for b in blocks if not b.isascii() or b"\0" in b[:9]), b"")
        if not block:
            return "utf-8"
        block += raw.read(8)  # the rest of its last character
    # Its models are of prose, and a table's digits and repeated labels would drown the words.
    words = b" ".join(word for word in dict.fromkeys(_WORD.findall(block)) if not word.isascii())
    sample = block if b"\0" in block else words
    found = chardet.detect(sample, include_encodings=_DETECTED + _MUST_BE_NAMED, compat_names=False)
    if found["encoding"] not in _DETECTED:
        raise not_text(options)
    return found["encoding"]


def _zstd(path: Path, mode: str) -> pa.NativeFile:
    return (pa.input_stream if mode == "rb" else pa.output_stream)(path, compression="zstd")


def _only_member(archive: zipfile.ZipFile) -> str:
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if len(names) != 1:
        raise ValueError(f"The archive holds {len(names)} files, not one. Unpack the table first.")
    return names[0]
