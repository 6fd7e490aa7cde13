"""One rank of a job, as `processes.supervise` starts it."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from rs_lightning.errors import InputError, error_message, exiting_on_signals
from rs_lightning.files import write_text
from rs_lightning.jobs.settings import Job


def _die_with_supervisor() -> None:
    """The supervisor holds the other end of standard input, which closes however it ends."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    message = json.loads(sys.stdin.readline())
    threading.Thread(target=_die_with_supervisor, daemon=True).start()
    rank, errors = message.pop("rank"), Path(message.pop("errors"))
    sys.path[:] = message.pop("path")  # a user's `_target_` is found here as it is there
    with exiting_on_signals():
        try:
            from rs_lightning.runs.run import run

            run(Job(**message | {"directory": Path(message["directory"])}))
        except Exception as error:
            where = "" if isinstance(error, InputError) else f"Rank {rank} failed:\n"
            write_text(errors / f"{time.time_ns()}.txt", where + error_message(error))
            sys.exit(1)


if __name__ == "__main__":
    main()
