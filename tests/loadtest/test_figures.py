from array import array
from collections import defaultdict
from xml.etree import ElementTree

import pytest

from bytemill.loadtest.chart import BOTTOM, LEFT, RIGHT, TOP, latency_chart
from bytemill.loadtest.plan import Level, Period
from bytemill.loadtest.results import Thresholds, summarize
from bytemill.loadtest.tables import figure_of
from bytemill.loadtest.tally import Tally


def step_of(milliseconds, **counts):
    tally = Tally(array("d", [value / 1000 for value in milliseconds]), completed=len(milliseconds), **counts)
    return summarize(Level(4, rate=50), Period(1, 2), tally, [0.1])


def test_percentiles_are_by_nearest_rank():
    step = step_of(range(200, 0, -1))
    assert step.latency_ms == {"p50": 100, "p95": 190, "p99": 198, "max": 200}
    assert step.throughput == 100


def test_figures_from_few_requests_come_with_a_caution():
    few, some, many = (step_of([1] * count) for count in (4, 100, 500))
    assert (few.rough, some.rough, many.rough) == (["throughput", "p50", "p95", "p99"], ["p99"], [])
    assert [figure_of(some, name) for name in ("p95", "p99")] == ["1.00", "~1.00"]
    assert latency_chart([some]).count("transparent") == 1
    assert "(100) to trust the p99; lengthen --duration until 500" in Thresholds({}, None).doubts(some)[0]
    assert Thresholds({}, 0).doubts(many) == Thresholds({}, 0.01).doubts(many) == []
    assert "under 0.1% fail; lengthen --duration until 3,000" in Thresholds({}, 0.001).doubts(many)[0]


def test_the_mean_latency_is_split_only_if_every_reply_says_how():
    sums = defaultdict(float, decode=2, queue=10, compute=20)
    wanted = {"decode": 1, "queue": 5, "compute": 10, "encode": 0, "other": 4}
    assert step_of([10, 30], timed=2, server_ms=sums).mean_ms == wanted
    assert step_of([10, 30], timed=1, server_ms=sums).mean_ms == step_of([10, 30]).mean_ms == {}


def test_a_threshold_may_be_met_exactly():
    step = step_of(range(1, 101))
    assert Thresholds({"p99": 99}, 0).missed(step) == []
    assert Thresholds({"p50": 60, "p99": 98}, 0).missed(step) == ["p99 is 99 ms, over the limit of 98 ms"]


def test_a_client_that_sends_late_says_so():
    assert step_of([1] * 100, late=1).warnings == []
    assert "5% of requests on time" in step_of([1] * 100, late=5).warnings[0]


@pytest.mark.parametrize(("in_flight", "advice"), [(0.11, "Raise --connections"), (0.8, "Lower --rate")])
def test_more_connections_are_advised_only_while_the_server_has_no_queue(in_flight, advice):
    step = step_of([900] * 40, held=30, sent=40, seconds_in_flight=40 * in_flight, fastest=0.1)
    (warning,) = step.warnings
    assert advice in warning


def test_a_level_in_which_nothing_was_due_blames_no_request():
    assert "lengthen --duration" in Thresholds({}, None).missed(step_of([]))[0]


@pytest.mark.parametrize("levels", [[[1]], [[0.2] * 10, [0.9] * 5000], [[0.3] * 10, [], [9000] * 40]])
def test_every_point_of_the_chart_is_inside_its_axes(levels):
    chart = ElementTree.fromstring(latency_chart([step_of(latencies) for latencies in levels]))
    points = [(float(point.get("cx")), float(point.get("cy"))) for point in chart.iter("circle")]
    assert len(points) == 3 * sum(map(bool, levels))
    assert all(LEFT <= x <= RIGHT and TOP <= y <= BOTTOM for x, y in points)
    if len(levels) > 1:  # the last level is both busier and slower than the first
        assert points[-1][0] > points[0][0]
        assert points[-1][1] < points[0][1]
