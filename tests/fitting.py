"""A tiny problem, a quiet Trainer, and a plain loop to compare it with."""

import copy

import torch
from lightning.pytorch import Trainer
from oracle import responsible_step
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from rs_lightning import Classifier, ResponsibleHead

COUNTS = [70.0, 25.0, 5.0]
LR, MEMORY, STEPS = 0.3, 20, 3


def problem(size=48):
    generator = torch.Generator().manual_seed(1)
    labels = torch.multinomial(torch.tensor(COUNTS), size, replacement=True, generator=generator)
    return torch.randn(size, 4, generator=generator) + 2 * torch.eye(4)[labels], labels


def loader(size=48, batch_size=12):
    return DataLoader(TensorDataset(*problem(size)), batch_size)


def network():
    torch.manual_seed(2)
    return nn.Linear(4, 3)


def classifier(backbone=None, **options):
    head = ResponsibleHead(3, STEPS, prior=COUNTS, memory=MEMORY)
    return Classifier(backbone or network(), head, **{"optimizer": torch.optim.SGD, "lr": LR} | options)


def trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return Trainer(**quiet | {"accelerator": "cpu", "devices": 1, "max_epochs": 2} | options)


def plain_fit(batches, *, epochs=2, accumulate=1, clip=None, smoothing=0.0, lr=LR):
    """The weight, the bias and π₀ after each optimizer step of the plain formula in float64."""
    model, prior, states = network().double(), torch.tensor(COUNTS).double() / 100, []
    optimizer = torch.optim.SGD(model.parameters(), lr)
    for index, (x, y) in enumerate(list(batches) * epochs, 1):
        mask = None if y.is_floating_point() else y != -100
        output, _, prior = responsible_step(model(x.double()), prior, STEPS, MEMORY, MEMORY, mask)
        (cross_entropy(output, y, label_smoothing=smoothing) / accumulate).backward()
        if index % accumulate == 0:
            if clip:
                nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
            optimizer.zero_grad()
            states.append(copy.deepcopy([model.weight.data, model.bias.data, prior]))
    return states


def assert_state(model, expected, tolerance=1e-5):
    actual = [value.detach().cpu().double() for value in (*model.backbone.parameters(), model.head.prior)]
    torch.testing.assert_close(actual, list(expected), rtol=0, atol=tolerance)
