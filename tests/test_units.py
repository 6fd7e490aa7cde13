"""Copies and an identifier's rows are held out together, and what only resembles them is not."""

import numpy as np
import pandas as pd
import pytest
from commanding import configured
from PIL import Image

from rs_lightning import TableClassifier
from rs_lightning.errors import InputError
from rs_lightning.run.data import load_data
from rs_lightning.run.start import open_start

PATIENT = np.arange(600) % 150
ILL = np.where(PATIENT % 4 == 0, "ill", "well")


@pytest.fixture
def stream():
    return np.random.default_rng(0)


def loaded(*settings):
    config = configured(*settings)
    return load_data(config, open_start(config))


def arrays(folder, x, y, *settings):
    np.savez(folder / "data.npz", x=x, y=y)
    return loaded("data=arrays", f"data.path={folder}/data.npz", *settings)


def table(folder, columns, *settings):
    stream = np.random.default_rng(1)
    frame = pd.DataFrame({"amount": stream.normal(size=600), "y": stream.choice(["a", "b"], 600)} | columns)
    frame.to_csv(folder / "data.csv", index=False)
    return loaded("data=table", f"data.path={folder}/data.csv", "data.label=y", *settings)


def places(examples):
    """Each row's split, or its fold."""
    data = examples.splits
    found = np.full(max(split.positions.max() for split in (data.train, data.val, data.test)) + 1, -1)
    found[data.train.positions], found[data.test.positions] = 0, 1
    found[data.val.positions] = 2 + (0 if data.val.held_by is None else data.val.held_by.numpy())
    return pd.Series(found)


def together(examples, units):
    return places(examples).groupby(np.asarray(units)).nunique().max() == 1


@pytest.mark.parametrize(("shape", "backbone"), [((2,), "mlp"), ((30,), "tabular"), ((8, 8), "mlp")])
def test_oversampled_rows_stay_in_one_split_and_fold(tmp_path, stream, shape, backbone):
    rows = np.concatenate([np.arange(300), np.arange(285, 300).repeat(19)])
    settings = [f"backbone={backbone}", *["data.val_fraction=auto"] * (backbone == "tabular")]
    examples = arrays(tmp_path, stream.normal(size=(300, *shape))[rows], (rows >= 285) * 1, *settings)
    assert together(examples, rows)
    assert examples.counts["test"][1] == 60
    assert examples.notes[0].startswith("285 row(s) are copies")


def test_copies_elsewhere_cost_a_class_of_two_no_training_row(tmp_path, stream):
    rows = np.concatenate([np.arange(300), np.arange(20)])
    examples = arrays(tmp_path, stream.normal(size=(300, 30))[rows], np.where(rows < 298, rows % 2, 2))
    assert together(examples, rows)
    assert [examples.counts[split][2] for split in ("train", "val", "test")] == [2, 0, 0]


def test_oversampled_rows_of_a_few_discrete_columns_are_copies(tmp_path, stream):
    rows = np.concatenate([np.arange(1000), np.arange(950, 1000).repeat(15)])
    examples = arrays(tmp_path, stream.integers(6, size=(1000, 6))[rows], (rows >= 950) * 1)
    assert together(examples, rows)


def test_a_patient_is_a_unit_though_some_labels_are_wrong(tmp_path, stream):
    ill = (PATIENT % 10 == 0) ^ (stream.random(600) < 0.03)
    assert together(table(tmp_path, {"patient_id": PATIENT, "y": ill}), PATIENT)


def test_copies_are_found_under_different_row_numbers(tmp_path, stream):
    amount, age = stream.normal(size=(2, 300)).repeat(2, axis=1)
    with pytest.warns(UserWarning, match="'row' looks like an identifier") as said:
        examples = table(tmp_path, {"row": np.arange(600), "amount": amount, "age": age, "y": age > 0})
    assert len(said) == 1
    assert together(examples, np.arange(600) // 2)


def test_copies_of_test_images_do_not_train(tmp_path, stream):
    for number, pixels in enumerate(stream.integers(256, size=(16, 4, 4), dtype=np.uint8)):
        for split in ("train", "test")[: 1 + (number < 8)]:
            (folder := tmp_path / split / str(number % 2)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{split}{number}.png")
    with pytest.warns(UserWarning, match="Left out 8 of 16 training rows whose content is also in your test set"):
        data = loaded("data=folder", f"data.path={tmp_path}", "backbone=cnn", "data.val_fraction=0").splits
    assert {path.stem for path in data.train.inputs.items} == {f"train{number}" for number in range(8, 16)}
    assert len(data.test) == 8


@pytest.mark.parametrize(("columns", "values"), [(3, 2), (4, 5), (12, 2), (1, 300)])
@pytest.mark.parametrize("by_rule", [False, True])
def test_a_few_discrete_columns_repeat_by_chance(tmp_path, stream, columns, values, by_rule):
    x = stream.integers(values, size=(2000, columns))
    assert arrays(tmp_path, x, x.sum(1) % 3 == 0 if by_rule else stream.random(2000) < 0.1).splits.train.units is None


def test_rounded_amounts_repeat_by_chance(tmp_path, stream):
    x = np.column_stack([stream.normal(50, 9, 3000).round(2), stream.random(3000) < 0.05])
    assert arrays(tmp_path, x, x[:, 0] > 60).splits.train.units is None


def test_the_training_rows_may_be_given_as_the_test(tmp_path, stream):
    examples = table(tmp_path, {"age": stream.normal(size=600)}, f"data.test_path={tmp_path}/data.csv")
    assert examples.counts["train"] == examples.counts["test"]
    assert examples.notes == ["You hold out the training rows, so scores show the fit alone."]


def test_rows_that_describe_a_district_and_not_a_case_are_no_copies(tmp_path, stream):
    x = stream.normal(size=(800, 20))[stream.integers(800, size=2000)]
    assert arrays(tmp_path, x, stream.random(2000) < 0.2).splits.train.units is None


def test_one_very_common_row_is_no_unit(tmp_path, stream):
    y = stream.random(2000) < 0.1
    x = stream.normal(size=(2000, 5)) * (y | (stream.random(2000) < 0.5))[:, None]
    assert arrays(tmp_path, x, y).splits.train.units is None


def test_copies_join_a_few_named_units_but_do_not_chain_them_all(tmp_path, stream):
    amount, age = stream.normal(size=(2, 600))
    amount[1], age[1] = amount[0], age[0]
    columns = {"amount": amount, "age": age, "both": amount * age, "y": age > 0, "site": np.arange(600) % 30}
    data = table(tmp_path, columns, "data.split_by=site").splits
    assert len({*data.train.units, *data.test.units}) == 29
    amount[:60], age[:60] = amount[0], age[0]
    data = table(tmp_path, columns | {"both": amount * age, "y": age > 0}, "data.split_by=site").splits
    assert len({*data.train.units, *data.test.units}) == 30


@pytest.mark.parametrize(
    ("name", "cells", "settings"),
    [
        ("customerID", PATIENT, []),
        ("Patient No.", PATIENT, []),
        ("holder", [f"C-{n:05}" for n in PATIENT], []),
        ("patient_id", PATIENT, ["data.ignore=[patient_id]"]),
    ],
)
def test_an_identifier_that_fixes_the_label_is_a_unit_and_no_input(tmp_path, name, cells, settings):
    examples = table(tmp_path, {name: cells, "y": ILL}, *settings)
    assert together(examples, PATIENT)
    assert examples.encoder.names == ["amount"]
    assert examples.notes[0].startswith(f"{name!r} looks like an identifier")


def test_the_estimator_says_that_it_leaves_an_identifier_out(stream):
    x = pd.DataFrame({"amount": stream.normal(size=600), "patient_id": PATIENT})
    with pytest.warns(UserWarning, match="'patient_id' looks like an identifier .* no input"):
        model = TableClassifier(epochs=1).fit(x, ILL)
    assert model.cut(recall={"ill": 0.5}).examples == 38


def test_other_columns_are_no_identifiers(tmp_path, stream):
    columns = {"id": np.arange(600), "customer_age": PATIENT, "region_id": PATIENT % 4, "y": ILL}
    mostly_blank = {"user_id": [str(n) if n < 100 else ["", "N/A"][n % 2] for n in range(600)]}
    assert table(tmp_path, columns | mostly_blank, "data.ignore=[id]").splits.train.units is None
    risky = stream.random(600) < np.where(PATIENT % 4 == 0, 0.7, 0.05)
    assert table(tmp_path, {"shop_id": PATIENT, "y": risky}).splits.train.units is None
    declared = table(tmp_path, {"product_id": PATIENT, "y": ILL}, "data.categorical=[product_id]")
    assert declared.splits.train.units is None


def test_under_a_split_by_time_an_identifier_counts_but_does_not_split(tmp_path):
    data = table(tmp_path, {"patient_id": PATIENT // 3, "y": PATIENT < 30}, "data.split_time=true").splits
    assert data.test.positions.tolist() == list(range(480, 600))
    assert len(set(data.test.units)) == 40


@pytest.mark.parametrize("site", [np.arange(600) % 2, np.where(np.arange(600) < 500, 0, np.arange(600) % 9)])
def test_too_few_or_too_lopsided_units_for_folds_are_refused(tmp_path, site):
    with pytest.raises(InputError, match="training rows belong together.* finer column"):
        table(tmp_path, {"site": site}, "data.split_by=site")
