"""A job's wandb run. It never asks for a login, and waits for the server only so long."""

import math
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rs_lightning.config.settings import Config
from rs_lightning.errors import InputError
from rs_lightning.run.folder import Folder
from rs_lightning.vocabulary import PER_CLASS, flat_scores

_SECONDS_TO_CONNECT = 20
_SECONDS_TO_UPLOAD = 30
_STEP = "trainer/global_step"  # as Lightning's logger names it


@contextmanager
def wandb_run(config: Config, folder: Folder) -> Iterator[Any]:
    """The run is always finished, or a sweep's next job would log into it."""
    import wandb

    try:
        run = _start(config, folder)
        run.define_metric(_STEP)
        run.define_metric("*", step_metric=_STEP, step_sync=True)
        status, upload = 1, f"wandb sync {shlex.quote(run.settings.sync_dir)}"
        try:
            yield run
            status = 0
        finally:
            try:
                run.finish(exit_code=status)
            except Exception:  # the time is up or wandb's service has died, and the job is none the worse
                print(f"wandb's server did not take the whole run. To upload it later: {upload}")
    finally:
        with suppress(OSError):
            wandb.teardown()  # so that the next job reads wandb's settings afresh


def log_to_wandb(run: Any, result: Mapping[str, Any], plots: Mapping[str, Path]) -> None:
    import wandb

    columns = {"class": result["classes"], "train_count": result["train_counts"], "prior": result["prior"]}
    for prior, scores in result["test"].items():
        columns |= {f"{prior}/{name}": scores[name] for name in PER_CLASS}
        for name in ("precision", "recall"):
            low, high = zip(*scores[f"{name}_interval"], strict=True)
            columns |= {f"{prior}/{name}_low": low, f"{prior}/{name}_high": high}
    table = wandb.Table(columns=list(columns), data=[list(row) for row in zip(*columns.values(), strict=True)])
    run.log({f"plots/{name}": wandb.Image(str(path)) for name, path in plots.items()})
    # wandb's own summary is the last epoch's, and its tables and sweeps should compare the tested one.
    for prior, scores in (result["val"] or {}).items():
        flat = flat_scores(scores, result["classes"])
        run.summary.update({f"val/{prior}/{name}": value for name, value in flat.items() if not math.isnan(value)})
    try:
        run.log({"test/per_class": table})
    except Exception:  # a table needs an answer from the server at once, and a page can wait for `wandb sync`
        run.log({"test/per_class_page": wandb.Html(table.get_dataframe().to_html(index=False))})


def _start(config: Config, folder: Folder) -> Any:
    """The job's `logger` keys come first, then wandb's own settings, and then our defaults."""
    import wandb

    given = {key: value for key, value in config.logger.target().items() if value is not None}
    if given.get("mode") not in (None, "online", "offline", "disabled", "dryrun"):
        raise InputError(f"logger.mode must be online, offline or disabled, got {given['mode']!r}.")
    try:
        own = wandb.setup(wandb.Settings(mode=given.pop("mode")) if "mode" in given else None).settings
    except (wandb.Error, ValueError) as error:
        raise InputError(f"wandb refuses its settings. Check WANDB_* and wandb/settings: {error}") from error
    options: dict[str, Any] = {"name": own.run_name or folder.name, "group": own.run_group or folder.sweep}
    if not own.sweep_id:  # an agent has chosen these
        options |= {"id": folder.run_id, "project": own.project or "rs_lightning"}
    options |= {"dir": folder.path, "config": config.plain(), **given}
    options["settings"] = {
        "init_timeout": _SECONDS_TO_CONNECT,
        "finish_timeout": _SECONDS_TO_UPLOAD,
        "finish_timeout_raises": True,
        "quiet": True,
        "console": "off",
    } | given.get("settings", {})
    if own.mode == "disabled":
        return wandb.init(**options, mode="disabled")
    reason = ""
    if own.mode not in ("offline", "dryrun"):
        try:
            if wandb.login(prompt=False, verify=False):
                return wandb.init(**dict(options, resume=options.get("resume", "allow")))
            reason = " has no login, so it"
        except wandb.Error as error:
            reason = f" could not connect ({error}), so it"
            wandb.teardown()
    run = wandb.init(**options, mode="offline")
    print(f"wandb{reason} runs offline. To upload later: wandb login; wandb sync {shlex.quote(run.settings.sync_dir)}")
    return run
