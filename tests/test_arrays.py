"""The `arrays` source, and the limits on arrays."""

import io
import tracemalloc
import zipfile

import numpy as np
import pytest
from splitting import split_source

from rs_lightning.config.settings import SplitPlan
from rs_lightning.data.arrays import read_arrays
from rs_lightning.data.encoders.array import ArrayEncoder
from rs_lightning.data.gmm import draw_mixture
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


def claiming(path, shape, descr="<f4", size=None):
    """Arrays that are only a header. `size` is what the archive's directory says that each unpacks to."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": descr, "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(path, "w") as file:
        for name in ("x.npy", "y.npy"):
            file.writestr(name, header.getvalue())
            file.getinfo(name).file_size = size or len(header.getvalue())
    return path


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ({"shape": (10**6, 9)}, "truncated"),
        ({"shape": (10**8, 10**8)}, "does not fit in memory"),
        ({"shape": (10**12,), "descr": "<U0"}, "truncated"),
        ({"shape": (10**5, 10**5), "size": 4 * 10**10}, "GiB of arrays, and the limit is 32"),
    ],
)
def test_an_array_that_claims_too_much_is_refused(tmp_path, claim, message):
    path = claiming(tmp_path / "new.npz", **claim)
    for read in read_arrays, ArrayEncoder([9], [0], [1]).read:
        with pytest.raises(InputError, match=message):
            read(path)


def test_a_mixture_past_the_limit_is_refused_before_it_is_drawn():
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="at most"):
            draw_mixture(0, 10**8, 1, 1)
        with pytest.raises(InputError, match="repeat"):
            split_source(draw_mixture(0, 9, 9, 9), SplitPlan(train_size=10**8), None, 0)
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()
