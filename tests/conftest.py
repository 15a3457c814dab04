import pytest

from tests.servers import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for many tests, with the examples and a writable repository. Use model names of your own."""
    running = Server(tmp_path_factory.mktemp("server"), "--examples")
    yield running
    running.kill()


@pytest.fixture
def start_server(tmp_path_factory):
    """Starts a server of the test's own: `start_server(*flags, repository=None, env=None, wait=True)`."""
    started = []

    def start(*args, **options):
        started.append(Server(tmp_path_factory.mktemp("server"), *args, **options))
        return started[-1]

    yield start
    for running in started:
        running.kill()
