import subprocess
import sys

import pytest

from tests.http.calls import onnx_times
from tests.text.headed import headed_file
from tests.text.served import add_text_models


@pytest.fixture(scope="module")
def own_server(start_module_server):
    server = start_module_server("--examples")
    add_text_models(server)
    server.http.put("/v2/repository/models/sparse", content=headed_file("bert-splade")).raise_for_status()
    return server


def test_every_example_runs(own_server):
    paths = own_server.http.get("/openapi.json").json()["paths"]
    operations = [(method, path, operation) for path in paths for method, operation in paths[path].items()]
    # A model is stored before it is used, and deleted last.
    operations.sort(
        key=lambda entry: (entry[0] == "delete", entry[0] != "put", entry[1].endswith(("unload", "{name}")))
    )
    for method, path, operation in operations:
        url = path.format(**{p["name"]: p["example"] for p in operation["parameters"] if p["in"] == "path"})
        if path.endswith("promote"):
            own_server.http.put(url.replace("/promote", "?stage=true"), content=onnx_times(1)).raise_for_status()
        content = operation.get("requestBody", {}).get("content", {})
        bodies = [
            {"json": example["value"]} for example in content.get("application/json", {}).get("examples", {}).values()
        ]
        assert bodies or "application/json" not in content
        for body in bodies or [{"content": onnx_times(1) if content else None}]:
            reply = own_server.http.request(method, url, **body)
            assert reply.status_code == 200, (method, url, reply.text)
    assert len(operations) > 20


def test_schemathesis_finds_no_failure(own_server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    # 503 is the documented answer for a model that the fuzzer has unloaded.
    (tmp_path / "schemathesis.toml").write_text(
        '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "4xx", "503"]'
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{own_server.url}/openapi.json", "--checks", checks]
    options = ["--phases", "examples,coverage,fuzzing", "--max-examples", "15", "--seed", "1", "--no-color"]
    done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "unexpected failure" not in own_server.log()
