"""Per-class and overall scores as tables for the terminal. It needs no torch."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rs_lightning.display.terminal import printable
from rs_lightning.vocabulary import rarer_class

_WIDE = 76  # columns that one table of all the per-class scores needs
_MOST_ROWS = 60
_ROWS_AT_EACH_END = 10
_NOTABLY_FEWER = 0.8
_OVERALL = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "pr_auc": "PR-AUC",
    "macro_roc_auc": "macro ROC-AUC",
    "nll": "NLL",
    "calibration_error": "calibration error",
}
_RANKING = {"average_precision": "avg.\nprec.", "roc_auc": "ROC-\nAUC"}


def print_scores(
    classes: Sequence[str],
    scores: Mapping[str, Mapping[str, Any]],
    train_counts: Sequence[int] | None = None,
    *,
    title: str = "test set",
    rows: str = "test",
    iou: bool = False,
    file: IO[str] | None = None,
) -> None:
    """A table of classes for each prior in `scores`, then one of the overall scores, which `title` heads.

    `rows` heads the column that counts the scored rows. Scores that an older result lacks are left out.
    `iou` is for pixels and the like, and takes the place of the classes' ranking scores.
    """
    console, first = Console(file=file), next(iter(scores.values()))
    sizes = train_counts or first["support"]
    counts = {"\ntrain": train_counts, f"\n{rows}": first["support"]}
    counted = {name: [f"{count:,}" for count in values] for name, values in counts.items() if values}
    for prior, own in scores.items():
        precision, recall = (_with_intervals(own, name) for name in ("precision", "recall"))
        ranking = {header: list(map(rate, own[name])) for name, header in _RANKING.items() if name in own}
        ranking = {"\nIoU": list(map(rate, own["iou"]))} if iou else ranking
        wide = [counted | precision | recall | ranking]
        for columns in wide if console.width >= _WIDE else filter(None, [precision, recall, ranking]):
            console.print(class_table(classes, sizes, columns, f"{printable(prior)}\nclass"))
    overall = _table(title, scores)
    for name, label in (_OVERALL | ({"mean_iou": "mean IoU"} if iou else {})).items():
        if name == "pr_auc" and len(classes) == 2:
            label += f" of {printable(classes[rarer_class(sizes)])}"
        if name in first:
            overall.add_row(Text(label), *(rate(own[name]) for own in scores.values()))
    console.print(overall)
    if alike := _alike_rows(classes, first):
        console.print(Text(alike), soft_wrap=True)


def print_mixes(mixes: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> None:
    """result.json's `test_mixes`."""
    table = _table("accuracy by test mix", next(iter(mixes.values())))
    for ratio, scores in mixes.items():
        table.add_row(ratio, *(rate(own["accuracy"]) for own in scores.values()))
    Console().print(table)


def class_table(
    classes: Sequence[str], train_counts: Sequence[int], columns: Mapping[str, Sequence[str]], heading: str = "class"
) -> Table:
    """A row per class. With many classes, only the largest and the smallest."""
    table = _table(heading, columns)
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


def rate(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _alike_rows(classes: Sequence[str], scores: Mapping[str, Any]) -> str:
    """Why the intervals are wider than the numbers of rows suggest, if they are."""
    counts = zip(scores.get("effective_support", ()), scores["support"], classes, strict=False)
    if not (fewer := [(worth, rows, name) for worth, rows, name in counts if round(worth) < _NOTABLY_FEWER * rows]):
        return ""
    worth, rows, name = min(fewer)
    return f"The intervals allow for rows that are not independent: the {rows:,} of {name!r} count as {worth:,.0f}."


def _with_intervals(scores: Mapping[str, Any], name: str) -> dict[str, list[str]]:
    if f"{name}_interval" not in scores:
        return {f"\n{name}": list(map(rate, scores[name]))}
    cells = zip(scores[name], scores[f"{name}_interval"], strict=True)
    return {f"{name}\n(95% interval)": [rate(value) + _bounds(*bounds) for value, bounds in cells]}


def _bounds(low: float | None, high: float | None) -> str:
    """Rounded outwards, so that no interval looks like a point."""
    if low is None or high is None:
        return ""
    return f" ({math.floor(low * 100) / 100:.2f}-{math.ceil(high * 100) / 100:.2f})"


def _table(first: str, headers: Iterable[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=0)
    table.add_column(Text(first), overflow="fold", min_width=5)
    for header in headers:
        table.add_column(Text(header), justify="right", no_wrap=True)
    return table
