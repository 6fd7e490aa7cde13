"""Stage 1: what a pretrained or an earlier model brings. It comes before the data, which it encodes."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rs_lightning.backbones.tabular import Tabular, member_count
from rs_lightning.backbones.transfer import Retrained, Transfer
from rs_lightning.config.settings import Config
from rs_lightning.config.targets import build, locate
from rs_lightning.data.encoders import Encoder
from rs_lightning.errors import InputError
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.run.earlier import EarlierRun
from rs_lightning.run.earlier_rows import EarlierRows
from rs_lightning.run.folder import Folder
from rs_lightning.run.values import Pretrained, Start

_HIGHEST_FINE_TUNING_RATE = 1e-3


def open_start(config: Config, folder: Folder | None = None) -> Start:
    arguments = config.backbone.target()
    kind = locate(arguments.get("_target_"))
    members = partial(member_count, arguments.get("members") if kind is Tabular else 1)
    pretrained = fit_encoder = None
    if isinstance(kind, type) and issubclass(kind, Transfer):
        torch.manual_seed(config.seed)
        arguments = {key: value for key, value in arguments.items() if (key, value) != ("l2", None)}
        arguments["num_classes"] = 2
        pretrained, fit_encoder = _retrained(arguments) if kind is Retrained else _from_hub(arguments, config.data.name)
        if not pretrained.backbone.frozen and (lr := config.learning_rate) > _HIGHEST_FINE_TUNING_RATE:
            warnings.warn(
                f"lr={lr} may erase what the backbone has learned. Try lr=1e-4, or 2e-5 for text.", stacklevel=2
            )
    earlier = EarlierRun(config, Path(config.continue_from)) if config.continue_from else None
    fit_encoder = earlier.fit_encoder if earlier else fit_encoder
    began_earlier = bool(folder and folder.began_earlier)
    rows = EarlierRows(config, config.earlier_run) if config.earlier_run and not began_earlier else None
    return Start(members, fit_encoder, pretrained, earlier, rows, began_earlier)


def _from_hub(arguments: dict[str, Any], source: str | None) -> tuple[Pretrained, Callable[[Any], Encoder] | None]:
    try:
        backbone = build(arguments)
    except InputError as error:
        if source not in ("folder", "image_table"):
            raise
        raise InputError(f"{str(error).rstrip('.')}. Or train a small network from scratch: backbone=cnn") from error
    return Pretrained(backbone, arguments | {"architecture": backbone.architecture}), backbone.fit_encoder


def _retrained(arguments: dict[str, Any]) -> tuple[Pretrained, Callable[[Any], Encoder] | None]:
    run = Path(str(arguments.pop("run"))).expanduser()
    earlier = SavedModel.load(run, trust_code=arguments.pop("trust_code") is True)
    backbone = build(arguments | {"network": earlier.backbone})
    fit_encoder = partial(_same_kind, earlier.encoder, run) if earlier.encoder.kind else None
    return Pretrained(backbone, arguments | {"network": earlier.backbone_config}), fit_encoder


def _same_kind(encoder: Encoder, run: Path, raw: Any) -> Encoder:
    if not encoder.accepts(raw):
        raise InputError(f"The model in {run} was trained on another kind of data. Use it with data={encoder.source}.")
    return encoder
