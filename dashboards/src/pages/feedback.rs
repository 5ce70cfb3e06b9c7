//! Thumbs up and down, with a comment. The gate admits the form only from this server's own pages.

use axum::{Form, response::Redirect};
use maud::{Markup, html};
use serde::Deserialize;
use spanbook_otlp::{SpanId, TraceId};
use spanbook_schema::{
    Error, ErrorCode,
    annotations::{Annotations, Feedback},
};

use crate::{Sources, page::Failure, request::own_path};

pub(super) const NEEDS_SCOPE: &str = "This needs a token that has the scope annotate and is not restricted";
const LONGEST_COMMENT_CHARS: usize = 2000;
/// The outline of a raised thumb, in a box of 16 by 16.
const THUMB: &str = "M2 7.5h2.5V14H2zM4.5 8l3-6c1.3 0 1.9 1 1.6 2.2L8.6 6.5H13c.8 0 1.4.8 1.2 1.6l-1.2 4.8c-.2.6-.7 1.1-1.3 1.1H4.5";

/// What is judged: a trace, one of its spans, or a turn of a conversation that has no span.
#[derive(Default)]
pub(super) struct Subject<'a> {
    pub(super) trace_id: Option<TraceId>,
    pub(super) span_id: Option<SpanId>,
    pub(super) turn: Option<(&'a str, usize)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Thumb {
    Up,
    Down,
}

#[derive(Deserialize)]
pub(crate) struct FeedbackForm {
    thumb: Thumb,
    #[serde(default)]
    comment: String,
    trace_id: Option<TraceId>,
    span_id: Option<SpanId>,
    conversation_id: Option<String>,
    turn: Option<u32>,
    #[serde(default)]
    back: String,
}

pub(super) fn annotations(ui: &Sources) -> Result<&dyn Annotations, Error> {
    ui.annotations.as_deref().ok_or_else(|| Error::new(ErrorCode::Forbidden, NEEDS_SCOPE))
}

pub(crate) async fn give(ui: Sources, Form(form): Form<FeedbackForm>) -> Result<Redirect, Failure> {
    let FeedbackForm { thumb, comment, trace_id, span_id, conversation_id, turn, back } = form;
    let comment = comment.trim().replace("\r\n", "\n");
    if comment.chars().count() > LONGEST_COMMENT_CHARS {
        let error = Error::new(
            ErrorCode::TooLarge,
            format!("the comment is longer than {LONGEST_COMMENT_CHARS} characters"),
        );
        return Err(error.with_hint("go back and shorten it").into());
    }
    let (is_good, comment) =
        (matches!(thumb, Thumb::Up), Some(comment).filter(|comment| !comment.is_empty()));
    annotations(&ui)?
        .give_feedback(Feedback { trace_id, span_id, conversation_id, turn, is_good, comment })
        .await?;
    Ok(Redirect::to(own_path(&back)))
}

/// `back` is the page to return to. The comment is a text area, since Enter in a field would press a thumb.
pub(super) fn form(ui: &Sources, subject: &Subject, back: &str) -> Markup {
    let may_annotate = ui.annotations.is_some();
    html! {
        form.feedback method="post" action="/feedback" autocomplete="off" title=[(!may_annotate).then_some(NEEDS_SCOPE)] {
            input type="hidden" name="back" value=(back);
            @if let Some(id) = subject.trace_id { input type="hidden" name="trace_id" value=(id); }
            @if let Some(id) = subject.span_id { input type="hidden" name="span_id" value=(id); }
            @if let Some((id, number)) = subject.turn {
                input type="hidden" name="conversation_id" value=(id);
                input type="hidden" name="turn" value=(number);
            }
            @if may_annotate { textarea name="comment" rows="1" maxlength=(LONGEST_COMMENT_CHARS) placeholder="Comment" aria-label="Comment" {} }
            @for thumb in ["up", "down"] {
                button.(thumb) name="thumb" value=(thumb) aria-label={ "Thumbs " (thumb) } disabled[!may_annotate] {
                    svg viewBox="0 0 16 16" width="16" height="16" aria-hidden="true" { path d=(THUMB) {} }
                }
            }
        }
    }
}
