"""The estimator and `Predictor` inside somebody else's program: its threads, its ranks and its files."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.distributed as dist
from fitting import classifier, loader, trainer
from numpy.testing import assert_allclose, assert_array_equal
from second_device import DEVICE, simulated
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.testing._internal.distributed.fake_pg import FakeStore

from rs_lightning import Predictor, TableClassifier
from rs_lightning.backbones.rebuilding import rebuild
from rs_lightning.numerics.tensors import exact_kernels
from rs_lightning.prediction.last_features import recorded_features
from rs_lightning.run.guest import as_a_guest, guest_settings

pytestmark = pytest.mark.slow
X = np.random.default_rng(0).normal(size=(120, 3))


def fitted(**options):
    return TableClassifier(epochs=3, hidden=[8], **options).fit(X, X[:, 0] > 0.5)


@pytest.fixture(scope="module")
def alone():
    return fitted().predict_proba(X)


def test_fits_and_loads_in_threads_keep_their_seed_and_the_hosts_stream(alone, tmp_path):
    fitted().save(tmp_path)
    before = torch.get_rng_state()
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda make: make(), [fitted, lambda: Predictor.load(tmp_path)] * 3))
        for found in pool.map(lambda model: model.predict_proba(X), models):
            assert_allclose(found, alone, atol=1e-6)
    assert torch.equal(torch.get_rng_state(), before)


def seeded_layer():
    torch.manual_seed(7)
    time.sleep(0.05)  # for another thread to get in between
    return torch.nn.Linear(2, 2)


def test_trusted_code_that_seeds_torch_draws_the_same_in_threads():
    with ThreadPoolExecutor(3) as pool:
        layers = list(pool.map(lambda _: rebuild({"_target_": f"{__name__}.seeded_layer"}, {}, trusted=True), range(3)))
    expected = seeded_layer().weight
    assert [torch.equal(layer.weight, expected) for layer in layers] == [True] * 3


def test_a_host_that_draws_meanwhile_keeps_its_stream_and_changes_no_fit(alone, tmp_path, monkeypatch):
    draws, fill = [], torch.nn.init.kaiming_uniform_

    def host_draws(*_):
        draws.append(host.submit(torch.rand, 1).result())

    monkeypatch.setattr(torch.nn.init, "kaiming_uniform_", lambda *args, **named: (host_draws(), fill(*args, **named)))
    torch.manual_seed(5)
    with ThreadPoolExecutor(1) as host, register_optimizer_step_post_hook(host_draws):
        fitted().save(tmp_path)
        assert_allclose(Predictor.load(tmp_path).predict_proba(X), alone, atol=1e-6)
        host_draws()
    torch.manual_seed(5)
    assert len(draws) > 5
    assert draws == [torch.rand(1) for _ in draws]


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_the_host_gets_the_interruption_that_it_raised(stop):
    def interrupt(*_):
        raise stop

    with register_optimizer_step_post_hook(interrupt), pytest.raises(stop):
        fitted()


def test_the_hosts_modes_are_borne_or_named(alone):
    with torch.inference_mode():
        model = fitted()
    torch.set_default_dtype(torch.float64)
    try:
        assert_allclose(model.predict_proba(X), alone, atol=1e-6)
        with pytest.raises(ValueError, match="set_default_dtype"):
            fitted()
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_fit_on_one_rank_of_the_hosts_job_joins_no_collective(alone, monkeypatch):
    for collective in ("all_reduce", "all_gather", "barrier", "broadcast"):
        monkeypatch.setattr(dist, collective, lambda *_, **__: pytest.fail("It would wait for the other rank."))
    dist.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    try:
        model = fitted()
        assert_array_equal(model.predict_proba(X), alone)
        assert model.estimate(X).prior[1] == pytest.approx((X[:, 0] > 0.5).mean(), abs=0.2)
        with pytest.raises(pytest.fail.Exception):  # the host's own head still spans its ranks
            classifier().head(torch.zeros(2, 3))
    finally:
        dist.destroy_process_group()


def test_under_slurm_it_resumes_no_checkpoint_of_the_working_directory(alone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (earlier := trainer(max_epochs=1)).fit(classifier(), loader())
    earlier.save_checkpoint("hpc_ckpt_1.ckpt")  # as Lightning does before it requeues a job
    monkeypatch.setenv("SLURM_NTASKS", "1")
    assert_array_equal(fitted().predict_proba(X), alone)


def test_only_the_guests_own_thread_is_silenced(monkeypatch):
    logger, heard = logging.getLogger("lightning.pytorch.utilities.rank_zero"), []
    monkeypatch.setattr(logger, "callHandlers", lambda record: heard.append(record.msg))
    with as_a_guest(torch.device("cpu")), ThreadPoolExecutor(1) as host:
        logger.warning("guest")
        host.submit(logger.warning, "host").result()
    logger.warning("afterwards")
    assert heard == ["host", "afterwards"]


def test_a_thread_gets_its_own_features():
    network = torch.nn.Linear(2, 3)
    with recorded_features(network) as seen, ThreadPoolExecutor(1) as other:
        network(torch.ones(1, 2))
        other.submit(network, torch.zeros(5, 2)).result()
    assert seen[0].tolist() == [[1, 1]]


def test_exact_kernels_last_until_the_last_thread_leaves(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    entered, first_left = threading.Event(), threading.Event()

    def second():
        with exact_kernels():
            entered.set()
            first_left.wait()
            return torch.backends.cudnn.benchmark

    with ThreadPoolExecutor(1) as pool:
        with exact_kernels():
            meanwhile = pool.submit(second)
            entered.wait()
        first_left.set()
    assert (meanwhile.result(), torch.backends.cudnn.benchmark) == (False, True)


def predicts_as_its_saved_model(model, folder):
    model.save(folder)
    for prior in ("trained", "uniform", "estimate"):
        expected = Predictor.load(folder).predict_proba(X, prior=prior)
        assert_allclose(model.predict_proba(X, prior=prior), expected, atol=1e-5)


@simulated()
def test_it_predicts_on_the_simulated_device_that_it_fitted_on(tmp_path, monkeypatch):
    # Lightning knows no accelerator of this name, and the simulation moves its "cpu" there.
    monkeypatch.setattr("rs_lightning.estimator.guest_settings", lambda _: guest_settings(torch.device("cpu")))
    predicts_as_its_saved_model(fitted(device=DEVICE), tmp_path)


@pytest.mark.cuda
def test_it_predicts_on_the_gpu_that_it_fitted_on(tmp_path):
    before = torch.cuda.get_rng_state()
    predicts_as_its_saved_model(fitted(device="cuda"), tmp_path)
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_a_missing_device_is_named_before_training():
    with pytest.raises(ValueError, match="Cannot use the device 'cuda:99'"):
        fitted(device="cuda:99")
