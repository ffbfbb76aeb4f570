from pathlib import Path

import matplotlib
import pytest
import scipy.linalg  # noqa: F401  Loads the BLAS that is limited below.
from hypothesis import settings
from threadpoolctl import threadpool_limits

matplotlib.use("Agg")
threadpool_limits(1)  # The tests already run side by side, and idle BLAS threads spin.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def shared():
    """The folder of real screens and reference values, which lies outside the repository."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the real screens and reference values are not here")
    return folder
