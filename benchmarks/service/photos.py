"""Photos a second over HTTP for int8 ResNet-50, against a plain FastAPI app that runs the same file."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from ..kernels.race import OURS
from ..photos import cat_files, model_file
from ..report import Table, with_progress
from ..settings import Settings
from .servers import Request, bytemill_server, model_path, running
from .throughput import can_run_wrk, race_request

NAME = "resnet-50"
# wrk counts only what is answered within a turn, and leaves the rest behind for the next contender.
CONNECTIONS, TURN_SECONDS = 2, 4
CATS = range(281, 286)  # ImageNet's classes


def run(settings: Settings) -> Iterator[Table]:
    if not can_run_wrk("photo_serving", settings):
        return
    connections = CONNECTIONS * settings.threads
    table = Table(
        "photo_serving",
        f"JPEG photos a second over {connections} connections, and their latency in milliseconds, for int8 ResNet-50. "
        "The peer is FastAPI under uvicorn with Pillow and ONNX Runtime. Both decode every photo at full size.",
    )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = shutil.copy(model_file("int8", settings), model_path(folder, NAME))
        peer = [sys.executable, "-m", "uvicorn", f"{__package__}.plain_photo_app:app", "--no-access-log"]
        servers = {
            OURS: stack.enter_context(bytemill_server(folder)),
            "fastapi": stack.enter_context(running(peer, "--port", {"MODEL": str(model)})),
        }
        for row in with_progress([row for row in cat_files() if settings.wants(row)], table.title):
            request = Request(f"/v2/models/{NAME}/classify", cat_files()[row], None)
            for name, server in servers.items():
                if server.http.post(request.path, content=request.body).json()["results"][0][0]["index"] not in CATS:
                    raise SystemExit(f"The {name} server does not see a cat in the photo of {row}")
            race_request(table, row, request, servers, settings, connections, TURN_SECONDS)
    yield table
