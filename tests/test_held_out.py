"""Held-out scores stand for the model that predicts: calibrated, on its scale, and of rows that it has not learned."""

import itertools
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from commanding import ROOT, TWO_RANKS, configured, finish, result, start, train
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from rs_lightning import Predictor, TableClassifier
from rs_lightning.shift.correction import fit_correction

pytestmark = pytest.mark.slow
TABLE = ["data=table", "data.label=y", "plots=false"]


def saved(frame, path):
    frame.to_csv(path, index=False)
    return f"data.path={path}"


def noise(count, seed=0):
    stream = np.random.default_rng(seed)
    return pd.DataFrame(stream.normal(size=(count, 20))).add_prefix("f").assign(y=stream.choice(["a", "b"], count))


def signal(count, seed=0, share=0.2):
    stream = np.random.default_rng(seed)
    y = stream.random(count) < share
    x = stream.normal(size=(count, 20)) + 1.5 * np.outer(y, np.eye(20)[0])
    return pd.DataFrame(x).add_prefix("f").assign(y=np.where(y, "yes", "no"))


def rows(run, split):
    return set(pd.read_csv(run / f"predictions/{split}.csv").row)


def test_the_correction_is_a_logistic_regression_on_the_logits_at_any_held_out_mix():
    stream = np.random.default_rng(0)
    labels = (stream.random(20_000) < 0.4).astype(int)
    margins = 3 * (2 * (stream.normal(size=20_000) + 2 * labels) - 2) + 1
    logits = torch.tensor(np.column_stack([0 * margins, margins]))
    found = fit_correction(logits, torch.tensor(labels), [95, 5], None)
    oracle = LogisticRegression(C=1e6).fit(margins[:, None], labels)
    assert found.slope == pytest.approx(oracle.coef_.item(), rel=0.01)
    assert found.offset.diff().item() == pytest.approx(oracle.intercept_.item() - logit(labels.mean()), abs=0.01)


def test_a_correction_without_skill_is_flat_but_keeps_the_ranking():
    margins = torch.linspace(-3, 3, 2000)
    found = fit_correction(logits := torch.stack([0 * margins, margins], 1), (margins < 0).long(), [1, 1], None)
    chances = found(logits).softmax(1)[:, 1]
    assert (chances.diff() > 0).all()
    assert (chances - 0.5).abs().max() < 0.03


def test_own_files_are_calibrated_and_built_in_data_and_experiments_are_not():
    own = ["data=table", "data.path=a", "data.label=y"]
    assert configured(*own).calibrate
    assert not any(configured(*words).calibrate for words in ([], ["data=mnist"], ["experiment=heads", *own]))


@pytest.fixture(scope="module")
def overfitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overfitted")
    settings = [saved(signal(800), folder / "data.csv"), "backbone=mlp", "data.val_fraction=0.3", "monitor=null"]
    for flag in ("true", "false"):
        train(folder / flag, *settings, "epochs=30", "head=softmax", f"calibrate={flag}", base=TABLE)
    return folder


def test_calibration_mends_overconfidence_under_every_prior_and_keeps_the_ranking(overfitted):
    models = [Predictor.load(overfitted / flag) for flag in ("true", "false")]
    for prior, share in (("trained", 0.2), ("uniform", 0.5), ({"no": 1, "yes": 9}, 0.9)):
        new = signal(4000, 1, share)
        ours, own = (model.predict_proba(new, prior=prior)[:, 1].astype(float) for model in models)
        assert log_loss(new.y, ours) < (0.9 if prior == "trained" else 1) * log_loss(new.y, own)
        assert ours.mean() == pytest.approx(share, abs=0.04)
        assert roc_auc_score(new.y, ours) > roc_auc_score(new.y, own) - 1e-4


def test_the_result_the_files_the_predictor_and_onnx_agree(overfitted, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    run, table = overfitted / "true", pd.read_csv(overfitted / "data.csv")
    predictor = Predictor.load(run)
    for split in ("val", "test"):
        written = pd.read_csv(run / f"predictions/{split}.csv")
        np.testing.assert_allclose(predictor.predict_proba(table.iloc[written.row])[:, 1], written.p_yes, atol=1e-5)
        assert result(run)[split]["trained"]["nll"] == pytest.approx(log_loss(written.label, written.p_yes), rel=1e-4)
    predictor.export_onnx(tmp_path / "model.onnx", prior="uniform")
    inputs = {"inputs": table.drop(columns="y").to_numpy(np.float32)}
    (exported,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    np.testing.assert_allclose(exported, predictor.predict_proba(table, prior="uniform"), atol=1e-4)


def test_the_stored_correction_is_what_the_manual_says(overfitted):
    stored, new = json.loads((overfitted / "true/model/model.json").read_text())["correction"], signal(50, 2)
    own = np.log(Predictor.load(overfitted / "false").predict_proba(new, prior="uniform").astype(float))
    expected = softmax(stored["slope"] * own + stored["bias"] + np.log(stored["trained"]), axis=1)
    np.testing.assert_allclose(Predictor.load(overfitted / "true").predict_proba(new), expected, atol=1e-4)


def crowded(count, seed):
    """Most of the rare class has one score, but for noise."""
    stream = np.random.default_rng(seed)
    x = (
        pd.DataFrame(stream.choice(list("abcdef"), (count, 20)))
        .add_prefix("c")
        .assign(risky=stream.random(count) < 0.4)
    )
    return x.assign(day=np.arange(count)), stream.random(count) < np.where(x.risky, 0.3, 0.01)


@pytest.mark.parametrize("options", [{"ignore": ["day"]}, {"time": "day"}])
def test_a_cut_holds_for_the_model_that_predicts(options):
    model, (new, truth) = TableClassifier(epochs=12, **options).fit(*crowded(3000, 0)), crowded(20_000, 1)
    for wanted in (0.3, 0.5, 0.8):
        low, high = model.cut(recall={True: wanted}).recall_interval
        assert (
            max(low, wanted - 0.2) < model.predict(new[truth], recall={True: wanted}).mean() < min(high, wanted + 0.2)
        )


def months(count=1500):
    """A shop opens in the validation period, and another in the test's. Each sells only fraud."""
    frame, day = signal(count), np.arange(count)
    new = np.select(
        [(day >= 0.8 * count) & (day % 8 == 1), (day >= 0.7 * count) & (day % 4 == 0)], ["last", "late"], "old"
    )
    return frame.assign(day=day, shop=new, y=frame.y.where(new == "old", "yes"))


def chance_at(model, shop):
    return model.predict_proba(signal(200, 3, share=0).assign(shop=shop, day=0), accept_changes=True)[:, 1].mean()


@pytest.fixture(scope="module")
def by_time(tmp_path_factory):
    folder = tmp_path_factory.mktemp("by_time")
    settings = [saved(months(), folder / "data.csv"), "data.split_time=day", "epochs=12", "monitor=null"]
    for name, more in (("plain", []), ("refit", ["refit=true"])):
        train(folder / name, *settings, *more, base=[*TABLE, "calibrate=false"])
    return folder, [*settings, "calibrate=false"]


def test_a_split_by_time_learns_every_row_before_the_test_and_refit_all(by_time):
    folder, _ = by_time
    plain, refit = (Predictor.load(folder / name) for name in ("plain", "refit"))
    assert (sum(plain.train_counts), sum(refit.train_counts)) == (1200, 1500)
    assert rows(folder / "plain", "val") == set(range(1050, 1200))
    assert chance_at(plain, "late") > 0.6 > chance_at(plain, "last")
    assert chance_at(refit, "last") > 0.6
    for key in ("val", "test", "train_counts"):
        assert result(folder / "plain")[key] == result(folder / "refit")[key]


def test_a_class_that_begins_in_the_validation_period_is_learned_but_has_no_cut(tmp_path):
    frame = months()
    frame["y"] = frame.y.where(frame.shop != "late", "new")
    train(
        tmp_path / "run",
        saved(frame, tmp_path / "data.csv"),
        "data.split_time=day",
        "head=posthoc",
        "monitor=null",
        "epochs=12",
        base=TABLE,
    )
    predictor, late = Predictor.load(tmp_path / "run"), frame[frame.shop == "late"]
    assert (predictor.predict(late, prior="uniform") == "new").mean() > 0.9
    with pytest.raises(ValueError, match="no held-out rows of 'new'"):
        predictor.cut(recall={"new": 0.5})


@pytest.mark.parametrize("lost", [["result.json"], ["model", "refits"], ["learned.npz", "checkpoints"]])
def test_a_run_of_several_networks_is_mended(by_time, tmp_path, lost):
    folder, settings = by_time
    run = shutil.copytree(folder / "refit", tmp_path / "run")
    for path in (run / name for name in lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert train(run, *settings, "refit=true", base=TABLE)["test"] == result(folder / "refit")["test"]
    for name in ("model/weights.safetensors", "learned.npz"):
        assert (run / name).read_bytes() == (folder / "refit" / name).read_bytes()


def test_two_ranks_refit_as_one_process_does(tmp_path):
    finish(start(tmp_path / "two", "refit=true", *TWO_RANKS))
    train(tmp_path / "one", "refit=true")
    one, two = (Predictor.load(tmp_path / name) for name in ("one", "two"))
    points = np.random.default_rng(0).normal(0, 8, (50, 2))
    np.testing.assert_allclose(two.predict_proba(points), one.predict_proba(points), atol=1e-3)


def test_refit_joins_the_users_files_row_by_row(tmp_path):
    frame = signal(600).assign(site=np.arange(600) % 40)
    frame["f0"] += 4 * (frame.y == "yes")
    saved(frame[frame.site % 4 == 1].iloc[:, ::-1], tmp_path / "test.csv")
    paths = [saved(frame[frame.site % 4 != 1], tmp_path / "data.csv"), f"data.test_path={tmp_path}/test.csv"]
    train(tmp_path / "run", *paths, "data.group=site", "refit=true", "epochs=12", base=TABLE)
    predictor = Predictor.load(tmp_path / "run")
    assert predictor.train_counts == frame.y.value_counts().sort_index().tolist()
    assert (predictor.predict(frame) == frame.y).mean() > 0.98


def test_the_estimator_validates_on_the_latest_rows_and_then_learns_them():
    frame = months()[:1200].sample(frac=1, random_state=0)
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.day, "D")
    model = TableClassifier(time="day", epochs=12, calibrate=False).fit(frame.drop(columns="y"), frame.y)
    assert model.cut(recall={"yes": 0.5}).examples == (frame.sort_values("day").y[-120:] == "yes").sum()
    assert chance_at(model, "late") > chance_at(model, "old") + 0.2


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    train(folder / "run", saved(noise(400), folder / "data.csv"), "epochs=2", base=TABLE)
    return folder


@pytest.mark.parametrize("way", ["continue_from={}", "backbone=retrained backbone.run={}"])
def test_rows_that_an_earlier_model_learned_only_train(first, tmp_path, way):
    order = np.random.default_rng(1).permutation(500)
    path = saved(pd.concat([noise(400), noise(100, 1)]).iloc[order], tmp_path / "more.csv")
    train(tmp_path / "second", path, "epochs=1", *way.format(first / "run").split(), base=TABLE)
    held_out = rows(tmp_path / "second", "val") | rows(tmp_path / "second", "test")
    assert len(held_out) == pytest.approx(150, abs=3)
    assert not set(order[list(held_out)]) & rows(first / "run", "val")
    # A third run knows what both have learned.
    third = ["backbone=retrained", f"backbone.run={tmp_path}/second", "data_seed=3"]
    train(tmp_path / "third", path, "epochs=1", *third, base=TABLE)
    assert rows(tmp_path / "third", "val") | rows(tmp_path / "third", "test") <= held_out


def test_rows_that_could_be_equal_by_chance_are_known_in_another_order(tmp_path):
    frame = pd.DataFrame(itertools.product("abcde", repeat=4)).add_prefix("c").assign(y=noise(625).y)
    train(tmp_path / "first", saved(frame, tmp_path / "first.csv"), "epochs=1", base=TABLE)
    path = saved(frame[::-1], tmp_path / "second.csv")
    train(tmp_path / "second", path, "epochs=1", f"continue_from={tmp_path}/first", base=TABLE)
    assert {624 - row for row in rows(tmp_path / "second", "test")} <= rows(tmp_path / "first", "test")


def test_the_same_rows_keep_their_splits_and_folds(first, tmp_path):
    train(tmp_path / "run", f"data.path={first}/data.csv", "epochs=1", f"continue_from={first}/run", base=TABLE)
    assert result(tmp_path / "run")["val_rows"] == result(first / "run")["val_rows"]
    assert rows(tmp_path / "run", "test") == rows(first / "run", "test")


def test_a_model_that_learned_every_row_or_keeps_no_record_is_refused(by_time, tmp_path):
    folder, settings = by_time
    with pytest.raises(SystemExit, match="has learned the rows that could test this one"):
        train(tmp_path / "run", *settings, f"continue_from={folder}/refit", base=TABLE)
    alone = shutil.copytree(folder / "plain/model", tmp_path / "alone")
    with pytest.raises(SystemExit, match="keeps no record of the rows.*data.test_path"):
        train(tmp_path / "run", *settings, "backbone=retrained", f"backbone.run={alone}", base=TABLE)


@pytest.mark.parametrize("release", ["format_2", "format_3"])
def test_the_rows_of_a_stored_run_are_found_again(tmp_path, monkeypatch, release):
    monkeypatch.chdir(ROOT / "tests/fixtures" / release)
    label = result(earlier := ROOT / "tests/fixtures" / release / "run")["config"]["data"]["label"]
    path = saved(pd.read_csv("claims.csv")[::-1], tmp_path / "reversed.csv")
    settings = [path, f"data.label={label}", "backbone=retrained", "backbone.run=run", "data_seed=9"]
    train(tmp_path / "run", *settings, "epochs=1", base=TABLE)
    last, held_out = len(pd.read_csv("claims.csv")) - 1, rows(tmp_path / "run", "val") | rows(tmp_path / "run", "test")
    assert held_out
    assert {last - row for row in held_out} <= rows(earlier, "test")


def test_weights_between_classes_set_the_mix_and_cost_no_rare_row():
    frame, new = signal(1000, share=0.3), signal(500, 1)
    x, weights = frame.drop(columns="y"), np.where(frame.y == "yes", 1, 1000)
    plain, weighted = (TableClassifier(epochs=10).fit(x, frame.y, each) for each in (None, weights))
    odds = [logit(model.predict_proba(new)[:, 1]) for model in (plain, weighted)]
    np.testing.assert_allclose(odds[0] - odds[1], np.log(1000), atol=1e-3)


def test_weights_within_a_class_go_into_the_loss():
    stream = np.random.default_rng(0)
    x, y = stream.normal(size=(3000, 2)), stream.random(3000) < 0.5
    weights = np.exp(np.where(y, 0.5, -0.5) * x[:, 0])  # the weighted log-odds are the first column
    found = TableClassifier(epochs=10, calibrate=False).fit(x, y, weights).predict_proba(x)[:, 1]
    assert np.abs(found - expit(x[:, 0])).mean() < 0.05
