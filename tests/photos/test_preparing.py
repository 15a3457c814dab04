"""From a file's bytes to a network's input."""

import base64
import hashlib
import io
import json
import os
import random
import struct
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from bytemill import InvalidArgument, LimitExceeded, UnsupportedModel
from bytemill.binding import machine
from bytemill.inputs.made_up.pictures import picture
from tests.photos.files import TINY, echo, images, noise, pixels_of, png, saved, turned
from tests.photos.processors import PROCESSORS, digest, images_for

DIGESTS = json.loads((TINY / "processors.json").read_text())
AS_IT_IS = {"do_resize": False, "do_rescale": False}
PHOTO = Image.open(io.BytesIO(picture(1, 48, 32)))
PROGRESSIVE = saved(PHOTO, "JPEG", progressive=True)
FIRST_SCAN = PROGRESSIVE[PROGRESSIVE.index(b"\xff\xda") :][:14]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL.TiffImagePlugin")  # pytest undoes our own filter


@pytest.fixture(scope="module")
def plain():
    return echo(AS_IT_IS)


def resized(image, size, resample):
    """One axis at a time, in the order that Pillow has chosen since release 13."""
    down_first = image.height - size[1] > max(2 * (image.width - size[0]), 0)
    return image.resize((image.width, size[1]) if down_first else (size[0], image.height), resample).resize(
        size, resample
    )


@pytest.mark.parametrize("name", PROCESSORS)
def test_the_pixels_have_the_bits_that_transformers_gives(name):
    model = echo(PROCESSORS[name])
    assert [digest(model.run({"image": [saved(image)]})["y"]) for image in images_for(name, images())] == DIGESTS[name]


@pytest.mark.parametrize("isa", machine.available_isas())
def test_every_instruction_set_resizes_as_pillow_does(isa):
    draw, former = random.Random(1), machine.isa()
    try:
        machine.set_isa(isa)
        for resample in range(6):
            size = draw.randint(1, 70), draw.randint(1, 70)
            model = echo({"size": list(size[::-1]), "resample": resample, "do_rescale": False})
            for source in [(1, 1), size, *((draw.randint(1, 300), draw.randint(3, 90)) for _ in range(4))]:
                image = noise(*source)
                np.testing.assert_array_equal(pixels_of(model, saved(image)), resized(image, size, resample))
    finally:
        machine.set_isa(former)


def test_jpeg_files_decode_to_the_same_bits_without_simd(tmp_path):
    photo = Image.open(io.BytesIO(picture(2, 403, 301)))
    for subsampling in range(3):
        (tmp_path / f"{subsampling}.jpg").write_bytes(saved(photo, "JPEG", subsampling=subsampling))
    program = """if True:
        import hashlib, pathlib, sys
        from bytemill.inputs.image_decoding import decode, read_header
        for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
            for reduction in (1, 2, 4, 8):
                pixels = decode(read_header(path.read_bytes(), "", 10**6), reduction, False)
                print(hashlib.sha256(pixels.data).hexdigest())
    """
    with_simd, without = (
        subprocess.check_output([sys.executable, "-c", program, tmp_path], env=os.environ | extra).split()
        for extra in ({}, {"JSIMD_FORCENONE": "1"})
    )
    assert with_simd == without and len(set(without)) == 12


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "MPO", {"save_all": True, "append_images": [noise(9, 9)]}),
        ("L", "JPEG", {}),
        ("CMYK", "JPEG", {}),
        ("RGB", "PNG", {"save_all": True, "append_images": [noise(48, 32)]}),
        ("P", "PNG", {}),
        ("L", "PNG", {}),
        ("1", "PNG", {}),
        ("RGB", "WEBP", {}),
        ("RGB", "WEBP", {"lossless": True}),
        ("RGB", "WEBP", {"save_all": True, "append_images": [noise(48, 32)]}),
    ],
)
def test_each_way_of_saving_gives_its_colours(plain, mode, format, options):
    file = saved(PHOTO.convert(mode), format, **options)
    np.testing.assert_array_equal(pixels_of(plain, file), Image.open(io.BytesIO(file)).convert("RGB"))


def test_sixteen_bits_are_scaled_and_not_clipped(plain):
    values = np.array([[0, 255, 256, 0x8000, 0xFFFF]], np.uint16)
    assert pixels_of(plain, saved(Image.fromarray(values)))[0, :, 1].tolist() == [0, 0, 1, 128, 255]
    colour = png(1, 1, depth=16, rows=b"\0" + struct.pack(">3H", 0x1234, 0x8000, 0xFFFF))
    assert pixels_of(plain, colour).ravel().tolist() == [0x12, 0x80, 0xFF]


def test_what_is_transparent_becomes_white(plain):
    image = Image.frombytes("RGBA", (3, 1), bytes([10, 20, 30, 255, 10, 20, 30, 0, 0, 0, 0, 128]))
    for file in (saved(image), saved(image, "WEBP", lossless=True)):
        assert pixels_of(plain, file)[0].tolist() == [[10, 20, 30], [255] * 3, [127] * 3]
    palette = Image.frombytes("P", (2, 1), b"\0\1")
    palette.putpalette([1, 2, 3, 4, 5, 6])
    assert pixels_of(plain, saved(palette, transparency=1))[0].tolist() == [[1, 2, 3], [255] * 3]
    assert pixels_of(plain, saved(Image.frombytes("LA", (2, 1), b"\7\xff\7\0")))[0, :, 0].tolist() == [7, 255]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_exif_sets_a_photo_upright(plain, format):
    for orientation in range(1, 9):
        file = saved(PHOTO, format, exif=turned(orientation))
        np.testing.assert_array_equal(pixels_of(plain, file), ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    assert pixels_of(plain, saved(PHOTO, format, exif=b"Exif\0\0II*\0\xff\xff\0\0")).shape == (32, 48, 3)


def test_a_large_jpeg_is_decoded_at_a_reduced_size_and_stays_in_place():
    """Its sides do not divide by 8, so the reduced image reaches past the picture, on a side that EXIF moves."""
    settings = {"size": 18, "resample": 3, "do_rescale": False}
    reduced, full = echo(settings, full_decoding=False), echo(settings)
    across, down = np.meshgrid(np.linspace(0, 255, 401), np.linspace(0, 255, 297))
    ramps = Image.fromarray(np.stack([across, down, down], axis=2).round().astype(np.uint8))
    for orientation in range(1, 9):
        file = saved(ramps, "JPEG", quality=100, subsampling=0, exif=turned(orientation))
        assert [model.parts({"image": [file]})[0].layouts[0].reduction for model in (reduced, full)] == [8, 1]
        assert abs(pixels_of(reduced, file) - pixels_of(full, file)).mean() < 0.6  # out of place, it would be above 2
    assert reduced.cost({"image": [file]}).memory_bytes < full.cost({"image": [file]}).memory_bytes / 10


def test_the_network_decides_the_layout_the_channels_and_the_type():
    image = noise(6, 4)
    last = echo({}, "uint8[n,4,6,3]").run({"image": [saved(image)]})["y"]
    np.testing.assert_array_equal(last, np.asarray(image)[None], strict=True)
    grey = echo({}, "float16[n,1,4,6]").run({"image": [saved(image)]})["y"]
    np.testing.assert_allclose(grey[0, 0], np.asarray(image.convert("L")) / 255, atol=1e-3)
    caffe = echo(AS_IT_IS | {"do_flip_channel_order": True, "image_mean": [1, 2, 3]})
    np.testing.assert_array_equal(pixels_of(caffe, saved(image)), (np.asarray(image) - np.array([1, 2, 3]))[..., ::-1])


def test_a_file_may_be_in_base64_or_any_container_of_bytes(plain):
    file = saved(PHOTO, "WEBP")
    text = base64.b64encode(file).decode()
    forms = [[bytearray(file)], file, np.array([file]), [text], [f"data:image/webp;base64,{text}"], [text.rstrip("=")]]
    assert {hashlib.sha256(plain.run({"image": form})["y"]).digest() for form in forms} == {
        hashlib.sha256(plain.run({"image": [file]})["y"]).digest()
    }


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([saved(PHOTO, "ICO")], "the image is not an image; it must be .* JPEG, PNG, WebP, AVIF"),
        ([saved(PHOTO), saved(PHOTO, "PDF")], "image 1 is a PDF file"),
        (["IMG_0001.HEIC"], "a file's name"),
        ([b""], "is empty"),
        (["photos/cat.jpg"], "a file's name"),
        (["https://example.com/cat"], "a URL"),
        ([PHOTO], "of type JpegImageFile"),
        ([], "at least one image"),
        (np.zeros((1, 3, 4, 4), np.float32), "prepares its own pixels"),
        ([saved(PHOTO, "JPEG")[:-200]], "damaged or incomplete JPEG file"),
        ([saved(PHOTO, "JPEG").replace(b"\0", b"")], "--data-binary"),
        ([saved(PHOTO)[:-200]], "damaged or incomplete PNG file"),
        ([saved(PHOTO, "WEBP")[:-50]], "damaged or incomplete WebP file"),
        ([b"\xff\xd8" + b"\xff\xfe\0\2" * 50_000], "too many segments"),
        ([PROGRESSIVE.replace(b"\xff\xda", FIRST_SCAN * 300 + b"\xff\xda", 1)], "too many scans"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_whole_image_is_refused_by_name(plain, value, message):
    with pytest.raises(InvalidArgument, match=message):
        plain.run({"image": value})


def test_no_damage_escapes_as_another_error(plain):
    draw, refused = random.Random(0), 0
    for format in ("JPEG", "PNG", "WEBP"):
        file = saved(PHOTO, format, exif=turned(6))
        for _ in range(100):
            damaged = bytearray(file)
            damaged[draw.randrange(min(len(file), 250))] = draw.randrange(256)
            try:
                assert plain.run({"image": [damaged]})["y"].shape[:2] == (1, 3)
            except (InvalidArgument, LimitExceeded):
                refused += 1
    assert 50 < refused < 280


def test_too_many_pixels_are_refused_from_the_header(plain):
    with pytest.raises(LimitExceeded, match="20000 x 30000 pixels"):
        plain.run({"image": [png(20_000, 30_000)]})
    with pytest.raises(LimitExceeded, match="a side may be 65,535"):
        plain.run({"image": [png(100_000, 1)]})
    with pytest.raises(LimitExceeded, match="would be resized to"):
        echo({"size": {"shortest_edge": 200}}).run({"image": [png(5000, 1)]})


@pytest.mark.parametrize(
    ("settings", "shape", "message"),
    [
        ({"size": 8}, "float[n,3,16,16]", r"prepared as \[3, 8, 8\], and input 'x' takes \[3, 16, 16\]"),
        ({"size": {"shortest_edge": 16}}, "float[n,3,16,16]", "set the size, or a crop"),
        ({}, "float[n,3,h,w]", "'size' in preprocess is missing"),
        ({"size": {"width": 4}}, "float[n,3,h,w]", "height and width"),
        ({"size": 10**9}, "float[n,3,h,w]", "impossible"),
        ({"image_std": [1, 0, 1]}, "float[n,3,4,4]", "impossible deviation"),
        ({"image_mean": [1, 2]}, "float[n,3,4,4]", "one for each"),
        ({"resample": "cubic"}, "float[n,3,4,4]", "one of nearest"),
        ({"image_means": [0.5]}, "float[n,3,4,4]", "'image_means'.* not supported"),
        ({"image_processor_type": "DonutImageProcessor"}, "float[n,3,4,4]", "Donut.* not supported"),
        ({"image_mean": 0.5}, "uint8[n,4,4,3]", "cannot hold"),
        ({}, "float[n,10]", "exactly one input of"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, shape, message):
    with pytest.raises(UnsupportedModel, match=message):
        echo(settings, shape)
