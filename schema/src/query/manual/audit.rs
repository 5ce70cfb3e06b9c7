//! The views of the decision audit.

use super::{Column, ViewText};

const SEQ: Column = ("seq", "Its place in the audit log, which is the only order that counts.");
const DECISION_ID: Column = ("decision_id", "The decision.");
const TRACE_ID: Column = ("trace_id", "The trace of the work that was decided on.");
const GATE_NAME: Column = ("gate_name", "The gate.");
const ACTOR: Column = ("actor", "Who did it, in the sender's words.");
const OCCURRED_AT: Column = ("occurred_at", "When it happened, by the sender's clock.");

const ATTEMPT: &[Column] = &[("run_id", "The business run."), ("attempt_id", "The attempt, within its run.")];

const WRITTEN: &[Column] = &[
    ("written_by", "The name of the token that wrote it; NULL without one."),
    ("recorded_at", "When it was stored."),
];

const EVENT: &[Column] = &[
    SEQ,
    DECISION_ID,
    ACTOR,
    ("event_id", "Its unique id."),
    (
        "event_type",
        "`plan_created`, `check_started`, `check_finished`, `verdict_issued` or `decision_invalidated`.",
    ),
    ("detail", "The event's own fields, as JSON."),
];

pub(super) const VIEWS: &[ViewText] = &[
    ViewText {
        name: "decisions",
        row: "decision",
        columns: &[
            ATTEMPT,
            &[
                DECISION_ID,
                TRACE_ID,
                ("source_revision", "The revision that its plan names."),
                (
                    "history_complete",
                    "It has its plan, an end to each started check and a last verdict, all intact. A check that never started leaves it true: `release` is the answer.",
                ),
                ("incomplete_reasons", "A list of codes, such as `no_verdict` or `invalidated`."),
                ("verdict", "The last one: `support` or `escalate`."),
                ("release", "It allows a release of the plan's revision, and of no other."),
                ("planner", "The actor of its plan."),
                ("event_count", "Its events."),
                ("first_seq", "The `seq` of its first event."),
                ("first_time", "The time of its first event."),
                ("last_time", "The time of its last event."),
                ("last_verdict_seq", "The `seq` of its last verdict."),
                ("passed", "It was releasable at its last verdict, whatever was invalidated later."),
            ],
        ],
    },
    ViewText {
        name: "decision_events",
        row: "audit event",
        columns: &[
            EVENT,
            ATTEMPT,
            WRITTEN,
            &[
                TRACE_ID,
                OCCURRED_AT,
                ("source_revision", "The revision that it is about."),
                ("inherited_revision", "It named no revision, and has the plan's."),
                ("policy_version", "The policy that was applied."),
                ("hash", "Its link in the hash chain."),
                ("key_suffix", "Tells apart the runs of one check, or several verdicts."),
                ("sender_seq", "The sender's own number for it."),
            ],
        ],
    },
    ViewText {
        name: "decision_conflicts",
        row: "event that was refused for contradicting a stored one",
        columns: &[EVENT, WRITTEN],
    },
    ViewText {
        name: "audit_outcomes",
        row: "attempt that has a decision",
        columns: &[
            ATTEMPT,
            &[("passed", "It was releasable at its last verdict; NULL with no complete history.")],
        ],
    },
    ViewText {
        name: "gate_outcomes",
        row: "gate and attempt",
        columns: &[
            ATTEMPT,
            WRITTEN,
            &[GATE_NAME, ("blocked", "The gate stopped the attempt."), ("round", "The sender's round.")],
        ],
    },
    ViewText {
        name: "gate_reviews",
        row: "review of a gate's outcome",
        columns: &[
            ATTEMPT,
            WRITTEN,
            &[
                GATE_NAME,
                ACTOR,
                ("real_problem", "The attempt did have a problem."),
                ("cause", "`policy`, `coverage`, `environment` or `unknown`."),
                ("reason", "The review in words."),
                ("is_latest", "No later review of the same outcome exists."),
            ],
        ],
    },
    ViewText {
        name: "gate_disagreements",
        row: "gate, compared with the audit",
        columns: &[&[
            GATE_NAME,
            ("attempts", "The attempts that it judged."),
            ("both_passed", "Gate and audit let it through."),
            ("both_blocked", "Both stopped it."),
            ("audit_missed", "The gate blocked and the audit passed."),
            ("audit_false_block", "The audit blocked and the gate passed."),
            ("audit_absent", "The audit had no complete history at any verdict."),
        ]],
    },
    ViewText {
        name: "releases",
        row: "release",
        columns: &[
            WRITTEN,
            &[
                SEQ,
                DECISION_ID,
                ACTOR,
                OCCURRED_AT,
                ("revision", "What was released."),
                ("reason", "Why, in the sender's words."),
                ("audited", "A decision allowed it at that moment."),
                ("unaudited_reasons", "A list of why not."),
            ],
        ],
    },
];
