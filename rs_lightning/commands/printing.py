"""A finished run in the terminal."""

from collections.abc import Mapping
from typing import Any

from rs_lightning.display.score_tables import print_mixes, print_scores, rate

_MOST_NAMED = 3
_CANDIDATES = {
    "afterwards": "the grouped head on the plain network",
    "through": "the network trained through the grouped head",
    "means": "the network with group means",
    "both": "the grouped head on the network with group means",
}


def print_result(result: Mapping[str, Any]) -> None:
    test, title = result["test"], f"test set, epoch {result['tested_epoch']}"
    print_scores(result["classes"], test, result["train_counts"], title=title, iou=result.get("dense", False))
    if mixes := result.get("test_mixes"):
        print_mixes(mixes)
    if "uniform" in test:
        print("'trained' assumes the training mix (best accuracy); 'uniform' an even one (best rare-class recall).")
    if result.get("groups"):
        print(group_verdict(result["groups"]))
    if advice := _never_predicted(result):
        print(advice)


def brief_result(result: Mapping[str, Any]) -> str:
    scores = ", ".join(f"{rate(scores['balanced_accuracy'])} {prior}" for prior, scores in result["test"].items())
    verdict = f"\n{group_verdict(result['groups'])}" if result.get("groups") else ""
    return f"Test balanced accuracy: {scores}{verdict}"


def group_verdict(groups: Mapping[str, Any]) -> str:
    """What a grouped run kept, and why."""
    rivals = {name: found for name, found in groups["candidates"].items() if name != "plain"}
    if not rivals:
        return f"Kept the plain model, as head=empirical: {groups['reason']}."
    kept = groups["kept"]
    name = kept if kept in rivals else max(rivals, key=lambda name: rivals[name]["gain"])
    found = rivals[name]
    gain = f"{found['gain']:.4f} ({found['low']:.4f} to {found['high']:.4f}) in Brier score"
    gain += f" on {groups['held_out']:,} held-out groups"
    gain += "" if found["trust"] is None else f", with a trust of {found['trust']:.2f}"
    if kept == "plain":
        return f"Kept the plain model, as head=empirical: no gain is sure. That of {_CANDIDATES[name]} is {gain}."
    return f"Kept {_CANDIDATES[name]}: over the plain model it gains {gain}."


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
