-- The same names and columns as store/sql/views.sql. Views whose names end in `_rows` are the steps to
-- those, and are no part of the interface.
--
-- The derived views are declared in schema/src/rows. src/views.rs adds the plain ones to this file, and
-- writes lists of columns where the braces are.

CREATE VIEW span_rows AS
SELECT * FROM raw_spans FINAL
WHERE digest GLOBAL NOT IN (SELECT arrayJoin(superseded) FROM units FINAL WHERE length(superseded) > 0);

CREATE VIEW spans AS
SELECT
    trace_id, span_id, parent_span_id, name, kind, service_name, scope_name, start_time,
    fromUnixTimestamp64Micro(toInt64(intDiv(nullIf(time, 0), 1000)), 'UTC') AS end_time,
    if(start_nanos != 0 AND time >= start_nanos, toUInt64(time - start_nanos) / 1e6, NULL) AS duration_ms,
    status, status_message, operation, attributes, resource, events, links,
    fromUnixTimestamp64Micro(toInt64(intDiv(arrival, 1000)), 'UTC') AS received_at
FROM span_rows;

CREATE VIEW logs AS
SELECT
    shown_time AS time, trace_id, span_id, service_name, severity, event_name, body, attributes, resource,
    scope_name, nullIf(raw_logs.severity_number, 0) AS severity_number,
    fromUnixTimestamp64Micro(toInt64(intDiv(arrival, 1000)), 'UTC') AS received_at
FROM raw_logs FINAL;

CREATE VIEW metrics AS
SELECT
    shown_time AS time, service_name, name, unit, type, value, count, sum, buckets, exemplars, attributes,
    resource, int_value, temporality, start_time, scope_name,
    fromUnixTimestamp64Micro(toInt64(intDiv(arrival, 1000)), 'UTC') AS received_at
FROM raw_points FINAL;

CREATE VIEW trace_rows AS
SELECT key, units.version AS row_version, {arrays of trace}, {outcome of trace} AS outcome
FROM units FINAL ARRAY JOIN trace;

CREATE VIEW traces AS SELECT {columns of traces} FROM trace_rows;

CREATE VIEW call_rows AS SELECT {arrays of call} FROM units FINAL ARRAY JOIN call;

-- ClickHouse compares the calls only for a query that reads the result.
CREATE VIEW llm_calls AS SELECT {columns of llm_calls} FROM ({calls with misses});

CREATE VIEW problem_rows AS SELECT {arrays of problem} FROM units FINAL ARRAY JOIN problem;

CREATE VIEW problems AS {problems};

CREATE VIEW finding_rows AS
SELECT key, version AS row_version, {arrays of finding} FROM units FINAL ARRAY JOIN finding;

-- A group stores each distinct message once, with the places where its calls have it.
CREATE VIEW message_rows AS SELECT {arrays of message} FROM units FINAL ARRAY JOIN message;

CREATE VIEW messages AS
SELECT {columns of messages} FROM message_rows ARRAY JOIN {lists of message}, positions AS position;

-- What each trace adds to a run or a conversation.
CREATE VIEW share_rows AS SELECT key, {arrays of share} FROM units FINAL ARRAY JOIN share;

CREATE VIEW thread_rows AS SELECT kind, id, {summaries of share} FROM share_rows AS s GROUP BY kind, id;

CREATE VIEW conversations AS SELECT {columns of conversations} FROM thread_rows WHERE kind = 'conversation';

CREATE VIEW parent_rows AS
SELECT id, assumeNotNull(min(parent_run_id)) AS parent FROM share_rows WHERE parent_run_id != id GROUP BY id;

CREATE VIEW runs AS
-- Walks down from the runs whose parent has none, so a cycle is never entered and has no root.
WITH RECURSIVE roots AS (
    SELECT id AS run, parent AS root FROM parent_rows WHERE parent NOT IN (SELECT id FROM parent_rows)
    UNION ALL
    SELECT id, root FROM parent_rows JOIN roots ON parent = run
)
SELECT {columns of runs}
FROM thread_rows LEFT JOIN roots ON id = run
WHERE kind = 'run';

-- The tables of the OpenTelemetry Collector's ClickHouse exporter, for dashboards that were made for them.

CREATE VIEW otel_traces AS
SELECT
    fromUnixTimestamp64Nano(toInt64(start_nanos), 'UTC') AS Timestamp,
    trace_id AS TraceId,
    span_id AS SpanId,
    coalesce(parent_span_id, '') AS ParentSpanId,
    trace_state AS TraceState,
    name AS SpanName,
    initcap(kind) AS SpanKind,
    coalesce(service_name, '') AS ServiceName,
    JSONExtract(toString(resource), 'Map(String, String)') AS ResourceAttributes,
    coalesce(scope_name, '') AS ScopeName,
    scope_version AS ScopeVersion,
    JSONExtract(attributes, 'Map(String, String)') AS SpanAttributes,
    if(start_nanos != 0 AND time >= start_nanos, toUInt64(time - start_nanos), 0) AS Duration,
    initcap(status) AS StatusCode,
    coalesce(status_message, '') AS StatusMessage,
    arrayMap(nanos -> fromUnixTimestamp64Nano(toInt64(nanos), 'UTC'), event_nanos) AS `Events.Timestamp`,
    arrayMap(it -> JSONExtractString(it, 'name'), JSONExtractArrayRaw(events)) AS `Events.Name`,
    arrayMap(it -> JSONExtract(it, 'attributes', 'Map(String, String)'), JSONExtractArrayRaw(events))
        AS `Events.Attributes`,
    arrayMap(it -> JSONExtractString(it, 'trace_id'), JSONExtractArrayRaw(links)) AS `Links.TraceId`,
    arrayMap(it -> JSONExtractString(it, 'span_id'), JSONExtractArrayRaw(links)) AS `Links.SpanId`,
    link_states AS `Links.TraceState`,
    arrayMap(it -> JSONExtract(it, 'attributes', 'Map(String, String)'), JSONExtractArrayRaw(links))
        AS `Links.Attributes`
FROM span_rows;

CREATE VIEW otel_traces_trace_id_ts AS
SELECT TraceId, toDateTime(min(Timestamp)) AS Start, toDateTime(max(Timestamp)) AS End
FROM otel_traces GROUP BY TraceId;

CREATE VIEW otel_logs AS
SELECT
    fromUnixTimestamp64Nano(toInt64(time), 'UTC') AS Timestamp,
    toDateTime(Timestamp) AS TimestampTime,
    coalesce(trace_id, '') AS TraceId,
    coalesce(span_id, '') AS SpanId,
    toUInt8(flags) AS TraceFlags,
    severity_text AS SeverityText,
    toUInt8(severity_number) AS SeverityNumber,
    coalesce(service_name, '') AS ServiceName,
    coalesce(body, '') AS Body,
    resource_schema_url AS ResourceSchemaUrl,
    JSONExtract(toString(resource), 'Map(String, String)') AS ResourceAttributes,
    scope_schema_url AS ScopeSchemaUrl,
    coalesce(scope_name, '') AS ScopeName,
    scope_version AS ScopeVersion,
    JSONExtract(toString(scope_attributes), 'Map(String, String)') AS ScopeAttributes,
    JSONExtract(attributes, 'Map(String, String)') AS LogAttributes,
    coalesce(event_name, '') AS EventName
FROM raw_logs FINAL;
