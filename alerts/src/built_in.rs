//! The built-in kinds of rule. Each is a query that both stores can answer.
//!
//! Three of them report news: a row fires for a day after the rule first saw it. Otherwise every old problem or
//! stalled trace would fire for as long as it is stored.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde_json::Value as Json;
use spanbook_schema::{named_enum, outbox::RECORDS_WAIT, time::Timestamp};
use xxhash_rust::xxh3::xxh3_64;

use crate::rows::Row;

const NEW_FOR: TimeDelta = TimeDelta::days(1);

named_enum! {
    BuiltIn {
        NewProblem = "new_problem",
        StalledRun = "stalled_run",
        UpstreamFailing = "upstream_failing",
        UnauditedRelease = "unaudited_release",
    }
}

/// The columns that tell one piece of news from another, and the one that says when it happened.
pub(crate) struct NewsColumns {
    identity: &'static [&'static str],
    time: &'static str,
}

impl BuiltIn {
    pub(crate) fn sql(self) -> String {
        match self {
            Self::NewProblem => "SELECT problem_id AS key, title, kind, service_name, state, first_seen, problem_id, example_trace_id \
                FROM problems WHERE state IN ('open', 'regressed') ORDER BY first_seen DESC"
                .to_owned(),
            Self::StalledRun => "SELECT trace_id AS key, title, service_name, last_time, trace_id, conversation_id, user_id \
                FROM traces WHERE outcome = 'stalled' ORDER BY last_time DESC"
                .to_owned(),
            Self::UpstreamFailing => format!(
                "SELECT name AS key, pending, last_error, last_success FROM deliveries \
                 WHERE is_configured AND pending > 0 AND contains(last_error, '{RECORDS_WAIT}')"
            ),
            Self::UnauditedRelease => "SELECT revision AS key, actor, unaudited_reasons, reason, decision_id, revision, recorded_at, seq \
                FROM releases QUALIFY seq = max(seq) OVER (PARTITION BY revision) AND NOT audited ORDER BY seq DESC"
                .to_owned(),
        }
    }

    /// The page for a row that names nothing with a page of its own.
    pub(crate) fn page(self) -> &'static str {
        match self {
            Self::NewProblem => "/problems",
            Self::StalledRun => "/traces?outcome=stalled",
            Self::UpstreamFailing => "/status",
            Self::UnauditedRelease => "/audit/releases?only=unaudited",
        }
    }

    pub(crate) fn news_columns(self) -> Option<NewsColumns> {
        match self {
            Self::NewProblem => Some(NewsColumns { identity: &["key", "state"], time: "first_seen" }),
            Self::StalledRun => Some(NewsColumns { identity: &["key"], time: "last_time" }),
            Self::UpstreamFailing => None,
            Self::UnauditedRelease => Some(NewsColumns { identity: &["seq"], time: "recorded_at" }),
        }
    }
}

/// When the rule first saw each row, in Unix seconds. Rows are known by a hash, so there is nothing here to forget.
type FirstSeen = BTreeMap<u64, i64>;

impl NewsColumns {
    /// Leaves the rows that are news, and returns the rule's next note. Without a note, the rule runs for the first time.
    pub(crate) fn keep_news(&self, rows: &mut Vec<Row>, note: Option<&str>, now: Timestamp) -> String {
        let (before, mut first_seen) =
            (note.and_then(|note| serde_json::from_str::<FirstSeen>(note).ok()), FirstSeen::new());
        rows.retain(|row| {
            let identity: Json = self.identity.iter().map(|column| row.value(column).clone()).collect();
            let id = xxh3_64(identity.to_string().as_bytes());
            let seen = match &before {
                Some(before) => before.get(&id).copied().unwrap_or(now.timestamp()),
                None => serde_json::from_value(row.value(self.time).clone())
                    .map_or(0, |time: Timestamp| time.min(now).timestamp()),
            };
            first_seen.insert(id, seen);
            seen > (now - NEW_FOR).timestamp()
        });
        serde_json::json!(first_seen).to_string()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_row_is_news_for_a_day_unless_it_was_old_when_the_rule_began() {
        let (columns, start) =
            (BuiltIn::StalledRun.news_columns().unwrap(), Timestamp::UNIX_EPOCH + TimeDelta::days(100));
        let mut note = None;
        let mut news = |hours: i64, ages_in_hours: &[(&str, i64)]| {
            let row = |(key, age): &(&str, i64)| {
                Row::of(json!({ "key": key, "last_time": start - TimeDelta::hours(*age) }))
            };
            let mut rows = ages_in_hours.iter().map(row).collect();
            note = Some(columns.keep_news(&mut rows, note.as_deref(), start + TimeDelta::hours(hours)));
            rows.into_iter().filter_map(|row| row.key).collect::<Vec<_>>()
        };
        let rows = [("old", 30), ("recent", 20), ("arrived late", 500)];
        assert_eq!(news(0, &rows[..2]), ["recent"]);
        assert_eq!(news(1, &rows), ["recent", "arrived late"]);
        assert_eq!(news(5, &rows), ["arrived late"]);
        assert_eq!(news(26, &rows), [""; 0]);
    }
}
