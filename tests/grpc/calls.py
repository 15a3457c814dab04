"""Clients and requests that the gRPC tests share."""

import queue
import re
from contextlib import contextmanager
from unittest import mock

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool

# KServe's client, which other tests import, registers the same names in the default pool.
with mock.patch.object(descriptor_pool, "Default", return_value=descriptor_pool.DescriptorPool()):
    import tritonclient.grpc as triton
    import tritonclient.grpc.aio as triton_aio
    from tritonclient.grpc import service_pb2 as pb
    from tritonclient.utils import InferenceServerException, np_to_triton_dtype

__all__ = ["pb", "triton", "triton_aio"]

GRPC = "--grpc-port", "0"
INFER = "/inference.GRPCInferenceService/ModelInfer"
ONE = np.float32([[1]])


def address_of(server):
    return re.search(r"gRPC is on (\S+:\d+)", server.log())[1]


def client_of(server):
    return triton.InferenceServerClient(address_of(server))


def channel_to(server):
    """A connection of its own, where channels to one address would otherwise share one."""
    return grpc.insecure_channel(address_of(server), [("grpc.use_local_subchannel_pool", 1)])


def feed(**tensors):
    return [
        triton.InferInput(name, list(tensor.shape), np_to_triton_dtype(tensor.dtype)).set_data_from_numpy(tensor)
        for name, tensor in tensors.items()
    ]


def message(model, tensor=ONE, name="a", **fields):
    """A request with one raw input."""
    described = {"name": name, "datatype": np_to_triton_dtype(tensor.dtype), "shape": tensor.shape}
    return pb.ModelInferRequest(model_name=model, inputs=[described], raw_input_contents=[tensor.tobytes()], **fields)


def infer_on(channel):
    return channel.unary_unary(INFER, pb.ModelInferRequest.SerializeToString, pb.ModelInferResponse.FromString)


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@contextmanager
def refusal(code, *words):
    """The block's call, by tritonclient or by a bare channel, must end with this status and these words."""
    with pytest.raises((InferenceServerException, grpc.RpcError)) as raised:
        yield
    error = raised.value
    status, text = (error.code(), error.details()) if isinstance(error, grpc.RpcError) else (error.status(), str(error))
    assert str(status) == f"StatusCode.{code}", text
    assert all(word in text for word in words), text


class Withheld:
    """A call whose metadata has been sent, and which stays in flight until `finish` sends its message."""

    def __init__(self, channel, **options):
        self._messages = queue.Queue()
        start = channel.stream_unary(INFER, pb.ModelInferRequest.SerializeToString, pb.ModelInferResponse.FromString)
        self.future = start.future(iter(self._messages.get, None), **options)
        self.future.add_done_callback(lambda _: self._messages.put(None))

    def finish(self, request):
        self._messages.put(request)
        self._messages.put(None)
        return self.future.result(30)
