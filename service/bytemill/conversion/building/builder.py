"""Builds an ONNX graph from a model's layers, with its weights in the precision asked for."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bytemill.conversion.building.balancing import balancing_factors
from bytemill.conversion.building.rotary import Rotary
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights
from bytemill.graph.int8_weights import quantize
from bytemill.layers.stored import DOMAIN
from bytemill.precisions import halved
from bytemill.tensors import Array

# The names that transformers gives to activations, and the operator and attributes of each.
_GELU: tuple[str, dict[str, str]] = ("Gelu", {})
_TANH_GELU = ("Gelu", {"approximate": "tanh"})
_ACTIVATIONS = {
    "gelu": _GELU,
    "gelu_python": _GELU,
    "gelu_new": _TANH_GELU,
    "gelu_fast": _TANH_GELU,
    "gelu_accurate": _TANH_GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
    "relu": ("Relu", {}),
    "tanh": ("Tanh", {}),
    "sigmoid": ("Sigmoid", {}),
}
_ROWS_PER_READ = 4096


class GraphNode(NamedTuple):
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    domain: str
    attributes: dict[str, Any]


@dataclass
class Builder:
    """Tensors are known by their names. Each method adds nodes, and returns the name of the result.

    With int8, the matrices named in `exceptions` are kept in int16; with float32, they alone are quantized.
    Builders that share `narrowed` quantize each matrix once.
    """

    precision: str
    exceptions: Collection[str] = ()
    narrowed: dict[tuple[str, str], Any] = field(default_factory=dict)
    # For measuring, the word table can be cut down to these rows. The ids then count within them.
    vocabulary: Sequence[int] | None = None
    # The `channel_sizes` of the inputs of those matrices that are balanced before they are quantized.
    input_sizes: Mapping[str, Array] = field(default_factory=dict)

    nodes: list[GraphNode] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)
    matrices: dict[str, int] = field(default_factory=dict)  # the size of each one that may be quantized

    def node(self, op: str, *inputs: str, name: str = "", domain: str = "", **attributes: Any) -> str:
        output = name or f"{op.lower()}_{len(self.nodes)}"
        self.nodes.append(GraphNode(op, inputs, [output], domain, attributes))
        return output

    def constant(self, name: str, values: Array) -> str:
        """Constants of one name are stored once."""
        self.constants[name] = values
        return name

    @property
    def saved_bytes(self) -> int:
        """How much larger the constants would be in float32."""
        return sum(max(4 * values.size - values.nbytes, 0) for values in self.constants.values())

    def split(self, x: str, parts: int | Sequence[int], axis: int = -1) -> list[str]:
        """So many equal parts, or parts of these sizes."""
        outputs = [f"{x}/{index}" for index in range(parts if isinstance(parts, int) else len(parts))]
        sizes = [] if isinstance(parts, int) else [self.constant(f"{x}/sizes", np.array(parts, np.int64))]
        count = {} if sizes else {"num_outputs": parts}
        self.nodes.append(GraphNode("Split", [x, *sizes], outputs, "", {"axis": axis, **count}))
        return outputs

    def reshape(self, x: str, *shape: int) -> str:
        """A size of 0 stays as it is."""
        return self.node("Reshape", x, self.constant(f"shape_{'_'.join(map(str, shape))}", np.array(shape, np.int64)))

    def convolution(self, x: str, name: str, weight: Array, bias: Array, **attributes: Any) -> str:
        stored = self._weights(name, weight, self.precision, output_axis=0)
        return self.node(
            "Conv", x, stored, self.constant(f"{name}.bias", bias.astype(np.float32)), name=name, **attributes
        )

    def activation(self, x: str, name: str) -> str:
        if name == "linear":
            return x
        if name in ("silu", "swish"):
            return self.node("Mul", x, self.node("Sigmoid", x))
        if name == "quick_gelu":
            factor = self.constant(name, np.array(1.702, np.float32))
            return self.node("Mul", x, self.node("Sigmoid", self.node("Mul", x, factor)))
        op, attributes = _ACTIVATIONS[name]
        return self.node(op, x, domain="", name="", **attributes)

    def layer_norm(self, x: str, weights: Weights, width: int, epsilon: float, *, bias: bool = True) -> str:
        name = self._unique(weights.name)
        roles = ["weight", "bias"] if bias else ["weight"]
        inputs = [self.constant(f"{name}.{role}", weights.read(role, (width,))) for role in roles]
        return self.node("LayerNormalization", x, *inputs, name=name, axis=-1, epsilon=epsilon)

    def rms_norm(self, x: str, weights: Weights, width: int, epsilon: float, *, offset: float = 0) -> str:
        """Over the last axis. The gain is the stored weight plus `offset`."""
        gain = self.constant(f"{weights.name}.weight", weights.read("weight", (width,)) + np.float32(offset))
        return self.node("RMSNormalization", x, gain, name=weights.name, axis=-1, epsilon=epsilon)

    def gate(self, x: str, activation: str, *, activates_first: bool = True) -> str:
        """In a gated feed-forward block: one half of the last axis is activated, and multiplies the other."""
        activated, linear = self.split(x, 2)[:: 1 if activates_first else -1]
        return self.node("Mul", self.activation(activated, activation), linear)

    def linear(
        self, x: str, modules: Sequence[Weights], depth: int, outputs: int | Sequence[int], *, bias: bool = True
    ) -> str:
        """One product for several modules, with their results side by side. `outputs` is for each, or for all alike."""
        name = "+".join([modules[0].name, *(module.name.rpartition(".")[2] for module in modules[1:])])
        parts = list(zip(modules, [outputs] * len(modules) if isinstance(outputs, int) else outputs, strict=True))
        self.matrices[name] = sum(rows for _, rows in parts) * depth
        precision = self.precision
        if name in self.exceptions:
            precision = "int16" if precision == "int8" else "int8"

        def read() -> Array:
            return np.concatenate([module.read("weight", (rows, depth)) for module, rows in parts])

        biases = np.concatenate([module.read("bias", (rows,)) for module, rows in parts]) if bias else None
        if precision != "int8":
            return self._float_product(x, name, read().T, precision, biases)

        def quantized() -> tuple[Array | None, Array, Array, int]:
            matrix = read()
            factors = balancing_factors(self.input_sizes[name], matrix) if name in self.input_sizes else None
            return factors, *quantize(matrix if factors is None else matrix / factors)

        factors, values, scale, rotation = self._once(name, precision, quantized)
        if factors is not None:
            x = self.node("Mul", x, self.constant(f"{name}.input_factors", factors))
        arrays = {"weight": values, "weight_scale": scale} | ({} if biases is None else {"bias": biases})
        inputs = [self.constant(f"{name}.{role}", array) for role, array in arrays.items()]
        return self.node("dynamic_dense", x, *inputs, name=name, domain=DOMAIN, rotation=int(rotation))

    def head_linear(self, x: str, weights: Weights, depth: int, outputs: int, *, bias: bool = True) -> str:
        """A product after the pooling. It is small, so it is stored in float32."""
        matrix, biases = weights.read("weight", (outputs, depth)).T, weights.read("bias", (outputs,)) if bias else None
        return self._float_product(x, self._unique(weights.name), matrix, "float32", biases)

    def classifier(self, x: str, weights: Weights, depth: int, classes: int) -> str:
        """An image model's last product. With a thousand classes it is large enough to narrow, but not to int8."""
        matrix = weights.read("weight", (classes, depth)).T
        return self._float_product(x, weights.name, matrix, self.precision, weights.read("bias", (classes,)))

    def lookup(self, name: str, table: Array, indices: str) -> str:
        """Rows of a small table. Unless the model is float32, tables are float16."""
        return self._gather(name, narrowed(table, self.precision), indices)

    def word_lookup(self, weights: Weights, rows: int, width: int) -> str:
        """The rows of the word table that `ids` name. That table can be most of a model, so it is read in parts."""

        def read(parts: Sequence[slice]) -> Array:
            tables = [narrowed(weights.read("weight", (rows, width), part), self.precision) for part in parts]
            return np.concatenate(tables)

        if self.vocabulary is not None:
            return self._gather(weights.name, read([slice(row, row + 1) for row in self.vocabulary]), "ids")
        weights.read("weight", (rows, width), slice(1))  # the shape is checked before anything is sized by it
        parts = [slice(start, start + _ROWS_PER_READ) for start in range(0, rows, _ROWS_PER_READ)]
        return self._gather(weights.name, self._once(weights.name, self.precision, lambda: read(parts)), "ids")

    def rotary(self, rotary: Rotary, positions: int, name: str = "rotary") -> str:
        """A table for `attention`. Layers that differ in theirs need a `name` for each."""
        return self.constant(name, self._once(name, "float32", lambda: rotary.table(positions)))

    def attention(
        self,
        qkv: str,
        heads: int,
        head_size: int,
        *,
        bias: str = "",
        rotary: str = "",
        positions: str = "",
        **others: float,
    ) -> str:
        """`others` are attributes of the operator, which docs/stored-format.md defines."""
        tables = [bias, rotary, positions] if positions else [bias, rotary] if rotary else [bias] if bias else []
        attributes = {"heads": heads, "scale": 1 / float(np.sqrt(head_size)), "window": -1, **others}
        return self.node("attention", qkv, "offsets", *tables, name="", domain=DOMAIN, **attributes)

    def pool(self, x: str, pooling: str, offsets: str = "offsets") -> str:
        mode = {"mean": "average", "mean_sqrt_len": "sqrt", "cls": "first"}.get(pooling, pooling)
        return self.node("sequence_pool", x, offsets, domain=DOMAIN, mode=mode)

    def _float_product(self, x: str, name: str, matrix: Array, precision: str, bias: Array | None) -> str:
        y = self.node("MatMul", x, self._weights(name, matrix, precision, output_axis=1), name=name)
        return y if bias is None else self.node("Add", y, self.constant(f"{name}.bias", bias))

    def _weights(self, name: str, values: Array, precision: str, output_axis: int) -> str:
        """A product's weights as float32, stored as narrow as `precision`, but in no fewer than 16 bits."""
        if precision.startswith("float") or not np.isfinite(values).all():
            values = narrowed(values, precision)
            return self._as_float32(self.constant(f"{name}.weight", values), values)
        values, others = values.astype(np.float32, copy=False), {*range(values.ndim)} - {output_axis}
        scale = np.maximum(np.abs(values).max(tuple(others), keepdims=True) / 32767, np.finfo(np.float32).tiny)
        stored = self.constant(f"{name}.weight", np.rint(values / scale).astype(np.int16, order="C"))
        if values.ndim == 2:  # loading leaves these in 16 bits until it packs them, which halves the memory it needs
            scales = self.constant(f"{name}.weight_scale", scale.ravel())
            return self.node("DequantizeLinear", stored, scales, axis=output_axis)
        return self.node("Mul", self.node("Cast", stored, to=1), self.constant(f"{name}.weight_scale", scale))

    def _gather(self, name: str, table: Array, indices: str) -> str:
        return self._as_float32(self.node("Gather", self.constant(f"{name}.weight", table), indices, name=name), table)

    def _as_float32(self, x: str, stored: Array) -> str:
        return x if stored.dtype == np.float32 else self.node("Cast", x, to=1)

    def _unique(self, name: str) -> str:
        """Modules in folders of their own repeat each other's names, and a decoder's head has that of an output."""
        return f"{name}_{len(self.nodes)}" if f"{name}.weight" in self.constants or name == "score" else name

    def _once(self, name: str, precision: str, make: Callable[[], Any]) -> Any:
        if (name, precision) not in self.narrowed:
            self.narrowed[name, precision] = make()
        return self.narrowed[name, precision]


Stage = Callable[[Builder, str], str]
"""Adds a part of a network to a graph. It is given the name of the former stage's result, and returns its own."""


def activation_in(config: Config, key: str, default: str = "gelu") -> str:
    """The activation that a setting names, for `Builder.activation`."""
    return config.choice(key, [*_ACTIVATIONS, "silu", "swish", "quick_gelu", "linear"], default)


def narrowed(values: Array, precision: str) -> Array:
    """Contiguous, and float16 unless the model is float32 or a value is too large for that."""
    values = np.ascontiguousarray(values, np.float32)
    return values if precision == "float32" else halved(values)
