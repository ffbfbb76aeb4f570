"""Saving results beside counts that are on disk."""

import errno
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import sc_mxtest as mx

pytestmark = pytest.mark.filterwarnings("ignore:.*(Consolidated|autoshard)")
COUNTS = np.random.default_rng(0).poisson(2, (60, 8)).astype("f4")
WAYS = {
    "io.write": lambda adata, path: mx.io.write(adata, path),
    "method": lambda adata, path: getattr(adata, f"write_{path.suffix[1:]}")(path),
    "function": lambda adata, path: getattr(anndata.io, f"write_{path.suffix[1:]}")(path, adata),
}


def stored(path, layout=sparse.csr_matrix):
    adata = anndata.AnnData(layout(COUNTS), layers={"twice": layout(2 * COUNTS)})
    adata.raw = anndata.AnnData(layout(3 * COUNTS))
    adata.obsp["near"], adata.varm["loading"] = sparse.eye(60, format="csr"), np.ones((8, 2))
    WAYS["method"](adata, path)
    return path


def whole(path):
    """What `path` holds, which must have all that `stored` wrote."""
    adata = anndata.read_zarr(path) if path.is_dir() else anndata.read_h5ad(path)
    for times, matrix in enumerate([adata.X, adata.layers["twice"], adata.raw.X], 1):
        np.testing.assert_array_equal(sparse.csr_matrix(matrix).toarray(), times * COUNTS)
    assert adata.obsp["near"].sum() == 60 and adata.varm["loading"].sum() == 16
    return adata


@pytest.mark.parametrize("suffix", [".zarr", ".h5ad"])
@pytest.mark.parametrize(
    ("way", "layout"),
    list(zip(WAYS, [sparse.csc_matrix, sparse.csr_matrix, np.array], strict=True)),
)
def test_saving_over_the_counts_own_file(tmp_path, suffix, layout, way):
    path = stored(tmp_path / f"s{suffix}", layout)
    adata = mx.read(path, backed=True)
    for turn in range(2):
        adata.obs["turn"] = turn
        WAYS[way](adata, path)
        assert (whole(path).obs["turn"] == turn).all()
        assert adata.X[:].sum() == COUNTS.sum()
    assert list(tmp_path.iterdir()) == [path]


def test_a_store_of_format_2_is_saved_only_under_another_name(tmp_path):
    path, adata = tmp_path / "old.zarr", whole(stored(tmp_path / "s.h5ad"))
    anndata.io.write_elem(zarr.open_group(path, mode="w", zarr_format=2), "/", adata)
    adata = mx.read(path, backed=True)
    for way in WAYS.values():
        with pytest.raises(mx.InputError, match="format 2"):
            way(adata, path)
    mx.io.write(adata, tmp_path / "new.zarr")
    assert whole(path).shape == whole(tmp_path / "new.zarr").shape


def test_the_store_under_any_other_name(tmp_path, monkeypatch):
    path = stored(tmp_path / "s.zarr")
    monkeypatch.chdir(tmp_path)
    adata, link = mx.read("s.zarr", backed=True), Path("../link.zarr")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    link.symlink_to(path)
    for turn, name in enumerate([link, f"{path}/", zarr.storage.LocalStore(path)]):
        adata.uns["turn"] = turn
        adata.write_zarr(store=name)
        assert whole(path).uns["turn"] == turn and link.is_symlink()
    assert adata.X[:].sum() == COUNTS.sum()


@pytest.mark.parametrize("layout", [sparse.csr_matrix, np.array])
def test_results_are_saved_in_the_other_format_a_piece_at_a_time(tmp_path, monkeypatch, layout):
    monkeypatch.setattr("sc_mxtest._disk.copying._COPIED_AT_ONCE", 50)
    adata = mx.read(stored(tmp_path / "s.h5ad", layout), backed=True)
    adata.obs["label"] = np.resize(["A", "NT"], 60)
    mx.tl.spacrt(adata, "label", control="NT")
    mx.io.write(adata, tmp_path / "s.zarr")
    mx.io.write(mx.read(tmp_path / "s.zarr", backed=True), tmp_path / "back.h5ad")
    saved = whole(tmp_path / "back.h5ad")
    pd.testing.assert_frame_equal(mx.get.results(saved), mx.get.results(adata))
    assert adata.obs["label"].dtype != "category"


def test_what_would_lose_counts_is_refused(tmp_path):
    path = stored(tmp_path / "s.zarr")
    adata = mx.read(path, backed=True)
    moved = mx.read(path, backed=True)
    moved.layers["counts"], moved.X = moved.X, sparse.csr_matrix(np.log1p(COUNTS))
    lazy = anndata.experimental.read_lazy(path)
    for data, target, cause in [
        (adata[:10], path, "subset"),
        (adata, tmp_path, "would be lost"),
        (adata, path / "X", "would be lost"),
        (moved, path, "'layers/counts' is read from 'X'"),
        (lazy, path, "Dask array"),
    ]:
        with pytest.raises(mx.InputError, match=cause):
            data.write_zarr(target)
    for name, cause in ("s.csv", "neither"), ("mine.zarr", "folder of other files"):
        (tmp_path / "mine.zarr" / "notes").mkdir(parents=True, exist_ok=True)
        with pytest.raises(mx.InputError, match=cause):
            mx.io.write(adata, tmp_path / name)
    whole(path)
    mx.io.write(lazy, tmp_path / "lazy.h5ad")
    whole(tmp_path / "lazy.h5ad")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_other_modalities_are_not_written_over(tmp_path):
    mudata = pytest.importorskip("mudata")
    parts = {name: anndata.AnnData(pd.DataFrame({name: [1.0]}, ["c"])) for name in ("rna", "adt")}
    mudata.MuData(parts).write(tmp_path / "s.h5mu")
    with pytest.raises(mx.InputError, match="other modalities"):
        mx.read(tmp_path / "s.h5mu", backed=True).write(tmp_path / "s.h5mu")


@pytest.mark.parametrize("suffix", [".zarr", ".h5ad"])
def test_a_save_that_fails_leaves_the_file_as_it_was(tmp_path, monkeypatch, suffix):
    path = stored(tmp_path / f"s{suffix}")
    adata = mx.read(path, backed=True)
    adata.uns["odd"] = object()
    with pytest.raises(Exception, match="No method registered"):
        WAYS["method"](adata, path)
    adata.uns["odd"], replace = 1, Path.replace

    def fail(source, target):
        if target == path:
            raise OSError(errno.EIO, "Input/output error")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(OSError, match="Input/output"):
        WAYS["method"](adata, path)
    assert not whole(path).uns and list(tmp_path.iterdir()) == [path]
