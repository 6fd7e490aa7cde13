"""`continue_from` trains a finished run further."""

import json

import numpy as np
import pandas as pd
import pytest
from commanding import TROUBLED, train
from safetensors.torch import load_file
from torch.testing import assert_close

pytestmark = pytest.mark.slow
QUICK = ["data=table", "data.label=outcome", "backbone=mlp", "epochs=2", "plots=false"]


def table(path, seed, classes=("no", "yes"), centre=0.0):
    draw = np.random.default_rng(seed)
    labels = draw.choice(len(classes), 200)
    columns = {"size": labels + centre + draw.normal(size=200), "town": draw.choice(["a", "b", f"only {seed}"], 200)}
    pd.DataFrame(columns | {"outcome": np.array(classes)[labels]}).to_csv(path, index=False)
    return f"data.path={path}"


def files(directory):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    train(folder / "run", table(folder / "old.csv", 0), base=QUICK)
    before = files(folder / "run")
    yield folder / "run"
    assert files(folder / "run") == before


def test_training_goes_on_from_the_earlier_weights_and_head(tmp_path):
    recipe = [*TROUBLED, "head.init=uniform", "monitor=null"]
    first = train(tmp_path / "first", *recipe)
    further = train(tmp_path / "further", *recipe, f"continue_from={tmp_path / 'first'}")
    assert further["test"]["trained"]["nll"] < first["test"]["trained"]["nll"]
    seen = [np.array(outcome["prior"]) - np.array(first["train_counts"]) / 195 for outcome in (first, further)]
    assert abs(seen[1]).sum() < abs(seen[0]).sum()


def test_new_rows_keep_the_earlier_preprocessing(earlier, tmp_path):
    new = table(tmp_path / "new.csv", 1, centre=3)
    train(tmp_path / "run", new, f"continue_from={earlier}", "lr=1e-12", "seed=5", base=QUICK)
    runs = (earlier, tmp_path / "run")
    before, after = (json.loads((run / "model/model.json").read_text())["preprocessing"] for run in runs)
    assert before == after
    before, after = (load_file(run / "model/weights.safetensors") for run in runs)
    for name in [name for name in before if name.startswith("backbone")]:
        assert_close(after[name], before[name])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (lambda folder: [table(folder / "a.csv", 1, classes=("maybe", "yes"))], r"has the classes \['no', 'yes'\]"),
        (lambda folder: [table(folder / "a.csv", 1), "data.ignore=[town]"], "town"),
        (lambda folder: [table(folder / "a.csv", 1), "backbone=linear"], "do not fit this backbone.* backbone="),
        (lambda folder: [table(folder / "a.csv", 1), f"continue_from={folder}"], "holds no saved model"),
    ],
)
def test_what_does_not_fit_is_refused(overrides, message, earlier, tmp_path):
    with pytest.raises(SystemExit, match=message) as stopped:
        train(tmp_path / "run", f"continue_from={earlier}", *overrides(tmp_path), base=QUICK)
    assert "Traceback" not in stopped.value.code
    assert not (tmp_path / "run").exists()


def test_another_kind_of_data_and_the_same_directory_are_refused(earlier, tmp_path):
    with pytest.raises(SystemExit, match="another kind of data"):
        train(tmp_path / "run", f"continue_from={earlier}")
    train(tmp_path / "run")
    with pytest.raises(SystemExit, match="Set another hydra.run.dir"):
        train(tmp_path / "run", f"continue_from={tmp_path / 'run'}")
