"""Photos a second over HTTP at default settings, against a plain FastAPI app with each of the ONNX engines."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import bytemill
from bytemill.conversion.progress import no_progress
from bytemill.conversion.sources.exports import exported_image_folder
from bytemill.conversion.sources.folder import Folder
from bytemill.conversion.sources.names import local_path

from ..kernels.race import OURS, speed_ratio
from ..models import LEAST_COSINE, cosine
from ..peers.onnx_engines import OPENVINO_DEFAULT, engines
from ..photos import cat_files
from ..report import Table, figure, with_progress
from ..settings import Settings
from ..timing import Contender, interleave
from .servers import bytemill_server, model_path, running

# By the name that each is served under. Only the first needs no PyTorch, and only it is raced on large photos.
MODELS = {
    "resnet-50": "hf://microsoft/resnet-50",
    "dinov2-small": "hf://facebook/dinov2-small",
    "detr-resnet-50": "hf://facebook/detr-resnet-50",
}
EXPORTER = Path("build/export")  # where `make exporter` installs PyTorch
TURN_SECONDS = 0.25


def model_files(name: str, settings: Settings) -> list[Path]:
    """Bytemill's file and the peer's. They are made at first use, in a process that may import PyTorch, and kept."""
    files = [settings.output / "photos" / f"{name}.{form}.onnx" for form in ("default", "peer")]
    files[0].parent.mkdir(parents=True, exist_ok=True)
    if not all(file.exists() for file in files):
        if name != "resnet-50" and not EXPORTER.exists():
            print(f"Skipping {name}: it needs PyTorch (make exporter)", file=sys.stderr)
            return []
        paths = os.pathsep.join([str(EXPORTER), *filter(None, [os.environ.get("PYTHONPATH")])])
        subprocess.run(
            [sys.executable, "-m", __name__, name, *files], env=os.environ | {"PYTHONPATH": paths}, check=True
        )
    return files


def write_files(name: str, ours: str, theirs: str) -> None:
    if not Path(ours).exists():
        bytemill.convert(MODELS[name], ours)
    if Path(theirs).exists():
        return
    if name == "dinov2-small":  # Bytemill's float32 file has operators of its own
        from bytemill.conversion.pytorch.images import export_image_model

        folder = Folder(local_path(MODELS[name]))
        found = exported_image_folder(folder, folder.config("config.json"))
        onnx.save(export_image_model(found, None, no_progress).proto, theirs)
    else:
        bytemill.convert(MODELS[name], theirs, precision="float32")


def agree(first: list[Any], second: list[Any]) -> bool:
    if isinstance(first[0], dict):
        return bool(first[0]["label"] == second[0]["label"] and abs(first[0]["score"] - second[0]["score"]) < 0.02)
    return bool(cosine(np.array(first), np.array(second)) >= LEAST_COSINE)


def race(table: Table, name: str, ours: Path, theirs: Path, rows: dict[str, bytes], settings: Settings) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model_path(folder, name).write_bytes(ours.read_bytes())
        peer = [sys.executable, "-m", "uvicorn", f"{__package__}.plain_photo_app:app", "--no-access-log"]
        servers = {OURS: stack.enter_context(bytemill_server(folder))}
        for engine in engines(settings, may_round=True):
            servers[engine] = stack.enter_context(running(peer, "--port", {"ENGINE": engine, "MODEL": str(theirs)}))
        for row, file in rows.items():
            posts = {one: partial(server.http.post, f"/models/{name}", content=file) for one, server in servers.items()}
            answers = {one: post().raise_for_status().json() for one, post in posts.items()}
            for one, answer in answers.items():
                if one != OPENVINO_DEFAULT and not agree(answers[OURS], answer):  # bfloat16 moves a score further
                    raise SystemExit(f"Bytemill and {one} do not agree on {row}")
            seconds = interleave({one: Contender(post) for one, post in posts.items()}, settings, TURN_SECONDS)
            rates = {f"{one} /s": figure(1 / taken) for one, taken in seconds.items()}
            table.add({"Model and photo": row, **rates}, speed_ratio(seconds))


def run(settings: Settings) -> Iterator[Table]:
    table = Table(
        "photo_serving",
        "JPEG photos a second, sent one after another, with each model in its default precision. A peer is FastAPI "
        "under uvicorn with Pillow, and an engine that has the float32 file. All decode every photo at full size.",
    )
    for name in with_progress(list(MODELS), table.title):
        files = list(cat_files().items())[: None if name == "resnet-50" else 1]
        rows = {f"{name}, {size}": file for size, file in files if settings.wants(f"{name}, {size}")}
        if rows and (models := model_files(name, settings)):
            race(table, name, *models, rows, settings)
    yield table


if __name__ == "__main__":
    write_files(*sys.argv[1:])
