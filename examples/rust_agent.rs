//! An agent in Rust, traced with the `opentelemetry` crate. The model is scripted, so no key is needed.
//!
//! With `spanbook serve` running: `cargo run --example rust_agent`

use opentelemetry::{
    Context, KeyValue,
    trace::{Span, SpanKind, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{
    Resource,
    trace::{SdkTracer, SdkTracerProvider},
};
use serde_json::json;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Sends to OTEL_EXPORTER_OTLP_ENDPOINT, or else to localhost:4318.
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(SpanExporter::builder().with_http().build()?)
        .with_resource(Resource::builder().with_service_name("rust-agent").build())
        .build();
    let tracer = provider.tracer("example");

    let agent = [
        KeyValue::new("gen_ai.operation.name", "invoke_agent"),
        KeyValue::new("gen_ai.agent.name", "greeter"),
    ];
    let run = Context::current_with_span(
        tracer.span_builder("invoke_agent greeter").with_attributes(agent).start(&tracer),
    );
    let answer = chat(&tracer, &run, "Say hello in French.");
    println!("{answer}\ntrace {}", run.span().span_context().trace_id());
    run.span().end();

    Ok(provider.shutdown()?)
}

fn chat(tracer: &SdkTracer, run: &Context, question: &str) -> &'static str {
    let mut span =
        tracer.span_builder("chat gpt-4o-mini").with_kind(SpanKind::Client).start_with_context(tracer, run);
    let answer = "Bonjour !";
    let input = json!([{ "role": "user", "parts": [{ "type": "text", "content": question }] }]);
    let output = json!([{ "role": "assistant", "parts": [{ "type": "text", "content": answer }], "finish_reason": "stop" }]);
    span.set_attributes([
        KeyValue::new("gen_ai.operation.name", "chat"),
        KeyValue::new("gen_ai.provider.name", "openai"),
        KeyValue::new("gen_ai.request.model", "gpt-4o-mini"),
        KeyValue::new("gen_ai.input.messages", input.to_string()),
        KeyValue::new("gen_ai.output.messages", output.to_string()),
        KeyValue::new("gen_ai.usage.input_tokens", 12),
        KeyValue::new("gen_ai.usage.output_tokens", 3),
    ]);
    answer
}
