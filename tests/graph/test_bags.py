"""Embedding bags within a network: PyTorch's loops, and lookups in tables that are quantized."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest

import bytemill
from bytemill.graph.onnx.subgraphs import nodes_in, running_order
from tests.graph.onnx_files import actions, assert_agrees, ints, load, model_of, normal, run_everywhere, run_onnxruntime

FOLDER = Path(__file__).with_name("bag_exports")
EXPORTS = ["fixed", "free", "torchscript_fixed", "torchscript_free"]


def request(name):
    with np.load(FOLDER / "answers.npz") as arrays:
        return {key.split(".")[1]: arrays[key] for key in arrays if key.startswith(name)}


def only(export, output, *inputs):
    model = onnx.load(FOLDER / f"{export}.onnx")
    for entries, names in ((model.graph.output, [output]), (model.graph.input, inputs)):
        for entry in [entry for entry in entries if entry.name not in names]:
            entries.remove(entry)
    needed = running_order(model.graph)
    for node in [node for node in model.graph.node if node not in needed]:
        model.graph.node.remove(node)
    return model


@pytest.mark.parametrize("export", EXPORTS)
def test_exports_give_pytorchs_answers(export):
    model = bytemill.load(FOLDER / f"{export}.onnx")
    for tensors in map(request, ["first", "second"] if export.endswith("free") else ["first"]):
        feeds = {spec.name: tensors[spec.name] for spec in model.inputs}
        for name, y in model.run(feeds).items():
            np.testing.assert_allclose(y, tensors[name], atol=1e-6, strict=True, err_msg=name)
        assert sum("embedding_bag" in action for action in actions(model, feeds)) >= 10
    assert not model._planner.pinned_at


@pytest.mark.parametrize("export", ["free", "torchscript_free"])
def test_bags_of_one_length_are_one_step_and_requests_can_merge(export):
    model = load(only(export, "grid_mean", "grid"))
    assert actions(model, {"grid": ints(1, 2)[None]}) == ["embedding_bag average of float32 rows"]
    assert model.batching == "rows"


@pytest.mark.parametrize("export", ["free", "torchscript_free"])
def test_bad_indices_and_offsets_are_refused(export):
    model = load(only(export, "starts_sum", "indices", "starts"))
    with pytest.raises(bytemill.InvalidArgument, match=r"indices\[1\] is 11; it must be from -11 to 10"):
        model.run({"indices": ints(-11, 11), "starts": ints(0)})
    with pytest.raises(bytemill.InvalidArgument, match="never decrease"):
        model.run({"indices": ints(1, 2), "starts": ints(0, 5)})


@pytest.mark.parametrize("export", ["free", "torchscript_free"])
@pytest.mark.parametrize("reduction", ["ReduceL1", "ReduceSum"])
def test_another_loop_is_not_taken_for_a_bag(export, reduction):
    model = only(export, "starts_sum", "indices", "starts")
    for loop in (node for node in model.graph.node if node.op_type == "Loop"):
        for node in nodes_in(loop.attribute[0].g.node):
            node.op_type = reduction if node.op_type == "ReduceSum" else node.op_type
    loaded = assert_agrees(model, {"indices": ints(1, 2, 7, 4, 4), "starts": ints(0, 3, 3)})
    assert ("repeat" in actions(loaded)) == (reduction == "ReduceL1")


def test_a_loop_that_stops_early_is_refused():
    model = only("torchscript_free", "starts_sum", "indices", "starts")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.int64(2), "two"))
    next(node for node in model.graph.node if node.output == ["starts_sum"]).input[0] = "two"
    with pytest.raises(bytemill.UnsupportedModel, match="each bag once"):
        load(model)


@pytest.mark.parametrize("export", ["free", "torchscript_free"])
def test_a_loop_with_a_rewired_input_is_refused_or_agrees_with_onnxruntime(export):
    feeds, agreed, refused = {"indices": ints(1, 2, 7, 4, 4), "starts": ints(0, 3)}, 0, 0
    for seed in range(30):
        draw, model = random.Random(seed), only(export, "starts_mean", "indices", "starts")
        nodes = [node for node in nodes_in(model.graph.node) if node.input]
        node = draw.choice(nodes)
        index = draw.randrange(len(node.input))
        node.input[index] = draw.choice(["", node.input[index], *draw.choice(nodes).output])
        try:
            outputs = load(model).run(feeds)
        except (bytemill.UnsupportedModel, bytemill.InvalidArgument):
            refused += 1
        else:
            try:
                expected = run_onnxruntime(model, feeds)
            except Exception:  # it also checks the nodes that the answer does not depend on
                expected = run_onnxruntime(only(export, "starts_mean", "indices", "starts"), feeds)
            np.testing.assert_allclose(outputs["starts_mean"], expected["starts_mean"], atol=1e-6)
            agreed += 1
    assert agreed >= 5 and refused >= 5


@pytest.mark.parametrize("name", [b"starts_sum", b"indices"])
def test_a_loop_with_a_name_that_is_not_text_is_refused(name, tmp_path):
    content = only("torchscript_free", "starts_sum", "indices", "starts").SerializeToString()
    (path := tmp_path / "model.onnx").write_bytes(content.replace(name, b"\xff" + name[1:]))
    with pytest.raises(bytemill.UnsupportedModel):
        bytemill.load(path)


ROWS, WIDTH = 300, 40
IDS = np.random.default_rng(0).integers(-ROWS, ROWS, (3, 5))


def table_model(layout, reduction, dtype=np.int8):
    shape, attributes = {
        "tensor": ((), ""),
        "row": ((ROWS,), "<axis=0>"),
        "column": ((WIDTH,), "<axis=1>"),
        "block": ((ROWS, 3), "<axis=1, block_size=16>"),
    }[layout]
    rng = np.random.default_rng(1)
    codes, zero = (rng.integers(256, size=size).astype(dtype) for size in ((ROWS, WIDTH), shape))
    body = f"t = DequantizeLinear{attributes}(codes, scale, zero)  x = Gather(t, ids)  y = {reduction}"
    weights = {"codes": codes, "scale": rng.random(shape, np.float32), "zero": zero, "axes": ints(1)}
    return model_of(f"(int64[N,L] ids) => (float[] y) {{ {body} }}", **weights)


@pytest.mark.parametrize("layout", ["tensor", "row", "column", "block"])
@pytest.mark.parametrize("reduction", ["Identity(x)", "ReduceSum(x, axes)", "ReduceMax<keepdims=0>(x, axes)"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_quantized_table_stays_quantized(layout, reduction, dtype):
    model = assert_agrees(table_model(layout, reduction, dtype), {"ids": IDS})
    assert model.packed_bytes < 1.5 * ROWS * WIDTH and model.batching == "rows"
    if layout in ("tensor", "row") and "Reduce" in reduction:
        assert len(actions(model, {"ids": IDS})) == 1


def test_the_form_that_onnx_runtimes_quantizer_writes():
    body = "q = Gather(codes, ids)  x = DequantizeLinear(q, scale, zero)  y = ReduceSum(x, axes)"
    codes = normal(ROWS, WIDTH, scale=30).astype(np.int8).view(np.uint8)
    weights = {"codes": codes, "scale": np.float32(0.1), "zero": np.uint8(77), "axes": ints(1)}
    model = assert_agrees(model_of(f"(int64[N,L] ids) => (float[] y) {{ {body} }}", **weights), {"ids": IDS})
    assert actions(model, {"ids": IDS}) == ["embedding_bag sum of 8-bit rows"]


def test_a_weighted_mean_of_embeddings_is_one_step():
    body = "x = Gather(table, ids)  w = Unsqueeze(weights, last)  p = Mul(w, x)  y = ReduceMean(p, axes)"
    text = f"(int64[N,5] ids, float[N,5] weights) => (float[] y) {{ {body} }}"
    model, feeds = model_of(text, table=normal(ROWS, WIDTH), last=ints(2), axes=ints(1)), {"ids": IDS}
    feeds["weights"] = normal(3, 5)
    assert actions(assert_agrees(model, feeds), feeds) == ["embedding_bag average of float32 rows"]
    run_everywhere(model, feeds)


def test_picking_pairs_of_features_keeps_the_batch_in_front():
    body = "t = Transpose<perm=[1,2,0,3]>(x)  g = GatherND(t, pairs)  y = Transpose<perm=[1,0,2]>(g)"
    model = model_of(f"(float[N,3,4,2] x) => (float[] y) {{ {body} }}", pairs=ints(1, 0, 2, -1, -3, 2).reshape(3, 2))
    loaded = assert_agrees(model, feeds := {"x": normal(5, 3, 4, 2)})
    assert (actions(loaded, feeds), loaded.batching) == (["gather"], "rows")
