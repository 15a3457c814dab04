"""One input on each of Bytemill's instruction sets, beside the peers, against the exact answer.

Run it with `--isa avx2`, as `make exactness` does. Without VNNI the peers add pairs of byte products in 16 bits, which
saturates on full-range values.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import bytemill
from bytemill.tensors import Array

from .kernels.suites import conv
from .peers import contenders_for
from .report import Table
from .settings import Settings


def comparison(y: Array, exact: Array) -> dict[str, str]:
    error = np.abs(y.astype(np.int16) - exact)
    return {
        "SHA-256": hashlib.sha256(y.tobytes()).hexdigest()[:12],
        "Outputs that differ": str(np.count_nonzero(error)),
        "By more than 1": str(np.count_nonzero(error > 1)),
        "Largest error": str(error.max()),
    }


def run(settings: Settings) -> Iterator[Table]:
    case, isas = conv("", 28, 128, 128, 3), tuple(bytemill.available_isas())
    note = f"The {case.expected.size} uint8 outputs of one convolution, {case.name}, on full-range values."
    table = Table("exactness", note)
    table.add({"Computed by": "exact arithmetic", **comparison(case.expected, case.expected)})
    for name, contender in contenders_for(case, replace(settings, peers=(*isas, *settings.peers))).items():
        y = contender.result()
        if name in isas and not case.is_right(y):
            raise SystemExit(f"Bytemill's result is wrong on {name}")
        label = f"bytemill, {name}" if name in isas else f"{name}, {bytemill.isa()}"
        table.add({"Computed by": label, **comparison(y, case.expected)})
    yield table
