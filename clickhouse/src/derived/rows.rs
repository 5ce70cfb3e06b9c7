//! Analysed groups as rows of the table `units`.

use foldhash::HashMap;
use spanbook_analysis::Analysis;
use spanbook_schema::{
    query::ThreadKind,
    rows::{IncompleteReason, Message, MessageList, RunShare, RunStatus, Share, Totals},
};

use super::{
    related::{AnalysedGroup, RecordsOfKey, RowKey, row_key_of_trace},
    words,
};
use crate::{
    block::{Block, Columns},
    raw::KeyList,
};

struct Row<'a> {
    key: RowKey,
    version: u64,
    members: &'a RecordsOfKey,
    group: &'a AnalysedGroup<'a>,
    arrivals: (u64, u64),
    /// Empty in all but the first row of a group.
    analysis: &'a Analysis,
}

/// Each group gets the next version.
pub(super) fn block(groups: &[AnalysedGroup], first_version: u64) -> Block {
    let (mut rows, nothing) = (Vec::new(), Analysis::default());
    for (version, group) in (first_version..).zip(groups) {
        let arrivals = (group.first_arrival, group.last_arrival);
        for (index, &(key, members)) in group.rows.iter().enumerate() {
            let analysis = if index == 0 { &group.analysis } else { &nothing };
            rows.push(Row { key, version, members, group, arrivals, analysis });
        }
    }
    rows.sort_unstable_by_key(|row| row.key);
    let mut block = Block::new(rows.len());
    block
        .columns(&rows)
        .add("key", |row| row.key)
        .add("version", |row| row.version)
        .add("first_arrival", |row| row.arrivals.0)
        .add("last_arrival", |row| row.arrivals.1)
        .add("relatives", Row::relatives)
        .add("superseded", |row| if row.is_first() { row.group.superseded.clone() } else { Vec::new() });
    KeyList::write(&mut block, rows.iter().map(|row| row.members.records.as_slice()));
    add_traces(&mut block, &rows);
    let analyses: Vec<&Analysis> = rows.iter().map(|row| row.analysis).collect();
    for add in [add_calls, add_tools, add_messages, add_remarks, add_shares] {
        add(&mut block, &analyses);
    }
    block
}

impl Row<'_> {
    fn is_first(&self) -> bool {
        self.key == self.group.rows[0].0
    }

    /// The first unit names the others, and they name it.
    fn relatives(&self) -> Vec<RowKey> {
        let (first, others) = self.group.rows.split_at(1);
        if self.is_first() { others } else { first }.iter().map(|(key, _)| *key).collect()
    }

    /// For each trace of the analysis, the services of its spans.
    fn services(&self) -> Vec<&[String]> {
        if self.analysis.traces.is_empty() {
            return Vec::new();
        }
        let units: HashMap<RowKey, &RecordsOfKey> = self.group.rows.iter().copied().collect();
        let of_trace = |id| Some(units.get(&row_key_of_trace(id))?.services.as_slice());
        self.analysis.traces.iter().map(|trace| of_trace(trace.trace_id).unwrap_or_default()).collect()
    }
}

fn add_traces(block: &mut Block, rows: &[Row]) {
    block.nested("trace", rows.iter().map(Row::services)).add("services", <[String]>::to_vec);
    let mut columns = block.nested("trace", rows.iter().map(|row| &row.analysis.traces));
    columns
        .add("trace_id", |it| it.trace_id)
        .add("root_name", |it| it.root_name.as_deref())
        .add("service_name", |it| it.service_name.as_deref())
        .add("start_time", |it| it.start_time)
        .add("duration_ms", |it| it.duration_ms)
        .add("span_count", |it| it.span_count)
        .add("error_count", |it| it.error_count)
        .add("conversation_id", |it| it.conversation_id.as_deref())
        .add("run_id", |it| it.run_id.as_deref())
        .add("user_id", |it| it.user_id.as_deref())
        .add("has_attachment", |it| it.has_attachment)
        .add("history_complete", |it| it.history_complete)
        .add("incomplete_reasons", |it| names(&it.incomplete_reasons));
    add_totals(&mut columns, |it| &it.totals);
}

fn add_totals<'a, R: Copy>(columns: &mut Columns<R>, totals: impl Fn(R) -> &'a Totals) {
    columns
        .add("llm_calls", |it| totals(it).llm_calls)
        .add("tool_calls", |it| totals(it).tool_calls)
        .add("input_tokens", |it| totals(it).input_tokens)
        .add("output_tokens", |it| totals(it).output_tokens)
        .add("cache_read_tokens", |it| totals(it).cache_read_tokens)
        .add("cache_write_tokens", |it| totals(it).cache_write_tokens)
        .add("reasoning_tokens", |it| totals(it).reasoning_tokens)
        .add("cost_usd", |it| totals(it).cost_usd)
        .add("unpriced_calls", |it| totals(it).unpriced_calls);
}

fn names(reasons: &[IncompleteReason]) -> Vec<&'static str> {
    reasons.iter().map(|reason| reason.name()).collect()
}

fn add_calls(block: &mut Block, analyses: &[&Analysis]) {
    block
        .nested("call", analyses.iter().map(|it| &it.llm_calls))
        .add("trace_id", |it| it.trace_id)
        .add("span_id", |it| it.span_id)
        .add("service_name", |it| it.service_name.as_deref())
        .add("start_time", |it| it.start_time)
        .add("duration_ms", |it| it.duration_ms)
        .add("provider", |it| it.provider.as_deref())
        .add("model", |it| it.model.as_deref())
        .add("input_tokens", |it| it.input_tokens)
        .add("output_tokens", |it| it.output_tokens)
        .add("cache_read_tokens", |it| it.cache_read_tokens)
        .add("cache_write_tokens", |it| it.cache_write_tokens)
        .add("reasoning_tokens", |it| it.reasoning_tokens)
        .add("cost_usd", |it| it.cost_usd)
        .add("is_error", |it| it.is_error)
        .add("finish_reason", |it| it.finish_reason.as_deref())
        .add("conversation_id", |it| it.conversation_id.as_deref())
        .add("dialect", |it| it.dialect.as_str())
        .add("is_rollup", |it| it.is_rollup)
        .add("run_id", |it| it.run_id.as_deref())
        .add("agent_name", |it| it.agent_name.as_deref());
    block
        .nested("report", analyses.iter().map(|it| &it.uncounted))
        .add("trace_id", |it| it.trace_id)
        .add("span_id", |it| it.span_id)
        .add("reason", |it| it.reason.as_str())
        .add("counted_span_id", |it| it.counted_span_id)
        .add("input_tokens", |it| it.input_tokens)
        .add("output_tokens", |it| it.output_tokens)
        .add("explanation", |it| it.explanation.as_str());
}

fn add_tools(block: &mut Block, analyses: &[&Analysis]) {
    block
        .nested("tool", analyses.iter().map(|it| &it.tool_calls))
        .add("trace_id", |it| it.trace_id)
        .add("span_id", |it| it.span_id)
        .add("service_name", |it| it.service_name.as_deref())
        .add("start_time", |it| it.start_time)
        .add("duration_ms", |it| it.duration_ms)
        .add("tool_name", |it| it.tool_name.as_deref())
        .add("call_id", |it| it.call_id.as_deref())
        .add("arguments", |it| it.arguments.as_deref())
        .add("result", |it| it.result.as_deref())
        .add("is_error", |it| it.is_error)
        .add("conversation_id", |it| it.conversation_id.as_deref())
        .add("run_id", |it| it.run_id.as_deref())
        .add("words", |it| words::of_tool([it.arguments.as_deref(), it.result.as_deref()]));
}

/// The lists that have a message, each with its position there.
type Uses<'a> = Vec<(&'a MessageList, i64)>;

fn add_messages(block: &mut Block, analyses: &[&Analysis]) {
    fn distinct<'a>(analysis: &&'a Analysis) -> HashMap<&'a Message, Uses<'a>> {
        let mut uses: HashMap<&Message, Uses> = HashMap::default();
        for list in &analysis.messages {
            (0..)
                .zip(&list.messages)
                .for_each(|(at, message)| uses.entry(message).or_default().push((list, at)));
        }
        uses
    }
    fn each<'a, T>(uses: &Uses<'a>, value: impl Fn(&'a MessageList) -> T) -> Vec<T> {
        uses.iter().map(|(list, _)| value(list)).collect()
    }
    let messages: Vec<_> = analyses.iter().map(distinct).collect();
    block
        .nested("message", &messages)
        .add("role", |(it, _)| it.role.as_deref())
        .add("text", |(it, _)| Message::text_of(&it.parts))
        .add("parts", |(it, _)| it.parts.as_str())
        .add("has_attachment", |(it, _)| it.has_attachment)
        .add("words", |(it, _)| words::of_message(&it.parts))
        .add("trace_ids", |(_, uses)| each(uses, |list| list.trace_id))
        .add("span_ids", |(_, uses)| each(uses, |list| list.span_id))
        .add("conversation_ids", |(_, uses)| each(uses, |list| list.conversation_id.as_deref()))
        .add("directions", |(_, uses)| each(uses, |list| list.direction.name()))
        .add("times", |(_, uses)| each(uses, |list| list.time))
        .add("positions", |(_, uses)| Vec::from_iter(uses.iter().map(|(_, position)| *position)));
}

fn add_remarks(block: &mut Block, analyses: &[&Analysis]) {
    block
        .nested("gap", analyses.iter().map(|it| &it.gaps))
        .add("trace_id", |it| it.trace_id)
        .add("span_id", |it| it.span_id)
        .add("reason", |it| it.reason.name())
        .add("explanation", |it| it.explanation.as_str());
    block
        .nested("finding", analyses.iter().map(|it| &it.findings))
        .add("trace_id", |it| it.trace_id)
        .add("span_id", |it| it.span_id)
        .add("service_name", |it| it.service_name.as_deref())
        .add("rule", |it| it.rule.as_str())
        .add("level", |it| it.level.name())
        .add("attribute", |it| it.attribute.as_deref())
        .add("message", |it| it.message.as_str())
        .add("fix", |it| it.fix.as_str());
    block
        .nested("evaluation", analyses.iter().map(|it| &it.evaluations))
        .add("trace_id", |it| it.trace_id)
        .add("span_id", |it| it.span_id)
        .add("name", |it| it.name.as_deref())
        .add("score", |it| it.score)
        .add("label", |it| it.label.as_deref())
        .add("explanation", |it| it.explanation.as_deref());
}

/// A share of a run, or else of a conversation.
#[derive(Clone, Copy)]
struct ThreadShare<'a> {
    id: &'a str,
    run: Option<&'a RunShare>,
    share: &'a Share,
}

fn add_shares(block: &mut Block, analyses: &[&Analysis]) {
    let shares = analyses.iter().map(|Analysis { runs, conversations, .. }| {
        let runs = runs.iter().map(|it| ThreadShare { id: &it.run_id, run: Some(it), share: &it.share });
        runs.chain(conversations.iter().map(|it| ThreadShare {
            id: &it.conversation_id,
            run: None,
            share: &it.share,
        }))
    });
    let mut columns = block.nested("share", shares);
    columns
        .add("kind", |it| it.run.map_or(ThreadKind::Conversation, |_| ThreadKind::Run).name())
        .add("id", |it| it.id)
        .add("parent_run_id", |it| it.run?.parent_run_id.as_deref())
        .add("conversation_id", |it| it.run.map_or(Some(it.id), |run| run.conversation_id.as_deref()))
        .add("status", |it| it.run?.status.map(RunStatus::name))
        .add("trace_id", |it| it.share.trace_id)
        .add("service_name", |it| it.share.service_name.as_deref())
        .add("user_id", |it| it.share.user_id.as_deref())
        .add("first_time", |it| it.share.first_time)
        .add("last_time", |it| it.share.last_time)
        .add("span_count", |it| it.share.span_count)
        .add("error_count", |it| it.share.error_count)
        .add("incomplete_reasons", |it| names(&it.share.incomplete_reasons));
    add_totals(&mut columns, |it| &it.share.totals);
}
