import json
import math

import numpy as np
import pytest
from report_sweeps import write_run, write_setting
from scipy import stats

from rs_lightning import summarize_sweep
from rs_lightning.errors import InputError

SOFTMAX = [0.70, 0.80, 0.60, 0.75]
BETTER = [0.72, 0.821, 0.619, 0.772]
NOISY = [0.71, 0.78, 0.63, 0.74]


def headline(root, metric="balanced_accuracy", **options):
    table = summarize_sweep(root, **options)
    return table[(table.metric == metric) & (table.prior == "uniform")].reset_index(drop=True)


def keys(root):
    columns = list(summarize_sweep(root).columns)
    return columns[: columns.index("prior")]


def test_intervals_and_paired_differences_match_scipy_under_each_prior(tmp_path):
    write_setting(tmp_path, SOFTMAX, head="softmax")
    write_setting(tmp_path, BETTER)
    table = summarize_sweep(str(tmp_path)).set_index(["head", "prior", "metric"])
    for prior, factor in (("uniform", 1), ("trained", 0.5)):
        row = table.loc["responsible", prior, "balanced_accuracy"]
        ours, theirs = np.multiply(BETTER, factor), np.multiply(SOFTMAX, factor)
        assert (row["n"], row["pairs"], row["baseline"], row["verdict"]) == (4, 4, "softmax", "better")
        assert (row["mean"], row["difference"]) == pytest.approx((ours.mean(), (ours - theirs).mean()))
        assert (row["low"], row["high"]) == pytest.approx(stats.ttest_1samp(ours, 0).confidence_interval())
        paired = stats.ttest_rel(ours, theirs).confidence_interval()
        assert (row["difference_low"], row["difference_high"]) == pytest.approx(paired)


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        (NOISY, "within noise"),
        (SOFTMAX, "within noise"),
        ([s + 1e-8 for s in SOFTMAX], "within noise"),
        ([s - 0.01 for s in SOFTMAX], "worse"),
    ],
)
def test_verdicts(tmp_path, scores, verdict):
    write_setting(tmp_path, SOFTMAX, head="softmax")
    write_setting(tmp_path, scores)
    assert list(headline(tmp_path).verdict) == ["baseline", verdict]


def test_a_lower_loss_is_better_and_unmeasured_metrics_have_no_rows(tmp_path):
    write_setting(tmp_path, SOFTMAX, head="softmax", extra={"nll": 2.0, "macro_f1": None})
    write_setting(tmp_path, SOFTMAX, extra={"nll": 1.5})
    write_setting(tmp_path, SOFTMAX, head="focal", extra={"nll": None})
    assert set(summarize_sweep(tmp_path).metric) == {"accuracy", "balanced_accuracy", "nll"}
    table = headline(tmp_path, "nll")
    assert list(table.verdict) == ["baseline", "better", "too few pairs"]
    assert list(table.n) == [4, 4, 0]


def test_one_seed_has_no_interval_and_no_verdict(tmp_path):
    write_setting(tmp_path, [0.5], head="softmax")
    write_setting(tmp_path, [0.9])
    row = headline(tmp_path).iloc[1]
    assert (row["difference"], row["verdict"]) == (pytest.approx(0.4), "too few pairs")
    assert row[["low", "high", "difference_low", "difference_high"]].isna().all()


def test_pairs_need_both_seeds_to_agree(tmp_path):
    runs = [("softmax", 0, 0, 0.1), ("softmax", 0, 1, 0.3), ("softmax", 1, 0, 0.9), ("focal", 0, 1, 0.35)]
    for i, (head, seed, data_seed, score) in enumerate([*runs, ("focal", 0, 0, 0.11), ("focal", 1, 1, 0.0)]):
        write_run(tmp_path / str(i), score, head=head, seed=seed, data_seed=data_seed)
    with pytest.warns(UserWarning, match="head=focal: No run with seed=1 data_seed=0"):
        row = headline(tmp_path).iloc[1]
    assert (row["n"], row["pairs"], row["difference"]) == (3, 2, pytest.approx(0.03))


def test_an_ignored_setting_adds_no_seeds_and_pairs_with_every_value(tmp_path):
    for steps in (16, "inf", 1):
        write_setting(tmp_path, SOFTMAX, head="softmax", C=steps)
        write_setting(tmp_path, BETTER, C=steps)
    write_setting(tmp_path, BETTER, C=1.0, logger={"name": "wandb"})
    table = headline(tmp_path)
    assert list(table.C.fillna(-1)) == [-1, 1, 16, math.inf]
    assert list(table.n) == [4] * 4
    assert list(table.pairs) == [0, 4, 4, 4]


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"imbalance": 100}, "imbalance"),
        ({"lr": 0.1}, "lr"),
        ({"backbone": {"hidden": [8, 8]}}, "backbone.hidden"),
        ({"data": {"name": "gmm", "path": "b.csv"}}, "data.path"),
        ({"mean": 3}, "config.mean"),
    ],
)
def test_runs_that_differ_are_neither_pooled_nor_paired(tmp_path, change, key):
    write_setting(tmp_path, SOFTMAX, head="softmax")
    write_setting(tmp_path, BETTER)
    write_setting(tmp_path, NOISY, **change)
    assert keys(tmp_path) == ["head", key]
    assert sorted(headline(tmp_path).verdict) == ["baseline", "better", "no baseline"]


def test_keys_that_follow_from_a_group_are_not_columns(tmp_path):
    for head in ("softmax", "responsible"):
        for data, backbone, epochs in (("gmm", "mlp", 15), ("mnist", "cnn", 5)):
            groups = {"data": {"name": data, "root": data}, "backbone": {"name": backbone, "_target_": backbone}}
            write_setting(tmp_path, SOFTMAX, head=head, epochs=epochs, **groups)
    assert keys(tmp_path) == ["head", "data"]
    write_setting(tmp_path, SOFTMAX, epochs=50, memory=0, **groups)
    assert keys(tmp_path) == ["head", "head.memory", "data", "epochs"]


def test_a_learning_rate_that_differs_by_head_stays_in_sight(tmp_path):
    write_setting(tmp_path, SOFTMAX, head="softmax", lr=0.1)
    write_setting(tmp_path, BETTER)
    assert keys(tmp_path) == ["head", "lr"]


def test_a_head_may_be_a_plain_string_and_a_run_its_own_sweep(tmp_path):
    write_run(tmp_path / "run")
    path = tmp_path / "run" / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"config": {"head": "mine"}}))
    assert list(headline(tmp_path / "run")["head"]) == ["mine"]


@pytest.mark.parametrize(
    ("heads", "baseline"),
    [(["focal", "empirical", "softmax"], "softmax"), (["focal", "empirical"], "empirical"), (["b", "a"], "a")],
)
def test_default_baseline(tmp_path, heads, baseline):
    for head in heads:
        write_setting(tmp_path, [0.5], head=head)
    assert set(summarize_sweep(tmp_path).baseline) == {baseline}


def test_one_variant_of_a_head_can_be_the_baseline(tmp_path):
    write_setting(tmp_path, SOFTMAX, head="softmax")
    for memory, steps, gain in ((0, 1, 0.01), (0, 4, 0.03), ("auto", 1, 0.1), ("auto", 4, 0.15)):
        write_setting(tmp_path, [s + gain for s in SOFTMAX], C=steps, memory=memory)
    assert list(headline(tmp_path, baseline="responsible").verdict) == ["several baselines"] + ["baseline"] * 4
    by_steps = headline(tmp_path, baseline="responsible C=1").difference
    np.testing.assert_allclose(by_steps, [np.nan, np.nan, 0.02, np.nan, 0.05])
    by_both = headline(tmp_path, baseline="responsible C=1 memory=0").difference
    np.testing.assert_allclose(by_both, [-0.01, np.nan, 0.02, 0.09, 0.14])
    with pytest.raises(InputError, match="C=2.*responsible C=1 memory=0"):
        summarize_sweep(tmp_path, baseline="responsible C=2")
    with pytest.raises(InputError, match="Did you mean 'softmax'"):
        summarize_sweep(tmp_path, baseline="sofmax")
