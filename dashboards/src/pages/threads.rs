//! The lists of conversations and of runs.

use maud::html;
use spanbook_schema::query::{ThreadFilter, ThreadKind, ThreadPage};

use crate::{
    Sources,
    format::counted,
    page::{Outcome, Page},
    parts::{self, Pager, tables},
    request::Parameters,
};

pub(crate) async fn conversations(ui: Sources, parameters: Parameters) -> Outcome {
    let advice = "Spans and log records form one when they share a `gen_ai.conversation.id` or `session.id`.";
    list(ui, &parameters, ThreadKind::Conversation, "Conversations", advice).await
}

pub(crate) async fn runs(ui: Sources, parameters: Parameters) -> Outcome {
    let advice = "A run is one piece of work, over any number of traces. Give its spans a `run.id`, and a \
        sub-agent's a `parent_run_id` too.";
    list(ui, &parameters, ThreadKind::Run, "Runs", advice).await
}

async fn list(ui: Sources, parameters: &Parameters, kind: ThreadKind, title: &str, advice: &str) -> Outcome {
    let (path, offset) = (format!("/{kind}s"), parameters.parsed("offset")?.unwrap_or(0));
    let parent_run_id = parameters.owned("parent_run_id");
    let page = ui.query.threads(ThreadFilter { kind, id: None, parent_run_id, offset }).await?;
    let content = html! {
        header.heading {
            h1 { (title) @if let Some(parent) = parameters.get("parent_run_id") { " started by " (parent) } }
            @if page.total > 0 { span #totals.muted { (counted(page.total, kind.name())) } }
        }
        @if page.threads.is_empty() { (parts::empty(&format!("No {kind}s"), parts::prose(advice))) }
        @else { (tables::threads(kind, &page.threads)) }
        (Pager { offset: offset as usize, size: ThreadPage::SIZE, total: page.total }.at(&path, parameters))
    };
    Ok(Page::new(title, content))
}
