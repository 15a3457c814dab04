"""ONNX Runtime and OpenVINO, set up for the lowest latency."""

import multiprocessing
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..kernels.cases import Case, ConvCase, GemmCase
from ..settings import Settings
from ..timing import Contender
from .onnx_layers import Feeds, conv_model, gemm_model

OPENVINO_DEFAULT = "openvino default"
OPENVINO_KERNELS = ("Convolution", "GroupConvolution", "FullyConnected", "MatMul")


def contender(name: str, case: Case, threads: int) -> Contender | None:
    if isinstance(case, GemmCase):
        return ENGINES[name](*gemm_model(case), threads)
    if not isinstance(case, ConvCase):
        return None
    if name == "onnxruntime":
        return in_onnxruntime(*conv_model(case, requantize_inputs=False), threads)
    return openvino_kernel_alone(*conv_model(case, requantize_inputs=True), threads)


def onnxruntime_session(model: bytes | Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def in_onnxruntime(model: bytes | Path, feeds: Feeds, threads: int) -> Contender:
    session = onnxruntime_session(model, threads)
    return Contender(lambda: session.run(None, feeds)[0])


def openvino_request(
    model: bytes | Path, feeds: Feeds | None, threads: int, *, in_float32: bool = True, profile: bool = False
) -> Any:
    """With `feeds`, it is compiled for their shapes and holds them. Unless `in_float32`, it may choose bfloat16."""
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    if feeds:
        network.reshape({name: openvino.PartialShape(x.shape) for name, x in feeds.items()})
    properties = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "PERF_COUNT": profile}
    if in_float32:
        properties["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(network, "CPU", properties).create_infer_request()
    if feeds:
        request.set_tensors({name: openvino.Tensor(x) for name, x in feeds.items()})
    return request


def openvino_compiles(model: Path, feeds: Feeds, threads: int) -> bool:
    """Tried in another process, with the race's own settings, because some files crash it: int8 DenseNet, for one."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "openvino"])
    trial = context.Process(target=in_openvino, args=(model, feeds, threads))
    trial.start()
    trial.join()
    return trial.exitcode == 0


def inferring(request: Any) -> Contender:
    return Contender(lambda: request.infer(share_outputs=True)[0])


def in_openvino(model: bytes | Path, feeds: Feeds, threads: int, *, in_float32: bool = True) -> Contender:
    return inferring(openvino_request(model, feeds, threads, in_float32=in_float32))


def openvino_kernel_alone(model: bytes, feeds: Feeds, threads: int) -> Contender:
    """Count only the multiplying node: a whole network would not pay for the conversions."""
    request = openvino_request(model, feeds, threads, profile=True)

    def kernel_seconds() -> float:
        nodes = [node for node in request.profiling_info if node.node_type in OPENVINO_KERNELS]
        return float(sum(node.real_time.total_seconds() for node in nodes))

    return replace(inferring(request), own_seconds=kernel_seconds)


ENGINES: dict[str, Callable[[bytes | Path, Feeds, int], Contender]] = {
    "onnxruntime": in_onnxruntime,
    "openvino": in_openvino,
    OPENVINO_DEFAULT: partial(in_openvino, in_float32=False),
}


def engines(settings: Settings, *, may_round: bool) -> list[str]:
    """Those that race. Against less than float32, OpenVINO also runs at its default, on a CPU where that is 16 bits."""
    names = [name for name in settings.peers if name in ENGINES]
    # Held to a narrower instruction set, OpenVINO would still ask for bfloat16, and find no kernels.
    if may_round and "openvino" in names and "ONEDNN_MAX_CPU_ISA" not in os.environ:
        import openvino

        if {"BF16", "FP16"} & {*openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")}:
            names.append(OPENVINO_DEFAULT)
    return names
