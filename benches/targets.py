#!/usr/bin/env python3
"""Measure what spanbook's targets for speed, memory and disk need, and print each result beside its target.

Most targets are ratios between two measurements of the same sitting, since a machine's speed drifts.
`baseline` is spanbook's first release. Like run.py, this moves into a network namespace that has only
loopback (needs unshare and ip). It exits with 1 if a target is missed or a measurement fails.
"""

import argparse
import re
import signal
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import growth
import live
import products
import scenarios
from processes import isolate
from run import number, table
from scenarios import Bench, Figures


@dataclass(frozen=True)
class Measurement:
    run: Callable[[], Figures]
    product: str = "spanbook"
    workload: str | None = None


@dataclass(frozen=True)
class Target:
    """A figure of one measurement, divided by one of another if `against` is given, must be at most `limit`."""

    name: str
    limit: float
    measurement: str
    figure: str
    against: str | None = None
    against_figure: str | None = None


def measurements(bench: Bench, shrink: int) -> dict[str, Measurement]:
    """In the order in which they run: those that are compared are neighbours, and the longest is last."""
    lean, chat = f"lean-{1_000_000 // shrink}", f"chat-{50_000 // shrink}"
    small, large_chat, huge = f"lean-{20_000 // shrink}", f"chat-{200_000 // shrink}", f"lean-{10_000_000 // shrink}"
    releases, plan = ["spanbook", "baseline"], {}
    for kind, workload in [("lean", lean), ("chat", chat)]:
        for name in ["mira", *releases]:
            plan[f"{kind}/{name}"] = Measurement(partial(scenarios.ingest, bench, name, workload), name, workload)
    for name in releases:
        plan[f"live/{name}"] = Measurement(partial(live.live, bench, name, max(3, 30 // shrink)), name)
    for shape in live.RUN_SHAPES:
        for length, size in [("short", 2000), ("long", 20_000)]:
            plan[f"one-more/{length}-{shape}"] = Measurement(
                partial(live.one_more_record, bench, shape, size // shrink)
            )
    for name in releases:
        searches = partial(scenarios.common_searches, bench, name, large_chat)
        plan[f"search/{name}"] = Measurement(searches, name, large_chat)
    for name in releases:
        plan[f"newest-messages/{name}"] = Measurement(partial(growth.newest_messages, bench, name, chat), name, chat)
    backlog = f"lean-{5_000_000 // shrink}"
    for kind, workload in [("lean", lean), ("chat", large_chat), ("backlog", backlog)]:
        alone = partial(scenarios.without_upstream, bench, workload)
        normalized = partial(scenarios.normalized, bench, workload, outage=kind == "backlog")
        plan[f"forward/{kind}/none"] = Measurement(alone, workload=workload)
        plan[f"forward/{kind}/normalize"] = Measurement(normalized, workload=workload)
    distinct = f"distinct-{1_050_000 // shrink}"
    plan["metrics"] = Measurement(partial(scenarios.agent_metrics, bench, distinct), "baseline", distinct)
    two_versions = f"releases-{1_000_000 // shrink}"
    return plan | {
        "across-runs": Measurement(partial(scenarios.across_runs, bench, two_versions), workload=two_versions),
        "restricted-token": Measurement(partial(scenarios.restricted_token, bench, lean), workload=lean),
        "size-limit": Measurement(partial(growth.size_limit, bench, lean, 20), workload=lean),
        "large-image": Measurement(partial(growth.large_image, bench, 10_000_000 // shrink)),
        "future-span": Measurement(partial(growth.span_from_the_future, bench, small, 600 // shrink), workload=small),
        "gates/short-log": Measurement(partial(growth.gates, bench, 10_000 // shrink)),
        "gates/long-log": Measurement(partial(growth.gates, bench, 100_000 // shrink)),
        "scale": Measurement(partial(scenarios.at_scale, bench, huge), workload=huge),
    }


CPU, ACKNOWLEDGEMENT, GET_TRACE = "CPU µs/span", "p99 acknowledgement, ms", "get a trace, ms"
BY_TAG, BY_WORD = "search by common tag, ms", "search by common text, ms"
TARGETS = [
    Target("CPU a span, lean, against Mira", 1.5, "lean/spanbook", CPU, "lean/mira"),
    Target("CPU a span, chat, against Mira", 1.25, "chat/spanbook", CPU, "chat/mira"),
    *(
        Target(f"p99 acknowledgement, {kind}, against Mira", 2, f"{kind}/spanbook", ACKNOWLEDGEMENT, f"{kind}/mira")
        for kind in ["lean", "chat"]
    ),
    Target("CPU a record, live, against the baseline", 0.2, "live/spanbook", "CPU µs/record", "live/baseline"),
    *(
        Target(
            f"one more record in a {shape} of 20,000, against 2,000",
            2,
            f"one-more/long-{shape}",
            "CPU ms",
            f"one-more/short-{shape}",
        )
        for shape in live.RUN_SHAPES
    ),
    Target("get a trace, lean, against Mira", 1, "lean/spanbook", GET_TRACE, "lean/mira"),
    Target("get a trace, chat, against Mira", 1, "chat/spanbook", GET_TRACE, "chat/mira"),
    Target("get a trace at 10,000,000 spans, against 1,000,000", 1.5, "scale", GET_TRACE, "lean/spanbook"),
    Target("search by a common tag, lean, against the baseline", 0.25, "lean/spanbook", BY_TAG, "lean/baseline"),
    Target("search by a common tag, chat, against the baseline", 0.25, "search/spanbook", BY_TAG, "search/baseline"),
    Target("search by a common word, chat, against the baseline", 0.25, "search/spanbook", BY_WORD, "search/baseline"),
    *(
        Target(f"{answer}, against the overview", 2, "across-runs", f"{answer}, ms", "across-runs", "overview, ms")
        for answer in ["problems", "compare", "cost"]
    ),
    *(
        Target(f"page {page}, against page /", 2, "across-runs", f"page {page}, ms", "across-runs", "page /, ms")
        for page in scenarios.PAGES_ACROSS_RUNS
    ),
    *(
        Target(
            f"spans/s without an upstream, {kind}, against a normalising one",
            1.66,  # The upstream leaves 60% of the rate.
            f"forward/{kind}/none",
            "spans/s",
            f"forward/{kind}/normalize",
        )
        for kind in ["lean", "chat"]
    ),
    Target(
        "peak MB with a backlog of 5,000,000 spans and its delivery, against no upstream",
        1.15,  # No change, within the noise of the measurement.
        "forward/backlog/normalize",
        "peak MB once forwarded",
        "forward/backlog/none",
        "peak MB",
    ),
    Target("MB of /metrics with 100,000 models, versions and tools", 2, "metrics", "/metrics, MB"),
    Target("CPU a span with them, against the baseline", 1.05, "metrics", CPU, "metrics", "the baseline's CPU µs/span"),
    Target("peak MB at 1,000,000 spans", 400, "lean/spanbook", "peak MB"),
    Target("peak MB at 10,000,000 spans", 500, "scale", "peak MB"),
    *(
        Target(f"disk a span {when}, {kind}, against the baseline", 1, f"{kind}/spanbook", figure, f"{kind}/baseline")
        for kind in ["lean", "chat"]
        for when, figure in [("at rest", "disk at rest, B/span"), ("after a stop", "disk B/span")]
    ),
    Target("data folder under full load, against max_size", 2, "size-limit", "largest folder / max_size"),
    *(
        Target(f"peak MB with a 10 MB image in 30 turns: {read}", 600, "large-image", f"{read}, peak MB")
        for read in ["page", "get a trace", "SQL"]
    ),
    Target(
        "CPU a small request after a span dated a year ahead, against none",
        1.15,  # No change, within the noise of the measurement.
        "future-span",
        "CPU µs/request after it",
        "future-span",
        "CPU µs/request",
    ),
    Target(
        "CPU of the gates report at 100,000 events, against 10,000", 2, "gates/long-log", "CPU ms", "gates/short-log"
    ),
    Target(
        "CPU of the ten newest messages, against the baseline",
        0.1,
        "newest-messages/spanbook",
        "CPU ms",
        "newest-messages/baseline",
    ),
]


def judge(target: Target, results: dict[str, list[Figures]]) -> tuple[str, bool]:
    """The target's row of the table, and whether it is met."""
    sources = [(target.measurement, target.figure)]
    if target.against:
        sources.append((target.against, target.against_figure or target.figure))
    if not all(results[name] and all(figure in run for run in results[name]) for name, figure in sources):
        return f"| {target.name} | | | {target.limit:g} | FAILED |", False
    values = [statistics.median(run[figure] for run in results[name]) for name, figure in sources]
    result = values[0] / values[1] if target.against else values[0]
    is_met = result <= target.limit
    cells = [" / ".join(map(number, values)), number(result), f"{target.limit:g}", "met" if is_met else "MISSED"]
    return f"| {target.name} | {' | '.join(cells)} |", is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    products.add_options(parser)
    parser.add_argument("--runs", type=int, default=1, help="take the median of this many (1)")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the measurements' names, such as '^live/'")
    parser.add_argument("--skip", metavar="REGEX", help="of the measurements' names, such as scale")
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="divide all sizes by N, to try the script")
    parser.add_argument("--list", action="store_true", help="print the measurements' names")
    parser.add_argument("--prepare", action="store_true", help="only build the products and write the workloads")
    args = parser.parse_args()
    if args.runs < 1 or not 1 <= args.shrink <= 100:
        parser.error("--runs must be at least 1, and --shrink between 1 and 100")
    bench = Bench(args.dir.resolve())
    plan = measurements(bench, args.shrink)
    chosen = {
        name: measurement
        for name, measurement in plan.items()
        if re.search(args.only, name) and not (args.skip and re.search(args.skip, name))
    }
    if not chosen:
        parser.error(f"--only and --skip leave none of: {', '.join(plan)}")
    if args.list:
        return print("\n".join(chosen))
    products.provide(args, {"spanbook", *(measurement.product for measurement in chosen.values())})
    for measurement in chosen.values():
        if measurement.workload:
            bench.workload(measurement.workload)
    if args.prepare:
        return
    isolate()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the server is stopped too

    results: dict[str, list[Figures]] = {name: [] for name in chosen}
    failed = []
    for _ in range(args.runs):
        for name, measurement in chosen.items():
            began = time.monotonic()
            try:
                figures = measurement.run()
            except Exception:  # The other measurements are still worth having.
                traceback.print_exc()
                failed.append(name)
                continue
            results[name].append(figures)
            shown = {key: number(value) for key, value in figures.items()}
            print(f"{name} ({time.monotonic() - began:.0f} s)", shown, file=sys.stderr, flush=True)

    print(table({name: runs for name, runs in results.items() if runs}))
    rows = [judge(target, results) for target in TARGETS if {target.measurement, target.against} <= {*chosen, None}]
    if rows:
        print("\n| target | measured | result | at most | |\n| --- | --: | --: | --: | --- |")
        print("\n".join(row for row, _ in rows))
    if args.shrink > 1:
        print(f"\nAll sizes were divided by {args.shrink}, so these results say nothing about the targets.")
    if failed:
        print(f"\nThese measurements failed: {', '.join(failed)}")
    sys.exit(1 if failed or not all(is_met for _, is_met in rows) else 0)


if __name__ == "__main__":
    main()
