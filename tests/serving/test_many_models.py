"""What a load costs must not grow with the number of models in memory. The work is counted, not timed."""

import gc

import numpy as np
import pytest

from bytemill.serving.scheduling.residency import Residency
from bytemill.serving.telemetry.ledger import Count, Gauge
from tests.http.calls import place
from tests.serving.workers import Worker, in_event_loop

ONE = {"a": np.ones((1, 1), np.float32)}
MODELS = 200


@pytest.fixture
def repository(tmp_path):
    content = place(tmp_path / "models/m0/1", 2).read_bytes()
    for number in range(1, MODELS):
        (tmp_path / f"models/m{number}/1").mkdir(parents=True)
        (tmp_path / f"models/m{number}/1/model.onnx").write_bytes(content)
    yield tmp_path / "models"
    gc.unfreeze()


@in_event_loop
async def test_neither_a_load_nor_the_collector_walks_the_models_in_memory(repository, tmp_path, monkeypatch):
    measured = Worker(repository, tmp_path)
    await measured.prepare("m0", ONE)
    budget = measured.engine.ledger.gauges[Gauge.RESIDENT_BYTES] * MODELS * 3 // 4
    worker, looked_at, is_pinned = Worker(repository, tmp_path, memory_budget=budget), [], Residency._is_pinned
    monkeypatch.setattr(Residency, "_is_pinned", lambda *both: looked_at.append(None) or is_pinned(*both))
    for number in range(MODELS):
        await worker.prepare(f"m{number}", ONE)
    evictions = [(await worker.counts(f"m{number}"))[Count.EVICTIONS] for number in range(MODELS)]
    assert evictions == sorted(evictions, reverse=True) and 0 < sum(evictions) < MODELS // 2
    assert len(looked_at) <= 2 * sum(evictions)
    walked = sum(type(one).__name__ == "Resident" for one in gc.get_objects())
    assert walked < 64
