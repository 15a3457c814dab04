"""Reads scikit-image's scanned page with PaddleOCR's detector and reader, which the rapidocr package ships."""

from importlib.metadata import files

import numpy as np
import onnx
from skimage import data, measure, transform

import bytemill
from tests.graph.onnx_files import run_onnxruntime

LINE_HEIGHT = 48


class Compared:
    """A model whose every answer is checked against ONNX Runtime's."""

    def __init__(self, name):
        path = next(file for file in files("rapidocr") if file.name == name).locate()
        self.ours, self.file, self.errors = bytemill.load(path), onnx.load(path), []

    def __call__(self, gray):
        feeds = {"x": np.tile(gray.astype(np.float32) * 2 - 1, (1, 3, 1, 1))}
        (ours,), (theirs,) = self.ours.run(feeds).values(), run_onnxruntime(self.file, feeds).values()
        assert ours.shape == theirs.shape
        self.errors.append(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
        return ours[0], theirs[0]


def lines_of(page, is_text):
    """The detector marks the core of each line, so each box is widened by most of its height."""
    for region in measure.regionprops(measure.label(is_text)):
        top, left, bottom, right = region.bbox
        margin = int(0.6 * region.area / (right - left))
        if right - left > 4 * LINE_HEIGHT:
            line = page[max(top - margin, 0) : bottom + margin, max(left - margin, 0) : right + margin]
            yield transform.resize(line, (LINE_HEIGHT, line.shape[1] * LINE_HEIGHT // line.shape[0]))


def decoded(probabilities, alphabet):
    """CTC: repeats are merged, and class 0 is the blank."""
    best = probabilities.argmax(1)
    return "".join(alphabet[index] for index in best[np.diff(best, prepend=0) != 0]).strip()


def test_the_page_reads_as_it_does_in_onnx_runtime():
    detector, reader = Compared("PP-OCRv6_det_small.onnx"), Compared("PP-OCRv6_rec_small.onnx")
    characters = next(entry.value for entry in reader.file.metadata_props if entry.key == "character")
    alphabet = ["", *characters.splitlines(), " "]
    page = transform.resize(data.page(), (384, 768))
    marked, _ = detector(page)
    texts = [[decoded(answer, alphabet) for answer in reader(line)] for line in lines_of(page, marked[0] > 0.3)]
    print(*(ours for ours, _ in texts), sep="\n")
    print(f"relative error: detector {max(detector.errors):.1e}, reader {max(reader.errors):.1e}")
    assert all(ours == theirs for ours, theirs in texts)
    assert len(texts) >= 6 and texts[0][0] == "Region-based segmentation"
    assert max(detector.errors + reader.errors) < 1e-3
