"""The limit on the size of a request's body or message."""

from dataclasses import dataclass

from bytemill.errors import LimitExceeded
from bytemill.serving.settings import KIB, format_size


@dataclass(slots=True)
class Limit:
    """The most bytes that a body may have, and what the refusal calls that limit."""

    size: int
    name: str

    def check(self, size: int, what: str = "the body") -> None:
        """Refuse a body of this size, if it is too large."""
        if size > self.size:
            raise LimitExceeded(f"{what} is larger than {self.name}, which is {format_size(self.size)}")


SMALL_BODY = Limit(64 * KIB, "this route's limit")  # for a request that holds no tensor or file
