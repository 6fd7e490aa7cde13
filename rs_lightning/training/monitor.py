"""The prior over time as a picture, and the callback that draws it for any LightningModule."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from lightning.pytorch import LightningModule, Trainer
from matplotlib.figure import Figure

from rs_lightning.display.figures import class_colours, plot_label, save_figure
from rs_lightning.training.history import PriorHistory, Trace

_MOST_LINES = 10


class PriorMonitor(PriorHistory):
    """Finds the heads in any module, logs their priors each epoch, and plots them when training ends.

    It warns when a class's prior has collapsed, and when a head trains in eval mode. The plots go to the Trainer's
    `log_dir` as `prior_<head's name>.png`, and to any logger that takes images.
    """

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        directory = Path(trainer.log_dir or trainer.default_root_dir)  # on every rank, since `log_dir` is broadcast
        if not trainer.is_global_zero:
            return
        for name, trace in self.traces.items():
            path = save_figure(draw_prior(trace, self.names(len(trace.priors[0]))), directory / f"prior_{name}.png")
            for logger in trainer.loggers:
                if hasattr(logger, "log_image"):
                    logger.log_image(f"plots/prior_{name}", [str(path)])


def draw_prior(trace: Trace, classes: Sequence[str], true_shares: np.ndarray | None = None) -> Figure:
    priors = np.stack([prior.cpu().double().numpy() for prior in trace.priors])
    by_size = np.argsort(-(priors[-1] if true_shares is None else true_shares), kind="stable")
    shown = by_size[np.linspace(0, len(classes) - 1, min(len(classes), _MOST_LINES)).round().astype(int)]
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    lines = []
    for index, colour in zip(shown, class_colours(len(classes))[shown], strict=True):
        lines += axes.plot(trace.steps, priors[:, index], color=colour)
        if true_shares is not None and true_shares[index] > 0:
            axes.axhline(true_shares[index], color=colour, linestyle=":", linewidth=1)
    title = "The head's prior" + ("" if true_shares is None else " (solid) and the training labels' shares (dotted)")
    axes.set(yscale="log", xlabel="training step", ylabel="share", title=title)
    heading = "class" if len(shown) == len(classes) else f"{len(shown)} of {len(classes):,} classes"
    figure.legend(lines, [plot_label(classes[index]) for index in shown], loc="outside right center", title=heading)
    return figure
