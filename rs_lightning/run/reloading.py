"""Whether the model that a run has saved is the one that it tested."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from rs_lightning.backbones.calling import backbone_logits
from rs_lightning.errors import InputError
from rs_lightning.heads.foreign import as_head
from rs_lightning.numerics.random_stream import borrowed_stream
from rs_lightning.numerics.tensors import exact_kernels
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.stored.finished import DESCRIPTION
from rs_lightning.training.batch_forms import without_groups

_TOLERANCE = 1e-3  # kernels may round otherwise for weights that lie otherwise in memory


def check_reloaded(tested: SavedModel, directory: Path, sample: Any, device: torch.device) -> None:
    """`sample` is a batch, as the backbone gets it. A model that fails loses its description, so nothing loads it."""
    try:
        _compare(tested, _loaded(directory), sample, device)
    except InputError as error:
        (directory / DESCRIPTION).unlink()
        raise InputError(
            f"The saved model is not the one that was tested, so the run has no result. {error} "
            f"The weights and any checkpoints are kept in {directory}."
        ) from error


def _loaded(directory: Path) -> SavedModel:
    """As its users will load it: with trust only if it needs that."""
    try:
        return SavedModel.load(directory, trust_code=False)
    except InputError:
        return SavedModel.load(directory, trust_code=True)


def _compare(tested: SavedModel, loaded: SavedModel, sample: Any, device: torch.device) -> None:
    for part, observe in (("head", _head_state), ("backbone", lambda model: _logits(model, sample, device))):
        try:
            torch.testing.assert_close(
                observe(loaded), observe(tested), rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True, check_dtype=False
            )
        except AssertionError as error:
            raise InputError(
                f"Its {part} gives other values once it is loaded. Keep whatever that learns or draws at random in "
                "parameters or persistent buffers, and let no callback or plugin replace its layers."
            ) from error


def _head_state(model: SavedModel) -> list[Tensor]:
    """Shares as logarithms, so that the rarest count too. A user's own head may keep them outside its state."""
    head = as_head(model.head)
    return [value.cpu() for value in (head.prior.log(), head.training_mix.log(), *model.head.state_dict().values())]


@torch.no_grad()
def _logits(model: SavedModel, sample: Any, device: torch.device) -> Tensor:
    pieces, _ = without_groups(deepcopy(sample), model.backbone)  # a copy, since a backbone may write to its inputs
    inputs = move_data_to_device(model.in_average_group(pieces[0]), device)
    with borrowed_stream(), exact_kernels():
        torch.manual_seed(0)  # and may draw at random in eval mode too
        return backbone_logits(model.backbone.to(device).eval(), inputs).cpu()
