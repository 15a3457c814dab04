import gc
import os

import pytest

from tests.ports import reserved_port
from tests.servers import Server

# They need an Arm build, need PyTorch or download models, so they run only when they are named.
collect_ignore = ["arm", "exports", "published"]

SPREAD_FILES = {"test_random.py"}  # thousands of cases that share no fixture
CASES_PER_GROUP = 100

# A forked child must not collect an earlier test's garbage. Freeing ONNX Runtime's session would wait for its threads.
os.register_at_fork(after_in_child=gc.freeze)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(config, items):
    """Order the tests, and say which of them stay in one process: a file's, since they share servers and builds."""
    # The tests that compile take minutes. Started first, they end while other workers run the rest.
    items.sort(key=lambda item: item.path.parent.name != "native")
    if config.pluginmanager.hasplugin("xdist"):
        for index, item in enumerate(items):
            part = index // CASES_PER_GROUP if item.path.name in SPREAD_FILES else ""
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}{part}"))


def pytest_collectstart():
    gc.disable()  # what is imported and collected lives to the end


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk the objects of ten thousand tests
    gc.enable()


@pytest.fixture(scope="session", autouse=True)
def away_from_the_developers_server():
    """A command that is given no address finds a closed port of ours, and none of the developer's secrets."""
    with reserved_port() as port, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("BYTEMILL_") and name.endswith(("TOKEN", "KEY"))]:
            patch.delenv(name)
        patch.setenv("BYTEMILL_URL", f"http://127.0.0.1:{port}")
        yield


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for many tests, with the examples and a writable repository. Use model names of your own."""
    running = Server(tmp_path_factory.mktemp("server"), "--examples")
    yield running
    running.kill()


@pytest.fixture
def start_server(tmp_path_factory):
    """Starts a server of the test's own: `start_server(*flags, repository=None, env=None, wait=True)`.

    It is forked, unless it has an `env`. To measure its memory, pass `fork=False`.
    """
    yield from _starter(tmp_path_factory)


@pytest.fixture(scope="module")
def start_module_server(tmp_path_factory):
    """As `start_server`, for a server that a whole file's tests share."""
    yield from _starter(tmp_path_factory)


def _starter(tmp_path_factory):
    started = []

    def start(*args, **options):
        options.setdefault("fork", not options.get("env"))
        started.append(Server(tmp_path_factory.mktemp("server"), *args, **options))
        return started[-1]

    yield start
    for running in started:
        running.kill()
