"""Quantizes a float ONNX model with ONNX Runtime's quantizer, which finds each tensor's range by running samples.

The settings suit Bytemill's kernels: unsigned activations, and signed weights with a scale for each output channel
and no zero point. The result is a standard QDQ model.
"""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx

from bytemill.conversion.narrowing import LAYERS, lift_constants
from bytemill.errors import Error, UnsupportedModel
from bytemill.graph.onnx.subgraphs import name_of, reads_of

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime  # type: ignore[import-untyped]
from onnxruntime import quantization

_PER_CHANNEL_OPSET = 13
# Beside the layers, what runs on bytes between them. The rest, such as a softmax or a normalization, stays float.
_QUANTIZED = (
    *LAYERS,
    *("Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid", "MaxPool", "AveragePool", "GlobalAveragePool"),
    *("Concat", "Split", "Resize", "Pad", "Reshape", "Transpose", "Squeeze", "Unsqueeze"),
)


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Iterator[dict[str, Any]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def quantize(model: onnx.ModelProto, feeds: Iterator[dict[str, Any]]) -> onnx.ModelProto:
    """The int8 model, with the metadata of the float one."""
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    with tempfile.TemporaryDirectory(prefix="bytemill-") as folder, _quantizer_errors():
        simplified, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        model = _simplified(model, simplified)
        for index, node in enumerate(model.graph.node):  # nodes are left out by name, which must then be unique
            node.name = f"{name_of(node)}#{index}"
        onnx.save(model, simplified)
        # ONNX Runtime 1.20 fails on a Softmax that it has not calibrated, so each is listed, then left out by name.
        softmaxes = [node.name for node in model.graph.node if node.op_type == "Softmax"]
        quantization.quantize_static(
            simplified,
            result,
            _Reader(feeds),
            op_types_to_quantize=[*_QUANTIZED, "Softmax"],
            nodes_to_exclude=[*_after_the_last_layers(model.graph), *softmaxes],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={"MatMulConstBOnly": True},
        )
        model = onnx.load(result)
    onnx.helper.set_model_props(model, metadata)
    return model


def _simplified(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """With constants and batch normalizations folded, so that each layer has one weight to quantize."""
    lift_constants(model)
    if any(entry.domain in ("", "ai.onnx") and entry.version < _PER_CHANNEL_OPSET for entry in model.opset_import):
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC  # standard operators only
    options.optimized_model_filepath = str(path)
    options.log_severity_level = 3
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    model = onnx.load(path)
    used = {node.domain for node in model.graph.node} | {""}
    imports = [entry for entry in model.opset_import if entry.domain in used]  # it lists every domain that it knows
    del model.opset_import[:]
    model.opset_import.extend(imports)
    return model


def _after_the_last_layers(graph: onnx.GraphProto) -> list[str]:
    """The nodes that lead to no layer. They cost little, and may join a detector's boxes and scores in one range."""
    needed: set[str] = set()
    names = []
    for node in reversed(graph.node):
        if node.op_type in LAYERS or needed.intersection(node.output):
            needed.update(reads_of(node))
        else:
            names.append(node.name)
    return names


@contextmanager
def _quantizer_errors() -> Iterator[None]:
    """The quantizer's advice, which it logs, is for those who call it themselves."""
    former = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    except (Error, OSError, MemoryError):
        raise
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise UnsupportedModel(
            f"ONNX Runtime cannot quantize the model: {' '.join(str(error).split()):.500}"
        ) from error
    finally:
        logging.disable(former)
