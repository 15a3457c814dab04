"""`bytemill load` against a server whose delays and faults are known. Only lower bounds on time are asserted."""

import json
import subprocess
import sys
import threading
import time

import pytest

from bytemill.loadtest import runner
from bytemill.loadtest.plan import Level, Period
from bytemill.loadtest.results import summarize
from bytemill.loadtest.tally import Tally
from tests.command_line import one_line_error, run_command
from tests.foreign_server import ANSWER, HANG_UP, foreign_server


def load(server, *arguments):
    common = "--url", server.url, "--warmup", 0, "--duration", "500ms", "--processes", 1, "--json", "-"
    outcome = run_command("load", "words", *common, *arguments)
    return outcome, json.loads(outcome.out)


def slow(seconds):
    return lambda number: time.sleep(seconds) or ANSWER


def test_a_server_without_the_binary_extension_gets_json():
    with foreign_server() as server:
        outcome, report = load(server, "--concurrency", 2, "--batch", 2)
    (step,) = report["steps"]
    assert (outcome.code, report["encoding"], report["server"], step["errors"]) == (0, "json", "other 9", {})
    assert step["requests"] == len(server.bodies) - 1  # the trial request is not counted
    text, ids = json.loads(server.bodies[-1])["inputs"]
    assert [len(sentence.split()) > 1 for sentence in text["data"]] == [True, True] and ids["shape"] == [2, 3]


def test_processes_share_one_schedule_and_the_warm_up_is_not_recorded():
    with foreign_server() as server:
        _, report = load(server, "--rate", 40, "--processes", 2, "--warmup", "250ms")
    assert (report["steps"][0]["requests"], report["steps"][0]["processes"]) == (20, 2)
    assert len(server.bodies) == 1 + 10 + 20


def test_latency_counts_from_the_scheduled_time():
    # The last of 20 requests is due at 475 ms, and cannot end before 20 x 50 ms.
    with foreign_server(slow(0.05)) as server:
        outcome, report = load(server, "--rate", 40, "--connections", 1, "--max-p99", "500ms")
    (step,) = report["steps"]
    assert step["requests"] == 20
    assert step["latency_ms"]["p99"] >= 525
    assert step["throughput"] <= 20
    assert "Raise --connections" in outcome.err
    assert (outcome.code, report["passed"]) == (3, False)
    assert "over the limit of 500 ms" in report["failures"][0]


def test_errors_are_counted_by_cause_and_set_the_exit_code(tmp_path):
    answers = [(503, {"error": "<script>full</script>"}), ANSWER, HANG_UP, (502, "<html>")]
    with foreign_server(lambda number: answers[number % 4]) as server:
        outcome, report = load(server, "--rate", 40, "--max-error-rate", "50%", "--html", tmp_path / "report.html")
    (step,) = report["steps"]
    assert step["errors"] == {"HTTP 503": 5, "HTTP 502": 5, "connection lost": 5}
    assert (outcome.code, step["error_rate"], step["error_messages"]["HTTP 502"]) == (3, 0.75, "Bad Gateway")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;full" in page
    assert page.index("There, 75% of requests failed") < page.index("1 of 1 levels") < page.index("<svg")
    assert page.index("<svg") < page.index("75% of requests failed, over the limit of 50%")
    for outside in ("<script", "src=", "href=", "url("):
        assert outside not in page


def test_a_stalled_server_ends_in_timeouts():
    with foreign_server(lambda number: ANSWER if number == 1 else slow(0.3)(number)) as server:
        outcome, report = load(server, "--rate", 40, "--connections", 1, "--timeout", "100ms")
    assert report["steps"][0]["errors"] == {"timeout": 20}
    assert (outcome.code, report["failures"]) == (3, ["at rate 40/s, no request succeeded"])


def test_an_overloaded_server_is_named_as_the_cause(tmp_path):
    # The warm-up's first request is answered within the window, and every later one times out.
    ended = threading.Event()
    with foreign_server(lambda number: slow(0.2)(number) if number <= 2 else ended.wait() and ANSWER) as server:
        arguments = "--rate", 200, "--connections", 32, "--warmup", "150ms", "--timeout", "1s"
        try:
            outcome, report = load(server, *arguments, "--html", tmp_path / "report.html")
        finally:
            ended.set()
    (step,) = report["steps"]
    assert (step["throughput"], step["errors"], step["overloaded"]) == (0, {"timeout": 100}, True)
    assert "cannot keep up" in outcome.err and "Raise --connections" not in outcome.err
    assert "could not keep up with 1 of 1" in (tmp_path / "report.html").read_text()


def test_a_version_that_takes_over_during_the_test_is_reported():
    with foreign_server(lambda number: (200, {"model_version": "9" if number < 8 else "10"} | ANSWER[1])) as server:
        outcome, report = load(server, "--rate", 40)
    assert (report["version"], report["steps"][0]["versions"]) == ("9", ["9", "10"])
    assert "the replies came from version 9 and 10" in outcome.err


def test_refused_inputs_are_one_message():
    with foreign_server(lambda number: (400, {"error": "ids is too short"})) as server:
        message = one_line_error("load", "words", "--url", server.url)
    assert "ids is too short" in message
    assert "--shape" in message


@pytest.mark.parametrize(("most", "tried", "warned"), [(8, [1, 2, 4, 4], False), (3, [1, 2, 3, 3], True)])
def test_a_saturated_client_adds_processes_and_then_warns(monkeypatch, most, tried, warned):
    counts = []

    def needing_three_cores(target, level, window, processes, watch):
        counts.append(processes)
        return summarize(level, window, Tally(), [min(1.0, 3 / processes)] * processes)

    monkeypatch.setattr(runner, "measure", needing_three_cores)
    steps = list(runner.sweep(None, [Level(16), Level(32)], Period(0, 1), range(1, most + 1), None))
    assert counts == tried
    assert ["the client is the bottleneck" in "".join(step.warnings) for step in steps] == [warned, warned]


def test_the_first_request_imports_no_library_on_the_clock():
    program = """
import sys
from bytemill.loadtest.sender import Connections, Target
connections, before = Connections(Target(sys.argv[1], {}, b"{}", 30)), set(sys.modules)
print(connections.send(), list({name.split(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names))
"""
    with foreign_server() as server:
        printed = subprocess.check_output([sys.executable, "-c", program, server.url], text=True)
    assert printed == "Success(version=None, stages=[]) []\n"
