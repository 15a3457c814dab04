"""An idle worker follows its models with a bounded number of looks at the disk."""

import shutil
from collections import Counter

import pytest

from bytemill.serving.management import upkeep
from bytemill.serving.repository import catalog, version
from tests.http.calls import onnx_times
from tests.serving.workers import Worker, in_event_loop, until

MODELS, QUICK_LOOKS, READINGS = 24, 8, 2


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "_QUICK_LOOKS", QUICK_LOOKS)
    monkeypatch.setattr(upkeep, "_READINGS", READINGS)
    monkeypatch.setattr(catalog, "FRESH_SECONDS", 0)  # as if a second passed between rounds
    monkeypatch.setattr(version, "QUIET_SECONDS", 0)
    for number in range(MODELS):
        write(tmp_path / f"models/m{number}/1", 1)
    return Worker(tmp_path / "models", tmp_path).engine


def write(folder, factor):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(onnx_times(factor))


async def watch_all(engine):
    for number in range(MODELS):
        await engine.load(f"m{number}")
    return upkeep.Watcher(engine)


@in_event_loop
async def test_a_round_reads_only_a_few_models_and_each_gets_its_turn(engine, monkeypatch):
    watcher, read, readings = await watch_all(engine), engine.catalog.read, Counter()
    monkeypatch.setattr(engine.catalog, "read", lambda name: readings.update([name]) or read(name))
    for rounds in range(1, MODELS // READINGS + 1):
        await watcher.look()
        assert readings.total() == len(readings) == rounds * READINGS


@in_event_loop
async def test_the_quick_looks_free_a_deleted_model_and_pack_a_new_version(engine, tmp_path):
    watcher = await watch_all(engine)
    shutil.rmtree(tmp_path / "models/m3")
    (tmp_path / "models/m4/2").mkdir()
    for _ in range(MODELS // QUICK_LOOKS):
        await watcher.look()
    assert "m3" not in engine.residency.names()

    write(tmp_path / "models/m4/2", 2)  # no quick look shows this, but the model is now read in every round
    await watcher.look()
    newest = engine.catalog.entry("m4").versions[2]
    await until(lambda: engine.residency.holds(newest))
