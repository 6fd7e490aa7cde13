"""How often the 95% intervals cover the true share, and what adapting does when nothing has shifted.

python benchmarks/label_shift_coverage.py --data FOLDER

A test set serves as the population. Each trial draws a fresh validation sample and a fresh unlabelled sample from it.
There are 30 trials at six sizes, from 50 to 10,000 validation rows and 5 to 10,000 new ones.
"""

import numpy as np
from label_shift_models import MIXES, draw, named_mix, outputs, parser
from printing import print_table

from rs_lightning import LabelShift

MODELS = [
    ("fashion_mnist", "network"),
    ("mnist", "network"),
    ("r52", "network"),
    ("fashion_mnist", "forest"),
    ("fashion_mnist", "naive Bayes"),
]
SIZES = [(50, 500), (300, 5), (300, 2000), (2500, 100), (2500, 10_000), (10_000, 10_000)]  # validation rows, new rows


def trial(data, validation_rows, new_rows, rng):
    rows = draw(data.test_labels, data.counts, validation_rows, rng)
    shift = LabelShift.fit(data.test[rows], data.test_labels[rows], prior=data.counts)
    covered, widths, trusted = [], [], []
    for kind in MIXES:
        mix = named_mix(kind, data.counts, rng)
        rows = draw(data.test_labels, mix, new_rows, rng)
        estimate = shift.estimate(data.test[rows])
        trusted.append(estimate.trusted)
        if estimate.trusted:
            covered.append(np.mean((estimate.low <= mix) & (mix <= estimate.high)))
            widths.append(np.mean(estimate.high - estimate.low))
        if kind == "forward":
            alarm = estimate.shifted
            # The expected gain over the population, which a sample of five rows could not show.
            adapted, plain = shift.predict(data.test, prior=estimate), data.test.argmax(1)
            better = (adapted == data.test_labels).astype(float) - (plain == data.test_labels)
            gain = mix @ (np.bincount(data.test_labels, better) / np.bincount(data.test_labels))
        elif kind == "reversed":
            detected = estimate.shifted
    return np.mean(trusted), np.mean(covered), np.mean(widths), detected, alarm, gain


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--trials", type=int, default=10, help="per seed")
    args = arguments.parse_args()
    rows = []
    for name, model in MODELS:
        fitted = [outputs(name, seed, args, model) for seed in args.seeds]
        rng = np.random.default_rng(0)
        for sizes in SIZES:
            results = [trial(data, *sizes, rng) for data in fitted for _ in range(args.trials)]
            rows.append([name, model, *(f"{n:,}" for n in sizes), *(f"{x:.1f}" for x in 100 * np.nanmean(results, 0))])
    measures = ["Trusted", "Coverage", "Mean width", "Reversal detected", "False alarms", "Accuracy change, no shift"]
    print_table(["In %", "Model", "Validation rows", "New rows", *measures], rows)


if __name__ == "__main__":
    main()
