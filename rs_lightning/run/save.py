"""Stage 6: write the model, the predictions, the plots and result.json."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch.loggers import Logger

from rs_lightning.config.identity import listing_fingerprint
from rs_lightning.config.settings import Config
from rs_lightning.data.source import Data, Split
from rs_lightning.metrics.final import with_dense_confusion
from rs_lightning.prediction.output import Decided, write_predictions
from rs_lightning.run.baseline import print_baseline
from rs_lightning.run.folder import Folder
from rs_lightning.run.reloading import check_reloaded
from rs_lightning.run.scoring import HeldOut
from rs_lightning.run.tracking import log_result
from rs_lightning.run.values import Examples, Scored
from rs_lightning.stored.directory import LEARNED, RESULT, RESULT_FORMAT
from rs_lightning.stored.files import write_json
from rs_lightning.stored.finished import record_finish

_MOST_CLASSES_WRITTEN = 100
_LIKELIEST_WRITTEN = 5  # beyond that


def save(
    config: Config, scored: Scored, data: Examples, folder: Folder, trackers: Sequence[Logger] = ()
) -> dict[str, Any]:
    """Returns the content of result.json."""
    model, val, test, (validated, fitted, saved) = scored.model, scored.val, scored.test, scored.trained
    assert test is not None
    model.save(folder.path)
    check_reloaded(model, folder.path, [data, *data.more.values()][-1].sample, saved.classifier.device)
    if data.learned:
        data.learned.save(folder.path / LEARNED)
    print_baseline(scored)
    for name, held_out in (("val", val), ("test", test)):
        split = getattr(validated.splits, name, None)
        _save_predictions(folder.path / f"predictions/{name}.csv", held_out, split, model.classes)
    fitted.classifier.cpu()
    seconds = {id(each.trainer): each.training["training_seconds"] for each in scored.trained}
    result: dict[str, Any] = {
        "format": RESULT_FORMAT,
        "classes": model.classes,
        "train_counts": fitted.data.counts["train"],
        "prior": fitted.model.typed_head.prior.tolist(),
        **validated.training,
        "training_seconds": sum(seconds.values()),
        "config": config.plain(),
        "val": val.scores or None,
        "val_rows": _fingerprint(val, validated.splits),
        "test": test.scores,
        "test_mixes": scored.test_mixes,
        "dense": not test.outputs.per_row,
    }
    plots = {}
    if config.plots and validated.trace:
        from rs_lightning.run.plots import save_plots

        plots = save_plots(folder.path, result, test, scored.trained, validated.trace)
    if config.confusion == "dense":
        for name, held_out in (("val", val), ("test", test)):
            result[name] = {prior: with_dense_confusion(own) for prior, own in held_out.scores.items()} or None
    write_json(folder.path / RESULT, result)  # after the rest, since it marks a finished run
    record_finish(folder.path, result)
    for tracker in [] if folder.progress.training else trackers:
        log_result(tracker, result, plots, validated.trainer.global_step)
    return result


def _fingerprint(val: HeldOut, splits: Data | None) -> str | None:
    """The same for runs that validated on the same rows. A user's own loader shows only how many each class has."""
    if not val.scores:
        return None
    support = val.scores["trained"]["support"]
    rows = np.sort(splits.val.rows[: sum(support)]).tolist() if splits else []
    return listing_fingerprint([support, rows])


def _save_predictions(path: Path, held_out: HeldOut, split: Split | None, classes: Sequence[str]) -> None:
    if held_out.scores and held_out.outputs.per_row:
        chunks = _decided(held_out, split.positions if split else None, np.array(classes, dtype=object))
        write_predictions(path, chunks, classes, _LIKELIEST_WRITTEN if len(classes) > _MOST_CLASSES_WRITTEN else None)


def _decided(held_out: HeldOut, positions: np.ndarray | None, classes: np.ndarray) -> Decided:
    """Without `positions`, a row is its place in the loader. In float64, confident rows keep their order."""
    start = 0
    for batch in held_out.outputs.under(held_out.head, ["trained"]):
        samples = batch["trained"]
        rows = start + np.flatnonzero(samples.counted.numpy())
        start += len(samples.counted)
        logits, labels = samples.counted_rows()
        columns = {"row": rows if positions is None else positions[rows], "label": classes[labels.numpy()]}
        yield columns, logits.double(), logits.argmax(1)
