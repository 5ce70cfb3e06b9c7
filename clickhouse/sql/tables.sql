-- One column on each line, with its type as ClickHouse spells it: src/layout/shape.rs reads this
-- file to check the tables that it finds.

-- Raw tables: the truth, written by every collector.
--
-- A record is known by its own `time` and its `digest`, so a resent one replaces itself, and `precedence`
-- keeps the copy that came first. `origin` and `record` are protobuf, and lossless. The other columns
-- repeat parts of them for SQL. Times are nanoseconds, and 0 when not set. Each day is a partition.

CREATE TABLE raw_spans (
    time UInt64 CODEC(Delta, LZ4),
    digest UInt64 CODEC(NONE),
    arrival UInt64 CODEC(Delta, LZ4),
    precedence UInt64 DEFAULT bitNot(arrival) CODEC(Delta, LZ4),
    bytes UInt32,
    origin LowCardinality(String),
    record String,
    service_name LowCardinality(Nullable(String)),
    scope_name LowCardinality(Nullable(String)),
    resource LowCardinality(String),
    attributes String,
    scope_version LowCardinality(String),
    trace_id String,
    span_id String,
    parent_span_id Nullable(String),
    trace_state String,
    name LowCardinality(String),
    kind LowCardinality(String),
    start_nanos UInt64,
    start_time Nullable(DateTime64(6, 'UTC')),
    status LowCardinality(String),
    status_message Nullable(String),
    operation LowCardinality(Nullable(String)),
    events String,
    event_nanos Array(UInt64),
    links String,
    link_states Array(String),
    INDEX by_trace trace_id TYPE bloom_filter(0.01),
    INDEX by_start start_time TYPE minmax,
    INDEX by_start_nanos start_nanos TYPE minmax,
    INDEX by_otel_start fromUnixTimestamp64Nano(toInt64(start_nanos), 'UTC') TYPE minmax,
    INDEX by_arrival arrival TYPE minmax
) ENGINE = ReplacingMergeTree(precedence) PARTITION BY {day} ORDER BY (time, digest) SETTINGS index_granularity = 8192;

CREATE TABLE raw_logs (
    time UInt64 CODEC(Delta, LZ4),
    digest UInt64 CODEC(NONE),
    arrival UInt64 CODEC(Delta, LZ4),
    precedence UInt64 DEFAULT bitNot(arrival) CODEC(Delta, LZ4),
    bytes UInt32,
    origin LowCardinality(String),
    record String,
    service_name LowCardinality(Nullable(String)),
    scope_name LowCardinality(Nullable(String)),
    resource LowCardinality(String),
    attributes String,
    shown_time Nullable(DateTime64(6, 'UTC')),
    scope_version LowCardinality(String),
    scope_attributes LowCardinality(String),
    resource_schema_url LowCardinality(String),
    scope_schema_url LowCardinality(String),
    trace_id Nullable(String),
    span_id Nullable(String),
    flags UInt32,
    severity LowCardinality(Nullable(String)),
    severity_text LowCardinality(String),
    severity_number Int32,
    event_name LowCardinality(Nullable(String)),
    body Nullable(String),
    INDEX by_trace trace_id TYPE bloom_filter(0.01),
    INDEX by_time shown_time TYPE minmax,
    INDEX by_otel_time fromUnixTimestamp64Nano(toInt64(time), 'UTC') TYPE minmax,
    INDEX by_arrival arrival TYPE minmax
) ENGINE = ReplacingMergeTree(precedence) PARTITION BY {day} ORDER BY (time, digest) SETTINGS index_granularity = 8192;

CREATE TABLE raw_points (
    time UInt64 CODEC(Delta, LZ4),
    digest UInt64 CODEC(NONE),
    arrival UInt64 CODEC(Delta, LZ4),
    precedence UInt64 DEFAULT bitNot(arrival) CODEC(Delta, LZ4),
    bytes UInt32,
    origin LowCardinality(String),
    record String,
    service_name LowCardinality(Nullable(String)),
    scope_name LowCardinality(Nullable(String)),
    resource LowCardinality(String),
    attributes String,
    shown_time Nullable(DateTime64(6, 'UTC')),
    start_time Nullable(DateTime64(6, 'UTC')),
    name LowCardinality(String),
    unit LowCardinality(Nullable(String)),
    type LowCardinality(String),
    temporality LowCardinality(Nullable(String)),
    value Nullable(Float64),
    int_value Nullable(Int64),
    count Nullable(UInt64),
    sum Nullable(Float64),
    buckets Nullable(String),
    exemplars String,
    INDEX by_time shown_time TYPE minmax,
    INDEX by_arrival arrival TYPE minmax
) ENGINE = ReplacingMergeTree(precedence) PARTITION BY {day} ORDER BY (time, digest) SETTINGS index_granularity = 8192;

-- Lists of records that wait for analysis. A row with the same id and `is_done` closes one.
CREATE TABLE inbox (
    id UInt128,
    is_done Bool,
    is_rebuild Bool,
    written_at DateTime64(3, 'UTC') DEFAULT now64(3),
    count UInt64,
    bytes UInt64,
    `records.signal` Array(UInt8),
    `records.time` Array(UInt64),
    `records.digest` Array(UInt64) CODEC(NONE)
) ENGINE = ReplacingMergeTree(is_done) ORDER BY id
TTL toDateTime(written_at) + INTERVAL 5 MINUTE DELETE WHERE is_done
SETTINGS index_granularity = 16, min_age_to_force_merge_seconds = 60, merge_with_ttl_timeout = 600;

-- Derived tables: a cache of the analysis, written by the reading nodes.

-- A unit is a trace, a conversation's untraced logs, or one other record. Related units are analysed as a
-- group, and all the group's derived rows are arrays in the pieces of one of them, its `group_key`. So what
-- changes is replaced by one insert, and no query sees old rows beside new ones. src/derived/memory.rs
-- explains pieces, and src/derived/routing.rs leaders. src/derived_layout.rs writes the arrays where the
-- braces are, from their declaration in schema/src/rows.
CREATE TABLE units (
    key UInt128 CODEC(NONE),
    piece UInt32,
    version UInt64,
    group_key UInt128 CODEC(NONE),
    leader UInt128 CODEC(NONE),
    claim_end UInt64,
    is_empty Bool,
    first_arrival UInt64,
    last_arrival UInt64,
    relatives Array(UInt128),
    superseded Array(UInt64),
    `records.signal` Array(UInt8),
    `records.time` Array(UInt64),
    `records.digest` Array(UInt64) CODEC(NONE),
    {derived columns},
    CONSTRAINT claim_has_not_ended CHECK toUInt64(nowInBlock()) < intDiv(claim_end, 1000000),
    INDEX by_version version TYPE minmax,
    INDEX by_superseded length(superseded) TYPE minmax
) ENGINE = ReplacingMergeTree(version) ORDER BY (key, piece) SETTINGS index_granularity = 4096;

-- How later records find a unit: by response id and time, or by conversation, for which the times are 0.
CREATE TABLE ties (
    key UInt64 CODEC(NONE),
    unit UInt128 CODEC(NONE),
    first_time UInt64 CODEC(NONE),
    last_time UInt64 CODEC(NONE),
    last_arrival UInt64,
    INDEX by_first_time first_time TYPE minmax
) ENGINE = ReplacingMergeTree(last_arrival) ORDER BY (last_time, key, unit, first_time)
SETTINGS index_granularity = 8192;

-- Single values: what each reading node claims, which rules they analyse with, and the states of problems.
CREATE TABLE notes (
    key String,
    value String,
    written_at DateTime64(6, 'UTC') DEFAULT now64(6)
) ENGINE = ReplacingMergeTree(written_at) ORDER BY key SETTINGS index_granularity = 1024;
