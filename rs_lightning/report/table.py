"""The one kind of table that the report has. Its text is plain: each renderer escapes it in its own way."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Column(NamedTuple):
    name: str
    kind: Literal["text", "number", "comparison"] = "text"  # a comparison's cells have verdicts
    wraps: bool = False  # it gives way first, where room is short


class Cell(NamedTuple):
    text: str
    aside: str = ""  # small print, such as an interval
    verdict: str = ""
    shade: int | None = None  # a score in percent, to colour the cell by


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]
    blocks: dict[str, list[list[Cell]]]  # rows, under what they share
    note: str = ""  # how to read it
    findings: list[str] = field(default_factory=list)  # what it adds up to

    @property
    def rows(self) -> list[list[Cell]]:
        return [row for rows in self.blocks.values() for row in rows]


def cells(texts: Iterable[str]) -> list[Cell]:
    return [Cell(text) for text in texts]
