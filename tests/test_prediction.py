"""Predictor and rs-predict, on a table."""

import csv
import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from own_runs import assert_reproduces, claims, train
from small_chunks import read_in_small_chunks

from rs_lightning import LabelShift, Predictor, SoftmaxHead
from rs_lightning.commands.predict import main
from rs_lightning.data.encoders import TensorEncoder
from rs_lightning.errors import InputError
from rs_lightning.prediction.inference import Inference
from rs_lightning.prediction.paths import check_output
from rs_lightning.prediction.request import Request
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.prediction.streaming import Stream

TEST = claims(300, 1)
SHIFTED = claims(2500, 2, shares=(0.1, 0.2, 0.7))


def table_run(folder, *overrides):
    claims(1500, 0).to_csv(folder / "train.csv", index=False)
    TEST.to_parquet(folder / "test.parquet")
    paths = [f"data.path={folder}/train.csv", f"data.test_path={folder}/test.parquet"]
    result = train(folder / "run", "data=table", *paths, "data.label=outcome", "lr=0.01", *overrides)
    (folder / "train.csv").unlink()
    return shutil.move(folder / "run" / "model", folder / "moved"), result


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return table_run(tmp_path_factory.mktemp("claims"), "epochs=20")


@pytest.fixture
def model(run):
    return run[0]


@pytest.fixture
def new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    read_in_small_chunks(monkeypatch)
    SHIFTED.assign(id=range(len(SHIFTED))).iloc[:, ::-1].to_csv("new.csv", index=False, sep=";", decimal=",")
    return "new.csv"


def predicted(model, *arguments):
    main([str(model), *arguments, "--output", "out.csv"])
    return pd.read_csv("out.csv", keep_default_na=False, dtype={"prediction": str})


def test_a_moved_model_reproduces_the_test_metrics(run, device):
    model, result = run
    assert result["test"]["uniform"]["balanced_accuracy"] > 0.7
    assert_reproduces(result, Predictor.load(model, device=device), TEST, TEST.outcome)


@pytest.mark.parametrize("head", ["softmax", "empirical", "posthoc", "weighted", "resampled", "batch_counts"])
def test_so_does_every_head(tmp_path, head):
    model, result = table_run(tmp_path, f"head={head}", "epochs=1", "batch_size=512")
    assert_reproduces(result, Predictor.load(model), TEST, TEST.outcome)


def test_every_form_of_input_agrees(model, tmp_path):
    predictor, rows = Predictor.load(model), TEST[["amount", "region"]].head(40)
    rows.to_excel(tmp_path / "rows.xlsx", index=False)
    guessed = pd.read_excel(tmp_path / "rows.xlsx")  # pandas makes the region NA missing
    expected = predictor.predict_proba(rows)
    for form in (rows.to_dict("list"), rows.to_dict("records"), rows.to_numpy(), str(tmp_path / "rows.xlsx"), guessed):
        np.testing.assert_array_equal(predictor.predict_proba(form), expected)
    np.testing.assert_allclose(predictor.predict_proba(rows.iloc[3]), expected[3:4], atol=1e-6)
    assert predictor.predict_proba(rows.head(0), prior="estimate").shape == (0, 3)
    with pytest.raises(InputError, match="no column 'region'"):
        predictor.predict(rows[["amount"]])


def test_the_file_has_a_row_per_input_and_is_safe_in_a_spreadsheet(model, new):
    found = predicted(model, new, "--prior", "uniform", "--keep", "id")
    assert list(found) == ["id", "prediction", "p_-1", "p_=A1", "p_NA"]
    assert found.id.tolist() == list(range(len(SHIFTED)))
    predictor = Predictor.load(model)
    np.testing.assert_allclose(found.iloc[:, 2:], predictor.predict_proba(SHIFTED, prior="uniform"), atol=1e-6)
    with open("out.csv", encoding="utf-8") as file:  # noqa: PTH123
        assert {row[1] for row in csv.reader(file, quoting=csv.QUOTE_NONE)} == {"prediction", "-1", "'=A1", "NA"}
    main([str(model), new, "-o", "out.parquet"])
    assert pd.read_parquet("out.parquet").prediction.tolist() == predictor.predict(SHIFTED).tolist()


def test_python_takes_the_commands_file_options(model, tmp_path):
    predictor, rows = Predictor.load(model), TEST.head(40)
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        rows.tail(3).to_excel(book, sheet_name="old", index=False)
        rows.to_excel(book, sheet_name="new", index=False)
    rows.to_csv(tmp_path / "rows.csv", index=False, encoding="cp850")
    for name, reading in (("book.xlsx", {"sheet": "new"}), ("rows.csv", {"encoding": "cp850"})):
        np.testing.assert_array_equal(
            predictor.predict_proba(tmp_path / name, **reading), predictor.predict_proba(rows)
        )
    with pytest.raises(TypeError, match="Did you mean 'recall'"):
        predictor.predict(rows, recal={"NA": 0.5})


def test_python_streams_a_file_to_a_file(model, new, tmp_path):
    predictor = Predictor.load(model)
    outcome = predictor.predict_file(new, "out.parquet", keep="id", label="outcome", top={"NA": 99})
    found = pd.read_parquet("out.parquet")
    assert found.id.tolist() == [str(row) for row in range(len(SHIFTED))]
    assert found.prediction.tolist() == predictor.predict(SHIFTED, top={"NA": 99}).tolist()
    assert (outcome.rows, outcome.cut.passed, outcome.estimate, outcome.unlabelled) == (len(SHIFTED), 99, None, 0)
    assert outcome.scores["decided"]["accuracy"] == pytest.approx((found.prediction == SHIFTED.outcome).mean())
    before = (tmp_path / new).read_bytes()
    for output, message in ((tmp_path / new, "overwrite an input"), ("out.xlsx", "ends in .csv")):
        with pytest.raises(InputError, match=message):
            predictor.predict_file(new, output)
    assert (tmp_path / new).read_bytes() == before


def test_a_file_comes_in_fewer_rows_at_a_time_with_many_classes(tmp_path):
    classes, x = [str(k) for k in range(5000)], np.random.default_rng(0).normal(size=(2500, 2)).astype(np.float32)
    model = SavedModel(classes, torch.nn.Linear(2, 5000), {}, SoftmaxHead(5000), {}, TensorEncoder([2]), [2], None)
    np.save(tmp_path / "x.npy", x)
    chunks = list(Stream(Inference(model), Request.of(classes, "trained", reading={})).read(tmp_path / "x.npy"))
    assert [len(chunk.logits) for chunk in chunks] == [2000, 500]
    torch.testing.assert_close(chunks[1].logits, model.backbone(torch.tensor(x[2000:])))


@pytest.mark.parametrize("options", [{}, {"top": {"NA": 1}}])
def test_a_row_of_empty_cells_stays_a_row(model, new, tmp_path, options):
    table = SHIFTED[["amount", "region"]].reset_index(drop=True)
    empty = table.index.isin([0, 7, 8, 1000, 2001])
    table.mask(np.c_[empty, empty]).to_csv("gaps.csv", index=False)
    predictor = Predictor.load(model)
    expected = predictor.predict_proba(table)
    expected[empty] = np.nan
    np.testing.assert_allclose(predictor.predict_proba("gaps.csv"), expected, atol=1e-6)
    np.testing.assert_array_equal(pd.isna(predictor.predict("gaps.csv")), empty)
    for name, read in ("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet):
        predictor.predict_file("gaps.csv", name, **options)
        np.testing.assert_allclose(read(name).iloc[:, 1:], expected, atol=1e-6)


def test_only_earlier_predictions_are_replaced(model, new, tmp_path):
    predictor, leftover = Predictor.load(model), tmp_path / ".out.csv.0123abcd.part"
    leftover.write_text("of a killed command")
    for name in "out.csv", "out.tsv", "out.parquet":
        for _ in range(2):
            predictor.predict_file(new, name, keep="id")
    assert not leftover.exists()
    pd.read_csv("out.csv").assign(checked="yes").to_csv("out.csv", index=False)
    TEST.to_parquet("out.parquet")
    for name in "out.csv", "out.parquet":
        before = (tmp_path / name).read_bytes()
        with pytest.raises(InputError, match="is not an earlier result"):
            predictor.predict_file(new, name)
        assert (tmp_path / name).read_bytes() == before


def test_a_cut_for_a_negative_class(model, new):
    assert (predicted(model, new, "--top", "-1=5").prediction == "-1").sum() == 5


def test_a_changed_unit_stops_the_command_until_it_is_accepted(model, new, tmp_path):
    TEST.assign(amount=1000 * TEST.amount).to_csv(new, index=False)
    with pytest.raises(SystemExit, match="column 'amount'.*Check the unit.*--accept-changes"):
        predicted(model, new)
    assert not (tmp_path / "out.csv").exists()
    assert len(predicted(model, new, "--accept-changes")) == len(TEST)


def test_a_given_mix_follows_bayes_rule(model, new, tmp_path):
    predictor = Predictor.load(model)
    expected = predictor.predict_proba(SHIFTED, prior="uniform") * [0, 3, 1]
    expected /= expected.sum(1, keepdims=True)
    for mix in ([0, 3, 1], {"NA": 0.25, -1: 0, "=A1": 0.75}):
        np.testing.assert_allclose(predictor.predict_proba(SHIFTED, prior=mix), expected, atol=1e-5)
    (tmp_path / "mix.csv").write_text("Class;Share\nNA;25%\n'=A1;0,75\n-1;0\n")
    np.testing.assert_allclose(predicted(model, new, "--prior", "mix.csv").iloc[:, 1:], expected, atol=1e-5)
    for path in ("mix.csv", tmp_path / "mix.csv"):
        np.testing.assert_allclose(predictor.predict_proba(SHIFTED, prior=path), expected, atol=1e-5)
    for mix, message in [({"NA": 1}, "no share for '-1'"), ({"nay": 1}, "not a class"), ("unifrom", "mean 'uniform'")]:
        with pytest.raises(InputError, match=message):
            predictor.predict(SHIFTED, prior=mix)


def test_estimating_the_mix(run, new, capsys):
    model, result = run
    predictor = Predictor.load(model)
    estimate = predictor.estimate(SHIFTED)
    assert estimate.shifted
    assert not predictor.estimate(TEST).shifted
    np.testing.assert_allclose(estimate.prior, [0.2, 0.7, 0.1], atol=0.1)
    accuracy = {p: (predictor.predict(SHIFTED, prior=p) == SHIFTED.outcome).mean() for p in ("trained", "estimate")}
    assert accuracy["estimate"] > accuracy["trained"] + 0.01

    shift = LabelShift.from_state_dict(json.loads((model / "model.json").read_bytes())["calibration"])
    expected = shift.adapt(np.log(predictor.predict_proba(SHIFTED, prior=result["train_counts"])))
    found = predicted(model, new, "--prior", "estimate", "--keep", "id")
    np.testing.assert_allclose(found.iloc[:, 2:], expected, atol=1e-4)
    assert found.id.tolist() == list(range(len(SHIFTED)))
    assert "The shift exceeds noise" in capsys.readouterr().out


def test_an_estimate_that_calls_for_no_change_makes_none(model):
    predictor = Predictor.load(model)
    estimate = dataclasses.replace(predictor.estimate(TEST), unchanged=True)
    expected = predictor.predict_proba(TEST, prior=estimate.trained)
    np.testing.assert_allclose(predictor.predict_proba(TEST, prior=estimate), expected, atol=1e-6)


def test_an_error_late_in_the_input_leaves_the_earlier_output(model, new, tmp_path):
    with (tmp_path / new).open("a") as file:
        file.write("0;NA;north;lots\n")
    (tmp_path / "out.csv").write_text(earlier := "prediction,p_a,p_b")
    with pytest.raises(SystemExit, match="new.csv, line 2502, column 'amount': 'lots'"):
        predicted(model, new)
    assert (tmp_path / "out.csv").read_text() == earlier
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.csv", "out.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("new.csv -o ./new.csv", "would overwrite an input"),
        ("new.csv -o out.xlsx", "ends in .csv"),
        ("new.csv -o new.csv/out.csv", "cannot write"),
        ("old.csv -o out.csv", "no file or folder old.csv"),
        (". -o out.csv", "takes a table"),
        ("new.csv -o out.csv --prior estimated", "Did you mean 'estimate'"),
        ("new.csv -o out.csv --prior new.csv", "no column 'class'"),
        ("new.csv -o out.csv --device gpu", "Cannot use the device"),
    ],
)
def test_bad_arguments(model, new, arguments, message):
    with pytest.raises(SystemExit, match=message):
        main([str(model), *arguments.split()])


def test_help_needs_no_torch():
    script = "import sys; sys.modules['torch'] = None; from rs_lightning.commands.predict import main; main(['-h'])"
    assert (
        "--prior" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )


def edited(model, tmp_path, **changes):
    copy = shutil.copytree(model, tmp_path / "copy", dirs_exist_ok=True)
    (copy / "model.json").write_text(json.dumps(json.loads((model / "model.json").read_bytes()) | changes))
    return copy


def test_foreign_targets_are_not_called(model, tmp_path):
    call = {"_target_": "os.mkdir", "_args_": [str(tmp_path / "ran")]}
    nested = {"_target_": "rs_lightning.backbones.Retrained", "num_classes": 3, "network": call}
    fetching = {"_target_": "rs_lightning.backbones.HuggingFace", "model": str(tmp_path), "num_classes": 3}
    for change in ({"backbone": call}, {"head": call}, {"backbone": nested}, {"backbone": fetching}):
        with pytest.raises(InputError, match="trust_code"):
            Predictor.load(edited(model, tmp_path, **change))
    assert not (tmp_path / "ran").exists()


def test_damaged_and_newer_models_are_refused(model, tmp_path):
    for change, message in [({"format": 99}, "Upgrade"), ({"inputs": "x"}, "edited"), ({"classes": ["a"]}, "edited")]:
        with pytest.raises(InputError, match=message):
            Predictor.load(edited(model, tmp_path, **change))
    copy = edited(model, tmp_path)
    (copy / "weights.safetensors").write_bytes((model / "weights.safetensors").read_bytes()[:-4])
    with pytest.raises(InputError, match="truncated"):
        Predictor.load(copy)
    with pytest.raises(InputError, match="holds no saved model"):
        Predictor.load(tmp_path)


class Tempered(torch.nn.Module):
    """A head that is no `Head`, and does more than add a bias."""

    def __init__(self, squash):
        super().__init__()
        self.register_buffer("prior", torch.tensor([0.2, 0.1, 0.7]))
        self.squash = squash

    def forward(self, logits, *, mask=None, target=None):
        return self.for_prior(logits, self.prior)

    def for_prior(self, logits, prior):
        shares = np.ones(3) if isinstance(prior, str) else np.asarray(prior)
        return self.squash(logits) + torch.tensor(np.log(shares)).to(logits)


def test_a_users_own_head_runs_its_own_code(model):
    saved = SavedModel.load(model, trust_code=False)
    logits = saved.backbone(saved.encoder.scale(saved.encoder.encode(TEST))).detach()
    predictor = Predictor(dataclasses.replace(saved, head=Tempered(torch.tanh), correction=None))
    for prior, shares in (("trained", [0.2, 0.1, 0.7]), ("uniform", [1, 1, 1]), ([5, 1, 2], [5, 1, 2])):
        expected = torch.nn.functional.normalize(logits.tanh().exp() * torch.tensor(shares), p=1)
        np.testing.assert_allclose(predictor.predict_proba(TEST, prior=prior), expected, atol=1e-5)
    # ONNX gets this in place of the head.
    rule = Inference(dataclasses.replace(saved, head=Tempered(lambda values: values / 2))).rule(
        Predictor.load(model).estimate(SHIFTED)
    )
    assert rule.correction is not None
    torch.testing.assert_close(rule.folded()(logits), rule(logits))


def test_onnx_takes_raw_columns_and_keeps_its_prior(model, new):
    runtime = pytest.importorskip("onnxruntime")
    main([str(model), new, "--onnx", "model.onnx", "--prior", "estimate"])
    session = runtime.InferenceSession("model.onnx")
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    known = metadata["preprocessing"]["columns"][1]["categories"]
    inputs = np.stack([SHIFTED.amount, [known.index(region.lower()) for region in SHIFTED.region]], axis=1)
    predictor = Predictor.load(model)
    check_output("--onnx", Path("model.onnx"), [".onnx"], [])  # it may be exported again
    assert metadata["classes"] == predictor.classes
    found = session.run(["probabilities"], {"inputs": inputs.astype(np.float32)})[0]
    np.testing.assert_allclose(found, predictor.predict_proba(SHIFTED, prior="estimate"), atol=1e-4)
