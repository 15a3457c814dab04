"""`.bytemill.json`: what the management routes record about a model, and which version that makes the default."""

from collections.abc import Collection
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from bytemill.serving.repository.interface import Interface
from bytemill.serving.repository.triton_config import VersionPolicy

STATE_FILE = ".bytemill.json"


class ModelState(BaseModel):
    """This is stored data: a field may be added, with a default, but none may change its meaning."""

    model_config = ConfigDict(frozen=True)

    identity: str = ""  # set by the first upload: tells a model from a deleted one of the same name
    last_version: int = 0  # the highest number that the routes have seen, which is never given out again
    rollback_to: int | None = None  # served even if the version policy leaves it out
    rollback_from: int = 0  # the highest version at the time
    rejected: tuple[int, ...] | None = None  # if None, those above `rollback_to`, up to `rollback_from`
    staged: tuple[int, ...] = ()  # these answer by number only
    order: tuple[int, ...] = ()  # the order in which versions took over, if a promotion made it differ from theirs
    unloaded: bool = False
    policy: VersionPolicy | None = None  # from the load route, in place of config.pbtxt's
    interface: Interface | None = None  # likewise

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)

    def is_rejected(self, number: int) -> bool:
        """Whether a rollback stepped back from this version."""
        if self.rejected is not None:
            return number in self.rejected
        return self.rollback_to is not None and self.rollback_to < number <= self.rollback_from

    def turn(self, number: int) -> tuple[int, int]:
        """Sorts versions in the order in which they took over."""
        if number in self.order:
            return 1, self.order.index(number)
        return 2 if number > max(self.order, default=0) else 0, number

    def by_preference(self, numbers: Collection[int]) -> list[int]:
        """The versions that may be the default: the latest first, and rejected ones only as a last resort."""
        live = self._live(numbers)
        return [n for n in reversed(live) if not self.is_rejected(n)] + [n for n in live if self.is_rejected(n)]

    def rolled_back(self, target: int, present: Collection[int]) -> Self:
        """The state in which `target` is the default, and every version that took over after it is rejected."""
        later = (n for n in self._live(present) if self.turn(n) > self.turn(target))
        rejected = {*filter(self.is_rejected, self._live(present)), *later} - {target}
        return self.changed(rollback_to=target, rollback_from=max(present), rejected=tuple(sorted(rejected)))

    def promoted(self, target: int, present: Collection[int]) -> Self:
        """The state in which the staged version `target` has taken over, even from one with a higher number."""
        live = [n for n in self._live(present) if n != target]
        order = [*live, target]
        return self.changed(
            rollback_to=None,
            rollback_from=0,
            rejected=tuple(sorted(filter(self.is_rejected, live))) or None,
            staged=_without(self.staged, target),
            order=() if order == sorted(order) else tuple(order),
            unloaded=False,
        )

    def without(self, number: int) -> Self:
        """The state once a version is deleted."""
        return self.changed(
            last_version=max(self.last_version, number),
            rejected=self.rejected and _without(self.rejected, number),
            staged=_without(self.staged, number),
            order=_without(self.order, number),
        )

    def _live(self, numbers: Collection[int]) -> list[int]:
        return sorted((number for number in numbers if number not in self.staged), key=self.turn)


def _without(numbers: tuple[int, ...], unwanted: int) -> tuple[int, ...]:
    return tuple(number for number in numbers if number != unwanted)
