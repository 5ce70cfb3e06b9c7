//! What tells where a conversation's turns begin, besides its messages.

use foldhash::HashMap;
use spanbook_otlp::{SpanId, TraceId};
use spanbook_schema::{rows::Direction, time::Timestamp};

use super::{Analysis, Observation, calls::Call, facts::Kind, forest::Forest, id_hash::IdHash};

/// A sign of where a turn begins or ends. It has the ids and the start of its record, by which that record's
/// rows are found.
///
/// Cues are not stored. Each comes from a log record alone, or from a group that has a failed call.
#[derive(Debug, Clone, PartialEq)]
pub struct TurnCue {
    pub conversation_id: String,
    pub service_name: Option<String>,
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub time: Option<Timestamp>,
    pub kind: CueKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CueKind {
    /// The user entered a prompt. Its id and its text are hashes, and either may not have been sent.
    Prompt { id: Option<u64>, text: Option<u64> },
    /// The record belongs to the prompt with this id.
    WorkOn { prompt_id: u64 },
    /// The call failed and its agent made no other, so the next call of the trace is not a retry.
    GaveUp,
}

pub(super) fn write(forest: &Forest, calls: &[Call], analysis: &mut Analysis) {
    for record in forest.nodes.iter().map(|node| node.record).filter(|record| !record.is_span()) {
        let (facts, id) = (&record.facts, record.facts.prompt_id.map(|IdHash(id)| id));
        let kind = match id {
            _ if facts.is_prompt => {
                let text = facts.messages(Direction::Input).first().and_then(|it| it.fingerprints.first());
                CueKind::Prompt { id, text: text.map(|IdHash(text)| *text) }
            }
            Some(prompt_id) => CueKind::WorkOn { prompt_id },
            None => continue,
        };
        analysis.turn_cues.extend(cue(record, record.conversation_id(), kind));
    }
    write_last_attempts(forest, calls, analysis);
}

fn write_last_attempts(forest: &Forest, calls: &[Call], analysis: &mut Analysis) {
    let has_failed = |call: &Call| call.iter().any(|report| forest[*report].facts.failed);
    if !calls.iter().any(has_failed) {
        return;
    }
    let mut outermost_agents = vec![None; forest.nodes.len()];
    for &index in &forest.top_down {
        let above = forest[index].parent().and_then(|parent| outermost_agents[parent]);
        let is_agent = forest[index].record.is_span() && forest[index].facts.is(Kind::Agent);
        outermost_agents[index] = above.or(is_agent.then_some(index));
    }
    let mut last_calls: HashMap<usize, &Call> = HashMap::default();
    for call in calls {
        let Some(agent) = outermost_agents[call[0]] else { continue };
        let last = last_calls.entry(agent).or_insert(call);
        if forest[call[0]].record.start > forest[last[0]].record.start {
            *last = call;
        }
    }
    let is_last = |call: &Call| outermost_agents[call[0]].is_some_and(|agent| last_calls[&agent] == call);
    for call in calls.iter().filter(|call| has_failed(call) && is_last(call)) {
        let node = &forest[call[0]];
        analysis.turn_cues.extend(cue(node.record, node.ids.conversation, CueKind::GaveUp));
    }
}

fn cue(record: &Observation, conversation_id: Option<&str>, kind: CueKind) -> Option<TurnCue> {
    Some(TurnCue {
        conversation_id: conversation_id?.to_owned(),
        service_name: record.sender.service_name.clone(),
        trace_id: record.trace_id(),
        span_id: record.span_id,
        time: record.start_time(),
        kind,
    })
}
