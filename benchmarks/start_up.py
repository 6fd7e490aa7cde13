"""How long it takes to import a head, and for rs-predict to answer four rows, against importing torch.

    python benchmarks/start_up.py [--rounds 9]

It trains the default table model on 400 made-up rows, with numbers and categories. Each command then runs as a fresh
process, once to fill the disk's cache and Python's bytecode, and then once a round, in turns with the others. A ratio
is the median over the rounds of the command's time over that of `import torch` in the same round. CPU time is user
plus system, and is the steadier figure on a busy machine.

The goals are that a head loads no torch._dynamo, and that rs-predict takes at most 1.8 times `import torch`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from printing import print_table

TRAIN, PREDICT = (f"from rs_lightning.commands.{name} import main; main()" for name in ("train", "predict"))
HEAD = "from rs_lightning import ResponsibleHead"


def python(code, *arguments):
    """What it prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def seconds(command):
    """On the clock, and of CPU time."""
    start, before = time.perf_counter(), os.times()
    python(*command)
    wall, after = time.perf_counter() - start, os.times()
    return wall, after.children_user + after.children_system - before.children_user - before.children_system


def train(folder):
    stream = np.random.default_rng(0)
    table = pd.DataFrame({"amount": stream.lognormal(size=400), "shop": stream.choice(["north", "south"], 400)})
    table.assign(label=np.where(table.amount > 3, "fraud", "ok")).to_csv(folder / "claims.csv", index=False)
    table.head(4).to_csv(folder / "new.csv", index=False)
    data = ["data=table", f"data.path={folder}/claims.csv", "data.label=label"]
    python(TRAIN, *data, "epochs=1", "plots=false", f"hydra.run.dir={folder}/run")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as name:
        train(folder := Path(name))
        commands = {
            "import torch": ["import torch"],
            "import a head": [HEAD],
            "rs-predict, four rows": [PREDICT, folder / "run", folder / "new.csv", "--output", folder / "out.csv"],
        }
        times = np.array([[seconds(command) for command in commands.values()] for _ in range(1 + rounds)])[1:]
    lines = (
        [name, *(f"{statistics.median(values):.2f}" for values in (*own.T, *(own / times[:, 0]).T))]
        for name, own in zip(commands, times.swapaxes(0, 1), strict=True)
    )
    print_table(["Command", "Seconds", "CPU seconds", "Times torch", "Times torch, CPU"], lines)
    loaded = python(f"{HEAD}; import sys; print('torch._dynamo' in sys.modules)").strip()
    print(f"\nA head loads torch._dynamo: {loaded}")


if __name__ == "__main__":
    main()
