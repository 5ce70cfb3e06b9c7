//! Log records and data points that no trace's page shows: those of a trace without spans, and findings' examples.

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use spanbook_otlp::{Signal, SpanId, TraceId};
use spanbook_schema::{
    Error,
    query::for_pages::{LooseRecords, LooseRecordsOf},
    rows::{Finding, LogRow},
};

use super::find::if_found;
use crate::{
    Sources,
    format::{self, counted, whole},
    links,
    page::{Failure, Page},
    parts::{self, related},
    request::Parameters,
};

/// The parameter that opens the findings of a trace's span.
pub(super) const SHOW_FINDINGS: &str = "findings";

pub(super) fn example_link(finding: &Finding) -> String {
    Parameters::default()
        .with("service_name", finding.service_name.as_deref().unwrap_or_default())
        .with("rule", &finding.rule)
        .with("attribute", finding.attribute.as_deref().unwrap_or_default())
        .with("trace", finding.trace_id.map(|id| id.to_string()).unwrap_or_default())
        .with("span", finding.span_id.map(|id| id.to_string()).unwrap_or_default())
        .at("/conventions/example")
}

/// Leads to the finding's span if it has one, and otherwise shows its record.
pub(crate) async fn example(ui: Sources, parameters: Parameters) -> Result<Response, Failure> {
    if let Some(id) = parameters.parsed::<TraceId>("trace")?
        && if_found(ui.query.trace(id.into()).await)?.is_some()
    {
        let span = parameters.parsed::<SpanId>("span")?.map(|id| id.to_string()).unwrap_or_default();
        let place =
            Parameters::default().with("span", span).with(SHOW_FINDINGS, "open").at(&links::trace(id));
        return Ok(Redirect::to(&format!("{place}#findings")).into_response());
    }
    let wanted = LooseRecordsOf::Finding {
        service_name: parameters.owned("service_name"),
        rule: parameters.owned("rule").unwrap_or_default(),
        attribute: parameters.owned("attribute"),
    };
    let found = ui.query.for_page(wanted).await?;
    let finding = found.finding.as_ref().ok_or_else(|| {
        Error::not_found("no single stored record shows this finding")
            .with_hint("its records may have expired")
    })?;
    let content = html! {
        .narrow {
            header.heading { div { h1 { "An example of a finding" } p.meta { (conversations(&found)) } } }
            .card.padded { (parts::finding(finding)) }
            @for (signal, record) in &found.records.shown {
                h2.title { (if *signal == Signal::Metrics { "The data point" } else { "The log record" }) }
                .card.padded { (log(record, true)) }
                h2.title { "Its resource" }
                .card.padded { (parts::attributes(&record.resource)) }
            }
        }
    };
    Ok(Page::new("An example of a finding", content).into_response())
}

/// The content of the page of a trace that only log records name, or `None` if none does.
pub(super) async fn of_trace(ui: &Sources, id: TraceId) -> Result<Option<Markup>, Error> {
    let found = ui.query.for_page(LooseRecordsOf::Trace(id)).await?;
    let records = &found.records;
    Ok((records.total > 0).then(|| html! {
        header.heading { div { h1 { "A trace without spans" } p.meta { span { code { (id) } } (conversations(&found)) } } }
        p.notice {
            "No span of this trace has arrived, only " (counted(records.total, "log record")) "."
            @if let Some(id) = found.conversation_ids.first() { " " a href=(links::conversation(id)) { "Read its conversation" } }
        }
        .card.padded { @for (_, record) in &records.shown { (log(record, false)) } }
        @if records.total > records.shown.len() { p.muted { "These are the first " (whole(records.shown.len())) "." } }
    }))
}

fn conversations(found: &LooseRecords) -> Markup {
    html! { @for id in &found.conversation_ids { (related("conversation", Some(id), links::conversation)) } }
}

pub(super) fn log(record: &LogRow, is_open: bool) -> Markup {
    html! {
        .entry {
            p {
                @if let Some(severity) = &record.severity { span.tag { (severity) } " " }
                @if let Some(name) = &record.event_name { b { (name) } " " }
                span.muted { (format::time(record.time)) }
            }
            @if !record.body.is_null() { pre { (parts::payload(&record.body)) } }
            @if !record.attributes.is_empty() {
                details open[is_open] { summary { (counted(record.attributes.len(), "attribute")) } (parts::attributes(&record.attributes)) }
            }
        }
    }
}
