"""A head is right however its model is built, filled, cast or left behind."""

import copy
import runpy
import sys
from functools import partial

import pytest
import torch
from commanding import ROOT
from tiny_models import tiny_bert
from torch import nn
from torch.testing import assert_close

from rs_lightning import EmpiricalHead, ResponsibleHead, SoftmaxHead
from rs_lightning.heads import BatchCountsHead, PostHocHead, ResampledHead, WeightedHead

COUNTS, OTHER = [70, 25, 5], [2, 3, 95]
KINDS = [SoftmaxHead, EmpiricalHead, ResponsibleHead, PostHocHead, WeightedHead, ResampledHead, BatchCountsHead]
every_head = pytest.mark.parametrize("kind", KINDS)


def used(kind):
    head = kind(3, prior=OTHER)
    head(torch.randn(8, 3), target=torch.randint(3, (8,)))
    return head


def on_meta(kind):
    with torch.device("meta"):
        return kind(3, prior=COUNTS)


def assert_same(head, expected):
    assert_close(head.state_dict(), expected.state_dict())
    logits = torch.randn(5, 3)
    assert_close(head.for_prior(logits, "uniform"), expected.for_prior(logits, "uniform"))


@pytest.fixture(autouse=True)
def empty_memory_is_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@every_head
def test_state_survives_its_own_loading_and_to_empty(kind):
    source, head = used(kind), kind(3, prior=COUNTS)
    head.load_state_dict(source.state_dict())
    assert_close(head.batch_prior, source.batch_prior)
    assert_same(head.to_empty(device="cpu"), source)


@every_head
def test_a_copied_and_cast_head_leaves_the_meta_device_as_it_began(kind):
    assert_same(copy.deepcopy(on_meta(kind)).half().to_empty(device="cpu"), kind(3, prior=COUNTS))
    with pytest.raises(ValueError, match="meta device"):
        on_meta(kind)(torch.randn(4, 3), target=torch.zeros(4).long())


def test_counts_without_values_are_refused():
    with torch.device("meta"), pytest.raises(ValueError, match="Give a list"):
        EmpiricalHead(3, prior=torch.tensor(COUNTS))


@every_head
def test_assigned_state_may_be_half_precision_missing_or_in_pieces(kind):
    state = used(kind).state_dict()
    (head := on_meta(kind)).load_state_dict({name: value.half() for name, value in state.items()}, assign=True)
    assert_close(head.state_dict(), {name: value.half().float() for name, value in state.items()})
    (head := on_meta(kind)).load_state_dict({}, strict=False, assign=True)
    assert_same(head, kind(3, prior=COUNTS))
    head = on_meta(kind)
    for name, value in state.items():
        head.load_state_dict({name: value}, strict=False, assign=True)
    assert_close(head.state_dict(), state)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@every_head
def test_inside_a_transformers_model(kind, dtype, tmp_path):
    transformers = pytest.importorskip("transformers")

    class Model(transformers.BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert, self.head = transformers.BertModel(config), kind(3, prior=COUNTS)
            self.post_init()

    model = Model.from_pretrained(tiny_bert(tmp_path / "bert"), dtype=dtype)
    assert_same(model.head, kind(3, prior=COUNTS))
    model.head = used(kind)
    model.save_pretrained(tmp_path / "trained")
    assert_same(Model.from_pretrained(tmp_path / "trained", dtype=dtype).head, model.head)


def test_a_softmax_head_follows_its_state_on_whether_it_has_a_prior():
    head, logits, state = SoftmaxHead(3), torch.zeros(1, 3), SoftmaxHead(3, prior=COUNTS).state_dict()
    head.load_state_dict(state)
    head.reset_parameters()
    with pytest.raises(ValueError, match="without knowing"):
        head.for_prior(logits, "uniform")
    for name, value in state.items():
        setattr(head, name, value)
    assert head.for_prior(logits, "uniform").argmax() == 2


def test_effective_counts_need_counts():
    with pytest.raises(ValueError, match="not shares"):
        WeightedHead(3, prior=[0.7, 0.25, 0.05], beta=0.99)
    assert_same(WeightedHead(3, prior=[0.7, 0.25, 0.05]), WeightedHead(3, prior=COUNTS))


@pytest.mark.parametrize(("prior", "wanted"), [("trained", COUNTS), ("uniform", [1, 1, 1]), ([1, 0, 3], [1, 0, 3])])
@every_head
def test_a_bias_stands_for_the_head(kind, prior, wanted):
    """By Bayes' rule, from the mix that each kind of training leaves in the backbone."""
    head, layer, x = kind(3, prior=COUNTS), nn.Linear(4, 3).requires_grad_(False), torch.randn(6, 4)
    learned = torch.tensor(COUNTS if kind in (SoftmaxHead, PostHocHead) else [1, 1, 1])
    expected = nn.functional.normalize(layer(x).exp() * torch.tensor(wanted) / learned, p=1)
    layer.bias += head.bias_for(prior)
    assert_close(layer(x).softmax(1), expected)
    assert head.training
    assert_same(head, kind(3, prior=COUNTS))


@pytest.mark.slow
def test_the_hugging_face_example(tmp_path, monkeypatch):
    pytest.importorskip("accelerate")
    rows = ["the film was good,usual", "the film was fine,usual"] * 45 + ["the film was bad,rare"] * 10
    rows += ["the film was,usual"] * 12 + ["the film was,rare"] * 6  # rare is less likely, but is typical of it
    (tmp_path / "texts.csv").write_text("\n".join(["text,label", *rows]))
    arguments = [tiny_bert(tmp_path / "bert"), tmp_path / "texts.csv", tmp_path / "saved", "--lr=0.01", "--epochs=8"]
    monkeypatch.setattr(sys, "argv", ["example", *map(str, arguments)])
    names = runpy.run_path(ROOT / "examples/hugging_face_trainer.py")
    classify = partial(names["classify"], top_k=None)
    reloaded = [
        [one["score"] for one in sorted(row, key=lambda one: one["label"])] for row in classify(names["sample"])
    ]
    assert_close(torch.tensor(reloaded), names["with_head"].cpu(), rtol=0, atol=1e-4)
    assert [row[0]["label"] for row in classify(["the film was good", "the film was"])] == ["usual", "rare"]
