"""A real Prometheus scrapes the metrics, and a real Alertmanager takes the example's alerts.

`.ci/run` unpacks Debian's packages of both into target/prometheus.
"""

import base64
import itertools
import json
import math
import queue
import re
import socket
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from conftest import BINARY, serving
from standardwebhooks import Webhook

PROJECT = Path(__file__).parents[2]
PROGRAMS = PROJECT / "target/prometheus/usr/bin"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
TRACE_NUMBERS = itertools.count(1)


def fetch(url, body=None):
    data = body and json.dumps(body).encode()
    with OPENER.open(urllib.request.Request(url, data, {"Content-Type": "application/json"}), timeout=30) as response:
        return response.read().decode()


def eventually(what, attempt):
    deadline = time.monotonic() + 60
    while not (result := attempt()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.2)
    return result


@contextmanager
def running(program, folder, config, *flags):
    """Gives the address of Prometheus or Alertmanager, once it is ready."""
    (folder / "config.yml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    command = [PROGRAMS / program, "--config.file=config.yml", f"--web.listen-address={address}", *flags]

    def is_ready():
        assert process.poll() is None, f"{program} exited"
        try:
            return fetch(f"http://{address}/-/ready")
        except OSError:
            return False

    with subprocess.Popen(command, cwd=folder) as process:
        try:
            eventually(f"{program} is ready", is_ready)
            yield f"http://{address}"
        finally:
            process.terminate()


@pytest.fixture
def receiver():
    """A webhook's address, and the headers and body of each request to it."""
    received = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.put((dict(self.headers), self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def span(trace, number, attributes, failed=False):
    """Span 1 is the root."""
    values = {str: "stringValue", int: "intValue", float: "doubleValue"}
    start = time.time_ns() - 10**9 + number * 10**7
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": "" if number == 1 else f"{1:016x}",
        "name": attributes["gen_ai.operation.name"],
        "startTimeUnixNano": start,
        "endTimeUnixNano": start + 5 * 10**6,
        "status": {"code": 2 if failed else 0},
        "attributes": [{"key": key, "value": {values[type(value)]: value}} for key, value in attributes.items()],
    }


def agent_run(failed=False, tools=1, input_tokens=100):
    """The root, a call, and the same tool call `tools` times."""
    trace = next(TRACE_NUMBERS)
    call = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": input_tokens,
        "gen_ai.usage.output_tokens": 10,
        "gen_ai.response.time_to_first_chunk": 0.002,
    }
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": 'a "b"\\\n',
        "gen_ai.tool.call.arguments": "{}",
    }
    root = span(trace, 1, {"gen_ai.operation.name": "invoke_agent", "user.id": "ann"}, failed)
    return [root, span(trace, 2, call), *(span(trace, 3 + index, tool) for index in range(tools))]


def send(server, spans):
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    fetch(f"{server.http}/v1/traces", {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]})


def test_prometheus_scrapes_the_metrics_and_answers_every_query_of_the_dashboard(server, tmp_path):
    dashboard = json.loads((PROJECT / "examples/grafana-dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(queries) > 10
    job = {"job_name": "spanbook", "static_configs": [{"targets": [server.http.removeprefix("http://")]}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
    flags = ["--storage.tsdb.path=data", "--enable-feature=exemplar-storage"]
    with running("prometheus", tmp_path, config, *flags) as prometheus:

        def ask(path, **arguments):
            return json.loads(fetch(f"{prometheus}/api/v1/{path}?{urllib.parse.urlencode(arguments)}"))["data"]

        def has_data(query):
            query = re.sub(r"\$(service|environment)", ".*", query).replace("$__rate_interval", "1m")
            if any(math.isfinite(float(series["value"][1])) for series in ask("query", query=query)["result"]):
                return True
            send(server, agent_run() + agent_run(failed=True))
            return False

        for query in queries:
            eventually(f"{query} gives data", lambda query=query: has_data(query))
        for variable in dashboard["templating"]["list"][1:]:
            assert ask("series", **{"match[]": re.split("[(,]", variable["query"])[1]})
        assert ask("label/tool/values") == ['a "b"\\\n']
        exemplar = ask("query_exemplars", query="spanbook_llm_duration_seconds_bucket")[0]["exemplars"][0]
        assert json.loads(fetch(f"{server.http}/api/v1/traces/{exemplar['labels']['trace_id']}"))["spans"]
    subprocess.run(
        [PROGRAMS / "promtool", "check", "metrics"], input=fetch(f"{server.http}/metrics"), text=True, check=True
    )


def test_alertmanager_gets_each_alert_of_the_example_and_a_resolution(tmp_path, monkeypatch, receiver):
    url, received = receiver
    route = {"receiver": "test", "group_by": ["alertname"], "group_wait": "0s", "group_interval": "1s"}
    config = {"route": route, "receivers": [{"name": "test", "webhook_configs": [{"url": url}]}]}
    example = re.sub(r"every = .*\n", "", (PROJECT / "examples/alerts.toml").read_text())
    (tmp_path / "spanbook.toml").write_text(
        example.replace("[[alert]]", "[[alert]]\nevery = '1s'") + "[runs]\nstalled_after = '1s'"
    )

    def notified(count):
        groups = (json.loads(received.get(timeout=60)[1]) for _ in range(count))
        return sorted(
            (it["status"], it["labels"]["alertname"], it["labels"]["key"]) for group in groups for it in group["alerts"]
        )

    flags = ["--storage.path=state", "--cluster.listen-address="]
    with running("prometheus-alertmanager", tmp_path, config, *flags) as alertmanager:
        monkeypatch.setenv("ALERT_URL", alertmanager)
        with serving(tmp_path) as server:
            (root, *unfinished), looping = agent_run(), agent_run(tools=3, input_tokens=3_000_000)
            send(server, unfinished + looping + [span for _ in range(5) for span in agent_run(failed=True)])
            assert notified(4) == [
                ("firing", "daily budget", "ann"),
                ("firing", "error spike", "shop"),
                ("firing", "loop", looping[0]["traceId"]),
                ("firing", "stalled run", root["traceId"]),
            ]
            for alert in json.loads(fetch(f"{alertmanager}/api/v2/alerts")):
                page = "/cost?user_id=ann" if alert["labels"]["alertname"] == "daily budget" else "/traces"
                assert alert["generatorURL"].startswith(server.http + page) and fetch(alert["generatorURL"])
            send(server, [root])
            assert notified(1) == [("resolved", "stalled run", root["traceId"])]


def test_the_library_of_standard_webhooks_accepts_the_signature(tmp_path, receiver):
    (url, received), secret = receiver, "whsec_" + base64.b64encode(b"a key of twenty-four bytes").decode()
    rule = f"[[alert]]\nname = 'naïve'\nsql = 'SELECT 1 AS key'\nwebhook = '{url}'\nsecret = '{secret}'"
    (tmp_path / "spanbook.toml").write_text(rule)
    subprocess.run([BINARY, "alert", "test", "naïve", "--data-dir", tmp_path], check=True)
    headers, body = received.get(timeout=60)
    assert Webhook(secret).verify(body, headers)["alert"] == "naïve"
