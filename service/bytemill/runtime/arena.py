"""Lays a run's intermediate tensors out in one block of memory, reusing what is no longer needed."""

from bisect import insort

from bytemill.binding.plan import ALIGNMENT


class Arena:
    """Hands out offsets. It takes the lowest gap that fits, which keeps the memory in use small and warm in cache."""

    def __init__(self) -> None:
        self.size = 0
        self._taken: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        nbytes = max(-(-nbytes // ALIGNMENT), 1) * ALIGNMENT
        offset = 0
        for start, stop in self._taken:
            if start - offset >= nbytes:
                break
            offset = stop
        insort(self._taken, (offset, offset + nbytes))
        self.size = max(self.size, offset + nbytes)
        return offset

    def release(self, offset: int) -> None:
        self._taken = [span for span in self._taken if span[0] != offset]
