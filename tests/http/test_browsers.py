"""CORS and the /docs page: their headers, and then what Chromium makes of them."""

import http.server
import json
import re
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from bytemill.http.app import ROUTERS
from bytemill.serving.examples import EDGES_REQUEST
from bytemill.serving.settings import BadSetting, Settings
from tests.http.calls import put_times, refused
from tests.programs import find_program

EDGES = "/v2/models/edges/infer"
ADMIN = {"Authorization": "Bearer admin"}
FETCH = """async ([url, options]) => {
    try {
        const reply = await fetch(url, options);
        return {status: reply.status, body: await reply.text(), timing: reply.headers.get("Server-Timing")};
    } catch { return "blocked"; }
}"""


class BlankPage(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<title>Another site</title>")

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def site():
    """The origin of a web site that is not the server's."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), BlankPage) as pages:
        threading.Thread(target=pages.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{pages.server_port}"
        pages.shutdown()


@pytest.fixture(scope="module")
def allowing(start_module_server, site):
    origins = "--cors-origin", "https://App.example/", "--cors-origin", site
    return start_module_server("--examples", "--api-key=key", "--admin-token=admin", *origins)


@pytest.fixture(scope="module")
def browser():
    """No name but localhost resolves, as on a host with no internet."""
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    program = find_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[offline, "--no-proxy-server", "--disable-gpu"])


def preflight(server, method, path, origin):
    asked = {
        "Origin": origin,
        "Access-Control-Request-Method": method,
        "Access-Control-Request-Headers": "authorization",
    }
    return server.http.options(path, headers=asked)


def test_origins_as_people_type_them():
    given = ["HTTPS://App.Example:443/", "http://localhost:3000, http://[::1]:80", "*", "https://bücher.example"]
    wanted = "https://app.example", "http://localhost:3000", "http://[::1]", "*", "https://xn--bcher-kva.example"
    assert Settings(cors_origin=given).cors_origin == wanted
    for text in (
        "app.example",
        "localhost:3000",
        "https://app.example/page",
        "https://*.example",
        "null",
        "http://a:b",
    ):
        with pytest.raises(BadSetting, match="not an origin"):
            Settings(cors_origin=[text])


def test_a_preflight_needs_no_token_and_a_refusal_is_readable(allowing):
    reply = preflight(allowing, "POST", EDGES, "https://app.example")
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, "https://app.example")
    assert "access-control-allow-origin" not in preflight(allowing, "POST", EDGES, "https://other.example").headers
    reply = allowing.http.post(EDGES, json=EDGES_REQUEST, headers={"Origin": "https://app.example"})
    refused(reply, 401)
    assert reply.headers["access-control-allow-origin"] == "https://app.example"


def test_only_inference_and_descriptions_are_open_to_pages(allowing, site):
    for route in (route for router in ROUTERS for route in router.routes):
        path = re.sub(r"{.*?}", "1", route.path)
        closed = path.startswith("/v2/repository") or path.endswith(("/metrics", "/stats"))
        for method in route.methods:
            asked = preflight(allowing, method, path, site)
            sent = allowing.http.request(method, path, headers={"Origin": site} | ADMIN)
            assert ["access-control-allow-origin" in reply.headers for reply in (asked, sent)] == [not closed] * 2, path


def test_no_page_is_allowed_by_default(server, site):
    assert "access-control-allow-origin" not in preflight(server, "POST", EDGES, site).headers


def test_a_page_infers_but_cannot_manage(allowing, browser, site):
    put_times(allowing, "kept", 1, headers=ADMIN)
    headers = {"Authorization": "Bearer key", "Content-Type": "application/json"}
    infer = [allowing.url + EDGES, {"method": "POST", "headers": headers, "body": json.dumps(EDGES_REQUEST)}]
    page = browser.new_page()
    page.goto(site)
    reply = page.evaluate(FETCH, infer)
    assert (json.loads(reply["body"])["outputs"][0]["data"], "compute" in reply["timing"]) == ([40, 0, 40, 0], True)
    for method, path in (("DELETE", "kept"), ("POST", "kept/unload")):
        url = f"{allowing.url}/v2/repository/models/{path}"
        assert page.evaluate(FETCH, [url, {"method": method, "headers": ADMIN}]) == "blocked"
    assert allowing.http.get("/v2/models/kept/ready", headers=ADMIN).is_success
    page.goto(site.replace("127.0.0.1", "localhost"))  # another origin
    assert page.evaluate(FETCH, infer) == "blocked"


def test_an_allowed_page_is_no_local_program(start_server, site):
    """A browser sends a plain POST without asking first, and a server with no token trusts local programs."""
    server = start_server("--cors-origin", "*")
    put_times(server, "kept", 1)
    refused(server.http.post("/v2/repository/models/kept/unload", headers={"Origin": site}), 403, "Origin")


def test_the_docs_page_runs_an_example_offline(server, browser):
    page, fetched, problems = browser.new_page(), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("requestfailed", problems.append)
    page.on("pageerror", problems.append)
    page.goto(server.url)
    route = page.locator("#operations-Inference-infer")
    route.locator(".opblock-summary-control").click()
    route.get_by_role("button", name="Execute").click()
    answer = route.locator(".live-responses-table .highlight-code code")
    expect(answer).to_contain_text("outputs", timeout=60_000)
    assert json.loads(answer.inner_text())["outputs"][0]["data"] == [40, 0, 40, 0]
    assert (problems, [url for url in fetched if not url.startswith((server.url, "data:"))]) == ([], [])
    refused(server.http.get("/docs/redoc.standalone.js"), 404)
