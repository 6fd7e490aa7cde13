"""The image files that a table's column names."""

import os
from pathlib import Path
from unicodedata import normalize

from rs_lightning.data.image_files import SUFFIXES
from rs_lightning.data.tables.rows import Rows
from rs_lightning.errors import InputError

# Many public sets list their images without the ending.
_ENDINGS = ("", *sorted(SUFFIXES), *sorted(suffix.upper() for suffix in SUFFIXES))


def listed_images(rows: Rows, column: str, root: str | None) -> list[Path]:
    """A file for each row. Paths start from `root`, or else from the table's folder."""
    folder = Path(rows.origin).parent if root is None else Path(str(root)).expanduser()
    files = []
    for position, text in enumerate(rows.texts(column)):
        name = text.strip().replace("\\", "/")
        spellings = dict.fromkeys([name, normalize("NFC", name), normalize("NFD", name)])  # macOS splits accents off
        found = next(filter(os.path.isfile, (f"{folder / s}{end}" for end in _ENDINGS for s in spellings)), None)
        if not name or found is None:
            raise InputError(
                f"{rows.complaint(column, position)} is no file in {folder.absolute()}. Mend the cell, or name the "
                "images' folder: data.root in training, --root in prediction."
            )
        files.append(Path(found))
    return files
