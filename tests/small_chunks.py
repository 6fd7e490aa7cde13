"""A table that arrives as a large one does, in several chunks."""

from rs_lightning.data.encoders import TableEncoder
from rs_lightning.data.inputs import Chunk, Inputs

ROWS = 700


def read_in_small_chunks(monkeypatch):
    whole = TableEncoder.read

    def read(encoder, *arguments):
        inputs = whole(encoder, *arguments)
        return Inputs((part for chunk in inputs.chunks for part in _parts(chunk)), inputs.length, inputs.blanks)

    monkeypatch.setattr(TableEncoder, "read", read)


def _parts(chunk):
    for start in range(0, len(chunk.raw), ROWS):
        rows = slice(start, start + ROWS)
        yield Chunk(chunk.raw[rows], {name: texts[rows] for name, texts in chunk.columns.items()})
