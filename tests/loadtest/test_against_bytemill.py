import json

import numpy as np
import pytest

import bytemill
from bytemill.client.messages import tensor_specs
from bytemill.loadtest.inputs import complete_inputs
from tests.command_line import run_command


@pytest.mark.parametrize("model", ["edges", "luma", "sentence_mean", "basket", "brightest", "thumbnail"])
def test_generated_inputs_are_valid_for_every_example(server, model):
    with bytemill.Client(server.url) as client:
        inputs = complete_inputs(tensor_specs(client.metadata(model)["inputs"]), {}, {}, batch=3)
        assert len(client.infer(model, inputs)["y"]) == 3


def test_a_sweep_agrees_with_the_servers_own_count(server, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((5, 2), np.float32))
    with bytemill.Client(server.url) as client:
        client.put_layer("swept", "gemm_f16", tensors={"weight": np.ones((2, 2), np.float32)})
        code, out, _ = run_command(
            *("load", "swept", "--url", server.url, "--input", tmp_path / "a.npy", "--concurrency", "1..4"),
            *("--duration", "200ms", "--warmup", 0, "--processes", 1, "--max-p99", "1m", "--max-error-rate", 0),
            *("--json", tmp_path / "report.json", "--html", tmp_path / "report.html"),
        )
        (counted,) = client.statistics("swept")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (code, report["passed"], report["encoding"]) == (0, True, "binary")
    assert (report["version"], report["steps"][0]["versions"]) == ("1", ["1"])
    assert [step["concurrency"] for step in report["steps"]] == [1, 2, 4]
    assert 5 * (1 + sum(step["requests"] for step in report["steps"])) == counted["inference_count"]
    levels, split = out.split("\n\n")
    assert [line.split()[0] for line in levels.splitlines()] == ["concurrency", "1", "2", "4"]
    assert split.split()[:8] == ["concurrency", "mean", "ms", "decode", "queue", "compute", "encode", "other"]
    for step in report["steps"]:
        assert 0 < step["mean_ms"]["compute"] < sum(step["mean_ms"].values()) <= step["latency_ms"]["max"] + 0.01
    assert (tmp_path / "report.html").read_text().count("<circle") == 9
