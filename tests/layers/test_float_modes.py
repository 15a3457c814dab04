"""The caller's rounding and flush-to-zero modes change nothing, and are left as they were."""

import platform

import numpy as np
import pytest

from . import trials
from .float_modes import MODES, current_mode, float_mode
from .harness import assert_same_bits
from .processes import in_a_fork
from .trials import LARGE

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="sets the modes in x86's MXCSR"),
    pytest.mark.parametrize("mode", MODES),
]


def subnormal(trial):
    return trial.fed(*(x * np.float32(1e-41) if x.dtype == np.float32 else x for x in trial.inputs))


TRIALS = LARGE | {
    "subnormal_gemm": subnormal(LARGE["gemm"].changed(bias=None)),
    "subnormal_weights": trials.gemm(3, 20, 30, weight_dtype="float32", alpha=1e-6, bias=None),
    "subnormal_float_conv": subnormal(LARGE["float_depthwise"].changed(bias=None)),
    "subnormal_scale": LARGE["pointwise"].changed(input_scale=1e-39, bias=None),
    "subnormal_sequences": subnormal(LARGE["sequence_pool"].changed(pad_value=1e-42)),
    "subnormal_maximum": subnormal(LARGE["max_pool"]),
    "subnormal_average": subnormal(LARGE["average_pool"]),
    "listed_scales": trials.conv(
        (9, 20), 3, (), weight_scale=[0.1, 0.7, 0.3], output_dtype="float32", clamp=(-99.9, 0.1)
    ),
    "wide_bias": trials.conv((9, 20), 3, (), bias=np.full(3, 2**31 - 5, np.int32), output_dtype="float32"),
}


@pytest.mark.parametrize("trial", TRIALS.values(), ids=TRIALS)
def test_building_and_calling_under_another_mode(isa, mode, trial):
    with float_mode(mode):
        y = trial.build()(*trial.inputs)
        assert current_mode() == MODES[mode]
    assert_same_bits(y, trial.expected)


def test_workers_do_not_inherit_the_mode_of_the_thread_that_starts_them(isa, mode):
    trial = TRIALS["subnormal_gemm"]
    layer, expected = trial.build(), trial.expected

    def start_the_pool_and_use_it():
        with float_mode(mode):
            answers = [layer(*trial.inputs) for _ in range(10)]
        for y in answers:
            assert_same_bits(y, expected)

    in_a_fork(start_the_pool_and_use_it)
