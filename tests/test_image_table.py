"""Images that a table lists, from training to prediction."""

import numpy as np
import pandas as pd
import pytest
from own_runs import assert_reproduces, train
from PIL import Image

from rs_lightning import Predictor
from rs_lightning.commands.predict import main as predict
from rs_lightning.data.encoders import ImageEncoder
from rs_lightning.data.image_table import read_image_table
from rs_lightning.data.source import TEST, TRAIN
from rs_lightning.errors import InputError


@pytest.fixture
def scans(tmp_path):
    """Of 12 bits, where only brightness tells the classes apart."""
    (tmp_path / "scans").mkdir()
    rows, stream = np.arange(60), np.random.default_rng(0)
    bright = rows // 3 % 4 == 0
    for row in rows:
        values = stream.integers(80, size=(8, 8)) + 900 + 150 * bright[row]
        Image.fromarray(values.astype(np.uint16)).save(tmp_path / f"scans/{row:03}.tif")
    names = [f"scans/{row:03}.tif" for row in rows]
    return pd.DataFrame({"file": names, "patient": rows // 3, "kind": np.where(bright, "bright", "dim")})


def written(frame, path):
    frame.to_csv(path, index=False)
    return path


def test_paths_as_public_sets_write_them(tmp_path, scans):
    expected = [tmp_path / name for name in scans.file]
    for names, root in [
        (scans.file, None),
        (" " + scans.file.str.replace("/", "\\"), None),
        (expected, None),
        (scans.file.str[6:9], tmp_path / "scans"),
    ]:
        path = written(scans.assign(file=names), tmp_path / "list.csv")
        assert read_image_table(path, "kind", image="file", root=root).raw.paths == expected


def test_an_accent_may_be_stored_in_either_way(tmp_path, scans):
    (tmp_path / "scans").rename(tmp_path / "clich\u00e9s")
    path = written(scans.assign(file="cliche\u0301s" + scans.file.str[5:]), tmp_path / "list.csv")
    assert read_image_table(path, "kind", image="file").raw.paths[0].samefile(tmp_path / "clich\u00e9s/000.tif")


def test_a_test_table_has_paths_from_its_own_folder(tmp_path, scans):
    test = written(scans[50:].assign(file=scans.file.str[6:]), tmp_path / "scans/test.csv")
    source = read_image_table(written(scans[:50], tmp_path / "list.csv"), "kind", image="file", test_path=test)
    assert source.parts.tolist() == [TRAIN] * 50 + [TEST] * 10
    assert source.raw.paths == [tmp_path / name for name in scans.file]


@pytest.mark.parametrize("cell", ["scans/gone.tif", "", "scans"])
def test_a_row_without_its_file_is_named(tmp_path, scans, cell):
    scans.loc[3, "file"] = cell
    with pytest.raises(InputError, match=r"line 5, column 'file'.* is no file in .*data.root"):
        read_image_table(written(scans, tmp_path / "list.csv"), "kind", image="file")


def test_the_model_remembers_how_its_table_was_read(tmp_path, scans):
    (tmp_path / "scans").rename(tmp_path / "снимки")
    scans.assign(file="снимки" + scans.file.str[5:]).to_csv(
        path := tmp_path / "list.csv", header=False, index=False, encoding="cp1251"
    )
    source = read_image_table(path, "3", image="1", header=False, encoding="cp1251")
    encoder = ImageEncoder.restored(source.fit_encoder(source.raw).state(), None)
    assert next(encoder.read(path).chunks).raw == source.raw.paths


@pytest.mark.slow
def test_a_run_and_its_predictions(tmp_path, scans, monkeypatch):
    path, run, output = written(scans, tmp_path / "list.csv"), tmp_path / "run", tmp_path / "out.csv"
    data = [
        "data=image_table",
        "backbone=cnn",
        f"data.path={path}",
        "data.image=file",
        "data.label=kind",
        "data.split_by=patient",
    ]
    result = train(run, *data, "data.image_size=8", "batch_size=8", "epochs=4")
    assert result["test"]["uniform"]["balanced_accuracy"] == 1
    tested = scans.iloc[pd.read_csv(run / "predictions/test.csv").row]
    assert set(tested.patient.value_counts()) == {3}

    Image.new("L", (9, 9)).save(tmp_path / scans.drop(tested.index).file.iloc[0])
    with pytest.raises(SystemExit, match="the content of data.image"):
        train(run, *data, "data.image_size=8", "batch_size=8", "epochs=4")

    monkeypatch.chdir(tmp_path)
    assert_reproduces(result, Predictor.load(run), tested, tested.kind)
    new = written(tested, run / "new.csv")
    flags = ["--root", str(tmp_path), "--keep", "patient", "--label", "kind", "--prior", "uniform"]
    predict([str(run), str(new), *flags, "--output", str(output)])
    found = pd.read_csv(output)
    assert found[["file", "patient", "prediction"]].to_numpy().tolist() == tested.to_numpy().tolist()
