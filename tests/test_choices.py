"""Each option of rs-train trains, and has an effect that shows against the default run."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch
from commanding import ROOT, last_state, train
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.testing import assert_close

pytestmark = pytest.mark.slow

DEFAULTS = {"head": "responsible", "optimizer": "adam", "scheduler": "cosine"}
# Options that rightly train as another does. The tests further down show what tells them apart.
TWINS = [{"head=posthoc", "head=softmax"}, {"scheduler=step", "scheduler=constant"}]


def choices(group):
    """Those that suit the mixture, which has no groups."""
    options = {path.stem for path in (ROOT / "conf" / group).glob("*.yaml")} - {"custom", "grouped"}
    return sorted(f"{group}={option}" for option in options)


@dataclass
class Run:
    directory: Path
    result: dict
    rates: list  # the learning rate at each step
    norms: list  # the gradient's norm at each step

    @property
    def weights(self):
        """The last ones, since two runs may test different epochs."""
        return backbone(last_state(self.directory))


def backbone(state):
    return torch.cat([state[key].flatten() for key in sorted(state) if key.startswith("backbone.")])


def distance(one, other):
    return float((one.weights - other.weights).abs().max())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trains each set of overrides once, and checks what any run must give."""

    @cache
    def trained(*overrides):
        directory, rates, norms = tmp_path_factory.mktemp("run"), [], []

        def measure(optimizer, args, kwargs):
            group = optimizer.param_groups[0]
            rates.append(group["lr"])
            gradients = [weight.grad for weight in group["params"] if weight.grad is not None]
            norms.append(float(torch.nn.utils.get_total_norm(gradients)))

        with register_optimizer_step_post_hook(measure):
            outcome = train(directory, *overrides)
        assert sum(outcome["test"]["uniform"]["support"]) == 101
        assert sum(outcome["prior"]) == pytest.approx(1)
        return Run(directory, outcome, rates, norms)

    return trained


@pytest.mark.parametrize("choice", [choice for group in DEFAULTS for choice in choices(group)])
def test_a_choice_trains_unlike_the_others_in_its_group(choice, run):
    group, option = choice.split("=")
    assert (distance(run(choice), run()) == 0) == (option == DEFAULTS[group])
    for other in choices(group):
        if {choice, other} in TWINS:
            assert distance(run(choice), run(other)) == 0
        elif other < choice:
            assert distance(run(choice), run(other)) > 1e-5, other


@pytest.mark.parametrize("override", ["C=0", "head.init=uniform"])
def test_a_setting_of_the_head_changes_the_weights(override, run):
    assert distance(run(override), run()) > 1e-5


def test_infinite_steps_train_as_very_many_do(run):
    """With a short memory: under the default one, four steps have converged already."""
    few, many, infinite = (run("head.memory=50", f"C={steps}") for steps in (4, 200, "inf"))
    assert distance(infinite, many) < 1e-3 < distance(infinite, few)


def test_no_steps_is_the_empirical_head(run):
    assert_close(run("C=0").weights, run("head=empirical").weights, rtol=0, atol=1e-5)
    counts = run("C=0").result["train_counts"]
    assert run("C=0").result["prior"] == pytest.approx([count / 195 for count in counts])


def test_posthoc_is_softmax_with_a_uniform_prior(run):
    posthoc, softmax = run("head=posthoc").result, run("head=softmax").result
    assert posthoc["prior"] == pytest.approx([0.2] * 5)
    assert softmax["prior"] == pytest.approx([count / 195 for count in softmax["train_counts"]])
    for prior in ("trained", "uniform"):
        assert posthoc["test"][prior]["nll"] == pytest.approx(softmax["test"][prior]["nll"], abs=1e-5)


@pytest.mark.parametrize(
    ("overrides", "factors"),
    [
        (["scheduler=constant"], [1] * 12),
        (["scheduler=cosine"], [(1 + math.cos(math.pi * step / 12)) / 2 for step in range(12)]),
        (["scheduler=drops"], [1] * 10 + [0.1, 0.01]),
        (["scheduler=step", "epochs=6"], [1] * 20 + [0.2] * 4),  # its first drop follows the fifth epoch
    ],
    ids=["constant", "cosine", "drops", "step"],
)
def test_a_scheduler_sets_the_learning_rate(overrides, factors, run):
    rates = run(*overrides).rates
    assert [rate / rates[0] for rate in rates] == pytest.approx(factors)


@pytest.mark.parametrize(("override", "steps"), [("trainer.max_steps=2", 2), ("trainer.fast_dev_run=true", 1)])
def test_a_limit_cuts_the_steps(override, steps, run):
    assert (len(run(override).rates), len(run().rates)) == (steps, 12)


def test_without_validation_the_last_epoch_is_tested(run):
    without = run("data.val_size=0")
    assert (without.result["val"], without.result["tested_epoch"]) == (None, 3)
    assert not (without.directory / "checkpoints/best.ckpt").exists()
    assert run().result["val"]
    assert (run().directory / "checkpoints/best.ckpt").exists()


def test_true_half_precision_trains_half_weights(run):
    assert (run("trainer.precision=bf16-true").weights.dtype, run().weights.dtype) == (torch.bfloat16, torch.float32)


def test_clipping_bounds_the_gradient(run):
    clipped = run("+trainer.gradient_clip_val=1")
    assert max(clipped.norms) == pytest.approx(1, abs=1e-4)
    assert max(run().norms) > 1.01
    assert distance(clipped, run()) > 1e-5


def test_a_profile_sets_the_training_mix(run):
    law = np.log10(1 + 1 / np.arange(1, 6))
    expected = pytest.approx(195 * law / law.sum(), abs=1)
    assert run("data.profile=benford").result["train_counts"] == expected
    assert run().result["train_counts"] != expected


def test_barebones_trains_the_same_without_logs_or_checkpoints(run):
    bare = run("trainer.barebones=true").directory
    assert_close(backbone(load_file(bare / "model/weights.safetensors")), run().weights, rtol=0, atol=0)
    for name in ("logs", "checkpoints"):
        assert (run().directory / name).exists()
        assert not (bare / name).exists()


class Recording(torch.nn.Linear):
    """A backbone that notes the one feature of each example that it trains on."""

    seen: ClassVar[list] = []

    def __init__(self, in_features, num_classes):
        super().__init__(in_features, num_classes)

    def forward(self, x):
        if self.training:
            self.seen.extend(x[:, 0].tolist())
        return super().forward(x)


@pytest.mark.parametrize(("head", "shares"), [("resampled", [1 / 3] * 3), ("softmax", [0.9, 0.08, 0.02])])
def test_only_the_resampled_head_draws_each_class_equally_often(head, shares, tmp_path, monkeypatch):
    monkeypatch.setattr(Recording, "seen", [])
    labels = np.repeat([0, 1, 2], [900, 80, 20])
    inputs = (labels + np.arange(1000) / 1000)[:, None].astype(np.float32)  # the whole part is the class
    np.savez(tmp_path / "data.npz", x_train=inputs, y_train=labels, x_test=inputs, y_test=labels)
    data = ["data=arrays", f"data.path={tmp_path}/data.npz", "data.standardize=false", "data.val_fraction=0"]
    recording = f"backbone._target_={__name__}.Recording"
    train(tmp_path / "run", *data, recording, f"head={head}", base=["epochs=3", "plots=false"])

    drawn = Counter(int(value) for value in Recording.seen)
    assert drawn.total() == 3000
    # Independent draws would have a standard error of 0.009.
    assert [drawn[label] / 3000 for label in range(3)] == pytest.approx(shares, abs=0.03)
    assert len({value for value in Recording.seen if value >= 2}) == 20
