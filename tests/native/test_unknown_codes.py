"""A code or a type that a kernel does not know is refused when planning, and never runs as some other one."""

import numpy as np
import pytest

from bytemill import InvalidArgument
from bytemill._native import lib
from bytemill.binding.plan import Plan

UNKNOWN_CODE = {"rank": 2, "instruction_count": 2, "instructions": [{"code": "add"}, {"code": lib.BM_MAP_CODE_COUNT}]}


@pytest.mark.parametrize(
    ("operator", "options", "message"),
    [
        ("map", UNKNOWN_CODE, f"instruction 1 of the map has the unknown code {lib.BM_MAP_CODE_COUNT}"),
        ("map", UNKNOWN_CODE | {"instructions": [{"code": 9999}] * 2}, "has the unknown code 9999"),
        ("reduce", {"kind": 99, "axis": {"dtype": "i64"}}, "no reduction 99"),
        ("scan", {}, "not type"),
        ("top", {}, "not type"),
        ("indexing", {}, "not type"),
        ("pool", {"type": "i32"}, "not type"),
        ("sequence_pool", {"mode": 99}, "no mode 99"),
        ("bag", {"mode": "last"}, "no mode 5"),
    ],
)
def test_an_unknown_code_is_refused(operator, options, message):
    with pytest.raises(InvalidArgument, match=message):
        Plan(operator, options, (), np.dtype(np.uint8))
