"""Runs inside Triton's Python backend: hands each request to ONNX Runtime."""

import json
import os
import sys
from typing import Any

# The backend ignores PYTHONPATH, and with any NumPy but this folder's version 1 it returns empty tensors.
sys.path.insert(0, os.environ["TRITON_SITE"])

import onnxruntime
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        parameters = {
            key: entry["string_value"] for key, entry in json.loads(arguments["model_config"])["parameters"].items()
        }
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(parameters["threads"])
        self.session = onnxruntime.InferenceSession(parameters["file"], options)
        self.output = self.session.get_outputs()[0].name

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.answer(request) for request in requests]

    def answer(self, request: Any) -> Any:
        (y,) = self.session.run(None, {tensor.name(): tensor.as_numpy() for tensor in request.inputs()})
        return backend.InferenceResponse([backend.Tensor(self.output, y)])
