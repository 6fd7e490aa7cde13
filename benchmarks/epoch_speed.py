"""An epoch of the small CNN on Fashion-MNIST: rs-train's, a bare loop's, and plain Lightning's.

Every epoch trains on nine tenths of the images and validates on the rest, without augmentation. Each rival runs two
epochs in each round, and the second is timed.
"""

import contextlib
import io
import logging
import statistics
import tempfile
import time
from pathlib import Path

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from printing import print_table
from timing import duration, parser, wait
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from rs_lightning.backbones import CNN
from rs_lightning.commands.train import main

BATCH, MEAN, DEVIATION = 128, 0.286, 0.353


class Stopwatch(Callback):
    """From the second epoch's start to the end of training, which includes its validation and checkpoints."""

    seconds = 0.0

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        wait(module.device)
        self.start = time.perf_counter()

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        wait(module.device)
        Stopwatch.seconds = time.perf_counter() - self.start


def bare(root: Path, device: torch.device) -> float:
    data = datasets.FashionMNIST(root)
    images, labels = ((data.data[:, None] / 255 - MEAN) / DEVIATION).to(device), data.targets.to(device)
    network, cut = CNN((1, 28, 28), 10).to(device), len(data) * 9 // 10
    optimizer = torch.optim.Adam(network.parameters())
    for _ in range(2):
        start = time.perf_counter()
        network.train()
        for batch in torch.randperm(cut, device=device).split(BATCH):
            optimizer.zero_grad()
            cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
        network.eval()
        with torch.no_grad():
            predicted = torch.cat([network(batch).argmax(1) for batch in images[cut:].split(BATCH)])
        (predicted == labels[cut:]).float().mean().item()
    return time.perf_counter() - start


class Plain(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = CNN((1, 28, 28), 10)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        self.log("loss", loss := cross_entropy(self.network(batch[0]), batch[1]))
        return loss

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("accuracy", (self.network(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def plain_lightning(root: Path, device: torch.device) -> float:
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, DEVIATION)])
    data = datasets.FashionMNIST(root, transform=transform)
    cut = len(data) * 9 // 10
    training = DataLoader(Subset(data, range(cut)), BATCH, shuffle=True)
    validation = DataLoader(Subset(data, range(cut, len(data))), BATCH)
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"enable_progress_bar": False, "enable_model_summary": False, "default_root_dir": folder}
        trainer = Trainer(accelerator=device.type, devices=1, max_epochs=2, callbacks=Stopwatch(), **quiet)
        trainer.fit(Plain(), training, validation)
    return Stopwatch.seconds


def ours(root: Path, device: torch.device) -> float:
    settings = ["data=fashion_mnist", f"data.root={root}", "data.shift=0", "data.flip=false", "epochs=2", "plots=false"]
    settings += [f"trainer.accelerator={device.type}", "++trainer.callbacks=[{_target_:__main__.Stopwatch}]"]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        main([*settings, f"hydra.run.dir={folder}"])
    return Stopwatch.seconds


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--data", type=Path, default="datasets", help="the folder that holds FashionMNIST")
    arguments = options.parse_args()
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    rivals = {"rs-train": ours, "Bare loop": bare, "Lightning with torchvision's Dataset": plain_lightning}
    rounds = [[rival(arguments.data, arguments.device) for rival in rivals.values()] for _ in range(3)]
    rows = []
    for index, name in enumerate(rivals):
        ratio = statistics.median(times[0] / times[index] for times in rounds)
        rows.append([name, duration(statistics.median(times[index] for times in rounds)), f"{ratio:.2f}×"])
    print_table(["Loop", "Epoch", "rs-train's time over this"], rows)
