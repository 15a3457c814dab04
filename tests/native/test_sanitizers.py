"""The C code under AddressSanitizer, UndefinedBehaviorSanitizer and ThreadSanitizer.

The sanitized build also emulates the wider instruction sets, so it is where their tiles are tested on any CPU.
"""

import os
import platform
import sys

import pytest

from tests.programs import find_program

from . import emulated
from .builds import compile_stress_test, run

pytestmark = [pytest.mark.timeout(900), pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's runtime")]

# These reach every kernel. BYTEMILL_TEST_SANITIZED=tests/layers runs all of the layers' tests, in several minutes.
TESTS = os.environ.get("BYTEMILL_TEST_SANITIZED", "").split() or [
    "tests/layers/test_random.py",
    "tests/layers/test_cases.py",
    "tests/layers/test_conv_balance.py",
    "tests/layers/test_conv_winograd.py::test_channel_counts",
    "tests/layers/test_embedding_bag.py",
    "tests/layers/test_refused_inputs.py",
    "tests/layers/test_stored.py::test_unpack_gives_the_weights_in_the_layout_given",
    "tests/layers/test_threads.py::test_any_number_of_threads_gives_the_same_bits",
    "tests/runtime/test_sizes.py",
    "tests/runtime/test_planning.py",
    "tests/graph/test_attention.py",
    "tests/graph/test_bags.py",
    "tests/graph/test_changing_inputs.py",
    "tests/graph/test_conv_fusion.py",
    "tests/graph/test_float_winograd.py",
    "tests/graph/test_recurrent.py",
    "tests/graph/test_selections.py",
    "tests/graph/test_loops.py::test_a_loop_agrees_with_onnx_runtime",
    "tests/graph/test_loops.py::test_a_loop_goes_on_after_forgetting_what_it_had_bound",
    "tests/graph/test_damaged_nodes.py",
    "tests/graph/test_softmax.py",
    "tests/graph/test_dynamic_dense.py",
    "tests/graph/test_edge_values.py",
    "tests/graph/test_elementwise.py",
    "tests/graph/test_onnx_node_tests.py",
    "tests/text/test_unigram.py",
    "tests/text/test_word_pieces.py",
    "tests/products",
    "tests/encoders",
    "tests/vision",
]


@pytest.fixture(scope="module")
def sanitized():
    return emulated.sanitized()


def test_a_stray_write_is_caught(sanitized):
    """Proves that the sanitized build is the one imported."""
    program = """
import bytemill, numpy as np
from bytemill._native import ffi, lib
layer, x = bytemill.MaxPool([1]), np.zeros((1, 9, 64), np.float32)
plan, short = layer.plan(x.shape), np.empty(x.nbytes - 64, np.uint8)
lib.bm_plan_call(plan.handle, ffi.from_buffer(x), ffi.NULL, ffi.from_buffer(short))
"""
    with pytest.raises(AssertionError, match="AddressSanitizer: heap-buffer-overflow"):
        run(sys.executable, "-c", program, BYTEMILL_ISA="portable", **sanitized)


@pytest.mark.parametrize(("read", "written"), [(0, 64), (64, 0)])
def test_a_stray_access_within_the_arena_is_caught(sanitized, read, written):
    """The second of two steps is given a shorter input or output than its plan uses."""
    program = f"""
import bytemill, numpy as np
from bytemill.binding.plan import aligned_bytes
from bytemill.binding.program import Buffer, Operand, Program, Room, Step, pointer_to
from bytemill.binding.sizes import Trace
x = np.zeros((1, 9, 64), np.float32)
plan = bytemill.MaxPool([1]).plan(x.shape)
for read, written in (0, 0), ({read}, {written}):
    first = Step("", plan, [Operand(Buffer(1), 0, x.nbytes)], Operand(Room(0), 0, x.nbytes))
    second = Step("", plan, [Operand(Room(0), 0, x.nbytes - read)], Operand(Room(1), 0, x.nbytes - written))
    binding = Program.of(Trace(), [first, second], []).bind([])
    binding.run([pointer_to(aligned_bytes(binding.arena_bytes)), pointer_to(x)])
    print("ran in full", flush=True)
"""
    with pytest.raises(AssertionError, match=r"(?s)ran in full\n.*AddressSanitizer: use-after-poison"):
        run(sys.executable, "-c", program, BYTEMILL_ISA="portable", **sanitized)


def test_every_instruction_set_is_available(sanitized):
    printed = run(sys.executable, "-c", "import bytemill; print(*bytemill.available_isas())", **sanitized)
    assert set(printed.split()) >= {"portable", *emulated.EMULATED}


def test_no_memory_fault_or_undefined_behaviour(sanitized):
    # A sanitizer writes its report straight to the file descriptor, which pytest must leave alone.
    run(sys.executable, "-m", "pytest", "-q", "-x", "--capture=sys", *TESTS, BYTEMILL_TEST_SWEEPS=0.2, **sanitized)


def test_no_data_race_in_the_thread_pool(tmp_path):
    program = compile_stress_test(find_program("gcc"), tmp_path / "stress", "-fsanitize=thread")
    # ThreadSanitizer cannot start under the address randomization of newer kernels.
    printed = run(find_program("setarch"), platform.machine(), "--addr-no-randomize", program)
    assert "ThreadSanitizer" not in printed and "The thread pool ran" in printed
