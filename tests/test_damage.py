"""A damaged file gets one clear error, and a sound one that looks odd gets none."""

import shutil
import time
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow.compute
import pytest
import zarr
from pyarrow import parquet
from scipy import sparse

import sc_mxtest as mx

pytestmark = pytest.mark.filterwarnings(
    "ignore:Writing zarr v2", "ignore:.*(Consolidated|autoshard)"
)
FORMAT_1 = Path(__file__).parents[1] / "data_fixtures/format_1"
COUNTS = np.random.default_rng(0).poisson(1, (400, 20)).astype("f4")
SPOILS = {
    "zeroed pointers": ("indptr", slice(5, 9), lambda values: 0),
    "pointers that stand still": ("indptr", slice(5, 9), lambda values: values[4]),
    "a pointer past the end": ("indptr", 5, lambda values: 2**30),
    "an index too high": ("indices", 7, lambda values: 2**30),
    "a negative index": ("indices", 7, lambda values: -3),
}


def screen(matrix):
    adata = anndata.AnnData(matrix)
    adata.obs["label"] = pd.Categorical(np.resize(["A", "B", "NT"], len(adata)))
    return adata


def analysed(adata):
    mx.tl.spacrt(adata, "label", control="NT")
    return mx.get.results(adata)


def in_chunks(path, adata, chunks, version=2):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    anndata.io.write_elem(root, "/", adata)
    root = zarr.open_group(path, use_consolidated=False)
    anndata.io.write_elem(root, "X", adata.X, dataset_kwargs={"chunks": chunks, "shards": None})
    zarr.consolidate_metadata(path)
    return path


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("spoil", SPOILS)
def test_a_damaged_sparse_matrix(tmp_path, layout, spoil):
    path, (part, place, value) = tmp_path / "s.h5ad", SPOILS[spoil]
    screen(layout(COUNTS)).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        file["X"][part][place] = value(file["X"][part])
    for opening in (
        lambda: mx.read(path),
        lambda: mx.read(path, backed=True),
        lambda: anndata.read_h5ad(path),
        lambda: anndata.read_h5ad(path, backed="r"),
        lambda: anndata.experimental.read_lazy(path),
    ):
        with pytest.raises(mx.InputError, match="is damaged"):
            analysed(opening())


def test_pointers_that_end_early(tmp_path):
    screen(sparse.csr_matrix(COUNTS)).write_h5ad(tmp_path / "s.h5ad")
    with h5py.File(tmp_path / "s.h5ad", "r+") as file:
        file["X/indptr"][-1] = file["X/indptr"][-2]
    with pytest.raises(mx.InputError, match="leave out some of its entries"):
        mx.read(tmp_path / "s.h5ad")


@pytest.mark.parametrize("part", ["indptr", "indices"])
def test_damaged_guide_counts(tmp_path, part):
    mx.datasets.simulate_screen(300, 10, 3).write_h5ad(tmp_path / "s.h5ad")
    with h5py.File(tmp_path / "s.h5ad", "r+") as file:
        file["obsm/guide_counts"][part][5] = 2**30
    with pytest.raises(mx.InputError, match="guide_counts.* is damaged"):
        mx.read(tmp_path / "s.h5ad")
    with pytest.raises(mx.InputError, match="is damaged"):
        mx.pp.assign_guides(anndata.read_h5ad(tmp_path / "s.h5ad"))


def test_repeated_entries_and_empty_cells_are_no_damage():
    counts = COUNTS * (np.arange(400) % 7 > 0)[:, None]
    once = sparse.csr_matrix(counts)
    halves = np.column_stack([once.data // 2, once.data - once.data // 2]).ravel()
    twice = sparse.csr_matrix((halves, once.indices.repeat(2), 2 * once.indptr), once.shape)
    pd.testing.assert_frame_equal(analysed(mx.read(screen(twice))), analysed(screen(once)))


@pytest.mark.parametrize(
    ("layout", "chunks", "zarr_format", "lost"),
    [
        (sparse.csr_matrix, (1000,), 2, "X/data/1"),
        (sparse.csr_matrix, (1000,), 3, "X/indices/c/2"),
        (sparse.csr_matrix, (100,), 2, "X/indptr/0"),
        (sparse.csc_matrix, (10_000,), 2, "X/data/0"),
        (np.array, (100, 10), 2, "X/0.1"),
        (np.array, (100, 20), 3, "X/c/3/0"),
        (np.array, (400, 10), 2, "X/0.1"),
    ],
)
def test_a_missing_chunk(tmp_path, layout, chunks, zarr_format, lost):
    path = in_chunks(tmp_path / "s.zarr", screen(layout(COUNTS)), chunks, zarr_format)
    (path / lost).unlink()
    for source, backed in (path, True), (shutil.make_archive(path, "zip", path), False):
        with pytest.raises(mx.InputError, match="is damaged: its chunk .* is missing"):
            mx.read(source, backed=backed)
    with pytest.raises(mx.InputError, match="is damaged: its chunk .* is missing"):
        analysed(anndata.experimental.read_lazy(path))


def test_missing_labels(tmp_path, caplog):
    path = in_chunks(tmp_path / "s.zarr", screen(COUNTS), COUNTS.shape)
    (path / "obs/label/codes/0").unlink()
    mx.read(path)
    assert "'obs/label/codes'" in caplog.text


@pytest.mark.parametrize("index", ["_index", "gene_id"])
@pytest.mark.parametrize("is_nullable", [False, True])
def test_missing_names(tmp_path, index, is_nullable):
    adata = screen(COUNTS)
    adata.var_names.name = None if index == "_index" else index
    with anndata.settings.override(allow_write_nullable_strings=is_nullable):
        path = in_chunks(tmp_path / "s.zarr", adata, COUNTS.shape)
    assert list(mx.read(path).var_names) == list(adata.var_names)
    (path / "var" / index / ("values/0" if is_nullable else "0")).unlink()
    with pytest.raises(mx.InputError, match=f"'var/{index}'.*is damaged"):
        mx.read(path)


@pytest.mark.parametrize(
    "zeros", [np.s_[:, 10:], np.s_[170:, :10], np.s_[90:230], np.s_[:, 4:5]], ids=str
)
def test_chunks_of_zeros_are_no_damage(tmp_path, zeros):
    counts = COUNTS.copy()
    counts[zeros] = 0
    chunks = (400, 1) if zeros == np.s_[:, 4:5] else (100, 10)
    path = in_chunks(tmp_path / "s.zarr", screen(counts), chunks)
    array = zarr.open_group(path)["X"]
    assert array.nchunks_initialized < array.nchunks
    np.testing.assert_array_equal(mx.read(path).X, counts)


def test_a_chunk_that_cannot_be_unpacked_is_named_mid_analysis(tmp_path):
    path = in_chunks(tmp_path / "s.zarr", screen(sparse.csr_matrix(COUNTS)), (1000,))
    (path / "X/data/1").write_bytes(bytes(40))
    for backed in False, True:
        with pytest.raises(mx.InputError, match="is damaged|copied whole"):
            analysed(mx.read(path, backed=backed))


@pytest.fixture(params=["sealed", "format 1"])
def on_disk(request, tmp_path):
    """An AnnData whose analysis "on_disk" lies in Parquet files, and the first of those."""
    if request.param == "sealed":
        adata = screen(COUNTS)
        mx.tl.spacrt(adata, "label", control="NT", store=tmp_path, key_added="on_disk")
    else:
        adata = anndata.read_h5ad(FORMAT_1 / "screen.h5ad")
        adata.uns["on_disk"]["parquet"] = str(shutil.copytree(FORMAT_1 / "blocks", tmp_path / "b"))
    return adata, next(tmp_path.glob("*/part-000000.parquet"))


def test_a_flipped_bit_never_changes_a_result(on_disk):
    adata, path = on_disk
    good, right, refused = path.read_bytes(), mx.get.results(adata, "on_disk", max_q=1), 0
    for at in (places := range(0, len(good), len(good) // 100)):
        path.write_bytes(good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :])
        try:
            assert mx.get.results(adata, "on_disk", max_q=1).equals(right)
        except mx.InputError as error:
            refused += "damaged" in str(error)
    assert refused == len(places) if "parquet_name" in adata.uns["on_disk"] else refused > 30


def test_the_blocks_of_another_analysis_are_refused(on_disk):
    adata, path = on_disk
    table = parquet.read_table(path)
    doubled = pyarrow.compute.add(table["log10_p"], table["log10_p"])
    place = table.column_names.index("log10_p")
    parquet.write_table(table.set_column(place, "log10_p", doubled), path)
    with pytest.raises(mx.InputError, match="of another analysis"):
        mx.get.results(adata, "on_disk")


def test_resuming_recomputes_a_block_that_is_damaged_or_misplaced(tmp_path):
    adata, options = screen(np.tile(COUNTS, 5)), {"control": "NT", "store": tmp_path}
    mx.tl.spacrt(adata, "label", **options, residual="raw", key_added="other")
    mx.tl.spacrt(adata, "label", **options)
    right = mx.get.results(adata)
    own, other = (sorted(Path(adata.uns[k]["parquet"]).iterdir()) for k in ("spacrt", "other"))
    own[0].write_bytes(own[0].read_bytes().replace(b"lfc_low", b"lfc_lnw"))
    shutil.copy(other[1], own[1])
    shutil.copy(own[3], own[2])
    untouched = own[3].stat().st_mtime_ns
    mx.tl.spacrt(adata, "label", **options)
    pd.testing.assert_frame_equal(mx.get.results(adata), right)
    assert own[3].stat().st_mtime_ns == untouched
    adata.uns["spacrt"]["parquet"] = adata.uns["other"]["parquet"]
    with pytest.raises(mx.InputError, match="of another analysis"):
        mx.get.results(adata)


def test_a_file_that_was_checked_is_checked_again_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("sc_mxtest._record.parquet_store._SETTLED_SECONDS", -1)
    mx.tl.spacrt(adata := screen(COUNTS), "label", control="NT", store=tmp_path)
    time.sleep(0.05)
    path = next(tmp_path.glob("*/*.parquet"))
    path.write_bytes(path.read_bytes().replace(b"parquet-cpp", b"parquet-cpq"))
    with pytest.raises(mx.InputError, match="damaged"):
        mx.get.results(adata)
