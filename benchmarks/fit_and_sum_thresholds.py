"""What the thresholds of the fits, the basis and the bins trade: accuracy against time.

    python benchmarks/fit_and_sum_thresholds.py [WORD]

WORD picks the thresholds whose file or name has it. Each value is written into a copy of the
package. Its change is measured from the first value listed, which is the most exact: in log10 p
among the pairs with p over 1e-10, or for the guide mixture in a guide's posterior probability.
"""

import os
import pickle
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numerics import JOBS, on_screen, time_job

import sc_mxtest as mx
from sc_mxtest._core.models.guide_mixture import guide_posteriors

THRESHOLDS = [
    ("_core/models/newton", "_CONVERGED", ["1e-6", "1e-3", "1e-1"], "few targets"),
    ("_core/models/newton", "_LEFT_BY_STEP", ["0", "2e-6", "1e-3"], "few targets"),
    ("_core/models/newton", "_STALE_HESSIAN", ["0", "0.003", "0.3"], "50 components"),
    ("_core/models/dispersion", "_CONVERGED", ["1e-4", "0.003", "0.1"], "few targets"),
    ("_core/models/dispersion", "_TABULATED", ["65536", "512", "8"], "few targets"),
    ("_core/models/guide_mixture", "_TOLERANCE", ["1e-6", "5e-4", "2e-2"], "guide mixture"),
    ("_core/models/lasso", "PATIENCE", ["1e9", "2.0", "1.1"], "counts, 2,000 × 100"),
    ("_engine/sums/basis", "_TOLERANCE", ["0", "4e-4", "4e-3"], "high MOI"),
    ("_engine/sums/basis", "_AIM", ["1 / 60", "1 / 6", "1 / 2"], "600 targets"),
    ("_engine/sums/bins", "_BITS", ["2", "1", "0"], "600 targets"),
    ("_engine/sums/bins", "N_EXTREME", ["96", "12", "1"], "600 targets"),
]


def guide_mixture():
    from scipy import sparse

    adata = mx.datasets.simulate_screen(20_000, 20, 500, moi="high")
    counts = sparse.csr_array(adata.obsm["guide_counts"])
    depth = np.log1p(counts.sum(axis=1))[:, None]

    def run():
        posterior = guide_posteriors(counts, depth, [], n_jobs=1)
        return lambda: posterior

    return run


def with_value(copy, file, name, value, job):
    """The least CPU time of `job`, and its answer."""
    path, result = copy / f"sc_mxtest/{file}.py", copy / "result.pickle"
    source = path.read_text(encoding="utf-8")
    edited, found = re.subn(rf"^{name} = .*", f"{name} = {value}", source, flags=re.M)
    assert found == 1, name
    path.write_text(edited, encoding="utf-8")
    command = [sys.executable, "-B", __file__, "--job", job, str(result)]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(copy)}, check=True)
    path.write_text(source, encoding="utf-8")
    return pickle.loads(result.read_bytes())


def compare(copy, file, name, values, job):
    runs = [with_value(copy, file, name, value, job) for value in values]
    exact = runs[0][1]
    for value, (seconds, answer) in zip(values, runs, strict=True):
        change = np.abs(answer - exact)[exact > -10]
        figures = f"{seconds:.2f} | {np.quantile(change, 0.999):.0e} | {change.max():.0e}"
        print(f"| {Path(file).name}.{name} | {value} | {job} | {figures} |", flush=True)


if __name__ == "__main__" and "--job" in sys.argv:
    JOBS["few targets"] = partial(on_screen, (20_000, 500, 5))
    JOBS["600 targets"] = partial(on_screen, (30_000, 64, 600), moi="high")
    JOBS["50 components"] = partial(on_screen, (20_000, 32, 32), 50, moi="high")
    JOBS["guide mixture"] = guide_mixture
    best = min((time_job(sys.argv[2]) for _ in range(3)), key=lambda run: run[0])
    Path(sys.argv[3]).write_bytes(pickle.dumps(best))
elif __name__ == "__main__":
    print("| threshold | value | job | seconds | change, 99.9th percentile | largest |")
    print("|---" * 6 + "|")
    with TemporaryDirectory() as folder:
        compiled = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(mx.__file__).parent, Path(folder, "sc_mxtest"), ignore=compiled)
        for threshold in THRESHOLDS:
            if "".join(sys.argv[1:]) in "".join(threshold[:2]):
                compare(Path(folder), *threshold)
