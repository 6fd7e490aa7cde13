"""head=grouped earns its place on held-out groups, or steps aside.

It trains up to three networks: the `plain` one of head=empirical, one `through` the grouped head, and for a table one
with group `means`. The head can also be put on the first (`afterwards`) or on the last (`both`). Of the candidates
whose gain over the plain model passes a test, the one with the largest is kept.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch.loggers import Logger
from torch import Tensor
from torch.nn.functional import one_hot

from rs_lightning.config.settings import Config, HeadGroup
from rs_lightning.data.encoders import TableEncoder
from rs_lightning.data.group_means import data_with_means
from rs_lightning.data.groups import NO_GROUP, GroupUse
from rs_lightning.data.source import Split
from rs_lightning.heads import GroupedHead
from rs_lightning.heads.trust import FEWEST_GROUPS, Gain, Rows, held_out_losses, paired_gain, refitted
from rs_lightning.numerics.tensors import exact_kernels
from rs_lightning.run.folder import Folder
from rs_lightning.run.values import Examples, Fitted, Trained
from rs_lightning.stored.directory import CANDIDATES
from rs_lightning.training.data_module import DataModule

_EMPIRICAL = HeadGroup.of({"name": "empirical", "_target_": "rs_lightning.EmpiricalHead"})
_WITH_HEAD = {"plain": "afterwards", "through": "through", "means": "both"}


@dataclass(frozen=True)
class Network:
    """What one fit needs."""

    name: str
    config: Config
    data: Examples
    folder: Folder | None
    trackers: Sequence[Logger]


@dataclass(frozen=True)
class _Candidate:
    name: str
    network: str
    head: GroupedHead | None
    gain: Gain  # in held-out loss, over the plain model
    passes: bool

    def record(self) -> dict[str, Any]:
        return asdict(self.gain) | {"passes": self.passes, "trust": self.head and self.head.trust}


def networks(config: Config, data: Examples, folder: Folder | None, trackers: Sequence[Logger]) -> Iterator[Network]:
    if config.head.name != "grouped" or data.splits is None:
        yield Network("only", config, data, folder, trackers)
        return

    def network(name: str, config: Config, data: Examples) -> Network:
        own = folder and folder.within(CANDIDATES, name)
        return Network(name, config, data, own, trackers if name == "plain" else ())

    plain = config.model_copy(update={"head": _EMPIRICAL})
    yield network("plain", plain, data)
    if _group_count(data.splits.val) < FEWEST_GROUPS:
        return
    if config.C:
        yield network("through", config, data)
    encoder = data.splits.encoder
    # Weights from an earlier run have no place for further inputs.
    if isinstance(encoder, TableEncoder) and encoder.numbers and not config.earlier_run:
        yield network("means", plain, _with_means(data))


def _with_means(data: Examples) -> Examples:
    assert data.splits is not None
    splits = data_with_means(data.splits)
    sample = splits.encoder.scale(splits.train.inputs[torch.tensor([0, -1])])
    more = {name: _with_means(each) for name, each in data.more.items()}
    return replace(data, splits=splits, sample=sample, more=more)


def choose(config: Config, fits: Mapping[str, Trained]) -> Trained:
    """`fits` are those of `networks`, by name."""
    if "only" in fits:
        return fits["only"]
    plain = fits["plain"].validated
    assert plain.splits is not None
    candidates = [_Candidate("plain", "plain", None, Gain(0.0, 0.0, 0.0), passes=True)]
    summary: dict[str, Any] = {"held_out": (count := _group_count(plain.splits.val))}
    if len(fits) > 1:
        validated = {name: each.validated for name, each in fits.items()}
        candidates += _rivals(validated, int(config.C), plain.data.counts["train"])
    else:
        few = f"a test needs {FEWEST_GROUPS} held-out groups, and there are {count}"
        summary["reason"] = few if count < FEWEST_GROUPS else "C=0 takes no steps"
    best = max(candidates, key=lambda each: (each.passes, each.gain.gain))
    records = {each.name: each.record() for each in candidates}
    mixes = None
    if plain.splits.test:
        tested = fits["plain"].tested
        test = {name: _rows(each.tested, "test") for name, each in fits.items()}
        heads = {each.name: _for_counts(each.head, tested) if each.head else tested.model.head for each in candidates}
        found = {each.name: _probabilities(heads[each.name], test[each.network]) for each in candidates}
        _, labels, groups = test["plain"]
        for name, probabilities in found.items():
            records[name]["test_accuracy"] = (probabilities.argmax(1) == labels).double().mean().item()
        shares = {
            "true": one_hot(labels, len(plain.data.classes)),
            "plain": found["plain"],
            best.name: found[best.name],
        }
        mixes = {name: _by_group(values, groups) for name, values in shares.items()}
    use = GroupUse(str(config.data.plain()["group"]), means=best.network == "means")
    choice = {"groups": {"kept": best.name, **summary, "candidates": records}}

    def kept(fitted: Fitted, bare: Examples) -> Fitted:
        fitted = _with_head(fitted, best.head)
        model = replace(fitted.model, encoder=bare.encoder, input_shape=bare.input_shape, groups=use)
        return replace(fitted, model=model, training=fitted.training | choice, mixes=mixes)

    return Trained(*map(kept, fits[best.network], (each.data for each in fits["plain"])))


def _rivals(fits: Mapping[str, Fitted], steps: int, counts: list[int]) -> Iterator[_Candidate]:
    """A head must also gain over its own network without it, or a lucky start of that network could pass for a gain."""
    val = {name: _rows(fitted, "val") for name, fitted in fits.items()}
    groups, no_steps = val["plain"].groups, GroupedHead(len(counts), 0, prior=counts)
    bare = {name: held_out_losses(no_steps, rows) for name, rows in val.items()}
    if "means" in fits:
        gain = paired_gain(bare["plain"] - bare["means"], groups)
        yield _Candidate("means", "means", None, gain, passes=gain.low > 0)
    for network, fitted in fits.items() if steps else ():
        head = GroupedHead(len(counts), steps, prior=counts)
        if network == "through":
            head.load_state_dict(fitted.model.head.state_dict())
        losses = held_out_losses(head, val[network])
        gain, own = (paired_gain(bare[name] - losses, groups) for name in ("plain", network))
        yield _Candidate(_WITH_HEAD[network], network, refitted(head, val[network]), gain, min(gain.low, own.low) > 0)


def _group_count(split: Split) -> int:
    return 0 if split.groups is None else len(np.unique(split.groups[split.groups != NO_GROUP]))


@torch.no_grad()
def _rows(fitted: Fitted, name: str) -> Rows:
    """The backbone's own logits for a held-out split, on the CPU."""
    split: Split = getattr(fitted.splits, name)
    classifier = fitted.classifier.to(fitted.trainer.strategy.root_device).float().eval()
    assert isinstance(fitted.module, DataModule)
    assert split.groups is not None
    with exact_kernels():
        batches = fitted.module.in_order(split)
        logits = [classifier.logits([part.to(classifier.device) for part in batch[:-1]]).cpu() for batch in batches]
    classifier.cpu()
    return Rows(torch.cat(logits), split.labels, torch.from_numpy(split.groups))


@torch.no_grad()
def _probabilities(head: Any, rows: Rows) -> Tensor:
    return head(head.in_groups(rows.logits, rows.groups)).softmax(1)


def _by_group(values: Tensor, groups: Tensor) -> Tensor:
    _, index, sizes = groups.unique(return_inverse=True, return_counts=True)
    return torch.zeros(len(sizes), values.shape[1]).index_add_(0, index, values.float()) / sizes[:, None]


def _for_counts(head: GroupedHead, fitted: Fitted) -> GroupedHead:
    """The same four numbers, for a network that may have learned further rows."""
    own = GroupedHead(head.num_classes, head.iterations, prior=fitted.data.counts["train"])
    own.numbers.data.copy_(head.numbers)
    return own.eval()


def _with_head(fitted: Fitted, head: GroupedHead | None) -> Fitted:
    if head is None:
        return fitted
    config = {"_target_": "rs_lightning.GroupedHead", "num_classes": head.num_classes, "iterations": head.iterations}
    fitted.classifier.head = head = _for_counts(head, fitted)
    assert isinstance(fitted.module, DataModule)
    fitted.module.in_groups = True
    model = replace(fitted.model, head=head, head_config=config | {"prior": fitted.data.counts["train"]})
    return replace(fitted, model=model)
