//! Takes the content out of answers. It is taken out only after the analysis, so that counts, loops and the ids of
//! problems are the same as for any other token.
//!
//! Attributes go through the allow-list of [`spanbook_otlp::without_content`], as they do for an upstream.

use std::{collections::HashSet, mem::take, sync::Arc};

use serde_json::Value as Json;
use spanbook_otlp::{
    Batch, LogRecord, Origin, Record, Resource, Span, plain, text_attribute,
    trace::span::{Event, Link},
    without_content::{ErrorMessages, drop_content, is_name, is_phrase, keeps_attribute, quotes},
};
use spanbook_schema::{
    Error, Listed,
    extract::HIDDEN_REASON,
    query::{
        Arrivals, Conversation, CostReport, FindingGroup, Overview, Problem, ProblemPage, SearchPage,
        SqlResult, Trace, VersionComparison,
        filters::{Condition, FilterValue, GivenFilters},
    },
    rows::{Attributes, Evaluation, Finding, LlmCall, LogRow, SpanRow, SpanStatus, Synopsis, TraceRow},
};

/// The columns of spanbook's own SQL whose texts are names or times. Any other text is left out.
const NAME_COLUMNS: &str = "agent_name conversation_id earliest environment first_time last_received last_time latest model \
    operation outcome problem_id prompt_hash run_id service_name tool_name trace_id user_id version";

/// Whether a search finds anything would tell what the content says.
pub(super) fn check_filters(filters: &GivenFilters) -> Result<(), Error> {
    for given in filters.as_slice() {
        match &given.value {
            _ if given.filter.condition == Condition::HasText => {
                return Err(super::refusal("a search by text"));
            }
            FilterValue::Tag { key, value } if !keeps_attribute(key, value) => {
                return Err(super::refusal("a search by a tag that may hold content"));
            }
            FilterValue::Text(text)
                if matches!(given.filter.name, "operation_name" | "agent" | "tool") && !is_name(text) =>
            {
                return Err(super::refusal("a search by a name that is a sentence"));
            }
            _ => {}
        }
    }
    Ok(())
}

pub(super) trait WithoutContent {
    fn drop_content(&mut self);
}

impl<T: WithoutContent> WithoutContent for Vec<T> {
    fn drop_content(&mut self) {
        self.iter_mut().for_each(T::drop_content);
    }
}

impl WithoutContent for Trace {
    fn drop_content(&mut self) {
        let Self {
            row,
            spans,
            logs,
            counted_llm_calls,
            counted_tool_calls,
            messages,
            findings,
            evaluations,
            cache_misses,
            uncounted: _,
            gaps: _,
            decisions: _,
            deliveries: _,
        } = self;
        row.drop_content();
        let names: Vec<String> = spans.iter().map(|span| span.name.clone()).collect();
        spans.drop_content();
        let renamed = names.iter().zip(spans).filter(|(name, span)| **name != span.name);
        let hidden_names: HashSet<&str> = renamed.map(|(name, _)| name.as_str()).collect();
        let is_hidden = |name: &str| !is_name(name) || hidden_names.contains(name);
        row.root_name.take_if(|name| is_hidden(name));
        row.title.take_if(|name| is_hidden(name));
        logs.drop_content();
        counted_llm_calls.drop_content();
        findings.drop_content();
        messages.clear();
        for call in counted_tool_calls {
            (call.arguments, call.result, call.error) = (None, None, None);
            call.tool_name.take_if(|name| is_hidden(name));
            call.agent_name.take_if(|name| is_hidden(name));
        }
        evaluations.drop_content();
        cache_misses.iter_mut().for_each(|miss| miss.first_difference = None);
    }
}

impl WithoutContent for Evaluation {
    fn drop_content(&mut self) {
        self.explanation = None;
        self.label.take_if(|label| !is_name(label));
    }
}

impl WithoutContent for TraceRow {
    fn drop_content(&mut self) {
        // Some frameworks name a span after its question.
        let said = [&self.synopsis.input, &self.synopsis.output];
        for name in [&mut self.root_name, &mut self.title, &mut self.error_type] {
            name.take_if(|name| !is_name(name) || said.into_iter().flatten().any(|said| quotes(name, said)));
        }
        self.synopsis.drop_content();
        self.synopsis.error.clone_from(&self.error_type);
    }
}

impl WithoutContent for Synopsis {
    fn drop_content(&mut self) {
        (self.input, self.output, self.error) = (None, None, None);
    }
}

impl WithoutContent for LlmCall {
    fn drop_content(&mut self) {
        (self.tool_definitions, self.error) = (None, None);
        self.agent_name.take_if(|name| !is_name(name));
    }
}

impl WithoutContent for Finding {
    fn drop_content(&mut self) {
        "The details are hidden from this token, since they may quote content.".clone_into(&mut self.message);
        self.fix = format!("docs/conventions.md describes the rule {}.", self.rule);
        self.attribute.take_if(|key| !is_name(key));
    }
}

fn origin(resource: &mut Attributes) -> Arc<Origin> {
    let resource = Resource { attributes: plain::from_object(take(resource)), ..Resource::default() };
    Arc::new(Origin { resource: Some(resource), ..Origin::default() })
}

impl WithoutContent for SpanRow {
    fn drop_content(&mut self) {
        let events = self.events.iter_mut().map(|it| Event {
            name: take(&mut it.name),
            attributes: plain::from_object(take(&mut it.attributes)),
            ..Event::default()
        });
        let links = self
            .links
            .iter_mut()
            .map(|it| Link { attributes: plain::from_object(take(&mut it.attributes)), ..Link::default() });
        let (name, attributes) = (take(&mut self.name), plain::from_object(take(&mut self.attributes)));
        let item =
            Span { name, attributes, events: events.collect(), links: links.collect(), ..Span::default() };
        let mut batch = Batch::Spans(vec![Record { origin: origin(&mut self.resource), item }]);
        drop_content(&mut batch, ErrorMessages::Drop);

        let Record { origin, item } = &batch.spans()[0];
        self.name.clone_from(&item.name);
        (self.attributes, self.resource) =
            (plain::to_object(&item.attributes), plain::to_object(origin.resource_attributes()));
        // Without any reason, it would seem that the sender gave none.
        let needs_reason = self.status == SpanStatus::Error
            && !self.attributes.contains_key("error.type")
            && item.events.iter().all(|event| text_attribute(&event.attributes, "exception.type").is_none());
        self.status_message = needs_reason.then(|| HIDDEN_REASON.to_owned());
        for (row, event) in self.events.iter_mut().zip(&item.events) {
            (row.name, row.attributes) = (event.name.clone(), plain::to_object(&event.attributes));
        }
        for (row, link) in self.links.iter_mut().zip(&item.links) {
            row.attributes = plain::to_object(&link.attributes);
        }
    }
}

impl WithoutContent for LogRow {
    fn drop_content(&mut self) {
        let item = LogRecord {
            event_name: self.event_name.take().unwrap_or_default(),
            body: Some(plain::from_json(self.body.take())),
            attributes: plain::from_object(take(&mut self.attributes)),
            ..LogRecord::default()
        };
        let mut batch = Batch::Logs(vec![Record { origin: origin(&mut self.resource), item }]);
        drop_content(&mut batch, ErrorMessages::Drop);
        let Self { event_name, body, attributes, resource, .. } = Self::from(&batch.logs()[0]);
        (self.event_name, self.body, self.attributes, self.resource) =
            (event_name, body, attributes, resource);
    }
}

impl WithoutContent for Conversation {
    fn drop_content(&mut self) {
        let Self { row, messages, turns, counted_llm_calls } = self;
        row.synopsis.drop_content();
        counted_llm_calls.drop_content();
        messages.clear();
        turns.iter_mut().for_each(|turn| turn.errors.clear());
    }
}

impl WithoutContent for SearchPage {
    fn drop_content(&mut self) {
        // Why a search found nothing is worked out from further answers, which come through here too.
        let Self { traces, next_cursor: _, why_empty } = self;
        traces.drop_content();
        *why_empty = None;
    }
}

impl WithoutContent for Arrivals {
    fn drop_content(&mut self) {
        self.traces.drop_content();
    }
}

impl WithoutContent for Listed<FindingGroup> {
    fn drop_content(&mut self) {
        self.shown.iter_mut().for_each(|group| group.example.drop_content());
    }
}

impl WithoutContent for Overview {
    fn drop_content(&mut self) {
        for slice in self.agents.shown.iter_mut().map(|agent| &mut agent.calls).chain(&mut self.tools.shown) {
            hide_sentence(slice.name.as_mut());
        }
    }
}

impl WithoutContent for CostReport {
    fn drop_content(&mut self) {
        self.top_spenders.agents.iter_mut().for_each(|agent| hide_sentence(Some(&mut agent.name)));
    }
}

pub(super) fn hide_sentence(name: Option<&mut String>) {
    if let Some(name) = name.filter(|name| !is_name(name)) {
        "(hidden)".clone_into(name);
    }
}

impl WithoutContent for Problem {
    fn drop_content(&mut self) {
        self.title = format!("{} {}", self.kind, self.problem_id);
    }
}

impl WithoutContent for ProblemPage {
    fn drop_content(&mut self) {
        self.problems.drop_content();
    }
}

impl WithoutContent for VersionComparison {
    fn drop_content(&mut self) {
        self.new_problems.drop_content();
        self.prompt_change = None;
    }
}

impl WithoutContent for SqlResult {
    fn drop_content(&mut self) {
        for (index, column) in self.columns.iter().enumerate() {
            let holds_names = NAME_COLUMNS.split(' ').any(|name| name == column.name);
            for cell in self.rows.iter_mut().map(|row| &mut row[index]) {
                let is_kept = match &*cell {
                    // A span's name of several words may quote content that is not at hand here.
                    Json::String(text) if column.name == "name" => !is_phrase(text) && is_name(text),
                    Json::String(text) => holds_names && is_name(text),
                    Json::Array(_) | Json::Object(_) => column.name == "incomplete_reasons",
                    Json::Null | Json::Bool(_) | Json::Number(_) => true,
                };
                if !is_kept {
                    *cell = Json::Null;
                }
            }
        }
    }
}
