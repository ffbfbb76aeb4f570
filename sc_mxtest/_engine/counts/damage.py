"""Damage that the libraries do not report: SciPy trusts its indices, and zarr fills in zeros."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from pickle import PicklingError
from types import SimpleNamespace
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._errors import InputError
from ..._log import logger

_SPARSE_PARTS = ("data", "indices", "indptr")
# A run of zeros is no accident if it is this much longer than any in the chunks beside it.
_GAP_FACTOR, _GAP_SLACK = 4, 8


def damaged(what: str, cause: object) -> InputError:
    return InputError(f"{what} is damaged: {cause}. Copy the file again, or write it anew.")


def is_zarr(value: object) -> bool:
    return type(value).__module__.startswith("zarr.")


def stored_behind(matrix: Any) -> list[Any]:
    """The arrays and groups of h5py or zarr, or the paths, from which `matrix` is read."""
    if not hasattr(matrix, "dask"):
        in_memory = sparse.issparse(matrix) or not hasattr(getattr(matrix, "group", matrix), "name")
        return [] if in_memory else [getattr(matrix, "group", matrix)]
    import cloudpickle

    found = {}

    # Pickling visits every object of a task graph, however this version of Dask lays it out.
    class Visitor(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            stored = is_zarr(value) or type(value).__module__.startswith("h5py.")
            if (stored and hasattr(value, "attrs")) or isinstance(value, Path):
                found[id(value)] = value
                return 0
            unpicklable = type(value).__module__ == "_thread"
            return 0 if unpicklable or isinstance(value, np.ndarray) else None

    with suppress(TypeError, PicklingError):  # An object of the user's hides what lies past it.
        Visitor(SimpleNamespace(write=len)).dump(matrix.dask)
    return list(found.values())


def check_matrix(matrix: Any, what: str, *, entries: bool = False) -> None:
    """Refuse a damaged `matrix`, in memory or on disk. `entries` adds a pass over one in memory."""
    if sparse.issparse(matrix) and matrix.format in ("csr", "csc"):
        n_lines, width = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
        _check_pointers(matrix.indptr, matrix.indices, len(matrix.data), n_lines, what)
        indices = matrix.indices[: matrix.indptr[-1]]
        # A negative index is a huge one without its sign.
        if entries and len(indices) and indices.view(f"u{indices.itemsize}").max() >= width:
            raise damaged(what, "an index lies outside it")
    for element in stored_behind(matrix):
        if not isinstance(element, Path):
            _check_element(element, what, is_counts=True)
        elif h5py.is_hdf5(element):
            with h5py.File(element) as file:
                check_store(file, str(element))


def check_store(group: Any, what: str) -> None:
    """Refuse an open HDF5 file or zarr store that is damaged, before any library reads it."""
    for element in (group[name] for name in group if name != "uns"):
        *_, parent, name = element.name.split("/")
        place = repr(element.name.strip("/"))
        if is_zarr(element) and name == group.attrs.get("_index") and _lacks_names(element):
            raise damaged(f"{what} cannot be read. Its {place}", "a chunk of the names is missing")
        if hasattr(element, "keys") and not _is_sparse(element):
            check_store(element, what)
        else:
            is_counts = name == "X" or parent == "layers"
            _check_element(element, f"{what} cannot be read. Its {place}", is_counts)
            if is_zarr(element) and name == "codes":
                _warn_of_lost_codes(element, group["categories"].size, f"{place} in {what}")


def _lacks_names(index: Any) -> bool:
    """Whether a table's `index`, of plain or nullable text, lacks a chunk."""
    names = index.get("values") if hasattr(index, "keys") else index
    return names is not None and names.dtype.kind in "OSTU" and bool(_absent_chunks(names))


def _is_sparse(element: Any) -> bool:
    is_table = "column-order" in element.attrs
    return hasattr(element, "keys") and not is_table and all(p in element for p in _SPARSE_PARTS)


def _check_element(element: Any, what: str, is_counts: bool) -> None:
    if _is_sparse(element):
        data, indices, pointers = (element[part] for part in _SPARSE_PARTS)
        if is_zarr(element):
            _check_chunks(data, what, slack=0)  # It has no reason to hold zeros.
            _check_chunks(pointers, what)
            if indices.size > pointers.size:  # Or else all entries may be in the first column.
                _check_chunks(indices, what)
        pointers = pointers[...]
        kind, n_lines = str(element.attrs.get("encoding-type")), len(pointers) - 1
        if kind in ("csr_matrix", "csc_matrix"):
            n_lines = element.attrs["shape"][int(kind == "csc_matrix")]
        if len(pointers) and pointers[-1] < data.shape[0]:
            raise damaged(what, "its index pointers (indptr) leave out some of its entries")
        _check_pointers(pointers, indices, data.shape[0], n_lines, what)
    elif is_zarr(element) and is_counts and getattr(element, "ndim", 0) == 2:
        _check_chunks(element, what)


def _check_pointers(
    pointers: NDArray[np.integer], indices: Any, n_entries: int, n_lines: int, what: str
) -> None:
    sizes = np.diff(pointers.astype(np.int64))
    if indices.shape[0] != n_entries or len(pointers) != n_lines + 1:
        raise damaged(what, "its parts (data, indices and indptr) differ in length")
    if pointers[0] != 0 or pointers[-1] > n_entries or (sizes < 0).any():
        raise damaged(what, "its index pointers (indptr) do not rise from 0 to its last entry")

    def repeats_a_place(lines: NDArray[np.bool_]) -> bool:
        longest = np.argmax(sizes * lines)
        return len(np.unique(indices[pointers[longest] : pointers[longest + 1]])) < sizes[longest]

    # Overwritten pointers can still rise. Some lines are then empty, and one has all their entries.
    # Only a matrix that repeats places throughout, as SciPy allows, does that by right.
    empty = np.pad(sizes == 0, 1)
    beside_empty = (empty[:-2] | empty[2:]) & (sizes > 0)
    others = ~beside_empty & (sizes > 1)
    if beside_empty.any() and others.any() and repeats_a_place(beside_empty):
        is_longest = sizes[beside_empty].max() > sizes[others].max()
        if is_longest and not repeats_a_place(others):
            raise damaged(what, "its index pointers (indptr) run several rows or columns into one")


def _grid(array: Any) -> tuple[tuple[int, ...], list[int]]:
    """The shape of what one file of a zarr array holds, and the number of files along each axis."""
    unit = array.shards or array.chunks
    return unit, [-(-length // step) for length, step in zip(array.shape, unit, strict=True)]


def _absent_chunks(array: Any) -> set[tuple[int, ...]]:
    from zarr.core.sync import collect_aiterator

    if not array.size or not array.store.supports_listing:
        return set()
    folder = f"{array.path}/".lstrip("/")
    stored = set(collect_aiterator(array.store.list_prefix(folder)))
    chunks = product(*map(range, _grid(array)[1]))
    return {at for at in chunks if folder + array.metadata.encode_chunk_key(at) not in stored}


def _check_chunks(array: Any, what: str, slack: int = _GAP_SLACK) -> None:
    """zarr stores no chunk that is all zeros, so an absent one is either that, or lost."""
    absent, grid = _absent_chunks(array), _grid(array)[1]
    for chunk in sorted(absent):
        if len(absent) == np.prod(grid) or _is_lost(array, chunk, absent, slack):
            name = f"{array.basename}/{array.metadata.encode_chunk_key(chunk)}"
            raise InputError(
                f"{what} is damaged: its chunk {name!r} is missing, and would be read as zeros. "
                "Copy the store again. If all those values are zeros indeed, load it with "
                "`anndata.read_zarr`."
            )


def _is_lost(array: Any, chunk: tuple[int, ...], absent: set[tuple[int, ...]], slack: int) -> bool:
    """Whether a long run of zeros would start and stop just at the edges of absent chunks."""
    unit, grid = _grid(array)
    axis = 0 if grid[0] > 1 else array.ndim - 1

    def walk(direction: int) -> Iterator[tuple[int, ...]]:
        for place in range(chunk[axis] + direction, grid[axis] if direction > 0 else -1, direction):
            yield (*chunk[:axis], place, *chunk[axis + 1 :])

    if next(walk(-1), None) in absent:
        return False  # The run was judged at its first chunk.
    gaps_at_edge, longest_gap, end = [], 0, array.shape[axis]
    for direction in -1, 1:
        if (beside := next((at for at in walk(direction) if at not in absent), None)) is None:
            continue
        values = array[tuple(slice(i * n, (i + 1) * n) for i, n in zip(beside, unit, strict=True))]
        lines = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)[::direction]
        if not len(filled := np.flatnonzero(lines.any(axis=1))):
            return True  # Whatever wrote this array stores its chunks of zeros too.
        gaps_at_edge.append(filled[0])
        longest_gap = max(longest_gap, np.diff(filled).max(initial=1) - 1)
        end = beside[axis] * unit[axis] if direction > 0 else end
    is_long = end - chunk[axis] * unit[axis] > _GAP_FACTOR * longest_gap + slack
    return bool(gaps_at_edge) and is_long and max(gaps_at_edge) <= longest_gap


def _warn_of_lost_codes(codes: Any, n_categories: int, what: str) -> None:
    # A chunk of the first category alone is not stored either, so nothing can tell for sure.
    if _absent_chunks(codes) and len(set(np.unique(codes[...])) - {-1}) < n_categories:
        logger.warning(
            f"{what} lacks a chunk, whose rows get the first category, and no row has one of the "
            "others. Check that the store was copied whole."
        )
