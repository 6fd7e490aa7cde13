"""The loggers. wandb's only server here is a mock on loopback."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
import wandb
import yaml
from commanding import ON_CPU, ROOT, SMALL, last_state, result, train, wandb_records
from PIL import Image
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args
from wandb_server import serving

from rs_lightning.commands.train import main

pytestmark = pytest.mark.slow
KEY = "a" * 40


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """A user with no login and no settings, whose wandb knows only the mock."""
    for name in [name for name in os.environ if name.startswith("WANDB_") or name == "NETRC"]:
        monkeypatch.delenv(name)
    for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.chdir(tmp_path)
    with serving() as mock:
        monkeypatch.setenv("WANDB_BASE_URL", mock.url)
        wandb.teardown()
        yield mock


def history(records):
    rows = (record.history.item for record in records if record.history.item)
    return [{item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in row} for row in rows]


def run_record(directory):
    return next(record.run for record in wandb_records(directory) if record.run.run_id)


def to_upload(output):
    (folder,) = shlex.split(re.search(r"wandb sync (.*)", output)[1])
    return Path(folder)


def test_without_a_login_everything_is_kept_offline(tmp_path, server, capsys):
    outcome = train(run := tmp_path / "my run", "logger=wandb", "plots=true")
    shown = capsys.readouterr().out
    assert "no login, so it runs offline" in shown
    assert not server.runs
    records = wandb_records(run)
    config = {item.key: json.loads(item.value_json) for record in records for item in record.run.config.update}
    assert (config["C"], config["head"]["memory"], run_record(run).project) == (4, "auto", "rs_lightning")
    assert [r.metric.step_metric for r in records if r.metric.glob_name == "*"] == ["trainer/global_step"]
    logged = {key: value for row in history(records) for key, value in row.items()}
    for name in ("balanced_accuracy", "pr_auc"):
        assert logged[f"test/uniform/{name}"] == outcome["test"]["uniform"][name]
    assert logged["prior/2"] == pytest.approx(float(last_state(run)["head.prior"][1]))
    assert {"train/epoch_loss", "val/uniform/recall/2", "val/trained/pr_auc"} <= set(logged)
    files = to_upload(shown) / "files"
    table = json.loads((files / logged["test/per_class.path"]).read_text())
    columns = dict(zip(table["columns"], map(list, zip(*table["data"], strict=True)), strict=True))
    assert columns["uniform/recall"] == outcome["test"]["uniform"]["recall"]
    assert columns["uniform/recall_low"] == [low for low, _ in outcome["test"]["uniform"]["recall_interval"]]
    Image.open(files / logged["plots/confusion.path"]).verify()
    assert (run / "logs/version_0/metrics.csv").exists()


def test_wandbs_own_settings_hold(tmp_path, server, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setenv("WANDB_PROJECT", "theirs")
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/settings").write_text("[default]\nmode = offline\n")  # what `wandb offline` writes
    train(tmp_path / "a", "logger=wandb", "epochs=1")
    train(tmp_path / "b", "logger=wandb", "epochs=1", "logger.project=typed")
    assert [run_record(tmp_path / name).project for name in "ab"] == ["theirs", "typed"]
    train(tmp_path / "c", "logger=wandb", "epochs=1", "logger.mode=disabled")
    assert not list(tmp_path.glob("c/wandb/*run*"))
    assert not server.requests


@pytest.mark.parametrize("name", [".netrc", "_netrc"])
def test_wandb_finds_its_own_login(name, tmp_path, server, capsys):
    (tmp_path / name).write_text(f"machine {server.url.removeprefix('http://')}\nlogin user\npassword {KEY}\n")
    (tmp_path / name).chmod(0o644)
    train(tmp_path / "run", "logger=wandb", "epochs=1")
    assert server.runs[0]["project"] == "rs_lightning"
    assert b"test/uniform/balanced_accuracy" in server.streamed
    assert "wandb sync" not in capsys.readouterr().out


@pytest.mark.parametrize(("limit", "said"), [("CONNECT", "could not connect"), ("UPLOAD", "not take the whole run")])
def test_an_outage_loses_nothing(limit, said, tmp_path, server, monkeypatch, capsys):
    def start_and_go_down(**options):
        run, server.down = init(**options), True
        return run

    init, server.down = wandb.init, limit == "CONNECT"
    monkeypatch.setattr(wandb, "init", start_and_go_down)
    monkeypatch.setattr(f"rs_lightning.run.wandb_run._SECONDS_TO_{limit}", 1)
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setenv("WANDB_HTTP_TIMEOUT", "1")
    monkeypatch.setattr("wandb.Api._HTTP_TIMEOUT", 1)  # which was read on import
    outcome = train(tmp_path / "run", "logger=wandb", "epochs=1")
    assert said in (shown := capsys.readouterr().out)
    kept = history(wandb_records(tmp_path / "run", to_upload(shown).name))
    assert outcome["test"]["trained"]["nll"] in [row.get("test/trained/nll") for row in kept]
    assert any(key.startswith("test/per_class") for row in kept for key in row)


def test_the_command_that_an_agent_runs(tmp_path, monkeypatch):
    sweep = yaml.safe_load((ROOT / "examples/wandb_sweep.yaml").read_text())
    chosen = {key: {"value": range_.get("max") or range_["values"][-1]} for key, range_ in sweep["parameters"].items()}
    macros = create_sweep_command_args({"args": chosen}) | {"env": [], "program": [sweep["program"]]}
    program, *words = (word for part in sweep["command"] for word in macros.get(part.strip("${}"), [part]))
    (tmp_path / "chosen.yaml").write_text(yaml.safe_dump({"wandb_version": 1, **chosen}))
    agent = {"SWEEP_ID": "s1", "RUN_ID": "r1", "PROJECT": "agents", "SWEEP_PARAM_PATH": "chosen.yaml"}
    for key, value in (agent | {"MODE": "offline"}).items():
        monkeypatch.setenv(f"WANDB_{key}", value)
    assert program == "rs-train"
    main([*SMALL, ON_CPU, "monitor=val/trained/nll", *words])

    (run,) = tmp_path.glob("outputs/*/*")
    assert (result(run)["config"]["lr"], result(run)["config"]["batch_size"]) == (0.03, 128)
    assert (run_record(run).run_id, run_record(run).sweep_id, run_record(run).project) == ("r1", "s1", "agents")
    summary = {item.key: item.value_json for record in wandb_records(run) for item in record.summary.update}
    assert float(summary[sweep["metric"]["name"]]) == result(run)["val"]["uniform"]["balanced_accuracy"]
    with pytest.raises(SystemExit, match=r"Write lr=0.03.*\$\{args_no_hyphens\}"):
        main(macros["args"])


def test_tensorboard_and_a_users_own_logger_join_the_csv_log(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    own = f"trainer.logger={{_target_:lightning.pytorch.loggers.CSVLogger,save_dir:{tmp_path / 'own'}}}"
    outcome = train(run := tmp_path / "run", "logger=tensorboard", own)
    board = events.EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("val/trained/nll")] == [3, 7, 11]
    assert board.Scalars("test/trained/nll")[0].value == pytest.approx(outcome["test"]["trained"]["nll"])
    (theirs,) = tmp_path.glob("own/**/metrics.csv")
    assert (run / "logs/version_0/metrics.csv").read_text() == theirs.read_text()
