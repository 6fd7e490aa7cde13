"""An estimated class mix, and its table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.cells import cell_len

from rs_lightning.terminal import printable

_MOST_LINES = 60


@dataclass(frozen=True, eq=False, repr=False)
class ShiftEstimate:
    """What `LabelShift.estimate` found. Print it for a table. Mixes are (K,) float64 arrays, in `classes`' order.

    Attributes:
        classes: The class names.
        trained: The training mix.
        prior: The estimated mix.
        low: The lower end of each share's interval.
        high: The upper end.
        confidence: The intervals' level, each on its own.
        shifted: Whether the shift exceeds noise, which is `p_value < 1 - confidence`.
        p_value: The chance of so large an apparent shift if the mix is still the training mix.
        applied: The mix that `adapt` uses: `trained` unless `shifted`, else `prior` less the part that is noise.
        unchanged: Whether `adapt` keeps the model's own probabilities: neither the shift nor the need for calibration
            exceeds noise.
        identifiable: False if other mixes fit these rows equally well.
        rows: How many rows the estimate rests on.
    """

    classes: list[Any]
    trained: np.ndarray
    prior: np.ndarray
    low: np.ndarray
    high: np.ndarray
    confidence: float
    shifted: bool
    p_value: float
    applied: np.ndarray
    unchanged: bool
    identifiable: bool
    rows: int

    def __repr__(self) -> str:
        shown = np.sort(np.argsort(-abs(self.prior - self.trained), kind="stable")[:_MOST_LINES])
        names = ["class", *(printable(str(self.classes[k])) for k in shown)]
        width = max(map(cell_len, names))
        cells = [f"{'training':>8}  {'estimated':>9}  {100 * self.confidence:g}% interval"]
        cells += [
            f"{self.trained[k]:8.2%}  {self.prior[k]:9.2%}  {self.low[k]:6.2%} to {self.high[k]:.2%}" for k in shown
        ]
        lines = [f"{name}{' ' * (width - cell_len(name))}  {cell}" for name, cell in zip(names, cells, strict=True)]
        if len(shown) < len(self.classes):
            lines.append(f"({len(self.classes) - len(shown):,} classes that moved less are not shown.)")
        p_value = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"
        basis = f"{p_value}, {self.rows:,} row{'' if self.rows == 1 else 's'}"
        if self.shifted:
            lines.append(f"The shift exceeds noise ({basis}).")
        else:
            lines.append(f"The shift does not exceed noise ({basis}), so adapting keeps the training mix.")
        if not self.identifiable:
            lines.append("Other mixes fit these rows equally well: the outputs do not tell some classes apart.")
        return "\n".join(lines)
