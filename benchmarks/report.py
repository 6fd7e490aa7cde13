"""Time the report on a made-up sweep of 1,000 runs: python benchmarks/report.py"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from printing import print_table

from rs_lightning.stored.files import write_json
from rs_lightning.vocabulary import OVERALL, PER_CLASS

HEADS = [("softmax", 4, "auto"), ("empirical", 4, "auto")] + [
    ("responsible", steps, memory) for steps in (1, 4, 16, "inf") for memory in (0, "auto")
]
GRID = list(itertools.product(HEADS, (16, 32, 64, 128, 256), (10, 50, 100, 200), range(5)))


def write_sweep(root: Path, classes: int) -> None:
    rng = np.random.default_rng(0)
    for index, ((head, steps, memory), batch_size, imbalance, seed) in enumerate(GRID):
        config = {"head": {"name": head, "memory": memory}, "C": steps, "batch_size": batch_size}
        config |= {"imbalance": imbalance, "seed": seed, "data_seed": 0, "data": {"name": "gmm"}, "epochs": 10}
        counts = (5000 * imbalance ** -np.linspace(0, 1, classes)).astype(int).tolist()
        result = {"format": 1, "classes": [str(k) for k in range(classes)], "train_counts": counts, "config": config}
        result["test"] = {prior: made_up_scores(rng, classes) for prior in ("trained", "uniform")}
        result["val"] = result["test"]
        write_json(root / str(index) / "result.json", result)
        job = {"format": 1, "overrides": [f"seed={seed}"], "status": "done", "directory": str(index), "error": None}
        write_json(root / "jobs" / f"{index}.json", job)


def made_up_scores(rng: np.random.Generator, classes: int) -> dict:
    confusion = rng.poisson(20 / classes, (classes, classes)) + 80 * np.eye(classes, dtype=int)
    recall = confusion.diagonal() / confusion.sum(axis=1)
    scores = dict.fromkeys(OVERALL, recall.mean()) | dict.fromkeys(PER_CLASS, recall.tolist())
    return scores | {"support": confusion.sum(axis=1).tolist(), "confusion": confusion.tolist()}


def seconds(code: str, root: Path) -> float:
    """The wall time of a fresh process, imports included."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code, str(root)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def measure(classes: int) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_sweep(root, classes)
        command = seconds("from rs_lightning.commands.report import main; main()", root)
        function = seconds("import sys, rs_lightning; rs_lightning.summarize_sweep(sys.argv[1])", root)
        size = (root / "report.html").stat().st_size / 1e6
    return [f"{len(GRID):,}", classes, f"{command:.1f} s", f"{function:.1f} s", f"{size:.1f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, nargs="+", default=[10, 100])
    header = ["Runs", "Classes", "`rs-report`", "`summarize_sweep`", "Page"]
    print_table(header, map(measure, parser.parse_args().classes))


if __name__ == "__main__":
    main()
