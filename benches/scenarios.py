"""What is measured. Each scenario runs once and returns its figures by name."""

import asyncio
import json
import os
import random
import signal
import statistics
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import Any

import workload
from peers import BASE, HOST, PEERS, PORT, SINK_PORT, Baseline, Discard, Peer, SideBySide, Sink, Spanbook, api, sink_url
from processes import MeasurementError, come_to_rest, disk, running, settle, stop, usage
from send import send

Figures = dict[str, float]
CONNECTIONS, TIMEOUT, PAGE_SIZE = 4, 1200, 20
SEARCHES = {
    "service": "service_name=research",
    "status": "status=error",
    "duration": "min_duration_ms=12000",
    "common tag": "tag=gen_ai.tool.name=run_sql",
    "absent tag": "tag=gen_ai.tool.call.id=call_that_never_was",
    "common text": "text=Customer",
    "absent text": "text=words%20that%20nobody%20said",
}
# The web UI's pages that are held against its overview. ID stands for the problem that failed the most traces.
PAGES_ACROSS_RUNS = [
    "/problems",
    "/problems/ID",
    "/versions",
    "/cost",
    "/alerts",
    "/traces",
    "/model-calls",
    "/tool-calls",
]


@dataclass
class Bench:
    """The folder that holds the peers, the workloads and each run's data."""

    root: Path

    def workload(self, name: str) -> tuple[Path, dict[str, Any]]:
        """A workload such as `lean-100000`, and its ground truth."""
        folder = self.root / "workloads" / name
        if not (folder / "truth.json").exists():
            profile, spans = name.split("-")
            folder.mkdir(parents=True, exist_ok=True)
            truth = workload.generate(profile, int(spans), 1, int(time.time()) * 10**9, 20, folder)
            (folder / "truth.json").write_text(json.dumps(truth))
        return folder, json.loads((folder / "truth.json").read_text())

    @contextmanager
    def work(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.root) as work:
            (Path(work) / "data").mkdir()
            yield Path(work)


def require(holds: bool, what: str) -> None:
    if not holds:
        raise MeasurementError(f"wrong answer: {what}")


def median_ms(calls: list[Callable[[], object]]) -> float:
    waits = []
    for call in calls:
        began = time.monotonic()
        call()
        waits.append(time.monotonic() - began)
    return statistics.median(waits) * 1000


def fetch_ms(path: str) -> float:
    return median_ms([lambda: urllib.request.urlopen(BASE + path, timeout=60).read()] * 5)


def load(peer: Peer, group: int, folder: Path, truth: dict[str, Any]) -> Figures:
    """Send a workload, and stop the clock when the peer's own query counts every span."""
    before = peer.count()
    (cpu, idle), began = usage(group), time.monotonic()
    sent = send(BASE + peer.ingest, folder, CONNECTIONS, peer.headers, TIMEOUT)
    seen, ended = settle(peer, before + truth["spans"], 30, TIMEOUT)
    used, peak = usage(group)
    stored, lost = seen - before, truth["spans"] - (seen - before)
    # A peer that drops spans is reported, and its rate counts those that it kept.
    require(lost == 0 or not isinstance(peer, Spanbook), f"{lost} spans are missing: {sent['errors']}")
    return {
        "spans/s": stored / (ended - began),
        "lost": lost,
        "acknowledged/s": sent["acked_spans_per_s"],
        "p99 acknowledgement, ms": sent["ack_p99_ms"],
        "CPU µs/span": (used - cpu) / stored * 1e6,
        "idle MB": idle / 1e6,
        "peak MB": peak / 1e6,
    }


def search_ms(name: str) -> float:
    """Time one of the SEARCHES that many traces pass."""
    path = f"/api/v1/traces?{SEARCHES[name]}&limit={PAGE_SIZE}"
    return median_ms([lambda: require(len(api(path)["traces"]) == PAGE_SIZE, f"{path} gave no full page")] * 9)


def get_trace(peer: Peer, truth: dict[str, Any]) -> Figures:
    def get(trace_id: str, spans: int) -> Callable[[], None]:
        return lambda: require(len(peer.trace(trace_id)) == spans, f"trace {trace_id} is not whole")

    return {"get a trace, ms": median_ms([get(*sample) for sample in truth["sample_traces"].items()])}


def check_totals(truth: dict[str, Any]) -> None:
    query = "SELECT count(*), sum(error_count), sum(llm_calls), sum(input_tokens), sum(output_tokens) FROM traces"
    expected = [truth[key] for key in ("traces", "error_spans", "chat_spans", "input_tokens", "output_tokens")]
    found = api("/api/v1/sql", {"query": query})["rows"][0]
    require(found == expected, f"totals {found}, not {expected}")


def ingest(bench: Bench, name: str, workload_name: str) -> Figures:
    """One peer on one workload. Disk is the whole data folder, less that of an empty store."""
    peer, home, (folder, truth) = PEERS[name](), bench.root / name, bench.workload(workload_name)
    with bench.work() as work:
        with running(peer, home, work):
            peer.count()
        empty = disk(work / "data")
        with running(peer, home, work) as (group, _):
            figures = load(peer, group, folder, truth)
            stored, cpu_when_counted = truth["spans"] - figures["lost"], usage(group)[0]
            come_to_rest(group, work / "data")
            cpu_at_rest, peak = usage(group)
            figures["further CPU until rest, µs/span"] = (cpu_at_rest - cpu_when_counted) / stored * 1e6
            figures["peak MB"] = peak / 1e6
            if peer.stores:
                figures["disk at rest, B/span"] = (disk(work / "data") - empty) / stored
            if peer.stores and not figures["lost"]:
                figures |= get_trace(peer, truth)
            if isinstance(peer, Spanbook):
                check_totals(truth)
                figures["search by common tag, ms"] = search_ms("common tag")
        if peer.stores:
            figures["disk B/span"] = (disk(work / "data") - empty) / stored
        return figures | {"wire B/span": truth["wire_bytes"] / truth["spans"]}


def common_searches(bench: Bench, name: str, workload_name: str) -> Figures:
    """Searches that many traces pass, in a workload with content."""
    peer, (folder, truth) = PEERS[name](), bench.workload(workload_name)
    with bench.work() as work, running(peer, bench.root / name, work) as (group, _):
        load(peer, group, folder, truth)
        come_to_rest(group, work / "data")
        return {f"search by {search}, ms": search_ms(search) for search in ("common tag", "common text")}


def across_runs(bench: Bench, workload_name: str) -> Figures:
    """The three answers and the overview from the API, and then the web UI's pages.

    Each covers the whole store; for cost, its two halves are the periods.
    """
    peer, (folder, truth) = Spanbook(), bench.workload(workload_name)
    start, end = truth["start_unix_nano"] // 10**6, truth["end_unix_nano"] // 10**6
    paths = {
        "overview": "overview",
        "problems": "problems",
        "compare": "compare?base=1&candidate=2",
        "cost": f"cost?start_time={(start + end) // 2}&end_time={end}",
    }
    with bench.work() as work, running(peer, bench.root / "spanbook", work) as (group, _):
        load(peer, group, folder, truth)
        come_to_rest(group, work / "data")
        problems, compared, cost = (api(f"/api/v1/{paths[name]}") for name in ("problems", "compare", "cost"))
        require(problems["total"] > 0, "no problem was found")
        require(compared["base"]["traces"] + compared["candidate"]["traces"] == truth["traces"], "traces are missing")
        require(cost["causes"][0]["cause"] == "cache", f"the cache is not the first of {cost['causes']}")
        figures = {f"{name}, ms": fetch_ms(f"/api/v1/{path}") for name, path in paths.items()}
        for page in ["/", *PAGES_ACROSS_RUNS]:
            figures[f"page {page}, ms"] = fetch_ms(page.replace("ID", problems["problems"][0]["problem_id"]))
        return figures


def with_upstream(bench: Bench, workload_name: str) -> Figures:
    """The sink shares the cores, and its time counts against the rate."""
    peer, (folder, truth) = Spanbook("--upstream", sink_url()), bench.workload(workload_name)
    Sink.counts.clear()
    with bench.work() as work, running(peer, bench.root / "spanbook", work) as (group, _):
        began = time.monotonic()
        figures = load(peer, group, folder, truth)
        while sum(Sink.counts) < truth["spans"]:
            require(time.monotonic() < began + TIMEOUT, "the upstream never got every span")
            time.sleep(0.02)
        return figures | {"stored and forwarded/s": truth["spans"] / (time.monotonic() - began)}


def normalized(bench: Bench, workload_name: str, outage: bool = False) -> Figures:
    """Ingest with a normalising upstream, until that has every span. With `outage`, it is down until all are stored."""
    peer, (folder, truth) = Spanbook(), bench.workload(workload_name)
    with bench.work() as work, ThreadingHTTPServer((HOST, SINK_PORT + 2), Discard) as sink:
        config = f'[[upstream]]\nendpoint = "http://{HOST}:{SINK_PORT + 2}"\nnormalize = true\n'
        (work / "data/spanbook.toml").write_text(config)
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        Discard.is_up = not outage
        with running(peer, bench.root / "spanbook", work) as (group, _):
            began, figures = time.monotonic(), load(peer, group, folder, truth)
            if outage:
                come_to_rest(group, work / "data")
                figures["peak MB"] = usage(group)[1] / 1e6
                require(api("/api/v1/status")["upstreams"][0]["pending"] == truth["spans"], "the backlog is wrong")
                Discard.is_up, began = True, time.monotonic()
            while (upstream := api("/api/v1/status")["upstreams"][0])["pending"]:
                require(time.monotonic() < began + TIMEOUT, "the upstream never got every span")
                time.sleep(1)
            require(upstream["delivered"] == truth["spans"], f"the upstream got {upstream['delivered']} spans")
            cpu, peak = usage(group)
            figures["forwarded/s"] = truth["spans"] / (time.monotonic() - began)
            figures |= {"CPU µs/span until forwarded": cpu / truth["spans"] * 1e6, "peak MB once forwarded": peak / 1e6}
        sink.shutdown()
    return figures


def without_upstream(bench: Bench, workload_name: str) -> Figures:
    peer, (folder, truth) = Spanbook(), bench.workload(workload_name)
    with bench.work() as work, running(peer, bench.root / "spanbook", work) as (group, _):
        figures = load(peer, group, folder, truth)
        come_to_rest(group, work / "data")
        return figures | {"peak MB": usage(group)[1] / 1e6}


def agent_metrics(bench: Bench, workload_name: str) -> Figures:
    """The CPU until the server is at rest, and so has counted every run, and the size of /metrics then.

    The baseline runs at the same time, since the machine's speed drifts by more than the two differ.
    """
    folder, truth = bench.workload(workload_name)

    def measure(peer: SideBySide) -> tuple[float, bytes]:
        with bench.work() as work, running(peer, work, work) as (group, _):
            before = usage(group)[0]
            sent = send(peer.url + peer.ingest, folder, CONNECTIONS, peer.headers, TIMEOUT)
            require(not sent["errors"], f"requests failed: {sent['errors']}")
            come_to_rest(group, work / "data")
            cpu = (usage(group)[0] - before) / truth["spans"] * 1e6
            request = urllib.request.Request(peer.url + "/metrics", headers={"Accept": "application/openmetrics-text"})
            return cpu, urllib.request.urlopen(request, timeout=60).read()

    with ThreadPoolExecutor() as pool:
        peers = [SideBySide(Spanbook.binary_variable, PORT), SideBySide(Baseline.binary_variable, PORT + 20)]
        (cpu, page), (baseline_cpu, _) = pool.map(measure, peers)
    calls = sum(int(line.split()[-1]) for line in page.splitlines() if line.startswith(b"spanbook_llm_calls_total"))
    require(calls == truth["chat_spans"], f"/metrics counts {calls} of {truth['chat_spans']} calls")
    return {"CPU µs/span": cpu, "the baseline's CPU µs/span": baseline_cpu, "/metrics, MB": len(page) / 1e6}


def restricted_token(bench: Bench, workload_name: str) -> Figures:
    """How long after a start a token with `services` gets its first answer, and what its extract costs."""
    peer, (folder, truth), service = Spanbook(), bench.workload(workload_name), "research"
    token = f'[[token]]\nname = "team"\nsecret = "{"x" * 16}"\nscopes = ["read"]\nservices = ["{service}"]'

    def ask(path: str) -> Any:
        request = urllib.request.Request(BASE + path, headers={"Authorization": f"Bearer {'x' * 16}"})
        return json.load(urllib.request.urlopen(request, timeout=60))

    with bench.work() as work:
        with running(peer, bench.root / "spanbook", work) as (group, _):
            load(peer, group, folder, truth)
            unrestricted_ms = fetch_ms("/api/v1/traces")
        (work / "data/spanbook.toml").write_text(token)
        with running(peer, bench.root / "spanbook", work) as (group, _):
            began, status = time.monotonic(), None
            while not status:
                require(time.monotonic() < began + TIMEOUT, "the extract is never whole")
                with suppress(urllib.error.HTTPError):
                    status = ask("/api/v1/status")
            ask("/api/v1/traces")
            seconds = time.monotonic() - began
            require(status["signals"][0]["stored"] == truth["spans_by_service"][service], "the extract is wrong")
            return {
                "visible spans": truth["spans_by_service"][service],
                "first answer, s": seconds,
                "search, ms": median_ms([lambda: ask("/api/v1/traces")] * 5),
                "unrestricted search, ms": unrestricted_ms,
                "peak MB": usage(group)[1] / 1e6,
            }


def reading(bench: Bench, workload_name: str) -> Figures:
    """Searches and pages over a loaded store, and then the floor under its ingest."""
    peer, (folder, truth) = Spanbook(), bench.workload(workload_name)
    with bench.work() as work:
        with running(peer, bench.root / "spanbook", work) as (group, _):
            load(peer, group, folder, truth)
            time.sleep(2)
            figures = {f"search by {name}, ms": fetch_ms(f"/api/v1/traces?{query}") for name, query in SEARCHES.items()}
            trace = api(f"/api/v1/traces/{next(iter(truth['sample_traces']))}")
            pages = ["/", "/traces", "/conversations", "/runs", "/conventions", "/audit", "/sql", "/status"]
            figures |= {f"page {page}, ms": fetch_ms(page) for page in pages}
            figures["page of a trace, ms"] = fetch_ms(f"/traces/{trace['trace_id']}")
            figures["page of a conversation, ms"] = fetch_ms(f"/conversations/{trace['conversation_id']}")
        # The floor appends span rows alone, which is all there is only where no span has content.
        return figures | (floor(bench, work) if truth["profile"] == "lean" else {})


def at_scale(bench: Bench, workload_name: str) -> Figures:
    """A large store whose upstream is dead, so that all of it is backlog; then a kill."""
    peer, (folder, truth) = Spanbook("--upstream", f"http://{HOST}:{SINK_PORT + 1}"), bench.workload(workload_name)
    with bench.work() as work:
        with running(peer, bench.root / "spanbook", work) as (group, _):
            figures = load(peer, group, folder, truth)
            come_to_rest(group, work / "data")
            figures["peak MB"] = usage(group)[1] / 1e6
            figures["disk at rest, B/span"] = disk(work / "data") / truth["spans"]
            figures |= get_trace(peer, truth)
            stop(group, signal.SIGKILL)
        with running(peer, bench.root / "spanbook", work) as (_, figures["start after a kill, s"]):
            check_totals(truth)
            figures["get a trace after a kill, ms"] = get_trace(peer, truth)["get a trace, ms"]
            figures["backlog"] = api("/api/v1/status")["upstreams"][0]["pending"]
        return figures | {"disk B/span": disk(work / "data") / truth["spans"]}


def overload(bench: Bench, workload_name: str) -> Figures:
    """Far more connections than it can serve, with a query running all the while."""
    peer, (folder, truth) = Spanbook(), bench.workload(workload_name)
    with bench.work() as work, running(peer, bench.root / "spanbook", work) as (group, _):
        sent: dict[str, Any] = {}
        flood = threading.Thread(target=lambda: sent.update(send(BASE + peer.ingest, folder, 800, {}, TIMEOUT)))
        flood.start()
        waits = []
        while flood.is_alive():
            waits.append(median_ms([peer.count]))
            time.sleep(0.5)
        require(peer.count() == truth["spans"], f"spans were lost: {sent}")
        return {"peak MB": usage(group)[1] / 1e6, "refusals": sent["retries"], "slowest query, ms": max(waits)}


def small_senders(bench: Bench, pause: float, seconds: int = 10, senders: int = 200) -> Figures:
    """Each sender posts one span, waits for the answer and then `pause` seconds on average, and posts the next."""
    root = workload.Agent(1, workload.PROFILES["lean"]).trace("research")[0]
    waits: list[float] = []

    async def sender() -> None:
        reader, writer = await asyncio.open_connection(HOST, PORT)
        while time.monotonic() < end:
            body = workload.request([(0, "research", root.encode(random.randbytes(16), time.time_ns()))])
            head = f"POST /v1/traces HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/x-protobuf\r\n"
            began = time.monotonic()
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            require((await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200"), "a span was refused")
            waits.append(time.monotonic() - began)
            if pause:
                await asyncio.sleep(random.uniform(0, 2 * pause))
        writer.close()

    async def all_senders() -> None:
        await asyncio.gather(*(sender() for _ in range(senders)))

    peer = Spanbook()
    with bench.work() as work, running(peer, bench.root / "spanbook", work):
        end = time.monotonic() + seconds
        asyncio.run(all_senders())
        require(peer.count() == len(waits), "acknowledged spans are missing")
    waits.sort()
    return {
        "requests/s": len(waits) / seconds,
        "p50, ms": waits[len(waits) // 2] * 1000,
        "p99, ms": waits[len(waits) * 99 // 100] * 1000,
        "slowest, ms": waits[-1] * 1000,
    }


def floor(bench: Bench, work: Path) -> Figures:
    """The raw rows of a closed store, appended to DuckDB with nothing else to do."""
    script = os.fspath(Path(__file__).with_name("floor.py"))
    figures: Figures = json.loads(subprocess.check_output([bench.root / "duckdb/bin/python", script, work]))
    return {f"bare append, {key}": value for key, value in figures.items()}
