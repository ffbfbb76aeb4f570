import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sc_mxtest as mx
from sc_mxtest._checks.negative_controls import find_excess


def simulated(n_cells=4_000, **settings):
    adata = mx.datasets.simulate_screen(n_cells, 100, 10, **settings)
    mx.pp.assign_guides(adata, "provided")
    return adata


def checked(adata, *arguments, check=None, **options):
    mx.tl.spacrt(adata, *arguments, **options)
    mx.tl.calibration_check(adata, **check or {})
    return mx.get.calibration(adata)


def thin(adata, cells, genes, kept):
    counts = adata.X.toarray().astype(int)
    block = np.ix_(np.asarray(cells), np.asarray(genes))
    counts[block] = np.random.default_rng(0).binomial(counts[block], kept)
    adata.X = sparse.csr_matrix(counts, dtype=np.float32)


def findings(check, *columns):
    return list(check.columns.set_index("column")["finding"][list(columns)])


def abundant(adata, n):
    return adata.var_names.isin(adata.var["true_mean"].iloc[:-2].nlargest(n).index)


@pytest.mark.parametrize("moi", ["low", "high"])
def test_a_confounder_fails_is_named_and_its_remedy_passes(moi):
    adata = simulated(moi=moi, confounder="cell cycle")
    adata.obs["noise"] = np.random.default_rng(1).normal(size=adata.n_obs)
    check = checked(adata)
    assert check.outcome == "failed" and not check.passed and str(check).startswith("Failed")
    assert "covariates=['cell cycle']" in check.verdict
    assert list(check.columns.query("confounds")["column"]) == ["cell cycle"]
    assert "noise" not in set(check.columns["column"])
    check = checked(adata, covariates=["cell cycle"])
    assert check.passed and check.guides.empty and "cell cycle" not in check.verdict


def test_the_remedy_extends_a_formula():
    check = checked(simulated(confounder="cell cycle"), formula="~ log_umis + batch")
    assert check.columns["argument"][0] == "formula='~ log_umis + batch + `cell cycle`'"


@pytest.mark.parametrize("numbered", [False, True])
def test_a_factor_left_out_is_named(numbered):
    adata = simulated(n_batches=8, confounding=2)
    batch = adata.obs.pop("batch")
    thin(adata, batch.cat.codes % 2 == 0, abundant(adata, 40), 0.5)
    adata.obs["line"] = batch.cat.codes if numbered else batch
    check = checked(adata)
    assert check.outcome == "failed" and "covariates=['line']" in check.verdict
    assert checked(adata, covariates=["line"]).passed


@pytest.mark.parametrize("moi", ["low", "high"])
def test_an_unrecorded_confounder_fails_on_the_control_pairs(moi):
    adata = simulated(moi=moi, confounder="hidden", confounding=1.5)
    del adata.obs["hidden"]
    check = checked(adata)
    assert not check.passed and "No .obs column explains" in check.verdict


def test_labels_without_guides_still_show_a_confounder():
    adata = simulated(confounder="cycle")
    del adata.obs["guide"]
    check = checked(adata, "target", control="non-targeting")
    assert not check.passed and "'cycle'" in check.verdict and "random sets" in check.verdict
    check = checked(adata, "target", control="non-targeting", covariates=["cycle"])
    assert check.outcome == "inconclusive" and not check.columns["confounds"].any()


def test_a_column_that_a_target_changes_is_inconclusive_unless_it_is_known():
    adata = simulated(null=True)
    changed = (adata.obs["target"] == adata.obs["target"].cat.categories[0]).to_numpy()
    state = changed * 3 + np.random.default_rng(0).normal(size=adata.n_obs) > 1.5
    thin(adata, state, abundant(adata, 30), 0.5)
    for name in "cell_state", "leiden_like", "response", "leiden":
        adata.obs[name] = np.where(state, "stressed", "resting")
    adata.obs["class"] = np.where(adata.obs["target"] == "non-targeting", "NT", "KO")
    check = checked(adata)
    unknown = ["cell_state", "leiden_like", "response"]
    assert findings(check, *unknown) == ["undecided"] * 3
    assert findings(check, "leiden", "class", "target") == ["effect", "labels", "labels"]
    assert check.outcome == "inconclusive" and not check.passed
    assert "covariates=['response']" in check.verdict and "ignore=['response']" in check.verdict
    assert checked(adata, check={"ignore": unknown}).passed


def test_a_confounder_is_found_however_it_is_written():
    adata, rng = simulated(6_000, null=True), np.random.default_rng(0)
    leaning = adata.obs["target"].isin(adata.obs["target"].cat.categories[:4])
    second = rng.random(adata.n_obs) < np.where(leaning, 0.8, 0.3)
    thin(adata, second, abundant(adata, 30), 0.4)
    score, gap = second + rng.normal(0, 0.1, adata.n_obs), rng.random(adata.n_obs) < 0.02
    written = {
        "HTO_classification": np.where(gap, None, np.where(second, "B", "A")),
        "only if so": np.where(second, "yes", None),
        "one number": np.where(second, 1.0, np.nan),
        "nullable": pd.array(np.where(gap, None, second), "boolean"),
        "score with gaps": np.where(gap, np.nan, score),
        "score with a typo": np.r_[1e6, score[1:]],
        "score as text": score.astype(str),
        "numbered pools": 2 * rng.integers(30, size=adata.n_obs) + second,
        "many pools": (2 * rng.integers(160, size=adata.n_obs) + second).astype(str),
        "day": pd.to_datetime(np.where(second, "2024-03-01", "2024-05-01")),
    }
    adata.obs = adata.obs.assign(**written, barcode=adata.obs_names, empty=np.nan)
    check = checked(adata)
    assert check.outcome == "inconclusive"
    assert set(check.columns.query("confounds")["column"]) == set(written)
    notes = check.columns.set_index("column")["note"]
    assert "missing" in notes["score with gaps"] and "category" in notes["numbered pools"]


@pytest.mark.parametrize("wells", [1, 2])
def test_wells_under_an_unusual_name_do_not_pass(wells):
    adata = simulated(wells_per_target=wells)
    adata.obs["dish"] = adata.obs.pop("well").cat.codes
    check = checked(adata)
    assert check.outcome == "inconclusive" and findings(check, "dish") == ["undecided"]
    assert ("without replicates" if wells == 1 else "random_effect='dish'") in check.verdict
    if wells == 2:
        assert checked(adata, random_effect="dish").passed
        del adata.obs["guide"]  # The control wells stand in for the guides.
        assert checked(adata, "target", control="non-targeting", random_effect="dish").passed


def test_founders_fail_only_without_the_random_effect():
    adata = simulated(6_000, founders_per_guide=4, family_spread=0.3)
    adata.obs["lineage"] = adata.obsm["true_clones"]
    check = checked(adata, random_effect=None)
    assert check.outcome == "failed" and "random_effect='lineage'" in check.verdict
    check = checked(adata)
    assert check.passed and check.guides.empty

    # Founders make a score differ between control guides, but far less than its target does.
    genes = abundant(adata, 30) & (np.arange(adata.n_vars) % 2 == 0)
    thin(adata, adata.obs["target"] == adata.obs["target"].cat.categories[0], genes, 0.15)
    adata.obs["score"] = np.log1p(adata.X[:, genes].toarray()).mean(axis=1)
    row = checked(adata).columns.set_index("column").loc["score"]
    assert row["predicts_controls"] and row["finding"] == "undecided"

    thin(adata, adata.obs["guide"] == "non-targeting_g3", abundant(adata, 10), 0.05)
    assert list(checked(adata).guides["guide"]) == ["non-targeting_g3"]


def test_a_covariate_that_a_wild_value_ruins_is_named():
    adata = simulated(confounder="cycle", confounding=1.5)
    cell = adata.obs_names[adata.obs["target"] == "non-targeting"][0]
    adata.obs.loc[cell, "cycle"] = -99_999
    adata.obs["skewed"] = np.exp(np.random.default_rng(0).normal(size=adata.n_obs))
    check = checked(adata, covariates=["cycle", "skewed"])
    assert check.outcome == "failed" and "'cycle' is ruined" in check.verdict
    assert repr(cell) in check.verdict and "skewed" not in check.verdict
    assert checked(adata, covariates=["cycle"], mask_obs=adata.obs_names != cell).passed


@pytest.mark.parametrize("layout", ["two targets lean to one", "each target is in one"])
def test_a_confounder_that_spares_the_control_guides_does_not_pass(layout):
    adata = mx.datasets.simulate_screen(12_000, 100, 40, n_control_guides=2, null=True)
    target = adata.obs["target"].cat.codes.to_numpy()
    share = np.where(target < 2, 0.95, 0.5) if "lean" in layout else target % 2
    share = np.where(adata.obs["target"] == "non-targeting", 0.5, share)
    second = np.random.default_rng(0).random(adata.n_obs) < share
    thin(adata, second, abundant(adata, 30), 0.3)
    adata.obs["pool"] = np.where(second, "B", "A")
    check = checked(adata, "target", control="non-targeting")
    assert not check.passed and "covariates=['pool']" in check.verdict


@pytest.mark.parametrize("how", ["calls", "column", "named column", "control labels", "table"])
def test_a_control_guide_with_an_effect_is_named(how):
    adata, bad = simulated(), "non-targeting_g3"
    gene = adata.var["true_mean"].iloc[:-2].idxmax()
    thin(adata, adata.obs["guide"] == bad, adata.var_names == gene, 0.2)
    controls = [name for name in adata.obs["guide"].unique() if name.startswith("non-")]
    adata.obsm["table"] = pd.get_dummies(adata.obs["guide"])
    if how not in ("calls", "column"):
        adata.obs["barcode"] = adata.obs.pop("guide")
    check = {
        "calls": lambda: checked(adata),
        "column": lambda: checked(adata, "target", control="non-targeting"),
        "named column": lambda: checked(
            adata, "target", control="non-targeting", check={"guide": "barcode"}
        ),
        "control labels": lambda: checked(adata, "barcode", control=controls),
        "table": lambda: checked(adata, "table", control=controls),
    }[how]()
    assert check.guides[["guide", "top_gene"]].to_numpy().tolist() == [[bad, gene]]
    assert check.passed and bad in check.verdict


def test_low_moi_controls_are_never_compared_with_perturbed_cells():
    adata = simulated()
    thin(adata, adata.obs["target"] != "non-targeting", abundant(adata, 30), 0.5)
    assert checked(adata, control_group="complement").passed


def test_the_control_pairs_match_the_analysis_in_number_and_size():
    adata = simulated()
    check = checked(adata)
    assert len(check.pairs) == 1_000
    typical = mx.get.results(adata)["n_treated"].median()
    assert check.pairs["n_treated"].median() == pytest.approx(typical, rel=0.2)
    assert check.pairs["p_value"].lt(0.5).mean() == pytest.approx(0.5, abs=0.1)
    assert len(checked(adata, check={"max_pairs": 30}).pairs) == 30
    assert checked(adata, pairs=mx.pp.positive_control_pairs(adata).head(1)).passed


@pytest.mark.parametrize(("moi", "outcome"), [("low", "inconclusive"), ("high", "passed")])
def test_one_control_guide_shows_confounding_only_at_high_moi(moi, outcome):
    assert checked(simulated(moi=moi, n_control_guides=1)).outcome == outcome


@pytest.mark.parametrize("n_pairs", [300, 30_000])
def test_the_rule_spares_uniform_p_values_and_catches_inflated_ones(n_pairs):
    from scipy.special import ndtr

    rng = np.random.default_rng(0)

    def failures(spread):
        draws = 2 * ndtr(-np.abs(rng.normal(0, spread, (100, n_pairs))))
        tables = (pd.DataFrame({"p_value": p, "gene": np.arange(n_pairs)}) for p in draws)
        return sum(find_excess(table, 1) is not None for table in tables)

    assert failures(1) <= 2
    assert failures(1.8 if n_pairs < 1_000 else 1.2) >= 98


def test_another_method_is_checked_with_its_own_settings():
    adata = simulated(2_000)
    mx.tl.gcm(adata, alternative="greater", mask_obs=adata.obs["batch"] != "batch1")
    mx.tl.calibration_check(adata, "gcm")
    mx.tl.power_check(adata, "gcm")
    pairs = mx.get.calibration(adata).pairs.dropna()
    assert ((pairs["p_value"] < 0.5) == (pairs["statistic"] > 0)).all()
    assert mx.get.power(adata).n_found == 0
    expected = mx.get.results(adata, "gcm").groupby("target", observed=True)["n_treated"].first()
    assert list(mx.get.power(adata).pairs["n_treated"]) == list(expected)


def test_the_power_check_finds_knockdowns_and_names_the_misses():
    adata = simulated()
    mx.tl.spacrt(adata)
    mx.tl.power_check(adata)
    power = mx.get.power(adata)
    assert (power.n_found, power.n_pairs) == (10, 10)
    assert 2 ** power.pairs["log2_fold_change"].median() == pytest.approx(0.3, abs=0.05)
    adata = simulated(null=True)
    mx.tl.spacrt(adata)
    mx.tl.power_check(adata)
    assert mx.get.power(adata).n_found <= 1 and "Not found: 'GENE" in mx.get.power(adata).verdict


@pytest.mark.parametrize("step", [mx.tl.calibration_check, mx.tl.power_check])
@pytest.mark.parametrize("change", ["subset", "qc", "assignment"])
def test_changed_cells_are_noticed(step, change):
    adata = simulated(1_000)
    mx.tl.spacrt(adata)
    if change == "subset":
        adata = adata[1:].copy()
    else:
        mx.pp.qc(adata) if change == "qc" else mx.pp.assign_guides(adata, "maximum")
    with pytest.raises(mx.InputError, match="changed since the analysis"):
        step(adata)


def test_a_check_that_cannot_run_says_why_and_stores_nothing():
    adata = simulated(1_000, n_control_guides=0, n_enhancers=10)
    with pytest.raises(mx.InputError, match=r"Run `mx\.tl\.spacrt` first"):
        mx.tl.calibration_check(adata)
    mx.tl.spacrt(adata)
    with pytest.raises(mx.InputError, match="cells with a control guide"):
        mx.tl.calibration_check(adata)
    with pytest.raises(mx.InputError, match="positive controls as `pairs`"):
        mx.tl.power_check(adata)
    with pytest.raises(mx.InputError, match=r"Run `mx\.tl\.power_check`"):
        mx.get.power(adata)
    assert not adata.uns["spacrt"]["follow_ups"]


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
def test_follow_ups_survive_files_but_not_a_new_analysis(tmp_path):
    adata = simulated(2_000)
    mx.tl.spacrt(adata)
    for step in "calibration_check", "power_check", "per_guide", "detectable_knockdown":
        getattr(mx.tl, step)(adata)
    adata.obs["arm"] = np.where(adata.obs["batch"] == "batch1", "IFN/LPS", "ifn lps")
    mx.tl.per_group(adata, "arm")
    adata.write_h5ad(tmp_path / "screen.h5ad")
    adata.write_zarr(tmp_path / "screen.zarr")
    backed = anndata.read_h5ad(tmp_path / "screen.h5ad", backed="r")
    for back in backed, anndata.read_zarr(tmp_path / "screen.zarr"):
        assert mx.get.calibration(back).verdict == mx.get.calibration(adata).verdict
        assert mx.get.power(back).n_found == 10
        for getter in mx.get.guide_agreement, mx.get.group_agreement, mx.get.detectable:
            np.testing.assert_equal(
                *(getter(a).select_dtypes("number").values for a in (back, adata))
            )
    mx.tl.calibration_check(backed, store=tmp_path / "store")
    assert mx.get.calibration(backed).verdict == mx.get.calibration(adata).verdict

    mx.tl.spacrt(adata, formula="~ log_umis")
    assert "calibration" not in adata.uns["spacrt"]["follow_ups"]
    with pytest.raises(mx.InputError, match="since it was last run"):
        mx.get.calibration(adata)


@pytest.mark.parametrize(("name", "n_pairs"), [("papalexi", 9), ("gasperini", 10)])
def test_real_screens_pass_and_show_nine_knockdowns(shared, name, n_pairs):
    adata = mx.read(shared / "data" / f"{name}.h5mu")
    mx.pp.assign_guides(adata)
    mx.pp.qc(adata)
    check = checked(adata)
    assert check.passed and check.n_discoveries <= 1
    mx.tl.power_check(adata)
    assert (mx.get.power(adata).n_found, mx.get.power(adata).n_pairs) == (9, n_pairs)
    if name == "papalexi":
        assert "'bio_rep'" in checked(adata, formula="~ log_umis + log_genes").verdict
        counts = adata[:, ["STAT1", "PSMB9", "UBE2L6", "JAK2"]].X.toarray()
        totals = adata.obs[["total_counts"]].to_numpy()
        adata.obs["IFN_response"] = np.log1p(100 * counts / (totals + 1)).mean(1)
        adata.obs["library size"] = np.log1p(adata.obs["total_counts"])
        check = checked(adata)
        assert check.outcome == "inconclusive"
        assert list(check.columns.query("confounds")["column"]) == ["IFN_response"]


@pytest.mark.parametrize("name", ["papalexi", "gasperini"])
def test_the_mixture_shows_real_knockdowns_as_well_as_any_method(shared, name):
    adata = mx.read(shared / "data" / f"{name}.h5mu")
    rivals = [{"method": "threshold", "min_umis": least} for least in (3, 5, 10)]
    if name == "papalexi":
        rivals += [{}, {"calls": shared / "reference" / "sceptre_assignments_mixture.csv.gz"}]

    def strength(options):
        mx.pp.assign_guides(adata, **options)
        mx.tl.spacrt(adata, pairs=mx.pp.positive_control_pairs(adata))
        return np.sqrt(-mx.get.results(adata)["log10_p"]).sum()

    assert strength({"method": "mixture"}) >= 0.98 * max(map(strength, rivals))


def test_an_analysis_of_scores_is_checked_too():
    adata = simulated(2_000, confounder="cycle")
    noise = np.random.default_rng(1).normal(size=(adata.n_obs, 4))
    scores = noise + adata.obs[["cycle"]].to_numpy()
    adata.obsm["scores"] = pd.DataFrame(scores, adata.obs_names, list("abcd"))
    check = checked(adata, response="scores", family="gaussian")
    assert not check.passed and "covariates=['cycle']" in check.verdict
    mx.tl.per_guide(adata, max_q=1)
    assert len(mx.get.guide_agreement(adata)) == 40
    adata.obs[list("abcd")] = scores
    assert checked(adata, response=list("abcd"), family="gaussian", covariates=["cycle"]).passed


@pytest.mark.parametrize("moi", ["low", "high"])
def test_another_tools_calls_are_no_confounders(moi):
    adata, rng = simulated(moi=moi), np.random.default_rng(1)
    top = np.ravel(adata.obsm["guide_counts"].argmax(axis=1))
    top = np.where(rng.random(len(top)) < 0.03, rng.permutation(top), top)
    theirs = adata.uns["guide_targets"].iloc[top].set_axis(adata.obs_names).copy()
    theirs[np.ravel(adata.obsm["guide_counts"].max(axis=1).toarray()) < 5] = "none"
    adata.obs["guide_ID"], adata.obs["gene_target"] = theirs["guide"], theirs["target"]
    adata.obs["crispr"] = np.where(theirs["target"] == "non-targeting", "NT", "Perturbed")
    mx.pp.assign_guides(adata, "threshold")
    assert checked(adata).passed


def test_genes_that_the_controls_lack_are_not_blamed_on_the_design():
    adata = mx.datasets.simulate_screen(600, 5, 2)
    adata.obs["score"] = (adata.obs["target"] != "non-targeting") * np.arange(600.0)
    mx.tl.spacrt(adata, "target", response="score", family="gaussian")
    with pytest.raises(mx.InputError, match="do not vary among the control cells"):
        mx.tl.calibration_check(adata)


def test_the_total_that_is_the_depth_is_not_offered_as_a_covariate(shared):
    check = checked(mx.read(shared / "data/norman2019_hvg.h5ad"), "perturbation")
    assert not {"total_umis", "total_genes"} & set(check.columns["column"])


def test_a_verdict_names_an_analysis_that_is_not_the_default():
    adata = simulated(1_000)
    assert "spacrt" not in str(checked(adata))
    assert "'other'" in str(checked(adata, key_added="other", check={"key": "other"}))
