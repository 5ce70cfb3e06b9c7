-- Compression is named for each text column: letting DuckDB try every method costs four times the CPU.
-- zstd takes four bytes a row even for NULL, so columns that repeat or are mostly empty get a dictionary.
-- No table has a key or an index, which cost CPU and disk. Ids and sequence numbers only grow, so zone
-- maps find them.
-- A span id is a number, which takes half the room and time of its hex digits.
-- Rows are replaced by DELETE and INSERT. UPDATE would hold up checkpoints for as long as any older
-- query runs, so it serves only at the start and for a replay.

CREATE TABLE store.state (key VARCHAR NOT NULL, value VARCHAR NOT NULL);

-- Raw tables: the truth.

-- Long strings, cut where agents resend their history. Rows refer to them as "\/12,13,14".
CREATE TABLE store.pieces (id UBIGINT NOT NULL, text VARCHAR NOT NULL USING COMPRESSION zstd);

-- The keys of a record's attributes. Its row has the values, in the same order. Both are JSON, one a line.
CREATE TABLE store.shapes (id UBIGINT NOT NULL, text VARCHAR NOT NULL USING COMPRESSION zstd);

CREATE TABLE store.origins (
    id UBIGINT NOT NULL,
    text VARCHAR NOT NULL USING COMPRESSION zstd, -- the resource's attributes, as JSON
    exact BLOB NOT NULL USING COMPRESSION zstd    -- resource, scope and schema URLs, as protobuf
);

CREATE TABLE store.raw_spans (
    seq UBIGINT NOT NULL,
    received_at TIMESTAMPTZ NOT NULL,
    digest UBIGINT NOT NULL,
    bytes UINTEGER NOT NULL,
    origin_id UBIGINT NOT NULL,
    service_name VARCHAR USING COMPRESSION dict_fsst,
    scope_name VARCHAR USING COMPRESSION dict_fsst,
    trace_id VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    span_id UBIGINT NOT NULL,
    parent_span_id UBIGINT,
    name VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    kind INTEGER NOT NULL,
    start_time TIMESTAMPTZ,
    start_nanos INTEGER NOT NULL, -- what the microseconds leave over
    end_time TIMESTAMPTZ,
    end_nanos INTEGER NOT NULL,
    status_code INTEGER,
    status_message VARCHAR USING COMPRESSION dict_fsst,
    operation VARCHAR USING COMPRESSION dict_fsst,
    shape_id UBIGINT NOT NULL,
    attribute_values VARCHAR NOT NULL USING COMPRESSION zstd,
    events VARCHAR USING COMPRESSION zstd,
    links VARCHAR USING COMPRESSION dict_fsst,
    oldest_piece UBIGINT,
    rest BLOB USING COMPRESSION dict_fsst -- protobuf of what the other columns cannot say exactly
);

CREATE TABLE store.raw_logs (
    seq UBIGINT NOT NULL,
    received_at TIMESTAMPTZ NOT NULL,
    digest UBIGINT NOT NULL,
    bytes UINTEGER NOT NULL,
    origin_id UBIGINT NOT NULL,
    service_name VARCHAR USING COMPRESSION dict_fsst,
    scope_name VARCHAR USING COMPRESSION dict_fsst,
    time TIMESTAMPTZ,
    trace_id VARCHAR USING COMPRESSION dict_fsst,
    span_id UBIGINT,
    severity VARCHAR USING COMPRESSION dict_fsst,
    severity_number INTEGER NOT NULL,
    event_name VARCHAR USING COMPRESSION dict_fsst,
    body VARCHAR USING COMPRESSION zstd,
    shape_id UBIGINT NOT NULL,
    attribute_values VARCHAR NOT NULL USING COMPRESSION zstd,
    oldest_piece UBIGINT,
    rest BLOB USING COMPRESSION zstd
);

CREATE TABLE store.raw_points (
    seq UBIGINT NOT NULL,
    received_at TIMESTAMPTZ NOT NULL,
    digest UBIGINT NOT NULL,
    bytes UINTEGER NOT NULL,
    origin_id UBIGINT NOT NULL,
    service_name VARCHAR USING COMPRESSION dict_fsst,
    scope_name VARCHAR USING COMPRESSION dict_fsst,
    time TIMESTAMPTZ,
    start_time TIMESTAMPTZ,
    name VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    unit VARCHAR USING COMPRESSION dict_fsst,
    type VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    temporality VARCHAR USING COMPRESSION dict_fsst,
    value DOUBLE,
    int_value BIGINT,
    count UBIGINT,
    sum DOUBLE,
    buckets VARCHAR USING COMPRESSION zstd,
    exemplars VARCHAR USING COMPRESSION zstd,
    attributes VARCHAR NOT NULL USING COMPRESSION zstd,
    exact BLOB NOT NULL USING COMPRESSION zstd -- the metric with this one point, as protobuf
);

-- Forwarding.

CREATE TABLE store.lanes (
    upstream VARCHAR NOT NULL,
    signal VARCHAR NOT NULL,
    start UBIGINT NOT NULL,  -- records up to here were stored before the lane began
    cursor UBIGINT NOT NULL,
    delivered UBIGINT NOT NULL,
    rejected_unnamed UBIGINT NOT NULL,
    last_success TIMESTAMPTZ,
    last_error VARCHAR,
    is_configured BOOLEAN NOT NULL
);

CREATE TABLE store.set_aside (
    upstream VARCHAR NOT NULL,
    signal VARCHAR NOT NULL,
    seq UBIGINT NOT NULL,
    reason VARCHAR NOT NULL,
    is_replaying BOOLEAN NOT NULL
);

-- Records that the size limit removed before an upstream had taken them.
CREATE TABLE store.losses (upstream VARCHAR NOT NULL, records UBIGINT NOT NULL);

-- Derived tables: a cache of the analysis. Each row belongs to one group of related records, and a
-- group that is analysed again gets a new number.

CREATE TABLE store.units (
    group_no UBIGINT NOT NULL,
    key UBIGINT NOT NULL, -- a hash of the trace id, or of whatever else names the unit
    span_seqs UBIGINT[] NOT NULL,
    log_seqs UBIGINT[] NOT NULL,
    point_seqs UBIGINT[] NOT NULL
);

-- How later records find a group: by response id and time, or by conversation and with no time.
CREATE TABLE store.ties (group_no UBIGINT NOT NULL, key UBIGINT NOT NULL, first_second BIGINT, last_second BIGINT);

CREATE TABLE store.superseded (group_no UBIGINT NOT NULL, seq UBIGINT NOT NULL);

-- Messages and tool payloads, shared by the calls that repeat them.
CREATE TABLE store.contents (
    id UBIGINT NOT NULL,
    text VARCHAR USING COMPRESSION zstd, -- a message's parts, or a tool's payload
    piece_id UBIGINT,                    -- in place of the text, where a piece is the same
    is_message BOOLEAN NOT NULL,
    role VARCHAR USING COMPRESSION dict_fsst,
    has_attachment BOOLEAN NOT NULL
);

CREATE TABLE store.traces (
    group_no UBIGINT NOT NULL,
    trace_id VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    root_name VARCHAR USING COMPRESSION dict_fsst,
    service_name VARCHAR USING COMPRESSION dict_fsst,
    other_services VARCHAR[],
    start_time TIMESTAMPTZ,
    duration_ms DOUBLE,
    span_count BIGINT NOT NULL,
    error_count BIGINT NOT NULL,
    llm_calls BIGINT NOT NULL,
    tool_calls BIGINT NOT NULL,
    input_tokens BIGINT,
    output_tokens BIGINT,
    cache_read_tokens BIGINT,
    cache_write_tokens BIGINT,
    reasoning_tokens BIGINT,
    cost_usd DOUBLE,
    unpriced_calls BIGINT NOT NULL,
    conversation_id VARCHAR USING COMPRESSION dict_fsst,
    run_id VARCHAR USING COMPRESSION dict_fsst,
    user_id VARCHAR USING COMPRESSION dict_fsst,
    has_attachment BOOLEAN NOT NULL,
    history_complete BOOLEAN NOT NULL,
    incomplete_reasons VARCHAR[] NOT NULL
);

CREATE TABLE store.gaps (
    group_no UBIGINT NOT NULL,
    trace_id VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    span_id UBIGINT,
    reason VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    explanation VARCHAR NOT NULL USING COMPRESSION zstd
);

CREATE TABLE store.llm_calls (
    group_no UBIGINT NOT NULL,
    trace_id VARCHAR USING COMPRESSION dict_fsst,
    span_id UBIGINT,
    service_name VARCHAR USING COMPRESSION dict_fsst,
    start_time TIMESTAMPTZ,
    duration_ms DOUBLE,
    provider VARCHAR USING COMPRESSION dict_fsst,
    model VARCHAR USING COMPRESSION dict_fsst,
    input_tokens BIGINT,
    output_tokens BIGINT,
    cache_read_tokens BIGINT,
    cache_write_tokens BIGINT,
    reasoning_tokens BIGINT,
    cost_usd DOUBLE,
    is_error BOOLEAN NOT NULL,
    finish_reason VARCHAR USING COMPRESSION dict_fsst,
    conversation_id VARCHAR USING COMPRESSION dict_fsst,
    dialect VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    is_rollup BOOLEAN NOT NULL,
    run_id VARCHAR USING COMPRESSION dict_fsst,
    agent_name VARCHAR USING COMPRESSION dict_fsst
);

CREATE TABLE store.tool_calls (
    group_no UBIGINT NOT NULL,
    trace_id VARCHAR USING COMPRESSION dict_fsst,
    span_id UBIGINT,
    service_name VARCHAR USING COMPRESSION dict_fsst,
    start_time TIMESTAMPTZ,
    duration_ms DOUBLE,
    tool_name VARCHAR USING COMPRESSION dict_fsst,
    call_id VARCHAR USING COMPRESSION zstd,
    arguments_id UBIGINT,
    result_id UBIGINT,
    is_error BOOLEAN NOT NULL,
    conversation_id VARCHAR USING COMPRESSION dict_fsst,
    run_id VARCHAR USING COMPRESSION dict_fsst
);

CREATE TABLE store.uncounted (
    group_no UBIGINT NOT NULL,
    trace_id VARCHAR USING COMPRESSION dict_fsst,
    span_id UBIGINT,
    reason VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    counted_span_id UBIGINT,
    input_tokens BIGINT,
    output_tokens BIGINT,
    explanation VARCHAR NOT NULL USING COMPRESSION zstd
);

CREATE TABLE store.message_lists (
    group_no UBIGINT NOT NULL,
    trace_id VARCHAR USING COMPRESSION dict_fsst,
    span_id UBIGINT,
    conversation_id VARCHAR USING COMPRESSION dict_fsst,
    time TIMESTAMPTZ,
    direction VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    content_ids UBIGINT[] NOT NULL
);

CREATE TABLE store.findings (
    group_no UBIGINT NOT NULL,
    trace_id VARCHAR USING COMPRESSION dict_fsst,
    span_id UBIGINT,
    service_name VARCHAR USING COMPRESSION dict_fsst,
    rule VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    level VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    attribute VARCHAR USING COMPRESSION dict_fsst,
    message VARCHAR NOT NULL USING COMPRESSION zstd,
    fix VARCHAR NOT NULL USING COMPRESSION zstd
);

CREATE TABLE store.evaluations (
    group_no UBIGINT NOT NULL,
    trace_id VARCHAR USING COMPRESSION dict_fsst,
    span_id UBIGINT,
    name VARCHAR USING COMPRESSION dict_fsst,
    score DOUBLE,
    label VARCHAR USING COMPRESSION dict_fsst,
    explanation VARCHAR USING COMPRESSION zstd
);

CREATE TABLE store.run_shares (
    group_no UBIGINT NOT NULL,
    run_id VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    parent_run_id VARCHAR USING COMPRESSION dict_fsst,
    conversation_id VARCHAR USING COMPRESSION dict_fsst,
    status VARCHAR USING COMPRESSION dict_fsst,
    trace_id VARCHAR USING COMPRESSION dict_fsst,
    service_name VARCHAR USING COMPRESSION dict_fsst,
    user_id VARCHAR USING COMPRESSION dict_fsst,
    first_time TIMESTAMPTZ,
    last_time TIMESTAMPTZ,
    span_count BIGINT NOT NULL,
    error_count BIGINT NOT NULL,
    llm_calls BIGINT NOT NULL,
    tool_calls BIGINT NOT NULL,
    input_tokens BIGINT,
    output_tokens BIGINT,
    cache_read_tokens BIGINT,
    cache_write_tokens BIGINT,
    reasoning_tokens BIGINT,
    cost_usd DOUBLE,
    unpriced_calls BIGINT NOT NULL,
    incomplete_reasons VARCHAR[] NOT NULL
);

CREATE TABLE store.conversation_shares (
    group_no UBIGINT NOT NULL,
    conversation_id VARCHAR NOT NULL USING COMPRESSION dict_fsst,
    trace_id VARCHAR USING COMPRESSION dict_fsst,
    service_name VARCHAR USING COMPRESSION dict_fsst,
    user_id VARCHAR USING COMPRESSION dict_fsst,
    first_time TIMESTAMPTZ,
    last_time TIMESTAMPTZ,
    span_count BIGINT NOT NULL,
    error_count BIGINT NOT NULL,
    llm_calls BIGINT NOT NULL,
    tool_calls BIGINT NOT NULL,
    input_tokens BIGINT,
    output_tokens BIGINT,
    cache_read_tokens BIGINT,
    cache_write_tokens BIGINT,
    reasoning_tokens BIGINT,
    cost_usd DOUBLE,
    unpriced_calls BIGINT NOT NULL,
    incomplete_reasons VARCHAR[] NOT NULL
);
