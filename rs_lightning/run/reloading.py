"""Whether the model that a run has saved is the one that it tested."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from rs_lightning.backbones.calling import backbone_logits
from rs_lightning.errors import InputError
from rs_lightning.numerics.tensors import exact_kernels
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.stored.directory import REJECTED
from rs_lightning.stored.files import write_text
from rs_lightning.stored.finished import DESCRIPTION
from rs_lightning.training.batch_forms import without_groups
from rs_lightning.training.evaluation import scored_priors

_TOLERANCE = 1e-3  # kernels may round otherwise for weights that lie otherwise in memory


def check_reloaded(tested: SavedModel, directory: Path, sample: Any, device: torch.device) -> None:
    """`sample` is a batch, as the backbone gets it. A model that fails loses its description, so nothing loads it."""
    try:
        _compare(tested, _loaded(directory), sample, device)
    except InputError as error:
        (directory / DESCRIPTION).unlink()
        message = (
            f"The saved model is not the one that was tested, so the run has no result. {error} "
            f"The weights and any checkpoints are kept in {directory}. Train again in another directory."
        )
        write_text(directory / REJECTED, message)
        raise InputError(message) from error


def _loaded(directory: Path) -> SavedModel:
    """As its users will load it: with trust only if it needs that."""
    try:
        return SavedModel.load(directory, trust_code=False)
    except InputError:
        return SavedModel.load(directory, trust_code=True)


@torch.no_grad()
def _compare(tested: SavedModel, loaded: SavedModel, sample: Any, device: torch.device) -> None:
    logits = _logits(tested, sample, device)
    _check_equal("backbone", _logits(loaded, sample, device), logits)
    _check_equal("head", _under_priors(loaded, logits), _under_priors(tested, logits))


def _check_equal(part: str, loaded: Any, tested: Any) -> None:
    try:
        torch.testing.assert_close(loaded, tested, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True, check_dtype=False)
    except AssertionError as error:
        raise InputError(
            f"Its {part} gives other values once it is loaded. Keep whatever that learns or draws at random in "
            "parameters or persistent buffers, and let no callback or plugin replace its layers."
        ) from error


def _logits(model: SavedModel, sample: Any, device: torch.device) -> Tensor:
    pieces, _ = without_groups(deepcopy(sample), model.backbone)  # a copy, since a backbone may write to its inputs
    inputs = move_data_to_device(model.in_average_group(pieces[0]), device)
    with torch.random.fork_rng([]), exact_kernels():
        torch.manual_seed(0)  # and may draw at random in eval mode too
        return backbone_logits(model.backbone.to(device).eval(), inputs).cpu()


def _under_priors(model: SavedModel, logits: Tensor) -> list[Tensor]:
    """With the calibration, and with the rows as one group."""
    head = model.typed_head
    logits = logits.to(head.prior.device)
    logits = head.in_groups(logits, logits.new_zeros(len(logits), dtype=torch.long))
    return [head.under_prior(logits, prior).cpu() for prior in scored_priors(head)]
