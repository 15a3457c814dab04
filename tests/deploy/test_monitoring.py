"""Whatever the alert rules and the dashboard name, a real server exports."""

import json
import re
from collections import defaultdict

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import bytemill
from tests.deploy.manifests import DEPLOY, read

DASHBOARD = json.loads((DEPLOY / "compose/grafana/dashboard.json").read_text())
QUERIES = {
    **{rule["alert"]: [rule["expr"]] for rule in read("compose/alerts.yml")["groups"][0]["rules"]},
    **{panel["title"]: [target["expr"] for target in panel["targets"]] for panel in DASHBOARD["panels"]},
    **{f"${variable['name']}": [variable["query"]] for variable in DASHBOARD["templating"]["list"]},
}
ADDED_BY_PROMETHEUS = {"job", "instance"}


@pytest.fixture(scope="module")
def exported(server):
    """The labels of each metric's samples, after one success and one failure."""
    with bytemill.Client(server.url) as client:
        client.infer("luma", {"a": np.ones((1, 3), np.float32)})
        with pytest.raises(bytemill.ServerError):
            client.infer("luma", {})
    samples = defaultdict(list)
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        for sample in family.samples:
            samples[sample.name].append(sample.labels)
    return dict(samples)


@pytest.mark.parametrize("title", QUERIES)
def test_metrics_and_their_labels_exist(exported, title):
    for query in QUERIES[title]:
        selectors = re.findall(r"\b((?:bytemill|process)_\w+)(\{.*?\})?", query)
        grouped = re.findall(r"\w+", " ".join(re.findall(r"\bby \((.*?)\)", query)))
        assert selectors
        for metric, selector in selectors:
            matched = dict(re.findall(r'(\w+)=~?"(.*?)"', selector))
            for label in {*grouped, *matched} - ADDED_BY_PROMETHEUS:
                values = {labels[label] for labels in exported[metric]}
                assert set(re.findall(r"(?<![$\w])\w+", matched.get(label, ""))) <= values, metric
            assert metric in exported
