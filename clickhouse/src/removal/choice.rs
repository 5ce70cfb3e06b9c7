//! The searches by which a request to forget chooses its records, and the order in which they are deleted.

use std::{fmt::Display, sync::Arc};

use foldhash::{HashMap, HashSet};
use spanbook_analysis::{ForgetChoice, ForgetSearch, Mention, Observer, Settings, Subject};
use spanbook_otlp::{Signal, TraceId};
use spanbook_schema::{Error, outbox::Stored, query::ThreadKind, removal::Forget};

use crate::{
    Result, blocking,
    connection::Connection,
    raw::{self, Loader, RecordKey},
    sql,
};

pub(super) struct Choice {
    pub(super) traces: HashSet<TraceId>,
    pub(super) conversations: Vec<String>,
    /// The records to delete, indexed by [`Stage`].
    pub(super) records: [Vec<RecordKey>; 3],
}

/// Records are deleted in this order, so that a forget that is cut short finds the rest when it is repeated.
#[derive(Clone, Copy)]
enum Stage {
    Other,
    InTraceOfUser,
    NamesUser,
}

pub(super) async fn choose(connection: &Connection, settings: &Settings, request: &Forget) -> Result<Choice> {
    let ForgetChoice {
        traces,
        traces_of_users,
        conversations,
        records_naming_conversations,
        records_naming_users,
    } = spanbook_analysis::choose_to_forget(&Search { connection, settings }, request).await?;
    let by_stage = [
        (Stage::Other, records_naming_conversations),
        (Stage::Other, records_of_traces(connection, &traces).await?),
        (Stage::InTraceOfUser, records_of_traces(connection, &traces_of_users).await?),
        (Stage::NamesUser, records_naming_users),
    ];
    // A record that is in several lists keeps the latest of its stages.
    let mut stages: HashMap<RecordKey, Stage> = HashMap::default();
    for (stage, keys) in by_stage {
        stages.extend(keys.into_iter().map(|key| (key, stage)));
    }
    let mut records = [const { Vec::new() }; 3];
    for (key, stage) in stages {
        records[stage as usize].push(key);
    }
    Ok(Choice { traces, conversations, records })
}

async fn records_of_traces(connection: &Connection, traces: &HashSet<TraceId>) -> Result<Vec<RecordKey>> {
    let mut records = Vec::new();
    if !traces.is_empty() {
        for signal in [Signal::Traces, Signal::Logs] {
            let found = raw::list(connection, signal, &is_among("trace_id", traces)).await?;
            records.extend(found.into_iter().map(|record| record.key));
        }
    }
    Ok(records)
}

/// A condition that a text column is one of `values`.
pub(super) fn is_among(column: &str, values: impl IntoIterator<Item = impl Display>) -> String {
    format!("{column} IN (SELECT arrayJoin({}))", sql::texts(values))
}

/// The ids of the runs, or of the conversations, of these traces and users.
pub(super) async fn threads_of(
    connection: &Connection,
    kind: ThreadKind,
    traces: &HashSet<TraceId>,
    users: &[String],
) -> Result<Vec<String>> {
    let is_theirs = format!("{} OR {}", is_among("trace_id", traces), is_among("user_id", users));
    let sql = format!("SELECT DISTINCT id FROM share_rows WHERE kind = '{}' AND ({is_theirs})", kind.name());
    connection.fetch(&sql).await
}

struct Search<'c> {
    connection: &'c Connection,
    settings: &'c Settings,
}

impl ForgetSearch for Search<'_> {
    type RecordId = RecordKey;
    type Error = Error;

    async fn mentions(&self, subject: Subject, ids: &[String]) -> Result<Vec<Mention<RecordKey>>> {
        let mut loader = Loader::new(self.connection, candidates(self.connection, ids).await?);
        let ids: Arc<HashSet<String>> = Arc::new(ids.iter().cloned().collect());
        let mut mentions = Vec::new();
        while let Some(part) = loader.next().await? {
            let (ids, observer) = (Arc::clone(&ids), Observer::new(self.settings));
            mentions.extend(blocking(move || mentions_in(&part.decode(), subject, &ids, observer)).await?);
        }
        Ok(mentions)
    }

    async fn traces_shown_with(&self, subject: Subject, ids: &[String]) -> Result<HashSet<TraceId>> {
        let has_id = is_among(subject.column(), ids);
        let select_from = |view| format!("SELECT coalesce(trace_id, '') FROM {view} WHERE {has_id}");
        let sql = ["traces", "share_rows"].map(select_from).join(" UNION DISTINCT ");
        let found: Vec<String> = self.connection.fetch(&sql).await?;
        Ok(found.iter().filter_map(|id| id.parse().ok()).collect())
    }

    async fn conversations_of(&self, traces: &HashSet<TraceId>, users: &[String]) -> Result<Vec<String>> {
        threads_of(self.connection, ThreadKind::Conversation, traces, users).await
    }

    async fn conversations_with_other_users(
        &self,
        conversations: &[String],
        users: &[String],
    ) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT DISTINCT id FROM share_rows WHERE kind = 'conversation' AND {} AND user_id IS NOT NULL AND NOT {}",
            is_among("id", conversations),
            is_among("user_id", users)
        );
        self.connection.fetch(&sql).await
    }
}

/// The records whose stored text may hold one of `ids`, so that the others need not be decoded.
async fn candidates(connection: &Connection, ids: &[String]) -> Result<Vec<RecordKey>> {
    /// `multiSearchAny` takes no more than this.
    const IDS_PER_SCAN: usize = 255;
    let mut candidates = Vec::new();
    for ids in ids.chunks(IDS_PER_SCAN) {
        let needles = sql::texts(ids.iter().map(|id| Subject::unescaped_part(id)));
        // An id that was sent as a number is text only in the JSON columns.
        for (signal, json) in
            Signal::ALL.into_iter().zip(["events, links", "coalesce(body, '')", "exemplars"])
        {
            let may_hold = format!("multiSearchAny(concat(origin, resource, attributes, {json}), {needles})");
            let found = raw::list(connection, signal, &may_hold).await?;
            candidates.extend(found.into_iter().map(|record| record.key));
        }
    }
    Ok(candidates)
}

fn mentions_in(
    stored: &Stored,
    subject: Subject,
    ids: &HashSet<String>,
    mut observer: Observer,
) -> Vec<Mention<RecordKey>> {
    let mut mentions = Vec::new();
    for (index, digest) in stored.digests.iter().enumerate() {
        let key = RecordKey::of(&stored.batch, index, *digest);
        mentions.extend(Mention::read(key, (&stored.batch, index), subject, ids, &mut observer));
    }
    mentions
}
