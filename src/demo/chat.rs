//! A scripted agent at work: it keeps a history, calls a model and runs tools, and reports each in its dialect.

use serde_json::{Value as Json, json};

use super::{
    agent::{Agent, Exchange, Tool, text},
    recorder::Recorder,
};

pub(super) struct Chat {
    agent: &'static Agent,
    history: Vec<Json>,
    cached_tokens: usize,
    /// The instructions begin with the time, so no call finds them in the cache.
    pub(super) tells_the_time: bool,
}

impl Chat {
    pub(super) fn new(agent: &'static Agent) -> Self {
        Self { agent, history: Vec::new(), cached_tokens: 0, tells_the_time: false }
    }

    /// Opens the agent's span, which the caller ends.
    pub(super) fn ask(&mut self, recorder: &mut Recorder, parts: Vec<Json>, ids: Json) {
        let (name, attributes) = self.agent.dialect.agent(self.agent);
        recorder.start(&name, attributes);
        recorder.set(ids);
        self.history.push(json!({ "role": "user", "parts": parts }));
    }

    pub(super) fn answer(&mut self, recorder: &mut Recorder, answer: &str) {
        self.reply(recorder, vec![text(answer)], "stop");
    }

    pub(super) fn reply(&mut self, recorder: &mut Recorder, parts: Vec<Json>, finish_reason: &str) {
        let output = json!({ "role": "assistant", "parts": parts, "finish_reason": finish_reason });
        let input_tokens = self.agent.context_tokens + json!(self.history).to_string().len() / 3;
        let output_tokens = output.to_string().len() / 3 + recorder.random.usize(..60);
        let Self { agent, cached_tokens, .. } = *self;
        let time = self.tells_the_time.then(|| recorder.now.format("It is now %F %T%.3f UTC.\n").to_string());
        let exchange = Exchange {
            instructions: &(time.unwrap_or_default() + agent.instructions),
            input: &self.history,
            output: &output,
            input_tokens,
            cached_tokens,
            written_tokens: (agent.provider == "anthropic").then(|| input_tokens / 128 * 128 - cached_tokens),
            output_tokens,
            finish_reason,
        };
        let (name, request) = agent.dialect.request(agent);
        recorder.start(&name, request);
        recorder.set(agent.dialect.exchange(&exchange));
        recorder.wait(300.0 + output_tokens as f64 * agent.ms_per_token);
        recorder.end();
        self.cached_tokens = if self.tells_the_time { 0 } else { input_tokens / 128 * 128 };
        self.history.push(json!({ "role": "assistant", "parts": output["parts"] }));
    }

    pub(super) fn be_throttled(&self, recorder: &mut Recorder) {
        let (name, request) = self.agent.dialect.request(self.agent);
        recorder.start(&name, request);
        recorder.wait(180.0);
        recorder.fail("RateLimitError", "429: too many input tokens per minute");
        recorder.end();
        recorder.log("WARN", "", "rate limited; retrying in 2 s", json!({ "attempt": 1 }));
        recorder.wait(2000.0);
    }

    /// The model asks for the tools at once, and they run side by side.
    pub(super) fn use_tools(&mut self, recorder: &mut Recorder, reasoning: Option<&str>, tools: &[Tool]) {
        let ids: Vec<String> = tools.iter().map(|_| recorder.id("call_")).collect();
        let calls = tools.iter().zip(&ids).map(|(tool, id)| {
            json!({ "type": "tool_call", "id": id, "name": tool.name, "arguments": tool.arguments })
        });
        let thought = reasoning.map(|content| json!({ "type": "reasoning", "content": content }));
        self.reply(recorder, thought.into_iter().chain(calls).collect(), "tool_call");
        let (start, mut last_end) = (recorder.now, recorder.now);
        for (tool, id) in tools.iter().zip(&ids) {
            recorder.now = start;
            let (name, attributes) = self.agent.dialect.tool(tool, id);
            recorder.start(&name, attributes);
            recorder.wait(tool.ms);
            let response = tool.result.clone().unwrap_or_else(|(kind, message)| {
                recorder.fail(kind, message);
                json!({ "error": message })
            });
            recorder.end();
            last_end = last_end.max(recorder.now);
            let part = json!({ "type": "tool_call_response", "id": id, "response": response });
            self.history.push(json!({ "role": "tool", "parts": [part] }));
        }
        recorder.now = last_end;
    }
}
