import json
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from bytemill.errors import InvalidArgument
from bytemill.wire import DTYPES, datatype_of, decode_message, encode_message

SHAPES = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
TENSORS = hnp.arrays(st.sampled_from([dtype for dtype in DTYPES.values() if not dtype.hasobject]), SHAPES)
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def request(data, datatype="FP32", shape=(2,)):
    return f'{{"inputs":[{{"name":"x","datatype":"{datatype}","shape":{list(shape)},"data":{data}}}]}}'.encode()


def decode(body, header_length=None):
    return decode_message(body, header_length, "inputs").tensors["x"]


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind == "f":
        assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@quick
@given(st.dictionaries(st.text(max_size=8), st.tuples(TENSORS, st.booleans()), max_size=3), st.text())
def test_any_mix_of_json_and_binary_tensors_survives_a_round_trip(entries, identifier):
    tensors = {name: tensor.T for name, (tensor, _) in entries.items()}
    binary = {name for name, (_, as_bytes) in entries.items() if as_bytes}
    message = decode_message(*encode_message({"id": identifier}, "outputs", tensors, binary), "outputs", reply=True)
    assert message.fields == {"id": identifier}
    assert list(message.tensors) == list(tensors)
    for name, tensor in tensors.items():
        assert_same(message.tensors[name], tensor)


@quick
@given(TENSORS, st.booleans(), st.sampled_from([None, 2]), st.booleans())
def test_reads_what_the_standard_library_writes(tensor, nested, indent, sort_keys):
    data = tensor.tolist() if nested and tensor.ndim else tensor.ravel().tolist()
    entry = {"name": "x", "shape": tensor.shape, "datatype": datatype_of(tensor.dtype), "data": data}
    body = json.dumps({"inputs": [entry]}, indent=indent, sort_keys=sort_keys).encode()
    assert_same(decode_message(body, None, "inputs", reply=True).tensors["x"], tensor)


@quick
@given(TENSORS)
def test_the_standard_library_reads_what_is_written(tensor):
    (entry,) = json.loads(encode_message({}, "outputs", {"y": tensor}, ())[0])["outputs"]
    assert set(entry) == {"name", "datatype", "shape", "data"}
    assert None not in entry["data"]
    assert_same(np.array(entry["data"], tensor.dtype).reshape(entry["shape"]), tensor)


@settings(quick, max_examples=600)
@given(st.integers(0, 90), st.integers(0, 3), st.text('[]{}",:-.e019 \\nul', max_size=4))
def test_a_damaged_body_is_refused_or_read_as_the_standard_library_reads_it(position, cut, text):
    body = request("[[1,2],[3,4.5]]", shape=(2, 2))
    body = body[:position] + text.encode() + body[position + cut :]
    try:
        tensors = decode_message(body, None, "inputs").tensors
    except InvalidArgument:
        assert cut or text
        return
    for entry in json.loads(body)["inputs"] if tensors else ():
        assert_same(tensors[entry["name"]].ravel(), np.array(entry["data"], np.float32).ravel())


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_data_longer_than_one_piece(dtype, nested):
    tensor = (np.random.default_rng(0).standard_normal((3, 100, 130)) * 1e6).astype(dtype)
    data = json.dumps((tensor if nested else tensor.ravel()).tolist())
    assert_same(decode(request(data, datatype_of(tensor.dtype), tensor.shape)), tensor)
    assert_same(decode(*encode_message({}, "inputs", {"x": tensor}, ())), tensor)


@pytest.mark.parametrize("binary", [(), ("x",)])
def test_strings_and_big_endian_numbers(binary):
    strings = np.array([[b"0.5:3", 'é]"'.encode()], [b"", b'"data":[1]']], object)
    assert_same(decode(*encode_message({}, "inputs", {"x": strings}, binary)), strings)
    swapped = np.array([1, 258], ">i4")
    assert decode(*encode_message({}, "inputs", {"x": swapped}, binary)).tolist() == [1, 258]


def test_binary_layout():
    tensors = {"a": np.array([1, 2], np.int16), "b": np.array([b"hi"], object)}
    body, length = encode_message({}, "outputs", tensors, tensors)
    assert body[length:] == struct.pack("<hhI2s", 1, 2, 2, b"hi")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (request("[3.0, 1e2]", "INT8"), [3, 100]),
        (request("[18446744073709551615, 0]", "UINT64"), [2**64 - 1, 0]),
        (request(f"[{2**80}, 1]"), [2.0**80, 1]),
        (request("[65519, 0.1]", "FP16"), [65504, float(np.float16(0.1))]),
        (request("[[1,2],[3,4]]", shape=(1, 2, 2, 1)), [1, 2, 3, 4]),
        (request("[1,2,3,4]", shape=(2.0, 2.0)), [1, 2, 3, 4]),
        (b"\xef\xbb\xbf" + request("[1,\r\n2]") + b"\r\n", [1, 2]),
        (request("[1,2]").replace(b"data", b"d\\u0061ta", 2), [1, 2]),
    ],
)
def test_other_spellings(body, expected):
    assert decode(body).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (request("[1, 256]", "UINT8"), "256.*0 to 255"),
        (request("[1, -1]", "UINT64"), "-1"),
        (request("[1, 1.5]", "INT32"), "1.5.*integers"),
        (request("[1, true]", "INT32"), "true"),
        (request("[1, 0]", "BOOL"), "true or false"),
        (request('[1, "2"]'), '"2".*numbers'),
        (request('[[1], ["2"]]'), '"2".*numbers'),
        (request("[1, null]"), "null"),
        (request("[1, NaN]"), "NaN.*binary"),
        (request("[1, -Infinity]"), "Infinity.*binary"),
        (request("[1, 1e39]"), "float32"),
        (request("[1, 65520]", "FP16"), "float16"),
        (request("[1, 2, 3]"), "3 elements"),
        (request("[1]", shape=(2**50,)), "1 elements"),
        (request("[]", shape=(0, 2**62)), "too large"),
        (request("[1]", shape=(0,)), "1 elements"),
        (request("[1, 2]", shape=(-1,)), "shape"),
        (request("[1, 2]", shape=(2.5,)), "shape"),
        (request("[1, 2]", shape=(1e300,)), "too large"),
        (request("[[1], [2, 3, 4]]", shape=(2, 2)), "nested"),
        (request("[[1, 2, 3], [4, 5, 6]]", shape=(3, 2)), "nested"),
        (request("[1, 2,]"), "not valid JSON"),
        pytest.param(request("[1" + " " * 70000 + ",]", shape=(1,)), "not valid JSON", id="comma ends a piece"),
        pytest.param(request(json.dumps(["a"] * 300000)), "strings", id="many strings"),
        (request("7"), "must be an array"),
        (request("[1, 2]", "FLOAT"), "datatype.*FP32"),
        (request("[1, 2]").replace(b"}]", b'},{"name":"x"}]'), "repeated"),
        (request('[1, 2], "parameters": {"binary_data_size": 8}'), "either"),
        (request('[1, 2], "parameters": {"shared_memory_region": "r"}'), "shared_memory_region"),
        (b'{"inputs": {}}', "array of tensors"),
        (b'{"inputs": [3]}', "object with a name"),
        (b"[]", "JSON object"),
        (b"", "not valid JSON"),
    ],
)
def test_refusals_name_their_cause(body, named):
    with pytest.raises(InvalidArgument, match=named):
        decode(body)


def test_binary_lengths_must_add_up():
    body, length = encode_message({}, "inputs", {"x": np.ones(2, np.float32)}, ("x",))
    for changed, header_length, named in [
        (body + b"\0", length, "left over"),
        (body[:-1], length, "7 bytes are left"),
        (body, len(body) + 1, "Inference-Header-Content-Length"),
        (body.replace(b"[2]", b"[3]"), length, "takes 12 bytes"),
    ]:
        with pytest.raises(InvalidArgument, match=named):
            decode(changed, header_length)
