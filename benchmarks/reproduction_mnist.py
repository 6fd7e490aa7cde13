"""The dissertation's MNIST by Benford's law: Tables 5.7 to 5.9.

It uses the digits 1 to 9, with pixels from 0 to 255.
"""

from pathlib import Path

import numpy as np
from printing import print_table
from trials import DEFAULT_HEAD, DETACHED, TEXT_HEAD, in_a_row, path_setting, run_seeds, scores, with_interval

_SEEDS = 5
_HEADS = {  # by run directory: the title, the overrides, and the column of the published tables
    "softmax": ("softmax", "head=softmax", "softmax"),
    "steps2": ('"C = 1"', "C=2", "steps2"),
    "steps5": ('"C = 4"', "C=5", "steps5"),
    "empirical": ("empirical", "head=empirical", "empirical"),
    "detached2": ('"C = 1", no gradient through π', f"head=responsible {DETACHED} C=2", "steps2"),
    "detached5": ('"C = 4", no gradient through π', f"head=responsible {DETACHED} C=5", "steps5"),
    "text": ("The text's algorithm", TEXT_HEAD, ""),
    "default": ("Our default", DEFAULT_HEAD, ""),
}
_PUBLISHED_ERROR = {"softmax": "4.04", "steps2": "3.78", "steps5": "3.79", "empirical": "3.55"}  # Table 5.7
_PUBLISHED_DIAGONAL = {  # Table 5.8
    "softmax": [32.730, 16.745, 11.869, 8.434, 6.155, 6.355, 5.501, 4.126, 4.041],
    "steps2": [32.652, 16.715, 11.806, 8.546, 6.083, 6.472, 5.590, 4.309, 4.044],
    "steps5": [32.670, 16.720, 11.867, 8.427, 6.208, 6.411, 5.561, 4.223, 4.125],
    "empirical": [32.586, 16.681, 11.824, 8.555, 6.148, 6.502, 5.657, 4.389, 4.113],
}
_PUBLISHED_LEARNED = {  # Table 5.9
    "steps2": [32.16, 16.78, 12.26, 8.97, 6.66, 6.61, 6.33, 5.61, 4.58],
    "steps5": [32.30, 16.83, 12.19, 9.03, 6.54, 6.79, 6.11, 5.37, 4.80],
}


def reproduce_mnist(runs: Path, data: Path) -> None:
    recipe = ["experiment=dissertation_mnist", path_setting("data.root", data)]
    results = {head: run_seeds(runs / head, [*recipe, *row[1].split()], _SEEDS) for head, row in _HEADS.items()}
    priors = dict.fromkeys(_HEADS, "uniform") | {"softmax": "trained"}
    errors = {head: 100 * (1 - scores(results[head], priors[head], "accuracy")) for head in _HEADS}

    error_rows, diagonal_rows = [], []
    learned_rows = [["Benford's law", "", in_a_row(100 * np.log10(1 + 1 / np.arange(1, 10)), 2)]]
    for head, (title, _, column) in _HEADS.items():
        excess = "" if head == "empirical" else with_interval(errors[head] - errors["empirical"], 2, sign="+")
        error_rows.append([title, _PUBLISHED_ERROR.get(column, ""), with_interval(errors[head], 2), excess])
        if head.startswith("detached"):
            continue
        confusion = scores(results[head], priors[head], "confusion").sum(0)
        diagonal = 100 * confusion.diagonal() / confusion.sum()
        diagonal_rows.append([title, in_a_row(_PUBLISHED_DIAGONAL.get(head, []), 2), in_a_row(diagonal, 2)])
        if head not in ("softmax", "empirical"):
            learned = 100 * np.mean([result["mean_batch_prior"] for result in results[head]], axis=0)
            learned_rows.append([title, in_a_row(_PUBLISHED_LEARNED.get(head, []), 2), in_a_row(learned, 2)])
    print_table(["Head", "Table 5.7", "Ours", "Ours, less the empirical head's"], error_rows, title="Test error, %")
    print_table(["Head", "Table 5.8", "Ours"], diagonal_rows, title="Confusion diagonal, % of the test set")
    print_table(["Head", "Table 5.9", "Ours"], learned_rows, title="The learned mix, %")
