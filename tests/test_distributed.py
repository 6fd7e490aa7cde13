"""Real processes over gloo, compared with one process on the joined batch. Agreement between ranks proves nothing."""

import math
import os

import pytest
import torch
import torch.distributed as dist
from fitting import COUNTS, LR, assert_state, classifier, loader, network, plain_fit, problem, trainer
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import FSDPStrategy
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch.utils.data import DataLoader

from rs_lightning import ResponsibleHead
from rs_lightning.heads import BatchCountsHead
from rs_lightning.numerics import ranks as summing
from rs_lightning.training import evaluation

pytestmark = pytest.mark.slow


def as_rank(rank, function, port, ranks, arguments):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, LOCAL_RANK=str(rank), NODE_RANK="0")
    function(rank, *arguments)
    if dist.is_initialized():
        dist.destroy_process_group()


def on_ranks(function, *arguments, ranks=2):
    port = str(find_free_network_port())
    method = "spawn" if torch.cuda.is_available() else "fork"  # CUDA does not survive a fork
    torch.multiprocessing.start_processes(as_rank, (function, port, ranks, arguments), ranks, start_method=method)


def own_loop(rank, kind, options, wrapping):
    x, y = problem(12)
    # Per step: where the batch is cut between the ranks, and which of its samples count.
    everything, index = torch.ones(12, dtype=torch.bool), torch.arange(12)
    steps = [(6, None), (9, everything), (5, index >= 5), (12, None), (6, ~everything), (4, index % 3 > 0)]

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.head = network(), kind(3, prior=COUNTS, **options)

        def forward(self, x, y, mask):
            return self.head(self.layer(x), mask=mask, target=y)

    def train(model, call, ranks):
        for cut, mask in steps:
            mine = slice(None) if ranks == 1 else (slice(cut), slice(cut, None))[rank]
            labels = y if mask is None else y.masked_fill(~mask, -100)
            model.zero_grad()
            output = call(x[mine], labels[mine], None if mask is None else mask[mine])
            loss = cross_entropy(output, labels[mine], reduction="sum") / (labels >= 0).sum().clamp_min(1)
            (ranks * loss).backward()
            if ranks > 1:
                dist.all_reduce(loss := loss.detach())
            gradient = model.layer.weight.grad
            gradient = gradient.full_tensor() if hasattr(gradient, "full_tensor") else gradient
            yield loss.detach(), gradient.clone(), model.head.prior.clone(), model.head.batch_prior.clone()

    alone = Model()
    expected = list(train(alone, alone, 1))
    dist.init_process_group("gloo", rank=rank, world_size=2)
    model = Model()
    if wrapping == "fsdp":
        wrapped = fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    else:
        if wrapping == "compiled":
            model.head.compile(backend="aot_eager", fullgraph=True)
            del steps[1:], expected[1:]  # each new shape compiles again
        wrapped = nn.parallel.DistributedDataParallel(model)
    assert_close(list(train(model, wrapped, 2)), expected)


@pytest.mark.parametrize(
    ("kind", "options", "wrapping"),
    [
        (ResponsibleHead, {"iterations": 4, "memory": 0}, "ddp"),
        (ResponsibleHead, {"iterations": 4}, "ddp"),
        (ResponsibleHead, {"iterations": 4, "memory": 5, "gradient": False}, "ddp"),
        (ResponsibleHead, {"iterations": math.inf, "memory": 5}, "ddp"),
        (ResponsibleHead, {"iterations": 2, "memory": 5}, "compiled"),
        (ResponsibleHead, {"iterations": 4, "memory": 5}, "fsdp"),
        (BatchCountsHead, {}, "ddp"),
    ],
)
def test_a_users_own_loop_equals_one_process(kind, options, wrapping):
    on_ranks(own_loop, kind, options, wrapping)


def count_backward_sums(rank):
    dist.init_process_group("gloo", rank=rank, world_size=2)
    calls, all_reduce = [], dist.all_reduce
    dist.all_reduce = lambda *arguments: calls.append(all_reduce(*arguments))
    for iterations in (4, math.inf):
        for gradient in (True, False):
            output = ResponsibleHead(3, iterations, gradient=gradient)(torch.randn(8, 3, requires_grad=True))
            calls.clear()
            output.sum().backward()
            assert bool(calls) == gradient


def test_without_the_gradient_the_backward_pass_sums_nothing_over_ranks():
    on_ranks(count_backward_sums)


def fit_and_validate(rank):
    batches = [(x, y.masked_fill(torch.arange(12) < 4 * (index % 2), -100)) for index, (x, y) in enumerate(loader())]
    mine = [(x[:4], y[:4]) if rank == 0 else (x[4:], y[4:]) for x, y in batches]  # uneven, and at times wholly masked
    options = {"devices": 2, "strategy": "ddp", "plugins": LightningEnvironment()}
    model = classifier()
    trainer(use_distributed_sampler=False, **options).fit(model, DataLoader(mine, batch_size=None))
    assert_state(model, plain_fit(batches)[-1])
    for size in (1, 5, 24):
        trainer(**options).validate(model, loader(size, 2), verbose=False)
        x, y = problem(size)
        assert model.scores["val"]["trained"]["support"].tolist() == y.bincount(minlength=3).tolist()
        assert_close(model.scores["val"]["trained"]["nll"].float(), cross_entropy(model.eval()(x), y))


def test_the_classifier_equals_one_process_and_counts_each_sample_once():
    on_ranks(fit_and_validate)


def forced_collectives():
    """A group of one has nothing to sum, so its collectives would never run. Gives the list of their devices."""
    devices, all_reduce = [], dist.all_reduce
    summing.has_peers = evaluation.has_peers = dist.is_initialized

    def noted(values, *arguments, **options):
        devices.append(values.device.type)
        return all_reduce(values, *arguments, **options)

    dist.all_reduce = noted
    return devices


def heads_in_a_group_of_one(rank, device):
    def outcomes():
        for kind, options in (
            (ResponsibleHead, {}),
            (ResponsibleHead, {"iterations": math.inf}),
            (BatchCountsHead, {}),
        ):
            x, y = (part.to(device) for part in problem())
            layer, head = network().to(device), kind(3, prior=COUNTS, **options).to(device)
            cross_entropy(head(layer(x), target=y), y).backward()
            yield layer.weight.grad, head.batch_prior

    expected, summed = list(outcomes()), forced_collectives()
    dist.init_process_group("nccl" if device == "cuda" else "gloo", rank=rank, world_size=1)
    for found, alone in zip(outcomes(), expected, strict=True):
        assert_close(found, alone)
        assert set(summed) == {device}
        summed.clear()


def test_collectives_forced_on_one_device_change_nothing(device):
    on_ranks(heads_in_a_group_of_one, device, ranks=1)


def fit_on_gpus(rank, strategy, precision, tolerance, count):
    summed = forced_collectives()
    strategy = FSDPStrategy() if strategy == "fsdp" else strategy
    options = {"accelerator": "cuda", "devices": count, "precision": precision, "use_distributed_sampler": False}
    fit = trainer(strategy=strategy, plugins=LightningEnvironment(), **options)
    mine = [(x[rank::count], y[rank::count]) for x, y in loader()]
    fit.fit(model := classifier(lr=LR), DataLoader(mine, batch_size=None), loader())
    assert "cuda" in summed
    assert model.head.prior.dtype == torch.float32
    assert_close(model.head.prior.cpu().double(), plain_fit(loader())[-1][2], rtol=0, atol=tolerance)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("strategy", "precision", "tolerance"),
    [("ddp", "32-true", 1e-5), ("fsdp", "32-true", 1e-5), ("fsdp", "bf16-mixed", 0.01)],
)
def test_nccl_on_the_gpus_at_hand(strategy, precision, tolerance):
    count = min(2, torch.cuda.device_count())
    on_ranks(fit_on_gpus, strategy, precision, tolerance, count, ranks=count)
