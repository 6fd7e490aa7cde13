"""The head under Lightning's features, each compared with a plain loop on the plain formula."""

import csv

import pytest
import torch
from fitting import COUNTS, LR, assert_state, classifier, loader, network, plain_fit, trainer
from lightning.pytorch import LightningDataModule, LightningModule
from lightning.pytorch.callbacks import EMAWeightAveraging, StochasticWeightAveraging
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from torch.nn.functional import cross_entropy

from rs_lightning import PriorMonitor, ResponsibleHead

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("bf16-mixed", 0.02), ("bf16-true", 0.03), ("16-true", 0.005), ("64-true", 1e-6)]
)
def test_precision(precision, tolerance, device):
    (fit := trainer(precision=precision, accelerator=device)).fit(model := classifier(), loader(), loader(300, 100))
    assert_state(model, plain_fit(loader())[-1], tolerance)
    assert model.head.prior.dtype == (torch.float64 if precision == "64-true" else torch.float32)
    assert model.scores["val"]["uniform"]["support"].sum() == 300
    assert fit.callback_metrics["val/trained/nll"] < 1


@pytest.mark.cuda
def test_mixed_float16_with_loss_scaling():
    trainer(precision="16-mixed", accelerator="cuda").fit(model := classifier(), loader())
    assert_state(model, plain_fit(loader())[-1], 0.005)


def test_accumulation_and_clipping():
    trainer(accumulate_grad_batches=2, gradient_clip_val=0.1).fit(model := classifier(), loader())
    assert_state(model, plain_fit(loader(), accumulate=2, clip=0.1)[-1])


@pytest.mark.parametrize("inference_mode", [True, False])
def test_sanity_checks_and_validation_leave_the_head(inference_mode):
    model, fit = classifier(), trainer(num_sanity_val_steps=2, val_check_interval=2, inference_mode=inference_mode)
    fit.validate(model, loader(), verbose=False)
    fit.fit(model, loader(), loader())
    assert_state(model, plain_fit(loader())[-1])


def test_a_compiled_module():
    torch.compiler.reset()
    trainer().fit(torch.compile(model := classifier(), backend="aot_eager"), loader(), loader())
    assert_state(model, plain_fit(loader())[-1])


def test_lr_find_restores_the_head(tmp_path):
    model, fit = classifier(), trainer(default_root_dir=tmp_path)
    Tuner(fit).lr_find(model, loader(480), min_lr=1e-3, max_lr=0.5, num_training=20, early_stop_threshold=None)
    assert model.lr != LR
    fit.fit(model, loader())
    assert_state(model, plain_fit(loader(), lr=model.lr)[-1])


def test_scale_batch_size_restores_the_head(tmp_path):
    class Module(LightningDataModule):
        batch_size = 2

        def train_dataloader(self):
            return loader(batch_size=self.batch_size)

        val_dataloader = train_dataloader

    model, data, fit = classifier(), Module(), trainer(default_root_dir=tmp_path)
    Tuner(fit).scale_batch_size(model, datamodule=data, max_trials=3)
    assert data.batch_size > 2
    fit.fit(model, data)
    assert_state(model, plain_fit(data.train_dataloader())[-1])


@pytest.mark.parametrize("use_buffers", [True, False])
def test_ema(use_buffers):
    trainer(callbacks=EMAWeightAveraging(decay=0.8, use_buffers=use_buffers)).fit(
        model := classifier(), loader(), loader()
    )
    average, *later = plain_fit(loader())
    for state in later:
        average = [0.8 * old + 0.2 * new for old, new in zip(average, state, strict=True)]
    assert_state(model, average if use_buffers else [*average[:2], state[2]])


def test_swa_averages_the_weights_and_keeps_the_latest_prior():
    averaging = StochasticWeightAveraging(LR, swa_epoch_start=2, annealing_epochs=1)
    trainer(max_epochs=3, callbacks=averaging).fit(model := classifier(), loader())
    states = plain_fit(loader(), epochs=3)
    assert_state(model, [(states[3][0] + states[7][0]) / 2, (states[3][1] + states[7][1]) / 2, states[-1][2]])


class Own(LightningModule):
    def __init__(self, **options):
        super().__init__()
        self.net = torch.nn.Sequential(network(), ResponsibleHead(3, 4, prior=COUNTS, **options))

    def training_step(self, batch, index):
        return cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_the_monitor_logs_and_plots_any_modules_prior(tmp_path, recwarn):
    logger, monitor = CSVLogger(tmp_path, name="", version=""), PriorMonitor(classes=["ok", "$odd$_{", "_fraud"])
    trainer(logger=logger, callbacks=monitor).fit(model := Own(), loader())
    *_, last = csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())
    assert float(last["prior/_fraud"]) == pytest.approx(float(model.net[1].prior[2]))
    assert (tmp_path / "prior_net.1.png").read_bytes().startswith(b"\x89PNG")
    assert not [
        warning for warning in recwarn if "The head" in str(warning.message) or "collapsed" in str(warning.message)
    ]


@pytest.mark.parametrize(
    ("make", "message"), [(lambda: Own().eval(), "in eval mode during training"), (lambda: Own(memory=0), "collapsed")]
)
def test_the_monitor_warns(make, message, tmp_path):
    with pytest.warns(UserWarning, match=message):
        trainer(callbacks=PriorMonitor(), default_root_dir=tmp_path).fit(make(), loader(batch_size=2))
