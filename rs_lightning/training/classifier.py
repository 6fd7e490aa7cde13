"""The LightningModule: any backbone with any head."""

import warnings
from collections.abc import Callable, Sequence
from inspect import Parameter
from pathlib import Path
from typing import IO, Any, Self

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from rs_lightning.backbones.calling import backbone_logits, refuse_probabilities
from rs_lightning.backbones.rebuilding import rebuild
from rs_lightning.config.targets import parameters
from rs_lightning.errors import InputError
from rs_lightning.heads import Head
from rs_lightning.heads.foreign import as_head
from rs_lightning.metrics import counted_samples
from rs_lightning.numerics.mix import Mix
from rs_lightning.stored.files import check_format
from rs_lightning.stored.migrations.checkpoints import SECTION
from rs_lightning.training.batch_forms import each_loader, inputs_and_labels, labelled, resamples, without_groups
from rs_lightning.training.checkpoints import CHECKPOINT_FORMAT, head_config, read_checkpoint
from rs_lightning.training.evaluation import Evaluation, not_padding
from rs_lightning.training.label_tally import LabelTally
from rs_lightning.training.loss import Loss, check_own_loss, mean_loss
from rs_lightning.training.modes import refuse_adjusting_in_training_only, wake
from rs_lightning.training.optimizing import is_timms, scheduling, step_timms, total_steps


class Classifier(LightningModule):
    """Trains `head(backbone(x))` by cross-entropy, and evaluates it under the `trained` and the `uniform` prior.

    Metrics are logged as `val/uniform/balanced_accuracy`, `test/trained/recall/<class>` and so on. `scores` holds
    the latest in full, as in `scores["test"]["uniform"]["confusion"]`.

    Args:
        backbone: Maps inputs to K logits. If it has a method `penalty()`, that is added to the training loss.
        classes: The class names, for the metrics.
        optimizer: Makes an optimizer from the parameters, as `partial(torch.optim.SGD, lr=0.1)` does. Default: Adam.
        scheduler: Makes a scheduler, or Lightning's dict for one, from the optimizer. One that takes `total_steps`
            is given that and steps with each batch; any other steps with each epoch.
        lr: The learning rate, if not the optimizer's own.
        loss: In place of cross-entropy, `loss(logits, target)` of the head's output: a mean over the batch.
        label_smoothing, ignore_index: As in `cross_entropy`.
        confusion: False leaves the K × K matrix out of `scores`.

    >>> from rs_lightning import ResponsibleHead
    >>> model = Classifier(nn.Linear(8, 3), ResponsibleHead(3, iterations=4)).eval()
    >>> model(torch.randn(5, 8), prior="uniform").shape
    torch.Size([5, 3])
    """

    def __init__(
        self,
        backbone: nn.Module,
        head: Head | nn.Module,
        *,
        classes: Sequence[str] | None = None,
        optimizer: Callable[..., Optimizer] = torch.optim.Adam,
        scheduler: Callable[..., Any] | None = None,
        lr: float | None = None,
        loss: Loss | None = None,
        label_smoothing: float = 0.0,
        ignore_index: int = -100,
        confusion: bool = True,
    ) -> None:
        super().__init__()
        if not (callable(optimizer) and (scheduler is None or callable(scheduler))):
            raise InputError("optimizer and scheduler must be factories, such as partial(torch.optim.SGD, lr=0.1).")
        if not 0 <= label_smoothing < 1:
            raise InputError(f"label_smoothing must be from 0 to below 1, got {label_smoothing}.")
        self.backbone = backbone
        self.head = head
        count = len(self.typed_head.prior)
        self.classes = [str(name) for name in (range(count) if classes is None else classes)]
        if len(self.classes) != count or len(set(self.classes)) != count:
            raise InputError(f"The head has {count} classes, so it needs {count} distinct names. Got {self.classes}.")
        if loss is not None:
            check_own_loss(loss, self.typed_head, label_smoothing)
        self.lr = lr
        self.label_smoothing = label_smoothing
        self.ignore_index = ignore_index
        self.confusion = confusion
        self.scores: dict[str, dict[str, dict[str, Tensor]]] = {}
        self.backbone_config: dict[str, Any] | None = None  # set by a run, so that its checkpoints load on their own
        self.train_counts: list[int] | None = None  # with them, many-, medium- and few-shot recall are logged
        self._make_optimizer, self._make_scheduler, self._own_loss = optimizer, scheduler, loss
        self._evaluations: dict[int, Evaluation] = {}
        self._loss_sum: Tensor | float = 0.0
        self._batches = 0
        self._tally: LabelTally | None = None
        self._logits_unchecked = False

    @property
    def typed_head(self) -> Head:
        """`head` with all of a `Head`'s members, whatever module it is."""
        return as_head(self.head)

    def forward(self, inputs: Any, *, prior: Mix | str = "trained") -> Tensor:
        """Logits under "trained", "uniform", or given counts or shares."""
        return self.typed_head.under_prior(self.logits_in_groups(inputs), prior)

    def logits(self, inputs: Any) -> Tensor:
        """The backbone's own logits, in float32 at least. Every step calls this, so it is the method to override."""
        logits = backbone_logits(self.backbone, inputs)
        return logits.to(torch.promote_types(logits.dtype, torch.float32))

    def logits_in_groups(self, inputs: Any, target: Tensor | None = None) -> Tensor:
        """`logits`, with what each row's group adds under a head that takes groups. Ignored rows add nothing."""
        logits, groups = self._logits_and_groups(inputs)
        if groups is None:
            return logits
        mask = None if target is None else counted_samples(logits, target, self.ignore_index)
        return self.typed_head.in_groups(logits, groups, mask)

    def on_fit_start(self) -> None:
        # Lightning leaves modules as it finds them, and pretrained models arrive in eval mode. A single layer or a
        # frozen part in eval mode is the user's choice, and stays so.
        self.training = True
        self.head.train()
        wake(self.backbone, not self.backbone.training)
        refuse_adjusting_in_training_only(self.typed_head)
        self._logits_unchecked = True
        shares = self.typed_head.training_mix
        if self.label_smoothing / len(shares) > shares[shares > 0].min():
            warnings.warn(
                f"label_smoothing={self.label_smoothing} gives the rarest class more weight than its own labels do, so "
                "the uniform prior will predict it far too often. Lower the smoothing, or decide under trained.",
                stacklevel=2,
            )

    def on_train_epoch_start(self) -> None:
        self._tally = LabelTally(self.typed_head, self.ignore_index) if self.current_epoch == 0 else None

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if callable(tell := getattr(self.head, "set_progress", None)):
            tell(self.global_step / max(1, total_steps(self.trainer, "head")))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        inputs, target = labelled(batch)
        loss = self._loss(*self._logits_and_groups(inputs), target)
        if self._tally is not None:
            self._tally.add(target)
        if callable(penalty := getattr(self.backbone, "penalty", None)):
            loss = loss + penalty()
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._tally is not None:
            self._tally.teach()
        if not outputs or "loss" not in outputs:  # a step that optimises by hand need not give one
            return
        loss = outputs["loss"].detach() * self.trainer.accumulate_grad_batches  # Lightning has divided it
        self._loss_sum, self._batches = self._loss_sum + loss, self._batches + 1
        # `log` costs as much as a small network's step, so it is called only when a logger will read it.
        if self.trainer.global_step % max(1, getattr(self.trainer, "log_every_n_steps", 1)) == 0:
            self.log("train/loss", loss, sync_dist=True, batch_size=1)
            self.log("train/lr", self.trainer.optimizers[0].param_groups[0].get("lr") or 0.0, batch_size=1)
            # With `prog_bar=True`, Lightning would read this value from the device again after every later batch.
            if self.trainer.progress_bar_callback and (batch_idx + 1) % self.trainer.accumulate_grad_batches == 0:
                self.trainer.progress_bar_metrics["train/loss"] = float(loss)

    def on_train_epoch_end(self) -> None:
        if self._batches:
            self.log("train/epoch_loss", self._loss_sum / self._batches, sync_dist=True)
        if self._tally is not None:
            self._tally.finish(self.classes, resampled=resamples(self.trainer.train_dataloader))
        self._loss_sum, self._batches, self._tally = 0.0, 0, None

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, self.trainer.val_dataloaders, dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, self.trainer.test_dataloaders, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Class probabilities under the `trained` prior."""
        return self(inputs_and_labels(batch)[0]).softmax(1)

    def on_validation_epoch_start(self) -> None:
        self._start_evaluations(self.trainer.val_dataloaders)

    def on_test_epoch_start(self) -> None:
        self._start_evaluations(self.trainer.test_dataloaders)

    def on_validation_epoch_end(self) -> None:
        self._report("val")

    def on_test_epoch_end(self) -> None:
        self._report("test")

    def configure_optimizers(self) -> Any:
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        optimizer = self._make_optimizer(weights, **({} if self.lr is None else {"lr": self.lr}))
        if self._make_scheduler is None:
            return optimizer
        return {"optimizer": optimizer, "lr_scheduler": scheduling(self._make_scheduler, optimizer, self.trainer)}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if is_timms(scheduler):
            step_timms(scheduler, self.trainer)
        else:
            super().lr_scheduler_step(scheduler, metric)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[SECTION] = {
            "format": CHECKPOINT_FORMAT,
            "backbone": self.backbone_config,
            "head": head_config(self.head),
            "options": {
                "classes": self.classes,
                "lr": None if self.lr is None else float(self.lr),
                "label_smoothing": float(self.label_smoothing),
                "ignore_index": int(self.ignore_index),
                "confusion": bool(self.confusion),
            },
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_format(checkpoint.get(SECTION), CHECKPOINT_FORMAT, "The checkpoint")

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path | IO[bytes],
        map_location: Any = "cpu",
        *,
        strict: bool = True,
        weights_only: bool | None = True,
        trust_code: bool = False,
        **kwargs: Any,
    ) -> Self:
        """Load without unpickling objects. Pass `backbone=` and `head=` for modules that the checkpoint cannot name.

        Our heads are rebuilt, and so are the backbones of `rs-train`; a `_target_` of your own needs `trust_code`.
        `weights_only` is accepted as Lightning's method accepts it, but loading is always safe.
        """
        checkpoint = read_checkpoint(checkpoint_path, map_location)
        saved = checkpoint[SECTION]
        # A subclass may build parts itself, and may have saved arguments of its own with `save_hyperparameters`.
        accepted = parameters(cls)
        kinds = {parameter.kind for parameter in accepted.values()}
        takes_any, passes_all_on = Parameter.VAR_KEYWORD in kinds, Parameter.VAR_POSITIONAL in kinds
        stored = saved["options"] | checkpoint.get("hyper_parameters", {})
        arguments = {name: value for name, value in stored.items() if takes_any or name in accepted} | kwargs
        for part in ("backbone", "head"):
            if part not in arguments and (part in accepted or passes_all_on):
                if saved[part] is None:
                    raise InputError(f"The checkpoint has the {part}'s weights but not its code. Pass {part}=... too.")
                arguments[part] = rebuild(saved[part], checkpoint["state_dict"], trusted=trust_code)
        model = cls(**arguments)
        model.backbone_config = saved["backbone"]
        model.on_load_checkpoint(checkpoint)
        # Predicting needs no loss, so the state of one is left out unless it was passed.
        state = {k: v for k, v in checkpoint["state_dict"].items() if model._own_loss or not k.startswith("_own_loss.")}
        model.load_state_dict(state, strict=strict)
        return model.to(next(iter(state.values())).device)

    def _logits_and_groups(self, inputs: Any) -> tuple[Tensor, Tensor | None]:
        pieces, groups = without_groups(inputs, self.backbone)
        logits = self.logits(pieces[0]) if len(pieces) == 1 else torch.cat([self.logits(each) for each in pieces])
        return logits, groups if self.typed_head.takes_groups else None

    def _loss(self, logits: Tensor, groups: Tensor | None, target: Tensor) -> Tensor:
        mask = counted_samples(logits, target, self.ignore_index)
        if self._logits_unchecked and not torch.compiler.is_compiling():
            self._logits_unchecked = False
            refuse_probabilities(logits)
        head = self.typed_head
        output = head(logits, mask=mask, target=target, **({} if groups is None else {"groups": groups}))
        return mean_loss(head, output, target, mask, self.label_smoothing, self._own_loss)

    def _start_evaluations(self, loaders: Any) -> None:
        head, count = self.typed_head, len(each_loader(loaders))
        self._evaluations = {
            index: Evaluation(head, self.classes, self.ignore_index, self.confusion) for index in range(count)
        }

    def _evaluate(self, batch: Any, loaders: Any, index: int) -> None:
        inputs, target = labelled(batch)
        evaluation = self._evaluations[index]
        real = not_padding(each_loader(loaders)[index], evaluation.rows, len(target))
        evaluation.update(self.logits_in_groups(inputs, target), target, real)

    def _report(self, stage: str) -> None:
        """The first loader reports as `val`, and further ones as `val_1`, `val_2` and so on."""
        for index, evaluation in self._evaluations.items():
            name = f"{stage}_{index}" if index else stage
            self.scores[name] = evaluation.compute()
            scalars = evaluation.scalars(self.train_counts)
            self.log_dict({f"{name}/{key}": value for key, value in scalars.items()}, sync_dist=True)
        self._evaluations = {}
