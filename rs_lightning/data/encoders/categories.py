"""Finding a cell's category among those of training, however either was stored."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rs_lightning.data.labels import spelling
from rs_lightning.data.tables.cells import MISSING, unpadded

UNSEEN = -1
_PADDED = re.compile(r"0\d")


class Categories:
    def __init__(self, known: Sequence[str]) -> None:
        # pandas reads "NA" and "None" as missing, so a way of saying so that training never saw means its usual way.
        usual = next((code for code, category in enumerate(known) if category in MISSING), UNSEEN)
        self._codes = dict.fromkeys(MISSING, usual) | {category: code for code, category in enumerate(known)}
        self._known = known
        self._cased = {category.casefold() for category in known if category != category.casefold()}

    def code(self, cell: Any, category: str) -> int:
        """By its spelling; failing that, the only one that differs by the zeros which one side has lost."""
        if category in self._cased:
            return self._codes.get(spelling(cell), UNSEEN)
        if category in self._codes:
            return self._codes[category]
        alike = self.alike(category)
        if len(alike) != 1 or (_PADDED.match(category) and self._padded):
            return UNSEEN
        return self._codes[alike[0]]

    def alike(self, category: str) -> list[str]:
        """The categories that would be this one if they were stored as numbers."""
        return self._spellings.get(unpadded(category), [])

    @cached_property
    def _padded(self) -> bool:
        return any(_PADDED.match(category) for category in self._known)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings = defaultdict(list)
        for category in self._known:
            spellings[unpadded(category)].append(category)
        return spellings
