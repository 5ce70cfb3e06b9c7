"""An agent with a tool call and an attachment, traced by the GenAI conventions.

The model is scripted, so no key is needed. With `spanbook serve` running:

    pip install -r requirements.txt && python agent.py
"""

import json
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind

Json = dict[str, Any]
MODEL = "gpt-4o-mini"

# Sends to OTEL_EXPORTER_OTLP_ENDPOINT, or else to localhost:4318.
provider = TracerProvider(resource=Resource.create({"service.name": "python-agent"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("example")


def scripted_model(history: list[Json]) -> Json:
    if len(history) == 1:
        return {"type": "tool_call", "id": "call_1", "name": "get_order", "arguments": {"order": "A-17"}}
    return {"type": "text", "content": "Order A-17 was delivered damaged, so it will be refunded."}


def chat(history: list[Json]) -> Json:
    request = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": MODEL}
    with tracer.start_as_current_span(f"chat {MODEL}", kind=SpanKind.CLIENT, attributes=request) as span:
        part = scripted_model(history)
        finish = "tool_call" if part["type"] == "tool_call" else "stop"
        answer = {"role": "assistant", "parts": [part], "finish_reason": finish}
        span.set_attribute("gen_ai.input.messages", json.dumps(history))
        span.set_attribute("gen_ai.output.messages", json.dumps([answer]))
        span.set_attribute("gen_ai.response.finish_reasons", [finish])
        span.set_attribute("gen_ai.usage.input_tokens", 400 + 60 * len(history))
        span.set_attribute("gen_ai.usage.output_tokens", 20)
        return part


def run_tool(call: Json) -> Json:
    with tracer.start_as_current_span(f"execute_tool {call['name']}") as span:
        result = {"order": call["arguments"]["order"], "status": "delivered"}
        span.set_attribute("gen_ai.operation.name", "execute_tool")
        span.set_attribute("gen_ai.tool.name", call["name"])
        span.set_attribute("gen_ai.tool.call.id", call["id"])
        span.set_attribute("gen_ai.tool.call.arguments", json.dumps(call["arguments"]))
        span.set_attribute("gen_ai.tool.call.result", json.dumps(result))
        return {"type": "tool_call_response", "id": call["id"], "response": result}


def main() -> None:
    photo = {"type": "uri", "modality": "image", "mime_type": "image/jpeg", "uri": "https://example.com/box.jpg"}
    history: list[Json] = [{"role": "user", "parts": [{"type": "text", "content": "A-17 came like this."}, photo]}]
    with tracer.start_as_current_span("invoke_agent support") as span:
        span.set_attribute("gen_ai.operation.name", "invoke_agent")
        span.set_attribute("gen_ai.provider.name", "openai")
        span.set_attribute("gen_ai.agent.name", "support")
        span.set_attribute("gen_ai.conversation.id", "example-conversation")
        while (part := chat(history))["type"] == "tool_call":
            history += [{"role": "assistant", "parts": [part]}, {"role": "tool", "parts": [run_tool(part)]}]
        print(f"{part['content']}\ntrace {span.get_span_context().trace_id:032x}")
    provider.shutdown()


if __name__ == "__main__":
    main()
