"""ResNet32 against section 4.2 of He et al. (2016), "Deep residual learning for image recognition"."""

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from rs_lightning.backbones import ResNet32


def layers(network, kind):
    return [layer for layer in network.modules() if isinstance(layer, kind)]


def traced(network, kind, images):
    """The input and output of each layer of this kind, in the order in which they ran."""
    calls = []
    for layer in layers(network, kind):
        layer.register_forward_hook(lambda _, inputs, output: calls.append((inputs[0], output)))
    network(images)
    return calls


def test_it_has_32_weighted_layers():
    network = ResNet32((3, 32, 32), 10)
    assert [layer.kernel_size for layer in layers(network, nn.Conv2d)] == [(3, 3)] * 31
    assert (len(layers(network, nn.BatchNorm2d)), len(layers(network, nn.Linear))) == (31, 1)


def test_it_has_the_published_number_of_parameters():
    convolutions = 9 * (3 * 16 + 10 * 16 * 16 + 16 * 32 + 9 * 32 * 32 + 32 * 64 + 9 * 64 * 64)
    normalizations = 2 * (11 * 16 + 10 * 32 + 10 * 64)
    count = sum(weight.numel() for weight in ResNet32((3, 32, 32), 10).parameters())
    assert count == convolutions + normalizations + 64 * 10 + 10 == 464_154  # the paper's 0.46M


def test_each_stage_halves_the_image_and_doubles_the_channels():
    calls = traced(ResNet32((3, 32, 32), 10), nn.Conv2d, torch.randn(2, 3, 32, 32))
    assert [output.shape[1:] for _, output in calls] == [(16, 32, 32)] * 11 + [(32, 16, 16)] * 10 + [(64, 8, 8)] * 10


def test_the_shortcuts_subsample_and_pad_with_zeros():
    """Option A. With every block's body at zero, only the shortcuts carry the first layer's output to the last."""
    network, images = ResNet32((3, 32, 32), 10).eval(), torch.randn(2, 3, 32, 32)
    first, *others = layers(network, nn.Conv2d)
    for layer in others:
        nn.init.zeros_(layer.weight)
    ((features, _),) = traced(network, nn.Linear, images)
    carried = layers(network, nn.BatchNorm2d)[0](first(images)).relu()[:, :, ::4, ::4].mean((2, 3))
    assert carried.any()
    assert_close(features, torch.cat([carried, torch.zeros(2, 48)], 1))


def test_the_weights_start_at_hes_scale():
    for layer in layers(ResNet32((3, 32, 32), 10), nn.Conv2d):
        assert layer.weight.std().item() == pytest.approx((2 / (9 * layer.in_channels)) ** 0.5, rel=0.15)


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 7, 10)])
def test_it_takes_other_image_sizes(shape):
    assert ResNet32(shape, 4)(torch.randn(2, *shape)).shape == (2, 4)


def test_it_learns_to_tell_stripes_apart():
    stripes = torch.tensor([1.0, -1.0] * 4).expand(8, 8)

    def draw(count):
        labels = torch.arange(count) % 2
        return torch.stack([stripes, stripes.T])[labels, None] + 0.3 * torch.randn(count, 1, 8, 8), labels

    network = ResNet32((1, 8, 8), 2)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(30):
        images, labels = draw(16)
        optimizer.zero_grad()
        cross_entropy(network(images), labels).backward()
        optimizer.step()
    images, labels = draw(100)
    assert (network.eval()(images).argmax(1) == labels).float().mean() >= 0.95
