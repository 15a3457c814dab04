"""A stand-in for the Hugging Face Hub on loopback, which serves folders and records what it is asked."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub:
    """`models` maps `owner/name` to a folder. A model whose name is in `gated` lists its files, and gives none."""

    def __init__(self, home):
        self.models, self.gated, self.requests = {}, set(), []
        self.withheld = set()  # the names of files that are listed, and cannot be downloaded
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.home = home
        self.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}",
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_TOKEN": "",
            "no_proxy": "127.0.0.1",
        }

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def downloads(self):
        return {path.split("/", 5)[5] for method, path in self.requests if method == "GET" and "/resolve/" in path}

    def _answer(self, path):
        parts = path.partition("?")[0].strip("/").split("/")
        is_listing = parts[0] == "api"
        name, rest = ("/".join(parts[2:4]), parts[5:]) if is_listing else ("/".join(parts[:2]), parts[3:])
        if name not in self.models:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        folder = self.models[name]
        files = {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        if rest and rest[0] not in ("main", "v1", commit):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if is_listing:
            return (
                200,
                {},
                json.dumps({"id": name, "sha": commit, "siblings": [{"rfilename": f} for f in files]}).encode(),
            )
        if name in self.gated:
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if "/".join(rest[1:]) in self.withheld:
            return 400, {}, b""
        content = files["/".join(rest[1:])]
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}, content

    def _handler(self):
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                hub.requests.append((self.command, self.path))
                status, headers, body = hub._answer(self.path)
                self.send_response(status)
                for header in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body if self.command == "GET" else b"")

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        return Handler
