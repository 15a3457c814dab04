"""Every layer in plain NumPy, written from the formulas in docs/layers.md.

Each class takes the arguments of the layer of the same name, trusts them, and gives the bits that
the layer must give. Nothing here imports Bytemill.
"""

from .convolution import Conv, FloatConv
from .embedding import EmbeddingBag
from .gemm import GemmF16
from .pooling import AveragePool, MaxPool, SequencePool

__all__ = ["AveragePool", "Conv", "EmbeddingBag", "FloatConv", "GemmF16", "MaxPool", "SequencePool"]
