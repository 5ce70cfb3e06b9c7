//! The turns of a transcript, each with its cost, its messages and its errors.

use std::collections::HashMap;

use maud::{Markup, html};
use spanbook_schema::query::{TranscriptMessage, Turn};

use crate::{
    format::{self, counted, whole},
    links,
    parts::{self, chat, fact},
};

/// Log records may name traces of which no span was sent. So traces are linked only if `has_spans` is true.
pub(super) fn render(turns: &[Turn], messages: &[TranscriptMessage], has_spans: bool) -> Markup {
    let mut by_turn: HashMap<usize, Vec<&TranscriptMessage>> = HashMap::new();
    for said in messages {
        by_turn.entry(said.turn).or_default().push(said);
    }
    html! {
        @if turns.is_empty() { (parts::empty("Nothing was said", "No message and no model call was recorded here.")) }
        @for turn in turns {
            section.card.turn {
                header {
                    h2 { "Turn " (turn.number) }
                    p.muted { (format::time(turn.start_time)) }
                    dl {
                        (fact("Model calls", whole(turn.totals.llm_calls)))
                        (fact("Tokens in", format::tokens(turn.totals.input_tokens)))
                        (fact("Tokens out", format::tokens(turn.totals.output_tokens)))
                        (fact("Cost", format::cost(turn.totals.cost_usd, turn.totals.unpriced_calls)))
                    }
                    @if turn.failed_calls > 0 { p { (parts::badge(parts::Tone::Bad, counted(turn.failed_calls, "failed call"))) } }
                    @if let Some(id) = turn.trace_id.filter(|_| has_spans) { a href=(links::trace(id)) { "Open the trace" } }
                }
                .chat {
                    @if !turn.has_prompt { p.muted { "The prompt was not recorded." } }
                    @for said in by_turn.get(&turn.number).into_iter().flatten() {
                        @let source = said.trace_id.filter(|_| has_spans).map(|id| links::span(id, said.span_id));
                        (chat::message_with_parts(said.role.as_deref(), &said.parts, source))
                    }
                    @for error in &turn.errors { p.notice.bad dir="auto" { "A model call failed: " (error) } }
                }
            }
        }
    }
}
