"""The public functions take a MuData, and their results stay on it."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib.figure import Figure

import sc_mxtest as mx

mudata = pytest.importorskip("mudata")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:mudata")


@pytest.fixture
def mdata():
    """Its guides list other cells than its genes, in another order."""
    screen = mx.datasets.simulate_screen(1_500, 20, 4)
    var = screen.uns["guide_targets"].set_index("guide").join(screen.uns["guides"])
    guides = AnnData(screen.obsm["guide_counts"], screen.obs[[]], var)[:20:-1].copy()
    genes = AnnData(screen.X, screen.obs[[]], screen.var)[:-10].copy()
    mdata = mudata.MuData({"gdo": guides, "rna": genes})
    mdata.obs["batch"] = screen.obs["batch"]
    return mdata


def analyse(data):
    mx.pp.assign_guides(data)
    mx.pp.qc(adata=data)
    mx.tl.spacrt(data)
    return data


@pytest.mark.parametrize("backed", [False, True])
def test_results_stay_on_it_and_survive_its_file(mdata, tmp_path, backed):
    expected = analyse(mx.read(mdata))
    mx.tl.calibration_check(expected)
    assert "batch (3 levels)" in expected.uns["spacrt"]["design"]["terms"]
    analyse(mdata).write_h5mu(tmp_path / "screen.h5mu")
    assert mdata["rna"].obs["assigned_target"].equals(expected.obs["assigned_target"])
    assert "batch" not in mdata["rna"].obs and "guide_counts" not in mdata["rna"].obsm
    again = mudata.read_h5mu(tmp_path / "screen.h5mu", backed=backed)
    mx.tl.calibration_check(again)
    assert mx.get.calibration(again).verdict == mx.get.calibration(expected).verdict
    for data in mdata, again, mx.read(tmp_path / "screen.h5mu"):
        pd.testing.assert_frame_equal(mx.get.results(data), mx.get.results(expected))


def test_plots_and_the_report_take_it(mdata, tmp_path):
    analyse(mdata)
    assert mx.pl.guide_counts(mdata, ax=Figure().subplots()).patches
    mx.report.write(mdata, tmp_path)
    assert len(pd.read_parquet(tmp_path / "results.parquet")) == 80


def test_calls_follow_their_guides_when_those_are_reordered_or_dropped(mdata):
    calls = mx.get.assignments(analyse(mdata)).astype(str)
    mdata.mod["gdo"] = mdata["gdo"][:, :0:-1].copy()
    kept = calls[calls["guide"].isin(mdata["gdo"].var_names)]
    assert 0 < len(kept) < len(calls)
    assert mx.get.assignments(mdata).to_numpy().tolist() == kept.to_numpy().tolist()
    mx.pp.assign_guides(mdata)
    assert set(mdata["rna"].obs["assigned_guide"]) == {*mdata["gdo"].var_names, "unassigned"}


def test_a_refusal_changes_nothing(mdata):
    mx.pp.assign_guides(mdata)
    stored = list(mdata["rna"].uns)
    with pytest.raises(mx.InputError, match="cells' names"):
        mx.tl.spacrt(mdata, mask_obs=np.ones(mdata["rna"].n_obs, bool))
    with pytest.raises(mx.InputError, match="not in `.obs`"):
        mx.tl.spacrt(mdata, covariates="absent")
    assert list(mdata["rna"].uns) == stored


def test_every_function_of_a_screen_is_adapted_and_can_be_sent_to_other_processes():
    modules = mx.pp, mx.tl, mx.get, mx.pl, mx.report
    exported = (getattr(module, name) for module in modules for name in module.__all__)
    for function in filter(inspect.isfunction, exported):
        if "adata" in inspect.signature(function).parameters:
            assert function.__code__.co_name == "adapted", function
            assert pickle.loads(pickle.dumps(function)) is function
