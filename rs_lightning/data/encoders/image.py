"""Preprocessing for images of any size: resize, crop the centre, standardise the channels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rs_lightning.data.array_files import ARRAY_SUFFIXES, array_inputs, refuse_keep
from rs_lightning.data.encoders.base import Encoder
from rs_lightning.data.image_files import SUFFIXES, ImageFiles, as_rgb, check_side, find_images, read_image
from rs_lightning.data.image_levels import Levels, kind_of, span_of
from rs_lightning.data.image_paths import listed_images
from rs_lightning.data.inputs import SLOW_CHUNK, Chunk, FileOptions, Inputs, sliced
from rs_lightning.data.tables.frames import as_rows, is_table
from rs_lightning.data.tables.inputs import table_inputs
from rs_lightning.data.tables.layout import Layout
from rs_lightning.errors import InputError
from rs_lightning.numerics.tensors import sent

_SAMPLE = 200
_COLUMN = "file"
_INTERPOLATIONS = ("nearest", "nearest-exact", "bilinear", "bicubic", "box", "hamming", "lanczos")
_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")  # any other file may be an image without its ending


@dataclass
class ImageEncoder(Encoder):
    kind = "images"
    source = "folder"

    size: list[int]  # height and width, after cropping
    resize: list[int]  # before cropping: the shorter side, or height and width
    interpolation: str
    mean: list[float]
    deviation: list[float]
    white: float = 1.0  # in arrays of floats
    levels: Levels = field(default_factory=Levels)
    column: str | None = None  # of image paths, if a table listed the training images
    layout: dict[str, Any] | None = None  # of that table

    def __post_init__(self) -> None:
        self._layout = Layout(**self.layout or {})

    @classmethod
    def restored(cls, state: Any, input_shape: list[int] | None) -> Self:
        encoder = cls(**state | {"levels": Levels(**state["levels"])})
        if encoder.interpolation not in _INTERPOLATIONS or len(encoder.size) != 2 or len(encoder.resize) not in (1, 2):
            raise TypeError("the images' preprocessing is malformed")
        for side in (*encoder.size, *encoder.resize):
            check_side(side, "The model's image size")
        return encoder

    @classmethod
    def fit(cls, raw: Any, side: int) -> Self:
        """For a backbone with no preprocessing of its own: the channels' statistics come from a sample of `raw`."""
        plain = cls([side, side], [side], "bilinear", [0.0] * 3, [1.0] * 3).for_data(raw)
        pixels = plain.scale(plain.encode(raw)[torch.arange(0, len(raw), max(1, len(raw) // _SAMPLE))])
        mean, deviation = pixels.mean((0, 2, 3)), pixels.std((0, 2, 3)).clamp(min=1 / 255)
        return replace(plain, mean=mean.tolist(), deviation=deviation.tolist())

    def at_size(self, side: int | None) -> Self:
        """The same crop at another resolution."""
        if side is None:
            return self
        check_side(side, "backbone.image_size")
        return replace(self, size=[side, side], resize=[round(n * side / self.size[0]) for n in self.resize])

    def for_data(self, raw: Any) -> Self:
        """The training data says which values are white: arrays of floats run up to 1 or to 255."""
        if isinstance(raw, ImageFiles):
            return replace(self, levels=Levels.fit(raw.spans, raw.pixel_range), column=raw.column, layout=raw.layout)
        if not isinstance(raw, np.ndarray):
            raise InputError("This backbone takes images. Use it with data=folder, image_table or arrays.")
        deep = raw.dtype.kind in "iu" and raw.max() > 255
        white = 255.0 if raw.dtype.kind == "f" and raw.max() > 1.001 else self.white
        return replace(self, white=white, levels=Levels.fit([span_of(image) for image in raw] if deep else []))

    def encode(self, raw: Any) -> "Images":
        return Images(raw.paths if isinstance(raw, ImageFiles) else raw, self)

    def scale(self, batch: Tensor) -> Tensor:
        mean, deviation = sent(torch.tensor([self.mean, self.deviation]), batch.device)[..., None, None]
        return (batch / 255 - mean) / deviation

    def accepts(self, raw: Any) -> bool:
        return isinstance(raw, np.ndarray | ImageFiles)

    def read_values(self, x: Any) -> Inputs:
        from PIL import Image

        if is_table(x):
            column = self.column or _COLUMN
            x = listed_images(as_rows(x, [column], self._layout), column, root=".")
        x = [x] if isinstance(x, Image.Image) else x.numpy(force=True) if isinstance(x, Tensor) else x
        if isinstance(x, np.ndarray) and x.ndim == 3 and x.shape[-1] in (1, 3, 4):
            raise InputError(f"An array of shape {x.shape} looks like one image. Pass [image].")
        return sliced(x if isinstance(x, np.ndarray) else list(x), SLOW_CHUNK)

    def read_file(self, path: Path, options: FileOptions) -> Inputs:
        if path.suffix.lower() in ARRAY_SUFFIXES:
            return array_inputs(path, options)
        if path.is_file() and path.suffix.lower() not in SUFFIXES and (self.column or path.suffix in _TABLES):
            return self._read_table(path, self.column or _COLUMN, options)
        refuse_keep(options)
        root, files = (path, find_images(path)) if path.is_dir() else (path.parent, [path])
        if not files:
            raise InputError(f"{path} holds no images. Check the path.")
        parts = (chunk.raw for chunk in sliced(files, SLOW_CHUNK).chunks)
        return Inputs((Chunk(part, {_COLUMN: [_name(file, root) for file in part]}) for part in parts), len(files))

    def content(self, encoded: Any, index: int) -> bytes:
        """The file's bytes, without decoding them."""
        item = encoded.items[index]
        return item.read_bytes() if isinstance(item, Path) else f"{item.dtype}{item.shape}".encode() + item.tobytes()

    def summary(self) -> str | None:
        return self.levels.summary()

    def export_examples(self, count: int, stream: torch.Generator) -> Tensor:
        return torch.randint(256, (count, 3, *self.size), generator=stream).float()

    def pixels(self, item: Any) -> np.ndarray:
        """One path, PIL image or array as (3, height, width) bytes."""
        from PIL import Image
        from torchvision.transforms import InterpolationMode, functional

        if isinstance(item, str | Path):
            image = read_image(Path(item), self.levels)
        elif isinstance(item, Image.Image):
            image = as_rgb(item.copy(), self.levels)
        else:
            values, levels = self._as_bytes(np.asarray(item))
            image = as_rgb(Image.fromarray(values), levels)
        image = functional.resize(image, self.resize, InterpolationMode(self.interpolation))
        return np.asarray(functional.center_crop(image, self.size)).transpose(2, 0, 1)

    def _as_bytes(self, array: np.ndarray) -> tuple[np.ndarray, Levels]:
        """With the channels last, and the levels that are still to be applied."""
        if array.ndim == 3 and array.shape[-1] not in (1, 3, 4):
            array = array.transpose(1, 2, 0)
        if array.dtype.kind not in "biuf" or array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
            raise InputError(f"An image must be an array of shape (H, W), (H, W, 3) or (3, H, W), got {array.shape}.")
        array = array[..., 0] if array.shape[2:] == (1,) else array
        if array.dtype != bool and kind_of(array) in self.levels.whites:
            return self.levels.to_bytes(array), Levels()
        if array.dtype != np.uint8:
            white = {"f": self.white, "b": 1}.get(array.dtype.kind, 255)
            if not (array.min() >= 0 and array.max() <= white * 1.001):
                raise InputError(
                    f"Pixels must run from 0 to {white:g}, and an image has {array.min():g} to {array.max():g}. "
                    "Give the images as uint8, without standardising them."
                )
            array = np.rint(array * (255 / white)).astype(np.uint8)
        return array, self.levels

    def _read_table(self, path: Path, column: str, options: FileOptions) -> Inputs:
        table = table_inputs(path, [column], options, SLOW_CHUNK, self._layout)
        chunks = (
            Chunk(listed_images(chunk.raw, column, options.root), {column: chunk.raw.texts(column)} | chunk.columns)
            for chunk in table.chunks
        )
        return Inputs(chunks, table.length, table.blanks)


@dataclass
class Images:
    """Images that are read and resized only when a batch of them is asked for."""

    items: Sequence[Any]
    encoder: ImageEncoder

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, indices: Tensor) -> Tensor:
        return torch.from_numpy(np.stack([self.encoder.pixels(self.items[i]) for i in indices.tolist()])).contiguous()


def _name(file: Path, root: Path) -> str:
    return file.relative_to(root).as_posix().encode(errors="backslashreplace").decode()
