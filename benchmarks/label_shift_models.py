"""The small models behind the label-shift benchmarks, trained once and cached, and the mixes they are tested on.

The main one is a softmax network with 128 hidden units. It trains on Fashion-MNIST and MNIST cut to 100:1, and on R52,
with a fifth held out for validation.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from torchvision import datasets

DATASETS = ("fashion_mnist", "mnist", "r52")
MIXES = ("forward", "uniform", "reversed", "dirichlet")
SEEDS = (0, 1, 2)


@dataclass
class Outputs:
    """One model's probabilities on held-out data."""

    counts: np.ndarray
    val: np.ndarray
    val_labels: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray


def parser(description):
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--data", type=Path, required=True, help="holds MNIST/, FashionMNIST/ and r52_{train,test}.csv")
    result.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "rs-label-shift")
    result.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    return result


def load_images(name, folder, rng):
    """The training set cut to a 100:1 long tail, and the whole test set."""
    source = {"mnist": datasets.MNIST, "fashion_mnist": datasets.FashionMNIST}[name]
    train, test = source(folder, train=True), source(folder, train=False)
    labels = train.targets.numpy()
    sizes = (5000 * 100 ** (-np.arange(10) / 9)).astype(int)
    kept = np.concatenate([rng.choice(np.flatnonzero(labels == k), n, replace=False) for k, n in enumerate(sizes)])
    return train.data[kept].flatten(1) / 255, labels[kept], test.data.flatten(1) / 255, test.targets.numpy()


def load_r52(folder):
    train, test = (pd.read_csv(folder / f"r52_{part}.csv") for part in ("train", "test"))
    features = make_pipeline(TfidfVectorizer(min_df=2, sublinear_tf=True), TruncatedSVD(300, random_state=0))
    x, x_test = features.fit_transform(train.text), features.transform(test.text)
    classes, labels = np.unique(train.label, return_inverse=True)
    scaled = [torch.from_numpy(part / x.std()).float() for part in (x, x_test)]
    return scaled[0], labels, scaled[1], np.searchsorted(classes, test.label)


def train_network(x, labels, classes):
    network = torch.nn.Sequential(torch.nn.Linear(x.shape[1], 128), torch.nn.ReLU(), torch.nn.Linear(128, classes))
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(12):
        for batch in torch.randperm(len(x)).split(128):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(x[batch]), labels[batch]).backward()
            optimizer.step()
    network.requires_grad_(False)
    return lambda rows: network(rows).double().softmax(1).numpy()


def train(model, x, labels, seed):
    """A function from inputs to probabilities. The forest and naive Bayes stand for badly calibrated models."""
    if model == "network":
        return train_network(x, torch.from_numpy(labels), labels.max() + 1)
    if model == "forest":
        estimator = RandomForestClassifier(50, random_state=seed)
    else:
        estimator = make_pipeline(PCA(50, random_state=seed), GaussianNB())
    estimator.fit(x.double().numpy(), labels)
    return lambda rows: estimator.predict_proba(rows.double().numpy())


def outputs(name, seed, args, model="network"):
    """A fifth of each class's training data is held out for validation."""
    path = args.cache / f"{name}-{model}-{seed}.npz"
    if not path.exists():
        rng = np.random.default_rng(seed)
        torch.manual_seed(seed)
        x, labels, x_test, test_labels = load_r52(args.data) if name == "r52" else load_images(name, args.data, rng)
        held = np.zeros(len(labels), bool)
        for k in np.unique(labels):
            rows = np.flatnonzero(labels == k)
            held[rng.choice(rows, len(rows) // 5, replace=False)] = True
        counts = np.bincount(labels[~held])
        val, test = map(train(model, x[~held], labels[~held], seed), (x[held], x_test))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, counts=counts, val=val, val_labels=labels[held], test=test, test_labels=test_labels)
    return Outputs(**np.load(path))


def named_mix(name, counts, rng):
    trained = counts / counts.sum()
    if name == "reversed":  # the rarest class takes the commonest one's share, and so on
        return np.sort(trained)[::-1][trained.argsort().argsort()]
    if name == "dirichlet":
        return rng.dirichlet(np.ones(len(counts)))
    return trained if name == "forward" else np.full(len(counts), 1 / len(counts))


def draw(labels, mix, size, rng):
    """Row numbers of an independent sample from `mix`, with replacement."""
    chances = (mix / np.maximum(np.bincount(labels, minlength=len(mix)), 1))[labels]
    return rng.choice(len(labels), size, p=chances / chances.sum())
