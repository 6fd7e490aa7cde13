"""Adapting on real drift, without labels and with 50, and on changes whose verdict is known.

python benchmarks/drift.py --data FOLDER

FOLDER/moving holds the tables that drift_sets.py names, and nsl_kdd.csv. Constants are chosen with --past.

The last quarter of a set's groups is the future, which --past leaves unseen. The table recipe trains, with one seed,
on three quarters of the past's rows, and the other quarter is resampled for mixes that move alone. Each group is
estimated on its own and weighted by its rows, and the gain from labels is on the rows without one.

The known changes are made to the weather: a temperature in °C for °F, a visibility in km for miles and an emptied
column should be named, and a rounded column and a column of noise that moves in a million rows should pass.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from drift_sets import GROUPS, moving, read, resampled, trained
from printing import print_table
from scipy.stats import binomtest

LABELS, DRAWS, MIXES = 50, 60, 40  # DRAWS of labelled rows for each set, spread over its groups


def accuracy(case, rows, **options):
    return np.mean(case.predictor.predict(rows, **options) == rows.label)


def shares(predictor, rows):
    return rows.label.value_counts(normalize=True).reindex(predictor.classes, fill_value=0).to_numpy()


def covered(estimate, mix):
    return np.mean((estimate.low <= mix) & (mix <= estimate.high))


def unlabelled(case, rows, mix):
    """Accuracy as trained, adapted, and adapted regardless; whether trusted; and the coverage of what is shown."""
    estimate = case.predictor.estimate(rows)
    scores = [accuracy(case, rows), *(accuracy(case, rows, prior=estimate, adapt=how) for how in ("auto", "always"))]
    return [*scores, estimate.trusted, estimate.trusted * covered(estimate, mix)]


def summary(results, weights=None):
    *scores, trusted, coverage = 100 * np.average(results, 0, weights)
    return [*(f"{x:.1f}" for x in (*scores, trusted)), f"{100 * coverage / trusted:.1f}" if trusted else "none shown"]


def real_drift(case):
    results = [unlabelled(case, rows, shares(case.predictor, rows)) for rows in case.future]
    return [len(results), *summary(results, [len(rows) for rows in case.future])]


def pure_shift(case):
    rng = np.random.default_rng(0)
    samples = (resampled(case.held_out, case.predictor.classes, size, rng) for size in [200, 2000] * (MIXES // 2))
    return summary([unlabelled(case, *sample) for sample in samples])


def with_labels(case):
    """The gain on the rows without a label, the coverage, and the intervals' width beside the labels' own."""
    rng, results, weights = np.random.default_rng(0), [], []
    for rows in [rows for rows in case.future if len(rows) > LABELS] * max(1, DRAWS // len(case.future)):
        chosen = rng.permutation(len(rows)) < LABELS
        estimate, rest = case.predictor.estimate(rows, labels=rows.label.where(chosen)), rows[~chosen]
        counts = np.round(LABELS * shares(case.predictor, rows[chosen])).astype(int)
        alone = np.mean([np.diff(binomtest(count, LABELS).proportion_ci(method="wilson")) for count in counts])
        gain = accuracy(case, rest, prior=estimate) - accuracy(case, rest)
        results.append(
            [gain, covered(estimate, shares(case.predictor, rows)), np.mean(estimate.high - estimate.low), alone]
        )
        weights.append(len(rows))
    return 100 * np.average(results, 0, weights)


def known_changes(args):
    """Each change is made to held-out rows. `noise` is a column of random numbers that the run was trained with."""
    rng = np.random.default_rng(0)
    rows = read("weather", args)[:10_000]
    predictor, rows = trained("noisy_weather", rows.assign(noise=rng.normal(size=len(rows))), args)
    million = rows.sample(1_000_000, replace=True, random_state=rng)
    changes = {
        "Weather: nothing": rows,
        "Temperature in °C, not °F": rows.assign(feat_1=(rows.feat_1 - 32) / 1.8),
        "Visibility in km, not miles": rows.assign(feat_4=rows.feat_4 * 1.609),
        "Pressure empty": rows.assign(feat_3=np.nan),
        "Temperature rounded": rows.assign(feat_1=rows.feat_1.round()),
        "`noise` moved by 2 SD, a million rows": million.assign(noise=million.noise + 2),
        "`noise` empty": rows.assign(noise=np.nan),
    }
    yield from ((name, predictor, changed) for name, changed in changes.items())
    rows = read("nsl_kdd", args)
    split, novel = rows.pop("split"), rows.pop("novel") == 1
    predictor, known = trained("nsl_kdd", rows[split == "train"], args)
    yield "NSL-KDD: nothing", predictor, known
    for share in (0.05, 0.2):
        added = rows[novel].sample(round(len(known) * share / (1 - share)), random_state=rng)
        yield f"{share:.0%} of the rows from attacks never seen", predictor, pd.concat([known, added])


def verdict(predictor, rows):
    estimate = predictor.estimate(rows)
    error = np.abs(estimate.prior - shares(predictor, rows)).sum() / 2
    return [estimate.verdict, f"{100 * error:.1f}", *(estimate.reasons[:1] or [""])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "rs-drift", help="for the runs")
    parser.add_argument("--past", action="store_true", help="leave the future groups unseen")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = {name: moving(name, args) for name in GROUPS}
    measures = ["Not adapted", "Adapted", "Adapted regardless", "Trusted", "Coverage"]
    print_table(["Real drift, %", "Groups", *measures], ([name, *real_drift(case)] for name, case in cases.items()))
    print_table(["Only the mix moves, %", *measures], ([name, *pure_shift(case)] for name, case in cases.items()))
    results = {name: with_labels(case) for name, case in cases.items()}
    results["Mean"] = np.mean(list(results.values()), 0)
    header = [f"{LABELS} labels a group, %", "Gain", "Coverage", "Width", "Width from the labels alone"]
    print_table(header, ([name, *(f"{x:.1f}" for x in values)] for name, values in results.items()))
    header = ["Change", "Verdict", "The mix is off by, %", "First reason"]
    print_table(header, ([name, *verdict(predictor, rows)] for name, predictor, rows in known_changes(args)))


if __name__ == "__main__":
    main()
