"""What users of each release hold must open, predict the same, and resume in place.

Only public names are used, and the `_target_` paths that the releases wrote into users' files.
"""

import json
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
from rs_lightning.stored.migrations.targets import renamed

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = {
    release: json.loads((FIXTURES / release / "expected.json").read_text(encoding="utf-8"))
    for release in ("held_1", "held_2")
}


@pytest.fixture(params=EXPECTED)
def held(request, tmp_path, monkeypatch):
    """What a release expects, in a copy of its folder, to which the stored commands' paths are relative."""
    monkeypatch.chdir(shutil.copytree(FIXTURES / request.param, tmp_path / "held"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return EXPECTED[request.param]


def each(names):
    """Run a test for each release, and each name that `names` picks from what it expects."""
    cases = [(release, name) for release, expected in EXPECTED.items() for name in names(expected)]
    return pytest.mark.parametrize(("held", "name"), cases, indirect=["held"])


def runs_with(key):
    return each(lambda held: [name for name, run in held["runs"].items() if key in run])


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


@runs_with("model")
def test_a_saved_model_predicts_the_same(held, name):
    if name == "runs/text":
        pytest.importorskip("transformers")
    expected, predictor = held["runs"][name], Predictor.load(name)
    assert predictor.classes == expected["classes"]
    # No release recorded that it had fallen back on this encoding, so it must be named, as the changelog says.
    reading = {"encoding": "cp1252"} if name == "runs/windows_1252" else {}
    for prior, probabilities in expected["model"].items():
        found = predictor.predict_proba(expected["input"], prior=prior, **reading)[: len(probabilities)]
        # The estimator may improve, within its own noise.
        assert_allclose(found, probabilities, atol=0.05 if prior == "estimate" else 1e-5, err_msg=prior)


@runs_with("cuts")
def test_a_saved_model_cuts_the_same(held, name):
    run, predictor = held["runs"][name], Predictor.load(name)
    for cut in run["cuts"]:
        assert predictor.cut(run["input"], **cut["goal"]).probability == pytest.approx(cut["probability"], abs=1e-5)
        decided = np.asarray(predictor.predict(run["input"], **cut["goal"]))
        assert np.flatnonzero(decided == "fraud").tolist() == cut["found"]


@each(lambda _: ["runs/table", "runs/folder", "runs/arrays"])
def test_the_command_predicts_the_same(held, name):
    expected = held["runs"][name]
    predict([name, expected["input"], "--prior", "uniform", "--output", "out.csv"])
    probabilities = expected["model"]["uniform"]
    found = pd.read_csv("out.csv")[[f"p_{label}" for label in expected["classes"]]]
    assert_allclose(found[: len(probabilities)], probabilities, atol=1e-5)


@each(lambda held: held["checkpoints"])
def test_a_checkpoint_predicts_the_same(held, name):
    expected = held["checkpoints"][name]
    assert_allclose(checkpoint_outputs(name, expected["shape"]), expected["outputs"], atol=1e-5)


@runs_with("command")
def test_a_finished_run_is_skipped(held, name):
    before = snapshot(name)
    with counted_steps() as steps:
        train(held["runs"][name]["command"])
    assert not steps
    assert snapshot(name) == before


@pytest.mark.slow
def test_an_interrupted_run_resumes_in_place(held):
    expected = held["interrupted"]
    with counted_steps() as steps:
        train(expected["command"])
    assert len(steps) == expected["steps_left"]
    assert_ends_as_if_uninterrupted("runs/interrupted", expected)


@pytest.mark.parametrize("fixture", ["shops_2", "words_2", "sites_2"])
def test_a_table_run_goes_on_with_the_columns_and_splits_that_it_began_with(fixture, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / fixture, tmp_path / "held"))
    expected = read("expected.json")
    with counted_steps() as steps:
        train(expected["command"])
    assert not steps
    assert read("run/result.json")["test"]["trained"]["nll"] == pytest.approx(expected["nll"], abs=1e-5)


def test_a_checkpoint_of_columns_that_were_read_otherwise_is_refused_and_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "shops_2", tmp_path / "held"))
    monkeypatch.setattr("rs_lightning.run.data.source_as_begun", lambda source, batches: source)
    before = snapshot("run/checkpoints")
    with pytest.raises(SystemExit, match="release that began it"):
        train(read("expected.json")["command"])
    assert snapshot("run/checkpoints") == before


@pytest.mark.slow
def test_a_half_finished_sweep_resumes_in_place(held):
    expected = held["sweep"]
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


@pytest.mark.usefixtures("held")
def test_a_half_finished_sweep_is_reported():
    scores = [read(path)["test"]["uniform"]["balanced_accuracy"] for path in Path("sweep").glob("*/result.json")]
    with pytest.warns(UserWarning, match="responsible-C4"):
        summary = summarize_sweep("sweep")
    rows = summary.query("prior == 'uniform' and metric == 'balanced_accuracy'")
    assert sorted(rows["mean"].dropna()) == pytest.approx(sorted(scores))
    assert set(rows["head"]) == {"softmax", "responsible", "weighted"}


@each(lambda held: held["targets"]["nll"])
def test_a_users_config_with_a_released_target_trains(held, name):
    Path("mine/head").mkdir(parents=True)
    Path("mine/head/mine.yaml").write_text(f"name: mine\n_target_: {name}\n")
    train([*held["targets"]["command"], "head=mine", "hydra.run.dir=fresh", "--config-dir", "mine"])
    outcome = read("fresh/result.json")
    assert outcome["config"]["head"]["name"] == "mine"
    assert outcome["test"]["trained"]["nll"] == pytest.approx(held["targets"]["nll"][name], abs=1e-4)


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


@each(lambda held: held["heads"])
def test_a_stored_head_gives_the_same_and_trains_on(held, name):
    head = instantiate(renamed(held["heads"][name]["blank"]), _convert_="all")
    head.load_state_dict(torch.load(f"heads/{name}_state.pt", weights_only=True))
    found = head_behaviour(head)
    for key, expected in held["heads"][name]["behaviour"].items():
        assert_allclose(found[key], expected, atol=1e-5, err_msg=key)


def test_a_stored_shift_adapts_the_same(held):
    shift, outputs = LabelShift.from_state_dict(read("shift/shift.json")), np.load("shift/outputs.npy")
    expected = held["shift"]
    assert shift.classes == ["ok", "odd", "fraud"]
    for prior, probabilities in expected["adapted"].items():
        found = shift.adapt(outputs, prior=prior)[: len(probabilities)]
        assert_allclose(found, probabilities, atol=0.05 if prior == "estimate" else 1e-5, err_msg=prior)
    assert_allclose(shift.estimate(outputs).prior, expected["estimate"], atol=0.05)


@pytest.mark.parametrize("held", ["held_2"], indirect=True)
def test_a_stored_shift_checks_features_the_same(held):
    shift, outputs = LabelShift.from_state_dict(read("shift/shift.json")), np.load("shift/outputs.npy")
    features, verdicts = np.load("shift/features.npy"), held["shift"]["verdicts"]
    assert shift.estimate(outputs, features=features).verdict == verdicts["same"]
    assert shift.estimate(outputs, features=features * [1, 3, 1]).verdict == verdicts["moved"]


def test_a_stored_tracker_continues_the_same(held):
    tracker, expected = PriorTracker.from_state_dict(read("shift/tracker.json")), held["tracker"]
    assert_allclose(tracker.prior, expected["before"], atol=1e-5)
    adapted = tracker.update(np.load("shift/outputs.npy")[:100])
    assert_allclose(adapted[:4], expected["adapted"], atol=1e-5)
    assert_allclose(tracker.prior, expected["after"], atol=1e-5)
    assert tracker.rows == expected["rows"]
