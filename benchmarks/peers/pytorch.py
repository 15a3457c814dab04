"""FBGEMM and oneDNN through PyTorch's quantized operators, and PyTorch's own pooling."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from bytemill.tensors import Array

from ..kernels.cases import Case, ConvCase, GemmCase, PoolCase, SequenceCase
from ..timing import Contender

OPS = torch.ops.quantized


def contender(name: str, case: Case, threads: int) -> Contender | None:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    torch.backends.quantized.engine = "onednn" if name == "onednn" else "fbgemm"
    match name, case:
        case "onednn", ConvCase(weight_zero_point=0) as symmetric:
            return conv(symmetric)
        case "fbgemm", ConvCase() as any_conv if not overruns_in_fbgemm(any_conv):
            return conv(any_conv)
        case "fbgemm", GemmCase() as gemm:
            packed, a = gemm_packer(gemm)(), torch.from_numpy(gemm.inputs[0])
            return Contender(lambda: OPS.linear_dynamic_fp16.default(a, packed))
        case "fbgemm", SequenceCase() as sequences:
            return embedding_bag(sequences)
        case "pytorch", PoolCase() as window:
            return pool(window)
    return None


def overruns_in_fbgemm(case: ConvCase) -> bool:
    """With small groups whose channels do not fill whole vectors, it has corrupted the heap and ended the run."""
    return case.groups > 1 and case.channels // case.groups in (2, 4, 8) and case.channels % 16 != 0


def fbgemm_packer(case: Case) -> Contender:
    """Packing as the job to time. Its result is the weights, unpacked again."""
    torch.backends.quantized.engine = "fbgemm"
    if isinstance(case, GemmCase):
        return Contender(gemm_packer(case), lambda p: OPS.linear_unpack_fp16(p)[0].numpy().T)
    assert isinstance(case, ConvCase)
    unpack = getattr(OPS, f"{operator_name(case)}_unpack")
    return Contender(conv_packer(case), lambda packed: unpack(packed)[0].int_repr().numpy())


def quantized(x: Array, scale: float, zero_point: int) -> Any:
    """Wrap channels-last bytes; PyTorch indexes channels first, whatever the memory order."""
    channels_first = torch.from_numpy(x).movedim(-1, 1)
    return torch._make_per_tensor_quantized_tensor(channels_first, scale, zero_point)


def channels_last(y: Any) -> Array:
    return np.asarray(y.int_repr().movedim(1, -1))


def operator_name(case: ConvCase) -> str:
    return f"conv{len(case.kernel)}d" if case.kernel else "linear"


def conv_packer(case: ConvCase) -> Callable[[], Any]:
    arguments = case.arguments
    scales = torch.from_numpy(arguments["weight_scale"])
    zero_points = torch.full((case.outputs,), case.weight_zero_point)
    weight = torch._make_per_channel_quantized_tensor(
        torch.from_numpy(arguments["weight"]), scales.double(), zero_points, 0
    )
    bias = torch.from_numpy(arguments["bias"]) * scales * arguments["input_scale"]
    window = (arguments["strides"], case.pads, arguments["dilations"], case.groups)
    pack = getattr(OPS, f"{operator_name(case)}_prepack")
    return lambda: pack(weight, bias, *(window if case.kernel else ()))


def conv(case: ConvCase) -> Contender:
    values, zero_point = case.unsigned_input()
    x, packed = quantized(values, case.arguments["input_scale"], zero_point), conv_packer(case)()
    output = case.arguments["output_scale"], case.arguments["output_zero_point"]
    # Naming the overload spares PyTorch a search at every call.
    overloads = getattr(OPS, operator_name(case))
    run = overloads.new if len(case.kernel) > 1 else overloads.default
    if not case.residual:
        return Contender(lambda: run(x, packed, *output), channels_last)
    residual, add = quantized(case.inputs[1], *output), OPS.add_relu.default
    return Contender(lambda: add(run(x, packed, *output), residual, *output), channels_last)


def gemm_packer(case: GemmCase) -> Callable[[], Any]:
    weight = torch.from_numpy(np.ascontiguousarray(case.arguments["weight"].T, np.float32))
    return lambda: OPS.linear_prepack_fp16(weight, None)


def embedding_bag(case: SequenceCase) -> Contender:
    """FBGEMM pools sequences as a look-up of every row in order."""
    x, offsets = map(torch.from_numpy, case.inputs)
    rows, factors = torch.arange(len(x)), torch.from_numpy(case.row_weights()[:, None])

    def sums() -> Any:
        return torch.embedding_bag(x, rows, offsets, include_last_offset=True)[0]

    return Contender(sums if case.mode == "sum" else lambda: sums().mul_(factors))


def pool(case: PoolCase) -> Contender:
    x = quantized(case.inputs[0], 1.0, 0)
    window = [case.kernel] * 2, [case.stride] * 2, [case.pad] * 2
    if case.mode == "max":
        return Contender(lambda: torch.quantized_max_pool2d(x, *window), channels_last)
    average = torch.nn.functional.avg_pool2d
    return Contender(lambda: average(x, *window, count_include_pad=False), channels_last)
