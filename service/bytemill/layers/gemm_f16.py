"""Matrix multiplication by float16 weights."""

import numpy as np
from numpy.typing import DTypeLike

from bytemill.binding import machine
from bytemill.binding.packed import ProductShape, Weights
from bytemill.binding.product_forms import RELU, UNCLAMPED, Epilogue
from bytemill.binding.products import pack_product, unpack_product
from bytemill.binding.window import Window
from bytemill.errors import InvalidArgument
from bytemill.layers import checks
from bytemill.layers.product import ProductLayer
from bytemill.tensors import Array, TensorSpec

FLOAT_TYPES = ("float32", "float16")


class GemmF16(ProductLayer):
    """`a @ weight + beta * c + bias` in float32, with `alpha * weight` rounded to float16 once."""

    op = "gemm_f16"
    call_names = ("a", "c")
    array_names = ("weight", "bias")
    window = Window()
    _format = "float16"

    @machine.standard_floats()
    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        transposed: bool = False,
        relu: bool = False,
        input_dtype: DTypeLike = "float32",
    ) -> None:
        weight, transposed = checks.tensor("weight", weight, FLOAT_TYPES), checks.flag("transposed", transposed)
        if weight.ndim != 2 or not weight.size:
            raise checks.refusal("weight", weight, f"{'[N, K]' if transposed else '[K, N]'}, with neither axis empty")
        outputs = weight.shape[0 if transposed else 1]
        # alpha is left out: it is in the weights from here on.
        self._adopt(
            {
                "weight_shape": list(weight.shape),
                "weight_dtype": "float16",
                "bias": checks.bias(bias, ["float32"], outputs),
                "beta": checks.finite("beta", beta),
                "transposed": transposed,
                "relu": checks.flag("relu", relu),
                "input_dtype": checks.dtype_name("input_dtype", input_dtype, FLOAT_TYPES),
            }
        )
        weights = Weights(self._turned(_as_halves(weight, checks.finite("alpha", alpha))))
        arguments = weights, self.arguments["bias"], self._shape, self._format
        self._use(pack_product(*arguments, input_dtype=self.arguments["input_dtype"]))

    def __call__(self, a: Array, c: Array | None = None, *, out: Array | None = None) -> Array:
        return self._run(a, c, out)

    def unpack(self) -> Array:
        """The float16 weights, alpha included, in the layout that they were given in."""
        return np.ascontiguousarray(self._turned(unpack_product(self.weights)))

    def _turned(self, weight: Array) -> Array:
        """Between the caller's layout and [outputs, depth]."""
        return weight if self.arguments["transposed"] else weight.T

    def _describe(self) -> None:
        arguments = self.arguments
        outputs, depth = arguments["weight_shape"][:: 1 if arguments["transposed"] else -1]
        self._shape, beta = ProductShape.of((outputs, depth), self.window), arguments["beta"]
        self.epilogue = Epilogue("before_bias" if beta else None, beta, RELU if arguments["relu"] else UNCLAMPED)
        self.output = TensorSpec("y", np.dtype(np.float32), (-1, outputs))
        self.inputs = (TensorSpec("a", np.dtype(arguments["input_dtype"]), (-1, depth)),)
        if beta:
            self.inputs += (self.output._replace(name="c"),)


@np.errstate(all="ignore")
def _as_halves(weight: Array, alpha: float) -> Array:
    halves = (weight if alpha == 1 else np.float32(alpha) * weight).astype(np.float16, copy=False)
    exponents = halves.view(np.uint16) & 0x7C00
    if exponents.max() == 0x7C00:
        where = np.unravel_index(exponents.argmax(), weight.shape)
        raise InvalidArgument(
            f"weight{[int(index) for index in where]} is {weight[where]}; times alpha ({alpha}) it must be finite in "
            "float16, whose largest value is 65504"
        )
    return halves
