import math

import numpy as np
import pytest
import torch
from sklearn import metrics as oracle
from torchmetrics.functional.classification import multiclass_calibration_error

from rs_lightning import ClassMetrics


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_scores_match_scikit_learn(dtype, device):
    logits, labels = 2 * torch.randn(500, 4), torch.multinomial(torch.tensor([8.0, 4, 2, 1]), 500, replacement=True)
    metrics = ClassMetrics(4).to(device, dtype)
    for batch in zip(logits.to(device).split(77), labels.to(device).split(77), strict=True):
        metrics.update(*batch)
    scores, predicted, probabilities = metrics.compute(), logits.argmax(1), logits.double().softmax(1)
    precision, recall, f1, support = oracle.precision_recall_fscore_support(labels, predicted)
    expected = {
        "accuracy": oracle.accuracy_score(labels, predicted),
        "balanced_accuracy": oracle.balanced_accuracy_score(labels, predicted),
        "macro_f1": f1.mean(),
        "nll": oracle.log_loss(labels, probabilities),
        "calibration_error": multiclass_calibration_error(logits.softmax(1), labels, 4).item(),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "iou": oracle.jaccard_score(labels, predicted, average=None),
        "mean_iou": oracle.jaccard_score(labels, predicted, average="macro"),
        "support": support,
        "pr_auc": oracle.average_precision_score(labels, probabilities),
        "macro_roc_auc": oracle.roc_auc_score(labels, probabilities, multi_class="ovr"),
        "average_precision": oracle.average_precision_score(labels, probabilities, average=None),
        "roc_auc": oracle.roc_auc_score(labels, probabilities, multi_class="ovr", average=None),
        "confusion": oracle.confusion_matrix(labels, predicted),
    }
    assert scores.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(scores[name], value, atol=1e-6, err_msg=name)


def test_a_class_without_examples_is_undefined_and_not_averaged():
    metrics = ClassMetrics(["a", "b", "c", "d"])
    metrics.update(torch.eye(4)[[0, 0, 1, 2]], torch.tensor([0, 0, 1, 1]))
    scores = metrics.scalars()
    assert scores["balanced_accuracy"] == 0.75
    assert scores["precision/c"] == 0
    assert all(math.isnan(scores[name]) for name in ("recall/c", "recall/d", "precision/d"))


def test_pixels_ignored_labels_and_soft_labels():
    logits, labels = torch.randn(2, 3, 4, 5), torch.randint(3, (2, 4, 5))
    kept = torch.rand(labels.shape) < 0.6
    hard, soft = ClassMetrics(3, ignore_index=255), ClassMetrics(3)
    hard.update(logits, labels.masked_fill(~kept, 255))
    soft.update(logits, torch.eye(3)[labels].movedim(-1, 1), kept)
    np.testing.assert_equal(
        hard.compute()["confusion"].numpy(), oracle.confusion_matrix(labels[kept], logits.argmax(1)[kept])
    )
    torch.testing.assert_close(soft.compute(), hard.compute())


def test_a_thousand_classes_log_a_few_values():
    metrics = ClassMetrics(1000)
    metrics.update(torch.randn(64, 1000), torch.randint(1000, (64,)))
    assert len(metrics.scalars()) < 10


def test_a_label_out_of_range_is_named():
    with pytest.raises(ValueError, match=r"got 255.*ignore_index"):
        ClassMetrics(2).update(torch.zeros(1, 2), torch.tensor([255]))


def test_an_integer_mask_is_refused():
    with pytest.raises(ValueError, match="boolean"):
        ClassMetrics(np.int64(2)).update(torch.zeros(3, 2), torch.zeros(3).long(), torch.ones(3).long())
