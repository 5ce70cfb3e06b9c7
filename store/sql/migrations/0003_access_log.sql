-- Who asked for what. Its text was redacted before it came here.

CREATE TABLE store.accesses (
    time TIMESTAMPTZ NOT NULL,
    who VARCHAR NOT NULL,
    action VARCHAR NOT NULL,
    what VARCHAR NOT NULL,
    outcome VARCHAR NOT NULL,
    error VARCHAR,
    duration_ms DOUBLE
);
