"""tests/cases.json in process: small inputs of the kinds that other libraries got wrong."""

import json
from pathlib import Path

import numpy as np
import pytest

from bytemill.layers.operators import OPERATORS, build_layer

from . import reference
from .harness import assert_same_bits, refused

CASES = json.loads((Path(__file__).parents[1] / "cases.json").read_text())
ANSWERED = [pytest.param(case, id=case["name"]) for case in CASES if "y" in case]
REFUSED = [pytest.param(case, id=case["name"]) for case in CASES if "y" not in case]


def array(tensor):
    return np.array(tensor["data"], tensor["datatype"].lower().replace("fp", "float")).reshape(tensor["shape"])


def by_name(tensors):
    return {tensor["name"]: array(tensor) for tensor in tensors}


def answer(case):
    layer = case["layer"]
    return build_layer(layer["op"], layer["attributes"], by_name(layer["tensors"]))(**by_name(case["inputs"]))


@pytest.mark.parametrize("case", ANSWERED)
def test_the_answer(isa, case):
    assert_same_bits(answer(case), array(case["y"]))


@pytest.mark.parametrize("case", REFUSED)
def test_the_refusal(isa, case):
    with refused(case["refused_naming"]):
        answer(case)


@pytest.mark.parametrize("case", ANSWERED)
def test_the_reference_gives_the_same_answer(case):
    layer = case["layer"]
    model = getattr(reference, OPERATORS[layer["op"]].__name__)(**layer["attributes"], **by_name(layer["tensors"]))
    assert_same_bits(model(**by_name(case["inputs"])), array(case["y"]))
