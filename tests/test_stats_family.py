"""Level, power and bad input of the tests on arrays."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.special import expit
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import sc_mxtest as mx

TESTS = ["spacrt", "gcm", "dcrt", "crt", "maxway"]


def draw(rng, family, predictor):
    if family == "gaussian":
        return predictor + rng.normal(size=len(predictor))
    if family == "bernoulli":
        return rng.binomial(1, expit(predictor))
    noise = rng.gamma(2, 0.5, len(predictor)) if family == "negative_binomial" else 1
    return rng.poisson(noise * np.exp(predictor))


def simulate(seed, n=400, x_family="bernoulli", y_family="negative_binomial", effect=0.0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(n, 3))
    x = draw(rng, x_family, 0.6 * z[:, 0] - 0.7)
    return x, draw(rng, y_family, 0.6 * z[:, 0] + effect * x), z


def assert_uniform(p_values):
    assert stats.kstest(p_values, "uniform").pvalue > 1e-4
    assert stats.binom(len(p_values), 0.05).sf(np.sum(np.array(p_values) <= 0.05) - 1) > 1e-4


@pytest.mark.parametrize("x_family", ["bernoulli", "poisson", "gaussian"])
@pytest.mark.parametrize("y_family", ["negative_binomial", "poisson", "bernoulli", "gaussian"])
@pytest.mark.parametrize("name", ["spacrt", "gcm", "dcrt", "maxway"])
def test_level_and_power_in_every_family(name, x_family, y_family):
    families = {"x_family": x_family, "y_family": y_family}
    options = {"x_model": None, "y_model": None, "alternative": "less", **families}
    options |= {"n_resamples": 400} if name == "dcrt" else {}
    test = getattr(mx.stats, name)
    assert_uniform([test(*simulate(s, **families), rng=s, **options).pvalue for s in range(150)])
    found = test(*simulate(0, 5000, effect=-0.7, **families), **options)
    assert found.statistic < -3
    assert found.pvalue < 0.005


@pytest.mark.parametrize("x_family", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("name", ["spacrt", "gcm", "dcrt"])
def test_level_with_five_rows_a_column(name, x_family):
    options = {"n_resamples": 199} if name == "dcrt" else {}
    p_values = []
    for seed in range(800):
        rng = np.random.default_rng(seed)
        z = rng.normal(size=(100, 20))
        x, y = draw(rng, x_family, 0.3 * z[:, 0]), draw(rng, "gaussian", 0.3 * z[:, 0])
        test = getattr(mx.stats, name)
        p_values.append(test(x, y, z, x_family=x_family, y_family="gaussian", **options).pvalue)
    low, high = stats.binom.interval(0.99, 800, 0.05)
    assert low <= np.sum(np.array(p_values) <= 0.05) <= high


def test_crt_is_exact_for_a_known_law_and_a_statistic_that_ignores_z():
    p_values = []
    for seed in range(400):
        x, y, z = simulate(seed, 30, "gaussian")
        result = mx.stats.crt(
            x, y, z, statistic=lambda x, y, z: x @ y, x_family="gaussian",
            x_model=stats.norm(0.6 * z[:, 0] - 0.7, 1), alternative="greater",
            n_resamples=9, rng=seed,
        )  # fmt: skip
        p_values.append(round(10 * result.pvalue))
    assert stats.chisquare(np.bincount(p_values, minlength=11)[1:]).pvalue > 0.001


def test_crt_refits_a_model_and_stops_early():
    calls = []

    def coefficient(x, y, z):
        calls.append(x)
        return np.linalg.lstsq(np.column_stack([x, z, np.ones(len(x))]), y)[0][0]

    data = simulate(1, y_family="gaussian", effect=1)
    result = mx.stats.crt(*data, statistic=coefficient, n_resamples=199, stop_after=5)
    assert len(calls) == 200
    assert (result.statistic, result.pvalue) == pytest.approx((coefficient(*data), 0.01))
    calls.clear()
    mx.stats.crt(*simulate(1), statistic=coefficient, n_resamples=10_000, stop_after=5)
    assert len(calls) < 500


@pytest.mark.slow
def test_forests_hold_the_level_where_a_glm_fails():
    forest, glm = [], []
    models = {
        "x_model": BaggingClassifier(n_estimators=6),
        "y_model": BaggingRegressor(n_estimators=6),
    }
    for seed in range(60):
        rng = np.random.default_rng(seed)
        z = rng.uniform(-2, 2, size=(400, 2))
        x = draw(rng, "bernoulli", z[:, 0] ** 2 - 2)
        y = draw(rng, "negative_binomial", 0.5 * z[:, 0] ** 2)
        forest.append(mx.stats.spacrt(x, y, z, alternative="less", rng=seed, **models).pvalue)
        glm.append(mx.stats.spacrt(x, y, z).pvalue)
    assert_uniform(forest)
    assert max(glm) < 0.01


def test_a_learner_never_predicts_a_row_that_it_saw():
    _, y, z = simulate(0, y_family="gaussian")
    learner = KNeighborsRegressor(1)
    assert (mx.stats.fit_model(y, z, family="gaussian", model=learner).mean != y).all()
    assert not hasattr(learner, "n_features_in_")


def test_linear_learners_agree_with_the_glms():
    data = simulate(0, 4000, y_family="poisson", effect=0.15)
    x_model = make_pipeline(StandardScaler(), LogisticRegression())
    learned = mx.stats.spacrt(
        *data, y_family="poisson", x_model=x_model, y_model=PoissonRegressor(alpha=0)
    )
    assert learned.statistic == pytest.approx(
        mx.stats.spacrt(*data, y_family="poisson").statistic, abs=0.2
    )


def test_overdispersed_doses_hold_the_level():
    p_values = []
    for seed in range(300):
        x, y, z = simulate(seed, 1000)
        dose = x * draw(np.random.default_rng([seed, 1]), "negative_binomial", np.full(1000, 4))
        p_values.append(mx.stats.spacrt(dose, y, z, x_family="poisson").pvalue)
    assert_uniform(p_values)


def test_unlabelled_rows_join_the_fit_of_x():
    x, y, z = simulate(0, 1000)
    labelled, more = (x[:100], y[:100], z[:100]), (x[100:], z[100:])
    pooled = mx.stats.fit_model(x, z, family="bernoulli").mean[:100]
    for test in (mx.stats.spacrt, mx.stats.gcm, mx.stats.dcrt):
        assert test(*labelled, unlabelled=more) == test(*labelled, x_model=pooled)
    apart = mx.stats.fit_model(*more, family="bernoulli").predict(z[:100])
    assert mx.stats.crt(*labelled, unlabelled=more) == mx.stats.crt(*labelled, x_model=apart)


def test_maxway_matches_its_formula():
    x, y, z = simulate(0, 600, "gaussian", "gaussian", effect=0.1)
    design = np.column_stack([np.ones(600), z])
    e = x[:200] - design[:200] @ np.linalg.lstsq(design[200:], x[200:])[0]
    a = y[:200] - design[:200] @ np.linalg.lstsq(design[:200], y[:200])[0]
    expected = e @ a / np.sqrt(np.mean(e**2) * (a @ a))
    result = mx.stats.maxway(
        x[:200], y[:200], z[:200], x_family="gaussian", y_family="gaussian",
        x_model="intercept", y_model=None, unlabelled=(x[200:], z[200:]), residual="raw",
    )  # fmt: skip
    assert result.statistic == pytest.approx(expected)
    assert result.pvalue == pytest.approx(2 * stats.norm.sf(abs(expected)))


@pytest.mark.parametrize("given_means", [False, True])
def test_maxway_repairs_a_wrong_model_of_x(given_means):
    maxway, plain = [], []
    for seed in range(200):
        x, y, z = simulate(seed, 1000, y_family="gaussian")
        models = {
            "x_model": np.full(1000, 0.35) if given_means else "intercept",
            "y_family": "gaussian",
        }
        shrunken = 0.3 * z[:, 0]
        plain.append(mx.stats.spacrt(x, y, z, y_model=shrunken, **models).pvalue)
        y_model = shrunken if given_means else "lasso"
        maxway.append(mx.stats.maxway(x, y, z, y_model=y_model, rng=seed, **models).pvalue)
    assert_uniform(maxway)
    assert np.mean(np.array(plain) < 0.05) > 0.4


@given(st.integers(0, 1000), st.sampled_from(["spacrt", "gcm"]))
def test_symmetries(seed, name):
    x, y, z = simulate(seed, 200)
    test = getattr(mx.stats, name)
    expected = test(x, y, z, alternative="less").log10_p
    order = np.random.default_rng(seed).permutation(200)
    moved = test(x[order], y[order], 1e6 * z[order] + 3, alternative="less")
    flipped = test(1 - x, y, z, alternative="greater")
    assert [moved.log10_p, flipped.log10_p] == pytest.approx([expected] * 2, rel=0.01, abs=1e-3)


@pytest.mark.parametrize("name", TESTS)
def test_containers_and_seeds(name):
    x, y, z = simulate(0)
    test = getattr(mx.stats, name)
    expected = test(x, y, z[:, :1], rng=1)
    assert test(pd.Series(x == 1), sparse.csr_matrix(y[:, None]), list(z[:, 0]), rng=1) == expected
    # Two seeds can give the same count of resamples by chance.
    others = [test(x, y, z[:, :1], rng=seed) for seed in (2, 3, 4)]
    assert (others == [expected] * 3) == (name in ("spacrt", "gcm"))
    assert test(x, 0 * y, z).pvalue == 1


X, Y, Z = simulate(0)
BAD_INPUT = [
    ({"y": Y[1:]}, "`x` has 400 values and `y` has 399"),
    ({"z": Z.T}, "`z` has shape"),
    ({"x": Z}, "`x` must hold one value per row"),
    ({"x": [], "y": [], "z": None}, "`x` must hold one value per row"),
    ({"x": np.append(X[1:], np.nan)}, "`x` holds NaN .* row 399"),
    ({"y": np.append(Y[1:], np.inf)}, "`y` holds NaN or infinity"),
    ({"z": np.where(Z > 2, np.nan, Z)}, "`z` holds NaN"),
    ({"z": pd.DataFrame({"lane": ["a", "b"] * 200})}, "`z` must hold numbers"),
    ({"x": pd.Series(X), "y": pd.Series(Y)[::-1]}, "`x` and `y` have the same row labels"),
    ({"x": np.ones(400)}, "`x` is constant"),
    ({"x": 2 * X}, "`x` holds 2, but `x_family='bernoulli'`"),
    ({"y": Y + 0.5}, "`y` holds .* `y_family='negative_binomial'`"),
    ({"y": -Y, "y_family": "poisson"}, "`y` holds -"),
    ({"y_family": "bernoulli"}, "`y` holds .* only 0 and 1"),
    ({"z": X}, "`z` determines `x`"),
    ({"x_family": "binomial"}, "`x_family` must be one of"),
    ({"alternative": "left"}, "`alternative` must be one of"),
    ({"residual": "pearson"}, "`residual` must be one of"),
    ({"rng": "seed", "y_model": "lasso"}, "`rng` must be"),
    ({"y_model": "forest"}, "`y_model` must be one of"),
    ({"y_model": np.mean}, "`y_model` must be None"),
    ({"y_model": np.ones(3)}, "`y_model` must give one mean for each of 400"),
    ({"y_model": -np.ones(400)}, "`y_model` .* cannot be negative"),
    ({"y_model": np.full(400, np.nan)}, "`y_model` holds NaN"),
    ({"x_model": np.full(400, 1.2)}, r"`x_model` .* lie in \[0, 1\]"),
    ({"x_model": DummyRegressor(strategy="constant", constant=2)}, r"`x_model` .* \[0, 1\]"),
    ({"x_model": LinearSVC()}, "`x_model` is a classifier without"),
    ({"x_model": LinearRegression}, "`x_model` is not a scikit-learn estimator"),
    ({"x_model": np.zeros(400)}, "`x_model` says that x is certain"),
    ({"x_model": stats.norm()}, "`x_model` is a scipy.stats.norm distribution and `x_family`"),
    ({"z": np.tile(Z, 50), "x_model": None}, "too many columns .* `x_model='post_lasso'`"),
    ({"unlabelled": (X, Z[:, :2])}, "`unlabelled` has 2 columns"),
    ({"unlabelled": (X, Z), "x_model": np.full(400, 0.3)}, "`unlabelled` rows serve to fit"),
]


@pytest.mark.parametrize("name", TESTS)
@pytest.mark.parametrize(("arguments", "message"), BAD_INPUT)
def test_bad_input_is_named(name, arguments, message):
    with pytest.raises(mx.InputError, match=message):
        getattr(mx.stats, name)(**{"x": X, "y": Y, "z": Z} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"statistic": lambda x, y, z: np.nan}, "`statistic` returned NaN for the observed"),
        ({"statistic": lambda x, y, z: 1 if (x == X).all() else np.nan}, "NaN for a redrawn"),
        ({"statistic": lambda x, y, z: None}, "`statistic` returned None"),
        ({"statistic": lambda x, y, z: x * y}, "`statistic` returned array"),
        ({"statistic": "mean"}, "`statistic` must be a function"),
        ({"statistic": np.dot, "y_model": "lasso"}, "`y_model` serves only"),
        ({"n_resamples": 0}, "`n_resamples` must be"),
        ({"n_resamples": 10**12}, "`n_resamples` must be"),
        ({"stop_after": 0}, "`stop_after` must be"),
    ],
)
def test_bad_resampling_is_named(arguments, message):
    with pytest.raises(mx.InputError, match=message):
        mx.stats.crt(X, Y, Z, **arguments)
