"""Messages and tensors, with no server. Requests are built with tritonclient's classes, and read with ours."""

from pathlib import Path

import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc
from hypothesis import given, settings
from hypothesis import strategies as st

from bytemill.errors import InvalidArgument
from bytemill.grpc.messages import POOL, message_class, parse
from bytemill.grpc.outline import check_outline, id_in
from bytemill.grpc.tensors import read_inputs
from bytemill.wire import DTYPES
from tests.grpc.calls import message, pb

FOLDER = Path(__file__).parents[2] / "service/bytemill/grpc"
FIELDS = {
    "bool_contents": ["BOOL"],
    "int_contents": ["INT8", "INT16", "INT32"],
    "int64_contents": ["INT64"],
    "uint_contents": ["UINT8", "UINT16", "UINT32"],
    "uint64_contents": ["UINT64"],
    "fp32_contents": ["FP32"],
    "fp64_contents": ["FP64"],
    "bytes_contents": ["BYTES"],
}


def read(*inputs, raw=()):
    request = pb.ModelInferRequest(inputs=inputs, raw_input_contents=raw)
    return read_inputs(parse(message_class("inference.ModelInferRequest"), request.SerializeToString()))


def tensor(datatype, shape, **contents):
    return {"name": "x", "datatype": datatype, "shape": shape} | ({"contents": contents} if contents else {})


def test_the_descriptors_are_compiled_from_the_proto_files(tmp_path):
    fresh = tmp_path / "descriptors.binpb"
    assert (
        protoc.main(["protoc", f"-I{FOLDER}", f"--descriptor_set_out={fresh}", "inference.proto", "health.proto"]) == 0
    )
    stored, compiled = (FileDescriptorSet.FromString(file.read_bytes()) for file in (FOLDER / fresh.name, fresh))
    assert stored == compiled, "run `make protos`"


def test_every_field_has_triton_s_number_and_type():
    def facts(field):
        values = field.enum_type and {value.name: value.number for value in field.enum_type.values[:14]}
        return field.number, field.type, field.is_repeated, field.message_type and field.message_type.full_name, values

    unchecked = list(POOL.FindFileByName("inference.proto").message_types_by_name.values())
    for ours in unchecked:
        unchecked += ours.nested_types
        theirs = pb.DESCRIPTOR.pool.FindMessageTypeByName(ours.full_name)
        assert [facts(field) for field in ours.fields] == [facts(theirs.fields_by_name[f.name]) for f in ours.fields]


@pytest.mark.parametrize(("field", "datatype"), [(field, name) for field, names in FIELDS.items() for name in names])
def test_typed_contents_keep_their_extremes(field, datatype):
    dtype = DTYPES[datatype]
    if dtype.kind in "iu":
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    elif dtype.kind == "f":
        values = [float(np.finfo(dtype).min), float(np.finfo(dtype).smallest_subnormal), -0.0, np.inf]
    else:
        values = [b"", b"\0\xff\0", b"a", b"b"] if dtype.hasobject else [True, False, False, True]
    x = read(tensor(datatype, [2, 2], **{field: values}))["x"]
    assert (x.dtype, x.shape, repr(x.ravel().tolist())) == (dtype, (2, 2), repr(values))
    assert read(tensor(datatype, [0, 2]))["x"].shape == (0, 2)
    assert read(tensor(datatype, [], **{field: values[:1]}))["x"].shape == ()


@pytest.mark.parametrize(
    ("inputs", "raw", "words"),
    [
        ([tensor("INT8", [2], int_contents=[1, 128])], [], "element 1 is 128"),
        ([tensor("UINT16", [1], uint_contents=[65536])], [], "out of range for UINT16"),
        ([tensor("FP32", [1], fp64_contents=[1])], [], "FP32 belongs in fp32_contents"),
        ([tensor("FP16", [1], fp32_contents=[1])], [], "raw_input_contents"),
        ([tensor("FP32", [2**40], fp32_contents=[1])], [], "has 1 elements"),
        ([tensor("FP32", [1])], [], "has 0 elements"),
        ([tensor("FP32", [1], fp32_contents=[1])], [bytes(4)], "both"),
        ([tensor("FP32", [1])], [bytes(4)] * 2, "2 entries for 1 inputs"),
        ([tensor("FP32", [1])] * 2, [bytes(4)] * 2, "repeated"),
        ([tensor("FP32", [2])], [bytes(4)], "raw_input_contents is 4, but shape .2. takes 8"),
        ([tensor("FP32", [-1])], [bytes(4)], "none negative"),
        ([tensor("FP32", [2**62, 0, 2**62])], [b""], "too large"),
        ([tensor("BF16", [1])], [bytes(2)], "datatype is 'BF16'"),
        ([tensor("BYTES", [1])], [b"\x09\0\0\0a"], "4-byte length"),
        ([tensor("BYTES", [2**17])], [bytes(2**19)], "at most"),
    ],
)
def test_a_bad_tensor_is_refused_with_its_cause(inputs, raw, words):
    with pytest.raises(InvalidArgument, match=words):
        read(*inputs, raw=raw)


def test_only_tensor_data_may_be_large():
    many = [1] * 2**21
    check_outline(message("m", np.zeros(2**21, np.float32)).SerializeToString())
    check_outline(pb.ModelInferRequest(inputs=[tensor("INT8", [2**21], int_contents=many)]).SerializeToString())
    for fields in (
        {"inputs": [{}] * 2**18},
        {"inputs": [tensor("INT8", many)]},
        {"inputs": [tensor("BYTES", [1], bytes_contents=[b""] * 2**18)]},
        {"id": "x" * 2**21},
    ):
        with pytest.raises(InvalidArgument, match="besides tensor data"):
            check_outline(pb.ModelInferRequest(**fields).SerializeToString())


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.integers(0, 40), st.binary(max_size=6), st.integers(0, 3))
def test_a_damaged_message_is_read_or_refused(position, patch, removed):
    whole = message("m", id="7", model_version="1").SerializeToString()
    assert id_in(whole) == "7"
    body = whole[:position] + patch + whole[position + removed :]
    assert isinstance(id_in(body), str)
    try:
        check_outline(body)
        feeds = read_inputs(parse(message_class("inference.ModelInferRequest"), body))
    except InvalidArgument:
        assert body != whole
        return
    assert len(feeds) == len(pb.ModelInferRequest.FromString(body).inputs)
