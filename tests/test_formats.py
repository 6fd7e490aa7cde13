"""Files that a release wrote, and the predictions that it made from them. They must open unchanged for ever."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from rs_lightning import Classifier, Predictor, summarize_sweep
from rs_lightning.commands.train import main

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("format_*"))


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return json.loads(Path("expected.json").read_text())


def test_there_are_fixtures():
    assert FIXTURES


@pytest.mark.parametrize("prior", ["trained", "uniform", "estimate"])
def test_the_saved_model_predicts_the_same(stored, prior):
    found = Predictor.load("run").predict_proba(pd.read_csv("new.csv"), prior=prior)
    # The estimator may improve, within its own noise.
    np.testing.assert_allclose(found[:5], stored["model"][prior], atol=0.05 if prior == "estimate" else 1e-5)


@pytest.mark.filterwarnings("ignore:.*Check the unit")
def test_format_2_keeps_its_cuts_and_its_check():
    folder = FIXTURES[1]
    predictor, new = Predictor.load(folder / "run"), pd.read_csv(folder / "new.csv")
    expected = json.loads((folder / "expected.json").read_text())["cut"]
    assert predictor.cut(recall={"fraud": 0.8}).probability == pytest.approx(expected)
    assert predictor.estimate(new).checked == "features"
    moved = new.assign(amount=100 * new.amount)
    assert not predictor.estimate(moved).trusted
    with pytest.warns(UserWarning, match="not trusted"):
        found = [predictor.predict_proba(moved, prior=prior, accept_changes=True) for prior in ("estimate", "trained")]
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("kind", ["mix", "level"])
def test_format_3_keeps_its_groups_rare_categories_and_prior(kind):
    folder = FIXTURES[2]
    expected = json.loads((folder / "expected.json").read_text())["groups"][kind]
    found = Predictor.load(folder / kind).predict_proba(folder / kind / "new.csv")
    np.testing.assert_allclose(found[:, 1], expected, atol=1e-5)


def test_the_checkpoint_predicts_the_same(stored):
    model = Classifier.load_from_checkpoint("run/checkpoints/last.ckpt").eval()
    np.testing.assert_allclose(model(torch.tensor(stored["inputs"])).detach(), stored["checkpoint"], atol=1e-5)


def test_the_result_is_reported(stored):
    row = summarize_sweep(".").query("prior == 'uniform' and metric == 'balanced_accuracy'")
    assert row["mean"].item() == pytest.approx(stored["balanced_accuracy"])


def test_the_run_resumes_from_its_checkpoint(stored, capsys):
    Path("run/result.json").unlink()
    main([*stored["command"], "hydra.run.dir=run"])
    assert re.search("Resuming|its weights are scored again", capsys.readouterr().out)
    outcome = json.loads(Path("run/result.json").read_text())
    assert outcome["test"]["uniform"]["balanced_accuracy"] == pytest.approx(stored["balanced_accuracy"])


READERS = {
    "run/result.json": lambda: summarize_sweep("."),
    "run/model/model.json": lambda: Predictor.load("run"),
    "run/model/weights.safetensors": lambda: Predictor.load("run"),
    "run/checkpoints/last.ckpt": lambda: Classifier.load_from_checkpoint("run/checkpoints/last.ckpt"),
}


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_truncated_file_is_named(name, kept):
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(ValueError, match="truncated"):
        READERS[name]()


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("name", [name for name in READERS if "safetensors" not in name])
def test_a_newer_format_asks_for_an_upgrade(name):
    if name.endswith(".ckpt"):
        content = torch.load(name, weights_only=True)
        content["rs_lightning"]["format"] = 99
        torch.save(content, name)
    else:
        Path(name).write_text(json.dumps(json.loads(Path(name).read_text()) | {"format": 99}))
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        READERS[name]()
