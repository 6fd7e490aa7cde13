import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from commanding import TROUBLED, TWO_RANKS, finish, result, script, start, train, wandb_records
from hydra.core.override_parser.overrides_parser import OverridesParser

from rs_lightning import summarize_sweep
from rs_lightning.commands.sweep import override

pytestmark = pytest.mark.slow


def runs(sweep):
    return sorted(path.parent for path in sweep.glob("*/result.json"))


def statuses(sweep):
    return sorted(json.loads(path.read_text())["status"] for path in sweep.glob("jobs/*.json"))


def test_ignored_settings_train_once_and_count_once(tmp_path):
    train(tmp_path, "-m", "head=softmax,responsible", "C=1,4", "head.memory=0,auto", "seed=0,1", "epochs=1")
    assert len(runs(tmp_path)) == 2 + 8
    assert statuses(tmp_path) == ["done"] * 16
    table = summarize_sweep(tmp_path).query("prior == 'uniform' and metric == 'accuracy'")
    assert table["n"].tolist() == [2] * 5
    softmax = [result(run)["test"]["uniform"]["accuracy"] for run in runs(tmp_path) if "softmax" in run.name]
    assert table.query("head == 'softmax'")["mean"].item() == pytest.approx(np.mean(softmax))


def test_a_failed_job_is_listed_and_stops_no_other(tmp_path):
    with pytest.raises(SystemExit, match=r"(?s)2 failed:.*imbalance=0.5.*1 or more.*imbalance=5000.*Lower imbalance"):
        train(tmp_path, "-m", "imbalance=0.5,5000,2")
    assert [result(run)["config"]["imbalance"] for run in runs(tmp_path)] == [2]
    with pytest.warns(UserWarning, match="imbalance5000"):
        summarize_sweep(tmp_path)


def test_a_corrected_plan_replaces_the_earlier_one(tmp_path):
    with pytest.raises(SystemExit, match="empiricl"):
        train(tmp_path, "-m", "head=softmax,empiricl")
    with pytest.raises(SystemExit, match="1 failed"):
        train(tmp_path, "-m", "head=glob(so*)", "C=-1,1")
    assert statuses(tmp_path) == ["done", "failed"]


@pytest.mark.parametrize("name", ["plain/run-1", "sw (é), 'x'", 'a"b$c'])
def test_the_hint_for_resuming_can_be_typed(name):
    (word,) = shlex.split(override("hydra.run.dir", Path(name)))
    assert OverridesParser.create().parse_override(word).value() == name


def test_starting_again_skips_resumes_and_never_borrows(tmp_path, monkeypatch, capsys):
    train(tmp_path, "-m", *TROUBLED, "seed=0")
    (first,) = runs(tmp_path)
    written = (first / "result.json").stat().st_mtime_ns
    with monkeypatch.context() as patched:
        patched.setenv("TROUBLE", "6,0,self:SIGTERM")
        with pytest.raises(SystemExit, match="143"):
            train(tmp_path, "-m", *TROUBLED, "seed=0,1,2")
    assert statuses(tmp_path) == ["done", "interrupted", "pending"]
    train(tmp_path, "-m", *TROUBLED, "seed=2,1,0")
    assert capsys.readouterr().out.count("Resuming") == 1
    assert (first / "result.json").stat().st_mtime_ns == written
    train(tmp_path, "-m", *TROUBLED, "seed=0", "lr=0.5")
    found = sorted((result(run)["config"]["lr"], result(run)["config"]["seed"]) for run in runs(tmp_path))
    assert found == [(0.01, 0), (0.01, 1), (0.01, 2), (0.5, 0)]


def test_changed_data_is_another_run(tmp_path):
    for offset in (0, 1):
        np.savez(tmp_path / "data.npz", x=np.arange(40.0)[:, None] + offset, y=np.arange(40) % 2)
        train(tmp_path, "-m", "data=arrays", f"data.path={tmp_path / 'data.npz'}", base=["epochs=1", "plots=false"])
    assert len(runs(tmp_path)) == 2


def test_the_named_sweep(tmp_path):
    narrowed = ["head=empirical,responsible", "C=4", "batch_size=128", "imbalance=10", "seed=0", "epochs=1"]
    train(tmp_path, "-m", "experiment=heads", "data=gmm", *narrowed)
    assert len(runs(tmp_path)) == 3  # the responsible head with and without memory


def test_a_wandb_run_per_job(tmp_path):
    train(tmp_path, "-m", "logger=wandb", "seed=0,1", "epochs=1")
    first, second = (next(record.run for record in wandb_records(run) if record.run.run_id) for run in runs(tmp_path))
    assert first.run_id != second.run_id
    assert first.run_group == second.run_group != ""
    assert "seed=0" in first.display_name
    assert "seed=1" in second.display_name


def test_joblibs_workers_start_ranks_and_train_twins_once(tmp_path):
    swept = ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "head=softmax", "C=1,-1,4"]
    output = finish(start(tmp_path, *swept, *TWO_RANKS, launcher=script), status=1)
    assert "2 of 3 jobs finished" in output
    assert len(runs(tmp_path)) == 1


def test_submitit_requeues_a_preempted_job_and_a_lost_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("submitit.Job._results_timeout_s", 1)  # how long it hopes for a lost job's result
    whole = train(tmp_path / "whole", *TROUBLED)
    swept = ["-m", "hydra/launcher=submitit_local", *TROUBLED, "+backbone.broken=false,killed", "C=4,-1"]
    output = finish(start(tmp_path / "sweep", *swept, TROUBLE="10,0,self:SIGUSR2"), status=1)
    (run,) = runs(tmp_path / "sweep")
    assert result(run)["test"] == whole["test"]
    assert "Resuming" in "".join(path.read_text() for path in tmp_path.glob("sweep/.submitit/*/*.out"))
    assert re.search(r"(?s)The launcher lost a job.*3 failed:.*C must be.*broken=killed.*hydra.sweep.dir=", output)
    assert "Traceback" not in output
