"""Antibody counts and scores as responses, from the files to the command line."""

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy import sparse

import sc_mxtest as mx
from sc_mxtest.cli import main

KEY = "protein_counts"
RNA_DEPTH = "~ log_umis + log_genes + batch"


def stained(n_proteins=20, seed=0):
    """One target is stained 1.3 times as deeply, and another lowers the commonest protein."""
    adata, rng = mx.datasets.simulate_screen(4_000, 20, 4), np.random.default_rng(seed)
    deep, lowering = mx.pp.positive_control_pairs(adata)["target"][:2]
    levels = np.sort(np.exp(rng.normal(3, 1, n_proteins)))[::-1]
    # A state of the cell raises half of the proteins, so they do not follow the total alike.
    state = np.outer(rng.normal(0, 0.5, adata.n_obs), np.arange(n_proteins) % 2)
    mean = levels * np.exp(rng.normal(0, 0.4, (adata.n_obs, 1)) + state)
    mean[adata.obs["target"] == deep] *= 1.3
    mean[adata.obs["target"] == lowering, 0] *= 0.25
    counts = rng.poisson(mean * rng.gamma(8, 1 / 8, mean.shape)).astype(np.float32)
    adata.obsm[KEY] = pd.DataFrame(counts, adata.obs_names, [f"CD{j}" for j in range(n_proteins)])
    return adata, deep, lowering


@pytest.fixture(scope="module")
def analysed():
    adata, deep, lowering = stained()
    mx.tl.spacrt(adata, "target", response=KEY)
    return adata, deep, lowering


def test_deeper_staining_is_no_effect_and_one_lowered_protein_moves_no_other(analysed):
    adata, deep, lowering = analysed
    results = mx.get.results(adata).set_index(["target", "gene"])
    assert results.loc[(lowering, "CD0"), "log2_fold_change"] == pytest.approx(-2, abs=0.15)
    others = results.drop((lowering, "CD0"))
    assert others["p_value"].min() > 0.01 / len(others)
    assert abs(others.loc[deep, "log2_fold_change"]).max() < np.log2(1.3) / 2
    adata = adata.copy()
    mx.tl.spacrt(adata, "target", response=KEY, formula=RNA_DEPTH)
    assert len(mx.get.results(adata, target=deep, max_q=0.1)) == 20


def test_a_formula_names_the_term_and_chosen_proteins_keep_the_panels_depth(analysed):
    adata, _, lowering = analysed
    adata, pair = adata.copy(), pd.DataFrame({"target": [lowering], "gene": ["CD3"]})
    formula = f"{RNA_DEPTH} + log_protein_depth"
    mx.tl.spacrt(adata, "target", response=KEY, formula=formula, pairs=pair, key_added="one")
    expected = mx.get.results(adata, target=lowering, gene="CD3")["log2_fold_change"].item()
    assert mx.get.results(adata, "one")["log2_fold_change"].item() == pytest.approx(
        expected, abs=1e-3
    )


def test_later_steps_have_the_pinned_depth(analysed, tmp_path):
    analysed[0][::-1].copy().write_h5ad(tmp_path / "screen.h5ad")
    adata, lowering = mx.read(tmp_path / "screen.h5ad"), analysed[2]
    expected = mx.get.results(adata)
    mx.tl.power_check(adata, pairs=expected)
    np.testing.assert_allclose(
        mx.get.power(adata).pairs["log10_p"], expected["log10_p"], 1e-4, 1e-4
    )
    bars = mx.pl.pair(adata, lowering, "CD0", ax=Figure().subplots()).containers[1]
    treated = adata.obsm[KEY]["CD0"][adata.obs["target"] == lowering]
    assert bars.get_label() == f"{len(treated):,} treated (mean {treated.mean():.3g})"
    adata.obsm[KEY]["CD7"] += 1
    with pytest.raises(mx.InputError, match="'CD7' are not the same"):
        mx.tl.calibration_check(adata)


def test_too_few_proteins_for_a_depth_are_named(caplog):
    adata = stained(2)[0]
    mx.tl.gcm(adata, "target", response=KEY)
    assert "The depth of 'protein_counts' is not in the design" in caplog.text


@pytest.mark.parametrize("layout", ["features", "lanes", "modality"])
def test_read_keeps_the_antibodies(tmp_path, layout):
    rng, cells = np.random.default_rng(0), pd.DataFrame(index=list("abcd"))
    counts = rng.poisson(9, (4, 6)).astype(np.float32)
    var = pd.DataFrame(index=["CD4", "ACTB", "CD4", "TCR a/b", "CD8", "tag"])
    var["feature_types"] = (
        ["Gene Expression"] * 2 + ["Antibody Capture"] * 3 + ["Multiplexing Capture"]
    )
    with pytest.warns(UserWarning, match="not unique"):
        source = AnnData(sparse.csr_matrix(counts), cells, var)
    expected = counts[:, 2:5].copy()
    if layout == "lanes":
        source, expected = [source, source], np.vstack([expected, expected])
    elif layout == "modality":
        mudata = pytest.importorskip("mudata")
        normalised = AnnData(-expected, cells, var[2:5][[]], layers={"counts": expected.copy()})
        modalities = {"rna": AnnData(counts[:, :2], cells), "ADT": normalised[:0:-1].copy()}
        mudata.MuData(modalities).write_h5mu(source := tmp_path / "screen.h5mu")
        expected[0] = np.nan
    mx.read(source).write_h5ad(tmp_path / "screen.h5ad")
    adata = anndata.read_h5ad(tmp_path / "screen.h5ad")
    assert adata.n_vars == 2 and list(adata.obsm[KEY]) == ["CD4", "TCR a_b", "CD8"]
    np.testing.assert_array_equal(adata.obsm[KEY], expected)


@pytest.mark.parametrize("options", [[KEY], ["one, two", "--family", "gaussian"]])
def test_the_command_line_tests_them(analysed, tmp_path, options):
    adata = analysed[0].copy()
    adata.obs[["one", "two"]] = np.log1p(adata.obsm[KEY][["CD0", "CD1"]].to_numpy())
    adata.write_h5ad(tmp_path / "screen.h5ad")
    line = [
        "run",
        str(tmp_path / "screen.h5ad"),
        "--out",
        str(tmp_path),
        "--perturbation",
        "target",
    ]
    result = CliRunner().invoke(main, [*line, "--response", *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    if options != [KEY]:
        mx.tl.spacrt(adata, "target", response=["one", "two"], family="gaussian")
    expected = mx.get.results(adata)
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "results.parquet")[list(expected)], expected
    )
    refused = CliRunner().invoke(main, [*line, "--response", *options, "--detectable"])
    assert "--detectable does not apply to a --response" in refused.output
