"""Image files for tests, and the tiny models that take them."""

import io
import random
import struct
import tempfile
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import bytemill
from tests.graph.onnx_files import model_of

TINY = Path(__file__).parent / "tiny_models"
# Widths and heights: larger and smaller than the models', lying and standing, and with odd sides.
SIZES = [(97, 64), (50, 131), (33, 33), (17, 9), (200, 21)]


def noise(width, height, mode="RGB", seed=0):
    """Bytes over their whole range, so that every filter overshoots."""
    return Image.frombytes(mode, (width, height), random.Random(seed).randbytes(width * height * len(mode)))


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png(width, height, depth=8, colour=2, rows=b"", interlaced=False):
    """Without `rows`, it has a header and no pixels."""
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", zlib.compress(rows)) + png_chunk(b"IEND", b"")


def images():
    return [noise(*size, seed=seed) for seed, size in enumerate(SIZES)]


def pngs():
    return [saved(image) for image in images()]


def converted(source, **options):
    """The loaded result of converting a folder, a file or an ONNX model in memory, and the report."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(source, onnx.ModelProto):
            onnx.save(source, source := Path(folder, "source.onnx"))
        report = bytemill.convert(source, Path(folder, "model.onnx"), **options)
        return bytemill.load(Path(folder, "model.onnx")), report


@cache
def tiny_model(name, precision="float32"):
    return converted(TINY / name, precision=precision)[0]


def echo(preprocess, shape="float[n,3,h,w]", **options):
    """A model whose output `y` is its prepared image."""
    return converted(model_of(f"({shape} x) => ({shape} y) {{ y = Identity(x) }}"), preprocess=preprocess, **options)[0]


def pixels_of(model, file):
    """What an `echo` model gives, as `[height, width, channels]`."""
    return model.run({"image": [file]})["y"][0].transpose(1, 2, 0)


def small_network(opset=17, batch="n", ending="Identity", classes=5):
    """Two convolutions with a batch normalization, a residual sum and a classifier, on `x` of 16 x 16."""
    draw = np.random.default_rng(0)

    def normal(*shape, scale=1.0):
        return (draw.standard_normal(shape) * scale).astype(np.float32)

    model = model_of(
        f"""(float[{batch},3,16,16] x) => (float[{batch},{classes}] scores) {{
            a = Conv <pads = [1,1,1,1]> (x, first)
            b = BatchNormalization(a, gain, shift, shift, gain)
            c = Relu(b)
            d = Conv <pads = [1,1,1,1]> (c, second, shift)
            e = Add(d, c)
            f = Relu(e)
            g = GlobalAveragePool(f)
            h = Flatten(g)
            i = Gemm <transB = 1> (h, last, bias)
            scores = {ending}(i)
        }}""",
        opset,
        first=normal(16, 3, 3, 3, scale=0.3),
        second=normal(16, 16, 3, 3, scale=0.1),
        last=normal(classes, 16),
        bias=normal(classes),
        gain=1 + abs(normal(16, scale=0.2)),
        shift=normal(16, scale=0.2),
    )
    del model.opset_import[1:]
    return model
