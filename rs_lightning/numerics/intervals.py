"""How far a rate, such as a recall, may be from the one that was counted."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv


def rate_interval(hits: ArrayLike, rows: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's 95% bounds, which hold for any number of independent rows. NaN without rows."""
    hits, rows = np.asarray(hits, float), np.asarray(rows, float)
    low = np.where(hits > 0, betaincinv(hits, rows - hits + 1, 0.025), 0)
    high = np.where(hits < rows, betaincinv(hits + 1, rows - hits, 0.975), 1)
    return np.where(rows > 0, low, np.nan), np.where(rows > 0, high, np.nan)
