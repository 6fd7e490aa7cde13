"""A sweep whose sweeper chooses each job by the earlier ones' `objective`, as Optuna's does."""

import math
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from rs_lightning.errors import InputError, suggestion
from rs_lightning.vocabulary import LOWER_IS_BETTER, flat_scores

_WITHOUT_MONITOR = "val/uniform/balanced_accuracy"
_BEST = "optimization_results.yaml"


def searches(sweeper: DictConfig) -> bool:
    return not sweeper._target_.endswith(".BasicSweeper")


def aim(composed: DictConfig) -> tuple[str, list[str]]:
    """The one objective of all trials, and the overrides that give the sweeper its direction, for it would minimise."""
    hydra, given = composed.hydra, composed.get("objective")
    name = given or composed.monitor or _WITHOUT_MONITOR
    if not given and (swept := [word for word in hydra.overrides.task if re.match("objective=(?!null$)", word)]):
        raise InputError(f"A search has one objective. Got {swept[0]}.")
    direction = f"hydra.sweeper.direction={'minimize' if name.endswith(LOWER_IS_BETTER) else 'maximize'}"
    for word in hydra.overrides.hydra:
        if word.startswith("hydra.sweeper.direction=") and word != direction:
            raise InputError(f"A search must {direction.partition('=')[2]} {name}. Leave out {word}, or set objective.")
    return name, [direction] if "direction" in hydra.sweeper else []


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
