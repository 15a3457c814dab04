"""The manifests are valid, agree with each other, and their arguments start a real server."""

import copy
import functools
import operator
import re

import kubernetes_validate
import numpy as np
import pytest
import yaml

import bytemill
from tests.deploy.manifests import DEPLOY, ROOT, kubernetes, read
from tests.grpc.calls import client_of, feed
from tests.programs import needs_kserve
from tests.servers import eventually

KUBERNETES_VERSION = "1.32"
DEPLOYMENT = kubernetes()["Deployment"]
POD = DEPLOYMENT["spec"]["template"]
RUNTIME = read("kserve/serving-runtime.yaml")["spec"]
SERVICE = read("kserve/inference-service.yaml")


@pytest.mark.parametrize("kind", kubernetes())
def test_kubernetes_resources_are_valid(kind):
    kubernetes_validate.validate(kubernetes()[kind], KUBERNETES_VERSION, strict=True)


def test_kubernetes_resources_refer_to_each_other():
    resources, labels = kubernetes(), POD["metadata"]["labels"]
    listed = read("kubernetes/kustomization.yaml")["resources"]
    unlisted = {path.name for path in DEPLOY.glob("kubernetes/*.yaml")} - set(listed)
    assert unlisted == {"kustomization.yaml", "publisher.yaml"}
    assert resources["Service"]["spec"]["selector"] == labels
    assert resources["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert resources["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"] == DEPLOYMENT["metadata"]["name"]
    claim = POD["spec"]["volumes"][0]["persistentVolumeClaim"]
    assert claim == {"claimName": resources["PersistentVolumeClaim"]["metadata"]["name"], "readOnly": True}
    assert POD["spec"]["enableServiceLinks"] is False


def test_the_publisher_writes_the_claim_as_the_servers_user():
    publisher = read("kubernetes/publisher.yaml")
    kubernetes_validate.validate(publisher, KUBERNETES_VERSION, strict=True)
    (volume,) = publisher["spec"]["volumes"]
    assert volume["persistentVolumeClaim"] == {"claimName": kubernetes()["PersistentVolumeClaim"]["metadata"]["name"]}
    assert publisher["spec"]["securityContext"]["runAsUser"] == POD["spec"]["securityContext"]["runAsUser"]


def assert_fits(value, type_name):
    """Against a type of KServe's API models. Kubernetes' own types are checked as a Pod."""
    from kserve import models  # slow to import

    if model := getattr(models, type_name, None):
        types = {key: model.openapi_types[name] for name, key in model.attribute_map.items()}
        assert value.keys() <= types.keys(), type_name
        for key in value:
            assert_fits(value[key], types[key])
    elif type_name.startswith("list["):
        assert isinstance(value, list)
        for item in value:
            assert_fits(item, type_name[5:-1])
    else:
        assert type(value).__name__ == ("dict" if type_name.startswith(("V1", "dict")) else type_name)


@pytest.mark.parametrize("file", ["serving-runtime.yaml", "inference-service.yaml", "grpc/inference-service.yaml"])
@needs_kserve
def test_kserve_knows_every_field(file):
    resource = read(f"kserve/{file}")
    type_name = resource["apiVersion"].removeprefix("serving.kserve.io/").capitalize() + resource["kind"]
    assert_fits(resource, type_name)
    with pytest.raises(AssertionError, match="Spec"):
        assert_fits(resource | {"spec": {"unknown": 1}}, type_name)


def test_the_kserve_runtime_is_a_valid_pod_and_the_service_selects_it():
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "predictor"}}
    pod["spec"] = {key: RUNTIME[key] for key in ("containers", "volumes")}
    kubernetes_validate.validate(pod, KUBERNETES_VERSION, strict=True)
    model, (offered,) = SERVICE["spec"]["predictor"]["model"], RUNTIME["supportedModelFormats"]
    assert (model["runtime"], model["modelFormat"]["name"], offered["autoSelect"]) == (
        "bytemill",
        offered["name"],
        False,
    )
    assert [model["protocolVersion"]] == RUNTIME["protocolVersions"] == ["v2"]
    assert RUNTIME["containers"][0]["name"] == "kserve-container"


@pytest.fixture
def start_container(start_server, tmp_path):
    """Starts a server as a container would, with its mounts moved under `tmp_path` and a free loopback port."""
    image = dict(re.findall(r"(BYTEMILL_\w+)=(\S+)", (ROOT / "Dockerfile").read_text()))

    def start(arguments, mounts, model_file, variables=None, broken=False):
        def moved(text):
            return re.sub(r"(^|=)(/.*)", lambda path: f"{path[1]}{tmp_path}{path[2]}", text)

        file = tmp_path / model_file.lstrip("/")
        file.parent.mkdir(parents=True)
        bytemill.GemmF16(np.float32([[1], [10]])).save(file)
        if broken:
            file.write_bytes(b"junk")
        variables = image | (variables or {})
        repository = variables["BYTEMILL_REPOSITORY"]
        if not arguments[0].startswith("-"):
            repository, *arguments = arguments
        # The root is read-only, so every path that the server is given must be a mount.
        cache = [word.partition("=")[2] for word in arguments if word.startswith("--cache-dir=")]
        assert {repository, *(cache or [variables["BYTEMILL_CACHE_DIR"]])} <= set(mounts)
        variables = {name: moved(value) for name, value in variables.items()}
        flags = *map(moved, arguments), "--host=127.0.0.1", "--port=0"
        if any(word.startswith("--grpc-port=") for word in arguments):
            flags += ("--grpc-port=0",)
        return start_server(*flags, repository=moved(repository), env=variables, wait=not broken)

    return start


def assert_answers(server, name):
    with bytemill.Client(server.url) as client:
        assert client.infer(name, {"a": np.float32([[2, 4]])})["y"].tolist() == [[42]]


def assert_probes_pass(server, container):
    probes = [value["httpGet"] for key, value in container.items() if key.endswith("Probe")]
    assert {server.http.get(probe["path"]).status_code for probe in probes} == {200}
    (port,) = container.get("ports", [{"containerPort": 8080}])  # KServe's default
    assert {probe["port"] for probe in probes} <= set(port.values())
    assert f"--port={port['containerPort']}" in container["args"]


def mounts_of(container):
    return [mount["mountPath"] for mount in container["volumeMounts"]]


def test_the_deployment_starts_the_server(start_container):
    (container,) = POD["spec"]["containers"]
    server = start_container(container["args"], mounts_of(container), "/models/m/1/model.onnx")
    assert_probes_pass(server, container)
    assert_answers(server, "m")
    draining = sum(int(word.split("=")[1]) for word in container["args"] if word.startswith("--drain-"))
    assert draining < POD["spec"]["terminationGracePeriodSeconds"]


def assert_answers_grpc(server, name):
    with client_of(server) as client:
        assert client.infer(name, feed(a=np.float32([[2, 4]]))).as_numpy("y").tolist() == [[42]]


def test_the_grpc_component_opens_its_port(start_container):
    resources = copy.deepcopy(kubernetes())
    for patch in read("kubernetes/grpc/kustomization.yaml")["patches"]:
        resource = resources[patch["target"]["kind"]]
        for step in yaml.safe_load(patch["patch"]):
            *keys, end = [int(key) if key.isdigit() else key for key in step["path"].split("/")[1:]]
            assert (step["op"], end) == ("add", "-")
            functools.reduce(operator.getitem, keys, resource).append(step["value"])
        kubernetes_validate.validate(resource, KUBERNETES_VERSION, strict=True)
    (container,) = resources["Deployment"]["spec"]["template"]["spec"]["containers"]
    port = container["ports"][-1]
    assert resources["Service"]["spec"]["ports"][-1]["targetPort"] == port["name"]
    assert f"--grpc-port={port['containerPort']}" in container["args"]
    assert_answers_grpc(start_container(container["args"], mounts_of(container), "/models/m/1/model.onnx"), "m")


def start_predictor(start_container, layout, service=SERVICE, **options):
    (container,), name = RUNTIME["containers"], SERVICE["metadata"]["name"]
    arguments = [word.replace("{{.Name}}", name) for word in container["args"]]
    arguments += service["spec"]["predictor"]["model"]["args"]
    return start_container(arguments, ["/mnt/models", *mounts_of(container)], f"/mnt/models/{layout}", **options)


@pytest.mark.parametrize("layout", ["exported.onnx", "3/model.onnx", "resnet/3/model.onnx"])
def test_the_kserve_runtime_starts_the_server(start_container, layout):
    server = start_predictor(start_container, layout)
    assert_probes_pass(server, RUNTIME["containers"][0])
    assert_answers(server, SERVICE["metadata"]["name"])


def test_the_kserve_service_for_grpc(start_container):
    service = read("kserve/grpc/inference-service.yaml")
    model = service["spec"]["predictor"]["model"]
    (port,) = RUNTIME["containers"][0].get("ports", []) + model["ports"]
    assert (port["name"], f"--grpc-port={port['containerPort']}" in model["args"]) == ("h2c", True)
    assert_answers_grpc(start_predictor(start_container, "exported.onnx", service), service["metadata"]["name"])


def test_a_kserve_pod_with_a_broken_model_is_not_ready(start_container):
    server = start_predictor(start_container, "exported.onnx", broken=True)
    eventually(lambda: "not ready until this model loads" in server.log())
    assert server.http.get("/v2/health/ready").status_code == 503


def test_knative_accepts_the_readiness_probe():
    """Without a period, Knative probes in its own way, and refuses a timeout or a failure threshold."""
    probe = RUNTIME["containers"][0]["readinessProbe"]
    assert probe["periodSeconds"] >= probe["timeoutSeconds"] >= 1


def test_the_compose_replicas_start_the_server(start_container):
    services = read("compose/compose.yaml")["services"]
    replica = services["bytemill-a"]
    assert services["bytemill-b"] == replica
    mounts = [volume.split(":")[1] for volume in replica["volumes"]]
    variables = dict.fromkeys(replica["environment"], "secret")
    server = start_container(replica["command"], mounts, "/models/m/1/model.onnx", variables)
    assert_answers(server, "m")
    assert server.http.delete("/v2/repository/models/m").status_code == 401


def test_every_file_that_compose_mounts_exists():
    volumes = [volume for service in read("compose/compose.yaml")["services"].values() for volume in service["volumes"]]
    mounted = {DEPLOY / "compose" / volume.split(":")[0] for volume in volumes if volume.startswith("./")}
    shipped = {path for path in (DEPLOY / "compose").rglob("*.*") if path.name != "compose.yaml"}
    assert mounted == shipped
