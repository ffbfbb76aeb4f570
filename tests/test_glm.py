from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import expit

from sc_mxtest._core.models.design import Design, Whitening
from sc_mxtest._core.models.dispersion import estimate_dispersion
from sc_mxtest._core.models.families import FAMILIES as BY_NAME
from sc_mxtest._core.models.glm import fit_coefficients, fit_glm, fitted_means
from sc_mxtest._core.models.thinning import thinned, thinning_steps

FAMILIES = ["bernoulli", "poisson", "negative_binomial"]


def draw(rng, predictor, family, theta=2.0):
    if family == "bernoulli":
        return rng.binomial(1, expit(predictor)).astype(float)
    noise = rng.gamma(theta, 1 / theta, len(predictor)) if family == "negative_binomial" else 1
    return rng.poisson(np.exp(predictor) * noise).astype(float)


def oracle(y, matrix, family, dispersion, offset=None):
    if family == "bernoulli":
        law = sm.families.Binomial()
    else:
        law = (
            sm.families.NegativeBinomial(alpha=dispersion) if dispersion else sm.families.Poisson()
        )
    return sm.GLM(y, matrix, law, offset=offset).fit(tol=1e-12)


@given(
    seed=st.integers(0, 10**6),
    family=st.sampled_from(FAMILIES),
    width=st.sampled_from([0, 1, 4, 14]),
    level=st.floats(-2.5, 2),
    shifted=st.booleans(),
)
def test_fit_matches_statsmodels(seed, family, width, level, shifted):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(2500, width))
    offset = rng.normal(0, 0.3, len(z)) if shifted else None
    y = draw(rng, level + z @ rng.normal(0, 0.25, width), family)
    fit = fit_glm(y, z, BY_NAME[family], offset)
    expected = oracle(y, np.column_stack([np.ones(len(z)), z]), family, fit.dispersion, offset)
    error = np.append(fit.intercept, fit.slopes) - expected.params
    assert np.abs(error / expected.bse).max() < 0.005
    np.testing.assert_allclose(fit.predict(z, offset), fit.mean, rtol=1e-9)


@pytest.mark.parametrize("level", [0.02, 1, 30, 5000])
@pytest.mark.parametrize("theta", [0.05, 1, 20])
def test_dispersion_maximises_the_likelihood(level, theta):
    rng = np.random.default_rng(0)
    mean = level * rng.lognormal(0, 0.5, 20_000)
    y = draw(rng, np.log(mean), "negative_binomial", theta)

    def loss(log_size):
        size = np.exp(log_size)
        return -stats.nbinom.logpmf(y, size, size / (size + mean)).sum()

    best = optimize.minimize_scalar(loss, bounds=(-8, 11), method="bounded")
    found = estimate_dispersion(y.astype("f4"), mean.astype("f4"))
    assert loss(-np.log(max(found, 1e-5))) < best.fun + 1e-3


def test_underdispersed_counts_are_poisson():
    y = np.random.default_rng(0).binomial(4, 0.5, 1000).astype(float)
    assert fit_glm(y, np.empty((1000, 0)), BY_NAME["negative_binomial"]).dispersion == 0


@pytest.mark.parametrize("family", FAMILIES)
def test_hundreds_of_strata_match_dummy_columns(family):
    rng = np.random.default_rng(1)
    strata = np.sort(rng.integers(0, 200, 4000)).astype(np.int32)
    z = rng.normal(size=(4000, 2))
    y = draw(rng, rng.normal(-2, 1, 200)[strata] + z @ [0.5, -0.2], family)
    design = Whitening.learn(z, strata, 200).design(z, strata)
    coefficients, dispersion = fit_coefficients(y.astype("f4"), design, BY_NAME[family])
    mean = fitted_means(design, coefficients, BY_NAME[family])

    seen = np.bincount(strata, y)[strata] > 0
    assert (~seen).any()
    assert (mean[~seen] == 0).all()
    dummies = strata[seen, None] == np.unique(strata[seen])
    expected = oracle(y[seen], np.column_stack([dummies, z[seen]]), family, dispersion)
    np.testing.assert_allclose(mean[seen], expected.mu, rtol=2e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_separated_group_goes_to_its_limit(family):
    rng = np.random.default_rng(2)
    z = np.column_stack([rng.normal(size=3000), rng.random(3000) < 0.3])
    inside = z[:, 1] == 0
    y = draw(rng, -1 + 0.5 * z[:, 0], family) * inside
    fit = fit_glm(y, z, BY_NAME[family])
    assert fit.mean[~inside].sum() < 1e-3
    expected = oracle(y[inside], sm.add_constant(z[inside, 0]), family, fit.dispersion)
    np.testing.assert_allclose(fit.mean[inside], expected.mu, rtol=1e-3)


def test_complete_separation_reproduces_the_labels():
    z = np.random.default_rng(3).normal(size=(500, 1))
    y = (z[:, 0] > 1).astype(float)
    assert np.abs(fit_glm(y, z, BY_NAME["bernoulli"]).mean - y).sum() < 0.01


@pytest.mark.parametrize("family", [*FAMILIES, "gaussian"])
def test_scale_and_redundant_columns_change_nothing(family):
    rng = np.random.default_rng(4)
    z = rng.normal(size=(1000, 2))
    y = draw(rng, z[:, 0] / 2, family)
    awkward = np.column_stack([z[:, 0] * 1e200, np.full(1000, 0.1), z[:, 1] + 1e6, z @ [1, 2]])
    np.testing.assert_allclose(
        fit_glm(y, awkward, BY_NAME[family]).mean, fit_glm(y, z, BY_NAME[family]).mean, 1e-4
    )


@pytest.mark.parametrize("level", [0.002, 0.008])
def test_a_sample_of_the_zeros_gives_nearly_the_whole_fit(level):
    rng, family = np.random.default_rng(0), BY_NAME["negative_binomial"]
    strata = np.repeat(np.arange(5, dtype=np.int32), 20_000)
    design = Design(rng.normal(size=(2, len(strata))).astype("f4"), strata, 5)
    mean = level * np.exp(0.5 * design.columns[0] + 0.1 * (strata - 2))
    y = rng.poisson(mean * rng.gamma(0.05, 20, len(mean))).astype("f4")
    [step] = thinning_steps(y.sum(keepdims=True), design)
    kept, columns, runs = thinned(y, design.columns, design.runs, design.unusual, step)
    sample = replace(design, columns=columns, strata=design.strata[: len(kept)], known_runs=runs)
    assert len(kept) < len(y) / 3
    whole, dispersion = fit_coefficients(y, design, family)
    found, found_dispersion = fit_coefficients(kept, sample, family)
    errors = np.sqrt(np.array([5] * 5 + [1] * 2) / y.sum())
    assert np.abs((found - whole) / errors).max() < 0.7
    assert found_dispersion == pytest.approx(dispersion, rel=0.1)
