"""A minimal Open Inference Protocol server that is not Bytemill: JSON only, and as slow or faulty as a test wants."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

METADATA = {
    "name": "words",
    "inputs": [
        {"name": "text", "datatype": "BYTES", "shape": [-1]},
        {"name": "ids", "datatype": "INT64", "shape": [-1, 3]},
    ],
    "outputs": [{"name": "score", "datatype": "FP64", "shape": [1]}],
}
ANSWER = 200, {"outputs": [{"name": "score", "datatype": "FP64", "shape": [1], "data": [0.5]}]}
HANG_UP = None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.reply(200, {"name": "other", "version": "9", "extensions": []} if self.path == "/v2" else METADATA)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with self.server.lock:  # one request at a time, like a single core
            self.server.bodies.append(body)
            answer = self.server.answer(len(self.server.bodies))
        if answer is HANG_UP:
            self.close_connection = True
        else:
            self.reply(*answer)

    def reply(self, status, document):
        body = (document if isinstance(document, str) else json.dumps(document)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class ForeignServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass  # clients that time out leave broken pipes


@contextmanager
def foreign_server(answer=lambda number: ANSWER):
    """Serve `answer(n)`, a status and a document, to the nth POST. The server has `.url` and `.bodies`."""
    with ForeignServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.answer, server.bodies, server.lock = answer, [], threading.Lock()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
