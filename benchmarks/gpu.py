"""The CUDA tests and the figures that need a GPU, within eight minutes and with no download.

    python benchmarks/gpu.py --data FOLDER
    python benchmarks/gpu.py --device cpu --small    # to try the script itself

The long-tail recipes run if FOLDER holds cifar10.npz or cifar100.npz (x_train, y_train, x_test, y_test). Each part is
a process with a time limit that prints as it goes, so a failure loses nothing else. Recipes may need more --seconds.

`make gpu` runs this script. It installs nothing: ARGS= passes arguments, and PYTHON= names the interpreter.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import torch
from printing import print_table
from timing import parser

ROOT = Path(__file__).parents[1]
SECONDS = 460
MIXED, RETRAINED = "cifar10_lt_mixed", "cifar10_lt_retrained"  # the second starts from the first's network
# This clone serves without being installed.
ENVIRONMENT = os.environ | {"PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1", "WANDB_MODE": "offline"}
ENVIRONMENT["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def missing_packages() -> list[str]:
    """Of those that the parts import. A test skips itself without an extra, which would pass unnoticed."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    wanted = [*project["dependencies"], *extras["timm"], *extras["transformers"], *extras["onnx"]]
    wanted += ["pytest", "hypothesis", "polars"]
    installed = {re.sub(r"[_.]", "-", package.name.lower()) for package in distributions()}
    return [requirement for requirement in wanted if re.split("[<>]", requirement)[0] not in installed]


def together(parts: dict[str, Sequence[object]], seconds: float) -> dict[str, str]:
    """Run Python with each part's arguments, all at once, and tell how each ended."""
    print(f"\n## {', '.join(parts)}", flush=True)
    deadline, started, outcomes = time.monotonic() + seconds, {}, {}
    try:
        for name, arguments in parts.items():
            command = [sys.executable, *map(str, arguments)]
            started[name] = subprocess.Popen(command, cwd=ROOT, env=ENVIRONMENT, start_new_session=True)
        for name, process in started.items():
            try:
                outcomes[name] = "failed" if process.wait(max(0, deadline - time.monotonic())) else "done"
            except subprocess.TimeoutExpired:
                outcomes[name] = "out of time"
    finally:
        for process in started.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return outcomes


def long_tail_run(name: str, data: Path, scratch: Path, device: torch.device, small: bool) -> dict[str, list[str]]:
    """The part for the recipe `name` under its default head, if its data is there."""
    if not (path := data.resolve() / f"{name.split('_')[0]}.npz").exists():
        print(f"Leaving out experiment={name}, since there is no {path}.", flush=True)
        return {}
    settings = [f"experiment={name}", "data=arrays", f"data.path='{path}'", f"hydra.run.dir={scratch / name}"]
    settings += ["plots=false", f"trainer.accelerator={device.type}"]
    settings += [f"backbone.run={scratch / MIXED}"] * (name == RETRAINED)
    settings += ["data.train_size=300", "data.test_size=100", "trainer.max_steps=1"] * small
    return {name: ["scripts/train.py", *settings]}


def print_long_tail(scratch: Path) -> None:
    rows = []
    for path in sorted(scratch.glob("*/result.json")):
        result = json.loads(path.read_text(encoding="utf-8"))
        accuracies = [f"{100 * result['test'][prior]['accuracy']:.1f}" for prior in ("trained", "uniform")]
        rows.append([path.parent.name, *accuracies])
    if rows:
        print_table(["Recipe", "Trained prior", "Uniform prior"], rows, title="Accuracy, %")


def write_noise_as_fashion_mnist(root: Path, count: int) -> None:
    """An epoch's time does not depend on what the images show."""
    (folder := root / "FashionMNIST/raw").mkdir(parents=True)
    stream = np.random.default_rng(0)
    for part, size in (("train", count), ("t10k", count // 6)):
        files = {"images-idx3": stream.integers(256, size=(size, 28, 28)), "labels-idx1": np.arange(size) % 10}
        for name, values in files.items():
            header = np.array([0x800 + values.ndim, *values.shape], dtype=">i4")
            (folder / f"{part}-{name}-ubyte").write_bytes(header.tobytes() + values.astype(np.uint8).tobytes())


def measure(device: torch.device, data: Path, scratch: Path, small: bool, seconds: float) -> dict[str, str]:
    end = time.monotonic() + seconds
    # Neither tests nor accuracies depend on time, so these share the device. Each timing then has it to itself.
    tests = ["-m", "pytest", "-m", "cuda", "-q", "--tb=short", "--continue-on-collection-errors"]
    parts = {"CUDA tests": tests}
    for name in ("cifar10_lt", "cifar100_lt", MIXED):
        parts |= long_tail_run(name, data, scratch, device, small)
    outcomes = together(parts, 0.6 * seconds)
    if outcomes.get(MIXED) == "done":
        outcomes |= together(long_tail_run(RETRAINED, data, scratch, device, small), 0.1 * seconds)
    print_long_tail(scratch)

    write_noise_as_fashion_mnist(scratch, 200 if small else 60_000)
    timings = {
        "The solver": ["benchmarks/solver.py", "--part=scale", "--size", *((4000, 10) if small else (1_000_000, 1000))],
        "An epoch": ["benchmarks/epoch_speed.py", "--data", scratch],
        "The head": ["benchmarks/head_speed.py", *["--small"] * small],
    }
    for place, (name, arguments) in enumerate(timings.items(), 1):
        share = 1 if place == len(timings) else 0.5  # one that hangs leaves time for the rest
        outcomes |= together({name: [*arguments, "--device", device]}, share * (end - time.monotonic()))
    return outcomes


def main() -> None:
    arguments = parser(__doc__)
    arguments.set_defaults(device="cuda")
    arguments.add_argument("--data", type=Path, default="datasets", metavar="FOLDER")
    arguments.add_argument("--small", action="store_true", help="tiny sizes, whose figures mean nothing")
    arguments.add_argument("--seconds", type=float, default=SECONDS, help="for everything (default: %(default)s)")
    options = arguments.parse_args()
    if missing := missing_packages():
        print(f"{sys.executable} lacks {' '.join(missing)}. The parts that need them fail or skip.", flush=True)
    if options.device.type == "cuda" and not torch.cuda.is_available():
        sys.exit(
            f'The torch of {sys.executable} sees no GPU. Choose another with PYTHON=, or add "--device cpu --small".'
        )
    hardware = torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else options.device
    print(f"torch {torch.__version__} on {hardware}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = measure(options.device, options.data, Path(scratch), options.small, options.seconds)
    outcomes = {"Packages": f"lacks {' '.join(missing)}" if missing else "done"} | outcomes
    print_table(["Part", "Outcome"], outcomes.items())
    sys.exit(set(outcomes.values()) != {"done"})


if __name__ == "__main__":
    main()
