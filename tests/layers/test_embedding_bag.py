"""EmbeddingBag."""

import numpy as np
import onnx
import pytest

import bytemill
from bytemill.runtime import PackedCache

from . import reference
from .guarded import Guarded, read_only_copy
from .harness import Trial, assert_same_bits, refused, using
from .values import seeded, signed_zeros, tensor, with_edge_floats

FORMATS = {"float32": ("float32", None), "float16": ("float16", None), "8": ("float32", 8), "4": ("float16", 4)}
each_format = pytest.mark.parametrize("rows", FORMATS)
each_mode = pytest.mark.parametrize("mode", ["sum", "average", "max"])


def bags(rows, mode, width, lengths=(2, 0, 5, 1), weighted=False):
    """The indices name the first and the last row, so a read past either end of the table meets a guard page."""
    rng, (dtype, bits) = seeded(rows, mode, width), FORMATS[rows]
    indices = rng.integers(7, size=sum(lengths))
    indices[:2] = [0, 6][: len(indices)]
    weights = [tensor(rng, "float32", len(indices))] * weighted
    arguments = {"weight": tensor(rng, dtype, (7, width)), "mode": mode, "bits": bits, "weighted": weighted}
    return Trial("EmbeddingBag", arguments, (indices, np.cumsum([0, *lengths]), *weights))


def check(trial):
    built = trial.build()
    for threads, edge in ((1, "start"), (3, "end")):
        table, *inputs = (read_only_copy(x, edge) for x in (built.packed, *trial.inputs))
        for isa in bytemill.available_isas():
            output = Guarded(trial.expected.shape, np.float32, edge)
            with using(isa, threads):
                bytemill.EmbeddingBag.from_packed(built.arguments, table)(*inputs, out=output.array)
            assert_same_bits(output.array, trial.expected, f"{isa} with {threads} threads: {trial}")
            assert output.margins_are_untouched()


@each_format
@each_mode
def test_every_width(rows, mode):
    for width in (*range(1, 10), *(tile + step for tile in (16, 32, 48, 64, 96, 128, 256) for step in (-1, 0, 1))):
        check(bags(rows, mode, width, weighted=width % 3 == 0))


@each_format
@pytest.mark.parametrize("lengths", [[], [0], [0, 0, 3, 0], [1] * 300, [400, 0, 300, 1]], ids=len)
def test_unusual_bags(rows, lengths):
    check(bags(rows, "average", 150, lengths, weighted=True))


@each_mode
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_values_that_are_not_ordinary_numbers(mode, dtype):
    rng, trial = seeded(mode), bags(dtype, mode, 37, weighted=True)
    table = trial.arguments["weight"]
    check(trial.changed(weight=with_edge_floats(rng, table, share=0.3)))
    check(trial.changed(weight=signed_zeros(rng, table.shape).astype(dtype)).fed(*trial.inputs[:2]))
    check(trial.fed(*trial.inputs[:2], with_edge_floats(rng, trial.inputs[2], share=0.5)))


@pytest.mark.parametrize("bits", [8, 4])
def test_quantized_values_lie_within_half_a_step(bits):
    table = tensor(seeded(bits), "float32", (9000, 33))
    table[0], table[1], table[2] = 0, 0.1, table[2] * np.float32(1e-42)
    values = bytemill.EmbeddingBag(table, bits=bits).unpack()
    assert_same_bits(values, reference.EmbeddingBag(table, bits=bits).unpack())
    rounding = 2**-10 * np.abs(table).max(1) + 2**-24  # of a float16 scale and bias
    assert (np.abs(values - table).max(1) <= np.ptp(table, axis=1) / (2**bits - 1) / 2 + 2 * rounding).all()


def test_rows_that_are_already_quantized():
    parameters = np.float16([0.5, -1]).view(np.uint8)
    table = np.array([[0x21, 0x0F, *parameters]], np.uint8)
    assert bytemill.EmbeddingBag(table, bits=4, width=3).unpack().tolist() == [[-0.5, 0, 6.5]]


def test_the_layer_keeps_its_own_table_and_takes_any_layout():
    trial = bags("float32", "sum", 9, weighted=True)
    table = np.asfortranarray(trial.arguments["weight"])
    layer = bytemill.EmbeddingBag(table)
    table[...] = layer.unpack()[...] = 0
    indices, offsets, weights = (np.repeat(x, 2)[::2] for x in trial.inputs)
    assert_same_bits(layer(indices.astype(np.int32), offsets.astype(np.int32), weights), trial.expected)


@each_format
@pytest.mark.parametrize("weighted", [False, True])
def test_a_saved_layer_keeps_its_size_and_its_answer_and_is_mapped(rows, weighted, tmp_path):
    trial = bags(rows, "average", 1001, weighted=weighted)
    layer = trial.build()
    layer.save(path := tmp_path / "bag.onnx")
    onnx.checker.check_model(path)
    assert path.stat().st_size < layer.packed_bytes + 500
    feeds = {spec.name: x for spec, x in zip(layer.inputs, trial.inputs, strict=True)}
    for from_cache in (False, True):
        model = bytemill.load(path, PackedCache(tmp_path / "cache"))
        assert (model.from_cache, model.packed_bytes) == (from_cache, layer.packed_bytes)
        assert model.batching == (None if weighted else "sequences")
        assert_same_bits(model.run(feeds)["y"], trial.expected)
        assert_same_bits(model.run(feeds | {"indices": feeds["indices"].astype(np.int32)})["y"], trial.expected)


@pytest.mark.parametrize("index", [-1, 7, 2**62, -(2**63), 2**63 - 1])
@pytest.mark.parametrize("width", [5, 300])
def test_an_index_out_of_range_is_refused_with_its_position(isa, index, width):
    trial = bags("8", "sum", width, [500] * 8)
    indices, offsets = trial.inputs
    indices[[3001, 3900]] = index
    with using(threads=3), refused(rf"indices\[3001\] is {index}", "0 to 6"):
        trial.build()(indices, offsets)


TABLE = np.ones((3, 4), np.float32)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (([0, 1], [0, 1]), "offsets run from 0 to 1.*indices, 2"),
        (([0, 1], [1, 2]), "offsets run from 1"),
        (([0, 1], [0, 9, 2]), "never decrease"),
        (([0], np.int64([])), "offsets is empty"),
        (([[0]], [0, 1]), "indices has shape"),
        (([0.0], [0, 1]), "indices is float64"),
        (([0], [0, 1], np.float32([1, 2])), "weights has shape"),
        (([0], [0, 1], [1.0]), "weights is float64"),
    ],
)
def test_refused_calls(inputs, words):
    with refused(words):
        bytemill.EmbeddingBag(TABLE)(*map(np.asarray, inputs))


@pytest.mark.parametrize(
    ("weight", "arguments", "words"),
    [
        (TABLE, {"mode": "mean"}, "mode is 'mean'.*average"),
        (TABLE, {"bits": 16}, "bits is 16"),
        (TABLE, {"bits": [8]}, "bits is"),
        (TABLE, {"width": 4}, "needs bits"),
        (TABLE[0], {}, "weight is float32.4"),
        (TABLE[:0], {}, "neither axis empty"),
        (TABLE.astype(np.float64), {}, "float32 or float16"),
        (TABLE.astype(np.uint8), {"bits": 8, "width": 4}, r"\[rows, 12\]"),
        (np.float32([[0, 1], [0, np.nan]]), {"bits": 8}, r"weight\[1\]"),
        (np.float32([[-3e38, 3e38]]), {"bits": 8}, "finite in float32"),
        (np.float32([[-1e5, 0]]), {"bits": 4}, "finite in float16"),
    ],
)
def test_refused_arguments(weight, arguments, words):
    with refused(words):
        bytemill.EmbeddingBag(weight, **arguments)
