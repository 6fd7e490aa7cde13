"""A directory keeps the default recipes that it began with."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from rs_lightning.commands import recipes
from rs_lightning.commands.train import main
from rs_lightning.jobs.settings import CONF, flatten

HELD = Path(__file__).parent / "fixtures/held_1"
FIRST_EDITION = Path(recipes.__file__).with_name("recipes_1")


def backbones(folder):
    return {json.loads(path.read_text())["config"]["backbone"]["name"] for path in folder.glob("*/result.json")}


def test_an_old_sweep_grows_under_its_recipe_and_a_new_one_gets_todays(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(HELD, tmp_path / "held"))
    command = json.loads(Path("expected.json").read_text(encoding="utf-8"))["runs"]["runs/table"]["command"]
    command = [word for word in command if not word.startswith(("hydra.", "seed=", "epochs="))]
    shutil.copytree("runs/table", "old/job")
    for folder in ("old", "new"):
        main(["-m", *command, "epochs=1", "seed=7", f"hydra.sweep.dir={folder}"])
        assert ("keeps the default recipes" in capsys.readouterr().err) == (folder == "old")
    assert len(list(Path("old").glob("*/result.json"))) == 2
    assert (backbones(Path("old")), backbones(Path("new"))) == ({"mlp"}, {"tabular"})


@pytest.mark.parametrize("path", sorted(FIRST_EDITION.rglob("*.yaml")), ids=lambda path: path.name)
def test_the_first_edition_holds_only_files_whose_defaults_changed(path):
    first, today = (flatten(yaml.safe_load(p.read_bytes())) for p in (path, CONF / path.relative_to(FIRST_EDITION)))
    assert any(first.get(key) != value for key, value in today.items())
