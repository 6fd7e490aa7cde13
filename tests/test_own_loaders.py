"""Users' own loaders, steps and schedules: each works, or is named as the fault."""

import itertools
import math
import warnings
from functools import partial

import pytest
import torch
from commanding import train
from fitting import COUNTS, classifier, loader, network, problem, trainer
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

from rs_lightning import Classifier, EmpiricalHead, ResponsibleHead, SoftmaxHead
from rs_lightning.heads import ResampledHead, WeightedHead

BALANCED = torch.arange(300) % 3


@pytest.mark.parametrize(
    ("head", "labels", "warned"),
    [
        (EmpiricalHead(3, prior=COUNTS), BALANCED, True),
        (ResponsibleHead(3, prior=COUNTS), BALANCED, True),
        (SoftmaxHead(3, prior=COUNTS), BALANCED, True),
        (WeightedHead(3, prior=COUNTS), BALANCED, True),
        (EmpiricalHead(3, prior=[1, 1, 1]), problem(300)[1], True),
        (EmpiricalHead(3, prior=COUNTS), problem(300)[1].sort().values, False),
        (EmpiricalHead(3, prior=COUNTS), torch.cat([problem(100)[1], torch.full((200,), -100)]), False),
        (EmpiricalHead(3, prior=COUNTS), BALANCED[:6], False),
        (EmpiricalHead(3, prior=COUNTS), torch.eye(3)[BALANCED], False),
        (ResampledHead(3, prior=COUNTS), BALANCED, False),
        (ResponsibleHead(3), problem(300)[1], False),
        (ResponsibleHead(3, prior=COUNTS, init="uniform"), problem(300)[1], False),
        (SoftmaxHead(3), problem(300)[1], False),
    ],
)
def test_labels_that_contradict_the_prior_are_warned_of_once(head, labels, warned):
    batches = DataLoader([(torch.randn(len(part), 4), part) for part in labels.split(100)], batch_size=None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer().fit(Classifier(network(), head, classes=["ok", "odd", "fraud"]), batches)
    assert sum("contradict the head's prior: 'fraud'" in str(one.message) for one in caught) == warned


def test_a_balanced_sampler_is_not_corrected_for_twice():
    x, y = problem(300)
    batches = DataLoader(TensorDataset(x, y), 50, sampler=WeightedRandomSampler(1 / y.bincount()[y], 300))
    with pytest.raises(ValueError, match="ResampledHead"):
        trainer().fit(Classifier(network(), EmpiricalHead(3, prior=COUNTS)), batches)
    (fit := trainer()).fit(Classifier(network(), ResampledHead(3, prior=COUNTS)), batches)
    assert fit.current_epoch == 2


@pytest.mark.parametrize("kind", [SoftmaxHead, ResponsibleHead])
def test_a_head_without_counts_gets_those_of_the_labels(kind):
    trainer(max_epochs=1).fit(model := Classifier(network(), kind(3)), loader(300), loader())
    assert model.head.prior == pytest.approx(problem(300)[1].bincount() / 300, abs=0.005)
    assert list(model.scores["val"]) == ["trained", "uniform"]


def test_a_backbone_that_ends_in_softmax_is_refused():
    with pytest.raises(ValueError, match="Remove its last softmax"):
        trainer().fit(classifier(torch.nn.Sequential(network(), torch.nn.Softmax(1))), loader())
    (fit := trainer()).fit(classifier(torch.nn.Sequential(network(), torch.nn.LogSoftmax(1))), loader())
    assert fit.global_step == 8


@pytest.mark.parametrize(("in_epochs", "time"), [(True, 2), (False, 8)])
def test_timms_schedulers_keep_time(in_epochs, time):
    cosine = pytest.importorskip("timm.scheduler").CosineLRScheduler
    (fit := trainer()).fit(classifier(scheduler=partial(cosine, t_initial=10, t_in_epochs=in_epochs)), loader())
    assert fit.optimizers[0].param_groups[0]["lr"] == pytest.approx(0.15 * (1 + math.cos(math.pi * time / 10)))


def test_a_plateau_scheduler_steps_only_after_validation():
    scheduler = partial(torch.optim.lr_scheduler.ReduceLROnPlateau, patience=0, threshold=0.999)
    (fit := trainer(max_epochs=5, check_val_every_n_epoch=2)).fit(classifier(scheduler=scheduler), loader(), loader())
    assert fit.optimizers[0].param_groups[0]["lr"] == pytest.approx(0.03)  # the first of two validations sets the best
    with pytest.warns(RuntimeWarning, match="val/trained/nll"):
        trainer().fit(classifier(scheduler=scheduler), loader())


def test_a_manual_step_need_not_give_a_loss():
    class Manual(Classifier):
        def training_step(self, batch, index):
            self.manual_backward(super().training_step(batch, index))
            self.optimizers().step()
            return {"index": index}

    model = Manual(network(), SoftmaxHead(3))
    model.automatic_optimization = False
    (fit := trainer()).fit(model, loader())
    assert fit.global_step == 8


class Stream(IterableDataset):
    def __iter__(self):
        for count in itertools.count():
            assert count < 500, "an endless stream was read without limit"
            yield torch.randn(4, 2), torch.tensor([0, 0, 0, 1])


class Own(LightningDataModule):
    def __init__(self, several=False):
        super().__init__()
        self.several = several

    def train_dataloader(self):
        return {"a": loader(), "b": loader()} if self.several else DataLoader(Stream(), batch_size=None)

    def test_dataloader(self):
        return DataLoader(list(itertools.islice(Stream(), 2)), batch_size=None)


OWN = ["data._target_=test_own_loaders.Own", "epochs=1", "plots=false", "scheduler=constant"]


@pytest.mark.parametrize("limit", ["limit_train_batches=3", "max_steps=3", "max_time={milliseconds:1}"])
def test_counting_an_endless_stream_keeps_to_the_limits(limit, tmp_path, capsys):
    assert train(tmp_path, f"trainer.{limit}", base=OWN)["train_counts"] == [600, 200]
    assert "counts come from its first 200 batches" in capsys.readouterr().err


def test_several_training_loaders_are_refused_by_name(tmp_path):
    for loaders in ({"a": loader(), "b": loader()}, [loader(), loader()]):
        with pytest.raises(ValueError, match="one loader, not a dict or list"):
            trainer().fit(classifier(), loaders)
    with pytest.raises(SystemExit, match="one loader, not a dict or list"):
        train(tmp_path, "+data.several=true", base=OWN)


class Sampled(LightningDataModule):
    """The last five examples are of a class that only the subset leaves out."""

    labels = torch.arange(3).repeat_interleave(torch.tensor([150, 30, 5]))

    def __init__(self, how):
        super().__init__()
        self.rows = TensorDataset(torch.randn(185, 2), self.labels)
        self.options = {
            "drop_last": {"drop_last": True, "shuffle": True},
            "balanced": {"sampler": WeightedRandomSampler(1 / self.labels.bincount()[self.labels], 600)},
            "subset": {"sampler": SubsetRandomSampler(range(100, 183))},
        }[how]

    def train_dataloader(self):
        return DataLoader(self.rows, 100, **self.options)

    def test_dataloader(self):
        return DataLoader(self.rows, 100)


@pytest.mark.parametrize(
    ("how", "counts", "drawn"),
    [
        ("drop_last", [150, 30, 5], [150, 30, 5]),
        ("balanced", [150, 30, 5], [1, 1, 1]),
        ("subset", [50, 30, 3], [50, 30, 3]),
    ],
)
def test_the_data_sets_counts_are_kept_apart_from_the_mix_that_is_drawn(how, counts, drawn, tmp_path):
    result = train(tmp_path, "data._target_=test_own_loaders.Sampled", f"+data.how={how}", "head=softmax", base=OWN)
    assert result["train_counts"] == counts
    assert result["prior"] == pytest.approx([count / sum(drawn) for count in drawn], rel=0.2)
    assert result["test"]["uniform"]["few_shot_recall"] == result["test"]["uniform"]["recall"][2]
