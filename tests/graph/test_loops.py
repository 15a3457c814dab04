"""Loop and Scan, against ONNX Runtime, and the limits that hold while they run."""

import os
import random
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import bytemill
from bytemill.graph.onnx.subgraphs import graphs_in
from bytemill.runtime import Cost, PackedCache, stages, trial
from bytemill.runtime.report import report_steps
from bytemill.runtime.stages import checking_costs
from tests.graph.loop_models import CASES, COLLECTING, ENDLESS, count, model, recurrent
from tests.graph.onnx_files import assert_agrees, assert_same_bits, ints, load, normal, run_everywhere

EXPORTS = Path(__file__).parent / "torch_exports"
FOREVER = {"x": normal(4), "most": count(2**62)}


@pytest.mark.parametrize("name", CASES)
def test_a_loop_agrees_with_onnx_runtime(name):
    onnx_model, requests = CASES[name]
    assert_agrees(onnx_model, *requests, *requests[::-1])


@pytest.mark.parametrize("name", CASES)
def test_a_loop_runs_from_the_packed_cache(name, tmp_path):
    onnx_model, requests = CASES[name]
    first, second = (load(onnx_model, cache=PackedCache(tmp_path)) for _ in range(2))
    assert second.from_cache
    assert_same_bits(second.run(requests[-1]), first.run(requests[-1]))


@pytest.mark.parametrize("axis", [0, 1])
def test_pytorchs_repeat_interleave(axis):
    loaded = bytemill.load(EXPORTS / f"repeat_interleave_{axis}.onnx")
    for repeats in (ints(2, 0, 3), ints(1), ints(*range(70))):
        x = np.moveaxis(normal(len(repeats), 2, 3), 0, axis)
        np.testing.assert_array_equal(loaded.run({"x": x, "repeats": repeats})["y"], np.repeat(x, repeats, axis))


def test_no_turn_gives_empty_scan_outputs():
    assert load(COLLECTING).run({"x": normal(3), "most": count(0)})["y"].shape == (0, 3)


@pytest.mark.parametrize("precision", [None, "int16"])
def test_the_bits_are_the_same_everywhere_and_in_any_batch(precision):
    x = normal(5, 9, 32)
    together = run_everywhere(recurrent(), {"x": x}, precision=precision)
    loaded = load(recurrent(), precision=precision)
    assert_same_bits(loaded.run({"x": x[2:3]}), {name: y[2:3] for name, y in together.items()})
    assert loaded.batching is None


def test_carried_weights_are_packed_and_narrowed():
    x, wide, narrow = normal(2, 9, 32), load(recurrent()), load(recurrent(), precision="int16")
    assert [step.in_float for step in report_steps(narrow) if step.packed_bytes] == [False, False]
    assert 2 * 32 * 32 * 2 < narrow.packed_bytes < 2 * 32 * 32 * 4 < wide.packed_bytes
    np.testing.assert_allclose(narrow.run({"x": x})["y"], wide.run({"x": x})["y"], atol=5e-3)


def test_converting_to_float16_halves_carried_weights(tmp_path):
    onnx.save(recurrent(), tmp_path / "float.onnx")
    report = bytemill.convert(tmp_path / "float.onnx", tmp_path / "half.onnx", precision="float16")
    assert report.file_bytes < 0.7 * report.comparison.first.file_bytes and not report.warnings
    assert bytemill.load(tmp_path / "half.onnx").packed_bytes < 0.7 * load(recurrent()).packed_bytes


@pytest.mark.parametrize("name", ["recurrent", "nested", "slicing"])
def test_a_profile_has_the_steps_of_the_body(name):
    loaded, feeds = load(CASES[name][0]), CASES[name][1][1]
    steps, seconds = report_steps(loaded, feeds), loaded.profile(feeds)
    assert len(steps) == len(seconds)
    assert any(step.name.startswith(("Tanh", "Cos", "ReduceSum", "Add")) for step in steps)


@pytest.mark.parametrize("name", CASES)
def test_a_turn_runs_no_python(name):
    loaded, requests, calls = load(CASES[name][0]), CASES[name][1], []
    loaded.run(requests[-1])
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    try:
        loaded.run(requests[-1])
    finally:
        sys.setprofile(None)
    assert "_add_stage" not in calls and len(calls) < 150


def test_threads_share_a_model():
    onnx_model, requests = CASES["growing"]
    loaded = load(onnx_model)
    expected = list(map(load(onnx_model).run, requests))
    with ThreadPoolExecutor(4) as pool:
        for outputs, wanted in zip(pool.map(loaded.run, requests * 5), expected * 5, strict=True):
            assert_same_bits(outputs, wanted)


@pytest.mark.parametrize("name", ["growing", "nested", "ragged pieces"])
def test_a_loop_goes_on_after_forgetting_what_it_had_bound(name, monkeypatch):
    monkeypatch.setattr(stages, "most_schedule_bytes", lambda _: 30_000)
    monkeypatch.setattr(stages, "_WORK_BETWEEN_CHECKS", 100_000)
    assert_agrees(CASES[name][0], *CASES[name][1])


def refusing(memory_bytes=2**62, work=2**62):
    def check(cost):
        if cost.memory_bytes > memory_bytes or cost.work > work:
            raise bytemill.LimitExceeded(f"refused at {cost}")

    return checking_costs(check)


def test_an_endless_loop_ends_at_the_limit_on_work():
    loaded = load(ENDLESS)
    with refusing(work=2**31), pytest.raises(bytemill.LimitExceeded, match="refused"):
        loaded.run(FOREVER)
    np.testing.assert_array_equal(loaded.run({"x": normal(4), "most": count(3)})["y"], -normal(4))


def test_memory_is_refused_before_it_is_taken():
    doubling = model("""(float[N] x, int64 most) => (float[] y) {
        y = Loop<body = b (int64 i, bool c, float[] a) => (bool c, float[] b) { b = Concat<axis=0>(a, a) }>(most, , x)
    }""")
    for onnx_model in (doubling, COLLECTING):
        with refusing(memory_bytes=2**23), pytest.raises(bytemill.LimitExceeded, match=r"bytes=(8|9|1\d)\d{6},"):
            load(onnx_model).run({**FOREVER, "x": normal(1000)})


def test_a_trial_run_gives_up_on_an_endless_loop(monkeypatch):
    monkeypatch.setattr(trial, "_MOST_LOOP_WORK", 2**29)
    text = 'y = Loop<body = b (int64 i, bool c, float[] a) => (bool c, float[] b) { b = Neg(a) }>("", , x)'
    warning = trial.try_out(load(model(f"(float[4] x) => (float[] y) {{ {text} }}")), Cost(2**30, 10**12))
    assert "keep a loop going" in warning


def test_a_signal_ends_an_endless_loop():
    def interrupt(*_):
        raise KeyboardInterrupt

    loaded, former = load(ENDLESS), signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            loaded.run(FOREVER)
    finally:
        signal.signal(signal.SIGVTALRM, former)


@pytest.mark.parametrize(
    ("name", "feeds", "message"),
    [
        ("scan", {"start": normal(3), "x": normal(3, 4), "z": normal(5, 3)}, "must be equally long"),
        ("ragged pieces", {"x": normal(2, 3, 3), "lengths": ints(4, -1)}, "must add up"),
        ("ragged pieces", {"x": normal(2, 3, 3), "lengths": ints(2**63 - 1, 2**63 - 1, 5)}, "must add up"),
    ],
)
def test_a_request_that_does_not_fit_is_refused(name, feeds, message):
    with pytest.raises(bytemill.InvalidArgument, match=message):
        load(CASES[name][0]).run(feeds)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("p = Gather(x, i)", "index 3"),
        ("n = Unsqueeze(i, first)  p = Slice(x, first, n)", "differ in shape"),
        ("n = Unsqueeze(i, first)  k = Add(n, one)  p = Reshape(x, k)", "Reshape 'p': cannot reshape"),
        ("f = Cast<to=1>(i)  s = Div(half, f)  p = Range(half, s, half)", "a size cannot come from inf"),
    ],
)
def test_a_turn_that_fails_refuses_the_request_and_no_turn_does_not(body, message):
    text = f'y = Loop<body = b (int64 i, bool c) => (bool c, float[] p) {{ {body} }}>(most, "")'
    loaded = load(model(f"(float[N] x, int64 most) => (float[] y) {{ {text} }}"))
    with pytest.raises(bytemill.InvalidArgument, match=message):
        loaded.run({"x": normal(3), "most": count(4)})
    assert not loaded.run({"x": normal(3), "most": count(0)})["y"].size


@pytest.mark.parametrize(
    ("start", "body", "message"),
    [
        ("Identity(x)", "b = Unsqueeze(a, first)", "must keep its type and its number of axes"),
        ("Identity(x)", "b = Cast<to=7>(a)", "must keep its type"),
        ("Identity(x)", "b = Unheard(a)", "Unheard"),
        ("SequenceConstruct(x)", "p = SequenceAt(a, zero)  b = SequenceInsert(a, p)", "can only append"),
        ("SequenceConstruct(x)", "b = SequenceConstruct(x, x)", "can only append"),
    ],
)
def test_a_loop_that_cannot_run_is_refused_at_load(start, body, message):
    text = f"s = {start}  y = Loop<body = b (int64 i, bool c, float[] a) => (bool c, float[] b) {{ {body} }}>(one, , s)"
    with pytest.raises(bytemill.UnsupportedModel, match=message):
        load(model(f"(float[N] x) => (float[] y) {{ {text} }}"))


def rewired(onnx_model, draw):
    """With one input of a node, or one output of a body, changed to another tensor or dropped."""
    onnx_model = onnx.ModelProto.FromString(onnx_model.SerializeToString())
    graphs = list(graphs_in(onnx_model.graph))
    graph = draw.choice(graphs)
    names = [x.name for x in (*graph.input, *graphs[0].input, *graphs[0].initializer)]
    name = draw.choice(["", *names, *(name for node in graph.node for name in node.output)])
    if graph is not graphs[0] and draw.random() < 0.3:
        draw.choice(graph.output).name = name
    elif inputs := draw.choice(graph.node).input:
        inputs[draw.randrange(len(inputs))] = name
    return onnx_model


@pytest.mark.parametrize("name", CASES)
def test_a_rewired_loop_runs_or_is_refused(name):
    draw, (onnx_model, requests) = random.Random(name), CASES[name]
    for _ in range(4 * int(os.environ.get("BYTEMILL_TEST_SWEEPS", 1))):
        with (
            refusing(2**24, 2**28),
            suppress(bytemill.UnsupportedModel, bytemill.InvalidArgument, bytemill.LimitExceeded),
        ):
            load(rewired(onnx_model, draw)).run(requests[1])
