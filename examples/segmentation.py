"""Segmentation with a rare class. Pixels labelled 255 count neither in the loss nor in the class mix."""

import torch
from torch import nn

from rs_lightning import ClassMetrics, ResponsibleHead

VOID = 255


def draw(count):
    """Noisy images with one bright 4×4 lesion each, and an unlabelled top edge that is brighter still."""
    labels = torch.zeros(count, 32, 32, dtype=torch.long)
    for label, (top, left) in zip(labels, torch.randint(4, 28, (count, 2)), strict=True):
        label[top : top + 4, left : left + 4] = 1
    images = torch.randn(count, 1, 32, 32) + labels[:, None]
    labels[:, :4], images[:, :, :4] = VOID, 3.0
    return images, labels


torch.manual_seed(0)
backbone = nn.Sequential(nn.Conv2d(1, 8, 5, padding=2), nn.ReLU(), nn.Conv2d(8, 2, 1))
head = ResponsibleHead(2, iterations=4, prior=[880, 16])
optimizer = torch.optim.Adam(backbone.parameters(), lr=0.01)

for _ in range(150):
    images, labels = draw(8)
    logits = head(backbone(images), mask=labels != VOID)
    optimizer.zero_grad()
    nn.functional.cross_entropy(logits, labels, ignore_index=VOID).backward()
    optimizer.step()

head.eval()
images, labels = draw(64)
recall = {}
for prior, logits in (("trained", head(backbone(images))), ("uniform", head.for_prior(backbone(images), "uniform"))):
    metrics = ClassMetrics(["background", "lesion"], ignore_index=VOID)
    metrics.update(logits, labels)
    scores = metrics.scalars()
    recall[prior] = scores["recall/lesion"]
    print(f"{prior}: lesion recall {recall[prior]:.2f}, precision {scores['precision/lesion']:.2f}")
