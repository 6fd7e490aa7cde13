"""The fast ways to read a table agree with the forgiving ones."""

import warnings
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rs_lightning.data.tables.cells import MISSING, as_objects, number_of, parse_numbers, readings
from rs_lightning.data.tables.delimited import Delimited
from rs_lightning.data.tables.files import Table
from rs_lightning.data.tables.layout import Layout
from rs_lightning.data.tables.marks import Marks
from rs_lightning.errors import InputError

quickly = settings(max_examples=200, derandomize=True, deadline=None, database=None)
NUMBER_LIKE = st.one_of(
    st.floats().map(repr),
    st.integers().map(str),
    st.text("0123456789.,-+eE ", max_size=7),
    st.builds("{}{}{:03}".format, st.integers(-99, 1100), st.sampled_from(".,"), st.integers(0, 1100)),
    st.sampled_from(
        [*sorted(MISSING), "NA", "+nan", "nan(1)", "Infinity", "1e999", "0x1A", "1_0", "1d2", "TRUE", "(5%)"]
    ),
    st.none(),
)


@quickly
@given(st.lists(NUMBER_LIKE, min_size=1, max_size=4), st.sampled_from([".", ",", ",."]))
def test_a_column_of_numbers_means_what_its_cells_do(cells, marks):
    expected = [number_of(cell, marks) for cell in cells]
    for stored in pa.array(cells, pa.string()), pa.chunked_array([cells], pa.string()), as_objects(cells):
        values, unread = parse_numbers(stored, marks)
        assert unread.tolist() == [number is None for number in expected]
        np.testing.assert_array_equal(values, [np.nan if n is None or np.isinf(n) else n for n in expected])


@quickly
@given(st.lists(NUMBER_LIKE, max_size=4))
def test_a_decimal_mark_is_proven_by_a_cell_that_no_other_fits(cells):
    found = [readings(cell) for cell in cells if cell]
    expected = "".join(sorted({mark for numbers in found if len(numbers) == 1 for mark in numbers}))
    assert Marks({"x": pa.array(cells, pa.string())}, None, None, Layout()).known("x") == expected


PLAIN = st.sampled_from(["1", "2.5", "x", "é y", "", '"q"', '"a;b,c"', '"say ""hi"""', '""', '5"', "a", "b"])
ODD = st.one_of(st.text('x1 ",;\t\r\n', max_size=4), st.sampled_from(['"two\nlines"', ' "late"', "\ufeffa", " "]))
LINES = st.lists(st.lists(st.one_of(*[PLAIN] * 3, PLAIN.map(str), ODD), min_size=2, max_size=2), min_size=1, max_size=6)


@quickly
@given(LINES, st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from([1, 100]), st.booleans())
def test_arrow_reads_what_the_csv_module_does(tmp_path_factory, lines, delimiter, end, size, closed):
    path = tmp_path_factory.getbasetemp() / "paths.csv"
    path.write_bytes((end.join(delimiter.join(line) for line in [["a", "b"], *lines]) + end * closed).encode())

    def read(size):
        try:
            with warnings.catch_warnings(action="ignore"):
                table = Table(path, ["a", "b"])
                rows = [
                    row for c in table.chunks(size) for row in zip(c.places, c.texts("a"), c.texts("b"), strict=True)
                ]
            return rows, table.gaps
        except InputError as error:
            return str(error)

    with patch.object(Delimited, "_plain", return_value=None):
        expected = read(100)
    assert read(size) == expected


@pytest.mark.parametrize("cell", ["2.5", '"a, b"'])
def test_a_clean_file_is_not_read_line_by_line(tmp_path, cell):
    (tmp_path / "t.csv").write_text("a,b\n" + f"1,{cell}\n" * 5)
    with patch.object(Delimited, "_checked", side_effect=AssertionError):
        assert len(Table(tmp_path / "t.csv", ["a"]).read()) == 5
