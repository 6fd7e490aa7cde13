"""What rs-predict asks of `Predictor` and prints, once its flags are checked."""

import warnings
from argparse import Namespace
from pathlib import Path

import torch

from rs_lightning.prediction.file_to_file import Outcome
from rs_lightning.prediction.labelled import FOLDS
from rs_lightning.prediction.output import write_predictions
from rs_lightning.prediction.predictor import Predictor
from rs_lightning.shift.decisions import DecisionWarning

_READING = ("groups", "sheet", "decimal", "encoding", "root", "array")
_PASSED_ON = ("prior", "adapt", "accept_changes", *_READING)


def predict(arguments: Namespace) -> None:
    warnings.simplefilter("ignore", DecisionWarning)  # the estimate and the cut are printed in full
    predictor = Predictor.load(arguments.run_dir, trust_code=arguments.trust_code, device=arguments.device)
    cut = {kind: wanted[0] for kind in ("recall", "precision", "top") if (wanted := getattr(arguments, kind))}
    options = {name: getattr(arguments, name) for name in _PASSED_ON} | cut
    if arguments.input:
        columns = {"keep": arguments.keep, "label": arguments.label or None, "by": arguments.by or None}
        outcome = predictor.predict_file(arguments.input, arguments.output, costs=arguments.costs, **columns, **options)
        _print(outcome, predictor, arguments)
        options["prior"] = outcome.estimate or arguments.prior
    elif cut:
        print(predictor.cut(**options))
    if arguments.mixes:
        mixes = predictor.group_mixes(arguments.input, **{name: options[name] for name in _READING})
        shares = torch.tensor(mixes.to_numpy())
        write_predictions(
            arguments.mixes, [({"group": list(mixes.index)}, shares.log(), shares.argmax(1))], list(mixes)
        )
        print(f"Wrote the class mixes of {len(mixes):,} groups to {arguments.mixes}")
    if arguments.onnx:
        predictor.export_onnx(arguments.onnx, costs=arguments.costs, **options)
        print(f"Wrote {arguments.onnx}, and checked it in onnxruntime")


def _print(outcome: Outcome, predictor: Predictor, arguments: Namespace) -> None:
    estimates = []
    if arguments.by:
        estimates = list(outcome.estimate.values())
        print(outcome.estimate.table(arguments.adapt))
        plot = arguments.output.with_suffix(".mix.png") if arguments.output else Path(f"{arguments.input.stem}.mix.png")
        outcome.estimate.plot(plot)
        print(f"Wrote {plot}")
    elif outcome.estimate:
        estimates = [outcome.estimate]
        print(outcome.estimate)
        if arguments.adapt == "always" and not outcome.estimate.trusted:
            print("Adapting all the same, as asked.")
    if outcome.cut:
        print(outcome.cut)
        if any(found.reasons for found in estimates):
            print("More than the mix has changed, so the recall and precision may differ from these.")
    if outcome.scores:
        _print_scores(outcome, predictor)
    if arguments.output:
        print(f"Wrote {outcome.rows:,} prediction{'s' * (outcome.rows != 1)} to {arguments.output}")


def _print_scores(outcome: Outcome, predictor: Predictor) -> None:
    from rs_lightning.display.score_tables import print_scores

    print_scores(predictor.classes, outcome.scores, predictor.train_counts, title="labelled rows", rows="rows")
    if left_out := outcome.unlabelled + outcome.unknown:
        strange = f", and {outcome.unknown:,} whose label is no class of this model" * bool(outcome.unknown)
        print(f"Scored {outcome.rows - left_out:,} rows. Left out {outcome.unlabelled:,} without a label{strange}.")
    if "decided" in outcome.scores:
        print("'decided' scores this command's predictions; 'trained' the likeliest class under the training mix.")
    if outcome.estimate:
        print(f"The labels inform the estimate, so each row is scored without its own, in {FOLDS} folds.")
