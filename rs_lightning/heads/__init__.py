"""Heads: modules that turn a backbone's logits into logits under a class mix."""

from rs_lightning.heads.base import Head
from rs_lightning.heads.baselines import BatchCountsHead, PostHocHead, ResampledHead, WeightedHead
from rs_lightning.heads.empirical import EmpiricalHead
from rs_lightning.heads.grouped import GroupedHead
from rs_lightning.heads.ldam import LDAMHead
from rs_lightning.heads.responsible import ResponsibleHead
from rs_lightning.heads.softmax import SoftmaxHead

__all__ = [
    "BatchCountsHead",
    "EmpiricalHead",
    "GroupedHead",
    "Head",
    "LDAMHead",
    "PostHocHead",
    "ResampledHead",
    "ResponsibleHead",
    "SoftmaxHead",
    "WeightedHead",
]
