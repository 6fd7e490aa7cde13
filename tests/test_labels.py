import numpy as np
import pytest

from rs_lightning.data.labels import encode_labels, known_labels, match_labels
from rs_lightning.errors import InputError


@pytest.mark.parametrize(
    ("values", "classes", "codes"),
    [
        ([10, 2.0, "10.0", -1], ["-1", "2", "10"], [2, 1, 2, 0]),
        (["b", "10", "9"], ["10", "9", "b"], [2, 0, 1]),
        (["NA", "None", " NA ", "nan"], ["NA", "None", "nan"], [0, 1, 0, 2]),
        (["caf\u00e9", "cafe\u0301", "a  b", "a\u00a0b"], ["a b", "caf\u00e9"], [1, 1, 0, 0]),
        (["007", "010", "1E3"], ["007", "010", "1E3"], [0, 1, 2]),
        ([2**63 - 1, 2**63 - 2], [str(2**63 - 2), str(2**63 - 1)], [1, 0]),
        (
            ["Salem, OR", "Bend, OR", "[0, 10]", "[10, 20]"],
            ["Bend, OR", "Salem, OR", "[0, 10]", "[10, 20]"],
            [1, 0, 2, 3],
        ),
        (np.array([0.1, 0.2, 0.1], "f4"), ["0.1", "0.2"], [0, 1, 0]),
        (np.array([[3], [1]], ">i4"), ["1", "3"], [1, 0]),
        (np.eye(3)[[2, 0, 1]], ["0", "1", "2"], [2, 0, 1]),
        (np.array([b"y", b"x"]), ["x", "y"], [1, 0]),
        ([True, False], ["False", "True"], [1, 0]),
    ],
)
def test_names_and_order(values, classes, codes):
    found, coded = encode_labels(values, "f")
    assert (found, coded.tolist(), coded.dtype) == (classes, codes, np.int64)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", "a"], "single class, 'a'"),
        ([], "no labels"),
        (["a", "b", None], "position 2: the label is missing"),
        (np.array([1, np.nan, 2]), "position 1: the label is missing"),
        (np.linspace(0, 1, 30).repeat(10), "looks continuous"),
        (np.arange(50), "looks continuous"),
        ([f"row {n}" for n in range(50)], "identifier"),
        (["cat", "dog", "cat;dog"], "position 2.*Multi-label"),
        (["cat|dog", "dog|fox"], "Multi-label"),
        (["['a', 'b']", "['a']"], "Multi-label"),
        ([[1], [1, 2]], "Multi-label"),
        (np.array([[1, 0], [1, 1]]), "position 1 is not one-hot. Multi-label"),
        (["Paid", "paid", "paid"], "position 0: 'Paid' differs from the class 'paid'"),
        (["New York", "NewYork"], "similar_labels"),
        (["250.0", "250.00"], "similar_labels"),
        (["cat", "dog", "cat, dog"], "Multi-label.*data.trust_labels"),
        (["1", "01"], "similar_labels"),
    ],
)
def test_refusals(values, message):
    with pytest.raises(InputError, match=message):
        encode_labels(values, "f")


def test_similar_labels_merge_under_the_commonest_spelling_or_stay_apart():
    values = ["PAID", "paid", "paid", "open"]
    classes, codes = encode_labels(values, "f", similar="merge")
    assert (classes, codes.tolist()) == (["open", "paid"], [1, 1, 1, 0])
    assert encode_labels(values, "f", similar="keep")[0] == ["PAID", "open", "paid"]


def test_held_out_labels_must_be_training_classes():
    assert match_labels([2.0, "1"], ["1", "2"], "f").tolist() == [1, 0]
    assert match_labels(["B"], ["a", "b"], "f", similar="merge").tolist() == [1]
    with pytest.raises(InputError, match="test.csv, position 1: the class 'c'"):
        match_labels(["a", "c"], ["a", "b"], "test.csv")


def test_codes_keep_their_spelling_when_asked():
    classes, _ = encode_labels(["250.00", "401.9", "250.0"] * 2, "f", similar="keep")
    assert classes == ["250.0", "250.00", "401.9"]
    assert match_labels(["250.00", "250.0", 401.9], classes, "f").tolist() == [1, 0, 2]
    assert known_labels(["250.00", 250], classes).tolist() == [1, -2]


def test_places_and_many_codes_are_classes():
    assert len(encode_labels(["Seattle, Washington", "Washington, DC", "Washington"], "f")[0]) == 3
    with pytest.warns(UserWarning, match="data.trust_labels"):
        assert len(encode_labels([f"250.{n:02}" for n in range(1, 50, 2)] * 100, "f")[0]) == 25


@pytest.mark.parametrize("values", [np.linspace(0, 1, 30), ["cat", "dog", "cat;dog"]])
def test_trusted_labels_are_classes_whatever_they_look_like(values):
    assert len(encode_labels(values, "f", trust=True)[0]) == len(values)


def test_known_labels_allow_gaps_and_strangers():
    values = ["NA", None, np.nan, "", "#N/A", "PAID ", 1.0, "lost"]
    assert known_labels(values, ["1", "NA", "paid"]).tolist() == [1, -1, -1, -1, -1, 2, 0, -2]
