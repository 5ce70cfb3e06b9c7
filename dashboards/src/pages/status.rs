//! What arrives, and how far each upstream has come. It answers even when analysis is stuck.

use std::time::Duration;

use bytesize::ByteSize;
use maud::{Markup, html};
use spanbook_otlp::Signal;
use spanbook_schema::{
    display::format_duration,
    query::{Delivery, IngestCounts, Status, inventory},
};

use crate::{
    Sources,
    format::{self, counted, known, whole},
    links,
    page::{Outcome, Page},
    parts::{self, Tone, badge, fact},
};

const MOST_SERVICES: usize = 100;
/// The list of services waits for analysis, and the rest of the page must not.
const SERVICES_WAIT: Duration = Duration::from_secs(2);

pub(crate) async fn page(ui: Sources) -> Outcome {
    let services = tokio::time::timeout(SERVICES_WAIT, inventory::services(&*ui.query, MOST_SERVICES));
    let (status, services) = tokio::join!(ui.query.status(), services);
    let status = status?;
    let content = html! {
        header.heading { h1 { "Status" } }
        dl.facts {
            (fact("Version", &status.version))
            @if let Some(server) = &status.server { (fact("Running since", format::time(Some(server.started)))) }
            (fact("On disk", ByteSize(status.size_bytes).display().si().to_string()))
            (fact("Waiting for analysis", counted(status.analysis.pending, "record")))
            @if let Some(lag) = status.analysis.lag_ms { (fact("Lag", format_duration(lag as f64))) }
            @if let Some(slices) = status.analysis.slices { (fact("Slices analysed here", format!("{slices} of 32"))) }
            @if let Some(url) = &status.audit_node { (fact("Audit log and alerts", url)) }
        }
        @for warning in status.warnings() { p.notice.warning { (parts::prose(&warning)) } }
        @for alert in &status.firing_alerts.shown {
            p.notice.warning {
                "The alert " b { (alert.name) } @if let Some(key) = &alert.key { " for " b { (key) } }
                " has been firing since " (format::time(Some(alert.started_at))) ". "
                a href=(links::alerts(&alert.name)) { "See its deliveries" }
            }
        }
        h2.title { "Signals " small { "all but the stored are counted since the server started" } }
        (signals(&status))
        @if ui.query.restriction().is_none() {
            h2.title { "Upstreams" }
            (upstreams(&status.upstreams))
        }
        h2.title { "Services " small { "the latest " (MOST_SERVICES) " at most" } }
        @match services {
            Ok(Ok(services)) if services.is_empty() => p.notice { "No service has sent anything yet." },
            Ok(Ok(services)) => .card.scroll { table.list {
                thead { tr { th { "Service" } th { "Last received" } @for name in ["Spans", "Log records", "Data points"] { th.number { (name) } } } }
                tbody { @for service in &services { tr {
                    td.name { @match &service.service_name {
                        Some(name) if service.spans > 0 => a.row-link href=(links::traces("service_name", name)) { (name) },
                        name => (known(name.as_ref())),
                    } }
                    td.muted { (format::time(service.last_received)) }
                    @for count in [service.spans, service.logs, service.data_points] { td.number { (whole(count)) } }
                } } }
            } },
            Ok(Err(error)) => (parts::error(&error)),
            Err(_) => p.notice.warning { "The store is too busy to list the services. Try again in a moment." },
        }
    };
    Ok(Page::new("Status", content))
}

fn records_of(signal: Signal) -> &'static str {
    match signal {
        Signal::Traces => "Spans",
        Signal::Logs => "Log records",
        Signal::Metrics => "Data points",
    }
}

fn signals(status: &Status) -> Markup {
    let numbers =
        |of: &IngestCounts| [of.accepted, of.duplicates, of.rejected, of.refused_requests, of.redacted];
    html! {
        .card.scroll { table.list {
            thead { tr {
                th { "Signal" } th { "Last received" }
                @for name in ["Stored", "Accepted", "Duplicates", "Rejected", "Refused requests", "Redactions"] { th.number { (name) } }
            } }
            tbody { @for signal in &status.signals { tr {
                td.name { (records_of(signal.signal)) }
                td.muted { @if signal.last_received.is_some() { (format::time(signal.last_received)) } @else { "never" } }
                td.number { (whole(signal.stored)) }
                @let counts = status.server.iter().flat_map(|server| &server.ingest).find(|counts| counts.signal == signal.signal);
                @for count in counts.map_or([None; 5], |counts| numbers(counts).map(Some)) { td.number { (known(count.map(whole))) } }
            } } }
        } }
    }
}

fn upstreams(upstreams: &[Delivery]) -> Markup {
    let state = |upstream: &Delivery| match upstream {
        Delivery { is_configured: false, .. } => badge(Tone::Warning, "removed"),
        Delivery { last_error: Some(_), .. } => badge(Tone::Bad, "failing"),
        Delivery { lost: 1.., .. } => badge(Tone::Bad, "lost some"),
        Delivery { pending: 1.., last_success: None, .. } => badge(Tone::Warning, "has never answered"),
        Delivery { pending: 1.., .. } => badge(Tone::Plain, "sending"),
        Delivery { rejected: 1.., .. } => badge(Tone::Warning, "refused some"),
        Delivery { last_success: None, .. } => badge(Tone::Plain, "has never answered"),
        _ => badge(Tone::Good, "up to date"),
    };
    html! {
        @if upstreams.is_empty() {
            p.notice { "Nothing is forwarded. " code { "spanbook serve --upstream URL" } " sends all that arrives on to another backend." }
        } @else {
            .card.scroll { table.list {
                thead { tr {
                    th { "Upstream" } th { "State" } @for name in ["Backlog", "Delivered", "Skipped", "Rejected", "Lost"] { th.number { (name) } }
                    th { "Last success" } th { "Last error" }
                } }
                tbody { @for upstream in upstreams { tr {
                    td { b { (upstream.name) } }
                    td { (state(upstream)) }
                    @for count in [upstream.pending, upstream.delivered, upstream.skipped, upstream.rejected, upstream.lost] { td.number { (whole(count)) } }
                    td.muted { @if upstream.last_success.is_some() { (format::time(upstream.last_success)) } @else { "never" } }
                    td.wrap { (upstream.last_error.as_deref().unwrap_or("none")) }
                } } }
            } }
        }
    }
}
