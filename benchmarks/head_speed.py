"""The default head's cost: against cross-entropy, as sizes grow, in memory, and inside a training step."""

from collections.abc import Callable
from functools import partial

import torch
from printing import print_table
from timing import against_first, duration, parser
from torch import nn
from torch.nn.functional import cross_entropy
from torch.profiler import ProfilerActivity, profile

from rs_lightning import GroupedHead, ResponsibleHead, SoftmaxHead
from rs_lightning.backbones import ResNet32


def loss_and_gradient(
    shape: tuple[int, ...], steps: int | None, device: torch.device, compiled: bool = False, gradient: bool = True
) -> Callable[[], None]:
    """One forward and backward pass of the loss, after the head if it has `steps`."""
    logits = torch.randn(shape, device=device, requires_grad=True)
    labels = torch.randint(shape[1], shape[:1] + shape[2:], device=device)
    head: nn.Module = nn.Identity()
    if steps is not None:
        head = ResponsibleHead(shape[1], steps, prior=[1] * shape[1], gradient=gradient).to(device)

    def loss(logits: torch.Tensor) -> torch.Tensor:
        return cross_entropy(head(logits), labels)

    function = torch.compile(loss, fullgraph=True, dynamic=False) if compiled else loss

    def call() -> None:
        logits.grad = None
        function(logits).backward()

    return call


def against_cross_entropy(device: torch.device, shapes: list[tuple[int, ...]], compiled: bool = False) -> None:
    rows = []
    for shape in shapes:
        torch.compiler.reset()
        rivals = [loss_and_gradient(shape, steps, device, compiled) for steps in (None, 1, 4)]
        rivals.append(loss_and_gradient(shape, 4, device, compiled, gradient=False))
        plain, ratios = against_first(rivals, device, 3)
        rows.append([" × ".join(f"{n:,}" for n in shape), duration(plain), *(f"{ratio:.1f}×" for ratio in ratios)])
    print_table(["Logits" + ", compiled" * compiled, "Cross-entropy", "C = 1", "C = 4", "C = 4, no gradient"], rows)


def grouped(device: torch.device) -> None:
    rows = []
    for n, k, count in (
        (256, 2, 8),
        (256, 10, 8),
        (256, 1000, 8),
        (10_000, 5, 8),
        (100_000, 5, 8),
        (100_000, 5, 50_000),
    ):
        logits, labels = torch.randn(n, k, device=device, requires_grad=True), torch.randint(k, (n,), device=device)
        head, groups = GroupedHead(k, prior=[1] * k).to(device), torch.randint(count, (n,), device=device)

        def call(head=head, logits=logits, labels=labels, groups=groups) -> None:
            logits.grad = None
            cross_entropy(head(logits, groups=groups), labels).backward()

        base, (ratio,) = against_first([loss_and_gradient((n, k), 4, device), call], device, 3)
        rows.append([f"{n:,} × {k:,}", f"{count:,}", duration(base * ratio), f"{ratio:.1f}×"])
    print_table(["Logits", "Groups", "The grouped head, C = 4", "Over the responsible one"], rows)


def scaling(device: torch.device) -> None:
    rows = []
    for n, k, c in ((128, 100, 4), (256, 1000, 4), (4096, 2560, 4)):
        sizes = ((n, k, c), (10 * n, k, c), (n, 10 * k, c), (n, k, 10 * c))
        base, ratios = against_first([loss_and_gradient(size[:2], size[2], device) for size in sizes], device, 2, 3)
        rows.append([f"{n:,} × {k:,}, {c}", duration(base), *(f"{ratio:.1f}×" for ratio in ratios)])
    print_table(["From N × K, C", "Time", "Ten times N", "Ten times K", "Ten times C"], rows)


def peak_bytes(call: Callable[[], None], device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return int(torch.tensor([event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())]).cumsum(0).max())


def memory(device: torch.device) -> None:
    shape, steps = (1024, 8142), (None, 1, 4, 64)
    header = ["Peak memory over the logits' size", "Cross-entropy", *(f"C = {c}" for c in steps[1:])]
    peaks = [peak_bytes(loss_and_gradient(shape, c, device), device) / (4 * shape[0] * shape[1]) for c in steps]
    print_table(header, [["1,024 × 8,142", *(f"{peak:.2f}×" for peak in peaks)]])


def training_steps(device: torch.device) -> None:
    cases = [("ResNet-32, 128 images of 32 × 32", ResNet32((3, 32, 32), 10), (128, 3, 32, 32), 10, False)]
    if device.type == "cuda":
        from torchvision.models import resnet50

        cases.append(("ResNet-50, 256 images of 224 × 224, bfloat16", resnet50(), (256, 3, 224, 224), 1000, True))
    rows = []
    for name, network, shape, classes, mixed in cases:
        network.to(device, memory_format=torch.channels_last)
        images = torch.randn(shape, device=device).to(memory_format=torch.channels_last)
        batch = images, torch.randint(classes, shape[:1], device=device)
        optimizer = torch.optim.SGD(network.parameters(), 1e-3, momentum=0.9)
        heads = SoftmaxHead(classes), ResponsibleHead(classes, 4, prior=[1] * classes)
        rivals = [partial(step, network, head.to(device), optimizer, batch, mixed) for head in heads]
        if device.type == "cuda":  # several steps between waits, so that the host can run ahead as it does in training
            rivals = [lambda once=once: [once() for _ in range(5)] for once in rivals]
        plain, (ratio,) = against_first(rivals, device, 12 if device.type == "cuda" else 30)
        rows.append([name, duration(plain / (5 if device.type == "cuda" else 1)), f"{ratio:.3f}×"])
    print_table(["Training step", "Softmax head", "Responsible, C = 4"], rows)


def step(network: nn.Module, head: nn.Module, optimizer: torch.optim.Optimizer, batch: tuple, mixed: bool) -> None:
    optimizer.zero_grad()
    with torch.autocast(batch[0].device.type, torch.bfloat16, enabled=mixed):
        loss = cross_entropy(head(network(batch[0])), batch[1])
    loss.backward()
    optimizer.step()


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--small", action="store_true", help="only the smallest logits")
    options = arguments.parse_args()
    device = options.device
    torch.manual_seed(0)
    against_cross_entropy(device, [(128, 10), (256, 1000)])
    grouped(device)
    if options.small:
        return
    against_cross_entropy(device, [(1024, 8142), (8, 19, 256, 512), *[(4096, 8142)] * (device.type == "cuda")])
    memory(device)
    training_steps(device)
    scaling(device)
    if device.type == "cuda":  # last, since compiling takes an unknown time
        against_cross_entropy(device, [(4096, 8142)], compiled=True)


if __name__ == "__main__":
    main()
