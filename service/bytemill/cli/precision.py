"""The option `--precision`, which several commands take."""

from enum import StrEnum


class Precision(StrEnum):
    INT8 = "int8"
    INT16 = "int16"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
