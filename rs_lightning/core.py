"""Keeps `rs_lightning.core.…` importable, since saved models, checkpoints, pickles and configs name it."""

import sys

from rs_lightning import heads
from rs_lightning.shift import calibration, label_shift, tracker, verdict
from rs_lightning.solver import estimate

_MOVED = {
    "baselines": heads,
    "calibration": calibration,
    "heads": heads,
    "responsible": heads,
    "shift": label_shift,
    "shift_estimate": verdict,
    "solver": estimate,
    "tracker": tracker,
}
globals().update(_MOVED)
sys.modules.update({f"{__name__}.{name}": module for name, module in _MOVED.items()})
