"""How simulated cells differ beside their targets: factors, cell types, clones and wells."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_LOADING_SPREAD = 0.15
_MARKER_SHARE, _MARKER_SPREAD = 0.3, 0.8


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{k + 1}" for k in range(count)]


def categories(prefix: str, codes: NDArray[np.intp]) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, numbered(prefix, int(codes.max()) + 1))


@dataclass
class Variation:
    """Terms of the genes' log means. A cell's `factors` multiply the genes' `loadings`, and each
    of `groups` is the cells' codes with a row of offsets for each code."""

    n_genes: int
    factors: NDArray[np.float64] | None = None
    loadings: NDArray[np.float64] | None = None
    groups: list[tuple[NDArray[np.intp], NDArray[np.float32]]] = field(default_factory=list)

    def add_factors(
        self, n_cells: int, n_factors: int, rng: np.random.Generator
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        self.factors = rng.normal(size=(n_cells, n_factors))
        self.loadings = rng.normal(0, _LOADING_SPREAD, (n_factors, self.n_genes))
        return self.factors, self.loadings

    def add_cell_types(
        self, n_cells: int, n_types: int, rng: np.random.Generator
    ) -> NDArray[np.intp]:
        """Each cell's type. The types are uneven in size, and have marker genes."""
        types = rng.choice(n_types, n_cells, p=rng.dirichlet(np.full(n_types, 5)))
        shape = n_types, self.n_genes
        offsets = rng.normal(0, _MARKER_SPREAD, shape) * (rng.random(shape) < _MARKER_SHARE)
        self.groups.append((types, offsets.astype(np.float32)))
        return types

    def add_families(
        self, families: NDArray[np.intp], spread: float, rng: np.random.Generator
    ) -> None:
        """An offset of every gene for each family. The code −1 is a cell alone, which gets none."""
        offsets = rng.standard_normal((families.max() + 2, self.n_genes), np.float32)
        offsets *= spread
        offsets[-1] = 0
        self.groups.append((families, offsets))

    def add_to(self, log_mean: NDArray[np.float64], cells: slice) -> None:
        if self.factors is not None and self.loadings is not None:
            log_mean += self.factors[cells] @ self.loadings
        for codes, offsets in self.groups:
            log_mean += offsets[codes[cells]]


def subdivide(groups: NDArray[np.intp], parts: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Split each group at random into `parts`, and number the parts that have cells."""
    codes = groups * parts + rng.integers(parts, size=len(groups))
    return np.unique(codes, return_inverse=True)[1]


def draw_clones(
    n_cells: int, share: float, size: int, rng: np.random.Generator
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each cell's clone, or −1, and the cell whose guides it has."""
    members = rng.permutation(n_cells)[: int(share * n_cells)]
    clones, founders = np.full(n_cells, -1), np.arange(n_cells)
    clones[members] = np.arange(len(members)) // size
    founders[members] = members[clones[members] * size]
    return clones, founders
