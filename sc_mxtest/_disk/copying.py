"""Writing an AnnData to a new file, without loading the matrices that are on disk."""

import os
import shutil
import warnings
from collections.abc import Mapping
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._engine.counts.damage import is_zarr, stored_behind
from .._errors import InputError
from .._files import remove
from .sources import MAPPINGS, matrices, read_from

_COPIED_AT_ONCE = 2**24
_STAMP = "sc-mxtest-run"


def write_new(
    adata: AnnData,
    path: Path,
    as_zarr: bool,
    replaces: Path | None = None,
    stamp: str = "",
    **options: Any,
) -> None:
    """Write `adata` to a new `path`, with its matrices on disk copied a piece at a time."""
    import zarr

    adata = adata.to_memory(copy=True) if adata.is_view else adata
    on_disk = {
        name: elements[0]
        for name, matrix in matrices(adata).items()
        if not hasattr(matrix, "dask") and (elements := stored_behind(matrix))
    }
    staying = {name for name, *_ in read_from(adata, replaces)} if replaces and as_zarr else set()
    if any(on_disk[name].metadata.zarr_format == 2 for name in staying):
        raise InputError(
            f"{replaces} is in zarr's format 2, which anndata does not write. Nothing was "
            "written. Save it under another name."
        )
    rest = _without(adata, on_disk)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        with anndata.settings.override(allow_write_nullable_strings=True):
            (rest.write_zarr if as_zarr else rest.write_h5ad)(path, **options)
        if as_zarr:
            root = zarr.open_group(path, mode="r+", use_consolidated=False)
            _add(root, {k: v for k, v in on_disk.items() if k not in staying}, stamp)
            for name in staying:
                remove(path / name)
                source = Path(on_disk[name].store.root, on_disk[name].path)
                shutil.copytree(source, path / name, copy_function=_link)
            zarr.consolidate_metadata(root.store)
        else:
            with h5py.File(path, "r+") as file:
                _add(file, on_disk, stamp)


def _without(adata: AnnData, names: Mapping[str, Any]) -> AnnData:
    """A new AnnData, with empty matrices in place of those called `names`."""
    parts: dict[str, Any] = {part: {} for part in (*MAPPINGS, "raw", "")}
    for name, matrix in matrices(adata).items():
        part, key = name.split("/", 1) if "/" in name else ("", name)
        parts[part][key] = sparse.csr_matrix(matrix.shape) if name in names else _loaded(matrix)
    x, raw = parts.pop("")["X"], parts.pop("raw")
    if adata.raw is not None:
        parts["raw"] = raw | {"var": _loaded(adata.raw.var), "varm": dict(adata.raw.varm)}
    return AnnData(x, _loaded(adata.obs), _loaded(adata.var), dict(adata.uns), **parts)


def _loaded(value: Any) -> Any:
    """A table that is the writer's own, since it makes categories of text. Any other as it is."""
    if isinstance(value, pd.DataFrame):
        return value.copy()
    return value.to_memory() if hasattr(value, "to_memory") else value


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Not every file system has hard links.
        shutil.copy2(source, target)


def _add(root: Any, elements: Mapping[str, Any], stamp: str) -> None:
    if stamp:
        root.attrs[_STAMP] = stamp
    for name, element in elements.items():
        del root[name]
        _copy(element, root, name)


def _copy(element: Any, root: Any, name: str) -> None:
    if not is_zarr(element) and not is_zarr(root):
        root.copy(element, name)
        return
    if hasattr(element, "keys"):
        copy = root.create_group(name)
        for part in element:
            _copy(element[part], copy, part)
    else:
        create = root.create_array if is_zarr(root) else root.create_dataset
        copy = create(name, shape=element.shape, dtype=element.dtype)
        rows = (copy.chunks or element.chunks or (1,))[0]
        step = rows * max(_COPIED_AT_ONCE // (rows * max(prod(element.shape[1:]), 1)), 1)
        for start in range(0, element.shape[0], step):
            copy[start : start + step] = element[start : start + step]
    copy.attrs.update({key: np.asarray(value).tolist() for key, value in element.attrs.items()})


def stamp_of(path: Path) -> str:
    """What `write_new` stamped on the screen at `path`. Saving it in any other way drops that."""
    import zarr

    with suppress(OSError, ValueError):  # It is no screen.
        if path.is_dir():
            return str(zarr.open_group(path, mode="r").attrs.get(_STAMP, ""))
        with h5py.File(path) as file:
            return str(file.attrs.get(_STAMP, ""))
    return ""
