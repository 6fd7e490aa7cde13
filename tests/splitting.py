"""A source's three splits, as the data stage makes them."""

from rs_lightning.data.holding_out import hold_out, prepared
from rs_lightning.data.splits import draw


def split_source(source, plan, imbalance, seed):
    source = prepared(source, plan)
    return draw(source, hold_out(source, plan, seed), plan, imbalance, seed)
