"""The built-in example models: one for each operator, each small enough to check by eye."""

import json
from pathlib import Path
from typing import Any

from bytemill.layers.operators import build_layer
from bytemill.serving.repository.layout import MODEL_FILE
from bytemill.wire import decode_message


def _layer(op: str, weight: tuple[str, list[int], list[float]] | None = None, **attributes: object) -> dict[str, Any]:
    tensors = [dict(zip(("name", "datatype", "shape", "data"), ("weight", *weight), strict=True))] if weight else []
    return {"op": op, "attributes": attributes, "tensors": tensors}


_SOBEL_ACROSS_AND_DOWN: list[float] = [-1, 0, 1, -2, 0, 2, -1, 0, 1, -1, -2, -1, 0, 0, 0, 1, 2, 1]
_REC_709_LUMA = [0.2126, 0.7152, 0.0722]

# Each as the body of the PUT that would make it.
LAYER_REQUESTS = {
    # The horizontal and vertical gradient of a grey image.
    "edges": _layer("conv", ("INT8", [2, 1, 3, 3], _SOBEL_ACROSS_AND_DOWN), output_dtype="int32"),
    # The brightness of linear RGB pixels.
    "luma": _layer("gemm_f16", ("FP32", [3, 1], _REC_709_LUMA)),
    # A signal with its noise smoothed away.
    "smooth": _layer("float_conv", ("FP32", [1, 1, 3], [0.25, 0.5, 0.25])),
    # A vector for each sentence, from its words' vectors.
    "sentence_mean": _layer("sequence_pool", mode="average"),
    # The price of each shopping basket, from its items' numbers.
    "basket": _layer("embedding_bag", ("FP32", [3, 1], [1, 10, 100])),
    # An image at half size, keeping thin bright lines.
    "brightest": _layer("max_pool", kernel=[2, 2], strides=2, input_dtype="uint8"),
    # An image at half size, smoothed.
    "thumbnail": _layer("average_pool", kernel=[2, 2], strides=2, input_dtype="uint8"),
}

# A 3x4 image whose right half is brighter. The answer is [40, 0, 40, 0]: an edge across, and none down.
EDGES_REQUEST = {
    "inputs": [{"name": "x", "datatype": "UINT8", "shape": [1, 3, 4, 1], "data": [0, 0, 10, 10] * 3}],
}


def write_examples(repository: Path) -> None:
    """Store each example as version 1 of its model."""
    for name, request in LAYER_REQUESTS.items():
        folder = repository / name / "1"
        folder.mkdir(parents=True)
        fields, tensors = decode_message(json.dumps(request).encode(), None, "tensors")
        build_layer(fields["op"], fields["attributes"], tensors).save(folder / MODEL_FILE)
