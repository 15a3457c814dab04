"""Parsers for the values that `bytemill load` takes, as people type them."""

import re

import typer

from bytemill.errors import InvalidArgument
from bytemill.serving.setting_types import NUMBER, seconds_in
from bytemill.tensors import Shape


def _time(text: str | float, default_unit: str) -> float:
    try:
        return seconds_in(text, default_unit)
    except InvalidArgument as error:
        raise typer.BadParameter(str(error)) from None


def seconds(text: str) -> float:
    """A time in seconds; a bare number is seconds."""
    return _time(text, "s")


def positive_seconds(text: str) -> float:
    """As `seconds`, but not zero."""
    if value := seconds(text):
        return value
    raise typer.BadParameter("must be more than 0")


def milliseconds(text: str) -> float:
    """A time in milliseconds; a bare number is milliseconds."""
    return round(1000 * _time(text, "ms"), 6)


def share(text: str) -> float:
    """`0.5%` or `0.005`. A bare 1 or more is refused: it may be meant as a percentage, and would pass any test."""
    match = re.fullmatch(rf"{NUMBER}\s*(%?)", text.strip())
    if not match or float(match[1]) >= (100 if match[2] else 1):
        raise typer.BadParameter(f"{text!r} is not a share below 100%, such as 0.5% or 0.005")
    return float(match[1]) / (100 if match[2] else 1)


def levels(text: str, flag: str, most: int) -> list[float]:
    """`8`, a list `1,4,16`, or `1..16`, which doubles from the first to the last."""
    values: list[float] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)(?:\s*\.\.\s*(\d+(?:\.\d+)?))?\s*", part)
        value, last = (float(match[1]), float(match[2] or match[1])) if match else (0, 0)
        if not 0 < value <= last <= most:
            raise typer.BadParameter(
                f"{text!r} is not a positive number up to {most}, a list 1,4,16 or a range 1..16", param_hint=flag
            )
        while value < last:
            values.append(value)
            value *= 2
        values.append(last)
    return values


def named_shape(text: str) -> tuple[str, Shape]:
    """`image=1,3,224,224`; the sizes may also be bracketed, or joined by x."""
    match = re.fullmatch(r"(.+)[=:]\s*[\[(]?\s*(\d+(?:\s*[,x]\s*\d+)*)\s*,?[\])]?\s*", text)
    if not match:
        raise typer.BadParameter(f"{text!r} is not a name and a shape, such as image=1,3,224,224", param_hint="--shape")
    return match[1].strip(), tuple(map(int, re.split("[,x]", match[2])))
