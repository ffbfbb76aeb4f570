"""Coverage of floodgate's bounds in simulation: the tables of docs/floodgate-coverage.md.

    python benchmarks/floodgate_coverage.py [sparse gaussian extensions multiplicity windows]

A design is a function of a random generator that returns (x, y, z), the arguments for
`stats.floodgate`, and the true gap.
"""

import argparse
import logging
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import optimize, stats
from scipy.special import expit
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import sc_mxtest as mx

# Expectations over a standard normal are sums over these nodes.
NODES, MASSES = np.polynomial.hermite_e.hermegauss(80)
MASSES = MASSES / MASSES.sum()
GAUSSIAN = {"x_family": "gaussian", "y_family": "gaussian"}


def measure(design, replicates, seed=0, **overrides):
    """The share of bounds that hold, the mean bound, and the true gap."""
    rng = np.random.default_rng(seed)
    bounds = np.empty(replicates)
    for replicate in range(replicates):
        data, arguments, gap = design(rng)
        bounds[replicate] = mx.stats.floodgate(*data, rng=rng, **arguments | overrides).lower_bound
    return np.mean(bounds <= gap), bounds.mean(), gap


def counts(rng, mean, size=2):
    return rng.poisson(mean * rng.gamma(size, 1 / size, np.shape(mean)))


@cache
def offset(share):
    return optimize.brentq(lambda g: MASSES @ expit(g + NODES / 2) - share, -20, 5)


def sparse(rng, treated, mean, fold, n=20_000, curve=0.0, responders=1.0, **arguments):
    """A rare perturbation and a count. `curve` and `responders` make the working model wrong."""

    def parts(z):
        return expit(offset(treated / n) + z / 2), mean * np.exp(
            z / 2 - 1 / 8 + curve * np.cos(2 * z)
        )

    z = rng.normal(size=n)
    propensity, baseline = parts(z)
    x = rng.random(n) < propensity
    responds = x if responders == 1 else x & (rng.random(n) < responders)
    y = counts(rng, baseline * np.where(responds, fold, 1))
    p, m = parts(NODES)
    gap = responders * abs(fold - 1) * np.sqrt(MASSES @ (p * (1 - p) * m**2))
    return (x, y, z), {"y_family": "poisson"} | arguments, gap


def gaussian(rng, theta, known=True, centred=True, **arguments):
    z = rng.normal(size=(1000, 10))
    g = 0.3 * z.sum(axis=1)
    x = g + 1.5 * rng.normal(size=1000)
    y = theta * x + g + rng.normal(size=1000)
    fixed = GAUSSIAN | {"regression": "glm", "n_folds": 1}
    if "n_draws" in arguments:
        fixed["x_model"] = lambda z, rng: g + 1.5 * rng.normal(size=1000)
    elif known:
        fixed["x_model"] = stats.norm(g, 1.5)
    if not centred:
        fixed["y_model"] = np.zeros(1000)
    return (x, y, z), fixed | arguments, 1.5 * theta


def macm(rng, effect, n=500, **arguments):
    x, z = rng.normal(size=(2, n))
    y = rng.random(n) < expit(effect * x + z)
    grid = stats.norm.ppf((np.arange(400) + 0.5) / 400) if effect else np.zeros(1)
    chance = expit(effect * grid[:, None] + NODES)
    gap = 2 * np.abs(chance - chance.mean(axis=0)).mean(axis=0) @ MASSES
    fixed = {"x_family": "gaussian", "y_family": "bernoulli", "gap": "macm", "n_draws": 20}
    fixed |= {"x_model": stats.norm(), "regression": lambda x, z: expit(x + z[:, 0])}
    return (x, y, z), fixed | arguments, gap


def rare_binary(rng, effect, n=5000, **arguments):
    z = rng.normal(size=n)
    x = rng.random(n) < expit(-4.5 + z / 2)
    y = rng.random(n) < expit(-2.5 + z + effect * x)
    p, change = expit(-4.5 + NODES / 2), expit(-2.5 + NODES + effect) - expit(-2.5 + NODES)
    if arguments.get("gap") == "macm":
        gap = 4 * MASSES @ (p * (1 - p) * np.abs(change))
    else:
        gap = np.sqrt(MASSES @ (p * (1 - p) * change**2))
    return (x, y, z), {"y_family": "bernoulli"} | arguments, gap


def skewed_score(rng, effect, n=3000):
    z, x = rng.normal(size=n), rng.random(n) < 0.01
    y = z + effect * x + rng.exponential(size=n)
    return (x, y, z), {"y_family": "gaussian"}, abs(effect) * np.sqrt(0.01 * 0.99)


def nonlinear(rng, effect, n=2000, **arguments):
    """The effect has a square in it, and z acts through a sine."""
    z = rng.normal(size=(n, 2))
    noise = rng.normal(size=n)
    x = z[:, 0] + noise
    y = effect * (noise + (noise**2 - 1) / 2) + 2 * np.sin(2 * z[:, 0]) + rng.normal(size=n)
    return (x, y, z), GAUSSIAN | arguments, effect * np.sqrt(1.5)


def many_covariates(rng, effect, n=200):
    z, noise = rng.normal(size=(n, n // 4)), rng.normal(size=n)
    y = effect * noise + z[:, 0] + rng.normal(size=n)
    return (noise + z[:, 0], y, z), GAUSSIAN, effect


def stratified(rng, fold, n_strata=10, share=0.01, n=5000, **arguments):
    """Treatment and expression both vary by stratum, and nothing else is recorded."""
    stratum = rng.integers(n_strata, size=n)
    p, m = share * np.linspace(0.2, 1.8, n_strata), np.linspace(0.2, 2, n_strata)
    x = rng.random(n) < p[stratum]
    y = counts(rng, m[stratum] * np.where(x, fold, 1))
    gap = abs(fold - 1) * np.sqrt(np.mean(p * (1 - p) * m**2))
    return (x, y, None), {"strata": stratum} | arguments, gap


def gaussian_group(rng, effect, n=1000, **arguments):
    """Three variables with correlation 0.5 given z, of which two act, one through a square."""
    z = rng.normal(size=(n, 2))
    noise = (rng.normal(size=(n, 3)) + rng.normal(size=(n, 1))) / np.sqrt(2)
    y = effect * (noise[:, 0] + noise[:, 1] ** 2 / 2) + z[:, 0] + rng.normal(size=n)
    return (noise + z[:, :1], y, z), GAUSSIAN | arguments, effect * np.sqrt(1.5)


def element_group(rng, fold, n=10_000, **arguments):
    """Ten elements in 100 cells each, of which one acts."""
    z, x = rng.normal(size=n), rng.random((n, 10)) < 0.01
    y = counts(rng, 2 * np.exp(z / 2 - 1 / 8) * np.where(x[:, 0], fold, 1))
    gap = abs(fold - 1) * 2 * np.exp(1 / 8) * np.sqrt(0.01 * 0.99)
    return (x, y, z), {"y_family": "poisson"} | arguments, gap


def shifted(rng, effect, n=2000, **arguments):
    """An effect that grows with z, carried to a population where z has mean 0.5."""
    z, noise = rng.normal(size=(2, n))
    y = effect * noise * (1 + z) + z**2 + rng.normal(size=n)
    fixed = GAUSSIAN | {"weights": np.exp(z / 2)}
    return (z + noise, y, z), fixed | arguments, effect * np.sqrt(3.25)


def shifted_counts(rng, fold, x_target=None):
    """The sparse design, carried to a population where z has mean 0.5."""
    data, arguments, _ = sparse(rng, 100, 0.5, fold, n=5000, x_target=x_target)
    z = NODES + 0.5
    p = expit(offset(100 / 5000) + z / 2) if x_target is None else x_target
    gap = abs(fold - 1) * np.sqrt(MASSES @ (p * (1 - p) * (0.5 * np.exp(z / 2 - 1 / 8)) ** 2))
    return data, arguments | {"weights": np.exp(data[2] / 2)}, gap


def screen(rng, high_moi, effect_share, n=3000, n_targets=20, n_genes=50):
    """A confounded screen of correlated genes, with each pair's gap and fold as genes × targets."""
    slopes, levels = rng.normal(0, 0.5, n_targets), np.geomspace(0.05, 10, n_genes)
    acts = rng.random((n_genes, n_targets)) < effect_share
    folds = np.where(acts, 2 ** rng.uniform(-2, 1, acts.shape), 1)

    def chances(z):
        odds = np.exp(np.outer(z, slopes)) / (30 if high_moi else 6)
        return odds / (1 + (odds if high_moi else odds.sum(axis=1, keepdims=True)))

    z = rng.normal(size=n)
    if high_moi:
        x = rng.random((n, n_targets)) < chances(z)
    else:
        x = np.diff(rng.random((n, 1)) < chances(z).cumsum(axis=1), prepend=False)
    shared = rng.gamma(4, 1 / 4, (n, 1))
    y = counts(rng, np.exp(z[:, None] / 2 + x @ np.log(folds.T)) * levels * shared, size=4)
    adata = AnnData(y.astype(np.float32), obs=pd.DataFrame({"z": z}, np.arange(n).astype(str)))
    adata.obsm["x"] = pd.DataFrame(x, adata.obs_names).assign(control=~x.any(axis=1))

    p, masses = chances(NODES)[:, None], MASSES[:, None, None]
    baseline = np.exp(NODES[:, None, None] / 2) * levels[:, None]
    if high_moi:
        average = 1 + p * (folds - 1)
        baseline = baseline * average.prod(axis=2, keepdims=True) / average
    else:
        in_pair = p + 1 - p.sum(axis=2, keepdims=True)
        p, masses = p / in_pair, masses * in_pair / (masses * in_pair).sum(axis=0)
    return (
        adata,
        np.abs(folds - 1) * np.sqrt((masses * p * (1 - p) * baseline**2).sum(axis=0)),
        folds,
    )


def wrong_bounds(rng, high_moi, effect_share):
    """For one screen, what each rule promises to hold to 5% on average."""
    adata, gaps, folds = screen(rng, high_moi, effect_share)
    design = {"perturbation": "x", "control": "control", "formula": "~ z", "n_jobs": 1}

    def wrong(**arguments):
        mx.tl.floodgate(adata, **design | arguments)
        table = mx.get.results(adata, "floodgate")
        at = table["gene"].to_numpy(int), table["target"].to_numpy(int)
        change, true = table["relative_change"], folds[at] - 1
        overstated = (change != 0) & (change * true < change**2)
        return table.assign(wrong=table["lower_bound"] > gaps[at], overstated=overstated)

    def share(table):
        return table["wrong"].sum() / max(len(table), 1)

    plain, half = wrong(), np.arange(adata.n_obs) % 2 == 0
    mx.tl.spacrt(adata, **design, mask_obs=half)
    chosen = mx.get.results(adata, max_q=0.1)[["target", "gene"]]
    held_out = (
        len(chosen) and wrong(pairs=chosen, mask_obs=~half, adjust="simultaneous")["wrong"].any()
    )
    mx.tl.spacrt(adata, **design)
    return {
        "No adjustment: share of all bounds": share(plain),
        "No adjustment: share of all relative changes": plain["overstated"].mean(),
        "Per gene: share of genes with any": wrong(adjust="per_gene")
        .groupby("gene", observed=True)["wrong"]
        .any()
        .mean(),
        "Simultaneous: chance of any": wrong(adjust="simultaneous")["wrong"].any(),
        "Chosen on other cells, simultaneous: chance of any": held_out,
        "Discoveries, adjusted: share of them": share(wrong(discoveries="spacrt")),
        "Discoveries, not adjusted (no promise): share of them": share(
            wrong(discoveries="spacrt", adjust="none")
        ),
    }


def window_bounds(rng, active, fold, n=10_000, n_genes=100):
    """Bounds over the gap, for independent genes and a window of ten elements in 100 cells each."""
    z, x = rng.normal(size=n), rng.random((n, 10)) < 0.01
    mean = 2 * np.exp(z / 2 - 1 / 8) * fold ** x[:, :active].sum(axis=1)
    y = counts(rng, np.tile(mean[:, None], n_genes)).astype(np.float32)
    adata = AnnData(y, obs=pd.DataFrame({"z": z}, np.arange(n).astype(str)))
    adata.obsm["window"] = pd.DataFrame(x, adata.obs_names)
    adata.obsm["union"] = pd.DataFrame({"union": x.any(axis=1)}, adata.obs_names)
    bounds = []
    for name, groups in ("union", None), ("window", {"window": range(10)}):
        mx.tl.floodgate(adata, name, formula="~ z", groups=groups, adjust="none", n_jobs=1)
        bounds.append(mx.get.results(adata, "floodgate", target=name)["lower_bound"])
    spread = (0.99 + 0.01 * fold**2) ** active - (0.99 + 0.01 * fold) ** (2 * active)
    return np.array(bounds), 2 * np.exp(1 / 8) * np.sqrt(max(spread, 0))


TREE = DecisionTreeRegressor(max_depth=5, min_samples_leaf=10)
SMALL = partial(sparse, treated=100, n=5000)

# Each version with its mean bound at theta = 0.2 in an independent implementation.
GAUSSIAN_VERSIONS = {
    "analytic": ({}, 0.219),
    "analytic, m = 0": ({"centred": False}, 0.183),
    "2 draws": ({"n_draws": 2}, 0.201),
    "50 draws": ({"n_draws": 50}, 0.218),
    "cross-fitted": ({"n_folds": 2}, 0.230),
    "co-sufficient": ({"known": False, "batch_size": 25}, 0.146),
}

# Each design with the name of its effect, the value for no effect, and a value for one.
EXTENSIONS = {
    "Counts, split GLM": (partial(SMALL, mean=0.5, regression="glm"), "fold", 1, 0.2),
    "Sparse counts, split GLM": (partial(SMALL, mean=0.05, regression="glm"), "fold", 1, 0.5),
    "Counts, tree": (partial(SMALL, mean=2, regression=TREE), "fold", 1, 3),
    "Sparse counts, tree": (partial(SMALL, mean=0.1, regression=TREE), "fold", 1, 0.5),
    "Sparse counts, linear regression": (
        partial(SMALL, mean=0.1, regression=LinearRegression()),
        "fold",
        1,
        0.5,
    ),
    "Counts, wrong mean in z": (partial(SMALL, mean=0.5, curve=1), "fold", 1, 0.3),
    "Counts, a tenth of cells respond": (partial(SMALL, mean=2, responders=0.1), "fold", 1, 11),
    "Counts, 30% treated": (partial(sparse, treated=600, mean=2, n=2000), "fold", 1, 0.5),
    "Rare binary x and y": (rare_binary, "effect", 0, -1),
    "Rare binary x, skewed y": (skewed_score, "effect", 0, -1),
    "A covariate for every four rows": (many_covariates, "effect", 0, 0.5),
    "Nonlinear y, default regression": (nonlinear, "effect", 0, 0.5),
    "Nonlinear y, tree": (partial(nonlinear, regression=TREE, n_draws=10), "effect", 0, 0.5),
    "Co-sufficient Gaussian, nonlinear y": (partial(nonlinear, batch_size=25), "effect", 0, 0.5),
    "Co-sufficient Gaussian, tree": (
        partial(nonlinear, batch_size=25, regression=TREE, n_draws=10),
        "effect",
        0,
        0.5,
    ),
    "Co-sufficient binary, 10 strata": (stratified, "fold", 1, 0.3),
    "Co-sufficient binary, 10 strata in batches": (
        partial(stratified, batch_size=200),
        "fold",
        1,
        0.3,
    ),
    "Co-sufficient binary, 1,000 strata": (
        partial(stratified, n_strata=1000, share=0.1),
        "fold",
        1,
        0.3,
    ),
    "MACM, published bound": (partial(macm, sparse_safe=False), "effect", 0, 1),
    "MACM": (macm, "effect", 0, 1),
    "MACM, wrong regression": (
        partial(macm, regression=lambda x, z: (x + 1) ** 2 * (z[:, 0] + 1)),
        "effect",
        0,
        1,
    ),
    "MACM, rare binary x and y": (partial(rare_binary, gap="macm"), "effect", 0, 2),
    "Gaussian group, linear regression": (gaussian_group, "effect", 0, 0.3),
    "Gaussian group, tree": (partial(gaussian_group, regression=TREE, n_draws=10), "effect", 0, 1),
    "Ten elements, one active": (element_group, "fold", 1, 0.3),
    "Transport of z, wrong regression": (shifted, "effect", 0, 0.3),
    "Transport of z, counts": (shifted_counts, "fold", 1, 0.3),
    "Transport of z and x, counts": (partial(shifted_counts, x_target=0.2), "fold", 1, 0.3),
}


def row(*cells):
    print("|", " | ".join(str(cell) for cell in cells), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def sparse_table(replicates):
    folds = (1, 0.5, 0.1, 2)
    header("treated", "mean", "no effect", *(f"fold {fold}" for fold in folds[1:]))
    for treated, mean in product((30, 100, 500), (0.05, 0.5, 5)):
        cells = []
        for fold in folds:
            design = partial(sparse, treated=treated, mean=mean, fold=fold)
            published = measure(design, replicates // 4, sparse_safe=False)[0]
            coverage, bound, gap = measure(design, replicates)
            cells.append(
                f"{published:.0%} / {coverage:.1%}" + (f" ({bound / gap:.2f})" if gap else "")
            )
        row(treated, mean, *cells)


def gaussian_table(replicates):
    header("version", "coverage, no effect", "coverage, gap 0.3", "mean bound")
    for name, (arguments, _) in GAUSSIAN_VERSIONS.items():
        null = measure(partial(gaussian, theta=0, **arguments), replicates)[0]
        coverage, bound, _ = measure(partial(gaussian, theta=0.2, **arguments), replicates)
        row(name, f"{null:.1%}", f"{coverage:.1%}", f"{bound:.3f}")


def extensions_table(replicates):
    header("design", "coverage, no effect", "coverage, with an effect", "mean bound / gap")
    for name, (design, parameter, none, some) in EXTENSIONS.items():
        null = measure(partial(design, **{parameter: none}), replicates)[0]
        coverage, bound, gap = measure(partial(design, **{parameter: some}), replicates)
        row(name, f"{null:.1%}", f"{coverage:.1%}", f"{bound / gap:.2f}")


def multiplicity_table(replicates):
    rng, columns = np.random.default_rng(0), {}
    for high_moi, effect_share in product((False, True), (0, 0.1)):
        rates = pd.DataFrame([wrong_bounds(rng, high_moi, effect_share) for _ in range(replicates)])
        columns[f"{'high' if high_moi else 'low'} MOI, {effect_share:.0%} act"] = rates.mean()
    header("wrong bounds", *columns)
    for name, rates in pd.DataFrame(columns).iterrows():
        row(name, *(f"{rate:.1%}" for rate in rates))


def windows_table(replicates):
    rng = np.random.default_rng(0)
    header("active elements", "fold", "coverage", "mean bound / gap", "as one perturbation")
    for active, fold in (0, 1), (1, 0.3), (3, 0.3), (3, 0.7), (10, 0.7):
        runs = [window_bounds(rng, active, fold) for _ in range(max(replicates // 100, 1))]
        (union, window), gap = np.hstack([bounds for bounds, _ in runs]), runs[0][1]
        shares = [f"{bounds.mean() / gap:.2f}" if gap else "" for bounds in (window, union)]
        row(active, fold, f"{np.mean(window <= gap):.1%}", *shares)


TABLES = {
    "sparse": (sparse_table, 2000),
    "gaussian": (gaussian_table, 2000),
    "extensions": (extensions_table, 1000),
    "multiplicity": (multiplicity_table, 200),
    "windows": (windows_table, 2000),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--replicates", type=int, help="in place of each table's own number")
    options = parser.parse_args()
    logging.disable(logging.INFO)
    for name in options.tables:
        table, replicates = TABLES[name]
        table(options.replicates or replicates)
