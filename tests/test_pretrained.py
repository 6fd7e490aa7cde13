"""Pretrained backbones against their own libraries' pipelines."""

import json
import sys

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from tiny_models import tiny_bert, tiny_timm, tiny_vit

from rs_lightning.backbones.hugging_face import HuggingFace
from rs_lightning.backbones.pretrained import Timm, Torchvision
from rs_lightning.data.encoders.text import PADDING, Texts
from rs_lightning.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(1, 9, 13, 3), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
IMAGE = Image.fromarray(PIXELS[0])


def inputs(backbone, raw, count=1):
    encoder = backbone.fit_encoder(raw)
    return encoder.scale(encoder.encode(raw)[torch.arange(count)])


def rebuilt(backbone, model="gone"):
    """As a saved model rebuilds it: from JSON and weights, with the original out of reach."""
    twin = type(backbone)(model, 3, architecture=json.loads(json.dumps(backbone.architecture, allow_nan=False)))
    twin.load_state_dict(backbone.state_dict())
    return twin


def test_torchvision():
    backbone = Torchvision("shufflenet_v2_x0_5", 3, weights=None)
    images = inputs(backbone, PIXELS)
    torch.testing.assert_close(images[0], torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT.transforms()(IMAGE))
    torch.testing.assert_close(rebuilt(backbone, "shufflenet_v2_x0_5").body(images), backbone.body(images))


@pytest.mark.parametrize("model", ["squeezenet1_1", "mobilenet_v3_small", "googlenet"])
def test_torchvision_families_with_unusual_classifiers(model):
    backbone = Torchvision(model, 3, weights=None, image_size=32, frozen=False)
    assert backbone(inputs(backbone, PIXELS.repeat(2, 0), 2)).shape == (2, 3)


def test_timm(tmp_path):
    timm = pytest.importorskip("timm")
    name = tiny_timm(tmp_path)
    backbone, theirs = Timm(name, 3), timm.create_model(name, pretrained=True, num_classes=0).eval()
    image = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))(IMAGE)[None]
    torch.testing.assert_close(inputs(backbone, PIXELS), image)
    torch.testing.assert_close(rebuilt(backbone).body(image), theirs(image))


def test_hugging_face_images(tmp_path):
    transformers = pytest.importorskip("transformers")
    name = tiny_vit(tmp_path)
    backbone = HuggingFace(name, 3)
    image = transformers.AutoImageProcessor.from_pretrained(name)(IMAGE, return_tensors="pt").pixel_values
    torch.testing.assert_close(inputs(backbone, PIXELS), image, atol=0.02, rtol=0)
    expected = transformers.AutoModel.from_pretrained(name)(image).last_hidden_state[:, 0]
    torch.testing.assert_close(rebuilt(backbone).body(image), expected)
    larger = HuggingFace(name, 3, image_size=24)
    assert larger(inputs(larger, PIXELS)).shape == (1, 3)


def test_hugging_face_text_is_cut_to_fit_and_ignores_padding(tmp_path):
    transformers = pytest.importorskip("transformers")
    name = tiny_bert(tmp_path)
    backbone, texts = HuggingFace(name, 3), ["the film was good " * 9, "bad", ""]
    tokenizer, theirs = transformers.AutoTokenizer.from_pretrained(name), transformers.AutoModel.from_pretrained(name)
    singly = [theirs(**tokenizer(text, truncation=True, max_length=12, return_tensors="pt")) for text in texts]
    ours = rebuilt(backbone).body(inputs(backbone, Texts("text", np.array(texts, dtype=object)), 3))
    torch.testing.assert_close(ours, torch.cat([output.last_hidden_state.mean(1) for output in singly]))
    with pytest.raises(InputError, match="takes text"):
        backbone.fit_encoder(PIXELS)


@pytest.mark.parametrize(
    ("family", "sizes", "length"),
    [
        ("Roberta", {"num_attention_heads": 2, "intermediate_size": 8, "max_position_embeddings": 14}, 12),
        ("Mamba2", {"num_heads": 4, "head_dim": 8, "n_groups": 1, "state_size": 4, "chunk_size": 4}, 38),
    ],
    ids=["positions that start at 2", "an infinity in the config"],
)
def test_unusual_text_models_are_rebuilt_from_strict_json(family, sizes, length, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, f"{family}Config")(hidden_size=16, num_hidden_layers=1, vocab_size=11, **sizes)
    (theirs := transformers.AutoModel.from_config(config).eval()).save_pretrained(name := tiny_bert(tmp_path))
    backbone = HuggingFace(name, 3)
    ids = inputs(backbone, Texts("text", np.array(["the film was good " * 9], dtype=object)))
    assert (ids != PADDING).sum() == length
    torch.testing.assert_close(rebuilt(backbone).body(ids), theirs(ids[:, :length]).last_hidden_state.mean(1))


def test_a_model_of_timm_under_hugging_face_is_sent_to_its_own_backbone(tmp_path):
    pytest.importorskip("transformers")
    timm = pytest.importorskip("timm")
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), tmp_path, safe_serialization=True)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_args": {}}))  # as most on the hub
    with pytest.raises(InputError, match="use backbone=timm"):
        HuggingFace(str(tmp_path), 3)


def test_a_prefix_goes_before_every_text(tmp_path):
    name, texts = tiny_bert(tmp_path), np.array(["good", "bad"], dtype=object)
    prefixed = inputs(HuggingFace(name, 3, prefix="the film "), Texts("text", texts), 2)
    assert torch.equal(prefixed, inputs(HuggingFace(name, 3), Texts("text", "the film " + texts), 2))


def test_a_masked_autoencoder_shows_all_its_patches(tmp_path):
    name = tiny_vit(tmp_path, "ViTMAE")
    backbone, images = rebuilt(HuggingFace(name, 3)), torch.randn(2, 3, 16, 16)
    theirs = pytest.importorskip("transformers").AutoModel.from_pretrained(name, mask_ratio=0.0)
    torch.testing.assert_close(backbone.body(images), theirs(images).last_hidden_state[:, 0])
    assert torch.equal(backbone.body(images), backbone.body(images))


def test_a_folder_without_its_tokenizer_is_refused(tmp_path):
    backbone = HuggingFace(tiny_bert(tmp_path), 3)
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        backbone.fit_encoder(Texts("text", np.array(["good"])))


def test_a_saved_architecture_cannot_ask_for_code(tmp_path):
    backbone = HuggingFace(tiny_bert(tmp_path), 3)
    backbone.architecture["config"] |= {"attn_implementation": str(tmp_path), "auto_map": {"AutoModel": "own.Model"}}
    assert rebuilt(backbone).body.network.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("frozen", [True, False])
def test_only_an_unfrozen_body_trains(tmp_path, frozen):
    backbone = Timm(tiny_timm(tmp_path), 3, frozen=frozen).train()
    assert {module.training for module in backbone.body.modules()} == {not frozen}
    assert {weight.requires_grad for weight in backbone.body.parameters()} == {not frozen}


@pytest.mark.parametrize(("backbone", "extra"), [(Timm, "timm"), (HuggingFace, "transformers")])
def test_a_missing_extra_gives_the_install_command(monkeypatch, backbone, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(InputError, match=rf'pip install ".\[{extra}\]"'):
        backbone("any", 3)


def test_wrong_names(tmp_path):
    pytest.importorskip("timm"), pytest.importorskip("transformers")
    for backbone in (Torchvision, Timm):
        with pytest.raises(InputError, match="Did you mean 'resnet18'"):
            backbone("resnt18", 3)
    with pytest.raises(InputError, match="Cannot load the model"):
        HuggingFace(str(tmp_path), 3)
