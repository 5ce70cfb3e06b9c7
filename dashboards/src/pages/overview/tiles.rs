//! The totals of the overview's period.

use maud::{Markup, html};
use spanbook_schema::{links, query::Overview, rows::Outcome};

use crate::{measure::Measure, request::Parameters};

/// `filters` are those that find the traces and the calls of the whole overview.
pub(super) fn all(overview: &Overview, filters: &Parameters) -> Markup {
    let (traces, calls) = (&overview.traces.total, &overview.llm_calls.total);
    let traces_with = |name: &str, value: &str| filters.with(name, value).at("/traces");
    let calls_by = |order: &str| filters.with("order_by", order).at(links::MODEL_CALLS);
    let tile = |name: &str, link: String, value: Markup, note: Markup| {
        html! { .card.tile { a href=(link) { span { (name) } strong { (value) } } small { (note) } } }
    };
    let (failed, recovered) = (Measure::Outcome(Outcome::Failed), Measure::Outcome(Outcome::Recovered));
    html! {
        .tiles {
            (tile("Traces", filters.at("/traces"), Measure::Count.show(traces), html! {
                a href=(calls_by("")) { (Measure::Count.at_least(calls)) " model call" @if calls.count != 1 { "s" } }
            }))
            (tile("Failed", traces_with("outcome", "failed"), failed.show(traces), html! {
                a href=(traces_with("outcome", "recovered")) title="Something in them failed, but not the run" { (recovered.show(traces)) " recovered" }
            }))
            (tile("Latency, p50", traces_with("order_by", "duration"), Measure::P50.show(traces), html! {
                a href=(traces_with("order_by", "duration")) { span { "p95 " (Measure::P95.show(traces)) } " · " span { "p99 " (Measure::P99.show(traces)) } }
            }))
            (tile("Tokens", calls_by("tokens"), Measure::Tokens.at_least(calls), html! {
                a href=(calls_by("tokens")) { (Measure::Input.show(calls)) " in · " (Measure::Output.show(calls)) " out" }
            }))
            (tile("Read from cache", calls_by("tokens"), Measure::CachedShare.show(calls), html! {
                @if calls.cache_write_tokens.is_some() { a href=(calls_by("tokens")) { (Measure::CacheWrite.show(calls)) " tokens written" } }
                @else { "of input tokens" }
            }))
            (tile("Cost", calls_by("cost"), Measure::Cost.at_least(calls), html! {
                @if calls.unpriced_calls > 0 { a href=(calls_by("cost")) { (Measure::Unpriced.show(calls)) " without a price" } }
                @else if calls.unread_reports > 0 { "some usage was not read" }
                @else if calls.cost_usd.is_some() { "every call is priced" }
                @else { "no call used tokens" }
            }))
        }
    }
}
