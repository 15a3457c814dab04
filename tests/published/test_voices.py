"""Piper and Kokoro as they are published, against ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

import bytemill
from tests.graph.onnx_files import load, normal, run_onnxruntime

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "h\u0259l\u02c8o\u028a w\u02c8\u025c\u02d0ld."  # "Hello world."


def error(ours, theirs):
    assert ours.shape == theirs.shape
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def piper_feeds(noise=0.667, duration_noise=0.8):
    numbers = json.loads(Path(hf_hub_download(VOICE[0], f"{VOICE[1]}.json")).read_text())["phoneme_id_map"]
    ids = np.array([[numbers[sign][0] for sign in f"^_{'_'.join(PHONEMES)}_$"]])
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([noise, 1, duration_noise])}


def test_piper_speaks_as_in_onnx_runtime_given_the_same_noise():
    path, feeds = hf_hub_download(*VOICE), piper_feeds()
    model = onnx.load(path)
    drawing = [node for node in model.graph.node if node.op_type == "RandomNormalLike"]
    model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in drawing)
    noises = load(model).run(feeds, seed=3)
    wave = noises.pop("output")
    for node in drawing:
        node.CopyFrom(
            onnx.helper.make_node(
                "Constant", [], node.output, value=onnx.numpy_helper.from_array(noises[node.output[0]])
            )
        )
    assert len(noises) == 2 and error(wave, run_onnxruntime(model, feeds)["output"]) < 2e-3

    published = bytemill.load(path)
    first, again, other = (published.run(feeds, seed=seed)["output"] for seed in (3, 3, 4))
    assert error(first, wave) < 2e-3 and np.array_equal(first, again) and not np.array_equal(first, other)


def test_kokoro_speaks_as_in_onnx_runtime_given_the_same_phases():
    """It takes the phases of a spectrum whose quiet parts are only rounding errors, so no two engines have the same.

    The test compares the spectrum itself, and then the rest of the model on our phases.
    """
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    spectrum, phases = (f"/decoder/decoder/generator/{name}_output_0" for name in ("STFT", "Where_1"))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (spectrum, phases))
    ids = np.array([[0, 50, 83, 54, 156, 57, 135, 4, 0]])
    feeds = {"input_ids": ids, "style": normal(1, 256, scale=0.02), "speed": np.float32([1.5])}
    ours = load(model).run(feeds)
    given = onnx.helper.make_node("Constant", [], [phases], value=onnx.numpy_helper.from_array(ours[phases]))
    next(node for node in model.graph.node if phases in node.output).CopyFrom(given)
    theirs = run_onnxruntime(model, feeds)
    assert error(ours[spectrum], theirs[spectrum]) < 5e-3
    assert error(ours["waveform"], theirs["waveform"]) < 5e-3
