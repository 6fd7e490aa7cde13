"""A run that has lost a file, or holds a damaged one, ends as if nothing had happened."""

import io
import json
import shutil
import zipfile

import pytest
import torch
from commanding import TROUBLED, last_state, result, train, validated
from safetensors.torch import load_file
from torch.testing import assert_close

from rs_lightning import Classifier, Predictor
from rs_lightning.errors import InputError
from rs_lightning.training.checkpoints import read_checkpoint

pytestmark = pytest.mark.slow
# After three epochs the rate leaps, so the third is the best.
RECIPE = [*TROUBLED, "+backbone.dropout=0.3", "monitor=val/trained/nll", "lr=0.02", "epochs=5", "scheduler=step"]
RECIPE += ["scheduler.step_size=3", "scheduler.gamma=1000"]
BEST, LAST = "checkpoints/best.ckpt", "checkpoints/last.ckpt"
RESULT, DESCRIPTION, WEIGHTS = "result.json", "model/model.json", "model/weights.safetensors"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    assert train(directory := tmp_path_factory.mktemp("whole"), *RECIPE)["tested_epoch"] == 3
    return directory


def zero_a_tensor(path):
    """The file keeps its size and structure, and torch alone would load it."""
    content = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        tensor = max((archive.read(name) for name in archive.namelist() if name.endswith("/data/0")), key=len)
    path.write_bytes(content.replace(tensor, bytes(len(tensor))))


def cut(path):
    path.write_bytes(path.read_bytes()[:-40])


def change_a_digit(path):
    path.write_text(path.read_text().replace("7", "8", 1))


def lose(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def assert_same(directory, whole):
    assert result(directory) | {"training_seconds": 0} == result(whole) | {"training_seconds": 0}
    for path in [*whole.glob("model/*"), *whole.glob("predictions/*")]:
        assert (directory / path.relative_to(whole)).read_bytes() == path.read_bytes()


def test_damage_inside_a_checkpoint_is_noticed(whole, tmp_path):
    zero_a_tensor(path := shutil.copy(whole / BEST, tmp_path / "a.ckpt"))
    assert torch.load(path, weights_only=True)
    for source in (path, io.BytesIO(path.read_bytes())):
        with pytest.raises(InputError, match="damaged"):
            Classifier.load_from_checkpoint(source, trust_code=True)


def test_a_checkpoint_without_checksums_loads(whole):
    checkpoint, content = read_checkpoint(whole / BEST), io.BytesIO()
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(checkpoint, content)
    finally:
        torch.serialization.set_crc32_options(True)
    content.seek(0)
    assert_close(read_checkpoint(content)["state_dict"], checkpoint["state_dict"])


@pytest.mark.parametrize(
    ("harms", "listed"),
    [
        ({WEIGHTS: lose}, True),
        ({WEIGHTS: cut, LAST: lose}, False),
        ({DESCRIPTION: change_a_digit, "checkpoints": lose}, True),
        ({DESCRIPTION: lose, "checkpoints": lose}, False),
        ({RESULT: change_a_digit, "checkpoints": lose}, True),
        ({RESULT: cut}, False),
        ({"predictions": lose, BEST: zero_a_tensor}, True),
        ({RESULT: lose, "model": lose, LAST: cut}, True),
    ],
)
def test_a_finished_run_mends_itself_without_training(harms, listed, whole, tmp_path, monkeypatch):
    shutil.copytree(whole, run := tmp_path / "run")
    if not listed:  # as the first release left it
        marker = json.loads((run / "run.json").read_text())
        (run / "run.json").write_text(json.dumps({key: marker[key] for key in ("format", "id", "settings")}))
    for name, harm in harms.items():
        harm(run / name)
    monkeypatch.setenv("TROUBLE", "1,0,raise")
    train(run, *RECIPE)
    assert_same(run, whole)
    assert Predictor.load(run, trust_code=True)


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TROUBLE", "18,0,self:SIGTERM")
        with pytest.raises(SystemExit, match="143"):
            train(directory := tmp_path_factory.mktemp("stopped"), *RECIPE)
    return directory


@pytest.mark.parametrize("harms", [{LAST: zero_a_tensor}, {BEST: cut}, {BEST: lose}])
def test_a_stopped_run_without_sound_checkpoints_starts_over(harms, whole, stopped, tmp_path, capsys):
    shutil.copytree(stopped, tmp_path, dirs_exist_ok=True)
    for name, harm in harms.items():
        harm(tmp_path / name)
    train(tmp_path, *RECIPE)
    assert "trains from the start" in capsys.readouterr().err
    assert_same(tmp_path, whole)
    assert_close(last_state(tmp_path), last_state(whole), rtol=0, atol=0)


def test_another_result_is_never_silent(whole, tmp_path, monkeypatch, capsys):
    shutil.copytree(whole, run := tmp_path / "run")
    lose(run / "checkpoints")
    train(run, *RECIPE)
    assert "already finished" in capsys.readouterr().out
    lose(run / WEIGHTS)
    train(run, *RECIPE)
    assert "another result" not in capsys.readouterr().err
    assert_same(run, whole)

    for name in ("checkpoints", WEIGHTS):
        lose(run / name)
    monkeypatch.setattr("torch.nn.Dropout.forward", lambda self, x: x)  # as if the backbone's code had changed
    train(run, *RECIPE)
    assert "gives another result" in capsys.readouterr().err
    assert json.loads((run / "result.earlier.json").read_text())["test"] == result(whole)["test"]


@pytest.mark.parametrize("kind", ["EMAWeightAveraging,decay:0.9", "StochasticWeightAveraging,swa_lrs:0.01"])
def test_averaged_weights_are_the_ones_tested_and_come_back(kind, tmp_path):
    overrides = [f"trainer.callbacks=[{{_target_:lightning.pytorch.callbacks.{kind}}}]", "epochs=10"]
    outcome = train(tmp_path, *overrides)
    expected = {name: value.clone() for name, value in load_file(tmp_path / WEIGHTS).items()}
    if "EMA" in kind:
        assert outcome["val"]["uniform"]["balanced_accuracy"] == pytest.approx(max(validated(tmp_path)))
    else:
        average = read_checkpoint(tmp_path / LAST)["callbacks"]["StochasticWeightAveraging"]["average_model_state"]
        assert_close(expected["backbone.1.weight"], average["backbone.1.weight"])
    # As after a kill between the last epoch and the saving of the model.
    for name in ("model", RESULT):
        lose(tmp_path / name)
    marker = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps({key: marker[key] for key in ("format", "id", "settings")}))
    train(tmp_path, *overrides)
    assert_close(load_file(tmp_path / WEIGHTS), expected, rtol=0, atol=0)


def test_training_outlives_a_failure_in_scoring(whole, tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("rs_lightning.run.pipeline.evaluate", None)
        with pytest.raises(SystemExit, match="not callable"):
            train(tmp_path, *RECIPE)
    monkeypatch.setenv("TROUBLE", "1,0,raise")
    train(tmp_path, *RECIPE)
    assert_same(tmp_path, whole)
