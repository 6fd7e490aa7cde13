"""A sheet's cells that are merged down several rows, whose value is stored in the first alone."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from rs_lightning.data.tables.grids import Numbered

_MERGE = re.compile(rb"""mergeCell\s[^>]*?ref=["']([A-Z]{1,3})(\d+):[A-Z]{1,3}(\d+)""")
_BLOCK, _OVERLAP = 1 << 20, 200

Merges = dict[int, set[tuple[int, int]]]  # by first row: the column's position, and the last row


def find_merges(page: Any) -> Merges:
    """openpyxl gives them only for a workbook that it holds whole in memory."""
    from openpyxl.utils import column_index_from_string

    merges: Merges = defaultdict(set)
    with page._get_source() as xml:
        tail = b""
        while block := xml.read(_BLOCK):
            for letters, first, last in _MERGE.findall(tail + block):
                if int(last) > int(first):
                    merges[int(first)].add((column_index_from_string(letters.decode()) - 1, int(last)))
            tail = block[-_OVERLAP:]
    return merges


def filled_down(rows: Iterable[Numbered], merges: Merges) -> Iterator[Numbered]:
    running: dict[int, tuple[int, Any]] = {}
    for number, row in rows:
        if running := {position: merge for position, merge in running.items() if merge[0] >= number}:
            row = [*row, *[None] * (max(running) + 1 - len(row))]
            for position, (_, value) in running.items():
                row[position] = value
        running |= {position: (last, row[position]) for position, last in merges.get(number, ()) if position < len(row)}
        yield number, row
