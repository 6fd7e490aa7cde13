"""Running rs-train on a small mixture, in this process or in its own."""

import json
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import torch

from rs_lightning.commands.train import main

ROOT = Path(__file__).parents[1]
# Four steps an epoch, the last of them with three examples.
SMALL = ["data.train_size=195", "data.val_size=101", "data.test_size=101", "batch_size=64", "epochs=3", "plots=false"]
TROUBLED = ["backbone._target_=troubles.Net"]
TWO_RANKS = ["trainer=ddp", "trainer.devices=2"]
ON_CPU = "trainer.accelerator=cpu"


def arguments(directory, *overrides, base=SMALL):
    flags = [word for word in overrides if word == "-m"]
    place = f"hydra.{'sweep' if flags else 'run'}.dir={directory}"
    settings = {word.split("=")[0]: word for word in (*base, ON_CPU, *overrides) if word != "-m"}
    return [*flags, *settings.values(), place]


def train(directory, *overrides, **options):
    main(arguments(directory, *overrides, **options))
    return None if "-m" in overrides else result(directory)


def start(directory, *overrides, launcher=(), **environment):
    """The command as a process. `finish` checks that nothing it started outlives it."""
    mark = uuid.uuid4().hex
    paths = os.pathsep.join(map(str, (ROOT, ROOT / "tests")))  # this checkout, whichever is installed
    process = subprocess.Popen(
        [sys.executable, *launcher, ROOT / "scripts/train.py", *arguments(directory, *overrides)],
        env=os.environ | {"PYTHONPATH": paths, "TEST_MARK": mark} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    process.mark = mark
    return process


def finish(process, status=0):
    output = process.communicate(timeout=240)[0]
    assert process.returncode == status, output
    assert not [path for path in Path("/proc").glob("[0-9]*/environ") if process.mark.encode() in _read(path)]
    return output


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def _read(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""


def result(directory):
    return json.loads((directory / "result.json").read_text())


def last_state(directory):
    return torch.load(directory / "checkpoints/last.ckpt", weights_only=True)["state_dict"]


def wandb_records(directory, folder="offline-run-*"):
    """The records of a real run: LevelDB-style blocks after a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = directory.glob(f"wandb/{folder}/*.wandb")
    content, at, pieces, records = path.read_bytes(), 7, b"", []
    while at + 7 <= len(content):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        length, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        pieces, at = pieces + content[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # whole, or the last piece
            records.append(Record.FromString(pieces))
            pieces = b""
    return records
