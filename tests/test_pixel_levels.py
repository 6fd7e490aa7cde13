"""A data set's pixels have one scale, whatever their files' format and depth."""

import json
import struct
import warnings
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from rs_lightning.data.encoders.base import restore_encoder
from rs_lightning.data.encoders.image import ImageEncoder
from rs_lightning.data.image_files import ImageFiles
from rs_lightning.errors import InputError

GREY = np.linspace(0, 255, 64).round().astype(np.uint8).reshape(8, 8)
FORMS = {
    "8.png": lambda grey: grey,
    "16.png": lambda grey: grey.astype(np.uint16) * 257,
    "16.pgm": lambda grey: grey.astype(np.int32) * 257,
    "16_big_endian.tif": lambda grey: (grey.astype(np.uint16) * 257).astype(">u2"),
    "float.tif": lambda grey: grey / np.float32(255),
}


def saved(folder, images):
    for name, values in images.items():
        Image.fromarray(values).save(folder / name)
    return [folder / name for name in images]


def fitted(paths, pixel_range=None):
    """As prediction gets it from a saved model."""
    state = ImageEncoder.fit(ImageFiles.checked(paths, pixel_range), 8).state()
    return ImageEncoder.restored(json.loads(json.dumps(state)), None)


def seen(encoder, items):
    return encoder.encode(items)[torch.arange(len(items))][:, 0].numpy().astype(int)


@pytest.mark.parametrize("trained_on", [*([name] for name in FORMS), list(FORMS)], ids="+".join)
def test_a_picture_is_the_same_in_every_form(tmp_path, trained_on):
    encoder = fitted(saved(tmp_path, {name: FORMS[name](GREY) for name in trained_on}))
    dim = {name: form(GREY // 2) for name, form in FORMS.items()}
    assert (seen(encoder, saved(tmp_path, dim)) == GREY // 2).all()


@pytest.mark.parametrize(("dtype", "white"), [("u2", 4095), ("i4", 1023), ("f4", 4095), ("f4", 255), ("f4", 1)])
def test_a_cameras_depth_is_found_and_brightness_is_kept(tmp_path, dtype, white):
    images = {f"{n}.tif": (GREY // n / 255 * white).astype(dtype) for n in (1, 3)}
    paths = saved(tmp_path, images)
    for items in (paths, list(images.values()), [Image.fromarray(values) for values in images.values()]):
        np.testing.assert_allclose(seen(fitted(paths), items), [GREY, GREY // 3], atol=1)
    assert f"from 0 to {white}." in fitted(paths).summary()


@pytest.mark.parametrize(
    ("dtype", "low", "step"), [("u2", 30000, 1), ("f4", 0.001, 1e-5), ("i4", -1000, 8), ("f4", -40, 0.1)]
)
def test_a_narrow_or_negative_range_keeps_its_levels(tmp_path, dtype, low, step):
    paths = saved(tmp_path, {f"{n}.tif": (low + step * (GREY // n).astype(float)).astype(dtype) for n in (1, 2)})
    assert (seen(fitted(paths), paths) == [GREY, GREY // 2]).all()


def test_a_dark_set_spreads_its_8_bit_copies_too(tmp_path):
    deep, plain = saved(tmp_path, {name: FORMS[name](GREY // 5) for name in ("float.tif", "8.png")})
    assert (seen(fitted([deep]), [deep, plain, GREY // 5]) == GREY // 5 * 5).all()


def test_a_hot_pixel_is_refused_and_the_range_can_be_given(tmp_path):
    images = {f"{n}.tif": GREY.astype(np.uint16) for n in range(3)}
    images["0.tif"][0, 0] = 65535
    paths = saved(tmp_path, images)
    with pytest.raises(InputError, match="keeps only 1 level.*data.pixel_range"):
        fitted(paths)
    assert (seen(fitted(paths, [0, 255]), paths[1:]) == GREY).all()
    with pytest.raises(InputError, match="data.pixel_range must be"):
        fitted(paths, [255, 0])


def test_gaps_in_floats_are_black_and_set_no_scale(tmp_path):
    values = np.where(GREY == 4, np.nan, np.where(GREY == 251, np.inf, GREY / 255)).astype(np.float32)
    paths = saved(tmp_path, {"gaps.tif": values})
    assert (seen(fitted(paths), paths) == np.where(GREY == 4, 0, np.where(GREY == 251, 255, GREY))).all()


def test_new_images_on_another_scale_are_refused(tmp_path):
    twelve, sixteen, plain = saved(
        tmp_path, {"12.tif": GREY * np.uint16(16), "16.tif": GREY * np.uint16(257), "8.png": GREY}
    )
    with pytest.raises(InputError, match="16.tif: Most of an image lies outside .* 0 to 4095"):
        seen(fitted([twelve]), [sixteen])
    with pytest.raises(InputError, match="12.tif: .* reach 4080, which leaves its bit depth in doubt"):
        seen(fitted([plain]), [twelve])
    np.testing.assert_allclose(seen(fitted([plain], [0, 4080]), [twelve]), [GREY])


def test_a_given_range_clips_what_it_clipped_in_training(tmp_path):
    scan = np.where(GREY < 200, -1000, GREY.astype(np.int32))
    paths = saved(tmp_path, {"scan.tif": scan, "other.tif": GREY * np.uint16(257)})
    encoder = fitted(paths[:1], [0, 255])
    earlier = encoder.state()
    del earlier["levels"]["extent"]
    for each in encoder, restore_encoder("images", earlier, None):
        assert (seen(each, paths[:1]) == scan.clip(0)).all()
    with pytest.raises(InputError, match="outside the model's pixel values, -1000 to 255"):
        seen(encoder, paths[1:])


def test_12_bits_in_a_colour_file_are_refused(tmp_path):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    pixel = b"IDAT" + zlib.compress(b"\0" + struct.pack(">3H", 4095, 9, 9))
    (path := tmp_path / "colour.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixel, b"IEND"))))
    with pytest.raises(InputError, match="16-bit colour .* at most 16 levels"):
        fitted([path])


def test_a_model_without_levels_reads_images_as_it_learned_them(tmp_path):
    state = {"size": [8, 8], "resize": [8], "interpolation": "bilinear", "mean": [0] * 3, "deviation": [1] * 3}
    encoder = restore_encoder("images", state, None)
    deep, floats = saved(tmp_path, {"16.tif": GREY // 2 * np.uint16(257), "float.tif": GREY / np.float32(999)})
    with warnings.catch_warnings(action="error"):
        assert (seen(encoder, [deep]) == GREY // 2).all()
    with pytest.warns(UserWarning, match="cannot see brightness"):
        assert (seen(encoder, [floats]) == GREY).all()


def test_arrays_of_12_bits_suit_a_pretrained_backbone():
    raw = np.stack([GREY, GREY // 2]) * np.uint16(16)
    encoder = ImageEncoder([8, 8], [8], "bilinear", [0] * 3, [1] * 3).for_data(raw)
    np.testing.assert_allclose(seen(encoder, raw), [GREY, GREY // 2], atol=1)
