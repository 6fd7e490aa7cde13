"""A backbone and a DataModule for tests of the command. TROUBLE=step,rank,action makes the backbone misbehave."""

import os
import signal

import torch
from fitting import problem
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, TensorDataset


class Net(torch.nn.Sequential):
    def __init__(self, in_features, num_classes, dropout=0.0, broken=False):
        layers = torch.nn.Linear(in_features, 8), torch.nn.Dropout(dropout), torch.nn.Linear(8, num_classes)
        super().__init__(*layers)
        self.steps, self.broken = 0, broken

    def forward(self, x):
        self.steps += self.training
        rank = os.environ.get("RANK", "0")
        if self.broken == "killed" and self.training:
            os.kill(os.getpid(), signal.SIGKILL)
        if self.broken and self.steps == 2 and rank != "0":
            raise ZeroDivisionError("planted fault")
        *when, action = os.environ.get("TROUBLE", "").split(",")
        if self.training and when == [str(self.steps), rank]:
            if action == "raise":
                raise ZeroDivisionError("planted fault")
            whom, name = action.split(":")
            os.kill(os.getppid() if whom == "parent" else os.getpid(), getattr(signal, name))
        return super().forward(x)


class Own(LightningDataModule):
    classes = ("ok", "odd", "fraud")

    def __init__(self, batch_size):
        super().__init__()
        self.batch_size = batch_size

    def setup(self, stage):
        self.sets = [TensorDataset(-x, y) for x, y in (problem(120), problem(51))]

    def teardown(self, stage):
        del self.sets

    def on_after_batch_transfer(self, batch, index):
        return -batch[0], batch[1]

    def train_dataloader(self):
        return DataLoader(self.sets[0], self.batch_size * self.trainer.world_size, shuffle=True)

    def val_dataloader(self):
        return {"first": DataLoader(self.sets[0], self.batch_size), "second": self.test_dataloader()}

    def test_dataloader(self):
        return DataLoader(self.sets[1], self.batch_size)
