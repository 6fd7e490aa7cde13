"""Mixup and CutMix: an image holds as much of each class as its label says."""

import numpy as np
import pytest
import torch
from commanding import ROOT, last_state
from own_runs import train
from torch.testing import assert_close

from rs_lightning.data.augment import mixer
from rs_lightning.data.batches import IGNORED

LABELS = torch.tensor([0, 1, 2, 2, 0, 1])
IMAGES = torch.eye(3)[LABELS, :, None, None].expand(-1, -1, 8, 8)  # each class has a channel of its own


@pytest.mark.parametrize(("mixup", "cutmix", "kinds"), [(1, None, {True}), (0, 1, {False}), (1, 1, {True, False})])
def test_labels_follow_the_pixels(mixup, cutmix, kinds):
    mix = mixer(3, mixup, cutmix)
    batches = [mix(IMAGES, LABELS) for _ in range(20)]
    for images, labels in batches:
        assert_close(images.mean((2, 3)), labels)
    assert {bool((images % 1).any()) for images, _ in batches} == kinds  # only mixup blends a single pixel
    assert any(labels.max(1).values.min() < 0.8 for _, labels in batches)


def test_an_ignored_row_neither_counts_nor_is_blended_in():
    images, labels = mixer(3, 50, None)(IMAGES, LABELS.index_fill(0, torch.tensor(3), IGNORED))
    assert_close(labels.sum(1), torch.tensor([1.0, 1, 1, 0, 1, 1]))
    assert torch.equal(images[4], IMAGES[4])
    assert (labels > 0).sum(1).tolist() == [2, 2, 2, 0, 1, 2]


@pytest.fixture
def images(tmp_path):
    x, y = IMAGES.repeat(6, 1, 1, 1)[:33].numpy(), LABELS.repeat(6)[:33].numpy()
    np.savez(tmp_path / "images.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    return ["data=arrays", f"data.path={tmp_path}/images.npz", "backbone=linear", "data.val_fraction=0", "batch_size=8"]


@pytest.mark.slow
@pytest.mark.parametrize("head", sorted({path.stem for path in ROOT.glob("conf/head/*.yaml")} - {"custom", "grouped"}))
def test_every_head_learns_from_blends(tmp_path, images, head):
    result = train(tmp_path / "run", *images, f"head={head}", "data.mixup=1", "data.cutmix=1")
    assert result["test"]["uniform"]["confusion"] == np.diag([11, 11, 11]).tolist()


@pytest.mark.slow
def test_mixing_changes_training_and_repeats_with_the_seed(tmp_path, images):
    for name, options in {"plain": [], "mixed": ["data.mixup=1"], "again": ["data.mixup=1"]}.items():
        train(tmp_path / name, *images, *options)
    plain, mixed, again = (last_state(tmp_path / name)["backbone.layer.weight"] for name in ("plain", "mixed", "again"))
    assert torch.equal(mixed, again)
    assert not torch.allclose(mixed, plain, atol=1e-3)


def test_only_images_are_mixed(tmp_path):
    with pytest.raises(SystemExit, match="blend images"):
        train(tmp_path, "data.cutmix=1")
