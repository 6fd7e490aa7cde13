"""Preprocessing: a class for each kind of input. Importing one here lets saved models name it."""

from rs_lightning.data.encoders.array import ArrayEncoder
from rs_lightning.data.encoders.base import Encoder
from rs_lightning.data.encoders.image import ImageEncoder
from rs_lightning.data.encoders.table import TableEncoder
from rs_lightning.data.encoders.tensors import TensorEncoder
from rs_lightning.data.encoders.text import TextEncoder

__all__ = ["ArrayEncoder", "Encoder", "ImageEncoder", "TableEncoder", "TensorEncoder", "TextEncoder"]
