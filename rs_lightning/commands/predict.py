"""rs-predict: a run's predictions for new data, or its model as ONNX."""

import argparse
import io
import sys
import warnings
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

from rs_lightning.errors import InputError, exiting_on_signals
from rs_lightning.terminal import show_warning
from rs_lightning.vocabulary import NAMED_PRIORS, check_prior_name


def main(argv: list[str] | None = None) -> None:
    parser = _parser()
    arguments = parser.parse_intermixed_args(argv)
    if not (arguments.output or arguments.onnx):
        parser.error("say where the result goes, as in: RUN_DIR INPUT --output predictions.csv")
    if arguments.input is None and (arguments.output or arguments.prior == "estimate"):
        parser.error("--output and --prior estimate need INPUT, the new data")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with exiting_on_signals(), warnings.catch_warnings():
            warnings.showwarning = show_warning
            _check_paths(arguments)
            _predict(arguments)
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: cannot write {arguments.output or arguments.onnx}: {error}. Check its folder and the disk.")


def _parser() -> argparse.ArgumentParser:
    def path(text: str) -> Path:
        return Path(text).expanduser()

    parser = argparse.ArgumentParser(
        prog="rs-predict",
        description="Predict with a finished run's model. The output has a row per input, in order, with the class "
        "and each class's probability.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("run_dir", metavar="RUN_DIR", type=path, help="a run's directory, or its model folder")
    add("input", metavar="INPUT", type=path, nargs="?", help="a table, a folder of images, or a .npy or .npz file")
    add("--output", "-o", metavar="FILE", type=path, help="the predictions: .csv, .tsv or .parquet")
    add(
        "--prior",
        metavar="trained|uniform|estimate|FILE",
        default="trained",
        help="the class mix to decide under: as in training (default), equal shares (best for rare classes), "
        "estimated from INPUT, or a table with the columns class and share",
    )
    add("--keep", metavar="COLUMN", action="append", default=[], help="copy this column to the output; may be repeated")
    add("--sheet", metavar="NAME", help="the workbook's sheet, if several have the columns")
    add("--decimal", choices=["point", "comma"], help="the table's decimal mark, if its numbers leave that open")
    add("--encoding", metavar="NAME", help="a text file's encoding, such as cp1251 or shift_jis")
    add("--root", metavar="FOLDER", help="where a table's image paths start (default: the table's folder)")
    add("--array", metavar="NAME", help="the array of a .npz file (default: x_test, test_images, x or images)")
    add("--onnx", metavar="FILE", type=path, help="export the model under --prior; needs no INPUT")
    add("--device", default="cpu", help="such as cuda or cuda:1 (default: %(default)s)")
    add("--trust-code", action="store_true", help="run a backbone or head that is not part of rs_lightning")
    return parser


def _check_paths(arguments: argparse.Namespace) -> None:
    """What can be refused before torch is imported."""
    if not arguments.run_dir.is_dir():
        raise InputError(f"There is no directory {arguments.run_dir}. Give the directory that rs-train printed.")
    if arguments.input and not arguments.input.exists():
        raise InputError(f"There is no file or folder {arguments.input}. Check the path.")
    read = [arguments.input] if arguments.input else []
    if arguments.prior not in NAMED_PRIORS:
        read.append(Path(arguments.prior).expanduser())
        if not read[-1].is_file():
            check_prior_name(arguments.prior, "--prior", "a file")
    for flag, path, suffixes in (
        ("--output", arguments.output, (".csv", ".tsv", ".parquet")),
        ("--onnx", arguments.onnx, (".onnx",)),
    ):
        if path is None:
            continue
        if path.suffix.lower() not in suffixes or (path.exists() and not path.is_file()):
            raise InputError(f"{flag} must name a file that ends in {' or '.join(suffixes)}, not {path}.")
        if path.exists() and any(path.samefile(other) for other in read):
            raise InputError(f"{flag} {path} would overwrite an input. Choose another name.")


def _predict(arguments: argparse.Namespace) -> None:
    from rs_lightning.data.inputs import FileOptions
    from rs_lightning.prediction.inference import Inference
    from rs_lightning.prediction.output import estimated, logit_chunks, write_predictions
    from rs_lightning.prediction.priors import read_prior
    from rs_lightning.prediction.saved_model import SavedModel

    model = SavedModel.load(arguments.run_dir, trust_code=arguments.trust_code)
    inference = Inference(model, arguments.device)
    prior: Any = arguments.prior
    if prior not in NAMED_PRIORS:
        prior = read_prior(Path(prior).expanduser(), model.classes, arguments.decimal)
    with ExitStack() as stack:
        if arguments.input:
            options = FileOptions(**{field.name: getattr(arguments, field.name) for field in fields(FileOptions)})
            chunks = logit_chunks(inference, model.encoder.read(arguments.input, options))
        if arguments.prior == "estimate":
            folder = (arguments.output or arguments.onnx).parent
            prior, chunks = stack.enter_context(estimated(inference, chunks, folder))
            print(prior)
        if arguments.output:
            rule = inference.rule(prior)
            decided = ((columns, adapted := rule(logits), adapted.argmax(1)) for columns, logits in chunks)
            count = write_predictions(arguments.output, decided, model.classes)
            print(f"Wrote {count:,} prediction{'s' * (count != 1)} to {arguments.output}")
    if arguments.onnx:
        from rs_lightning.prediction.onnx_export import export_onnx

        export_onnx(inference, arguments.onnx, prior)
        print(f"Wrote {arguments.onnx}, and checked it in onnxruntime")
