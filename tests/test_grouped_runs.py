"""head=grouped from training to prediction."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from commanding import TWO_RANKS, configured, finish, result, start
from numpy.testing import assert_allclose
from own_runs import train
from PIL import Image
from safetensors.torch import load_file
from tiny_models import WORDS, tiny_bert
from torch.testing import assert_close

from rs_lightning import Predictor, TableClassifier
from rs_lightning.commands.predict import main as predict

pytestmark = pytest.mark.slow

SMALL = ["data.label=label", "data.group=day", "backbone.hidden=[16]", "backbone.members=2", "epochs=6"]


def days(kind, count=60, size=30, seed=0):
    """Days that differ in their `mix`, in the `level` of a price whose rise is the label, or in `nothing`."""
    stream, day = np.random.default_rng(seed), np.arange(count).repeat(size)
    up = stream.random(len(day)) < (stream.beta(0.4, 0.4, count)[day] if kind == "mix" else 0.5)
    price = (1 if kind == "mix" else 3) * up + stream.normal(size=len(day))
    table = pd.DataFrame({"day": [f"={n}" for n in day], "label": np.where(up, "up", "down")})
    if kind == "mix":  # a category has no mean, so that the head has no rival
        return table.assign(price=[f"band {n}" for n in price.round().clip(-2, 3).astype(int)]).sample(
            frac=1, random_state=0
        )
    level = stream.normal(0, 6, count)[day] if kind == "level" else 0
    return table.assign(price=price + level, shop=stream.choice(["a", "b"], len(day))).sample(frac=1, random_state=0)


def trained(folder, table, *overrides):
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / "days.csv", index=False)
    return train(folder / "run", "data=table", f"data.path={folder / 'days.csv'}", *SMALL, *overrides)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grouped")
    for kind in ("mix", "level"):
        trained(folder / kind, days(kind), "head=grouped", f"plots={kind == 'mix'}", f"calibrate={kind == 'level'}")
    return folder


def held_out(folder):
    saved = pd.read_csv(folder / "run/predictions/test.csv")
    return pd.read_csv(folder / "days.csv").iloc[saved.row], saved


@pytest.mark.parametrize(("kind", "kept"), [("mix", {"afterwards", "through"}), ("level", {"means", "both"})])
def test_what_helps_is_kept_and_predicts_as_it_was_scored(runs, kind, kept):
    outcome, (rows, saved) = result(runs / kind / "run"), held_out(runs / kind)
    groups, accuracy = outcome["groups"], outcome["test"]["trained"]["accuracy"]
    assert groups["kept"] in kept
    assert groups["candidates"][groups["kept"]]["test_accuracy"] == pytest.approx(
        accuracy, abs=0.02 * (kind == "level")
    )
    assert accuracy > groups["candidates"]["plain"]["test_accuracy"] + 0.05
    assert rows.day.value_counts().eq(30).all()
    assert groups["held_out"] + rows.day.nunique() == 60
    assert_allclose(Predictor.load(runs / kind / "run").predict_proba(rows)[:, 1], saved.p_up, atol=1e-5)


@pytest.mark.parametrize("kind", ["mix", "level"])
def test_a_rows_answer_depends_on_its_group_alone(runs, kind, tmp_path):
    predictor, new = Predictor.load(runs / kind / "run"), days(kind, 2500, 20, seed=1).reset_index(drop=True)
    new.loc[:99, "day"] = None
    new.to_csv(tmp_path / "new.csv", index=False)
    whole = predictor.predict_proba(new)
    one = new[new.day == "=7"][::-1]
    assert_allclose(predictor.predict_proba(one), whole[one.index], atol=1e-5)
    assert_allclose(
        predictor.predict_proba(one.drop(columns="day"), groups=[5] * len(one)), whole[one.index], atol=1e-5
    )
    assert_allclose(predictor.predict_proba(new[:1]), whole[:1], atol=1e-5)
    assert abs(predictor.predict_proba(one, groups=[None] * len(one)) - whole[one.index]).max() > 0.02

    flags = ["--output", tmp_path / "out.csv", "--mixes", tmp_path / "mixes.csv"]
    predict(list(map(str, [runs / kind / "run", tmp_path / "new.csv", *flags])))
    assert_allclose(pd.read_csv(tmp_path / "out.csv").p_up, whole[:, 1], atol=1e-5)
    expected = pd.Series(whole[:, 1]).groupby("'" + new.day, sort=False).mean()
    mixes = pd.read_csv(tmp_path / "mixes.csv", index_col="group").p_up
    assert mixes.index.tolist() == expected.index.tolist()
    assert_allclose(mixes, expected, atol=1e-5)


def test_cuts_hold_and_no_mix_is_corrected_twice(runs, tmp_path):
    predictor, new = Predictor.load(runs / "mix/run"), days("mix", 300, seed=2)
    low, high = predictor.cut(new, recall={"up": 0.8}).recall_interval
    assert low - 0.05 < (predictor.predict(new, recall={"up": 0.8})[new.label == "up"] == "up").mean() < high + 0.05
    for prior in ("estimate", [1, 9]):
        with pytest.raises(ValueError, match="correct it twice"):
            predictor.predict(new, prior=prior)
    with pytest.raises(ValueError, match="'day'"):
        predictor.predict(new.drop(columns="day"))
    with pytest.raises(ValueError, match="9,000 rows but 3 groups"):
        predictor.predict(new, groups=[1, 2, 3])
    with pytest.raises(ValueError, match="head=grouped.*ONNX"):
        predictor.export_onnx(tmp_path / "model.onnx")
    Image.open(runs / "mix/run/plots/group_mixes.png").verify()


@pytest.mark.parametrize(
    ("kind", "count", "said"), [("nothing", 40, "no gain is sure"), ("mix", 11, "needs 10 held-out")]
)
def test_otherwise_it_is_the_empirical_run(kind, count, said, tmp_path, capsys):
    table = days(kind, count)
    grouped, empirical = (trained(tmp_path / head, table, f"head={head}") for head in ("grouped", "empirical"))
    assert (grouped["groups"]["kept"], grouped["test"]) == ("plain", empirical["test"])
    assert said in capsys.readouterr().out
    predictor = Predictor.load(tmp_path / "grouped/run")
    assert len(predictor.predict(table.drop(columns="day"), prior=[1, 9])) == len(table)


@pytest.mark.parametrize(("kind", "weighted"), [("mix", False), ("level", True)])
def test_the_estimator_takes_its_groups_from_a_column(kind, weighted, tmp_path, device):
    table, new = (days(kind, seed=seed).rename(columns={"day": "${day}"}) for seed in (0, 1))
    labels, truth = table.pop("label"), new.pop("label")
    weights, stream = np.arange(len(table)) % 2 + 1 if weighted else None, torch.get_rng_state()
    plain, grouped = (
        TableClassifier(head, group="${day}", hidden=[16], epochs=5, device=device).fit(table, labels, weights)
        for head in ("empirical", "grouped")
    )
    assert torch.equal(torch.get_rng_state(), stream)
    assert grouped.score(new, truth) > plain.score(new, truth) + 0.05
    grouped.save(tmp_path)
    assert_allclose(Predictor.load(tmp_path).predict_proba(new), grouped.predict_proba(new), atol=1e-5)
    with pytest.raises(ValueError, match="needs group="):
        TableClassifier("grouped").fit(table, labels)


def test_a_grouped_run_mends_itself(runs, tmp_path):
    shutil.copytree(runs / "level/run", tmp_path / "run")
    shutil.rmtree(tmp_path / "run/model")
    train(tmp_path / "run", "data=table", f"data.path={runs / 'level/days.csv'}", *SMALL, "head=grouped")
    assert result(tmp_path / "run")["groups"] == result(runs / "level/run")["groups"]
    for name in ("model.json", "weights.safetensors"):
        assert (tmp_path / "run/model" / name).read_bytes() == (runs / "level/run/model" / name).read_bytes()


def test_arrays_on_two_ranks_equal_one_process(tmp_path):
    stream, site = np.random.default_rng(0), np.arange(50).repeat(20)
    y = (stream.random(1000) < stream.beta(0.3, 0.3, 50)[site]).astype(int)
    x = (y + stream.normal(size=1000))[:, None]
    parts = {"train": site < 40, "test": site >= 40}
    arrays = {
        f"{name}_{part}": values[rows]
        for part, rows in parts.items()
        for name, values in zip("xys", (x, y, site), strict=True)
    }
    np.savez(tmp_path / "data.npz", **arrays)
    settings = ["data=arrays", f"data.path={tmp_path / 'data.npz'}", "data.group=s", "head=grouped", "optimizer=sgd"]
    settings += ["data.val_fraction=0.5", "lr=0.1", "monitor=null", "backbone.hidden=[4]", "batch_size=64", "epochs=3"]
    alone = train(tmp_path / "alone", *settings)
    sizes = [f"data.{part}_size=null" for part in ("train", "val", "test")]
    finish(start(tmp_path / "ranks", *settings, *sizes, *TWO_RANKS))
    for name, found in result(tmp_path / "ranks")["groups"]["candidates"].items():
        assert found["gain"] == pytest.approx(alone["groups"]["candidates"][name]["gain"], abs=1e-3)
    assert alone["groups"]["kept"] != "plain"
    weights = [load_file(tmp_path / name / "model/weights.safetensors") for name in ("alone", "ranks")]
    assert_close(*({key: value for key, value in each.items() if "backbone" in key} for each in weights))
    saved = pd.read_csv(tmp_path / "alone/predictions/test.csv").sort_values("row")
    assert_allclose(Predictor.load(tmp_path / "alone").predict_proba(tmp_path / "data.npz")[:, 1], saved.p_1, atol=1e-5)


@pytest.mark.parametrize("source", ["text", "image_table"])
def test_texts_and_images(source, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    table = days("mix", 60, 30 if source == "text" else 12)
    bands = table.pop("price").str[5:].astype(int) + 2
    if source == "text":
        table["text"], backbone = np.array(WORDS)[bands], [f"backbone.model={tiny_bert(tmp_path / 'bert')}"]
        backbone.append("backbone.l2=0.001")
    else:
        table["image"], backbone = [f"{band}.png" for band in bands], ["backbone=linear", "data.image_size=2"]
        for band in range(6):
            Image.new("L", (2, 2), 50 * band).save(tmp_path / f"{band}.png")
    table.to_csv(tmp_path / "days.csv", index=False)
    data = [f"data={source}", f"data.path={tmp_path / 'days.csv'}", "data.label=label", "data.group=day"]
    outcome = train(tmp_path / "run", *data, *backbone, "head=grouped", "data.val_fraction=0.5", "batch_size=32")
    assert outcome["groups"]["kept"] != "plain"
    saved = held_out(tmp_path)[1]
    found = Predictor.load(tmp_path / "run").predict_proba(tmp_path / "days.csv")
    assert_allclose(found[saved.row, 1], saved.p_up, atol=1e-4)


def test_a_group_is_no_input_under_any_head(tmp_path):
    trained(tmp_path, days("mix", 20), "head=softmax", "epochs=1")
    columns = json.loads((tmp_path / "run/model/model.json").read_text())["preprocessing"]["columns"]
    assert [column["name"] for column in columns] == ["price"]
    assert held_out(tmp_path)[0].day.value_counts().eq(30).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "data=gmm has none"),
        (["data=sites", "data.group=null"], "needs data.group"),
        (["data=sites", "C=inf"], "finite"),
        (["data=sites", "test_mixes=[10]"], "pull apart"),
        (["data=sites", "data.mixup=1"], "distort"),
    ],
)
def test_what_cannot_be_grouped_is_refused(overrides, message):
    with pytest.raises(ValueError, match=message):
        configured("head=grouped", *overrides)
