"""Units: rows that are not independent, so they are held out and counted together.

A user names some, and groups are units too. Two more kinds are found here: the rows of one identifier, and copies.
"""

from dataclasses import replace

import numpy as np

from rs_lightning.data.boundaries import apart_from_supplied
from rs_lightning.data.contents import Contents
from rs_lightning.data.groups import NO_GROUP, on_their_own
from rs_lightning.data.source import LEFT_OUT, TEST, TRAIN, VAL, Source
from rs_lightning.data.tables.identifiers import names_a_person

# How much less often than any two rows those of a unit differ in their labels. A risky shop's rows differ more.
_IDENTIFIER_AGREES, _PERSON_AGREES, _COPIES_AGREE = 0.8, 0.55, 0.5
_FEWEST_VALUES = 20  # of an identifier. Fewer are more like regions than people.
_FEWEST_EXPECTED = 5  # differing labels, to tell that an identifier has fewer
_LARGE_UNIT = 0.05  # of the rows


def joined(first: np.ndarray, second: np.ndarray | None) -> np.ndarray:
    """The smallest units that keep both kinds whole. A row with NO_GROUP in `first` is on its own there."""
    from scipy.sparse import coo_array, csgraph

    first = on_their_own(first)
    if second is None:
        return first
    second = first.max() + 1 + second
    links = coo_array((np.ones(len(first)), (first, second)), shape=(second.max() + 1,) * 2)
    return csgraph.connected_components(links, directed=False)[1][first]


def with_named_units(source: Source, groups: np.ndarray | None) -> Source:
    """The `groups` stay whole too. Under a split by time, it is the periods that settle where a unit belongs."""
    units = source.units if groups is None else joined(groups, source.units)
    if units is None or source.times is not None:
        return replace(source, units=units)
    parts = apart_from_supplied(source, units, "data.split_by or data.group value", among=(TRAIN, VAL))
    return replace(source, units=units, parts=parts)


def with_identifiers(source: Source) -> Source:
    """A column that looks like an identifier and nearly fixes the label is a unit, as `data.split_by` would make it.

    Later rows may rightly be of known customers, so under a split by time it only counts in the intervals.
    """
    names: list[str] = []
    trainable = (source.parts == TRAIN) & (source.labels >= 0)
    for name, codes in source.identifiers.items():
        differing, expected = _differing(codes[trainable], source.labels[trainable])
        many = len(np.unique(codes[trainable])) >= _FEWEST_VALUES and expected >= _FEWEST_EXPECTED
        if not many or differing > (1 - (_PERSON_AGREES if names_a_person(name) else _IDENTIFIER_AGREES)) * expected:
            continue
        unless = " unless it is in data.categorical" if source.fit_without else ""
        if source.times is not None:
            source = replace(source, alike=joined(codes, source.alike))
        elif found := _with_units(source, codes, f"{name!r} (an identifier{unless})"):
            note = f"{name!r} looks like an identifier and nearly fixes the label, so its rows are held out together."
            if source.fit_without:
                note += " It is no input. If new rows will repeat its values, list it in data.categorical."
            source, names = replace(found, notes=[*source.notes, note]), [*names, name]
    return replace(source, fit_encoder=source.fit_without(names)) if names and source.fit_without else source


def with_copies(source: Source, contents: Contents) -> Source:
    """Equal rows whose labels differ as often as any do describe a district, say, and not a case."""
    if own := [part for part in (VAL, TEST) if contents.repeats_training(source, part)]:
        source = replace(source, notes=[*source.notes, "You hold out the training rows, so scores show the fit alone."])
    labelled = (source.labels >= 0) & ~np.isin(source.parts, [LEFT_OUT, *own])
    keys = np.where(contents.by_chance | ~labelled, NO_GROUP, np.unique(contents.keys, return_inverse=True)[1])
    differing, expected = _differing(keys[labelled], source.labels[labelled])
    if not expected or differing > (1 - _COPIES_AGREE) * expected:
        return source
    codes = np.unique(on_their_own(keys) * len(source.classes) + source.labels.clip(0), return_inverse=True)[1]
    if not (copies := len(codes) - codes.max() - 1) or not (found := _with_units(source, codes, "content")):
        return source
    note = f"{copies:,} row(s) are copies, and are held out with their originals."
    return replace(found, notes=[*source.notes, note])


def _with_units(source: Source, codes: np.ndarray, shared: str) -> Source | None:
    """None if that would chain the user's own units together, as a stock phrase in every document would."""
    codes = on_their_own(codes)
    units = joined(np.unique(codes * 4 + source.parts, return_inverse=True)[1], source.units)  # within each part
    if source.units is not None:
        largest = (np.bincount(each).max() for each in (source.units, codes))
        if np.bincount(units).max() > 2 * max(*largest, _LARGE_UNIT * len(units)):
            return None
    return replace(source, units=units, parts=apart_from_supplied(source, codes, shared, among=(TRAIN,)))


def _differing(codes: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """How many rows differ in label from another of their code, and how many would if the codes meant nothing."""
    anywhere = 1 - np.square(np.bincount(labels) / max(len(labels), 1)).sum()
    codes, labels = codes[codes != NO_GROUP], labels[codes != NO_GROUP]
    width = labels.max(initial=0) + 1
    cells, counts = np.unique(codes * width + labels, return_counts=True)
    agreeing = (counts**2 / np.bincount(codes)[cells // width]).sum()
    return len(codes) - float(agreeing), anywhere * (len(codes) - len(np.unique(codes)))
