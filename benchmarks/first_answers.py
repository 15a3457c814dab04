"""What the first answer of a model costs, after an eviction and from a file that was never packed."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import bytemill
from bytemill.runtime import PackedCache
from bytemill.runtime.digests import SETTLING_SECONDS

from .networks import feeds_for, network_file
from .peers.onnx_engines import in_onnxruntime
from .report import Table, figure, with_progress
from .settings import Settings
from .timing import seconds_of

NETWORKS = [("resnet50", "int8"), ("resnet50", "fp32"), ("mobilenetv2", "int8"), ("minilm", "int8")]
NOTE = (
    "Milliseconds to an answer. An evicted model is mapped from the cache folder. "
    "A new file is read and packed, and the last column is ONNX Runtime's load and run of it."
)


def milliseconds(path: Path, cache: PackedCache, settings: Settings) -> dict[str, str]:
    # A file that was only just written is hashed at every load, which a served model's is not.
    time.sleep(max(0, path.stat().st_ctime + SETTLING_SECONDS - time.time()))
    model = bytemill.load(path, cache)
    feeds = feeds_for(model.inputs, settings.batch)
    model.run(feeds)
    calls = {
        "Evicted": lambda: bytemill.load(path, cache).run(feeds),
        "New file": lambda: bytemill.load(path).run(feeds),
        "onnxruntime": lambda: in_onnxruntime(path, feeds, settings.threads).run(),
    }
    # No call is repeated within a turn, since a first answer finds the CPU's caches cold.
    rounds = [{name: seconds_of(call) for name, call in calls.items()} for _ in range(settings.rounds)]
    return {name: figure(statistics.median(seconds[name] for seconds in rounds) * 1e3) for name in calls}


def run(settings: Settings) -> Iterator[Table]:
    table = Table("first_answers", NOTE)
    wanted = [network for network in NETWORKS if settings.wants(".".join(network))]
    with tempfile.TemporaryDirectory() as folder:
        for network in with_progress(wanted, table.title):
            path = network_file(*network, settings.output)
            table.add({"Network": path.stem, **milliseconds(path, PackedCache(folder), settings)})
    yield table
