"""The typed config, and when two commands are the same run."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from commanding import configured, train
from pydantic import ValidationError

from rs_lightning.commands.train import main
from rs_lightning.config.identity import changes_rows, differences, digest, identity
from rs_lightning.errors import InputError

HELD = Path(__file__).parent / "fixtures/held_1"
TABLE = ["data=table", "data.path=claims.csv", "data.label=outcome"]


@pytest.fixture(autouse=True)
def in_a_folder_with_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("claims.csv").write_text("a,outcome\n1,x\n")


def test_a_config_is_frozen():
    with pytest.raises(ValidationError, match="frozen"):
        configured().data.flip = True


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("C=1000000000", "C must be a whole number from 0 to 100,000, or inf. Got C=1000000000."),
        ("C=true", "C must be a whole number"),
        (f"seed={10**22}", "seed must be a whole number"),
        (f"data.train_size={10**10}", "data.train_size must be a whole number from 1 to 100,000,000"),
        ("lr=nan", "lr must be a number above 0"),
        ("lr=0", "lr must be a number above 0"),
        ("auto_steps=[1,2,3]", r"auto_steps must be a range such as \[300,1000\]. Got auto_steps=\[1, 2, 3\]"),
        ("data.profile=[1,a]", "data.profile must be exponential, step"),
        ("data.profile=step", "Add imbalance=100"),
        ("data.val_fraction=0.9", "nothing to train on"),
        ("data.fold=1", "Cross-validation needs data.folds"),
        ("data.split_by=site", "data=gmm has no columns"),
        ("head.memory=-1", "head.memory must be auto, or a number"),
        ("plots=1", "plots must be true or false"),
        ("trainer.strategy=ddp_spawn", "must be ddp or a variant"),
    ],
)
def test_a_bad_value_is_named_with_what_is_wanted(override, message):
    with pytest.raises(InputError, match=message):
        configured(override)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([], ["head.gradient=true", "trainer.devices=1", "trainer.precision=32-true", "data.trust_labels=false"]),
        ([], ["head.gradient=null", "trainer.devices=null", "data.dates=null", "data.val_fraction=null"]),
        ([], ["plots=false", "confusion=sparse", "data.workers=0", "logger=wandb", "trainer.log_every_n_steps=1"]),
        ([], ["data.path=./claims.csv"]),
        ([], ["data.path=${oc.env:FOLDER}/claims.csv"]),
        ([], ["head._target_=rs_lightning.heads.ResponsibleHead"]),
        (["imbalance=100", "lr=0.01", "auto_steps=[1,2]"], ["imbalance=1e2", "lr=1e-2", "auto_steps=[1.0,2]"]),
        (["data.ignore=[a,b]", "data.numeric=c"], ["data.ignore=[b,a]", "data.numeric=[c]"]),
        (["C=inf"], ["C=INF"]),
        (["head=softmax"], ["head=softmax", "C=9", "head.memory=0", "head.gradient=false"]),
    ],
)
def test_equal_settings_are_one_run(one, other, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDER", str(tmp_path))
    first, second = (identity(configured(*TABLE, *words)) for words in (one, other))
    assert differences(first, second) == {}
    assert digest(first) == digest(second)


@pytest.mark.parametrize(
    ("override", "values", "rows"),
    [
        ("head.gradient=false", (True, False), False),
        ("monitor=null", ("val/trained/pr_auc", None), False),
        ("trainer.devices=2", (1, 2), False),
        ("backbone.dropout=0", (0.25, 0), False),
        ("data.max_categories=100", (20_000, 100), False),
        ("data.val_fraction=0.1", ("auto", 0.1), True),
        ("data.label=a", ("outcome", "a"), True),
        ("data_seed=1", (0, 1), True),
    ],
)
def test_another_value_is_another_run(override, values, rows):
    key = override.partition("=")[0]
    first, second = identity(configured(*TABLE)), identity(configured(*TABLE, override))
    assert differences(first, second) == {key: values}
    assert digest(first) != digest(second)
    assert changes_rows(key) == rows


@pytest.mark.slow
def test_null_is_the_recipes_default_unless_it_is_a_value():
    outcome = train(Path("run"), "backbone=linear", "lr=null", "optimizer.weight_decay=null", "imbalance=null")
    assert (outcome["config"]["lr"], outcome["config"]["optimizer"]["weight_decay"]) == (0.01, 0)
    train(Path("sweep"), "-m", "lr=null,0.01", "backbone.dropout=null", "monitor=null", "epochs=1")
    (config,) = (yaml.safe_load(path.read_text()) for path in Path("sweep").glob("*/config.yaml"))
    assert (config["lr"], config["backbone"]["dropout"], config["monitor"]) == (0.01, 0, None)


@pytest.mark.slow
def test_an_old_sweep_grows_under_its_defaults_and_a_new_one_gets_todays(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(HELD, tmp_path / "held"))
    command = json.loads(Path("expected.json").read_text(encoding="utf-8"))["runs"]["runs/table"]["command"]
    shutil.copytree("runs/table", "old/job")
    for folder, backbones in (("old", ["mlp", "mlp"]), ("new", ["tabular"])):
        main(["-m", *command[:-1], "epochs=1", "seed=7", f"hydra.sweep.dir={folder}"])
        assert ("keeps the defaults" in capsys.readouterr().err) == (folder == "old")
        results = [json.loads(path.read_text()) for path in Path(folder).glob("*/result.json")]
        assert [outcome["config"]["backbone"]["name"] for outcome in results] == backbones


def test_an_old_directory_is_not_taken_for_other_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HELD, tmp_path / "held"))
    command = json.loads(Path("expected.json").read_text(encoding="utf-8"))["runs"]["runs/table"]["command"]
    for other in ("lr=0.02", "backbone=tabular"):
        with pytest.raises(SystemExit, match="other settings"):
            main([*command, other])


@pytest.mark.slow
def test_images_get_a_pretrained_backbone_except_in_an_old_sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HELD, tmp_path / "held"))
    monkeypatch.setitem(sys.modules, "timm", None)
    shutil.copytree("runs/folder", "old/job")
    command = ["data=folder", "data.path=data/photos", "data.image_size=4", "data.workers=0", "epochs=1", "plots=false"]
    main(["-m", *command, "hydra.sweep.dir=old"])
    assert [json.loads(p.read_text())["config"]["backbone"]["name"] for p in Path("old").glob("*/result.json")] == [
        "cnn"
    ] * 2
    with pytest.raises(SystemExit, match=r"pip install .*timm.*backbone=cnn"):
        main([*command, "hydra.run.dir=new"])
