"""One scale from a data set's pixel values to bytes, whatever each file's format and depth."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from rs_lightning.errors import InputError

BYTES, INTEGERS, FLOATS = "8-bit", "integer", "float"
CUT_COLOUR = "16-bit colour"  # of which Pillow gives only the top 8 bits
_WHITES = (255, 1023, 4095, 16383, 65535)  # of cameras with 8 to 16 bits
_ROUNDING = 1.001
_NARROW = 0.25  # of the way from 0 to white
_FEWEST_LEVELS = 16
_MARGIN = 0.1  # of the range, by which new images may pass it


class Span(NamedTuple):
    """An image's kind of values, and the least and greatest of them."""

    kind: str
    low: float = 0.0
    high: float = 255.0


@dataclass
class Levels:
    """Values are divided by their kind's white, and then the `window` is spread over 0 to 255.

    With no window, each image is stretched on its own. The default suits images of 8 bits.
    `extent` covers the window and training's values, which a window that was given may clip. None admits any value.
    """

    whites: dict[str, float] = field(default_factory=dict)
    window: list[float] | None = field(default_factory=lambda: [0.0, 1.0])
    all_depths: bool = False  # whether the window also applies to 8-bit images
    extent: list[float] | None = field(default_factory=lambda: [0.0, 1.0])

    def __post_init__(self) -> None:
        (black, white), (low, high) = self.window or (0, 1), self.extent or (0, 1)
        if not (black < white and low < high and all(full > 0 for full in dict(self.whites).values())):
            raise TypeError("the pixel levels are out of order")

    @classmethod
    def fit(cls, spans: Sequence[Span], given: Sequence[float] | None = None) -> Self:
        """`given` is the values of black and white in images of more than 8 bits."""
        _refuse_cut_colour([span.high for span in spans if span.kind == CUT_COLOUR])
        deep = [span for span in spans if span.kind in (INTEGERS, FLOATS)]
        if given is not None:
            white, ends = float(max(map(abs, given))), [*given, *(end for _, *both in deep for end in both)]
            extent = [min(ends) / white, max(ends) / white]
            return cls({INTEGERS: white, FLOATS: white}, [value / white for value in given], extent=extent)
        if not deep:
            return cls()
        highs = {kind: max(s.high for s in deep if s.kind == kind) for kind in sorted({span.kind for span in deep})}
        if highs.get(FLOATS, 0) > 255:  # a camera's counts, however they are stored
            highs = dict.fromkeys(highs, max(highs.values()))
        whites = {kind: _usual_white(kind, high) for kind, high in highs.items()}
        lows, tops = np.array([(span.low / whites[span.kind], span.high / whites[span.kind]) for span in deep]).T
        low, high = float(lows.min()), float(tops.max())
        if len(deep) < len(spans) or low == high or (low >= 0 and high - low >= _NARROW):
            low, high = min(low, 0.0), 1.0
        if 0 < (used := np.median(tops - lows) / (high - low) * 255) < _FEWEST_LEVELS:
            raise InputError(
                f"Pixel values run from {min(s.low for s in deep):g} to {max(highs.values()):g}, so in 8 bits a "
                f"typical image keeps only {int(used) + 1} level(s). Set data.pixel_range=[BLACK,WHITE] to the values "
                "that matter."
            )
        return cls(whites, [low, high], all_depths=(low, high) != (0, 1), extent=[low, high])

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        if not self.window:
            return _stretched(values)
        (black, white), full = self.window, self._white(values)
        if self.extent:
            _refuse_beyond(values, self.extent[0] * full, self.extent[1] * full)
        shares = (values.astype(np.float64) / full - black) / (white - black)
        return np.rint(np.nan_to_num(shares.clip(0, 1)) * 255).astype(np.uint8)

    def summary(self) -> str | None:
        if not (self.whites and self.window):
            return None
        black, white = self.window
        ranges = [f"{kind} values from {black * full:g} to {white * full:g}" for kind, full in self.whites.items()]
        return f"Pixels: black to white is {' and '.join(ranges)}. data.pixel_range sets it."

    def _white(self, values: np.ndarray) -> float:
        if (kind := kind_of(values)) == BYTES or kind in self.whites:
            return self.whites.get(kind, 255)
        white, high = max(self.whites.values(), default=0), span_of(values).high
        if (usual := _usual_white(kind, high)) == 1 or high == 0:
            return usual
        if white > 1 and (usual > 255 or white == 255):  # a camera's counts, however they are stored
            return white
        if usual == _WHITES[-1]:
            return usual
        raise InputError(
            f"An image's {kind} values reach {high:g}, which leaves its bit depth in doubt, and training had no such "
            "image. Store it as the training images were stored, or train with data.pixel_range=[BLACK,WHITE]."
        )


def kind_of(values: np.ndarray) -> str:
    return BYTES if values.dtype == np.uint8 else FLOATS if values.dtype.kind == "f" else INTEGERS


def span_of(values: np.ndarray) -> Span:
    kind = kind_of(values)
    finite = values[np.isfinite(values)] if kind == FLOATS else values
    return Span(kind, float(finite.min()), float(finite.max())) if finite.size else Span(kind, 0, 0)


def _refuse_beyond(values: np.ndarray, low: float, high: float) -> None:
    margin = _MARGIN * (high - low)
    if np.mean((values < low - margin) | (values > high + margin)) > 0.5:
        raise InputError(
            f"Most of an image lies outside the model's pixel values, {low:g} to {high:g}, and would be clipped. Store "
            "it on the training images' scale, or train with a wider data.pixel_range."
        )


def _stretched(values: np.ndarray) -> np.ndarray:
    if values.dtype.itemsize == 2:
        return np.rint(values / 257).astype(np.uint8)
    warnings.warn(
        "This model stretches each float or 32-bit image from its own darkest pixel to its brightest, so it cannot "
        "see brightness. Train it again for one scale.",
        stacklevel=2,
    )
    values = np.nan_to_num(values.astype(np.float64))
    return np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)


def _usual_white(kind: str, high: float) -> float:
    if kind == FLOATS and high <= _ROUNDING:
        return 1.0
    return float(next((white for white in _WHITES if high <= white * _ROUNDING), high))


def _refuse_cut_colour(highs: list[float]) -> None:
    if highs and max(highs) < _NARROW * 255:
        raise InputError(
            f"Only the top 8 bits of 16-bit colour images are read, which leaves {len(highs):,} image(s) with at most "
            f"{max(highs) + 1:g} levels. Save them with 8 bits, or scaled to fill their 16."
        )
