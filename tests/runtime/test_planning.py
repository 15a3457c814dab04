"""A program that was traced on one shape and bound to another, against one planned for that shape from plain ints."""

import gc
import random

import numpy as np
import pytest

import bytemill
from bytemill.binding.plan import Plan
from bytemill.binding.program import Buffer, Operand, Program, Room, Step
from bytemill.binding.sizes import Trace
from bytemill.runtime.compiled import Compiled
from bytemill.runtime.network import Network
from bytemill.runtime.schedule import MAX_PROGRAMS
from tests.graph.growing_graph import GrowingGraph
from tests.graph.networks import mobile_network, residual_network
from tests.graph.onnx_files import assert_same_bits, ints, load, model_of, normal

CHANNELS = 4


class FreeGraph(GrowingGraph):
    """Random nodes on tensors [N, CHANNELS, H, W]. Many fail for some sizes, and compute theirs as exporters do."""

    def __init__(self, seed):
        super().__init__(seed)
        self.tensors = ["x"]
        kinds = [self.conv, self.pool, self.slice, self.scaled_slice, self.pad, self.pad_to_multiple, self.fold]
        kinds += [self.transpose, self.combine, self.concat, self.attend, self.divide_by_size, self.gather, self.mean]
        for _ in range(self.random.randint(1, 7)):
            self.tensors.append(self.random.choice(kinds)(self.random.choice(self.tensors[-2:])))
        self.model = self.finish(f"N,{CHANNELS},H,W", [self.tensors[-1], self.random.choice(self.tensors[1:])])

    def axis(self):
        return self.random.choice([2, 3])

    def size(self, x, axis):
        return self.node("Gather", self.node("Shape", x), ints(axis))

    def conv(self, x):
        padding = self.random.choice(['auto_pad="SAME_UPPER"', "pads=[1,0,1,0]"])
        stride, groups = self.random.choice([1, 2]), self.random.choice([1, CHANNELS])
        weight = normal(CHANNELS, CHANNELS // groups, 3, 3, scale=0.2)
        return self.node(f"Conv<{padding}, strides={[stride] * 2}, group={groups}>", x, weight)

    def pool(self, x):
        op, ceil_mode = self.random.choice(["MaxPool", "AveragePool"]), self.random.randrange(2)
        return self.node(f"{op}<kernel_shape=[3,2], strides=[2,2], ceil_mode={ceil_mode}>", x)

    def slice(self, x):
        start, stop = (self.random.choice([0, 1, 3, -1, -4, 2**63 - 1, -(2**63)]) for _ in range(2))
        axis, step = self.random.choice([0, 2, 3]), self.random.choice([1, 1, 2, -1, -3])
        return self.node("Slice", x, ints(start), ints(stop), ints(axis), ints(step))

    def scaled_slice(self, x):
        axis = self.axis()
        scaled = self.node("Mul", self.node("Cast<to=1>", self.size(x, axis)), np.float32(0.7))
        stop = self.node("Cast<to=7>", self.node(self.random.choice(["Floor", "Ceil", "Sqrt", "Identity"]), scaled))
        return self.node("Slice", x, ints(0), stop, ints(axis))

    def pad(self, x):
        mode = self.random.choice(["constant", "edge", "reflect", "wrap"])
        return self.node(f'Pad<mode="{mode}">', x, ints(0, 0, 1, 0, 0, 0, 2, 3))

    def pad_to_multiple(self, x):
        missing = self.node("Mod", self.node("Sub", ints(0), self.size(x, 3)), ints(4))
        return self.node("Pad", x, self.node("Concat<axis=0>", ints(*[0] * 7), missing))

    def fold(self, x):
        half = self.node("Div", self.size(x, 3), ints(2))
        rows = self.node("Mul", self.size(x, 2), ints(2))
        return self.node("Reshape", x, self.node("Concat<axis=0>", self.size(x, 0), ints(CHANNELS), rows, half))

    def transpose(self, x):
        return self.node("Transpose<perm=[0,1,3,2]>", x)

    def combine(self, x):
        return self.node("Tanh", self.node(self.random.choice(["Add", "Mul"]), x, self.random.choice(self.tensors)))

    def concat(self, x):
        return self.node(f"Concat<axis={self.axis()}>", x, self.random.choice([x, *self.tensors]))

    def attend(self, x):
        return self.node("MatMul", self.node("Softmax", self.node("MatMul", x, self.transpose(x))), x)

    def divide_by_size(self, x):
        return self.node("Div", x, self.node("Cast<to=1>", self.node("Add", self.size(x, self.axis()), ints(1))))

    def gather(self, x):
        return self.node(f"Gather<axis={self.axis()}>", x, ints(0, -1, 2))

    def mean(self, x):
        return self.node("Sub", x, self.node("ReduceMean", x, ints(2, 3)))


def outcome(call):
    try:
        return call()
    except bytemill.Error as error:
        return type(error), str(error)


def assert_same_as_from_scratch(model, feeds):
    """Returns whether the request succeeded."""

    def from_scratch():
        plain = Network(Compiled(model.graph.bound(model._axes_of(feeds)), None, {}))
        return plain.run(feeds), plain.cost(feeds)

    result, expected = outcome(lambda: (model.run(feeds), model.cost(feeds))), outcome(from_scratch)
    assert result[1] == expected[1]
    if succeeded := isinstance(expected[0], dict):
        assert_same_bits(result[0], expected[0])
        assert not model._planner.pinned_at
    return succeeded


@pytest.mark.parametrize("fifty", range(3))
def test_random_graphs_give_the_same_bits_costs_and_errors(fifty):
    bound = refused = 0
    for seed in range(50 * fifty, 50 * fifty + 50):
        rng = random.Random(seed)
        try:
            model = load(FreeGraph(seed).model)
        except bytemill.UnsupportedModel:  # no size at all suits it
            continue
        for _ in range(12):
            sides = (rng.choice([rng.randrange(4), *[rng.randrange(4, 30)] * 4]) for _ in "HW")
            feeds = {"x": normal(rng.choice([1, 2, 3, 3]), CHANNELS, *sides)}
            needs_no_trace = outcome(lambda: model.quick_cost(feeds)) is not None  # noqa: B023
            succeeded = assert_same_as_from_scratch(model, feeds)
            bound, refused = bound + (succeeded and needs_no_trace), refused + (not succeeded)
    assert bound > 100 and refused > 30


def test_one_program_serves_a_pad_that_is_sometimes_empty():
    text = """(float[H,W] x) => (float[] y) {
        shape = Shape(x)  negated = Sub(zeros, shape)  missing = Mod(negated, four)
        pads = Concat<axis=0>(zeros, missing)  y = Pad(x, pads)
    }"""
    model = load(model_of(text, zeros=ints(0, 0), four=ints(4)))
    for height in range(4, 9):
        for width in range(4, 9):
            x = normal(height, width)
            np.testing.assert_array_equal(model.run({"x": x})["y"], np.pad(x, [(0, -height % 4), (0, -width % 4)]))
    assert len(model._planner.programs) == 1


@pytest.mark.parametrize("network", [residual_network, mobile_network])
def test_one_program_serves_every_ordinary_image_size(network):
    model = load(network())
    for height in range(30, 38):
        for width in (30, 33, 47):
            assert assert_same_as_from_scratch(model, {"x": normal(1, 3, height, width)})
    assert len(model._planner.programs) == 1


def test_quick_cost_never_traces():
    model = load(model_of("(float[N,3] x, float[3] b) => (float[] y) { y = Add(x, b) }"))
    two, nine = ({"x": normal(rows, 3), "b": normal(3)} for rows in (2, 9))
    assert model.quick_cost(two) is None
    assert model.cost(two) == model.quick_cost(two)
    assert model.quick_cost(nine) == model.cost(nine) != model.cost(two)
    with pytest.raises(bytemill.InvalidArgument, match="'b' is missing"):
        model.quick_cost({"x": two["x"]})


def test_a_shape_past_the_limits_is_refused_by_a_program_traced_on_a_small_one():
    model = load(model_of("(float[N,1] a, float[1,M] b) => (float[] y) { y = Mul(a, b) }"))
    model.run({"a": normal(2, 1), "b": normal(1, 3)})
    for size in (2**23, 2**40):  # the second overflows 64 bits
        a = np.broadcast_to(np.float32(0), (size, 1))
        with pytest.raises(bytemill.LimitExceeded, match=r"2\^44"):
            model.cost({"a": a, "b": a.T})


def test_programs_are_bounded():
    """Wrapping a short axis takes another number of pieces for nearly every size, so each needs its own program."""
    model = load(model_of('(float[N] x) => (float[] y) { y = Pad<mode="wrap">(x, pads) }', pads=ints(0, 900)))
    for size in range(2, 80):
        np.testing.assert_array_equal(model.run({"x": (x := normal(size))})["y"], np.pad(x, (0, 900), "wrap"))
    assert len(model._planner.programs) == MAX_PROGRAMS


def first_fit(taken, nbytes):
    """Add the lowest span that fits to a set of them."""
    offset, nbytes = 0, max(-(-nbytes // 64), 1) * 64
    for start, stop in sorted(taken):
        if start - offset >= nbytes:
            break
        offset = stop
    taken.add(span := (offset, offset + nbytes))
    return span


@pytest.mark.parametrize("seed", range(10))
def test_the_arena_takes_the_lowest_gap_that_fits(seed):
    rng = random.Random(seed)
    plan = Plan("iota", [0], (), np.dtype(np.uint8))

    def arena_bytes(steps):
        return Program.of(Trace(), steps, []).bind([]).arena_bytes

    red_zone = arena_bytes([]) - 64  # only a sanitized build has one
    steps, taken, alive = [], set(), {}
    highest = first_fit(taken, 64 + red_zone)[1]
    for index in range(400):
        dying = rng.sample(sorted(alive), min(len(alive), rng.choice([0, 0, 1, 2])))
        nbytes = rng.choice([1, 64, 65, rng.randrange(1, 5000)])
        inputs = [Operand(Room(writer), 0, 0, is_last_use=True) for writer in dying] or [Operand(Buffer(1), 0, 0)]
        steps.append(Step("", plan, inputs, Operand(Room(index), 0, nbytes)))
        alive[index], scratch = first_fit(taken, nbytes + red_zone), first_fit(taken, 1 + red_zone)
        highest = max(highest, alive[index][1], scratch[1])
        taken -= {scratch, *map(alive.pop, dying)}
        if index % 40 == 39:
            assert arena_bytes(steps) == highest


def test_no_garbage_collection_interrupts_a_trace_and_a_refused_shape_does_not_leave_it_off():
    steps = " ".join(f"a{i + 1} = Softmax(a{i})" for i in range(300))
    model = load(model_of(f"(float[N] a0) => (float[] y) {{ {steps}  y = Reshape(a300, four) }}", four=ints(4)))
    before = sum(generation["collections"] for generation in gc.get_stats())
    model.run({"a0": normal(4)})
    assert sum(generation["collections"] for generation in gc.get_stats()) - before <= 3
    with pytest.raises(bytemill.InvalidArgument):
        model.run({"a0": normal(5)})
    assert gc.isenabled()
