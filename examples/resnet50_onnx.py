"""From the published ResNet-50 to a served int8 model and labelled photos.

    pip install torch transformers onnxscript onnxruntime scikit-image
    python examples/resnet50_onnx.py [PHOTO ...] [--repository build/resnet50-repository]

It exports microsoft/resnet-50 with PyTorch, quantizes it with ONNX Runtime, writes a model repository, serves that and
asks for each photo's best classes. Later runs find the repository and go straight to serving.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from skimage import data

import bytemill

NAME = "resnet50"
SIZE = (224, 224)
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CONFIG = 'output [{ name: "logits", label_filename: "labels.txt" }]\n'
Pixels = NDArray[np.float32]


def sample_photos(*names: str) -> dict[str, Image.Image]:
    return {name: Image.fromarray(getattr(data, name)()) for name in names}


def prepared(photo: Image.Image) -> Pixels:
    """A batch of one: upright, cropped to the centre, normalized as in training, and channels-first."""
    square = ImageOps.fit(ImageOps.exif_transpose(photo).convert("RGB"), SIZE)
    normalized = (np.asarray(square) / 255 - MEAN) / DEVIATION
    return normalized.transpose(2, 0, 1)[None].astype(np.float32)


def export(target: Path) -> list[str]:
    """Write the float model, with a free batch size, and return its class names."""
    import torch
    from transformers import ResNetForImageClassification

    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    torch.onnx.export(
        model,
        (torch.zeros(2, 3, *SIZE),),
        target,
        input_names=["image"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    return [model.config.id2label[index] for index in range(model.config.num_labels)]


class Calibration:
    """The inputs from which the quantizer learns each tensor's range. For your own model, give it a few hundred."""

    def __init__(self) -> None:
        photos = sample_photos("astronaut", "chelsea", "coffee", "rocket").values()
        views = (ImageOps.crop(photo, border) for photo in photos for border in (0, 30, 60, 90))
        self.feeds = ({"image": prepared(view)} for view in views)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self.feeds, None)


def write_model(target: Path) -> None:
    """`target` is `<repository>/<name>/<version>/model.onnx`."""
    from onnxruntime.quantization import QuantType, quantize_static

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        print("Exporting...", flush=True)
        labels = export(exported := Path(folder, "float.onnx"))
        (target.parents[1] / "labels.txt").write_text("\n".join(labels), "utf-8")
        (target.parents[1] / "config.pbtxt").write_text(CONFIG)
        print("Quantizing...", flush=True)
        quantize_static(exported, target, Calibration(), per_channel=True, activation_type=QuantType.QUInt8)


@contextmanager
def served(repository: Path) -> Iterator[bytemill.Client]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "bytemill", "serve", str(repository), "--port", str(port)]
    with subprocess.Popen(command) as server, bytemill.Client(f"127.0.0.1:{port}") as client:
        try:
            while not is_ready(client):
                if server.poll() is not None:
                    sys.exit("The server did not start.")
                time.sleep(0.1)
            yield client
        finally:
            server.terminate()


def is_ready(client: bytemill.Client) -> bool:
    with suppress(bytemill.Error):
        return client.ready()
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", nargs="*", help="image files; by default a cat and a cup of coffee")
    parser.add_argument("--repository", type=Path, default=Path("build/resnet50-repository"))
    arguments = parser.parse_args()
    try:
        photos = {path: Image.open(path) for path in arguments.photos} or sample_photos("chelsea", "coffee")
        images = {name: prepared(photo) for name, photo in photos.items()}
    except OSError as error:
        parser.error(str(error))

    if not (model := arguments.repository / NAME / "1/model.onnx").exists():
        write_model(model)
    with served(arguments.repository) as client:
        for name, image in images.items():
            print(f"{name}:")
            for entry in client.infer(NAME, {"image": image}, outputs=["logits"], classification=3)["logits"][0]:
                logit, index, label = entry.decode().split(":", 2)
                print(f"  {index:>3}  {label} ({float(logit):.2f})", flush=True)


if __name__ == "__main__":
    main()
