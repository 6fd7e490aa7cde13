import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fitting import COUNTS, assert_state, classifier, loader, network, plain_fit, problem, trainer
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, recall_score
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch.utils.data import DataLoader

from rs_lightning import Classifier, EmpiricalHead, ResponsibleHead, SoftmaxHead
from rs_lightning.heads import BatchCountsHead, PostHocHead, ResampledHead, WeightedHead
from rs_lightning.training.schedules import cosine, drops

SHARES = torch.tensor(COUNTS) / 100


def as_loader(batches):
    return DataLoader(batches, batch_size=None)


@pytest.mark.parametrize("labels", ["hard", "soft", "ignored"])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_training_matches_a_plain_loop(labels, smoothing):
    change = {
        "hard": lambda y: y,
        "soft": lambda y: 0.7 * torch.eye(3)[y] + 0.1,
        "ignored": lambda y: y.masked_fill(torch.arange(len(y)) % 4 == 0, -100),
    }[labels]
    batches = [(x, change(y)) for x, y in loader()]
    trainer().fit(model := classifier(label_smoothing=smoothing), as_loader(batches), loader())
    assert_state(model, plain_fit(batches, smoothing=smoothing)[-1])


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = network()

    def forward(self, first, second):
        return SimpleNamespace(logits=self.layer(torch.cat([first, second], 1)))


@pytest.mark.parametrize(
    ("backbone", "form"),
    [
        (Named, lambda x, y: {"second": x[:, 1:], "first": x[:, :1], "labels": y}),
        (Named, lambda x, y: (x[:, :1], x[:, 1:], y)),
        (Named, lambda x, y: ({"first": x[:, :1], "second": x[:, 1:]}, y.int())),
        (network, lambda x, y: {"image": x, "label": y}),
    ],
)
def test_forms_of_batches_and_outputs(backbone, form):
    batches = as_loader([form(x, y) for x, y in loader()])
    trainer().fit(model := classifier(backbone()), batches, batches)
    assert_state(model, (expected := plain_fit(loader())[-1]))
    weight, bias, prior = expected
    probabilities = (problem()[0].double() @ weight.T + bias + prior.log()).softmax(1)
    assert_close(torch.cat(trainer().predict(model, batches)), probabilities.float())


def test_metrics_under_both_priors_and_several_loaders():
    model, fit = classifier(classes=["ok", "odd", "fraud"]), trainer()
    fit.fit(model, loader(), [loader(200), loader(31)])
    fit.test(model, loader(200), verbose=False)
    x, y = problem(200)
    logits = model.backbone(x).detach()
    for prior, predicted in (("uniform", logits.argmax(1)), ("trained", (logits + model.head.prior.log()).argmax(1))):
        assert np.array_equal(model.scores["val"][prior]["confusion"], confusion_matrix(y, predicted))
        logged = {key.removeprefix(f"test/{prior}/"): float(value) for key, value in fit.callback_metrics.items()}
        assert logged["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(y, predicted))
        assert logged["recall/fraud"] == pytest.approx(recall_score(y, predicted, average=None)[2])
    assert model.scores["val_1"]["trained"]["support"].sum() == 31


def test_a_softmax_head_without_counts_is_scored_under_trained_alone():
    trainer().validate(model := Classifier(network(), SoftmaxHead(3)), loader(), verbose=False)
    assert list(model.scores["val"]) == ["trained"]


def test_a_model_in_eval_mode_trains_but_a_frozen_layer_stays_frozen():
    trainer().fit(model := classifier().eval(), loader())
    assert_state(model, plain_fit(loader())[-1])
    norm = nn.BatchNorm1d(4).eval()
    trainer().fit(classifier(nn.Sequential(norm, network())), loader())
    frozen, live = nn.Sequential(nn.BatchNorm1d(4)).requires_grad_(False), nn.Sequential(nn.BatchNorm1d(4))
    trainer().fit(classifier(nn.Sequential(frozen, live, network()).eval()), loader())
    assert [layer.num_batches_tracked for layer in (norm, frozen[0], live[0])] == [0, 0, 8]


def test_smoothing_that_outweighs_a_class_warns():
    with pytest.warns(UserWarning, match="rarest class"):
        trainer().fit(classifier(label_smoothing=0.3), loader())


def test_a_subclass_loads_with_its_own_arguments(tmp_path):
    class Tempered(Classifier):
        def __init__(self, temperature=1.0, **options):
            super().__init__(nn.Linear(4, 3), ResponsibleHead(3), **options)
            self.save_hyperparameters()

        def logits(self, inputs):
            return super().logits(inputs) / self.hparams.temperature

    (fit := trainer()).fit(model := Tempered(5.0, lr=0.1), loader())
    fit.save_checkpoint(tmp_path / "model.ckpt")
    assert_close(
        Tempered.load_from_checkpoint(tmp_path / "model.ckpt").eval()(problem()[0]), model.eval()(problem()[0])
    )


@pytest.mark.parametrize("labels", [torch.tensor([0, 1]), torch.eye(3)[:2]])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_an_impossible_class_keeps_the_loss_finite(labels, smoothing):
    logits = torch.tensor([[1.0, 0, -math.inf], [0, 2, -math.inf]], requires_grad=True)
    loss = Classifier(nn.Identity(), SoftmaxHead(3), label_smoothing=smoothing).training_step((logits, labels), 0)
    assert_close(loss, cross_entropy(logits[:, :2], torch.tensor([0, 1]), label_smoothing=smoothing))
    assert torch.autograd.grad(loss, logits)[0].isfinite().all()


@pytest.mark.parametrize(
    ("scheduler", "factor"),
    [
        (partial(torch.optim.lr_scheduler.StepLR, step_size=1, gamma=0.5), 0.25),
        (partial(drops, at=[0.5, 0.75], gamma=0.1), 0.01),
        (cosine, 0),
        (partial(torch.optim.lr_scheduler.ReduceLROnPlateau, patience=0, threshold=0.999), 0.1),
    ],
)
def test_schedulers(scheduler, factor):
    (fit := trainer()).fit(classifier(scheduler=scheduler), loader(), loader())
    assert fit.optimizers[0].param_groups[0]["lr"] == pytest.approx(0.3 * factor)


def test_the_baselines_losses():
    logits, labels = torch.randn(12, 3), problem(12)[1]
    losses = cross_entropy(logits, labels, reduction="none")
    effective = 1 / (1 - 0.9 ** torch.tensor(COUNTS))
    batch_mix = (labels.bincount(minlength=3) + 10 * SHARES) / 22
    for head, expected in [
        (PostHocHead(3, prior=COUNTS), losses),
        (WeightedHead(3, prior=COUNTS), losses / (3 * SHARES[labels])),
        (
            WeightedHead(3, prior=COUNTS, beta=0.9, gamma=2),
            losses * (1 - (-losses).exp()) ** 2 * effective[labels] / (effective @ SHARES),
        ),
        (BatchCountsHead(3, prior=COUNTS), cross_entropy(logits + batch_mix.log(), labels)),
    ]:
        assert_close(Classifier(nn.Identity(), head).training_step((logits, labels), 0), expected.mean())


@pytest.mark.parametrize(
    "kind", [SoftmaxHead, EmpiricalHead, ResponsibleHead, PostHocHead, WeightedHead, ResampledHead, BatchCountsHead]
)
def test_each_head_knows_which_prior_its_logits_assume(kind):
    """With inputs that say nothing, the posterior is the prior."""
    labels = torch.arange(3).repeat_interleave(torch.tensor([30] * 3 if kind is ResampledHead else COUNTS).long())
    model, x = Classifier(network(), kind(3, prior=COUNTS)), torch.zeros(len(labels), 4)
    optimizer = torch.optim.SGD(model.parameters(), 2.0)
    for _ in range(200):
        optimizer.zero_grad()
        model.training_step((x, labels), 0).backward()
        optimizer.step()
    model.eval()
    posteriors = [model(x, prior="trained"), model(x, prior="uniform"), model.head(model.backbone(x))]
    expected = [SHARES, torch.full((3,), 1 / 3), model.head.prior]
    assert_close([logits.softmax(1)[0] for logits in posteriors], expected, rtol=0, atol=0.005)


def test_checkpoints_load_safely(tmp_path):
    (fit := trainer()).fit(model := classifier(classes="abc", label_smoothing=0.1), loader())
    fit.save_checkpoint(path := tmp_path / "model.ckpt")
    loaded = Classifier.load_from_checkpoint(path, backbone=nn.Linear(4, 3))
    assert (loaded.classes, loaded.label_smoothing, repr(loaded.head)) == (list("abc"), 0.1, repr(model.head))
    assert_close(loaded.state_dict(), model.state_dict())
    with pytest.raises(ValueError, match="Pass backbone="):
        Classifier.load_from_checkpoint(path)

    content = torch.load(path, weights_only=True)
    content["rs_lightning"]["backbone"] = {"_target_": "torch.nn.Linear", "_args_": [4, 3]}
    torch.save(content, path)
    with pytest.raises(ValueError, match="trust_code"):
        Classifier.load_from_checkpoint(path)
    assert_close(Classifier.load_from_checkpoint(path, trust_code=True).state_dict(), model.state_dict())
    torch.save(content | {"extra": SimpleNamespace()}, path)
    with pytest.raises(ValueError, match="Python objects"):
        Classifier.load_from_checkpoint(path, trust_code=True)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: classifier(classes=["a", "b"]), "3 distinct names"),
        (lambda: Classifier(network(), nn.Identity()), "for_prior"),
        (lambda: classifier(optimizer=torch.optim.SGD(network().parameters())), "factories"),
        (lambda: classifier().training_step((torch.zeros(2, 4), torch.zeros(2)), 0), "integer class indices"),
        (lambda: classifier().training_step({"x": torch.zeros(2, 4)}, 0), "labels, label"),
        (lambda: classifier(nn.Linear(4, 5)).training_step(problem(), 0), "3 classes"),
    ],
)
def test_bad_arguments(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
