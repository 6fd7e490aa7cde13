"""The grouped head against its formula, taken one group at a time."""

import numpy as np
import pytest
import torch
from fitting import trainer
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_1samp
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch.utils.data import DataLoader

from rs_lightning import Classifier, EmpiricalHead, GroupedHead, Head
from rs_lightning.data.group_batches import GroupBatches
from rs_lightning.data.groups import GroupIds
from rs_lightning.data.source import Split
from rs_lightning.data.units import joined
from rs_lightning.heads.trust import Rows, held_out_losses, paired_gain, refitted

COUNTS = [70.0, 25.0, 5.0]


def oracle(logits, groups, numbers, steps, mask=None):
    start = torch.tensor(COUNTS, dtype=logits.dtype) / 100
    trust, (sharpness, rows, share) = numbers[0], numbers[1:].exp()
    output = logits + start.log()
    for group in set(groups.tolist()) - set(range(-9, 0)):
        members = groups == group
        counted = logits[members if mask is None else members & mask]
        memory, mix = rows + share * len(counted), start
        for _ in range(steps):
            mix = ((sharpness * counted + mix.log()).softmax(1).sum(0) + memory * start) / (len(counted) + memory)
        output = output + members[:, None] * trust * (mix.log() - start.log())
    return output


def head_with(numbers=(0.7, 0.2, 0.5, -1.0), steps=3):
    head = GroupedHead(3, steps, prior=COUNTS)
    head.numbers.data = torch.tensor(numbers)
    return head


@given(st.integers(0, 2**31), st.integers(1, 30), st.integers(0, 5), st.booleans(), st.booleans())
def test_outputs_and_gradients_are_the_formulas(seed, size, steps, masked, training):
    torch.manual_seed(seed)
    logits, groups = 2 * torch.randn(size, 3).double(), torch.tensor([-1, -4, 0, 3, 10**12])[torch.randint(5, (size,))]
    mask, weights = torch.rand(size) < 0.7 if masked else None, torch.randn(size, 3).double()
    head = head_with(torch.randn(4).tolist(), steps).double().train(training)
    inputs = (logits.requires_grad_(), head.numbers)
    found, expected = head(logits, mask=mask, groups=groups), oracle(logits, groups, head.numbers, steps, mask)
    assert_close(found, expected, rtol=0, atol=1e-6)
    gradients = [
        torch.autograd.grad((each * weights).sum(), inputs, materialize_grads=True) for each in (found, expected)
    ]
    assert_close(*gradients, rtol=1e-5, atol=1e-6)


def test_without_groups_or_trust_it_is_the_empirical_head():
    logits, groups = torch.randn(9, 3), torch.arange(9) % 2
    expected = EmpiricalHead(3, prior=COUNTS)(logits)
    for found in (
        head_with()(logits),
        head_with()(logits, groups=-1 - groups),
        head_with((0.0, 1, 1, 1))(logits, groups=groups),
    ):
        assert_close(found, expected)
    assert head_with()(logits[:0], groups=groups[:0]).shape == (0, 3)


@pytest.mark.parametrize("per_pixel", [False, True])
def test_pixels_and_padding(per_pixel, device):
    logits, mask, head = torch.randn(4, 3, 2, 5), torch.rand(4, 2, 5) < 0.8, head_with()
    groups = torch.randint(3, (4, 2, 5)) if per_pixel else torch.tensor([5, 2, 5, 7])
    flat = groups.flatten() if per_pixel else groups.repeat_interleave(10)
    expected = oracle(logits.movedim(1, -1).flatten(0, -2), flat, head.numbers.detach(), 3, mask.flatten())
    padded = logits.masked_fill(~mask[:, None], torch.nan).to(device)
    found = head.to(device)(padded, mask=mask.to(device), groups=groups.to(device)).cpu()
    assert_close(found.movedim(1, -1)[mask], expected[mask.flatten()], rtol=0, atol=1e-5)


def test_an_impossible_class_keeps_the_gradients_finite():
    logits = torch.randn(6, 3).index_fill(1, torch.tensor([2]), -torch.inf).requires_grad_()
    head = GroupedHead(3, prior=[5, 5, 0])
    cross_entropy(head(logits, groups=torch.arange(6) % 2), torch.arange(6) // 3).backward()
    assert logits.grad.isfinite().all()
    assert head.numbers.grad.isfinite().all()


@pytest.mark.parametrize("how", ["autocast", "bfloat16", "compiled"])
def test_under_torchs_features(how, device):
    logits, groups, head = (
        torch.randn(600, 3).bfloat16().float(),
        torch.arange(600) % 2,
        head_with((0.5, 0.25, 0.5, -1.0)),
    )
    expected = oracle(logits.requires_grad_(), groups, head.numbers, 3)
    expected = expected, *torch.autograd.grad(expected[:, 0].sum(), logits)
    head, logits = head.to(device), logits.detach().to(device)
    if how == "bfloat16":
        head, logits = head.bfloat16(), logits.bfloat16()
    if how == "compiled":
        torch.compiler.reset()
        head = torch.compile(head, backend="aot_eager", fullgraph=True)
    with torch.autocast(device, torch.bfloat16, enabled=how == "autocast"):
        output = head(logits.requires_grad_(), groups=groups.to(device))
    assert output.dtype == logits.dtype
    found = output, *torch.autograd.grad(output[:, 0].sum(), logits)
    tolerance = 0.04 if how == "bfloat16" else 1e-5
    assert_close(found, expected, rtol=0, atol=tolerance, check_dtype=False, check_device=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: head_with()(torch.zeros(4, 3), groups=torch.zeros(4)), "integer ids"),
        (lambda: head_with()(torch.zeros(4, 3), groups=torch.arange(3)), r"shaped like the labels, \(4,\)"),
        (lambda: GroupedHead(3, float("inf"), prior=COUNTS), "whole number"),
        (lambda: GroupedHead(3, prior=None), "counts"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


class Own(Head):
    """A user's head that takes groups, with nothing but `forward`."""

    def __init__(self):
        super().__init__(3, COUNTS)
        self.inner = head_with()

    def forward(self, logits, *, mask=None, target=None, groups=None):
        return self.inner(logits, mask=mask, groups=groups)


@pytest.mark.parametrize("make", [head_with, Own, lambda: EmpiricalHead(3, prior=COUNTS)])
def test_a_classifier_gives_a_dicts_groups_to_a_head_that_takes_them(make):
    x, labels, groups = torch.randn(12, 4), torch.arange(12) % 3, torch.arange(12) // 4
    model = Classifier(nn.Linear(4, 3), make(), optimizer=torch.optim.SGD, lr=0.5)
    plain = isinstance(model.head, EmpiricalHead)
    weights = [each.detach().clone().requires_grad_() for each in (*model.backbone.parameters(), head_with().numbers)]

    def output():
        return oracle(x @ weights[0].T + weights[1], groups, weights[2], 0 if plain else 3)

    gradients = torch.autograd.grad(cross_entropy(output(), labels), weights)
    weights = [weight - 0.5 * gradient for weight, gradient in zip(weights, gradients, strict=True)]
    loader = DataLoader([{"x": x, "labels": labels, "groups": groups}], batch_size=None)
    trainer(max_epochs=1).fit(model, loader, loader)
    assert_close(model.eval()({"x": x, "groups": groups}), output(), rtol=0, atol=1e-5)
    assert model.scores["val"]["trained"]["nll"] == pytest.approx(cross_entropy(output(), labels).item(), abs=1e-5)


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=12), st.integers(2, 64), st.sampled_from(["shuffled", "ordered"])
)
def test_ranks_share_a_batch_by_groups_and_evaluation_sees_whole_ones(sizes, size, order):
    groups = np.repeat(np.arange(len(sizes)) - 1, sizes)
    split = Split(torch.arange(len(groups)), torch.zeros(len(groups), dtype=torch.long), groups)

    def batches(rank, world):
        loader = GroupBatches(split, size, lambda rows: rows, order, rank=rank, world_size=world)
        found = [grouped.inputs[0][labels >= 0].tolist() for grouped, labels in loader]
        assert len(found) == len(loader)
        return found

    alone = batches(0, 1)
    assert sorted(sum(alone, [])) == list(range(len(groups)))
    for whole, first, second in zip(alone, batches(0, 2), batches(1, 2), strict=True):
        assert sorted(first + second) == sorted(whole)
        assert set(groups[first]) & set(groups[second]) <= {-1}
    if order == "ordered":
        assert sum(len(set(groups[batch]) - {-1}) for batch in alone) == len(sizes) - 1


def test_ids_hold_across_files_and_units_join_groups():
    ids = GroupIds()
    assert ids(["b", "", "7", None]).tolist() == [0, -1, 1, -1]
    assert ids([7.0, "b ", "c", np.nan]).tolist() == [1, 0, 2, -1]
    units = joined(np.array([0, 0, 1, 2, -1, -1]), np.array([0, 1, 1, 2, 3, 4]))
    assert np.unique(units, return_inverse=True)[1].tolist() == [0, 0, 0, 1, 2, 3]


def shifted_rows(groups, size, *, concentration, drift=0.0):
    """True log-likelihoods of three Gaussians. `drift` moves each group's logits, and leaves its labels alone."""
    mixes = torch.distributions.Dirichlet(concentration * torch.tensor(COUNTS) / 100).sample([groups])
    labels, ids = (
        torch.multinomial(mixes, size, replacement=True).flatten(),
        torch.arange(groups).repeat_interleave(size),
    )
    logits = 1.5 * (1.5 * torch.eye(3)[labels] + torch.randn(len(labels), 3))
    return Rows(logits + drift * torch.randn(groups, 3)[ids], labels, ids)


@pytest.mark.parametrize(("concentration", "drift", "low", "high"), [(2, 0, 0.7, 2), (1e6, 1, -9, -0.5)])
def test_the_trust_follows_what_differs_between_groups(concentration, drift, low, high):
    """It may pass 1, to make up for the pull towards the training mix."""
    rows = shifted_rows(60, 60, concentration=concentration, drift=drift)
    assert low < refitted(GroupedHead(3, prior=COUNTS), rows).trust < high


def test_a_fit_that_overflows_keeps_the_numbers_that_it_began_with(monkeypatch):
    monkeypatch.setattr(torch.optim.LBFGS, "step", lambda self, _: self.param_groups[0]["params"][0].data.fill_(200))
    head = GroupedHead(3, prior=COUNTS)
    assert torch.equal(refitted(head, shifted_rows(12, 20, concentration=2)).numbers, head.numbers)


def test_groups_that_do_not_differ_seldom_pass():
    def passes(rows):
        plain, grouped = (held_out_losses(GroupedHead(3, steps, prior=COUNTS), rows) for steps in (0, 2))
        return paired_gain(plain - grouped, rows.groups).low > 0

    assert sum(passes(shifted_rows(10, 20, concentration=1e6)) for _ in range(20)) <= 1
    assert passes(shifted_rows(30, 40, concentration=2))


def test_equal_groups_get_students_interval_and_a_giant_one_proves_nothing():
    differences, groups = torch.randn(120) + 1, torch.arange(120) // 10
    found, expected = paired_gain(differences, groups), ttest_1samp(differences.view(12, 10).mean(1), 0)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval(), abs=1e-5)
    lopsided = torch.cat([torch.zeros(1000, dtype=torch.long), torch.arange(1, 12)])
    assert paired_gain((lopsided == 0).float(), lopsided).low < 0 < found.low
