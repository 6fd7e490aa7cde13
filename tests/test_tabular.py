"""The table network, and its validation out of fold."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from commanding import configured
from fitting import trainer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from rs_lightning import Classifier, EmpiricalHead, Predictor, TableClassifier
from rs_lightning.backbones import Tabular
from rs_lightning.commands.train import main
from rs_lightning.data.table_source import frame_source
from rs_lightning.run.data import load_data
from rs_lightning.run.start import open_start
from rs_lightning.training.ensemble import EnsembleClassifier, rare_repeats


def fitted_network(x, **options):
    network = Tabular([x.shape[1]], 3, **options)
    network.fit_inputs(x, len(x))
    return network.eval()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"numbers": 0},
        {"numbers": 2, "hidden": []},
        {"members": 1},
        {"numbers": 1, "rare": 2},
        {"numbers": 1, "rare": 0},
    ],
)
def test_the_output_is_the_members_mean_or_the_one_that_held_the_row_out(options):
    x = torch.randn(30, 4)
    network = fitted_network(x, **options)
    each, held_by = network.each(x), torch.arange(30) % network.members
    assert_close(network(x), each.mean(0))
    assert_close(network(x, held_by), torch.stack([each[member, row] for row, member in enumerate(held_by)]))
    assert_close(network(x[:1]), network(x)[:1])


def test_ties_and_wild_values_stay_finite_and_bounded():
    x = torch.stack([torch.zeros(50), (torch.arange(50) > 47).float(), torch.randn(50)], 1)
    network = fitted_network(x)
    assert network(x).isfinite().all()
    assert_close(network(torch.full((1, 3), 1e6)), network(torch.full((1, 3), 1e4)), atol=1e-4, rtol=0)


def test_a_sharp_step_gets_a_narrow_bin_and_labels_of_noise_get_none():
    x = torch.rand(2000, 2)
    plain, told = Tabular([2], 2), Tabular([2], 2)
    plain.fit_inputs(x, len(x))
    told.fit_inputs(x, len(x), (x[:, 0] > 0.345).long())
    below, above = told.edges[0][told.edges[0] < 0.345].max(), told.edges[0][told.edges[0] > 0.345].min()
    assert above - below < 0.01
    assert_close(told.edges[1], plain.edges[1])
    assert_close(plain.edges, x.quantile(torch.linspace(0, 1, 17), 0).T, atol=0.005, rtol=0)


def test_a_member_never_learns_from_the_rows_that_it_holds_out():
    x, y, held_by = torch.randn(40, 4), torch.randint(3, (40,)), torch.arange(40) % 5

    def first_layer(labels):
        torch.manual_seed(0)
        network = fitted_network(x)
        network.last.bias.requires_grad_(False)  # the one thing that members share
        model = EnsembleClassifier(network, EmpiricalHead(3, prior=[1, 1, 1]))
        trainer().fit(model, DataLoader(TensorDataset(x, held_by, labels), batch_size=10))
        return network.weights[0].detach()

    before, after = first_layer(y), first_layer(torch.where(held_by == 2, (y + 1) % 3, y))
    assert [torch.equal(a, b) for a, b in zip(before, after, strict=True)] == [False, False, True, False, False]


@pytest.mark.parametrize("head", ["responsible", "batch_counts", "weighted"])
def test_repeating_a_very_rare_class_leaves_its_probability_true(head):
    assert rare_repeats([7992, 8, 0]).tolist() == [1, 7, 1]
    x, y = np.arange(8000)[:, None] % 2, np.arange(8000) < 8  # the input tells nothing
    model = TableClassifier(head, hidden=[8], epochs=6).fit(x, y, sample_weight=np.ones(8000))  # keeps the last epoch
    assert model.predict_proba(x)[:, 1].mean() == pytest.approx(0.001, rel=0.4)


def test_hundreds_of_shops_are_learned_as_a_logistic_regression_learns_them(tmp_path):
    stream = np.random.default_rng(0)
    shop = stream.integers(300, size=8000)
    y = stream.random(8000) < np.where(stream.random(300) < 0.15, 0.6, 0.02)[shop]
    x = pd.DataFrame(stream.normal(size=(8000, 5))).add_prefix("f").assign(shop=[f"shop {n}" for n in shop])
    model, hot = TableClassifier().fit(x[:4000], y[:4000]), pd.get_dummies(x, dtype=float)
    theirs = LogisticRegression().fit(hot[:4000], y[:4000]).predict_proba(hot[4000:])
    ours, theirs = (average_precision_score(y[4000:], p[:, 1]) for p in (model.predict_proba(x[4000:]), theirs))
    assert ours > theirs - 0.03 > 0.4
    model.save(tmp_path)
    assert (tmp_path / "model/weights.safetensors").stat().st_size < 500_000  # 300 gated inputs alone would take more
    assert Predictor.load(tmp_path).predict_proba(x[:9]) == pytest.approx(model.predict_proba(x[:9]), abs=1e-5)


def claims(rows=600):
    stream = np.random.default_rng(0)
    table = pd.DataFrame(stream.normal(size=(rows, 4)), columns=list("abcd"))
    table["customer"], table["day"] = stream.integers(rows // 4, size=rows), np.arange(rows) // 10
    return table.assign(outcome=np.where(table.a.between(0.3, 0.6), "fraud", "ok"))


def training_split(source, *overrides):
    config = configured("data=table", "data.path=none", "data.label=none", *overrides)
    return load_data(config, open_start(config), source).splits.train


def test_folds_keep_a_customer_and_a_repeated_row_together():
    table = claims()
    source = frame_source(table[list("abcd")], table.outcome)
    repeated = training_split(source, "data.train_size=1500")
    assert pd.Series(repeated.held_by).groupby(repeated.positions).nunique().max() == 1
    source.units = table.customer.to_numpy()
    grouped = training_split(source)
    assert pd.Series(grouped.held_by).groupby(grouped.units).nunique().max() == 1
    assert set(grouped.held_by.tolist()) == set(range(5))


def run(folder, *overrides):
    claims().to_csv(folder / "claims.csv", index=False)
    data = ["data=table", f"data.path={folder / 'claims.csv'}", "data.label=outcome", "data.ignore=[customer,day]"]
    main([*data, "plots=false", "trainer.accelerator=cpu", *overrides, f"hydra.run.dir={folder / 'run'}"])
    return [pd.read_csv(folder / f"run/predictions/{name}.csv") for name in ("val", "test")]


@pytest.mark.slow
def test_the_default_finds_a_narrow_band_and_validates_on_every_other_row(tmp_path, capsys):
    val, test = run(tmp_path)
    ours, theirs = re.search(
        r"PR-AUC is ([\d.]+)\. A logistic regression gets ([\d.]+)", capsys.readouterr().out
    ).groups()
    assert float(ours) == pytest.approx(average_precision_score(val.label == "fraud", val.p_fraud), abs=1e-3)
    assert 0.05 < float(theirs) < 0.3  # no line finds a band
    assert sorted([*val.row, *test.row]) == list(range(600))
    assert sum(json.loads((tmp_path / "run/result.json").read_text())["train_counts"]) == len(val)
    assert average_precision_score(test.label == "fraud", test.p_fraud) > 0.9

    predictor, rows = Predictor.load(tmp_path / "run"), claims().iloc[test.row]
    assert predictor.predict_proba(rows)[:, 0] == pytest.approx(test.p_fraud, abs=1e-4)
    assert isinstance(Classifier.load_from_checkpoint(tmp_path / "run/checkpoints/best.ckpt").backbone, Tabular)


@pytest.mark.parametrize("override", ["data.split_time=true", "data.val_fraction=0.1", "backbone.members=1"])
def test_where_folds_cannot_serve_validation_is_a_split(tmp_path, override):
    val, test = run(tmp_path, "epochs=1", override)
    assert len(val) == 60
    assert sum(json.loads((tmp_path / "run/result.json").read_text())["train_counts"]) == 600 - len(test) - (
        0 if "time" in override else 60
    )
