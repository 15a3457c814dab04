"""What a JPEG costs before the network sees it, and what decoding it at a reduced size does to the answers.

The photos are scikit-image's. None has 12 megapixels, so they are enlarged and given grain, or laid side by side.
"""

import io
import random
import tempfile
from collections.abc import Iterator
from functools import cache
from itertools import cycle
from pathlib import Path

from PIL import Image, ImageOps

import bytemill
from bytemill.conversion.check.comparison import Difference
from bytemill.runtime.image_model import ImageModel

from .kernels.race import OURS, speed_ratio
from .peers.plain_pillow import centre, decoded
from .report import Table, figure, with_progress
from .settings import Settings
from .timing import Contender, interleave

MODEL = "hf://microsoft/resnet-50"
SUBJECTS = ("chelsea", "coffee", "astronaut", "rocket")
OTHERS = ("astronaut", "rocket", "hubble_deep_field", "immunohistochemistry", "camera", "coins", "grass", "brick")
SETS = ("enlarged photos", "mosaics")
CAMERA_SIZE, CAMERA_QUALITY, GRAIN = (4032, 3024), 92, 0.05
VIEWS = 6  # of each subject
ONE_LEVEL = 0.02  # of a byte, once normalized


@cache
def photo(name: str) -> Image.Image:
    from skimage import data

    return Image.fromarray(getattr(data, name)()).convert("RGB")


def jpeg(image: Image.Image, quality: int = CAMERA_QUALITY) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def enlarged(image: Image.Image, size: tuple[int, int] = CAMERA_SIZE) -> Image.Image:
    """The grain makes its file as large as a camera's, and the size of the file sets most of the time to decode it."""
    grain = Image.frombytes("L", size, random.Random(0).randbytes(size[0] * size[1])).convert("RGB")
    return Image.blend(ImageOps.fit(image, size, Image.Resampling.BICUBIC), grain, GRAIN)


def mosaic(seed: int) -> Image.Image:
    """Real detail down to single pixels, which is the hardest case for a reduced size."""
    names = random.Random(seed).sample([*SUBJECTS, *OTHERS[2:]], 7)
    result, tiles = Image.new("RGB", CAMERA_SIZE), cycle(map(photo, names))
    for top in range(0, result.height, 300):
        for left in range(0, result.width, 384):
            result.paste(next(tiles), (left, top))
    return result


def views() -> Iterator[Image.Image]:
    for name in SUBJECTS:
        for index in range(VIEWS):
            view = ImageOps.crop(photo(name), 25 * (index // 2))
            yield ImageOps.mirror(view) if index % 2 else view


@cache
def cat_files() -> dict[str, bytes]:
    """One subject at three sizes, by the name of its row."""
    cat = photo("chelsea")
    files = {image.size: jpeg(image) for image in (cat, enlarged(cat, (1600, 1200)), enlarged(cat))}
    return {f"{width}x{height}, {len(file) // 1000} kB": file for (width, height), file in files.items()}


def model_file(precision: str, settings: Settings, *, full_decoding: bool = True) -> Path:
    """ResNet-50, converted at first use and kept in the output folder."""
    path = settings.output / "photos" / f"resnet-50.{precision}{'.full' if full_decoding else '.reduced'}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as samples:
            for name in OTHERS:
                Path(samples, f"{name}.jpg").write_bytes(jpeg(photo(name)))
            bytemill.convert(MODEL, path, precision=precision, samples=samples, full_decoding=full_decoding)
    return path


def load(precision: str, settings: Settings, *, full_decoding: bool = True) -> ImageModel:
    model = bytemill.load(model_file(precision, settings, full_decoding=full_decoding))
    assert isinstance(model, ImageModel)
    return model


def preparing(model: ImageModel, file: bytes) -> Contender:
    return Contender(lambda: model.prepare(model.parts({"image": [file]})[0]))


def costs(reduced: ImageModel, full: ImageModel, settings: Settings) -> Table:
    table = Table("photo_decoding", "Milliseconds to decode a JPEG at full size and prepare it for ResNet-50.")
    for row, file in cat_files().items():
        if settings.wants(row):
            racing = {OURS: preparing(full, file), "pillow": Contender(lambda file=file: centre(decoded(file)))}
            if abs(racing[OURS].run()["pixel_values"] - racing["pillow"].run()).max() > ONE_LEVEL:
                raise SystemExit(f"Pillow gives other pixels for the photo of {row}")
            seconds = interleave(racing | {"With --reduced-decoding": preparing(reduced, file)}, settings)
            cells = {name: figure(taken * 1e3) for name, taken in seconds.items()}
            table.add({"Photo": row, **cells}, speed_ratio({name: seconds[name] for name in racing}))
    return table


def effects(reduced: ImageModel, full: ImageModel, quantized: ImageModel, settings: Settings) -> Table:
    table = Table(
        "reduced_decoding",
        "How float32 ResNet-50's logits change when a 12-megapixel JPEG is decoded at a reduced size. For scale: what "
        "int8 changes, on the same pixels.",
    )
    sets = dict(zip(SETS, (map(enlarged, views()), map(mosaic, range(VIEWS))), strict=True))
    for row in with_progress([row for row in sets if settings.wants(row)], table.title):
        by_size, by_int8, files = Difference("logits"), Difference("logits"), 0
        for file in map(jpeg, sets[row]):
            pixels = preparing(full, file).run()
            exact = full.network.run(pixels)["logits"]
            by_size.add(exact, reduced.run({"image": [file]})["logits"])
            by_int8.add(exact, quantized.network.run(pixels)["logits"])
            files += 1
        cells = {"Files": f"{files} {row}"}
        for name, difference in {"Reduced": by_size, "Int8": by_int8}.items():
            cells |= {f"{name}: error": f"{difference.relative:.2%}", f"{name}: top-1": f"{difference.agreement:.0%}"}
        table.add(cells)
    return table


def run(settings: Settings) -> Iterator[Table]:
    models = load("float32", settings, full_decoding=False), load("float32", settings)
    yield costs(*models, settings)
    if any(map(settings.wants, SETS)):
        yield effects(*models, load("int8", settings), settings)
