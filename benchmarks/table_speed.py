"""How long tables take to read and predict, beside pandas and scikit-learn, with the default recipe.

    python benchmarks/table_speed.py [row] [files] [memory] [start] [wide]

Times are by the clock, without imports. Peak memory is that of a whole process, on Linux.
"""

import argparse
import contextlib
import io
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from printing import print_table
from timing import duration
from torch.optim.optimizer import register_optimizer_step_post_hook

from rs_lightning import Predictor
from rs_lightning.commands.predict import main as rs_predict
from rs_lightning.commands.train import main as rs_train

LEVELS = np.array(["north", "south", "east", "west", "centre", "coast", "hills", "islands"])
Row = tuple[str, str, str, str, str]


class FirstStep(BaseException):
    """Ends a run, past its handlers of errors."""


def write_table(path: Path, rows: int, numbers: int, categories: int) -> Path:
    """Amounts with two decimals, every fifth with gaps, and categories of eight levels."""
    stream = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, 50_000):
            count = min(rows - start, 50_000)
            labels = stream.choice(3, count, p=[0.9, 0.08, 0.02])
            columns = {
                f"n{i}": pa.array(
                    stream.normal(50 + 3 * labels, 20).round(2), mask=stream.random(count) < 0.05 * (i % 5 == 0)
                )
                for i in range(numbers)
            }
            columns |= {f"c{i}": LEVELS[stream.integers(8 - labels)] for i in range(categories)}
            table = pa.table(columns | {"label": np.array(["paid", "denied", "fraud"])[labels]})
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not start, quoting_style="none"))
    return path


def train(path: Path, *settings: str) -> Path:
    run = Path(tempfile.mkdtemp(dir=path.parent))
    quietly(
        rs_train,
        ["data=table", f"data.path={path}", "data.label=label", "plots=false", f"hydra.run.dir={run}", *settings],
    )
    return run


def quietly(command: Callable[[list[str]], object], arguments: list[object]) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        command([str(argument) for argument in arguments])


def in_turns(*rivals: Callable[[], object], rounds: int) -> list[float]:
    times = [[seconds(rival) for rival in rivals] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def compared(measure: str, ours: float, rival: str, theirs: float, peak: str = "") -> Row:
    return measure, duration(ours), f"{rival}: {duration(theirs)}", f"{ours / theirs:.2f}×", peak


def in_a_process(function: Callable[..., object], *arguments: object) -> tuple[float, str]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measured, (function, *arguments))


def measured(function: Callable[..., object], *arguments: object) -> tuple[float, str]:
    import rs_lightning.run.pipeline  # noqa: F401  (imports are not timed)

    taken = seconds(lambda: function(*arguments))
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return taken, f"{int(peak.split()[1]) * 1024 / 1e9:.2f} GB"


def to_first_step(path: Path) -> None:
    def stop(*_: object) -> None:
        raise FirstStep

    with contextlib.suppress(FirstStep), register_optimizer_step_post_hook(stop):
        train(path)


def row(folder: Path) -> Iterator[Row]:
    # Imported here, to stay out of the processes whose memory is measured.
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OrdinalEncoder

    path = write_table(folder / "row.csv", 3000, 20, 10)
    predictor, frame = Predictor.load(train(path, "epochs=1")), pd.read_csv(path)
    labels = frame.pop("label")
    coder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    columns = make_column_transformer((coder, make_column_selector("^c")), remainder="passthrough")
    boosting = make_pipeline(columns, HistGradientBoostingClassifier()).fit(frame, labels)
    one = frame.iloc[0].to_dict()
    ours, theirs = in_turns(
        lambda: predictor.predict_proba(one), lambda: boosting.predict_proba(pd.DataFrame([one])), rounds=200
    )
    yield compared("One row as a dict, 30 columns", ours, "scikit-learn's boosting", theirs)


def files(folder: Path) -> Iterator[Row]:
    for (rows, numbers, categories), backbone in product([(100_000, 20, 10), (10_000, 0, 300)], ["tabular", "mlp"]):
        run = train(write_table(folder / "old.csv", 2000, numbers, categories), "epochs=1", f"backbone={backbone}")
        new = write_table(folder / "new.csv", rows, numbers, categories)
        arguments = [run, new, "--output", folder / "out.csv"]
        ours, theirs = in_turns(partial(quietly, rs_predict, arguments), partial(pd.read_csv, new), rounds=5)
        yield compared(f"`rs-predict`, {rows:,} × {numbers + categories}, `{backbone}`", ours, "`read_csv`", theirs)


def memory(folder: Path) -> Iterator[Row]:
    run = train(write_table(folder / "old.csv", 2000, 20, 10), "epochs=1")
    for rows in 100_000, 1_000_000:
        new = write_table(folder / "new.csv", rows, 20, 10)
        ours, peak = in_a_process(quietly, rs_predict, [run, new, "--output", folder / "out.csv"])
        yield compared(
            f"`rs-predict` in a new process, {rows:,} × 30",
            ours,
            "`read_csv`",
            seconds(partial(pd.read_csv, new)),
            peak,
        )


def start(folder: Path) -> Iterator[Row]:
    path = write_table(folder / "long.csv", 1_000_000, 20, 10)
    ours, peak = in_a_process(to_first_step, path)
    yield compared("To the first step, 1,000,000 × 30", ours, "`read_csv`", seconds(partial(pd.read_csv, path)), peak)


def wide(folder: Path) -> Iterator[Row]:
    paths = [write_table(folder / f"{n}.csv", 5000, 2 * n // 3, n - 2 * n // 3) for n in (2000, 200)]
    ours, theirs = in_turns(*(partial(train, path, "trainer.max_steps=20") for path in paths), rounds=1)
    yield compared("A run of 20 steps, 5,000 × 2,000", ours, "5,000 × 200", theirs)


def main() -> None:
    measures = {measure.__name__: measure for measure in (row, files, memory, start, wide)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", default=list(measures), help=", ".join(measures))
    names = parser.parse_args().measures
    with tempfile.TemporaryDirectory() as folder:
        rows = (found for name in names for found in measures[name](Path(folder)))
        print_table(["Measure", "Ours", "Beside", "Ratio", "Peak memory"], rows)


if __name__ == "__main__":
    main()
