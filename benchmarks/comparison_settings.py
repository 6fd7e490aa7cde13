"""The comparison's data and recipes.

The network has 128 hidden ReLUs and trains with Adam at 0.001 in batches of 128, and its last epoch is tested. There
are 5 seeds, or 20 for the mixture. The default recipes train other networks for longer, so their figures differ.

- Fashion-MNIST is cut to 100:1, and trains for 12 epochs, or 2 at batch 16.
- CIFAR-10 is one draw at 100:1, with a linear layer on a frozen ResNet-18 at 96 pixels, for 10 epochs of a cosine
  schedule from 0.003.
- R52 has 52 topics, from 2,840 stories down to 1, as 300 SVD components of TF-IDF, for 15 epochs.
- Shuttle has 7 classes, from 45,586 rows down to 10, for 5 epochs. A fifth is tested, so one row of the rarest class is
  worth 7 points.
- The mixture follows the dissertation's recipe, for 15 epochs.
- Sites is 1,200 batches of Fashion-MNIST, each from one of 8 sites with its own permutation of a 100:1 mix. Three white
  pixels mark the site, and the responsible head gains more the plainer that mark is.
- Drift has the same 8 mixes one after another, unmarked. Balanced sampling undoes the order of both.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from torchvision.datasets import FashionMNIST
from trials import path_setting

SMALL_MLP = "backbone=mlp backbone.hidden=[128] lr=0.001 scheduler=constant"
_FASHION = f"data=fashion_mnist imbalance=100 data.shift=0 data.flip=false {SMALL_MLP}"
_MOVING = f"data=arrays data.val_fraction=0 epochs=1 {SMALL_MLP}"

_SITES = 8
_IMAGES_PER_SITE = 150 * 128
_MARK_PIXELS = 3


@dataclass(frozen=True)
class Setting:
    """`locate` maps the data folder, a folder for derived files and a seed to the overrides that name the data."""

    title: str
    recipe: str
    locate: Callable[[Path, Path, int], list[str]]
    test_prior: str  # the prior that matches the test set's mix
    seeds: int = 5


def _mixture(data: Path, derived: Path, seed: int) -> list[str]:
    return [f"data_seed={seed}"]


def _fashion(data: Path, derived: Path, seed: int) -> list[str]:
    return [path_setting("data.root", data), f"data_seed={seed}"]


def _shuttle(data: Path, derived: Path, seed: int) -> list[str]:
    def build() -> dict[str, np.ndarray]:
        table = pd.read_csv(data / "shuttle.csv")
        return {"y": table.pop("Class").to_numpy(str), "x": table.to_numpy(np.float32)}

    return [saved_arrays(derived / "shuttle.npz", build), f"data_seed={seed}"]


def _r52(data: Path, derived: Path, seed: int) -> list[str]:
    def build() -> dict[str, np.ndarray]:
        train, test = (pd.read_csv(data / f"r52_{part}.csv") for part in ("train", "test"))
        features = make_pipeline(TfidfVectorizer(sublinear_tf=True, min_df=2), TruncatedSVD(300, random_state=0))
        return {
            "x_train": features.fit_transform(train.text).astype(np.float32),
            "x_test": features.transform(test.text).astype(np.float32),
            "y_train": train.label.to_numpy(str),
            "y_test": test.label.to_numpy(str),
        }

    return [saved_arrays(derived / "r52.npz", build)]


def _cifar(data: Path, derived: Path, seed: int) -> list[str]:
    return [path_setting("data.path", data / "cifar10.npz")]


def _sites(data: Path, derived: Path, seed: int) -> list[str]:
    def build() -> dict[str, np.ndarray]:
        arrays = _site_by_site(data, seed)
        test_sites = np.argsort(np.argsort(arrays["y_test"], kind="stable")) % _SITES  # each class evenly over sites
        marked = {
            "x_train": _marked(arrays["x_train"], arrays["site"]),
            "x_test": _marked(arrays["x_test"], test_sites),
        }
        return arrays | marked

    return [saved_arrays(derived / f"sites_{seed}.npz", build)]


def _drift(data: Path, derived: Path, seed: int) -> list[str]:
    return [saved_arrays(derived / f"drift_{seed}.npz", lambda: _site_by_site(data, seed))]


def _site_by_site(data: Path, seed: int) -> dict[str, np.ndarray]:
    """Fashion-MNIST drawn with replacement, each site in its own permutation of a 100:1 mix."""
    train, test = (FashionMNIST(str(data), train=part) for part in (True, False))
    labels, stream = train.targets.numpy(), np.random.default_rng(seed)
    odds = [stream.permutation(np.geomspace(1, 0.01, 10))[labels] for _ in range(_SITES)]
    drawn = np.concatenate([stream.choice(len(labels), _IMAGES_PER_SITE, p=site / site.sum()) for site in odds])
    return {
        "x_train": train.data.numpy()[drawn],
        "y_train": labels[drawn],
        "site": np.arange(_SITES).repeat(_IMAGES_PER_SITE),
        "x_test": test.data.numpy(),
        "y_test": test.targets.numpy(),
    }


def _marked(images: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """An extra row of pixels, in which the place of a short white dash tells the site."""
    row = np.uint8(255) * (np.arange(images.shape[2]) // _MARK_PIXELS == sites[:, None])
    return np.concatenate([images, row[:, None]], axis=1)


def saved_arrays(path: Path, build: Callable[[], dict[str, np.ndarray]]) -> str:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, **build())
        partial.replace(path)
    return path_setting("data.path", path)


SHUFFLED = {
    "fashion": Setting("Fashion-MNIST, batch 128", f"{_FASHION} epochs=12", _fashion, "uniform"),
    "fashion16": Setting("Fashion-MNIST, batch 16", f"{_FASHION} epochs=2 batch_size=16", _fashion, "uniform"),
    "cifar": Setting(
        "CIFAR-10, frozen features",
        "data=arrays imbalance=100 backbone=timm backbone.image_size=96 backbone.l2=0.001 epochs=10",
        _cifar,
        "uniform",
    ),
    "r52": Setting("R52", f"data=arrays data.val_fraction=0 epochs=15 {SMALL_MLP}", _r52, "trained"),
    "shuttle": Setting("Shuttle", f"data=arrays data.val_fraction=0 epochs=5 {SMALL_MLP}", _shuttle, "trained"),
    "mixture": Setting("The mixture, underfitted", "experiment=dissertation_gmm", _mixture, "trained", seeds=20),
}
MOVING = {
    "sites": Setting("Sites", f"{_MOVING} data.batches=group data.group=site", _sites, "uniform"),
    "drift": Setting("Drift", f"{_MOVING} data.batches=ordered", _drift, "uniform"),
}
SETTINGS = SHUFFLED | MOVING
