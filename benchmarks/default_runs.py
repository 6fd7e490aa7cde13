"""The default recipes as whole commands: balanced test accuracy, wall time and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from printing import print_table
from timing import parser

TRAIN = Path(__file__).parents[1] / "scripts" / "train.py"


def measure(settings: list[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        command = [sys.executable, str(TRAIN), *settings, f"hydra.run.dir={folder}"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
        test = json.loads((Path(folder) / "result.json").read_text())["test"]
    accuracies = [f"{test[prior]['balanced_accuracy']:.3f}" for prior in ("trained", "uniform")]
    return [*accuracies, f"{seconds:.0f} s", f"{usage.ru_maxrss * 1024 / 1e9:.1f} GB"]


def rows(device: str, root: str) -> Iterator[list[str]]:
    for data in ("gmm", "fashion_mnist", "mnist"):
        shown = [f"data={data}"] + ["imbalance=100"] * (data != "gmm")
        hidden = [f"trainer.accelerator={device}"] + [f"data.root={root}"] * (data != "gmm")
        for head in ("softmax", "empirical", "responsible"):
            yield [f"`{' '.join(shown)}`", head, *measure([*shown, *hidden, f"head={head}"])]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--data", default="datasets", help="the folder that holds MNIST and FashionMNIST")
    arguments = options.parse_args()
    header = ["Data", "Head", "Trained prior", "Uniform prior", "Time", "Peak memory"]
    print_table(header, rows(arguments.device.type, arguments.data))
