//! Evaluations, in a list's row and in full.

use maud::{Markup, html};
use spanbook_schema::{annotations::Feedback, display::excerpt, rows::Evaluation};

use crate::format::{self, known};

const SHOWN_IN_A_ROW: usize = 2;

fn value(score: &Evaluation) -> Markup {
    let number = score.score.map(|score| (score * 1000.0).round() / 1000.0);
    match score.label.as_deref() {
        Some(Feedback::GOOD_LABEL) => html! { span.thumb.good { "thumbs up" } },
        Some(Feedback::BAD_LABEL) => html! { span.thumb.bad { "thumbs down" } },
        label => html! {
            (known(score.name.as_deref().map(|name| excerpt(name, 40))))
            @if let Some(number) = number { " " b { (number) } }
            @if let Some(label) = label { " " b { (excerpt(label, 40)) } }
        },
    }
}

/// The latest few of `scores`, which have the oldest first.
pub(crate) fn tags(scores: &[&Evaluation]) -> Markup {
    html! {
        @for score in scores.iter().rev().take(SHOWN_IN_A_ROW) { span.tag title=[&score.explanation] { (value(score)) } " " }
        @if scores.len() > SHOWN_IN_A_ROW { small { "and " (scores.len() - SHOWN_IN_A_ROW) " more" } }
    }
}

pub(crate) fn in_full(score: &Evaluation) -> Markup {
    html! {
        (value(score))
        @if let Some(explanation) = &score.explanation { " " span dir="auto" { (excerpt(explanation, 2000)) } }
        " " small { @if let Some(author) = &score.author { "by " (excerpt(author, 100)) ", " } (format::time(score.time)) }
    }
}
