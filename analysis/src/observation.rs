//! What is kept of a record between reading it and relating it to others.

use std::{ops::Range, sync::Arc};

use spanbook_otlp::{Seq, Signal, SpanId, TraceId, sampling::Randomness};
use spanbook_schema::{
    rows::Finding,
    time::{self, Timestamp},
};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    facts::{Facts, Fill, Judged, Kind, Label, StatedEvaluation},
    id_hash::IdHash,
};

/// How long after a span's end a log record that names no span may still be about that span.
pub(super) const LOG_LAG_NANOS: u64 = 1_000_000_000;
/// The times from 1973 to 2191. Any other comes from a clock that was not set, or not read in nanoseconds.
pub const PLAUSIBLE_NANOS: Range<u64> = 100_000_000_000_000_000..7_000_000_000_000_000_000;

/// A record's trace, or what stands in for one. Records with the same key are always analysed together.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum TraceKey {
    Trace(TraceId),
    /// Log records with this conversation id and no trace id.
    Conversation(String),
    /// A data point, or a log record with neither id.
    Alone(Seq),
}

/// What analysis needs to know of one record.
#[derive(Debug, Clone)]
pub struct Observation {
    pub(super) seq: Seq,
    pub(super) signal: Signal,
    pub(super) trace_key: TraceKey,
    pub(super) sender: Arc<Sender>,
    /// A span's own id, or that of the span that a log record was written in.
    pub(super) span_id: Option<SpanId>,
    pub(super) span: Option<SpanFacts>,
    /// The start and the end are Unix nanoseconds, or 0 when not set. A log record's own time is its end.
    pub(super) start: u64,
    pub(super) end: u64,
    /// A hash of the code that wrote the record: its scope, with its dialect or event name. One instrumentation
    /// never reports a call twice.
    pub(super) instrumentation: u64,
    /// The observed time and the digest put records in order that have the same time and no id of their own.
    pub(super) observed_time: u64,
    pub(super) digest: u64,
    pub(super) has_dropped_data: bool,
    /// Whether a rule panicked while reading the record, so that it has no facts.
    pub(super) is_unread: bool,
    pub(super) content_bytes: usize,
    pub(super) ties: Ties,
    /// The facts are boxed, since they are large and an observation is moved many times.
    pub(super) facts: Box<Facts>,
    pub(super) findings: Vec<Finding>,
}

/// What may relate a record to other traces. Several passes ask, and this spares most of them reading the
/// facts, which lie elsewhere in memory.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Ties {
    pub has_correlation_keys: bool,
    pub conversation_hash: Option<u64>,
}

#[derive(Debug, Clone)]
pub(super) struct SpanFacts {
    pub name: Label,
    pub parent: Parent,
    pub has_error_status: bool,
    pub is_client: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Parent {
    None,
    Local(SpanId),
    /// The parent is in another process, which need not send its spans here.
    Remote(SpanId),
    Malformed,
}

/// What the records of one resource and scope share.
#[derive(Debug, Default)]
pub(super) struct Sender {
    pub service_name: Option<String>,
    pub service_hash: u64,
    pub scope_hash: u64,
    /// The ids on the resource, which hold for records that inherit none.
    pub ids: Facts,
}

impl Observation {
    pub fn seq(&self) -> Seq {
        self.seq
    }

    pub fn signal(&self) -> Signal {
        self.signal
    }

    /// Sets the `Seq` of a record that was observed before the store had numbered it.
    pub fn set_seq(&mut self, seq: Seq) {
        self.seq = seq;
        if let TraceKey::Alone(own) = &mut self.trace_key {
            *own = seq;
        }
    }

    /// The size in bytes of the record's tool payloads, and of those of its messages that no recent record
    /// shares.
    pub fn content_bytes(&self) -> usize {
        self.content_bytes
    }

    pub fn is_span_without_parent(&self) -> bool {
        self.span.as_ref().is_some_and(|span| matches!(span.parent, Parent::None | Parent::Malformed))
    }

    /// For a span that may be the root of its trace, whether it has ended.
    pub fn has_root_ended(&self) -> Option<bool> {
        let is_root = matches!(self.span.as_ref()?.parent, Parent::None | Parent::Remote(_));
        is_root.then_some(self.end != 0)
    }

    /// Whether this is the log record of a prompt that a user entered.
    pub fn is_prompt(&self) -> bool {
        self.facts.is_prompt
    }

    /// What the record or its resource says for a search filter, for the few filters that need no other record.
    pub fn value_for_filter(&self, name: &str) -> Option<&str> {
        let own_or_of_resource =
            |value: fn(&Facts) -> Option<&str>| value(&self.facts).or(value(&self.sender.ids));
        match name {
            "service_name" => self.sender.service_name.as_deref(),
            "conversation_id" => self.conversation_id(),
            "user_id" => own_or_of_resource(|facts| facts.user_id.as_deref()),
            "version" => own_or_of_resource(|facts| facts.release.as_ref()?.version()),
            "environment" => own_or_of_resource(|facts| facts.release.as_ref()?.environment.as_deref()),
            _ => None,
        }
    }

    /// Frees the messages and payloads of an observation that will not be analysed.
    pub fn without_content(mut self) -> Self {
        (self.facts.messages, self.facts.arguments, self.facts.result) = Default::default();
        self
    }

    /// Whether the record may give a row of `llm_calls` or `tool_calls`.
    pub fn may_be_counted(&self) -> bool {
        self.facts.may_report_call() || matches!(self.facts.kind, Some(Kind::Tool | Kind::ToolDecision))
    }

    pub fn has_evaluations(&self) -> bool {
        !self.facts.evaluations.is_empty()
    }

    /// What sampling goes by. All records with one trace key have the same.
    pub fn randomness(&self) -> Randomness {
        match &self.trace_key {
            TraceKey::Trace(id) => Randomness::of_trace(*id),
            TraceKey::Conversation(id) => Randomness::from_hash(xxh3_64(id.as_bytes())),
            TraceKey::Alone(_) => Randomness::from_hash(self.digest),
        }
    }

    /// The name of the service that sent the record, if the record is a span.
    pub fn span_service(&self) -> Option<&str> {
        self.sender.service_name.as_deref().filter(|_| self.is_span())
    }

    pub fn trace_key(&self) -> &TraceKey {
        &self.trace_key
    }

    pub fn conversation_id(&self) -> Option<&str> {
        self.facts.conversation_id.as_deref().or(self.sender.ids.conversation_id.as_deref())
    }

    /// The conversation that a record of a trace names. That conversation's untraced logs are related to it.
    pub fn conversation_of_trace(&self) -> Option<&str> {
        self.trace_id().and(self.conversation_id())
    }

    pub fn trace_id(&self) -> Option<TraceId> {
        match self.trace_key {
            TraceKey::Trace(trace_id) => Some(trace_id),
            TraceKey::Conversation(_) | TraceKey::Alone(_) => None,
        }
    }

    pub(super) fn is_span(&self) -> bool {
        self.span.is_some()
    }

    /// The end, or the start of a span whose end is missing or before it.
    pub(super) fn last_time(&self) -> u64 {
        self.end.max(self.start)
    }

    /// Tells records apart that have the same time, whatever the order of their arrival.
    pub(super) fn tie_breaker(&self) -> u64 {
        self.span_id.filter(|_| self.is_span()).map_or(self.digest, |id| u64::from_be_bytes(*id.as_bytes()))
    }

    /// The start, moved by less than a microsecond so that a coarse clock rarely gives two records the same.
    pub(super) fn distinct_start(&self) -> u64 {
        self.start.saturating_add(self.tie_breaker() % 997)
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        self.start <= other.start && other.last_time() <= self.last_time()
    }

    pub fn start_time(&self) -> Option<Timestamp> {
        time::from_nanos(self.start)
    }

    pub(super) fn duration_ms(&self) -> Option<f64> {
        time::duration_ms(self.start, self.end).filter(|_| self.is_span() || self.facts.duration_nanos > 0)
    }

    /// Whether the record is a call, a tool's execution or an agent, or a part of one.
    pub(super) fn is_agent_work(&self) -> bool {
        self.facts.kind.is_some_and(|kind| kind != Kind::Step)
    }

    /// An estimate of the memory that the observation owns.
    pub(super) fn owned_bytes(&self) -> usize {
        // Its names and ids, its share of the sender, and its entries in the lists that find it.
        const SMALL_VALUES_BYTES: usize = 400;
        const FINDING_BYTES: usize = size_of::<Finding>() + 250;
        let messages: usize = self.facts.messages.iter().map(Vec::capacity).sum();
        size_of::<Facts>()
            + SMALL_VALUES_BYTES
            + self.content_bytes
            + messages * size_of::<usize>()
            + (self.findings.len() + 2 * usize::from(self.facts.suspect.is_some())) * FINDING_BYTES
    }

    /// The response that the record reports, as opposed to one that it judges.
    pub(super) fn own_response(&self) -> Option<IdHash> {
        self.facts.response_id.filter(|_| self.facts.evaluations.is_empty() || self.is_agent_work())
    }

    /// The responses of other records that this record's evaluations judge.
    pub(super) fn judged_responses(&self) -> impl Iterator<Item = IdHash> {
        let named = self.facts.evaluations.iter().filter_map(|evaluation| evaluation.response_id);
        named.filter(|id| Some(*id) != self.own_response())
    }

    pub(super) fn own_finding(&self, mut finding: Finding) -> Finding {
        finding.service_name.fill(self.sender.service_name.as_deref());
        Finding { trace_id: self.trace_id(), span_id: self.span_id, ..finding }
    }

    /// Notes the record's ties, and gives its findings and evaluations its ids.
    pub(super) fn finish(mut self) -> Self {
        let conversation_hash = self.conversation_of_trace().map(|id| xxh3_64(id.as_bytes()));
        self.ties = Ties { has_correlation_keys: self.has_correlation_keys(), conversation_hash };
        let (trace_id, time) = (self.trace_id(), time::from_nanos(self.last_time()));
        self.findings =
            std::mem::take(&mut self.findings).into_iter().map(|it| self.own_finding(it)).collect();
        for StatedEvaluation { row, judged, .. } in &mut self.facts.evaluations {
            if row.trace_id.is_none() {
                (row.trace_id, row.span_id) = (trace_id, self.span_id);
            }
            row.trace_id.take_if(|_| *judged == Judged::Conversation);
            row.span_id.take_if(|_| *judged != Judged::Span);
            (row.time, row.service_name) = (time, self.sender.service_name.clone());
        }
        self
    }
}

/// Each [`Observation::conversation_of_trace`], but not again for neighbours that have the same.
pub(super) fn named_conversations<'a>(
    records: impl IntoIterator<Item = &'a Observation>,
) -> impl Iterator<Item = &'a str> {
    let mut last = None;
    let differs = move |record: &&Observation| {
        record.ties.conversation_hash.is_some_and(|hash| last.replace(hash) != Some(hash))
    };
    records.into_iter().filter(differs).filter_map(Observation::conversation_of_trace)
}
