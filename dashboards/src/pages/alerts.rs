//! The alert rules, the alerts that fire or have ended, and what became of each message.

use maud::{Markup, html};
use spanbook_otlp::json_text;
use spanbook_schema::{
    alerts::{AlertRecord, RuleStatus},
    display::excerpt,
    query::for_pages::{AlertHistory, PAGE_ROWS},
    time::Timestamp,
};

use crate::{
    Sources,
    format::{self, whole, words},
    links,
    page::{Outcome, Page},
    parts::{self, Pager, Tone, badge, filters},
    request::{Parameters, own_path},
};

const PATH: &str = "/alerts";

pub(crate) async fn page(ui: Sources, parameters: Parameters) -> Outcome {
    let (chosen, offset) = (parameters.owned("rule"), parameters.offset()?);
    let (alerts, status) = tokio::try_join!(
        ui.query.for_page(AlertHistory { rule: chosen.clone(), offset }),
        ui.query.status()
    )?;
    let rules = status.server.iter().flat_map(|server| &server.alert_rules);
    let rules: Vec<&RuleStatus> =
        rules.filter(|rule| chosen.as_ref().is_none_or(|name| *name == rule.name)).collect();
    let advice = "An `[[alert]]` in the configuration runs a query and calls a webhook when it gives a row. It can also \
        watch for new problems, stalled runs, failing upstreams and unaudited releases; docs/alerts.md has examples.";
    let content = html! {
        header.heading { h1 { "Alerts" } }
        (filters::chips(PATH, &parameters.without("offset"), |name| name == "rule"))
        @if alerts.total > 0 {
            h2.title { "Alerts and their deliveries " small { (whole(alerts.total)) " in all; those that fire come first" } }
            #results.card.scroll { table.list.stacks {
                thead { tr { @for name in ["Alert", "State", "Began", "Ended"] { th { (name) } } } }
                tbody { @for alert in &alerts.shown { (row(alert)) } }
            } }
        } @else if !rules.is_empty() { p.notice { "No alert has fired." } }
        (Pager { offset, size: PAGE_ROWS, total: alerts.total }.at(PATH, &parameters))
        @if rules.is_empty() { (parts::empty("No rules", parts::prose(advice))) } @else {
            h2.title { "Rules" }
            .card.rules { @for each in rules { (rule(each)) } }
        }
    };
    Ok(Page::new("Alerts", content))
}

fn row(alert: &AlertRecord) -> Markup {
    let values = alert.row.as_deref().and_then(json_text::parse).unwrap_or_default();
    let values =
        values.as_object().into_iter().flatten().filter(|(name, value)| *name != "key" && !value.is_null());
    let values: Vec<String> =
        values.map(|(name, value)| format!("{name}: {}", excerpt(&json_text::of(value), 200))).collect();
    let is_end_next = alert.firing_delivered_at.is_some();
    html! {
        tr {
            td.wrap {
                a.row-link href=(own_path(&alert.path)) { (alert.name) @if let Some(key) = &alert.key { " for " (key) } }
                p.muted dir="auto" { (values.join(" · ")) }
            }
            td { @if alert.resolved_at.is_none() { (badge(Tone::Bad, "firing")) } @else { (badge(Tone::Plain, "resolved")) } }
            td.wrap { (delivery("Began", alert.started_at, alert.firing_delivered_at, alert.last_error.as_deref())) }
            td.wrap { @if let Some(time) = alert.resolved_at {
                (delivery("Ended", time, alert.resolved_delivered_at, alert.last_error.as_deref().filter(|_| is_end_next)))
            } }
        }
    }
}

fn delivery(event: &str, time: Timestamp, delivered: Option<Timestamp>, error: Option<&str>) -> Markup {
    html! {
        small.on-phones { (event) } (format::time(Some(time)))
        p { small { @match (delivered, error) {
            (Some(_), _) => { "delivered " (format::time(delivered)) },
            (None, Some(error)) => span.bad { "not delivered: " (error) },
            (None, None) => span.warning { "not delivered yet" },
        } } }
    }
}

fn rule(rule: &RuleStatus) -> Markup {
    let (tone, state) = match rule {
        RuleStatus { error: Some(_), .. } => (Tone::Bad, "its query fails"),
        RuleStatus { webhook_error: Some(_), .. } => (Tone::Bad, "its webhook fails"),
        RuleStatus { last_success: None, .. } => (Tone::Plain, "has not run yet"),
        _ => (Tone::Good, "works"),
    };
    html! {
        .entry {
            p {
                a href=(links::alerts(&rule.name)) { b { (rule.name) } } " " (badge(tone, state)) " "
                span.muted {
                    "every " (format::length(rule.every.as_secs_f64()).trim_start_matches("1 "))
                    @if rule.last_success.is_some() { ", last answered " (format::time(rule.last_success)) }
                }
            }
            @if let Some(kind) = rule.condition.built_in { p { "Built in: " (words(kind)) } }
            @else { pre { (rule.condition.sql) } p { a href=(links::sql(&rule.condition.sql)) { "Run it in SQL" } } }
            @for error in [&rule.error, &rule.webhook_error].into_iter().flatten() { p.notice.bad { (error) } }
        }
    }
}
