//! What settled runs add to the metrics, as read from the derived tables.
//!
//! What a group added before is remembered. If it is not, as after a restart, the records that had settled by then are
//! analysed again. So counting stores nothing.

use duckdb::Connection;
use foldhash::{HashMap, HashSet};
use hashlink::LinkedHashMap;
use serde::{Deserialize, de::DeserializeOwned};
use spanbook_analysis::{
    TraceKey,
    metrics::{Counted, Work},
};
use spanbook_otlp::{Seq, TraceId};
use spanbook_schema::{
    rows::{LlmCall, Synopsis, ToolCall},
    time::Timestamp,
};

use crate::{
    Core, Settled,
    derived::StoredGroup,
    error::Result,
    raw::Seqs,
    select::{self, sorted_distinct},
    settler::{self, NewEntry},
};

const MOST_ROWS_REMEMBERED: usize = 100_000;

/// The groups that were counted last, by their first record. Each has how many of its entries were counted. A group
/// that has lost records or joined another then no longer fits what is remembered.
#[derive(Default)]
pub(super) struct CountedGroups {
    groups: LinkedHashMap<Seq, (usize, Counted)>,
    row_count: usize,
}

/// The runs that settle now.
#[derive(Default)]
struct Settling {
    traces: HashSet<TraceId>,
    /// For the entries of log records outside a trace, by their `seq`: the start of the next turn, if one has begun.
    next_turns: HashMap<Seq, Option<Timestamp>>,
}

impl CountedGroups {
    pub(super) fn gains(
        &mut self,
        core: &Core,
        connection: &Connection,
        entries: &[NewEntry],
        last_earlier_id: u64,
    ) -> Result<Vec<Work>> {
        let runs = settler::runs_of_records(core, connection, entries.iter().map(|entry| entry.seq))?;
        let (mut settling, mut keys) = (Settling::default(), Vec::new());
        for (entry, run) in entries.iter().filter_map(|entry| Some((entry, runs.get(&entry.seq)?))) {
            keys.push(run.key.clone());
            if let TraceKey::Trace(id) = run.key {
                settling.traces.insert(id);
            } else {
                let prompt = run.log.as_ref().filter(|_| entry.reason == Settled::NextTurn);
                settling.next_turns.insert(entry.seq, prompt.and_then(|prompt| prompt.start_time()));
            }
        }
        let groups = core.derived.groups_with(connection, &keys)?;
        let earlier = earlier_entries(connection, &groups, last_earlier_id)?;
        let (new, mut rows) =
            (entries.iter().map(|entry| entry.seq).collect::<HashSet<_>>(), rows_of(connection, &groups)?);

        let mut gains = Vec::new();
        for group in &groups {
            let seqs = || group.records.values().flat_map(Seqs::iter).map(|(seq, _)| seq);
            let [earlier_count, new_count] =
                [&earlier, &new].map(|entries| seqs().filter(|seq| entries.contains(seq)).count());
            let Some(first_seq) = seqs().min().filter(|_| new_count > 0) else { continue };
            let mut counted = match self.take(first_seq, earlier_count) {
                Some(counted) => counted,
                None => counted_before(core, connection, group, &earlier)?,
            };
            let next_turn = seqs()
                .filter(|seq| settling.next_turns.contains_key(seq))
                .max()
                .map(|seq| settling.next_turns[&seq]);
            let settles_now = |work: &Work| match work.trace_id {
                Some(id) => settling.traces.contains(&id),
                None => next_turn.is_some_and(|start| start.is_none() || work.start_time < start),
            };
            let of_group = group.numbers.iter().flat_map(|number| rows.remove(number).unwrap_or_default());
            let settled = of_group.filter(|work| settles_now(work) || counted.has(work)).collect();
            gains.extend(counted.gains(settled));
            self.remember(first_seq, earlier_count + new_count, counted);
        }
        Ok(gains)
    }

    fn take(&mut self, first_seq: Seq, earlier_count: usize) -> Option<Counted> {
        let (entry_count, counted) = self.groups.remove(&first_seq)?;
        self.row_count -= counted.row_count() + 1;
        // The entries of one step may be counted in several parts.
        (entry_count >= earlier_count).then_some(counted)
    }

    fn remember(&mut self, first_seq: Seq, entry_count: usize, counted: Counted) {
        while self.row_count > MOST_ROWS_REMEMBERED
            && let Some((_, (_, oldest))) = self.groups.pop_front()
        {
            self.row_count -= oldest.row_count() + 1;
        }
        self.row_count += counted.row_count() + 1;
        self.groups.insert(first_seq, (entry_count, counted));
    }
}

/// The records of `groups` that stand for an entry up to `last_id`.
fn earlier_entries(connection: &Connection, groups: &[StoredGroup], last_id: u64) -> Result<HashSet<Seq>> {
    let seqs =
        groups.iter().flat_map(|group| group.records.values()).flat_map(Seqs::iter).map(|(seq, _)| seq);
    let sql = format!(
        "SELECT seq FROM store.settled_runs WHERE id <= {last_id} AND {}",
        select::among("seq", &sorted_distinct(seqs))
    );
    Ok(select::column(connection, &sql, [])?.into_iter().collect())
}

fn counted_before(
    core: &Core,
    connection: &Connection,
    group: &StoredGroup,
    earlier: &HashSet<Seq>,
) -> Result<Counted> {
    let mut observations = Vec::new();
    for records in group.records.values() {
        let (mut settled, last_entry) =
            (records.clone(), records.iter().map(|(seq, _)| seq).filter(|seq| earlier.contains(seq)).max());
        settled.retain(|seq| Some(seq) <= last_entry);
        for part in settled.parts(512) {
            observations.extend(settler::observe(core, connection, &part)?);
        }
    }
    let mut counted = Counted::default();
    counted.gains(Work::all_in(&spanbook_analysis::analyse(&observations, &core.settings)).collect());
    Ok(counted)
}

/// The calls, tools and traces of `groups`, by `group_no`.
fn rows_of(connection: &Connection, groups: &[StoredGroup]) -> Result<HashMap<u64, Vec<Work>>> {
    #[derive(Deserialize)]
    struct Trace {
        trace_id: TraceId,
        service_name: Option<String>,
        #[serde(flatten)]
        synopsis: Synopsis,
    }
    const OF_CALLS_AND_TOOLS: &str = "spanbook_hex(span_id) AS span_id, start_time, duration_ms, is_error";
    let numbers = sorted_distinct(groups.iter().flat_map(|group| &group.numbers).copied());
    let mut rows =
        Rows { connection, among: select::among("group_no", &numbers), by_number: HashMap::default() };
    let of_calls = format!(
        "{OF_CALLS_AND_TOOLS}, provider, model, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, \
         reasoning_tokens, cost_usd, time_to_first_token_ms, dialect, is_rollup"
    );
    rows.read::<LlmCall>("llm_calls", &of_calls, Work::of_call)?;
    rows.read::<ToolCall>("tool_calls", &format!("{OF_CALLS_AND_TOOLS}, tool_name"), Work::of_tool)?;
    let of_trace = |it: &Trace| Work::of_trace(it.trace_id, it.service_name.as_deref(), &it.synopsis);
    rows.read("traces", "last_outcome AS outcome, active_ms", of_trace)?;
    Ok(rows.by_number)
}

struct Rows<'a> {
    connection: &'a Connection,
    among: String,
    by_number: HashMap<u64, Vec<Work>>,
}

impl Rows<'_> {
    fn read<T: DeserializeOwned>(
        &mut self,
        table: &str,
        columns: &str,
        as_work: fn(&T) -> Work,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Numbered<T> {
            group_no: u64,
            #[serde(flatten)]
            row: T,
        }
        let sql = format!(
            "SELECT group_no, trace_id, service_name, environment, version, {columns} FROM store.{table} WHERE {}",
            self.among
        );
        for Numbered { group_no, row } in select::rows(self.connection, &sql, [])? {
            self.by_number.entry(group_no).or_default().push(as_work(&row));
        }
        Ok(())
    }
}
