"""What a run writes and prints about its held-out rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import LightningDataModule
from matplotlib.text import Text
from own_runs import claims, train
from PIL import Image
from sklearn import metrics as oracle
from torch.utils.data import DataLoader, TensorDataset

from rs_lightning import Classifier, EmpiricalHead, Predictor
from rs_lightning.commands.printing import print_result
from rs_lightning.metrics.final import score_batches
from rs_lightning.metrics.samples import as_samples
from rs_lightning.run import scoring
from rs_lightning.run.plots.classes import draw_confusion
from rs_lightning.run.plots.probabilities import draw_pr_curves, draw_reliability
from rs_lightning.run.plots.training import read_logs


def made_up(classes, rows=600):
    """A result and its scorers. Under `trained` the last class is never predicted."""
    labels = torch.arange(rows) % len(classes)
    logits = torch.randn(rows, len(classes)) + 2 * torch.eye(len(classes))[labels]
    last, biases = torch.eye(len(classes))[-1], {"trained": -9, "uniform": 0}
    batch = {prior: as_samples(logits + bias * last, labels, len(classes), -100) for prior, bias in biases.items()}
    counts = list(range(len(classes), 0, -1))
    scorers = score_batches(lambda: [batch], counts)
    test = {prior: scorer.scores(counts) for prior, scorer in scorers.items()}
    return {
        "classes": classes,
        "train_counts": counts,
        "test": test,
        "tested_epoch": 1,
        "config": {"data": {}},
    }, scorers


@pytest.mark.slow
def test_the_saved_predictions_give_the_scores_and_point_at_their_rows(tmp_path):
    table = claims(400, 0)
    table.to_csv(tmp_path / "claims.csv", index=False)
    data = ["data=table", f"data.path={tmp_path / 'claims.csv'}", "data.label=outcome"]
    result = train(tmp_path / "run", *data, "plots=true", "monitor=val/trained/pr_auc")
    for split in ("val", "test"):
        saved = pd.read_csv(tmp_path / f"run/predictions/{split}.csv", dtype={"label": str}, na_filter=False)
        assert list(saved) == ["row", "label", "prediction", "p_-1", "p_=A1", "p_NA"]
        truth = table["outcome"][saved["row"]].to_numpy()
        assert saved["label"].tolist() == [name.replace("=", "'=") for name in truth]
        expected = [oracle.average_precision_score(truth == name, saved[f"p_{name}"]) for name in result["classes"]]
        np.testing.assert_allclose(result[split]["trained"]["average_precision"], expected, atol=1e-12)
    again = Predictor.load(tmp_path / "run").predict_proba(table.iloc[saved["row"]])
    np.testing.assert_allclose(saved.iloc[:, 3:], again, atol=1e-5)
    logged = list(read_logs(tmp_path / "run/logs")["val/trained/pr_auc"].values())
    assert logged[result["tested_epoch"] - 1] == max(logged)
    for name in ("pr_curves", "reliability", "training_curves"):
        Image.open(tmp_path / f"run/plots/{name}.png").verify()


@pytest.mark.slow
def test_very_many_classes_need_a_sparse_matrix_and_keep_their_likeliest(tmp_path, monkeypatch):
    monkeypatch.setattr("rs_lightning.run.model.MOST_DENSE_CLASSES", 100)
    labels = np.arange(1200) % 120
    np.savez(tmp_path / "data.npz", x=np.eye(120, dtype=np.float32)[labels], y=labels)
    data = ["data=arrays", f"data.path={tmp_path / 'data.npz'}"]
    with pytest.raises(SystemExit, match="confusion=sparse"):
        train(tmp_path / "refused", *data)
    scores = train(tmp_path / "run", *data, "confusion=sparse")["test"]["trained"]
    saved = pd.read_csv(tmp_path / "run/predictions/test.csv")
    assert "confusion" not in scores
    assert scores["confusion_cells"] == saved.groupby(["label", "prediction"]).size().reset_index().to_numpy().tolist()
    assert saved.shape[1] == 13
    assert saved["top1"].equals(saved["prediction"])


class Loaded(LightningDataModule):
    def __init__(self, inputs, labels):
        super().__init__()
        self.rows = TensorDataset(inputs, labels)

    def test_dataloader(self):
        return DataLoader(self.rows, 50, shuffle=True)


def identity():
    return Classifier(torch.nn.Identity(), EmpiricalHead(3, prior=[5, 5, 5])).eval()


def scored(logits, labels):
    model = identity()
    return scoring.score(scoring.Outputs(model, Loaded(logits, labels), "test", None), model.head, [5, 5, 5])


def test_logits_too_many_to_keep_are_scored_exactly_all_the_same():
    logits, labels = torch.randn(400, 3), torch.randint(3, (400,))
    outputs = scoring.Outputs(identity(), Loaded(logits, labels), "test", None, room=300)
    scorers = score_batches(lambda: outputs.under(outputs.model.head, ["uniform"]))
    expected = oracle.average_precision_score(labels, logits.double().softmax(1), average=None)
    np.testing.assert_allclose(scorers["uniform"].scores(None)["average_precision"], expected, atol=1e-6)
    held_out = scoring.HeldOut({}, scorers, outputs, outputs.model.head)
    assert len(held_out.logits) == len(held_out.labels) == 100


def test_pixels_are_scored_and_unknown_labels_are_explained():
    logits, labels = torch.randn(60, 3, 5, 5), torch.randint(3, (60, 5, 5))
    labels[:, 0] = -100
    chances, known = logits.softmax(1).movedim(1, -1), labels >= 0
    expected = oracle.roc_auc_score(labels[known], chances[known], multi_class="ovr", average=None)
    np.testing.assert_allclose(scored(logits, labels).scores["trained"]["roc_auc"], expected, atol=1e-3)
    with pytest.raises(ValueError, match=r"gives the label -1.*-100.*repeating the command"):
        scored(torch.randn(4, 3), torch.full((4,), -1))


@pytest.mark.parametrize("width", [50, 80])
def test_the_table_doubts_one_row_and_names_a_class_never_predicted(width, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    torch.manual_seed(0)
    print_result(made_up(["ok", "[b]\x1b"], rows=2)[0])
    shown = capsys.readouterr().out
    assert "1.000 (0.02-1.00)" in shown
    assert "PR-AUC of [b]\\x1b" in shown
    assert "'[b]\\x1b' is never predicted under 'trained'. To find it, give rs-predict --prior uniform" in shown
    assert "\x1b" not in shown


def test_results_without_the_ranking_scores_still_print(capsys):
    paths = list(Path(__file__).parent.glob("fixtures/format_1/**/result.json"))
    assert paths
    for path in paths:
        result = json.loads(path.read_bytes())
        print_result(result)
        assert f"{result['test']['uniform']['balanced_accuracy']:.3f}" in capsys.readouterr().out


def test_the_curves_of_a_resumed_run_are_whole(tmp_path):
    for version, rows in ((2, "0,9,\n1,8,\n2,7,\n"), (10, "2,,5\n2,6,\n3,4,\n4,1e")):
        (tmp_path / f"version_{version}").mkdir()
        (tmp_path / f"version_{version}/metrics.csv").write_text(f"epoch,loss,score\n{rows}")
    logs = read_logs(tmp_path)
    assert (logs["loss"], logs["score"]) == ({1: 9, 2: 8, 3: 6, 4: 4}, {3: 5})


def test_the_plots_of_two_classes_follow_the_rarer():
    result, scorers = made_up(["ok", "fraud"])
    *_, curve, point, base_rate = draw_pr_curves(result, scorers).axes[0].lines
    scores = result["test"]["uniform"]
    recall, precision = curve.get_data()
    assert np.diff(recall) @ precision[1:] == pytest.approx(scores["average_precision"][1])
    assert point.get_xydata().tolist() == [[scores["recall"][1], scores["precision"][1]]]
    assert base_rate.get_ydata() == [0.5, 0.5]
    above, _ = draw_reliability(result, scorers).axes
    assert above.get_title() == "class fraud"


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 50])
def test_the_confusion_plot_shows_every_name_and_clips_nothing(count):
    figure = draw_confusion(made_up([f"a long name that all classes share, {k}" for k in range(count)])[0])
    figure.draw_without_rendering()
    for text in figure.findobj(lambda part: isinstance(part, Text) and part.get_visible() and part.get_text()):
        assert all(figure.bbox.contains(*corner) for corner in text.get_window_extent().corners()), text
    names = figure.axes[0].get_yticklabels()
    assert len({name.get_text() for name in names}) == count
    assert not names[0].get_window_extent().overlaps(names[1].get_window_extent())
