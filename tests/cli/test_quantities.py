import pytest

from bytemill.cli import quantities
from tests.command_line import run_command
from tests.foreign_server import foreign_server


def test_values_as_people_type_them():
    assert [quantities.seconds(text) for text in ("2", "250ms", " 1.5 S", "2m")] == [2, 0.25, 1.5, 120]
    assert [quantities.milliseconds(text) for text in ("50", "0.1s", "500us")] == [50, 100, 0.5]
    assert [quantities.share(text) for text in ("0", "0.01", "5 %")] == [0, 0.01, 0.05]
    assert quantities.levels("1..12, 100", "--rate", 100) == [1, 2, 4, 8, 12, 100]
    assert quantities.levels("0.5", "--rate", 100) == [0.5]
    for text in ("in:0=1,3,8", "in:0=1x3x8", "in:0=[1, 3, 8]", "in:0:1,3,8"):
        assert quantities.named_shape(text) == ("in:0", (1, 3, 8))


@pytest.mark.parametrize(
    "arguments",
    [
        "--duration 0",
        "--duration soon",
        "--rate 0",
        "--rate nan",
        "--rate 1,000",
        "--rate 1,500,000",
        "--rate 5 --concurrency 5",
        "--concurrency 8..2",
        "--concurrency 1.5",
        "--concurrency 99999999",
        "--max-error-rate 1",
        "--max-p99 -1",
        "--shape x=-1,3",
    ],
)
def test_bad_values_are_refused_before_any_request(arguments):
    with foreign_server() as server:
        code, _, err = run_command("load", "words", "--url", server.url, *arguments.split())
    assert (code, server.bodies) == (2, [])
    assert arguments.split()[0] in err
