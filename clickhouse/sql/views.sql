-- The same names and columns as store/sql/views.sql. Views whose names end in `_rows` are the steps to
-- those, and are no part of the interface.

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
SELECT
    key, version,
    trace.services AS services, trace.trace_id AS trace_id, trace.root_name AS root_name,
    trace.service_name AS service_name, trace.start_time AS start_time, trace.duration_ms AS duration_ms,
    trace.span_count AS span_count, trace.error_count AS error_count, trace.llm_calls AS llm_calls,
    trace.tool_calls AS tool_calls, trace.input_tokens AS input_tokens,
    trace.output_tokens AS output_tokens, trace.cost_usd AS cost_usd,
    trace.unpriced_calls AS unpriced_calls, trace.conversation_id AS conversation_id,
    trace.run_id AS run_id, trace.user_id AS user_id, trace.history_complete AS history_complete,
    trace.incomplete_reasons AS incomplete_reasons, trace.cache_read_tokens AS cache_read_tokens,
    trace.cache_write_tokens AS cache_write_tokens, trace.reasoning_tokens AS reasoning_tokens,
    trace.has_attachment AS has_attachment
FROM units FINAL ARRAY JOIN trace;

CREATE VIEW traces AS SELECT * EXCEPT (key, version, services) FROM trace_rows;

CREATE VIEW gaps AS
SELECT
    gap.trace_id AS trace_id, gap.span_id AS span_id, gap.reason AS reason, gap.explanation AS explanation
FROM units FINAL ARRAY JOIN gap;

CREATE VIEW llm_calls AS
SELECT
    call.trace_id AS trace_id, call.span_id AS span_id, call.service_name AS service_name,
    call.start_time AS start_time, call.duration_ms AS duration_ms, call.provider AS provider,
    call.model AS model, call.input_tokens AS input_tokens, call.output_tokens AS output_tokens,
    call.cache_read_tokens AS cache_read_tokens, call.cache_write_tokens AS cache_write_tokens,
    call.reasoning_tokens AS reasoning_tokens, call.cost_usd AS cost_usd, call.is_error AS is_error,
    call.finish_reason AS finish_reason, call.conversation_id AS conversation_id, call.dialect AS dialect,
    call.is_rollup AS is_rollup, call.run_id AS run_id, call.agent_name AS agent_name
FROM units FINAL ARRAY JOIN call;

CREATE VIEW tool_calls AS
SELECT
    tool.trace_id AS trace_id, tool.span_id AS span_id, tool.service_name AS service_name,
    tool.start_time AS start_time, tool.duration_ms AS duration_ms, tool.tool_name AS tool_name,
    tool.call_id AS call_id, tool.arguments AS arguments, tool.result AS result, tool.is_error AS is_error,
    tool.conversation_id AS conversation_id, tool.run_id AS run_id
FROM units FINAL ARRAY JOIN tool;

CREATE VIEW uncounted AS
SELECT
    report.trace_id AS trace_id, report.span_id AS span_id, report.reason AS reason,
    report.counted_span_id AS counted_span_id, report.input_tokens AS input_tokens,
    report.output_tokens AS output_tokens, report.explanation AS explanation
FROM units FINAL ARRAY JOIN report;

-- A group stores each distinct message once, with the places where its calls have it.
CREATE VIEW message_rows AS
SELECT
    message.role AS role, message.text AS text, message.parts AS parts, message.has_attachment AS has_attachment,
    message.words AS words, message.trace_ids AS trace_ids, message.span_ids AS span_ids,
    message.conversation_ids AS conversation_ids, message.directions AS directions,
    message.positions AS positions, message.times AS times
FROM units FINAL ARRAY JOIN message;

CREATE VIEW messages AS
SELECT trace_id, span_id, conversation_id, direction, position, role, text, parts, has_attachment, time
FROM message_rows
ARRAY JOIN
    trace_ids AS trace_id, span_ids AS span_id, conversation_ids AS conversation_id,
    directions AS direction, positions AS position, times AS time;

CREATE VIEW finding_rows AS
SELECT
    version,
    finding.trace_id AS trace_id, finding.span_id AS span_id, finding.service_name AS service_name,
    finding.rule AS rule, finding.level AS level, finding.attribute AS attribute,
    finding.message AS message, finding.fix AS fix
FROM units FINAL ARRAY JOIN finding;

CREATE VIEW findings AS SELECT * EXCEPT (version) FROM finding_rows;

CREATE VIEW evaluations AS
SELECT
    evaluation.trace_id AS trace_id, evaluation.span_id AS span_id, evaluation.name AS name,
    evaluation.score AS score, evaluation.label AS label, evaluation.explanation AS explanation
FROM units FINAL ARRAY JOIN evaluation;

-- What each trace adds to a run or a conversation.
CREATE VIEW share_rows AS
SELECT
    key,
    share.kind AS kind, share.id AS id, share.parent_run_id AS parent_run_id,
    share.conversation_id AS conversation_id, share.status AS status, share.trace_id AS trace_id,
    share.service_name AS service_name, share.user_id AS user_id, share.first_time AS first_time,
    share.last_time AS last_time, share.span_count AS span_count, share.error_count AS error_count,
    share.incomplete_reasons AS incomplete_reasons, share.llm_calls AS llm_calls,
    share.tool_calls AS tool_calls, share.input_tokens AS input_tokens,
    share.output_tokens AS output_tokens, share.cache_read_tokens AS cache_read_tokens,
    share.cache_write_tokens AS cache_write_tokens, share.reasoning_tokens AS reasoning_tokens,
    share.cost_usd AS cost_usd, share.unpriced_calls AS unpriced_calls
FROM units FINAL ARRAY JOIN share;

-- Tokens are summed in 128 bits, since ClickHouse lets a sum wrap around.
CREATE VIEW thread_rows AS
SELECT
    kind, id,
    minIf(s.parent_run_id, s.parent_run_id != id) AS parent_run_id,
    argMin(s.conversation_id, (s.first_time, s.conversation_id)) AS conversation_id,
    if(kind = 'run', coalesce(argMax(s.status, (s.last_time, s.status)), 'running'), NULL) AS status,
    argMin(s.user_id, (s.first_time, s.user_id)) AS user_id,
    min(s.first_time) AS first_time,
    max(s.last_time) AS last_time,
    toInt64(uniqExact(s.trace_id)) AS trace_count,
    argMin(s.service_name, (s.first_time, s.service_name)) AS service_name,
    first_time AS start_time,
    (toUnixTimestamp64Micro(last_time) - toUnixTimestamp64Micro(first_time)) / 1000 AS duration_ms,
    sum(s.span_count) AS span_count,
    sum(s.error_count) AS error_count,
    sum(s.llm_calls) AS llm_calls,
    sum(s.tool_calls) AS tool_calls,
    sum(toInt128(s.input_tokens)) AS input_tokens,
    sum(toInt128(s.output_tokens)) AS output_tokens,
    sum(toInt128(s.cache_read_tokens)) AS cache_read_tokens,
    sum(toInt128(s.cache_write_tokens)) AS cache_write_tokens,
    sum(toInt128(s.reasoning_tokens)) AS reasoning_tokens,
    sum(s.cost_usd) AS cost_usd,
    sum(s.unpriced_calls) AS unpriced_calls,
    toBool(min(empty(s.incomplete_reasons))) AS history_complete,
    arraySort(groupUniqArrayArray(s.incomplete_reasons)) AS incomplete_reasons
FROM share_rows AS s
GROUP BY kind, id;

CREATE VIEW conversations AS
SELECT id AS conversation_id, * EXCEPT (kind, id, parent_run_id, conversation_id, status)
FROM thread_rows WHERE kind = 'conversation';

CREATE VIEW parent_rows AS
SELECT id, assumeNotNull(min(parent_run_id)) AS parent FROM share_rows WHERE parent_run_id != id GROUP BY id;

CREATE VIEW runs AS
-- Walks down from the runs whose parent has none, so a cycle is never entered and has no root.
WITH RECURSIVE roots AS (
    SELECT id AS run, parent AS root FROM parent_rows WHERE parent NOT IN (SELECT id FROM parent_rows)
    UNION ALL
    SELECT id, root FROM parent_rows JOIN roots ON parent = run
)
SELECT
    id AS run_id, parent_run_id, if(parent_run_id IS NULL, id, nullIf(root, '')) AS root_run_id,
    thread_rows.* EXCEPT (kind, id, parent_run_id)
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
