"""A request's work, in the one form that a scheduler needs, whatever its model takes."""

from bytemill.runtime.work.work import Chore, Limits, Pace, Work

__all__ = ["Chore", "Limits", "Pace", "Work"]
