//! The overview's tables by model, agent and tool. All three have ten columns, so that they line up.

use maud::{Markup, html};
use spanbook_schema::{
    Listed,
    query::{AgentSlice, Measures, Overview, Slice, for_pages::CallSubset},
};

use crate::{
    format::{self, known, percent, whole},
    links::{self, MODEL_CALLS, TOOL_CALLS},
    measure::Measure::{self, *},
    pages::calls,
    parts::tables::meter,
    request::Parameters,
};

/// `filters` are those that find the traces and the calls of the whole overview.
pub(super) fn all(overview: &Overview, filters: &Parameters) -> Markup {
    html! { (models(&overview.models, filters)) (agents(&overview.agents, filters)) (tools(&overview.tools, filters)) }
}

fn models(models: &Listed<Slice>, filters: &Parameters) -> Markup {
    let most_calls = largest(models, |model| Some(model.measures.count as f64));
    let highest_cost = largest(models, |model| model.measures.cost_usd);
    let headings = html! { th { h2 { "Models" } } (call_headings("Model calls")) (usage_headings()) };
    let all = "SELECT model, count(*) AS calls FROM llm_calls GROUP BY ALL ORDER BY calls DESC";
    table("model", headings, all, models, |Slice { name, measures }| {
        let filters = calls::named(filters, "model", name.as_deref(), CallSubset::Unnamed);
        let row = Cells { measures, path: MODEL_CALLS, filters: Some(filters) };
        html! { (row.name(name.as_deref())) (row.counts(most_calls)) (row.latencies(&[P50, P95, P99])) (row.usage(highest_cost)) }
    })
}

/// An agent can fail, and take long, while each of its model calls is quick and succeeds. So its errors and its
/// latency are those of its traces.
fn agents(agents: &Listed<AgentSlice>, filters: &Parameters) -> Markup {
    let most_traces = largest(agents, |agent| Some(agent.traces.count as f64));
    let highest_cost = largest(agents, |agent| agent.calls.measures.cost_usd);
    let headings = html! {
        th { h2 { "Agents" } } th.number { "Traces" } th.number { "With failed spans" }
        @for name in ["Trace p50", "Trace p95", "Model calls"] { th.number.wide { (name) } }
        (usage_headings())
    };
    let all =
        "SELECT agent_name, service_name, count(*) AS calls FROM llm_calls GROUP BY ALL ORDER BY calls DESC";
    table("agent", headings, all, agents, |AgentSlice { calls: Slice { name, measures }, traces }| {
        let name = name.as_deref();
        let traces = Cells {
            measures: traces,
            path: "/traces",
            filters: name.map(|name| filters.with("agent", name)),
        };
        let calls = Cells {
            measures,
            path: MODEL_CALLS,
            filters: Some(calls::named(filters, "agent", name, CallSubset::WithoutAgent)),
        };
        html! {
            @if traces.measures.count > 0 && name.is_some() { (traces.name(name)) } @else { (calls.name(name)) }
            (traces.counts(most_traces)) (traces.latencies(&[P50, P95]))
            td.number.wide {
                @if measures.errors > 0 { small { span.bad { (calls.errors()) " failed" } } " " }
                (calls.link(Count, ""))
            }
            (calls.usage(highest_cost))
        }
    })
}

fn tools(tools: &Listed<Slice>, filters: &Parameters) -> Markup {
    let most_calls = largest(tools, |tool| Some(tool.measures.count as f64));
    let headings = html! { th { h2 { "Tools" } } (call_headings("Calls")) td.wide colspan="4" {} };
    let all = "SELECT tool_name, count(*) AS calls FROM tool_calls GROUP BY ALL ORDER BY calls DESC";
    table("tool", headings, all, tools, |Slice { name, measures }| {
        let filters = calls::named(filters, "tool", name.as_deref(), CallSubset::Unnamed);
        let row = Cells { measures, path: TOOL_CALLS, filters: Some(filters) };
        html! { (row.name(name.as_deref())) (row.counts(most_calls)) (row.latencies(&[P50, P95, P99])) td.wide colspan="4" {} }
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

/// Makes the cells that count the calls or the traces of one model, agent or tool.
struct Cells<'a> {
    measures: &'a Measures,
    /// The list that has them, and the filters that find them there. None finds the traces of a nameless agent.
    path: &'a str,
    filters: Option<Parameters>,
}

impl Cells<'_> {
    fn linked(&self, measure: Measure, filters: Option<Parameters>) -> Markup {
        html! {
            @if let Some(filters) = filters { a href=(filters.at(self.path)) tabindex="-1" { (measure.show(self.measures)) } }
            @else { (known(measure.amount(self.measures).map(measure.format()))) }
        }
    }

    fn link(&self, measure: Measure, order: &str) -> Markup {
        self.linked(measure, self.filters.as_ref().map(|filters| filters.with("order_by", order)))
    }

    fn errors(&self) -> Markup {
        let failed = |filters: &Parameters| match self.path {
            "/traces" => filters.with("status", "error"),
            _ => filters.and(calls::SUBSET, CallSubset::Failed),
        };
        self.linked(Errors, self.filters.as_ref().map(failed))
    }

    fn name(&self, name: Option<&str>) -> Markup {
        let link = self.filters.as_ref().map(|filters| filters.at(self.path));
        html! { td.name { a.row-link.muted[name.is_none()] href=[link] { (name.unwrap_or("(not reported)")) } } }
    }

    fn counts(&self, highest_count: f64) -> Markup {
        let Measures { count, errors, .. } = *self.measures;
        html! {
            td.number { (self.link(Count, "")) (meter(Some(count as f64), highest_count)) }
            td.number {
                @if errors > 0 { small { (known(percent(errors as f64, count as f64))) } " " span.bad { (self.errors()) } }
                @else if count > 0 { (self.errors()) }
                @else { (format::unknown()) }
            }
        }
    }

    fn latencies(&self, percentiles: &[Measure]) -> Markup {
        html! { @for percentile in percentiles { td.number.wide { (self.link(*percentile, "duration")) } } }
    }

    fn usage(&self, highest_cost: f64) -> Markup {
        html! {
            @for tokens in [Input, CachedShare, Output] { td.number.wide { (self.link(tokens, "tokens")) } }
            td.number { (self.link(Cost, "cost")) (meter(self.measures.cost_usd, highest_cost)) }
        }
    }
}
