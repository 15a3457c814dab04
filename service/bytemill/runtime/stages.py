"""Runs a model whose sizes or branches depend on values, one stage after another.

The cost of a later stage is known only once the stage before it has run. It is checked then, before anything is
allocated for it.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from bytemill.errors import InvalidArgument
from bytemill.runtime.schedule import Cost, Schedule, Stage
from bytemill.tensors import Array

Run = Callable[[Schedule, Mapping[str, Array]], dict[str, Array]]
Check = Callable[[Cost], object]
Repeat = Callable[[Stage, dict[str, Array], dict[str, int], Check], Cost]  # as `Looper.run`

_check: ContextVar[Check] = ContextVar("check", default=lambda _: None)


@contextmanager
def checking_costs(check: Check) -> Iterator[None]:
    """Call `check` with the cost so far of a run on this thread, before each later stage and as its loops go.

    It raises to end the run.
    """
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def run_stages(
    schedule: Schedule, feeds: Mapping[str, Array], run: Run, repeat: Repeat
) -> tuple[dict[str, Array], Cost]:
    """The outputs of the last stage, and the cost of all: the most memory of any, and their work together."""
    tensors, check = dict(feeds), _check.get()
    memory_bytes, work = schedule.cost

    def with_more(cost: Cost) -> Cost:
        carried_bytes = sum([tensor.nbytes for name, tensor in tensors.items() if name not in feeds])
        check(total := Cost(max(memory_bytes, carried_bytes + cost.memory_bytes), work + cost.work))
        return total

    outputs = run(schedule, tensors)
    while planner := (stage := schedule.stage).rest:
        tensors |= outputs
        axes = dict(schedule.axes)
        for output, names in stage.readings.items():
            numbers = outputs[output].ravel().tolist()
            if not all(map(math.isfinite, numbers)):
                raise InvalidArgument(f"{stage.graph().outputs[output].name}: a size cannot come from {numbers}")
            axes.update(zip(names, numbers, strict=True))
        if stage.loop:
            memory_bytes, work = with_more(repeat(stage, tensors, axes, with_more))
        tensors = {name: tensors[name] for name, _ in planner.inputs}
        try:
            schedule = planner.schedules[key := tuple(axes.values())]
        except KeyError:
            schedule = planner.schedule(key, axes)
        memory_bytes, work = with_more(schedule.cost)
        outputs = run(schedule, tensors)
    return outputs, Cost(memory_bytes, work)
