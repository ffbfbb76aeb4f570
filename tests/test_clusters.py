"""Cells that were randomised together, and targets that travel together."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import sc_mxtest as mx
from sc_mxtest._core.models.clones import find_clones
from sc_mxtest._core.null.inflation import Inflation
from sc_mxtest._engine.cluster import connect

LABELS = {"perturbation": "target", "control": "NT"}


def counts(rng, log_fold, level=1.0):
    n_cells, n_genes = log_fold.shape
    means = np.minimum(level * np.exp(rng.normal(0, 1, n_genes)), 30)
    mean = np.exp(rng.normal(0, 0.3, (n_cells, 1)) + log_fold) * means
    return rng.poisson(rng.gamma(8, mean / 8))


def screen(matrix, **obs):
    cells = pd.DataFrame(obs, index=[f"c{i}" for i in range(len(matrix))])
    genes = pd.DataFrame(index=[f"G{j}" for j in range(matrix.shape[1])])
    return ad.AnnData(sparse.csr_matrix(matrix, dtype="f4"), cells, genes)


def named(codes):
    return np.where(codes < 0, "NT", np.char.add("T", codes.astype(str)))


def table(adata, truth, key="spacrt"):
    found = mx.get.results(adata, key)
    target, gene = (found[name].astype(str).str[1:].astype(int) for name in ("target", "gene"))
    return found.assign(truth=truth[target, gene])


def founders(spread, n_genes=120):
    """Ten control guides and 30 targets of three, each guide from four founders."""
    rng = np.random.default_rng(1)
    guide = np.repeat(np.arange(100), 70)
    founder, target = 4 * guide + rng.integers(4, size=len(guide)), (guide - 10) // 3
    truth = np.zeros((34, n_genes))
    truth[:10] = -1.2 * (rng.random((10, n_genes)) < 0.05)
    shifts = rng.normal(0, spread, (400, n_genes))[founder]
    matrix = counts(rng, shifts + truth[target], level=2)
    return screen(matrix, target=named(target), guide=named(guide)), truth


def false_share(found):
    return np.mean(found.query("q_value <= 0.1")["truth"] == 0)


@pytest.fixture(scope="module")
def clonal():
    return founders(0.2)


@pytest.mark.parametrize("name", ["spacrt", "gcm", "dcrt", "maxway"])
def test_founders_leave_every_test_calibrated(clonal, name):
    adata, truth = clonal[0].copy(), clonal[1]
    genes = np.arange(120) < (40 if name == "maxway" else 120)
    getattr(mx.tl, name)(adata, **LABELS, mask_var=genes)
    found = table(adata, truth, name)
    assert 0.025 < np.mean(found.query("truth == 0")["p_value"] < 0.05) < 0.07
    assert np.mean(found.query("truth != 0")["p_value"] < 0.01) > 0.8


def test_founders_widen_intervals_and_bounds(clonal, caplog):
    adata, truth = clonal[0].copy(), clonal[1]
    mx.tl.spacrt(adata, **LABELS, random_effect=None)
    assert false_share(table(adata, truth)) > 0.6
    mx.tl.spacrt(adata, **LABELS)
    assert "'guide' is a random effect" in caplog.text
    found = table(adata, truth).eval("true = truth / 0.6931")
    assert false_share(found) < 0.15
    assert 0.93 < found.eval("lfc_low <= true <= lfc_high").mean() < 0.98
    assert 0.85 < found.eval("(log2_fold_change - true) / lfc_se").std() < 1.1
    mx.tl.floodgate(adata, **LABELS)
    assert np.mean(table(adata, truth, "floodgate").query("truth == 0")["lower_bound"] > 0) < 0.06


def test_a_random_effect_is_the_same_wherever_it_runs(clonal, tmp_path):
    adata = clonal[0].copy()
    mx.tl.spacrt(adata, **LABELS)
    expected = mx.get.results(adata)
    some = expected[::97]
    mx.tl.power_check(adata, pairs=some)
    np.testing.assert_allclose(mx.get.power(adata).pairs["log10_p"], some["log10_p"], atol=0.02)
    with ad.settings.override(allow_write_nullable_strings=True):
        adata[::-1].copy().write_h5ad(tmp_path / "screen.h5ad")
    stored = mx.read(tmp_path / "screen.h5ad", backed=True)
    with connect(1, None) as client:
        mx.tl.spacrt(stored, **LABELS, pairs=some, client=client, store=tmp_path)
    np.testing.assert_allclose(mx.get.results(stored)["log10_p"], some["log10_p"], atol=0.02)


def test_independent_cells_are_left_alone():
    adata, _ = founders(0)
    mx.tl.spacrt(adata, **LABELS)
    mx.tl.spacrt(adata, **LABELS, random_effect=None, key_added="independent")
    assert mx.get.results(adata).equals(mx.get.results(adata, "independent"))


def test_a_group_with_one_well_a_target_keeps_its_power():
    adata = mx.datasets.simulate_screen(2400, 100, 6, wells_per_target=2, null=True)
    adata.obs["half"] = adata.obs["well"].astype("category").cat.codes % 2
    mx.tl.spacrt(adata, "target")
    mx.tl.per_group(adata, "half")
    assert mx.get.per_group(adata)["p_value"].mean() == pytest.approx(0.5, abs=0.07)


def test_a_bursting_gene_does_not_hide_the_founders():
    adata = mx.datasets.simulate_screen(3000, 40, 3, founders_per_guide=2, median_count=3)
    counts, guides = adata.X.toarray(), adata.obs["guide"]
    # One burst in every control guide leaves them far more alike than their cells.
    counts[:, 0] = ~guides.duplicated() * 50 * guides.map(guides.value_counts()).astype(int)
    adata.X = counts
    adata.obs["total_counts"] += counts[:, 0].astype(int)
    mx.tl.spacrt(adata, "target", formula="~ batch")
    assert "'guide' is a random effect" in " ".join(adata.uns["spacrt"]["design"]["adjustments"])


def test_guides_of_uneven_efficiency_are_no_random_effect():
    adata = mx.datasets.simulate_screen(
        6000, 200, 20, n_broad=8, least_efficiency=0.1, escapers=0.2
    )
    mx.tl.spacrt(adata, "target")
    mx.tl.spacrt(adata, "target", random_effect=None, key_added="independent")
    assert mx.get.results(adata).equals(mx.get.results(adata, "independent"))


def arrayed(n_wells=12, per_target=2, column="sample", **obs):
    rng = np.random.default_rng(2)
    well = np.repeat(np.arange(n_wells), 200)
    shifts = rng.normal(0, 0.15, (n_wells, 150))[well]
    obs = {name: value(well) for name, value in obs.items()}
    return screen(
        counts(rng, shifts), target=named(well // per_target - 1), **{column: well}, **obs
    )


@pytest.mark.parametrize(
    ("design", "options"),
    [
        ({}, {}),
        ({"column": "orig.ident"}, {"control_group": "complement"}),
        ({"column": "batch"}, {}),
        ({"plate": lambda well: well % 2}, {}),
        ({"column": "dish"}, {"random_effect": "dish"}),
    ],
)
def test_wells_of_a_null_screen(design, options):
    adata = arrayed(**design)
    mx.tl.spacrt(adata, **LABELS, **options)
    found = mx.get.results(adata)
    assert (found["status"] == "ok").all() and (found["q_value"] <= 0.1).sum() <= 1
    assert 0.02 < np.mean(found["p_value"] < 0.05) < 0.08


def test_wells_of_active_targets_still_give_the_variance():
    adata, rng = arrayed(20), np.random.default_rng(8)
    truth = -0.9 * (rng.random((10, 150)) < 0.08) * (np.arange(10) < 9)[:, None]
    kept = np.exp(truth[adata.obs["sample"] // 2 - 1])
    adata.X = sparse.csr_matrix(rng.binomial(adata.X.toarray().astype(int), kept), dtype="f4")
    mx.tl.spacrt(adata, **LABELS)
    found = table(adata, truth)
    assert false_share(found) < 0.15 and np.mean(found.query("truth != 0")["q_value"] <= 0.1) > 0.75


def test_wells_and_a_score():
    adata, rng = arrayed(40), np.random.default_rng(3)
    adata.obsm["scores"] = rng.normal(0, 0.3, (40, 30))[adata.obs["sample"]] + rng.normal(
        size=(8000, 30)
    )
    mx.tl.spacrt(adata, **LABELS, response="scores", family="gaussian")
    found = mx.get.results(adata)
    assert (
        np.mean(found["p_value"] < 0.05)
        < 0.08
        < 0.92
        < found.eval("effect_low < 0 < effect_high").mean()
    )


def test_one_well_a_target_is_refused():
    adata = arrayed(6, per_target=1)
    with pytest.raises(mx.InputError, match="two levels of 'sample'.*random_effect=None"):
        mx.tl.spacrt(adata, **LABELS)
    with pytest.raises(mx.InputError, match="Did you mean 'sample'"):
        mx.tl.spacrt(adata, **LABELS, random_effect="sampel")
    mx.tl.spacrt(adata, **LABELS, random_effect=None)


@pytest.mark.parametrize(
    ("column", "options"),
    [("donor", {}), ("hash.ID", {}), ("litter", {"covariates": "litter"})],
)
def test_samples_that_cross_the_targets_join_the_design(column, options):
    rng = np.random.default_rng(4)
    group = rng.integers(6, size=4000)
    target = (rng.random((4000, 1)) > rng.dirichlet([3] * 4, 6).cumsum(axis=1)[group]).sum(axis=1)
    values = group + 1.0 if options else np.where(group == 0, np.nan, group)
    adata = screen(
        counts(rng, rng.normal(0, 0.4, (6, 100))[group]),
        target=named(target - 1),
        **{column: values},
    )
    mx.tl.spacrt(adata, **LABELS, **options)
    assert f"{column} (6 levels)" in adata.uns["spacrt"]["design"]["terms"]
    assert len(mx.get.results(adata, max_q=0.1)) <= 1


def clonal_guides(rng, n_clones, size, n_cells, n_guides, moi, detected):
    clone = np.r_[
        np.repeat(np.arange(n_clones), size), n_clones + np.arange(n_cells - n_clones * size)
    ]
    carried = (rng.random((clone.max() + 1, n_guides)) < moi / n_guides)[clone]
    return clone, carried & (rng.random(carried.shape) < detected)


@pytest.mark.parametrize(("n_guides", "moi", "detected"), [(300, 10, 0.95), (2000, 20, 0.75)])
def test_clones_are_found(n_guides, moi, detected):
    clone, carried = clonal_guides(np.random.default_rng(5), 40, 20, 4000, n_guides, moi, detected)
    found = find_clones(sparse.csr_array(carried))
    assert np.mean(found[:800] >= 0) > 0.9 and np.mean(found[800:] >= 0) < 0.003
    assert pd.Series(clone[found >= 0]).groupby(found[found >= 0]).nunique().mean() < 1.1


@pytest.mark.parametrize("heavy", [False, True])
def test_clones_at_high_moi(heavy):
    rng = np.random.default_rng(6)
    clone, carried = clonal_guides(rng, 60, 30, 8000, 200, 10, 0.95)
    truth = -0.8 * np.eye(200, 100) * (np.arange(100) < 30)
    shape = clone.max() + 1, 100
    shifts = 1.2 * (rng.random(shape) < 0.02) if heavy else rng.normal(0, 0.25, shape)
    adata = screen(counts(rng, shifts[clone] + carried @ truth, level=2))
    adata.obsm["carried"] = pd.DataFrame(carried, adata.obs_names, named(np.arange(200)))
    mx.tl.spacrt(adata, "carried")
    found = table(adata, truth).query("q_value <= 0.1")
    assert (found["truth"] != 0).sum() >= 27 and (found["truth"] == 0).sum() <= 7


@given(st.floats(-12, 12), st.floats(1, 40), st.floats(3, 1000))
def test_an_inflated_tail_is_that_of_a_t(z, factor, freedom):
    inflation = Inflation(np.array([factor]), np.array([freedom]))
    exact = stats.t.logcdf(z / np.sqrt(factor), freedom)
    assert inflation.widen(stats.norm.logcdf(z))[0] == pytest.approx(exact, rel=0.06, abs=0.02)
    assert inflation.stretch(inflation.shrink(z))[0] == pytest.approx(z, abs=1e-6)


def travelling(sizes, fold=0.5):
    """Cells with a control, with A, with B and with both. Only B changes the first five genes."""
    rng = np.random.default_rng(7)
    a, b = np.repeat([[0, 1, 0, 1], [0, 0, 1, 1]], sizes, axis=1).astype(bool)
    adata = screen(counts(rng, np.log(fold) * np.outer(b, np.arange(60) < 5), level=3))
    adata.obsm["carried"] = pd.DataFrame({"A": a, "B": b, "NT": ~a & ~b}, adata.obs_names)
    return adata


def of_five(adata, target, key="spacrt"):
    return mx.get.results(adata, key, target=target, gene=adata.var_names[:5])


@pytest.mark.parametrize("control_group", ["controls", "complement"])
@pytest.mark.parametrize("name", ["spacrt", "dcrt", "gcm", "maxway"])
def test_a_passenger_inherits_nothing(name, control_group):
    adata = travelling([1200, 200, 200, 600])
    getattr(mx.tl, name)(adata, "carried", control="NT", control_group=control_group)
    passenger, driver = of_five(adata, "A", name), of_five(adata, "B", name)
    assert passenger["retested"].all() and passenger["p_value"].min() > 0.002
    assert passenger["log2_fold_change"].abs().max() < 0.35 and driver["p_value"].max() < 0.002
    assert mx.get.results(adata, name)["retested"].sum() < 15


def test_targets_that_share_only_a_batch_are_not_retested():
    rng = np.random.default_rng(0)
    batch = np.repeat([0, 1], 1500)
    a, b = rng.random((2, 3000)) < np.where(batch, 0.6, 0.03)
    adata = screen(counts(rng, np.log(0.3) * np.outer(b, np.arange(60) < 5), level=3))
    adata.obs["batch"] = pd.Categorical(batch)
    adata.obsm["carried"] = pd.DataFrame({"A": a, "B": b}, adata.obs_names)
    mx.tl.spacrt(adata, "carried")
    assert "retested" not in (passenger := of_five(adata, "A")) and np.corrcoef(a, b)[0, 1] > 0.3
    assert passenger["p_value"].min() > 0.002
    mx.tl.spacrt(adata, "carried", formula="~ log_umis")
    assert of_five(adata, "A")["retested"].all()


def test_twins_inside_one_batch_cannot_be_told_apart():
    batch, twins = np.arange(3000) < 300, np.arange(3000) < 150
    changes = np.log(0.3) * np.outer(twins, np.arange(60) < 5)
    adata = screen(counts(np.random.default_rng(0), changes, level=3))
    adata.obs["batch"] = pd.Categorical(batch)
    adata.obsm["carried"] = pd.DataFrame({"A": twins, "B": twins}, adata.obs_names)
    mx.tl.spacrt(adata, "carried")
    assert "told apart" in " ".join(adata.uns["spacrt"]["design"]["adjustments"])
    assert max(of_five(adata, name)["p_value"].max() for name in "AB") < 1e-4


def test_groups_with_and_without_passengers_make_one_table(tmp_path):
    adata = travelling([1200, 400, 400, 400])
    carried = adata.obsm["carried"]
    adata.obs["site"] = np.where(carried["A"] & carried["B"] | (np.arange(2400) % 2), "x", "y")
    mx.tl.spacrt(adata, "carried", control="NT", control_group="controls")
    mx.tl.per_group(adata, "site")
    mx.report.write(adata, tmp_path)
    for table in mx.get.per_group(adata), pd.read_parquet(tmp_path / "per_group.parquet"):
        assert table["retested"].dtype == bool
        assert set(table["group"][table["retested"]]) == {"x"}


def test_a_passenger_is_retested_when_its_driver_is_not_listed(tmp_path):
    adata = travelling([1200, 0, 400, 400], fold=6)
    pairs = pd.DataFrame({"target": "A", "gene": adata.var_names[:5]})
    options = {"control": "NT", "control_group": "complement", "pairs": pairs}
    mx.tl.spacrt(adata, "carried", **options, store=tmp_path)
    assert of_five(adata, "A")["p_value"].min() > 0.002
    mx.tl.floodgate(adata, "carried", **options, adjust="simultaneous")
    assert not of_five(adata, "A", "floodgate")["lower_bound"].any()
    mx.tl.spacrt(adata, "carried", control="NT", control_group="controls")
    assert (of_five(adata, "A")["status"] == "confounded_with_other_target").all()


def test_targets_with_the_same_cells_are_named(caplog):
    adata = travelling([1200, 0, 0, 400])
    mx.tl.spacrt(adata, "carried", control="NT")
    assert "cannot be told apart: 'A and B'" in caplog.text
    assert of_five(adata, "B")["p_value"].max() < 1e-4
