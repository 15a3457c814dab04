"""Builds the Dockerfile, starts the image as the manual describes, and checks its answers. `make image` runs it."""

import argparse
import json
import re
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tests.image.engines import ENGINES, Buildah, Docker
from tests.ports import reserved_port

ROOT = Path(__file__).resolve().parents[2]
MAX_ADDED_MEGABYTES = 200
TOKEN = "image-check"
WEIGHT = {"name": "weight", "datatype": "FP32", "shape": [3, 1], "data": [1, 10, 100]}
INPUT = {"name": "a", "datatype": "FP32", "shape": [1, 3], "data": [3, 2, 1]}


def check(holds: bool, claim: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {claim}")
    print(f"ok: {claim}", flush=True)


def request(url: str, method: str = "GET", body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    message = urllib.request.Request(url, data, {"Authorization": f"Bearer {TOKEN}"}, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(message, timeout=30) as reply:
        return json.load(reply)


def infer(url: str, model: str) -> list[float]:
    return list(request(f"{url}/v2/models/{model}/infer", "POST", {"inputs": [INPUT]})["outputs"][0]["data"])


def becomes_ready(url: str, server: subprocess.Popen[bytes]) -> bool:
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            return bool(request(f"{url}/v2/health/ready")["ready"])
        time.sleep(0.2)
    return False


@contextmanager
def serving(
    engine: Docker | Buildah, image: str, volumes: Sequence[str], variables: Mapping[str, str], *arguments: str
) -> Iterator[str]:
    """The URL of a running container, whose health check and shutdown are checked too."""
    with reserved_port() as port, engine.container(image, port, volumes, variables) as (start, beside):
        url = f"http://127.0.0.1:{port}"
        server = subprocess.Popen([*start, *arguments])
        try:
            check(becomes_ready(url, server), "it becomes ready with a read-only root")
            health_check = engine.config(image)["Healthcheck"]["Test"][1:]
            check(subprocess.run([*beside, *health_check]).returncode == 0, "its health check passes")
            yield url
        finally:
            engine.terminate(server)
            status = server.wait(40)
        check(status == 0, f"SIGTERM ends it with status {status}")


def check_contents(engine: Docker | Buildah, image: str, base: str) -> None:
    size, base_size = (int(engine.shell(name, "du -sxb /").split()[0]) / 1e6 for name in (image, base))
    check(size - base_size <= MAX_ADDED_MEGABYTES, f"it adds {size - base_size:.0f} MB to a base of {base_size:.0f} MB")
    check(not engine.shell(image, "for name in cc gcc clang; do command -v $name; done; true"), "it has no compiler")
    user = engine.config(image)["User"]
    check(bool(re.fullmatch(r"[1-9]\d*(:\d+)?", user)), f"it runs as user {user}")
    print(engine.shell(image, "bytemill info"))


def check_serving(engine: Docker | Buildah, image: str) -> None:
    with serving(engine, image, [], {}, "--examples") as url:
        check(1 < infer(url, "luma")[0] < 3, "it serves the examples")
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        volume = f"{folder}:/models"
        try:
            with serving(engine, image, [volume], {"BYTEMILL_ADMIN_TOKEN": TOKEN}) as url:
                stored = request(f"{url}/v2/repository/layers/digits", "PUT", {"op": "gemm_f16", "tensors": [WEIGHT]})
                check(stored["version"] == "1", "with a token and a volume, it takes an upload")
            with serving(engine, image, [f"{volume}:ro"], {}) as url:
                check(infer(url, "digits") == [123], "it serves a read-only folder")
        finally:
            engine.shell(image, "find /models -mindepth 1 -delete", [volume])  # the files are the image user's


def main() -> None:
    default_base = re.findall(r"^ARG BASE_IMAGE=(\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[0]
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the engine's build command.")
    parser.add_argument("--engine", choices=ENGINES, default="buildah" if shutil.which("buildah") else "docker")
    parser.add_argument("--tag", default="bytemill")
    parser.add_argument("--base", default=default_base)
    parser.add_argument("--no-build", action="store_true", help="check an image that is already built")
    options, flags = parser.parse_known_args()
    if not shutil.which(options.engine):
        raise SystemExit(f"Building the image needs docker or buildah, and {options.engine} was not found.")
    engine = ENGINES[options.engine]
    if not options.no_build:
        build = [*engine.build, f"--tag={options.tag}", f"--build-arg=BASE_IMAGE={options.base}", *flags, str(ROOT)]
        check(subprocess.run(build).returncode == 0, "it builds")
    check_contents(engine, options.tag, options.base)
    check_serving(engine, options.tag)


if __name__ == "__main__":
    main()
