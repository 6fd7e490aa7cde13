"""What a head and a plain prediction leave unloaded. benchmarks/start_up.py has the times."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
HEAVY = "torch._dynamo sympy scipy sklearn torchmetrics torchvision lightning hydra pydantic wandb matplotlib rich"
SCRIPT = """
import sys
import torch
from rs_lightning import ResponsibleHead

ResponsibleHead(3, 4)(torch.randn(8, 3, requires_grad=True)).sum().backward()
print(*sys.modules)

from rs_lightning.commands.predict import main

main()
print(*sys.modules)
"""


@pytest.mark.slow
def test_a_head_and_a_plain_prediction_load_only_what_they_use(tmp_path):
    stored = ROOT / "tests/fixtures/format_2"
    command = [sys.executable, "-c", SCRIPT, stored / "run", stored / "new.csv", "--output", tmp_path / "out.csv"]
    printed = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    by_head, wrote, by_command = printed.splitlines()
    assert wrote.startswith("Wrote")
    assert {"torch", "pandas", *HEAVY.split()} & set(by_head.split()) == {"torch"}
    assert {"torch", "rs_lightning.training", *HEAVY.split()} & set(by_command.split()) == {"torch"}
