"""Models that run in stages, against ONNX Runtime and OpenVINO: loops with small bodies, and two published voices."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from .models import race_network
from .report import Table
from .settings import Settings

WIDTH = 64
TURNS = (4, 32, 512)

# Each makes `next` from the state `h` and this turn's `row` of `x`.
BODIES = {
    "one sum": "next = Add(h, row)",
    "recurrent cell": "a = MatMul(h, w)  b = MatMul(row, w)  s = Add(a, b)  next = Tanh(s)",
    "branch": """s = ReduceSum<keepdims=0>(row)  z = Constant<value_float=0.0>()  low = Less(s, z)
        next = If<then_branch = t () => (float[] p) { p = Add(h, row) },
                  else_branch = e () => (float[] q) { q = Sub(h, row) }>(low)""",
    "growing slice": """one = Constant<value_ints=[1]>()  axes = Constant<value_ints=[0]>()  end = Add(i, one)
        part = Slice(x, axes, end, axes)  m = ReduceMax<keepdims=0>(part, axes)  next = Add(h, m)""",
}


def loop_file(body: str, path: Path) -> Path:
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        loop (float[T,1,{WIDTH}] x, int64 turns) => (float[T,1,{WIDTH}] y) {{
            last, y = Loop<body = b (int64 i, bool c, float[1,{WIDTH}] h) => (bool d, float[] next, float[] out) {{
                d = Identity(c)  row = Gather(x, i)  {body}  out = Identity(next)
            }}>(turns, , start)
        }}""")
    weights = np.random.default_rng(0).standard_normal((WIDTH + 1, WIDTH), np.float32) / WIDTH
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (weights[:1], weights[1:]), ("start", "w")))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def run(settings: Settings) -> Iterator[Table]:
    table = Table("loops", f"Milliseconds for a Loop that carries {WIDTH} numbers, and collects them in each turn.")
    for name, body in BODIES.items():
        path = loop_file(body, settings.output / "loop.onnx")
        for turns in TURNS:
            feeds = {"x": np.random.default_rng(1).standard_normal((turns, 1, WIDTH), np.float32)}
            if settings.wants(row := f"{name}, {turns} turns"):
                race_network(table, path, settings, feeds | {"turns": np.array(turns)}, row)
    yield table


def run_speech(settings: Settings) -> Iterator[Table]:
    table = Table(
        "speech",
        "Milliseconds to speak 48 phonemes. Piper's noise is scaled to 0. Kokoro takes the phase of sounds that are "
        "only rounding errors, so its waves differ between any two engines, and are not checked here.",
    )
    phonemes = np.random.default_rng(0).integers(43, 69, (1, 48))
    if settings.wants("piper"):
        path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
        feeds = {"input": phonemes, "input_lengths": np.array([48]), "scales": np.array([0, 1, 0], np.float32)}
        race_network(table, Path(path), settings, feeds, "piper")
    if settings.wants("kokoro"):
        path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
        feeds = {"input_ids": phonemes, "style": np.zeros((1, 256), np.float32), "speed": np.array([2], np.float32)}
        race_network(table, Path(path), settings, feeds, "kokoro", least_cosine=-1)
    yield table
