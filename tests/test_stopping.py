"""Stopping early, by `patience` or by a callback."""

import pytest
from commanding import TROUBLED, last_state, train, validated
from fitting import classifier, loader, trainer
from lightning.pytorch import Callback
from torch.testing import assert_close

from rs_lightning.training.best_epoch import BestEpoch

pytestmark = pytest.mark.slow
# A rate this high makes the validation loss go up and down.
NOISY = [*TROUBLED, "monitor=val/trained/nll", "lr=1", "scheduler=constant", "epochs=40"]
EARLY_STOPPING = "{_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:val/trained/nll,patience:3}"


@pytest.mark.parametrize("stopping", ["patience=3", f"trainer.callbacks=[{EARLY_STOPPING}]"])
def test_a_run_stops_early_and_resumes_to_the_same_end(stopping, tmp_path, monkeypatch, capsys):
    whole = train(tmp_path / "whole", *NOISY, stopping)
    seen = validated(tmp_path / "whole", "val/trained/nll")
    assert whole["tested_epoch"] == seen.index(min(seen)) + 1 == len(seen) - 3 < 37
    assert capsys.readouterr().out.count(f"Stopped after epoch {len(seen)}:") == (stopping == "patience=3")
    # In the last epoch, with most of the patience used up. Then once more, after the stop.
    for trouble in (f"{4 * len(seen) - 2},0,self:SIGTERM", "4,0,self:SIGTERM"):
        monkeypatch.setenv("TROUBLE", trouble)
        with pytest.raises(SystemExit, match="143"):
            train(tmp_path / "stopped", *NOISY, stopping)
    monkeypatch.setenv("TROUBLE", "5,0,raise")
    with monkeypatch.context() as patched:
        patched.setattr("rs_lightning.run.pipeline.save", None)
        with pytest.raises(SystemExit, match="not callable"):
            train(tmp_path / "stopped", *NOISY, stopping)
    monkeypatch.setenv("TROUBLE", "1,0,raise")
    resumed = train(tmp_path / "stopped", *NOISY, stopping)
    assert resumed | {"training_seconds": 0} == whole | {"training_seconds": 0}
    assert_close(last_state(tmp_path / "stopped"), last_state(tmp_path / "whole"), rtol=0, atol=0)


def test_patience_needs_no_checkpoints(tmp_path):
    on_disk = train(tmp_path / "disk", *NOISY, "patience=2")
    in_memory = train(tmp_path / "memory", *NOISY, "patience=2", "trainer.enable_checkpointing=false")
    assert (in_memory["tested_epoch"], in_memory["test"]) == (on_disk["tested_epoch"], on_disk["test"])


def test_a_tie_is_kept_but_uses_up_patience():
    class Scripted(Callback):
        def on_validation_epoch_end(self, trainer, module):
            module.log("val/mine", [0.1, 0.5, float("nan"), 0.5, 0.4, 0.9][trainer.current_epoch])

    best, model = BestEpoch("val/mine", patience=3), classifier()
    (fitting := trainer(max_epochs=6, callbacks=[Scripted(), best])).fit(model, loader(), loader())
    assert (fitting.current_epoch, best.restore(fitting, model)) == (5, 4)
