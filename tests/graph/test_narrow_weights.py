"""Weights of the types that NumPy lacks, whose reading is onnx's work. Releases before 1.19 gave their raw bits."""

import numpy as np
import onnx

from tests.graph.onnx_files import load, model_of


def test_bfloat16_weights_have_their_values():
    values = np.float32([1.5, -2, 2.0**100])
    model = model_of("(float[3] x) => (float[] y) { wide = Cast<to=1>(w)  y = Mul(x, wide) }")
    halves = (values.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    model.graph.initializer.append(
        onnx.TensorProto(name="w", data_type=onnx.TensorProto.BFLOAT16, dims=[3], raw_data=halves)
    )
    assert load(model).run({"x": np.ones(3, np.float32)})["y"].tolist() == values.tolist()
