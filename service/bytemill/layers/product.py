"""What the layers with packed weights share."""

from abc import abstractmethod
from typing import Self

from bytemill.binding.packed import Format, PackedWeights, ProductShape
from bytemill.binding.plan import Plan
from bytemill.binding.product_forms import Epilogue
from bytemill.binding.products import plan_product
from bytemill.binding.window import Window
from bytemill.errors import InvalidArgument
from bytemill.layers import checks
from bytemill.layers.checks import Arguments
from bytemill.layers.layer import Layer
from bytemill.tensors import Array, Shape


class ProductLayer(Layer):
    """`_describe` sets `window`, `epilogue`, `_shape` and `_format`. A graph runs a stored layer's own `weights`."""

    packed: Array
    weights: PackedWeights
    window: Window
    epilogue: Epilogue
    _shape: ProductShape
    _format: Format

    @abstractmethod
    def unpack(self) -> Array:
        """Rebuild the weights from the packed form, in the layout that they were given in."""

    @classmethod
    def from_packed(cls, arguments: Arguments, packed: Array | None) -> Self:
        layer = super().from_packed(arguments, packed)
        layer._use(PackedWeights(checks.tensor("packed", packed, ["uint8"]), layer._format, layer._shape))
        return layer

    def _constructor_arguments(self) -> Arguments:
        others = {name: value for name, value in self.arguments.items() if name not in ("weight_shape", "weight_dtype")}
        return others | {"weight": self.unpack()}

    def _use(self, weights: PackedWeights) -> None:
        self.weights, self.kernel_name, self.packed = weights, weights.kernel_name, weights.block.view()
        self.packed.flags.writeable = False

    def _plan(self, *shapes: Shape) -> Plan:
        shape = self.window.output_shape(shapes[0], self._shape.outputs)
        if shapes[1:] and shapes[1] != shape:
            name = self.call_names[1]
            raise InvalidArgument(f"{name} has shape {list(shapes[1])}; it must have the output's, {list(shape)}")
        return plan_product(self.weights, self.window, self.epilogue, shapes)

    def _free_shapes(self) -> tuple[Shape, Shape]:
        """Those of the input and the output, in which only the channels are fixed."""
        leading = (-1,) * (len(self.window.kernel) + 1)
        return (*leading, self._shape.channels), (*leading, self._shape.outputs)
