"""Reproduce the published simulations of the model-X tests, through the public API.

S1 to S3 follow Niu, Chakraborty, Dukes and Katsevich (2024), and S4 and S5 the sparse designs
behind spaCRT (Niu, Ray Choudhury and Katsevich 2024). See docs/published-simulations.md.

    python benchmarks/simulations.py --out results/simulations --minutes 60

Blocks of replicates run on every core. Each is saved as it ends, so a second call carries on where
the first stopped. The figures and rates.csv cover whatever has been run.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import click
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.signal import lfilter
from scipy.special import expit, roots_hermitenorm
from threadpoolctl import threadpool_limits

import sc_mxtest as mx

BLOCKS = 8
SWEEPS = {
    "s": (5, 10, 20, 40, 80),
    "rho": (0.0, 0.2, 0.4, 0.6, 0.8),
    "p": (100, 200, 400, 800, 1600),
    "n": (100, 200, 400, 800, 1600),
}
LEARNERS = ("lasso", "post-lasso")


@dataclass(frozen=True)
class Linear:
    """x and y both depend on the first s of p correlated covariates, with coefficients ±ν."""

    study: str
    n: int = 200
    p: int = 400
    s: int = 5
    rho: float = 0.4
    family: str = "gaussian"
    semi_supervised: bool = False
    replicates: int = 400

    @property
    def signs(self):
        return np.append([-1, 1, 1, -1, -1], np.random.default_rng(0).choice([-1, 1], 75))[: self.s]

    @property
    def nu_max(self):
        """The ν at which the GCM without covariates rejects 99% of the time."""
        nodes, weights = roots_hermitenorm(40)
        weights = weights / weights.sum()

        def excess(spread):
            signal, square = spread * nodes, (spread * nodes) ** 2 + 1
            if self.family == "bernoulli":
                signal, square = expit(signal) - 0.5, np.full(40, 0.25)
            covariance = weights @ signal**2
            return covariance * np.sqrt(self.n / (weights @ square**2 - covariance**2)) - 4.286

        lags = np.abs(np.subtract.outer(np.arange(self.s), np.arange(self.s)))
        return brentq(excess, 0, 5) / np.sqrt(self.signs @ self.rho**lags @ self.signs)

    def replicate(self, rng, levels=(0, 0.25, 0.5, 0.75, 1)):
        """Yield (level, method, statistic, p-value). The levels share z and the noise."""
        rows = self.n * (1 + self.semi_supervised)
        z = rng.normal(size=(rows, self.p))
        z[:, 1:] *= np.sqrt(1 - self.rho**2)
        z = lfilter([1], [1, -self.rho], z)
        signal = self.nu_max * z[:, : self.s] @ self.signs
        noise = (rng.normal if self.family == "gaussian" else rng.logistic)(size=(2, rows))
        if self.study == "S3":
            signal *= 0.22 / 0.34
            x = signal + noise[0]
            x_means = self.means(x, z, signal, rng)
        for level in map(float, levels):
            if self.study == "S3":
                theta = level * 0.36 * np.sqrt(200 / self.n)
                truth = (1 + theta) * signal
                for suffix, y in {"": truth + theta * noise[0], " (null)": truth}.items():
                    for method, *outcome in self.tests(x, y + noise[1], z, x_means, truth, rng):
                        yield level, method + suffix, *outcome
                continue
            x, y = level * signal + noise
            truth = level * signal
            if self.family == "bernoulli":
                x, y, truth = 1.0 * (x > 0), 1.0 * (y > 0), expit(truth)
            for outcome in self.tests(x, y, z, self.means(x, z, truth, rng), truth, rng):
                yield level, *outcome

    def means(self, response, z, truth, rng):
        fit = mx.stats.fit_model(response, z, family=self.family, model="post_lasso", rng=rng)
        return {
            "intercept": np.full(self.n, response.mean()),
            "true means": truth[: self.n],
            "lasso": fit.penalised.mean[: self.n],
            "post-lasso": fit.mean[: self.n],
        }

    def tests(self, x, y, z, x_means, truth, rng):
        unlabelled = (x[self.n :], z[self.n :]) if self.semi_supervised else None
        x, y, z = x[: self.n], y[: self.n], z[: self.n]
        y_means = self.means(y, z, truth, rng)
        shared = {"x_family": self.family, "y_family": self.family, "residual": "raw", "rng": rng}
        # Stopping at 25 of 999 gives the verdict at 0.05 that all 999 would.
        resampling = {"n_resamples": 999, "stop_after": 25, **shared}
        if self.study == "S1":
            for learner in ("intercept", *LEARNERS):
                x_learner = "post-lasso" if learner == "post-lasso" else "lasso"
                models = {"x_model": x_means[x_learner], "y_model": y_means[learner]}
                result = mx.stats.dcrt(x, y, normalise=True, **models, **resampling)
                yield f"x {x_learner}, y {learner}", result.statistic, result.pvalue
            return
        for learner in x_means:
            models = {"x_model": x_means[learner], "y_model": y_means[learner]}
            result = mx.stats.gcm(x, y, **models, **shared)
            yield f"GCM, {learner}", result.statistic, result.pvalue
            if learner not in LEARNERS:
                continue
            unnormalised = (x - x_means[learner]) @ (y - y_means[learner])
            yield (
                f"dCRT, {learner}",
                unnormalised,
                mx.stats.dcrt(x, y, **models, **resampling).pvalue,
            )
            models = dict.fromkeys(models, learner.replace("-", "_"))
            result = mx.stats.maxway(x, y, z, unlabelled=unlabelled, **models, **shared)
            yield f"Maxway, {learner}", result.statistic, result.pvalue


@dataclass(frozen=True)
class Sparse:
    """A rare x and a sparse count y, with one confounder. An infinite `size` is Poisson."""

    study: str
    n: int = 5000
    x_intercept: int = -3
    y_intercept: int = -5
    size: float = 0.05
    effect: float = 0.0
    replicates: int = 2000

    def replicate(self, rng):
        x = np.zeros(1)
        while not x.any():
            z = rng.normal(size=self.n)
            x = rng.binomial(1, expit(self.x_intercept + z))
        mean = np.exp(self.y_intercept + self.effect * x + z)
        poisson = np.isinf(self.size)
        y = rng.poisson(mean if poisson else mean * rng.gamma(self.size, 1 / self.size, self.n))
        family = "poisson" if poisson else "negative_binomial"
        shared = {
            "x_model": mx.stats.fit_model(x, z, family="bernoulli").mean,
            "y_model": mx.stats.fit_model(y, z, family=family).mean,
            "y_family": family,
            "residual": "raw",
            "rng": rng,
        }
        tests = {"GCM": (mx.stats.gcm, {}), "spaCRT": (mx.stats.spacrt, {"refine": False})}
        if self.study == "S4":
            tests["dCRT"] = mx.stats.dcrt, {"n_resamples": 1000}
            tests["normalised dCRT"] = mx.stats.dcrt, {"n_resamples": 1000, "normalise": True}
        elif self.study == "S5 resampled":
            tests["dCRT"] = mx.stats.dcrt, {"n_resamples": 10_000}
        else:
            tests["spaCRT, defaults"] = mx.stats.spacrt, {"residual": "score"}
        for method, (test, options) in tests.items():
            for side in ("two-sided",) if self.study == "S4" else ("less", "greater"):
                result = test(x, y, alternative=side, **shared | options)
                yield side, method, result.statistic, result.pvalue


@dataclass(frozen=True)
class Curved:
    """A binary x and a count y that both rise with the square of one of three covariates."""

    study: str = "forest"
    n: int = 1000
    replicates: int = 400

    def replicate(self, rng):
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        z = rng.uniform(-2, 2, size=(self.n, 3))
        x = rng.binomial(1, expit(z[:, 0] ** 2 - 2))
        y = rng.poisson(np.exp(z[:, 0] ** 2 / 2) * rng.gamma(2, 0.5, self.n))
        forests = {"x_model": RandomForestClassifier(25), "y_model": RandomForestRegressor(25)}
        for method, models in {"GLM": {}, "random forest": forests}.items():
            result = mx.stats.spacrt(x, y, z, rng=rng, **models)
            yield "two-sided", f"spaCRT, {method}", result.statistic, result.pvalue


def settings():
    """Every setting, the most important first."""
    type_one, power, sparse = Linear("S2"), Linear("S3"), Sparse("S5")
    yield from (type_one, power, Linear("S1", n=1600))
    yield Sparse("S4", 1000, -4, -3, np.inf, replicates=10_000)
    yield replace(sparse, replicates=10_000)
    yield Sparse("S5 resampled", replicates=400)
    yield from (replace(sparse, effect=effect) for effect in (-4, -3, -2, -1, 0.5, 1, 1.5, 2))
    yield from (replace(base, s=s) for base in (type_one, power) for s in SWEEPS["s"][1:])
    yield from (replace(base, semi_supervised=True) for base in (type_one, power))
    yield from (replace(type_one, family="bernoulli"), Curved())
    for base in (type_one, power):
        for name in ("rho", "p", "n"):
            others = (value for value in SWEEPS[name] if value != getattr(base, name))
            yield from (replace(base, **{name: value}) for value in others)
        for size in (0.05, 1.0, 10.0) if base is type_one else ():
            grid = {(a, -5) for a in range(-6, -1)} | {(-5, b) for b in range(-6, -1)}
            others = (Sparse("S5", 5000, a, b, size) for a, b in sorted(grid))
            yield from (setting for setting in others if setting != sparse)


def run(setting, replicates, **options):
    """One row for each replicate, level and method."""
    rows = [
        (replicate, *outcome)
        for replicate in replicates
        for outcome in setting.replicate(np.random.default_rng(replicate), **options)
    ]
    return pd.DataFrame(rows, columns=["replicate", "level", "method", "statistic", "p"])


def rejection_rates(setting, outcomes):
    """The share rejected for each level, method and α, with its standard error."""
    groups = dict(iter(outcomes.groupby(["level", "method"], sort=False)))
    rows = []
    for (level, method), group in groups.items():
        if method.endswith("(null)"):
            continue
        for alpha in (0.05, 0.01, 0.005) if not isinstance(setting, Linear) else (0.05,):
            rejected = group.p <= alpha
            if setting.study == "S3":  # Each method is calibrated on its nearest null.
                null = groups[level, f"{method} (null)"].statistic
                rejected = (group.statistic - null.mean()).abs() > 1.96 * null.std()
            rows.append((level, method, alpha, rejected.mean(), len(group)))
    rates = pd.DataFrame(rows, columns=["level", "method", "alpha", "rate", "done"])
    rates["se"] = np.sqrt(rates.rate * (1 - rates.rate) / rates.done)
    return rates.assign(**asdict(setting))


def matching(rates, setting, but=None):
    """The rates of `setting`, whatever their value of the field `but`."""
    fields = {
        key: value for key, value in asdict(setting).items() if key not in (but, "replicates")
    }
    return rates[(rates.reindex(columns=list(fields)) == pd.Series(fields)).all(axis=1)]


def draw_panels(path, panels, n_columns, y_label):
    """Draw {title: (rates, x column, x label)} as a line per method."""
    panels = {title: panel for title, panel in panels.items() if len(panel[0])}
    if not panels:
        return
    n_columns = min(n_columns, len(panels))
    n_rows = -(-len(panels) // n_columns)
    size = (2.6 * n_columns + 2, 2.3 * n_rows + 0.3)
    figure, axes = plt.subplots(
        n_rows, n_columns, figsize=size, layout="constrained", squeeze=False
    )
    methods = list(dict.fromkeys(m for rates, _, _ in panels.values() for m in rates.method))
    for ax, (title, (rates, x, x_label)) in zip(axes.flat, panels.items(), strict=False):
        for method, line in rates.sort_values(x).groupby("method"):
            style = {"color": f"C{methods.index(method)}", "marker": ".", "linewidth": 1}
            ax.errorbar(line[x].astype(float), line.rate, line.se, label=method, **style)
        ax.axhline(rates.alpha.iloc[0], color="black", linestyle=":", linewidth=1)
        ax.set(xlabel=x_label, ylim=(0, None))
        ax.set_title(title, fontsize=10)
    for ax in axes.flat[len(panels) :]:
        ax.remove()
    figure.supylabel(y_label, fontsize=10)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=80)
    plt.close(figure)


def draw(rates, out):
    nu, theta = "ν / largest ν", "θ / largest θ"
    panel = {"normalised dCRT": (matching(rates, Linear("S1", n=1600)), "level", nu)}
    draw_panels(out / "s1.png", panel, 1, "type-I error")
    for study, x_label, y_label in (("S2", nu, "type-I error"), ("S3", theta, "power")):
        changes = [{name: value} for name, values in SWEEPS.items() for value in values]
        panels = {
            "{} = {}".format(*change.copy().popitem()): Linear(study, **change)
            for change in changes
        }
        panels["semi-supervised"] = Linear(study, semi_supervised=True)
        panels["binary x and y"] = Linear(study, family="bernoulli")
        panels = {title: (matching(rates, s), "level", x_label) for title, s in panels.items()}
        # A sweep of which only the default has been run is no sweep.
        for name, values in SWEEPS.items():
            if (
                sum(len(panels[f"{name} = {value}"][0]) > 0 for value in values) == 1
                and name != "s"
            ):
                del panels[f"{name} = {getattr(Linear, name)}"]
        draw_panels(out / f"{study.lower()}.png", panels, 5, y_label)
    s4 = rates[rates.study == "S4"]
    s4 = s4.assign(nominal=s4.alpha, rate=s4.rate / s4.alpha, se=s4.se / s4.alpha, alpha=1)
    draw_panels(out / "s4.png", {"sparse data": (s4, "nominal", "α")}, 1, "type-I error / α")

    panels = {}
    for side in ("less", "greater"):
        tail = rates[(rates.level == side) & (rates.alpha == 0.005)]
        for size in (0.05, 1.0, 10.0):
            part = matching(tail, Sparse("S5", size=size), "x_intercept")
            panels[f"{side}, size {size:g}"] = part, "x_intercept", "intercept of x"
        part = matching(tail, Sparse("S5", x_intercept=-5), "y_intercept")
        panels[f"{side}, size 0.05 "] = part, "y_intercept", "intercept of y"
        part = matching(tail, Sparse("S5"), "effect")
        if len(part):
            part = part[part.effect <= 0 if side == "less" else part.effect >= 0]
        panels[f"{side}, power"] = part, "effect", "log fold change"
    draw_panels(out / "s5.png", panels, 5, "rejection rate at 0.005")


def run_block(setting, replicates, path, deadline):
    if not path.exists() and time.time() < deadline:
        run(setting, replicates).to_parquet(path.with_suffix(".partial"))
        path.with_suffix(".partial").replace(path)


@click.command(help=__doc__)
@click.option("--out", type=click.Path(path_type=Path), default="results/simulations")
@click.option("--minutes", default=60.0, help="The time after which no new block starts.")
def main(out, minutes):
    (out / "blocks").mkdir(parents=True, exist_ok=True)
    names = {setting: "-".join(map(str, asdict(setting).values())) for setting in settings()}
    deadline, rates = time.time() + 60 * minutes, []
    tasks = [
        (setting, some, out / "blocks" / f"{name}-{block}.parquet", deadline)
        for setting, name in names.items()
        for block, some in enumerate(np.array_split(range(setting.replicates), BLOCKS))
    ]
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        list(pool.map(run_block, *zip(*tasks, strict=True)))
    for setting, name in names.items():
        blocks = [pd.read_parquet(path) for path in sorted(out.glob(f"blocks/{name}-?.parquet"))]
        if not blocks:
            continue
        outcomes = pd.concat(blocks)
        rates.append(rejection_rates(setting, outcomes))
        print(f"{name}: {outcomes.replicate.nunique()} replicates")
        if setting.study == "S5 resampled":
            p = outcomes.pivot(index=["replicate", "level"], columns="method", values="p")
            print(f"  median gap of spaCRT and dCRT: {(p.spaCRT - p.dCRT).abs().median():.4f}")
    if rates:
        rates = pd.concat(rates, ignore_index=True)
        rates.to_csv(out / "rates.csv", index=False)
        draw(rates, out)


if __name__ == "__main__":
    main()
