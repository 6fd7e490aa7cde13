"""What each folder may import. docs/contributing.md has the table."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "rs_lightning"
# From the bottom: a layer's modules, and the libraries that it adds to those of the layers below.
LAYERS = [
    ("__init__ errors vocabulary", ""),
    ("config", "yaml pydantic hydra omegaconf"),
    ("stored", "filelock numpy"),
    ("display", "rich matplotlib"),
    ("numerics metrics", "torch torchmetrics scipy"),
    ("solver", ""),
    ("heads", ""),
    ("shift", ""),
    ("data", "torchvision sklearn pandas pyarrow openpyxl PIL tokenizers"),
    ("backbones", "timm transformers"),
    ("report", "jinja2 markupsafe"),
    ("prediction", "safetensors onnx onnxruntime onnxscript"),
    ("training", "lightning"),
    ("run", "wandb joblib"),
    ("estimator", ""),
    ("commands", ""),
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
    for folder, other in (("run", "report"), ("report", "run")):
        names = [name for path in PACKAGE.glob(f"{folder}/**/*.py") for name in imported(path)]
        assert names
        assert [name for name in names if name.startswith(f"rs_lightning.{other}")] == []


def test_no_stage_imports_another():
    stages = ["start", "data", "model", "fit", "evaluate", "save"]
    for path in set(PACKAGE.glob("run/**/*.py")) - {PACKAGE / "run/pipeline.py"}:
        modules = {name.rpartition(".")[0] for name in imported(path)}
        assert not modules & {f"rs_lightning.run.{stage}" for stage in stages}, path.name


def loaded_by(statement):
    code = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_settings_are_checked_before_torch_loads():
    paths = [path for folder in ("config", "stored") for path in PACKAGE.glob(f"{folder}/**/[a-z]*.py")]
    modules = [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in paths]
    loaded = loaded_by(f"import rs_lightning.commands.train, {', '.join(modules)}")
    assert "hydra" in loaded
    assert "torch" not in loaded


@pytest.mark.slow
def test_a_head_imports_no_framework():
    loaded = loaded_by("from rs_lightning import ResponsibleHead; from rs_lightning.metrics import final_scores")
    assert "torch" in loaded
    assert not loaded & {"lightning", "hydra", "wandb", "torchmetrics", "pandas"}
