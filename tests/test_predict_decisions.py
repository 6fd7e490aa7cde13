"""Costs, cuts, labels and groups through rs-predict, Predictor and ONNX."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from own_runs import claims, train
from sklearn.metrics import confusion_matrix
from small_chunks import read_in_small_chunks

from rs_lightning import LabelShift, Predictor
from rs_lightning.commands.predict import main
from rs_lightning.errors import InputError

RARE = "=A1"
TEST = claims(400, 1)
SHIFTED = claims(2500, 2, shares=(0.1, 0.5, 0.4))
DRIFTED = SHIFTED.assign(amount=SHIFTED.amount + 15)
FORMAT_1 = Path(__file__).parent / "fixtures/format_1"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("claims")
    claims(3000, 0).to_csv(folder / "train.csv", index=False)
    TEST.to_csv(folder / "test.csv", index=False)
    data = [f"data.path={folder}/train.csv", f"data.test_path={folder}/test.csv", "data.label=outcome"]
    train(folder / "run", "data=table", *data, "backbone=mlp", "data.val_fraction=0.5", "lr=0.01", "epochs=5")
    return folder / "run"


@pytest.fixture(scope="module")
def predictor(run):
    return Predictor.load(run)


@pytest.fixture
def command(run, tmp_path, monkeypatch, capsys):
    """From a table and flags to the predictions and what was printed."""
    monkeypatch.chdir(tmp_path)
    read_in_small_chunks(monkeypatch)

    def call(table, *flags):
        table.to_csv("new.csv", index=False)
        capsys.readouterr()
        main([str(run), "new.csv", "-o", "out.parquet", *flags])
        return pd.read_parquet("out.parquet"), "".join(capsys.readouterr())

    return call


def few_labels(table, every=25):
    return table.assign(outcome=table.outcome.where(np.arange(len(table)) % every == 0))


def test_a_recall_cut_is_on_the_trained_probability_under_any_prior(command, predictor):
    cut = predictor.cut(recall={RARE: 0.8})
    passing = predictor.predict_proba(SHIFTED)[:, predictor.classes.index(RARE)] >= cut.probability
    assert passing[SHIFTED.outcome == RARE].mean() == pytest.approx(0.8, abs=0.07)
    for prior in ("trained", "uniform", "estimate"):
        found, printed = command(SHIFTED, "--recall", f"{RARE}=80%", "--prior", prior)
        assert ((found.prediction == RARE) == passing).all()
        assert str(predictor.cut(SHIFTED, prior=prior, recall={RARE: 0.8})) in printed


def test_a_precision_cut_follows_the_estimated_mix(command, predictor):
    found = command(SHIFTED, "--precision", f"{RARE}=0.9", "--prior", "estimate")[0]
    assert (SHIFTED.outcome[found.prediction == RARE] == RARE).mean() == pytest.approx(0.9, abs=0.05)
    assert (found.prediction == predictor.predict(SHIFTED, prior="estimate", precision={RARE: 0.9})).all()


def test_top_spans_chunks_and_ties(command):
    table = pd.concat([TEST] * 6).assign(id=range(2400))
    found, printed = command(table, "--top", "NA=50", "--keep", "id")
    assert found.id.tolist() == [str(row) for row in range(2400)]
    taken = found.prediction == "NA"
    assert taken.sum() == 50
    assert found.p_NA[taken].min() >= found.p_NA[~taken].max() - 1e-6
    assert "50 of 2,400 rows" in printed


def test_costs_from_a_spreadsheet(command, predictor):
    Path("costs.csv").write_text("True;Predicted;Cost\n'=A1;-1.0;7,5\nNA;-1;3\n")
    found = command(SHIFTED, "--costs", "costs.csv", "--prior", "uniform")[0]
    assert predictor.classes == ["-1", RARE, "NA"]
    expected = found.iloc[:, 1:].to_numpy() @ [[0, 1, 1], [7.5, 0, 1], [3, 1, 0]]
    assert found.prediction.tolist() == [predictor.classes[k] for k in expected.argmin(1)]
    pairs = {(RARE, -1): 7.5, ("NA", -1.0): 3}
    assert (found.prediction == predictor.predict(SHIFTED, prior="uniform", costs=pairs)).all()
    Path("costs.csv").write_text("true,predicted,cost\nNA,-1,\n")
    with pytest.raises(SystemExit, match="line 2.*is no cost"):
        command(SHIFTED, "--costs", "costs.csv")


def test_a_labelled_file_scores_as_in_its_run(command, predictor, run):
    result = json.loads((run / "result.json").read_bytes())["test"]
    found, printed = command(TEST, "--label", "Outcome")
    assert "outcome" not in found
    for prior, expected in result.items():
        scores = predictor.score(TEST, TEST.outcome, prior)
        assert list(scores) == list(expected)
        for name, value in expected.items():
            np.testing.assert_allclose(np.array(scores[name], float), np.array(value, float), atol=1e-4)
        assert f"{expected['balanced_accuracy']:.3f}" in printed


def test_decisions_are_scored_on_the_rows_with_a_known_class(command, predictor):
    labels = few_labels(SHIFTED, 2).outcome.mask(SHIFTED.index == 4, "new")
    known = labels.isin(predictor.classes)
    found, printed = command(SHIFTED.assign(outcome=labels), "--label", "outcome", "--top", "NA=700")
    expected = confusion_matrix(labels[known], found.prediction[known], labels=predictor.classes)
    assert "Left out 1,250 without a label, and 1 whose" in printed
    assert f"{expected.trace() / expected.sum():.3f}" in printed
    with pytest.warns(UserWarning, match="such as 'new'"):
        assert predictor.score(SHIFTED, labels, top={"NA": 700})["confusion"] == expected.tolist()
    for method in (predictor.score, predictor.estimate):
        for wrong in (SHIFTED.outcome[:-1], [*SHIFTED.outcome, "NA"]):
            with pytest.raises(InputError, match="2,500 .* labels"):
                method(SHIFTED, wrong)


def test_drift_keeps_the_training_mix_unless_told_or_labelled(command, predictor):
    with pytest.warns(UserWarning, match="not trusted.*amount"):
        kept = predictor.predict(DRIFTED, prior="estimate")
    assert (kept == predictor.predict(DRIFTED)).mean() > 0.95
    forced = predictor.predict(DRIFTED, prior="estimate", adapt="always")
    assert (forced != kept).mean() > 0.05
    assert (command(DRIFTED, "--prior", "estimate", "--adapt", "always")[0].prediction == forced).all()

    table = few_labels(DRIFTED)
    found, printed = command(table, "--prior", "estimate", "--label", "outcome")
    estimate = predictor.estimate(table, table.outcome)
    assert str(estimate) in printed
    assert (found.prediction == predictor.predict(table, prior=estimate)).all()
    assert (found.prediction == DRIFTED.outcome).mean() > (kept == DRIFTED.outcome).mean() + 0.02


def test_no_row_is_scored_with_the_help_of_its_own_label(command, predictor):
    """Each site has one label, which contradicts the model. Fitting to it would lower that row's loss."""
    table = claims(40, 3, shares=(1, 0, 0)).assign(site=np.arange(40) // 10, outcome=["-1", *[None] * 9] * 4)
    found, printed = command(table, "--prior", "estimate", "--label", "outcome", "--by", "site")
    blind = predictor.predict_proba(table, prior="estimate", by="site")[:, predictor.classes.index("-1")]
    fitted, honest = (-np.log(each[::10]).mean() for each in (found["p_-1"], blind))
    assert fitted < honest - 0.1
    assert float(next(line for line in printed.splitlines() if "NLL" in line).split()[-1]) == pytest.approx(
        honest, 1e-2
    )


def test_each_group_is_adapted_on_its_own(command, predictor):
    parts = {"10": SHIFTED, "9": TEST, "": DRIFTED}
    table = pd.concat(part.assign(week=week) for week, part in parts.items()).sample(frac=1, random_state=0)
    found, printed = command(table, "--prior", "estimate", "--by", "week")
    for week, part in table.reset_index(drop=True).groupby("week"):
        estimate = predictor.estimate(part)
        np.testing.assert_allclose(found.iloc[part.index, 1:], predictor.predict_proba(part, prior=estimate), atol=1e-4)
        assert f" {week or '(empty)'} {len(part):,} {estimate.verdict} " in " ".join(printed.split())
    assert printed.startswith("More than the mix has changed in 1 of 3 groups")
    assert printed.index(" 9 ") < printed.index(" 10 ")
    assert Path("out.mix.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="over 1,000 values"):
        command(SHIFTED.assign(id=range(2500)), "--prior", "estimate", "--by", "id")


def test_python_takes_groups_by_name_or_by_row_and_can_reuse_their_estimates(predictor, tmp_path, monkeypatch):
    read_in_small_chunks(monkeypatch)
    table = pd.concat([SHIFTED[:900].assign(week=10), TEST.assign(week=9)]).sample(frac=1, random_state=0)
    table.to_csv(path := tmp_path / "new.csv", index=False)
    expected, alone = np.empty((len(table), 3)), {}
    for week, part in table.reset_index(drop=True).groupby("week"):
        alone[str(week)] = predictor.estimate(part)
        expected[part.index] = predictor.predict_proba(part, prior=alone[str(week)])
    estimates = predictor.estimate(table, by="Week")
    assert {week: str(found) for week, found in estimates.items()} == {
        week: str(found) for week, found in alone.items()
    }
    assert " 10 900 shift " in " ".join(str(estimates).split())
    for x, by, prior in ((table, "week", "estimate"), (path, table.week * 1.0, estimates), (path, "week", alone)):
        np.testing.assert_allclose(predictor.predict_proba(x, prior=prior, by=by), expected, atol=1e-4)
    accuracy = np.mean(np.array(predictor.classes)[expected.argmax(1)] == table.outcome)
    assert predictor.score(path, "outcome", estimates, by="week")["accuracy"] == pytest.approx(accuracy)
    assert (predictor.predict(table, prior=estimates, by="week", top={RARE: 30}) == RARE).sum() == 30
    with pytest.warns(UserWarning, match="1 of 2 groups, such as 'b'.*not trusted"):
        predictor.predict(pd.concat([TEST, DRIFTED]), prior="estimate", by=["a"] * 400 + ["b"] * 2500)
    for x, options, message in [
        (table, {"by": "week"}, 'needs prior="estimate"'),
        (table, {"prior": estimates}, "with by"),
        (table, {"prior": estimates, "by": table.week + 1}, "no estimate for the group '11'"),
        (table, {"prior": "estimate", "by": table.week[1:]}, "1,300 rows but 1,299 groups"),
        (table, {"prior": "estimate", "by": "weak"}, "Did you mean 'week'"),
        (TEST.to_numpy()[:, :2], {"prior": "estimate", "by": "week"}, "no table"),
    ]:
        with pytest.raises(InputError, match=message):
            predictor.predict(x, **options)


def test_a_tables_columns_are_checked_and_labels_repair_a_change_of_units(predictor, run):
    new = claims(1000, 1, (0.4, 0.5, 0.1))
    assert predictor.estimate(new).verdict == "shift"
    new["amount"] *= 1.5
    estimate = predictor.estimate(new)
    assert estimate.reasons[0].startswith("Column 'amount' ")
    np.testing.assert_allclose(predictor.predict_proba(new, prior=estimate), predictor.predict_proba(new), atol=0.01)
    repaired = predictor.estimate(new, labels=new.outcome.where(new.index < 80))
    before, after = (np.mean(predictor.predict(new, prior=prior) == new.outcome) for prior in ("trained", repaired))
    assert after > before + 0.2
    shift = LabelShift.from_state_dict(json.loads((run / "model/model.json").read_bytes())["calibration"])
    expected = shift.adapt(np.log(predictor.predict_proba(new, prior=shift.trained)), prior=repaired)
    np.testing.assert_allclose(predictor.predict_proba(new, prior=repaired), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--recall 0.8", "a class and a number"),
        ("--recall NA=0.8 --top NA=5", "not allowed with"),
        ("--recall NA=0.8 --recall=-1=0.5", "for one class"),
        ("--by region", "need --prior estimate"),
        ("--top NA=5 --onnx m.onnx", "neither --top nor --by"),
        ("--top nope=5", "not a class"),
        ("--costs out.parquet", "There is no file"),
        ("--label outcom", "Did you mean 'outcome'"),
    ],
)
def test_bad_flags(command, capsys, flags, message):
    with pytest.raises(SystemExit) as stop:
        command(TEST, *flags.split())
    assert message in f"{stop.value} {capsys.readouterr().err}"
    assert not Path("out.parquet").exists()


def test_a_model_of_format_1_lacks_only_what_needs_held_out_scores():
    old, rows = Predictor.load(FORMAT_1 / "run"), FORMAT_1 / "new.csv"
    name = old.classes[-1]
    assert (old.predict(rows, top={name: 7}) == name).sum() == 7
    assert "Retrain" in str(old.cut(rows, top={name: 7}))
    assert (old.predict(rows, costs={}) == old.predict(rows)).all()
    assert old.score(rows, old.predict(rows))["accuracy"] == 1
    with pytest.raises(InputError, match="Retrain"):
        old.predict(rows, recall={name: 0.8})


@pytest.mark.parametrize(
    "edit",
    [
        lambda saved: saved.update(classes="abc"),
        lambda saved: saved.update(classes=["a", "a", "b"]),
        lambda saved: saved.update(input_shape=["wide"]),
        lambda saved: saved.update(train_counts=[1]),
        lambda saved: saved.update(calibration=[]),
        lambda saved: saved["preprocessing"]["columns"].pop(),
        lambda saved: saved["preprocessing"]["columns"][1]["categories"].append("west"),
        lambda saved: saved["calibration"]["held_out"]["curves"][0][1].pop(),
        lambda saved: saved.update(
            inputs="arrays", preprocessing={"shape": [10**6] * 2, "mean": [0], "deviation": [1]}
        ),
    ],
)
def test_a_wrong_size_type_or_column_is_refused_on_loading(run, tmp_path, edit):
    path = shutil.copytree(run / "model", tmp_path / "model") / "model.json"
    saved = json.loads(path.read_bytes())
    edit(saved)
    path.write_text(json.dumps(saved))
    with pytest.raises(InputError, match="model.json"):
        Predictor.load(tmp_path)


@pytest.mark.slow
def test_onnx_makes_the_same_decisions(predictor, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    options = {"prior": [1, 0, 3], "recall": {RARE: 0.7}, "costs": {("-1", "NA"): 4}}
    predictor.export_onnx(tmp_path / "model.onnx", **options)
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    known = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])["columns"][1]["categories"]
    inputs = np.stack([SHIFTED.amount, [known.index(region.lower()) for region in SHIFTED.region]], axis=1)
    found = session.run(["prediction"], {"inputs": inputs.astype(np.float32)})[0]
    assert np.array(predictor.classes)[found].tolist() == predictor.predict(SHIFTED, **options).tolist()
    assert len(set(found)) == 3
