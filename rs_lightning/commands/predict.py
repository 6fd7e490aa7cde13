"""rs-predict: a run's predictions for new data, or its model as ONNX."""

import argparse
import io
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from rs_lightning.display.terminal import show_warning
from rs_lightning.errors import InputError, exiting_on_signals
from rs_lightning.prediction.paths import TABLES, check_output
from rs_lightning.vocabulary import NAMED_PRIORS, check_prior_name


def main(argv: list[str] | None = None) -> None:
    parser = _parser()
    arguments = parser.parse_intermixed_args(_with_cuts_joined(sys.argv[1:] if argv is None else argv))
    if conflict := _conflict(arguments):
        parser.error(conflict)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with exiting_on_signals(), warnings.catch_warnings():
            warnings.showwarning = show_warning
            _check_paths(arguments)
            from rs_lightning.commands.predicting import predict

            predict(arguments)
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        target = arguments.output or arguments.onnx or "a file"
        sys.exit(f"Error: cannot write {target}: {error}. Check its folder and the disk.")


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
        help="the class mix to decide under: as in training (the default, unless an estimator saved another), "
        "equal shares (best for rare classes), "
        "estimated from INPUT, or a table with the columns class and share",
    )
    add("--keep", metavar="COLUMN", action="append", default=[], help="copy this column to the output; may be repeated")
    add("--label", metavar="COLUMN", help="known answers, which are scored and inform --prior estimate; may have gaps")
    add("--by", metavar="COLUMN", help="with --prior estimate: a mix for each value, such as a site or a week")
    add(
        "--adapt",
        choices=["auto", "always"],
        default="auto",
        help="always: follow an untrusted estimate too",
    )
    add("--groups", metavar="COLUMN", help="for head=grouped: each row's group (default: the column of training)")
    add("--mixes", metavar="FILE", type=path, help="write each group's estimated class mix, laid out as --output is")
    add("--costs", metavar="FILE", type=path, help="decide for least cost, by a table of true, predicted and cost")
    cuts = parser.add_mutually_exclusive_group()
    for flag, example, purpose in (
        ("--recall", "0.8", "predict CLASS above the cut that finds this share of it"),
        ("--precision", "0.5", "predict CLASS above the cut at which this share of its predictions is right"),
        ("--top", "50", "predict CLASS for the rows that are likeliest to be of it"),
    ):
        cuts.add_argument(flag, metavar=f"CLASS={example}", type=_wanted, action="append", help=purpose)
    add("--sheet", metavar="NAME", help="the workbook's sheet, if several have the columns")
    add("--decimal", choices=["point", "comma"], help="the table's decimal mark, if its numbers leave that open")
    add("--encoding", metavar="NAME", help="a text file's encoding, such as cp1251 or shift_jis")
    add("--root", metavar="FOLDER", help="where a table's image paths start (default: the table's folder)")
    add("--array", metavar="NAME", help="the array of a .npz file (default: x_test, test_images, x or images)")
    add("--accept-changes", action="store_true", help="go on though a column is rescaled, empty or wholly unseen")
    add("--onnx", metavar="FILE", type=path, help="export the model under --prior; needs no INPUT")
    add("--device", default="cpu", help="such as cuda or cuda:1 (default: %(default)s)")
    add("--trust-code", action="store_true", help="run a backbone or head that is not part of rs_lightning")
    return parser


def _with_cuts_joined(words: list[str]) -> list[str]:
    """argparse takes -1=0.8 for a flag, unless it follows its own as in --recall=-1=0.8."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in ("--recall", "--precision", "--top") and not word.startswith("--"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _wanted(text: str) -> dict[str, float]:
    name, _, number = text.rpartition("=")
    with suppress(ValueError):
        if name:
            return {name: float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)}
    raise argparse.ArgumentTypeError(f"give a class and a number, as in fraud=0.8 or fraud=50, not {text!r}")


def _conflict(arguments: argparse.Namespace) -> str | None:
    """What is amiss with the flags as a whole."""
    estimating, cuts = arguments.prior == "estimate", arguments.recall or arguments.precision or arguments.top or []
    if not (arguments.output or arguments.mixes or arguments.onnx or arguments.label or estimating or cuts):
        return "say where the result goes, as in: RUN_DIR INPUT --output predictions.csv"
    if arguments.input is None and (arguments.output or estimating or arguments.label or arguments.top):
        return "--output, --prior estimate, --label and --top need INPUT, the new data"
    if arguments.input is None and arguments.mixes:
        return "--mixes needs INPUT, the new data"
    if arguments.mixes and arguments.output and arguments.mixes.resolve() == arguments.output.resolve():
        return "--mixes and --output name one file"
    if len(cuts) > 1:
        return "give a cut for one class: two cuts would undo each other. For several classes, use --costs"
    if not estimating and (arguments.by or arguments.adapt == "always"):
        return "--by and --adapt need --prior estimate"
    if arguments.onnx and (arguments.top or arguments.by):
        return "an ONNX model decides each row on its own and under one mix, so --onnx takes neither --top nor --by"
    return None


def _check_paths(arguments: argparse.Namespace) -> None:
    """What can be refused before torch is imported."""
    if not arguments.run_dir.is_dir():
        raise InputError(f"There is no directory {arguments.run_dir}. Give the directory that rs-train printed.")
    if arguments.input and not arguments.input.exists():
        raise InputError(f"There is no file or folder {arguments.input}. Check the path.")
    if arguments.costs and not arguments.costs.is_file():
        raise InputError(f"There is no file {arguments.costs}. --costs takes a table of true, predicted and cost.")
    read = [path for path in (arguments.input, arguments.costs) if path]
    if arguments.prior not in (None, *NAMED_PRIORS):
        read.append(Path(arguments.prior).expanduser())
        if not read[-1].is_file():
            check_prior_name(arguments.prior, "--prior", "a file")
    if arguments.output:
        check_output("--output", arguments.output, TABLES, read)
    if arguments.mixes:
        check_output("--mixes", arguments.mixes, TABLES, read)
    if arguments.onnx:
        check_output("--onnx", arguments.onnx, [".onnx"], read)
