"""The trial run refuses a model that can answer nothing, and never one that merely dislikes a guess."""

import onnx
import pytest

import bytemill
from bytemill.runtime import Cost
from bytemill.runtime.trial import TooCostly, try_out
from tests.command_line import one_line_error, run_command
from tests.graph.onnx_files import model_of

LIMIT = Cost(memory_bytes=2**26, work=10**10)


def reshape(shape, target):
    return (
        f"(float[{shape}] x) => (float[] y) <int64[{len(target)}] s = {{{str(target)[1:-1]}}}> {{ y = Reshape(x, s) }}"
    )


def lookup(shape, steps):
    """Looks up `b`, which `steps` compute, in a table of three."""
    constants = "float[3] table = {1, 2, 3}, float zero = {0}, float k = {9}, float far = {1990}"
    body = f"{steps}  i = Cast<to=7>(b)  y = Gather(table, i)"
    return f"(float[{shape}] x) => (float[] y) <{constants}> {{ {body} }}"


HOPELESS = {
    "another width": reshape("n, 4", [0, 5]),
    "no whole number of rows": reshape("n, 4", [3, 5]),
    "heads that do not divide": reshape("n, s, 8", [0, 0, 3, -1]),
    "an index that is always outside": lookup("n, 4", "a = Mul(x, zero)  b = Add(a, k)"),
    "the same with fixed sizes": lookup("1, 4", "a = Mul(x, zero)  b = Add(a, k)"),
}
PASSING = {
    "a batch of three": reshape("n, 4", [3, 4]),
    "a multiple of a prime": reshape("n, 4", [-1, 1009]),
    "one width": reshape("n, w", [0, 1234]),
}
UNTESTED = {
    "a row of the batch": "(float[n, 4] x) => (float[] y) <int64[1] i = {70}> { y = Gather(x, i) }",
    "a product of primes": reshape("n, 4", [37, 41, 4]),
    "values that are years": lookup("n, 4", "b = Sub(x, far)"),
    "a crop far from the edge": "(float[n, w] x) => (float[] y) <int64[1] a = {5000}, int64[1] b = {5001}, "
    "int64[1] one = {1}, int64[1] i = {0}> { crop = Slice(x, a, b, one)  y = Gather<axis=1>(crop, i) }",
    "more memory than the limit": "(float[n, 1] x) => (float[] y) <int64[2] s = {1, 99999999}> { y = Expand(x, s) }",
}


@pytest.fixture
def save(tmp_path):
    def save(text):
        onnx.save(model_of(text), tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


@pytest.mark.parametrize("name", HOPELESS)
def test_a_model_that_can_answer_nothing_is_refused(save, name):
    with pytest.raises(bytemill.UnsupportedModel, match="can answer no request"):
        try_out(bytemill.load(save(HOPELESS[name])), LIMIT)


@pytest.mark.parametrize("name", PASSING)
def test_sizes_that_suit_a_model_are_found(save, name):
    assert try_out(bytemill.load(save(PASSING[name])), LIMIT) is None


@pytest.mark.parametrize("name", UNTESTED)
def test_a_model_that_no_guess_suits_passes_with_a_warning(save, name):
    assert "untested" in try_out(bytemill.load(save(UNTESTED[name])), LIMIT)


def test_offsets_are_made_to_fit(tmp_path):
    bytemill.SequencePool(mode="sum").save(tmp_path / "model.onnx")
    assert try_out(bytemill.load(tmp_path / "model.onnx"), LIMIT) is None


def test_a_model_with_one_shape_must_fit_the_limit(save):
    with pytest.raises(TooCostly):
        try_out(bytemill.load(save(UNTESTED["more memory than the limit"].replace("[n, 1]", "[1, 1]"))), LIMIT)


def test_inspect_makes_the_same_trial(save):
    assert "can answer no request: Reshape" in one_line_error("inspect", save(HOPELESS["another width"]))
    for text, verdict in [(PASSING["one width"], "passed"), (UNTESTED["a product of primes"], "untested")]:
        code, out, _ = run_command("inspect", save(text))
        assert not code
        assert out.splitlines()[-1].startswith("trial run") and verdict in out.splitlines()[-1]
