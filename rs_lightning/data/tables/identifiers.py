"""The columns that look as if they name a customer, a patient or the like."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from rs_lightning.data.tables.cells import MISSING
from rs_lightning.data.tables.rows import Rows
from rs_lightning.data.tables.split_columns import shared_codes
from rs_lightning.errors import InputError

_SAMPLE = 20
_FEWEST_CODES = 100  # where the name gives no hint
_UNIT = "account|card|client|cust|customer|device|household|member|participant|patient|person|speaker|subj(ect)?|user"
_NAMES_A_PERSON = re.compile(rf"(.*_)?(mrn|pid|({_UNIT})_?(id|no|nr|nbr|num|number|code|key|name))|(id_)?({_UNIT})")
_NAMES_AN_ID = re.compile(r"(.*_)?(id|uid|uuid|guid)|id_.*")
_CODE = re.compile(r"[a-z]+[-_ ]?\d{3,}[\w-]*|(?=.*[a-f])[\da-f-]{16,}|\S+@\S+", re.IGNORECASE)


def find_identifiers(tables: Sequence[Rows], spent: Collection[str]) -> dict[str, np.ndarray]:
    """Each one's code for every row of the files, or -1. The `spent` columns have another use."""
    found, first = {}, tables[0][:_SAMPLE]
    for name in (name for name in first.names if name not in spent):
        named = names_a_person(name) or _NAMES_AN_ID.fullmatch(_words(name))
        cells = [cell[:100] for cell in first.texts(name) if cell]
        if named or (cells and all(map(_CODE.fullmatch, cells))):
            with suppress(InputError):  # a column of lists
                codes = shared_codes(tables, name, MISSING)
                if named or codes.max() >= _FEWEST_CODES:
                    found[name] = codes
    return found


def names_a_person(name: str) -> bool:
    """Or a person's account or device."""
    return bool(_NAMES_A_PERSON.fullmatch(_words(name)))


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()
