"""`estimate_prior` beside plain EM, mixsqp and QuaPy, and at scale.

python benchmarks/solver.py                                                   # both parts
python benchmarks/solver.py --part scale --device cuda --size 1000000 1000    # no peers

Labels follow a 100:1 mix, and `log F = s (noise + s onehot)` with standard normal noise. The peers run at their
defaults, at which QuaPy stops far from the optimum, much as `tol=1e-3` does here.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from printing import print_table

from rs_lightning import estimate_prior
from rs_lightning.solver.likelihood import Likelihood

PROBLEMS = [(100_000, 10, 1.0), (100_000, 10, 0.3), (20_000, 100, 1.5), (10_000, 1000, 2.5)]
MIXSQP = """
a <- commandArgs(TRUE); n <- as.integer(a[2]); k <- as.integer(a[3])
L <- matrix(readBin(a[1], "double", n * k), n, k, byrow = TRUE)
library(mixsqp)
seconds <- system.time(fit <- mixsqp(L, log = TRUE, control = list(verbose = FALSE)))[["elapsed"]]
writeBin(c(seconds, fit$x), a[1])
"""
R_START_UP = 3  # seconds allowed for R to start and read the problem


def problem(rows, classes, strength, device, dtype=torch.float64):
    """Labels from a 100:1 exponential mix, and `log F = s (noise + s onehot)`, built in place."""
    torch.manual_seed(0)
    labels = torch.multinomial(100 ** -torch.linspace(0, 1, classes), rows, replacement=True).to(device)
    logs = torch.randn(rows, classes, device=device, dtype=dtype)
    logs[torch.arange(rows, device=device), labels] += strength
    return logs.mul_(strength)


def timed(logs, repeats=1, **options):
    """The best of some runs. The solver reads its gap back from the device, so no work is left queued."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = estimate_prior(logs, **options)
        seconds.append(time.perf_counter() - began)
    return min(seconds), result


def seconds_per_pass(logs):
    uniform = logs.new_ones(logs.shape[1], dtype=torch.float64)
    likelihood = Likelihood(logs, None, 0 * uniform)
    return min(timeit.repeat(lambda: likelihood.at(uniform), number=1, repeat=5))


def gap(logs, prior):
    likelihood = logs.softmax(1)
    return float((likelihood / (likelihood @ torch.tensor(prior).to(logs))[:, None]).mean(0).max()) - 1


def cell(seconds, ours, finished=True):
    return (
        f"{seconds:.2f} s, {seconds / ours:.0f}×" if finished else f"over {seconds:.0f} s, over {seconds / ours:.0f}×"
    )


def plain_em(logs, ours, limit):
    seconds, result = timed(logs, method="em", max_steps=int(limit / seconds_per_pass(logs)))
    return cell(seconds, ours, result.converged)


def mixsqp(logs, ours, limit):
    check = ["Rscript", "-e", "library(mixsqp)"]
    if not shutil.which("Rscript") or subprocess.run(check, capture_output=True).returncode:
        return "not installed"
    with tempfile.TemporaryDirectory() as folder:
        script, numbers = Path(folder, "run.R"), Path(folder, "numbers")
        script.write_text(MIXSQP)
        logs.cpu().numpy().tofile(numbers)
        command = ["Rscript", script, numbers, *map(str, logs.shape)]
        try:
            subprocess.run(command, check=True, capture_output=True, timeout=limit + R_START_UP)
        except subprocess.TimeoutExpired:
            return cell(limit, ours, finished=False)
        seconds, *prior = np.fromfile(numbers)
    return f"{cell(seconds, ours)} ({gap(logs, prior):.0e})"


def quapy(logs):
    if not find_spec("quapy"):
        return "not installed"
    from quapy.method.aggregative import EMQ

    posteriors, classes = logs.softmax(1).cpu().numpy(), logs.shape[1]
    began = time.perf_counter()
    prior = EMQ.EM(np.full(classes, 1 / classes), posteriors)[0]
    return f"{time.perf_counter() - began:.2f} s ({gap(logs, prior):.0e})"


def speed(args):
    print_table(["N, K, s", "Default", "`newton`", "`em`", "mixsqp (gap)", "QuaPy's `EMQ.EM` (gap)"], speed_rows(args))


def speed_rows(args):
    for rows, classes, strength in PROBLEMS:
        logs = problem(rows, classes, strength, args.device)
        (ours, result), (newton, other) = timed(logs, 5), timed(logs, 1 if classes > 100 else 5, method="newton")
        assert result.converged
        assert other.converged
        limit = max(args.limit, 25 * ours)
        rivals = plain_em(logs, ours, limit), mixsqp(logs, ours, limit), quapy(logs)
        yield [f"{rows:,}, {classes:,}, {strength}", f"{ours:.3f} s", f"{newton:.3f} s", *rivals]


def peak_bytes(device):
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def scale(args):
    """The peak only ever rises, so sizes go upwards and this part runs first."""
    print_table(["N × K", "Input", "Time", "Steps", "Gap", "Peak memory, input included", "One pass"], scale_rows(args))


def scale_rows(args):
    most_rows, classes = args.size
    dtype = getattr(torch, args.dtype)
    estimate_prior(problem(2000, classes, 1.5, args.device, dtype))  # load the libraries
    before = peak_bytes(args.device) if args.device.type == "cpu" else torch.cuda.memory_allocated(args.device)
    for rows in (most_rows // 4, most_rows // 2, most_rows):
        logs = problem(rows, classes, 1.5 if classes <= 100 else 2.5, args.device, dtype)
        seconds, result = timed(logs)
        memory = (peak_bytes(args.device) - before) / logs.nbytes
        size = f"{args.dtype}, {logs.nbytes / 1e6:,.0f} MB"
        measures = f"{seconds:.2f} s", result.steps, f"{result.gap:.0e}", f"{memory:.1f}×"
        yield [f"{rows:,} × {classes:,}", size, *measures, f"{1000 * seconds_per_pass(logs):.1f} ms"]
        del logs, result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--part", choices=["speed", "scale"], help="run only this part")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--size", type=int, nargs=2, default=(1_000_000, 100), metavar=("N", "K"))
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64", help="of the input at scale")
    parser.add_argument("--limit", type=float, default=10, help="seconds for a rival, or 25 times ours if that is more")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # plain EM is cut short on purpose
    for part in (scale, speed):
        if args.part in (None, part.__name__):
            part(args)


if __name__ == "__main__":
    main()
