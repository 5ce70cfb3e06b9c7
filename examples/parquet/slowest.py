"""Reads exported spans with no spanbook running, and prints where the time went.

spanbook export -o spans.parquet
pip install duckdb && python slowest.py spans.parquet
"""

import sys

import duckdb

spans = duckdb.read_parquet(sys.argv[1])
spans.query(
    "spans",
    """
    SELECT service_name, name, attributes->>'gen_ai.request.model' AS model,
           count(*) AS spans, round(quantile_cont(duration_ms, 0.95), 1) AS p95_ms
    FROM spans GROUP BY ALL ORDER BY p95_ms DESC LIMIT 10
    """,
).show(max_width=160)
