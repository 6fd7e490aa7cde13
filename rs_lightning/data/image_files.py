"""Finding image files, and opening them as a viewer would show them."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from rs_lightning.errors import InputError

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


def read_image(path: Path) -> Image.Image:
    with _opened(path) as image:
        return as_rgb(image)


def check_image(path: Path) -> None:
    """Find a broken file now, and not after training. A JPEG with its end marker is taken to be whole."""
    with _opened(path) as image:
        if image.format == "PNG":
            image.verify()
        elif image.format != "JPEG" or not _ends_as_jpeg(path):
            image.load()


def as_rgb(image: Image.Image) -> Image.Image:
    """Upright, with eight bits per channel, and on white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip everything above 255 to white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float64))
        low, high = (0, 65535) if image.mode.startswith("I;16") else (values.min(), values.max())
        image = Image.fromarray(np.rint((values - low) * 255 / (high - low or 1)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=list(_FORMATS)) as image:
            yield image
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Replace the file, or remove it.") from error


def _ends_as_jpeg(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-2, os.SEEK_END)
        return file.read() == b"\xff\xd9"


def _refuse_folder(error: OSError) -> None:
    raise InputError(f"Cannot list the folder {error.filename}: {error.strerror}. Check the path.")
