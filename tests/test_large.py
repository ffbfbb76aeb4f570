"""Counts on disk, results as Parquet, a real local cluster, and runs that are killed."""

import errno
import os
import signal
import subprocess
import sys
import time

import anndata
import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import sparse

import sc_mxtest as mx
from sc_mxtest._engine import budget, run
from sc_mxtest._engine.cluster import connect
from sc_mxtest._engine.counts import matrix
from sc_mxtest._engine.counts.staging import stage
from sc_mxtest._methods.spacrt import Spacrt
from sc_mxtest._record.parquet_store import fingerprint

LABELS = {"perturbation": "target", "control": "non-targeting"}


@pytest.fixture(scope="module")
def screen():
    adata = mx.datasets.simulate_screen(3000, 200, 10)
    mx.tl.spacrt(adata, **LABELS, key_added="expected")
    return adata


@pytest.fixture(scope="module")
def client():
    with connect(workers=2) as client:
        yield client


def assert_agrees(adata, screen, **options):
    mx.tl.spacrt(adata, **LABELS, **options)
    expected = mx.get.results(screen, "expected")
    pd.testing.assert_frame_equal(mx.get.results(adata), expected, check_exact=True)


def parts_in(store):
    return sorted(store.glob("spacrt-*/part-*.parquet"))


@pytest.mark.parametrize(
    "layout", [sparse.csr_matrix, sparse.csc_matrix, sparse.csr_matrix.toarray]
)
@pytest.mark.parametrize("opening", ["backed", "lazy zarr", "mx.read h5ad", "mx.read zarr"])
def test_from_disk(screen, tmp_path, monkeypatch, layout, opening):
    adata, path = screen.copy(), tmp_path / ("screen.zarr" if "zarr" in opening else "screen.h5ad")
    adata.X = layout(adata.X)
    adata.write_zarr(path) if "zarr" in opening else adata.write_h5ad(path)
    if opening == "backed":
        adata = anndata.read_h5ad(path, backed="r")
    elif opening == "lazy zarr":
        adata = anndata.experimental.read_lazy(path)
    else:
        adata = mx.read(path, backed=True)
    assert not (isinstance(adata.X, np.ndarray) or sparse.issparse(adata.X))

    spans, read = [], matrix.ChunkedMatrix.read
    monkeypatch.setattr(matrix, "CHUNK_ENTRIES", 50_000)
    monkeypatch.setattr(matrix.ChunkedMatrix, "read", lambda *a: spans.append(a[1]) or read(*a))
    assert_agrees(adata, screen)
    assert len(spans) == 2 * len(set(spans))


def test_a_backed_view_is_refused_before_any_work(screen, tmp_path):
    screen.write_h5ad(tmp_path / "screen.h5ad")
    with pytest.raises(mx.InputError, match="view of a backed.*mask_obs"):
        mx.tl.spacrt(anndata.read_h5ad(tmp_path / "screen.h5ad", backed="r")[:100], **LABELS)


def test_entries_past_two_to_the_31(tmp_path):
    """The first cell's entries are a hole in the file, so that it takes no room."""
    hole = 2**31 + 5
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        group = file.create_group("X")
        group.attrs.update(
            {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (3, 4)}
        )
        group["indptr"] = [0, hole, hole + 2, hole + 3]
        for name, values in {"data": [5.0, 6.0, 7.0], "indices": [0, 3, 1]}.items():
            stored = group.create_dataset(name, (hole + 3,), np.array(values).dtype, chunks=(1024,))
            stored[hole:] = values
        chunked = matrix.ChunkedMatrix(anndata.io.sparse_dataset(group))
        chunk = chunked.read(list(chunked.spans())[-1])
    assert (chunk.first, chunk.data.tolist(), chunk.pointers.tolist()) == (1, [5, 6, 7], [0, 2, 3])


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix])
def test_staging_keeps_many_cells_and_large_counts(tmp_path, layout):
    dense = np.random.default_rng(0).poisson(0.1, (140_000, 5)).astype("f4")
    dense[-1] = 70_000
    rows, genes = np.arange(len(dense))[::-2], np.array([0, 1, 3, 4])
    summary = matrix.summarise(layout(dense))
    reader = stage(layout(dense), summary, rows, genes, tmp_path / "scratch", None)
    np.testing.assert_array_equal(reader.read(genes[[0, 2, 3]]), dense[rows][:, [0, 3, 4]].T)


def test_parquet_results_filter_like_those_in_memory(screen, tmp_path):
    adata = screen.copy()
    assert_agrees(adata, screen, store=tmp_path / "store")
    assert "columns" not in adata.uns["spacrt"]
    assert [path.name[:7] for path in (tmp_path / "store").iterdir()] == ["spacrt-"]
    adata.write_h5ad(tmp_path / "saved.h5ad")
    adata, target = anndata.read_h5ad(tmp_path / "saved.h5ad"), min(screen.obs["target"])
    for filters in [
        {"target": target},
        {"gene": ["GENE3", "GENE90"]},
        {"max_q": 0.2},
        {"max_q": 0},
    ]:
        expected = mx.get.results(screen, "expected", **filters)
        pd.testing.assert_frame_equal(mx.get.results(adata, **filters), expected)
    parts_in(tmp_path / "store")[2].unlink()
    with pytest.raises(mx.InputError, match="missing or damaged"):
        mx.get.results(adata)


def test_too_many_pairs_for_uns_go_to_parquet(screen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(budget, "MOST_PAIRS_IN_MEMORY", 1000)
    assert_agrees(screen.copy(), screen)
    assert len(parts_in(tmp_path / "sc_mxtest_results")) == 7


def test_blocks_are_reused_only_for_the_same_input_and_settings(screen, tmp_path):
    adata = screen.copy()
    mx.tl.spacrt(adata, **LABELS, store=tmp_path)
    first, second, third, *rest = parts_in(tmp_path)
    written = [path.stat().st_mtime_ns for path in rest]
    first.unlink()
    second.write_bytes(second.read_bytes()[:100])
    third.write_bytes(bytes(2000) + third.read_bytes()[2000:])
    assert_agrees(adata, screen, store=tmp_path, n_jobs=1)
    assert [path.stat().st_mtime_ns for path in rest] == written

    one_count, one_label, one_batch = screen.copy(), screen.copy(), screen.copy()
    one_count.X.data[1000] += 1
    for other, column in (one_label, "target"), (one_batch, "batch"):
        values = other.obs[column]
        other.obs.loc[other.obs_names[0], column] = values[values != values.iloc[0]].iloc[0]
    for other, options in [
        (one_count, {}),
        (one_label, {}),
        (one_batch, {}),
        (adata, {"residual": "raw"}),
    ]:
        mx.tl.spacrt(other, **LABELS, **options, store=tmp_path)
    assert len(list(tmp_path.iterdir())) == 5


def test_a_users_function_is_never_taken_to_be_unchanged():
    assert fingerprint(Spacrt(), np.mean) == fingerprint(Spacrt(), np.mean)
    assert fingerprint(parts_in) != fingerprint(parts_in)


def test_a_killed_run_resumes(screen, tmp_path, caplog):
    screen.write_h5ad(tmp_path / "screen.h5ad")
    program = f"""
import time, sc_mxtest as mx
from sc_mxtest._engine import run
test_part = run._test_piece
run._test_piece = lambda job, part: time.sleep(600) if part[0] == [4] else test_part(job, part)
mx.tl.spacrt(mx.read("screen.h5ad", backed=True), **{LABELS}, store="store")
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) as process:
        while len(parts_in(tmp_path / "store")) < 4 and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert_agrees(mx.read(tmp_path / "screen.h5ad", backed=True), screen, store=tmp_path / "store")
    assert "resuming after 4 of 7 blocks" in caplog.text
    assert len(list((tmp_path / "store").iterdir())) == 1


def test_a_full_disk_leaves_earlier_results_whole(screen, tmp_path, monkeypatch):
    adata = screen.copy()
    mx.tl.spacrt(adata, **LABELS, store=tmp_path)

    def fill_up(table, path, **options):
        path.write_bytes(b"PAR1")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk is full.*Free some"):
        patch.setattr("pyarrow.parquet.write_table", fill_up)
        mx.tl.spacrt(adata, **LABELS, store=tmp_path, residual="raw")
    pd.testing.assert_frame_equal(mx.get.results(adata), mx.get.results(screen, "expected"))
    assert sum(path.is_file() for path in tmp_path.rglob("*")) == 7


def test_jobs_that_cannot_fit_are_refused_at_the_start(screen, tmp_path, monkeypatch):
    usage = budget.shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(budget.shutil, "disk_usage", lambda path: usage)
    monkeypatch.setattr("sc_mxtest._analysis.run.prepare_targets", pytest.fail)
    with pytest.raises(mx.InputError, match="GB of disk is needed.*larger disk"):
        mx.tl.spacrt(screen.copy(), **LABELS, store=tmp_path)
    monkeypatch.setattr(budget, "MOST_PAIRS", 1999)
    with pytest.raises(mx.InputError, match="2,000 pairs are more than the limit of 1,999"):
        mx.tl.spacrt(screen.copy(), **LABELS)


def test_a_cluster_gives_the_same_numbers(screen, client, tmp_path):
    assert_agrees(screen.copy(), screen, client=client)
    screen.write_h5ad(tmp_path / "screen.h5ad")
    backed = mx.read(tmp_path / "screen.h5ad", backed=True)
    with connect(scheduler=client.scheduler.address) as joined:
        assert_agrees(backed, screen, client=joined, store=tmp_path / "store")


def test_a_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    sockets = [each for process in processes for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_a_worker_killed_mid_run(screen, client, tmp_path, monkeypatch):
    marker = tmp_path / "killed"

    def die_once(job, part):
        if part[0] == [3] and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return sys.modules["sc_mxtest._engine.run"]._test_piece(job, part)

    monkeypatch.setattr(run, "_test_piece", die_once)
    assert_agrees(screen.copy(), screen, client=client)
    assert marker.exists()


def test_the_whole_workflow_on_a_lazy_store(tmp_path):
    loaded = mx.datasets.simulate_screen(2000, 60, 10, moi="high")
    loaded.write_zarr(tmp_path / "screen.zarr")
    lazy = anndata.experimental.read_lazy(tmp_path / "screen.zarr")
    for name, adata in {"loaded": loaded, "lazy": lazy}.items():
        mx.pp.assign_guides(adata)
        mx.pp.qc(adata)
        mx.tl.spacrt(adata, pairs=mx.pp.cis_pairs(adata))
        mx.tl.calibration_check(adata)
        mx.tl.power_check(adata, pairs=mx.pp.positive_control_pairs(adata))
        mx.tl.floodgate(adata, discoveries="spacrt")
        mx.report.write(adata, tmp_path / name)
    written = [pd.read_csv(tmp_path / name / "discoveries.csv") for name in ("loaded", "lazy")]
    assert len(written[0])
    pd.testing.assert_frame_equal(*written)


def test_the_steps_on_whole_targets_on_a_cluster(screen, client):
    found = []
    for resources in {}, {"client": client}:
        adata = screen.copy()
        mx.tl.target_effects(adata, "expected", **resources)
        mx.tl.responders(adata, "expected", **resources)
        mx.tl.gene_sets(adata, {"some": adata.var_names[:50]}, "expected", **resources)
        cells = mx.get.responders(adata, "expected", by="cell")
        assert cells["score"].count()
        sets = mx.get.results(adata, "gene_sets")
        found.append([mx.get.target_effects(adata, "expected"), cells, sets])
    for local, remote in zip(*found, strict=True):
        pd.testing.assert_frame_equal(local, remote, check_exact=True)
