"""Tensors, class mixes, sums over ranks and intervals, for all the mathematics."""
