"""Quick runs of the designs in benchmarks/floodgate_coverage.py."""

import runpy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

script = Path(__file__).parents[1] / "benchmarks" / "floodgate_coverage.py"
designs = SimpleNamespace(**runpy.run_path(str(script)))


def fewest(replicates):
    """The coverage that a true 95% falls below once in a thousand runs."""
    return stats.binom.ppf(0.001, replicates, 0.95) / replicates


@pytest.mark.parametrize("fold", [1, 0.5])
def test_the_default_covers_where_the_published_bound_does_not(fold):
    design = partial(designs.sparse, treated=30, mean=0.05, fold=fold, n=3000)
    assert designs.measure(design, 200, sparse_safe=False)[0] < 0.85
    assert designs.measure(design, 200)[0] >= fewest(200)


@pytest.mark.parametrize(("mean", "fold", "share"), [(0.5, 0.1, 0.77), (5, 2, 0.53)])
def test_the_bound_is_as_tight_as_an_independent_implementation_s(mean, fold, share):
    design = partial(designs.sparse, treated=100, mean=mean, fold=fold)
    coverage, bound, gap = designs.measure(design, 150)
    assert coverage >= fewest(150)
    assert bound / gap > share - 0.05  # Three standard errors.


@pytest.mark.parametrize("version", designs.GAUSSIAN_VERSIONS)
def test_gaussian_table(version):
    arguments, expected = designs.GAUSSIAN_VERSIONS[version]
    coverage, bound, _ = designs.measure(partial(designs.gaussian, theta=0.2, **arguments), 200)
    assert coverage >= fewest(200)
    assert bound == pytest.approx(expected, abs=0.014)  # Three standard errors.


def test_fitting_many_covariates_in_sample_costs_no_coverage():
    assert designs.measure(partial(designs.many_covariates, effect=0), 700)[0] >= fewest(700)


@pytest.mark.slow
def test_macm_table():
    coverage, bound, gap = designs.measure(partial(designs.macm, effect=1, sparse_safe=False), 900)
    assert coverage >= fewest(900)
    assert (gap, bound) == (pytest.approx(0.305, abs=0.001), pytest.approx(0.238, abs=0.004))


@pytest.mark.parametrize("name", designs.EXTENSIONS)
def test_extensions_cover(name):
    design, parameter, none, some = designs.EXTENSIONS[name]
    assert designs.measure(partial(design, **{parameter: none}), 80)[0] >= fewest(80)
    coverage, bound, _ = designs.measure(partial(design, **{parameter: some}), 40)
    assert coverage >= fewest(40)
    assert bound > 0 or name.startswith("Sparse")


@pytest.mark.parametrize("high_moi", [False, True])
@pytest.mark.slow
def test_each_multiplicity_rule_keeps_its_promise(high_moi):
    rng = np.random.default_rng(0)
    rates = pd.DataFrame([designs.wrong_bounds(rng, high_moi, 0.1) for _ in range(15)]).mean()
    for rule, rate in rates.items():
        if "no promise" not in rule:
            assert rate <= (1 - fewest(15) if "chance of any" in rule else 0.05), rule


@pytest.mark.parametrize("active", [1, 3])
def test_a_window_adds_up_the_few_elements_that_act(active):
    (union, window), gap = designs.window_bounds(np.random.default_rng(0), active, 0.3)
    assert np.mean(window <= gap) >= fewest(100)
    # The strongest of three alone would give a third of the gap.
    assert union.mean() / gap < 0.4 < window.mean() / gap
