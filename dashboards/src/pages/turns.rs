//! The turns of a transcript, each with its cost, its messages, its errors and its feedback.

use std::collections::HashMap;

use maud::{Markup, html};
use spanbook_schema::{
    query::{TranscriptMessage, Turn},
    rows::Evaluation,
};

use super::feedback::{self, Subject};
use crate::{
    Sources,
    format::{self, counted, whole},
    images::Album,
    links,
    parts::{self, chat, fact, scores},
};

pub(super) struct Turns<'a> {
    pub(super) ui: &'a Sources,
    pub(super) turns: &'a [Turn],
    pub(super) messages: &'a [TranscriptMessage],
    pub(super) scores: &'a [Evaluation],
    /// `None` on the page of a run.
    pub(super) conversation_id: Option<&'a str>,
    /// Log records may name traces of which no span was sent. Those are not linked.
    pub(super) has_spans: bool,
    /// The address of the page.
    pub(super) here: String,
}

impl Turns<'_> {
    pub(super) fn render(&self) -> Markup {
        let mut by_turn: HashMap<usize, Vec<&TranscriptMessage>> = HashMap::new();
        for said in self.messages {
            by_turn.entry(said.turn).or_default().push(said);
        }
        html! {
            @if self.turns.is_empty() { (parts::empty("Nothing was said", "No message and no model call was recorded here.")) }
            @for turn in self.turns { (self.turn(turn, by_turn.get(&turn.number).map_or(&[], Vec::as_slice))) }
        }
    }

    fn turn(&self, turn: &Turn, messages: &[&TranscriptMessage]) -> Markup {
        let (subject, anchor) = (self.subject(turn, messages), format!("turn-{}", turn.number));
        let is_on_span = |said: &TranscriptMessage, score: &Evaluation| {
            (said.trace_id, said.span_id) == (score.trace_id, score.span_id)
        };
        let is_about_it = |score: &&Evaluation| match (score.turn, score.span_id) {
            (Some(number), _) => subject.turn.is_some() && number == turn.number as i64,
            // A trace with several turns shows a span's score only in the turn that the span spoke in.
            (None, Some(_)) if self.messages.iter().any(|said| is_on_span(said, score)) => {
                messages.iter().any(|said| is_on_span(said, score))
            }
            (None, _) => score.trace_id.is_some() && score.trace_id == turn.trace_id,
        };
        html! {
            section.card.turn id=(anchor) {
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
                    @if let Some(id) = turn.trace_id.filter(|_| self.has_spans) { a href=(links::trace(id)) { "Open the trace" } }
                }
                .chat {
                    @if self.ui.query.hides_content() { p.muted { "The messages are hidden from this token." } }
                    @else if !turn.has_prompt { p.muted { "The prompt was not recorded." } }
                    @for said in messages { (self.message(said)) }
                    @for error in &turn.errors { p.notice.bad dir="auto" { "A model call failed: " (error) } }
                    footer {
                        @for score in self.scores.iter().filter(is_about_it) { p.score { (scores::in_full(score)) } }
                        @if subject.trace_id.is_some() || subject.turn.is_some() { (feedback::form(self.ui, &subject, &format!("{}#{anchor}", self.here))) }
                    }
                }
            }
        }
    }

    /// A trace may hold several turns, so feedback names the span of the turn's last message.
    fn subject(&self, turn: &Turn, messages: &[&TranscriptMessage]) -> Subject<'_> {
        let last = messages.iter().rfind(|said| said.span_id.is_some());
        let subject = match last {
            Some(last) => Subject { trace_id: last.trace_id, span_id: last.span_id, turn: None },
            None => Subject { trace_id: turn.trace_id, ..Subject::default() },
        };
        if self.has_spans && subject.trace_id.is_some() {
            return subject;
        }
        Subject { turn: self.conversation_id.map(|id| (id, turn.number)), ..Subject::default() }
    }

    fn message(&self, said: &TranscriptMessage) -> Markup {
        let trace_id = said.trace_id.filter(|_| self.has_spans);
        let album = trace_id.map(Album::Trace).or(self.conversation_id.map(Album::Conversation));
        let thumbnails =
            album.zip(said.with_binary.as_ref()).map(|(album, message)| album.thumbnails(&message.parts));
        let source = trace_id.map(|id| links::span(id, said.span_id));
        chat::message_with_parts(said.role.as_deref(), &said.parts, source, thumbnails.unwrap_or_default())
    }
}
