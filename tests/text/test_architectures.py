"""Each architecture against transformers and sentence-transformers, and the promise of one answer."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import bytemill
from bytemill.binding import machine
from bytemill.conversion.building.rotary import rotary_in
from bytemill.conversion.sources.config import Config
from tests.text.texts import TEXTS
from tests.text.tiny import REFERENCES, TINY, cosines, outputs, tiny_file, tiny_model


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("float16", 5e-3), ("int8", 0.08)])
def test_outputs_match_the_reference(name, precision, tolerance):
    found, wanted = outputs(tiny_model(name, precision)), REFERENCES[name]
    assert (found.dtype, found.shape) == (np.float32, wanted.shape)
    assert abs(found - wanted).max() < tolerance * abs(wanted).max()
    if found.ndim == 2 and found.shape[1] > 4:
        assert cosines(found, wanted).mean() > (0.999 if precision == "int8" else 0.99999)
    else:
        assert abs(found - wanted).mean() < 0.05


@pytest.mark.parametrize("name", ["bert-dense", "bert-reranker", "mpnet-embedder", "modernbert-classifier"])
@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_a_text_has_the_same_bits_alone_and_on_every_instruction_set(name, precision):
    model = tiny_model(name, precision)
    together = outputs(model)
    alone = np.concatenate([outputs(model, slice(row, row + 1)) for row in range(len(TEXTS))])
    assert alone.tobytes() == together.tobytes()
    former = machine.isa()
    try:
        for isa in bytemill.available_isas():
            machine.set_isa(isa)
            assert outputs(tiny_model(name, precision)).tobytes() == together.tobytes()
    finally:
        machine.set_isa(former)


def test_another_process_on_a_plainer_cpu_writes_the_same_bytes(tmp_path):
    wide = " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", []))
    plainer = {"BYTEMILL_ISA": "portable", "BYTEMILL_THREADS": "1", "NPY_DISABLE_CPU_FEATURES": wide}
    plainer |= {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-FMA,-AVX2", "PYTHONHASHSEED": "1"}
    command = [sys.executable, "-m", "bytemill", "convert", TINY / "modernbert-masked", tmp_path / "model.onnx"]
    subprocess.run(command, env=os.environ | plainer, check=True, capture_output=True)
    assert (tmp_path / "model.onnx").read_bytes() == tiny_file("modernbert-masked", "int8")


@pytest.mark.parametrize(
    ("name", "inputs", "output"),
    [
        ("bert-embedder", ["text"], ("embedding", np.float32, (-1, 32))),
        ("bert-reranker", ["query", "text"], ("score", np.float32, (-1,))),
        ("distilbert-classifier", ["text"], ("logits", np.float32, (-1, 3))),
    ],
)
def test_each_kind_has_its_inputs_and_output(name, inputs, output):
    model = tiny_model(name)
    assert isinstance(model, bytemill.Model)
    assert model.inputs == tuple((name, np.dtype(object), (-1,)) for name in inputs)
    assert model.outputs == (output,)
    assert model.run({name: [] for name in inputs})[output[0]].shape == (0, *output[2][1:])


def test_labels_come_from_the_folder():
    description = tiny_model("distilbert-classifier").description
    assert (description.labels, description.multi_label) == (("négatif", "neutral", "positive"), False)
    assert tiny_model("modernbert-classifier").description.multi_label


def test_an_int8_file_is_valid_onnx_with_float16_tables_and_a_float32_head():
    model = onnx.load_from_string(tiny_file("bert-reranker", "int8"))
    onnx.checker.check_model(model)
    types = {tensor.name: onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type) for tensor in model.graph.initializer}
    assert types["bert.embeddings.word_embeddings.weight"] == np.float16
    assert types["bert.encoder.layer.0.output.dense.weight"] == np.int8
    assert types["bert.pooler.dense.weight"] == types["classifier.weight"] == np.float32


def test_the_rotary_table_is_right_at_far_positions():
    frequencies = np.float32(1) / (160_000.0 ** (np.arange(0, 64, 2) / 64)).astype(np.float32)
    angles = (np.arange(8192, dtype=np.float32)[:, None] * frequencies).astype(np.float64)
    table = rotary_in(Config("config.json", {}), 64, 160_000.0).table(8192)
    assert abs(table - np.hstack([np.cos(angles), np.sin(angles)])).max() < 4e-8
