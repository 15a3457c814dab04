"""Writes a repository through a running server, and records what that server then says and answers.

Each folder here was written with the build of the commit that names it, by `python -m tests.released.write FOLDER`:
`0784431` is release 0.1.0, and `59d38bf` is 0.2.0. Never write a folder again: its worth is that an old release wrote
it. Add one for each new release.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import bytemill
from bytemill.client.messages import tensor_specs
from tests.graph.networks import quantized, residual_network
from tests.graph.onnx_files import ints, model_of, normal
from tests.photos import files as photos
from tests.released.answers import answer, best_classes
from tests.released.interface import interface
from tests.servers import Server, eventually
from tests.text import tiny
from tests.text.test_exports import exported

RNG = np.random.default_rng(0)


def integers(*shape, dtype=np.uint8):
    return RNG.integers(0, 256, shape).astype(dtype)


SCALES = {"input_scale": 0.5, "input_zero_point": 7, "output_scale": 2.0, "output_zero_point": 100}
PER_CHANNEL = {"weight_scale": np.linspace(1e-3, 3e-3, 6), **SCALES}
RESIDUAL = {"post_ops": ["sum", "relu"], "residual_dtype": "int8", "residual_scale": 0.3, "residual_zero_point": -3}
# Between them, these give every argument of every layer a value other than its default.
LAYERS = {
    "conv": (
        bytemill.Conv(
            integers(6, 3, 2, 2, dtype="i1"), normal(6), weight_layout="ohwi", groups=2, dilations=[1, 2], **PER_CHANNEL
        ),
        [integers(2, 5, 5, 4)],
    ),
    "conv_residual": (
        bytemill.Conv(integers(6, 4, 3), weight_zero_point=128, pads=[2, 0], strides=2, **RESIDUAL, **PER_CHANNEL),
        [integers(2, 9, 4), integers(2, 5, 6, dtype="i1")],
    ),
    "conv_3d": (
        bytemill.Conv(
            integers(2, 3, 2, 2, 2, dtype="i1"),
            np.int32([900, -900]),
            weight_scale=0.002,
            input_dtype="int8",
            output_dtype="int8",
            rounding="down",
        ),
        [integers(1, 3, 3, 3, 3, dtype="i1")],
    ),
    "conv_dense": (bytemill.Conv(integers(6, 9), output_dtype="int32"), [integers(3, 9)]),
    "float_conv": (
        bytemill.FloatConv(normal(6, 2, 3, 3), normal(6), strides=[1, 2], pads=1, groups=2, add_residual=True),
        [normal(1, 6, 6, 4), normal(1, 6, 3, 6)],
    ),
    "float_conv_f16": (
        bytemill.FloatConv(normal(5, 4, 3).astype("f2"), dilations=2, clamp=(-1, 2)),
        [normal(1, 9, 4)],
    ),
    "gemm_f16": (bytemill.GemmF16(normal(9, 5), normal(5), alpha=3, beta=0.5, relu=True), [normal(4, 9), normal(4, 5)]),
    "gemm_f16_halves": (
        bytemill.GemmF16(normal(5, 9), transposed=True, input_dtype="float16"),
        [normal(4, 9).astype("f2")],
    ),
    "max_pool": (
        bytemill.MaxPool([3, 2], input_dtype="int8", strides=2, pads=1, dilations=[1, 2], ceil_mode=True),
        [integers(2, 6, 7, 3, dtype="i1")],
    ),
    "average_pool": (
        bytemill.AveragePool([-1, 2], input_dtype="uint8", pads=[0, 1, 0, 1], count_include_pad=True, **SCALES),
        [integers(2, 4, 5, 3)],
    ),
    "average_pool_f32": (bytemill.AveragePool([3], strides=2, dilations=2, ceil_mode=True), [normal(2, 10, 3)]),
    "sequence_pool": (bytemill.SequencePool("sqrt", pad_value=-2), [normal(6, 5), ints(0, 2, 2, 6)]),
    "embedding_bag": (bytemill.EmbeddingBag(normal(7, 5).astype("f2"), mode="max"), [ints(6, 0, 3), ints(0, 2, 2, 3)]),
    "embedding_bag_4bit": (
        bytemill.EmbeddingBag(normal(7, 5), bits=4, weighted=True),
        [ints(6, 0, 3), ints(0, 2, 2, 3), normal(3)],
    ),
}
# All within the tiny models' token limits. The last is longer than the window of ModernBERT's local attention.
TEXTS = np.array(["a cat", "42", "CAFÉ [SEP] 今天", "A dog is chasing a red ball down the hill."])
QUERIES = np.array(["a pet", "why", "cafés", "who runs?"])
# The JPEG file is large enough to be decoded at half its size, if the model allows that.
PHOTOS = np.array([photos.saved(photos.noise(160, 150), "JPEG", quality=25), photos.saved(photos.noise(17, 9))])
CLASSIFIERS = ("classifier", "photos")
PREPROCESS = {"size": 20, "crop_size": 16, "resample": "bicubic", "image_mean": [0.4, 0.5, 0.6], "image_std": 0.25}
CONFIG = 'version_policy { specific { versions: [1] } }\noutput [{ name: "y" label_filename: "labels.txt" }]\n'


def conversions(scratch):
    """Each model's source, the options to convert it with, and its inputs."""
    onnx.save(photos.small_network(ending="Softmax"), scratch / "small.onnx")
    labelled = {"preprocess": PREPROCESS, "labels": ["ant", "bee", "cat", "dog", "eel"], "precision": "float16"}
    return {
        "embedder_int8": (tiny.TINY / "bert-embedder", {"precision": "int8"}, [TEXTS]),
        "embedder_float16": (tiny.TINY / "mpnet-embedder", {"precision": "float16"}, [TEXTS]),
        "reranker_float16": (tiny.TINY / "xlm-roberta-reranker", {"precision": "float16"}, [QUERIES, TEXTS]),
        "classifier_int8": (tiny.TINY / "modernbert-classifier", {"precision": "int8"}, [TEXTS]),
        "embedder_export": (exported(scratch, "bert-embedder")[0], {}, [TEXTS]),
        "photos_reduced": (photos.TINY / "resnet", {"full_decoding": False}, [PHOTOS]),
        "photos_full_int8": (photos.TINY / "vit", {"precision": "int8", "full_decoding": True}, [PHOTOS]),
        "photos_onnx": (scratch / "small.onnx", labelled, [PHOTOS]),
    }


def fill(server, client, scratch):
    """Store the models, and return each one's inputs in order."""
    inputs = {}
    for name, (layer, inputs[name]) in LAYERS.items():
        layer.save(scratch / "layer.onnx")
        client.push(name, scratch / "layer.onnx")

    # Each version of these multiplies by other weights, so that an answer tells which one gave it.
    for name, versions in {"rolled_back": 3, "unloaded": 2, "deleted_newest": 3, "with_policy": 3}.items():
        inputs[name] = [normal(2, 4)]
        for seed in range(versions):
            client.put_layer(name, "gemm_f16", {"relu": False}, {"weight": normal(4, 3, seed=seed)})
    client.rollback("rolled_back")
    client.unload("unloaded")
    client.delete("deleted_newest", version=3)
    policy = json.dumps({"version_policy": {"specific": {"versions": [1, 2]}}})
    server.http.post(
        "/v2/repository/models/with_policy/load", json={"parameters": {"config": policy}}
    ).raise_for_status()

    inputs["staged"] = [normal(2, 4)]
    for seed, stage in enumerate((False, True, False, True)):
        client.put_layer("staged", "gemm_f16", tensors={"weight": normal(4, 3, seed=seed)}, stage=stage)
    client.promote("staged", version=2)  # so they took over in the order 1, 3, 2, and 4 is still staged

    for name, (source, options, inputs[name]) in conversions(scratch).items():
        bytemill.convert(source, scratch / "converted.onnx", **options)
        client.push(name, scratch / "converted.onnx")

    inputs["network"] = [normal(2, 3, 16, 16)]
    for model in (residual_network(), quantized(residual_network(), "qdq-signed", inputs["network"][0], scratch)):
        onnx.save(model, scratch / "network.onnx")
        client.push("network", scratch / "network.onnx")

    inputs["copied_in"] = [normal(2, 4)]
    for version in (1, 2):
        (folder := scratch / "copied_in" / str(version)).mkdir(parents=True)
        model = model_of("(float[N,4] x) => (float[N,3] y) { y = MatMul(x, w) }", w=normal(4, 3, seed=version))
        onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    (scratch / "copied_in/config.pbtxt").write_text(CONFIG)
    (scratch / "copied_in/labels.txt").write_text("cat\ndog\nnewt\n")
    (scratch / "copied_in").rename(server.repository / "copied_in")
    eventually(lambda: client.ready("copied_in"))
    return inputs


def record(client, inputs, folder):
    """What a later server must say too: the index, and each model's default version, tensors and answers."""
    index = [[row["name"], row["version"], row["state"]] for row in client.index()]
    client.load("unloaded")
    models, arrays = {}, {}
    for name, tensors in inputs.items():
        metadata = client.metadata(name)
        feeds = {spec.name: x for spec, x in zip(tensor_specs(metadata["inputs"]), tensors, strict=True)}
        arrays |= {f"{name}/inputs/{key}": x for key, x in feeds.items()}
        arrays[f"{name}/default"] = answer(client, name, feeds)
        for version in metadata["versions"]:
            arrays[f"{name}/{version}"] = answer(client, name, feeds, version)
        models[name] = {key: metadata[key] for key in ("versions", "inputs", "outputs")}
    client.unload("unloaded")
    classes = {name: best_classes(client, name, inputs[name][0]) for name in inputs if name.startswith(CLASSIFIERS)}
    np.savez_compressed(folder / "answers.npz", **arrays)
    (folder / "said.json").write_text(json.dumps({"index": index, "models": models, "classes": classes}) + "\n")


def main(folder):
    (folder / "repository").mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        server = Server(Path(name), repository=folder / "repository")
        try:
            with bytemill.Client(server.url) as client:
                record(client, fill(server, client, Path(name)), folder)
        finally:
            server.stop()
    with tempfile.TemporaryDirectory() as name:
        server = Server(Path(name), "--examples")
        try:
            (folder / "interface.txt").write_text("".join(f"{line}\n" for line in sorted(interface(server.url))))
        finally:
            server.stop()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
