import errno
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import yaml
from commanding import ROOT, TROUBLED, arguments, last_state, result, train, validated
from filelock import FileLock
from hydra import compose, initialize_config_dir
from lightning.pytorch import Trainer
from PIL import Image
from torch.testing import assert_close

from rs_lightning import Classifier
from rs_lightning.commands.train import main
from rs_lightning.config import CONF
from rs_lightning.config.targets import locate, parameters

pytestmark = pytest.mark.slow


def options(group):
    return sorted(path.stem for path in (CONF / group).glob("*.yaml") if path.stem != "custom")


def test_the_default_run_nears_bayes_and_explains_itself(tmp_path, capsys):
    outcome = train(tmp_path, "head=responsible", "C=4", base=[])
    assert outcome["test"]["uniform"]["balanced_accuracy"] >= 0.97
    assert (outcome["format"], outcome["classes"]) == (1, list("12345"))
    assert outcome["prior"] == pytest.approx([count / 7000 for count in outcome["train_counts"]], rel=0.2)
    for scores in outcome["test"].values():
        assert [sum(row) for row in scores["confusion"]] == scores["support"]
        assert sum(scores["support"]) == 2500
    assert yaml.safe_load((tmp_path / "config.yaml").read_text()) == outcome["config"]
    for name in ("confusion", "precision_recall", "prior", "decision_regions"):
        Image.open(tmp_path / f"plots/{name}.png").verify()
    shown = capsys.readouterr().out
    assert f"{outcome['test']['uniform']['recall'][1]:.3f}" in shown
    assert shown.rstrip().endswith(str(tmp_path))

    assert validated(tmp_path)[outcome["tested_epoch"] - 1] == max(validated(tmp_path))
    assert outcome["val"]["uniform"]["balanced_accuracy"] == pytest.approx(max(validated(tmp_path)))
    best = Classifier.load_from_checkpoint(tmp_path / "checkpoints/best.ckpt")
    assert best.head.prior.tolist() == outcome["prior"]


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_gpu_run_agrees_with_the_cpu(precision, tmp_path):
    train(tmp_path / "cpu")
    train(tmp_path / "gpu", "trainer.accelerator=cuda", f"trainer.precision={precision}")
    tolerance = 1e-3 if precision == "32-true" else 0.2
    assert_close(last_state(tmp_path / "gpu"), last_state(tmp_path / "cpu"), rtol=0, atol=tolerance, check_device=False)


@pytest.mark.parametrize(
    "override", [f"{group}={option}" for group in ("data", "backbone", "experiment") for option in options(group)]
)
def test_every_config_composes_and_fits_its_targets(override):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", [override])
    for group in ("backbone", "head", "optimizer"):
        shared = {"memory", "persist", "init", "gradient", "ignores"}
        given = set(config[group]) - {"name", "_target_", "run", "trust_code", *shared}
        assert given <= set(parameters(locate(config[group]._target_)))
    assert callable(locate(config.data._target_))


def test_every_trainer_argument_is_a_setting():
    assert set(parameters(Trainer)) <= set(yaml.safe_load((CONF / "trainer/default.yaml").read_text()))


def test_seeds(tmp_path):
    for name, overrides in {"first": [], "again": [], "seed": ["seed=1"], "data": ["data_seed=1"]}.items():
        train(tmp_path / name, "backbone.dropout=0.2", *overrides)
    assert_close(last_state(tmp_path / "again"), last_state(tmp_path / "first"), rtol=0, atol=0)
    assert len({result(tmp_path / name)["test"]["trained"]["nll"] for name in ("first", "again", "seed", "data")}) == 3


LINEAR = ["backbone._target_=torch.nn.Linear", "+backbone.out_features=7"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["C=-1"], "C must be a whole number"),
        (["head=responsibel"], "Did you mean 'responsible'"),
        (["imbalance=0.5"], "imbalance must be the largest class"),
        (["batchsize=3"], "Did you mean 'batch_size'"),
        (["trainer.max_epoch=3"], "Did you mean 'trainer.max_epochs'"),
        (["trainer.precision=7"], "Lightning refuses"),
        (["seed=0,1"], "multirun"),
        (["monitor=test/uniform/accuracy"], "a validation metric"),
        (["data=arrays"], "needs data.path="),
        (["data.path=claims.csv"], "a setting of data=arrays, .*data=table"),
        (["trainer.limit_test_batches=0"], "cannot be 0"),
        (["data.train_size=null"], "draws its points"),
        (["scheduler._target_=torch.optim.lr_scheduler.CosineAnnealingLR"], r"Add \+scheduler.T_max"),
        (["data.flip=true"], "this data has none"),
        (["backbone=cnn"], "takes images"),
        (LINEAR, "gives 7 outputs per example, but the data has 5 classes"),
        ([*LINEAR, "+backbone.in_features=3"], "cannot take this data's inputs"),
        (["backbone._target_=torch.nn.Linaer"], "Cannot import"),
        (["+backbone.hiden=[3]"], "Did you mean 'hidden'"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(overrides, message, tmp_path, capsys):
    with pytest.raises(SystemExit, match=message) as stopped:
        train(tmp_path / "run", *overrides)
    assert "Traceback" not in stopped.value.code
    assert capsys.readouterr().err == ""
    assert not list(tmp_path.iterdir())


def test_divergence_is_an_error(tmp_path):
    with pytest.raises(SystemExit, match="diverged"):
        train(tmp_path, "lr=1e20", "optimizer=sgd", "monitor=null")
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize("typed", ["--help", "C=-1", "head=responsibel", "epoch=3", "--hlep"])
def test_help_and_typos_need_no_torch(typed, tmp_path):
    command = [sys.executable, "-X", "importtime", ROOT / "scripts/train.py", typed]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode == 0) == (typed == "--help")
    assert "hydra" in done.stderr
    assert not [line for line in done.stderr.splitlines() if line.endswith(" torch")]


def test_no_run_overwrites_another(tmp_path, capsys):
    train(tmp_path)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("[a-z]*.*")}
    with pytest.raises(SystemExit, match="C: 4 there, 2 here"):
        train(tmp_path, "C=2")
    with FileLock(tmp_path / ".lock"), pytest.raises(SystemExit, match="Another run"):
        train(tmp_path)
    train(tmp_path)
    assert "already finished" in capsys.readouterr().out
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("[a-z]*.*")} == before


@pytest.mark.parametrize("name", ["config.yaml", "error.txt", ".video.mkv.part"])
def test_a_users_own_files_are_kept(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with nullcontext() if "video" in name else pytest.raises(SystemExit, match=f"already holds {name}"):
        train(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


PLATEAU = ["scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau", "+scheduler.patience=0"]


@pytest.mark.parametrize(
    ("overrides", "trouble", "status"),
    [
        ([], "self:SIGTERM", 143),
        (["head.memory=0", "scheduler=step", "scheduler.step_size=1"], "self:SIGINT", 130),
        ([*PLATEAU, "+scheduler.threshold=0.9"], "self:SIGTERM", 143),
        (["data._target_=troubles.Own", "batch_size=30"], "self:SIGINT", 130),
    ],
    ids=["default", "step", "plateau", "own-data"],
)
def test_a_stopped_run_resumes_exactly(overrides, trouble, status, tmp_path, monkeypatch):
    overrides = [*TROUBLED, "+backbone.dropout=0.3", "epochs=4", *overrides]
    whole = train(tmp_path / "whole", *overrides)
    with monkeypatch.context() as patched:
        patched.setenv("TROUBLE", f"10,0,{trouble}")
        with pytest.raises(SystemExit) as stopped:
            train(tmp_path / "stopped", *overrides)
    assert stopped.value.code == status
    assert Classifier.load_from_checkpoint(tmp_path / "stopped/checkpoints/interrupted.ckpt", trust_code=True)
    with monkeypatch.context() as patched:
        patched.setenv("TROUBLE", "9,0,raise")  # only a run that starts over gets this far
        resumed = train(tmp_path / "stopped", *overrides)
    assert_close(last_state(tmp_path / "stopped"), last_state(tmp_path / "whole"), rtol=0, atol=0)
    assert resumed | {"training_seconds": 0} == whole | {"training_seconds": 0}


def test_a_full_disk_keeps_the_earlier_checkpoint(tmp_path, monkeypatch):
    write = Path.write_bytes

    def filling(path, content):
        if "last.ckpt" in path.name and (tmp_path / "full/checkpoints/last.ckpt").exists():
            write(path, content[:100])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "write_bytes", filling)
        with pytest.raises(SystemExit, match="No space left"):
            train(tmp_path / "full")
    assert torch.load(tmp_path / "full/checkpoints/last.ckpt", weights_only=True)["epoch"] == 0
    assert train(tmp_path / "full")["test"] == train(tmp_path / "whole")["test"]


def test_a_users_own_data_module_and_configs(tmp_path):
    (tmp_path / "conf/data").mkdir(parents=True)
    (tmp_path / "conf/data/mine.yaml").write_text("_target_: troubles.Own\n")
    main([*arguments(tmp_path / "run", "data=mine", "plots=true", "lr=0.1"), "--config-dir", str(tmp_path / "conf")])
    outcome = result(tmp_path / "run")
    assert outcome["classes"] == ["ok", "odd", "fraud"]
    assert (sum(outcome["train_counts"]), sum(outcome["test"]["trained"]["support"])) == (120, 51)
    assert outcome["val"]["uniform"]["balanced_accuracy"] == pytest.approx(max(validated(tmp_path / "run")))
