"""Boxes from detectors whose outputs are constants, so that the right answer is known."""

import json
from dataclasses import asdict

import numpy as np
import onnx
import pytest
from PIL import Image
from tritonclient.grpc import InferInput

import bytemill
from bytemill import InvalidArgument
from tests.command_line import one_line_error, run_command
from tests.graph.onnx_files import model_of
from tests.grpc.calls import GRPC, client_of
from tests.photos.files import converted, noise, saved, turned
from tests.photos.processors import REFERENCES, named

NAMES = ["cat", "dog", "café au lait", "fox"]
V5 = {"stride": "32", "names": str(dict(enumerate(NAMES)))}
V8 = V5 | {"task": "detect", "imgsz": "[64, 64]"}
# In a letterbox of 64 x 64 it is 64 x 32, from row 16 on. So x there is 3x here, and y is 3 * (y - 16).
PHOTO = saved(noise(192, 96))
# A centre, a width, a height, and each class's score.
ROWS = np.float32(
    [
        [21, 30, 20, 10, 0.8, 0.1, 0, 0],  # covers 19/21 of the next, whose class it has
        [20, 30, 20, 10, 0.9, 0.2, 0, 0],
        [20, 30, 20, 10, 0.3, 0.7, 0, 0],  # the same place, and another class
        [25, 30, 20, 10, 0.6, 0, 0, 0],  # covers 15/25
        [60, 18, 16, 8, 0, 0, 0.5, 0],  # reaches into the border
        [40, 40, 4, 4, 0, 0, 0, 0.2],
        [np.nan, 40, 4, 4, 0, 0, 0, 1],
        *[[0] * 8] * 20,
    ]
)
WANTED = [
    ("cat", 0.9, 30, 27, 90, 57),
    ("dog", 0.7, 30, 27, 90, 57),
    ("cat", 0.6, 45, 27, 105, 57),
    ("café au lait", 0.5, 156, 0, 192, 18),
]
FINAL_ROWS = np.float32([[10, 25, 30, 35, 0.9, 0], [10, 25, 30, 35, 0.8, 0], [0, 0, 0, 0, 0, 0]])


def giving(metadata=None, pixels="1,3,64,64", more_inputs="", **outputs):
    """A network that gives these rows for any image."""
    declared = ", ".join(f"float[1,{rows.shape[0]},{rows.shape[1]}] {name}" for name, rows in outputs.items())
    nodes = " ".join(f"{name} = Add(zero, {name}_rows)" for name in outputs)
    model = model_of(
        f"""(float[{pixels}] x{more_inputs}) => ({declared}) {{
            top = ReduceMax <keepdims = 0> (x) zero = Sub(top, top) {nodes} }}""",
        17,
        **{f"{name}_rows": np.ascontiguousarray(rows[None], np.float32) for name, rows in outputs.items()},
    )
    onnx.helper.set_model_props(model, metadata or {})
    return model


def flat(answer):
    return [(one["label"], round(one["score"], 5), *one["box"].values()) for one in answer]


@pytest.fixture(scope="module")
def yolo():
    return converted(giving(V8, y=ROWS.T))[0]


@pytest.mark.parametrize("processor", ["Detr", "Yolos", "ConditionalDetr", "DeformableDetr", "RTDetr"])
def test_the_detr_family_agrees_with_transformers(processor):
    outputs = {name: array[0] for name, array in np.load(REFERENCES / "detections.npz").items()}
    names = NAMES[:3] if processor in ("Detr", "Yolos") else NAMES
    model, report = converted(giving(pixels="1,3,h,w", **outputs), preprocess=named(processor, size=48), labels=names)
    found = flat(model.predict(saved(noise(97, 64)), threshold=0.05))
    wanted = json.loads((REFERENCES / "detections.json").read_text())[processor]
    assert [(label, *box) for label, _, *box in found] == [(names[number], *box) for _, number, *box in wanted]
    assert [row[1] for row in found] == pytest.approx([row[0] for row in wanted], abs=1e-5)
    assert flat(model.predict(saved(noise(97, 64)))) == [row for row in found if row[1] > 0.5]
    assert (model.tasks, report.kind) == (("object-detection",), f"detector with {len(names)} labels")


PADDED = {"size": {"max_height": 64, "max_width": 64}, "pad_size": 64}


@pytest.mark.parametrize(
    ("preparation", "more_inputs", "box"),
    [
        ({"size": [20, 50]}, "", (48, 12, 96, 36)),
        ({"size": 32, "crop_size": 32}, "", (72, 12, 96, 36)),
        (PADDED, "", (48, 24, 96, 72)),
        (PADDED, ", int64[1,64,64] pixel_mask", (48, 12, 96, 36)),
        ({"size": 64, "letterbox": True}, "", (48, -24, 96, 24)),
    ],
)
def test_boxes_are_in_the_upright_photo_whatever_was_done_to_it(preparation, more_inputs, box):
    outputs = {"logits": np.array([[9, 0]]), "pred_boxes": np.array([[0.375, 0.25, 0.25, 0.25]])}
    model, _ = converted(giving(None, "1,3,h,w", more_inputs, **outputs), preprocess=preparation, boxes="detr")
    on_its_side = saved(noise(96, 192), "JPEG", exif=turned(6))
    assert [flat(answer) for answer in model.predict([PHOTO, on_its_side])] == [[("LABEL_0", 0.99988, *box)]] * 2


def test_yolov8_is_told_from_its_file_and_its_boxes_are_suppressed(yolo):
    assert flat(yolo.predict(PHOTO)) == WANTED
    assert flat(yolo.predict(PHOTO, iou_threshold=0.5)) == [*WANTED[:2], WANTED[3]]
    assert len(yolo.predict(PHOTO, iou_threshold=1, threshold=0.1)) == 6
    assert flat(yolo.predict(PHOTO, top_k=2)) == flat(yolo.predict(PHOTO, threshold=0.65)) == WANTED[:2]
    assert yolo.predict([PHOTO] * 2, threshold=1) == [[], []]
    with pytest.raises(InvalidArgument, match="threshold is 50"):
        yolo.predict(PHOTO, threshold=50)


def test_yolov5_multiplies_by_the_chance_of_an_object():
    model, _ = converted(giving(V5, y=np.insert(ROWS, 4, 0.5, axis=1)))
    assert flat(model.predict(PHOTO)) == [(label, score / 2, *box) for label, score, *box in WANTED[:2]]


@pytest.mark.parametrize("sign", [{"end2end": "True"}, {"args": "{'nms': True}"}])
def test_final_boxes_are_not_suppressed_again(sign):
    model, _ = converted(giving(V8 | sign, "1,3,h,w", y=FINAL_ROWS))
    assert flat(model.predict(PHOTO)) == [("cat", score, 30, 27, 90, 57) for score in (0.9, 0.8)]


@pytest.mark.parametrize("metadata", [V8, V8 | {"end2end": "True", "head": "RTDETRDecoder"}])
def test_a_layout_that_cannot_be_told_is_asked_for(metadata):
    source = giving(metadata, y=FINAL_ROWS)
    with pytest.raises(InvalidArgument, match=r"cannot be told; give --boxes .*yolov10"):
        converted(source)
    assert len(converted(source, boxes="yolov10")[0].predict(PHOTO)) == 2
    assert converted(source, boxes="none")[0].image_settings is None
    model, report = converted(source, preprocess={})
    assert model.tasks == () and "--boxes" in report.notes[0]


@pytest.mark.parametrize("metadata", [{}, V8 | {"task": "pose"}, V8 | {"names": "{0: open('x')}"}, V8 | {"names": "("}])
def test_any_other_file_still_takes_tensors(metadata):
    assert converted(giving(metadata, y=ROWS.T))[0].image_settings is None


def test_a_named_layout_must_fit():
    assert flat(converted(giving(y=ROWS.T), boxes="yolov8", labels=NAMES)[0].predict(PHOTO)) == WANTED
    for options, message in [
        ({"boxes": "yolov5"}, r"\[1, 8, 27\] is not in the layout yolov5"),
        ({"boxes": "yolov10"}, "is not in the layout yolov10"),
        ({"boxes": "yolov8", "labels": NAMES[:3]}, "there are 3 labels, but .* has 4 classes"),
        ({"boxes": "detr", "preprocess": {}}, "needs the outputs"),
        ({"boxes": "detr"}, "add --preprocess"),
        ({"boxes": "ssd"}, "must be one of detr"),
    ]:
        with pytest.raises(bytemill.Error, match=message):
            converted(giving(y=ROWS.T), **options)


def test_converting_again_keeps_the_boxes(tmp_path):
    onnx.save(giving(y=ROWS.T), tmp_path / "source.onnx")
    bytemill.convert(tmp_path / "source.onnx", tmp_path / "first.onnx", boxes="yolov8", labels=NAMES)
    assert flat(converted(tmp_path / "first.onnx", precision="int16")[0].predict(PHOTO)) == WANTED


@pytest.fixture(scope="module")
def server(start_module_server, tmp_path_factory):
    repository, source = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("scratch") / "source.onnx"
    onnx.save(giving(V8, y=ROWS.T), source)
    assert run_command("convert", source, repository / "yolo.onnx")[0] == 0
    return start_module_server(*GRPC, "--default-model", "yolo", repository=repository)


def test_every_interface_gives_the_same_boxes(server, yolo, monkeypatch):
    from huggingface_hub import InferenceClient

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    wanted = yolo.predict(PHOTO)
    for path in ("/", "/models/yolo", "/models/yolo/pipeline/object-detection"):
        assert server.http.post(path, content=PHOTO).json() == wanted
    hub = InferenceClient(f"{server.url}/models/yolo", token="none")
    assert [asdict(one) for one in hub.object_detection(PHOTO, threshold=0.65)] == wanted[:2]
    with bytemill.Client(server.url) as client:
        assert client.predict("yolo", [PHOTO] * 2) == [wanted] * 2
        assert client.infer("yolo", {"image": [PHOTO]})["y"].shape == (1, 8, 27)
    with client_of(server) as client:
        image = InferInput("image", [1], "BYTES").set_data_from_numpy(np.array([PHOTO], object))
        reply = client.infer("yolo", [image], parameters={"task": "object-detection", "threshold": 0.65})
        assert list(map(json.loads, reply.as_numpy("answer"))) == [wanted[:2]]
    assert server.http.post("/models/yolo", content=PHOTO[:200]).status_code == 400


def test_the_boxes_are_drawn_on_the_upright_photo(server, tmp_path):
    photo, drawn = tmp_path / "photo.png", tmp_path / "drawn.png"
    photo.write_bytes(saved(Image.new("RGB", (96, 192)), exif=turned(6)))
    code, out, err = run_command("infer", "yolo", photo, "--draw", drawn, "--url", server.url)
    assert code == 0 and flat(json.loads(out)) == WANTED, err
    is_drawn = np.asarray(Image.open(drawn)).any(axis=2)
    assert is_drawn.shape == (96, 192) and is_drawn[57, 30:106].all() and is_drawn[27:58, 105].all()
    assert not is_drawn[58:].any() and not is_drawn[40:56, 46:90].any()
    for arguments, message in [((photo, photo, "--draw", drawn), "one image"), ((photo, "--draw", "x.txt"), ".jpg")]:
        assert message in one_line_error("infer", "yolo", *arguments, "--url", server.url)
