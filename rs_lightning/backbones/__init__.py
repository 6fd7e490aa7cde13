"""Backbones: modules that map a batch of inputs to one logit per class."""

from rs_lightning.backbones.dissertation import DissertationCNN, DissertationMLP
from rs_lightning.backbones.resnet import ResNet32
from rs_lightning.backbones.small import CNN, MLP

__all__ = ["CNN", "MLP", "DissertationCNN", "DissertationMLP", "ResNet32"]
