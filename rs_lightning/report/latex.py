"""The report's main tables for a paper, as mean ± standard deviation."""

from collections import defaultdict
from functools import partial

import numpy as np

from rs_lightning.report.mixes import mix_table
from rs_lightning.report.naming import describe, head_label, order, scale, show
from rs_lightning.report.results import SCORES
from rs_lightning.report.scoreboard import Report
from rs_lightning.report.sweep import Setting, Sweep

_COLUMNS = {"All": "balanced_accuracy", **{size: f"{size.lower()}_shot_recall" for size in ("Many", "Medium", "Few")}}
_SYMBOLS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[*"},  # after a row's end, these would be arguments of it
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}
_DOCUMENT = r"""% It compiles as it is. To use a table in a paper, copy it and load booktabs and graphicx.
\documentclass{article}
\usepackage{booktabs,graphicx}
\usepackage[margin=2cm]{geometry}
\begin{document}
"""
_SPREAD = "Mean ± standard deviation over n runs."


def render_latex(report: Report) -> str:
    sweep = report.sweep
    others = [key for key in sweep.shared_keys if key != "imbalance"]
    alike = defaultdict(list)
    for setting in sweep.settings:
        alike[describe(setting.named(others))].append(setting)
    tables = [_by_imbalance(sweep, own, prior, shared) for prior in sweep.priors for shared, own in alike.items()]
    metric = report.chosen_metric or "accuracy"
    if mixes := mix_table(sweep, metric, partial(_spreads, factor=scale(metric))):
        header = [_row([column.name for column in mixes.columns])]
        for shared, rows in mixes.blocks.items():
            caption = f"{', '.join(filter(None, [mixes.title, shared]))}. {_SPREAD} {mixes.note}"
            tables.append(_table(caption, "ll", header, [[cell.text for cell in row] for row in rows]))
    # LaTeX holds only so many tables that wait for a page.
    pages = ["\n".join(tables[start : start + 12]) for start in range(0, len(tables), 12)]
    return _DOCUMENT + "\n" + "\\clearpage\n".join(pages) + "\n\\end{document}\n"


def _by_imbalance(sweep: Sweep, settings: list[Setting], prior: str, shared: str) -> str:
    """A row per head, and four columns per imbalance."""
    ratios = sorted({setting.values.get("imbalance") for setting in settings}, key=lambda ratio: order([ratio]))
    places = [SCORES.index((prior, metric)) for metric in _COLUMNS.values()]
    texts: dict[str, dict[object, list[str]]] = defaultdict(dict)
    runs = defaultdict(set)
    for setting in settings:
        head = head_label(setting.named(sweep.head_keys))
        scores = np.array([run.scores[places] for run in setting.runs.values()])
        texts[head][setting.values.get("imbalance")] = _spreads(setting, scores)
        runs[head].add(len(scores))
    rows = [
        [head, "/".join(map(str, sorted(runs[head]))), *(text for r in ratios for text in own.get(r, ["--"] * 4))]
        for head, own in texts.items()
    ]
    names = ["Data as it is" if ratio is None else f"Imbalance {show(ratio)}" for ratio in ratios]
    header = [
        " & ".join(["", "", *(rf"\multicolumn{{4}}{{c}}{{{_escaped(name)}}}" for name in names)]) + r" \\",
        " ".join(rf"\cmidrule(lr){{{3 + 4 * index}-{6 + 4 * index}}}" for index in range(len(ratios))),
        _row(["Head", "n", *list(_COLUMNS) * len(ratios)]),
    ]
    caption = (
        f"{', '.join(filter(None, [f'Mean recall (%) on the test set under the {prior} prior', shared]))}. {_SPREAD} "
        "Many, medium and few are the classes with over 100, 20 to 100, and under 20 training examples."
    )
    return _table(caption, "l", header, rows)


def _spreads(setting: Setting, scores: np.ndarray, factor: int = 100) -> list[str]:
    digits, texts = 1 if factor == 100 else 3, []
    for column in scores.T * factor:
        known = column[np.isfinite(column)]
        spread = f" ± {known.std(ddof=1):.{digits}f}" if len(known) > 1 else ""
        texts.append(f"{known.mean():.{digits}f}{spread}" if len(known) else "--")
    return texts


def _table(caption: str, left: str, header: list[str], rows: list[list[str]]) -> str:
    """`left` has an l for each leading column of text. A table that is too wide shrinks to fit."""
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{_escaped(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{left.ljust(len(rows[0]), 'c')}}}",
        *(r"\toprule", *header, r"\midrule", *map(_row, rows), r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _row(texts: list[str]) -> str:
    return " & ".join(map(_escaped, texts)) + r" \\"


def _escaped(text: str) -> str:
    return text.translate(str.maketrans(_SYMBOLS))
