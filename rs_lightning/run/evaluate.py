"""Stage 5: calibrate the model by the validation split, and score the held-out splits on one device."""

from rs_lightning.config.settings import Config
from rs_lightning.run.calibrating import calibrated
from rs_lightning.run.mixes import score_mixes
from rs_lightning.run.scoring import Outputs, score
from rs_lightning.run.values import Scored, Trained


def evaluate(config: Config, trained: Trained) -> Scored:
    for fitted in trained:
        fitted.classifier.to(fitted.trainer.strategy.root_device).float().eval()
        if fitted.splits:
            fitted.module.trainer = None  # no longer shared out over ranks
    validated, tested, saved = trained
    model, val = calibrated(tested, validated, config.calibrate)
    kept = model if saved.classifier is tested.classifier else calibrated(saved, validated, config.calibrate)[0]
    if tested.splits and not tested.splits.test:
        return Scored(kept, trained, val, test=None)
    limit = int(config.trainer.fast_dev_run) or config.trainer.limit_test_batches
    units = tested.splits.test.units if tested.splits else None
    outputs = Outputs(tested.classifier, tested.module, "test", limit, units)
    test = score(outputs, model.typed_head, tested.data.counts["train"])
    return Scored(kept, trained, val, test, score_mixes(model, test, config.test_mixes, config.data_seed))
