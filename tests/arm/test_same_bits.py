"""The whole package on three Arm CPUs must give the bits that it gives here. `make check-arm` runs this.

Inputs are made here. Each CPU reads, packs and runs them itself, and has seeds of its own.
"""

import itertools
import os
import pickle
import subprocess

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype

import bytemill
from tests.graph import row_cases
from tests.graph.networks import NETWORKS, quantized
from tests.graph.onnx_files import ints, normal
from tests.graph.test_edge_values import FLOATS, INTEGERS, edge_values
from tests.graph.test_elementwise import LENGTHS, SPECIAL, model_for
from tests.graph.test_narrowing import WIDE
from tests.graph.test_random_graphs import RandomGraph
from tests.layers import draws
from tests.layers.harness import assert_same_bits, check
from tests.photos.files import images, pngs, saved
from tests.products.harness import run_everywhere
from tests.text.texts import PASSAGES, QUERIES, TEXTS

from . import remote
from .system import CPUS, PYTHON, ROOT

UNARY = [
    "Exp",
    "Log",
    "Sigmoid",
    "Tanh",
    "Sqrt",
    "Relu",
    "LeakyRelu",
    "HardSwish",
    "Gelu",
    "Erf",
    "Sin",
    "Atan",
    "Softplus",
    "Round",
    "Floor",
    "Sign",
]
FOLDERS = sorted(path for path in ROOT.glob("tests/*/tiny_*/*") if path.is_dir())


class Arm:
    def __init__(self, isa):
        self.isa, self.number = isa, list(CPUS).index(isa)
        variables = os.environ | {"QEMU_CPU": CPUS[isa], "BYTEMILL_ISA": "", "BYTEMILL_THREADS": "2"}
        command = [PYTHON, "-m", remote.__name__]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables)

    def call(self, function, *arguments, **options):
        self.process.stdin.write(pickle.dumps((function, arguments, options)))
        self.process.stdin.flush()
        result, failure = pickle.load(self.process.stdout)
        assert not failure, failure
        return result

    def seeds(self, count):
        return range(self.number * count, (self.number + 1) * count)

    def agrees(self, name, model, *requests, its_own=None, **options):
        """`model` is ONNX or its bytes. Arm may have `its_own` file."""
        content = model if isinstance(model, bytes) else model.SerializeToString()
        theirs = self.call(remote.run_file, its_own or content, requests, **options)
        for outputs, expected in zip(theirs, remote.run_file(content, requests, **options), strict=True):
            for key in expected:
                assert_same_bits(outputs[key], expected[key], f"{key} of {name}")

    def agrees_on(self, body, feeds, precision=None, **weights):
        self.agrees(body, model_for(body, feeds, **weights), feeds, precision=precision)


@pytest.fixture(scope="module", params=[pytest.param(isa, marks=pytest.mark.xdist_group(isa)) for isa in CPUS])
def arm(request):
    started = Arm(request.param)
    with started.process:
        yield started


def test_each_cpu_is_found_to_have_its_own_instruction_sets(arm):
    assert arm.call(bytemill.available_isas) == ["portable", *list(CPUS)[: arm.number + 1]]
    assert arm.call(bytemill.isa) == arm.isa


def test_layers_give_the_references_bits_between_guard_pages(arm):
    counts = {"conv": 100, "conv_of_small_weights": 10, "float_conv": 15, "gemm": 15}
    for op, count in (counts | {"sequence_pool": 10, "max_pool": 15, "average_pool": 15}).items():
        for trial in map(getattr(draws, op), arm.seeds(count)):
            assert trial.expected is not None  # so that it is computed here, and goes along
            arm.call(check, trial)
            if "weight" in trial.arguments:
                assert_same_bits(arm.call(remote.unpacked, trial), remote.unpacked(trial), trial)


@pytest.mark.parametrize("format", ["float32", "float16", "int16"])
def test_products_of_every_tile(arm, format):
    sizes = np.float32([1, 0, 1e-40, 1e-20, 1, 1e19, 1e30] * 6)[:, None]
    for rows, columns, depth in zip(
        [*range(1, 10), 40], itertools.cycle([3, 7, 27, 45]), itertools.cycle([1, 37, 600])
    ):
        weights = normal(columns, depth).astype(np.float16 if format == "float16" else np.float32)
        operands = format, weights, normal(columns), normal(rows, depth) * sizes[:rows]
        assert_same_bits(arm.call(run_everywhere, *operands), run_everywhere(*operands))


def test_maps(arm):
    x = np.concatenate([np.linspace(-110, 95, 5001, dtype=np.float32), normal(2000, scale=0.3), SPECIAL])
    for op in UNARY:
        arm.agrees_on(f"y = {op}(x)", {"x": x})
    arm.agrees_on("s = Sigmoid(x)  y = Mul(x, s)", {"x": x})
    for op in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Pow"):
        arm.agrees_on(f"y = {op}(a, b)", {"a": x[-200:, None], "b": x[-131:]})
    for op, dtype in itertools.product(("Add", "Sub", "Mul", "Div"), ("int8", "int32", "int64", "float64")):
        arm.agrees_on(f"y = {op}(a, b)", {"a": edge_values(dtype)[:, None], "b": edge_values(dtype)})
    for dtype in [*FLOATS, *INTEGERS, "bool"]:
        arm.agrees_on(f"y = Cast<to={np_dtype_to_tensor_dtype(np.dtype(dtype))}>(x)", {"x": edge_values("float32")})
        arm.agrees_on("y = Cast<to=1>(x)", {"x": edge_values(dtype)})
    table = "d = DequantizeLinear(x, s)  t = Tanh(d)  y = QuantizeLinear(t, s)"
    arm.agrees_on(table, {"x": np.arange(256, dtype=np.uint8)}, s=np.float32(0.01))
    arm.agrees_on("y = QuantizeLinear(x, s, z)", {"x": x}, s=np.float32(0.3), z=np.int8(5))
    arm.agrees_on("y, s, z = DynamicQuantizeLinear(x)", {"x": normal(4099)})
    for width in LENGTHS:
        arm.agrees_on("y = Softmax(x)", {"x": normal(3, width, scale=20)})


def test_every_primitive(arm):
    feeds = {"x": normal(row_cases.ROWS, row_cases.ROWS), "other": normal(row_cases.ROWS, row_cases.ROWS, seed=1)}
    for body in row_cases.CASES[arm.number :: len(CPUS)]:  # the three sets share these kernels
        arm.agrees_on(body, feeds, **row_cases.WEIGHTS)


@pytest.mark.parametrize("precision", ["float32", "int16"])
def test_attention_over_several_blocks_of_keys(arm, precision):
    feeds = {"qkv": normal(650, 144), "offsets": ints(0, 1, 30, 650)}
    arm.agrees_on("y = bytemill.attention<heads=2>(qkv, offsets)", feeds, precision)


def test_random_graphs(arm):
    for seed in arm.seeds(30):
        graph = RandomGraph(seed)
        arm.agrees(seed, graph.model(free=seed % 2), {"x": normal(*graph.shape)})


@pytest.mark.parametrize("name", NETWORKS | WIDE)
def test_networks(arm, name, tmp_path):
    make, shape = (NETWORKS | WIDE)[name]
    feeds = {"x": normal(3, *shape)}
    for precision in ("float32", "int16"):
        arm.agrees(precision, make(), feeds, precision=precision)
    for form in ("qdq-unsigned-per-channel", "dynamic-unsigned") if name in NETWORKS else ():
        arm.agrees(form, quantized(make(), form, feeds["x"], tmp_path), feeds)


def requests_for(content):
    names = [spec.name for spec in remote.load(content).inputs]
    if "query" in names:
        return [{"query": QUERIES[-8:], "text": PASSAGES[-8:]}]
    photos = [*pngs(), saved(images()[0], "JPEG")]
    return [{name: {"text": TEXTS[::5], "image": photos}[name]} for name in names]


def test_text_and_image_models_that_each_machine_converted_itself(arm):
    for index, folder in list(enumerate(FOLDERS))[arm.number :: len(CPUS)]:
        precisions = (
            ["int16", "float32", "float16"] if "photos" in folder.parts else ["int8", "int16", "int8", "float16"]
        )
        precision = None if "tiny_static" in folder.parts else precisions[index // len(CPUS) % len(precisions)]
        content, its_own = remote.convert(folder, precision), arm.call(remote.convert, folder, precision)
        arm.agrees(f"{folder.name} in {precision}", content, *requests_for(content), its_own=its_own, truncate=True)
