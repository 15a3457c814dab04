"""Nodes with wild attributes and damaged bytes. Each runs or is refused, and the sanitizers watch the ones that run."""

import contextlib
import random
import re

import numpy as np
import pytest

import bytemill
from bytemill.runtime.stages import checking_costs
from tests.graph.onnx_files import ints, load, normal
from tests.vision.checks import Live, floats, node_model

IMAGE, WINDOW = Live(normal(2, 4, 5, 6), free=True), {"strides": [2, 2], "pads": [1, 1, 1, 1], "dilations": [1, 1]}
BOXES = Live(floats(0, 1, 4, 5, -9, 2, 30, 3).reshape(2, 4))
SEQUENCE = Live(normal(4, 2, 5), free=True)
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 1.0}
NODES = [
    ("Resize", [IMAGE, None, floats(1, 1, 0.5, 2.5)], {"mode": "cubic", "antialias": 1, "cubic_coeff_a": -0.5}),
    ("Resize", [IMAGE, floats(0, 0.2, 1, 0.9), None, ints(7, 3)], {"axes": [1, 3], **CROP}),
    ("Resize", [IMAGE, None, None, ints(7, 3)], {"axes": [2, 3], "keep_aspect_ratio_policy": "not_larger"}),
    ("ConvTranspose", [IMAGE, normal(4, 1, 3, 2)], {"group": 2, "output_padding": [1, 0], **WINDOW}),
    ("ConvTranspose", [IMAGE, normal(4, 1, 3, 2)], {"output_shape": [9, 12], **WINDOW}),
    ("ConvTranspose", [IMAGE, Live(normal(4, 1, 3, 2))], {"group": 2, **WINDOW}),
    ("Conv", [IMAGE, Live(normal(2, 2, 3, 2))], {"group": 2, **WINDOW}),
    ("DeformConv", [IMAGE, normal(1, 4, 2, 1), Live(normal(2, 8, 3, 4), free=True)], {"offset_group": 2, **WINDOW}),
    ("Col2Im", [Live(normal(1, 4, 9), free=True), ints(4, 4), ints(2, 2)], WINDOW),
    ("RoiAlign", [IMAGE, BOXES, ints(0, 1)], {"output_height": 2, "sampling_ratio": 0, "spatial_scale": 0.5}),
    ("MaxRoiPool", [IMAGE, floats(1, 0, 0, 3, 9)[None]], {"pooled_shape": [2, 3], "spatial_scale": 0.5}),
    ("AffineGrid", [Live(normal(2, 2, 3)), ints(2, 1, 3, 4)], {"align_corners": 1}),
    ("GroupNormalization", [IMAGE, normal(4), normal(4)], {"num_groups": 2}),
    ("LRN", [IMAGE], {"size": 3, "beta": 0.75}),
    ("MaxPool", [IMAGE], {"outputs": 2, "kernel_shape": [2, 3], "ceil_mode": 1, **WINDOW}),
    ("LpPool", [IMAGE], {"kernel_shape": [2, 3], "p": 3, "ceil_mode": 1, **WINDOW}),
    ("MaxUnpool", [Live(normal(1, 1, 2)), ints(0, 3).reshape(1, 1, 2)], {"kernel_shape": [2], "strides": [2]}),
    ("Tile", [IMAGE, ints(1, 2, 1, 3)], {}),
    ("CenterCropPad", [IMAGE, ints(3, 9)], {"axes": [2, 3]}),
    ("SpaceToDepth", [Live(normal(1, 2, 4, 6), free=True)], {"blocksize": 2}),
    ("LSTM", [SEQUENCE, normal(1, 12, 5), normal(1, 12, 3), normal(1, 24)], {"hidden_size": 3, "clip": 2.0}),
    (
        "GRU",
        [SEQUENCE, normal(1, 9, 5), normal(1, 9, 3), None, Live(np.int32([4, 2]))],
        {"hidden_size": 3, "layout": 0},
    ),
    ("NonMaxSuppression", [Live(normal(1, 9, 4), free=True), normal(1, 2, 9), ints(3), floats(0.5), floats(0)], {}),
    ("Unique", [IMAGE], {"outputs": 4, "axis": 1, "sorted": 0}),
    ("Compress", [IMAGE, Live([True, False, True], free=True)], {"axis": 2}),
]
WILD_INTS = [0, 1, 2, 3, 7, -1, -5, 1000, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63)]
WILD_FLOATS = [0.0, -1.0, 0.01, 1e-30, 1e-44, 77.7, 1e9, 3e38, np.inf, np.nan]


def wild(value, draw):
    """The value with one of its numbers replaced."""
    if value is None or isinstance(value, Live | str):
        return value
    numbers = np.array(value, np.float32 if np.asarray(value).dtype.kind == "f" else np.int64)
    numbers.flat[draw.randrange(numbers.size)] = draw.choice(WILD_FLOATS if numbers.dtype.kind == "f" else WILD_INTS)
    return numbers.astype(value.dtype) if isinstance(value, np.ndarray | np.generic) else numbers.tolist()


def damaged(make_model, op_type, inputs, attributes, draw):
    inputs = [wild(value, draw) if draw.random() < 0.5 else value for value in inputs]
    attributes = {
        name: wild(value, draw) if name != "outputs" and draw.random() < 0.3 else value
        for name, value in attributes.items()
    }
    model, feeds = make_model(op_type, *inputs, **attributes)
    content = bytearray(model.SerializeToString())
    if draw.random() < 0.3:
        content[draw.randrange(len(content))] = draw.choice([0, 1, 2, 127, 255])
    return content, feeds


def damaged_runs(make_model, op_type, inputs, attributes, tmp_path, seeds):
    """How many of the damaged forms of a node run. Any error but a refusal is raised."""
    runs = 0
    for seed in range(seeds):
        content, feeds = damaged(make_model, op_type, inputs, attributes, random.Random(seed))
        (path := tmp_path / "damaged.onnx").write_bytes(content)
        with contextlib.suppress(bytemill.UnsupportedModel, bytemill.InvalidArgument, bytemill.LimitExceeded):
            model = bytemill.load(path)
            if (cost := model.cost(feeds)).memory_bytes < 2**22 and cost.work < 2**27:
                model.run(feeds)
                runs += 1
    return runs


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), NODES, ids=[node[0] for node in NODES])
def test_a_damaged_node_runs_or_is_refused(op_type, inputs, attributes, tmp_path):
    assert 0 < damaged_runs(node_model, op_type, inputs, attributes, tmp_path, seeds=60) < 60


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), NODES, ids=[node[0] for node in NODES])
def test_wild_sizes_that_come_with_the_request_run_or_are_refused(op_type, inputs, attributes):
    """Short lists are fed, where the operator allows it."""

    def keep_small(cost):
        if cost.memory_bytes > 2**22 or cost.work > 2**27:
            raise bytemill.LimitExceeded("too large for a test")

    lists = [index for index, value in enumerate(inputs) if isinstance(value, np.ndarray) and value.ndim == 1]
    model, feeds = node_model(op_type, *(Live(x) if i in lists else x for i, x in enumerate(inputs)), **attributes)
    try:
        loaded = load(model)
    except bytemill.UnsupportedModel as error:
        assert re.search("must be (a )?constant|must not depend on", str(error))
        return
    loaded.run(feeds)
    for draw in map(random.Random, range(30 if lists else 0)):
        name = f"x{draw.choice(lists)}"
        with checking_costs(keep_small), contextlib.suppress(bytemill.InvalidArgument, bytemill.LimitExceeded):
            loaded.run(feeds | {name: wild(feeds[name], draw)})
