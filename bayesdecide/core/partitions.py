"""Running the in-memory functions on the partitions of chunked data, through Dask.

Dask is imported only once chunked data arrives. A *part* is a ``Delayed`` value, usually one
partition's.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import call
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from .blocks import serially
from .labels import match

if TYPE_CHECKING:
    from dask.delayed import Delayed

type Labelled = xr.Dataset | xr.DataArray

PART_ROWS = 2**17
PART_VALUES = 2**23  # bounds a partition whose cases each hold draws
_VALUES = "__values__"


@dataclass(frozen=True)
class Deferred:
    """A chunked table, and what each of its partitions is to be turned into."""

    table: xr.Dataset
    convert: Callable[[xr.Dataset], Any]


def is_chunked(*values: object) -> bool:
    """Tell whether any value is an xarray object backed by Dask, or is `Deferred`."""
    for value in values:
        variables: Iterable[xr.Variable] = ()
        if isinstance(value, xr.DataArray):
            variables = [value.variable, *value.coords.variables.values()]
        elif isinstance(value, xr.Dataset):
            variables = value.variables.values()
        if isinstance(value, Deferred) or any(x.chunks is not None for x in variables):
            return True
    return False


class Partitions:
    """A function's arguments, split into the same partitions of the cases.

    The first argument that has the dim ``obs`` gives the labels, and the others are matched to
    them. Arguments without that dim go whole to every partition.
    """

    def __init__(self, *arguments: object, rows: int = PART_ROWS, regular: bool = False) -> None:
        """Keep the data's own chunks, split to at most `rows`. With `regular`, ignore them."""
        self._converters = [x.convert if isinstance(x, Deferred) else None for x in arguments]
        self._arguments: list[Any] = [x.table if isinstance(x, Deferred) else x for x in arguments]
        by_case = [at for at, x in enumerate(self._arguments) if "obs" in getattr(x, "dims", ())]
        if not by_case:
            raise ValueError("Chunked data needs its cases on a dim 'obs'. Rename or compute it.")
        self.reference = self._arguments[by_case[0]]
        labels = self.reference["obs"] if "obs" in self.reference.indexes else self.reference
        for at in by_case[1:]:
            obs_only = labels.isel({dim: 0 for dim in labels.dims if dim != "obs"}, drop=True)
            names = ("the costs or the policy", "the cases")
            self._arguments[at] = match(self._arguments[at], obs_only, names=names)
        count = self.reference.sizes["obs"]
        chunks = () if regular else _obs_chunks(self._arguments[at] for at in by_case)
        ends = np.cumsum([0, *(chunks or [count])]).tolist()
        starts = [start for a, b in pairwise(ends) for start in range(a, b, rows)] or [0]
        self.rows = [slice(*pair) for pair in pairwise([*starts, count])]

    def map(self, function: Callable[..., object], *, first_row: bool = False) -> list["Delayed"]:
        """Delay ``function(*arguments)`` for each partition. With `first_row`, pass its offset."""
        job = shared(partial(_convert_and_call, function, self._converters))
        pieces = zip(*(self._split(argument) for argument in self._arguments), strict=True)
        return [
            delayed(call, job, {"first_row": rows.start} if first_row else {}, *piece)
            for rows, piece in zip(self.rows, pieces, strict=True)
        ]

    def on_no_rows[R](self, function: Callable[..., R]) -> R:
        """Run `function` on zero cases, to check the inputs now and get the result's structure."""
        return _convert_and_call(function, self._converters, {}, *map(no_rows, self._arguments))

    def lazily(self, function: Callable[..., Labelled]) -> Any:
        """Return what `function` gives for all the cases, as a chunked xarray object."""
        sizes = [rows.stop - rows.start for rows in self.rows]
        result = join_lazily(self.map(function), sizes, self.on_no_rows(function))
        if "obs" not in self.reference.indexes:
            return result
        return result.assign_coords(self.reference["obs"].reset_coords(drop=True).coords)

    def _split(self, argument: Any) -> list["Delayed"]:
        """Return one argument's part for each partition."""
        if "obs" not in getattr(argument, "dims", ()):
            whole = shared(argument.compute() if is_chunked(argument) else argument)
            return [whole] * len(self.rows)
        data = _as_dataset(argument)
        sizes = tuple(rows.stop - rows.start for rows in self.rows)
        chunked = {name: v for name, v in data.variables.items() if v.chunks is not None}
        blocks = []
        for variable in chunked.values():
            rechunked = variable.chunk({d: sizes if d == "obs" else -1 for d in variable.dims})
            pieces = rechunked.data.to_delayed(optimize_graph=False).ravel()
            blocks.append(np.broadcast_to(pieces, len(sizes)))  # one piece, if it lacks obs
        in_memory = data.drop_vars(list(chunked))
        headers = {name: (v.dims, v.attrs, name in data.coords) for name, v in chunked.items()}
        parts = []
        for rows, *arrays in zip(self.rows, *blocks, strict=True):
            rest = in_memory.isel(obs=rows, missing_dims="ignore")
            parts.append(delayed(partial(_assemble, rest, headers, list(data)), *arrays))
        return parts


def delayed(function: Callable[..., object], *parts: object) -> "Delayed":
    """Delay ``function(*parts)``. It runs serially, since Dask already uses every core."""
    import dask

    return dask.delayed(partial(serially, function), pure=False)(*parts)


def shared(value: object) -> "Delayed":
    """Return a part that holds `value`, so that it goes to each worker once."""
    return delayed(partial(_itself, value))


def compute(parts: Sequence["Delayed"]) -> list[Any]:
    """Return the values of some parts."""
    import dask

    return list(dask.compute(*parts, optimize_graph=False))


def persist(parts: Sequence["Delayed"]) -> list["Delayed"]:
    """Return the parts held in the workers' memory, for use more than once."""
    import dask

    return list(dask.persist(*parts, optimize_graph=False))


def join_lazily(parts: Sequence["Delayed"], sizes: Sequence[int], template: Labelled) -> Any:
    """Concatenate parts of these `sizes` along an unlabelled ``obs``.

    `template` is such a part with zero cases.
    """
    empty = _as_dataset(template).drop_vars("obs", errors="ignore")
    along = {name: v for name, v in empty.variables.items() if "obs" in v.dims}
    joined = empty.drop_vars(list(along))
    for name, variable in along.items():
        pieces = [delayed(partial(_values_of, name, variable.dims), part) for part in parts]
        joined[name] = chunked_variable(pieces, sizes, variable)
    joined = joined.set_coords([name for name in along if name in empty.coords])[list(empty)]
    return _same_type_as(joined.assign_attrs(empty.attrs), template)


def chunked_variable(
    parts: Sequence["Delayed"], sizes: Sequence[int], like: xr.Variable
) -> xr.Variable:
    """Concatenate delayed arrays along the ``obs`` of `like`, or its only dim, in its dtype."""
    import dask.array as da

    axis = like.get_axis_num("obs") if like.ndim > 1 else 0
    arrays = [
        da.from_delayed(
            delayed(partial(_cast_losslessly, like.dtype), part),
            (*like.shape[:axis], size, *like.shape[axis + 1 :]),
            meta=np.empty((0,) * like.ndim, like.dtype),
        )
        for part, size in zip(parts, sizes, strict=True)
    ]
    return xr.Variable(like.dims, da.concatenate(arrays, axis), like.attrs)


def broadcast_data(variables: Sequence[xr.Variable], sizes: dict[Hashable, int]) -> list[Any]:
    """Broadcast to `sizes`. If one variable is chunked all will be, with no full-size copy."""
    chunks: dict[Hashable, tuple[int, ...]] = {
        dim: c for v in variables for dim, c in v.chunksizes.items() if dim == "obs"
    }
    if all(variable.chunks is None for variable in variables):
        return [variable.set_dims(sizes).values for variable in variables]
    import dask.array as da

    wanted = tuple(chunks.get(dim, (size,)) for dim, size in sizes.items())
    chunked = (v.chunk({dim: chunks.get(dim, -1) for dim in v.dims}) for v in variables)
    return [
        da.broadcast_to(v.set_dims(list(sizes)).data, tuple(sizes.values()), wanted)
        for v in chunked
    ]


def no_rows(value: Any) -> Any:
    """Return an in-memory copy with no cases, without computing anything along ``obs``."""
    if not isinstance(value, xr.Dataset | xr.DataArray):
        return value
    data = _as_dataset(value).isel(obs=slice(0), missing_dims="ignore")
    for name, variable in list(data.variables.items()):
        if variable.chunks is not None and "obs" in variable.dims:
            data[name] = variable.copy(data=np.empty(variable.shape, variable.dtype))
    return _same_type_as(data.compute(), value)


def _cast_losslessly(dtype: np.dtype, part: ArrayLike) -> np.ndarray:
    values = np.asarray(part)
    if np.can_cast(values.dtype, dtype):
        return values.astype(dtype, copy=False)
    with np.errstate(invalid="ignore"):
        cast = values.astype(dtype)
    both_nan = (cast != cast) & (values != values)
    if ((cast != values) & ~both_nan).any():
        raise ValueError(
            f"A partition holds {values.dtype} values that the column's type, {dtype}, would "
            "change. Give the column one type in all partitions."
        )
    return cast


def _obs_chunks(arguments: Iterable[Labelled]) -> tuple[int, ...]:
    variables = (v for argument in arguments for v in _as_dataset(argument).variables.values())
    return next((v.chunksizes["obs"] for v in variables if v.chunks and "obs" in v.dims), ())


def _as_dataset(value: Labelled) -> xr.Dataset:
    return value if isinstance(value, xr.Dataset) else value.to_dataset(name=_VALUES)


def _same_type_as(data: xr.Dataset, original: Labelled) -> Labelled:
    return data if isinstance(original, xr.Dataset) else data[_VALUES].rename(original.name)


def _assemble(
    rest: xr.Dataset, headers: dict[Hashable, Any], order: list[Hashable], *blocks: np.ndarray
) -> Labelled:
    """Rebuild a partition from its in-memory variables and the computed chunks of the others."""
    data = rest.copy()
    for (name, (dims, attrs, is_coord)), block in zip(headers.items(), blocks, strict=True):
        target = data.coords if is_coord else data
        target[name] = xr.Variable(dims, block, attrs, fastpath=True)
    if _VALUES in data:
        return data[_VALUES]
    return data[order] if order else data


def _convert_and_call[R](
    function: Callable[..., R],
    converters: Sequence[Callable[..., object] | None],
    options: dict[str, int],
    *pieces: object,
) -> R:
    pairs = zip(converters, pieces, strict=True)
    return function(*(convert(piece) if convert else piece for convert, piece in pairs), **options)


def _values_of(name: Hashable, dims: tuple[Hashable, ...], part: Labelled) -> np.ndarray:
    return _as_dataset(part).variables[name].transpose(*dims).values


def _itself[T](value: T) -> T:
    return value
