"""The `gmm` source: the five Gaussians of Coatney (2020), section 5. The class mix is set in conf/data/gmm.yaml."""

from functools import partial

import numpy as np

from rs_lightning.data.encoders.array import ArrayEncoder
from rs_lightning.data.source import TEST, TRAIN, VAL, Source
from rs_lightning.errors import InputError

MEANS = np.array([(-17.5, 2), (-9, 2), (0, 0), (9, 1), (17.5, 1)])
VARIANCES = np.array(
    [(11.529611, 0.606822), (0.089695, 0.448475), (13.868251, 0.729908), (0.089695, 0.448475), (11.529611, 0.606822)]
)
_MOST_POINTS = 10**7


def draw_mixture(seed: int, train_size: int, val_size: int, test_size: int, standardize: bool = True) -> Source:
    """Draw enough points of every class for each split to take any mix without repeats."""
    if train_size + val_size + test_size > _MOST_POINTS:
        raise InputError(f"data=gmm draws at most {_MOST_POINTS:,} points in all. Lower data.train_size or the others.")
    points, labels, parts = [], [], []
    streams = np.random.default_rng([seed, 1]).spawn(3)
    for part, size in ((TRAIN, train_size), (VAL, val_size), (TEST, test_size)):
        classes = streams[part].permutation(np.arange(len(MEANS)).repeat(2 * size))
        points.append(streams[part].normal(MEANS[classes], np.sqrt(VARIANCES[classes])))
        labels.append(classes)
        parts.append(np.full(len(classes), part))
    names = [str(k + 1) for k in range(len(MEANS))]
    fit = partial(ArrayEncoder.fit, standardize=standardize)
    return Source(names, np.concatenate(labels), np.concatenate(parts), np.concatenate(points), fit, independent=True)
