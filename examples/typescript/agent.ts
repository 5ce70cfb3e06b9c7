// An agent in TypeScript, traced by the GenAI conventions. The model is scripted, so no key is needed.
//
// With `spanbook serve` running: npm install && npm start

import { ROOT_CONTEXT, SpanKind, trace, type Context } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BasicTracerProvider, BatchSpanProcessor } from "@opentelemetry/sdk-trace-base";

// Sends to OTEL_EXPORTER_OTLP_ENDPOINT, or else to localhost:4318.
const provider = new BasicTracerProvider({
  resource: resourceFromAttributes({ "service.name": "typescript-agent" }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
});
const tracer = provider.getTracer("example");

function chat(run: Context, question: string): string {
  const span = tracer.startSpan("chat claude-haiku-4-5", { kind: SpanKind.CLIENT }, run);
  const answer = "A span is one timed step of a trace.";
  const text = (content: string) => [{ type: "text", content }];
  span.setAttributes({
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "anthropic",
    "gen_ai.request.model": "claude-haiku-4-5",
    "gen_ai.input.messages": JSON.stringify([{ role: "user", parts: text(question) }]),
    "gen_ai.output.messages": JSON.stringify([{ role: "assistant", parts: text(answer), finish_reason: "stop" }]),
    "gen_ai.usage.input_tokens": 14,
    "gen_ai.usage.output_tokens": 10,
  });
  span.end();
  return answer;
}

const run = tracer.startSpan("invoke_agent tutor", {
  attributes: { "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "tutor" },
});
console.log(chat(trace.setSpan(ROOT_CONTEXT, run), "What is a span?"));
console.log(`trace ${run.spanContext().traceId}`);
run.end();
await provider.shutdown();
