"""A head takes one class and one config file."""

import pytest
import torch
import yaml
from commanding import train
from fitting import COUNTS, loader, network, trainer
from torch.nn.functional import cross_entropy

from rs_lightning import Classifier, EmpiricalHead, Head, Predictor, SoftmaxHead
from rs_lightning.config import CONF
from rs_lightning.config.targets import locate, parameters
from rs_lightning.heads import LDAMHead, WeightedHead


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


class Plain(Head):
    def forward(self, logits, *, mask=None, target=None):
        return logits


class Weighted(Plain):
    def class_losses(self, log_probabilities):
        return -log_probabilities / self.prior


class ThroughForPrior(Head):
    def forward(self, logits, *, mask=None, target=None):
        return self.for_prior(logits, self.prior)


@pytest.mark.parametrize(
    ("own", "ours"),
    [(Plain, SoftmaxHead), (Weighted, WeightedHead), (Doubled, EmpiricalHead), (ThroughForPrior, EmpiricalHead)],
)
@pytest.mark.parametrize("prior", ["uniform", [1, 2, 7]])
def test_a_subclass_changes_its_prior_as_the_head_that_it_equals(own, ours, prior):
    logits = torch.randn(5, 3)
    torch.testing.assert_close(*(kind(3, prior=COUNTS).for_prior(logits, prior).softmax(1) for kind in (own, ours)))


def test_a_head_that_adjusts_in_training_alone_is_refused():
    class Half(Head):
        def forward(self, logits, *, mask=None, target=None):
            return logits + self.training * self.prior.log()

    with pytest.raises(ValueError, match="in both modes"):
        trainer().fit(Classifier(network(), Half(3, COUNTS)), loader())


def test_ldam_has_the_papers_margins_and_defers_its_weights(tmp_path):
    model, counts = network(), torch.tensor(COUNTS)
    margins, weights = 3 * (5 / counts) ** 0.25, 1 / (1 - 0.99**counts)
    optimizer = torch.optim.SGD(model.parameters(), 0.3)
    for step, (x, y) in enumerate(list(loader()) * 2):
        losses = cross_entropy(model(x) - margins * torch.eye(3)[y], y, reduction="none")
        (losses * (weights[y] / (weights @ counts / 100) if step >= 6 else 1)).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    head = LDAMHead(3, prior=COUNTS, margin=3, defer=0.75, beta=0.99)
    (fit := trainer()).fit(ours := Classifier(network(), head, optimizer=torch.optim.SGD, lr=0.3), loader())
    torch.testing.assert_close(ours.backbone.weight, model.weight)
    torch.testing.assert_close(head.prior, counts * weights / (weights @ counts))
    fit.save_checkpoint(tmp_path / "model.ckpt")
    loaded = Classifier.load_from_checkpoint(tmp_path / "model.ckpt", backbone=network())
    torch.testing.assert_close(loaded.head.state_dict(), head.state_dict())
