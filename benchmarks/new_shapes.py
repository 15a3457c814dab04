"""What a shape that a model has never seen costs, beside the same shape a second time."""

import itertools
import statistics
from collections.abc import Iterator
from functools import partial

import onnx

import bytemill

from .networks import images, network_file
from .report import Table, figure
from .settings import Settings
from .timing import seconds_of

SIDES = range(92, 101)


def run(settings: Settings) -> Iterator[Table]:
    table = Table("new_shapes", "Milliseconds for one image of about 96x96 on int8 MobileNetV2: medians over 81 sizes.")
    fixed = network_file("mobilenetv2", "int8", settings.output)
    network = onnx.load(fixed)
    network.graph.ClearField("value_info")
    for axis, name in zip(network.graph.input[0].type.tensor_type.shape.dim[2:], ("height", "width"), strict=True):
        axis.dim_param = name
    onnx.save(network, path := fixed.with_name("mobilenetv2.free.onnx"))

    model = bytemill.load(path)
    first = seconds_of(partial(model.run, {"image": images(1, (3, 104, 104))}))
    calls = (partial(model.run, {"image": images(1, (3, *sides))}) for sides in itertools.product(SIDES, SIDES))
    new, known = map(statistics.median, zip(*[(seconds_of(call), seconds_of(call)) for call in calls], strict=True))
    times = {"First request": first, "New shape": new, "Known shape": known}
    table.add({name: figure(seconds * 1e3) for name, seconds in times.items()} | {"New / known": f"{new / known:.2f}"})
    yield table
