"""A run finishes only if its saved model is the one that it tested."""

import pytest
import torch
from commanding import train
from torch import nn

from rs_lightning import Predictor, heads
from rs_lightning.errors import InputError

pytestmark = pytest.mark.slow


class Projected(nn.Module):
    """Draws a projection that its state leaves out."""

    def __init__(self, num_classes):
        super().__init__()
        self.register_buffer("projection", torch.randn(4, 4), persistent=False)
        self.first, self.last = nn.LazyLinear(4), nn.Linear(4, num_classes)

    def forward(self, x):
        return self.last(self.first(x) @ self.projection)


class Seeded(Projected):
    """Draws the same one each time."""

    def __init__(self, num_classes):
        torch.manual_seed(7)
        super().__init__(num_classes)


class Growing(nn.Linear):
    """Gains a buffer that a new one has no place for."""

    def __init__(self, in_features, num_classes):
        super().__init__(in_features, num_classes)

    def forward(self, x):
        self.register_buffer("centre", x.mean(0))
        return super().forward(x)


class Drifting(heads.Head):
    """Learns a mix outside its state."""

    training_mix = None

    def __init__(self, num_classes):
        super().__init__(num_classes)
        self.training_mix = self.prior.clone()

    def forward(self, logits, *, mask=None, target=None):
        if self.training:
            self.training_mix = logits.detach().softmax(1).mean(0)
        return logits


class Leaning(heads.Head):
    """Learns a bias outside its state."""

    bias = 0

    def forward(self, logits, *, mask=None, target=None):
        if self.training and logits.requires_grad:
            self.bias = torch.arange(self.num_classes)
        return logits + self.prior.log() + self.bias


class Restless(nn.Linear):
    """Is saved whole, though it writes to its inputs and keeps dropout on."""

    def __init__(self, in_features, num_classes):
        super().__init__(in_features, num_classes)

    def forward(self, x):
        return super().forward(nn.functional.dropout(x.add_(1)))


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["backbone._target_=test_reloading.Projected"], "Its backbone gives other values"),
        (["backbone._target_=test_reloading.Projected", "data._target_=troubles.Own"], "Its backbone gives other"),
        (["backbone._target_=test_reloading.Growing"], "Cannot rebuild.*centre"),
        (["head._target_=test_reloading.Drifting"], "Its head gives other values"),
        (["head._target_=test_reloading.Leaning"], "Its head gives other values"),
    ],
)
def test_a_model_that_loads_otherwise_is_an_error_that_keeps_the_checkpoints(overrides, cause, tmp_path):
    for _ in range(2):  # resuming would test a model that has lost the same, and find it equal
        with pytest.raises(SystemExit, match=f"^Error: The saved model is not the one that was tested.*{cause}"):
            train(tmp_path, *overrides, base=["epochs=1", "trainer.max_steps=3", "plots=false"])
    assert (tmp_path / "checkpoints/last.ckpt").exists()
    assert not (tmp_path / "result.json").exists()
    with pytest.raises(InputError, match="no saved model"):
        Predictor.load(tmp_path, trust_code=True)


def test_the_body_of_a_frozen_backbone_is_compared_too(tmp_path, monkeypatch):
    train(tmp_path / "first", "epochs=1")
    load = nn.Module.load_state_dict

    def losing_the_centre(module, state):
        return load(module, state | {key: 0 * value for key, value in state.items() if key == "backbone.centre"})

    monkeypatch.setattr(nn.Module, "load_state_dict", losing_the_centre)
    with pytest.raises(SystemExit, match="Its backbone gives other values"):
        train(tmp_path / "second", "epochs=1", "backbone=retrained", f"backbone.run={tmp_path / 'first'}")


@pytest.mark.parametrize("kind", ["Restless", "Seeded"])
def test_chance_and_writing_to_inputs_are_no_mismatch(kind, tmp_path):
    assert train(tmp_path, "epochs=1", f"backbone._target_=test_reloading.{kind}")["tested_epoch"] == 1
