"""The cosine last layer: where it starts, and which runs get it."""

import json

import numpy as np
import pytest
import torch
from own_runs import train
from sklearn.metrics.pairwise import cosine_similarity
from torch import nn
from torch.testing import assert_close

from rs_lightning import Classifier, EmpiricalHead, Predictor, ResponsibleHead, SoftmaxHead
from rs_lightning.backbones import Retrained
from rs_lightning.heads import PostHocHead, ResampledHead, WeightedHead
from rs_lightning.run.assembling import learned_log_mix

COUNTS = [30, 8, 2]
LABELS = torch.arange(3).repeat_interleave(torch.tensor(COUNTS))
POINTS = torch.randn(40, 5, generator=torch.Generator().manual_seed(0)) + 4 * torch.eye(3, 5)[LABELS]


def started(head):
    backbone = Retrained(nn.Sequential(nn.Linear(5, 9)), head.num_classes, l2=None)
    backbone.start_last_layer(POINTS, LABELS, learned_log_mix(head))
    return backbone


@pytest.mark.parametrize(
    "kind", [ResponsibleHead, EmpiricalHead, SoftmaxHead, PostHocHead, ResampledHead, WeightedHead]
)
def test_every_head_starts_as_the_nearest_class_mean(kind):
    head = kind(3, prior=COUNTS).eval()
    means = [POINTS[LABELS.eq(label)].mean(0).numpy() for label in range(3)]
    expected = torch.tensor(24 * cosine_similarity(POINTS.numpy(), np.stack(means))).log_softmax(1)
    assert_close(head.for_prior(started(head)(POINTS), "uniform").log_softmax(1), expected, atol=1e-4, rtol=0)


def test_a_class_without_examples_is_not_predicted_and_keeps_gradients_small():
    backbone = started(SoftmaxHead(4, prior=[*COUNTS, 0]))
    nn.functional.cross_entropy(backbone(POINTS), LABELS).backward()
    assert backbone(POINTS).softmax(1)[:, 3].max() < 1e-4
    assert backbone.last.weight.grad.abs().max() < 100


@pytest.mark.slow
def test_only_cached_features_get_it_and_a_continued_run_keeps_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    x, y = POINTS.numpy(), LABELS.numpy()
    np.savez(tmp_path / "points.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    data = ["data=arrays", f"data.path={tmp_path}/points.npz", "data.val_fraction=0"]
    train(tmp_path / "first", *data)

    def penalty(name, *overrides):
        train(
            tmp_path / name,
            *data,
            "backbone=retrained",
            f"backbone.run={tmp_path}/first",
            "backbone.l2=null",
            *overrides,
        )
        return json.loads((tmp_path / name / "model/model.json").read_bytes())["backbone"]["l2"]

    assert penalty("cosine") is None
    assert penalty("whole", "backbone.frozen=false", "lr=1e-4") == 0.003
    assert penalty("further", f"continue_from={tmp_path}/cosine", "backbone.frozen=false", "lr=1e-9") is None
    assert penalty("still", f"continue_from={tmp_path}/cosine", "lr=1e-9") is None
    cosine, *others = (Predictor.load(tmp_path / name).predict_proba(x) for name in ("cosine", "further", "still"))
    for other in others:
        np.testing.assert_allclose(np.log(other), np.log(cosine), atol=0.02)
    last = Classifier.load_from_checkpoint(tmp_path / "cosine/checkpoints/last.ckpt").backbone
    assert type(last).__name__ == "Cosine"
