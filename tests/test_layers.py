"""Imports point only towards the lower layers. docs/contributing.md has the table."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "rs_lightning"
# From the bottom: a layer's modules, and the libraries that it adds to those of the layers below.
LAYERS = [
    ("__init__ errors extras files targets vocabulary", ""),
    (
        "figures intervals metrics mix ranks score_tables tensors terminal",
        "torch numpy torchmetrics scipy matplotlib rich",
    ),
    ("solver", ""),
    ("heads", ""),
    ("shift", ""),
    ("core", ""),
    ("data", "torchvision sklearn pandas pyarrow openpyxl PIL filelock tokenizers"),
    ("backbones", "timm transformers"),
    ("jobs", "yaml"),
    ("report", "jinja2 markupsafe"),
    ("training", "lightning"),
    ("prediction", "safetensors onnx onnxruntime onnxscript"),
    ("runs", "wandb"),
    ("launch", "joblib"),
    ("estimator", ""),
    ("commands", "hydra omegaconf"),
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module or ''}.{alias.name}" for alias in node.names)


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


def test_a_run_and_the_report_know_nothing_of_each_other():
    for folder, other in (("runs", "report"), ("report", "runs")):
        names = [name for path in PACKAGE.glob(f"{folder}/**/*.py") for name in imported(path)]
        assert names
        assert [name for name in names if name.startswith(f"rs_lightning.{other}")] == []


def loaded_by(statement):
    code = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_settings_are_checked_before_torch_loads():
    modules = [f"rs_lightning.jobs.{path.stem}" for path in PACKAGE.glob("jobs/[a-z]*.py")]
    loaded = loaded_by(f"import rs_lightning.commands.train, {', '.join(modules)}")
    assert "hydra" in loaded
    assert "torch" not in loaded


@pytest.mark.slow
def test_a_head_imports_no_framework():
    loaded = loaded_by("from rs_lightning import ResponsibleHead")
    assert "torch" in loaded
    assert not loaded & {"lightning", "hydra", "wandb", "torchmetrics", "pandas"}
