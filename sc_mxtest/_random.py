"""Random streams that depend on the user's `rng` and on a name, and on nothing else."""

from hashlib import blake2b

import numpy as np

from ._errors import InputError

Seed = int | np.random.Generator | np.random.SeedSequence | None


def generator(rng: Seed, name: str = "") -> np.random.Generator:
    """A new stream for `name`, seeded from `rng`.

    It is not ``default_rng(rng)`` itself, which would replay the very numbers that the data
    were simulated from when a user gives both the same seed.
    """
    try:
        parent = np.random.default_rng(rng)
    except TypeError, ValueError:
        raise InputError(
            f"`rng` must be a seed of 0 or more, a NumPy Generator or None, not {rng!r}."
        ) from None
    key = int.from_bytes(blake2b(name.encode(), digest_size=8).digest())
    return np.random.default_rng([int(parent.integers(2**63)), key])


def named_seed(rng: Seed, purpose: str, name: str) -> int:
    """The seed of one target or gene, which no other name and no order affects."""
    return int(generator(rng, f"{purpose} {name}").integers(2**63))
