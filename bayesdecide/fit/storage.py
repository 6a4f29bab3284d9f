"""The saved form of a fit: one netCDF file that ArviZ opens, with no code in it.

The groups are those of ``idata``, plus ``training_data``, the table that the model is rebuilt
from. The root's attrs hold the format's version, and the rest of the fit as JSON.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..core.diagnostics import Diagnostics
from ..io.atomic import FilePath, replacing
from .family import family_class
from .fitted import Fit
from .netcdf import from_json, pack_columns, pack_group, to_json, unpack_group, unpack_table
from .training import Training

FORMAT = 1
_VERSION, _RECORD, _TABLE = "bayesdecide_format", "bayesdecide_fit", "/training_data"


def write_fit(fit: Fit, path: FilePath) -> None:
    """Write the file whole, or leave what was there."""
    options = fit.options and {k: v for k, v in fit.options.items() if not callable(v)}
    notes = {
        "family": fit.family.name,
        "settings": fit.family.settings(),
        "fingerprint": fit.family.fingerprint(fit.posterior),
        "target": fit.training.target,
        "states": fit.training.states,
        "diagnostics": asdict(fit.diagnostics),
        "seed": fit.seed,
        "options": options,
    }
    groups = {node.path: pack_group(node.to_dataset(inherit=False)) for node in fit.idata.subtree}
    groups["/"].attrs.update({_VERSION: FORMAT, _RECORD: to_json(notes)})
    table = fit.training.table
    groups[_TABLE] = pack_group(table.coords.to_dataset())
    with replacing(path) as scratch:
        xr.DataTree.from_dict(groups).to_netcdf(scratch, engine="h5netcdf")
        for columns in pack_columns(table):
            columns.to_netcdf(scratch, mode="a", group=_TABLE, engine="h5netcdf")


def read_fit(path: FilePath, model: Any, *, rows: bool = True) -> Fit:
    """Read the file into memory, so that it can be overwritten afterwards.

    Without `rows`, a family that may have learned from more than memory holds gets no cases.
    """
    with _opened(Path(path).expanduser()) as tree, _undamaged(path):
        notes = from_json(tree.attrs[_RECORD])
        groups = {node.path: node.to_dataset(inherit=False) for node in tree.subtree}
        if not rows and family_class(notes["family"]).partitioned:
            groups = {name: _without_cases(group) for name, group in groups.items()}
        groups = {name: group.load() for name, group in groups.items()}
        training = Training(unpack_table(groups.pop(_TABLE)), notes["target"], notes["states"])
        idata = xr.DataTree.from_dict({name: unpack_group(g) for name, g in groups.items()})
        name, settings, seed, options = (
            notes[k] for k in ("family", "settings", "seed", "options")
        )
        diagnostics = Diagnostics(**notes["diagnostics"])
        posterior, saved = idata["posterior"].to_dataset(), notes["fingerprint"]
    kind = family_class(name)
    options = kind.restored_options(options, model)
    family = kind.restore(settings, training, model)
    found = family.fingerprint(posterior)
    if len(found) != len(saved) or not np.allclose(found, saved, 1e-6, equal_nan=True):
        raise ValueError(
            "This model gives other probabilities or densities for the training rows than the one "
            "that was saved. Pass load the function that was fitted, unchanged, or fit again."
        )
    return kind.fit_class()(family, training, idata, diagnostics, seed, options)


@contextmanager
def _opened(path: Path) -> Iterator[xr.DataTree]:
    """Open a fit in the format that this version reads."""
    if not path.is_file():
        raise ValueError(f"There is no file {path}. Give the path that the fit was saved under.")
    with ExitStack() as opened:
        file = opened.enter_context(path.open("rb"))  # HDF5 would keep a damaged file locked
        with _undamaged(path):
            tree = xr.open_datatree(file, engine="h5netcdf", decode_timedelta=True)
        opened.enter_context(tree)
        if (version := tree.attrs.get(_VERSION)) is None:
            raise ValueError(
                f"{path} is a netCDF file, but not a fit that bayesdecide saved. To use a PyMC "
                "trace, open it with ArviZ and wrap it with Fit.from_pymc."
            )
        if str(version) != str(FORMAT):
            raise ValueError(
                f"{path} has the format {version}, and this bayesdecide reads format {FORMAT}. "
                "Upgrade bayesdecide to open it."
            )
        yield tree


@contextmanager
def _undamaged(path: FilePath) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{path} is not a saved fit, or it is truncated or damaged ({error}). "
            "Copy it again, or fit and save again."
        ) from error


def _without_cases(group: xr.Dataset) -> xr.Dataset:
    return group.drop_vars("obs", errors="ignore").isel(obs=slice(0), missing_dims="ignore")
