"""How each head is drawn, alike in all figures."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any

from rs_lightning.report.naming import head_label

# The first are Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = {
    "softmax": "#555555",
    "empirical": "#E69F00",
    "responsible": "#0072B2",
    "grouped": "#009E73",
    "ldam": "#D55E00",
    "focal": "#CC79A7",
    "weighted": "#56B4E9",
    "resampled": "#882255",
    "posthoc": "#999933",
    "batch_counts": "#332288",
}
_OWN_COLOURS = ("#000000", "#44AA99", "#AA4499", "#117733", "#CC6677", "#8C510A")
_MARKERS = "os^Dv<>P"
_DASHES = ("-", "--", ":", "-.")
# Users' text stays text, and a PDF's fonts are of the type that publishers ask for.
TEXT_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9, "pdf.fonttype": 42}


def head_styles(variants: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """By label. A head has one colour, its values of C have markers, and its other options have dashes."""
    labelled = {head_label(variant): variant for variant in variants}
    own = sorted({str(variant["head"]) for variant in labelled.values()} - _COLOURS.keys())
    colours = _COLOURS | dict(zip(own, cycle(_OWN_COLOURS)))
    steps: dict[str, dict[Any, int]] = defaultdict(dict)
    options: dict[str, dict[str, int]] = defaultdict(dict)
    styles = {}
    for label, variant in labelled.items():
        head = str(variant["head"])
        marker = steps[head].setdefault(variant.get("C"), len(steps[head]))
        dashes = options[head].setdefault(head_label({**variant, "C": None}), len(options[head]))
        styles[label] = {
            "color": colours[head],
            "marker": _MARKERS[marker % len(_MARKERS)],
            "markerfacecolor": "white" if dashes % 2 else colours[head],
            "linestyle": _DASHES[dashes % len(_DASHES)],
            "markersize": 4,
            "linewidth": 1.3,
        }
    return styles
