"""Run one packed product on every instruction set, between guard pages."""

import numpy as np

import bytemill
from bytemill._native import ffi, lib
from bytemill.binding.packed import ProductShape, Weights
from bytemill.binding.product_forms import Epilogue
from bytemill.binding.products import pack_product, plan_product
from bytemill.binding.window import Window
from tests.layers.guarded import Guarded, read_only_copy
from tests.layers.harness import assert_same_bits, using

NO_WINDOW, PLAIN = Window(), Epilogue()


def run_guarded(plan, inputs, edge):
    """With a guard page at that edge of each tensor, on scratch that is dirty and no larger than the plan asks for."""
    output = Guarded(plan.output_shape, np.float32, edge)
    scratch = Guarded([plan.scratch_bytes], np.uint8, "end", alignment=64)
    arrays = [*(read_only_copy(x, edge) for x in inputs), output.array, scratch.array]
    *sources, y, spare = (ffi.cast("void *", x.ctypes.data) for x in arrays)
    assert lib.bm_plan_run(plan.handle, sources, y, spare) == lib.BM_OK
    assert output.margins_are_untouched() and scratch.margins_are_untouched()
    return output.array.copy()


def run_everywhere(format, weights, bias, *inputs, window=NO_WINDOW, groups=1, epilogue=PLAIN, **options):
    """The result, which must have the same bits on each instruction set, with 1 and 3 threads."""
    weights = weights if isinstance(weights, Weights) else Weights(weights)
    shape, results = ProductShape.of(weights.shape, window, groups), []
    for threads, edge in ((1, "start"), (3, "end")):
        for isa in bytemill.available_isas():
            with using(isa, threads):
                packed = pack_product(weights, bias, shape, format, **options)
                plan = plan_product(packed, window, epilogue, [x.shape for x in inputs])
                results.append(run_guarded(plan, inputs, edge))
            assert_same_bits(results[-1], results[0], f"{packed.kernel_name} with {threads} threads")
    return results[0]
