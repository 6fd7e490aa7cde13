"""An estimated class mix, and its table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rs_lightning.display.terminal import printable
from rs_lightning.errors import InputError
from rs_lightning.numerics.mix import Adjustment

_MOST_LINES = 60
# "No shift" needs the intervals to rule out that a share has doubled, or moved by the second of these. A move by
# less than the first is always let pass.
_SMALL_MOVE, _LARGE_MOVE = 0.005, 0.1
REMEDY = "For a mix that holds under any drift, label 50 or so rows, chosen at random: --label COLUMN, or labels=."
_UNCHECKED = {
    "nothing": "Unchecked: this assumes that only the mix has changed. Train or fit again, with validation rows, to "
    "have that checked.",
    "outputs": "Only the outputs were checked for other changes, and much drift does not show in them.",
}


def check_adapt(adapt: Any) -> None:
    if not (isinstance(adapt, str) and adapt in ("auto", "always")):
        raise InputError(f'adapt must be "auto" or "always", not {adapt!r}.')


@dataclass(frozen=True, eq=False, repr=False)
class ShiftEstimate:
    """What `LabelShift.estimate` found. Print it for a table. Mixes are (K,) float64 arrays, in `classes`' order.

    Attributes:
        classes: The class names.
        trained: The training mix.
        prior: The estimated mix.
        low: The lower end of each share's interval. Unless `trusted`, the intervals are 0 to 1.
        high: The upper end.
        confidence: The intervals' level, each on its own.
        shifted: Whether the shift exceeds noise, which is `p_value < 1 - confidence`.
        p_value: The chance of so large an apparent shift if the mix is still the training mix. NaN unless `trusted`.
        applied: The mix that `adapt` uses: `trained` unless `shifted`, else `prior` less the part that is noise.
        unchanged: Whether `adapt` keeps the model's own probabilities: neither the shift nor the need for calibration
            exceeds noise.
        identifiable: False if other mixes fit these rows equally well.
        rows: How many rows the estimate rests on.
        trusted: False if more than the mix has changed, and no random labels make up for it.
        reasons: Sentences on what else has changed.
        checked: What that was judged by: "features", "outputs" or "nothing".
        labelled: How many labels the estimate rests on.
        refit: The slope and offsets fitted on the labels, as `LabelShift.correction` gives them.
        forced: What `applied` is with `adapt="always"`, if that differs.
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
    trusted: bool = True
    reasons: Sequence[str] = ()
    checked: str = "nothing"
    labelled: int = 0
    refit: Adjustment | None = None
    forced: np.ndarray | None = None

    @property
    def verdict(self) -> str:
        """One of "shift", "no shift", "cannot tell" (the intervals leave room for either) and "not trusted"."""
        if not self.trusted:
            return "not trusted"
        if self.shifted:
            return "shift"
        room = np.maximum(self.high - self.trained, self.trained - self.low)
        return "no shift" if (room <= self.trained.clip(_SMALL_MOVE, _LARGE_MOVE)).all() else "cannot tell"

    @property
    def caveat(self) -> str:
        """A sentence on what could not be checked, or nothing."""
        return "" if self.labelled else _UNCHECKED.get(self.checked, "")

    def under(self, adapt: str) -> Self:
        """The estimate as `adapt` applies it."""
        check_adapt(adapt)
        return self if adapt == "auto" or self.forced is None else replace(self, applied=self.forced, unchanged=False)

    def warning(self) -> str:
        """For a caller who adapts without seeing the table."""
        reasons = " ".join(map(printable, self.reasons))
        return f"The estimated mix is not trusted, so the training mix is kept. {reasons} {REMEDY}"

    def __repr__(self) -> str:
        reasons = [f"- {printable(reason)}" for reason in self.reasons]
        if not self.trusted:
            return "\n".join([
                f"Not trusted: cannot tell the mix of these {self.rows:,} rows, as more than the mix may have changed.",
                *reasons,
                'Adapting keeps the training mix, unless you insist: --adapt always, or adapt="always".',
                REMEDY,
            ])  # fmt: skip
        lines = ["More than the mix has changed, so this rests on the labels.", *reasons] if reasons else []
        lines += self._table()
        if self.caveat:
            lines.append(self.caveat)
        lines.append(self._conclusion())
        if not self.identifiable:
            lines.append("Other mixes fit these rows equally well: the outputs do not tell some classes apart.")
        return "\n".join(lines)

    def _table(self) -> list[str]:
        from rich.cells import cell_len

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
        return lines

    def _conclusion(self) -> str:
        p_value = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"
        basis = f"{p_value}, {self.rows:,} row{'' if self.rows == 1 else 's'}"
        basis += f", {self.labelled:,} labelled" if self.labelled else ""
        if self.shifted:
            return f"The shift exceeds noise ({basis})."
        start = "No shift: the difference" if self.verdict == "no shift" else "Cannot tell: a shift is possible, but it"
        return (
            f"{start} does not exceed noise ({basis}){'' if self.labelled else ', so adapting keeps the training mix'}."
        )
