"""The `arrays` source, and the limits on arrays and images."""

import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

from rs_lightning.data.arrays import read_arrays
from rs_lightning.data.encoders.array import ArrayEncoder
from rs_lightning.data.inputs import FileOptions
from rs_lightning.data.splits import SplitPlan, split_source
from rs_lightning.errors import InputError

ROWS = np.arange(100)
TRAINING = {"x": ROWS[:, None], "y": ROWS % 2}
HELD_OUT = {"x_test": ROWS[:10, None] + 100, "y_test": ROWS[:10] % 2}


def split(folder, arrays, **settings):
    np.savez(folder / "data.npz", **arrays)
    return split_source(read_arrays(folder / "data.npz", **settings), SplitPlan(), None, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("constant", [14.3, -0.1, 0])
def test_a_constant_feature_is_not_scaled_by_rounding_noise(dtype, constant):
    tiny = np.random.default_rng(0).normal(1e-9, 1e-10, 999)
    encoder = ArrayEncoder.fit(np.c_[np.full(999, constant), tiny].astype(dtype))
    scaled = encoder.scale(encoder.encode([[constant + 0.001, tiny.mean() + tiny.std()]]))
    np.testing.assert_allclose(scaled, [[0.001, 1]], rtol=1e-2)


def test_a_saved_model_loses_its_noise_too():
    assert ArrayEncoder.restored({"shape": [2], "mean": [14.3, 5], "deviation": [2e-13, 0.1]}, [2]).deviation == [
        1,
        0.1,
    ]


def test_only_flat_arrays_have_named_columns():
    for shape, names in (((5, 2), ["feature 0", "feature 1"]), ((5, 2, 2), None)):
        encoder = ArrayEncoder.fit(raw := np.ones(shape))
        columns = encoder.named_columns(encoder.encode(raw))
        assert (None if columns is None else list(columns)) == names


@pytest.mark.parametrize("form", [int, float, str, bytes])
def test_an_array_names_the_units(tmp_path, form):
    data = split(tmp_path, TRAINING | {"patient": (ROWS // 5).astype(form)}, split_by="patient")
    assert sum(len(set(part.positions // 5)) for part in (data.train, data.val, data.test)) == 20


@pytest.mark.parametrize("form", [int, "datetime64[D]", str])
def test_an_array_names_the_times(tmp_path, form):
    days = (np.datetime64("2024-01-01") + ROWS[::-1]).astype(form)
    assert split(tmp_path, TRAINING | {"day": days}, split_time="day").test.positions.tolist() == list(range(20))
    assert split(tmp_path, TRAINING, split_time=True).test.positions.tolist() == list(range(80, 100))


def test_a_test_set_is_checked_if_it_has_the_array_too(tmp_path):
    arrays = TRAINING | HELD_OUT | {"id_train": ROWS // 4}
    with pytest.warns(UserWarning, match="Left out 8 of 100 training rows"):
        data = split(tmp_path, arrays | {"id_test": ROWS[:10] + 23}, split_by="id_train")
    assert data.test.positions.tolist() == list(range(10))
    with pytest.warns(UserWarning, match="no array id_test, so data.split_"):
        data = split(tmp_path, arrays, split_by="id_train", split_time="id_train")
    assert (len(data.train) + len(data.val), len(data.test)) == (100, 10)


@pytest.mark.parametrize(
    ("arrays", "settings", "message"),
    [
        ({"patient": ROWS}, {"split_by": "patients"}, "Did you mean 'patient'"),
        ({"id": ROWS[1:]}, {"split_by": "id"}, "one value for each of 100 examples"),
        ({"t": np.where(ROWS == 7, np.nan, ROWS)}, {"split_time": "t"}, "row 7: the time is missing"),
        ({"t": np.array(["01/02/2024", "03/04/2024"] * 50)}, {"split_time": "t"}, "data.day_first"),
        ({"x": np.where(ROWS == 7, 1e300, ROWS)}, {}, "row 7: a value is NaN or infinite, or beyond"),
        ({"y": ROWS.astype(object)}, {}, "Python objects"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, settings, message):
    with pytest.raises(InputError, match=message):
        split(tmp_path, TRAINING | arrays, **settings)


def test_an_array_that_is_not_used_is_not_read(tmp_path):
    assert len(split(tmp_path, TRAINING | {"notes": np.array([{}])}).test) == 20


def claiming(path, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(path, "w") as file:
        for name in ("x.npy", "y.npy"):
            file.writestr(name, header.getvalue())
    return path


def test_an_array_that_claims_more_than_it_holds_is_truncated(tmp_path):
    with pytest.raises(InputError, match="truncated"):
        ArrayEncoder([9], [0], [1]).read(claiming(tmp_path / "new.npz", (10**6, 9)), FileOptions())


CAPPED = """
import resource, time
from pathlib import Path
from rs_lightning.data import arrays, folder, gmm, image_files, splits
from rs_lightning.data.encoders import ArrayEncoder
from rs_lightning.errors import InputError
from rs_lightning.jobs.checks import check_config

used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 3,) * 2)
for attempt in (
    lambda: check_config({"data": {"train_size": 10**10}}),
    lambda: check_config({"C": 10**9}),
    lambda: check_config({"seed": 10**22}),
    lambda: gmm.draw_mixture(0, 10**8, 1, 1),
    lambda: splits.split_source(gmm.draw_mixture(0, 9, 9, 9), splits.SplitPlan(train_size=10**8), None, 0),
    lambda: arrays.read_arrays("huge.npz"),
    lambda: ArrayEncoder([9], [0], [1]).read("huge.npz"),
    lambda: folder.read_folder("images", image_size=10**6),
    lambda: folder.read_folder("images"),
    lambda: image_files.read_image(Path("images/a/thin.png")),
):
    try:
        attempt()
    except InputError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_what_is_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    claiming(tmp_path / "huge.npz", (10**5, 10**5))
    for name in "ab":
        (tmp_path / "images" / name).mkdir(parents=True)
        Image.new("L", (60_000, 1)).save(tmp_path / "images" / name / "thin.png")
    lines = subprocess.check_output([sys.executable, "-c", CAPPED], cwd=tmp_path, text=True).splitlines()
    causes = [
        "train_size",
        "C must",
        "seed",
        "at most",
        "repeat",
        "GiB",
        "37 GiB",
        "image_size",
        "too thin",
        "too thin",
    ]
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * len(causes)
