"""Shared by the comparison and the reproduction: seeded runs through `rs-train`, and tables of their results."""

import argparse
import io
import json
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import stats

from rs_lightning.commands.train import main as train

Result = dict[str, Any]

DEFAULT_HEAD = "head=responsible C=4 head.memory=auto head.persist=true head.init=counts"
TEXT_HEAD = "head=responsible C=4 head.memory=0 head.persist=true head.init=counts"
DETACHED = "head.gradient=false"

_LAST_EPOCH_ONLY = (
    "monitor=null plots=false trainer.limit_val_batches=0 trainer.enable_checkpointing=false "
    "trainer.enable_progress_bar=false trainer.accelerator=cpu +optimizer.fused=true"
)


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    arguments.add_argument("--runs", type=Path, default=Path("outputs/evidence"), help="finished runs here are reused")
    arguments.add_argument("--images", type=Path, default=Path("docs/images"), help="where pictures go")
    return arguments


def path_setting(key: str, path: Path) -> str:
    """An override that survives spaces and commas in the path."""
    return f"{key}='{path.resolve()}'"


def run(directory: Path, overrides: Sequence[str]) -> Result:
    """One run's result, training it first unless it has finished before."""
    result = directory / "result.json"
    if not result.exists():
        torch.set_num_threads(1)  # the networks are too small to gain from more, and results then repeat exactly
        start = time.perf_counter()
        with redirect_stdout(io.StringIO()):
            train([*overrides, *_LAST_EPOCH_ONLY.split(), "calibrate=false", path_setting("hydra.run.dir", directory)])
        print(f"{directory}: {time.perf_counter() - start:.1f} s", file=sys.stderr)
    loaded: Result = json.loads(result.read_text(encoding="utf-8"))
    return loaded


def run_seeds(directory: Path, overrides: Sequence[str], seeds: int) -> list[Result]:
    """Each seed has its own data and initial weights, which all heads share."""
    return [run(directory / str(seed), [*overrides, f"seed={seed}", f"data_seed={seed}"]) for seed in range(seeds)]


def scores(results: Iterable[Result], prior: str, metric: str) -> np.ndarray:
    """A test metric with one row per seed. Undefined values are NaN."""
    return np.array([result["test"][prior][metric] for result in results], dtype=float)


def interval(values: ArrayLike) -> tuple[float, float]:
    """The mean over seeds, and the half-width of its 95% t-interval."""
    sample = np.asarray(values, dtype=float)
    return float(sample.mean()), float(stats.sem(sample) * stats.t.ppf(0.975, len(sample) - 1))


def with_interval(values: ArrayLike, digits: int = 1, sign: str = "") -> str:
    mean, half = interval(values)
    return f"{mean:{sign}.{digits}f} ± {half:.{digits}f}".replace("-", "−")


def in_a_row(values: ArrayLike, digits: int) -> str:
    return " ".join("–" if np.isnan(value) else f"{value:.{digits}f}" for value in np.asarray(values))
