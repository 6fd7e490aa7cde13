"""Training, scoring, prediction and label shift on a simulated accelerator, against the same work on the CPU."""

import numpy as np
import pytest
import torch
from commanding import result, train
from second_device import DEVICE, simulated, waits
from torch.testing import assert_close

from rs_lightning import Predictor

either_device = pytest.mark.parametrize("float64", [True, False], ids=["like CUDA", "like Apple silicon"])


@simulated(float64=False)
def test_the_simulation_keeps_a_devices_rules():
    values = torch.arange(3.0, device=DEVICE)
    for mistake in (lambda: values + torch.ones(3), lambda: torch.ones(3)[values.long()], values.numpy, values.double):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    for wait in (values.tolist, values.sum().item, lambda: values[values > 0], lambda: torch.ones(1).to(DEVICE)):
        with waits() as found:
            wait()
        assert len(found) == 1
    with waits() as found:
        total = (2 * values + torch.ones(3).to(DEVICE, non_blocking=True)).sum()
    assert (found, total.item()) == ([], 9)


@either_device
@simulated()
def test_run(float64, tmp_path):
    train(tmp_path, "plots=true")
    assert result(tmp_path)["test"]["uniform"]["balanced_accuracy"] > 0.4
    points = np.random.default_rng(0).normal(size=(200, 2))
    there, here = (Predictor.load(tmp_path, device=device) for device in (DEVICE, "cpu"))
    assert_close(there.predict_proba(points, prior="uniform"), here.predict_proba(points, prior="uniform"))
