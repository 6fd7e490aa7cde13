"""Made-up sweeps on disk, for the report's tests."""

import json

import yaml


def config(head="responsible", memory="auto", **settings):
    own = {"memory": memory, "persist": True, "init": "counts"} if head == "responsible" else {}
    return {
        "head": {"name": head, "_target_": f"heads.{head}", **own},
        "data": {"name": "gmm"},
        "logger": {"name": "csv"},
        **{"C": 4, "batch_size": 128, "imbalance": None, "seed": 0, "data_seed": 0, "epochs": 10, "lr": 0.001},
    } | settings


def write_run(
    directory,
    score=0.8,
    *,
    classes=("a", "b"),
    counts=None,
    recall=None,
    extra=None,
    val=None,
    val_rows=...,
    **settings,
):
    """A finished run. Its scores under the trained prior are half of those under the uniform one.

    `val` is its validation scores, under both priors. Without `val_rows` it is an earlier release's result.
    """
    recall = recall or [score] * len(classes)
    test = {
        prior: {
            "accuracy": score * factor / 2,
            "balanced_accuracy": score * factor,
            "recall": [None if value is None else value * factor for value in recall],
            **(extra or {}),
        }
        for prior, factor in (("uniform", 1), ("trained", 0.5))
    }
    result = {"format": 1, "classes": classes, "train_counts": counts or [10] * len(classes), "test": test}
    result["val"] = val and dict.fromkeys(test, val)
    if val_rows is not ...:
        result["val_rows"] = val_rows
    start_run(directory, **settings)
    (directory / "result.json").write_text(json.dumps(result | {"config": config(**settings)}))


def start_run(directory, **settings):
    directory.mkdir(parents=True)
    (directory / "config.yaml").write_text(yaml.safe_dump(config(**settings)))


def write_setting(root, scores, **settings):
    """A run for each score, with seeds from 0. A score of None is a seed that never ran."""
    root.mkdir(exist_ok=True)
    folder = root / f"setting{len(list(root.iterdir()))}"
    for seed, score in enumerate(scores):
        if score is not None:
            write_run(folder / str(seed), score, seed=seed, **settings)


def write_job(root, name, overrides, status, directory=None, error=None):
    (root / "jobs").mkdir(exist_ok=True)
    job = {"format": 1, "overrides": overrides.split(), "status": status, "directory": directory, "error": error}
    (root / "jobs" / f"{name}.json").write_text(json.dumps(job))
