"""A request's seed on every interface, and the end of a loop that nobody waits for."""

import numpy as np
import pytest

from bytemill.client import Client, ServerError
from tests.command_line import run_command
from tests.graph.loop_models import ENDLESS, count
from tests.graph.onnx_files import load, model_of, normal
from tests.grpc.calls import feed

NOISE = model_of("(float[N,2] x) => (float[] y) { n = RandomNormalLike(x)  y = Add(x, n) }")


def served(server, name, model):
    server.http.put(f"/v2/repository/models/{name}", content=model.SerializeToString()).raise_for_status()
    return Client(str(server.http.base_url))


def test_every_interface_gives_a_seeds_answer(shared, client, tmp_path):
    x, loaded = normal(3, 2), load(NOISE)
    np.save(tmp_path / "x.npy", x)
    with served(shared, "noise", NOISE) as own:
        np.testing.assert_array_equal(own.infer("noise", {"x": x})["y"], loaded.run({"x": x})["y"])
        answers = [own.infer("noise", {"x": x}, parameters={"seed": 7})["y"]]
        with pytest.raises(ServerError, match="parameter seed is -1"):
            own.infer("noise", {"x": x}, parameters={"seed": -1})
    answers.append(client.infer("noise", feed(x=x), parameters={"seed": 7}).as_numpy("y"))
    files = tmp_path / "x.npy", "-o", tmp_path / "y.npy"
    assert run_command("infer", "noise", *map(str, files), "-p", "seed=7", "--url", str(shared.http.base_url))[0] == 0
    for y in (*answers, np.load(tmp_path / "y.npy")):
        np.testing.assert_array_equal(y, loaded.run({"x": x}, seed=7)["y"])


@pytest.mark.parametrize(
    ("limit", "timeout", "message"),
    [("1e30", 0.1, "timeout of 100000 microseconds"), ("3e9", None, "max-request-work")],
)
def test_an_endless_loop_gives_its_thread_back(start_server, limit, timeout, message):
    """Each would keep one of the server's four threads for good."""
    with served(start_server("--threads=1", f"--max-request-work={limit}"), "endless", ENDLESS) as own:
        for _ in range(5):
            with pytest.raises(ServerError, match=message):
                own.infer("endless", {"x": normal(2), "most": count(2**62)}, timeout=timeout)
        y = own.infer("endless", {"x": normal(2), "most": count(3)}, timeout=20)["y"]
        np.testing.assert_array_equal(y, -normal(2))
