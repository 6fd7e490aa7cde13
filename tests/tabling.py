"""Small tables, and a table's way from its file to a saved encoder."""

import json

import numpy as np
import pandas as pd
import torch

from rs_lightning.data.encoders.table import TableEncoder
from rs_lightning.data.inputs import FileOptions
from rs_lightning.data.table_source import frame_source, read_table


def claims(count=60):
    stream = np.random.default_rng(0)
    columns = {"amount": stream.normal(50, 9, count).round(2), "region": stream.choice(["NA", "east", "west"], count)}
    return pd.DataFrame(columns | {"outcome": np.resize(["paid", "paid", "denied"], count)})


def saved(frame, path, **options):
    frame.to_csv(path, index=False, **options)
    return str(path)


def written(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def encoder_of(table, label="outcome", **settings):
    """Fitted on all the rows of a frame or a file, then saved and loaded."""
    if isinstance(table, pd.DataFrame):
        source = frame_source(table.drop(columns=label), table[label], **settings)
    else:
        source = read_table(str(table), label, **settings)
    encoder = source.fit_encoder(source.take(np.arange(len(source.labels))))
    return TableEncoder(**json.loads(json.dumps(encoder.state(), allow_nan=False)))


def inputs(encoder, x, **options):
    """What the network gets for new data."""
    chunks = encoder.read(x, FileOptions(**options)).chunks
    return torch.cat([encoder.scale(encoder.encode(chunk.raw)) for chunk in chunks]).numpy()
