"""Weights and whole layers survive packing, saving and mapping back."""

import numpy as np
import onnx
import pytest

import bytemill

from . import draws, reference
from .guarded import read_only_copy
from .harness import assert_same_bits, refused, using
from .trials import SMALL

DRAWN = {"conv": 60, "float_conv": 15, "gemm": 15, "sequence_pool": 6, "max_pool": 6, "average_pool": 10}
TRIALS = SMALL | {f"{op}-{seed}": getattr(draws, op)(seed) for op in DRAWN for seed in range(DRAWN[op])}
WEIGHTED = {name: trial for name, trial in TRIALS.items() if "weight" in trial.arguments}
each_layer = pytest.mark.parametrize("trial", TRIALS.values(), ids=TRIALS)
each_packed_layer = pytest.mark.parametrize(
    "trial", [SMALL[name] for name in SMALL if name in WEIGHTED], ids=lambda t: t.kind
)


@pytest.mark.parametrize("trial", WEIGHTED.values(), ids=WEIGHTED)
def test_unpack_gives_the_weights_in_the_layout_given(trial):
    weight = reference.GemmF16(**trial.arguments).unpack() if trial.kind == "GemmF16" else trial.arguments["weight"]
    for isa in bytemill.available_isas():
        with using(isa):
            layer = trial.build()
        layer.unpack()[...] = 0
        assert_same_bits(layer.unpack(), weight, f"{layer.kernel_name}: {trial}")


@each_layer
def test_a_saved_layer_loads_with_the_same_answer(trial, tmp_path):
    layer = trial.build()
    layer.save(tmp_path / "layer.onnx")
    feeds = {spec.name: x for spec, x in zip(layer.inputs, trial.inputs, strict=True)}
    assert_same_bits(bytemill.load(tmp_path / "layer.onnx").run(feeds)["y"], trial.expected, trial)


@pytest.mark.parametrize("trial", SMALL.values(), ids=SMALL)
def test_the_file_is_one_valid_node_and_the_same_from_every_instruction_set(trial, tmp_path):
    for isa in bytemill.available_isas():
        with using(isa):
            trial.build().save(str(tmp_path / isa))
    (content,) = {path.read_bytes() for path in tmp_path.iterdir()}
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model)
    names = {"GemmF16": ["a", "c"], "SequencePool": ["x", "offsets"]}.get(trial.kind, ["x", "residual"])
    assert [node.domain for node in model.graph.node] == ["bytemill"]
    assert {opset.domain: opset.version for opset in model.opset_import}["bytemill"] == 1
    assert [value.name for value in model.graph.input] == names[: len(trial.inputs)]
    assert [value.name for value in model.graph.output] == ["y"]


@each_layer
def test_packed_bytes_run_in_place_from_read_only_memory(trial):
    for isa in bytemill.available_isas():
        with using(isa):
            built = trial.build()
            moved = None if built.packed is None else read_only_copy(built.packed, "end", alignment=64)
            layer = type(built).from_packed(built.arguments, moved)
        assert_same_bits(layer(*trial.inputs), trial.expected, f"{layer.kernel_name}: {trial}")
        if moved is not None:
            assert np.shares_memory(layer.packed, moved)
            assert layer.packed_bytes == moved.nbytes
            assert_same_bits(layer.unpack(), built.unpack())


@each_packed_layer
def test_packing_leaves_no_byte_to_chance(isa, trial):
    first = trial.build().packed.tobytes()
    np.full(len(first) + 64, 0xFF, np.uint8)  # dirties the block that the allocator hands out next
    assert trial.build().packed.tobytes() == first


@each_packed_layer
def test_damaged_packed_bytes_are_refused(isa, trial):
    layer = trial.build()
    foreign = SMALL["gemm" if trial.kind == "Conv" else "dense"].build().packed
    for packed in (layer.packed[:0], layer.packed[:10], layer.packed[:-64], np.zeros_like(layer.packed), foreign):
        with refused("packed"):
            type(layer).from_packed(layer.arguments, read_only_copy(packed, "end", alignment=64))


@each_packed_layer
def test_bytes_packed_for_another_instruction_set_are_refused_or_right(isa, trial):
    for other in bytemill.available_isas():
        with using(other):
            built = trial.build()
        try:
            layer = type(built).from_packed(built.arguments, built.packed)
        except bytemill.InvalidArgument:
            assert other != isa
        else:
            assert_same_bits(layer(*trial.inputs), trial.expected)


@each_packed_layer
def test_the_kernel_is_named_after_the_instruction_set(isa, trial):
    arm = "neon" if "neon" in bytemill.available_isas() else "portable"  # where it is only emulated
    floats_use = {"avx512vnni": "avx512", "avxvnni": "avx2", "neondot": arm, "neoni8mm": arm}.get(isa, isa)
    assert trial.build().kernel_name.endswith(isa if trial.kind == "Conv" else floats_use)
