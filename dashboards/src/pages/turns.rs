//! Cuts a transcript into turns, and gives each model call to exactly one, so that their costs add up.

use std::collections::BTreeMap;

use spanbook_schema::{
    TraceId,
    diagnosis::Said,
    rows::{LlmCall, Totals},
    time::Timestamp,
};

#[derive(Default)]
pub(super) struct Turn<'a> {
    pub(super) start: Option<Timestamp>,
    pub(super) trace_id: Option<TraceId>,
    pub(super) messages: Vec<&'a Said>,
    pub(super) totals: Totals,
    pub(super) failed_calls: usize,
}

/// A turn never spans two traces. Within one, a question after an answer starts the next.
pub(super) fn of<'a>(messages: &'a [Said], calls: &[LlmCall]) -> Vec<Turn<'a>> {
    let mut by_trace: BTreeMap<Option<TraceId>, Vec<Turn<'a>>> = BTreeMap::new();
    for said in messages {
        let turns = by_trace.entry(said.trace_id).or_default();
        match turns.last_mut().filter(|turn| !turn.is_ended_by(said)) {
            Some(turn) => turn.messages.push(said),
            None => turns.push(Turn {
                start: said.time,
                trace_id: said.trace_id,
                messages: vec![said],
                ..Turn::default()
            }),
        }
    }
    for call in calls {
        let silent = || vec![Turn { start: call.start_time, trace_id: call.trace_id, ..Turn::default() }];
        let turns = by_trace.entry(call.trace_id).or_insert_with(silent);
        let place = turns.partition_point(|turn| turn.start <= call.start_time).saturating_sub(1);
        turns[place].totals.add(&Totals::of_call(call));
        turns[place].failed_calls += usize::from(call.is_error);
    }
    let mut turns: Vec<Turn<'a>> = by_trace.into_values().flatten().collect();
    turns.sort_by_key(|turn| turn.start);
    turns
}

impl Turn<'_> {
    fn is_ended_by(&self, next: &Said) -> bool {
        let has = |said: &Said, kind: &str| said.parts.iter().any(|part| part["type"] == kind);
        let is_question = next.role.as_deref() == Some("user") && !has(next, "tool_call_response");
        let is_answer = |said: &&Said| said.role.as_deref() == Some("assistant") && !has(said, "tool_call");
        // Agents that send only logs seldom send their answers.
        let is_answered = self.trace_id.is_none() || self.messages.last().is_some_and(is_answer);
        is_question && is_answered && next.time > self.start
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Option<Timestamp> {
        Timestamp::from_timestamp(second, 0)
    }

    fn said(trace: u8, second: i64, role: &str, kind: &str) -> Said {
        let (role, parts) = (Some(role.to_owned()), vec![json!({ "type": kind })]);
        Said { role, parts, time: at(second), trace_id: TraceId::from_bytes(&[trace; 16]), span_id: None }
    }

    fn tokens_by_turn(messages: &[Said], calls: &[(u8, i64, i64)]) -> Vec<Option<i64>> {
        let call = |&(trace, second, tokens): &(u8, i64, i64)| LlmCall {
            trace_id: TraceId::from_bytes(&[trace; 16]),
            start_time: at(second),
            input_tokens: Some(tokens),
            ..LlmCall::default()
        };
        let calls: Vec<LlmCall> = calls.iter().map(call).collect();
        of(messages, &calls).iter().map(|turn| turn.totals.input_tokens).collect()
    }

    #[test]
    fn logs_alone_are_cut_at_each_question() {
        let messages =
            [said(0, 10, "user", "text"), said(0, 20, "user", "text"), said(0, 30, "user", "text")];
        let calls = [(0, 9, 1), (0, 11, 2), (0, 20, 4)];
        assert_eq!(tokens_by_turn(&messages, &calls), [Some(3), Some(4), None]);
    }

    #[test]
    fn a_sub_agent_stays_in_its_turn_and_a_silent_trace_gets_its_own() {
        let messages = [
            said(1, 10, "user", "text"),
            said(1, 10, "assistant", "tool_call"),
            said(1, 12, "user", "text"),
            said(1, 14, "assistant", "text"),
            said(1, 30, "user", "text"),
        ];
        let calls = [(1, 10, 1), (1, 12, 2), (2, 20, 4), (1, 30, 8)];
        assert_eq!(tokens_by_turn(&messages, &calls), [Some(3), Some(4), Some(8)]);
    }
}
