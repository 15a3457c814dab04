"""Pooling over rows that indices pick from a table, which may be quantized."""

from typing import Self, get_args

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding import bags, machine
from bytemill.binding.plan import Plan, aligned_copy, check
from bytemill.errors import InvalidArgument
from bytemill.layers import checks
from bytemill.layers.checks import Arguments
from bytemill.layers.layer import Layer, is_ready
from bytemill.tensors import Array, Shape, TensorSpec

_ELEMENTS_AT_A_TIME = 2**18  # while quantizing, so that a large table needs no large temporary arrays
_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)


class EmbeddingBag(Layer):
    """Reduces the rows of `weight` that `indices[offsets[i] : offsets[i + 1]]` name to row `i`."""

    op = "embedding_bag"
    call_names = ("indices", "offsets", "weights")
    array_names = ("weight",)
    packed: Array

    @machine.standard_floats()
    def __init__(
        self,
        weight: Array,
        *,
        mode: str = "sum",
        bits: int | None = None,
        width: int | None = None,
        weighted: bool = False,
    ) -> None:
        if bits is not None and not (isinstance(bits, int | np.integer) and bits in bags.PARAMETER_TYPES):
            raise checks.refusal("bits", bits, "8, 4 or None")
        mode, weighted = checks.choice("mode", mode, get_args(bags.BagMode)), checks.flag("weighted", weighted)
        is_quantized = bits is not None and width is not None
        weight = checks.tensor("weight", weight, ["uint8"] if is_quantized else ["float32", "float16"])
        if weight.ndim != 2 or not weight.size:
            raise checks.refusal("weight", weight, "[rows, width], with neither axis empty")
        if width is None:
            width = weight.shape[1]
        elif bits is None:
            raise InvalidArgument("width is for rows that are already quantized, and needs bits")
        else:
            (width,) = checks.integers("width", width, [1], 1)
            _check_quantized(weight, width, int(bits))
        table = aligned_copy(weight) if bits is None or is_quantized else _quantized(weight, int(bits))
        self._adopt({"mode": mode, "bits": bits and int(bits), "width": width, "weighted": weighted})
        self._use(table)

    def __call__(
        self, indices: Array, offsets: Array, weights: Array | None = None, *, out: Array | None = None
    ) -> Array:
        inputs = [_ready("indices", indices, _INT64), _ready("offsets", offsets, _INT64)]
        if weights is not None:
            inputs.append(_ready("weights", weights, _FLOAT32))
        key = tuple([x.shape for x in inputs])
        last_key, plan = self._last_used
        if key != last_key:
            plan = self._plan_for(key, *inputs)
        y = plan.new_output() if out is None else self._target(out, plan, inputs)
        pointers = [self._pointer, *map(ffi.from_buffer, inputs)]
        check(lib.bm_plan_run(plan.handle, pointers, ffi.from_buffer(y), ffi.NULL))
        if out is None or out is y:
            return y
        out[...] = y
        return out

    def unpack(self) -> Array:
        """The values that the layer uses: a float table as it was given, and a quantized one as float32."""
        if not self.arguments["bits"]:
            return self.packed.copy()
        rows = self.table.rows
        plan = bags.plan_bags(self.table, "sum", rows, (rows,), has_offsets=False, has_weights=False)
        return plan.run_once([self.packed, np.arange(rows)])

    def plan(self, *shapes: Shape) -> Plan:
        """Any call may have weights, whatever the stored form takes. The plan's first input is `packed`."""
        for name, shape in zip(self.call_names, shapes, strict=False):
            if len(shape) != 1:
                raise InvalidArgument(f"{name} has shape {list(shape)}; it must have shape [any]")
        return self._plan(*shapes)

    @classmethod
    def from_packed(cls, arguments: Arguments, packed: Array | None) -> Self:
        layer = super().from_packed(arguments, packed)
        layer._use(checks.tensor("packed", packed, ["uint8"] if arguments["bits"] else ["float32", "float16"]))
        return layer

    def _use(self, table: Array) -> None:
        bits, width = self.arguments["bits"], self.arguments["width"]
        if table.shape[1:] != (bags.quantized_row_bytes(width, bits) if bits else width,):
            raise InvalidArgument("the packed weights belong to another layer")
        self.table = bags.Table(len(table), width, bits or 8 * table.itemsize)
        self.packed = table.view()
        self.packed.flags.writeable = False
        self._pointer = ffi.from_buffer(self.packed)

    def _constructor_arguments(self) -> Arguments:
        """A quantized table is stored as it is, since quantizing its values again could change them."""
        return {**self.arguments, "weight": self.packed} | ({} if self.arguments["bits"] else {"width": None})

    def _describe(self) -> None:
        self.kernel_name = f"{self.op}_{machine.plain_isa()}"
        self.output = TensorSpec("y", _FLOAT32, (-1, self.arguments["width"]))
        self.inputs = (TensorSpec("indices", _INT64, (-1,)), TensorSpec("offsets", _INT64, (-1,)))
        if self.arguments["weighted"]:
            self.inputs += (TensorSpec("weights", _FLOAT32, (-1,)),)

    def _plan(self, *shapes: Shape) -> Plan:
        (count,), (bounds,), *weights = shapes
        if not bounds:
            raise InvalidArgument("offsets is empty; it must hold 0 and then the end of each bag")
        if weights and weights[0] != (count,):
            raise InvalidArgument(f"weights has shape {list(weights[0])}; it must have that of indices, [{count}]")
        mode = self.arguments["mode"]
        return bags.plan_bags(self.table, mode, count, (bounds - 1,), has_offsets=True, has_weights=bool(weights))


def _ready(name: str, value: Array, dtype: np.dtype[np.int64 | np.float32]) -> Array:
    if is_ready(value, dtype):
        return value
    checked = checks.tensor(name, value, ("int64", "int32") if dtype == _INT64 else ("float32",))
    return np.require(checked, dtype, ("C", "A"))


def _check_quantized(table: Array, width: int, bits: int) -> None:
    if table.shape[1] != (row_bytes := bags.quantized_row_bytes(width, bits)):
        raise checks.refusal("weight", table, f"[rows, {row_bytes}] for a width of {width} at {bits} bits")


@np.errstate(all="ignore")
def _quantized(weight: Array, bits: int) -> Array:
    """Each row's lowest value gets code 0, and its highest the highest code."""
    (rows, width), highest, stored = weight.shape, 2**bits - 1, bags.PARAMETER_TYPES[bits]
    table, step = bags.new_quantized_table(rows, width, bits), max(_ELEMENTS_AT_A_TIME // width, 1)
    for first in range(0, rows, step):
        x = weight[first : first + step].astype(np.float32)
        bias = x.min(1, keepdims=True).astype(stored).astype(np.float32)
        scale = ((x.max(1, keepdims=True) - bias) / np.float32(highest)).astype(stored).astype(np.float32)
        if not (finite := np.isfinite(scale)).all():
            row = int(finite.argmin())
            raise InvalidArgument(
                f"weight[{first + row}] runs from {x[row].min()} to {x[row].max()}; "
                f"at {bits} bits, its scale and bias must be finite in {stored}"
            )
        x -= bias
        x /= np.where(scale == 0, np.inf, scale)
        codes = np.clip(np.rint(x, out=x), 0, highest, out=x).astype(np.uint8)
        bags.write_rows(table[first : first + step], bits, codes, scale, bias)
    return table
