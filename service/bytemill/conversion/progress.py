"""How downloading and converting report their progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with what is being done, how much of it is done, and how much there is in all."""


def no_progress(activity: str, done: int, total: int) -> None:
    """Report nothing."""
