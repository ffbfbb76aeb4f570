"""A later step gives its analysis' answer, whatever has been done since, or says what changed."""

import inspect
import json
import tempfile
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import sc_mxtest as mx

pytestmark = pytest.mark.filterwarnings("ignore:.*names are not unique")


def fresh():
    adata = mx.datasets.simulate_screen(900, 12, 3)
    adata.obs["size"] = np.random.default_rng(0).normal(size=adata.n_obs)
    adata.var["gene_ids"] = [f"ID{j}" for j in range(adata.n_vars)]
    mx.pp.assign_guides(adata)
    mx.pp.qc(adata)
    return adata


@pytest.fixture(scope="module")
def analysed():
    adata = fresh()
    mx.tl.spacrt(adata, covariates="size", mask_var=np.arange(12) != 11)
    return adata


def saved(adata, write="write_h5ad", read=ad.read_h5ad):
    with tempfile.TemporaryDirectory() as folder:
        with ad.settings.override(allow_write_nullable_strings=True):
            getattr(adata, write)(Path(folder) / "screen")
        return read(Path(folder) / "screen")


def changed(change):
    """An edit of a copy, from a function that makes it in place."""
    return lambda adata: (change(adata := adata.copy()), adata)[1]


def normalise(adata, keep):
    if "counts" not in adata.layers and adata.raw is None:
        if keep == "layer":
            adata.layers["counts"] = adata.X.copy()
        elif keep == "raw":
            adata.raw = adata.copy()
        adata.X = adata.X.log1p()
        adata.obs["total_counts"] = np.ravel(adata.X.sum(axis=1))


def swap_counts(adata):
    counts = adata.layers.get("counts", adata.X)
    counts = counts[np.roll(np.arange(adata.n_obs), 1)]
    adata.raw, adata.layers = None, {None: counts}


def swap_guides(adata):
    adata.obsm["guide_calls"] = adata.obsm["guide_calls"][np.roll(np.arange(adata.n_obs), 1)]


def shuffled(size):
    return np.random.default_rng(size).permutation(size)


HARMLESS = {
    "reorder cells": lambda a: a[shuffled(a.n_obs)].copy(),
    "reorder genes": lambda a: a[:, shuffled(a.n_vars)].copy(),
    "drop failed cells": lambda a: a[a.obs["qc_pass"]].copy(),
    "drop an untested gene": lambda a: a[:, a.var["gene_ids"] != "ID11"].copy(),
    "add a batch column": changed(lambda a: a.obs.__setitem__("lane", a.obs["size"] > 0)),
    "normalise, with a layer": changed(lambda a: normalise(a, "layer")),
    "normalise, with raw": changed(lambda a: normalise(a, "raw")),
    "mark the cells anew": changed(lambda a: a.obs.__setitem__("qc_pass", True)),
    "by columns": changed(lambda a: setattr(a, "X", a.X.tocsc().astype(np.float64))),
    "h5ad": saved,
    "zarr": lambda a: saved(a, "write_zarr", ad.read_zarr),
}
HARMFUL = {
    "cells are gone or renamed": lambda a: a[a.obs["size"] < 1].copy(),
    "are gone or renamed": lambda a: a[:, a.var["gene_ids"] != "ID0"].copy(),
    "gone or renamed": changed(lambda a: setattr(a, "obs_names", a.obs_names + "x")),
    "The values of '.* are not the same": changed(swap_counts),
    "covariate 'size' are not": changed(lambda a: a.obs.__setitem__("size", -a.obs["size"])),
    "'batch' is not in": changed(lambda a: setattr(a, "obs", a.obs.rename(columns={"batch": "b"}))),
    "perturbations are not": changed(swap_guides),
    "cells now fail QC": changed(lambda a: mx.pp.qc(a, umi_quantiles=(0.2, 1))),
}


def step(run, read):
    return lambda adata: (run(adata), read(adata))[1]


def bars(adata):
    first = mx.get.results(adata).iloc[0]
    ax = mx.pl.pair(adata, first["target"], first["gene"], ax=Figure().subplots())
    return pd.DataFrame([bar.get_height() for bar in ax.patches])


def interactions(adata):
    """The screen has no doubles: tests/test_differences.py edits one that has."""
    double = "+".join(adata.uns["spacrt"]["targets"][:2])
    mx.tl.interactions(adata, pairs=pd.DataFrame({"target": [double], "gene": "ID1"}))


STEPS = {
    "calibration": step(mx.tl.calibration_check, lambda a: mx.get.calibration(a).pairs),
    "power": step(mx.tl.power_check, lambda a: mx.get.power(a).pairs),
    "per_guide": step(mx.tl.per_guide, mx.get.per_guide),
    "per_group": step(lambda a: mx.tl.per_group(a, "batch"), mx.get.per_group),
    "contrast": step(
        lambda a: mx.tl.contrast(a, "batch", *sorted(set(a.obs.get("batch", "ab")))[:2]),
        lambda a: mx.get.results(a, "contrast"),
    ),
    "interactions": step(interactions, lambda a: mx.get.results(a, "interactions")),
    "detectable": step(mx.tl.detectable_knockdown, mx.get.detectable),
    "floodgate": step(
        lambda a: mx.tl.floodgate(a, discoveries="spacrt"), lambda a: mx.get.results(a, "floodgate")
    ),
    "plot": bars,
    "target_effects": step(mx.tl.target_effects, mx.get.target_effects),
    "gene_sets": step(
        lambda a: mx.tl.gene_sets(a, {"one": ["ID0", "ID1", "ID2"], "two": ["ID2", "ID5"]}),
        lambda a: mx.get.results(a, "gene_sets"),
    ),
    "responders": step(mx.tl.responders, lambda a: mx.get.responders(a, by="cell")),
}


def by_name(table):
    names = [name for name in ("group", "target", "guide", "gene", "cell") if name in table]
    table = table.astype(dict.fromkeys(names, str))
    return table.sort_values(names, ignore_index=True) if names else table


@pytest.fixture(scope="module")
def answers(analysed):
    own = mx.pp.positive_control_pairs(analysed)["gene"]
    assert analysed.var_names[11] not in set(own)
    return {name: by_name(run(analysed.copy())) for name, run in STEPS.items()}


@pytest.mark.parametrize("name", STEPS)
@settings(max_examples=4)
@given(edits=st.lists(st.sampled_from(list(HARMLESS)), min_size=2, max_size=5))
def test_ordinary_edits_change_no_answer(analysed, answers, name, edits):
    adata = analysed.copy()
    for edit in edits:
        adata = HARMLESS[edit](adata)
    pd.testing.assert_frame_equal(by_name(STEPS[name](adata)), answers[name], rtol=1e-4)


@pytest.mark.parametrize("message", HARMFUL)
@settings(max_examples=4)
@given(st.sampled_from(list(HARMLESS)), st.sampled_from(list(STEPS)))
def test_a_change_to_what_was_analysed_is_named(analysed, message, edit, name):
    adata = HARMFUL[message](analysed.copy())
    adata = HARMLESS["h5ad" if "QC" in message else edit](adata)
    with pytest.raises(mx.InputError, match=f"has changed since the analysis 'spacrt'.*{message}"):
        STEPS[name](adata)
    assert mx.get.results(adata).equals(mx.get.results(analysed))


def test_counts_that_are_gone_are_named(analysed):
    with pytest.raises(mx.InputError, match="keep them in a layer"):
        mx.tl.power_check(changed(lambda a: normalise(a, None))(analysed))


def test_genes_may_go_by_their_ids_afterwards(analysed, answers):
    adata = analysed.copy()
    adata.var = adata.var.rename_axis("symbol").reset_index().set_index("gene_ids", drop=False)
    for name in "detectable", "power", "plot":
        pd.testing.assert_frame_equal(by_name(STEPS[name](adata)), answers[name], rtol=1e-4)


def test_cells_of_one_name_are_told_apart():
    adata = fresh()
    adata.obs_names = [f"barcode{i % 400}" for i in range(adata.n_obs)]
    mx.tl.spacrt(adata)
    expected = STEPS["power"](adata)
    assert STEPS["power"](adata[adata.obs["qc_pass"]].copy()).equals(expected)


def test_each_analysis_keeps_its_own_steps(analysed):
    adata = analysed.copy()
    mx.tl.spacrt(adata, key_added="other", family="poisson")
    for key in "other", "spacrt":
        mx.tl.power_check(adata, key)
    first, second = (mx.get.power(adata, key) for key in ("spacrt", "other"))
    assert not first.pairs.equals(second.pairs)
    assert mx.get.power(saved(adata)).key == "spacrt"
    mx.tl.spacrt(adata, family="poisson")
    assert mx.get.power(adata).key == "other"
    with pytest.raises(mx.InputError, match="tl.power_check"):
        mx.get.power(adata, "spacrt")


def test_a_group_is_followed_up_without_the_other_groups(analysed):
    adata = analysed.copy()
    mx.tl.per_group(adata, "batch")
    alone = adata[adata.obs["batch"] == "batch1"].copy()
    for each in adata, alone:
        mx.tl.power_check(each, "spacrt_batch_batch1")
    assert mx.get.power(alone).pairs.equals(mx.get.power(adata).pairs)


@pytest.mark.parametrize("key", ["guides", "qc", "assignment", "true_effects", "a/b", ""])
@pytest.mark.parametrize("test", [mx.tl.spacrt, mx.tl.floodgate])
def test_a_key_replaces_only_an_analysis(analysed, test, key):
    with pytest.raises(mx.InputError, match="key_added"):
        test(analysed, key_added=key)


@pytest.mark.parametrize("edit", ["drop failed cells", "normalise, with a layer", "reorder genes"])
def test_the_report_states_what_was_used(analysed, edit, tmp_path):
    adata = analysed.copy()
    mx.pp.qc(adata, max_mito=0.5)
    mx.pp.assign_guides(adata, "threshold", min_umis=20)
    mx.report.write(HARMLESS[edit](adata), tmp_path)
    stated = json.loads((tmp_path / "settings.json").read_text())
    assert (stated["assignment"]["method"], stated["qc"]["max_mito"]) == ("maximum", 0.2)
    assert "have changed since the analysis" in (tmp_path / "report.html").read_text("utf-8")


def test_a_wrong_argument_names_the_function():
    assert list(inspect.signature(mx.tl.gcm).parameters)[:3] == ["adata", "perturbation", "control"]
    with pytest.raises(TypeError, match=r"gcm\(\) got an unexpected .* 'n_resamples'"):
        mx.tl.gcm(None, n_resamples=5)
