"""Reads exported spans with no spanbook running, and prints where the time went.

spanbook export -o spans.parquet
pip install duckdb && python slowest.py spans.parquet
"""

import sys

import duckdb

COLUMNS = """
    service_name, name, attributes->>'gen_ai.request.model' AS model,
    count(*) AS spans, round(quantile_cont(duration_ms, 0.95), 1) AS p95_ms
"""

spans = duckdb.read_parquet(sys.argv[1])
spans.aggregate(COLUMNS).order("p95_ms DESC").limit(10).show(max_width=160)
