"""Training, scoring, prediction and label shift on a simulated accelerator, against the same work on the CPU."""

import io

import numpy as np
import pytest
import torch
from commanding import result, train
from fitting import COUNTS, classifier, loader, network, trainer
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from own_runs import claims
from PIL import Image
from second_device import DEVICE, simulated, waits
from torch.testing import assert_close

from rs_lightning import Classifier, LabelShift, Predictor, PriorMonitor, PriorTracker, heads
from rs_lightning.numerics.tensors import exact_kernels

pytestmark = pytest.mark.slow
either_device = pytest.mark.parametrize("float64", [True, False], ids=["like CUDA", "like Apple silicon"])


@simulated(float64=False)
def test_the_simulation_keeps_a_devices_rules():
    values = torch.arange(3.0, device=DEVICE)
    for mistake in (lambda: values + torch.ones(3), lambda: torch.ones(3)[values.long()], values.numpy, values.double):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    for wait in (values.tolist, values.sum().item, lambda: values[values > 0], lambda: torch.ones(1).to(DEVICE)):
        with waits() as found:
            wait()
        assert len(found) == 1
    with waits() as found:
        total = (2 * values + torch.ones(3).to(DEVICE, non_blocking=True)).sum()
    assert (found, total.item()) == ([], 9)


@pytest.mark.parametrize(("float64", "steps"), [(True, "4"), (False, "4"), (True, "inf"), (False, "inf")])
def test_the_main_job_gives_what_the_cpu_gives(float64, steps, tmp_path):
    settings = [f"C={steps}", "head.memory=50", "epochs=2"]
    expected = train(tmp_path / "cpu", *settings)
    simulated(float64)(lambda: train(tmp_path / "device", *settings, f"plots={steps == '4' and not float64}"))()
    found = result(tmp_path / "device")
    assert found["prior"] == pytest.approx(expected["prior"], abs=1e-5)
    for prior in ("trained", "uniform"):
        assert found["test"][prior]["confusion"] == expected["test"][prior]["confusion"]
        assert found["test"][prior]["nll"] == pytest.approx(expected["test"][prior]["nll"], abs=1e-4)


class NoWaits(Callback):
    """From the start of an epoch's second step to the end of its last, fetching batches included."""

    epochs = 0

    def on_train_batch_start(self, trainer, module, batch, index):
        if index == 1:
            self.watcher = waits()
            self.found = self.watcher.__enter__()

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.check(index, trainer.num_training_batches)

    on_validation_batch_start = on_train_batch_start

    def on_validation_batch_end(self, trainer, module, outputs, batch, index):
        self.check(index, trainer.num_val_batches[0])

    def check(self, index, count):
        if index == count - 1 > 0:
            self.watcher.__exit__(None, None, None)
            assert not self.found, "\n".join(set(self.found))
            NoWaits.epochs += 1


@pytest.mark.parametrize("kind", [name for name in heads.__all__ if name != "Head"])
@simulated(float64=False)
def test_no_head_waits_in_a_step_that_does_not_log(kind):
    """The first step of the second epoch logs, and nothing may read its value again."""
    model = Classifier(network(), getattr(heads, kind)(3, prior=COUNTS))
    batches = [(x.to(DEVICE), y.to(DEVICE)) for x, y in loader()]
    on_device = torch.utils.data.DataLoader(batches, batch_size=None)
    options = {"log_every_n_steps": 5, "num_sanity_val_steps": 0, "enable_progress_bar": True}
    fit = trainer(callbacks=[NoWaits()], **options)
    fit.fit(model, on_device, on_device)
    assert NoWaits.epochs == 4
    assert "train/loss" in fit.progress_bar_metrics


def resumes_a_monitor_within_an_epoch(folder, accelerator):
    saving = ModelCheckpoint(folder, "{step}", every_n_train_steps=2, save_top_k=-1)
    options = {"default_root_dir": folder, "max_epochs": 1, "accelerator": accelerator}
    whole, resumed, batches = PriorMonitor(), PriorMonitor(), [next(iter(loader()))] * 4
    same = torch.utils.data.DataLoader(batches, batch_size=None)  # Lightning starts a resumed epoch's loader anew
    trainer(callbacks=[whole, saving], enable_checkpointing=True, **options).fit(classifier(), same)
    trainer(callbacks=[resumed], **options).fit(classifier(), same, ckpt_path=folder / "step=2.ckpt")
    assert resumed.traces["head"].epoch_mean() == pytest.approx(whole.traces["head"].epoch_mean())


@simulated()
def test_a_monitor_resumes_within_an_epoch(tmp_path):
    resumes_a_monitor_within_an_epoch(tmp_path, "cpu")


@pytest.mark.cuda
def test_a_monitor_resumes_within_an_epoch_on_a_gpu(tmp_path):
    resumes_a_monitor_within_an_epoch(tmp_path, "cuda")


def test_a_missing_device_does_not_make_a_checkpoint_damaged(tmp_path, device):
    (fit := trainer(max_epochs=1, accelerator=device)).fit(classifier(), loader())
    fit.save_checkpoint(path := tmp_path / "sound.ckpt")
    for source in (path, io.BytesIO(path.read_bytes())):
        with pytest.raises(ValueError, match="map_location='cuda:99'.*The file is sound"):
            Classifier.load_from_checkpoint(source, map_location="cuda:99", backbone=network())
    assert Classifier.load_from_checkpoint(path, map_location=device, backbone=network()).device.type == device


def table(folder):
    claims(300, 0).to_csv(folder / "claims.csv", index=False)
    return folder / "claims.csv", ["data=table", f"data.path={folder / 'claims.csv'}", "data.label=outcome"]


def images(folder):
    stream = np.random.default_rng(0)
    for index in range(60):
        (place := folder / "photos" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(stream.integers(99 + 99 * (index % 2), size=(8, 8, 3), dtype=np.uint8)).save(
            place / f"{index}.png"
        )
    settings = ["data=folder", f"data.path={folder / 'photos'}", "backbone=cnn", "data.workers=0", "batch_size=16"]
    return folder / "photos", [*settings, "data.shift=1", "data.flip=true"]


@pytest.mark.parametrize(("data", "float64"), [(table, True), (table, False), (images, False)])
@simulated()
def test_a_run_does_not_wait_and_predicts_as_on_the_cpu(data, float64, tmp_path):
    inputs, settings = data(tmp_path)
    watched = "++trainer.callbacks=[{_target_:test_devices.NoWaits}]"
    train(tmp_path / "run", *settings, watched, base=["epochs=1", "batch_size=32", "plots=false"])
    assert NoWaits.epochs
    there, here = (Predictor.load(tmp_path / "run", device=device) for device in (DEVICE, "cpu"))
    for prior in ("trained", "uniform", "estimate"):
        assert_close(
            there.predict_proba(inputs, prior=prior), here.predict_proba(inputs, prior=prior), atol=1e-4, rtol=0
        )


@either_device
@simulated()
def test_label_shift_gives_what_the_cpu_gives(float64):
    labels, new_labels = (torch.multinomial(torch.tensor(mix), 400, True) for mix in (COUNTS, COUNTS[::-1]))
    held_out, new = ((torch.randn(400, 3) + 3 * torch.eye(3)[y]).softmax(1) for y in (labels, new_labels))

    def outcomes(device):
        shift = LabelShift.fit(held_out.to(device), labels.to(device))
        (tracker := PriorTracker(shift)).update(outputs := new.to(device))
        found = shift.estimate(outputs).prior, shift.adapt(outputs, prior="estimate"), tracker.prior
        return [torch.as_tensor(values).cpu().float() for values in found]

    assert_close(outcomes(DEVICE), outcomes("cpu"))


@pytest.mark.parametrize("precision", ["none", "tf32", "ieee"])
def test_exact_kernels_hold_under_any_precision_and_leave_it_as_it_was(precision, monkeypatch):
    parts = torch.backends, torch.backends.cudnn.conv, torch.backends.cuda.matmul
    untouched = [part.fp32_precision for part in parts]
    with monkeypatch.context() as patch:
        patch.setattr(torch.backends, "fp32_precision", precision)
        with exact_kernels():
            assert {part.fp32_precision for part in parts} == {"ieee"}
        assert torch.backends.fp32_precision == precision
    assert [part.fp32_precision for part in parts] == untouched
