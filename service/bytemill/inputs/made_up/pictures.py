"""Made-up JPEG files, for trying a model out when there are no photos at hand."""

import io
import random
from functools import lru_cache


@lru_cache(8)
def picture(seed: int, width: int = 640, height: int = 480) -> bytes:
    """Overlapping shapes under a texture that, like a photo's, has some detail at every scale."""
    from PIL import Image, ImageDraw

    draw, size = random.Random(seed), (width, height)
    shapes = Image.new("RGB", size, tuple(draw.randbytes(3)))
    pen = ImageDraw.Draw(shapes)
    for index in range(40):
        x, y, reach = draw.randrange(width), draw.randrange(height), max(size) // (3 + index // 2) + 1
        box = x - draw.randrange(reach), y - draw.randrange(reach), x + draw.randrange(reach), y + draw.randrange(reach)
        draw.choice((pen.ellipse, pen.rectangle))(box, tuple(draw.randbytes(3)))
    for cell, share in ((128, 0.3), (32, 0.15), (8, 0.1), (2, 0.06)):
        cells = width // cell + 1, height // cell + 1
        noise = Image.frombytes("RGB", cells, draw.randbytes(3 * cells[0] * cells[1]))
        shapes = Image.blend(shapes, noise.resize(size, Image.Resampling.BILINEAR), share)
    file = io.BytesIO()
    shapes.save(file, "JPEG", quality=90)
    return file.getvalue()
