import base64
import itertools
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from report_sweeps import start_run, write_run, write_setting
from scipy import stats

from rs_lightning import summarize_sweep
from rs_lightning.commands.report import main
from rs_lightning.errors import InputError
from rs_lightning.report import curves, per_class
from rs_lightning.report.sweep import read_sweep


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())

    def figures(self):
        images = [attributes for tag, attributes in self.elements if tag == "img"]
        return {i["alt"]: ElementTree.fromstring(base64.b64decode(i["src"].partition(",")[2])) for i in images}


@pytest.fixture(scope="module")
def mission(tmp_path_factory):
    root = tmp_path_factory.mktemp("mission")
    for batch_size, imbalance in itertools.product((32, 128), (None, 100)):
        shared = {"batch_size": batch_size, "imbalance": imbalance}
        write_setting(root, [0.70, 0.71, 0.72], head="softmax", **shared)
        write_setting(root, [0.80, 0.81, 0.82], head="empirical", **shared)
        for memory in (0, "auto"):
            write_setting(root, [0.81, 0.80, 0.83], C=16, memory=memory, **shared)
            write_setting(root, [0.60, 0.61, 0.62], C="inf", memory=memory, **shared)
    return root


def test_the_command_writes_the_table_and_a_self_contained_page(mission, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    main([str(mission), "--output", str(tmp_path)])

    out = capsys.readouterr().out
    assert re.search(r"responsible +16 +auto +3 +81\.33 ± 3\.79 +\+10\.33 ± 2\.87 better +\+0\.33 ± 2\.87 noise", out)
    assert "responsible memory=auto vs empirical: 4 within noise, 4 worse (of 8 settings)" in out
    assert max(len(line) for line in out.splitlines()[:-1]) <= 80

    saved, table = pd.read_csv(tmp_path / "report.csv"), summarize_sweep(mission)
    table["head.memory"] = table["head.memory"].map(str, na_action="ignore").fillna(np.nan)
    pd.testing.assert_frame_equal(saved, table, check_dtype=False)

    page = Page(tmp_path / "report.html")
    links = [attributes[key] for _, attributes in page.elements for key in ("src", "href") if key in attributes]
    assert all(link.startswith(("data:", "#")) for link in links)
    over = [f"Balanced accuracy (%) over {key}" for key in ("C", "batch_size", "imbalance")]
    names = [*over, "Paired differences", "Recall of each class"]
    assert list(page.figures()) == [f"{name}, {prior} prior" for prior in ("uniform", "trained") for name in names]
    assert [path.read_bytes()[:4] for path in tmp_path.glob("figures/*.pdf")] == [b"%PDF"] * 10
    assert len(pd.read_csv(tmp_path / "runs.csv")) == 72
    assert {"81.33 ± 3.79", "within noise", "vs empirical", "81.3", "± 3.8"} <= set(page.texts)


def test_a_narrow_terminal_wraps_numbers_whole(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    for head, scores in (("softmax", [0.1, 0.2]), ("empirical", [0.3, 0.5]), ("responsible", [0.9, 0.7])):
        write_setting(tmp_path, scores, head=head)
    main([str(tmp_path)])
    assert {"80.00", "127.06", "+65.00", "190.59", "+40.00", "254.12"} <= set(capsys.readouterr().out.split())


def test_users_text_stays_text(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    root = tmp_path / "<i>[bold]"
    head, classes = "=$x_$<b>[/red]:smile:猫", ["<script>alert(1)</script>", "{{ 7 * 7 }}"]
    for name, path in itertools.product((head, "softmax"), ("$a_$\x1b[2J", "@b")):
        write_setting(root, [0.5, 0.6], head=name, classes=classes, data={"name": "table", "path": path})
    start_run(root / "<u>[red]", seed=7)
    main([str(root)])

    out = capsys.readouterr().out
    assert head in out
    assert "unfinished: <u>[red]" in out
    assert "\x1b" not in out
    page = Page(root / "report.html")
    assert {head, *classes} <= set(page.texts)
    assert not {"script", "i", "u"} & {tag for tag, _ in page.elements}
    assert {head, "data.path=$a_$\\x1b[2J"} <= set(next(iter(page.figures().values())).itertext())
    saved = pd.read_csv(root / "report.csv")
    assert f"'{head}" in set(saved["head"])
    assert "'@b" in set(saved["data.path"])


def test_curves_hold_the_tables_numbers(mission):
    figure = curves.draw_curves(summarize_sweep(mission), "C", prior="trained")
    assert len(figure.axes) == 4
    ax = figure.axes[0]
    assert ax.get_title() == "imbalance=null\nbatch_size=32"
    assert [label.get_text() for label in ax.get_xticklabels()] == ["16", "inf"]
    softmax, empirical, means, bars = (line.get_ydata() for line in ax.lines[:4])
    np.testing.assert_allclose([softmax, empirical, means], [[35.5, 35.5], [40.5, 40.5], [122 / 3, 30.5]])
    np.testing.assert_allclose(bars[:2], stats.ttest_1samp([40.5, 40, 41.5], 0).confidence_interval())


def test_the_bars_of_a_rate_stay_between_0_and_100(tmp_path):
    write_setting(tmp_path, [0.3, 0.9])
    bars = curves.draw_curves(summarize_sweep(tmp_path), "head").axes[0].lines[1]
    assert bars.get_ydata()[:2].tolist() == [0, 100]


def test_curves_say_what_they_leave_out_or_cannot_draw(mission, monkeypatch):
    table = summarize_sweep(mission)
    monkeypatch.setattr(curves, "MAX_PANELS", 1)
    assert "the first 1 of 4 panels" in curves.draw_curves(table, "C").get_suptitle()
    with pytest.raises(InputError, match="'lr' was not swept"):
        curves.draw_curves(table, "lr")
    with pytest.raises(InputError, match="no rows with the metric 'nll'"):
        curves.draw_curves(table, "C", metric="nll")


def test_recall_is_matched_by_class_name_and_skips_undefined_values(tmp_path):
    write_run(tmp_path / "0", classes=["a", "b", "c"], counts=[5, 90, 1], recall=[0.2, 0.8, None])
    write_run(tmp_path / "1", classes=["b", "c"], counts=[110, 1], recall=[0.6, None], seed=1)
    (block,) = per_class.class_tables(read_sweep(tmp_path), "uniform", "recall")
    assert [(name.text, count.text, score.text, score.aside) for name, count, score in block.classes.rows] == [
        ("b", "100", "70.0", f"± {10 * stats.t.ppf(0.975, 1):.1f}"),
        ("a", "5", "20.0", ""),
        ("c", "1", "–", ""),
    ]


def test_a_thousand_classes_come_in_bands_and_the_rarest_are_listed(tmp_path, monkeypatch):
    ranks = list(range(1000))
    write_run(tmp_path / "0", classes=[f"c{k}" for k in ranks], counts=ranks, recall=[k / 999 for k in ranks])
    monkeypatch.setattr(per_class, "MAX_CELLS", 50)
    main([str(tmp_path)])
    texts = Page(tmp_path / "report.html").texts
    first = texts.index("ranks 1 to 100")
    assert texts[first + 1 : first + 3] == ["999 to 900", f"{np.mean(ranks[900:]) / 999 * 100:.1f}"]
    assert {"The rarest 50 of 1000 classes", "c0", "c49"} <= set(texts)
    assert "c50" not in texts


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "does not exist"),
        (["run/result.json"], "is a file"),
        ([".", "--baseline", "softmax"], "The sweep has: responsible"),
        ([".", "--metric", "nll"], "Choose --metric from: balanced_accuracy, accuracy"),
        ([".", "--output", "run/result.json"], "Name another folder with --output"),
    ],
)
def test_bad_arguments_get_a_clear_error_and_keep_the_earlier_report(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run")
    (tmp_path / "report.html").write_text("earlier")
    with pytest.raises(SystemExit, match=words):
        main(arguments)
    assert (tmp_path / "report.html").read_text() == "earlier"


def test_the_report_loads_no_training_library_and_suits_an_ascii_terminal(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    write_setting(tmp_path, [0.5, 0.6])
    code = (
        "import sys; from rs_lightning.commands.report import main; assert 'numpy' not in sys.modules; main();"
        "assert not {'torch', 'lightning', 'hydra', 'wandb'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code, str(tmp_path)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "55.00" in done.stdout
