"""Backbones: modules that map a batch of inputs to one logit per class."""

from rs_lightning.backbones.cosine import Cosine
from rs_lightning.backbones.dissertation import DissertationCNN, DissertationMLP
from rs_lightning.backbones.hugging_face import HuggingFace
from rs_lightning.backbones.kernel import Kernel
from rs_lightning.backbones.linear import Linear
from rs_lightning.backbones.pretrained import Timm, Torchvision
from rs_lightning.backbones.resnet import ResNet32
from rs_lightning.backbones.small import CNN, MLP
from rs_lightning.backbones.tabular import Tabular
from rs_lightning.backbones.transfer import Retrained

__all__ = [
    "CNN",
    "MLP",
    "Cosine",
    "DissertationCNN",
    "DissertationMLP",
    "HuggingFace",
    "Kernel",
    "Linear",
    "ResNet32",
    "Retrained",
    "Tabular",
    "Timm",
    "Torchvision",
]
