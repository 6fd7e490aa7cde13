"""Splits by unit, by time and into folds."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold, TimeSeriesSplit
from splitting import split_source

from rs_lightning.config.settings import SplitPlan
from rs_lightning.data.dealing import deal_folds
from rs_lightning.data.encoders.array import ArrayEncoder
from rs_lightning.data.source import TEST, TRAIN, VAL, Source
from rs_lightning.errors import InputError


def source_of(labels, parts=None, **known):
    parts = np.full(len(labels), TRAIN) if parts is None else np.asarray(parts)
    classes = [str(k) for k in range(max(labels) + 1)]
    return Source(classes, np.asarray(labels), parts, np.arange(len(labels))[:, None], ArrayEncoder.fit, **known)


def customers(count, seed=0):
    """Of very different sizes, and each with mostly one class."""
    stream = np.random.default_rng(seed)
    units = stream.permutation(np.arange(count).repeat(stream.geometric(0.15, count)))
    labels = stream.choice(3, count, p=[0.8, 0.15, 0.05])[units]
    return source_of(np.where(stream.random(len(units)) < 0.1, 0, labels), units=units)


def rows_of(source, seed=0, **plan):
    data = split_source(source, SplitPlan(**plan), None, seed)
    return [split.positions for split in (data.train, data.val, data.test)]


def assert_apart(values, splits):
    assert sum(len(set(values[rows])) for rows in splits) == len(set(values[np.concatenate(splits)]))


def assert_in_order(times, splits):
    train, val, test = (times[rows] for rows in splits)
    assert train.max() < val.min() <= val.max() < test.min()


@pytest.mark.parametrize("count", [600, 20_000])
def test_units_stay_together_and_every_class_gets_its_shares(count):
    source = customers(count)
    splits = rows_of(source)
    assert_apart(source.units, splits)
    assert sum(map(len, splits)) == len(source.labels)
    for rows, share in zip(splits, (0.7, 0.1, 0.2), strict=True):
        np.testing.assert_allclose(np.bincount(source.labels[rows]) / np.bincount(source.labels), share, atol=0.015)
    assert len(np.intersect1d(splits[TEST], rows_of(source, seed=1)[TEST])) < 0.6 * len(splits[TEST])


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_class_reaches_training_then_the_test_then_validation(seed):
    labels = np.array([0] * 40 + [1] + [2] * 2 + [3] * 3).repeat(4)
    with pytest.warns(UserWarning, match=r"validation split has no example of 2 class.*'1', '2'"):
        splits = rows_of(source_of(labels, units=np.arange(46).repeat(4)), seed)
    assert [set(labels[rows]) for rows in splits] == [{0, 1, 2, 3}, {0, 3}, {0, 2, 3}]


def test_grouped_folds_are_as_even_as_scikit_learns():
    ours, theirs = [], []
    for seed in range(8):
        source = customers(150, seed)
        labels, folds = source.labels, deal_folds(source.labels, source.units, 5, seed)
        ours += [np.bincount(labels[folds == fold], minlength=3) / np.bincount(labels) for fold in range(5)]
        tests = StratifiedGroupKFold(5).split(labels, labels, source.units)
        theirs += [np.bincount(labels[rows], minlength=3) / np.bincount(labels) for _, rows in tests]
    assert np.std(ours) < 1.1 * np.std(theirs)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 8)), min_size=1), st.integers(2, 6), st.booleans())
def test_any_rows_can_be_dealt(rows, count, grouped):
    labels, units = np.array(rows).T
    folds = deal_folds(labels, units if grouped else None, count, 2**63)
    assert set(folds) <= set(range(count))
    assert len(set(folds)) == min(count, len(set(units)) if grouped else len(rows))
    if grouped:
        assert len(set(zip(units, folds, strict=True))) == len(set(units))


@pytest.mark.parametrize("grouped", [False, True])
def test_folds_partition_the_rows(grouped):
    source = customers(300) if grouped else replace(customers(300), units=None)
    total = len(source.labels)
    folds = [rows_of(source, folds=4, fold=fold) for fold in range(4)]
    assert sorted(np.concatenate([splits[TEST] for splits in folds])) == list(range(total))
    for splits in folds:
        assert_apart(source.units if grouped else np.arange(total), splits)
        assert [len(rows) / total for rows in splits] == pytest.approx([0.65, 0.1, 0.25], abs=0.01)


def test_later_rows_validate_and_test():
    times = np.random.default_rng(0).permutation(200)
    splits = rows_of(source_of(times % 2, times=times))
    assert_in_order(times, splits)
    assert list(map(len, splits)) == [140, 20, 40]


@pytest.mark.parametrize("sizes", [(40, 34, 26), (4, 4, 92), (92, 4, 4)])
def test_three_years_make_three_splits(sizes):
    years = np.repeat([1996, 1994, 1995], sizes)
    splits = rows_of(source_of(np.arange(100) % 2, times=years))
    assert [set(years[rows]) for rows in splits] == [{1994}, {1995}, {1996}]


def test_folds_in_time_never_train_on_the_future():
    times = np.arange(240)
    for fold, (earlier, tested) in enumerate(TimeSeriesSplit(3).split(times)):
        splits = rows_of(source_of(times % 2, times=times), folds=3, fold=fold)
        assert_in_order(times, splits)
        assert np.concatenate(splits[:2]).tolist() == earlier.tolist()
        assert splits[TEST].tolist() == tested.tolist()


@pytest.mark.parametrize("plan", [{}, {"folds": 2, "fold": 1}])
def test_units_that_are_seen_throughout_keep_one_period_each(plan):
    units, times = np.arange(50).repeat(20), np.tile(np.arange(20), 50)
    with pytest.warns(UserWarning, match=r"Left out \d+ of \d+ training and .* test rows whose data.split_by"):
        splits = rows_of(source_of(units % 2, units=units, times=times), **plan)
    assert_apart(units, splits)
    assert_in_order(times, splits)
    assert len(set(units[np.concatenate(splits)])) == 50


def test_units_within_one_period_lose_nothing():
    times = np.arange(200)
    with warnings.catch_warnings(action="error"):
        assert list(map(len, rows_of(source_of(times % 2, units=times // 4, times=times)))) == [140, 20, 40]


def test_a_supplied_test_set_stays_whole_and_its_units_leave_training():
    units = np.concatenate([np.arange(100) // 2, np.arange(45, 65)])
    source = source_of(np.arange(120) % 2, [TRAIN] * 100 + [TEST] * 20, units=units)
    with pytest.warns(UserWarning, match="Left out 10 of 100 training rows whose data.split_by .* your test set"):
        splits = rows_of(source)
    assert_apart(units, splits)
    assert splits[TEST].tolist() == list(range(100, 120))
    with pytest.warns(UserWarning, match="Left out .* data.split_by"):
        splits = rows_of(replace(source, times=np.arange(120)), val_fraction=0.2)
    assert_apart(units, splits)
    assert splits[TEST].tolist() == list(range(100, 120))


def test_rows_that_are_not_before_a_supplied_set_leave_training():
    times = np.concatenate([np.arange(100), np.arange(90, 110)])
    with pytest.warns(UserWarning, match="Left out 10 of 100 training rows whose data.split_time"):
        splits = rows_of(source_of(times % 2, [TRAIN] * 100 + [TEST] * 20, times=times))
    assert_in_order(times, splits)
    assert len(splits[TEST]) == 20


def test_the_test_follows_a_supplied_validation_set():
    times = np.arange(100)
    splits = rows_of(source_of(times % 2, np.where(times // 10 == 6, VAL, TRAIN), times=times))
    assert [rows.tolist() for rows in splits] == [list(range(60)), list(range(60, 70)), list(range(70, 100))]


ROWS = np.arange(60)
LAST = ROWS >= 50


@pytest.mark.parametrize(
    ("known", "plan", "message"),
    [
        ({"units": ROWS // 30}, {}, "need 3 different values of data.split_by or data.group, and have 2"),
        ({"units": ROWS // 15}, {"folds": 5, "fold": 0}, "need 5 different values of data.split_by"),
        ({"times": ROWS // 30}, {}, "need 3 different times.*split_time.*val_fraction=0"),
        ({"times": ROWS // 20}, {"folds": 2, "fold": 1}, "need 4 different times"),
        ({"times": -ROWS, "parts": LAST * TEST}, {}, "50 of 50 training rows .* too little"),
        ({"times": ROWS, "parts": LAST * VAL}, {}, "Supply a test set"),
        ({"parts": LAST * TEST}, {"folds": 2, "fold": 0}, "brings its own held-out rows"),
        ({}, {"train_size": 10**8}, "would repeat 42 examples"),
    ],
)
def test_impossible_splits_are_refused(known, plan, message):
    with pytest.raises(InputError, match=message):
        rows_of(source_of(ROWS % 2, **known), **plan)


def test_the_test_set_may_be_empty():
    with warnings.catch_warnings(action="error"):
        assert list(map(len, rows_of(source_of(ROWS % 2, groups=ROWS // 2), test_fraction=0))) == [54, 6, 0]


def test_classes_that_are_not_kept_take_no_part():
    times = np.arange(300)
    splits = rows_of(source_of(np.where(times < 100, times % 2, 2), times=times), keep_classes=[0, 1])
    assert list(map(len, splits)) == [70, 10, 20]


def test_ten_thousand_classes_split_and_too_many_do_not():
    labels = np.arange(60_000) % 10_000
    for known in ({}, {"units": np.arange(60_000) // 2}):
        with warnings.catch_warnings(action="ignore"):
            train, _, test = rows_of(source_of(labels, **known))
        assert len(set(labels[train])) == 10_000
        assert len(test) == pytest.approx(11_000, rel=0.1)
    with pytest.raises(InputError, match="100,001 classes, and the limit is 100,000"):
        rows_of(source_of(np.arange(100_001)))
