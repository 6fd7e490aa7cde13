import urllib.error

import numpy as np
import pytest
import torch
from splitting import split_source

from rs_lightning.config.settings import SplitPlan
from rs_lightning.data.augment import shift_and_flip
from rs_lightning.data.batches import IGNORED, Batches
from rs_lightning.data.encoders.array import ArrayEncoder
from rs_lightning.data.gmm import MEANS, VARIANCES, draw_mixture
from rs_lightning.data.source import TEST, TRAIN, Source, Split
from rs_lightning.data.vision import read_vision
from rs_lightning.errors import InputError


def numbered_source(counts, test_counts=None):
    """Each example's one feature is its row number."""
    labels = np.random.default_rng(0).permutation(np.arange(len(counts)).repeat(counts))
    parts = np.full(len(labels), TRAIN)
    if test_counts:
        labels = np.concatenate([labels, np.arange(len(counts)).repeat(test_counts)])
        parts = np.concatenate([parts, np.full(sum(test_counts), TEST)])
    return Source(
        [str(k) for k in range(len(counts))], labels, parts, np.arange(len(labels))[:, None], ArrayEncoder.fit
    )


def counts(split, classes=0):
    return split.labels.bincount(minlength=classes).tolist()


def rows(split):
    return split.inputs.flatten().long().tolist()


@pytest.mark.parametrize(("classes", "each", "total"), [(10, 5000, 12406), (100, 500, 10847)])
def test_long_tailed_cifar_has_the_published_counts(classes, each, total):
    data = split_source(numbered_source([each] * classes, [10] * classes), SplitPlan(val_fraction=0), 100, seed=0)
    assert counts(data.train) == [int(each * 100 ** (-i / (classes - 1)) + 1e-9) for i in range(classes)]
    assert len(data.train) == total
    assert counts(data.test) == [10] * classes


@pytest.mark.parametrize(
    ("profile", "imbalance", "expected"),
    [
        ("step", 10, [1000, 1000, 100, 100]),
        ("benford", None, [1000, 584, 415, 321]),
        ([1, 4, 2, 0], None, [250, 1000, 500, 0]),
        ([1, 4, 2, 4], 100, [10, 1000, 100, 1000]),
        ("exponential", 1, [1000] * 4),
    ],
)
def test_profiles(profile, imbalance, expected):
    source = numbered_source([1000] * 4, [40] * 4)
    assert counts(split_source(source, SplitPlan(val_fraction=0, profile=profile), imbalance, 0).train, 4) == expected


def test_imbalance_follows_the_datas_own_order_of_sizes():
    source = numbered_source([20, 900, 200], [5] * 3)
    assert counts(split_source(source, SplitPlan(val_fraction=0), 100, 0).train) == [9, 900, 90]


def test_splits_are_disjoint_stratified_and_fitted_on_training_rows():
    source = numbered_source([1000, 100, 3, 2, 1])
    data = split_source(source, SplitPlan(), None, 0)
    assert [counts(split, 5) for split in (data.train, data.val, data.test)] == [
        [700, 70, 1, 2, 1],
        [100, 10, 1, 0, 0],
        [200, 20, 1, 0, 0],
    ]
    assert sorted(rows(data.train) + rows(data.val) + rows(data.test)) == list(range(1106))
    assert source.labels[rows(data.val)].tolist() == data.val.labels.tolist()
    assert data.encoder.mean == pytest.approx([np.mean(rows(data.train))])


def test_the_test_set_has_its_own_mix_and_ignores_the_training_mix():
    source, plan = numbered_source([500] * 3), SplitPlan(test_imbalance=4)
    first, second, reseeded = (split_source(source, plan, *settings) for settings in ((10, 0), (100, 0), (10, 1)))
    assert counts(first.test) == [100, 50, 25]
    assert rows(first.test) == rows(second.test) != rows(reseeded.test)


def test_repeated_examples_never_cross_splits():
    data = split_source(numbered_source([50, 50]), SplitPlan(train_size=400, val_size=40, keep_classes=[1, 0]), None, 0)
    assert (len(data.train), len(data.val)) == (400, 40)
    assert not set(rows(data.train)) & set(rows(data.val) + rows(data.test))


def test_an_imbalance_that_empties_a_class_is_refused():
    with pytest.raises(InputError, match="Lower imbalance to 70"):
        split_source(numbered_source([100, 100]), SplitPlan(), 1000, 0)


@pytest.mark.parametrize("imbalance", [1, 10, 1000])
def test_the_mixture_has_its_parameters_and_the_asked_imbalance(imbalance):
    sizes = {"train_size": 7000, "val_size": 10, "test_size": 5000}
    data = split_source(draw_mixture(0, **sizes), SplitPlan(profile=[31, 2, 33, 3, 32], **sizes), imbalance, 0)
    assert max(counts(data.train)) / min(counts(data.train)) == pytest.approx(imbalance)
    assert len(data.train.inputs.unique(dim=0)) == len(data.train)
    for k in range(5):
        points = data.test.inputs[data.test.labels == k].numpy()
        np.testing.assert_allclose(points.mean(0), MEANS[k], atol=0.4)
        np.testing.assert_allclose(points.var(0), VARIANCES[k], rtol=0.2)


def numbered_split(size):
    return Split(torch.arange(size), (torch.arange(size) % 10 == 0).long(), np.arange(size) % 3)


def epoch(split, size, **options):
    batches = Batches(split, size, lambda x: x, **options)
    listed = [x[y != IGNORED].tolist() for x, y in batches]
    assert len(listed) == len(batches)
    return listed


@pytest.mark.parametrize("order", ["shuffled", "ordered", "group", "balanced"])
@pytest.mark.parametrize("size", [1, 26, 33])
def test_ranks_share_the_same_global_batches(order, size):
    split = numbered_split(size)
    shares = zip(*(epoch(split, 8, order=order, rank=rank, world_size=3) for rank in range(3)), strict=True)
    assert [sorted(a + b + c) for a, b, c in shares] == [sorted(batch) for batch in epoch(split, 8, order=order)]


def test_batch_orders(device):
    split, device = numbered_split(1001), torch.device(device)
    ordered, shuffled, grouped, balanced = (
        epoch(split, 50, order=order, device=device) for order in ("ordered", "shuffled", "group", "balanced")
    )
    assert np.concatenate(ordered).tolist() == list(range(1001))
    assert len(ordered[-1]) == 51
    assert sorted(np.concatenate(shuffled)) == sorted(np.concatenate(grouped)) == list(range(1001))
    assert shuffled != epoch(split, 50, order="shuffled", epoch=lambda: 1)
    assert all(len({row % 3 for row in batch}) == 1 for batch in grouped)
    assert np.mean(np.concatenate(balanced) % 10 == 0) == pytest.approx(0.5, abs=0.06)


def test_each_image_gets_its_own_crop_and_flip(device):
    image = torch.arange(1, 41, dtype=torch.uint8).view(2, 4, 5)
    padded = np.pad(image.numpy(), [(0, 0), (1, 1), (1, 1)])
    crops = [padded[:, top : top + 4, left : left + 5] for top in range(3) for left in range(3)]
    possible = {crop.tobytes() for crop in crops} | {crop[..., ::-1].tobytes() for crop in crops}
    augmented = shift_and_flip(image.expand(400, -1, -1, -1).to(device), 1, flip=True)
    assert {each.cpu().numpy().tobytes() for each in augmented} == possible


def test_mnist_files_are_read(tmp_path):
    (raw := tmp_path / "MNIST/raw").mkdir(parents=True)
    images = np.random.default_rng(0).integers(256, size=(6, 28, 28), dtype=np.uint8)
    for part in ("train", "t10k"):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(np.array([2051, 6, 28, 28], ">i4").tobytes() + images.tobytes())
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(np.array([2049, 6], ">i4").tobytes() + bytes([3, 7] * 3))
    data = split_source(read_vision("MNIST", str(tmp_path)), SplitPlan(), None, 0)
    assert data.classes == ["3", "7"]
    assert np.array_equal(data.test.inputs, images[:, None])


@pytest.mark.parametrize(
    ("dataset", "place"), [("FashionMNIST", "t10k-images-idx3-ubyte.*FashionMNIST/raw"), ("CIFAR100", "100-python.tar")]
)
def test_a_failed_download_says_where_the_files_go(dataset, place, tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise urllib.error.URLError("no network")

    monkeypatch.setattr("urllib.request.urlopen", offline)
    with pytest.raises(InputError, match=place):
        read_vision(dataset, str(tmp_path))
