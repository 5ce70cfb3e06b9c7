//! The lists of traces, conversations and runs.

use maud::{Markup, html};
use spanbook_schema::{
    display::excerpt,
    query::{Thread, ThreadKind},
    rows::{Evaluation, Totals, TraceRow},
    time::Timestamp,
};

use super::{health, outcome, run_status, scores};
use crate::{
    format::{self, counted, known, whole},
    links,
};

const NAME_CHARS: usize = 200;

pub(crate) fn trace_name(trace: &TraceRow) -> String {
    let name = trace.title.as_deref().filter(|name| !name.trim().is_empty());
    excerpt(name.unwrap_or("(no name)"), NAME_CHARS)
}

/// A thin bar that shows `value` against the largest of its column.
pub(crate) fn meter(value: Option<f64>, largest: f64) -> Markup {
    let share = value.filter(|_| largest > 0.0).map_or(0.0, |value| 100.0 * value / largest);
    html! { svg.meter aria-hidden="true" { rect width={ (format!("{share:.1}")) "%" } height="100%" rx="1.5" {} } }
}

/// A phone has no room for a column of times, so there the time stands beneath the name.
pub(crate) fn time_on_phones(time: Option<Timestamp>) -> Markup {
    html! { small.on-phones { (format::time(time)) } }
}

/// `lead` makes an extra first cell for each row, such as a checkbox. `scores` may hold those of other traces too.
pub(crate) fn traces(
    traces: &[TraceRow],
    scores: &[Evaluation],
    lead: Option<&dyn Fn(&TraceRow) -> Markup>,
) -> Markup {
    let longest = traces.iter().filter_map(|trace| trace.duration_ms).fold(0.0, f64::max);
    html! {
        .card.scroll { table.list.two-lines {
            thead { tr {
                @if lead.is_some() { th.lead { span.unseen { "Compare" } } }
                th { "Trace and question" } th.wide { "Service" } th { "Outcome" } th.wide { "Started" }
                th.number.wide { "Duration" } th.number.wide { "Calls" } (usage_headings())
            } }
            tbody { @for trace in traces {
                @let own_scores: Vec<_> = scores.iter().filter(|score| score.trace_id == Some(trace.trace_id)).collect();
                tr data-key=(trace.trace_id) {
                    @if let Some(lead) = lead { td.lead { (lead(trace)) } }
                    td.name {
                        p {
                            a.row-link href=(links::trace(trace.trace_id)) { (trace_name(trace)) }
                            " " code.muted.wide { (trace.trace_id.to_string()[..8]) }
                            @if trace.has_attachment { " " span.tag.wide { "attachment" } }
                            " " (scores::tags(&own_scores))
                        }
                        @if let Some(question) = &trace.synopsis.input { p.muted dir="auto" { (excerpt(question, NAME_CHARS)) } }
                        @if let Some(error) = &trace.synopsis.error { p dir="auto" { span.bad { (excerpt(error, NAME_CHARS)) } } }
                        (time_on_phones(trace.start_time))
                    }
                    td.clip.wide title=[&trace.service_name] {
                        (known(trace.service_name.as_ref()))
                        @if let Some(version) = &trace.synopsis.version { br; small { (version) } }
                    }
                    td {
                        (outcome(trace.synopsis.outcome, trace.history_complete))
                        @if trace.error_count > 0 { br; small { (counted(trace.error_count, "error")) } }
                    }
                    td.muted.wide { (format::time(trace.start_time)) }
                    td.number.wide { (format::duration(trace.duration_ms)) (meter(trace.duration_ms, longest)) }
                    td.number.wide { (format::model_calls(&trace.totals)) " " small.unit { "model" } br; (whole(trace.totals.tool_calls)) " " small.unit { "tool" } }
                    (usage_cells(&trace.totals))
                }
            } }
        } }
    }
}

pub(crate) fn threads(kind: ThreadKind, threads: &[Thread]) -> Markup {
    let (heading, link): (_, fn(&str) -> String) = match kind {
        ThreadKind::Conversation => ("Conversation", links::conversation),
        ThreadKind::Run => ("Run", links::run),
    };
    html! {
        .card.scroll { table.list {
            thead { tr {
                th { (heading) } th.wide { "Service" } th.wide { "User" } th { "Status" }
                th.wide { "Last active" } @for name in ["Traces", "Model calls", "Tool calls"] { th.number.wide { (name) } }
                (usage_headings())
            } }
            tbody { @for thread in threads {
                tr {
                    td.name {
                        a.row-link href=(link(&thread.id)) { (excerpt(&thread.id, NAME_CHARS)) }
                        @if let Some(parent) = &thread.parent_run_id { " " span.muted { "in " (parent) } }
                        (time_on_phones(thread.last_time))
                    }
                    td.clip.wide { (known(thread.service_name.as_ref())) }
                    td.clip.wide { (known(thread.user_id.as_ref())) }
                    td { (thread_health(thread)) }
                    td.muted.wide { (format::time(thread.last_time)) }
                    td.number.wide {
                        @if thread.traces_with_spans == 0 { span.tag { "logs only" } } @else { (whole(thread.traces_with_spans)) }
                    }
                    td.number.wide { (format::model_calls(&thread.totals)) }
                    td.number.wide { (whole(thread.totals.tool_calls)) }
                    (usage_cells(&thread.totals))
                }
            } }
        } }
    }
}

pub(crate) fn thread_health(thread: &Thread) -> Markup {
    let is_remarkable = thread.error_count > 0 || !thread.history_complete;
    html! {
        @if let Some(status) = thread.status { (run_status(status)) " " }
        @if thread.status.is_none() || is_remarkable { (health(thread.error_count, thread.history_complete)) }
    }
}

fn usage_headings() -> Markup {
    html! {
        th.number.wide { "Tokens in" } th.number.wide { "Tokens out" } th.number { "Cost" }
    }
}

fn usage_cells(totals: &Totals) -> Markup {
    html! {
        td.number.wide { (format::total_tokens(totals.input_tokens, totals)) }
        td.number.wide { (format::total_tokens(totals.output_tokens, totals)) }
        td.number { (format::total_cost(totals)) }
    }
}
