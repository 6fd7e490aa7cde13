"""The part of a run's identity that only its data source can find."""

import warnings

from rs_lightning.config.identity import LISTED_IMAGES, listing_fingerprint
from rs_lightning.config.settings import DataGroup
from rs_lightning.config.targets import build


def listed_content(data: DataGroup) -> dict[str, str]:
    """The sizes of the images that a table lists. The table's own content vouches for their names."""
    if data.name != "image_table":
        return {}
    with warnings.catch_warnings(action="ignore"):  # the run gives them when it reads the table
        paths = build(data.target()).raw.paths
    return {LISTED_IMAGES: listing_fingerprint([path.stat().st_size for path in paths])}
