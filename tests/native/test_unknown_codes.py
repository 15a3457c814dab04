"""A code or a type that a kernel does not know is refused when planning, and never runs as some other one."""

import pytest

from bytemill._native import ffi, lib

PORTABLE = 0


def refusal_of(planner, *arguments):
    assert planner(*arguments, ffi.new("bm_plan **")) == lib.BM_INVALID
    return ffi.string(lib.bm_last_error()).decode()


@pytest.mark.parametrize("code", [lib.BM_MAP_CODE_COUNT, 9999])
def test_a_map_code(code):
    instructions = ffi.new("bm_map_instruction[]", [{"code": lib.BM_MAP_ADD}, {"code": code}])
    program = ffi.new("bm_map *", {"rank": 2, "instruction_count": 2, "instructions": instructions})
    assert refusal_of(lib.bm_map_plan, PORTABLE, program) == f"instruction 1 of the map has the unknown code {code}"


def test_other_codes_and_types():
    assert "no reduction 99" in refusal_of(
        lib.bm_reduce_plan, PORTABLE, 99, ffi.new("bm_axis *", {"dtype": lib.BM_I64}), ffi.NULL
    )
    assert "not type" in refusal_of(lib.bm_scan_plan, lib.BM_REDUCE_SUM, ffi.new("bm_axis *"), False, False)
    assert "not type" in refusal_of(lib.bm_top_plan, PORTABLE, ffi.new("bm_top_options *"))
    assert "not type" in refusal_of(lib.bm_gather_at_plan, ffi.new("bm_indexing *"))
    pool = ffi.new("bm_pool_options *", {"type": lib.BM_I32})
    assert "not type" in refusal_of(lib.bm_pool_plan, pool, ffi.new("bm_extents *"), 1, PORTABLE)
    sequence_pool = ffi.new("bm_sequence_pool_options *", {"mode": 99})
    assert "no mode 99" in refusal_of(lib.bm_sequence_pool_plan, sequence_pool, PORTABLE)
