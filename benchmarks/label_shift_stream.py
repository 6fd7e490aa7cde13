"""Accuracy on streams whose class mix drifts.

python benchmarks/label_shift_stream.py --data FOLDER

The manual's table is for sudden steps in batches of 100. Batches of 10 and smooth drift are printed too.
"""

import numpy as np
from label_shift_models import DATASETS, draw, named_mix, outputs, parser
from printing import print_table

from rs_lightning import LabelShift, PriorTracker

ROWS, PERIOD = 16_000, 4000


def drifting_mix(drift, row, counts):
    """From the training mix to its reverse and back, once a period."""
    phase = row / PERIOD % 1
    part = {"none": 0, "step": float(phase >= 0.5), "sinusoid": (1 - np.cos(2 * np.pi * phase)) / 2}[drift]
    return (1 - part) * named_mix("forward", counts, None) + part * named_mix("reversed", counts, None)


def stream(data, drift, batch, rng):
    shift = LabelShift.fit(data.val, data.val_labels, prior=data.counts)
    tracker, scores = PriorTracker(shift), []
    for first in range(0, ROWS, batch):
        mix = drifting_mix(drift, first, data.counts)
        rows = draw(data.test_labels, mix, batch, rng)
        new = data.test[rows]
        outcomes = (new, tracker.update(new), shift.adapt(new, prior=mix))
        scores.append([np.mean(outcome.argmax(1) == data.test_labels[rows]) for outcome in outcomes])
    return 100 * np.mean(scores, 0)


def main():
    args = parser(__doc__).parse_args()
    rows = []
    for name in DATASETS:
        for drift, batch in [("none", 100), ("step", 100), ("step", 10), ("sinusoid", 100), ("sinusoid", 10)]:
            scores = [stream(outputs(name, s, args), drift, batch, np.random.default_rng(s)) for s in args.seeds]
            rows.append([name, drift, batch, *(f"{x:.1f}" for x in np.mean(scores, 0))])
    print_table(["Accuracy, %", "Drift", "Batch", "Not adapted", "Tracked", "Current mix known"], rows)


if __name__ == "__main__":
    main()
