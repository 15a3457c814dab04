import pytest

from tests.grpc.calls import GRPC, bearer, channel_to, client_of
from tests.http.calls import onnx_times
from tests.servers import Server


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One server for many tests. Its admin token is `admin`, and its model `double` doubles a column."""
    server = Server(tmp_path_factory.mktemp("server"), *GRPC, "--examples", "--admin-token=admin", "--access-log")
    server.http.headers.update(bearer("admin"))
    server.http.put("/v2/repository/models/double", content=onnx_times(2)).raise_for_status()
    yield server
    server.kill()
    assert "unexpected failure" not in server.log() and "Traceback" not in server.log()


@pytest.fixture
def client(shared):
    with client_of(shared) as connected:
        yield connected


@pytest.fixture
def channel(shared):
    with channel_to(shared) as connected:
        yield connected
