//! The audit: its lists, and what its pages share. Nothing absent is ever drawn as a pass.

mod decision;
mod gates;

use maud::{Markup, html};
use spanbook_audit::{CheckResult, DecisionFilter, EventType, RecordedEvent, RecordedRelease};
use spanbook_schema::{
    query::for_pages::PAGE_ROWS,
    rows::{DecisionRow, Verdict},
};

pub(crate) use self::{decision::page as decision, gates::page as gates};
use crate::{
    Sources,
    format::{self, counted, known, whole, words},
    links,
    page::{Outcome, Page},
    parts::{self, Pager, Tone, badge, fact, tables},
    request::Parameters,
};

const RELEASES: &str = "/audit/releases";

fn titled(title: &str, controls: Markup, content: Markup) -> Outcome {
    Ok(Page::new(title, html! { header.heading { h1 { (title) } (controls) } (content) }))
}

pub(crate) async fn decisions(ui: Sources, parameters: Parameters) -> Outcome {
    let (cursor, offset) = (parameters.parsed("cursor")?, parameters.offset()?);
    let page = ui
        .audit
        .decisions(DecisionFilter { cursor, offset, limit: Some(PAGE_ROWS), ..DecisionFilter::default() })
        .await?;
    let advice = "A decision records what was planned, which checks really ran, and who judged them. Write its \
        events with `spanbook audit append` and `spanbook audit run`.";
    titled(
        "Decisions",
        html! { span #totals.muted { (counted(page.total, "decision")) } },
        html! {
            @if page.decisions.is_empty() { (parts::empty("No decisions", parts::prose(advice))) } @else { (table(&page.decisions)) }
            (Pager { offset, size: PAGE_ROWS, total: page.total }.at("/audit", &parameters))
        },
    )
}

pub(super) fn table(decisions: &[DecisionRow]) -> Markup {
    html! {
        .card.scroll { table.list {
            thead { tr {
                th { "Decision" } th { "At its revision" } th.wide { "Verdict" } th.wide { "History" }
                th.wide { "Revision" } th.wide { "Planner" } th.wide { "Last written" } th.number.wide { "Events" }
            } }
            tbody { @for row in decisions { tr {
                td.name { a.row-link href=(links::decision(&row.decision_id)) { (row.decision_id) } (tables::time_on_phones(row.last_time)) }
                td { (release_badge(row.release)) }
                td.wide { @match row.verdict {
                    Some(Verdict::Support) => "support",
                    Some(Verdict::Escalate) => span.warning { "escalate" },
                    None => span.muted { "none" },
                } }
                td.wide {
                    @if row.history_complete { "complete" }
                    @for reason in &row.incomplete_reasons { (badge(Tone::Warning, words(reason.name()))) " " }
                }
                td.clip.wide { code { (known(row.source_revision.as_ref())) } }
                td.clip.wide { (known(row.planner.as_ref())) }
                td.muted.wide { (format::time(row.last_time)) }
                td.number.wide { (whole(row.event_count)) }
            } } }
        } }
    }
}

pub(crate) async fn releases(ui: Sources, parameters: Parameters) -> Outcome {
    let ((mut releases, chain), offset) =
        (tokio::try_join!(ui.audit.releases(), ui.audit.check(None))?, parameters.offset()?);
    let (all, only_unaudited) = (releases.len(), parameters.get("only") == Some("unaudited"));
    let unaudited = releases.iter().filter(|release| !release.audited).count();
    releases.retain(|release| !(only_unaudited && release.audited));
    let controls = html! {
        nav.segments aria-label="Which releases" {
            a href=(RELEASES) aria-current=[(!only_unaudited).then_some("true")] { "All " (whole(all)) }
            a href={ (RELEASES) "?only=unaudited" } aria-current=[only_unaudited.then_some("true")] { "Unaudited " (whole(unaudited)) }
        }
    };
    let content = html! {
        @if !chain.intact {
            p.notice.bad role="alert" {
                "The audit's hash chain is broken, so releases may be missing here, and none can be trusted as audited. "
                a href="/audit/chain" { "See where" }
            }
        }
        @if all == 0 { (parts::empty("No releases", parts::prose("`spanbook audit release` records one, and whether a decision backed it."))) }
        @else if releases.is_empty() { (parts::empty("No unaudited releases", "A decision backed each one that is recorded.")) }
        @else { .card.scroll { table.list.stacks {
            thead { tr { @for name in ["Revision", "Backing", "Decision", "By", "Time", "Reason"] { th { (name) } } } }
            tbody { @for release in releases.iter().skip(offset).take(PAGE_ROWS) { (release_row(release, chain.intact)) } }
        } } }
        (Pager { offset, size: PAGE_ROWS, total: releases.len() }.at(RELEASES, &parameters))
    };
    titled("Releases", controls, content)
}

fn release_row(release: &RecordedRelease, is_chain_intact: bool) -> Markup {
    let (tone, backing) = match (release.audited, is_chain_intact) {
        (true, true) => (Tone::Good, "audited"),
        (true, false) => (Tone::Warning, "recorded as audited"),
        (false, _) => (Tone::Bad, "unaudited"),
    };
    html! {
        tr {
            td.clip title=(release.revision) { code { (release.revision) } }
            td { (badge(tone, backing)) " " span.muted { (words(&release.unaudited_reasons.join(", "))) } }
            td.clip { (known(release.decision_id.as_ref().map(|id| html! { a href=(links::decision_at(id, Some(&release.revision))) { (id) } }))) }
            td.clip { (release.actor) }
            td.muted { (format::time(Some(release.occurred_at.unwrap_or(release.recorded_at)))) }
            td.wrap { (release.reason.as_deref().unwrap_or_default()) }
        }
    }
}

pub(crate) async fn chain(ui: Sources, parameters: Parameters) -> Outcome {
    let head = parameters.owned("head");
    let check = ui.audit.check(head.clone()).await;
    let controls = html! {
        form.controls autocomplete="off" {
            input.mono name="head" value=[head] size="40" aria-label="An earlier head" placeholder="A head that you kept";
            button { "Check against it" }
        }
    };
    let content = match &check {
        Err(error) => parts::error(error),
        Ok(check) => html! {
            .notice.verdict.(Tone::good_if(check.intact)) {
                @if check.intact {
                    h2 { "The chain is intact" }
                    p { "Every entry matches its hash, and follows the one before." @if let Some(seq) = check.pinned_seq { " Your head is that of entry " (whole(seq)) "." } }
                } @else {
                    h2 { "The chain is broken: " (counted(check.fault_count, "fault")) }
                    ul { @for fault in &check.faults { li { (fault.explanation) } } }
                }
            }
            dl.facts {
                (fact("Entries", whole(check.entries)))
                (fact("Head", known(check.head.as_ref().map(|head| html! { code { (head) } (parts::copy_button(head)) }))))
            }
            p.muted { "Keep the head elsewhere: only against it can a log that was rewritten whole be told from this one." }
        },
    };
    Ok(titled("Hash chain", controls, content)?.with_status_of(check.as_ref().err()))
}

pub(super) fn release_badge(release: bool) -> Markup {
    badge(Tone::good_if(release), if release { "releasable" } else { "not releasable" })
}

/// Describes an event in a few words.
pub(super) fn summary(event: &RecordedEvent) -> (Tone, String) {
    let check = event.check_id().unwrap_or("a check");
    match event.event_type {
        EventType::PlanCreated => (Tone::Plain, "plan created".to_owned()),
        EventType::CheckStarted => (Tone::Plain, format!("{check} started")),
        EventType::CheckFinished => {
            let result = event.result().map_or("finished", CheckResult::name);
            (Tone::good_if(event.result() == Some(CheckResult::Passed)), format!("{check} {}", words(result)))
        }
        EventType::VerdictIssued => {
            let tone = if event.verdict() == Some(Verdict::Support) { Tone::Good } else { Tone::Warning };
            (tone, format!("verdict: {}", event.verdict().map_or("unreadable", Verdict::name)))
        }
        EventType::DecisionInvalidated => (Tone::Bad, "invalidated".to_owned()),
    }
}
