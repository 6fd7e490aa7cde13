"""A head takes one class and one config file."""

import pytest
import torch
import yaml
from commanding import train

from rs_lightning import Head, Predictor
from rs_lightning.jobs.settings import CONF
from rs_lightning.targets import locate, parameters


class Doubled(Head):
    """A loss of its own, which a run must use."""

    def forward(self, logits, *, mask=None, target=None):
        return logits + self.prior.log()

    def class_losses(self, log_probabilities):
        return -2 * log_probabilities


@pytest.mark.parametrize("path", sorted(set(CONF.glob("head/*.yaml")) - {CONF / "head/custom.yaml"}), ids=str)
def test_a_head_ignores_the_settings_that_its_class_lacks(path):
    config = yaml.safe_load(path.read_bytes())
    taken = {"C" if name == "iterations" else name for name in parameters(locate(config["_target_"]))}
    assert set(config.get("ignores", [])) == {"C", "memory", "persist", "init", "gradient"} - taken


@pytest.mark.slow
def test_a_subclass_and_a_file_make_a_head(tmp_path):
    (tmp_path / "conf/head").mkdir(parents=True)
    text = "name: doubled\n_target_: test_own_heads.Doubled\nignores: [C]\n"
    (tmp_path / "conf/head/doubled.yaml").write_text(text)
    search = f"hydra.searchpath=[{tmp_path / 'conf'}]"
    train(tmp_path / "own", "-m", search, "head=doubled", "C=1,4", "optimizer=sgd", "lr=0.05")
    train(tmp_path / "plain", "head=empirical", "optimizer=sgd", "lr=0.1")
    (run,) = tmp_path.glob("own/doubled-*")  # one run, since C is ignored
    x = 3 * torch.randn(9, 2).numpy()
    own, plain = (Predictor.load(path, trust_code=True).predict_proba(x) for path in (run, tmp_path / "plain"))
    assert own == pytest.approx(plain, abs=1e-4)  # twice the loss at half the rate
