"""Class mixes by profile and imbalance, and the numbers of examples that give them."""

from collections.abc import Sequence

import numpy as np

from rs_lightning.errors import InputError
from rs_lightning.numerics.mix import as_shares

Profile = str | Sequence[float]

# Classes within this ratio of each other count as balanced, and thin out in their own order as in the literature.
_BALANCED = 1.5


def relative_sizes(profile: Profile, imbalance: float | None, available: np.ndarray) -> np.ndarray | None:
    """Each class's size over the largest's, or None to leave the data as it is.

    A named profile runs from the largest class to the smallest. `imbalance` stretches any profile's logs until
    largest over smallest is that ratio.
    """
    if profile == "exponential" and imbalance is None:
        return None
    if isinstance(profile, str):
        present = np.flatnonzero(available)
        if available.max() > _BALANCED * available[present].min():
            present = present[np.argsort(-available[present], kind="stable")]
        sizes = np.zeros(len(available))
        sizes[present] = _named(profile, len(present))
    else:
        try:
            sizes = as_shares(profile, len(available)).numpy()
        except InputError as error:
            raise InputError(f"A profile needs {len(available)} counts or shares, one per class: {profile}.") from error
    sizes = sizes / sizes.max()
    if imbalance is None:
        return sizes
    smallest = sizes[sizes > 0].min()
    if smallest == 1 and imbalance != 1:
        raise InputError(f"The profile {profile} is flat, so it cannot have imbalance {imbalance}. Change either.")
    return np.where(sizes > 0, sizes ** (np.log(imbalance) / -np.log(smallest) if smallest < 1 else 1), 0.0)


def most_that_fit(sizes: np.ndarray, available: np.ndarray) -> np.ndarray:
    """The largest counts in these proportions that need no example twice, rounded down."""
    usable = (sizes > 0) & (available > 0)
    largest = (available[usable] / sizes[usable]).min()
    return np.where(usable, largest * sizes + 1e-6, 0).astype(np.int64)


def summing_to(sizes: np.ndarray, total: int) -> np.ndarray:
    """Counts in these proportions that add up to `total`."""
    exact = sizes / sizes.sum() * total
    counts = exact.astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts


def _named(profile: str, count: int) -> np.ndarray:
    rank = np.arange(count)
    if profile == "exponential":
        return np.exp(-rank / count)
    if profile == "step":
        return np.where(rank < count // 2, 1.0, 0.1)
    if profile == "benford":
        return np.log10(1 + 1 / (rank + 1))
    raise InputError(f"A profile is exponential, step, benford or a list of shares such as [5,2,1], got {profile!r}.")
