"""The preprocessing that format 1 stored becomes today's, and today's stays as it is."""

import json
from pathlib import Path

import numpy as np
import pytest
from tabling import claims, encoder_of, inputs

from rs_lightning.data.encoders.base import restore_encoder
from rs_lightning.stored.migrations.preprocessing import current_preprocessing

HELD = Path(__file__).parent / "fixtures" / "held_1" / "runs"


@pytest.mark.parametrize("run", ["table", "folder", "text", "arrays"])
def test_a_migrated_state_is_what_its_encoder_would_save(run):
    if run == "text":
        pytest.importorskip("tokenizers")
    saved = json.loads((HELD / run / "model/model.json").read_bytes())
    kind, before = saved["inputs"], json.dumps(saved)
    state = current_preprocessing(kind, saved["preprocessing"])
    assert json.dumps(saved) == before
    assert restore_encoder(kind, saved["preprocessing"], saved["input_shape"]).state() == state
    assert current_preprocessing(kind, state) == state


def test_todays_state_is_left_alone():
    state = encoder_of(claims().assign(filed=np.datetime64("2024-01-01") + np.arange(60)), dates="filed").state()
    assert current_preprocessing("table", state) == state
    assert current_preprocessing(None, None) is None


@pytest.mark.parametrize("knee", [None, 3.0])
def test_a_range_is_six_deviations_of_the_scaled_values(knee):
    column = {"name": "x", "median": 10.0, "knee": knee, "mean": 0.5, "std": 0.7, "flag_missing": False}
    # So a run saved it that continued from a model of format 1.
    encoder = restore_encoder("table", {"columns": [column], "layout": None}, [1])
    ends = [encoder.columns[0]["low"], encoder.columns[0]["high"]]
    np.testing.assert_allclose(inputs(encoder, {"x": ends}), [[-6], [6]], rtol=1e-6)


def test_a_constant_feature_loses_its_noise():
    state = {"shape": [2], "mean": [14.3, 5], "deviation": [2e-13, 0.1]}
    assert restore_encoder("arrays", state, [2]).deviation == [1, 0.1]
