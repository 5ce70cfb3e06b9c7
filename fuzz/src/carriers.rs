//! Records that make each dialect parse a given text as its messages.

use std::sync::Arc;

use spanbook_otlp::{AnyValue, Batch, KeyValue, LogRecord, Origin, Record, Span, Value, trace::span::Event};

/// A record's name, the `key=value` pairs that select a dialect and a kind, and the keys that get the text.
type Carrier = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
pub const CARRIERS: &[Carrier] = &[
    ("chat", "gen_ai.operation.name=chat", "gen_ai.input.messages gen_ai.output.messages gen_ai.system_instructions gen_ai.tool.definitions"),
    ("invoke_agent", "gen_ai.operation.name=invoke_agent", "gen_ai.input.messages gen_ai.output.messages"),
    ("execute_tool", "gen_ai.operation.name=execute_tool", "gen_ai.tool.call.arguments gen_ai.tool.call.result"),
    ("chat", "gen_ai.request.model=m", "gen_ai.prompt gen_ai.completion gen_ai.response.finish_reasons"),
    ("gen_ai.user.message", "gen_ai.system=s", "content gen_ai.event.content"),
    ("gen_ai.assistant.message", "gen_ai.system=s", "content tool_calls"),
    ("gen_ai.tool.message", "gen_ai.operation.name=execute_tool", "content"),
    ("gen_ai.choice", "gen_ai.system=s", "message"),
    ("call_llm", "gen_ai.system=s", "gcp.vertex.agent.llm_request gcp.vertex.agent.llm_response"),
    ("execute_tool", "gen_ai.operation.name=execute_tool", "gcp.vertex.agent.tool_call_args gcp.vertex.agent.tool_response"),
    ("claude_code.user_prompt", "span.type=interaction session.id=s", "prompt user_prompt"),
    ("claude_code.assistant_response", "session.id=s", "response"),
    ("claude_code.tool_result", "span.type=tool tool_name=t", "tool_input tool_parameters"),
    ("codex.tool_result", "conversation.id=c call_id=c", "arguments output"),
    ("codex.user_prompt", "conversation.id=c", "prompt response"),
    ("gemini_cli.api_request", "session.id=s", "request_text"),
    ("gemini_cli.api_response", "session.id=s", "response_text finish_reasons"),
    ("gemini_cli.tool_call", "function_name=f gen_ai.operation.name=tool_call", "function_args gen_ai.input.messages gen_ai.output.messages"),
    ("generate", "genkit:metadata:subtype=model genkit:name=p/m", "genkit:input genkit:output"),
    ("generation", "langfuse.observation.type=generation", "langfuse.observation.input langfuse.observation.output langfuse.observation.usage_details"),
    ("agent", "langfuse.observation.type=agent", "langfuse.trace.input langfuse.trace.output"),
    ("llm", "langsmith.span.kind=llm", "gen_ai.prompt gen_ai.completion langsmith.metadata.usage_metadata"),
    ("chat", "logfire.msg=m", "request_data response_data"),
    ("agent run", "logfire.msg=m", "pydantic_ai.all_messages final_result"),
    ("running tool", "logfire.msg=m", "tool_arguments tool_response"),
    ("llm", "mastra.span.type=model_generation", "mastra.model_generation.input mastra.model_generation.output"),
    ("chat", "mlflow.spanType=LLM", "mlflow.spanInputs mlflow.spanOutputs mlflow.chat.tokenUsage"),
    ("tool", "mlflow.spanType=TOOL", "mlflow.spanInputs mlflow.spanOutputs"),
    ("llm", "openinference.span.kind=LLM", "input.value output.value llm.invocation_parameters"),
    ("llm", "openinference.span.kind=LLM llm.output_messages.0.message.role=assistant", "llm.input_messages.0.message.content llm.output_messages.0.message.contents.0.message_content.text llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments"),
    ("chat", "llm.request.type=chat gen_ai.prompt.0.role=user", "gen_ai.prompt.0.content gen_ai.completion.0.content gen_ai.completion.0.tool_calls.0.arguments"),
    ("workflow", "traceloop.span.kind=workflow", "traceloop.entity.input traceloop.entity.output"),
    ("tool", "traceloop.span.kind=tool", "traceloop.entity.input traceloop.entity.output"),
    ("ai.generateText.doGenerate", "ai.model.id=m", "ai.prompt.messages ai.response.text ai.response.toolCalls ai.response.providerMetadata"),
    ("ai.generateText", "ai.model.id=m", "ai.prompt ai.response.object ai.response.reasoning"),
    ("ai.toolCall", "ai.toolCall.name=t", "ai.toolCall.args ai.toolCall.result"),
    ("tool.search", "tool.name=search", "tool.arguments tool.result"),
];

/// A span with an event, under an agent's span, and a log record, each with `text` under the carrier's keys.
pub fn batches((name, markers, keys): Carrier, text: &str) -> [Batch; 2] {
    let markers = markers.split(' ').filter_map(|marker| marker.split_once('='));
    let attributes: Vec<KeyValue> = markers.chain(keys.split(' ').map(|key| (key, text))).map(pair).collect();
    let agent = Span {
        trace_id: vec![1; 16],
        span_id: vec![1; 8],
        name: "agent.run".to_owned(),
        start_time_unix_nano: 1,
        end_time_unix_nano: 9,
        ..Span::default()
    };
    let span = Span {
        span_id: vec![2; 8],
        parent_span_id: agent.span_id.clone(),
        name: name.to_owned(),
        events: vec![Event { name: name.to_owned(), attributes: attributes.clone(), ..Event::default() }],
        attributes: attributes.clone(),
        ..agent.clone()
    };
    let log = LogRecord {
        trace_id: span.trace_id.clone(),
        span_id: span.span_id.clone(),
        time_unix_nano: 5,
        event_name: name.to_owned(),
        body: pair(("", text)).value,
        attributes,
        ..LogRecord::default()
    };
    [Batch::Spans(vec![record(agent), record(span)]), Batch::Logs(vec![record(log)])]
}

fn pair((key, text): (&str, &str)) -> KeyValue {
    let value = AnyValue { value: Some(Value::StringValue(text.to_owned())) };
    KeyValue { key: key.to_owned(), value: Some(value), ..KeyValue::default() }
}

fn record<T>(item: T) -> Record<T> {
    Record { origin: Arc::new(Origin::default()), item }
}
