//! How a trace, a run or a conversation went, in a few values.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    column::{Field, Getter::*, Source, Summary::*, Variety::*, ViewColumn, field},
    meanings,
};
use crate::named_enum;

named_enum! {
    Outcome {
        Ok = "ok",
        Recovered = "recovered",
        Failed = "failed",
        Waiting = "waiting",
        Running = "running",
        Stalled = "stalled",
    }
}

impl Outcome {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Ok | Self::Recovered | Self::Failed)
    }
}

/// In declared SQL, this stands for the time before which a run must have fallen quiet to be stalled now.
pub const STALLED_BEFORE: &str = "{stalled_before}";
/// In declared SQL, this stands for the condition that the shares are those of a run.
pub const IS_RUN: &str = "{is_run}";

/// `[runs] stalled_after` as a number that no store's clock overflows on.
pub fn stalled_after_micros(stalled_after: Duration) -> i64 {
    const FIFTY_YEARS: Duration = Duration::from_secs(50 * 365 * 86_400);
    stalled_after.min(FIFTY_YEARS).as_micros() as i64
}

/// An older server sends none of these fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Synopsis {
    pub outcome: Option<Outcome>,
    /// What the root cause said.
    pub error: Option<String>,
    /// The first question.
    pub input: Option<Arc<str>>,
    /// The final answer.
    pub output: Option<Arc<str>>,
    /// The time in which a model or a tool was working.
    pub active_ms: Option<f64>,
    pub version: Option<String>,
    pub environment: Option<String>,
}

impl Synopsis {
    /// `input` and `output` are cut to this length.
    pub const TEXT_CHARS: usize = 2000;
}

pub(super) const FIELDS: &[Field<Synopsis>] = &[
    field(
        "last_outcome",
        OptionalText(Few, |it: &Synopsis| it.outcome.map(Outcome::name)),
        "The outcome as of the last record, so never `stalled`.",
    )
    .hidden(),
    field("error", OptionalText(Many, |it: &Synopsis| it.error.as_deref()), meanings::ERROR),
    field(
        "input",
        OptionalPayload(|it: &Synopsis| it.input.as_deref()),
        "The first question, cut to 2,000 characters.",
    )
    .summary(Earliest),
    field(
        "output",
        OptionalPayload(|it: &Synopsis| it.output.as_deref()),
        "The final answer, cut to 2,000 characters.",
    )
    .summary(Latest),
    field(
        "active_ms",
        OptionalFloat(|it: &Synopsis| it.active_ms),
        "The time in which a model or a tool was working, without waits for a person.",
    )
    .summary(Sum),
    field("version", OptionalText(Few, |it: &Synopsis| it.version.as_deref()), meanings::VERSION)
        .summary(Latest),
    field("environment", OptionalText(Few, |it: &Synopsis| it.environment.as_deref()), meanings::ENVIRONMENT)
        .summary(Latest),
];

/// A trace's outcome at the time of the query.
pub const OUTCOME_OF_TRACE: &str =
    "if(last_outcome = 'running' AND coalesce(last_time < {stalled_before}, true), 'stalled', last_outcome)";

pub(super) const COMPUTED_FOR_TRACES: &[ViewColumn] = &[ViewColumn {
    name: "outcome",
    source: Source::Expression { duckdb: OUTCOME_OF_TRACE, clickhouse: "outcome" },
    meaning: "`ok`, `recovered` (something failed, but not the root), `failed`, `waiting`, `running`, or `stalled` \
              (no root, and quiet for `[runs] stalled_after`).",
}];

/// The value that the deciding share has: the last among those with the best evidence.
macro_rules! of_last_share {
    ($value:literal) => {
        concat!("argMax(", $value, ", (s.outcome_evidence, s.last_time, s.last_outcome, s.error))")
    };
}

/// A session without spans has no root, so it is over once it is quiet. A run is one piece of work, so a failure
/// in an earlier trace still shows. Each turn of a conversation stands by itself.
const OUTCOME_OF_SHARES: &str = concat!(
    "CASE WHEN sum(s.span_count) = 0 AND max(s.last_time) >= {stalled_before} THEN 'running'
          WHEN sum(s.span_count) > 0 AND ",
    of_last_share!("coalesce(s.last_outcome, 'running')"),
    " = 'running'
              THEN if(coalesce(max(s.last_time) < {stalled_before}, true), 'stalled', 'running')
          WHEN {is_run} AND count(s.error) > 0 AND ",
    of_last_share!("s.last_outcome"),
    " = 'ok' THEN 'recovered'
          ELSE ",
    of_last_share!("s.last_outcome"),
    " END"
);

const ERROR_OF_SHARES: &str = concat!(
    "if({is_run}, argMax(s.error, (s.last_time, s.error)), nullif(",
    of_last_share!("coalesce(s.error, '')"),
    ", ''))"
);

pub(super) const COMPUTED_FOR_SHARES: &[ViewColumn] = &[
    ViewColumn {
        name: "outcome",
        source: Source::Aggregate { duckdb: OUTCOME_OF_SHARES, clickhouse: OUTCOME_OF_SHARES },
        meaning: "As in `traces`, for its last trace or turn. A session that sends only logs is `running` until it \
                  is quiet, and never stalls.",
    },
    ViewColumn {
        name: "error",
        source: Source::Aggregate { duckdb: ERROR_OF_SHARES, clickhouse: ERROR_OF_SHARES },
        meaning: meanings::ERROR,
    },
];
