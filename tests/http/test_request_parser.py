from dataclasses import replace

import numpy as np
import pytest

from bytemill import InvalidArgument
from bytemill.http.infer_request import RequestParser, parse_request
from bytemill.wire import encode_message


@pytest.mark.parametrize("binary", ["abc", "ac", "b"])
@pytest.mark.parametrize("dtype", ["f2", "i8", "?"])
def test_a_repeated_header_reads_the_new_bytes(binary, dtype):
    parser, rng = RequestParser(), np.random.default_rng(0)
    fields = {"parameters": {"timeout": 5}, "outputs": [{"name": "y", "parameters": {"classification": 2}}]}
    tensors = {"a": np.uint8([1, 2, 3]), "b": np.ones((2, 5), dtype), "c": np.zeros((0, 4), np.float32)}
    for _ in range(3):
        tensors |= {name: rng.integers(0, 3, tensors[name].shape).astype(tensors[name].dtype) for name in binary}
        body, length = encode_message(fields, "inputs", tensors, binary)
        request = parser.parse(body, length)
        assert replace(request, feeds={}) == replace(parse_request(body, length), feeds={})
        assert list(request.feeds) == list(tensors)
        for name, tensor in tensors.items():
            np.testing.assert_array_equal(request.feeds[name], tensor, strict=True)
        request.feeds.clear()
    for damaged in (body[:-1], body + b"x"):
        with pytest.raises(InvalidArgument):
            parser.parse(damaged, length)


@pytest.mark.parametrize(
    "template",
    [
        '{"inputs": [{"name": "a", "datatype": "INT8", "shape": [2], "data": A}, {"data": B, REST}]}',
        '{"parameters": {"data": A}, "inputs": [{"data": B, REST}]}',
        '{"parameters": {"data": A}, "inputs": [{"d\\u0061ta": [1, 2], REST}]}',
        '{"inputs": [{"data": A, "data": B, REST}]}',
    ],
)
def test_a_repeated_json_outline_reads_and_refuses_as_the_first_did(template):
    def outcome(parse, body):
        try:
            return {name: (tensor.dtype, tensor.tolist()) for name, tensor in parse(body, None).feeds.items()}
        except InvalidArgument as error:
            return str(error)

    parser = RequestParser()
    for a, b in [
        ("[1,2]", "[1,2]"),
        ("[3, 4]", "[[5,6]]"),
        ("[7,8]", "[9]"),
        ("[300,1]", "[1,2]"),
        ("[1,]", "[1,NaN]"),
    ]:
        text = (
            template.replace("A", a).replace("B", b).replace("REST", '"name": "b", "datatype": "FP32", "shape": [1, 2]')
        )
        assert outcome(parser.parse, text.encode()) == outcome(parse_request, text.encode()), text
