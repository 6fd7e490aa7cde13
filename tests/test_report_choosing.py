"""The report on searches and on cross-validation."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from report_sweeps import write_run, write_setting
from scipy import stats
from sklearn.metrics import average_precision_score

from rs_lightning import summarize_sweep
from rs_lightning.commands.report import main
from rs_lightning.report.pooling import pool_folds
from rs_lightning.report.ranking import rank_settings
from rs_lightning.report.sweep import read_sweep

FOLDS = np.array([0.70, 0.78, 0.74, 0.81])
GAINS = np.array([0.02, 0.05, 0.01, 0.03])


def fold(index, folds=4):
    return {"name": "table", "folds": folds, "fold": index}


def ranked(root, metric=None):
    blocks = rank_settings(read_sweep(root), metric).blocks
    return {title: [(rank.text, setting.text) for rank, setting, *_ in rows] for title, rows in blocks.items()}


def test_a_search_is_ranked_by_validation_with_the_test_score_beside_it(tmp_path, capsys):
    for lr, validation, test in ((0.1, 0.6, 0.9), (0.01, 0.8, 0.5), (0.001, 0.7, 0.7)):
        write_run(tmp_path / str(lr), test, lr=lr, val={"balanced_accuracy": validation})
    main([str(tmp_path)])
    rows = re.findall(r"^(\d) +lr=(\S+) +1 +(\S+) +(\S+)", capsys.readouterr().out, re.MULTILINE)
    assert rows == [("1", "0.01", "80.00", "50.00"), ("2", "0.001", "70.00", "70.00"), ("3", "0.1", "60.00", "90.00")]
    assert "ranked on validation data" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_ranking_follows_the_objective_unless_a_metric_is_asked_for(tmp_path):
    for lr, nll, accuracy in ((1, 0.9, 0.8), (2, 0.3, 0.7), (3, 0.3, 0.6), (4, None, None)):
        validation = nll and {"nll": nll, "accuracy": accuracy}
        write_run(tmp_path / str(lr), lr / 5, lr=lr, val=validation, objective="val/trained/nll")
    assert ranked(tmp_path) == {"": [("1", "lr=2"), ("1", "lr=3"), ("3", "lr=1"), ("-", "lr=4")]}
    assert ranked(tmp_path, "accuracy")[""][0] == ("1", "lr=1")


def test_settings_that_validate_on_other_rows_are_ranked_apart(tmp_path):
    for imbalance, lr, score in ((10, 1, 0.9), (10, 2, 0.8), (100, 1, 0.5), (100, 2, 0.6)):
        write_run(tmp_path / str(score), imbalance=imbalance, lr=lr, val={"balanced_accuracy": score})
    assert {title: rows[0][1] for title, rows in ranked(tmp_path).items()} == {
        "imbalance=10": "lr=1",
        "imbalance=100": "lr=2",
    }


def validated(root, score, rows, **settings):
    val = rows and {"balanced_accuracy": score, "accuracy": score}
    write_run(root / str(len(list(root.iterdir()))), val=val, val_rows=rows, **settings)


def test_the_rows_that_runs_validated_on_decide_who_is_ranked_together(tmp_path):
    for backbone, rows, score in (("tabular", "all", 0.9), ("mlp", "tenth", 0.6), ("linear", "tenth", 0.7)):
        validated(tmp_path, score, rows, backbone={"name": backbone})
    validated(tmp_path, None, None, backbone={"name": "own"})
    assert list(ranked(tmp_path).values()) == [
        [("1", "backbone=linear"), ("2", "backbone=mlp")],
        [("-", "backbone=own")],
        [("1", "backbone=tabular")],
    ]


def test_a_data_setting_that_leaves_the_rows_alone_is_ranked(tmp_path):
    for separator, score in (("a", 0.6), ("b", 0.7)):
        for data_seed in (0, 1):
            validated(tmp_path, score, f"rows {data_seed}", data={"reading": separator}, data_seed=data_seed)
    assert ranked(tmp_path) == {"": [("1", "data.reading=b"), ("2", "data.reading=a")]}


@pytest.mark.parametrize("rows", [("all", "tenth"), (..., ...)])
def test_backbones_on_other_rows_are_not_ranked_and_the_report_says_why(tmp_path, capsys, rows):
    for backbone, own in zip(("tabular", "mlp"), rows, strict=True):
        validated(tmp_path, 0.8, own, backbone={"name": backbone})
    main([str(tmp_path)])
    shown = " ".join(capsys.readouterr().out.split())
    assert "ranked on validation" not in shown
    assert "no two were validated on the same rows" in shown


def test_lacking_the_hard_rows_is_no_way_to_win(tmp_path):
    scores = {"easy": 0.9, "hard": 0.5}
    everything = [(seed, rows) for seed in (0, 1) for rows in scores]
    for lr, runs in ((1, everything), (2, everything[:3]), (3, everything[::2])):
        for seed, rows in runs:
            validated(tmp_path, scores[rows] - lr / 100, rows, lr=lr, seed=seed, data_seed=int(rows == "hard"))
    assert list(ranked(tmp_path).values()) == [[("1", "lr=1"), ("2", "lr=2")], [("1", "lr=3")]]


def test_an_earlier_result_is_uncalibrated_and_refitting_changes_no_setting(tmp_path):
    write_run(tmp_path / "earlier", seed=0)
    write_run(tmp_path / "refitted", seed=1, calibrate=False, refit=True)
    write_run(tmp_path / "calibrated", seed=0, calibrate=True, refit=False)
    sweep = read_sweep(tmp_path)
    assert sweep.shared_keys == ["calibrate"]
    assert {setting.values["calibrate"]: len(setting.runs) for setting in sweep.settings} == {False: 2, True: 1}


def test_every_interval_of_the_report_counts_units(tmp_path, capsys):
    counted = {"recall": [0.75, 0.75], "precision": [0.9, 0.5], "support": [600, 200]}
    counted |= {"confusion": [[450, 150], [50, 150]], "effective_support": [30, 10], "effective_predicted": [25, 15]}
    for index in range(2):
        write_run(tmp_path / str(index), counts=[9, 3], extra=counted, data=fold(index, 2))
    main([str(tmp_path)])
    recall, precision = (
        [f"{100 * bound:.1f}" for bound in stats.binomtest(*pair).proportion_ci()] for pair in ((15, 20), (15, 30))
    )
    shown, page = " ".join(capsys.readouterr().out.split()), (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"75.0 ({'-'.join(recall)}) 50.0 ({'-'.join(precision)})" in shown
    assert "400 test rows, worth 20 independent ones, so a recall of 100% may truly be as low as 83.2%" in shown
    assert f"75.0 <small>({'–'.join(recall)})" in page
    assert f"50.0 <small>({'–'.join(precision)})" in page


@pytest.mark.parametrize("seeds", [1, 3])
def test_folds_are_replicates_whose_overlap_widens_the_interval_whatever_the_seeds(tmp_path, seeds):
    for index in range(4):
        write_setting(tmp_path, [FOLDS[index]] * seeds, head="softmax", data=fold(index))
        write_setting(tmp_path, [FOLDS[index] + GAINS[index]] * seeds, data=fold(index))
    table = summarize_sweep(tmp_path)
    row = table.query("head == 'responsible' and prior == 'uniform' and metric == 'balanced_accuracy'").iloc[0]
    half = stats.t.ppf(0.975, 3) * np.sqrt((1 / 4 + 1 / 3) * np.var([FOLDS + GAINS, GAINS], axis=1, ddof=1))
    assert "data.fold" not in table
    assert (row["n"], row["mean"]) == (4 * seeds, pytest.approx((FOLDS + GAINS).mean()))
    np.testing.assert_allclose([row["high"] - row["mean"], row["difference_high"] - row["difference"]], half)
    assert stats.ttest_1samp(GAINS, 0).pvalue < 0.05
    assert row["verdict"] == "within noise"


def test_a_setting_lacks_only_folds_that_it_could_have(tmp_path):
    for folds, index in ((2, 0), (2, 1), (3, 0), (3, 2)):
        write_run(tmp_path / f"{folds}-{index}", data=fold(index, folds))
    write_run(tmp_path / "plain", data={"name": "table"})
    (problem,) = read_sweep(tmp_path).problems
    assert (problem.name, problem.detail) == ("head=responsible data.folds=3", "No run with data.fold=1.")


def test_the_folds_predictions_are_pooled(tmp_path):
    rare, chances = np.array([0, 0, 1, 0, 1, 1, 0, 0], bool), np.array([0.1, 0.6, 0.7, 0.2, 0.3, 0.9, 0.4, 0.05])
    for index, (rows, confusion) in enumerate([(slice(4), [[2, 1], [0, 1]]), (slice(4, 8), [[2, 0], [1, 1]])]):
        support = np.sum(confusion, 1)
        counted = {"recall": (np.diag(confusion) / support).tolist(), "support": support.tolist()}
        run, extra = tmp_path / str(index), counted | {"confusion": confusion}
        write_run(run, classes=["NA", "=b"], counts=[9, 3], extra=extra, data=fold(index, 2))
        (run / "predictions").mkdir()
        saved = pd.DataFrame({"label": np.where(rare, "'=b", "NA"), "p_NA": 1 - chances, "p_=b": chances})
        saved[rows].to_csv(run / "predictions/test.csv")
    ((title, (_, trained)),) = pool_folds(read_sweep(tmp_path)).blocks.items()
    bounds = "-".join(f"{100 * bound:.1f}" for bound in stats.binomtest(2, 3).proportion_ci())
    assert "2 of 2 folds, 8 rows" in title
    pr_auc = f"{100 * average_precision_score(rare, chances):.2f}"
    assert [cell.text for cell in trained] == ["trained", "73.33", pr_auc] + [f"66.7 ({bounds})"] * 2
    saved[:3].to_csv(run / "predictions/test.csv")
    assert "needs each fold's predictions" in pool_folds(read_sweep(tmp_path)).note


def test_seeds_that_agree_on_one_test_row_do_not_look_certain(tmp_path, capsys):
    counted = {"recall": [0.9, 1.0], "support": [100, 1], "confusion_cells": [[0, 0, 90], [0, 1, 10], [1, 1, 1]]}
    write_setting(tmp_path, [0.9] * 3, extra=counted | {"precision": [1, 1 / 11], "roc_auc": [0.97, 0.97]})
    main([str(tmp_path)])
    assert "'b' has 1 test row, so a recall of 100% may truly be as low as 2.5%" in " ".join(
        capsys.readouterr().out.split()
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    precision = "–".join(f"{100 * bound:.1f}" for bound in stats.binomtest(1, 11).proportion_ci())
    assert all(text in page for text in ("100.0 <small>(2.5–100.0)", f"9.1 <small>({precision})", "ROC-AUC (%)"))


def test_a_swept_scheduler_is_one_column(tmp_path):
    write_setting(tmp_path, [0.5], scheduler={"name": "cosine", "_target_": "a", "warmup": 0.1})
    write_setting(tmp_path, [0.6], scheduler={"name": "step", "_target_": "b", "gamma": 0.5})
    assert list(summarize_sweep(tmp_path))[:3] == ["head", "scheduler", "prior"]


@pytest.mark.parametrize("others", [[], ["softmax"]])
def test_a_head_without_uniform_scores_gives_its_trained_ones(tmp_path, capsys, others):
    for head in ("own", *others):
        write_run(tmp_path / head, 0.8, head=head)
    result = json.loads((tmp_path / "own/result.json").read_text())
    del result["test"]["uniform"]
    (tmp_path / "own/result.json").write_text(json.dumps(result))
    rows = summarize_sweep(tmp_path).query("head == 'own' and metric == 'balanced_accuracy' and n > 0")
    assert rows[["prior", "mean"]].to_numpy().tolist() == [["trained", 0.4]]
    main([str(tmp_path)])
    assert "damaged" not in capsys.readouterr().out
