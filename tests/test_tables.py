"""A table as people save it reads as the clean one does."""

from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rs_lightning.data.tables.cells import parse_numbers
from rs_lightning.data.tables.files import Table
from rs_lightning.errors import InputError

CLEAN = "amount,region,outcome\n1234.5,Zürich,NA\n-0.25,North East,None\n,Köln,paid\n"
GERMAN = "amount;region;outcome\n1.234,5;Zürich;NA\n-0,25;North East;None\n;Köln;paid\n"
SAVED = {
    "clean": CLEAN.encode(),
    "bom_crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old_mac": CLEAN.replace("\n", "\r").encode(),
    "utf16_tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "bars": CLEAN.replace(",", "|").encode(),
    "utf32": CLEAN.encode("utf-32"),
    "german": GERMAN.encode(),
    "excel_hint": f"sep=;\n{GERMAN}".encode(),
    "title": f"Claims, all regions\nExported: today,,\n\n{CLEAN}".encode(),
    "group_row": f"money,where,\n{CLEAN}".encode(),
    "empty_rows": (CLEAN.replace("\n", "\n,,\n  \n") + "\n\n").encode(),
    "spaces_and_case": CLEAN.replace("amount,region,outcome", " Amount , REGION,outcome ").replace(",", ", ").encode(),
    "trailing_column": CLEAN.replace("\n", ",\n").encode(),
    "accounting": CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "(25%)").replace("\n,", "\n#N/A,").encode(),
    "repeated_header": CLEAN.replace("-0.25", "amount,region,outcome\n-0.25").encode(),
}


def check(table):
    rows = table.read()
    np.testing.assert_array_equal(rows.numbers("amount"), [1234.5, -0.25, np.nan])
    assert rows.texts("region") == ["Zürich", "North East", "Köln"]
    assert rows.texts("outcome") == ["NA", "None", "paid"]


def table_of(tmp_path, content, wanted=("outcome",), **options):
    path = tmp_path / "claims.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Table(path, wanted, **options)


@pytest.mark.parametrize("form", SAVED)
def test_text_forms(tmp_path, form):
    check(table_of(tmp_path, SAVED[form]))


def test_parquet(tmp_path):
    amounts = [Decimal("1234.50"), Decimal("-0.25"), None]
    regions = pd.Categorical(["Zürich", "North East", "Köln"])
    pd.DataFrame({"amount": amounts, "region": regions, "outcome": ["NA", "None", "paid"]}).to_parquet(tmp_path / "t")
    check(Table(tmp_path / "t", ["outcome"]))
    (tmp_path / "cut").write_bytes((tmp_path / "t").read_bytes()[:-20])
    with pytest.raises(InputError, match="cut is a damaged Parquet"):
        Table(tmp_path / "cut", ["outcome"])


def test_workbook_with_notes_a_title_and_numbers_stored_as_text(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "claims.xlsx"
    book.active.append(["Read me first"])
    sheet = book.create_sheet("2024")
    for row in (["Claims"], [], [None, "amount", "region", "outcome"], [None, 1234.5, "Zürich", "NA"], []):
        sheet.append(row)
    sheet.append([None, "-0,25", "North East", "None"])
    sheet.append([None, None, "Köln", "paid"])
    book.save(path)
    check(Table(path, ["outcome"]))
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="several sheets"):
        Table(path, ["outcome"])
    check(Table(path, ["outcome"], sheet="2024"))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        Table(path, ["outcome"])


def test_a_chunk_means_what_the_whole_file_does(tmp_path):
    table = table_of(tmp_path, "amount;outcome\n0,5;a\n1.234;b\n1,234;a\n7;b\n")
    assert [chunk.numbers("amount")[0] for chunk in table.chunks(1)] == [0.5, 1234, 1.234, 7]


@pytest.mark.parametrize(("encoding", "word"), [("cp1252", "Köln"), ("cp1251", "отток"), ("gbk", "欺诈")])
def test_an_encoding_is_never_guessed(tmp_path, encoding, word):
    content = ("region,outcome\r" + "Bern,a\r\n" * 3000 + f"{word},b\n").encode(encoding)
    with pytest.raises(InputError, match="claims.csv, line 3002 is not text in utf-8.*data.encoding.*cp1252"):
        table_of(tmp_path, content)
    assert table_of(tmp_path, content, encoding=encoding).read().texts("region")[-1] == word


def test_a_replacement_character_is_not_blamed_for_a_later_line(tmp_path):
    with pytest.raises(InputError, match="line 3 is not text"):
        table_of(tmp_path, "outcome\n\ufffd\n".encode() + b"\xf6\n")


@pytest.mark.parametrize("form", ["bom_crlf", "utf16_tabs"])
def test_a_byte_order_mark_outweighs_the_setting(tmp_path, form):
    check(table_of(tmp_path, SAVED[form], encoding="cp1252"))


@pytest.mark.parametrize("encoding", ["klingon", "zip"])
def test_an_unknown_encoding(tmp_path, encoding):
    with pytest.raises(InputError, match=f"no text encoding '{encoding}'"):
        table_of(tmp_path, CLEAN, encoding=encoding)


@pytest.mark.parametrize("content", ["amount;outcome\n1.234;a\n", 'amount,outcome\n"1,234",a\n'])
def test_an_ambiguous_number_is_never_guessed(tmp_path, content):
    with pytest.raises(InputError, match="line 2, column 'amount'.*decimal mark"):
        table_of(tmp_path, content).read().numbers("amount")
    found = {table_of(tmp_path, content, decimal=mark).read().numbers("amount")[0] for mark in ("point", "comma")}
    assert found == {1.234, 1234}


def test_stray_quotes_between_tabs_are_text(tmp_path):
    rows = table_of(tmp_path, 'text\toutcome\n"Well, no\ta\nfine\tb\n5" wide\ta\n').read()
    assert rows.texts("text") == ['"Well, no', "fine", '5" wide']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("amount,outcome\n", "no rows"),
        ("amount,outcom\n1,a\n", "no column 'outcome'. Did you mean 'outcom'"),
        ("amount,amount,outcome\n1,2,a\n", "2 columns called 'amount'"),
        ('amount,outcome\n1,"a\nb"\n2\n', "line 4: expected 2 cells"),
        ("amount,outcome\n1,a\n2,5,b\n", "line 3: expected 2 cells"),
        ('amount,outcome\n1,a\n2,"b\n3,a\n', "line 3: a quotation mark"),
        ("amount,outcome\n1,a\n\nabout 2,b\n", "line 4, column 'amount': 'about 2' is not a number"),
        (b"\xd0\xcf\x11\xe0", "old xls"),
        (bytes(range(129, 200)), "line 1 is not text in utf-8"),
        (CLEAN.encode("utf-16-le"), "line 1 is not text in utf-8"),
    ],
)
def test_errors_name_the_file_and_the_place(tmp_path, content, message):
    with pytest.raises(InputError, match=f"claims.csv.*{message}"):
        table_of(tmp_path, content).read().numbers("amount")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(".,"))
def test_numbers_are_read_to_the_last_bit(numbers, mark):
    cells = [padding + repr(number).replace(".", mark) for padding in ("", " ") for number in numbers]
    values, unread = parse_numbers(pa.array(cells), mark)
    assert values.tolist() == numbers * 2
    assert not unread.any()
