"""The rule behind memory="auto"."""

import math

import pytest
import torch
from oracle import exact_log_likelihoods, responsible_step

from rs_lightning.heads.memory import auto_memory
from rs_lightning.heads.responsible import ResponsibleHead
from rs_lightning.numerics.mix import FLOOR


def long_tail(num_classes, ratio):
    shares = ratio ** -torch.linspace(0, 1, num_classes)
    return shares / shares.sum()


def feed(head, shares, batches, size):
    """Train on exact likelihoods, and return π₀ after each batch."""
    orbit = []
    for batch in exact_log_likelihoods(shares, batches * size)[0].split(size):
        head(batch)
        orbit.append(head.prior.clone())
    return torch.stack(orbit)


def worst_factor(estimate, truth):
    return (estimate / truth).log().abs().max().exp().item()


def memory_of(head, size):
    return auto_memory(head.memory_state, head.prior, size)[0].item()


def visit_sites(head, mixes, batches, size):
    for step in range(batches):
        feed(head, mixes[step % len(mixes)], 1, size)


@pytest.mark.parametrize("num_classes", [2, 5, 10])
def test_small_batches_keep_a_rare_class(num_classes):
    shares = long_tail(num_classes, 1000)
    head = ResponsibleHead(num_classes, 4, prior=shares)
    assert worst_factor(feed(head, shares, 2000, 8), shares) < 1.5
    assert worst_factor(head.batch_prior, shares) < 1.5


@pytest.mark.parametrize(("size", "batches", "ratio"), [(128, 800, 1000), (8, 1500, 30), (20_000, 100, 1000)])
def test_finds_the_mix_without_counts(size, batches, ratio):
    shares = long_tail(5, ratio)
    assert worst_factor(feed(ResponsibleHead(5, 4), shares, batches, size)[-1], shares) < 1.6


def test_wrong_counts_are_corrected():
    shares = torch.tensor([0.7, 0.3])
    assert worst_factor(feed(ResponsibleHead(2, prior=[3, 7]), shares, 2000, 64)[-1], shares) < 1.1


def test_a_class_that_stops_appearing_fades_slowly():
    orbit = feed(ResponsibleHead(3, 4), torch.tensor([0.5, 0.5, 0.0]), 500, 16)
    assert 1 / (500 * 16) < orbit[-1, 2] < 0.01


@pytest.mark.parametrize("size", [1, 16, 4096])
def test_shuffled_batches_share_one_mix(size):
    shares = long_tail(5, 100)
    head = ResponsibleHead(5, 4, prior=shares)
    feed(head, shares, 250, size)
    assert worst_factor(head.batch_prior, head.prior) < 1.01


@pytest.mark.parametrize("knows_counts", [True, False])
def test_each_site_gets_its_own_mix_until_batches_are_shuffled_again(knows_counts):
    mixes = [torch.tensor([0.8, 0.15, 0.05]).roll(shift) for shift in range(3)]
    overall = sum(mixes) / 3
    head = ResponsibleHead(3, 4, prior=overall if knows_counts else None)
    visit_sites(head, mixes, 300, 128)
    for mix in mixes:
        logits, labels = exact_log_likelihoods(mix, 128)
        head(logits)
        assert torch.allclose(head.batch_prior, labels.bincount(minlength=3) / 128, atol=0.04)
    assert worst_factor(head.prior, overall) < 1.25
    feed(head, overall, 150, 128)
    assert memory_of(head, 128) > 1000


def test_an_untrained_networks_bias_does_not_lower_the_memory():
    head = ResponsibleHead(3, 4, prior=[98, 1, 1])
    for _ in range(55):
        head(torch.tensor([0.0, 9.0, 0.0]).expand(4096, 3))
    assert memory_of(head, 4096) > 100 * 4096


def test_one_image_of_a_million_pixels_barely_moves_the_prior():
    shares = torch.tensor([0.9, 0.099, 0.001])
    head = ResponsibleHead(3, 4, prior=shares)
    background = torch.tensor([30.0, 0.0, 0.0]).view(1, 3, 1, 1)
    for _ in range(150):
        head(background.expand(1, 3, 32, 32))
    before = head.prior.clone()
    assert head(background.expand(1, 3, 1000, 1000)).isfinite().all()
    assert worst_factor(head.prior, before) < 1.003
    assert 1 / 40 < head.batch_prior[1] / before[1] < 1 / 20


def test_thousands_of_classes():
    shares = long_tail(3000, 500)
    head = ResponsibleHead(3000, 4, prior=shares)
    for _ in range(250):
        labels = torch.multinomial(shares, 32, replacement=True)
        head(torch.zeros(32, 3000).scatter_(1, labels[:, None], 30.0))
    assert worst_factor(head.prior, shares) < 1.1
    assert worst_factor(head.batch_prior, shares) < 1.1


def test_one_class():
    head = ResponsibleHead(1, 4)
    for _ in range(200):
        logits = torch.randn(3, 1)
        assert torch.allclose(head(logits), logits, atol=1e-5)
    assert head.memory_state.isfinite().all()


def test_a_class_without_examples_stays_at_the_floor_and_holds_no_other_back():
    head = ResponsibleHead(3, 4, prior=[1, 1, 0], init="uniform")
    orbit = feed(head, torch.tensor([0.9, 0.1, 0.0]), 300, 64)
    assert orbit[:, 2].max() < 2 * FLOOR
    assert worst_factor(head.prior[:2], torch.tensor([0.9, 0.1])) < 1.25


@pytest.mark.parametrize("iterations", [4, math.inf])
@pytest.mark.parametrize("spoiled", ["nan", "masked"])
def test_an_unusable_batch_leaves_the_state(iterations, spoiled):
    head = ResponsibleHead(3, iterations)
    head(torch.randn(8, 3))
    before = {name: value.clone() for name, value in head.state_dict().items()}
    if spoiled == "nan":
        head(torch.full((8, 3), math.nan))
    else:
        assert head(torch.randn(8, 3), mask=torch.zeros(8, dtype=torch.bool)).isfinite().all()
    torch.testing.assert_close(head.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("warm_up", [0, 150])
def test_the_head_follows_the_plain_formula_with_the_rules_constants(warm_up):
    head = ResponsibleHead(3, 4).double()
    visit_sites(head, [torch.tensor([0.9, 0.05, 0.05]), torch.tensor([0.05, 0.05, 0.9])], warm_up, 64)
    assert (memory_of(head, 64) < 8) == bool(warm_up)
    logits = torch.randn(64, 3, dtype=torch.float64, requires_grad=True)
    labels = torch.randint(3, (64,))
    expected, _, following = responsible_step(
        logits, head.prior.clone(), 4, *auto_memory(head.memory_state, head.prior, 64)
    )
    output = head(logits)
    gradients = [torch.autograd.grad(torch.nn.functional.cross_entropy(y, labels), logits) for y in (output, expected)]
    torch.testing.assert_close(output, expected)
    torch.testing.assert_close(*gradients)
    torch.testing.assert_close(head.prior, following)
