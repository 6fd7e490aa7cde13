"""Whether cuts, estimates and the check hold where rows come in units.

python benchmarks/label_shift_units.py

Two Gaussian classes lie 1.5 standard deviations apart, and the rarer has 15% of the rows. A customer has one label and
20 near-equal rows. A day has 500 independent rows, and a site's 500 share a tenth of their variance. Each trial draws
validation rows, an unchanged file, and a file with an even mix. Recall is the worst of a wanted 30, 50 and 80%.
"""

import argparse

import numpy as np
from printing import print_table
from scipy.special import expit, logit
from scipy.stats import norm

from rs_lightning import LabelShift

SHARE, GAP = 0.15, 1.5
# The rows of a unit, the share of their variance that they have in common, and the units in validation and in a file.
KINDS = {"customers": (20, 0.998, 300, 100), "days": (500, 0, 10, 2), "sites": (500, 0.1, 12, 3)}


def draw(kind, count, share, rng):
    rows, common, *_ = KINDS[kind]
    units = np.repeat(np.arange(count), rows)
    labels = (rng.random(count)[units] if kind == "customers" else rng.random(len(units))) < share
    x = common**0.5 * rng.normal(size=(count, 3))[units] + (1 - common) ** 0.5 * rng.normal(size=(len(units), 3))
    x[:, 0] += GAP * labels
    return expit(GAP * (x[:, 0] - GAP / 2) + logit(SHARE)), x, labels.astype(int), units


def trial(kind, counted, rng):
    *_, validation_units, new_units = KINDS[kind]
    outputs, x, labels, units = draw(kind, validation_units, SHARE, rng)
    shift = LabelShift.fit(outputs, labels, features=x, units=units if counted else None)
    outputs, x, labels, _ = draw(kind, new_units, SHARE, rng)
    long_run, given = [], []
    for wanted in (0.3, 0.5, 0.8):
        alone, among = (shift.cut(rows, prior="trained", recall={1: wanted}) for rows in (outputs[:0], outputs))
        true = norm.sf((logit(alone.probability) - logit(SHARE)) / GAP - GAP / 2)
        found = np.mean(outputs[labels == 1] >= among.probability)
        long_run.append(alone.recall_interval[0] <= true <= alone.recall_interval[1])
        given.append(among.recall_interval[0] <= found <= among.recall_interval[1])
    unchanged = shift.estimate(outputs, features=x)
    outputs, x, *_ = draw(kind, new_units, 0.5, rng)
    moved = shift.estimate(outputs, features=x)
    return [
        *long_run,
        *given,
        np.diff(alone.recall_interval)[0],
        not unchanged.trusted,
        unchanged.shifted,
        moved.shifted,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials, rows = parser.parse_args().trials, []
    for kind, counted in [("customers", False), *((kind, True) for kind in KINDS)]:
        rng = np.random.default_rng(0)
        means = 100 * np.mean([trial(kind, counted, rng) for _ in range(trials)], 0)
        figures = [means[:3].min(), means[3:6].min(), *means[6:]]
        rows.append([kind + ", without units" * (not counted), *(f"{x:.0f}" for x in figures)])
    cuts = ["Recall covered", "Among given rows", "Width at 80"]
    print_table(["In %", *cuts, "Unchanged: not trusted", "Unchanged: shift", "Even mix: shift"], rows)


if __name__ == "__main__":
    main()
