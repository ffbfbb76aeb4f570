"""Short, seeded runs of the published simulations, against the rates known for them."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

script = SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "benchmarks/simulations.py"))
pytestmark = pytest.mark.slow


def rates_of(setting, replicates, **options):
    return script.rejection_rates(setting, script.run(setting, range(replicates), **options))


def assert_rates(rates, expected, alpha=0.05):
    """Each count of rejections lies in the central 99.9% of its binomial law."""
    found = rates[rates.alpha == alpha].set_index(["level", "method"])
    for key, rate in expected.items():
        row = found.loc[key]
        low, high = stats.binom(row.done, rate).interval(0.999)
        assert low <= round(row.rate * row.done) <= high, key


def test_confounding_strengths_are_the_published_ones():
    strengths = [script.Linear("S2", n=n).nu_max for n in script.SWEEPS["n"]]
    np.testing.assert_allclose(strengths, [0.48, 0.34, 0.28, 0.22, 0.18], atol=0.02)


def test_s1_a_poor_model_of_y_breaks_the_dcrt():
    rates = rates_of(script.Linear("S1", n=1600), 50, levels=[1])
    assert_rates(rates, {(1, "x lasso, y intercept"): 0.36, (1, "x lasso, y lasso"): 0.08})


def test_s2_the_lasso_is_liberal_and_the_post_lasso_is_not():
    rates = rates_of(script.Linear("S2"), 120, levels=[1])
    expected = {
        "GCM, intercept": 0.99,
        "GCM, true means": 0.05,
        "GCM, lasso": 0.35,
        "dCRT, lasso": 0.33,
        "GCM, post-lasso": 0.08,
        "dCRT, post-lasso": 0.06,
        "Maxway, lasso": 0.25,
    }
    assert_rates(rates, {(1, method): rate for method, rate in expected.items()})


def test_s3_power_falls_from_lasso_to_post_lasso_to_maxway():
    power = rates_of(script.Linear("S3"), 120, levels=[0.5]).set_index("method").rate
    assert power["GCM, lasso"] > power["GCM, post-lasso"] > power["Maxway, lasso"] > 0.05


def test_s4_gcm_is_liberal_on_sparse_data():
    rates = rates_of(script.Sparse("S4", 1000, -4, -3, np.inf), 2000)
    expected = {"GCM": 0.026, "normalised dCRT": 0.011, "dCRT": 0.008, "spaCRT": 0.008}
    assert_rates(rates, {("two-sided", method): rate for method, rate in expected.items()}, 0.01)


@pytest.mark.parametrize(
    ("effect", "replicates", "expected"),
    [
        (
            0,
            1500,
            {("less", "GCM"): 0.022, ("less", "spaCRT"): 0.005, ("greater", "spaCRT"): 0.005},
        ),
        (1, 200, {("greater", "GCM"): 0.087, ("greater", "spaCRT"): 0.37}),
    ],
)
def test_s5_spacrt_holds_its_level_and_has_power(effect, replicates, expected):
    assert_rates(rates_of(script.Sparse("S5", effect=effect), replicates), expected, 0.005)
