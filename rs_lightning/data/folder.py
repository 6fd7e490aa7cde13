"""The `folder` source: image files in one folder per class."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from rs_lightning.data.encoders.image import ImageEncoder
from rs_lightning.data.image_files import SUFFIXES, ImageFiles, check_side, find_images, is_hidden
from rs_lightning.data.labels import encode_labels, match_labels
from rs_lightning.data.source import TEST, TRAIN, VAL, Source, positions_within
from rs_lightning.data.tables.split_columns import PART_NAMES
from rs_lightning.errors import InputError


def read_folder(
    path: str,
    *,
    val_path: str | None = None,
    test_path: str | None = None,
    image_size: int = 64,
    pixel_range: Sequence[float] | None = None,
    similar_labels: str = "refuse",
    trust_labels: bool = False,
) -> Source:
    """`path` holds the classes' folders, or folders called train, val and test that do.

    `image_size` is for backbones that bring no preprocessing of their own.
    """
    check_side(image_size)
    roots = _split_folders(Path(str(path)).expanduser())
    roots |= {part: Path(str(other)).expanduser() for part, other in ((VAL, val_path), (TEST, test_path)) if other}
    files = {part: _class_files(root) for part, root in sorted(roots.items())}
    classes: list[str] = []
    labels = []
    for part, found in files.items():
        names = [file.relative_to(roots[part]).parts[0] for file in found]
        options = {"similar": similar_labels, "place": partial(_folder_of, names)}
        if part == TRAIN:
            classes, codes = encode_labels(names, str(roots[part]), trust=trust_labels, **options)  # type: ignore[arg-type]
        else:
            codes = match_labels(names, classes, str(roots[part]), **options)  # type: ignore[arg-type]
        labels.append(codes)
    raw = ImageFiles.checked([file for found in files.values() for file in found], pixel_range)
    parts = np.repeat(list(files), [len(found) for found in files.values()])
    fit = partial(ImageEncoder.fit, side=image_size)
    return Source(classes, np.concatenate(labels), parts, raw, fit, positions=positions_within(parts))


def _folder_of(names: list[str], index: int) -> str:
    return f"folder {names[index]!r}"


def _subfolders(root: Path) -> list[Path]:
    if not root.is_dir():
        raise InputError(f"There is no folder {root}. Check the path.")
    return sorted(child for child in root.iterdir() if child.is_dir() and not is_hidden(child.name))


def _split_folders(root: Path) -> dict[int, Path]:
    """Folders count as splits only if one is "train" and holds folders, since a train is also a thing to picture."""
    folders = _subfolders(root)
    splits = {PART_NAMES[folder.name.casefold()]: folder for folder in folders if folder.name.casefold() in PART_NAMES}
    if TRAIN not in splits or not _subfolders(splits[TRAIN]):
        return {TRAIN: root}
    if others := [folder.name for folder in folders if folder not in splits.values()]:
        warnings.warn(f"{root} holds splits, so these other folders are left out: {', '.join(others)}.", stacklevel=2)
    return splits


def _class_files(root: Path) -> list[Path]:
    by_class = {folder: find_images(folder) for folder in _subfolders(root)}
    if not any(by_class.values()):
        raise InputError(f"{root} has no folders with images. Put each class's images in a folder named for it.")
    if empty := [folder.name for folder, files in by_class.items() if not files]:
        warnings.warn(f"{root}: these folders hold no images, and are no classes: {', '.join(empty)}.", stacklevel=2)
    if loose := [file for file in root.iterdir() if file.suffix.lower() in SUFFIXES and not is_hidden(file.name)]:
        warnings.warn(f"Left out {len(loose)} image(s) in no class's folder, such as {min(loose)}.", stacklevel=2)
    return [file for files in by_class.values() for file in files]
