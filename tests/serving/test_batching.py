import numpy as np
import pytest

import bytemill
from bytemill.runtime.work.tensors import items_of, merge_key, run_batch

MODES = ["sum", "average", "sqrt", "max", "first", "last"]


class Counting:
    """A model that counts its runs."""

    def __init__(self, layer, path):
        layer.save(path)
        self.model, self.runs = bytemill.load(path), 0
        self.batching, self.inputs = self.model.batching, self.model.inputs

    def run(self, feeds, seed):
        self.runs += 1
        return self.model.run(feeds)


def sequences(*offsets, dtype=np.int64):
    x = np.random.default_rng(offsets).standard_normal((offsets[-1], 5), np.float32)
    return {"x": x, "offsets": np.array(offsets, dtype)}


def merged(model, requests):
    (key,) = {merge_key(model, feeds) for feeds in requests}
    assert key is not None
    return run_batch(model, requests, [items_of(model, feeds) for feeds in requests])


@pytest.mark.parametrize("mode", MODES)
def test_sequences_merge_by_their_offsets(tmp_path, mode):
    layer = bytemill.SequencePool(mode, pad_value=7)
    model = Counting(layer, tmp_path / "pool.onnx")
    requests = [sequences(0, 2, 2, 9), sequences(0, 0), sequences(0, 4, dtype=np.int32), sequences(0, 0, 1, 30)]
    for feeds, outputs in zip(requests, merged(model, requests), strict=True):
        assert outputs["y"].tobytes() == layer(**feeds).tobytes()
    assert model.runs == 1


def test_one_bad_request_fails_alone(tmp_path):
    layer = bytemill.SequencePool("sum")
    model, good = Counting(layer, tmp_path / "pool.onnx"), sequences(0, 2, 3)
    first, bad, last = merged(model, [good, sequences(0, 5, 3), good])
    assert isinstance(bad, bytemill.InvalidArgument)
    assert first["y"].tobytes() == last["y"].tobytes() == layer(**good).tobytes()
    for offsets in ([1, 3], [0, 2], [0, 4]):  # wrong ends, which a shift would hide
        assert merge_key(model, good | {"offsets": np.array(offsets)}) is None
