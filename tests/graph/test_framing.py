"""Weights are read and written around the protobuf library, so that a model may pass that library's 2 GiB."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import bytemill
from bytemill.client.upload import prepare_upload
from bytemill.graph.onnx import framing
from bytemill.graph.onnx.files import ModelFiles, drained
from bytemill.graph.onnx.inlining import with_weights
from bytemill.runtime.loading import compile_content

WIDTH = 256
no_file = ModelFiles("", external_data=False).read


def layers(count, first=()):
    """A chain of products, whose weights are large enough to be lifted out of the file."""
    weights = np.random.default_rng(0).normal(0, WIDTH**-0.5, (count, WIDTH, WIDTH)).astype(np.float32)
    nodes = []
    for index in range(count):
        nodes.append(helper.make_node("MatMul", [f"x{index}", f"w{index}"], [f"y{index}"]))
        nodes.append(helper.make_node("Tanh", [f"y{index}"], [f"x{index + 1}"]))
    ends = [[helper.make_tensor_value_info(f"x{index}", TensorProto.FLOAT, ["rows", WIDTH])] for index in (0, count)]
    tensors = [numpy_helper.from_array(values, f"w{index}") for index, values in enumerate(weights)]
    graph = helper.make_graph(nodes, "layers", *ends, [*first, *tensors])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), weights


@pytest.mark.parametrize("piece", [777, 2**16, 2**30])
@pytest.mark.parametrize("most_fields", [3, 12, 1000])
def test_a_model_is_read_as_protobuf_reads_it_wherever_its_pieces_end(piece, most_fields, monkeypatch):
    monkeypatch.setattr(framing, "_MOST_FIELDS", most_fields)
    listed = helper.make_tensor("listed", TensorProto.FLOAT, [20_000], np.arange(20_000.0))
    model, _ = layers(3, [listed, numpy_helper.from_array(np.arange(3), "small")])
    helper.set_model_props(model, {"note": "x" * 100_000})
    content = model.SerializeToString()
    assert with_weights([content[at : at + piece] for at in range(0, len(content), piece)], no_file) == model


def test_a_file_past_the_librarys_limit_loads_converts_and_is_sent_whole(tmp_path, monkeypatch):
    model, weights = layers(4)
    serialize = onnx.ModelProto.SerializeToString

    def limited(message):
        if message.ByteSize() > framing.MAX_PARSED_BYTES:
            raise ValueError("too large")
        return serialize(message)

    monkeypatch.setattr(framing, "MAX_PARSED_BYTES", 10_000)
    monkeypatch.setattr(onnx.ModelProto, "SerializeToString", limited)
    chunks = framing.chunks_of(model)
    assert len(chunks) > 1
    (path := tmp_path / "model.onnx").write_bytes(b"".join(chunks))
    assert onnx.load(path) == model
    assert b"".join(prepare_upload(path, None)[1]) == path.read_bytes()
    bytemill.convert(path, tmp_path / "half.onnx", precision="float16")
    wanted = x = np.ones((2, WIDTH), np.float32)
    for matrix in weights:
        wanted = np.tanh(wanted @ matrix)
    for name, tolerance in (("model.onnx", 1e-5), ("half.onnx", 1e-2)):
        np.testing.assert_allclose(bytemill.load(tmp_path / name).run({"x0": x})["x4"], wanted, atol=tolerance)

    model.doc_string = "x" * 20_000
    with pytest.raises(bytemill.UnsupportedModel, match="only the raw data"):
        framing.chunks_of(model)
    with pytest.raises(bytemill.UnsupportedModel, match="only the raw data"):
        framing.parse(serialize(model))


def test_stale_external_fields_do_not_move_a_tensor_that_is_inside():
    model, weights = layers(1)
    model.graph.initializer[0].external_data.add(key="offset", value="64")
    model.graph.initializer[0].data_location = TensorProto.DEFAULT
    found = with_weights(model.SerializeToString(), no_file).graph.initializer[0]
    assert numpy_helper.to_array(found).tobytes() == weights.tobytes()


def test_a_cut_or_damaged_file_is_refused_or_read_as_protobuf_reads_it():
    content, random = layers(2)[0].SerializeToString(), np.random.default_rng(0)
    for size in random.integers(100, len(content) - 100, 20):
        with pytest.raises(bytemill.UnsupportedModel, match="truncated"):
            framing.parse(content[:size])
    for _ in range(300):
        damaged = bytearray(content)
        damaged[random.integers(200)] = random.integers(256)
        try:
            found = with_weights(bytes(damaged), no_file)
        except bytemill.Error:
            continue
        assert found == onnx.load_model_from_string(bytes(damaged))


def test_loading_holds_the_weights_once():
    model, weights = layers(40)
    content = model.SerializeToString()
    compile_content(layers(1)[0].SerializeToString())  # whatever is imported on first use is not counted
    tracemalloc.start()
    try:
        compile_content(drained([content[at : at + 2**16] for at in range(0, len(content), 2**16)]))
        assert weights.nbytes < tracemalloc.get_traced_memory()[1] < 1.25 * weights.nbytes
    finally:
        tracemalloc.stop()
