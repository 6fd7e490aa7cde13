import gc
import os
import sys

# Set before torch loads: test workers and their subprocesses share few cores.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"

import pytest
import torch
from hypothesis import settings
from lightning.pytorch.trainer.connectors.logger_connector.result import _ResultMetric

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through every object of torch and Lightning
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def quick_logging():
    """Lightning copies a logged value's whole state to its device each time, which would be a tenth of the suite."""
    move = _ResultMetric.to

    def to(metric, *args, **kwargs):
        stays = metric.is_tensor and args == (metric.value.device,) == (torch.device("cpu"),)
        return metric if stays else move(metric, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_ResultMetric, "to", to)
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(sys, "path", list(sys.path))  # rs-train adds its working folder


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param
