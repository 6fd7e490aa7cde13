"""Formats, headers, limits, and what a model remembers of its table's file."""

import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from tabling import claims, encoder_of, inputs, saved, written

from rs_lightning.data.table_source import read_table
from rs_lightning.data.tables.files import Table
from rs_lightning.errors import InputError


def as_parts(frame, path):
    path.mkdir()
    frame[:25].to_parquet(path / "part-0.parquet", index=False)
    frame[25:].iloc[:, ::-1].to_parquet(path / "part-1.parquet", index=False)
    (path / "_SUCCESS").touch()


def as_many_parts(frame, path):
    path.mkdir()
    for part in range(12):
        frame[5 * part : 5 * part + 5].to_parquet(path / f"part.{part}.parquet", index=False)


WRITERS = dict.fromkeys(["t.csv.gz", "t.csv.bz2", "t.csv.xz"], saved) | {
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.ndjson.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.feather": pd.DataFrame.to_feather,
    "parts": as_parts,
    "dask": as_many_parts,
    "T.CSV.GZ": lambda frame, path: saved(frame, path, compression="gzip"),
    "bytes.parquet": lambda frame, path: frame.assign(amount=frame.amount.astype(str).str.encode("ascii")).to_parquet(
        path
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_trains_and_predicts_as_the_frame_does(tmp_path, name):
    frame = claims()
    WRITERS[name](frame, tmp_path / name)
    assert_array_equal(inputs(encoder_of(tmp_path / name), tmp_path / name), inputs(encoder_of(frame), frame))


def test_json_lines_keep_late_keys_long_codes_and_text(tmp_path):
    path = written(tmp_path / "t.jsonl", '{"date": "2024-01-02"}\n\n{"id": 9007199254740993, "date": null}\n')
    rows = Table(path, ["id"]).read()
    assert (rows.texts("id"), rows.texts("date")) == (["", "9007199254740993"], ["2024-01-02", ""])
    with pytest.raises(InputError, match="line 2 is not one row"):
        Table(written(path, '{"id": 1}\n{"id": \n'), ["id"])


def test_json_lines_with_odd_values(tmp_path):
    path = written(
        tmp_path / "t.jsonl", f'{{"note": "a\\ud83d", "x": {10**400}}}\n{{"note": "\\ud83d\\ude00", "x": 1}}\n'
    )
    rows = Table(path, ["x"]).read()
    assert rows.texts("note") == ["a?", "😀"]
    assert_array_equal(rows.numbers("x"), [np.nan, 1])
    with pytest.raises(InputError, match="line 1: a cell has over"):
        Table(written(path, f'{{"x": "{"a" * 17_000_000}"}}'), ["x"])
    with pytest.raises(InputError, match="different keys by line"):
        Table(written(path, "".join(f'{{"x": 1, "k{n}": 2}}\n' for n in range(5000))), ["x"])


def test_a_partitions_name_is_text_and_a_delta_table_is_refused(tmp_path):
    pd.DataFrame({"x": [1, 2, 3], "code": ["007", "010", "10"]}).to_parquet(tmp_path / "t", partition_cols=["code"])
    assert Table(tmp_path / "t", ["code"]).read().texts("code") == ["007", "010", "10"]
    (tmp_path / "t/_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta table"):
        Table(tmp_path / "t", ["code"])


def test_merged_cells_and_escaped_returns_read_as_they_look(tmp_path):
    frame = pd.DataFrame({"site": list("aaabbc"), "shift": [1, 1, 2, 2, 3, 3], "n": range(6), "note": "x_x000D_"})
    frame.set_index(["site", "shift", "n"]).to_excel(tmp_path / "t.xlsx")
    rows = Table(tmp_path / "t.xlsx", ["note"]).read()
    assert (rows.texts("site"), rows.texts("shift")) == (list("aaabbc"), list("112233"))
    assert rows.texts("note") == ["x\r"] * 6


def test_row_names_without_a_header_cell_are_named_as_the_cause(tmp_path):
    with pytest.raises(InputError, match="line 2.*row.names=FALSE"):
        Table(written(tmp_path / "t.tsv", '"a"\t"y"\n"1"\t0.5\t"no"\n"2"\t0.7\t"yes"\n'), ["y"])


@pytest.mark.parametrize(("member", "reason"), [("content.xml", "OpenDocument"), ("claims.csv", "zip archive")])
def test_other_archives_are_called_what_they_are(tmp_path, member, reason):
    with zipfile.ZipFile(tmp_path / "t", "w") as archive:
        archive.writestr(member, "a")
    with pytest.raises(InputError, match=reason):
        Table(tmp_path / "t", ["outcome"])


def test_a_compressed_file_that_was_cut_short(tmp_path):
    path = tmp_path / "t.csv.gz"
    saved(claims(), path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        Table(path, ["outcome"])


def test_two_stray_quotes_never_swallow_the_rows_between(tmp_path):
    text = 'length,size,outcome\n1,"big,a\n2,small,b\n3,12",a\n'
    assert Table(written(tmp_path / "t", text.replace(",", "\t")), []).read().texts("size") == ['"big', "small", '12"']
    with pytest.raises(InputError, match="line 2: a quotation mark joins all up to line 4"):
        Table(written(tmp_path / "t", text), [])
    with pytest.warns(UserWarning, match="line 2: a quotation mark joins"):
        assert len(Table(written(tmp_path / "t", 'outcome,text\na,"Dear all\nyes, please"\n'), []).read()) == 1


def test_a_blank_line_among_single_cells_is_told_of(tmp_path):
    table = Table(written(tmp_path / "t.csv", "text\ngood\n\nbad\n"), ["text"])
    assert (len(table.read()), table.gaps) == (2, [3])


def test_a_class_is_no_column(tmp_path):
    frame = claims()
    frame.loc[30, "outcome"] = "fraud"
    with pytest.raises(InputError, match="no column 'fraud'.*line 32.*amount, region, outcome"):
        read_table(saved(frame, tmp_path / "t.csv"), "fraud")
    for label in "paid", "denied", 3:
        with pytest.raises(InputError, match="data.header=false"):
            read_table(saved(frame, tmp_path / "t.csv", header=False), label)


@pytest.mark.parametrize("names", [["2023", "2024", "2025", "fraud"], [0, 1, 2, 3], [400.5, 401.0, 401.5, "fraud"]])
def test_numbers_and_a_class_may_name_columns(tmp_path, names):
    frame = pd.DataFrame([[n, 2 * n, 7, names[-1] if n % 2 else 0] for n in range(10)], columns=names)
    assert len(read_table(saved(frame, tmp_path / "t.csv"), names[-1]).labels) == 10


def test_a_header_that_looks_like_data_can_be_insisted_on(tmp_path):
    path = written(tmp_path / "t.csv", "2.5,0.5,outcome\n1,2,a\n2,1,b\n")
    with pytest.raises(InputError, match="data.header=true"):
        read_table(path, "outcome")
    assert read_table(path, "outcome", header=True).classes == ["a", "b"]


def test_a_model_without_a_header_reads_by_position_with_or_without_the_label(tmp_path):
    frame = claims()[["outcome", "amount", "region"]]
    encoder = encoder_of(saved(frame, tmp_path / "t.csv", header=False), 1, header=False)
    new = saved(frame.drop(columns="outcome"), tmp_path / "new.csv", header=False)
    assert encoder.names == ["2", "3"]
    for x in tmp_path / "t.csv", new, pd.read_csv(new, header=None), pd.read_csv(tmp_path / "t.csv", header=None):
        assert_array_equal(inputs(encoder, x), inputs(encoder_of(frame), frame))
    with pytest.raises(InputError, match="1 columns without names"):
        inputs(encoder, saved(frame[["amount"]], tmp_path / "new.csv", header=False))


@pytest.mark.parametrize(("encoding", "word"), [("cp1251", "север"), ("shift_jis", "支払"), ("utf-16-le", "nord")])
def test_an_encoding_is_stated_once(tmp_path, encoding, word):
    frame = claims().replace("east", word)
    encoder = encoder_of(saved(frame, tmp_path / "t.csv", encoding=encoding), encoding=encoding)
    assert word in encoder.columns[1]["categories"]
    for x in tmp_path / "t.csv", saved(frame, tmp_path / "utf8.csv"):
        assert_array_equal(inputs(encoder, x), inputs(encoder, frame))
    assert_array_equal(inputs(encoder_of(frame), tmp_path / "t.csv", encoding=encoding), inputs(encoder, frame))


@pytest.mark.parametrize(("first", "settings"), [("1.500", {"decimal": "comma"}), ("1.500,00", {})])
def test_the_decimal_mark_is_remembered_until_a_file_proves_another(tmp_path, first, settings):
    encoder = encoder_of(written(tmp_path / "t", f"amount\toutcome\n{first}\ta\n700\tb\n2.250\ta\n"), **settings)
    expected = inputs(encoder, {"amount": [2250, 700]})
    for cells in "2.250\ta\n700\tb\n", "2250.0\ta\n700\tb\n":
        assert_array_equal(inputs(encoder, written(tmp_path / "new", f"amount\toutcome\n{cells}")), expected)
    assert_array_equal(inputs(encoder, {"amount": ["2.250", "700"]}), expected)


def test_a_remembered_mark_is_not_forced_on_another_kind_of_file(tmp_path):
    encoder = encoder_of(saved(claims(), tmp_path / "t.csv"))
    with pytest.raises(InputError, match="decimal mark in doubt"):
        inputs(encoder, written(tmp_path / "new.csv", "amount;region\n1,234;east\n"))


def test_an_ignored_column_is_never_looked_at(tmp_path):
    frame = claims()
    frame.assign(uid=[bytes([255, n]) for n in range(60)]).to_parquet(tmp_path / "t")
    assert encoder_of(tmp_path / "t", ignore=["uid"]).names == ["amount", "region"]
    with pytest.warns(UserWarning, match="'uid' looks like an identifier"):
        encoder_of(tmp_path / "t")
    twice = saved(frame[["amount", "region", "region", "outcome"]], tmp_path / "t.csv")
    assert len(inputs(encoder_of(twice, ignore=["region"]), twice)) == 60
    with pytest.raises(InputError, match="2 columns called 'region'.*data.ignore"):
        encoder_of(twice)
    pairs = written(tmp_path / "t.tsv", "ratio\tpair\toutcome\n1.250\t1,2\ta\n1.750\t3,4\tb\n")
    assert inputs(encoder_of(pairs, ignore="pair"), pairs).tolist() == [[-1], [1]]
    assert encoder_of(pairs, ignore="pair").columns[0]["median"] == 1.5


def test_names_cannot_steer_the_terminal(tmp_path):
    frame = claims().rename(columns={"region": "\x1b[2Jregion"})
    with pytest.raises(InputError, match=re.escape(r"amount, \x1b[2Jregion")):
        read_table(saved(frame, tmp_path / "t.csv"), "verdict")
    assert encoder_of(frame).summary().isprintable()


def test_a_note_far_to_the_right_adds_one_column(tmp_path):
    book = openpyxl.Workbook()
    for row in ["amount", "outcome"], [1, "a"], [2, "b"]:
        book.active.append(row)
    book.active["XFD1"] = "checked"
    book.save(tmp_path / "t.xlsx")
    assert Table(tmp_path / "t.xlsx", ["outcome"]).columns == ["amount", "outcome", "checked"]


def test_a_workbook_with_a_style_that_cannot_be_read(tmp_path):
    claims().to_excel(tmp_path / "plain.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as edited:
        for name in plain.namelist():
            edited.writestr(name, plain.read(name).replace(b'family val="2"', b'family val="99"'))
    with pytest.raises(InputError, match="t.xlsx has styles.*Save it again"):
        Table(tmp_path / "t.xlsx", ["outcome"])


def test_a_huge_cell_in_a_workbook_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(openpyxl, "load_workbook", None)
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", f"<t>{'a' * 19_000_000}</t>")
    with pytest.raises(InputError, match="a cell of over 16,000,000"):
        Table(tmp_path / "t.xlsx", ["outcome"])


def test_a_huge_cell_or_line_is_blamed_on_its_length(tmp_path):
    path = written(tmp_path / "t.csv", f"text,outcome\nshort,a\n{'a' * 17_000_000},b\n")
    with pytest.raises(InputError, match="line 3: a cell has over 16,000,000 characters. Shorten it.$"):
        Table(path, ["outcome"])
    with pytest.raises(InputError, match="line 3 is too long"):
        Table(written(path, f"text,outcome\nshort,a\n{'a' * 72_000_000}"), ["outcome"])


def test_positions_count_the_rows_without_a_label(tmp_path):
    frame = claims(6)
    frame.loc[1, "outcome"] = None
    with pytest.warns(UserWarning, match="left out 1 row"):
        source = read_table(saved(frame, tmp_path / "t.csv"), "outcome", test_path=saved(claims(2), tmp_path / "u.csv"))
    assert_array_equal(source.positions, np.array([0, 2, 3, 4, 5, 0, 1]))
