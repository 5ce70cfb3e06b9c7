#!/usr/bin/env python3
"""Measure the embedded store and the way through ClickHouse in one sitting, on the same workload.

The way through ClickHouse is one collector that keeps only what is undelivered, one ClickHouse and one or two
reading nodes, all on this machine. The clock runs from the first request until the `traces` view counts every
span, and the totals are checked. It exits with 1 unless each of two nodes does 40 to 60% of the work, for at
most 1.2 times the CPU of one. SPANBOOK_BIN names another binary.
"""

import argparse
import contextlib
import os
import signal
import statistics
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import clickhouse_server
from peers import BASE, HOST, Peer, SideBySide, Spanbook, api
from processes import disk, running, settle, usage
from products import PROJECT
from run import table
from scenarios import CONNECTIONS, TIMEOUT, Bench, Figures, check_totals, get_trace, load, require
from send import send

RATE = "spans/s, end to end"
COLLECTOR_PORT, SECOND_NODE_PORT, CLICKHOUSE_PORT = 18410, 18411, 18423
NODES = ("reading node", "second node")
COLLECTOR, WAREHOUSE = f"http://{HOST}:{COLLECTOR_PORT}", f"http://{HOST}:{CLICKHOUSE_PORT}/spanbook"


class ClickHouse(Peer):
    def command(self, home: Path, data: Path) -> tuple[list[str], dict[str, str]]:
        return [
            f"{clickhouse_server.HOME}/bin/python",
            clickhouse_server.__file__,
            str(data),
            "--http",
            str(CLICKHOUSE_PORT),
        ], {}

    def probe(self) -> None:
        urllib.request.urlopen(f"http://{HOST}:{CLICKHOUSE_PORT}/ping", timeout=5).close()


class ReadingNode(Spanbook):
    def command(self, home: Path, data: Path) -> tuple[list[str], dict[str, str]]:
        (data / "spanbook.toml").write_text(f"[query]\nclickhouse = '{WAREHOUSE}'")
        return super().command(home, data)

    def count(self) -> int:
        try:
            return super().count()
        except urllib.error.HTTPError as error:
            require(b"catching_up" in error.read(), "the reading node fails")
            return 0


class OtherServer(SideBySide):
    """A further spanbook of the fleet."""

    def __init__(self, port: int, settings: str) -> None:
        super().__init__(Spanbook.binary_variable, port)
        self.settings = settings

    def command(self, home: Path, data: Path) -> tuple[list[str], dict[str, str]]:
        (data / "spanbook.toml").write_text(self.settings)
        return super().command(home, data)


@contextlib.contextmanager
def lags() -> Iterator[list[float]]:
    """What the reading node's status gives as its lag, every two seconds."""
    seen, ended = [0.0], threading.Event()

    def watch() -> None:
        while not ended.wait(2):
            seen.append(api("/api/v1/status")["analysis"]["lag_ms"] / 1000)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        ended.set()
        watcher.join()


def embedded(bench: Bench, workload: str) -> Figures:
    folder, truth = bench.workload(workload)
    with bench.work() as work, running(Spanbook(), bench.root / "spanbook", work) as (group, _):
        figures = load(Spanbook(), group, folder, truth)
        check_totals(truth)
        return {RATE: figures["spans/s"], "CPU µs/span": figures["CPU µs/span"]} | get_trace(Spanbook(), truth)


def through_clickhouse(bench: Bench, workload: str, nodes: int) -> Figures:
    folder, truth = bench.workload(workload)
    reading_node, spans = ReadingNode(), truth["spans"]
    buffer = f"[[upstream]]\nprotocol = 'clickhouse'\nendpoint = '{WAREHOUSE}'\n[retention]\nkeep = 'undelivered'"
    peers = {"ClickHouse": ClickHouse(), NODES[0]: reading_node, "collector": OtherServer(COLLECTOR_PORT, buffer)}
    if nodes == 2:
        peers[NODES[1]] = OtherServer(SECOND_NODE_PORT, f"[query]\nclickhouse = '{WAREHOUSE}'\naudit_node = '{BASE}'")
    with contextlib.ExitStack() as stack:
        works = {name: stack.enter_context(bench.work()) for name in peers}
        groups = {
            name: stack.enter_context(running(it, bench.root / name, works[name]))[0] for name, it in peers.items()
        }
        require(reading_node.count() == 0, "ClickHouse is not empty")
        deadline = time.monotonic() + 30
        while api("/api/v1/status")["analysis"]["slices"] != 32 // nodes:
            require(time.monotonic() < deadline, "the nodes do not divide the slices")
            time.sleep(0.2)
        before, began = {name: usage(group)[0] for name, group in groups.items()}, time.monotonic()
        with lags() as lag:
            sent = send(f"{COLLECTOR}/v1/traces", folder, CONNECTIONS, {}, TIMEOUT)
            acknowledged = time.monotonic()
            seen, ended = settle(reading_node, spans, 120, TIMEOUT)
        costs = {name: (usage(group)[0] - before[name]) / spans * 1e6 for name, group in groups.items()}
        require(seen == spans, f"{spans - seen} spans are missing: {sent['errors']}")
        check_totals(truth)
        analysis = sum(costs[name] for name in NODES[:nodes])
        return {
            RATE: spans / (ended - began),
            "CPU µs/span": sum(costs.values()),
            **get_trace(reading_node, truth),
            **{f"{name} µs/span": cost for name, cost in costs.items()},
            "all reading nodes µs/span": analysis,
            "first node's part of that": costs[NODES[0]] / analysis,
            "last acknowledgement to last span counted, s": ended - acknowledged,
            "largest lag in status, s": max(lag),
            "ClickHouse B/span": api("/api/v1/status")["size_bytes"] / spans,
            "collector's disk MB": disk(works["collector"]) / 1e6,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=PROJECT / "target/bench", help="for workloads and data")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workload", default="lean-1000000")
    args = parser.parse_args()
    bench = Bench(args.dir.resolve())
    bench.root.mkdir(parents=True, exist_ok=True)
    if "SPANBOOK_BIN" not in os.environ:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=PROJECT, check=True)
        os.environ["SPANBOOK_BIN"] = str(PROJECT / "target/release/spanbook")
    clickhouse_server.install()
    os.environ["no_proxy"] = "*"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the servers are stopped too

    results: dict[str, list[Figures]] = {"embedded": [], "one reading node": [], "two reading nodes": []}
    for _ in range(args.runs):  # round by round, so that a slow minute hits all alike
        alone = embedded(bench, args.workload)
        one, two = (through_clickhouse(bench, args.workload, nodes) for nodes in (1, 2))
        two |= {
            f"{name}, of one node's": two[name] / one[name] for name in ("CPU µs/span", "all reading nodes µs/span")
        }
        for runs, figures in zip(results.values(), (alone, one, two), strict=True):
            runs.append(figures | {"of the embedded rate": figures[RATE] / alone[RATE]})
        print(f"{alone[RATE]:,.0f}, {one[RATE]:,.0f} and {two[RATE]:,.0f} spans/s", file=sys.stderr, flush=True)
    print(table(results))

    def median(name: str) -> float:
        return statistics.median(figures[name] for figures in results["two reading nodes"])

    require(0.4 <= median("first node's part of that") <= 0.6, "one node does more than 60% of the work")
    for name in ("CPU µs/span", "all reading nodes µs/span"):
        require(median(f"{name}, of one node's") <= 1.2, f"two nodes take over 1.2 times the {name} of one")


if __name__ == "__main__":
    main()
