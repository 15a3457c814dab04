"""Older x86 CPUs under emulation, and the portable path on aarch64."""

import itertools
import platform
import sys

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype

from bytemill.binding.packed import ProductShape, Weights
from bytemill.binding.product_forms import Epilogue
from bytemill.binding.products import pack_product, plan_product
from bytemill.binding.window import Window
from tests.graph import row_cases
from tests.graph.onnx_files import ints, normal
from tests.graph.test_edge_values import FLOATS, INTEGERS, edge_values
from tests.graph.test_elementwise import LENGTHS, SPECIAL, model_for
from tests.layers import draws
from tests.layers.harness import using
from tests.layers.trials import LARGE
from tests.programs import find_program

from .builds import HERE, build, run
from .replay import check_in, layer_job, model_job, plan_job

pytestmark = [pytest.mark.timeout(600), pytest.mark.skipif(platform.machine() != "x86_64", reason="starts from x86-64")]

UNARY = ["Exp", "Sigmoid", "Tanh", "Sqrt", "Relu", "LeakyRelu", "HardSwish", "Gelu"]


@pytest.mark.parametrize(("cpu", "best_isa"), [("Haswell", "avx2"), ("Nehalem", "portable")])
def test_every_operator_on_an_older_cpu(cpu, best_isa):
    emulated = [find_program("qemu-x86_64"), "-cpu", cpu, sys.executable]
    # A BLAS core named for the real CPU would crash NumPy on the emulated one.
    printed = run(*emulated, "-m", "tests.native.older_cpu", best_isa, BYTEMILL_ISA="", OPENBLAS_CORETYPE=cpu)
    assert "gave the reference's bits" in printed


@pytest.fixture(scope="module")
def aarch64():
    """The command that runs replay.c there. A warning fails the build."""
    compiler, emulator = find_program("aarch64-linux-gnu-gcc"), find_program("qemu-aarch64")
    folder = build("aarch64", "--cross-file", HERE / "aarch64.ini", "-Dpython=false", "-Dwerror=true")
    run(sys.executable, "native/runtime/program/write_planners.py", "native/include/bytemill.h", folder / "planners.c")
    # Linking all of it shows any x86 kernel that the other code still names.
    whole = ["-Wl,--whole-archive", folder / "native" / "libbytemill.a", "-Wl,--no-whole-archive"]
    sources = HERE / "replay.c", folder / "planners.c"
    run(compiler, "-static", "-Inative/include", *sources, *whole, "-lm", "-o", folder / "replay")
    return [emulator, folder / "replay"]


def test_layers_give_the_same_bits_on_aarch64(aarch64):
    ops = draws.conv, draws.float_conv, draws.gemm, draws.sequence_pool, draws.max_pool, draws.average_pool
    trials = [*LARGE.values(), *(op(seed) for op in ops for seed in range(25))]
    check_in(aarch64, list(map(layer_job, trials)))


def graph_job(body, feeds, **weights):
    return model_job(body, model_for(body, feeds, **weights), feeds)


def test_maps_give_the_same_bits_on_aarch64(aarch64):
    x = np.concatenate([np.linspace(-110, 95, 5001, dtype=np.float32), normal(2000, scale=0.3), SPECIAL])
    jobs = [graph_job(f"y = {op}(x)", {"x": x}) for op in UNARY]
    jobs.append(graph_job("s = Sigmoid(x)  y = Mul(x, s)", {"x": x}))
    for op in ("Add", "Sub", "Mul", "Div", "Min", "Max"):
        jobs.append(graph_job(f"y = {op}(a, b)", {"a": x[-200:, None], "b": x[-131:]}))
    for op, dtype in itertools.product(("Add", "Sub", "Mul", "Div"), ("int8", "int32", "int64", "float64")):
        jobs.append(graph_job(f"y = {op}(a, b)", {"a": edge_values(dtype)[:, None], "b": edge_values(dtype)}))
    for dtype in [*FLOATS, *INTEGERS, "bool"]:
        cast = f"y = Cast<to={np_dtype_to_tensor_dtype(np.dtype(dtype))}>(x)"
        jobs.append(graph_job(cast, {"x": edge_values("float32")}))
        jobs.append(graph_job("y = Cast<to=1>(x)", {"x": edge_values(dtype)}))
    table = "d = DequantizeLinear(x, s)  t = Tanh(d)  y = QuantizeLinear(t, s)"
    jobs.append(graph_job(table, {"x": np.arange(256, dtype=np.uint8)}, s=np.float32(0.01)))
    jobs.append(graph_job("y = QuantizeLinear(x, s, z)", {"x": x}, s=np.float32(0.3), z=np.int8(5)))
    check_in(aarch64, jobs)


def test_reductions_and_moves_give_the_same_bits_on_aarch64(aarch64):
    jobs = [graph_job("y = Softmax(x)", {"x": normal(3, width, scale=20)}) for width in LENGTHS]
    jobs += [
        graph_job("y = MatMul(a, b)", {"a": normal(2, 1, 11, 37), "b": normal(3, 37, 19)}),
        graph_job("y, s, z = DynamicQuantizeLinear(x)", {"x": normal(4099)}),
        graph_job("y = Transpose<perm=[0,2,3,1]>(x)", {"x": normal(2, 3, 19, 23)}),
        graph_job("y = Gather(x, i)", {"x": normal(9, 5), "i": ints(8, -9, 3)}),
    ]
    check_in(aarch64, jobs)


def test_every_primitive_gives_the_same_bits_on_aarch64(aarch64):
    rows = row_cases.ROWS
    feeds = {"x": normal(rows, rows), "other": normal(rows, rows, seed=1)}
    check_in(aarch64, [graph_job(body, feeds, **row_cases.WEIGHTS) for body in row_cases.CASES])


def test_an_encoder_layer_gives_the_same_bits_on_aarch64(aarch64):
    body = """
        qkv = bytemill.dynamic_dense<rotation=16>(x, w, scale)
        a = bytemill.attention<heads=2>(qkv, offsets)  g = Gelu(a)  r = Add(g, x)  y = LayerNormalization(r, gain)
    """
    weights = {"w": normal(144, 48, scale=30).astype(np.int8), "scale": np.full(144, 0.001, np.float32)}
    feeds = {"x": normal(41, 48), "offsets": ints(0, 1, 30, 41)}
    check_in(aarch64, [graph_job(body, feeds, gain=normal(48), **weights)])


def int16_job(x, weights, window, **options):
    with using("portable"):
        shape = ProductShape.of(weights.shape, window)
        packed = pack_product(Weights(weights), normal(len(weights)), shape, "int16", **options)
        plan = plan_product(packed, window, Epilogue(), [x.shape])
    return plan_job(packed.kernel_name, plan, [x], plan.run_once([x]))


def test_int16_gives_the_same_bits_on_aarch64(aarch64):
    sizes = np.float32([0, 1e-40, 1e-20, 1, 1, 1e19, 1e30])[:, None]
    jobs = [int16_job(normal(7, depth) * sizes, normal(19, depth), Window()) for depth in (1, 37, 1100)]
    image, weights, window = normal(2, 9, 7, 20), normal(21, 20, 3, 3), Window((3, 3), (1, 1), (1, 1, 1, 1), (1, 1))
    jobs += [int16_job(image, weights, window), *(int16_job(image, weights, window, patch=n) for n in (2, 4))]
    body, feeds = (
        "y = bytemill.attention<heads=2>(qkv, offsets)",
        {"qkv": normal(101, 144), "offsets": ints(0, 1, 30, 101)},
    )
    jobs.append(model_job(body, model_for(body, feeds), feeds, precision="int16"))
    check_in(aarch64, jobs)
