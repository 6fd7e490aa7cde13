"""Per-class tables for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rs_lightning.terminal import printable

_WIDE = 70  # columns that both priors need side by side
_MOST_ROWS = 60
_ROWS_AT_EACH_END = 10
_OVERALL = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "nll": "NLL",
    "calibration_error": "calibration error",
}


def class_table(classes: Sequence[str], train_counts: Sequence[int], columns: Mapping[str, Sequence[str]]) -> Table:
    """A row per class. With many classes, only the largest and the smallest."""
    table = _table("class", columns)
    shown: list[int | None] = list(range(len(classes)))
    if len(classes) > _MOST_ROWS:
        by_size = sorted(range(len(classes)), key=lambda index: -train_counts[index])
        shown = [*by_size[:_ROWS_AT_EACH_END], None, *by_size[-_ROWS_AT_EACH_END:]]
    for index in shown:
        if index is None:
            table.add_row(f"({len(classes) - 2 * _ROWS_AT_EACH_END:,} more)")
        else:
            table.add_row(Text(printable(classes[index])), *(values[index] for values in columns.values()))
    return table


def print_result(result: Mapping[str, Any]) -> None:
    test = result["test"]
    columns = {
        "\ntrain": [f"{count:,}" for count in result["train_counts"]],
        "\ntest": [f"{count:,}" for count in test["trained"]["support"]],
    }
    rates = [
        {f"{prior}\n{name}": [_rate(value) for value in scores[name]] for name in ("precision", "recall")}
        for prior, scores in test.items()
    ]
    console = Console()
    wide = [columns | {name: values for part in rates for name, values in part.items()}]
    for shown in wide if console.width >= _WIDE else rates:
        console.print(class_table(result["classes"], result["train_counts"], shown))
    overall = _table(f"test set, epoch {result['tested_epoch']}", test)
    for name, label in _OVERALL.items():
        overall.add_row(label, *(_rate(scores[name]) for scores in test.values()))
    console.print(overall)
    print("'trained' assumes the training mix (best accuracy); 'uniform' an even one (best rare-class recall).")


def brief_result(result: Mapping[str, Any]) -> str:
    scores = ", ".join(f"{_rate(scores['balanced_accuracy'])} {prior}" for prior, scores in result["test"].items())
    return f"Test balanced accuracy: {scores}"


def _table(first: str, headers: Mapping[str, Any]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold", min_width=5)
    for header in headers:
        table.add_column(header, justify="right", no_wrap=True)
    return table


def _rate(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
