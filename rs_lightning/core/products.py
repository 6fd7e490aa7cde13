"""The head's three matrix products. On the CPU, large ones run as a batch of row blocks.

With MKL on an AMD EPYC, that makes these thin shapes up to three times quicker.
"""

import math

import torch
from torch import Tensor

from rs_lightning.core.backend import Array

_MOST_BLOCKS = 8
_LEAST_TO_SPLIT = 100_000


def matrix_vector(matrix: Array, vector: Array) -> Array:
    if (blocks := _blocks(matrix)) == 1:
        return matrix @ vector
    return torch.bmm(vector.expand(blocks, 1, -1), matrix.unflatten(0, (blocks, -1)).mT).flatten()


def vector_matrix(vector: Array, matrix: Array) -> Array:
    if (blocks := _blocks(matrix)) == 1:
        return vector @ matrix
    return torch.bmm(vector.view(blocks, 1, -1), matrix.unflatten(0, (blocks, -1))).sum((0, 1))


def outer_sum(left: Tensor, right: Tensor, layout: Tensor) -> Tensor:
    """`leftᵀ right`, stored by rows or by columns as `layout` is."""
    if not layout.is_contiguous():
        return torch.mm(right.t(), left).t()
    if (blocks := _blocks(layout)) == 1:
        return torch.mm(left.t(), right)
    return torch.bmm(left.t().unflatten(0, (blocks, -1)), right.expand(blocks, -1, -1)).flatten(0, 1)


def _blocks(matrix: Array) -> int:
    if not isinstance(matrix, Tensor) or torch.compiler.is_compiling():
        return 1
    worthwhile = matrix.is_cpu and matrix.numel() >= _LEAST_TO_SPLIT and matrix.is_contiguous()
    return math.gcd(len(matrix), _MOST_BLOCKS) if worthwhile else 1
