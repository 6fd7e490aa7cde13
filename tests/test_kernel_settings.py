"""Backbones under the settings that replace their layers or choose their kernels."""

from copy import deepcopy

import pytest
import torch
from commanding import configured, train
from torch import nn
from torch.testing import assert_close

from rs_lightning import Predictor, SoftmaxHead
from rs_lightning.errors import InputError
from rs_lightning.numerics.tensors import exact_kernels
from rs_lightning.run.trainer import make_trainer
from rs_lightning.training.loss import mean_loss

pytestmark = pytest.mark.slow


def layer_sync():
    """What Lightning's DDP applies to the model before training, and reverts after it."""
    config = configured("trainer=ddp", "trainer.devices=2", "trainer.accelerator=cpu", "trainer.sync_batchnorm=true")
    return make_trainer(config, None, examples=1).strategy._layer_sync


def test_synchronised_layers_of_timm_keep_their_activation():
    timm = pytest.importorskip("timm")
    plain, images, sync = timm.create_model("test_efficientnet"), torch.randn(4, 3, 32, 32), layer_sync()
    synced = sync.apply(sync.apply(deepcopy(plain)))  # as for a frozen body that two networks share
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in synced.modules())
    assert_close(synced(images), plain(images))
    assert_close(sync.revert(synced).eval()(images), plain.eval()(images))
    assert_close(synced.state_dict(), plain.state_dict())


def test_a_layer_of_torchs_base_class_is_synchronised_too():
    synced = layer_sync().apply(nn.Sequential(nn.modules.batchnorm._BatchNorm(2)))
    assert isinstance(synced[0], nn.SyncBatchNorm)


def test_a_layer_that_synchronising_would_change_is_refused():
    class Rectified(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x).relu()

    with pytest.raises(InputError, match="sync_batchnorm would replace 1.*Rectified"):
        layer_sync().apply(nn.Sequential(nn.BatchNorm1d(2), Rectified(2)))


class Activated(nn.Sequential):
    def __init__(self, in_features, num_classes):
        from timm.layers import BatchNormAct2d

        as_image = nn.Unflatten(1, (8, 1, 1))
        super().__init__(
            nn.Linear(in_features, 8), as_image, BatchNormAct2d(8), nn.Flatten(), nn.Linear(8, num_classes)
        )


@pytest.mark.cuda
def test_synchronised_layers_on_the_gpus_at_hand_score_as_plain_ones_on_one(tmp_path):
    pytest.importorskip("timm")
    settings = ["backbone._target_=test_kernel_settings.Activated", "trainer.accelerator=cuda", "optimizer=sgd"]
    synced = ["trainer=ddp", f"trainer.devices={min(2, torch.cuda.device_count())}", "trainer.sync_batchnorm=true"]
    found = train(tmp_path / "synced", *settings, *synced)["test"]["trained"]["nll"]
    expected = train(tmp_path / "plain", *settings)["test"]["trained"]["nll"]
    assert found == pytest.approx(expected, abs=0.01)


class WithoutCudnn(nn.Linear):
    def __init__(self, in_features, num_classes):
        super().__init__(in_features, num_classes)

    def forward(self, x):
        with torch.backends.cudnn.flags(enabled=False):
            return super().forward(x)


def test_a_backbone_may_set_cudnns_flags(tmp_path, device):
    outcome = train(tmp_path, "backbone._target_=test_kernel_settings.WithoutCudnn", f"trainer.accelerator={device}")
    predictor = Predictor.load(tmp_path, trust_code=True, device=device)
    assert predictor.predict_proba(torch.zeros(1, 2)).shape == (1, len(outcome["classes"]))
    assert (torch.backends.cudnn.allow_tf32, torch.backends.cudnn.fp32_precision) == (True, "none")


def test_a_programs_own_matmul_precision_can_be_read_meanwhile_and_comes_back():
    torch.set_float32_matmul_precision("high")
    try:
        with exact_kernels():
            assert not torch.backends.cuda.matmul.allow_tf32
        assert (torch.get_float32_matmul_precision(), torch.backends.cuda.matmul.allow_tf32) == ("high", True)
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"


def test_the_loss_over_pixels_has_deterministic_kernels(device):
    logits, target = torch.randn(2, 3, 4, 4, device=device, requires_grad=True), torch.randint(3, (2, 4, 4))
    torch.use_deterministic_algorithms(True)
    try:
        loss = mean_loss(SoftmaxHead(3), logits, target.to(device), target.to(device) >= 0, smoothing=0)
        loss.backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close(loss.cpu(), nn.functional.cross_entropy(logits.cpu(), target))


class Scattering(nn.Linear):
    """torch has no deterministic `put_`, on the CPU or on CUDA."""

    def __init__(self, in_features, num_classes):
        super().__init__(in_features, num_classes)

    def forward(self, x):
        return super().forward(x.clone().put_(x.new_zeros(1, dtype=torch.long), x.new_zeros(1)))


def test_an_operation_that_cannot_be_deterministic_names_the_setting_that_allows_it(tmp_path, device):
    settings = ["backbone._target_=test_kernel_settings.Scattering", f"trainer.accelerator={device}", "epochs=1"]
    try:
        with pytest.raises(SystemExit, match="^Error: This model uses put_.*trainer.deterministic=warn"):
            train(tmp_path / "strict", *settings, "trainer.deterministic=true")
        assert train(tmp_path / "lenient", *settings, "trainer.deterministic=warn")["tested_epoch"] == 1
    finally:
        torch.use_deterministic_algorithms(False)
