//! Which records a request to forget means.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use spanbook_analysis::Subject;
use spanbook_otlp::{Batch, Signal, TraceId};
use spanbook_schema::removal::Forget;

use crate::{
    Result, blocking,
    connection::Connection,
    raw::{self, Loader, RecordKey},
    sql,
};

pub(super) struct Choice {
    pub(super) traces: HashSet<TraceId>,
    pub(super) conversations: Vec<String>,
    /// In the order of deletion: others, those in the users' traces, and those that name the users. So a
    /// forget that is cut short finds the rest when it is repeated.
    pub(super) records: [Vec<RecordKey>; 3],
}

/// A record with the ids that it carries, itself or on its resource.
struct Mention {
    key: RecordKey,
    trace_id: Option<TraceId>,
    users: Vec<String>,
    conversations: Vec<String>,
}

pub(super) async fn choose(connection: &Connection, request: &Forget) -> Result<Choice> {
    let users = &request.user_ids;
    let mut mentions = naming(connection, Subject::User, users).await?;
    let mut traces = traces_shown_with(connection, "user_id", users).await?;
    traces.extend(mentions.iter().filter_map(|mention| mention.trace_id));
    let (naming_users, traces_of_users) = (mentions.len(), traces.clone());
    let mut conversations = request.conversation_ids.clone();
    if !users.is_empty() {
        let theirs = threads_of(connection, "conversation", &traces, users).await?;
        conversations.extend(without_other_users(connection, theirs, users).await?);
    }
    mentions.extend(naming(connection, Subject::Conversation, &conversations).await?);
    traces.extend(mentions.iter().filter_map(|mention| mention.trace_id));
    traces.extend(traces_shown_with(connection, "conversation_id", &conversations).await?);
    traces.extend(&request.trace_ids);

    let mut turns: HashMap<RecordKey, usize> = mentions.iter().map(|mention| (mention.key, 0)).collect();
    for (turn, traces) in [&traces, &traces_of_users].into_iter().enumerate() {
        for signal in [Signal::Traces, Signal::Logs].into_iter().filter(|_| !traces.is_empty()) {
            let of_traces = raw::keys(connection, signal, &is_among("trace_id", traces)).await?;
            turns.extend(of_traces.into_iter().map(|(key, _)| (key, turn)));
        }
    }
    turns.extend(mentions[..naming_users].iter().map(|mention| (mention.key, 2)));
    let mut records = [const { Vec::new() }; 3];
    turns.into_iter().for_each(|(key, turn)| records[turn].push(key));
    Ok(Choice { traces, conversations, records })
}

pub(super) fn is_among(column: &str, values: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    format!("{column} IN (SELECT arrayJoin({}))", sql::texts(values))
}

/// The runs or conversations of these traces and users.
pub(super) async fn threads_of(
    connection: &Connection,
    kind: &str,
    traces: &HashSet<TraceId>,
    users: &[String],
) -> Result<Vec<String>> {
    let theirs = format!("{} OR {}", is_among("trace_id", traces), is_among("user_id", users));
    connection
        .fetch(&format!("SELECT DISTINCT id FROM share_rows WHERE kind = '{kind}' AND ({theirs})"))
        .await
}

/// The traces that the views show with one of `ids` in `column`, by whatever rule.
async fn traces_shown_with(
    connection: &Connection,
    column: &str,
    ids: &[String],
) -> Result<HashSet<TraceId>> {
    let from = |view| format!("SELECT coalesce(trace_id, '') FROM {view} WHERE {}", is_among(column, ids));
    let found: Vec<String> =
        connection.fetch(&["traces", "share_rows"].map(from).join(" UNION DISTINCT ")).await?;
    Ok(found.iter().filter_map(|id| id.parse().ok()).collect())
}

/// A conversation that several people share does not go with one of them.
async fn without_other_users(
    connection: &Connection,
    mut conversations: Vec<String>,
    users: &[String],
) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT DISTINCT id FROM share_rows WHERE kind = 'conversation' AND {} AND user_id IS NOT NULL AND NOT {}",
        is_among("id", &conversations),
        is_among("user_id", users)
    );
    let mut shared: HashSet<String> = connection.fetch(&sql).await?.into_iter().collect();
    // The views show one user for all the untraced records of a conversation, so those are read too.
    for mention in naming(connection, Subject::Conversation, &conversations).await? {
        if !mention.users.is_empty() && !mention.users.iter().any(|user| users.contains(user)) {
            shared.extend(mention.conversations);
        }
    }
    conversations.retain(|id| !shared.contains(id));
    Ok(conversations)
}

/// The records that carry one of `ids`, whether or not analysis made anything of it.
async fn naming(connection: &Connection, subject: Subject, ids: &[String]) -> Result<Vec<Mention>> {
    /// As many as `multiSearchAny` takes.
    const IDS_PER_SCAN: usize = 255;
    let mut candidates = Vec::new();
    for ids in ids.chunks(IDS_PER_SCAN) {
        let needles = sql::texts(ids.iter().map(|id| Subject::unescaped_part(id)));
        // An id that was sent as a number is text only in the JSON.
        for (signal, json) in Signal::ALL.into_iter().zip(["events, links", "''", "exemplars"]) {
            let may_hold = format!("multiSearchAny(concat(origin, resource, attributes, {json}), {needles})");
            candidates
                .extend(raw::keys(connection, signal, &may_hold).await?.into_iter().map(|(key, _)| key));
        }
    }
    let (mut loader, mut mentions) = (Loader::new(connection, candidates), Vec::new());
    while let Some(part) = loader.next().await? {
        let mut found: Vec<Mention> = blocking(|| {
            let stored = part.decode();
            let each = stored.digests.iter().enumerate();
            each.map(|(index, digest)| Mention::of(&stored.batch, index, *digest)).collect()
        })
        .await?;
        found.retain(|mention| mention.ids(subject).iter().any(|id| ids.contains(id)));
        mentions.append(&mut found);
    }
    Ok(mentions)
}

impl Mention {
    fn of(batch: &Batch, index: usize, digest: u64) -> Self {
        let ids = |subject: Subject| subject.ids_on(batch, index).into_iter().map(Cow::into_owned).collect();
        let trace_id = match batch {
            Batch::Spans(spans) => Some(spans[index].trace_id()),
            Batch::Logs(logs) => logs[index].trace_id(),
            Batch::Points(_) => None,
        };
        let (users, conversations) = (ids(Subject::User), ids(Subject::Conversation));
        Self { key: RecordKey::of(batch, index, digest), trace_id, users, conversations }
    }

    fn ids(&self, subject: Subject) -> &[String] {
        match subject {
            Subject::User => &self.users,
            Subject::Conversation => &self.conversations,
        }
    }
}
