"""A saved model's policy for the rows of a stream."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rs_lightning.errors import InputError
from rs_lightning.prediction.streaming import Computed, Stream
from rs_lightning.shift.policy import Policy, settled


def policy_for(stream: Stream, chunks: Iterable[Computed]) -> Policy:
    """To estimate, the stream must have been read. Only `top` reads the `chunks` here."""
    inference, request, shift = stream.inference, stream.request, stream.inference.model.shift
    priors = settled(request.prior, request.adapt, stream.estimate)
    trained, held_out = (shift.trained, shift.held_out) if shift else (np.empty(0), None)
    rows = ((chunk.logits, chunk.groups) for chunk in chunks)
    return Policy(request.goal, priors, inference.rule, inference.rule("trained"), trained, held_out, rows)


def shown_estimate(stream: Stream) -> Any:
    """What the stream estimated, as users get it: a `ShiftEstimate`, or `GroupEstimates`."""
    by = stream.request.by
    if not stream.estimates:
        raise InputError("There are no rows to estimate a mix from.")
    if by is None:
        return stream.estimates[""]
    from rs_lightning.prediction.group_mixes import GroupEstimates

    return GroupEstimates(stream.estimates, by if isinstance(by, str) else str(getattr(by, "name", None) or "group"))
