import logging
import os
import pickle
import random
from copy import copy
from unittest.mock import Mock

import hydra
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from rs_lightning import Predictor, TableClassifier
from rs_lightning.commands.predict import main as predict

pytestmark = pytest.mark.slow
CANNOT_APPLY = {
    "check_sample_weight_equivalence_on_dense_data": "Folds and batches are random, so fits differ by chance",
}


def quick(**options):
    return TableClassifier(**{"head": "empirical", "epochs": 8, "hidden": [16]} | options)


@parametrize_with_checks([quick()], expected_failed_checks=lambda _: CANNOT_APPLY)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def claims(rows=600, seed=0, share=0.2):
    stream = np.random.default_rng(seed)
    fraud = stream.random(rows) < share
    table = pd.DataFrame({"amount": stream.normal(size=rows) + 3 * fraud, "noise": stream.normal(size=rows)})
    table["shop"] = stream.choice(["north", "south", None], rows)
    table.loc[::17, "noise"] = np.nan
    return table, np.where(fraud, "fraud", "ok")


@pytest.fixture(scope="module")
def fitted():
    return quick(head="responsible", epochs=30).fit(*claims())


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_every_librarys_frame_gives_the_same_model(fitted, convert):
    table, y = claims()
    expected = fitted.predict_proba(table)
    assert_allclose(clone(fitted).fit(convert(table), y).predict_proba(table), expected, atol=1e-5)
    assert_allclose(fitted.predict_proba(convert(table[table.columns[::-1]])), expected, atol=1e-6)
    assert fitted.feature_names_in_.tolist() == list(table)


@pytest.mark.parametrize("labels", [(True, False), (10, 9), (2.0, -1.0), ("10", "9"), ("b", "B")])
def test_labels_keep_their_type(labels):
    table, y = claims()
    y = np.where(y == "fraud", *labels)
    model = quick().fit(table, y)
    predicted = model.predict(table)
    assert predicted.dtype == y.dtype
    assert (predicted == y).mean() > 0.9
    assert_array_equal(model.classes_[model.predict_proba(table).argmax(1)], predicted)
    assert (model.predict(table, top={labels[0]: 7}) == labels[0]).sum() == 7
    assert (model.predict(table, prior={labels[0]: 1, labels[1]: 0}) == labels[0]).all()


def test_it_pickles_and_saves_a_model_for_the_command(fitted, tmp_path):
    table, _ = claims(50, 1)
    expected = fitted.predict_proba(table)
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(table), expected)
    fitted.save(tmp_path / "saved")
    assert_allclose(Predictor.load(tmp_path / "saved").predict_proba(table), expected, atol=1e-6)
    table.to_csv(tmp_path / "new.csv", index=False)
    predict([str(tmp_path / "saved"), str(tmp_path / "new.csv"), "--output", str(tmp_path / "out.csv")])
    assert_allclose(pd.read_csv(tmp_path / "out.csv")[["p_fraud", "p_ok"]], expected, atol=1e-5)


def test_a_saved_model_decides_as_the_estimator_did(fitted, tmp_path):
    table, _ = claims(200, 1)
    fitted.save(tmp_path)
    for prior in "uniform", {"fraud": 9, "ok": 1}, "estimate":
        model = copy(fitted).set_params(prior=prior)
        model.save(tmp_path / "model")  # the folder that holds the first
        assert_allclose(Predictor.load(tmp_path).predict_proba(table), model.predict_proba(table), atol=1e-5)
    assert_allclose(
        Predictor.load(tmp_path).predict_proba(table, prior="trained"), fitted.predict_proba(table), atol=1e-5
    )


def test_a_failed_save_leaves_the_earlier_model(fitted, tmp_path, monkeypatch):
    fitted.save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob("model/*")}
    other = quick().fit(*claims())
    monkeypatch.setattr(os, "fsync", Mock(side_effect=[None, OSError("No space left")]))
    with pytest.raises(OSError, match="No space"):
        other.save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.glob("model/*")} == before
    (tmp_path / "model/model.json").write_text('{"modelTopology": {}}')
    with pytest.raises(ValueError, match="did not write"):
        other.save(tmp_path)


@pytest.mark.parametrize("names", [[2, 1, 0], ["a", 1, 0], None])
def test_columns_go_by_name_of_any_type_and_an_arrays_by_position(names):
    x = np.random.default_rng(0).normal(size=(200, 3))
    form = (lambda x: pd.DataFrame(x, columns=names)) if names else np.asarray
    model = quick(ignore=pd.Index([1])).fit(form(x), x.sum(1) > 0)
    moved = [model.predict_proba(form(x * (1 - 2 * flip))) != model.predict_proba(x) for flip in np.eye(3)]
    assert [change.any() for change in moved] == [True, False, True]
    if names:
        assert_array_equal(model.predict_proba(form(x)[names[::-1]]), model.predict_proba(x))


def test_nullable_labels_and_the_order_of_day_and_month():
    table, y = claims()
    table["opened"], flags = ["01/02/2024", "01/03/2024"] * 300, pd.Series(y == "fraud", dtype="boolean")
    with pytest.raises(ValueError, match="with day_first"):
        quick(dates="opened").fit(table, flags)
    predicted = quick(dates="opened", day_first=True).fit(table, flags).predict(table, top={True: 7})
    assert (predicted.dtype, predicted.sum()) == (bool, 7)


def test_priors_decisions_and_the_estimate(fitted):
    table, y = claims(3000, 1, share=0.6)
    estimate = fitted.estimate(table)
    assert estimate.trusted
    assert estimate.prior[0] == pytest.approx(0.6, abs=0.06)
    assert (fitted.predict(table, prior="estimate") == y).mean() > fitted.score(table, y)
    found = fitted.predict(table, recall={"fraud": 0.6})
    assert (found[y == "fraud"] == "fraud").mean() == pytest.approx(0.6, abs=0.1)
    assert not fitted.estimate(table.assign(amount=table.amount * 100)).trusted


@pytest.mark.parametrize("head", ["responsible", "softmax"])
def test_weights_move_the_probabilities_as_repeats_would(head):
    x, y = np.random.default_rng(0).normal(size=(400, 1)), np.arange(400) % 4 == 0
    model = quick(head=head).fit(x, y, np.where(y, 9, 1))
    assert model.predict_proba(x)[:, 1].mean() == pytest.approx(0.75, abs=0.05)


def test_groups_keep_repeated_rows_from_validating_each_other():
    stream = np.random.default_rng(0)
    groups = np.arange(1200) % 120
    x, y = stream.normal(size=(120, 8))[groups], (stream.random(120) < 0.5)[groups]  # nothing to learn but by heart
    x += stream.normal(0, 0.01, x.shape)  # or they would be found as copies
    leaky, honest = (quick(epochs=15).fit(x, y, groups=given).cut(recall={True: 0.8}) for given in (None, groups))
    assert leaky.precision > 0.95
    assert honest.precision == pytest.approx(y.mean(), abs=0.2)


def test_scikit_learns_tools(fitted):
    table, y = claims()
    assert cross_val_score(make_pipeline(StandardScaler(), quick()), table[["amount"]], y, cv=2).min() > 0.9
    search = GridSearchCV(quick(), {"lr": np.array([1e-6, 0.02])}, cv=2, scoring="balanced_accuracy").fit(table, y)
    assert search.best_params_ == {"lr": 0.02}
    assert permutation_importance(fitted, table, y, random_state=0).importances_mean.argmax() == 0
    assert TunedThresholdClassifierCV(quick(), cv=2).fit(table, y).best_score_ > 0.85


def test_it_leaves_no_trace(tmp_path, monkeypatch, capfd, recwarn):
    def surroundings():
        loggers = [logging.getLogger(name) for name in ("", "lightning.pytorch", "lightning.fabric")]
        streams = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
        return streams, torch.get_rng_state().tolist(), dict(os.environ), [(a.level, a.handlers[:]) for a in loggers]

    monkeypatch.chdir(tmp_path)
    table, y = claims()
    before = surroundings()
    quick(random_state=None).fit(table, y).predict(table)
    assert surroundings() == before
    assert (tuple(capfd.readouterr()), list(tmp_path.iterdir()), recwarn.list) == (("", ""), [], [])


def test_it_fits_inside_another_hydra_application(tmp_path):
    (tmp_path / "config.yaml").write_text("mine: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert quick(head="posthoc").fit([[0], [1]] * 9, [0, 1] * 9).classes_.tolist() == [0, 1]
        assert hydra.compose("config") == {"mine": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"head": "responsable"}, "responsible"), ({"epochs": 0}, "epochs"), ({"categorical": ["shp"]}, "shop")],
)
def test_a_typo_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        quick(**options).fit(*claims())
