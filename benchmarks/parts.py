"""The parts of the benchmark, by the names that select them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from . import (
    arm,
    cores,
    crowding,
    deberta,
    decoder,
    exactness,
    first_answers,
    loops,
    models,
    new_shapes,
    photos,
    static,
    tagger,
    text,
)
from .kernels import cold, packing
from .kernels.race import race_suite
from .kernels.suites import SUITES
from .kernels.sweep import SWEEPS
from .report import Table
from .service import health, many_models, memory, over_grpc, throughput
from .service import photos as photo_serving
from .service import text as text_serving
from .settings import Settings

Part = Callable[[Settings], Iterable[Table]]


def suite(name: str, settings: Settings) -> Iterator[Table]:
    if name in SUITES:
        yield race_suite(name, SUITES[name], settings)
    else:
        yield race_suite(name, SWEEPS[name], settings, turn_seconds=0.002)


PARTS: dict[str, Part] = {
    **{name: partial(suite, name) for name in SUITES},
    "gemm_f16_cold": cold.run,
    "packing": packing.run,
    **{name: partial(suite, name) for name in SWEEPS},
    "exactness": exactness.run,
    "models": models.run,
    "zoo": models.run_zoo,
    "first_answers": first_answers.run,
    "new_shapes": new_shapes.run,
    "loops": loops.run,
    "speech": loops.run_speech,
    "text": text.run,
    "decoder": decoder.run,
    "tagger": tagger.run,
    "deberta": deberta.run,
    "static": static.run,
    "photos": photos.run,
    "crowding": crowding.run,
    "cores": cores.run,
    "arm": arm.run,
    "serving": throughput.run,
    "text_serving": text_serving.run,
    "photo_serving": photo_serving.run,
    "grpc": over_grpc.run,
    "health": health.run,
    "memory": memory.run,
    "many_models": many_models.run,
}
GROUPS = {
    "all": [name for name in PARTS if name != "arm"],  # which needs a build of its own
    "kernels": list(SUITES),
    "sweep": list(SWEEPS),
    "networks": ["models", "zoo", "first_answers", "new_shapes", "crowding"],
}
