"""Image files as cameras and editors leave them."""

import struct

import numpy as np
import pytest
import torch
from PIL import Image

from rs_lightning.data.encoders.image import ImageEncoder
from rs_lightning.data.folder import read_folder
from rs_lightning.data.image_files import read_image
from rs_lightning.data.image_levels import Levels
from rs_lightning.data.source import TEST, TRAIN
from rs_lightning.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype=np.uint8)


def lay_out(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS).save(root / name)
    return str(root)


# For each EXIF orientation: whether the stored rows are the picture's columns, and the axes that then run backwards.
STORED = {1: (0, ()), 2: (0, 1), 3: (0, (0, 1)), 4: (0, 0), 5: (1, ()), 6: (1, 1), 7: (1, (0, 1)), 8: (1, 0)}


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_rotation(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(path := tmp_path / f"turned.{suffix}", exif=exif)
    swapped, backwards = STORED[orientation]
    upright = np.flip(PIXELS.swapaxes(0, swapped), backwards)
    np.testing.assert_array_equal(read_image(path, Levels()), upright)
    encoder = ImageEncoder(list(upright.shape[:2]), [40], "nearest", [0] * 3, [1] * 3)
    with Image.open(path) as image:
        np.testing.assert_array_equal(encoder.pixels(image), upright.transpose(2, 0, 1))
        if suffix == "png":  # Pillow itself turns a TIFF when it loads one.
            np.testing.assert_array_equal(image, PIXELS)


def exif_of(*tags):
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    ("exif", "size"),
    [
        (exif_of((0x0112, 3, 1, b"\x08"), (0x011B, 2, 4, b"300")), (40, 60)),  # text for a resolution
        (exif_of((0x010F, 11, 1, b"\0\0\x80?"), (0x0112, 3, 1, b"\x08")), (40, 60)),  # a float for the maker
        (exif_of((0x0112, 2, 3, b"up")), (60, 40)),
        (b"Exif\0\0nothing of the kind", (60, 40)),
    ],
)
def test_a_wrong_exif_tag_spoils_no_picture(tmp_path, exif, size, suffix):
    Image.fromarray(PIXELS).save(path := tmp_path / f"photo.{suffix}", exif=exif)
    assert read_image(path, Levels()).size == size


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("L", 100, "png", (100, 100, 100)),
        ("1", 1, "bmp", (255, 255, 255)),
        ("RGBA", (9, 9, 9, 0), "png", (255, 255, 255)),
        ("LA", (9, 255), "png", (9, 9, 9)),
        ("P", (200, 0, 0), "gif", (200, 0, 0)),
        ("CMYK", (0, 255, 255, 0), "tif", (255, 0, 0)),
    ],
)
def test_modes(tmp_path, mode, colour, suffix, expected):
    Image.new(mode, (4, 4), colour).save(tmp_path / f"image.{suffix}")
    assert read_image(tmp_path / f"image.{suffix}", Levels()).getpixel((0, 0)) == expected


def test_every_form_of_an_image_gives_the_same_pixels(tmp_path):
    lay_out(tmp_path, "a.png")
    encoder = ImageEncoder([16, 16], [18], "bicubic", [0.5] * 3, [0.2] * 3)
    forms = [tmp_path / "a.png", Image.fromarray(PIXELS), PIXELS, PIXELS.transpose(2, 0, 1), PIXELS / 255]
    batch = encoder.encode(forms)[torch.arange(5)]
    assert batch.shape == (5, 3, 16, 16)
    assert (batch == batch[0]).all()
    with pytest.raises(InputError, match="Pixels must run from 0 to 1"):
        encoder.pixels(PIXELS - 128.0)


def test_clutter_is_passed_over(tmp_path):
    lay_out(tmp_path, "10/a.JPG", "10/day 2/b.png", "9/c.webp", "9/.ipynb_checkpoints/c.png", "__MACOSX/9/c.png")
    for name in (".DS_Store", "9/._c.jpg", "9/Thumbs.db", "9/notes.txt"):
        (tmp_path / name).write_text("no image")
    with pytest.warns(UserWarning, match="Passed over 1 file.*notes.txt"):
        source = read_folder(str(tmp_path))
    assert (source.classes, source.labels.tolist()) == (["9", "10"], [1, 1, 0])


def test_split_folders_and_a_class_called_train(tmp_path):
    source = read_folder(lay_out(tmp_path / "s", "train/a/1.png", "train/b/1.png", "Test/b/1.png"))
    assert (source.parts.tolist(), source.labels.tolist()) == ([TRAIN, TRAIN, TEST], [0, 1, 1])
    assert read_folder(lay_out(tmp_path / "v", "train/1.png", "bus/1.png")).classes == ["bus", "train"]
    with pytest.raises(InputError, match="Test, folder 'c': the class 'c'"):
        read_folder(lay_out(tmp_path / "s", "Test/c/1.png"))


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png", "cut.bmp"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_broken_image_is_named_before_training(tmp_path, name, kept):
    lay_out(tmp_path, "a/fine.png", f"b/{name}")
    content = (tmp_path / "b" / name).read_bytes()
    (tmp_path / "b" / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(InputError, match=f"Cannot read the image .*{name}"):
        read_folder(str(tmp_path))


def test_a_size_past_the_limits_is_refused(tmp_path):
    with pytest.raises(InputError, match="image_size"):
        read_folder(lay_out(tmp_path, "a/1.png", "b/1.png"), image_size=10**6)
    Image.new("L", (60_000, 1)).save(thin := tmp_path / "a/thin.png")
    with pytest.raises(InputError, match="too thin"):
        read_folder(str(tmp_path))
    with pytest.raises(InputError, match="too thin"):
        read_image(thin, Levels())
