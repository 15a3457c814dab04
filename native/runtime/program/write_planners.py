"""Writes the C table behind `bm_find_planner`. Usage: write_planners.py DECLARATIONS.h OUTPUT.c

A planner is any function of the API whose last parameter is `bm_plan **`. Each has its own parameters, and a program
must be able to call any of them, so each gets a wrapper that takes them as an array of `bm_value`.
"""

import re
import sys
from pathlib import Path

PLANNER = re.compile(r"\bbm_status\s+(\w+)\s*\(([^()]*),\s*bm_plan\s*\*\*\s*\w*\s*\)\s*;")

WRAPPER = """
static bm_status call_{name}(const bm_value *values, bm_plan **plan) {{ return {name}({arguments}, plan); }}
"""
FINDER = """
bm_planner bm_find_planner(const char *name) {{
{tests}
    return NULL;
}}
"""


def member_for(parameter: str) -> str:
    if "*" in parameter or "[" in parameter:
        return "pointer"
    return "real" if re.search(r"\b(float|double)\b", parameter) else "integer"


def source_for(declarations: str) -> str:
    source, tests = '#include "bytemill.h"\n\n#include <string.h>\n', []
    for name, parameters in PLANNER.findall(declarations):
        arguments = (f"values[{index}].{member_for(each)}" for index, each in enumerate(parameters.split(",")))
        source += WRAPPER.format(name=name, arguments=", ".join(arguments))
        tests.append(f'    if (!strcmp(name, "{name}")) return call_{name};')
    return source + FINDER.format(tests="\n".join(tests))


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(source_for(Path(sys.argv[1]).read_text()))
