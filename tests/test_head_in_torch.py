"""The head under torch's own features. Each would fail silently, so each is compared with the plain formula."""

import copy
import math

import pytest
import torch
from oracle import responsible_step
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from rs_lightning import EmpiricalHead, ResponsibleHead, SoftmaxHead

COUNTS = [70.0, 25.0, 5.0]


def batches(count, device="cpu", size=16):
    return [(torch.randn(size, 3, device=device), torch.randint(3, (size,), device=device)) for _ in range(count)]


def expected_orbit(data, memory=5):
    """For each batch, the gradient in the logits and the next π₀."""
    prior = torch.tensor(COUNTS, device=data[0][0].device) / 100
    for logits, labels in data:
        logits = logits.double().requires_grad_()
        output, _, prior = responsible_step(logits, prior, 4, memory, memory)
        yield torch.autograd.grad(cross_entropy(output, labels), logits)[0].float(), prior.float()


def make_head(device="cpu", memory=5):
    return ResponsibleHead(3, 4, prior=COUNTS, memory=memory).to(device)


def check_orbit(call, head, data):
    for (logits, labels), expected in zip(data, expected_orbit(data), strict=True):
        logits = logits.clone().requires_grad_()
        cross_entropy(call(logits), labels).backward()
        assert_close((logits.grad, head.prior), expected)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.usefixtures("fresh_compiler")
def test_compiled_whole():
    head = make_head()
    check_orbit(torch.compile(head, backend="aot_eager", fullgraph=True), head, batches(3))


@pytest.mark.usefixtures("fresh_compiler")
def test_compiled_with_auto_memory_a_mask_and_changing_sizes():
    head, eager = make_head(memory="auto"), make_head(memory="auto")
    compiled = torch.compile(head, backend="aot_eager", fullgraph=True, dynamic=True)
    for size in (8, 13):
        logits, mask = torch.randn(size, 3, requires_grad=True), torch.arange(size) > 1
        gradients = [torch.autograd.grad(f(logits, mask=mask).square().sum(), logits) for f in (compiled, eager)]
        assert_close(*gradients)
    assert_close(head.state_dict(), eager.state_dict())


@pytest.mark.usefixtures("fresh_compiler")
def test_the_fixed_point_is_solved_outside_the_graph_and_compiled_once():
    head, eager = (ResponsibleHead(3, math.inf, prior=COUNTS, memory=5) for _ in range(2))
    compiled = torch.compile(head, backend="aot_eager")
    for step, (logits, labels) in enumerate(batches(3)):
        logits.requires_grad_()
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            gradients = [torch.autograd.grad(cross_entropy(f(logits), labels), logits) for f in (compiled, eager)]
        assert_close(*gradients)
    assert_close(head.state_dict(), eager.state_dict())


@pytest.mark.cuda
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled_for_a_gpu(mode):
    head = make_head("cuda")
    check_orbit(torch.compile(head, mode=mode, fullgraph=True), head, batches(6, "cuda"))


@pytest.mark.cuda
@pytest.mark.parametrize("memory", [5, "auto"])
def test_the_prior_advances_in_cuda_graph_replays(memory):
    head, eager, data = make_head("cuda", memory), make_head("cuda", memory), batches(4, "cuda")
    logits, labels = data[0][0].clone().requires_grad_(), data[0][1].clone()

    def step(module):
        return torch.autograd.grad(cross_entropy(module(logits), labels), logits)[0]

    with torch.cuda.stream(torch.cuda.Stream()):
        step(copy.deepcopy(head))
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        gradient = step(head)
    for new_logits, new_labels in data:
        logits.data.copy_(new_logits)
        labels.copy_(new_labels)
        graph.replay()
        assert_close((gradient, head.prior), (step(eager), eager.prior))


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("memory", [0, "auto"])
@pytest.mark.parametrize("masked", [False, True])
def test_no_value_is_read_on_the_host(device, memory, masked):
    """A meta tensor has no values, so any read raises. On a GPU, so does any synchronisation."""
    head, logits = make_head(device, memory), torch.randn(8, 3, device=device, requires_grad=True)
    mask = torch.ones(8, dtype=torch.bool, device=device) if masked else None
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        head(logits, mask=mask).sum().backward()
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    assert logits.grad.shape == (8, 3)


def test_further_steps_allocate_vectors_only():
    def allocated(iterations):
        storages = {}

        class Watch(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                result = function(*args, **(kwargs or {}))
                if isinstance(result, torch.Tensor):
                    storages[result.untyped_storage().data_ptr()] = result
                return result

        with Watch():
            ResponsibleHead(300, iterations)(torch.randn(200, 300, requires_grad=True)).sum().backward()
        return sum(tensor.untyped_storage().nbytes() for tensor in storages.values()) / 4

    assert allocated(21) - allocated(1) < 20 * 10 * (200 + 300)


def test_two_forward_passes_before_one_backward():
    head, data = make_head(), batches(2)
    inputs = [logits.clone().requires_grad_() for logits, _ in data]
    sum(cross_entropy(head(logits), labels) for logits, (_, labels) in zip(inputs, data, strict=True)).backward()
    assert_close([logits.grad for logits in inputs], [gradient for gradient, _ in expected_orbit(data)])


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    head, data = make_head(), batches(2)
    check_orbit(lambda logits: head(checkpoint(lambda a: a.exp().log(), logits, use_reentrant=reentrant)), head, data)
    output = checkpoint(head, data[0][0].requires_grad_(), use_reentrant=reentrant)
    with pytest.raises(RuntimeError, match="Checkpoint the backbone only"):
        cross_entropy(output, data[0][1]).backward()


@pytest.mark.usefixtures("fresh_compiler")
def test_compiled_checkpointing_around_the_head_is_right_or_refused():
    """Which of the two depends on whether this version of the compiler recomputes the head."""
    head = make_head()
    compiled = torch.compile(lambda a: checkpoint(head, a, use_reentrant=False), backend="aot_eager")
    try:
        check_orbit(compiled, head, batches(2))
    except RuntimeError as error:
        if "Checkpoint the backbone only" not in str(error):
            raise


def test_a_second_derivative_is_refused():
    logits, labels = batches(1)[0]
    (gradient,) = torch.autograd.grad(
        cross_entropy(make_head()(logits.requires_grad_()), labels), logits, create_graph=True
    )
    with pytest.raises(RuntimeError, match="twice"):
        gradient.square().sum().backward()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("how", ["cast", "autocast"])
def test_half_precision_keeps_small_updates(dtype, how, device):
    head, logits = make_head(device, 1e5), torch.randn(16, 3, device=device).to(dtype).requires_grad_()
    start = head.prior.clone()
    if how == "cast":
        head.to(dtype)
    with torch.autocast(device, dtype, enabled=how == "autocast"):
        output = head(logits)
        output.float().square().sum().backward()
    assert (output.dtype, logits.grad.dtype, head.prior.dtype) == (dtype, dtype, torch.float32)
    moved = responsible_step(logits, start, 4, 1e5, 1e5)[2].float() - start
    assert_close(head.prior - start, moved, rtol=0.01, atol=2e-7)


def test_a_step_in_inference_mode_leaves_the_head_usable():
    head = make_head()
    fresh = copy.deepcopy(head.state_dict())
    with torch.inference_mode():
        head(torch.randn(8, 3))
    head.load_state_dict(fresh)
    check_orbit(head, head, batches(2))


@pytest.mark.parametrize("kind", [SoftmaxHead, EmpiricalHead, ResponsibleHead])
def test_meta_device_initialisation(kind):
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(2, 3), kind(3, prior=COUNTS))
    assert model[1].prior.is_meta
    assert_close(model.to_empty(device="cpu")[1].state_dict(), kind(3, prior=COUNTS).state_dict())


@pytest.mark.parametrize("kind", [SoftmaxHead, EmpiricalHead, ResponsibleHead])
def test_export(kind):
    class Deployed(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = kind(3, prior=COUNTS)

        def forward(self, logits):
            return self.head(logits), self.head.for_prior(logits, "uniform")

    model, logits = Deployed().eval(), torch.randn(9, 3)
    program = torch.export.export(model, (torch.randn(4, 3),), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert_close(program.module()(logits), model(logits))


def test_state_moves_between_heads_whose_logits_mean_the_same():
    responsible, empirical, logits = make_head(), EmpiricalHead(3, prior=[1, 1, 1]), torch.randn(8, 3)
    responsible(logits)
    empirical.load_state_dict(responsible.state_dict())
    back = ResponsibleHead(3, math.inf)
    back.load_state_dict(empirical.state_dict())
    assert_close((empirical(logits), back.eval()(logits)), (responsible.eval()(logits),) * 2)


@pytest.mark.parametrize("strict", [True, False])
def test_state_does_not_move_between_softmax_and_the_others(strict):
    softmax = SoftmaxHead(3, prior=COUNTS)
    for source, target in ((softmax, make_head()), (make_head(), softmax)):
        with pytest.raises(ValueError, match="different meanings"):
            target.load_state_dict(source.state_dict(), strict=strict)


def test_a_loaded_softmax_head_knows_whether_it_has_a_prior():
    head = SoftmaxHead(3)
    head.load_state_dict(SoftmaxHead(3, prior=COUNTS).state_dict())
    assert head.for_prior(torch.zeros(1, 3), "uniform").argmax() == 2
