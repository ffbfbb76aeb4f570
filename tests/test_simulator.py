from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sc_mxtest as mx
from sc_mxtest.datasets import simulate_screen
from sc_mxtest.datasets._expression import _invert

BIOLOGY = {
    "n_broad": 2,
    "escapers": 0.3,
    "least_efficiency": 0.4,
    "n_factors": 2,
    "n_cell_types": 3,
}


@pytest.mark.parametrize(("mean", "theta"), [(0.01, 0.1), (0.7, 2.0), (40.0, 0.5), (3000.0, 50.0)])
def test_counts_are_negative_binomial_quantiles(mean, theta):
    uniform = np.random.default_rng(0).random((1, 2_000))
    data, indices, _ = _invert(np.full_like(uniform, np.log(mean)), np.full(2_000, theta), uniform)
    drawn = np.bincount(indices, data, 2_000)
    np.testing.assert_array_equal(
        drawn, stats.nbinom.ppf(uniform[0], theta, theta / (theta + mean))
    )


def test_the_seed_alone_decides():
    one, two = (simulate_screen(3_000, 1_000, 5, rng=3, n_jobs=jobs) for jobs in (1, 3))
    assert (one.X != two.X).nnz == 0
    pd.testing.assert_frame_equal(one.obs, two.obs)
    assert (one.X != simulate_screen(3_000, 1_000, 5, rng=4).X).nnz


def poisson_slopes(adata, gene, columns):
    import statsmodels.api as sm

    design = pd.get_dummies(adata.obs["batch"], dtype=float).assign(
        depth=np.log(adata.obs["total_counts"]), **columns
    )
    counts = adata[:, gene].X.toarray().ravel()
    return sm.GLM(counts, design, family=sm.families.Poisson()).fit(cov_type="HC0")


def carriers(adata, target):
    own = (adata.uns["guide_targets"]["target"] == target).to_numpy()
    return np.ravel(adata.obsm["provided_calls"][:, own].sum(axis=1))


@pytest.mark.parametrize("moi", ["low", "high"])
def test_the_stated_effects_are_the_true_ones(moi):
    adata = simulate_screen(12_000, 60, 4, moi=moi)
    effects = adata.uns["true_effects"]
    assert set(effects["kind"]) == {"on_target", "trans"} | ({"cis"} if moi == "high" else set())
    for gene, rows in effects.groupby("gene"):
        fit = poisson_slopes(
            adata, gene, {target: carriers(adata, target) for target in rows.target}
        )
        error = fit.params[rows.target].to_numpy() - np.log(2) * rows["log2_fold_change"].to_numpy()
        assert (np.abs(error) < 4 * fit.bse[rows.target].to_numpy()).all()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("low_moi", {"n_targets": 12, "rng": 1}),
        ("high_moi", {"n_targets": 30, "moi": "high", "rng": 2}),
    ],
)
def test_a_seed_gives_the_screen_that_it_gave_before(name, settings):
    stored = anndata.read_h5ad(Path(__file__).parents[1] / f"data_fixtures/{name}.h5ad")
    adata = simulate_screen(3_000, 150, **settings)
    assert (
        (adata.X != stored.X).nnz
        == (adata.obsm["guide_counts"] != stored.obsm["guide_counts"]).nnz
        == 0
    )
    assert np.array_equal(adata.obs["total_counts"], stored.obs["total_counts"])


def test_effects_are_stated_as_the_mean_over_responders_and_escapers():
    options = BIOLOGY | {"n_factors": 0, "n_cell_types": 1, "confounding": 0, "n_batches": 1}
    adata = simulate_screen(30_000, 60, 3, median_count=3, **options)
    effects, labels = adata.uns["true_effects"], adata.obs["target"]
    effects = effects[~adata.var["bursting"][effects["gene"]].to_numpy()]
    cells = adata.to_df().groupby(labels, observed=True)
    means, errors = cells.mean(), cells.sem() / cells.mean()
    pairs = list(zip(effects["target"], effects["gene"], strict=True))
    seen = np.log(means / means.loc["non-targeting"]).stack()[pairs].to_numpy()
    error = np.sqrt(errors**2 + errors.loc["non-targeting"] ** 2).stack()[pairs].to_numpy()
    assert (effects["kind"] == "broad").sum() > 15
    assert np.abs((seen - np.log(2) * effects["log2_fold_change"]) / error).max() < 4
    assert np.abs((seen - np.log(2) * effects["full_log2_fold_change"]) / error).max() > 10

    responses = np.ravel(adata.obsm["true_responses"].sum(axis=1))
    efficiency = adata.uns["true_guides"].set_index("guide")["efficiency"]
    responding = responses > 0
    assert responding[labels != "non-targeting"].mean() == pytest.approx(0.7, abs=0.02)
    assert np.array_equal(responses[responding], efficiency[adata.obs["guide"][responding]])


def test_a_programme_moves_the_totals():
    adata = simulate_screen(8_000, 300, 4, n_broad=2, confounding=0)
    totals = np.log(adata.obs["total_counts"]).groupby(adata.obs["target"], observed=True).mean()
    moved = totals[(totals - totals["non-targeting"]).abs() > 0.035].index
    assert set(moved) == set(adata.uns["true_broad_targets"]["target"])


@pytest.mark.parametrize(
    "settings",
    [{"founders_per_guide": 4}, {"wells_per_target": 8}, {"moi": "high", "clonal_share": 0.8}],
)
def test_families_share_their_guides_and_differ_by_the_stated_spread(settings):
    options = {"median_count": 100, "confounding": 0, "n_batches": 1, "family_spread": 0.4}
    adata = simulate_screen(4_000, 40, 4, null=True, **options, **settings)
    family = adata.obs["well"].cat.codes if "well" in adata.obs else adata.obsm["true_clones"][:, 0]
    shares = adata.to_df().div(adata.obs["total_counts"], axis=0)[family >= 0]
    spread = np.log(shares.groupby(family[family >= 0]).mean()).std().median()
    assert spread == pytest.approx(0.4, abs=0.04)
    shared = (
        adata.obs[["target"]]
        if "well" in adata.obs
        else pd.DataFrame(adata.obsm["provided_calls"].toarray())
    )
    assert (shared[family >= 0].groupby(family[family >= 0]).nunique() == 1).all(axis=None)


def test_factors_and_cell_types_move_the_genes():
    adata = simulate_screen(2_000, 20, 2, median_count=20, n_factors=2, n_cell_types=2, null=True)
    columns = dict(zip("ab", adata.obsm["true_factors"].T, strict=True))
    columns["type"] = adata.obs["cell_type"].cat.codes
    slopes = pd.DataFrame([poisson_slopes(adata, gene, columns).params for gene in adata.var_names])
    assert np.median(np.abs(slopes[["a", "b"]] - adata.varm["true_loadings"])) < 0.02
    assert 0.2 < (slopes["type"].abs() > 0.2).mean() < 0.7


@pytest.mark.parametrize("moi", ["low", "high"])
@pytest.mark.parametrize("strength", [0, 1])
def test_confounding_ties_targets_to_depth_batch_and_trait(moi, strength):
    adata = simulate_screen(8_000, 10, 10, moi=moi, confounding=strength, confounder="cycle")
    obs = adata.obs.assign(first=adata.obs["batch"] == "batch1")
    targets = adata.uns["guide_targets"]["target"].unique()[:10]
    for column in ("total_counts", "first", "cycle"):
        z = [np.corrcoef(carriers(adata, t), obs[column])[0, 1] * 8_000**0.5 for t in targets]
        assert (stats.chi2.sf(np.sum(np.square(z)), 10) < 1e-4) == bool(strength)


def test_the_layout_is_as_asked():
    low = simulate_screen(2_000, 10, 30, n_batches=40, n_control_cells=123, null=True)
    assert (low.obs["target"] == "non-targeting").sum() == 123
    assert low.obs["batch"].nunique() == 40 and low.uns["true_effects"].empty
    assert (low.uns["guides"].index[low.obsm["provided_calls"].indices] == low.obs["guide"]).all()
    high = simulate_screen(2_000, 10, 600, moi="high", guides_per_cell=12)
    assert high.obsm["provided_calls"].nnz / 2_000 == pytest.approx(12, rel=0.05)


@pytest.mark.parametrize(
    "settings",
    [
        {"null": True, "founders_per_guide": 3, "wells_per_target": 2, **BIOLOGY},
        {"moi": "high", "confounder": "cycle", "clonal_share": 0.2, **BIOLOGY},
    ],
)
def test_a_prepared_screen_survives_both_formats(tmp_path, settings):
    adata = simulate_screen(300, 50, 4, **settings)
    mx.pp.assign_guides(adata)
    mx.pp.qc(adata)
    adata.write_h5ad(tmp_path / "screen.h5ad")
    adata.write_zarr(tmp_path / "screen.zarr")
    for back in (
        anndata.read_h5ad(tmp_path / "screen.h5ad"),
        anndata.read_zarr(tmp_path / "screen.zarr"),
    ):
        assert back.uns["assignment"] == adata.uns["assignment"]
        mx.pp.assign_guides(back)
        assert (back.obsm["guide_calls"] != adata.obsm["guide_calls"]).nnz == 0
        assert list(back.obs["qc_reason"]) == list(adata.obs["qc_reason"])


@pytest.mark.parametrize(
    "settings",
    [
        {"n_cells": 0},
        {"n_genes": 2.5},
        {"moi": 28},
        {"knockdown": 70},
        {"confounder": "batch"},
        {"n_broad": 21},
        {"escapers": 20},
        {"clonal_share": 0.2},
        {"founders_per_guide": 0},
        {"wells_per_target": 2, "moi": "high"},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(mx.InputError, match=f"`{next(iter(settings))}`"):
        simulate_screen(**settings)
