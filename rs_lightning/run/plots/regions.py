"""Where each class is predicted, for data in a plane."""

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from rs_lightning.data.source import Data
from rs_lightning.display.figures import class_colours, plot_label
from rs_lightning.heads import Head
from rs_lightning.training.classifier import Classifier

_MOST_NAMED = 30
_MOST_POINTS = 3000
_GRID = 250
_LOGITS_AT_ONCE = 1_000_000


def is_planar(data: Data) -> bool:
    """Two numbers both as stored and as the backbone sees them. A table's category would widen into several."""
    example = data.test.inputs[torch.tensor([0])]
    return example.shape == (1, 2) and data.encoder.scale(example).shape == (1, 2)


@torch.no_grad()
def draw_decision_regions(model: Classifier, head: Head, data: Data, priors: list[str]) -> Figure:
    shown = torch.arange(0, len(data.test), max(1, len(data.test) // _MOST_POINTS))
    points, labels = data.test.inputs[shown].float(), data.test.labels[shown]
    margin = 0.05 * (points.amax(0) - points.amin(0)).clamp_min(1e-6)
    (left, bottom), (right, top) = (points.amin(0) - margin).tolist(), (points.amax(0) + margin).tolist()
    grid = torch.cartesian_prod(torch.linspace(bottom, top, _GRID), torch.linspace(left, right, _GRID)).flip(1)
    count = len(data.classes)
    blocks = grid.split(min(4096, max(1, _LOGITS_AT_ONCE // count)))
    colours = class_colours(count)
    figure = Figure(figsize=(9, 3.2 * len(priors)), layout="constrained")
    for axes, prior in zip(figure.subplots(len(priors), 1, squeeze=False)[:, 0], priors, strict=True):
        logits = (head.under_prior(model.logits(data.encoder.scale(block)), prior) for block in blocks)
        chosen = torch.cat([each.argmax(1) for each in logits])
        regions = colours[chosen.view(_GRID, _GRID).numpy()]
        axes.imshow(regions, extent=(left, right, bottom, top), origin="lower", aspect="auto", alpha=0.25)
        axes.scatter(*points.T.numpy(), c=colours[labels.numpy()], s=5, linewidths=0)
        axes.set(title=f"Decisions under the {prior} prior, and test points", xlabel="input 1", ylabel="input 2")
    if count <= _MOST_NAMED:
        patches = [Patch(color=colour) for colour in colours]
        figure.legend(patches, map(plot_label, data.classes), loc="outside right center", title="class")
    return figure
