"""What users of the first release hold must open, predict the same, and resume in place.

Only public names are used, and the `_target_` paths that the release wrote into users' files.
"""

import json
import pickle
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hydra.utils import instantiate
from lightning.pytorch import Trainer
from numpy.testing import assert_allclose
from torch.nn.functional import cross_entropy
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, TensorDataset

from rs_lightning import Classifier, LabelShift, Predictor, PriorTracker, summarize_sweep
from rs_lightning.commands.predict import main as predict
from rs_lightning.commands.train import main as train

HELD = Path(__file__).parent / "fixtures/held_1"
EXPECTED = json.loads((HELD / "expected.json").read_text(encoding="utf-8"))
RUNS, HEADS = EXPECTED["runs"], EXPECTED["heads"]


@pytest.fixture(autouse=True)
def held(tmp_path, monkeypatch):
    """The stored commands name their files relative to this folder."""
    monkeypatch.chdir(shutil.copytree(HELD, tmp_path / "held"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def waves(*shape):
    """Inputs that depend on no library's random stream."""
    return (2 * torch.arange(np.prod(shape), dtype=torch.float64).square().sin()).float().reshape(shape)


def checkpoint_outputs(path, shape):
    model = Classifier.load_from_checkpoint(path).eval()
    with torch.no_grad():
        return [model(waves(2, *shape), prior=prior).softmax(1).tolist() for prior in ("trained", "uniform")]


def snapshot(directory):
    """A file that is written again with the same content shows in its time."""
    files = [path for path in Path(directory).rglob("*") if path.is_file() and path.name != ".lock"]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@contextmanager
def counted_steps():
    """A run that starts over reaches the same scores as one that resumes, and only its steps tell them apart."""
    steps = []
    with register_optimizer_step_post_hook(lambda optimizer, *_: steps.append(optimizer)):
        yield steps


def assert_ends_as_if_uninterrupted(directory, expected):
    outcome = read(f"{directory}/result.json")
    assert outcome["tested_epoch"] == expected["tested_epoch"]
    assert {prior: outcome["test"][prior]["nll"] for prior in expected["nll"]} == pytest.approx(
        expected["nll"], abs=1e-4
    )
    # The tested checkpoint may be older than the interruption, so the last one is compared too.
    found = checkpoint_outputs(f"{directory}/checkpoints/last.ckpt", expected["shape"])
    assert_allclose(found, expected["last"], atol=1e-3)


@pytest.mark.parametrize("name", RUNS)
def test_a_saved_model_predicts_the_same(name):
    if name == "runs/text":
        pytest.importorskip("transformers")
    expected, predictor = RUNS[name], Predictor.load(name)
    assert predictor.classes == expected["classes"]
    for prior, probabilities in expected["model"].items():
        found = predictor.predict_proba(expected["input"], prior=prior)[: len(probabilities)]
        # The estimator may improve, within its own noise.
        assert_allclose(found, probabilities, atol=0.05 if prior == "estimate" else 1e-5, err_msg=prior)


@pytest.mark.parametrize("name", ["runs/table", "runs/folder", "runs/arrays"])
def test_the_command_predicts_the_same(name):
    expected = RUNS[name]
    predict([name, expected["input"], "--prior", "uniform", "--output", "out.csv"])
    probabilities = expected["model"]["uniform"]
    found = pd.read_csv("out.csv")[[f"p_{label}" for label in expected["classes"]]]
    assert_allclose(found[: len(probabilities)], probabilities, atol=1e-5)


@pytest.mark.parametrize("path", EXPECTED["checkpoints"])
def test_a_checkpoint_predicts_the_same(path):
    expected = EXPECTED["checkpoints"][path]
    assert_allclose(checkpoint_outputs(path, expected["shape"]), expected["outputs"], atol=1e-5)


@pytest.mark.parametrize("name", [name for name in RUNS if "command" in RUNS[name]])
def test_a_finished_run_is_skipped(name):
    before = snapshot(name)
    with counted_steps() as steps:
        train(RUNS[name]["command"])
    assert not steps
    assert snapshot(name) == before


@pytest.mark.slow
def test_an_interrupted_run_resumes_in_place():
    expected = EXPECTED["interrupted"]
    with counted_steps() as steps:
        train(expected["command"])
    assert len(steps) == expected["steps_left"]
    assert_ends_as_if_uninterrupted("runs/interrupted", expected)


@pytest.mark.slow
def test_a_half_finished_sweep_resumes_in_place():
    expected = EXPECTED["sweep"]
    finished = {path.parent: snapshot(path.parent) for path in Path("sweep").glob("*/result.json")}
    before = {path.parent for path in Path("sweep").glob("*/run.json")}
    with counted_steps() as steps:
        train(expected["command"])
    assert len(finished) == 3
    assert {directory: snapshot(directory) for directory in finished} == finished
    assert steps.count(steps[0]) == expected["steps_left"]
    assert_ends_as_if_uninterrupted(expected["interrupted"], expected)

    # Of the pending jobs, three are twins of finished ones. Only the fourth needs a directory.
    (new,) = {path.parent for path in Path("sweep").glob("*/run.json")} - before
    assert read(new / "result.json")["config"]["C"] == 8
    assert len(set(steps)) == 2
    assert [read(path)["status"] for path in Path("sweep/jobs").glob("*.json")] == ["done"] * 9


def test_a_half_finished_sweep_is_reported():
    scores = [read(path)["test"]["uniform"]["balanced_accuracy"] for path in Path("sweep").glob("*/result.json")]
    with pytest.warns(UserWarning, match="responsible-C4"):
        summary = summarize_sweep("sweep")
    rows = summary.query("prior == 'uniform' and metric == 'balanced_accuracy'")
    assert sorted(rows["mean"].dropna()) == pytest.approx(sorted(scores))
    assert set(rows["head"]) == {"softmax", "responsible", "weighted"}


@pytest.mark.parametrize("target", EXPECTED["targets"]["nll"])
def test_a_users_config_with_a_released_target_trains(target):
    Path("mine/head").mkdir(parents=True)
    Path("mine/head/mine.yaml").write_text(f"name: mine\n_target_: {target}\n")
    train([*EXPECTED["targets"]["command"], "head=mine", "hydra.run.dir=fresh", "--config-dir", "mine"])
    outcome = read("fresh/result.json")
    assert outcome["config"]["head"]["name"] == "mine"
    assert outcome["test"]["trained"]["nll"] == pytest.approx(EXPECTED["targets"]["nll"][target], abs=1e-4)


def head_behaviour(head):
    """Its outputs, then one training step by hand, then a few more under a Trainer, which uses its loss."""
    logits, labels = waves(12, 3).requires_grad_(), torch.tensor([0, 0, 1, 0, 2, 0] * 2)
    seen = {"eval": head.eval()(logits)[:3], "uniform": head.for_prior(logits, "uniform")[:3]}
    output = head.train()(logits, target=labels)
    cross_entropy(output, labels).backward()
    seen |= {"train": output[:3], "gradient": logits.grad[:3], "prior": head.prior, "batch_prior": head.batch_prior}
    seen = {key: value.tolist() for key, value in seen.items()}

    backbone = torch.nn.Linear(3, 3)
    backbone.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    model = Classifier(backbone, head, optimizer=torch.optim.SGD, lr=0.5)
    trainer = Trainer(accelerator="cpu", max_epochs=1, barebones=True)
    trainer.fit(model, DataLoader(TensorDataset(logits.detach(), labels), batch_size=4))
    return seen | {"fitted_weight": backbone.weight.tolist(), "fitted_prior": head.prior.tolist()}


@pytest.mark.parametrize("form", ["whole", "state"])
@pytest.mark.parametrize("name", HEADS)
def test_a_stored_head_gives_the_same_and_trains_on(name, form):
    if form == "whole":
        head = torch.load(f"heads/{name}.pt", weights_only=False)
    else:
        head = instantiate(HEADS[name]["blank"], _convert_="all")
        head.load_state_dict(torch.load(f"heads/{name}_state.pt", weights_only=True))
    found = head_behaviour(head)
    for key, expected in HEADS[name]["behaviour"].items():
        assert_allclose(found[key], expected, atol=1e-5, err_msg=key)


def stored(kind, name, form):
    if form == "json":
        return kind.from_state_dict(read(f"shift/{name}.json"))
    loaded = pickle.loads(Path(f"shift/{name}.pickle").read_bytes())
    assert isinstance(loaded, kind)
    return loaded


@pytest.mark.parametrize("form", ["json", "pickle"])
def test_a_stored_shift_adapts_the_same(form):
    shift, outputs, expected = stored(LabelShift, "shift", form), np.load("shift/outputs.npy"), EXPECTED["shift"]
    assert shift.classes == ["ok", "odd", "fraud"]
    for prior, probabilities in expected["adapted"].items():
        found = shift.adapt(outputs, prior=prior)[: len(probabilities)]
        assert_allclose(found, probabilities, atol=0.05 if prior == "estimate" else 1e-5, err_msg=prior)
    assert_allclose(shift.estimate(outputs).prior, expected["estimate"], atol=0.05)


@pytest.mark.parametrize("form", ["json", "pickle"])
def test_a_stored_tracker_continues_the_same(form):
    tracker, expected = stored(PriorTracker, "tracker", form), EXPECTED["tracker"]
    assert_allclose(tracker.prior, expected["before"], atol=1e-5)
    adapted = tracker.update(np.load("shift/outputs.npy")[:100])
    assert_allclose(adapted[:4], expected["adapted"], atol=1e-5)
    assert_allclose(tracker.prior, expected["after"], atol=1e-5)
    assert tracker.rows == expected["rows"]
