//! Analyses as rows of the derived tables.

use duckdb::Connection;
use spanbook_analysis::{Analysis, TraceKey};
use spanbook_otlp::Signal;
use spanbook_schema::rows::{MessageList, Share, ToolCall, Totals, TraceRow};

use super::{
    contents::NewContents,
    related::{self, IndexEntry},
};
use crate::{columns::Columns, error::Result, select, state, texts::Interner};

/// The tables whose rows belong to a group.
const TABLES: [&str; 13] = [
    "units",
    "ties",
    "superseded",
    "traces",
    "gaps",
    "llm_calls",
    "tool_calls",
    "uncounted",
    "message_lists",
    "findings",
    "evaluations",
    "run_shares",
    "conversation_shares",
];

pub(super) struct Group {
    pub(super) number: u64,
    pub(super) members: Vec<IndexEntry>,
    pub(super) analysis: Analysis,
}

/// The highest number that a group has ever had. The live tail resumes by it, so none is given twice.
pub(super) fn last_group(connection: &Connection) -> Result<u64> {
    let floor = state::get(connection, state::GROUP_FLOOR)?.unwrap_or(0);
    Ok(select::number(connection, "SELECT max(group_no) FROM store.units")?.max(floor))
}

pub(super) fn delete_groups(connection: &Connection, condition: &str) -> Result<()> {
    state::set(connection, state::GROUP_FLOOR, last_group(connection)?)?;
    let delete = |table| connection.execute_batch(&format!("DELETE FROM store.{table} WHERE {condition}"));
    Ok(TABLES.into_iter().try_for_each(delete)?)
}

/// The rows of some groups, with their messages and payloads replaced by ids.
pub(super) struct Rows<'g> {
    groups: &'g [Group],
    tools: Vec<(u64, &'g ToolCall, [Option<u64>; 2])>,
    lists: Vec<(u64, &'g MessageList, Vec<u64>)>,
    pub(super) contents: NewContents<'g>,
}

impl<'g> Rows<'g> {
    /// Goes group by group, so that a tool's result lies beside the message that repeats it and compresses away.
    pub(super) fn new(groups: &'g [Group], interner: &mut Interner) -> Self {
        let (mut tools, mut lists, mut contents) = (Vec::new(), Vec::new(), NewContents::default());
        for Group { number, analysis, .. } in groups {
            for call in &analysis.tool_calls {
                let payloads = [&call.arguments, &call.result]
                    .map(|text| Some(contents.id(interner, text.as_ref()?, None)));
                tools.push((*number, call, payloads));
            }
            for list in &analysis.messages {
                let ids =
                    list.messages.iter().map(|message| contents.id(interner, &message.parts, Some(message)));
                lists.push((*number, list, ids.collect()));
            }
        }
        Self { groups, tools, lists, contents }
    }

    pub(super) fn append(&self, connection: &Connection) -> Result<()> {
        append_index(connection, self.groups)?;
        append_traces(connection, self.groups)?;
        append_calls(connection, self.groups)?;
        append_with_contents(connection, self)?;
        append_judgements(connection, self.groups)?;
        append_shares(connection, self.groups)
    }
}

/// A row with the group that it belongs to.
type Owned<'g, T> = (&'g Group, &'g T);

fn owned<'g, T: 'g, I>(groups: &'g [Group], rows: impl Fn(&'g Group) -> I) -> Vec<Owned<'g, T>>
where
    I: IntoIterator<Item = &'g T>,
{
    groups.iter().flat_map(|group| rows(group).into_iter().map(move |row| (group, row))).collect()
}

fn columns<'r, 'g, T>(rows: &'r [Owned<'g, T>]) -> Columns<'r, Owned<'g, T>> {
    Columns::of(rows).u64(|(group, _)| group.number)
}

fn append_index(connection: &Connection, groups: &[Group]) -> Result<()> {
    columns(&owned(groups, |group| &group.members))
        .u64(|(_, member)| related::key_hash(&member.trace_key))
        .u64_list(|(_, member)| member.seqs.of(Signal::Traces))
        .u64_list(|(_, member)| member.seqs.of(Signal::Logs))
        .u64_list(|(_, member)| member.seqs.of(Signal::Metrics))
        .append(connection, "units")?;
    columns(&owned(groups, |group| group.members.iter().flat_map(|member| &member.correlations)))
        .u64(|(_, tie)| tie.key)
        .i64(|(_, tie)| tie.seconds.map(|(first, _)| first))
        .i64(|(_, tie)| tie.seconds.map(|(_, last)| last))
        .append(connection, "ties")?;
    columns(&owned(groups, |group| &group.analysis.superseded))
        .u64(|(_, seq)| **seq)
        .append(connection, "superseded")
}

fn append_traces(connection: &Connection, groups: &[Group]) -> Result<()> {
    fn other_services<'g>(group: &'g Group, trace: &'g TraceRow) -> impl Iterator<Item = &'g str> {
        let member = group.members.iter().find(|member| member.trace_key == TraceKey::Trace(trace.trace_id));
        let services = member.into_iter().flat_map(|member| &member.services);
        services.map(String::as_str).filter(|name| Some(*name) != trace.service_name.as_deref())
    }
    columns(&owned(groups, |group| &group.analysis.traces))
        .trace_id(|(_, trace)| trace.trace_id)
        .text(|(_, trace)| trace.root_name.as_deref())
        .text(|(_, trace)| trace.service_name.as_deref())
        .text_list(|(group, trace)| other_services(group, trace))
        .time(|(_, trace)| trace.start_time)
        .f64(|(_, trace)| trace.duration_ms)
        .i64(|(_, trace)| trace.span_count)
        .i64(|(_, trace)| trace.error_count)
        .totals(|(_, trace)| &trace.totals)
        .text(|(_, trace)| trace.conversation_id.as_deref())
        .text(|(_, trace)| trace.run_id.as_deref())
        .text(|(_, trace)| trace.user_id.as_deref())
        .bool(|(_, trace)| trace.has_attachment)
        .bool(|(_, trace)| trace.history_complete)
        .text_list(|(_, trace)| trace.incomplete_reasons.iter().map(|reason| reason.name()))
        .append(connection, "traces")?;
    columns(&owned(groups, |group| &group.analysis.gaps))
        .trace_id(|(_, gap)| gap.trace_id)
        .span_id(|(_, gap)| gap.span_id)
        .text(|(_, gap)| gap.reason.name())
        .text(|(_, gap)| gap.explanation.as_str())
        .append(connection, "gaps")
}

fn append_calls(connection: &Connection, groups: &[Group]) -> Result<()> {
    columns(&owned(groups, |group| &group.analysis.llm_calls))
        .trace_id(|(_, call)| call.trace_id)
        .span_id(|(_, call)| call.span_id)
        .text(|(_, call)| call.service_name.as_deref())
        .time(|(_, call)| call.start_time)
        .f64(|(_, call)| call.duration_ms)
        .text(|(_, call)| call.provider.as_deref())
        .text(|(_, call)| call.model.as_deref())
        .i64(|(_, call)| call.input_tokens)
        .i64(|(_, call)| call.output_tokens)
        .i64(|(_, call)| call.cache_read_tokens)
        .i64(|(_, call)| call.cache_write_tokens)
        .i64(|(_, call)| call.reasoning_tokens)
        .f64(|(_, call)| call.cost_usd)
        .bool(|(_, call)| call.is_error)
        .text(|(_, call)| call.finish_reason.as_deref())
        .text(|(_, call)| call.conversation_id.as_deref())
        .text(|(_, call)| call.dialect.as_str())
        .bool(|(_, call)| call.is_rollup)
        .text(|(_, call)| call.run_id.as_deref())
        .text(|(_, call)| call.agent_name.as_deref())
        .append(connection, "llm_calls")?;
    columns(&owned(groups, |group| &group.analysis.uncounted))
        .trace_id(|(_, report)| report.trace_id)
        .span_id(|(_, report)| report.span_id)
        .text(|(_, report)| report.reason.as_str())
        .span_id(|(_, report)| report.counted_span_id)
        .i64(|(_, report)| report.input_tokens)
        .i64(|(_, report)| report.output_tokens)
        .text(|(_, report)| report.explanation.as_str())
        .append(connection, "uncounted")
}

fn append_with_contents(connection: &Connection, rows: &Rows) -> Result<()> {
    Columns::of(&rows.tools)
        .u64(|(group, ..)| *group)
        .trace_id(|(_, call, _)| call.trace_id)
        .span_id(|(_, call, _)| call.span_id)
        .text(|(_, call, _)| call.service_name.as_deref())
        .time(|(_, call, _)| call.start_time)
        .f64(|(_, call, _)| call.duration_ms)
        .text(|(_, call, _)| call.tool_name.as_deref())
        .text(|(_, call, _)| call.call_id.as_deref())
        .u64(|(_, _, [arguments, _])| *arguments)
        .u64(|(_, _, [_, result])| *result)
        .bool(|(_, call, _)| call.is_error)
        .text(|(_, call, _)| call.conversation_id.as_deref())
        .text(|(_, call, _)| call.run_id.as_deref())
        .append(connection, "tool_calls")?;
    Columns::of(&rows.lists)
        .u64(|(group, ..)| *group)
        .trace_id(|(_, list, _)| list.trace_id)
        .span_id(|(_, list, _)| list.span_id)
        .text(|(_, list, _)| list.conversation_id.as_deref())
        .time(|(_, list, _)| list.time)
        .text(|(_, list, _)| list.direction.name())
        .u64_list(|(_, _, ids)| ids)
        .append(connection, "message_lists")?;
    rows.contents.append(connection)
}

fn append_judgements(connection: &Connection, groups: &[Group]) -> Result<()> {
    columns(&owned(groups, |group| &group.analysis.findings))
        .trace_id(|(_, finding)| finding.trace_id)
        .span_id(|(_, finding)| finding.span_id)
        .text(|(_, finding)| finding.service_name.as_deref())
        .text(|(_, finding)| finding.rule.as_str())
        .text(|(_, finding)| finding.level.name())
        .text(|(_, finding)| finding.attribute.as_deref())
        .text(|(_, finding)| finding.message.as_str())
        .text(|(_, finding)| finding.fix.as_str())
        .append(connection, "findings")?;
    columns(&owned(groups, |group| &group.analysis.evaluations))
        .trace_id(|(_, evaluation)| evaluation.trace_id)
        .span_id(|(_, evaluation)| evaluation.span_id)
        .text(|(_, evaluation)| evaluation.name.as_deref())
        .f64(|(_, evaluation)| evaluation.score)
        .text(|(_, evaluation)| evaluation.label.as_deref())
        .text(|(_, evaluation)| evaluation.explanation.as_deref())
        .append(connection, "evaluations")
}

fn append_shares(connection: &Connection, groups: &[Group]) -> Result<()> {
    columns(&owned(groups, |group| &group.analysis.runs))
        .text(|(_, run)| run.run_id.as_str())
        .text(|(_, run)| run.parent_run_id.as_deref())
        .text(|(_, run)| run.conversation_id.as_deref())
        .text(|(_, run)| run.status.map(|status| status.name()))
        .share(|(_, run)| &run.share)
        .append(connection, "run_shares")?;
    columns(&owned(groups, |group| &group.analysis.conversations))
        .text(|(_, conversation)| conversation.conversation_id.as_str())
        .share(|(_, conversation)| &conversation.share)
        .append(connection, "conversation_shares")
}

impl<'r, Row> Columns<'r, Row> {
    fn totals(self, totals: impl Fn(&'r Row) -> &'r Totals) -> Self {
        self.i64(|row| totals(row).llm_calls)
            .i64(|row| totals(row).tool_calls)
            .i64(|row| totals(row).input_tokens)
            .i64(|row| totals(row).output_tokens)
            .i64(|row| totals(row).cache_read_tokens)
            .i64(|row| totals(row).cache_write_tokens)
            .i64(|row| totals(row).reasoning_tokens)
            .f64(|row| totals(row).cost_usd)
            .i64(|row| totals(row).unpriced_calls)
    }

    fn share(self, share: impl Fn(&'r Row) -> &'r Share) -> Self {
        self.trace_id(|row| share(row).trace_id)
            .text(|row| share(row).service_name.as_deref())
            .text(|row| share(row).user_id.as_deref())
            .time(|row| share(row).first_time)
            .time(|row| share(row).last_time)
            .i64(|row| share(row).span_count)
            .i64(|row| share(row).error_count)
            .totals(|row| &share(row).totals)
            .text_list(|row| share(row).incomplete_reasons.iter().map(|reason| reason.name()))
    }
}
