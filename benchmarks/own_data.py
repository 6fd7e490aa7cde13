"""Predicting large files through the installed commands: time and peak memory, as a Markdown table.

    python benchmarks/own_data.py streaming --data FOLDER

FOLDER holds shuttle.csv, whose label is `Class`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from printing import print_table


def command(name, *arguments):
    """Run rs-train or rs-predict, and return its seconds and its peak memory in MB."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        program = Path(sys.executable).with_name(name)
        process = subprocess.Popen([program, *map(str, arguments)], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def streaming(data, scratch):
    """The input is Shuttle's rows, over and over."""
    run, table = scratch / "run", ["data=table", f"data.path={data}/shuttle.csv", "data.label=Class"]
    command("rs-train", *table, "epochs=1", f"hydra.run.dir={run}")
    header, *lines = (data / "shuttle.csv").read_text().splitlines(keepends=True)
    block, rows = "".join(lines[:50_000]), []
    for count, prior in (
        (100_000, "trained"),
        (1_000_000, "trained"),
        (1_000_000, "estimate"),
        (10_000_000, "trained"),
    ):
        with (scratch / "rows.csv").open("w") as file:
            file.writelines([header, *[block] * (count // 50_000)])
        seconds, memory = command("rs-predict", run, scratch / "rows.csv", "-o", scratch / "out.csv", "--prior", prior)
        rows.append([f"{count:,}", f"`{prior}`", f"{seconds:.0f}", f"{memory:,.0f}"])
    print_table(["Rows", "Prior", "Seconds", "Peak memory, MB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["streaming"])
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        streaming(arguments.data.resolve(), Path(scratch))
