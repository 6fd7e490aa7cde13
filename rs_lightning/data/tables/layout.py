"""What a model remembers of its training table, to read new tables in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rs_lightning.errors import InputError


@dataclass
class Layout:
    """The default is that of a model that remembers nothing."""

    names: list[str] = field(default_factory=list)  # all of the table's columns
    label: str | None = None
    ignored: list[str] = field(default_factory=list)
    header: bool = True
    encoding: str | None = None
    sheet: str | None = None
    marks: dict[str, str] = field(default_factory=dict)  # the decimal marks that were stated or proven, by column
    delimiter: str | None = None  # of the file that proved them

    def __post_init__(self) -> None:
        texts = [*self.names, *self.ignored, self.encoding or "", self.sheet or ""]
        marks = isinstance(self.marks, dict) and all(mark in (".", ",", ",.") for mark in self.marks.values())
        if not (marks and all(isinstance(text, str) for text in texts)):  # as in an edited model
            raise TypeError("the table's layout is described wrongly")

    def by_position(self, width: int, used: Sequence[str], origin: str) -> list[str]:
        """Names for unnamed columns: those that the model uses, or the training table's, with or without its label."""
        orders = {len(order): order for order in (self.names, [n for n in self.names if n != self.label], used)}
        if width not in orders:
            counts = " or ".join(str(count) for count in sorted(orders) if count)
            raise InputError(
                f"{origin} has {width} columns without names. The model takes {counts}, in their training order."
            )
        return list(orders[width])
