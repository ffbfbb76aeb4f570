"""Whole targets: whether they act, their matrix of effects, their gene sets and responders."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import sparse, stats
from sklearn.metrics import roc_auc_score

import sc_mxtest as mx
from sc_mxtest._core.null.quadratic import Pool
from sc_mxtest._record.answers import TargetFdr
from sc_mxtest._record.fdr import FdrCurve
from sc_mxtest.cli import main

LABELS = {"perturbation": "target", "control": "non-targeting"}
SIZES = [200, 200, 30, 200, 200, 2] + [60] * 14
BROAD = np.arange(0, 240, 4)


def screen_of(counts, codes):
    labels = np.where(codes < 0, "non-targeting", np.char.mod("T%02d", codes))
    obs = pd.DataFrame({"target": labels}, [f"cell{i}" for i in range(len(codes))])
    obs["guide"] = obs["target"] + np.char.mod("_%d", np.arange(len(codes)) % 2)
    var = pd.DataFrame(index=["T03", *(f"G{j}" for j in range(1, counts.shape[1]))])
    return ad.AnnData(sparse.csr_matrix(counts, dtype="f4"), obs, var)


@pytest.fixture(scope="module")
def screen():
    """T00 to T02 change the same genes, T01 in 60% of its cells. T03 lowers its own gene, and T04
    moves every gene a little. Genes 200 to 229 are correlated."""
    rng = np.random.default_rng(0)
    codes = np.append(np.repeat(np.arange(len(SIZES)), SIZES), np.full(500, -1))
    responds = (codes != 1) | (np.arange(len(codes)) % 10 < 6)
    lfc = np.zeros((len(SIZES) + 1, 240))
    lfc[:3, BROAD[1:]], lfc[3, 0] = rng.choice([-1.0, 0.75], len(BROAD) - 1), -2
    lfc[4] = rng.choice([-0.07, 0.07], 240)
    level = rng.normal(0.5, 0.6, 240) + rng.normal(0, 0.3, (len(codes), 1))
    level[:, 200:230] += rng.normal(0, 0.3, (len(codes), 1))
    mean = np.exp(level) * 2 ** (lfc[codes] * responds[:, None])
    adata = screen_of(rng.poisson(rng.gamma(10, mean / 10)), codes)
    adata.obs["responds"], adata.uns["truth"] = responds, lfc[:-1]
    mx.tl.spacrt(adata, **LABELS)
    mx.tl.target_effects(adata)
    mx.tl.responders(adata)
    mx.tl.gene_sets(adata, sets_of(adata))
    return adata


def sets_of(adata):
    names, lfc = adata.var_names, adata.uns["truth"][0]
    return {
        "down": list(names[lfc < 0]),
        "signed": dict(zip(names[BROAD[1:]], lfc[BROAD[1:]], strict=True)),
        "correlated": [name for name in names[200:230] if name not in names[BROAD]],
        "absent": ["NOPE"],
    }


def test_targets_that_act_are_found_and_measured(screen):
    table = mx.get.target_effects(screen)
    assert list(table["target"]) == [f"T{k:02}" for k in range(len(SIZES))]
    assert (table["q_value"][:5] < 0.01).all() and (table["q_value"][6:] < 0.1).sum() <= 2
    assert table["p_diffuse"][4] < 1e-4 < table["p_sparse"][4]
    assert table["own_gene_lfc"][3] == pytest.approx(-2, abs=0.4)
    assert table["own_gene_lfc"].count() == 1
    true_impact = np.mean(screen.uns["truth"][0] ** 2)
    assert list(table["impact"][[0, 2]]) == pytest.approx([true_impact] * 2, rel=0.3)
    assert table["impact"][6:].abs().max() < 0.02
    assert table["status"][5] == "too_few_cells" and np.isnan(table["p_value"][5])
    tested = table.dropna(subset="p_value")
    expected = stats.false_discovery_control(tested["p_value"])
    np.testing.assert_allclose(tested["q_value"], expected, rtol=1e-3)


def test_genes_up_and_down_are_those_of_the_results(screen):
    table, results = mx.get.target_effects(screen), mx.get.results(screen)
    found = results[results["q_in_target"] <= 0.1]
    for name, sign in ("n_up", 1), ("n_down", -1):
        counts = found[found["statistic"] * sign > 0]["target"].value_counts(sort=False)
        assert list(table[name]) == list(counts)
    assert table["n_down"][0] >= np.sum(screen.uns["truth"][0] < 0)
    assert pd.concat(mx.get.result_chunks(screen)).equals(results)
    assert mx.get.results(screen, target="T03")["q_in_target"].min() < 1e-10


@given(st.integers(0, 10**6), st.floats(0.01, 0.9))
def test_q_in_target_is_benjamini_and_bogomolovs_procedure(seed, level):
    rng = np.random.default_rng(seed)
    log10_p = np.log10(rng.random((6, 8)) ** rng.integers(1, 6, (6, 1))).astype("f4")
    q_targets = stats.false_discovery_control(rng.random(6) ** 3)
    fdr = TargetFdr.of([FdrCurve.of(row.copy()) for row in log10_p], q_targets)
    chosen = q_targets <= level
    within = stats.false_discovery_control(10 ** log10_p.astype(float), axis=1)
    expected = chosen[:, None] & (within <= level * chosen.mean())
    found = fdr.q_values(np.repeat(np.arange(6), 8), log10_p.ravel()) <= level
    assert np.array_equal(found, expected.ravel())


@pytest.mark.parametrize("n", [15, 100])
def test_the_law_of_u_is_that_of_resampling_beside_a_rare_cell_type(n):
    rng = np.random.default_rng(n)
    cells = rng.normal(size=(1500, 60)) + 2 * (rng.random((1500, 1)) < 0.05)
    cells = (cells - cells.mean(axis=0)).astype("f4")
    pool, norms = Pool.of(cells @ cells.T), np.vecdot(cells, cells)
    sums, own, draws = np.zeros((30_000, 60), "f4"), 0, rng.integers(1500, size=(n, 30_000))
    for drawn in draws:
        sums, own = sums + cells[drawn], own + norms[drawn]
    scaled = (np.vecdot(sums, sums) - own) / np.sqrt(2 * n * (n - 1))
    for level in 0.3, 0.02, 0.002:
        given = np.quantile(scaled, 1 - level), np.full(1500, 1 / 1500), np.array([n, 0.0])
        found = np.mean([np.exp(pool.test(*given, rng)[1]) for _ in range(6)])
        assert 0.65 < found / level < 1.5


@pytest.mark.parametrize(
    "world",
    [
        {"wells_per_target": 2},
        {"founders_per_guide": 4},
        {"moi": "high", "clonal_share": 0.3, "n_factors": 3},
    ],
)
def test_wells_and_clones_are_no_effect(world):
    adata = mx.datasets.simulate_screen(4000, 150, 30, null=True, family_spread=0.25, **world)
    mx.pp.assign_guides(adata)
    shares = []
    for random_effect in "auto", None:
        mx.tl.spacrt(adata, random_effect=random_effect)
        mx.tl.target_effects(adata)
        p_values = mx.get.target_effects(adata)["p_diffuse"]
        assert p_values.notna().all()
        shares.append(np.mean(p_values < 0.01))
    assert shares[0] <= 2 / 30 and shares[1] > 0.4


def test_a_target_does_not_inherit_the_effect_of_its_companion(screen):
    adata = screen[screen.obs["target"] != "T05"].copy()
    carried = pd.get_dummies(adata.obs["target"])[["T00", "T06", "T07"]]
    carried["T06"] |= carried["T00"] & (np.arange(adata.n_obs) % 2 == 0)
    adata = adata[carried.any(axis=1) | (adata.obs["target"] == "non-targeting")].copy()
    adata.obsm["carried"] = carried.loc[adata.obs_names].astype(int)
    mx.tl.spacrt(adata, "carried")
    mx.tl.target_effects(adata)
    table = mx.get.target_effects(adata).set_index("target")
    assert table["p_diffuse"]["T00"] < 1e-10 and np.isnan(table["p_diffuse"]["T06"])


def test_the_matrix_of_effects(screen):
    effects, results = mx.get.effects(screen), mx.get.results(screen)
    assert "T05" not in effects.obs_names and np.isfinite(effects.X).all()
    for layer, column in {"lfc": "log2_fold_change", "se": "lfc_se", "q": "q_value"}.items():
        table = results.pivot(index="target", columns="gene", values=column)
        np.testing.assert_allclose(effects.layers[layer], table.loc[effects.obs_names], 1e-6, 1e-38)
    own = results.query("target == 'T06'")["p_value"]
    np.testing.assert_allclose(2 * stats.norm.sf(np.abs(effects["T06"].layers["z"][0])), own, 1e-4)
    truth = np.delete(screen.uns["truth"], 5, axis=0)
    assert np.mean((effects.X - truth) ** 2) < np.mean((effects.layers["lfc"] - truth) ** 2) / 4
    similarity, null = effects.obsp["similarity"], np.triu_indices(14, 1)
    assert similarity[0, 1] > 0.85 and similarity[0, 2] > 0.7
    assert np.corrcoef(effects.layers["z"][5:])[null].mean() > 0.07
    assert abs(similarity[5:, 5:][null].mean()) < 0.03
    assert np.array_equal(mx.get.effects(screen, target=["T02"]).X, effects["T02"].X)


def test_gene_sets(screen):
    results = mx.get.results(screen, "gene_sets").set_index(["gene", "target"])
    assert results["effect"]["down", "T00"] < -2 and results["effect"]["signed", "T00"] > 2
    assert results["q_value"]["down", "T02"] < 1e-6
    assert stats.kstest(results["p_value"]["correlated"][6:], "uniform").pvalue > 0.01
    assert set(results["status"]["absent"]) == {"no_measured_gene"}
    assert screen.uns["gene_sets"]["source"] == screen.uns["spacrt"]["digest"]


def test_sets_in_every_form(tmp_path):
    expected = mx.io.read_gene_sets({"A": ["X", "Y", "X"], "B b": {"Y"}})
    gmt = "\ufeffA\thttp://x\tX\t Y\t\t\r\n\r\nB b\t\tY,1.0\r\n"
    (tmp_path / "sets.GMT").write_text(gmt, "utf-8", newline="")
    (tmp_path / "sets.csv").write_text(
        "My sets\nSource;Target;Weight\nA;X;1,0\n;;\nA;Y;1\nB b;Y;1\n"
    )
    for source in tmp_path / "sets.GMT", tmp_path / "sets.csv", expected[["source", "target"]]:
        pd.testing.assert_frame_equal(
            mx.io.read_gene_sets(source).astype(str), expected.astype(str)
        )


@pytest.mark.parametrize(
    ("sets", "options", "cause"),
    [
        ({"A": ["NOPE"]}, {}, "No set has a measured gene"),
        ({}, {}, "at least one set"),
        (["G1", "G2"], {}, "must be a dict"),
        ({"A": 3}, {}, "must be a list of genes"),
        ({"A": {"G1": "up"}}, {}, "is not a number"),
        (pd.DataFrame({"source": "A", "target": "G1", "weight": [1, 2]}), {}, "twice"),
        ({"A": ["G1"]}, {"key_added": "spacrt"}, "another kind of analysis"),
    ],
)
def test_bad_sets(screen, sets, options, cause):
    with pytest.raises(mx.InputError, match=cause):
        mx.tl.gene_sets(screen, sets, **options)


def test_unknown_genes_are_counted(screen, caplog):
    mx.tl.gene_sets(screen.copy(), {"A": ["g1", "G2", "NOPE", "NADA"]})
    assert "2 of the sets' 4 genes are unknown" in caplog.text


def test_responders(screen):
    table, cells = mx.get.responders(screen), mx.get.responders(screen, by="cell")
    assert list(table["share"][:2]) == pytest.approx([1, 0.6], abs=0.03)
    assert table["share_low"][1] == pytest.approx(0.6 - 1.96 * np.sqrt(0.24 / 200), abs=0.03)
    assert (table["share"][6:] == 0).all() and set(table["status"][6:]) == {"no_clear_effect"}
    own = cells[cells["target"] == "T01"]
    responds = screen.obs.loc[own["cell"], "responds"].to_numpy()
    assert roc_auc_score(responds, own["score"]) > 0.99
    assert list(own["score"].groupby(responds).mean()) == pytest.approx([0, 1], abs=0.1)
    assert np.mean((own["probability"] > 0.5) == responds) > 0.97
    guides = mx.get.responders(screen, by="guide").query("target == 'T01'")
    assert list(guides["share"]) == pytest.approx([0.6, 0.6], abs=0.05)


def test_a_depth_shift_does_not_make_escapers_respond():
    rng = np.random.default_rng(0)
    labels = np.repeat(["control", "A"], [1200, 300])
    means = rng.lognormal(0, 0.3, (1500, 1)) * rng.lognormal(1.5, 0.7, 400)
    means[-180:, :140] /= 6
    adata = ad.AnnData(rng.poisson(means).astype("f4"), {"target": labels})
    mx.tl.spacrt(adata, "target")
    assert adata.uns["spacrt"]["design"]["depth_shift"][0] > 0.1
    mx.tl.responders(adata)
    assert mx.get.responders(adata)["share"][0] == pytest.approx(0.6, abs=0.02)


def test_responders_and_uneven_guides_at_high_moi():
    world = {"moi": "high", "n_broad": 3, "escapers": 0.3, "least_efficiency": 0.6}
    adata = mx.datasets.simulate_screen(3000, 200, 60, guides_per_cell=4, **world)
    mx.pp.assign_guides(adata)
    mx.tl.spacrt(adata)
    mx.tl.responders(adata)
    broad = adata.uns["true_broad_targets"]["target"]
    shares = mx.get.responders(adata).set_index("target")["share"][broad]
    assert list(shares) == pytest.approx([0.7] * 3, abs=0.1)
    guides = mx.get.responders(adata, by="guide").query("target in @broad")
    assert len(guides) == 6 and guides["efficiency"].between(0.4, 1).all()


def test_a_list_of_pairs(screen):
    adata = screen.copy()
    pairs = pd.DataFrame({"target": ["T03", "T06", "T03"], "gene": ["T03", "G1", "G2"]})
    mx.tl.spacrt(adata, **LABELS, pairs=pairs)
    mx.tl.target_effects(adata)
    table, results = mx.get.target_effects(adata), mx.get.results(adata)
    assert set(table["status"]) == {"listed_pairs_only"} and table["impact"].isna().all()
    assert table["p_value"][1] == pytest.approx(results["p_value"][1])
    assert list(table["n_down"]) == [1, 0]
    for step in mx.get.effects, mx.tl.responders, lambda a: mx.tl.gene_sets(a, {"A": ["G1"]}):
        with pytest.raises(mx.InputError, match="list of pairs"):
            step(adata)


def assert_same_answers(adata, screen, **resources):
    mx.tl.spacrt(adata, **LABELS, **resources)
    mx.tl.target_effects(adata, **resources)
    mx.tl.responders(adata, **resources)
    mx.tl.gene_sets(adata, sets_of(screen), **resources)
    for read in (
        mx.get.target_effects,
        mx.get.responders,
        lambda a: mx.get.results(a)[["q_in_target"]],
        lambda a: mx.get.results(a, "gene_sets").drop(columns="mean_compared"),
        lambda a: mx.get.effects(a).to_df(),
    ):
        pd.testing.assert_frame_equal(read(adata), read(screen), rtol=1e-3, atol=1e-5)


def test_from_disk_and_saved(screen, tmp_path):
    mx.io.write(screen.copy(), tmp_path / "screen.h5ad")
    adata = ad.read_h5ad(tmp_path / "screen.h5ad", backed="r")
    assert mx.get.results(adata).equals(mx.get.results(screen))
    for by in "target", "guide", "cell":
        assert mx.get.responders(adata, by=by).equals(mx.get.responders(screen, by=by))
    del adata.uns["spacrt"], adata.uns["gene_sets"]
    assert_same_answers(adata, screen, store=tmp_path / "store", max_memory_gb=0.06, n_jobs=1)


def test_plots(screen):
    def names(plot, axis="y", **options):
        ax = plot(screen, ax=Figure().subplots(), **options)
        return [label.get_text() for label in getattr(ax, f"get_{axis}ticklabels")()]

    assert set(names(mx.pl.target_effects)[:3]) == {"T00", "T01", "T02"}
    order = names(mx.pl.similarity)
    assert np.ptp([order.index(name) for name in ("T00", "T01", "T02")]) == 2
    assert set(names(mx.pl.gene_sets, "x")) == {"down", "signed", "correlated"}
    assert names(mx.pl.responders, target=["T01", "T06"]) == ["T01"]
    for plot in mx.pl.responders, mx.pl.target_effects, mx.pl.similarity:
        with pytest.raises(mx.InputError, match="None of these targets"):
            names(plot, target="T05")


def test_the_command_line(screen, tmp_path):
    mx.io.write(ad.AnnData(screen.X, screen.obs, screen.var), tmp_path / "screen.h5ad")
    (tmp_path / "sets.gmt").write_text("\t".join(["down", "", *sets_of(screen)["down"]]))
    words = f"run {tmp_path}/screen.h5ad --perturbation target --out {tmp_path}/out --responders"
    words += f" --gene-sets {tmp_path}/sets.gmt"
    assert CliRunner().invoke(main, words.split()).exit_code == 0
    for name, table, column in (
        ("targets", mx.get.target_effects(screen), "p_value"),
        ("responders", mx.get.responders(screen), "share"),
        ("gene_sets", mx.get.results(screen, "gene_sets", gene="down"), "effect"),
    ):
        np.testing.assert_allclose(
            pd.read_csv(tmp_path / f"out/{name}.csv")[column], table[column], 1e-4, 1e-6
        )
    assert "q_in_target" in pd.read_parquet(tmp_path / "out/results.parquet")
    assert "to a list of pairs" in CliRunner().invoke(main, [*words.split(), "--cis"]).output


def test_papalexi(shared):
    adata = mx.read(shared / "data/papalexi.h5mu")
    mx.pp.assign_guides(adata)
    mx.pp.qc(adata)
    mx.tl.spacrt(adata)
    mx.tl.target_effects(adata)
    effects, interferon = mx.get.effects(adata), ["IFNGR1", "IFNGR2", "JAK2", "STAT1"]
    assert set(effects.obs["impact"].nlargest(4).index) == set(interferon)
    assert effects[interferon].obsp["similarity"].min() > 0.8
    quiet = effects[effects.obs["q_value"] > 0.1].obsp["similarity"]
    assert len(quiet) >= 5 and abs(quiet[np.triu_indices(len(quiet), 1)].mean()) < 0.07


def test_a_doubles_label_is_no_guide():
    adata = mx.datasets.simulate_screen(1_000, 30, 4)
    first, second, third = sorted(set(adata.obs["target"]) - {"non-targeting"})[:3]
    adata.obs = pd.DataFrame({"label": adata.obs["target"].astype(str)})
    adata.obs["label"] = adata.obs["label"].replace(third, f"{second}+{first}")
    mx.tl.spacrt(adata, "label", control="non-targeting")
    mx.tl.responders(adata)
    with pytest.raises(ValueError, match="guides are not known"):
        mx.get.responders(adata, by="guide")
