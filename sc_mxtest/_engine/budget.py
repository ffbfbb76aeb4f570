"""What a job needs of memory and disk, worked out before it starts."""

import shutil
from dataclasses import dataclass
from math import inf
from numbers import Real
from pathlib import Path

from .._core.kernels.simd import SIMD_WIDTH
from .._errors import InputError
from .._machine import free_memory
from .._ranges import check_range
from .counts.matrix import CHUNK_ENTRIES
from .fits.panels import WIDTH
from .pair_test import PairTest
from .screen import GENES_PER_PART, Size
from .sums.reference import KEPT_PANEL_BYTES

GB = 10**9
MOST_CELLS = 100_000_000
MOST_PAIRS = 10_000_000_000
MOST_PAIRS_IN_MEMORY = 100_000_000
_BLOCK_BYTES = 700_000_000  # Larger blocks gain little speed.
# Python's share of a block's time is all that threads cannot share, so many get larger blocks.
_THREADS_PER_PART, _MOST_PARTS, _LEAST_BLOCKS_A_THREAD = 2, 8, 4
_CACHE_BYTES = 2**30  # Each worker of a cluster has a cache of its own.


@dataclass(frozen=True)
class Plan:
    """How a job keeps to its memory."""

    genes_per_block: int
    results_fit: bool
    result_bytes: int
    cache_bytes: int
    parts_per_block: int = 1
    """Over 1, a block of pairs has so many whole parts."""


def plan_memory(size: Size, test: PairTest, threads: int) -> Plan:
    """Choose the block size, or refuse a job that cannot fit."""
    max_memory_gb = test.max_memory_gb
    for count, limit, name in (size.cells, MOST_CELLS, "cells"), (size.pairs, MOST_PAIRS, "pairs"):
        if count > limit:
            raise InputError(
                f"{count:,} {name} are more than the limit of {limit:,}. Analyse the screen in "
                "parts, with `mask_obs`, `mask_var` or `pairs`."
            )
    if max_memory_gb is not None:
        check_range(Real, 0.001, inf, max_memory_gb=max_memory_gb)
    budget = max_memory_gb * GB if max_memory_gb else 0.9 * free_memory()

    panel = 4 * WIDTH * size.reference
    shared = (
        size.cells * (80 + 40 * size.columns)
        + size.entries * (48 + 8 * test.highest_power)
        + size.targets * (size.strata + size.columns) * 20
        + min(KEPT_PANEL_BYTES, panel * (size.targets // WIDTH + 1))
        + 2 * panel
        + test.extra_bytes(size, threads)
    )
    per_gene = test.bytes_per_gene(size)
    per_thread = 3 * panel + 16 * size.cells
    reading = threads * 40 * min(CHUNK_ENTRIES, size.cells * size.genes)
    sorting = 4 * size.pairs  # Exact q-values need every p-value at once.
    least = shared + max(reading, sorting, threads * (per_thread + per_gene))
    if least > budget:
        limit_name = "`max_memory_gb` allows" if max_memory_gb else "this process may still take"
        raise InputError(
            f"This analysis needs about {least / GB:.2g} GB of memory, and {limit_name} "
            f"{budget / GB:.2g} GB. Allow more, use fewer threads than {threads} (`n_jobs`), or "
            "analyse fewer cells or pairs (`mask_obs`, `pairs`)."
        )
    results = size.pairs * (4 * len(test.columns) + 1)
    results_fit = size.pairs <= MOST_PAIRS_IN_MEMORY and results <= (budget - least) / 2
    room = (budget - shared - results * results_fit) / threads - per_thread
    genes = GENES_PER_PART
    # Sums take `SIMD_WIDTH` genes at the price of one, which is worth more memory where there is
    # some.
    wanted = max(_BLOCK_BYTES, min(SIMD_WIDTH * per_gene, room / 2))
    while genes > 1 and genes * per_gene > min(room, wanted):
        genes //= 2
    parts = min(
        threads // _THREADS_PER_PART,
        _MOST_PARTS * test.pairs_stand_alone,
        size.genes // (GENES_PER_PART * _LEAST_BLOCKS_A_THREAD * threads),
        int(min(room / 2, _BLOCK_BYTES) / (GENES_PER_PART * per_gene)),
    )
    parts = max(parts, 1)
    spare = min(threads * (room - parts * genes * per_gene), budget - least - results * results_fit)
    return Plan(genes, results_fit, results, int(min(spare / 2, _CACHE_BYTES)), parts)


def check_disk(folder: Path, needed: int, purpose: str) -> None:
    """Refuse to start writing what will not fit."""
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"About {needed / GB:.2g} GB of disk is needed for {purpose}, and {folder} has "
            f"{free / GB:.2g} GB free. Free some, or pass `store`, a folder on a larger disk."
        )
