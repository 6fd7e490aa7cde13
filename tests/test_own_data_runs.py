"""Each kind of data and backbone, from files through a run to predictions."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import LightningDataModule
from own_runs import assert_reproduces, claims, train
from PIL import Image
from safetensors.torch import load_file
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from tiny_models import WORDS, tiny_bert, tiny_timm
from torch.utils.data import DataLoader, TensorDataset

from rs_lightning import Predictor
from rs_lightning.commands.predict import main as predict
from rs_lightning.errors import InputError
from rs_lightning.run import features

pytestmark = pytest.mark.slow
STREAM = np.random.default_rng(0)
LABELS = np.array([3, 3, 3, 7, 7, 10] * 10)
NAMES = LABELS.astype(str)
POINTS = STREAM.normal(size=(60, 2)) + np.stack([LABELS == 7, LABELS == 10], axis=1) * 1.5
IMAGES = (STREAM.integers(100, size=(60, 12, 10, 3)) + 10 * LABELS[:, None, None, None]).astype(np.uint8)
TO_CONVERGENCE = ["head=softmax", "optimizer=lbfgs", "scheduler=constant", "batch_size=100000", "data.val_fraction=0"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def computed(monkeypatch):
    """How many examples each pass through a frozen body took."""
    counts, compute = [], features._Store._compute

    def counting(store, rows, missing, *others):
        counts.append(len(missing))
        return compute(store, rows, missing, *others)

    monkeypatch.setattr(features._Store, "_compute", counting)
    return counts


def arrays(folder, inputs, labels=LABELS):
    np.savez(folder / "data.npz", x_train=inputs, y_train=labels, x_test=inputs, y_test=labels)
    return ["data=arrays", f"data.path={folder}/data.npz"]


def onnx_probabilities(predictor, path, inputs):
    runtime = pytest.importorskip("onnxruntime")
    predictor.export_onnx(path, prior="uniform")
    return runtime.InferenceSession(path).run(None, {"inputs": inputs})[0]


@pytest.mark.parametrize("classes", [2, 3])
def test_linear_agrees_with_scikit_learn(tmp_path, classes):
    labels = LABELS if classes == 3 else LABELS == 3
    train(tmp_path / "run", *arrays(tmp_path, POINTS, labels), "backbone=linear", "backbone.l2=0.05", *TO_CONVERGENCE)
    scaled = StandardScaler().fit_transform(POINTS)
    theirs = LogisticRegression(C=(2 if classes == 2 else 1) / (0.05 * 60), tol=1e-10).fit(scaled, labels)
    ours = Predictor.load(tmp_path / "run").predict_proba(POINTS)
    np.testing.assert_allclose(ours, theirs.predict_proba(scaled), atol=1e-3)


@pytest.mark.parametrize("landmarks", [9, 100])
def test_kernel_agrees_with_scikit_learn(tmp_path, landmarks):
    options = ["backbone=kernel", "backbone.l2=0.01", f"backbone.landmarks={landmarks}"]
    train(tmp_path / "run", *arrays(tmp_path, POINTS), *options, *TO_CONVERGENCE)
    scaled = StandardScaler().fit_transform(POINTS)
    points = load_file(tmp_path / "run/model/weights.safetensors")["backbone.points"][:60].double().numpy()
    mapped = Nystroem(gamma=0.5, n_components=len(points)).fit(points).transform(scaled)
    theirs = LogisticRegression(C=1 / (0.01 * 60), tol=1e-10).fit(mapped, LABELS)
    ours = Predictor.load(tmp_path / "run").predict_proba(POINTS)
    np.testing.assert_allclose(ours, theirs.predict_proba(mapped), atol=2e-3)
    owners = LABELS[np.linalg.norm(points[:, None] - scaled, axis=2).argmin(1)]
    assert np.unique(owners, return_counts=True)[1].tolist() == ([3, 3, 3] if landmarks == 9 else [30, 20, 10])


def test_arrays_from_files_and_in_onnx(tmp_path):
    result = train(tmp_path / "run", *arrays(tmp_path, IMAGES), "backbone=cnn", "backbone.width=2")
    predictor = Predictor.load(tmp_path / "run")
    np.save(tmp_path / "by_column.npy", np.asfortranarray(IMAGES))
    np.savez_compressed(tmp_path / "packed.npz", anything=IMAGES)
    for inputs in (IMAGES, torch.tensor(IMAGES), *tmp_path.glob("*.np?")):
        assert_reproduces(result, predictor, inputs, NAMES)
    found = onnx_probabilities(predictor, tmp_path / "m.onnx", IMAGES.astype(np.float32))
    np.testing.assert_allclose(found, predictor.predict_proba(IMAGES, prior="uniform"), atol=1e-5)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "by_column.npy").read_bytes()[:-9])
    for inputs, message in [(IMAGES[0], "of shape"), (IMAGES * np.nan, "NaN"), (tmp_path / "cut.npy", "truncated")]:
        with pytest.raises(InputError, match=message):
            predictor.predict(inputs)


def image_folder(root):
    files = [root / name / f"{index:02}.png" for index, name in enumerate(NAMES)]
    for index, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[index]).resize((10 + index, 20)).convert("RGB" if index % 2 else "L").save(file)
    return files, ["data=folder", f"data.path={root}", f"data.test_path={root}"]


def test_a_folder_read_by_workers(tmp_path):
    files, data = image_folder(tmp_path / "photos")
    result = train(
        tmp_path / "run", *data, "backbone=cnn", "data.image_size=8", "data.workers=1", "data.flip=true", "epochs=1"
    )
    predictor = Predictor.load(tmp_path / "run")
    assert_reproduces(result, predictor, files, NAMES)
    predict([str(tmp_path / "run"), str(tmp_path / "photos"), "-o", str(tmp_path / "out.tsv")])
    found = pd.read_csv(tmp_path / "out.tsv", sep="\t")
    assert found.file.tolist() == sorted(f"{file.parent.name}/{file.name}" for file in files)
    opened = [Image.open(tmp_path / "photos" / name) for name in found.file]
    np.testing.assert_allclose(found.iloc[:, 2:], predictor.predict_proba(opened), atol=1e-6)


def test_frozen_features_are_computed_once_per_example_and_model(tmp_path, computed):
    files, data = image_folder(tmp_path / "photos")
    options = [*data, "backbone=timm", f"backbone.model='{tiny_timm(tmp_path / 'hub')}'", "backbone.image_size=16"]
    result = train(tmp_path / "first", *options)
    assert sum(computed) == 60
    train(tmp_path / "second", *options, "head=softmax", "data_seed=1")
    assert sum(computed) == 60
    Image.new("RGB", (9, 9)).save(files[0].with_name("new.png"))
    train(tmp_path / "third", *options)
    assert sum(computed) == 61
    for file in (tmp_path / "cache").rglob("*.safetensors"):
        file.write_bytes(b"damaged")
    train(tmp_path / "fourth", *options)
    assert sum(computed) == 122
    tiny_timm(tmp_path / "hub")  # the same name, other weights
    train(tmp_path / "fifth", *options)
    assert sum(computed) == 183
    shutil.rmtree(tmp_path / "hub")
    assert_reproduces(result, Predictor.load(tmp_path / "first"), files, NAMES)


@pytest.mark.parametrize("frozen", [True, False])
def test_text(tmp_path, frozen, device):
    texts = [" ".join([WORDS[label % 4], *STREAM.choice(WORDS[4:], index % 14)]) for index, label in enumerate(LABELS)]
    table = pd.DataFrame({"story": texts, "topic": LABELS})
    table.to_csv(tmp_path / "news.csv", index=False)
    data = [
        "data=text",
        "data.label=topic",
        "data.text=story",
        *(f"data.{key}={tmp_path}/news.csv" for key in ("path", "test_path")),
    ]
    backbone = [f"backbone.model={tiny_bert(tmp_path / 'hub')}", f"backbone.frozen={frozen}", "monitor=null"]
    result = train(tmp_path / "run", *data, *backbone, "lr=0.001", f"trainer.accelerator={device}")
    before = load_file(tmp_path / "hub/model.safetensors")["embeddings.word_embeddings.weight"]
    after = load_file(tmp_path / "run/model/weights.safetensors")
    assert torch.equal(before, after["backbone.body.network.embeddings.word_embeddings.weight"]) == frozen
    shutil.rmtree(tmp_path / "hub")
    predictor = Predictor.load(tmp_path / "run", device=device)
    for inputs in (texts, table, table.story, tmp_path / "news.csv"):
        assert_reproduces(result, predictor, inputs, NAMES)
    if frozen:
        ids = np.array([[2, 4, 3, -1, -1], [2, 6, 8, 9, 3]])
        expected = predictor.predict_proba(["good", "bad the film"], prior="uniform")
        np.testing.assert_allclose(onnx_probabilities(predictor, tmp_path / "m.onnx", ids), expected, atol=1e-4)


def test_an_earlier_run_with_new_classes(tmp_path):
    table = claims(200, 0)
    table.to_csv(tmp_path / "old.csv", index=False)
    table["outcome"] = np.where(table.outcome == "NA", "low", "high")
    table.to_csv(tmp_path / "new.csv", index=False)
    train(tmp_path / "old", "data=table", f"data.path={tmp_path}/old.csv", "data.label=outcome")
    backbone = ["backbone=retrained", f"backbone.run={tmp_path}/old"]
    paths = [f"data.{key}={tmp_path}/new.csv" for key in ("path", "test_path")]
    result = train(tmp_path / "new", "data=table", *paths, "data.label=outcome", *backbone)
    with pytest.raises(SystemExit, match="another kind of data"):
        train(tmp_path / "other", *arrays(tmp_path, POINTS), *backbone)
    old, new = (load_file(tmp_path / run / "model/weights.safetensors") for run in ("old", "new"))
    assert torch.equal(old["backbone.weights.1"], new["backbone.body.weights.1"])
    shutil.rmtree(tmp_path / "old")
    assert_reproduces(result, Predictor.load(tmp_path / "new"), table, table.outcome)


def test_a_small_table_gets_more_epochs(tmp_path):
    options = ["epochs=auto", "batch_size=2", "trainer.limit_train_batches=1", "trainer.enable_checkpointing=false"]
    result = train(tmp_path / "run", *arrays(tmp_path, POINTS), *options, "data.val_fraction=0")
    assert result["tested_epoch"] == 34  # of 30 batches, for 1,000 steps


class Points(LightningDataModule):
    classes = ["3", "7", "10"]

    def train_dataloader(self):
        labels = torch.tensor([self.classes.index(name) for name in NAMES])
        return DataLoader(TensorDataset(torch.tensor(POINTS).float(), labels), batch_size=16)

    test_dataloader = train_dataloader


def test_own_data_module_and_backbone(tmp_path):
    own = [f"data._target_={__name__}.Points", "backbone._target_=torch.nn.Linear", "+backbone.out_features=3"]
    result = train(tmp_path / "run", *own)
    with pytest.raises(InputError, match="trust_code"):
        Predictor.load(tmp_path / "run")
    predictor = Predictor.load(tmp_path / "run", trust_code=True)
    assert json.loads((tmp_path / "run/model/model.json").read_bytes())["inputs"] is None
    for inputs in (torch.tensor(POINTS).float(), POINTS):
        assert_reproduces(result, predictor, inputs, NAMES)
    with pytest.raises(InputError, match=r"takes tensors.*\('N', 2\)"):
        predictor.predict(torch.zeros(4, 5))
