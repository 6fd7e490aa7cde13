"""Finding image files, and opening them as a viewer would show them."""

import math
import os
import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rs_lightning.data.image_levels import BYTES, CUT_COLOUR, Levels, Span, span_of
from rs_lightning.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

# Only raster formats: some of Pillow's other readers start outside programs.
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
}
SUFFIXES = frozenset(suffix for suffixes in _FORMATS.values() for suffix in suffixes)
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, EOFError, struct.error)
_LONGEST_SHAPE = 1000  # one side over the other: resizing the shorter side makes the longer one grow with it
_LARGEST_SIDE = 8192  # after resizing


@dataclass
class ImageFiles:
    """A source's images, with what its encoder must know of them."""

    paths: list[Path]
    spans: list[Span]
    pixel_range: Sequence[float] | None
    column: str | None  # of the table that listed them
    layout: dict[str, Any] | None

    @classmethod
    def checked(
        cls, paths: list[Path], pixel_range: Any, column: str | None = None, layout: dict[str, Any] | None = None
    ) -> Self:
        match pixel_range:
            case None:
                pass
            case [int() | float() as black, int() | float() as white] if -math.inf < black < white < math.inf:
                pass
            case _:
                raise InputError(f"data.pixel_range must be black and white, such as [0,4095], got {pixel_range}.")
        with ThreadPoolExecutor(4) as pool:
            return cls(paths, list(pool.map(_check_image, paths)), pixel_range, column, layout)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, indices: np.ndarray) -> Self:
        return replace(self, paths=[self.paths[i] for i in indices], spans=[self.spans[i] for i in indices])


def check_side(side: object, setting: str = "data.image_size") -> None:
    if type(side) is not int or not 1 <= side <= _LARGEST_SIDE:
        raise InputError(f"{setting} must be a number of pixels up to {_LARGEST_SIDE:,}, got {side!r}.")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _CLUTTER


def find_images(folder: Path) -> list[Path]:
    """The images at any depth, sorted by path. Hidden files are passed over, and other files are warned of."""
    files: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = [n for n in sorted(folders) if not is_hidden(n) and Path(parent, n).resolve() not in visited]
        files += [Path(parent, name) for name in names if not is_hidden(name)]
    if others := [file for file in files if file.suffix.lower() not in SUFFIXES]:
        warnings.warn(
            f"Passed over {len(others)} file(s) that are not {', '.join(_FORMATS)} images, such as {others[0]}.",
            stacklevel=2,
        )
    return sorted(file for file in files if file.suffix.lower() in SUFFIXES)


def read_image(path: Path, levels: Levels) -> "Image":
    with _opened(path) as image:
        return as_rgb(image, levels)


def as_rgb(image: "Image", levels: Levels) -> "Image":
    """Upright, with eight bits per channel, and on white where it is transparent. `image` itself may be turned."""
    from PIL import Image, ImageOps

    _check_shape(image)
    image.load()
    # Pillow turns the image and then rewrites its other tags. One of a wrong type fails that, with any kind of error.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    if _is_deep(image):  # Pillow's own conversion would clip everything above 255 to white.
        return Image.fromarray(levels.to_bytes(np.asarray(image))).convert("RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    return Image.fromarray(levels.to_bytes(np.asarray(image))) if levels.all_depths else image


def _check_image(path: Path) -> Span:
    """Find a broken file now, and not after training. A JPEG with its end marker is taken to be whole."""
    with _opened(path) as image:
        _check_shape(image)
        if _is_deep(image):
            return span_of(np.asarray(image))
        if any(re.search(";16[BLN]", str(tile[3])) for tile in image.tile):
            return Span(CUT_COLOUR, 0, float(np.asarray(image.convert("RGB")).max()))
        if image.format == "PNG":
            image.verify()
        elif image.format != "JPEG" or not _ends_as_jpeg(path):
            image.load()
        return Span(BYTES)


def _is_deep(image: "Image") -> bool:
    return image.mode.startswith(("I", "F"))


def _check_shape(image: "Image") -> None:
    if not 0 < max(image.size) <= _LONGEST_SHAPE * min(image.size):
        raise InputError(
            f"An image of {image.width:,} by {image.height:,} pixels is too thin: one side may be "
            f"{_LONGEST_SHAPE:,} times the other. Crop it, or remove it."
        )


@contextmanager
def _opened(path: Path) -> Iterator["ImageFile"]:
    from PIL import Image

    try:
        with Image.open(path, formats=list(_FORMATS)) as image:
            yield image
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (*_DAMAGE, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Replace the file, or remove it.") from error


def _ends_as_jpeg(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-2, os.SEEK_END)
        return file.read() == b"\xff\xd9"


def _refuse_folder(error: OSError) -> None:
    raise InputError(f"Cannot list the folder {error.filename}: {error.strerror}. Check the path.")
