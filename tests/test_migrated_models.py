"""The migrations of saved models and shift state, on what the first release wrote."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from rs_lightning import LabelShift
from rs_lightning.prediction.saved_model import MODEL_FORMAT
from rs_lightning.stored.migrations.models import current_model
from rs_lightning.stored.migrations.shift import current_shift, current_tracker

HELD = Path(__file__).parent / "fixtures/held_1"


@pytest.mark.parametrize(
    ("migrate", "name"),
    [
        (current_model, "runs/focal/model/model.json"),
        (current_shift, "shift/shift.json"),
        (current_tracker, "shift/tracker.json"),
    ],
)
def test_a_migration_leaves_its_input_and_has_nothing_to_do_a_second_time(migrate, name):
    stored = json.loads((HELD / name).read_bytes())
    current = migrate(stored)
    assert current != stored == json.loads((HELD / name).read_bytes())
    assert migrate(json.loads(json.dumps(current))) == current


def test_a_model_gets_todays_format_and_import_paths():
    current = current_model(json.loads((HELD / "runs/focal/model/model.json").read_bytes()))
    assert (current["format"], current["head"]["_target_"]) == (MODEL_FORMAT, "rs_lightning.heads.WeightedHead")


@pytest.mark.parametrize("lacking", [{"format": 1}, {"check": None}])
def test_a_state_without_histograms_gets_the_validation_rows_soft_confusion(lacking):
    stream, mix = np.random.default_rng(0), np.array([0.7, 0.2, 0.1])
    labels = stream.choice(3, 5000, p=mix)
    logits = 1.5 * (stream.normal(size=(5000, 3)) + 1.5 * np.eye(3)[labels]) + np.log(mix)
    shift = LabelShift.fit(logits, labels, prior=mix, logits=True)
    posterior = softmax(shift.log_likelihood(logits) + np.log(np.bincount(labels)), axis=1)
    confusion = current_shift(shift.state_dict() | lacking)["check"]["confusion"]
    np.testing.assert_allclose(confusion, posterior.T @ posterior, rtol=0.01)
