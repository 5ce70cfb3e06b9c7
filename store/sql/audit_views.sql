-- The decision audit. No verdict is stored: spanbook_decision runs the same rules as the report, on the
-- log as it is now. Casts are lenient so that a log that was tampered with can still be looked at.

CREATE MACRO spanbook_field(body, name) AS TRY_CAST(body AS JSON) ->> name;

CREATE VIEW decision_events AS
WITH events AS (
    SELECT *, TRY_CAST(body AS JSON) AS event FROM store.audit_log WHERE kind = 'event'
), plans AS (
    SELECT decision_id, arg_min(event, seq) AS plan
    FROM events
    WHERE (event ->> 'event_type') = 'plan_created'
    GROUP BY decision_id
)
SELECT
    seq, key AS event_id, decision_id,
    coalesce(event ->> 'run_id', plan ->> 'run_id') AS run_id,
    coalesce(event ->> 'attempt_id', plan ->> 'attempt_id') AS attempt_id,
    event ->> 'event_type' AS event_type,
    event ->> 'actor' AS actor,
    coalesce(event ->> 'source_revision', plan ->> 'source_revision') AS source_revision,
    coalesce(event ->> 'policy_version', plan ->> 'policy_version') AS policy_version,
    coalesce(event ->> 'trace_id', plan ->> 'trace_id') AS trace_id,
    coalesce(TRY_CAST(event ->> 'occurred_at' AS TIMESTAMPTZ), recorded_at) AS occurred_at,
    event -> 'detail' AS detail,
    written_by, hash,
    event ->> 'key_suffix' AS key_suffix,
    TRY_CAST(event ->> 'seq' AS UBIGINT) AS sender_seq,
    recorded_at,
    (event ->> 'source_revision') IS NULL AND plan IS NOT NULL AS inherited_revision
FROM events
LEFT JOIN plans USING (decision_id)
ORDER BY seq;

CREATE VIEW decision_conflicts AS
SELECT
    seq, key AS event_id, decision_id,
    spanbook_field(body, 'event_type') AS event_type,
    spanbook_field(body, 'actor') AS actor,
    TRY_CAST(body AS JSON) -> 'detail' AS detail,
    written_by, recorded_at
FROM store.audit_log
WHERE kind = 'refused_event';

CREATE VIEW decisions AS
SELECT decision_id, judged.*
FROM (
    SELECT decision_id, from_json(spanbook_decision(decision_id), '{
        "run_id": "VARCHAR", "attempt_id": "VARCHAR", "source_revision": "VARCHAR",
        "history_complete": "BOOLEAN", "incomplete_reasons": ["VARCHAR"], "verdict": "VARCHAR",
        "release": "BOOLEAN", "planner": "VARCHAR", "trace_id": "VARCHAR", "event_count": "BIGINT",
        "first_seq": "UBIGINT", "first_time": "TIMESTAMPTZ", "last_time": "TIMESTAMPTZ",
        "last_verdict_seq": "UBIGINT", "passed": "BOOLEAN"
    }') AS judged
    FROM (
        SELECT decision_id FROM store.audit_log WHERE kind = 'event'
        UNION
        SELECT decision_id FROM store.audit_stubs WHERE kind = 'event'
    )
    WHERE decision_id IS NOT NULL
);

CREATE VIEW audit_outcomes AS
SELECT
    run_id, attempt_id,
    CASE WHEN count(passed) > 0 THEN arg_max(coalesce(passed, false), last_verdict_seq) END AS passed
FROM decisions
WHERE attempt_id IS NOT NULL
GROUP BY run_id, attempt_id;

CREATE VIEW gate_outcomes AS
SELECT
    spanbook_field(body, 'gate_name') AS gate_name,
    spanbook_field(body, 'run_id') AS run_id,
    spanbook_field(body, 'attempt_id') AS attempt_id,
    TRY_CAST(spanbook_field(body, 'blocked') AS BOOLEAN) AS blocked,
    spanbook_field(body, 'round') AS round,
    written_by, recorded_at
FROM store.audit_log
WHERE kind = 'gate';

CREATE VIEW gate_reviews AS
SELECT
    spanbook_field(body, 'gate_name') AS gate_name,
    spanbook_field(body, 'run_id') AS run_id,
    spanbook_field(body, 'attempt_id') AS attempt_id,
    TRY_CAST(spanbook_field(body, 'real_problem') AS BOOLEAN) AS real_problem,
    spanbook_field(body, 'cause') AS cause,
    spanbook_field(body, 'actor') AS actor,
    spanbook_field(body, 'reason') AS reason,
    seq = max(seq) OVER (PARTITION BY key) AS is_latest,
    written_by, recorded_at
FROM store.audit_log
WHERE kind = 'review';

CREATE VIEW gate_disagreements AS
SELECT
    gate_name,
    count(*) AS attempts,
    count(*) FILTER (NOT blocked AND passed) AS both_passed,
    count(*) FILTER (blocked AND NOT passed) AS both_blocked,
    count(*) FILTER (blocked AND passed) AS audit_missed,
    count(*) FILTER (NOT blocked AND NOT passed) AS audit_false_block,
    count(*) FILTER (passed IS NULL) AS audit_absent
FROM gate_outcomes AS gate
LEFT JOIN audit_outcomes AS audit
    ON audit.attempt_id = gate.attempt_id AND audit.run_id IS NOT DISTINCT FROM gate.run_id
GROUP BY gate_name;

CREATE VIEW releases AS
SELECT seq, recorded.*, written_by, recorded_at
FROM (
    SELECT seq, written_by, recorded_at, from_json(spanbook_release(seq), '{
        "revision": "VARCHAR", "actor": "VARCHAR", "decision_id": "VARCHAR", "reason": "VARCHAR",
        "audited": "BOOLEAN", "unaudited_reasons": ["VARCHAR"], "occurred_at": "TIMESTAMPTZ"
    }') AS recorded
    FROM store.audit_log
    WHERE kind = 'release'
);
