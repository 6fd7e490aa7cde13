"""Logging a run to wandb, without ever asking for a login."""

import netrc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from lightning.pytorch.loggers import WandbLogger

from rs_lightning.errors import InputError
from rs_lightning.jobs.settings import Job
from rs_lightning.metrics import OVERALL, PER_CLASS

_SECONDS_TO_CONNECT = 20


@contextmanager
def tracked(job: Job, *, enabled: bool) -> Iterator[list[WandbLogger]]:
    """Yield the job's wandb logger, if any. Its run is always finished, or a sweep's next job would log into it."""
    if not enabled or job.config["logger"]["name"] != "wandb":
        yield []
        return
    run = _start(job)
    status = 1
    try:
        yield [WandbLogger(experiment=run)]
        status = 0
    finally:
        run.finish(exit_code=status)


def log_result(run: Any, result: Mapping[str, Any], plots: Mapping[str, Path]) -> None:
    import wandb

    columns = {"class": result["classes"], "train_count": result["train_counts"], "prior": result["prior"]}
    logged: dict[str, Any] = {f"plots/{name}": wandb.Image(str(path)) for name, path in plots.items()}
    for prior, scores in result["test"].items():
        logged |= {f"test/{prior}/{name}": scores[name] for name in OVERALL}
        columns |= {f"{prior}/{name}": scores[name] for name in PER_CLASS}
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    run.log(logged | {"test/per_class": wandb.Table(columns=list(columns), data=rows)})


def _start(job: Job) -> Any:
    import wandb

    options: dict[str, Any] = {"name": job.name, "group": job.sweep, "id": job.run_id}
    options |= {"dir": job.directory, "config": job.config}
    options |= {key: value for key, value in job.config["logger"].items() if key != "name" and value is not None}
    settings = wandb.Settings(init_timeout=_SECONDS_TO_CONNECT, quiet=True, console="off")
    mode = options.pop("mode", None) or os.environ.get("WANDB_MODE", "online")
    if mode not in ("online", "offline", "disabled", "dryrun"):
        raise InputError(f"logger.mode must be online, offline or disabled, got {mode!r}.")
    reason = ""
    if mode == "online" and not _has_login(wandb.setup().settings.base_url):
        reason = " has no login, so it"
    elif mode == "online":
        try:
            return wandb.init(**options, mode="online", resume="allow", settings=settings)
        except wandb.Error as error:
            reason = f" could not connect ({error}), so it"
            wandb.teardown()
    if mode == "disabled":
        return wandb.init(**options, mode="disabled", settings=settings)
    print(f"wandb{reason} runs offline. To upload later: wandb login; wandb sync {job.directory / 'wandb/latest-run'}")
    return wandb.init(**options, mode="offline", settings=settings)


def _has_login(base_url: str) -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    try:
        return urlsplit(base_url).netloc in netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False
