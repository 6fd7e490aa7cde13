"""A table of text that the terminal and the page both show."""

from dataclasses import dataclass


@dataclass
class Listing:
    title: str
    header: list[str]
    blocks: dict[str, list[list[str]]]  # rows, under what they share
    note: str
