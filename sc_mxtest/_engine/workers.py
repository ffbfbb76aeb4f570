"""Where tasks run: on threads, or on a Dask cluster. Both call the same functions."""

import os
import pickle
import platform
import shutil
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from threading import Lock
from typing import Any
from uuid import uuid4

import psutil
from tqdm import tqdm

from .._core.kernels.recycling import release
from .._core.kernels.threads import ordered_map, single_threaded_blas, thread_count, thread_map
from .._errors import InputError
from .._files import as_path
from .._log import logger

SCRATCH_STEM = "sc_mxtest-scratch@"
_SCRATCH_PREFIX = f"{SCRATCH_STEM}{platform.node()}@"
_loading = Lock()


@lru_cache(maxsize=1)
def _load(path: Path) -> Any:
    if not path.exists():
        raise InputError(
            f"A worker cannot see {path.parent}. Pass `store`, a folder on storage "
            "that all workers share."
        )
    with path.open("rb") as file:
        return pickle.load(file)


def _forget() -> None:
    _load.cache_clear()
    release()


def _run_on_worker[Task, Result](
    function: Callable[[Any, Task], Result], path: Path, task: Task
) -> Result:
    with _loading:
        shared = _load(path)
    with single_threaded_blas():
        return function(shared, task)


@dataclass(frozen=True)
class Workers:
    """`n_jobs` threads, or the workers of a `client`, which must all see the folder `scratch`."""

    n_jobs: int | None
    client: Any
    scratch: Path

    @property
    def threads(self) -> int:
        """The most threads that one process runs."""
        if self.client is None:
            return thread_count(self.n_jobs)
        return max(self.client.nthreads().values(), default=1)

    def map[Shared, Task, Result](
        self,
        function: Callable[[Shared, Task], Result],
        shared: Shared,
        tasks: Sequence[Task],
        label: str,
    ) -> Generator[Result]:
        """Yield ``function(shared, task)`` in order, with a progress bar if that takes a while."""
        if self.client is None:
            results = thread_map(partial(function, shared), tasks, self.n_jobs)
        else:
            results = self._on_cluster(function, shared, tasks)
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        pace = {"delay": 3} if watched else {"delay": 30, "mininterval": 30, "maxinterval": 60}
        with closing(results):
            yield from tqdm(results, label, len(tasks), leave=False, unit="block", **pace)

    def _on_cluster[Shared, Task, Result](
        self, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Sequence[Task]
    ) -> Generator[Result]:
        import cloudpickle

        # A file outlives any worker, where data scattered to the workers would die with them.
        path = self.scratch / f"{uuid4().hex}.pickle"
        with path.open("wb") as file:
            cloudpickle.dump(shared, file)
        ahead = max(4 * sum(self.client.nthreads().values()), 16)
        executor = self.client.get_executor(pure=False)
        yield from ordered_map(executor, partial(_run_on_worker, function, path), tasks, ahead)
        self.client.run(_forget, on_error="ignore")
        path.unlink()


def _clear_abandoned(parent: Path) -> None:
    """Remove the scratch folders that killed runs on this machine left behind."""
    for folder in parent.glob(f"{_SCRATCH_PREFIX}*"):
        process = folder.name.removeprefix(_SCRATCH_PREFIX).split("-")[0]
        if process.isdigit() and not psutil.pid_exists(int(process)):
            shutil.rmtree(folder, ignore_errors=True)


def _await_a_worker(client: Any) -> None:
    if not hasattr(client, "get_executor"):
        raise InputError(f"`client` must be a dask.distributed.Client, not {client!r}.")
    if not client.nthreads():
        logger.info("The cluster has no worker yet. Waiting for the first.")
        client.wait_for_workers(1)


@contextmanager
def open_workers(n_jobs: int | None, client: Any, store: str | Path | None) -> Iterator[Workers]:
    """Workers with a private scratch folder: in `store`, or in the system's temporary folder."""
    parent = as_path(store or gettempdir())
    if parent.is_file():
        raise InputError(f"`store` must be a folder, and {parent} is a file.")
    if client is not None:
        _await_a_worker(client)
    parent.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(parent)
    prefix = f"{_SCRATCH_PREFIX}{os.getpid()}-"
    with TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as scratch:
        try:
            with single_threaded_blas():  # Its idle threads would spin beside ours.
                yield Workers(n_jobs, client, Path(scratch))
        finally:
            release()
