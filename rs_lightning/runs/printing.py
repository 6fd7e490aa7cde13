"""A finished run in the terminal."""

from collections.abc import Mapping
from typing import Any

from rs_lightning.score_tables import class_table as class_table
from rs_lightning.score_tables import print_scores, rate
from rs_lightning.terminal import printable

_MOST_NAMED = 3


def print_result(result: Mapping[str, Any]) -> None:
    test = result["test"]
    print_scores(result["classes"], test, result["train_counts"], title=f"test set, epoch {result['tested_epoch']}")
    if "uniform" in test:
        print("'trained' assumes the training mix (best accuracy); 'uniform' an even one (best rare-class recall).")
    if column := result["config"]["data"].get("split_by"):
        print(f"The intervals are too narrow if rows that share a {printable(str(column))} are alike.")
    if advice := _never_predicted(result):
        print(advice)


def brief_result(result: Mapping[str, Any]) -> str:
    scores = ", ".join(f"{rate(scores['balanced_accuracy'])} {prior}" for prior, scores in result["test"].items())
    return f"Test balanced accuracy: {scores}"


def _never_predicted(result: Mapping[str, Any]) -> str | None:
    """No prior or cut helps a class without training examples, and one without test examples is rightly absent."""
    trained = result["test"]["trained"]
    per_class = zip(result["classes"], trained["precision"], trained["support"], result["train_counts"], strict=True)
    names = [name for name, precision, tested, seen in per_class if precision is None and tested and seen]
    if not names:
        return None
    listed = ", ".join(map(repr, names[:_MOST_NAMED]))
    listed += f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    verb, them = ("is", "it") if len(names) == 1 else ("are", "them")
    uniform = "--prior uniform, " if "uniform" in result["test"] else ""
    return (
        f"{listed} {verb} never predicted under 'trained'. "
        f"To find {them}, give rs-predict {uniform}--recall CLASS=0.8 or --costs FILE."
    )
