"""Imports point only towards the lower layers. docs/contributing.md has the table."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "rs_lightning"
# From the bottom: a layer's modules, and the libraries that it adds to those of the layers below.
LAYERS = [
    ("__init__ errors extras files targets", ""),
    ("core", "torch numpy"),
    (
        "data backbones metrics",
        "torchvision torchmetrics sklearn scipy pandas pyarrow openpyxl PIL filelock timm transformers tokenizers",
    ),
    ("training", "lightning"),
    ("runs report", "wandb matplotlib safetensors rich yaml jinja2 markupsafe onnx onnxruntime onnxscript"),
    ("commands", "hydra omegaconf"),
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or "")


@pytest.mark.parametrize("level", range(len(LAYERS)))
def test_a_layer_imports_only_from_below(level):
    own, libraries = (" ".join(names).split() for names in zip(*LAYERS[: level + 1], strict=True))
    paths = [path for name in LAYERS[level][0].split() for path in PACKAGE.glob(f"{name}/**/*.py")]
    paths += [path for name in LAYERS[level][0].split() if name != "__init__" for path in PACKAGE.glob(f"{name}.py")]
    outside = []
    for path in paths:
        for name in imported(path):
            first, second, *_ = [*name.split("."), ""]
            if not (second in own if first == "rs_lightning" else first in {*libraries, *sys.stdlib_module_names}):
                outside.append(f"{path.name} imports {name}")
    assert paths
    assert outside == []


def test_every_module_has_a_layer():
    found = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert found == {name for names, _ in LAYERS for name in names.split()}


def test_a_head_imports_no_framework():
    code = "import sys; from rs_lightning import ResponsibleHead; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "torch" in loaded
    assert not loaded & {"lightning", "hydra", "wandb", "torchmetrics", "pandas"}
