//! Forgetting traces, conversations and users.

use std::borrow::Cow;

use duckdb::Connection;
use foldhash::HashSet;
use serde_json::json;
use spanbook_analysis::Subject;
use spanbook_otlp::{Signal, TraceId};
use spanbook_schema::{
    Error,
    removal::{Forget, Forgotten, Names},
};

use super::{
    accesses, audit_references,
    choice::{self, DeletionSet, Needs},
    mentions::{candidates, for_each_record, naming},
    step, sweep,
};
use crate::{
    Core, Store, copy,
    error::{Result, StoreError},
    select::{self, IN_LIST},
};

impl Store {
    /// Removes all that was acknowledged before the call and matches, and then erases it from the files.
    /// `elsewhere` is what the same request removed from a warehouse.
    pub async fn forget(&self, mut request: Forget, elsewhere: Names) -> Result<Forgotten, Error> {
        request.validate()?;
        request.trace_ids.extend(&elsewhere.trace_ids);
        request.conversation_ids.extend_from_slice(&elsewhere.conversation_ids);
        self.catch_up().await?;
        self.commit_access_log().await?;
        self.blocking_in_turn(move |core| forget(core, &request, &elsewhere)).await
    }
}

fn forget(core: &Core, request: &Forget, elsewhere: &Names) -> Result<Forgotten> {
    let _turn = core.removals.turn.lock();
    let (wholes, whole_conversations) = core.database.read(|connection| choose(connection, request))?;
    let subjects: Vec<String> = whole_conversations.into_iter().chain(request.user_ids.clone()).collect();
    let (conversations, mut forgotten) = core.database.read(|connection| {
        let mut traces: HashSet<TraceId> = wholes.iter().filter_map(|whole| whole[0].trace_id).collect();
        traces.extend(&request.trace_ids);
        let conversations = conversations_of(connection, &traces, &request.user_ids)?;
        let runs =
            format!("SELECT DISTINCT run_id FROM store.run_shares WHERE {}", choice::in_traces(&traces));
        let mut names: HashSet<String> = select::column(connection, &runs, [])?.into_iter().collect();
        names.extend(subjects.iter().chain(&elsewhere.run_ids).cloned());
        let forgotten = Forgotten {
            removed: Needs::load(connection)?.count(&wholes),
            audit_references: audit_references::find(connection, &traces, &names)?,
            ..Forgotten::default()
        };
        Ok((conversations, forgotten))
    })?;
    if request.dry_run {
        return Ok(forgotten);
    }
    if !wholes.is_empty() || !elsewhere.trace_ids.is_empty() || !elsewhere.conversation_ids.is_empty() {
        let traces =
            wholes.iter().filter_map(|whole| whole[0].trace_id).chain(elsewhere.trace_ids.iter().copied());
        let traces = traces.map(|id| id.to_string());
        let ids: Vec<String> = traces.chain(subjects).collect();
        core.database.write(|connection| accesses::strike_out(connection, &ids))?;
    }
    step::steps(&wholes).try_for_each(|wholes| step::delete(core, wholes, |_| Ok(())))?;
    sweep::run_if_due(core)?;

    let (holds_deleted_bytes, upstreams) = core.database.read(|connection| {
        let remaining = format!(
            "SELECT DISTINCT conversation_id FROM store.conversation_shares WHERE conversation_id {IN_LIST} ORDER BY 1"
        );
        forgotten.remaining_conversations = select::column(connection, &remaining, [json!(conversations).to_string()])?;
        let upstreams = "SELECT DISTINCT upstream FROM store.lanes WHERE cursor > start AND upstream IS DISTINCT FROM ? ORDER BY 1";
        Ok((super::holds_deleted_bytes(connection)?, select::column::<String>(connection, upstreams, [&elsewhere.upstream])?))
    })?;
    let not_erased = match (holds_deleted_bytes, request.quick) {
        (false, _) => None,
        (true, true) => Some("a quick forget does not rewrite it".to_owned()),
        (true, false) => copy::rewrite(core).err().map(|error| format!("it could not be rewritten: {error}")),
    };
    forgotten.is_erased = not_erased.is_none();
    forgotten.remains.extend(not_erased.map(|why| {
        format!(
            "No query can reach the deleted records, but their bytes may stay in the store's file for any \
             length of time, because {why}. The next forget that is not quick erases them."
        )
    }));
    if !wholes.is_empty() {
        if !upstreams.is_empty() {
            forgotten.remains.push(format!("What was already sent stays with: {}.", upstreams.join(", ")));
        }
        let elsewhere = "Backups and exports keep their copies until you delete them, and the disk keeps \
            freed blocks until the file system reuses them. The access log keeps this request, and earlier \
            queries with the ids struck out.";
        forgotten.remains.push(elsewhere.to_owned());
    }
    Ok(forgotten)
}

/// The records that go, and the conversations that go whole. What names a user comes last, so that a forget
/// that is cut short finds the rest when it is repeated.
fn choose(connection: &Connection, request: &Forget) -> Result<(Vec<DeletionSet>, Vec<String>)> {
    let of_users = naming(connection, Subject::User, &request.user_ids)?;
    let mut traces = traces_shown_with(connection, "user_id", &request.user_ids)?;
    traces.extend(of_users.iter().filter_map(|entry| entry.trace_id));
    let mut conversations = request.conversation_ids.clone();
    if !request.user_ids.is_empty() {
        let theirs = conversations_of(connection, &traces, &request.user_ids)?;
        conversations.extend(without_other_users(connection, theirs, &request.user_ids)?);
    }
    let names_user: HashSet<u64> = of_users.iter().map(|entry| entry.seq).collect();

    let mut entries = naming(connection, Subject::Conversation, &conversations)?;
    traces.extend(entries.iter().filter_map(|entry| entry.trace_id));
    traces.extend(traces_shown_with(connection, "conversation_id", &conversations)?);
    traces.extend(&request.trace_ids);
    entries.extend(of_users);
    for signal in [Signal::Traces, Signal::Logs] {
        entries.extend(choice::entries(connection, signal, &choice::in_traces(&traces))?);
    }
    let mut wholes = choice::into_wholes(entries);
    wholes.sort_by_cached_key(|whole| whole.iter().any(|entry| names_user.contains(&entry.seq)));
    Ok((wholes, conversations))
}

/// The traces that the views show with one of `ids` in `column`, by whatever rule.
fn traces_shown_with(connection: &Connection, column: &str, ids: &[String]) -> Result<HashSet<TraceId>> {
    let from = |table| {
        format!("SELECT trace_id FROM store.{table} WHERE trace_id IS NOT NULL AND {column} {IN_LIST}")
    };
    let sql = ["traces", "conversation_shares", "run_shares"].map(from).join(" UNION ");
    let found: Vec<String> = select::column(connection, &sql, [json!(ids).to_string()])?;
    found.iter().map(|id| id.parse().map_err(StoreError::damaged)).collect()
}

fn conversations_of(
    connection: &Connection,
    traces: &HashSet<TraceId>,
    users: &[String],
) -> Result<Vec<String>> {
    let in_traces = choice::in_traces(traces);
    let sql = format!(
        "SELECT DISTINCT conversation_id FROM store.conversation_shares WHERE {in_traces} OR user_id {IN_LIST}"
    );
    select::column(connection, &sql, [json!(users).to_string()])
}

/// A conversation that several people share does not go with one of them.
fn without_other_users(
    connection: &Connection,
    mut conversations: Vec<String>,
    users: &[String],
) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT DISTINCT conversation_id, user_id FROM store.conversation_shares WHERE user_id IS NOT NULL AND conversation_id {IN_LIST}"
    );
    let mut shared = HashSet::<String>::default();
    select::for_each(connection, &sql, [json!(conversations).to_string()], |row| {
        if !users.contains(&row.get(1)?) {
            shared.insert(row.get(0)?);
        }
        Ok(())
    })?;
    // The views show one user for all the untraced records of a conversation, so those are read too.
    let candidates = candidates(connection, Subject::Conversation, &conversations)?;
    for_each_record(connection, &candidates, |_, batch, index| {
        let named = Subject::User.ids_on(batch, index);
        if !named.is_empty() && !named.iter().any(|id| users.iter().any(|user| user == id)) {
            shared.extend(Subject::Conversation.ids_on(batch, index).into_iter().map(Cow::into_owned));
        }
    })?;
    conversations.retain(|id| !shared.contains(id));
    Ok(conversations)
}
