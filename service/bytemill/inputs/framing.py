"""Puts a text among the words of a chat template, and cuts it so that those words stay.

The whole is tokenized as one string, as it was in training, since a token may span the text's start or end.
"""

from collections.abc import Callable, Sequence
from itertools import takewhile

from bytemill.errors import InvalidArgument
from bytemill.inputs.description import Frame


class Framing:
    """A frame with its prompt and query filled in. It is not `whole` if the query had to be cut."""

    def __init__(
        self,
        frame: Frame,
        prompt: str,
        query: str,
        limit: int,
        from_left: bool,
        ids: Callable[[list[str]], list[list[int]]],
    ) -> None:
        self._frame, self._prompt, self._ids = frame, prompt, ids
        self._limit, self._from_left = limit, from_left
        self.trims = any(slot.trims for slot in frame.slots if slot.name == "text")
        self.whole = self._fill(query) < limit
        if self.whole:
            return
        # With no room for a text, every text would get one score. So such a query gives up half of the room.
        if (bare := self._fill("")) >= limit:
            raise InvalidArgument(f"the model's template and prompt take {bare} tokens, and its limit is {limit}")
        while (used := self._fill(query) - bare) > (room := (limit - bare) // 2):
            size = len(query) * room // used
            query = query[len(query) - size :] if from_left else query[:size]

    def cut(self, ids: list[int], most: int | None) -> list[int]:
        """The tokens of a framed text within the limit, and with at most `most` of the text's own."""
        start = _common(ids, self._start)
        own = ids[start : len(ids) - _common(ids[start:][::-1], self._end[::-1])]
        if len(ids) <= self._limit and len(own) <= (most or len(own)):
            return ids
        room = min(self._limit - start - len(self._end), most or len(own), len(own))
        return ids[:start] + (own[len(own) - room :] if self._from_left else own[:room]) + self._end

    def _fill(self, query: str) -> int:
        """Gives the number of tokens that are the same whatever the text is. Two unlike texts show which those are."""
        self.before, _, self.after = self._frame.filled(prompt=self._prompt, query=query, text="")
        first, second = self._ids([self.before + text + self.after for text in ("0", "a b c 1")])
        self._start = first[: _common(first, second)]
        rest = first[len(self._start) :]
        self._end = rest[len(rest) - _common(rest[::-1], second[::-1]) :]
        return len(self._start) + len(self._end)


def _common(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens both start with."""
    return sum(takewhile(bool, map(int.__eq__, first, second)))
