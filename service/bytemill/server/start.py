"""Starting a server: its sockets, its scratch folder, and one worker or several."""

import os
import resource
import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from bytemill.errors import InvalidArgument
from bytemill.server.supervisor import STOP_SIGNALS, supervise
from bytemill.serving.affinity import cpu_groups, place_of
from bytemill.serving.examples import write_examples
from bytemill.serving.repository.layout import Repository
from bytemill.serving.settings import Settings
from bytemill.serving.telemetry.ledger import Ledger
from bytemill.serving.telemetry.trace_settings import ignore_unknown_values

BACKLOG = 2048


def run_server(settings: Settings, announce: Callable[[int, int | None], None]) -> None:
    """Serve until stopped. `announce` is given the HTTP and gRPC ports, once connections to the first will be answered.

    Threads that are still computing for abandoned requests may outlive this call.
    """
    _allow_many_connections()
    ignore_unknown_values()
    from bytemill.server.worker import run_worker  # only now, because it imports FastAPI

    listeners = _listen(settings.host, settings.port, settings.workers, "--port")
    reserved = None if settings.grpc_port is None else _reserve(settings.host, settings.grpc_port)
    grpc_address = None if reserved is None else reserved.getsockname()[:2]
    # Importing onnx takes a while. Done before the fork, it is shared by the workers and no request waits for it.
    import_module("bytemill.runtime.compiling")
    with scratch_folder() as scratch:
        repository = open_repository(settings, Path(scratch))
        ledger, supervisor = Ledger(settings.workers), os.getpid() if settings.workers > 1 else None

        def work(index: int) -> None:
            ledger.open_section(index)
            run_worker(_take_place(settings, index), repository, ledger, listeners[index], grpc_address, supervisor)

        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until something is there to handle them
        announce(listeners[0].getsockname()[1], grpc_address[1] if grpc_address else None)
        if supervisor:
            supervise(listeners, work)
        else:
            work(0)


def open_repository(settings: Settings, scratch: Path) -> Repository:
    """The repository, with the built-in examples if they are wanted."""
    repository = Repository(settings.repository, settings.model_name, scratch, settings.sources)
    if settings.examples:
        write_examples(repository.examples)
    return repository


def _take_place(settings: Settings, worker: int) -> Settings:
    """Move to this worker's CPUs, before it starts a thread or touches its memory. Returns its own settings."""
    if not settings.affinity:
        return settings
    cpus, most_threads = place_of(worker, settings.workers, cpu_groups(settings.affinity))
    os.sched_setaffinity(0, cpus)
    return settings.model_copy(update={"threads": min(settings.threads, most_threads * settings.workers)})


def _listen(host: str, port: int, count: int, flag: str) -> list[socket.socket]:
    """A socket for each worker, among which the kernel spreads connections. On a shared one, the quickest takes all."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        options = {"family": family, "backlog": BACKLOG, "dualstack_ipv6": address[0] == "::"}
        # Without port reuse, so that it fails if another server has the port.
        alone = socket.create_server(address, **options)  # type: ignore[arg-type]
        if count == 1:
            return [alone]
        with alone:
            address = alone.getsockname()
        return [socket.create_server(address, reuse_port=True, **options) for _ in range(count)]  # type: ignore[arg-type]
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InvalidArgument(f"cannot listen on {host} port {port}: {reason}; change --host or {flag}") from None


def _reserve(host: str, port: int) -> socket.socket:
    """A socket that holds a free port without listening on it. grpcio takes no socket, so each worker opens its own."""
    with _listen(host, port, 1, "--grpc-port")[0] as trial:
        family, address = trial.family, trial.getsockname()
    holder = socket.socket(family)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(address)
    return holder


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A folder for this server alone, which goes when it stops."""
    try:
        return tempfile.TemporaryDirectory(prefix="bytemill-")
    except FileNotFoundError:  # a container with a read-only root and no /tmp
        return tempfile.TemporaryDirectory(prefix="bytemill-", dir="/dev/shm")


def _allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
