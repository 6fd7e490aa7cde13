"""A new last layer on a trained body: its cached features, and fine-tuning over ranks."""

import copy

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from test_distributed import on_ranks
from tiny_models import tiny_vit
from torch import nn
from torch.testing import assert_close

from rs_lightning.backbones import HuggingFace, Retrained
from rs_lightning.data.encoders import TensorEncoder
from rs_lightning.data.source import Data, Split
from rs_lightning.run.features import as_features

LABELS = torch.tensor([0] * 30 + [1] * 8 + [2] * 2)


def retrained(classes=3, **options):
    return Retrained(nn.Sequential(nn.Linear(5, 64), nn.Tanh(), nn.Linear(64, 9)), classes, **options)


def zeroed(path):
    content = bytearray(path.read_bytes())
    content[4000:4004] = bytes(4)
    path.write_bytes(content)


DAMAGE = {
    "one number": zeroed,
    "the type": lambda path: path.write_bytes(path.read_bytes().replace(b'"F32"', b'"I32"')),
    "the end": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "no checksum": lambda path: save_file({k: v.clone() for k, v in load_file(path).items()}, path, {"format": "1"}),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=list(DAMAGE))
@pytest.mark.filterwarnings("error")
def test_damaged_features_are_noticed_once_and_computed_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    backbone, split = retrained(), Split(torch.randn(40, 5), LABELS)
    data = Data(["a", "b", "c"], train=split, val=split, test=split, encoder=TensorEncoder([5]))

    def features():
        return as_features(data, backbone, torch.device("cpu"), 0).train.inputs

    first = features()
    damage(*tmp_path.rglob("*.safetensors"))
    with pytest.warns(UserWarning, match="computed again"):
        assert torch.equal(features(), first)
    assert torch.equal(features(), first)


def fine_tune(rank, folder):
    torch.manual_seed(0)
    backbone, images = HuggingFace(folder, 3, frozen=False), torch.randn(4, 3, 16, 16)
    alone = copy.deepcopy(backbone)

    def train(model, rows):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), torch.tensor([0, 1, 2, 0])[rows]).backward()
            optimizer.step()

    train(alone, slice(None))
    assert alone.body.network.embeddings.mask_token.grad is None
    dist.init_process_group("gloo", rank=rank, world_size=2)
    train(nn.parallel.DistributedDataParallel(backbone), slice(rank, None, 2))
    assert_close(backbone.state_dict(), alone.state_dict())


@pytest.mark.slow
def test_a_body_with_an_unused_weight_trains_over_ranks_as_it_does_alone(tmp_path):
    on_ranks(fine_tune, tiny_vit(tmp_path, "Dinov2"))


def test_a_cosine_layer_is_a_last_layer_too():
    first, x = retrained(l2=None), torch.randn(4, 5)
    features = first.standardize(first.body(x))
    assert_close(Retrained(first, 2).body(x), features)
