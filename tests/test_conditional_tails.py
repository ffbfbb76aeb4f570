"""Tails given the number of treated cells, against enumeration and brute-force resampling."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sc_mxtest._core.null import log_tails_given_total
from sc_mxtest._core.null.fixed_total import FixedTotal


def resample(propensity, residual, treated, batches=25):
    tables, keys = FixedTotal.of(propensity, treated), np.random.default_rng(0)
    keys = keys.integers(2**64, size=batches, dtype=np.uint64)
    return np.sort(np.hstack([tables.sums(residual[None], 4000, key)[0] for key in keys]))


def tails_at(threshold, propensity, residual, treated):
    """Both tails at any threshold, through the weight of a cell that is never redrawn."""
    x = np.zeros(len(residual))
    x[np.argsort(residual)[(len(x) - treated) // 2 :][:treated]] = 1
    extended = np.append(x, 1), np.append(propensity, 0)
    return np.exp(log_tails_given_total(*extended, np.append(residual, threshold - x @ residual)))


def a_pair(cells, treated, level, burst):
    rng = np.random.default_rng([treated, burst])
    depth = rng.lognormal(0, 0.4, cells)
    odds = depth / depth.mean() * treated / (cells - treated)
    y = rng.poisson(level * depth * rng.gamma(1, 1, cells))
    y[:3] += rng.poisson(burst, 3)
    return odds / (1 + odds), y - y.sum() * depth / depth.sum()


def every_draw(propensity, treated):
    """All x with this sum, and their conditional probabilities."""
    outcomes = np.array(list(itertools.product([0.0, 1.0], repeat=len(propensity))))
    outcomes = outcomes[outcomes.sum(axis=1) == treated]
    chance = np.where(outcomes, propensity, 1 - propensity).prod(axis=1)
    return outcomes, chance / chance.sum()


@pytest.mark.parametrize("treated", [2, 4, 7])
def test_draws_have_the_conditional_law(treated):
    mean = np.array([0.003, 0.05, 0.059, 0.061, 0.07, 0.5, 0.0, 1.0, 0.3, 0.9])
    outcomes, chance = every_draw(mean, treated)
    codes = 2.0 ** np.arange(10)
    drawn = resample(mean, codes, treated).astype(int)
    counts = np.bincount(drawn, minlength=1024)[(outcomes @ codes).astype(int)]
    assert counts[chance > 0].sum() == len(drawn)
    expected = chance * len(drawn)
    common = expected > 5
    assert (np.abs(counts - expected)[common] / np.sqrt(expected[common])).max() < 4


def test_draws_from_many_rows_match_rejection_sampling():
    propensity, residual = a_pair(300, 20, 0.5, 0)
    x = np.random.default_rng(0).random((100_000, 300), np.float32) < propensity
    kept = x[x.sum(axis=1) == 20]
    for weights in (residual, propensity):
        assert stats.ks_2samp(resample(propensity, weights, 20), kept @ weights).pvalue > 1e-3


@pytest.mark.parametrize(
    ("cells", "treated"),
    [(4000, 1), (4000, 3), (4000, 10), (4000, 30), (4000, 200), (300, 150), (100, 90)],
)
@pytest.mark.parametrize(
    ("level", "burst"),
    [(0.005, 0), (0.03, 0), (0.3, 0), (5, 0), (0.05, 60), (1, 400), (0.02, 9000)],
)
def test_tails_match_resampling(cells, treated, level, burst):
    propensity, residual = a_pair(cells, treated, level, burst)
    sums = resample(propensity, residual, treated)
    for p in (0.05, 0.01, 0.003, 0.001):
        low, high = sums[int(p * len(sums))], sums[-int(p * len(sums))]
        left = tails_at(low, propensity, residual, treated)[0] / np.mean(sums <= low + 1e-9)
        right = tails_at(high, propensity, residual, treated)[1] / np.mean(sums >= high - 1e-9)
        assert 1 / 1.5 < left < 1.5
        assert 1 / 1.5 < right < 1.5


@pytest.mark.parametrize("level", [0.003, 0.01, 0.03])
def test_the_listing_of_few_counts_is_within_a_few_percent(level):
    propensity, residual = a_pair(4000, 100, level, 0)
    sums = resample(propensity, residual, 100)
    for p in 0.05, 0.2, 0.5, 0.8, 0.95:
        left, right = tails_at(sums[int(p * len(sums))], propensity, residual, 100)
        assert (left, right) == pytest.approx((p, 1 - p), rel=0.06)


@given(seed=st.integers(0, 10**6), treated=st.sampled_from([1, 2, 3, 9]))
def test_atoms_are_counted_in_both_tails(seed, treated):
    rng = np.random.default_rng(seed)
    propensity, residual = rng.uniform(0.05, 0.4, 10), rng.integers(-3, 9, 10) + 0.25
    outcomes, chance = every_draw(propensity, treated)
    x, sums = rng.choice(outcomes), outcomes @ residual
    exact = chance[sums <= x @ residual].sum(), chance[sums >= x @ residual].sum()
    found = np.exp(log_tails_given_total(x, propensity, residual))
    np.testing.assert_allclose(found, exact, rtol=1e-6)


@pytest.mark.parametrize("hits", [0, 1, 3, 6, 12])
def test_a_binary_response_without_covariates_is_fishers_test(hits):
    x, y = np.arange(3000) < 50, np.roll(np.arange(3000) < 60, 50 - hits)
    found = log_tails_given_total(x * 1.0, np.full(3000, 50 / 3000), y - 0.02)
    law = stats.hypergeom(3000, 60, 50)
    np.testing.assert_allclose(found, [law.logcdf(hits), law.logsf(hits - 1)], atol=0.05)


@pytest.mark.parametrize("controls", [2, 3])
@pytest.mark.parametrize(("level", "burst"), [(0.02, 0), (0.3, 0), (5, 0), (1, 400)])
def test_many_cells_against_two_or_three(controls, level, burst):
    left_out, residual = a_pair(150, controls, level, burst)
    ways = np.array(list(itertools.combinations(range(150), controls)))
    sums, chance = residual[ways].sum(axis=1), (left_out / (1 - left_out))[ways].prod(axis=1)
    for way in np.argsort(sums)[(len(ways) * np.r_[0.01, 0.05:1:0.1, 0.99]).astype(int)]:
        x = 1.0 - np.isin(np.arange(150), ways[way])
        exact = chance[sums >= sums[way]].sum(), chance[sums <= sums[way]].sum()
        found = np.exp(log_tails_given_total(x, 1 - left_out, residual))
        np.testing.assert_allclose(found, exact / chance.sum(), rtol=0.05)


def test_the_edge_of_the_support_is_exact():
    x = np.repeat([1.0, 0.0], [5, 95])
    residual = x + np.random.default_rng(0).normal(0, 0.1, 100)
    left, right = log_tails_given_total(x, np.full(100, 0.05), residual)
    assert left == 0
    assert right == pytest.approx(stats.hypergeom(100, 5, 5).logpmf(5), abs=0.01)


@given(seed=st.integers(0, 10**6), scale=st.sampled_from([1e-100, 1.0, 1e100]))
def test_tails_mirror_and_ignore_scale_shift_and_intercept(seed, scale):
    rng = np.random.default_rng(seed)
    odds, residual = rng.exponential(0.1, 300), rng.standard_t(2, 300)
    x = rng.binomial(1, odds / (1 + odds)).astype(float)
    tails = log_tails_given_total(x, odds / (1 + odds), residual)
    moved = log_tails_given_total(x, odds / (3 + odds), scale * (0.1 - residual))
    np.testing.assert_allclose(moved[::-1], tails, atol=1e-3)
    assert np.exp(tails).sum() == pytest.approx(1, abs=0.02)


def test_the_formula_is_continuous_at_the_mean():
    propensity, residual = a_pair(500, 100, 5, 0)
    middle = np.mean(resample(propensity, residual, 100, 5))
    right = [tails_at(middle + d, propensity, residual, 100)[1] for d in np.linspace(-2, 2, 81)]
    assert -1e-3 < np.diff(right).min() <= np.diff(right).max() < 0
