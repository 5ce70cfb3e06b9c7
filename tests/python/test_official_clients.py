"""The Python OpenTelemetry SDK exports to the real binary, and the Python MCP client reads it back.

Run with: SPANBOOK_BIN=target/debug/spanbook pytest tests/python
"""

import asyncio
import json
from typing import Any

import pytest
from conftest import BINARY, Server
from mcp import Client, StdioServerParameters
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import use_span

QUESTION = "北京明天天气怎么样"


def export_failing_run(server: Server, protocol: str, service: str) -> str:
    """Returns the id of the trace."""
    provider = TracerProvider(resource=Resource.create({"service.name": service}))
    exporter = GrpcExporter(server.grpc) if protocol == "grpc" else HttpExporter(f"{server.http}/v1/traces")
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("weather")
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": service}
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "forecast"}
    messages = [{"role": "user", "parts": [{"type": "text", "content": QUESTION}]}]
    chat: dict[str, str | int] = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": 120,
        "gen_ai.input.messages": json.dumps(messages),
    }
    root = tracer.start_span("invoke_agent weather", attributes=agent)
    with pytest.raises(TimeoutError), use_span(root, end_on_exit=True):
        tracer.start_span("chat gpt-4o", attributes=chat).end()
        with tracer.start_as_current_span("execute_tool forecast", attributes=tool):
            raise TimeoutError("the forecast service did not answer")
    provider.shutdown()
    return f"{root.get_span_context().trace_id:032x}"


async def read_back(client: Client, service: str, trace_id: str) -> None:
    async def call(tool: str, /, **arguments: object) -> dict[str, Any]:
        # The client also holds each result against the tool's output schema.
        result = await client.call_tool(tool, arguments)
        assert not result.is_error, result
        assert isinstance(result.structured_content, dict)
        return result.structured_content

    async with client:
        assert "GetTrace" in [tool.name for tool in (await client.list_tools()).tools]
        found = await call("SearchTraces", service_name=service, text="天气", status="error")
        assert [trace["trace_id"] for trace in found["traces"]] == [trace_id]

        trace = await call("GetTrace", trace_id=trace_id)
        assert (len(trace["spans"]), trace["input_tokens"], trace["history_complete"]) == (3, 120, True)
        cause = trace["diagnosis"]["root_cause"]
        assert (cause["tool_name"], cause["error_type"]) == ("forecast", "TimeoutError")

        span = await call("GetSpan", trace_id=trace_id, span_id=cause["span_id"])
        assert "Traceback" in span["events"][0]["attributes"]["exception.stacktrace"]
        conversation = await call("GetConversation", conversation_id=service)
        assert conversation["messages"][0]["text"] == QUESTION
        comparison = await call("CompareTraces", trace_id=trace_id, other_trace_id=trace_id)
        assert comparison["common_steps"] == 3
        count = await call("QuerySql", query=f"SELECT count(*) FROM spans WHERE trace_id = '{trace_id}'")
        assert count["rows"] == [[3]]
        assert service in (await call("DescribeSchema"))["services"]
        assert (await call("GetStatus"))["services"][0]["service_name"] == service
        empty = await call("SearchTraces", tool="forcast")
        assert empty["why_empty"]["emptied_by"][0]["existing"] == ["forecast"]


@pytest.mark.parametrize("era", ["legacy", "2026-07-28"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_an_exported_run_is_found_and_explained(server: Server, protocol: str, transport: str, era: str) -> None:
    service = f"{protocol}-{transport}-{era}"
    trace_id = export_failing_run(server, protocol, service)
    stdio = StdioServerParameters(command=BINARY, args=["mcp", "--data-dir", str(server.folder)])
    client = Client(stdio if transport == "stdio" else f"{server.http}/mcp", mode=era)
    asyncio.run(read_back(client, service, trace_id))
