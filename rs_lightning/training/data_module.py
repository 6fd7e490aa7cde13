"""Our splits as a LightningDataModule."""

from collections.abc import Callable
from typing import Any

from lightning.pytorch import LightningDataModule
from torch import Tensor

from rs_lightning.config.settings import Loading
from rs_lightning.data.augment import mixer, shift_and_flip
from rs_lightning.data.batches import Batches
from rs_lightning.data.group_batches import GroupBatches
from rs_lightning.data.source import Data, Split
from rs_lightning.errors import InputError
from rs_lightning.numerics.tensors import evaluation_batch_size


class DataModule(LightningDataModule):
    """`batch_size` is global: the ranks share out each batch."""

    def __init__(
        self,
        data: Data,
        batch_size: int,
        loading: Loading,
        *,
        seed: int,
        batches: str,
        repeats: Tensor | None = None,
        in_groups: bool = False,
    ) -> None:
        super().__init__()
        shift, flip, mixup, cutmix = loading.shift, loading.flip, loading.mixup, loading.cutmix
        if batches == "group" and data.train.groups is None:
            raise InputError("data.batches=group needs data.group: the column or array that holds each row's group.")
        example = data.train.inputs[data.train.labels.new_zeros(1)]
        if (shift or flip) and example.ndim != 4:
            raise InputError("data.shift and data.flip augment images, and this data has none. Set 0 and false.")
        if (mixup or cutmix) and example.ndim != 4:
            raise InputError("data.mixup and data.cutmix blend images, and this data has none. Set both to null.")
        self._mix = mixer(len(data.classes), mixup, cutmix) if mixup or cutmix else None
        self.data, self.batch_size, self.seed, self.repeats = data, batch_size, seed, repeats
        self.order, self.shift, self.flip, self.workers = batches, shift, flip, loading.workers
        self.in_groups = in_groups
        scaled = data.encoder.scale(example)
        dense = scaled.is_floating_point()  # token ids are small, but their activations are not
        self.evaluation_size = evaluation_batch_size(scaled.numel(), batch_size) if dense else batch_size

    def train_dataloader(self) -> Batches:
        trainer = self.trainer
        epoch = int if trainer is None else lambda: trainer.current_epoch
        options = {"order": self.order, "epoch": epoch, "least": 2, "repeats": self.repeats, "training": True}
        return self._batches(self.data.train, self.batch_size, self._augment, **options)

    def val_dataloader(self) -> Batches | list[Batches]:
        return self.evaluating(self.data.val) if self.data.val else []

    def test_dataloader(self) -> Batches:
        return self.evaluating(self.data.test)

    def evaluating(self, split: Split) -> Batches:
        return self._batches(split, self.evaluation_size, self.data.encoder.scale)

    def in_order(self, split: Split) -> Batches:
        """All of a split's rows on the CPU, whatever the ranks and the groups."""
        return Batches(split, self.evaluation_size, self.data.encoder.scale, workers=self.workers)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self._mix is None or self.trainer is None or not self.trainer.training:
            return batch
        images, labels = self._mix(batch[0], batch[-1])
        return images, *batch[1:-1], labels

    def _augment(self, batch: Tensor) -> Tensor:
        batch = self.data.jitter(batch) if self.data.jitter else batch
        return self.data.encoder.scale(shift_and_flip(batch, self.shift, self.flip))

    def _batches(self, split: Split, size: int, prepare: Callable[[Tensor], Tensor], **options: Any) -> Batches:
        if (trainer := self.trainer) is not None:
            options |= {"rank": trainer.global_rank, "world_size": trainer.world_size}
            options["device"] = trainer.strategy.root_device
        return (GroupBatches if self.in_groups else Batches)(
            split, size, prepare, seed=self.seed, workers=self.workers, **options
        )
