"""A file that holds all its pixels is read, whatever surrounds them. One that lacks some is refused."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from bytemill import InvalidArgument
from bytemill.inputs.made_up.pictures import picture
from tests.photos.files import echo, noise, pixels_of, png, png_chunk, saved, turned

PHOTO = Image.blend(Image.open(io.BytesIO(picture(1, 48, 32))), noise(48, 32), 0.2)
PNG = saved(PHOTO)
JPEGS = {
    "baseline": saved(PHOTO, "JPEG", quality=90),
    "grey": saved(PHOTO.convert("L"), "JPEG", optimize=True),
    "flat": saved(Image.new("RGB", (160, 96), "teal"), "JPEG", optimize=True),
    "restarts": saved(PHOTO, "JPEG", restart_marker_blocks=1),
    "progressive": saved(PHOTO, "JPEG", progressive=True, quality=90),
    "progressive with restarts": saved(PHOTO, "JPEG", progressive=True, quality=90, restart_marker_blocks=2),
}
XMP = b"<x:xmpmeta><tiff:Orientation>8</tiff:Orientation></x:xmpmeta>"
EXIF = turned(8).tobytes()
HEX_EXIF = b"\nexif\n%8d\n%s\n" % (len(EXIF), EXIF.hex().encode())
LARGE = zlib.compress(bytes(2**23))


@pytest.fixture(scope="module")
def plain():
    return echo({"do_resize": False, "do_rescale": False})


def by_pillow(file):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def pngs_with(chunk):
    """Before the pixels, and after them."""
    return [PNG[:place] + chunk + PNG[place:] for place in (33, -12)]


def lossless_jpeg(image, scans):
    """Each sample is predicted from its left, or from above at a row's start. Every length has a code of four bits."""
    samples = np.atleast_3d(image).astype(int)
    predicted = np.roll(samples, 1, axis=1)
    predicted[1:, 0], predicted[0, 0] = samples[:-1, 0], 128
    names = b"RGB"[: samples.shape[2]]
    frame = struct.pack(">BHHB", 8, *samples.shape) + b"".join(bytes([name, 0x11, 0]) for name in names)
    file = b"\xff\xd8" + segment(0xC3, frame) + segment(0xC4, bytes([0, 0, 0, 0, 9, *[0] * 12, *range(9)]))
    for channels in scans:
        bits = ""
        for value in (samples - predicted)[..., channels].ravel().tolist():
            length = abs(value).bit_length()
            bits += f"{length:04b}" + f"{(value - (value < 0)) % 2**length:0{length}b}"[:length]
        data = np.packbits([bit == "1" for bit in bits + "1" * (-len(bits) % 8)]).tobytes()
        header = bytes([len(channels), *(byte for channel in channels for byte in (names[channel], 0)), 1, 0, 0])
        file += segment(0xDA, header) + data.replace(b"\xff", b"\xff\0")
    return file + b"\xff\xd9"


@pytest.mark.parametrize(
    "chunk",
    [
        png_chunk(b"eXIf", EXIF[6:]),
        png_chunk(b"tEXt", b"exif\0" + EXIF),
        png_chunk(b"tEXt", b"Raw profile type exif\0" + HEX_EXIF),
        png_chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(HEX_EXIF)),
        png_chunk(b"tEXt", b"XML:com.adobe.xmp\0" + XMP),
        png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0en\0\0" + XMP),
        png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(XMP + b" " * 2**23)),
    ],
    ids=["eXIf", "text", "hex", "compressed hex", "XMP as text", "XMP", "large XMP"],
)
def test_a_png_s_orientation_counts_wherever_it_is(plain, chunk):
    for file in pngs_with(chunk):
        np.testing.assert_array_equal(pixels_of(plain, file), np.rot90(PHOTO))


@pytest.mark.parametrize("format", ["JPEG", "WEBP"])
def test_xmp_turns_a_photo_unless_exif_says_otherwise(plain, format):
    stored = by_pillow(saved(PHOTO, format))
    np.testing.assert_array_equal(pixels_of(plain, saved(PHOTO, format, xmp=XMP)), np.rot90(stored))
    np.testing.assert_array_equal(pixels_of(plain, saved(PHOTO, format, xmp=XMP, exif=turned(1))), stored)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_of_several_bands_is_set_upright(plain, orientation):
    file = saved(noise(1500, 200), "JPEG", exif=turned(orientation))
    np.testing.assert_array_equal(pixels_of(plain, file), by_pillow(file))


PNG_METADATA = {
    "large profile": png_chunk(b"iCCP", b"press\0\0" + LARGE),
    "large text": png_chunk(b"zTXt", b"history\0\0" + LARGE) + png_chunk(b"iTXt", b"notes\0\1\0\0\0" + LARGE),
    "bad checksums": b"".join(png_chunk(kind, bytes(9))[:-4] + b"oops" for kind in (b"tEXt", b"pHYs", b"prVt")),
    "too short": b"".join(png_chunk(kind, b"") for kind in (b"iCCP", b"gAMA", b"cHRM", b"sRGB", b"pHYs", b"acTL")),
    "unknown compression": png_chunk(b"iCCP", b"a\0\7b") + png_chunk(b"zTXt", b"a\0\7b"),
    "damaged orientation": png_chunk(b"eXIf", b"II") + png_chunk(b"zTXt", b"XML:com.adobe.xmp\0\0?"),
    "Pillow's own keys": png_chunk(b"tEXt", b"interlace\0no") + png_chunk(b"tEXt", b"transparency\0no"),
    "frames out of order": png_chunk(b"fcTL", b"\7" * 26),
}


@pytest.mark.parametrize("name", PNG_METADATA)
def test_other_png_metadata_makes_no_difference(plain, name):
    for file in pngs_with(PNG_METADATA[name]):
        np.testing.assert_array_equal(pixels_of(plain, file), PHOTO)


def test_a_png_needs_nothing_after_its_pixels(plain):
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in np.asarray(PHOTO)))
    interrupted = png_chunk(b"IDAT", data[:99]) + png_chunk(b"tEXt", b"a\0b") + png_chunk(b"IDAT", data[99:])
    cut_text = png_chunk(b"tEXt", b"a\0" + bytes(99))[:50]
    for file in (PNG[:-12], PNG[:-16], PNG[:-12] + cut_text, PNG[:-12] + bytes(10**6), PNG[:33] + interrupted):
        np.testing.assert_array_equal(pixels_of(plain, file), PHOTO)


@pytest.mark.parametrize(("width", "height"), [(8, 8), (3, 5), (5, 1), (1, 2)])
@pytest.mark.parametrize(("depth", "colour", "bits"), [(1, 0, 1), (8, 2, 24), (16, 0, 16), (8, 6, 32)])
@pytest.mark.parametrize("interlaced", [False, True])
def test_a_png_needs_every_row_though_they_may_be_black(plain, width, height, depth, colour, bits, interlaced):
    grid = np.ones((height, width))
    passes = [grid[::8, ::8], grid[::8, 4::8], grid[4::8, ::4], grid[::4, 2::4], grid[2::4, ::2], grid[::2, 1::2]]
    sizes = [-(-len(row) * bits // 8) for part in ([*passes, grid[1::2]] if interlaced else [grid]) for row in part]
    for byte in (b"\0", b"\xff"):
        rows = [b"\0" + byte * size for size in sizes if size]
        assert pixels_of(plain, png(width, height, depth, colour, b"".join(rows), interlaced)).shape[:2] == grid.shape
        with pytest.raises(InvalidArgument, match="incomplete PNG"):
            pixels_of(plain, png(width, height, depth, colour, b"".join(rows[:-1]), interlaced))


JPEG_EXTRAS = {
    "zeros": bytes(100_000),
    "fill bytes": b"\xff" * 100_000,
    "stray bytes": b"left over\xff\0\xff\x01\xff\x37\xff\xd3",
    "large profile": b"".join(segment(0xE2, b"ICC_PROFILE\0" + bytes([n + 1, 30]) + bytes(65000)) for n in range(30)),
    "too short": segment(0xE0, b"JFIF") + segment(0xE2, b"ICC_PROFILE\0") + segment(0xEE, b"Adobe") + b"\xff\xfe\0\0",
    "damaged": segment(0xE1, b"Exif\0\0MM") + segment(0xED, b"Photoshop 3.0\08BIM\4\4") + segment(0xF3, b"\xff\xc0"),
    "a thumbnail": segment(0xE1, b"other\0" + JPEGS["flat"]),
}


@pytest.mark.parametrize("name", JPEG_EXTRAS)
@pytest.mark.parametrize("kind", ["baseline", "progressive"])
def test_what_lies_between_a_jpeg_s_segments_makes_no_difference(plain, kind, name):
    whole = JPEGS[kind]
    for place in (whole.index(b"\xff\xdb"), whole.index(b"\xff\xda"), whole.rindex(b"\xff\xda"), -2):
        file = whole[:place] + JPEG_EXTRAS[name] + whole[place:]
        np.testing.assert_array_equal(pixels_of(plain, file), by_pillow(whole))


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_needs_no_end_marker(plain, kind):
    trailer = b"\0\0\1\nPanorama_Info" + noise(99, 9).tobytes()
    for ending in (b"", b"\xff", bytes(3), trailer, JPEGS["grey"], b"\xff\xd9" + b"\xff\xda" * 300):
        np.testing.assert_array_equal(pixels_of(plain, JPEGS[kind][:-2] + ending), by_pillow(JPEGS[kind]))


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_that_is_cut_anywhere_is_refused_unless_no_pixel_is_lost(plain, kind):
    whole, accepted = JPEGS[kind], []
    for length in {*range(3, len(whole), 23), *range(len(whole) - 60, len(whole) - 2)}:
        try:
            pixels = pixels_of(plain, whole[:length])
        except InvalidArgument as error:
            assert "incomplete JPEG" in str(error)
        else:
            accepted.append(length)
            np.testing.assert_array_equal(pixels, by_pillow(whole))
    assert len(accepted) <= 2


@pytest.mark.parametrize("kind", ["baseline", "grey", "flat", "restarts"])
def test_an_end_marker_does_not_hide_that_a_jpeg_was_cut(plain, kind):
    whole = JPEGS[kind]
    with pytest.raises(InvalidArgument, match="incomplete JPEG"):
        pixels_of(plain, whole[: (whole.index(b"\xff\xda") + len(whole)) // 2] + b"\xff\xd9")


@pytest.mark.parametrize(("mode", "scans"), [("L", [[0]]), ("RGB", [[0, 1, 2]]), ("RGB", [[0], [1], [2]])])
def test_a_lossless_jpeg_is_exact_and_never_reduced(plain, mode, scans):
    image = PHOTO.convert(mode)
    file, reducing = lossless_jpeg(image, scans), echo({"size": 4}, full_decoding=False)
    for version in (file, file[:-2]):
        np.testing.assert_array_equal(pixels_of(plain, version), image.convert("RGB"))
    np.testing.assert_array_equal(pixels_of(reducing, file), pixels_of(reducing, saved(image)))
    with pytest.raises(InvalidArgument, match="incomplete JPEG"):
        pixels_of(plain, file[:-20])


def test_a_webp_file_may_have_any_metadata_and_a_trailer(plain):
    file = saved(PHOTO, "WEBP", lossless=True, icc_profile=bytes(2**21), xmp=b"\xff<")
    np.testing.assert_array_equal(pixels_of(plain, file + b"trailer"), PHOTO)
