"""What a saved model learns from the validation split."""

from dataclasses import replace

import torch

from rs_lightning.heads.foreign import as_head
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.runs.assemble import Assembly
from rs_lightning.runs.scoring import HeldOut
from rs_lightning.shift.label_shift import LabelShift


@torch.no_grad()
def calibrated(whole: SavedModel, parts: Assembly, counts: list[int], validation: HeldOut) -> SavedModel:
    """A user's own head that cannot change its prior gets no calibration."""
    head = as_head(whole.head)
    try:
        logits = head.for_prior(validation.logits.to(head.prior.device), counts).cpu()
    except ValueError:
        return whole
    shift = LabelShift.fit(logits, validation.labels, classes=whole.classes, prior=counts, logits=True)
    return replace(whole, shift=shift)
