"""A user's own loss and Dataset, and models with a label for each pixel or token."""

import re
import shlex
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from commanding import ROOT, train
from fitting import COUNTS, assert_state, classifier, loader, network, plain_fit, trainer
from sklearn.metrics import jaccard_score
from torch import nn
from torch.nn.functional import cross_entropy, interpolate
from torch.utils.data import DataLoader, TensorDataset

from rs_lightning import Classifier, ClassMetrics, Predictor, SoftmaxHead
from rs_lightning.data.datasets import read_datasets
from rs_lightning.heads import WeightedHead

PAGE = (ROOT / "docs/own-code.md").read_text(encoding="utf-8").replace("\\\n", "")
TINTS, LESIONS = (shlex.split(line) for line in re.findall(r"^rs-train (.*)", PAGE, re.MULTILINE))
QUIET = ["plots=false", "data.workers=0"]


@pytest.fixture
def own_code(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return __import__("own_code")


def test_an_own_loss_sees_the_heads_output_and_no_ignored_row(tmp_path):
    batches = [(x, y.masked_fill(torch.arange(len(y)) % 4 == 0, -100)) for x, y in loader()]
    loss = partial(cross_entropy, label_smoothing=0.2, ignore_index=9)
    (fit := trainer()).fit(model := classifier(loss=loss, confusion=False), DataLoader(batches, batch_size=None))
    assert_state(model, plain_fit(batches, smoothing=0.2)[-1])
    fit.save_checkpoint(tmp_path / "model.ckpt")
    assert Classifier.load_from_checkpoint(tmp_path / "model.ckpt", backbone=network()).confusion is False


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: classifier(loss=cross_entropy, label_smoothing=0.1), "within your own loss"),
        (lambda: classifier(loss=nn.CrossEntropyLoss(torch.tensor([1.0, 3, 9]))), "a second time"),
        (lambda: Classifier(network(), WeightedHead(3, prior=COUNTS), loss=cross_entropy), "a loss of its own"),
    ],
)
def test_a_loss_that_would_be_undone_or_doubled_is_refused(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("+compile=true", "Nothing reads the setting compile"),
        ("+model._target_=torch.nn.Linear", "Nothing reads the setting model"),
        ("+loss.gamma=2", "Nothing reads loss.gamma"),
        ("ignore_index=1", "your own LightningDataModule"),
        ("test_mixes=[0.5]", "at least 1 or at most -1"),
    ],
)
def test_a_setting_that_could_do_nothing_is_refused(word, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        train(tmp_path, word)


@pytest.mark.slow
def test_the_manuals_dataset_and_loss(own_code, tmp_path):
    result = train(tmp_path / "run", *TINTS, "+rate=0.003", "lr=${rate}", base=QUIET)
    assert (result["classes"], result["train_counts"]) == (["red", "green", "blue"], [270, 85, 27])
    assert result["test"]["uniform"]["balanced_accuracy"] > 0.8
    test = own_code.Tints(train=False)
    right = Predictor.load(tmp_path / "run").predict(test.images) == np.array(test.classes)[test.targets]
    assert right.mean() == pytest.approx(result["test"]["trained"]["accuracy"])
    short = [*TINTS, "epochs=1"]
    changes = ["data.workers=0", "data.workers=1", "+loss.epsilon=0"]
    alone, by_workers, plain = (train(tmp_path / str(i), *short, c, base=QUIET)["test"] for i, c in enumerate(changes))
    assert alone == by_workers != plain


def test_only_training_rows_are_augmented_and_afresh_in_each_epoch(own_code):
    tints, chosen = own_code.Tints(), torch.arange(40)
    rows = read_datasets(tints, test=own_code.Tints(train=False)).raw
    assert torch.equal(rows[chosen], tints.images[chosen])
    first, again, second = (rows.in_training(0, epoch)[chosen] for epoch in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, second)
    with pytest.raises(ValueError, match="augments at random"):
        read_datasets(tints)
    with pytest.raises(ValueError, match="label per pixel"):
        read_datasets(own_code.Lesions(1).examples(2, 0))


@pytest.mark.slow
def test_the_manuals_segmentation(own_code, tmp_path, capsys):
    result = train(tmp_path, *LESIONS, "trainer.log_every_n_steps=4", base=QUIET)
    assert result["train_counts"] == [128 * (28 * 32 - 64), 128 * 64]
    assert "mean IoU" in capsys.readouterr().out
    images, labels = own_code.Lesions(1).examples(16, 2).tensors
    predictor = Predictor.load(tmp_path, trust_code=True)
    maps = predictor.predict(images)
    assert (maps.shape, maps.dtype) == (labels.shape, np.uint8)
    iou = jaccard_score(labels[:, 4:].flatten(), maps[:, 4:].flatten(), average=None)
    assert result["test"]["trained"]["iou"] == pytest.approx(iou.tolist())
    assert result["test"]["trained"]["mean_iou"] == pytest.approx(iou.mean())
    assert iou[1] > 0.7
    logs = pd.read_csv(tmp_path / "logs/version_0/metrics.csv")
    assert logs["val/trained/mean_iou"].max() == pytest.approx(result["val"]["trained"]["mean_iou"])
    assert logs["val/uniform/many_shot_recall"].equals(logs["val/uniform/balanced_accuracy"])
    assert logs["train/lr"].max() > 0.015 > 0.001 > logs["train/lr"].min()
    with pytest.raises(ValueError, match="pixels or tokens"):
        predictor.estimate(images)


def test_narrow_labels_are_compared_by_value():
    metrics = ClassMetrics(200)
    metrics.update(torch.eye(200), torch.arange(200, dtype=torch.uint8))
    assert metrics.compute()["support"].tolist() == [1] * 200


def stock(name):
    """A model, its inputs, and how to get logits shaped like the labels from its output."""
    images = torch.randn(2, 3, 32, 32)
    if name == "torchvision":
        from torchvision.models.segmentation import lraspp_mobilenet_v3_large as lraspp

        return lraspp(weights_backbone=None, num_classes=3), {"input": images}, lambda output: output["out"]
    transformers = pytest.importorskip("transformers")
    if name == "segformer":
        config = transformers.SegformerConfig(num_labels=3, hidden_sizes=[8, 8, 10, 8], depths=[1] * 4)
        model = transformers.SegformerForSemanticSegmentation(config)
        return model, {"pixel_values": images}, lambda output: interpolate(output.logits, 32, mode="bilinear")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = transformers.BertForTokenClassification(transformers.BertConfig(vocab_size=9, num_labels=3, **sizes))
    tokens = torch.randint(9, (2, 3))  # as many as there are classes, so no shape tells the axes apart
    return model, {"input_ids": tokens, "attention_mask": tokens >= 0}, lambda output: output.logits.transpose(1, 2)


@pytest.mark.parametrize("name", ["torchvision", "segformer", "tagger"])
def test_stock_models_train_as_they_come(name):
    backbone, inputs, read = stock(name)
    model = Classifier(backbone, SoftmaxHead(3)).eval()
    expected = read(backbone(**inputs))
    labels = torch.randint(3, expected[:, 0].shape)
    torch.testing.assert_close(model.training_step(inputs | {"labels": labels}, 0), cross_entropy(expected, labels))
    batches = DataLoader([inputs | {"labels": labels}], batch_size=None)
    trainer(max_epochs=1).fit(model, batches, batches)
    assert model.scores["val"]["trained"]["support"].sum() == labels.numel()


def test_an_own_tagger_is_told_where_the_classes_go():
    batches = DataLoader(TensorDataset(torch.randn(4, 7, 4), torch.zeros(4, 7, dtype=torch.long)), 4)
    with pytest.raises(ValueError, match=r"movedim\(-1, 1\)"):
        trainer().fit(classifier(), batches)
