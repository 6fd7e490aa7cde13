"""The check and the labels' correction in a run's saved model, and labels of every type."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from own_runs import train

from rs_lightning import LabelShift, Predictor
from rs_lightning.prediction.estimating import Sample
from rs_lightning.shift.calibration import rows_to_fit


@pytest.mark.slow
def test_images_are_checked_by_the_backbones_features(tmp_path):
    rng = np.random.default_rng(0)

    def images(count, share):
        labels = (rng.random(count) < share).astype(int)
        pixels = rng.normal(size=(count, 8, 8)).astype(np.float32)
        pixels[:, :4] += labels[:, None, None]
        return pixels, labels

    np.savez(tmp_path / "images.npz", **dict(zip("xy", images(2000, 0.2), strict=True)))
    train(tmp_path / "run", "data=arrays", "backbone=mlp", f"data.path={tmp_path / 'images.npz'}")
    predictor, new = Predictor.load(tmp_path / "run"), images(500, 0.7)[0]
    estimate = predictor.estimate(new)
    assert (estimate.verdict, estimate.checked) == ("shift", "features")
    assert predictor.estimate(3 * new).reasons[0].startswith("Feature ")


def test_a_sample_is_bounded_and_fair_and_keeps_every_label_whatever_the_chunks():
    rows = torch.arange(50_000.0)[:, None].expand(-1, 200)
    labels = np.where(np.arange(50_000) % 1000 == 0, "a", None)
    bins = (np.arange(50_000) % 2).astype(np.uint8)[:, None]
    samples = Sample(), Sample()
    for sample, size in zip(samples, (50_000, 7000), strict=True):
        for start in range(0, 50_000, size):
            sample.add(*(part[start : start + size] for part in (rows, bins, labels)))
    assert torch.equal(samples[0].logits, sample.logits)
    assert (len(sample.logits), sample.labels) == (10_050, ["a"] * 50)
    assert torch.equal(sample.logits[:50], rows[::1000])
    assert float(sample.logits.mean()) == pytest.approx(25_000, rel=0.02)
    assert sample.tally.counts[0, :2].tolist() == [25_000, 25_000]


@pytest.mark.parametrize(
    ("classes", "form"),
    [
        (["1", "2", "3"], lambda columns: columns + 1),
        (["1", "2", "3"], lambda columns: pd.Series(columns + 1.0)),
        (["2", "1", "0"], lambda columns: torch.tensor(2 - columns, dtype=torch.uint8)),
        (["a", "b", "c"], lambda columns: columns.astype(np.int8)),
        (["a", "b", "c"], lambda columns: np.array([b"a", b"b", b"c"])[columns]),
        ([1, 2, 3], lambda columns: (columns + 1).astype(str)),
        ([2**63 + 1, 2**63 + 2, -1], lambda columns: np.uint64(2**63 + 1) + columns.astype(np.uint64)),
        ([1, "b", 2.5], lambda columns: np.array([1, "b"], dtype=object)[columns]),
    ],
)
def test_labels_of_any_type_find_their_columns_though_a_class_has_none(classes, form):
    columns = np.arange(40) % 3 % 2
    shift = LabelShift.fit(np.eye(3)[columns], form(columns), classes=classes, prior=[1, 1, 1])
    assert shift.state_dict()["counts"] == [27, 13, 0]
    assert shift.predict(np.eye(3), prior="trained").tolist() == classes


def test_labels_that_may_start_at_one_are_refused():
    with pytest.raises(ValueError, match="classes="):
        LabelShift.fit(np.eye(3)[:2], [1, 2])


def test_with_a_row_per_class_the_fit_reads_few_rows_and_the_state_grows_linearly():
    def state(classes, rows):
        logits = 2 * (np.random.default_rng(0).normal(size=(classes, classes)) + 3 * np.eye(classes))
        return LabelShift.fit(logits[rows], np.arange(classes)[rows], prior=np.ones(classes), logits=True).state_dict()

    assert 0 < len(rows_to_fit(torch.arange(20_000), 20_000)) * 20_000 <= 10_000_000
    assert state(900, rows_to_fit(torch.arange(900), 900, 444).numpy())["slope"] == pytest.approx(1.5, rel=0.15)
    small, large = (json.dumps(state(classes, slice(None))) for classes in (150, 450))
    assert len(large) < 3.3 * len(small)
