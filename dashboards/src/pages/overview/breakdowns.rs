//! The overview's tables by model, agent and tool. All three have ten columns, so that they line up.

use maud::{Markup, Render, html};
use spanbook_schema::{
    Listed,
    query::{AgentSlice, Measures, Overview, Slice},
};

use super::{cached, traces};
use crate::{
    format::{self, compact, known, percent, whole},
    links,
    parts::tables::meter,
    request::Parameters,
};

/// `filters` are those that find the traces of the whole overview.
pub(super) fn all(overview: &Overview, filters: &Parameters) -> Markup {
    html! { (models(&overview.models, filters)) (agents(&overview.agents, filters)) (tools(&overview.tools, filters)) }
}

fn models(models: &Listed<Slice>, filters: &Parameters) -> Markup {
    let most_calls = largest(models, |model| Some(model.measures.count as f64));
    let highest_cost = largest(models, |model| model.measures.cost_usd);
    let headings = html! { th { h2 { "Models" } } (call_headings("Model calls")) (usage_headings()) };
    let all = "SELECT model, count(*) AS calls FROM llm_calls GROUP BY ALL ORDER BY calls DESC";
    table("model", headings, all, models, |Slice { name, measures: calls }| {
        let row = RowCells::new(filters, "model", name.as_deref());
        html! {
            (row.name()) (row.counts(calls, most_calls))
            (row.latencies(&[calls.p50_ms, calls.p95_ms, calls.p99_ms])) (row.usage(calls, highest_cost))
        }
    })
}

/// An agent can fail, and take long, while each of its model calls is quick and succeeds. So its errors and its
/// latency are those of its traces.
fn agents(agents: &Listed<AgentSlice>, filters: &Parameters) -> Markup {
    let most_traces = largest(agents, |agent| Some(agent.traces.count as f64));
    let highest_cost = largest(agents, |agent| agent.calls.measures.cost_usd);
    let headings = html! {
        th { h2 { "Agents" } } th.number { "Traces" } th.number { "With errors" }
        @for name in ["Trace p50", "Trace p95", "Model calls"] { th.number.wide { (name) } }
        (usage_headings())
    };
    let all =
        "SELECT agent_name, service_name, count(*) AS calls FROM llm_calls GROUP BY ALL ORDER BY calls DESC";
    table("agent", headings, all, agents, |AgentSlice { calls: Slice { name, measures: calls }, traces }| {
        let row = RowCells::new(filters, "agent", name.as_deref());
        html! {
            (row.name()) (row.counts(traces, most_traces)) (row.latencies(&[traces.p50_ms, traces.p95_ms]))
            td.number.wide {
                @if calls.errors > 0 { small { span.bad { (whole(calls.errors)) " failed" } } " " }
                (row.link("order_by", "start_time", &whole(calls.count)))
            }
            (row.usage(calls, highest_cost))
        }
    })
}

fn tools(tools: &Listed<Slice>, filters: &Parameters) -> Markup {
    let most_calls = largest(tools, |tool| Some(tool.measures.count as f64));
    let headings = html! { th { h2 { "Tools" } } (call_headings("Calls")) td.wide colspan="4" {} };
    let all = "SELECT tool_name, count(*) AS calls FROM tool_calls GROUP BY ALL ORDER BY calls DESC";
    table("tool", headings, all, tools, |Slice { name, measures: calls }| {
        let row = RowCells::new(filters, "tool", name.as_deref());
        html! {
            (row.name()) (row.counts(calls, most_calls))
            (row.latencies(&[calls.p50_ms, calls.p95_ms, calls.p99_ms])) td.wide colspan="4" {}
        }
    })
}

fn largest<T>(rows: &Listed<T>, value: impl Fn(&T) -> Option<f64>) -> f64 {
    rows.shown.iter().filter_map(value).fold(0.0, f64::max)
}

fn call_headings(count: &str) -> Markup {
    html! {
        th.number { (count) } th.number { "Errors" }
        @for rank in ["p50", "p95", "p99"] { th.number.wide { (rank) } }
    }
}

fn usage_headings() -> Markup {
    html! {
        @for name in ["Tokens in", "Cached", "Tokens out"] { th.number.wide { (name) } }
        th.number { "Cost" }
    }
}

fn table<T>(
    by: &str,
    headings: Markup,
    sql_for_all: &str,
    rows: &Listed<T>,
    cells: impl Fn(&T) -> Markup,
) -> Markup {
    html! {
        @if rows.total > 0 {
            section.card.scroll.breakdown aria-label={ "By " (by) } {
                table.list {
                    thead { tr { (headings) } }
                    tbody { @for row in &rows.shown { tr { (cells(row)) } } }
                }
                @if rows.total > rows.shown.len() {
                    p.footnote {
                        "The first " (rows.shown.len()) " of " (whole(rows.total)) ". "
                        a href=(links::sql(sql_for_all)) { "List them all in SQL" }
                    }
                }
            }
        }
    }
}

/// Makes the cells of one model, agent or tool.
struct RowCells<'a> {
    /// The name, and the filters that find its traces. No filter finds the calls that reported no name.
    named: Option<(&'a str, Parameters)>,
}

impl<'a> RowCells<'a> {
    fn new(filters: &Parameters, filter: &str, name: Option<&'a str>) -> Self {
        Self { named: name.map(|name| (name, filters.with(filter, name))) }
    }

    fn link(&self, parameter: &str, value: &str, content: &dyn Render) -> Markup {
        html! {
            @if let Some((_, filters)) = &self.named { a href=(traces(filters, parameter, value)) tabindex="-1" { (content) } }
            @else { (content) }
        }
    }

    fn name(&self) -> Markup {
        html! {
            td.name { @match &self.named {
                Some((name, filters)) => a.row-link href=(filters.at("/traces")) { (name) },
                None => span.muted { "(not reported)" },
            } }
        }
    }

    fn counts(&self, of: &Measures, highest_count: f64) -> Markup {
        let errors = html! {
            @if of.errors > 0 { small { (known(percent(of.errors as f64, of.count as f64))) } " " span.bad { (whole(of.errors)) } }
            @else if of.count > 0 { "0" }
            @else { (format::unknown()) }
        };
        html! {
            td.number { (self.link("order_by", "start_time", &whole(of.count))) (meter(Some(of.count as f64), highest_count)) }
            td.number { (self.link("status", "error", &errors)) }
        }
    }

    fn latencies(&self, percentiles_ms: &[Option<f64>]) -> Markup {
        html! { @for ms in percentiles_ms { td.number.wide { (self.link("order_by", "duration", &format::duration(*ms))) } } }
    }

    fn usage(&self, of: &Measures, highest_cost: f64) -> Markup {
        html! {
            @for tokens in [known(of.input_tokens.map(compact)), cached(of), known(of.output_tokens.map(compact))] {
                td.number.wide { (self.link("order_by", "tokens", &tokens)) }
            }
            td.number {
                (self.link("order_by", "cost", &format::cost(of.cost_usd, of.unpriced_calls)))
                (meter(of.cost_usd, highest_cost))
            }
        }
    }
}
