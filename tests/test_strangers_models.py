"""A stored config that someone has edited fetches nothing, reads nothing and allocates little."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import safetensors.torch
import torch
from tiny_models import tiny_bert, tiny_timm
from torch.testing import assert_close

from rs_lightning.backbones.rebuilding import load_weights, rebuild
from rs_lightning.backbones.sizes import check_network_size
from rs_lightning.config.targets import build
from rs_lightning.errors import InputError

STATE = {"weight": torch.zeros(1000)}
TINY_BERT = {"model_type": "bert", "hidden_size": 2, "num_attention_heads": 1, "intermediate_size": 2, "vocab_size": 9}


def ours(name, **options):
    return {"_target_": f"rs_lightning.backbones.{name}", "num_classes": 3, **options}


def hugging_face(**config):
    return ours("HuggingFace", model="gone", architecture={"config": config, "width": 8})


def wrapped_timm(architecture="test_resnet", **options):
    return hugging_face(model_type="timm_wrapper", architecture=architecture, model_args=options)


@pytest.fixture
def requests(monkeypatch, tmp_path):
    """The paths asked of a hub on loopback, which has no models and keeps its connections open."""
    pytest.importorskip("timm"), pytest.importorskip("transformers")
    from huggingface_hub import constants
    from torchvision.models import ResNet18_Weights

    asked = []

    class Hub(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            asked.append(self.path)
            self.send_response(404)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        for name, value in (settings | {"HF_HUB_CACHE": str(tmp_path / "hub")}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
        monkeypatch.setattr(ResNet18_Weights.DEFAULT.value, "url", f"{address}/resnet18.pth")
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield asked
        server.shutdown()


FETCHING = {
    "a model by name": ours("HuggingFace", model="someone/model"),
    "one inside another": ours("Retrained", network=ours("Timm", model="hf-hub:someone/model")),
    "torchvision's weights": ours("Torchvision", model="resnet18"),
    "timm inside transformers": wrapped_timm("hf-hub:someone/model"),
    "a detector's backbone": hugging_face(model_type="detr", backbone="someone/model", use_timm_backbone=False),
}


@pytest.mark.slow
@pytest.mark.parametrize("config", FETCHING.values(), ids=list(FETCHING))
def test_only_a_trusted_config_reaches_the_hub(requests, config):
    with pytest.raises(InputError):
        rebuild(config, STATE, trusted=True)
    assert requests
    requests.clear()
    with pytest.raises(InputError, match="trust_code"):
        rebuild(config, STATE, trusted=False)
    assert not requests


@pytest.mark.slow
def test_the_hub_is_offline_only_while_a_model_is_rebuilt(requests, monkeypatch):
    import huggingface_hub
    import transformers

    def looking_up(**settings):
        return huggingface_hub.model_info("someone/model")

    monkeypatch.setattr(transformers.AutoConfig, "for_model", looking_up)
    with pytest.raises(InputError, match="offline"):
        rebuild(hugging_face(**TINY_BERT), STATE, trusted=False)
    assert not requests
    with pytest.raises(InputError):
        rebuild(hugging_face(**TINY_BERT), STATE, trusted=True)
    assert requests


@pytest.mark.slow
@pytest.mark.parametrize(("name", "save"), [("private.pt", torch.save), ("w.safetensors", safetensors.torch.save_file)])
def test_no_file_in_a_config_is_read(requests, tmp_path, monkeypatch, name, save):
    monkeypatch.chdir(tmp_path)
    save({"secret": torch.ones(1)}, name)
    with pytest.raises(InputError) as caught:
        rebuild(wrapped_timm(checkpoint_path=name), STATE, trusted=True)
    assert "secret" in str(caught.value.__cause__)
    with pytest.raises(InputError, match="sets 'checkpoint_path'.*trust_code"):
        rebuild(wrapped_timm(checkpoint_path=name), STATE, trusted=False)


@pytest.mark.slow
def test_no_folder_in_a_config_is_read(requests, tmp_path):
    config = wrapped_timm(tiny_timm(tmp_path))
    assert rebuild(config, STATE, trusted=True).body.network.timm_model.num_features == 8  # as the folder says
    with pytest.raises(InputError, match="trust_code"):
        rebuild(config, STATE, trusted=False)


@pytest.mark.parametrize(
    ("config", "key"),
    [
        (ours("Torchvision", model="resnet18", architecture={"pretrained": True}), "pretrained"),
        (ours("Timm", model="", architecture={"name": "", "options": {"pretrained_cfg": {"file": "w"}}}), "file"),
        (ours("Retrained", network=wrapped_timm(cache_dir="folder")), "cache_dir"),
    ],
)
def test_a_key_that_is_not_allowed_is_named(config, key):
    with pytest.raises(InputError, match=f"sets '{key}'.*trust_code"):
        rebuild(config, STATE, trusted=False)


@pytest.mark.slow
def test_a_config_may_name_layers_and_say_where_it_came_from(requests):
    config = wrapped_timm(act_layer="gelu", channels=[4, 4, 4, 8])
    config["architecture"]["config"]["pretrained_cfg"] = {"hf_hub_id": "someone/model", "input_size": [3, 8, 8]}
    before = json.dumps(config)
    network = rebuild(config, STATE, trusted=False).body.network.timm_model
    assert ("GELU" in repr(network), network.num_features) == (True, 8)
    assert (requests, json.dumps(config)) == ([], before)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["HuggingFace", "Timm", "mnasnet0_5", "regnet_y_400mf"])
def test_an_honest_model_is_rebuilt_from_its_tensors(tmp_path, kind):
    inputs = torch.randint(9, (2, 5)) if kind == "HuggingFace" else torch.randn(2, 3, 32, 32)
    saved = {"HuggingFace": tiny_bert, "Timm": tiny_timm}.get(kind)
    config = ours(kind, model=saved(tmp_path)) if saved else ours("Torchvision", model=kind, weights=None)
    backbone = build(config)
    state = dict(backbone.state_dict())
    twin = rebuild(json.loads(json.dumps(config | {"architecture": backbone.architecture})), state, trusted=False)
    load_weights(twin, state)
    assert_close(twin.body(inputs), backbone.body(inputs), rtol=0, atol=0)


@pytest.mark.parametrize(
    "config",
    [
        ours("MLP", input_shape=[4], hidden=[10**6, 10**6]),
        ours("MLP", input_shape=[4], hidden=[1] * 10**4),
        ours("Kernel", input_shape=[4], landmarks=20_000),
        {"_target_": "rs_lightning.ResponsibleHead", "num_classes": 10**12},
        pytest.param(hugging_face(**TINY_BERT | {"vocab_size": 10**12}), marks=pytest.mark.slow),
        pytest.param(hugging_face(**TINY_BERT, num_hidden_layers=10**9), marks=pytest.mark.slow),
    ],
)
def test_sizes_must_be_those_of_the_stored_tensors(config):
    if "architecture" in config:
        pytest.importorskip("transformers")
    pretending = {"view": torch.zeros(1).expand(10**13), "meta": torch.zeros(10**13, device="meta")}
    with pytest.raises(InputError, match="sizes that its stored weights do not have"):
        rebuild(config, STATE | pretending, trusted=False)


@pytest.mark.parametrize(
    "config",
    [None, "mlp", ours("CNN", input_shape=5), ours("MLP", input_shape=[4], dropout="x"), ours("Retrained", network=3)],
)
def test_a_value_of_the_wrong_type_is_a_plain_error(config):
    with pytest.raises(InputError, match="description"):
        rebuild(config, STATE, trusted=False)


@pytest.mark.parametrize(
    "config",
    [
        ours("MLP", input_shape=[4], hidden=[10**6, 10**6]),
        ours("MLP", input_shape=[4], hidden=[10**30]),
        ours("MLP", input_shape=[4], hidden=[20_000] * 4),
        ours("CNN", input_shape=[3, 32, 32], width=10**5),
        ours("Kernel", input_shape=[10**6], landmarks=2000),
    ],
)
def test_a_network_past_the_limit_is_refused(config):
    with pytest.raises(InputError, match="1,000,000,000 weights"):
        check_network_size(config)


def test_one_below_it_passes_and_draws_no_random_numbers():
    before = torch.get_rng_state()
    check_network_size(ours("MLP", input_shape=[4], hidden=[20_000] * 3))
    check_network_size(ours("ResNet32", input_shape=[3, 32, 32]))
    assert torch.equal(torch.get_rng_state(), before)
