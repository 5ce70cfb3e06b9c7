//! The trace routes of the API.

use serde_json::{Value, json};

use crate::support::{
    TestServer,
    otlp::{self, SECOND, START, chat, span, trace_id, traces, traces_of, with},
};

async fn found(server: &TestServer, parameters: &str) -> Vec<u64> {
    let (status, page) = server.get(&format!("/api/v1/traces?{parameters}")).await;
    assert_eq!(status, 200, "{page}");
    let number = |trace: &Value| u64::from_str_radix(trace["trace_id"].as_str().unwrap(), 16).unwrap();
    page["traces"].as_array().unwrap().iter().map(number).collect()
}

#[tokio::test]
async fn each_filter_finds_its_trace() {
    let server = TestServer::start().await;
    let messages = json!([{ "role": "user", "parts": [
        { "type": "text", "content": "Wie ist das \"Wetter\" in KÖLN? 天气" },
        { "type": "uri", "modality": "image", "uri": "https://example.com/map.png" },
    ] }]);
    let call = json!({
        "gen_ai.response.model": "gpt-4o-2024-08-06", "gen_ai.input.messages": messages.to_string(),
        "gen_ai.usage.input_tokens": 10, "gen_ai.conversation.id": "c1", "gen_ai.response.finish_reasons": ["stop"],
    });
    let tool = json!({
        "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "weather",
        "gen_ai.tool.call.result": r#"{"sky": "\u6674"}"#, "code.function": "a", "code.function.name": "b",
    });
    let run = json!({ "run.id": "r1", "user.id": "u1", "a/b~c": 200, "long": "y".repeat(300) });
    let later = json!({ "startTimeUnixNano": START + 60 * SECOND, "endTimeUnixNano": START + 65 * SECOND });
    let cause = otlp::attributes(json!({ "exception.message": "No free socket" }));
    let exception = json!({ "name": "exception", "timeUnixNano": START, "attributes": cause });
    let failed = json!({ "status": { "code": 2, "message": "Pool Exhausted" }, "events": [exception] });
    server.send(&traces([chat(1, 1, 0, call), with(span(2, 1, 0, "agent.run", run), later)])).await;
    server.send(&traces([span(3, 1, 0, "root", json!({})), span(4, 2, 9, "orphan", json!({}))])).await;
    server.send(&traces_of("tools", [with(span(3, 2, 1, "execute_tool weather", tool), failed)])).await;
    // How the store refers to the long value.
    let reference =
        format!("tag=long=/{}", server.value("SELECT id FROM store.pieces WHERE text LIKE 'yyy%'").await);

    for (parameters, expected) in [
        ("", &[2, 4, 3, 1][..]),
        ("start_time=2025-06-15T15:07:00Z", &[2]),
        ("end_time=1750000000000", &[4, 3, 1]),
        ("start_time=24h", &[]),
        ("service_name=tools", &[3]),
        ("operation_name=execute_tool", &[3]),
        ("operation_name=orphan", &[4]),
        ("min_duration_ms=5000", &[2]),
        ("status=error", &[3]),
        ("status=ok&history_complete=true", &[2, 1]),
        ("tag=code.function=a&tag=code.function.name=b&tag=service.name=tools", &[3]),
        ("tag=code.function=b", &[]),
        ("tag=a/b~c=200", &[2]),
        (&reference, &[]),
        ("tag=gen_ai.response.finish_reasons=stop", &[1]),
        (&format!("tag=long={}", "y".repeat(300)), &[2]),
        ("text=\"wetter\" in köln", &[1]),
        ("text=天气", &[1]),
        ("text=no free socket", &[3]),
        ("text=2025-06", &[]),
        ("text=晴", &[3]),
        ("text=pool exh", &[3]),
        ("text=content", &[]),
        ("text=%25' OR '1'='1", &[]),
        ("model=gpt-4o", &[1]),
        ("tool=weather", &[3]),
        ("conversation_id=c1", &[1]),
        ("run_id=r1&user_id=u1", &[2]),
        ("has_attachment=true", &[1]),
        ("history_complete=false", &[4]),
        ("order_by=tokens&limit=1", &[1]),
    ] {
        assert_eq!(found(&server, parameters).await, expected, "{parameters}");
    }
    for (parameters, words) in
        [("service=x", "service_name"), ("start_time=soon", "start_time"), ("cursor=x", "cursor")]
    {
        let (status, reply) = server.get(&format!("/api/v1/traces?{parameters}")).await;
        assert!(status == 400 && reply["error"]["message"].as_str().unwrap().contains(words), "{reply}");
    }
}

#[tokio::test]
async fn paging_gives_each_trace_once_while_more_arrive() {
    let server = TestServer::start().await;
    let at = |trace, second| {
        with(span(trace, 1, 0, "work", json!({})), json!({ "startTimeUnixNano": START + second * SECOND }))
    };
    server.send(&traces((1..=25).map(|trace| at(trace, trace / 4)))).await;
    let (mut seen, mut cursor) = (Vec::new(), String::new());
    for arrival in 100.. {
        seen.extend(found(&server, &format!("limit=4&cursor={cursor}")).await);
        let page = server.get(&format!("/api/v1/traces?limit=4&cursor={cursor}")).await.1;
        let Some(next) = page["next_cursor"].as_str() else { break };
        cursor = next.to_owned();
        server.send(&traces([at(arrival, arrival)])).await;
    }
    assert_eq!(seen, (1..=25).rev().collect::<Vec<_>>());
}

#[tokio::test]
async fn a_trace_is_found_by_its_id_in_either_case_or_a_unique_prefix() {
    let server = TestServer::start().await;
    let named = |id: &str| with(span(1, 1, 0, id, json!({})), json!({ "traceId": format!("{id:0<32}") }));
    server.send(&traces([named("abc1"), named("abc2")])).await;
    let get = async |id: &str| server.get(&format!("/api/v1/traces/{id}")).await;
    assert_eq!(get(&format!("{:0<32}", "ABC1")).await.1["root_name"], "abc1");
    assert_eq!(get("abc2").await.1["spans"][0]["name"], "abc2");
    for (id, status) in [("abc", 400), ("xyz", 400), ("abd", 404), (&trace_id(5), 404)] {
        let (answered, reply) = get(id).await;
        assert!(answered == status && reply["error"]["hint"].is_string(), "{id}: {reply}");
    }
}
