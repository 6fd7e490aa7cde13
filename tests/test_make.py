"""The Makefile's refusals, and how `make gpu` runs its parts."""

import importlib
import os
import shutil
import subprocess
import sys

import pytest
from commanding import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def make(folder, *arguments):
    environment = {"PATH": os.environ["PATH"]}  # none of an outer make's settings
    command = ["make", "-f", ROOT / "Makefile", *arguments]
    (folder / "pyproject.toml").touch()
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def python_claiming(version, path):
    """It runs `-c` under that version, and only notes any other call."""
    path.parent.mkdir(parents=True, exist_ok=True)
    run = f'exec "{sys.executable}" -S -c "import sys; sys.version_info = {version}; $2"'
    path.write_text(f'#!/bin/sh\n[ "$1" = -c ] && {run}\necho "$@" >> calls\n')
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("version", [(3, 9, 18), (3, 14, 0)])
def test_a_wrong_python_is_refused_and_its_venv_replaced(version, tmp_path):
    wrong, right = python_claiming(version, tmp_path / "wrong"), python_claiming((3, 13, 1), tmp_path / "right")
    refused = make(tmp_path, "train", f"PYTHON={wrong}")
    assert refused.returncode
    assert "make train PYTHON=python3.13" in refused.stderr.splitlines()[0]
    assert not (tmp_path / "calls").exists()
    python_claiming(version, tmp_path / ".venv/bin/python")
    make(tmp_path, "venv", f"PYTHON={right}")
    assert (tmp_path / "calls").read_text() == "-m venv --clear .venv\n"


def test_windows_is_refused_by_name(tmp_path):
    assert "does not support Windows" in make(tmp_path, "train", "OS=Windows_NT").stderr


def test_make_gpu_installs_nothing(tmp_path):
    assert make(tmp_path, "gpu", "--dry-run").stdout.split() == ["python3", "benchmarks/gpu.py"]


def test_a_failed_or_endless_part_costs_no_other(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    together = importlib.import_module("gpu").together
    assert together({"a": ["-Sc", "1 / 0"], "b": ["-Sc", "pass"]}, 60) == {"a": "failed", "b": "done"}
    assert together({"c": ["-Sc", "import time; time.sleep(600)"]}, 0) == {"c": "out of time"}


def test_make_gpu_first_names_a_missing_package(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    gpu = importlib.import_module("gpu")
    present = [package for package in gpu.distributions() if package.name != "hydra-core"]
    monkeypatch.setattr(gpu, "distributions", lambda: present)
    monkeypatch.setattr(gpu, "measure", lambda *_: {"CUDA tests": "done"})
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--device=cpu"])
    with pytest.raises(SystemExit, match="True"):
        gpu.main()
    first = capsys.readouterr().out.splitlines()[0]
    assert "lacks hydra-core" in first
    assert "pyyaml" not in first
