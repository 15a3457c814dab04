"""NumPy: its BLAS on float32 weights, and `reduceat` for sequences."""

import numpy as np

from ..kernels.cases import Case, GemmCase, SequenceCase
from ..timing import Contender


def contender(name: str, case: Case, threads: int) -> Contender | None:
    if isinstance(case, GemmCase):
        a, weight = case.inputs[0], case.arguments["weight"].astype(np.float32)
        return Contender(lambda: a @ weight)
    if isinstance(case, SequenceCase):
        x, starts, factors = case.inputs[0], case.inputs[1][:-1], case.row_weights()[:, None]
        return Contender(lambda: np.add.reduceat(x, starts) * factors)
    return None
