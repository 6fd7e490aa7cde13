"""Test mixes, what a run records of itself, and the report's files for a paper."""

import json
import statistics
import subprocess

import numpy as np
import pandas as pd
import pytest
import torch
from commanding import train
from report_sweeps import write_run, write_setting
from test_stored_runs import counted_steps

from rs_lightning import Predictor, summarize_sweep
from rs_lightning.commands.report import main as report
from rs_lightning.report.comparisons import draw_class_recall, draw_differences
from rs_lightning.report.curves import draw_curves
from rs_lightning.report.sweep import read_sweep


@pytest.mark.slow
def test_one_model_is_scored_under_several_mixes(tmp_path, capsys):
    stream, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [100, 1000, 300])
    points, tested = (stream.normal(size=(len(y), 3)) + 2 * np.eye(3)[y] for y in (labels, np.arange(1200) % 3))
    np.savez(tmp_path / "data.npz", x_train=points, y_train=labels, x_test=tested, y_test=np.arange(1200) % 3)
    command = ["data=arrays", f"data.path={tmp_path}/data.npz", "backbone=linear", "epochs=8", "plots=false"]
    first = train(run := tmp_path / "sweep/run", "test_mixes=[1]", base=command)
    with counted_steps() as steps:
        second = train(run, "test_mixes=[100,-100]", base=command)
    assert not steps
    assert [second[key] == first[key] for key in ("test", "versions", "mix_movement")] == [True] * 3
    mixes = second["test_mixes"]
    supports = {ratio: scores["known"]["support"] for ratio, scores in mixes.items()}
    assert supports == {"1": [400] * 3, "100": [4, 400, 40], "-100": [400, 4, 40]}
    predictor = Predictor.load(run)
    for prior, asked in (("trained", "trained"), ("uniform", "uniform"), ("known", [1, 1, 1])):
        assert mixes["1"][prior]["nll"] == pytest.approx(predictor.score(tested, np.arange(1200) % 3, asked)["nll"])
    reverse = {prior: scores["accuracy"] for prior, scores in mixes["-100"].items()}
    assert reverse["trained"] + 0.1 < reverse["uniform"] < reverse["estimate"] - 0.03
    assert reverse["estimate"] == pytest.approx(reverse["known"], abs=0.02)
    capsys.readouterr()
    train(run, "test_mixes=[-100]", base=command)
    assert "already finished" in capsys.readouterr().out

    report([str(run.parent)])
    assert f"{100 * reverse['known']:.2f}" in capsys.readouterr().out.split()
    assert f"& {100 * reverse['known']:.1f} \\\\" in (run.parent / "report.tex").read_text()
    assert pd.read_csv(run.parent / "runs.csv")["test_mixes/-100/known/accuracy"][0] == pytest.approx(reverse["known"])


@pytest.mark.slow
def test_runs_record_their_code_and_the_report_explains_a_flat_sweep(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "start"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    for memory, flat in (("auto", True), ("0", False)):
        result = train(tmp_path / memory, f"head.memory={memory}")
        assert (result["versions"]["torch"], result["versions"]["git_commit"]) == (torch.__version__, commit)
        assert result["mix_movement"] < 0.01 if flat else result["mix_movement"] > 0.1
        capsys.readouterr()
        report([memory])
        assert ("head.memory=0" in capsys.readouterr().out) == flat


def test_the_latex_table_has_means_and_standard_deviations(tmp_path):
    scores = [0.70, 0.74, 0.81]
    for imbalance in (10, 100):
        for seed, score in enumerate(scores):
            few = {"few_shot_recall": score / 2} if imbalance == 100 else {}
            write_run(tmp_path / f"{imbalance}-{seed}", score, head="a_b&c", imbalance=imbalance, seed=seed, extra=few)
    report([str(tmp_path)])
    mean, spread = 100 * statistics.mean(scores), 100 * statistics.stdev(scores)
    whole, half = (rf"{mean / part:.1f} $\pm$ {spread / part:.1f}" for part in (1, 2))
    lines = (tmp_path / "report.tex").read_text().splitlines()
    assert rf"a\_b\&c & 3 & {whole} & -- & -- & -- & {whole} & -- & -- & {half} \\" in lines
    runs = pd.read_csv(tmp_path / "runs.csv")
    for name, score in zip(runs["run"], runs["test/uniform/balanced_accuracy"], strict=True):
        assert (
            json.loads((tmp_path / name / "result.json").read_text())["test"]["uniform"]["balanced_accuracy"] == score
        )


def test_the_figures_hold_the_numbers_and_a_head_has_one_colour(tmp_path):
    shared = {"classes": ("rare", "common"), "counts": [1, 9]}
    write_setting(tmp_path, [0.5, 0.6], head="softmax", recall=[0.2, 0.9], **shared)
    for steps in (1, 4):
        write_setting(tmp_path, [0.6, 0.8], C=steps, recall=[0.7, 0.8], **shared)
    sweep, table = read_sweep(tmp_path), summarize_sweep(tmp_path)
    (recall,) = draw_class_recall(sweep, "uniform").axes
    np.testing.assert_allclose([line.get_ydata() for line in recall.lines], [[90, 20], [80, 70], [80, 70]])
    (paired,) = draw_differences(sweep, table, "balanced_accuracy", "uniform").axes
    np.testing.assert_allclose(paired.lines[-1].get_xdata(), [15])
    (curve,) = draw_curves(table, "C").axes
    assert len({ax.lines[-1].get_color() for ax in (recall, paired, curve)}) == 1
    assert all([recall.get_xlabel(), recall.get_ylabel(), curve.get_xlabel(), curve.get_ylabel(), paired.get_xlabel()])
