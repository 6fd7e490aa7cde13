"""One epoch on 60,000 rows, with scores, calibration and plots, by the number of classes.

python benchmarks/many_classes.py [--classes 1000 10000] [--data arrays table] [--keep DIR]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from printing import print_table

ROWS, FEATURES = 60_000, 32


def write_data(folder: Path, kind: str, classes: int) -> list[str]:
    """Gaussian blobs: every class has three rows, and the rest follow a long tail. Gives rs-train's settings."""
    rng = np.random.default_rng(0)
    shares = 100 ** -np.linspace(0, 1, classes)
    labels = np.r_[np.arange(classes).repeat(3), rng.choice(classes, ROWS - 3 * classes, p=shares / shares.sum())]
    inputs = (2 * rng.normal(size=(classes, FEATURES))[labels] + rng.normal(size=(ROWS, FEATURES))).astype(np.float32)
    if kind == "arrays":
        np.savez(folder / "data.npz", x=inputs, y=labels)
        return ["data=arrays", f"data.path={folder / 'data.npz'}"]
    table = pd.DataFrame(inputs).add_prefix("x").assign(label=[f"c{label}" for label in labels])
    table.to_csv(folder / "data.csv", index=False)
    return ["data=table", f"data.path={folder / 'data.csv'}", "data.label=label"]


def measure(folder: Path, kind: str, classes: int) -> list[str]:
    """A fresh process, imports included."""
    folder.mkdir(parents=True)
    settings = [*write_data(folder, kind, classes), "epochs=1", "confusion=sparse", f"hydra.run.dir={folder / 'run'}"]
    command = [sys.executable, "-c", "from rs_lightning.commands.train import main; main()", *settings]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"rs-train failed with {classes:,} classes.")
    seconds = [f"{value:.0f} s" for value in (time.perf_counter() - start, usage.ru_utime + usage.ru_stime)]
    memory = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    size = (folder / "run" / "result.json").stat().st_size
    return [kind, f"{classes:,}", *seconds, f"{memory / 1e9:.2f} GB", f"{size / 1e6:.1f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--data", nargs="+", choices=["arrays", "table"], default=["arrays", "table"])
    parser.add_argument("--keep", type=Path, help="a new folder for the runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.keep or Path(scratch)
        rows = (measure(root / f"{kind}-{k}", kind, k) for kind in arguments.data for k in arguments.classes)
        print_table(["Data", "Classes", "Wall time", "CPU time", "Peak memory", "`result.json`"], rows)


if __name__ == "__main__":
    main()
