"""Copies of one command that work together: one per rank under torchrun or srun, or else one per node.

The first copy alone goes through the sweep, and decides what is skipped, resumed or trained. It announces each job to
train, and the others do as it says. So they agree on every job, whatever became of the one before.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from rs_lightning.errors import Interrupted, RankFailure, error_message
from rs_lightning.run.ranks.cluster import slurm_environment, started_as_rank, started_by_slurm

_SECONDS_TO_MEET = 1800  # as long as torch waits for a rank
_SECONDS_TO_PART = 3
_SECONDS_OF_SILENCE = 3
_STOPPED = "stopped"


class Peers:
    """They talk through a store of torch's at MASTER_ADDR and MASTER_PORT."""

    def __init__(self, index: int, count: int) -> None:
        import torch.distributed as dist

        self.index, self.count = index, count
        self._turn = 0
        self._seconds = _SECONDS_TO_MEET
        hosts = index == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
        with _in_contact(), _saying_for_whom(lambda: [0]):
            timeout = timedelta(seconds=_SECONDS_TO_MEET)
            store = dist.TCPStore(*_address(), is_master=hosts, timeout=timeout, wait_for_workers=False)
            # torchrun's store outlasts a command.
            attempt = f"rs_lightning/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
            self._store = dist.PrefixStore(f"{attempt}/{store.add(f'{attempt}/copy {index}', 1)}", store)

    def announce(self, message: dict[str, Any]) -> None:
        """Returns once all the others have heard it, and so have ended the job before."""
        self._turn += 1
        deadline = time.monotonic() + self._seconds
        missing = list(range(1, self.count))
        with _in_contact(), _saying_for_whom(lambda: missing):
            self._store.set(self._key("message"), json.dumps(message))
            while missing := [index for index in missing if not self._store.check([self._key(f"heard {index}")])]:
                if "job" in message:
                    self.check()
                if time.monotonic() > deadline:
                    self._seconds = _SECONDS_TO_PART  # the sweep's other jobs need not wait again
                    raise RankFailure(f"Error: No answer from {_named(missing)}. Start all {self.count} commands.")
                time.sleep(0.05)

    def hear(self) -> dict[str, Any]:
        self._turn += 1
        with _in_contact():
            while (message := self._read(self._key("message"), json.loads)) is None:
                time.sleep(0.05)
            self._store.set(self._key(f"heard {self.index}"), "")
        return message

    def report(self, error: BaseException) -> None:
        """Tell the others of a signal, or of this job's failure unless another came first."""
        with suppress(RuntimeError):
            if isinstance(error, Interrupted):
                self._seconds = _SECONDS_TO_PART
                self._store.set(_STOPPED, str(error.signal_number))
            elif isinstance(error, Exception):
                self._store.compare_set(self._key("failure"), "", error_message(error))

    def check(self) -> None:
        """Raise what was reported, if anything."""
        with _in_contact():
            if (number := self._read(_STOPPED, int)) is not None:
                raise Interrupted(number)
            if (failure := self._read(self._key("failure"), bytes.decode)) is not None:
                raise RankFailure(failure)

    def _key(self, name: str) -> str:
        return f"{self._turn}/{name}"

    def _read(self, key: str, parse: Callable[[bytes], Any]) -> Any:
        """Asks first, since a signal cannot end the wait in `get`."""
        return parse(self._store.get(key)) if self._store.check([key]) else None


def _address() -> tuple[str, int]:
    if started_by_slurm():
        slurm = slurm_environment()
        return slurm.main_address, slurm.main_port
    return os.environ.get("MASTER_ADDR", "127.0.0.1"), int(os.environ.get("MASTER_PORT", 12910))  # as in Lightning


def _named(indices: list[int]) -> str:
    return f"{'rank' if started_as_rank() else 'node'}{'s' * (len(indices) > 1)} {', '.join(map(str, indices))}"


@contextmanager
def _saying_for_whom(awaited: Callable[[], list[int]]) -> Iterator[None]:
    """From a thread, since connecting to torch's store blocks."""
    host, port = _address()

    def say() -> None:
        print(f"Waiting for {_named(awaited())} at {host}:{port}.", file=sys.stderr, flush=True)

    (timer := threading.Timer(_SECONDS_OF_SILENCE, say)).start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def _in_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankFailure(
            f"Error: No contact with the job's other commands at {':'.join(map(str, _address()))} "
            f"({str(error).splitlines()[0]}). Check MASTER_ADDR and MASTER_PORT, and the first node's output."
        ) from error
