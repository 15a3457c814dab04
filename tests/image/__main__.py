"""Builds the Dockerfile, starts the image as the manual describes, and checks its answers. `make image` runs it."""

import argparse
import json
import math
import os
import re
import shutil
import subprocess
import time
import urllib.request
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tests.image.engines import ENGINES, Buildah, Docker, output
from tests.ports import reserved_port

ROOT = Path(__file__).resolve().parents[2]
MAX_ADDED_MEGABYTES = 250
TOKEN = "image-check"
WEIGHT = {"name": "weight", "datatype": "FP32", "shape": [3, 1], "data": [1, 10, 100]}
EMBEDDER, RERANKER = "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"
SOURCES = f"hf://sentence-transformers/{EMBEDDER}", f"hf://cross-encoder/{RERANKER}"
# Run inside the container, with the image's own gRPC and message classes.
GRPC_CLIENT = """
import os, sys, grpc
from bytemill.grpc.messages import INFERENCE, message_class
text = {"name": "text", "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": [b"a cat"]}}
request = message_class("inference.ModelInferRequest")(model_name=sys.argv[1], inputs=[text]).SerializeToString()
with grpc.insecure_channel("127.0.0.1:" + os.environ["BYTEMILL_GRPC_PORT"], [("grpc.enable_http_proxy", 0)]) as channel:
    reply = channel.unary_unary(f"/{INFERENCE}/ModelInfer")(request, timeout=30)
print(message_class("inference.ModelInferResponse").FromString(reply).raw_output_contents[0].hex())
"""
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
    deadline = time.monotonic() + 300  # the first start with text models downloads and converts them
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            return bool(request(f"{url}/v2/health/ready")["ready"])
        time.sleep(0.2)
    return False


@contextmanager
def serving(
    engine: Docker | Buildah, image: str, volumes: Sequence[str], variables: Mapping[str, str], *arguments: str
) -> Iterator[tuple[str, list[str]]]:
    """A running container's URL, and the prefix that runs a program in it. Its health and shutdown are checked too."""
    with reserved_port() as port, engine.container(image, port, volumes, variables) as (start, beside):
        url = f"http://127.0.0.1:{port}"
        server = subprocess.Popen([*start, *arguments])
        try:
            check(becomes_ready(url, server), "it becomes ready with a read-only root")
            health_check = engine.config(image)["Healthcheck"]["Test"][1:]
            check(subprocess.run([*beside, *health_check]).returncode == 0, "its health check passes")
            yield url, beside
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
    with serving(engine, image, [], {}, "--examples") as (url, _):
        check(1 < infer(url, "luma")[0] < 3, "it serves the examples")
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        volume = f"{folder}:/models"
        try:
            with serving(engine, image, [volume], {"BYTEMILL_ADMIN_TOKEN": TOKEN}) as (url, _):
                stored = request(f"{url}/v2/repository/layers/digits", "PUT", {"op": "gemm_f16", "tensors": [WEIGHT]})
                check(stored["version"] == "1", "with a token and a volume, it takes an upload")
            with serving(engine, image, [f"{volume}:ro"], {}) as (url, _):
                check(infer(url, "digits") == [123], "it serves a read-only folder")
        finally:
            engine.shell(image, "find /models -mindepth 1 -delete", [volume])  # the files are the image user's


def check_text_models(engine: Docker | Buildah, image: str, volumes: Sequence[str]) -> None:
    """`volumes` are those that the build was given, such as the certificates of a network that signs its own."""
    arguments = *SOURCES, "--preload=all"
    texts = ["a cat", "a kitten", "the tax code"]

    def answers(url: str) -> tuple[list[list[float]], list[int]]:
        """Neither request names a model, since only one of the two can answer it."""
        ranked = request(f"{url}/rerank", "POST", {"query": "how much do I owe in taxes?", "texts": texts})
        return request(f"{url}/embed", "POST", {"inputs": texts}), [row["index"] for row in ranked]

    download = {name: value for name, value in os.environ.items() if re.match("HF_(HUB_(?!CACHE)|ENDPOINT)", name)}
    download |= {name: os.environ[name] for name in ["SSL_CERT_FILE"] if name in os.environ}
    with TemporaryDirectory() as folder, reserved_port() as grpc_port:
        Path(folder).chmod(0o777)
        cache = f"{folder}:/var/cache/bytemill"
        try:
            with serving(engine, image, [cache, *volumes], download, *arguments) as (url, _):
                (cat, kitten, tax), order = first = answers(url)
                check(math.dist(cat, kitten) < math.dist(cat, tax), "it downloads two models, and embeds with one")
                check(order[0] == 2, "it reranks with the other")
            offline = {"HF_HUB_OFFLINE": "1", "BYTEMILL_GRPC_PORT": str(grpc_port)}
            with serving(engine, image, [cache], offline, *arguments) as (url, beside):
                check(answers(url) == first, "with that volume it starts offline")
                raw = output(*beside, "python", "-c", GRPC_CLIENT, EMBEDDER)
                check(bytes.fromhex(raw) == array("f", cat).tobytes(), "gRPC gives the same bits")
        finally:
            engine.shell(image, "find /var/cache/bytemill -mindepth 1 -delete", [cache])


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
    check_text_models(engine, options.tag, [flag.partition("=")[2] for flag in flags if flag.startswith("--volume=")])


if __name__ == "__main__":
    main()
