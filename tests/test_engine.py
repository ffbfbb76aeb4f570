"""The compressed engine against the uncompressed test, and what its results must not depend on."""

import errno
import gc
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from statsmodels.stats.multitest import multipletests
from threadpoolctl import threadpool_info
from uncompressed import uncompressed_log10_p

import sc_mxtest as mx
from sc_mxtest._engine import run
from sc_mxtest._engine.counts.matrix import summarise
from sc_mxtest._engine.counts.readers import MemoryReader
from sc_mxtest._record.fdr import FdrCurve
from sc_mxtest._record.parquet_store import Parts

LABELS = {"perturbation": "target", "control": "non-targeting"}


def results(adata, **options):
    mx.tl.spacrt(adata, **options)
    return mx.get.results(adata)


def assert_close_to_uncompressed(adata, table):
    tested = table[table["status"] == "ok"]
    if "retested" in tested:  # Those pairs have other fits.
        tested = tested[~tested["retested"]]
    bands = tested.groupby(np.digitize(-tested["log10_p"], [1, 2, 3, 5, 10]))
    sample = pd.concat(band.sample(min(len(band), 120), random_state=0) for _, band in bands)
    exact = uncompressed_log10_p(adata, sample)
    assert exact.min() < -10
    allowed = np.where(exact > -10, 0.01, -0.01 * exact)
    assert (np.abs(sample["log10_p"] - exact) / allowed).max() < 1


@pytest.mark.parametrize("control_group", ["controls", "complement"])
@pytest.mark.parametrize("n_batches", [3, 200])
@pytest.mark.parametrize("residual", ["score", "raw"])
def test_compression_error(control_group, n_batches, residual):
    adata = mx.datasets.simulate_screen(15_000, 64, 40, n_batches=n_batches, median_count=0.2)
    table = results(adata, **LABELS, control_group=control_group, residual=residual)
    assert_close_to_uncompressed(adata, table)


@pytest.mark.parametrize("moi", ["low", "high"])
def test_compression_error_through_a_basis(moi, monkeypatch):
    bases, find_basis = [], run.find_basis
    monkeypatch.setattr(run, "find_basis", lambda *a: bases.append(find_basis(*a)) or bases[-1])
    controls = {"n_control_cells": 15_000} if moi == "low" else {}
    adata = mx.datasets.simulate_screen(30_000, 40, 400, moi=moi, median_count=0.3, **controls)
    mx.pp.assign_guides(adata, method="provided")
    assert_close_to_uncompressed(adata, results(adata))
    assert np.isfinite(bases[0].error).mean() > 0.8
    basis, strata = bases[0], bases[0].means.screen.reference_design.strata
    columns = np.hstack(basis.panels)[:, : basis.rank].astype(float)
    for target in np.flatnonzero(np.isfinite(basis.error))[::10]:
        loadings = basis.loadings[0, target, : (strata.max() + 1) * basis.rank]
        exact = basis.means.column(target)
        miss = np.linalg.norm(np.vecdot(columns, loadings.reshape(-1, basis.rank)[strata]) - exact)
        assert miss <= basis.error[target] * np.linalg.norm(exact)


@pytest.mark.parametrize("control_group", ["controls", "complement"])
def test_compression_error_of_sparse_genes(control_group):
    adata = mx.datasets.simulate_screen(20_000, 64, 200, median_count=0.02)
    counts, labels = adata.X.toarray(), adata.obs["target"]
    counts[(labels == labels.value_counts().index[1]).to_numpy(), 0] += 1
    adata.X = counts
    assert_close_to_uncompressed(adata, results(adata, **LABELS, control_group=control_group))


@pytest.mark.parametrize("shape", [(400, 20, 300, 100), (1500, 20, 30, 1)])
def test_one_treated_cell_or_one_control_is_exact(shape):
    options = {"n_control_cells": shape[3], "n_control_guides": 1, "n_batches": 1, "null": True}
    adata = mx.datasets.simulate_screen(*shape[:3], **options)
    table = results(adata, **LABELS, formula="~ 1", random_effect=None).query("status == 'ok'")
    table = table[(table["n_treated"] == 1) | (table["n_compared"] == 1)].iloc[::3]
    assert len(table) > 100
    np.testing.assert_allclose(table["log10_p"], uncompressed_log10_p(adata, table), atol=1e-4)


def test_threads_that_share_a_gene_change_nothing(monkeypatch):
    bases, find_basis = [], run.find_basis
    monkeypatch.setattr(run, "find_basis", lambda *a: bases.append(find_basis(*a)) or bases[-1])
    adata = mx.datasets.simulate_screen(12_000, 20, 250, median_count=0.1, n_control_cells=5000)
    expected = results(adata, **LABELS, n_jobs=1)
    assert bases[0] is not None
    pd.testing.assert_frame_equal(results(adata, **LABELS, n_jobs=23), expected, check_exact=True)


def test_a_gene_that_only_treated_cells_express():
    adata = mx.datasets.simulate_screen(6000, 30, 6, null=True)
    counts = adata.X.toarray()
    treated = (adata.obs["target"] == adata.obs["target"].value_counts().index[1]).to_numpy()
    counts[:, 0] = treated * np.random.default_rng(0).poisson(4, adata.n_obs)
    counts[:, 1] = treated * 3
    counts[:, 2] = ~treated * np.random.default_rng(1).poisson(40, adata.n_obs)
    adata.X = counts
    for control_group in ("controls", "complement"):
        assert_close_to_uncompressed(adata, results(adata, **LABELS, control_group=control_group))


def test_a_burst_in_a_treated_cell():
    adata = mx.datasets.simulate_screen(3000, 80, 60)
    counts, rng = adata.X.toarray(), np.random.default_rng(0)
    target = adata.uns["true_effects"]["target"].iloc[0]
    bursting = rng.choice(np.flatnonzero(adata.obs["target"] == target), 80)
    counts[bursting, np.arange(80)] += rng.integers(50, 1000, 80)
    adata.X = counts
    table = results(adata, perturbation="target", formula="~ batch + np.log(total_counts)")
    assert_close_to_uncompressed(
        adata, table[(table["target"] == target) | (table["log10_p"] < -10)]
    )


def test_entries_at_one_place_add_up():
    matrix = sparse.csr_matrix(([1.0, 2, 0, 4], [1, 1, 0, 1], [0, 3, 4]), (2, 3))
    summary = summarise(matrix)
    assert (summary.cells.detected.tolist(), summary.cells.total.tolist()) == ([1, 1], [3, 4])


@pytest.fixture(scope="module")
def screen():
    return mx.datasets.simulate_screen(5000, 70, 12)


@pytest.mark.parametrize("residual", ["score", "raw"])
@pytest.mark.parametrize("family", ["negative_binomial", "poisson"])
def test_agrees_with_the_test_on_arrays(screen, family, residual):
    adata = screen.copy()
    adata.obs["depth"] = np.log(adata.obs["total_counts"])
    options = {"family": family, "residual": residual, "alternative": "less"}
    table = results(
        adata, **LABELS, control_group="complement", formula="~ depth + batch", **options
    )
    z = np.column_stack([adata.obs["depth"], pd.get_dummies(adata.obs["batch"], drop_first=True)])
    options["y_family"] = options.pop("family")
    for row in pd.concat(
        [table.sample(20, random_state=0), table.nsmallest(5, "p_value")]
    ).itertuples():
        x, y = adata.obs["target"] == row.target, adata[:, row.gene].X.toarray().ravel()
        expected = mx.stats.spacrt(x, y, z.astype(float), **options)
        assert row.statistic == pytest.approx(expected.statistic, rel=2e-3, abs=2e-3)
        assert row.log10_p == pytest.approx(expected.log10_p, rel=0.002, abs=0.01)


@pytest.mark.parametrize("control_group", ["controls", "complement"])
def test_threads_blocks_and_cell_order_change_nothing(screen, control_group, monkeypatch):
    options = {**LABELS, "control_group": control_group}
    expected = results(screen.copy(), n_jobs=1, **options)
    shuffled = screen[np.random.default_rng(0).permutation(screen.n_obs)].copy()
    pd.testing.assert_frame_equal(
        results(shuffled, n_jobs=3, **options), expected, check_exact=True
    )
    monkeypatch.setattr("sc_mxtest._engine.budget.GENES_PER_PART", 2)  # Blocks of two.
    pd.testing.assert_frame_equal(results(screen.copy(), **options), expected, check_exact=True)


def unsorted(matrix):
    flipped = matrix[:, ::-1].sorted_indices()
    return sparse.csr_matrix((flipped.data, matrix.shape[1] - 1 - flipped.indices, flipped.indptr))


def wide_indices(matrix):
    wide = sparse.csr_array(matrix)
    wide.indices, wide.indptr = wide.indices.astype("i8"), wide.indptr.astype("i8")
    return wide


@pytest.mark.parametrize(
    "convert",
    [
        sparse.csc_matrix,
        lambda x: x.toarray(),
        lambda x: np.asfortranarray(x.toarray().astype("i8")),
        lambda x: x.astype("u2"),
        lambda x: x.toarray().astype(">f4"),
        unsorted,
        wide_indices,
        lambda x: x.toarray().astype(object),
    ],
)
def test_every_layout_gives_the_same_result(screen, convert):
    adata = screen.copy()
    adata.X = convert(adata.X)
    expected = results(screen.copy(), **LABELS)
    pd.testing.assert_frame_equal(results(adata, **LABELS), expected, check_exact=True)


def test_a_list_of_pairs_matches_all_pairs(screen):
    adata = screen.copy()
    everything = results(adata, **LABELS).sample(90, random_state=0).reset_index(drop=True)
    listed = results(adata, **LABELS, pairs=everything)
    assert listed["gene"].tolist() == everything["gene"].tolist()
    assert listed["target"].tolist() == everything["target"].tolist()
    np.testing.assert_allclose(listed["log10_p"], everything["log10_p"], atol=1e-5)


@given(seed=st.integers(0, 10**6), density=st.sampled_from([0.002, 0.1, 0.9]))
def test_genes_are_read_from_rows(seed, density):
    rng = np.random.default_rng(seed)
    dense = rng.integers(1, 9, (40, 700)) * (rng.random((40, 700)) < density * rng.random(700))
    matrix = sparse.csr_matrix(dense.astype("f4"))
    rows, genes = rng.permutation(40)[:30], np.unique(rng.integers(0, 700, 12))
    read = MemoryReader(matrix, rows, summarise(matrix, 1)).read(genes)
    np.testing.assert_array_equal(read, dense[rows][:, genes].T)


@given(st.lists(st.floats(-300, 0, width=32) | st.sampled_from([np.nan, 0, -1]), max_size=60))
def test_q_values_match_statsmodels(values):
    log10_p = np.array([*values, -2], "f4")
    tested, curve = ~np.isnan(log10_p), FdrCurve.of(log10_p.copy())
    q = curve.q_values(log10_p)
    expected = multipletests(10 ** log10_p[tested].astype(float), method="fdr_bh")[1]
    np.testing.assert_allclose(q[tested], expected, rtol=1e-10)
    assert np.isnan(q[~tested]).all()
    np.testing.assert_array_equal(log10_p <= curve.threshold(0.1), q <= 0.1)


def test_tiny_targets_and_rare_genes_get_whole_results():
    """Enough targets for a basis, whose rounding is as large as these pairs' sums."""
    adata = mx.datasets.simulate_screen(2500, 96, 1200, n_control_cells=1000, median_count=0.01)
    table = results(adata, **LABELS).query("status == 'ok'")
    assert np.isfinite(table[["statistic", "log10_p", "log2_fold_change"]]).all(axis=None)
    assert (table["n_treated"] == 1).any()


@pytest.mark.parametrize("listed", [False, True])
def test_the_larger_blocks_of_many_threads_change_nothing(listed, tmp_path, monkeypatch):
    adata, genes, test_block = mx.datasets.simulate_screen(500, 1100, 3), [], run._test_block
    expected = results(adata, **LABELS, n_jobs=1)
    pairs = expected[["target", "gene"]].iloc[::2] if listed else None
    expected = results(adata, **LABELS, pairs=pairs, n_jobs=1)

    def counting(test, targets, rows):
        genes.append(len(set(targets.screen.pairs.at(rows)[1])))
        return test_block(test, targets, rows)

    monkeypatch.setattr(run, "_test_block", counting)
    for lost in [], [1, 2, 30, 34]:
        for part in lost:
            next(tmp_path.glob(f"*/part-{part:06}.parquet")).unlink()
        found = results(adata, **LABELS, pairs=pairs, n_jobs=4, store=tmp_path)
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert max(genes) == 64


def test_the_names_and_order_of_the_targets_change_nothing():
    adata = mx.datasets.simulate_screen(20_000, 24, 40, median_count=0.01, n_control_cells=1000)
    expected = results(adata, **LABELS).astype({"target": str}).set_index(["target", "gene"])
    labels = adata.obs["target"].cat
    adata.obs["target"] = labels.reorder_categories(labels.categories[::-1])
    found = results(adata, **LABELS).astype({"target": str}).set_index(["target", "gene"])
    assert not found.index.equals(expected.index)
    np.testing.assert_allclose(found["log10_p"][expected.index], expected["log10_p"], atol=1e-5)


def test_a_failed_write_leaves_no_thread_behind(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    adata, threads = mx.datasets.simulate_screen(500, 400, 3), threadpool_info()
    monkeypatch.setattr(Parts, "write", full)
    before = set(threading.enumerate())
    with pytest.raises((OSError, ValueError), match="full|space") as kept:
        mx.tl.spacrt(adata, **LABELS, n_jobs=2, store=tmp_path)
    assert not [
        each for each in set(threading.enumerate()) - before if "ThreadPoolExecutor" in each.name
    ]
    del kept
    gc.collect()
    assert threadpool_info() == threads


def test_a_sum_of_few_counts_does_not_depend_on_those_beside_it():
    adata = mx.datasets.simulate_screen(6000, 24, 50, median_count=0.02)
    table = results(adata, **LABELS).set_index(["target", "gene"])["log10_p"]
    some = table.sample(100, random_state=0)
    alone = results(adata, **LABELS, pairs=some.index.to_frame(index=False).astype(str))
    np.testing.assert_array_equal(alone["log10_p"], some)
