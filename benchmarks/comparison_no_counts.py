"""What the responsible head loses without class counts, as one of two classes grows rare.

A million training points come from two unit Gaussians, three apart, so 93.3% is the best balanced accuracy.
Each head trains for two epochs, with five seeds.
"""

from functools import partial
from pathlib import Path

import numpy as np
from comparison import HEADS, METHODS, balanced_accuracy
from comparison_settings import SMALL_MLP, saved_arrays
from printing import print_table
from trials import parser, run, with_interval

ROWS, TEST_ROWS, SEEDS = 1_000_000, 10_000, 5
RECIPE = f"data=arrays data.val_fraction=0 {SMALL_MLP} batch_size=1024 epochs=2"
COMPARED = ("default", "no_counts")


def points(ratio: int, seed: int) -> dict[str, np.ndarray]:
    stream, arrays = np.random.default_rng(seed), {}
    for part, rows, rare in (("train", ROWS, ROWS // ratio), ("test", TEST_ROWS, TEST_ROWS // 2)):
        labels = arrays[f"y_{part}"] = (np.arange(rows) < rare).astype(np.uint8)
        arrays[f"x_{part}"] = (stream.normal(size=(rows, 2)) + labels[:, None] * [3, 0]).astype(np.float32)
    return arrays


def measure(ratio: int, runs: Path) -> list[str]:
    results: dict[str, list] = {name: [] for name in COMPARED}
    for seed in range(SEEDS):
        data = saved_arrays(runs / "data" / f"rare_{ratio}_{seed}.npz", partial(points, ratio, seed))
        for name in COMPARED:
            overrides = [*RECIPE.split(), *HEADS[name].split(), data, f"seed={seed}"]
            results[name].append(run(runs / f"rare_{ratio}" / name / str(seed), overrides))
    scores = {name: balanced_accuracy(seeds) for name, seeds in results.items()}
    loss = with_interval(scores["no_counts"] - scores["default"], sign="+")
    return [f"{ratio:,}:1", *(f"{seeds.mean():.1f}" for seeds in scores.values()), loss]


if __name__ == "__main__":
    runs = parser(__doc__).parse_args().runs
    header = ["Imbalance", *(METHODS[name] for name in COMPARED), "No counts − counts"]
    print_table(header, (measure(ratio, runs) for ratio in (100_000, 1000)), title="Balanced accuracy, %")
