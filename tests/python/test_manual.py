"""The example that opens each job in the manual is read from its page, and run.

Only addresses are replaced, by those of the servers that the tests start.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from conftest import BINARY, Server, serving

PROJECT = Path(__file__).parents[2]
FILES = PROJECT / "tests/data/files"
ANY_PORTS = "--http 127.0.0.1:0 --grpc 127.0.0.1:0"


def example(page, language="sh", replacing=None):
    """The page's first block in that language."""
    text = re.search(f"```{language}\n(.*?)```", (PROJECT / f"docs/{page}.md").read_text(), re.DOTALL)[1]
    for old, new in (replacing or {}).items():
        assert old in text, f"the example in docs/{page}.md no longer has {old}"
        text = text.replace(old, new)
    return text


def environment(folder):
    path = f"{Path(BINARY).parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    return os.environ | {"PATH": path, "SPANBOOK_DATA_DIR": str(folder), "no_proxy": "*"}


def shell(script, folder, status=0):
    """Runs it in the folder above the data folder."""
    command = ["bash", "-eo", "pipefail", "-c", script]
    ran = subprocess.run(
        command, cwd=folder.parent, env=environment(folder), capture_output=True, text=True, timeout=120
    )
    assert ran.returncode == status, ran.stdout + ran.stderr
    return ran.stdout


def sql(folder, query):
    return [list(row.values()) for row in json.loads(shell(f'spanbook sql --json "{query}"', folder))]


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


@contextmanager
def serving_with(command, folder):
    with subprocess.Popen(["bash", "-c", f"exec {command} {ANY_PORTS}"], env=environment(folder)) as process:
        try:
            eventually(lambda: process.poll() is not None or (folder / "server.json").exists())
            note = json.loads((folder / "server.json").read_text())
            yield Server(folder, f"http://{note['http']}", f"http://{note['grpc']}")
        finally:
            process.terminate()


def without_comment(line):
    return line.split("#")[0].strip()


def configure(folder, page, replacing=None):
    (folder / "spanbook.toml").write_text(example(page, "toml", replacing))


def import_span(folder, attributes, resource=None, status=0):
    def encode(pairs):
        return [{"key": key, "value": {"stringValue": value}} for key, value in pairs.items()]

    now = time.time_ns()
    span = {"traceId": os.urandom(16).hex(), "spanId": "01" * 8, "name": "step", "status": {"code": status}}
    span |= {"startTimeUnixNano": now, "endTimeUnixNano": now + 1000, "attributes": encode(attributes)}
    spans = {"resource": {"attributes": encode(resource or {})}, "scopeSpans": [{"spans": [span]}]}
    (folder.parent / "span.json").write_text(json.dumps({"resourceSpans": [spans]}))
    shell("spanbook import span.json", folder)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir(mode=0o700)
    return tmp_path / "data"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "data"
    with serving_with(f"{without_comment(example('web-ui'))} --data-dir {folder}", folder) as server:
        yield server


def test_web_ui(demo):
    assert b"Needs attention" in urllib.request.urlopen(demo.http).read()


@pytest.mark.parametrize("page", ["runtimes", "sql", "mcp", "operations"])
def test_commands_that_read(demo, page):
    assert shell(example(page).replace("localhost:4318", demo.http), demo.folder)


def test_across_runs(demo):
    problems, compare, cost = example("across-runs").splitlines()
    assert shell(problems, demo.folder) and shell(cost, demo.folder)
    assert "failure_rate" in shell(compare, demo.folder, status=1)


def test_api(demo):
    addresses = {"localhost:4318": demo.http, "https://traces.example.com": demo.http, "curl ": "curl --fail "}
    assert shell(example("api", replacing=addresses), demo.folder)


def test_connecting(folder):
    with serving(folder) as server:
        variables = example("connecting", replacing={"http://127.0.0.1:4318": server.http})
        shell(f"TOKEN=unused\n{variables}python {PROJECT}/examples/python/agent.py", folder)
        assert sql(folder, "SELECT count(*) FROM traces") == [[1]]


def test_importing(folder):
    sources = {
        "curl -s http://localhost:16686/api/traces/TRACE_ID": f"cat {FILES}/jaeger.json",
        "python agent.py": f"cat {FILES}/python-console.txt",
    }
    shell(example("importing", replacing=sources), folder)
    assert sql(folder, "SELECT count(*) > 0 FROM spans") == [[True]]


def test_conventions(folder):
    shutil.copy(FILES / "otlp.pb", folder.parent / "traces.pb")
    (folder.parent / "logs.json").write_text('{"resourceLogs": [{"scopeLogs": [{"logRecords": [{}]}]}]}')
    assert shell(example("conventions"), folder)


def test_audit(folder):
    (folder.parent / "Makefile").write_text("test:\n\ttrue\n")
    (folder.parent / ".gitignore").write_text("data\n")
    shell("git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm first", folder)
    shell(example("audit"), folder)


def test_forwarding(folder, server):
    serve, *others = example("forwarding", replacing={"https://otlp.example.com": server.http}).splitlines()
    serve = serve.replace("grpc://localhost:14317", server.grpc.replace("http:", "grpc:"))
    assert "localhost" not in serve
    with serving_with(serve, folder):
        assert shell("\n".join(others), folder)


def test_whole_runs(folder, server):
    configure(folder, "whole-runs", {"https://otlp.example.com": server.http})
    with serving(folder):
        for name in ["staging", "prod"]:
            import_span(folder, {}, {"deployment.environment.name": name}, status=2)
        eventually(lambda: sql(folder, "SELECT sum(delivered), sum(skipped) FROM deliveries") == [[1, 1]])
    assert sql(server.folder, "SELECT environment FROM traces WHERE outcome = 'failed'") == [["prod"]]


def test_teaching(folder):
    configure(folder, "teaching")
    import_span(folder, {"acme.kind": "llm", "acme.model": "m", "acme.reply": '{"usage": {"in": 7, "out": 3}}'})
    assert sql(folder, "SELECT model, input_tokens, output_tokens FROM llm_calls") == [["m", 7, 3]]


def test_redaction(folder):
    configure(folder, "redaction")
    import_span(folder, {"note": "EMP-123456 is ada@example.com"})
    assert str(sql(folder, "SELECT attributes FROM spans")).count("[REDACTED:") == 2


def test_configuration(folder):
    configure(folder, "configuration")
    with serving(folder):
        shell("spanbook status", folder)


def test_security(folder, monkeypatch):
    certificate, secret = folder.parent / "cert.pem", "a" * 48
    extensions = "-addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    shell(f"openssl req -x509 -noenc -subj /CN=test {extensions} -keyout key.pem -out {certificate}", folder)
    configure(folder, "security", {"/etc/spanbook": str(folder.parent), "0.0.0.0": "127.0.0.1"})
    monkeypatch.setenv("CI_TOKEN", secret)
    with serving(folder) as server:
        address = server.http.replace("http:", "https:")
        status = f"SSL_CERT_FILE={certificate} spanbook status --url {address}"
        shell(f"SPANBOOK_TOKEN={secret} {status}", folder)
        shell(status, folder, status=2)


def test_alerts(folder, monkeypatch):
    messages = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o", "user.id": "ada"}
    import_span(folder, call | {"gen_ai.usage.input_tokens": "4000000", "gen_ai.usage.output_tokens": "1"})
    configure(folder, "alerts")
    with HTTPServer(("127.0.0.1", 0), Webhook) as webhook:
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        monkeypatch.setenv("ALERT_URL", f"http://127.0.0.1:{webhook.server_port}")
        with serving(folder):
            shell(example("alerts"), folder)
            eventually(lambda: any("/cost?user_id=ada" in message for message in messages))
        webhook.shutdown()


def test_metrics(folder):
    (folder.parent / "prometheus.yml").write_text(example("metrics", "yaml"))
    shell(f"{PROJECT}/target/prometheus/usr/bin/promtool check config prometheus.yml", folder)
