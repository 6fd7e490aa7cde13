"""A sweep whose sweeper chooses each job by the earlier ones' `objective`, as Optuna's does."""

import math
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, read_write

from rs_lightning.errors import InputError, suggestion
from rs_lightning.vocabulary import LOWER_IS_BETTER, flat_scores

_WITHOUT_MONITOR = "val/uniform/balanced_accuracy"
_BEST = "optimization_results.yaml"


def searches(sweeper: DictConfig) -> bool:
    return not sweeper._target_.endswith(".BasicSweeper")


def aim(config: DictConfig) -> str:
    """Give all trials one objective, and the sweeper its direction, for it would minimise. Returns its name."""
    name = config.get("objective") or config.monitor or _WITHOUT_MONITOR
    direction = "minimize" if name.endswith(LOWER_IS_BETTER) else "maximize"
    with read_write(config.hydra):
        typed = [word for word in config.hydra.overrides.task if word != "objective=null"]
        if swept := [word for word in typed if word.startswith("objective=") and not config.get("objective")]:
            sys.exit(f"Error: A search has one objective. Got {swept[0]}.")
        config.hydra.overrides.task = typed + ([] if config.get("objective") else [f"objective={name}"])
        if "direction" in config.hydra.sweeper:
            for word in config.hydra.overrides.hydra:
                if word.startswith("hydra.sweeper.direction=") and not word.endswith(f"={direction}"):
                    sys.exit(f"Error: A search must {direction} {name}. Leave out {word}, or set objective.")
            config.hydra.sweeper.direction = direction
    return name


def objective_value(name: str, result: Mapping[str, Any] | None) -> float:
    """The tested checkpoint's validation score. A failed trial gets the worst, which steers the search away from it."""
    worst = math.inf if name.endswith(LOWER_IS_BETTER) else -math.inf
    if result is None:
        return worst
    if not result["val"]:
        raise InputError("A search compares validation scores, and this run has none. Raise data.val_fraction.")
    known = {
        f"val/{prior}/{key}": value
        for prior, scores in result["val"].items()
        for key, value in flat_scores(scores, result["classes"]).items()
    }
    if name not in known and name.replace("/uniform/", "/trained/") not in known:  # a head may lack `uniform`
        raise InputError(f"objective={name} is no score.{suggestion(name, known)} Choose from: {', '.join(known)}.")
    value = known.get(name, math.nan)
    print(f"{name}: {'undefined' if math.isnan(value) else f'{value:.4f}'}")
    return worst if math.isnan(value) else value


def print_best(sweep: Path, name: str) -> None:
    """Optuna's sweeper leaves it in a file."""
    best: Any = OmegaConf.load(sweep / _BEST) if (sweep / _BEST).exists() else {}
    if "best_params" not in best or "best_value" not in best:
        return
    if math.isinf(best["best_value"]):
        (sweep / _BEST).unlink()
        sys.exit(f"Error: No trial gave a value of {name}.")
    settings = shlex.join(f"{key}={value}" for key, value in best["best_params"].items())
    print(f"The best trial has {name} {best['best_value']:.4f}: {settings}")
