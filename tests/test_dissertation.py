"""The dissertation's two recipes."""

import json
import struct

import numpy as np
import pytest
import torch
from torch.nn import functional

from rs_lightning.backbones import DissertationCNN
from rs_lightning.commands.train import main

pytestmark = pytest.mark.slow
BENFORD = np.log10(1 + 1 / np.arange(1, 10))


def train(directory, *overrides):
    main([*overrides, "plots=false", "trainer.enable_progress_bar=false", f"hydra.run.dir='{directory}'"])
    return json.loads((directory / "result.json").read_text(encoding="utf-8"))


def write_digits(root):
    """MNIST's files, in which a bright band's height tells the digit."""
    folder = root / "MNIST" / "raw"
    folder.mkdir(parents=True)
    labels = np.arange(300, dtype=np.uint8) % 10
    images = np.random.default_rng(0).integers(0, 2, (300, 28, 28), dtype=np.uint8)
    images[np.arange(300), 4 + 2 * labels] = 255
    for part in ("train", "t10k"):
        (folder / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, 300, 28, 28) + images.tobytes())
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 300) + labels.tobytes())


def test_the_mixture_trains_from_a_uniform_mix_on_every_batch(tmp_path):
    result = train(tmp_path, "experiment=dissertation_gmm", "head=responsible", "epochs=3")
    assert result["train_counts"] == [2173, 110, 2281, 203, 2233]
    assert result["prior"] == pytest.approx([0.2] * 5)
    assert max(result["mean_batch_prior"][1::2]) < 0.15
    assert result["tested_epoch"] == 3
    assert result["test"]["uniform"]["accuracy"] > 0.7


@pytest.mark.parametrize("head", ["responsible", "empirical"])
def test_mnist_trains_on_benfords_law(tmp_path, head):
    write_digits(tmp_path)
    sizes = ["data.train_size=1000", "data.val_size=50", "data.test_size=200"]
    result = train(tmp_path / "run", "experiment=dissertation_mnist", f"head={head}", f"data.root='{tmp_path}'", *sizes)
    assert result["classes"] == list("123456789")
    assert result["train_counts"] == pytest.approx(1000 * BENFORD, abs=1)
    assert result["test"]["uniform"]["support"] == pytest.approx(200 * BENFORD, abs=1)
    assert result["test"]["uniform"]["accuracy"] > 0.9


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_the_cnn_equals_the_published_order_of_layers(activation):
    network, images = DissertationCNN((1, 28, 28), 9, activation=activation), torch.randn(4, 1, 28, 28)
    pooled = functional.max_pool2d(getattr(torch, activation)(network[0](images)), 2, stride=3)
    torch.testing.assert_close(network(images), network[-1](pooled.flatten(1)))
