"""A published tagger, at its default precision, against transformers' pipeline in float32."""

import json
import lzma

import bytemill
from tests.published.entity_texts import ASKED, ENTITY_FILE, TAGGER
from tests.text.headed import assert_close


def test_the_entities_are_the_pipelines(tmp_path):
    report = bytemill.convert(f"hf://{TAGGER}", tmp_path / "model.onnx")
    print("", *report.lines(), sep="\n")
    assert (report.kind, report.precision) == ("tagger", "int16")
    model = bytemill.load(tmp_path / "model.onnx")
    for (texts, options), wanted in zip(ASKED, json.loads(lzma.decompress(ENTITY_FILE.read_bytes())), strict=True):
        assert len(wanted[0]) >= 4
        assert_close(model.predict(texts, **options), wanted, tolerance=0.005)
