"""Calls a function in a new process, so that a server keeps none of the memory and libraries that it used.

Both ends of the pipes are this module, so what they pickle is trusted.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from bytemill.conversion.progress import Progress
from bytemill.errors import Error, UnsupportedModel

T = TypeVar("T")

# By default glibc would keep the memory of the weights that have been handed over.
_FREEING = {"MALLOC_MMAP_THRESHOLD_": str(4 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20)}

_log = logging.getLogger("bytemill")


def call_in_child(function: Callable[..., T], *arguments: object, progress: Progress, threads: int) -> T:
    """`function(*arguments, progress)`. Its progress, warnings and errors are passed on.

    A generator's values come one by one, so the two processes never both hold them all. The result is then their list.
    """
    yielded = []
    command = [sys.executable, "-P", "-m", __name__]  # -P: the working folder may be the model's, with code in it
    environment = os.environ | {"BYTEMILL_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"} | _FREEING
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as child:
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError), child.stdin:
                pickle.dump((function, arguments), child.stdin)
            while True:
                match pickle.load(child.stdout):
                    case "progress", step:
                        progress(*step)
                    case "warning", message:
                        _log.warning("%s", message)
                    case "error", error:
                        raise error
                    case "yielded", value:
                        yielded.append(value)
                    case "result", result:
                        return yielded or result  # type: ignore[return-value]
        except (EOFError, pickle.UnpicklingError):
            code = child.wait()
            cause = "was killed, probably for lack of memory" if code == -signal.SIGKILL else f"failed with code {code}"
            # The cause tells a server that the machine is to blame, so that it tries again later.
            raise UnsupportedModel(f"the process that converts the model {cause}") from ChildProcessError()
        finally:
            child.kill()


def _serve_one_call() -> None:
    # The parent reports an interrupt, and once it has gone the next message ends this process quietly.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the pipe

    def send(kind: str, value: Any) -> None:
        pickle.dump((kind, value), pipe)
        pipe.flush()

    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send("warning", record.getMessage())

    _log.addHandler(Relay())
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        result = function(*arguments, lambda *step: send("progress", step))
        if isinstance(result, Iterator):
            for value in result:
                send("yielded", value)
            result = None
        send("result", result)
    except (Error, OSError, MemoryError) as error:
        send("error", error)


if __name__ == "__main__":
    _serve_one_call()
