"""The message classes of the .proto files in this folder, from the descriptors that `make protos` compiles them to.

They stay out of protobuf's default pool, where Triton's and KServe's clients each register the package `inference`.
"""

from collections.abc import Mapping
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from bytemill.errors import InvalidArgument

Message = Any  # the classes are made at run time, so their fields have no static types

POOL = descriptor_pool.DescriptorPool()
_COMPILED = resources.files(__package__).joinpath("descriptors.binpb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_COMPILED).file:
    POOL.Add(_file)

INFERENCE, HEALTH = "inference.GRPCInferenceService", "grpc.health.v1.Health"


def message_class(name: str) -> Message:
    """The class with this full name, such as `inference.ModelInferRequest`."""
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(name))


def parse(kind: Message, body: bytes) -> Message:
    """Read a message of this class."""
    try:
        return kind.FromString(body)
    except DecodeError:
        raise InvalidArgument(f"the message is not a valid {kind.DESCRIPTOR.full_name}") from None


def values_of(parameters: Mapping[str, Message]) -> dict[str, Any]:
    """A map of parameters as plain values. One that holds nothing is left out."""
    return {
        name: getattr(parameter, choice)
        for name, parameter in parameters.items()
        if (choice := parameter.WhichOneof("parameter_choice"))
    }
