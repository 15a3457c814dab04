"""Runs a task's request, and writes its result, whichever route or transport is to carry it."""

from collections.abc import Callable
from typing import TypeVar

import orjson

from bytemill.serving.call import Call
from bytemill.serving.engine import Engine
from bytemill.tasks.task import Request, Result

T = TypeVar("T")

# The event loop reads or writes this much JSON in about a third of a millisecond.
INLINE_BYTES = 128 * 1024
_JSON_GROWTH = 4  # from an array's bytes


async def written(
    engine: Engine, call: Call, request: Request[Result], write: Callable[[Result], T], more_bytes: int = 0
) -> T:
    """What `write` makes of the result, which may take `more_bytes` than the request foresees."""
    size = request.result_bytes + more_bytes
    outputs = [await engine.run(call, run.feeds, run.options, size) for run in request.runs]
    began, size = call.clock.now(), max(size, _JSON_GROWTH * sum(array.nbytes for array in outputs[-1].values()))

    def finish() -> T:
        return write(request.result(outputs))

    answer = finish() if size <= INLINE_BYTES else await call.run_in(engine.codec, finish)
    call.spent("encode", began)
    return answer


def as_json(document: object) -> bytes:
    """It may hold arrays, and the strings of a large body, which are bytes."""
    return orjson.dumps(document, default=bytes.decode, option=orjson.OPT_SERIALIZE_NUMPY)
