import copy
import math

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import responsible_step
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from rs_lightning import EmpiricalHead, ResponsibleHead, SoftmaxHead
from rs_lightning.heads.memory import auto_memory

COUNTS = [60.0, 25.0, 10.0, 5.0]
HEADS = {
    "softmax": lambda prior=COUNTS: SoftmaxHead(4, prior=prior),
    "empirical": lambda prior=COUNTS: EmpiricalHead(4, prior=prior),
    "auto": lambda prior=COUNTS: ResponsibleHead(4, 4, prior=prior),
    "published": lambda prior=COUNTS: ResponsibleHead(4, 16, prior=prior, memory=0),
    "solved": lambda prior=COUNTS: ResponsibleHead(4, math.inf, prior=prior, memory=0),
    "solved-auto": lambda prior=COUNTS: ResponsibleHead(4, math.inf, prior=prior),
}
every_head = pytest.mark.parametrize("make", HEADS.values(), ids=HEADS)


def state(head):
    return copy.deepcopy(head.state_dict())


def value_and_gradient(function, logits, labels):
    logits = logits.clone().requires_grad_()
    output = function(logits)
    cross_entropy(output, labels).backward()
    return output.detach(), logits.grad


def compare_with_oracle(head, logits, labels, mask=None, steps=None):
    start = head.prior.clone()
    count = labels.numel() if mask is None else int(mask.sum())
    memory = auto_memory(head.memory_state, start, count) if head.memory == "auto" else (head.memory,) * 2

    def plain(values):
        return responsible_step(values, start, steps or head.iterations, *memory, mask=mask)

    tolerance = {"rtol": 1e-4, "atol": 1e-6} if steps else {"rtol": 1e-8, "atol": 1e-10}
    _, batch_prior, following = plain(logits)
    expected = value_and_gradient(lambda values: plain(values)[0], logits, labels)
    assert_close(value_and_gradient(lambda values: head(values, mask=mask), logits, labels), expected, **tolerance)
    assert_close(head.batch_prior, batch_prior, **tolerance)
    assert_close(head.prior, following if head.persist else start, **tolerance)


@pytest.mark.parametrize("iterations", [1, 2, 7])
@pytest.mark.parametrize("memory", [0, 25, "auto"])
@pytest.mark.parametrize("persist", [True, False])
def test_values_gradients_and_state_match_the_plain_formula(iterations, memory, persist, device):
    head = ResponsibleHead(4, iterations, prior=COUNTS, memory=memory, persist=persist).double().to(device)
    for size in (32, 5, 1, 17):
        logits = 2 * torch.randn(size, 4, dtype=torch.float64, device=device)
        compare_with_oracle(head, logits, torch.randint(4, (size,), device=device))


def test_auto_memory_matches_the_plain_formula_once_batches_differ():
    head = ResponsibleHead(4, 3, prior=COUNTS).double()
    for batch in range(200):
        logits = torch.randn(64, 4, dtype=torch.float64) + 5 * torch.eye(4)[batch % 4]
        head(logits)
    compare_with_oracle(head, logits, torch.randint(4, (64,)))
    assert head.batch_prior[3] > 0.5 > head.prior[3]


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.sampled_from([0, 10, "auto"]), st.integers(0, 99))
def test_any_shape_and_mask_match_the_plain_formula(shape, memory, seed):
    torch.manual_seed(seed)
    mask = torch.rand(shape) < 0.7
    mask.view(-1)[0] = True
    labels = torch.randint(4, shape).masked_fill(~mask, -100)
    logits = torch.randn(shape[0], 4, *shape[1:], dtype=torch.float64)
    compare_with_oracle(ResponsibleHead(4, 3, memory=memory).double(), logits, labels, mask)


@pytest.mark.parametrize("memory", [0, 20])
def test_infinite_iterations_are_the_limit_of_finite_ones(memory, device):
    labels = torch.arange(40, device=device) % 4
    logits = torch.randn(40, 4, dtype=torch.float64, device=device) + 3 * torch.eye(4, device=device)[labels]
    head = ResponsibleHead(4, math.inf, prior=COUNTS, memory=memory).double().to(device)
    compare_with_oracle(head, logits, labels, torch.arange(40, device=device) > 2, steps=300)


def test_many_classes():
    logits = torch.randn(203, 600, dtype=torch.float64)
    head = ResponsibleHead(600, 3, memory=50).double()
    compare_with_oracle(head, logits, torch.randint(600, (203,)), torch.rand(203) < 0.9)


@pytest.mark.parametrize("iterations", [1, 4, math.inf])
def test_without_the_gradient_the_prior_is_a_constant(iterations):
    labels = torch.arange(40) % 4
    logits = torch.randn(40, 4, dtype=torch.float64) + 3 * torch.eye(4)[labels]
    head, exact = (ResponsibleHead(4, iterations, prior=COUNTS, memory=5, gradient=g).double() for g in (False, True))
    _, mix, _ = responsible_step(logits, head.prior, min(iterations, 300), 5, 5)
    expected = value_and_gradient(lambda values: values + mix.log(), logits, labels)
    assert_close(value_and_gradient(head, logits, labels), expected, rtol=1e-4, atol=1e-6)
    assert not torch.allclose(value_and_gradient(exact, logits, labels)[1], expected[1], atol=1e-4)
    assert_close(state(head), state(exact))


def test_gradcheck():
    head = ResponsibleHead(4, 3, prior=COUNTS, memory=2, persist=False).double()
    assert torch.autograd.gradcheck(head, torch.randn(6, 4, dtype=torch.float64, requires_grad=True))


def test_no_steps_is_the_empirical_head():
    logits = torch.randn(8, 4)
    head = ResponsibleHead(4, 0, prior=COUNTS)
    expected = logits + (torch.tensor(COUNTS) / 100).log()
    assert_close((head(logits), head(logits), EmpiricalHead(4, prior=COUNTS)(logits)), (expected,) * 3)


@every_head
def test_unbatched_logits(make):
    logits = torch.randn(4)
    assert_close(make()(logits), make()(logits[None])[0])


@every_head
def test_eval_mode_only_reads(make):
    head, logits = make(), torch.randn(16, 4)
    head(logits)
    before = state(head.eval())
    assert_close(head(logits)[:1], head(logits[:1]))
    assert_close(head(logits).softmax(1), head.for_prior(logits, head.prior).softmax(1))
    assert_close(state(head), before, rtol=0, atol=0)


@every_head
def test_the_state_dict_is_the_whole_state(make):
    head, other, logits = make(), make([1, 1, 0, 1]), torch.randn(16, 4)
    head(torch.randn(16, 4))
    other.load_state_dict(head.state_dict())
    clone = copy.deepcopy(head)
    for twin in (other, clone):
        assert_close(twin.batch_prior, head.batch_prior)
        assert_close(twin.for_prior(logits, "uniform"), head.for_prior(logits, "uniform"))
    assert_close((other(logits), clone(logits)), (head(logits),) * 2)


def test_for_prior_is_bayes_rule():
    likelihood, trained, wanted = torch.rand(8, 4), torch.tensor(COUNTS) / 100, torch.tensor([1.0, 2, 3, 4])
    posterior = likelihood * wanted / (likelihood @ wanted)[:, None]
    assert_close(HEADS["softmax"]().for_prior((likelihood * trained).log(), wanted).softmax(1), posterior)
    assert_close(HEADS["empirical"]().for_prior(likelihood.log(), wanted.numpy()).softmax(1), posterior)
    assert_close(HEADS["auto"]().for_prior(likelihood.log(), wanted.tolist()).softmax(1), posterior)


@every_head
@pytest.mark.parametrize("case", ["one", "absent", "huge", "impossible"])
def test_hard_batches_stay_finite(make, case, device):
    head = make([5, 3, 2, 0]).to(device)
    for _ in range(5):
        logits, labels = torch.randn(1 if case == "one" else 8, 4), torch.randint(2, (1 if case == "one" else 8,))
        if case == "absent":
            logits[:, 1:] = -200
        if case == "huge":
            logits = 1e4 * logits.sign()
        if case == "impossible":
            logits[:, 2] = -math.inf
        output, gradient = value_and_gradient(head, logits.to(device), labels.to(device))
        assert torch.equal(output.isfinite().cpu(), logits.isfinite())
        assert torch.equal(output.isneginf().cpu(), logits.isneginf())
        assert gradient.isfinite().all()
        assert float(head.prior.sum()) == pytest.approx(1)


@every_head
def test_a_class_absent_from_training_never_wins(make):
    head = make([5, 3, 2, 0])
    head(torch.randn(8, 4))
    for prior in ("uniform", [1, 1, 1, 9]):
        assert head.for_prior(torch.tensor([[0.0, 0, 0, 1e4]]), prior).softmax(1)[0, 3] == 0


def test_counts_by_label():
    assert EmpiricalHead(3, prior={2: 3, 0: 1}).prior.tolist() == [0.25, 0, 0.75]


def test_a_uniform_start_still_knows_absent_classes():
    head = ResponsibleHead(3, prior=[9, 1, 0], init="uniform")
    assert_close(head.prior, torch.tensor([0.5, 0.5, 0]))
    assert head.for_prior(torch.zeros(1, 3), "uniform")[0, 2] == -math.inf


@every_head
def test_unusable_batches_leave_the_state(make, device):
    head, logits = make().to(device), torch.randn(8, 4, device=device)
    head(logits)
    before = state(head)
    head(logits.index_fill(0, torch.tensor([3], device=device), math.nan))
    head(logits[:0])
    nothing = torch.zeros(8, dtype=torch.bool, device=device)
    output, gradient = value_and_gradient(lambda values: head(values, mask=nothing), logits, nothing.long())
    assert output.isfinite().all()
    assert gradient.isfinite().all()
    assert_close(state(head), before, rtol=0, atol=0)


@pytest.mark.parametrize("padding", [math.nan, -math.inf, 1e30])
def test_masked_samples_may_hold_anything(padding):
    logits = torch.randn(8, 4)
    padded = torch.cat([logits, torch.full((2, 4), padding)])
    labels = torch.randint(4, (8,))
    masked = value_and_gradient(lambda a: HEADS["published"]()(a, mask=torch.arange(10) < 8)[:8], padded, labels)
    output, gradient = value_and_gradient(HEADS["published"](), logits, labels)
    assert_close(masked, (output, torch.cat([gradient, torch.zeros(2, 4)])))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ResponsibleHead(4, -1), "iterations"),
        (lambda: ResponsibleHead(4, 1.5), "iterations"),
        (lambda: ResponsibleHead(4, math.nan), "iterations"),
        (lambda: ResponsibleHead(4, memory=-1), "memory"),
        (lambda: ResponsibleHead(4, memory="atuo"), "memory"),
        (lambda: ResponsibleHead(0), "num_classes"),
        (lambda: EmpiricalHead(4, prior=[1, 2]), "bincount"),
        (lambda: EmpiricalHead(2, prior=[1, -2]), "negative"),
        (lambda: EmpiricalHead(2, prior=pd.Series([0, 1, 1]).value_counts()), "sort_index"),
        (lambda: EmpiricalHead(2, prior=None), "counts"),
        (lambda: SoftmaxHead(4).for_prior(torch.zeros(1, 4), "uniform"), "prior=training_label_counts"),
        (lambda: ResponsibleHead(4).for_prior(torch.zeros(1, 4), "even"), "uniform"),
        (lambda: ResponsibleHead(4)(torch.zeros(2, 7, 4)), "dim 1"),
        (lambda: ResponsibleHead(4)(torch.zeros(2, 4), mask=torch.ones(2)), "boolean"),
        (lambda: ResponsibleHead(4)(torch.zeros(2, 4), mask=torch.ones(2, 4) > 0), "shaped like the labels"),
    ],
)
def test_bad_arguments(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
