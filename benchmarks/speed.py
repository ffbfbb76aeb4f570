"""Time the package on the jobs that matter, beside its peers and beside another commit.

    python benchmarks/speed.py [JOB ...] [--against COMMIT] [--genes N] [--threads 2 ...]
                               [--profile]

Without a JOB it runs the headline, `real`. Most jobs time tl.spacrt on a screen of jobs.py; the
others run a script of this folder. Each version gets the same input and a fresh, warm process.
`--profile` takes py-spy, and gives the largest costs and the share that cannot run in parallel.
"""

import argparse
import io
import json
import logging
import os
import pickle
import signal
import subprocess
import sys
import tarfile
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep, thread_time
from unittest.mock import patch

import numpy as np
from jobs import JOBS, all_pairs, high_moi, low_moi
from measuring import best_time, measured
from threadpoolctl import threadpool_limits

import sc_mxtest as mx

HERE = Path(__file__).resolve().parent
SCRIPTS = {
    "functions": ["functions.py", "."],
    "steps": ["outputs.py", "steps"],
    "outputs": ["outputs.py", "pairs"],
    "scaling": ["from_disk.py", "."],
    "family": ["family.py", "--shared", HERE.parents[1] / "shared"],
    "one-pair": ["one_pair.py"],
}
QUICK_SECONDS = 3  # A quicker job is repeated, and its best time counts.
SAMPLES_A_SECOND = 200
MANY_THREADS = 16


@contextmanager
def sampled(*options):
    """Afterwards the yielded Counter has the seconds of each call stack."""
    seconds, rate = Counter(), str(SAMPLES_A_SECOND)
    command = ["py-spy", "record", "-f", "raw", "-t", "-r", rate, "-o", "stacks", "--nonblocking"]
    with subprocess.Popen([*command, "-p", str(os.getpid()), *options], stdout=sys.stderr) as spy:
        sleep(0.5)
        yield seconds
        spy.send_signal(signal.SIGINT)
    for line in Path("stacks").read_text().splitlines():
        stack, _, samples = line.rpartition(" ")
        seconds[stack] += int(samples) / SAMPLES_A_SECOND


def profile(run):
    """On one thread: the share of the time in each function, and that which is serial."""
    from sc_mxtest._analysis import run as analysis
    from sc_mxtest._engine.budget import plan_memory

    with sampled() as stacks:
        run(1)
    costs = Counter()
    for stack, seconds in stacks.items():
        for frame in [frame for frame in stack.split(";") if "sc_mxtest/" in frame][-1:]:
            costs[frame.rpartition(":")[0].replace("(sc_mxtest/", "in ")] += seconds
    # The blocks are those that `MANY_THREADS` would get.
    planned = patch.object(
        analysis, "plan_memory", lambda *job: plan_memory(*job[:2], MANY_THREADS)
    )
    with sampled("--gil") as stacks, measured() as whole, planned:
        main = -thread_time()
        run(1)
        main += thread_time()
    locked = sum(seconds for stack, seconds in stacks.items() if "_worker" in stack)
    shares = {name: seconds / costs.total() for name, seconds in costs.most_common(14)}
    shares["the main thread"] = main / whole.cpu_seconds
    return shares | {"other threads, holding the GIL": locked / whole.cpu_seconds}


def time_here(args):
    """Run the job in this folder with whichever sc_mxtest this process has, and print its times."""
    adata, options = pickle.loads(Path("job.pickle").read_bytes())
    if adata is None:
        adata = mx.read("screen.h5ad", backed=True)
    low = low_moi(20_000, 300, n_control_cells=10_000, median_count=0.1)
    for warm_up, labels in low(None, 64), high_moi(3000, 40)(None, 32):
        mx.tl.spacrt(warm_up, **labels)

    def run(threads=args.threads[0]):
        with TemporaryDirectory(dir=".") as store:
            mx.tl.spacrt(adata, **options, n_jobs=threads, store=store if adata.isbacked else None)

    with measured() as first:
        run()
    found = {
        "seconds": best_time(run, 4) if first.seconds < QUICK_SECONDS else first.seconds,
        "added_gb": first.peak_gb - first.start_gb,
        "pairs": int(adata.uns["spacrt"]["status_counts"].sum()),
    }
    print(json.dumps(found | {"profile": profile(run) if args.profile else {}}))


def run_with(package, folder, script, *arguments):
    command, environment = [sys.executable, HERE / script, *arguments], {"PYTHONPATH": package}
    return subprocess.check_output(command, env=os.environ | environment, cwd=folder, text=True)


def checked_out(commit):
    """A folder with that version of the package. It is kept, and with it its compiled kernels."""
    git = ["git", "-C", HERE.parent]
    commit = subprocess.check_output([*git, "rev-parse", "--verify", commit], text=True).strip()
    if not (folder := HERE.parent / ".benchmarks" / commit).is_dir():
        archive = subprocess.check_output([*git, "archive", commit, "sc_mxtest"])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return folder


def time_peer(name, adata, options, threads):
    from peers import illico_call, pysceptre_call

    with threadpool_limits(threads):
        if name == "illico":
            return best_time(illico_call(adata, threads), 2)
        pairs = options["pairs"] if "pairs" in options else all_pairs(adata)
        peer = pysceptre_call(adata, pairs, options, threads)
        peer(slice(4))
        return best_time(peer, 1)


def run_job(name, args, versions, folder):
    job, found = JOBS[name], {}
    adata, options = job.make(args.shared, args.genes or job.genes)
    if job.on_disk:
        adata.obsm.clear()
        adata.write_h5ad(folder / "screen.h5ad")
    with (folder / "job.pickle").open("wb") as file:
        pickle.dump((None if job.on_disk else adata, options), file)
    adata = adata if job.peer else None  # A large screen's memory is needed for its test.
    for threads in args.threads:
        for label, package in versions.items():
            inside = ["--inside", f"--threads={threads}"]
            inside += ["--profile"] * (args.profile and not found)
            found[label, threads] = json.loads(run_with(package, folder, "speed.py", *inside))
        if job.peer:
            seconds = time_peer(job.peer, adata, options, threads)
            found[job.peer, threads] = {"seconds": seconds, "added_gb": np.nan, "profile": {}}
    ours = found["this", args.threads[0]]
    for (label, threads), times in found.items():
        seconds, pairs = times["seconds"], ours["pairs"]
        label += f", {threads} threads" * (len(args.threads) > 1)
        cells = f"{pairs:,} | {seconds:.2f} | {pairs / seconds:,.0f} | {times['added_gb']:.1f}"
        print(f"| {name} | {label} | {cells} | {seconds / ours['seconds']:.2f}× |", flush=True)
        for part, share in times["profile"].items():
            print(f"    {share:6.1%} {part}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(["all", *JOBS, *SCRIPTS]))
    parser.add_argument("--against")
    parser.add_argument("--genes", type=int)
    parser.add_argument("--threads", type=int, nargs="+", default=[2])
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--shared", type=Path, default=HERE.parents[1] / "shared")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    if args.inside:
        return time_here(args)
    if unknown := set(args.jobs) - {"all", *JOBS, *SCRIPTS}:
        parser.error(f"no such job: {', '.join(unknown)}")
    versions = {"this": HERE.parent}
    versions |= {args.against: checked_out(args.against)} if args.against else {}
    print("| job | version | pairs | seconds | pairs a second | added GB | time over ours |")
    print("|---" * 7 + "|")
    for name in [*JOBS, *SCRIPTS] if "all" in args.jobs else args.jobs or ["real"]:
        with TemporaryDirectory() as folder:
            if name in JOBS:
                run_job(name, args, versions, Path(folder))
            for label, package in versions.items() if name in SCRIPTS else ():
                print(f"\n{name}, {label}:\n{run_with(package, folder, *SCRIPTS[name])}")
    return None


if __name__ == "__main__":
    main()
