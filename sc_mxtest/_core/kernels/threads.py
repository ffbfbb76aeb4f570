"""A thread pool for kernels that release the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from numbers import Integral

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the controller looks for it)
from threadpoolctl import ThreadpoolController

from ..._errors import InputError
from ..._machine import usable_cores

_blas_controller = cache(ThreadpoolController)


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for: every usable core for None or -1."""
    if n_jobs is None or n_jobs == -1:
        return usable_cores()
    if not isinstance(n_jobs, Integral) or n_jobs < 1:
        raise InputError(f"`n_jobs` must be 1 or more, or None for every core, not {n_jobs!r}.")
    return int(n_jobs)


def ordered_map[Item, Result](
    executor: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Yield `function` of each item, in order.

    At most `ahead` items wait their turn, which bounds memory and lets Ctrl-C stop the work.
    """
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(executor.submit(function, item))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


def single_threaded_blas() -> AbstractContextManager[object]:
    """Hold BLAS to one thread: its own would compete with ours, and change the rounding."""
    return _blas_controller().limit(limits=1, user_api="blas")


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> Generator[Result]:
    """`ordered_map` on a pool of threads."""
    threads = thread_count(n_jobs)
    with single_threaded_blas(), ThreadPoolExecutor(threads) as pool:
        yield from ordered_map(pool, function, items, 2 * threads)
