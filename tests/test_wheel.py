"""The commands work from a wheel that was built from the sdist, in an environment outside the checkout."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from commanding import ROOT, SMALL

pytestmark = pytest.mark.slow


def test_the_installed_commands(tmp_path):
    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *tmp_path.glob("dist/*.whl"))
    # The dependencies are borrowed, since torch is gigabytes. A borrowed folder's .pth files, and so the editable
    # install of this checkout, stay unread.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    location = Path(call(python, "-c", "import rs_lightning; print(rs_lightning.__file__)").strip())
    assert location.is_relative_to(packages)
    assert location.with_name("py.typed").exists()

    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/slow.yaml").write_text("# @package _global_\nlr: 0.0123\n")
    settings = ["head=responsible", "C=4", "experiment=slow", *SMALL, "hydra.run.dir=runs/first"]
    call(python.with_name("rs-train"), *settings, "--config-dir", "mine")
    assert json.loads((tmp_path / "runs/first/result.json").read_text())["config"]["lr"] == 0.0123
    np.save(tmp_path / "new.npy", np.zeros((3, 2)))
    call(python.with_name("rs-predict"), "runs/first", "new.npy", "--output", "out.csv")
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 4
    call(python.with_name("rs-report"), "runs")
    assert "responsible" in (tmp_path / "runs/report.html").read_text(encoding="utf-8")
