"""Runs a model whose sizes or branches depend on values, one stage after another.

The cost of a later stage is known only once the stage before it has run. It is checked then, before anything is
allocated for it.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from bytemill.errors import InvalidArgument
from bytemill.runtime.schedule import Cost, Schedule
from bytemill.tensors import Array

Run = Callable[[Schedule, Mapping[str, Array]], dict[str, Array]]

_check: ContextVar[Callable[[Cost], None] | None] = ContextVar("check", default=None)


@contextmanager
def checking_costs(check: Callable[[Cost], None]) -> Iterator[None]:
    """Before each later stage of a run on this thread, call `check` with the run's cost so far. It raises to refuse."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def run_stages(schedule: Schedule, tensors: Mapping[str, Array], run: Run) -> tuple[dict[str, Array], Cost]:
    """The outputs of the last stage, and the cost of all: the most memory of any, and their work together."""
    feeds, check = tensors, _check.get()
    memory_bytes, work = schedule.cost
    outputs = run(schedule, tensors)
    while planner := schedule.stage.rest:
        axes = dict(schedule.axes)
        for output, names in schedule.stage.readings.items():
            numbers = outputs[output].tolist()
            if not all(map(math.isfinite, numbers)):
                raise InvalidArgument(
                    f"{schedule.stage.graph().outputs[output].name}: a size cannot come from {numbers}"
                )
            axes.update(zip(names, numbers, strict=True))
        tensors = {name: outputs[name] if name in outputs else tensors[name] for name, _ in planner.inputs}
        try:
            schedule = planner.schedules[key := tuple(axes.values())]
        except KeyError:
            schedule = planner.schedule(key, axes)
        carried_bytes = sum(tensor.nbytes for name, tensor in tensors.items() if name not in feeds)
        memory_bytes = max(memory_bytes, carried_bytes + schedule.cost.memory_bytes)
        work += schedule.cost.work
        if check:
            check(Cost(memory_bytes, work))
        outputs = run(schedule, tensors)
    return outputs, Cost(memory_bytes, work)
