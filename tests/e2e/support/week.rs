//! Made-up runs of a support agent, and two weeks of them with planted causes.

use serde_json::{Value, json};

use super::{
    TestServer,
    otlp::{SECOND, attributes, chat, span, with},
};

pub(crate) const HOUR: u64 = 3600 * SECOND;
pub(crate) const INSTRUCTIONS: &str = "You help the customers of a shop.\nBe brief.";

pub(crate) fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() * SECOND
}

/// The span, from `start` in Unix nanoseconds and for `seconds`.
pub(crate) fn at(span: Value, start: u64, seconds: u64) -> Value {
    with(span, json!({ "startTimeUnixNano": start, "endTimeUnixNano": start + seconds * SECOND }))
}

pub(crate) fn failing(span: Value, message: &str) -> Value {
    with(span, json!({ "status": { "code": 2, "message": message } }))
}

/// Messages that are written as `role:text`.
pub(crate) fn said(lines: &[&str]) -> String {
    let message = |line: &&str| {
        let (role, text) = line.split_once(':').unwrap();
        json!({ "role": role, "parts": [{ "type": "text", "content": text }] })
    };
    lines.iter().map(message).collect::<Value>().to_string()
}

pub(crate) fn agent(trace: u64, pairs: Value) -> Value {
    let base = json!({ "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "helper" });
    span(trace, 1, 0, "invoke_agent helper", with(base, pairs))
}

pub(crate) fn tool(trace: u64, id: u64, name: &str, arguments: &str) -> Value {
    let pairs = json!({
        "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.arguments": arguments,
    });
    span(trace, id, 1, &format!("execute_tool {name}"), pairs)
}

/// A call to gpt-4o, which costs $2.50 for a million tokens of input, or $1.25 from the cache, and $10 for output.
pub(crate) fn call(trace: u64, id: u64, [input, cached]: [u64; 2], pairs: Value) -> Value {
    let usage = json!({
        "gen_ai.usage.input_tokens": input, "gen_ai.usage.cache_read.input_tokens": cached,
        "gen_ai.usage.output_tokens": 50,
    });
    chat(trace, id, 1, with(usage, pairs))
}

pub(crate) fn release(version: &str, spans: impl IntoIterator<Item = Value>) -> Value {
    let pairs =
        json!({ "service.name": "shop", "service.version": version, "deployment.environment.name": "prod" });
    let spans: Value = spans.into_iter().collect();
    json!({ "resourceSpans": [{ "resource": { "attributes": attributes(pairs) }, "scopeSpans": [{ "spans": spans }] }] })
}

/// In the first week, version 1.0 fails one run in fifty. In the second, version 1.1 puts the time into its
/// instructions, which breaks the cache, and a new timeout fails one more run in eight. Each week has 200 runs.
pub(crate) async fn send_two_weeks(server: &TestServer) {
    for request in two_weeks() {
        server.send(&request).await;
    }
}

pub(crate) fn two_weeks() -> [Value; 2] {
    [(0, "1.0"), (1, "1.1")].map(|(week, version)| {
        let first = now() - (2 - week) * 168 * HOUR + HOUR;
        let runs = (0..200)
            .flat_map(|index| run(1000 * (week + 1) + index, first + index * HOUR * 4 / 5, week == 1));
        release(version, runs)
    })
}

fn run(trace: u64, start: u64, is_broken: bool) -> Vec<Value> {
    let question = format!("user:Where is order {}?", 70_000 + trace);
    let history =
        [&*question, "assistant:I will look.", "user:Thanks.", "assistant:One moment.", "user:Well?"];
    let mut spans = Vec::new();
    for step in 0..3 {
        let time = format!("It is 09:{step:02}:{:02}.\n", trace % 60);
        let instructions = if is_broken { time + INSTRUCTIONS } else { INSTRUCTIONS.to_owned() };
        let content = json!({
            "gen_ai.system_instructions": json!([{ "type": "text", "content": instructions }]).to_string(),
            "gen_ai.input.messages": said(&history[..=2 * step as usize]),
            "gen_ai.output.messages": said(&["assistant:It ships today."]),
        });
        let tokens = [8000 + 100 * step + trace % 7, if is_broken { 0 } else { 7936 }];
        spans.push(at(call(trace, 2 + step, tokens, content), start + 2 * step * SECOND, 1));
    }
    let error = match trace % 50 {
        7 => Some(format!("order {trace} is locked")),
        _ if is_broken && trace.is_multiple_of(8) => Some(format!("timed out after {} ms", 3000 + trace)),
        _ => None,
    };
    let lookup = at(tool(trace, 5, "lookup", &trace.to_string()), start + 5 * SECOND, 1);
    let root = at(agent(trace, json!({ "user.id": format!("user-{}", trace % 10) })), start, 7);
    match error {
        Some(error) => spans.extend([failing(lookup, &error), failing(root, "the run gave up")]),
        None => spans.extend([lookup, root]),
    }
    spans
}
