"""The `sites` source: overlapping Gaussians, drawn at many sites that each have a class mix of their own."""

from functools import partial

import numpy as np

from rs_lightning.data.encoders.array import ArrayEncoder
from rs_lightning.data.source import TRAIN, Source

_CLASSES, _SITES, _ROWS = 8, 300, 100
_SPACING = 1.5  # between neighbouring classes, in standard deviations
_CONCENTRATION = 0.25  # of the Dirichlet distribution of the sites' mixes: most sites have two or three classes


def draw_sites(seed: int, group: str | None = "site") -> Source:
    """The classes lie on a ring, so a row tells little of its class, and the rest of its site tells more."""
    stream = np.random.default_rng([seed, 2])
    mixes = stream.dirichlet([_CONCENTRATION] * _CLASSES, _SITES)
    labels = np.concatenate([stream.choice(_CLASSES, _ROWS, p=mix) for mix in mixes])
    angles, radius = 2 * np.pi * labels / _CLASSES, _SPACING / (2 * np.sin(np.pi / _CLASSES))
    points = stream.normal(radius * np.column_stack([np.cos(angles), np.sin(angles)]))
    classes, fit = [str(k + 1) for k in range(_CLASSES)], partial(ArrayEncoder.fit, standardize=True)
    groups = None if group is None else np.arange(_SITES).repeat(_ROWS)
    return Source(classes, labels, np.full(len(labels), TRAIN), points, fit, groups=groups, independent=True)
