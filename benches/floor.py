"""Append a store's raw span rows to an empty DuckDB, as the store does, and print the cost as JSON."""

import json
import sys
import time
from pathlib import Path

import duckdb

ROWS_PER_COMMIT, LOG_BYTES = 2048, 48 << 20
TABLES = Path(__file__).parent.parent / "store/sql/migrations/0001_telemetry.sql"


def main(work: Path) -> None:
    with duckdb.connect(work / "data/spanbook.duckdb", read_only=True) as source:
        batches = list(source.table("raw_spans").to_arrow_reader(ROWS_PER_COMMIT))
    rows, path = sum(len(batch) for batch in batches), work / "floor.duckdb"
    target = duckdb.connect(config={"checkpoint_threshold": f"{LOG_BYTES}B"})
    target.execute(f"ATTACH '{path}' AS store (ROW_GROUP_SIZE 16384, BLOCK_SIZE 65536, STORAGE_VERSION 'v2.0.0')")
    target.execute(TABLES.read_text())
    began, cpu = time.monotonic(), time.process_time()
    for batch in batches:
        target.from_arrow(batch).insert_into("store.raw_spans")
    target.execute("CHECKPOINT store")
    figures = {
        "spans/s": rows / (time.monotonic() - began),
        "CPU µs/span": (time.process_time() - cpu) / rows * 1e6,
        "disk B/span": path.stat().st_size / rows,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
