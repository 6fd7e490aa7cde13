"""The `image_table` source: a table with a column of image paths and a column of labels."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from rs_lightning.data.encoders.image import ImageEncoder
from rs_lightning.data.image_files import ImageFiles, check_side
from rs_lightning.data.image_paths import listed_images
from rs_lightning.data.source import Source
from rs_lightning.data.tables.labelled import read_labelled


def read_image_table(
    path: str,
    label: str,
    *,
    image: str = "image",
    root: str | None = None,
    image_size: int = 64,
    pixel_range: Sequence[float] | None = None,
    batches: str = "shuffled",
    **shared: Any,
) -> Source:
    """The `shared` settings are a table's. `image_size` is for backbones that bring no preprocessing of their own."""
    check_side(image_size)
    source = read_labelled(path, label, [str(image)], batches=batches, **shared)
    tables = source.raw.tables
    column = tables[0].find(image)
    paths = [file for rows in tables for file in listed_images(rows, column, root)]
    source.raw = ImageFiles.checked(paths, pixel_range, column, asdict(tables[0].layout))
    source.fit_encoder = partial(ImageEncoder.fit, side=image_size)
    return source
