"""A callback that follows the class mix of every head in any module."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from rs_lightning.heads import Head
from rs_lightning.heads.foreign import as_head, is_head
from rs_lightning.numerics.mix import FLOOR
from rs_lightning.vocabulary import MOST_CLASSES_LOGGED

_MOST_POINTS = 256
_COLLAPSED = 10 * FLOOR


@dataclass
class Trace:
    """One head's `prior` over time, thinned to a bounded length, and its mean `batch_prior` in the latest epoch."""

    steps: list[int] = field(default_factory=list)
    priors: list[Tensor] = field(default_factory=list)
    stride: int = 1
    epoch_sum: Tensor | float = 0.0
    epoch_batches: int = 0
    epoch_movement: Tensor | float = 0.0

    def epoch_mean(self) -> list[float] | None:
        if not self.epoch_batches:
            return None
        return (torch.as_tensor(self.epoch_sum).cpu().double() / self.epoch_batches).tolist()

    def movement(self) -> float | None:
        """How far the latest epoch's batches moved from the prior that they met: the mean of |log π − log π₀|."""
        return float(self.epoch_movement) / self.epoch_batches if self.epoch_batches else None

    def add(self, step: int, prior: Tensor) -> None:
        if self.steps and self.steps[-1] == step:
            return
        if len(self.steps) == _MOST_POINTS:
            self.steps, self.priors, self.stride = self.steps[::2], self.priors[::2], 2 * self.stride
        self.steps.append(step)
        self.priors.append(prior.detach().clone())


class PriorHistory(Callback):
    """Records and logs each head's prior, and warns if a class collapses or a head trains in eval mode."""

    def __init__(self, *, classes: Sequence[str] | None = None) -> None:
        self.classes = [] if classes is None else list(classes)
        self.traces: dict[str, Trace] = {}
        self._heads: dict[str, Head] = {}
        self._warned: set[str] = set()
        self._met: dict[str, Tensor] = {}  # each head's prior before the batch

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._heads = {
            name: as_head(part)
            for name, part in module.named_modules()
            if is_head(part) and isinstance(part.prior, Tensor)
        }
        if not self.classes and isinstance(names := getattr(module, "classes", None), Iterable):
            self.classes = list(names)
        if not self._heads:
            self._warn("none", f"{type(module).__name__} has no head to monitor. Assign one as an attribute of it.")
        if trainer.global_step == 0:
            self.traces = {}
        for name, head in self._heads.items():
            trace = self.traces.setdefault(name, Trace())
            trace.add(trainer.global_step, head.prior)
            trace.epoch_sum = torch.as_tensor(trace.epoch_sum).to(head.prior.device)  # a checkpoint's is on the CPU

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        for trace in self.traces.values():
            trace.epoch_sum, trace.epoch_batches, trace.epoch_movement = 0.0, 0, 0.0

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        self._met = {name: head.prior.detach().clamp_min(FLOOR) for name, head in self._heads.items()}

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        step = trainer.global_step
        for name, head in self._heads.items():
            if not module.get_submodule(name).training:
                self._warn(
                    f"{name} eval",
                    f"The head {name!r} is in eval mode during training, so its prior never moves. Lightning leaves "
                    "modules in the mode it finds them: call model.train() before fit.",
                )
            trace = self.traces[name]
            trace.epoch_sum = trace.epoch_sum + head.batch_prior.detach()
            moved = (head.batch_prior.detach().clamp_min(FLOOR) / self._met[name]).log().abs().mean()
            trace.epoch_movement = trace.epoch_movement + moved
            trace.epoch_batches += 1
            if step % trace.stride == 0:
                trace.add(step, head.prior)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        for name, head in self._heads.items():
            self.traces[name].add(trainer.global_step, head.prior)
            shares = dict(zip(self.names(len(head.prior)), head.prior.tolist(), strict=True))
            prefix = "prior" if len(self._heads) == 1 else f"prior/{name}"
            logged = {f"{prefix}_min": min(shares.values()), f"{prefix}_max": max(shares.values())}
            if len(shares) <= MOST_CLASSES_LOGGED:
                logged |= {f"{prefix}/{label}": share for label, share in shares.items()}
            module.log_dict(logged, sync_dist=True)
            self._check_collapse(name, head)

    def names(self, count: int) -> list[str]:
        """The class names for a head of this size."""
        return [str(name) for name in (self.classes if len(self.classes) == count else range(count))]

    def state_dict(self) -> dict[str, Any]:
        return {name: vars(trace) | {"priors": _stacked(trace)} for name, trace in self.traces.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.traces = {name: Trace(**saved | {"priors": list(saved["priors"])}) for name, saved in state.items()}

    def _check_collapse(self, name: str, head: Head) -> None:
        history = _stacked(self.traces[name])
        collapsed = ((history[0] > _COLLAPSED) & (history.amin(0) <= _COLLAPSED)).nonzero().flatten().tolist()
        if collapsed:
            names = self.names(len(head.prior))
            self._warn(
                f"{name} collapsed",
                f"The prior of the head {name!r} collapsed to almost zero for {len(collapsed)} class(es), such as "
                f'{names[collapsed[0]]!r}. Batches without a class drive its share down: use memory="auto" or a '
                "larger memory.",
            )

    def _warn(self, key: str, message: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            warnings.warn(message, stacklevel=2)


def _stacked(trace: Trace) -> Tensor:
    return torch.stack([prior.cpu() for prior in trace.priors])
