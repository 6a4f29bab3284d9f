"""The saved form of a fit: one netCDF file that ArviZ opens, with no code in it.

The groups are those of ``idata``, plus ``training_data`` if any rows are kept. The root's attrs
hold the format's version, and the rest of the fit as JSON. A checksum follows the last netCDF byte.
"""

import hashlib
import mmap
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import xarray as xr

from ..core.diagnostics import Diagnostics
from ..core.tables import Table
from ..io.atomic import FilePath, check_destination, netcdf_bytes, replacing
from .family import family_class
from .fitted import Fit
from .netcdf import (
    empty_table,
    from_json,
    pack_group,
    pack_table,
    schema_of,
    to_json,
    unpack_group,
    unpack_table,
)
from .training import Training, target_values

FORMAT = 2
_VERSION, _RECORD, _TABLE = "bayesdecide_format", "bayesdecide_fit", "/training_data"
_POPULATION = "prior", "weights", "divisors", "tempering"
_CHECKSUM_PREFIX, _DIGITS = b"\nbayesdecide sha256 ", 64

type Groups = dict[str, xr.Dataset]


def write_fit(fit: Fit, path: FilePath, *, data: bool = False) -> None:
    """Write the file whole, or leave what was there. With `data`, it holds the training table."""
    check_destination(path)
    groups = {node.path: node.to_dataset(inherit=False) for node in fit.idata.subtree}
    table = fit.data if data else fit.family.saved_rows(fit)
    if table is not None and not data:
        table = _with_scalar_attrs(table)
    if table is None:
        fit = replace(fit.without_rows(), options=fit.options)
        schema = schema_of(_with_scalar_attrs(fit.training.table))
        rows = {"schema": schema, "summaries": fit.training.summaries}
        if "/observed_data" in groups:
            rows["observed"] = groups["/observed_data"].attrs
        record = _record(fit) | rows
        groups = {name: group for name, group in groups.items() if "obs" not in group.dims}
    else:
        record = _record(fit)
        groups = _relabelled(groups, fit.data.get_index("obs"), table.get_index("obs"))
        if not data:
            groups = _with_labels(groups, fit.family.row_dim, table.get_index("obs"))
    record["source"] = _relative_source(
        fit.training.source, Path(path).expanduser().resolve().parent
    )
    groups = {name: pack_group(group) for name, group in groups.items()}
    groups["/"].attrs.update({_VERSION: FORMAT, _RECORD: to_json(record)})
    if table is not None:
        groups[_TABLE] = pack_table(table)
    content = netcdf_bytes(xr.DataTree.from_dict(groups))
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(content)
        file.write(_checksum_of(content))


def _record(fit: Fit) -> dict[str, Any]:
    return {
        "family": fit.family.name,
        "settings": fit.family.settings(),
        "fingerprint": fit.family.fingerprint(fit.posterior),
        "target": fit.training.target,
        "states": fit.training.states,
        "population": {name: getattr(fit.training, name) for name in _POPULATION},
        "diagnostics": asdict(fit.diagnostics),
        "seed": fit.seed,
        "options": fit.options and {k: v for k, v in fit.options.items() if not callable(v)},
    }


def _relative_source(source: dict[str, Any] | None, folder: Path) -> dict[str, Any] | None:
    """Give the training file's path from the fit's `folder` or from ``~``, to hide the home."""
    if not source:
        return None
    paths = [(folder / path).resolve() for path in source["paths"]]
    train = next(filter(Path.exists, paths), paths[0])
    home = Path(os.path.expanduser("~")).resolve()  # noqa: PTH111  Path.home raises without one
    if train.is_relative_to(home) and not folder.is_relative_to(home):
        train = "~" / train.relative_to(home)
    elif train.drive == folder.drive:
        train = Path(os.path.relpath(train, folder))
    return source | {"paths": [train.as_posix()]}


def _resolved_source(source: dict[str, Any] | None, folder: Path) -> dict[str, Any] | None:
    """Look for the training file from the fit's `folder` and, if the fit moved alone, from here."""
    if not source:
        return None
    stored = [os.path.expanduser(path) for path in source["paths"]]  # noqa: PTH111
    return source | {"paths": [str(base / x) for base in (folder, Path.cwd()) for x in stored]}


def read_fit(
    path: FilePath, model: object, find_rows: Callable[[Training], Table | None] | None = None
) -> Fit:
    """Read the file into memory, so that it can be overwritten afterwards.

    `find_rows` sees what the file holds of training, and may return the training table.
    """
    record, groups, training = _read(Path(path).expanduser())
    kind = family_class(record["family"])
    options = kind.restored_options(record["options"], model)
    if find_rows and (data := find_rows(training)) is not None:
        old, training = training.table.get_index("obs"), training.with_rows(data)
        groups = _relabelled(groups, old, training.table.get_index("obs"))
        if "observed" in record:
            groups["/observed_data"] = _observed(training).assign_attrs(record["observed"])
    family, idata = kind.restore(record["settings"], training, model), xr.DataTree.from_dict(groups)
    found, saved = family.fingerprint(idata["posterior"].to_dataset()), record["fingerprint"]
    if len(found) != len(saved) or not np.allclose(found, saved, 1e-6, equal_nan=True):
        raise ValueError(
            "This model gives other probabilities or densities for the training rows than the one "
            "that was saved. Pass load the function that was fitted, unchanged, or fit again."
        )
    return kind.fit_class()(family, training, idata, record["diagnostics"], record["seed"], options)


def _read(path: Path) -> tuple[dict[str, Any], Groups, Training]:
    with _opened(path) as tree, _reporting_damage(path):
        record = from_json(tree.attrs[_RECORD])
        record["diagnostics"] = Diagnostics(**record["diagnostics"])
        groups = {node.path: node.to_dataset(inherit=False).load() for node in tree.subtree}
        packed = groups.pop(_TABLE, None)
        table = empty_table(record["schema"]) if packed is None else unpack_table(packed)
        source = _resolved_source(record.get("source"), path.resolve().parent)
        population = record.get("population", {})
        training = Training(table, record["target"], record["states"], source=source, **population)
        training.summaries.update(record.get("summaries", {}))
        return record, {name: unpack_group(group) for name, group in groups.items()}, training


@contextmanager
def _opened(path: Path) -> Iterator[xr.DataTree]:
    """Open a fit in a format that this version reads."""
    if not path.is_file():
        raise ValueError(f"There is no file {path}. Give the path that the fit was saved under.")
    with ExitStack() as opened:
        file = opened.enter_context(path.open("rb"))  # HDF5 would keep a damaged file locked
        with _reporting_damage(path):
            has_checksum = _verify(file)  # first, since HDF5 may hang or crash on damaged bytes
            times = xr.coders.CFDatetimeCoder(time_unit="us")  # nanoseconds end in the year 2262
            tree = xr.open_datatree(
                file, engine="h5netcdf", decode_times=times, decode_timedelta=True
            )
        opened.enter_context(tree)
        if (version := tree.attrs.get(_VERSION)) is None:
            raise ValueError(
                f"{path} is a netCDF file, but not a fit that bayesdecide saved. To use a PyMC "
                "trace, open it with ArviZ and wrap it with Fit.from_pymc."
            )
        if str(version) not in ("1", str(FORMAT)):
            raise ValueError(
                f"{path} has the format {version}, and this bayesdecide reads formats up to "
                f"{FORMAT}. Upgrade bayesdecide to open it."
            )
        if not has_checksum and str(version) != "1":
            raise _damage_error(path, "its checksum is missing")
        yield tree


def _verify(file: BinaryIO) -> bool:
    """Tell whether a file ends in a checksum, and raise if that is not its own."""
    length = len(_CHECKSUM_PREFIX) + _DIGITS
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if not (checksum := content[-length:]).startswith(_CHECKSUM_PREFIX):
            return False
        with memoryview(content)[:-length] as body:
            if checksum != _checksum_of(body):
                raise ValueError("its checksum does not match")
    return True


def _checksum_of(content: bytes | memoryview) -> bytes:
    return _CHECKSUM_PREFIX + hashlib.sha256(content).hexdigest().encode()


@contextmanager
def _reporting_damage(path: FilePath) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise _damage_error(path, error) from error


def _damage_error(path: FilePath, reason: object) -> ValueError:
    return ValueError(
        f"{path} is not a saved fit, or it is truncated or damaged ({reason}). "
        "Copy it again, or fit and save again."
    )


def _relabelled(groups: Groups, old: pd.Index, new: pd.Index) -> Groups:
    """Replace the row labels, on whichever dims a model put them."""
    if not len(old) or old.equals(new):
        return groups

    def holds_rows(dim: Hashable, index: pd.Index) -> bool:
        if len(index) != len(old) or dim in ("chain", "draw"):
            return False
        return dim == "obs" or index.equals(old) or index.equals(old.astype(str))

    return {
        name: group.assign_coords(
            {dim: (dim, new.to_numpy()) for dim, x in group.indexes.items() if holds_rows(dim, x)}
        )
        for name, group in groups.items()
    }


def _with_labels(groups: Groups, dim: str | None, labels: pd.Index) -> Groups:
    """Replace the labels that a model gave its rows, which need not be those of the table."""
    return {
        name: group.assign_coords({dim: (dim, labels.to_numpy())})
        if dim in group.indexes and group.sizes[dim] == len(labels)
        else group
        for name, group in groups.items()
    }


def _with_scalar_attrs(table: xr.Dataset) -> xr.Dataset:
    """Keep what describes a whole column, such as its unit. A list may describe its rows."""
    table = table.copy()
    for variable in table.variables.values():
        variable.attrs = {key: x for key, x in variable.attrs.items() if np.isscalar(x)}
    return table


def _observed(training: Training) -> xr.Dataset:
    if training.states:
        return training.observed(training.outcome(allow_unlabelled=True).astype(np.int64))
    return training.observed(target_values(training.table, training.target))
