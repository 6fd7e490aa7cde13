"""Average precision, ROC-AUC and intervals, against scikit-learn and SciPy."""

import json
import math

import numpy as np
import pytest
import torch
import torch.distributed as dist
from scipy import stats
from second_device import DEVICE, simulated, waits
from sklearn import metrics as oracle
from test_distributed import on_ranks

from rs_lightning import ClassMetrics
from rs_lightning.metrics import final_scores
from rs_lightning.metrics.final import score_batches
from rs_lightning.metrics.samples import as_samples


def problem(rows, classes):
    generator = torch.Generator().manual_seed(rows)
    labels = torch.multinomial(20 ** -torch.linspace(0, 1, classes), rows, replacement=True, generator=generator)
    return 3 * torch.randn(rows, classes, generator=generator) + 5 * torch.eye(classes)[labels], labels


def assert_ranks_like_scikit_learn(scores, logits, labels, tolerance=1e-12):
    chances, truth = logits.double().softmax(1), torch.eye(logits.shape[1])[labels]
    for name, function in (("average_precision", oracle.average_precision_score), ("roc_auc", oracle.roc_auc_score)):
        np.testing.assert_allclose(scores[name], function(truth, chances, average=None), atol=tolerance, rtol=0)


def fed(metrics, logits, labels, size=500):
    for batch in zip(logits.split(size), labels.split(size), strict=True):
        metrics.update(*batch)
    return metrics


def state_bytes(metrics):
    states = [state if isinstance(state, list) else [state] for state in metrics.metric_state.values()]
    return sum(tensor.nbytes for state in states for tensor in state)


@pytest.mark.parametrize("classes", [2, 7, 40])
@pytest.mark.parametrize("distinct", [1, 9, 3000])
def test_scores_are_exact_with_and_without_ties(classes, distinct):
    logits, labels = problem(3000, classes)
    logits = logits[torch.arange(3000) % distinct]
    blocks = zip(logits.split(77), labels.split(77), strict=True)
    batches = [{"trained": as_samples(*block, classes, -100)} for block in blocks]
    assert_ranks_like_scikit_learn(score_batches(lambda: batches)["trained"].scores(None), logits, labels)
    assert_ranks_like_scikit_learn(fed(ClassMetrics(classes), logits, labels, 70).compute(), logits, labels)


def test_millions_of_logits_are_scored_exactly_and_keep_their_decisions():
    logits, labels = problem(6000, 200)
    decided = labels.roll(1)
    scores = final_scores(logits, labels, predicted=decided)
    assert scores["confusion"] == oracle.confusion_matrix(labels, decided, labels=range(200)).tolist()
    expected = oracle.average_precision_score(labels == 0, logits.double().softmax(1)[:, 0])
    assert scores["average_precision"][0] == pytest.approx(expected, abs=1e-12)


def test_nan_logits_leave_the_scores_of_probabilities_undefined():
    logits, labels = problem(50, 3)
    logits[0, 1] = math.nan
    scores, logged = final_scores(logits, labels), fed(ClassMetrics(3), logits, labels).scalars()
    for name in ("nll", "calibration_error", "pr_auc", "macro_roc_auc"):
        assert scores[name] is None
        assert math.isnan(logged[name])


def test_rows_too_confident_for_any_probability_keep_their_order():
    margins, labels = torch.tensor([-90.0, -50, 20, 30, 50, 70, 90, 200]), torch.tensor([0, 1, 0, 1, 0, 1, 1, 0])
    logits = torch.stack([torch.zeros(8), margins], 1)
    metrics = fed(ClassMetrics(2), logits, labels)
    for scores in (final_scores(logits, labels), metrics.compute()):
        assert scores["average_precision"][1] == pytest.approx(oracle.average_precision_score(labels, margins))
        assert scores["average_precision"][0] == pytest.approx(oracle.average_precision_score(1 - labels, -margins))
        assert scores["roc_auc"][1] == pytest.approx(oracle.roc_auc_score(labels, margins))


def test_a_class_with_no_share_ties_all_its_rows():
    logits, labels = problem(300, 3)
    logits[:, 2] = -math.inf
    assert_ranks_like_scikit_learn(final_scores(logits, labels), logits, labels)


def test_pr_auc_is_the_rarer_of_two_classes_and_otherwise_a_mean_over_those_tested():
    logits, labels = problem(400, 2)
    scores = final_scores(logits, labels)
    assert scores["pr_auc"] == scores["average_precision"][1] < 0.99
    assert fed(ClassMetrics(2), logits.flip(1), 1 - labels).scalars()["pr_auc"] == pytest.approx(scores["pr_auc"])
    assert final_scores(logits, labels, [5, 90])["pr_auc"] == scores["average_precision"][0]
    scores = final_scores(torch.randn(400, 3), labels)
    assert (scores["average_precision"][2], scores["roc_auc"][2]) == (None, None)
    assert scores["pr_auc"] == pytest.approx(np.mean(scores["average_precision"][:2]))


def test_given_decisions_are_counted_with_exact_intervals():
    labels, decided = torch.tensor([0] * 9 + [1, -100]), torch.tensor([0] * 6 + [1] * 5)
    scores = json.loads(json.dumps(final_scores(torch.randn(11, 3), labels, predicted=decided), allow_nan=False))
    assert scores["confusion"] == [[6, 3, 0], [0, 1, 0], [0, 0, 0]]
    for name, counts in (("recall_interval", [(6, 9), (1, 1)]), ("precision_interval", [(6, 6), (1, 4)])):
        np.testing.assert_allclose(scores[name][:2], [stats.binomtest(*pair).proportion_ci() for pair in counts])
        assert scores[name][2] == [None, None]


@pytest.mark.parametrize(("rows", "classes", "tolerance"), [(200_000, 2, 3e-4), (80_000, 30, 3e-3)])
def test_many_rows_take_bounded_memory_and_stay_near_exact(rows, classes, tolerance):
    logits, labels = problem(rows, classes)
    metrics = ClassMetrics(classes)
    bound = 2 * state_bytes(metrics)
    for batch in zip(logits.split(5000), labels.split(5000), strict=True):
        metrics.update(*batch)
        assert state_bytes(metrics) <= bound
    assert_ranks_like_scikit_learn(metrics.compute(), logits, labels, tolerance)


def test_calling_the_metric_scores_the_batch_and_accumulates_within_bounds():
    logits, labels = problem(120_000, 2)
    metrics = ClassMetrics(2)
    for batch in zip(logits.split(30_000), labels.split(30_000), strict=True):
        alone = metrics(*batch)
    assert_ranks_like_scikit_learn(alone, *batch)
    assert state_bytes(metrics) <= 2 * state_bytes(ClassMetrics(2))
    assert_ranks_like_scikit_learn(metrics.compute(), logits, labels, 3e-4)


def test_without_the_confusion_matrix_the_state_grows_linearly():
    assert state_bytes(ClassMetrics(10_000, confusion=False)) < 10 * state_bytes(ClassMetrics(1000, confusion=False))


@simulated(float64=False)
def test_an_update_never_waits_for_the_device():
    logits, labels = problem(100_000, 2)
    metrics, on_device = ClassMetrics(2).to(DEVICE), (logits.to(DEVICE), labels.to(DEVICE))
    with waits() as found:
        fed(metrics, *on_device, 25_000)
    assert found == []
    assert_ranks_like_scikit_learn(metrics.compute(), logits, labels, 3e-4)
    metrics.update(on_device[0][:3], torch.tensor([0, -1, 1]).to(DEVICE))
    with pytest.raises(ValueError, match="got -1"):
        metrics.compute()


def scored_on_two_ranks(rank):
    dist.init_process_group("gloo", rank=rank, world_size=2)
    # Both ranks keep their rows; one has none; one has binned its own and the other has not.
    for rows, cut, tolerance in ((900, 200, 1e-12), (900, 900, 1e-12), (100_000, 99_000, 3e-4)):
        logits, labels = problem(rows, 2)
        mine = (slice(cut), slice(cut, None))[rank]
        metrics = fed(ClassMetrics(2), logits[mine], labels[mine]) if len(labels[mine]) else ClassMetrics(2)
        assert_ranks_like_scikit_learn(metrics.compute(), logits, labels, tolerance)


@pytest.mark.slow
def test_ranks_give_the_scores_of_their_joined_rows():
    on_ranks(scored_on_two_ranks)
