"""Docker and buildah behind one interface: build an image, and make the command line that runs it."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tests.children import children


def output(*command: str) -> str:
    """What a command prints. It must succeed."""
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def repeated(flag: str, values: Sequence[str]) -> list[str]:
    """The flag before each value."""
    return [word for value in values for word in (flag, value)]


class Docker:
    """Runs containers as users do."""

    build = ("docker", "build")

    def terminate(self, run: subprocess.Popen[bytes]) -> None:
        """Send SIGTERM to the server that `run` started."""
        run.terminate()

    def config(self, image: str) -> dict[str, Any]:
        return dict(json.loads(output("docker", "image", "inspect", image))[0]["Config"])

    def shell(self, image: str, script: str, volumes: Sequence[str] = ()) -> str:
        """Run a script as root, and return what it prints."""
        flags = "--rm", "--user=0", "--entrypoint=sh", *repeated("--volume", volumes)
        return output("docker", "run", *flags, image, "-c", script)

    @contextmanager
    def container(
        self, image: str, port: int, volumes: Sequence[str], variables: Mapping[str, str]
    ) -> Iterator[tuple[list[str], list[str]]]:
        """Command prefixes that start the server with a read-only root, and that run a program beside it."""
        name = f"bytemill-check-{port}"
        flags = [f"--name={name}", "--read-only", f"--publish=127.0.0.1:{port}:8000", *repeated("--volume", volumes)]
        flags += [f"--env={key}={value}" for key, value in variables.items()]
        try:
            yield ["docker", "run", *flags, image], ["docker", "exec", name]
        finally:
            output("docker", "rm", "--force", name)


class Buildah:
    """For machines without a container engine. The server shares the host's network, so it binds loopback."""

    build = ("buildah", "build", "--format=docker")  # the OCI format has no HEALTHCHECK

    def terminate(self, run: subprocess.Popen[bytes]) -> None:
        """Send SIGTERM to the server that `run` started. buildah would pass it on as SIGKILL."""
        pid = run.pid
        while below := children(pid):
            pid = below[0]
        if run.poll() is None:
            os.kill(pid, signal.SIGTERM)

    def config(self, image: str) -> dict[str, Any]:
        return dict(json.loads(output("buildah", "inspect", "--type=image", image))["Docker"]["config"])

    def shell(self, image: str, script: str, volumes: Sequence[str] = ()) -> str:
        """Run a script as root, and return what it prints."""
        with self._working_copy(image) as name:
            return output("buildah", "run", "--user=0", *repeated("--volume", volumes), name, "--", "sh", "-c", script)

    @contextmanager
    def container(
        self, image: str, port: int, volumes: Sequence[str], variables: Mapping[str, str]
    ) -> Iterator[tuple[list[str], list[str]]]:
        """Command prefixes that start the server with a read-only root, and that run a program beside it."""
        variables = {**variables, "BYTEMILL_HOST": "127.0.0.1", "BYTEMILL_PORT": str(port)}
        with self._working_copy(image) as name, TemporaryDirectory() as empty:
            # buildah has no --read-only: mount an empty folder, read-only, wherever the image's user could write.
            Path(empty).chmod(0o755)
            mounted = {volume.split(":")[1] for volume in volumes}
            writable = output("buildah", "run", name, "--", "sh", "-c", "find / -xdev -type d -writable 2>&- || true")
            covers = [f"{empty}:{folder}:ro" for folder in writable.split() if folder not in {*mounted, "/dev"}]
            flags = repeated("--volume", [*volumes, *covers]) + [f"--env={k}={v}" for k, v in variables.items()]
            prefix = ["buildah", "run", *flags, name, "--"]
            yield [*prefix, *self.config(image)["Entrypoint"]], prefix

    @contextmanager
    def _working_copy(self, image: str) -> Iterator[str]:
        name = output("buildah", "from", "--quiet", image)
        try:
            yield name
        finally:
            output("buildah", "rm", name)


ENGINES: dict[str, Docker | Buildah] = {"docker": Docker(), "buildah": Buildah()}
