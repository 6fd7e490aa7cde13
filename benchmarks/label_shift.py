"""Accuracy after adapting, and the error of the estimated mix beside QuaPy's and abstention's.

python benchmarks/label_shift.py --data FOLDER

It draws 2,000 test rows under four mixes, of which "forward" is the training mix. The estimated mix's error is its
total variation from the true one, over all four. label_shift_models.py describes the models.
"""

import warnings
from collections import defaultdict
from importlib.util import find_spec

import numpy as np
from label_shift_models import DATASETS, MIXES, draw, named_mix, outputs, parser
from printing import print_table
from sklearn.base import BaseEstimator

from rs_lightning import LabelShift, estimate_prior

ROWS = 2000
BANDWIDTHS = (0.02, 0.05, 0.1, 0.2)


class Passthrough(BaseEstimator):
    """Lets QuaPy read stored probabilities as if a classifier had just produced them."""

    def fit(self, probabilities, labels=None):
        self.classes_ = np.arange(probabilities.shape[1])
        return self

    def predict_proba(self, probabilities):
        return probabilities

    def predict(self, probabilities):
        return probabilities.argmax(1)


def kdey(kde, new):
    if len(kde.classes_) <= 10:
        return kde.predict(new)
    # Its own optimiser is too slow for R52's many samples. This maximises the same likelihood of its densities.
    logs = [kde.pdf(density, new, kde.kernel, log_densities=True) for density in kde.mix_densities]
    return estimate_prior(np.column_stack(logs)).prior


def peers(data):
    """Each installed peer, fitted on the same validation rows, as a function from probabilities to a mix."""
    found = {}
    if find_spec("quapy"):
        from quapy.method.aggregative import ACC, EMQ, KDEyML

        shared = {"classifier": Passthrough().fit(data.val), "fit_classifier": False}
        shared["val_split"] = (data.val, data.val_labels)
        methods = {"EMQ with BCTS": EMQ.EMQ_BCTS(**shared), "ACC": ACC(**shared)}
        found |= {name: method.fit(data.val, data.val_labels).predict for name, method in methods.items()}
        # KDEy refuses a class without validation rows, so it estimates the others and such a class gets no share.
        seen, labels = np.unique(data.val_labels, return_inverse=True)
        shared = {"classifier": Passthrough().fit(data.val[:, seen]), "fit_classifier": False}
        for width in BANDWIDTHS:
            kde = KDEyML(**shared, val_split=(data.val, labels), bandwidth=width).fit(data.val, labels)
            found[f"KDEy {width}"] = lambda new, kde=kde: np.bincount(seen, kdey(kde, new), len(data.counts))
    if find_spec("abstention"):
        from abstention.calibration import TempScaling
        from abstention.label_shift import EMImbalanceAdapter

        one_hot = np.eye(len(data.counts))[data.val_labels]
        calibrate = TempScaling(bias_positions="all")(data.val, one_hot, posterior_supplied=True)
        # Given a calibrator, the adapter still iterates on the raw probabilities. It does better on calibrated ones.
        adapter, val = EMImbalanceAdapter(), calibrate(data.val)
        found["abstention"] = lambda new: adapter(calibrate(new), val, one_hot).multipliers * val.mean(0)
    return found


def measure(name, args):
    accuracies, errors = defaultdict(list), defaultdict(list)
    for seed in args.seeds:
        data, rng = outputs(name, seed, args), np.random.default_rng(seed)
        shift = LabelShift.fit(data.val, data.val_labels, prior=data.counts)
        rivals = {} if args.no_peers else peers(data)
        for kind in MIXES:
            for repeat in range(10):
                mix = named_mix(kind, data.counts, rng)
                rows = draw(data.test_labels, mix, ROWS, rng)
                new, labels = data.test[rows], data.test_labels[rows]
                estimate = shift.estimate(new)
                predictions = (new.argmax(1), *(shift.predict(new, prior=prior) for prior in (estimate, mix)))
                accuracies[kind].append(
                    [100 * np.mean(x) for x in (*(p == labels for p in predictions), estimate.trusted)]
                )
                if repeat < 2:  # the peers are slow
                    found = {"LabelShift": estimate.prior} | {peer: run(new) for peer, run in rivals.items()}
                    for method, prior in found.items():
                        errors[method].append(50 * np.abs(prior - mix).sum())
    errors = {method: np.mean(values) for method, values in errors.items()}
    widths = [errors.pop(method) for method in list(errors) if method.startswith("KDEy")]
    return accuracies, errors | ({"KDEy, best bandwidth": min(widths)} if widths else {})


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--no-peers", action="store_true")
    args = arguments.parse_args()
    warnings.simplefilter("ignore")
    for peer in ("quapy", "abstention"):
        if not find_spec(peer):
            print(f"{peer} is not installed, and is skipped.\n")
    accuracy_rows, errors = [], {}
    for name in DATASETS:
        accuracies, errors[name] = measure(name, args)
        accuracy_rows += [[name, kind, *(f"{x:.1f}" for x in np.mean(accuracies[kind], 0))] for kind in MIXES]
    print_table(["Accuracy, %", "Mix", "Not adapted", "Adapted", "True mix known", "Trusted"], accuracy_rows)
    table = {method: [errors[name][method] for name in DATASETS] for method in errors[DATASETS[0]]}
    rows = [[method, *(f"{x:.2f}" for x in (*values, np.mean(values)))] for method, values in table.items()]
    print_table(["Total variation, %", *DATASETS, "Mean"], rows)


if __name__ == "__main__":
    main()
