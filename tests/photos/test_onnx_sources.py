"""`bytemill convert` and `bytemill compare` on ONNX files."""

import json
import sys

import numpy as np
import onnx
import pytest

import bytemill
from bytemill import InvalidArgument
from bytemill.runtime.report import report_steps
from tests.command_line import one_line_error, run_command
from tests.graph.onnx_files import load, model_of, run_onnxruntime
from tests.photos.files import TINY, converted, echo, noise, pngs, saved, small_network
from tests.text.tiny import tiny_file

HALVES = {"image_mean": 0.5, "image_std": 0.5}
NAMES = ["ant", "bee", "cat", "dog", "eel"]
X = np.random.default_rng(1).standard_normal((12, 3, 16, 16)).astype(np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with float.onnx, and samples in tensors/ and photos/."""
    monkeypatch.chdir(tmp_path)
    onnx.save(small_network(), "float.onnx")
    for name in ("tensors", "photos/inner"):
        (tmp_path / name).mkdir(parents=True)
    np.save("tensors/stack.npy", X[:8].astype(np.float64))
    np.save("tensors/one.npy", X[8])
    np.savez("tensors/named.npz", x=X[9:], labels=np.arange(3))
    for index, file in enumerate(pngs()):
        (tmp_path / f"photos/inner/{index}.PNG").write_bytes(file)
    (tmp_path / "photos/._0.png").write_bytes(b"resource fork")
    (tmp_path / "photos/notes.md").write_text("not a sample")
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(HALVES))
    return tmp_path


def succeeds(command):
    code, out, err = run_command(*command.split())
    assert code == 0, err
    return out


@pytest.mark.parametrize("batch", ["n", 1, 2])
def test_any_batch_size_takes_any_number_of_images(batch):
    model, report = converted(small_network(batch=batch), preprocess=HALVES, labels=NAMES)
    pixels = echo(HALVES, "float[n,3,16,16]").run({"image": pngs() * 3})["y"]
    wanted = load(small_network()).run({"x": pixels})["scores"]
    assert model.run({"image": pngs() * 3})["scores"].tobytes() == wanted.tobytes()
    assert (model.outputs[0].shape, model.labels.names) == ((-1, 5), tuple(NAMES))
    assert (report.precision, report.comparison) == ("float32", None)


def test_decoding_is_full_unless_it_is_asked_or_stored_otherwise(folder):
    def is_reduced(source, flags=""):
        succeeds(f"convert {source} out.onnx {flags}")
        metadata = {entry.key: entry.value for entry in onnx.load("out.onnx").metadata_props}
        return json.loads(metadata["bytemill.image"])["reduced_decoding"]

    for source in (TINY / "resnet", "float.onnx --preprocess preprocessor_config.json"):
        assert [is_reduced(source, flag) for flag in ("", "--full-decoding", "--reduced-decoding")] == [0, 0, 1]
        assert is_reduced("out.onnx") and not is_reduced("out.onnx", "--full-decoding")
        assert not is_reduced("out.onnx") and is_reduced("out.onnx", "--reduced-decoding")


def test_a_detector_gets_its_mask_and_keeps_its_other_inputs():
    detector = model_of(
        """(float[n,3,h,w] pixel_values, int64[n,h,w] pixel_mask, float[n,2] size)
        => (int64[n] area, float[n,2] boxes) {
            area = ReduceSum <keepdims = 0> (pixel_mask, axes)
            boxes = Neg(size)
        }""",
        axes=np.array([1, 2]),
    )
    files, sizes = [saved(noise(40, 10)), saved(noise(10, 20))], np.array([[1, 2], [3, 4]], np.float32)
    for settings in ({"size": {"max_height": 20, "max_width": 20}, "pad_size": 20}, {"size": 10, "max_size": 20}):
        model, _ = converted(detector, preprocess=settings)
        assert [spec.name for spec in model.inputs] == ["image", "size"]
        outputs = model.run({"image": files, "size": sizes})
        assert (outputs["area"].tolist(), outputs["boxes"].tolist()) == ([100, 200], (-sizes).tolist())
    with pytest.raises(InvalidArgument, match="a row for each of the 2 images"):
        model.run({"image": files, "size": sizes[:1]})


def test_outputs_of_different_shapes_are_not_joined():
    with pytest.raises(InvalidArgument, match="one at a time"):
        echo({"do_resize": False}).run({"image": pngs()})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "\ufeff" + "\r\n".join(NAMES) + "\r\n\r\n"),
        ("list.json", json.dumps(NAMES)),
        ("numbered.json", json.dumps(dict(enumerate(NAMES)))),
        ("config.json", json.dumps({"model_type": "x", "id2label": dict(enumerate(NAMES))})),
    ],
)
def test_labels_are_read_as_people_save_them(name, content, folder):
    (folder / name).write_bytes(content.encode())
    succeeds(f"convert float.onnx out.onnx --labels {name}")
    model = bytemill.load("out.onnx")
    assert (model.labels.names, model.inputs[0].name) == (tuple(NAMES), "x")


def test_external_weights_move_into_the_file_and_later_steps_keep_the_earlier(folder):
    onnx.save(small_network(), "split.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    bytemill.convert("split.onnx", "labelled.onnx", labels=NAMES)
    (folder / "weights").unlink()
    succeeds("convert labelled.onnx labelled.onnx --preprocess preprocessor_config.json")
    succeeds("convert labelled.onnx int8.onnx --precision int8 --samples photos")
    model = bytemill.load("int8.onnx")
    assert (model.labels.names, model.image_settings.mean, model.image_settings.precision) == (
        tuple(NAMES),
        (0.5,) * 3,
        "int8",
    )


def test_a_converted_text_classifier_can_be_relabelled(folder):
    (folder / "text.onnx").write_bytes(tiny_file("distilbert-classifier"))
    names = NAMES[: bytemill.load("text.onnx").outputs[0].shape[1]]
    assert converted("text.onnx", labels=names)[0].description.labels == tuple(names)
    assert "convert its folder" in one_line_error("convert", "text.onnx", "out.onnx", "--precision", "int8")


@pytest.mark.parametrize(("opset", "batch"), [(9, 1), (17, "n")])
def test_calibrating_leaves_no_layer_in_float(opset, batch, folder):
    onnx.save(small_network(opset, batch, ending="Softmax"), "float.onnx")
    out = succeeds("convert float.onnx int8.onnx --precision int8 --samples tensors")
    assert "int8 against float32, on 12 samples" in out and "top-1 agreement 100.0% (12 of 12)" in out
    model = bytemill.load("int8.onnx")
    assert not [step for step in report_steps(model) if step.in_float and step.operations]
    wanted = bytemill.load("float.onnx").run({"x": X[:1]})["scores"]
    for found in (model.run({"x": X[:1]}), run_onnxruntime(onnx.load("int8.onnx"), {"x": X[:1]})):
        np.testing.assert_allclose(found["scores"], wanted, atol=0.05)


def test_a_detectors_boxes_do_not_swamp_its_scores(folder):
    weights = np.random.default_rng(0).standard_normal((2, 4, 3, 3, 3)).astype(np.float32) / 5
    text = """(float[n,3,16,16] x) => (float[n,8,14,14] y) {
        a = Conv(x, first)
        boxes = Mul(a, stride)
        b = Conv(x, second)
        scores = Sigmoid(b)
        y = Concat <axis = 1> (boxes, scores)
    }"""
    detector = model_of(text, first=weights[0], second=weights[1], stride=np.float32(640))
    model, _ = converted(detector, precision="int8", samples="tensors")
    assert abs(model.run({"x": X})["y"] - load(detector).run({"x": X})["y"])[:, 4:].max() < 0.03


def test_a_transformer_is_quantized_row_by_row_and_needs_no_samples(folder):
    bytemill.convert(TINY / "vit", "vit.onnx", precision="float32")
    model, report = converted("vit.onnx", precision="int8")
    assert 1e-4 < report.comparison.outputs[0].relative < 0.06
    assert report.file_bytes < 0.6 * report.comparison.first.file_bytes
    assert model.batching == "rows"


def test_float16_halves_the_weights_and_keeps_the_interface(folder):
    model, report = converted("float.onnx", precision="float16")
    assert report.file_bytes < 0.6 * report.comparison.first.file_bytes
    assert (model.inputs, model.outputs) == (load(small_network()).inputs, load(small_network()).outputs)
    assert 1e-6 < report.comparison.outputs[0].relative < 2e-3 and not report.warnings


def test_a_model_that_no_made_up_input_suits_is_still_halved():
    text = "(float[n,m] x) => (float[n,8] y) { a = Reshape(x, shape) y = MatMul(a, weight) }"
    model, report = converted(
        model_of(text, shape=np.array([-1, 9]), weight=np.ones((9, 8), np.float32)), precision="float16"
    )
    assert report.comparison is None and "give --samples" in report.notes[0]
    assert model.run({"x": np.ones((1, 9), np.float32)})["y"].tolist() == [[9] * 8]


def test_poor_agreement_is_warned_of(folder):
    X_with_outlier = X.copy()
    X_with_outlier[0, 0, 0, 0] = 3000
    np.save("outlier.npy", X_with_outlier)
    code, _, err = run_command("convert", "float.onnx", "out.onnx", "--precision", "int8", "--samples", "outlier.npy")
    assert code == 0 and "warning: agreement is poor: scores has a" in err and "use --precision int16" in err


def test_compare_lists_the_samples_that_differ(folder):
    for name, scores in (("same", "Identity(x)"), ("clipped", "Min(x, top)")):
        nodes = f"scores = {scores}  sum = ReduceSum<keepdims=0>(scores, one)"
        text = f"(float[N,3] x) => (float[N,3] scores, float[N] sum) {{ {nodes} }}"
        onnx.save(model_of(text, top=np.float32([9, 9, 2]), one=np.array([1])), f"{name}.onnx")
    np.save("rows.npy", np.float32([[3, 1, 2], [0, 3, 5], [0, 1, 3], [4, 0, 6]]))
    (folder / "pets.txt").write_text("cat\ndog\nfox\n")
    bytemill.convert("same.onnx", "named.onnx", labels="pets.txt")
    listed = succeeds("compare named.onnx clipped.onnx --samples rows.npy").partition("samples that differ in")[2]
    assert listed.splitlines() == [
        " scores:",
        "  rows.npy[1]: fox became dog",
        "  rows.npy[3]: fox became cat",
        "samples that differ most in sum:",
        "  rows.npy[3]: relative error 40%",
        "  rows.npy[1]: relative error 37.5%",
        "  rows.npy[2]: relative error 25%",
    ]
    assert "differ" not in succeeds("compare same.onnx named.onnx --samples rows.npy")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--precision int8", "needs --samples"),
        ("--samples tensors", "add --precision"),
        ("--precision int8 --samples absent", "do not exist"),
        ("--precision int8 --samples empty", "holds no samples"),
        ("--precision int8 --samples photos", "is a photo, and the model takes tensors"),
        ("--precision int8 --samples wrong.npy", "wrong.npy[0] does not suit the model"),
        ("--precision int8 --samples cut.npy", "cut.npy is not a whole"),
        ("--precision int8 --samples cut.png --preprocess preprocessor_config.json", "cut.png is a damaged"),
        ("--labels two.txt", "2 labels are given, and output 'scores' has 5 classes"),
        ("--labels blank.txt", "there are no labels"),
        ("--labels preprocessor_config.json", "must hold a list of names"),
        ("--preprocess two.txt", "not valid JSON"),
        ("--preprocess absent.json", "No such file"),
        ("--pooling mean", "the source is an ONNX file"),
    ],
)
def test_a_conversion_that_cannot_be_done_says_what_it_needs(arguments, message, folder):
    (folder / "empty").mkdir()
    np.save("wrong.npy", X[:, :2])
    (folder / "cut.npy").write_bytes((folder / "wrong.npy").read_bytes()[:300])
    (folder / "cut.png").write_bytes(pngs()[0][:300])
    (folder / "two.txt").write_text("a\nb\n")
    (folder / "blank.txt").write_text("\n")
    assert message in one_line_error("convert", "float.onnx", "out.onnx", *arguments.split())
    assert not (folder / "out.onnx").exists()


def test_without_the_extra_it_says_what_to_install(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    error = one_line_error("convert", "float.onnx", "out.onnx", "--precision", "int8")
    assert "--samples" in error and "pip install '.[quantize]'" in error


def test_compare_measures_what_numpy_does_and_a_threshold_sets_its_exit_code(folder):
    other = small_network()
    (bias,) = [tensor for tensor in other.graph.initializer if tensor.name == "bias"]
    first = load(other).run({"x": X})["scores"]
    ranked = np.argsort(-first.mean(0))
    shift = np.zeros(5, np.float32)
    shift[ranked[1]] = np.median(first[:, ranked[0]] - first[:, ranked[1]])
    bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) + shift, "bias"))
    onnx.save(other, "other.onnx")
    second = load(other).run({"x": X})["scores"]
    relative, agreed = np.linalg.norm(second - first) / np.linalg.norm(first), sum(first.argmax(1) == second.argmax(1))
    assert 0 < agreed < 12

    command = "compare float.onnx other.onnx --samples tensors"
    out = succeeds(command)
    assert f"scores: relative error {100 * relative:.3g}%, mean {shift.mean():.3g}, largest {shift.max():.3g}" in out
    assert f"({agreed} of 12)" in out and "size: " in out and "times as fast" in out
    succeeds(f"{command} --min-agreement {agreed / 12 - 0.01} --max-error {relative * 1.01}")
    for threshold in ("--min-agreement 100%", f"--max-error {relative * 0.99}"):
        code, _, err = run_command(*f"{command} {threshold}".split())
        assert code == 3 and "failed: scores has a" in err


def test_compare_takes_photos_texts_folders_and_made_up_inputs(folder):
    succeeds("convert float.onnx image.onnx --preprocess preprocessor_config.json")
    exact = "--max-error 0 --min-agreement 100%"
    assert "on 5 photos" in succeeds(f"compare float.onnx image.onnx --samples photos {exact}")
    assert "on 2 samples" in succeeds(f"compare image.onnx float.onnx --samples tensors --max-samples 2 {exact}")
    assert "on 8 random inputs" in succeeds(f"compare float.onnx float.onnx {exact}")
    bytemill.convert(TINY / "vit", "vit.onnx")
    assert "on 8 generated pictures" in succeeds(f"compare {TINY}/vit vit.onnx --max-error 10%")
    for precision in ("float32", "int8"):
        (folder / f"{precision}.onnx").write_bytes(tiny_file("bert-reranker", precision))
    assert "score: relative error" in succeeds("compare float32.onnx int8.onnx")
    assert "does not suit the model" in one_line_error("compare", "float.onnx", "int8.onnx")
