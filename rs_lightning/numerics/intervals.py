"""How far a rate, such as a recall, may be from the one that was counted."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, stdtrit


def rate_interval(
    hits: ArrayLike, rows: ArrayLike, effective: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's 95% bounds, which hold for any number of independent rows. NaN without rows.

    Rows that are not independent count as their `effective` number.
    """
    hits, rows = np.asarray(hits, float), np.asarray(rows, float)
    if effective is not None:
        worth = np.asarray(effective, float) / np.where(rows > 0, rows, 1)
        hits, rows = hits * worth, rows * worth
    low = np.where(hits > 0, betaincinv(hits, rows - hits + 1, 0.025), 0)
    high = np.where(hits < rows, betaincinv(hits + 1, rows - hits, 0.975), 1)
    return np.where(rows > 0, low, np.nan), np.where(rows > 0, high, np.nan)


def effective_rows(hits: ArrayLike, rows: ArrayLike) -> float:
    """How many independent rows would tell a rate as precisely as units with these `hits` among these `rows`.

    It lies between their worth if each unit's rows were copies (Kish) and the number of rows. Few units hide how much
    they differ, so the interval is widened as from the normal law to Student's (Korn and Graubard, 1998).

    >>> effective_rows([20, 0, 20, 0], [20] * 4), effective_rows([1, 0, 1, 0], [1] * 4)
    (4.0, 4.0)
    """
    hits, rows = np.ravel(hits), np.ravel(rows)
    return float(effective_rows_per_rate(hits, rows, np.zeros(len(rows), int), 1)[0])


def effective_rows_per_rate(hits: np.ndarray, rows: np.ndarray, rates: np.ndarray, count: int) -> np.ndarray:
    """`effective_rows` for `count` rates at once. `rates` says which of them each unit's numbers belong to."""
    hits, rows = hits.astype(float), rows.astype(float)
    total = np.bincount(rates, rows, count)
    with np.errstate(invalid="ignore", divide="ignore"):
        rate, least = np.bincount(rates, hits, count) / total, total**2 / np.bincount(rates, rows**2, count)
        # One more unit, whose rows all agree: those that were seen may happen to be alike.
        squares = np.bincount(rates, (hits - rate[rates] * rows) ** 2, count) + rate * (1 - rate) * (total / least) ** 2
        widening = (stdtrit(least - 1, 0.975) / stdtrit(total - 1, 0.975)) ** 2
        measured = np.clip(rate * (1 - rate) * total**2 / squares / widening, least, total)
    return np.select([total == 0, (least < 2) | (rate == 0) | (rate == 1)], [0.0, least], measured)
