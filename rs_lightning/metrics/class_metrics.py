"""Per-class and overall metrics in one torchmetrics object."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from rs_lightning.metrics.ranking import Curve, add_to_histogram, empty_histogram, exact_curves, histogram_curves
from rs_lightning.metrics.samples import as_samples, check_labels
from rs_lightning.metrics.scores import class_scores
from rs_lightning.metrics.tallies import add_tallies, empty_tallies
from rs_lightning.vocabulary import OVERALL, PER_CLASS, flat_scores

_MOST_VALUES_KEPT = 2**21
_MOST_BATCHES_KEPT = 32


class ClassMetrics(Metric):
    """Precision, recall, F1, IoU, average precision and ROC-AUC per class, overall scores and the confusion matrix.

    An undefined rate is NaN, and averages over classes leave out those without examples. Logits may have any shape
    that `cross_entropy` takes. A soft label counts as its likeliest class, except in the NLL.

    Average precision and ROC-AUC are exact while the logits are few, and come from a histogram of each class's
    probability after that, so memory stays bounded. `confusion=False` leaves out the matrix, which has K² counts.

    >>> metrics = ClassMetrics(["ok", "fraud"])
    >>> metrics.update(torch.tensor([[2.0, 0.0], [1.0, 0.0], [0.0, 3.0]]), torch.tensor([0, 1, 1]))
    >>> metrics.scalars()["recall/fraud"]
    0.5
    """

    higher_is_better = None
    is_differentiable = False
    full_state_update = True  # or `forward` would join the kept rows without ever binning them

    confusion: Tensor
    histogram: Tensor
    kept: list[Tensor]  # the rows not yet in the histogram, flattened: K logits, then the label or -1
    label_range: Tensor  # the negated smallest label, and the largest

    def __init__(
        self, classes: int | Sequence[str], *, ignore_index: int = -100, confusion: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.classes = [str(name) for name in (classes if isinstance(classes, Iterable) else range(classes))]
        self.ignore_index = ignore_index
        self.has_confusion = confusion
        count = len(self.classes)
        sums = empty_tallies(count)
        self._tally_names = list(sums)
        sums["histogram"] = empty_histogram(count)
        if confusion:
            sums["confusion"] = torch.zeros(count, count, dtype=torch.long)
        for name, zeros in sums.items():
            self.add_state(name, zeros, dist_reduce_fx="sum")
        self.add_state("kept", [], dist_reduce_fx="cat")
        self.add_state("label_range", torch.zeros(2, dtype=torch.long), dist_reduce_fx="max")

    def update(self, logits: Tensor, target: Tensor, mask: Tensor | None = None) -> None:
        """Never waits for an accelerator, so there a label out of range is reported by `compute`."""
        count = len(self.classes)
        samples = as_samples(logits, target, count, self.ignore_index, mask)
        if samples.labels.is_cpu:
            check_labels(samples.labels, count)
        elif len(samples.labels):
            self.label_range = self.label_range.maximum(torch.stack([-samples.labels.min(), samples.labels.max()]))
            samples = samples._replace(labels=samples.labels.clamp(0, count - 1))
        predicted = samples.logits.argmax(1)
        add_tallies(self._tallies(), samples, predicted)
        if self.has_confusion:
            self.confusion.view(-1).index_add_(0, samples.labels * count + predicted, samples.counted.long())
        labels = samples.labels.masked_fill(~samples.counted, -1)
        self._keep(torch.cat([samples.logits.float(), labels[:, None].float()], 1))

    def compute(self) -> dict[str, Tensor]:
        """Tensors on the CPU. The rows of `confusion` are the true classes."""
        check_labels(self.label_range.cpu() * torch.tensor([-1, 1]), len(self.classes))
        scores = class_scores(self._tallies(), self._curves())
        return scores | ({"confusion": self.confusion.to("cpu", copy=True)} if self.has_confusion else {})

    def scalars(self) -> dict[str, float]:
        """Flat values for `log_dict`: the overall scores, the worst recall, and up to 20 classes by name."""
        scores = self.compute()
        plain = {name: scores[name].item() for name in OVERALL}
        return flat_scores(plain | {name: scores[name].reshape(-1).tolist() for name in PER_CLASS}, self.classes)

    def _tallies(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self._tally_names}

    def _curves(self) -> list[Curve]:
        logits, labels = self._kept_rows()
        logits, labels, histogram = logits.cpu(), labels.cpu(), self.histogram.cpu()
        if histogram.any():
            histogram = histogram.clone()
            add_to_histogram(histogram, logits, labels)
            return histogram_curves(histogram)
        return exact_curves(logits[labels >= 0], labels[labels >= 0])

    def _keep(self, rows: Tensor) -> None:
        """Rows are binned once they take more memory than the histogram does."""
        self.kept.append(rows.view(-1))
        if sum(map(len, self.kept)) > min(2 * self.histogram.numel(), _MOST_VALUES_KEPT):
            logits, labels = self._kept_rows()
            add_to_histogram(self.histogram, logits.to(self.device), labels.to(self.device))
            self.kept = []
        elif len(self.kept) > _MOST_BATCHES_KEPT:
            self.kept = [torch.cat(self.kept)]

    def _kept_rows(self) -> tuple[Tensor, Tensor]:
        rows = (dim_zero_cat(self.kept) if len(self.kept) else torch.empty(0)).view(-1, len(self.classes) + 1)
        return rows[:, :-1].float(), rows[:, -1].long()
