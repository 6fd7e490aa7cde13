"""Running rs-train on a small mixture, in this process or in its own."""

import csv
import json
import os
import select
import socket
import sys
from pathlib import Path

import forking_train
import torch

from rs_lightning.commands.train import main
from rs_lightning.config.composing import as_plain, compose
from rs_lightning.config.settings import Config

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "scripts/train.py"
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


def configured(*overrides):
    return Config.of(as_plain(compose(overrides)))


def train(directory, *overrides, **options):
    main(arguments(directory, *overrides, **options))
    return None if "-m" in overrides else result(directory)


def torchrun(*words):
    """A `launcher`, with these arguments before the command's."""
    from torch.distributed.run import main

    place = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return lambda more: main([*place, *map(str, words), *more])


def script(words):
    """A `launcher` that starts as a user's command does, and imports everything anew."""
    os.execv(sys.executable, [sys.executable, SCRIPT, *words])


def start(directory, *overrides, launcher=forking_train.main, **environment):
    """The command as a process of its own, for `finish`. Forking it and its ranks spares each the import of torch."""
    words, (reader, writer) = arguments(directory, *overrides), os.pipe()
    environment["PYTHONPATH"] = os.pathsep.join(map(str, (ROOT, ROOT / "tests")))  # whichever checkout is installed

    def command():
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        os.environ.update(environment)
        sys.stdout, sys.stderr = os.fdopen(1, "w", 1), os.fdopen(2, "w", 1)
        launcher(words)

    (process := forking_train.FORKING.Process(target=command)).start()
    os.close(writer)
    return process, reader


def finish(started, status=0):
    """The output, which ends only once nothing that the command started is left."""
    (process, reader), output = started, b""
    with os.fdopen(reader, "rb", 0) as pipe:
        while (ready := select.select([pipe], [], [], 240)[0]) and (more := pipe.read(2**16)):
            output += more
    assert ready, output.decode()
    process.join()
    assert process.exitcode == status, output.decode()
    return output.decode()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def result(directory):
    return json.loads((directory / "result.json").read_text())


def validated(directory, metric="val/uniform/balanced_accuracy"):
    rows = csv.DictReader((directory / "logs/version_0/metrics.csv").read_text().splitlines())
    return [float(value) for row in rows if (value := row[metric])]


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
