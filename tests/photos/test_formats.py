"""HEIC, AVIF, TIFF, GIF and BMP files: their pixels, their limits, and the ways in which they reach a model."""

import base64
import io
import random
import struct
import sys
from contextlib import suppress

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

import bytemill
from bytemill import InvalidArgument, LimitExceeded
from bytemill.inputs.made_up.pictures import picture
from bytemill.tasks.inputs import is_image
from tests.command_line import run_command
from tests.photos.files import TINY, echo, noise, pixels_of, saved, turned

pillow_heif.register_heif_opener()

PHOTO = Image.open(io.BytesIO(picture(1, 80, 64))).convert("RGB")
OTHER = noise(80, 64)
FILES = {
    "heic": saved(PHOTO, "HEIF"),
    "avif": saved(PHOTO, "AVIF"),
    "tif": saved(PHOTO, "TIFF"),
    "tiff": saved(PHOTO, "TIFF", compression="tiff_lzw"),
    "gif": saved(PHOTO, "GIF"),
    "bmp": saved(PHOTO, "BMP"),
}
WORDS = np.random.default_rng(0).integers(0, 2**16, (4, 6, 4), np.uint16)


@pytest.fixture(scope="module")
def plain():
    return echo({"do_resize": False, "do_rescale": False})


def by_pillow(file):
    return Image.open(io.BytesIO(file)).convert("RGB")


def tiff(samples, colours, order="<", more=None):
    """Uncompressed, with its directory first, as scanners write it. `more` has other tags, each with one number."""
    height, width, channels = samples.shape
    tags = {256: width, 257: height, 258: 8 * samples.itemsize, 262: colours, 277: channels, 279: samples.nbytes}
    tags |= {273: 0} | (more or {})
    tags[273] = 14 + 12 * len(tags)
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, tags[tag], 0) for tag in sorted(tags))
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return header + entries + bytes(4) + samples.astype(samples.dtype.newbyteorder(order)).tobytes()


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_its_pixels_plain_or_in_base64(plain, name):
    text, wanted = base64.b64encode(file := FILES[name]).decode(), by_pillow(file)
    assert np.abs(np.float32(wanted) - PHOTO).mean() < 8
    for form in (file, text, f"data:image/{name};base64,{text}"):
        assert is_image(form)
        np.testing.assert_array_equal(pixels_of(plain, form), wanted)


def test_no_text_passes_for_an_image():
    texts = ["BMW cars and other makes", "GIF89a is a format", "GIF89a", "Qk1234567890abcdefghijklmn", "the ftypheic"]
    assert not any(map(is_image, texts))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["HEIF", "AVIF", "TIFF"])
def test_a_photo_is_turned_once(plain, format, orientation):
    shown = PHOTO.copy()
    shown.info["exif"] = exif = turned(orientation).tobytes()
    found, wanted = pixels_of(plain, saved(PHOTO, format, exif=exif)), np.asarray(ImageOps.exif_transpose(shown))
    assert found.shape == wanted.shape and np.abs(found - wanted).mean() <= (0 if format == "TIFF" else 8)


def test_xmp_turns_a_scan(plain):
    file = saved(PHOTO, "TIFF", tiffinfo={700: b"<x:xmpmeta><tiff:Orientation>8</tiff:Orientation></x:xmpmeta>"})
    np.testing.assert_array_equal(pixels_of(plain, file), np.rot90(PHOTO))


@pytest.mark.parametrize("format", ["HEIF", "AVIF", "TIFF", "GIF"])
def test_of_several_pages_or_frames_the_first_counts(plain, format):
    found = pixels_of(plain, saved(PHOTO, format, save_all=True, append_images=[OTHER]))
    assert np.abs(found - PHOTO).mean() < 8


def test_a_heic_file_may_name_its_main_picture(plain):
    found = pixels_of(plain, saved(OTHER, "HEIF", save_all=True, append_images=[PHOTO], primary_index=1))
    assert np.abs(found - PHOTO).mean() < 8


@pytest.mark.parametrize("format", ["HEIF", "AVIF", "TIFF", "GIF"])
def test_what_is_transparent_becomes_white(plain, format):
    image = Image.new("RGBA", (64, 64), (0, 0, 0, 0))
    image.paste((0, 0, 0, 255), (0, 0, 32, 64))
    np.testing.assert_allclose(pixels_of(plain, saved(image, format))[32, [8, 56]], [[0] * 3, [255] * 3], atol=3)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("1", {"compression": "group4"}),
        ("L", {"compression": "packbits"}),
        ("P", {"compression": "tiff_adobe_deflate"}),
        ("CMYK", {"compression": "tiff_lzw", "strip_size": 999}),
        ("RGB", {"compression": "jpeg"}),
        ("YCbCr", {"compression": "jpeg"}),
        ("RGB", {"big_tiff": True}),
    ],
)
def test_each_kind_of_scan_is_read(plain, mode, options):
    file = saved(PHOTO.convert(mode), "TIFF", **options)
    np.testing.assert_array_equal(pixels_of(plain, file), by_pillow(file))


@pytest.mark.parametrize("order", "<>")
def test_sixteen_bits_become_eight(plain, order):
    high = (WORDS >> 8).astype(np.uint8)
    np.testing.assert_array_equal(pixels_of(plain, tiff(WORDS[..., :1], 1, order)), high[..., [0] * 3])
    np.testing.assert_array_equal(pixels_of(plain, tiff(WORDS[..., :3], 2, order)), high[..., :3])
    inks = Image.frombytes("CMYK", (6, 4), high.tobytes())
    np.testing.assert_array_equal(pixels_of(plain, tiff(WORDS, 5, order)), inks.convert("RGB"))


def test_a_scan_may_count_from_white(plain):
    high = (WORDS[..., :1] >> 8).astype(np.uint8)
    for samples in (WORDS[..., :1], high):
        np.testing.assert_array_equal(pixels_of(plain, tiff(samples, 0)), 255 - high[..., [0] * 3])


def test_a_heic_file_may_have_ten_bits(plain):
    for mode, words in (("RGB;16", np.uint16(PHOTO) * 257), ("I;16", np.uint16(PHOTO.convert("L")) * 257)):
        pillow_heif.encode(mode, PHOTO.size, words.tobytes(), file := io.BytesIO(), quality=90)
        assert np.abs(pixels_of(plain, file.getvalue()) - np.atleast_3d(words >> 8)).mean() < 8


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (saved(PHOTO.convert("F"), "TIFF"), "cannot be read as TIFF: its samples must be unsigned integers"),
        (tiff(WORDS[..., :3], 2, more={284: 2}), "stored apart"),
        (tiff(WORDS[..., :3], 2, more={278: 2}), "last rows are missing"),
        (tiff(WORDS[..., :3], 2, more={259: 5, 322: 2**15, 323: 2**15}), "tiles are far larger"),
        (b"GIF89a\1\0\1\0\0\0\0" + b"!\xfe\0" * 50_000, "too many segments"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_misread_is_refused(plain, file, message):
    with pytest.raises(InvalidArgument, match=message):
        pixels_of(plain, file)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [*FILES, "scan"])
def test_a_file_that_is_cut_or_damaged_is_refused_or_whole(plain, name):
    whole, draw = FILES.get(name) or tiff(np.asarray(PHOTO), 2), random.Random(0)
    for length in range(24, len(whole) - 8, len(whole) // 40):
        try:
            np.testing.assert_array_equal(pixels_of(plain, whole[:length]), by_pillow(whole))
        except InvalidArgument as error:
            assert "damaged or incomplete" in str(error)
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[draw.randrange(-200, 300)] = draw.randrange(256)
        with suppress(InvalidArgument, LimitExceeded):
            assert pixels_of(plain, damaged).shape[2] == 3


@pytest.mark.parametrize("name", FILES)
def test_the_limits_are_checked_on_the_header(plain, name):
    with pytest.raises(LimitExceeded, match="80 x 64 pixels, but --max-image-pixels is 5,119"):
        plain.parts({"image": [FILES[name]]}, 80 * 64 - 1)


def test_a_slow_format_costs_more(plain):
    heic, jpeg = (plain.cost({"image": [file]}) for file in (FILES["heic"], saved(PHOTO, "JPEG")))
    assert heic.work > 3 * jpeg.work and heic.memory_bytes > jpeg.memory_bytes


def test_without_its_extra_a_heic_file_says_how_to_get_it(plain, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InvalidArgument, match=r"cannot be read as HEIC: .* pip install '.\[heic\]'"):
        pixels_of(plain, FILES["heic"])


def test_every_format_serves_as_a_body_an_argument_and_a_sample(start_server, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for name, file in FILES.items():
        (folder / f"photo.{name.upper()}").write_bytes(file)
    report = bytemill.convert(TINY / "vit", path := tmp_path / "vit.onnx", samples=folder)
    assert report.comparison.samples == f"{len(FILES)} photos"
    server, model = start_server(repository=path), bytemill.load(path)
    for name, file in FILES.items():
        assert server.http.post("/models/vit", content=file).json() == model.predict(saved(by_pillow(file))), name
        assert server.http.post("/models/vit", content=file[: len(file) // 2]).status_code == 400
    paths = sorted(folder.iterdir())
    code, _, err = run_command("infer", "vit", *paths, "-o", tmp_path / "logits.npy", "--url", server.url)
    assert code == 0, err
    wanted = model.run({"image": [path.read_bytes() for path in paths]})["logits"]
    np.testing.assert_array_equal(np.load(tmp_path / "logits.npy"), wanted)
