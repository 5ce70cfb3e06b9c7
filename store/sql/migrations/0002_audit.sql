-- The decision audit. Rows are only ever added: retention and `forget` leave both tables alone.

CREATE TABLE store.audit_log (
    seq UBIGINT NOT NULL,
    kind VARCHAR NOT NULL, -- event, refused_event, gate, refused_gate, review or release
    key VARCHAR NOT NULL,
    decision_id VARCHAR,
    written_by VARCHAR,
    recorded_at TIMESTAMPTZ NOT NULL,
    body VARCHAR NOT NULL USING COMPRESSION zstd, -- JSON, as sent but for redaction and defaults
    previous_hash VARCHAR NOT NULL,
    hash VARCHAR NOT NULL
);

-- One for each entry, so that a removed entry is missed by its decision, even at the end of the log.
CREATE TABLE store.audit_stubs (
    seq UBIGINT NOT NULL,
    kind VARCHAR NOT NULL,
    decision_id VARCHAR,
    hash VARCHAR NOT NULL
);
