"""`trainer.sync_batchnorm`, for networks whose BatchNorm layers do more than normalise."""

import sys

from lightning.pytorch.plugins import TorchSyncBatchNorm
from torch import nn

from rs_lightning.errors import InputError

_PLAIN = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class WholeSyncBatchNorm(TorchSyncBatchNorm):
    """torch's conversion drops what a subclass adds, such as the activation inside timm's layers."""

    def apply(self, model: nn.Module) -> nn.Module:
        kinds = {type(layer) for layer in model.modules()}
        if any(issubclass(kind, nn.SyncBatchNorm) for kind in kinds) and not any(issubclass(k, _PLAIN) for k in kinds):
            return model  # as a frozen body that an earlier network of the run converted. Twice would drop the same.
        timm = sys.modules.get("timm.layers")  # a network can have its layers only once it is imported
        kept = {kind.forward for kind in _PLAIN} | ({timm.BatchNormAct2d.forward} if timm else set())
        for name, layer in model.named_modules():
            if isinstance(layer, _PLAIN) and type(layer).forward not in kept:
                raise InputError(
                    f"trainer.sync_batchnorm would replace {name}, and lose the forward method of "
                    f"{type(layer).__name__}. Leave the setting out, or make that class hold a plain BatchNorm."
                )
        return timm.convert_sync_batchnorm(model) if timm else super().apply(model)

    def revert(self, model: nn.Module) -> nn.Module:
        """Lightning's way back would drop the same. In eval mode these layers need no other rank, so they stay."""
        return model
